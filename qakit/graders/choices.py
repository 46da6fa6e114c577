"""Multiple choice: which of a task's options an answer picks. `qakit.options` parses the options themselves."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from qakit.graders.quantities import Match, read_quantity
from qakit.graders.scripts import spaced
from qakit.graders.units import compare_quantities
from qakit.graders.wording import bare, compare_wording, wording
from qakit.options import marks_for, marks_in, options_in_question

_ONE_LETTER = re.compile(r"(?:(?:option|choice) )?(?P<bracket>[(\[])?(?P<letter>[a-z])[)\]]?", re.I)
_SEPARATOR = r"(?:[ ]?[,;/&+、和][ ]?(?:and[ ])?|[ ]and[ ]|[ ])"
# "A, C", "(a) and (c)", "options A & C", "[A, C]"
_SEVERAL_LETTERS = re.compile(
    rf"(?:(?:options?|choices?|both) )?\[?\(?[a-z]\)?(?:{_SEPARATOR}\(?[a-z]\)?){{1,25}}\]?",
    re.I,
)
_LETTER_IN_LIST = re.compile(r"\b[a-zA-Z]\b")
_LETTER_AND_TEXT = re.compile(
    r"""
    (?: (?:option|choice)[ ] )?
    (?: \(? (?P<letter>[a-z]) (?: \)[.:,]? | [.:] | [ ]- ) [ ]      # B) Paris, B. Paris, B - Paris
      | (?P<before_bracket>(?-i:[A-Z])) [ ] (?=\()                  # B (Paris)
    )
    (?P<text>.+)
    """,
    re.I | re.VERBOSE,
)
_TEXT_AND_LETTER = re.compile(r"(?P<text>.+) \((?:(?:option|choice) )?(?P<letter>[a-z])\)", re.I)  # Paris (B)
# Between the picks of "A) two, C) five"
_BEFORE_NEXT_PICK = re.compile(r"(?:[,;]| and)? (?=\(?[a-zA-Z][).] )")
# Text that retracts the letter before it.
_HEDGE = re.compile(
    r"""
    (?<!\w) \(?[a-j][).] (?!\w)                # B) Paris, C) Lyon
    | \bor[ ] \(?[a-j]\b                       # B) Paris or C
    | ^(?:is[ ])? (?:not|wrong|incorrect)\b    # B) is wrong
    """,
    re.I | re.VERBOSE,
)
_USUAL_LETTERS = frozenset("abcdefghij")  # where no options are known
_LONGEST_LETTER = 12  # characters of an option whose text is a letter, as in "$\text{F}$"
_LONGEST_PICK = 2000  # characters


class Pick(NamedTuple):
    letters: frozenset[str]
    certain: bool = True
    contradicts: bool = False  # a letter comes with another option's text


class Options:
    """A task's options by lower-case letter: those of its `options` column, or else those that its question lists.

    Most answers are a letter alone, so the texts are only prepared when they are needed.
    """

    def __init__(self, question: str, listed: Sequence[str] = ()) -> None:
        self._question = question
        self.listed = listed
        texts = listed or options_in_question(question)
        self.written = dict(zip(map(str.lower, marks_for(texts)), texts, strict=True))

    @functools.cached_property
    def texts(self) -> dict[str, str]:
        return {letter: bare(text) for letter, text in self.written.items()}

    @functools.cached_property
    def _by_wording(self) -> dict[str, list[str]]:
        letters: dict[str, list[str]] = {}
        for letter, text in self.texts.items():
            letters.setdefault(wording(text), []).append(letter)
        return letters

    @functools.cached_property
    def _by_number(self) -> dict[str, str]:
        """Return the letters of options that the question itself numbers: 1), 2)..."""
        marks = marks_in(self._question, self.listed) if self.listed else None
        return {mark: letter for mark, letter in zip(marks or (), self.written, strict=False) if mark.isdigit()}

    def pick(self, text: str, *, letters_first: bool = False) -> Pick | None:
        """Read a `bare` text as a choice. A text such as "A and C" is an option's own, unless `letters_first`."""
        if len(text) > _LONGEST_PICK:
            return None
        if alone := _ONE_LETTER.fullmatch(text):
            return self._letter_alone(alone, letters_first)
        several = self._several_letters(text)
        if several and letters_first and self.listed:
            return several
        return self._text_alone(text) or several or self._letter_with_text(spaced(text))

    def _is_letter(self, letter: str) -> bool:
        return letter in self.written or letter in _USUAL_LETTERS

    def _letter_alone(self, found: re.Match[str], letters_first: bool) -> Pick | None:
        letter = found["letter"].lower()
        picked = frozenset([letter])
        if letter in self.written and (found["bracket"] or (letters_first and self.listed)):
            return Pick(picked)
        short = {key: text for key, text in self.written.items() if len(text) <= _LONGEST_LETTER and found[0] in text}
        matching = [key for key, text in short.items() if bare(text) == found[0]]
        if letter in self.written:
            return Pick(picked, certain=matching in ([], [letter]))
        if len(matching) == 1:
            return Pick(frozenset(matching))
        # A letter that is not on offer means something else, such as F for false.
        return Pick(picked, certain=not self.written) if letter in _USUAL_LETTERS else None

    def _several_letters(self, text: str) -> Pick | None:
        if _SEVERAL_LETTERS.fullmatch(text):
            letters = _LETTER_IN_LIST.findall(spaced(text).lower())
        elif text.isupper():  # AC
            letters = list(text.lower())
        else:
            return None
        are_distinct = len(set(letters)) == len(letters)
        return Pick(frozenset(letters)) if are_distinct and self.written.keys() >= set(letters) else None

    def _matching_letters(self, text: str) -> list[str]:
        """Return the letters of the options that have this text, or else its numeric value."""
        alike = self._by_wording.get(wording(text), ())
        same = [letter for letter in alike if compare_wording(self.texts[letter], text) == Match.SAME]
        if same or not self.written:
            return same
        given = read_quantity(text)
        if given is None:
            return []
        values = {letter: read_quantity(option) for letter, option in self.texts.items()}
        equal = {letter: value for letter, value in values.items() if value and value.value == given.value}
        return [letter for letter, value in equal.items() if compare_quantities(value, given, 0) >= Match.LIKELY]

    def _text_alone(self, text: str) -> Pick | None:
        if leading := _LETTER_AND_TEXT.fullmatch(text):
            # The common "B. Paris" needs no look at the other options.
            letter = (leading["letter"] or "").lower()
            if letter in self.written and wording(bare(leading["text"])) == wording(bare(self.written[letter])):
                return Pick(frozenset([letter]))
        matching = self._matching_letters(text)
        if len(matching) == 1:
            return Pick(frozenset(matching))
        number = text.strip("()")
        if not matching and number.isdigit() and number in self._by_number:
            return Pick(frozenset([self._by_number[number]]))
        return None

    def _letter_with_text(self, text: str) -> Pick | None:
        parts = _BEFORE_NEXT_PICK.split(text)
        if len(parts) > 1:
            picks = [self._letter_with_text(part) for part in parts]
            if all(pick and pick.certain for pick in picks):
                return Pick(frozenset(letter for pick in picks if pick for letter in pick.letters))
        leading = _LETTER_AND_TEXT.fullmatch(text)
        found = leading or _TEXT_AND_LETTER.fullmatch(text)
        if not found:
            return None
        letter = (found["letter"] or found["before_bracket"]).lower()
        if not self._is_letter(letter):
            return None
        said = found["text"]
        if leading and leading["before_bracket"]:
            said = said.removeprefix("(").removesuffix(")")
        picked = frozenset([letter])
        matching = self._matching_letters(bare(said))
        if letter in matching:
            return Pick(picked)
        if matching:
            return Pick(picked, certain=False, contradicts=True)
        if not leading or _HEDGE.search(said.replace(self.texts.get(letter) or "\0", "")):
            return None
        return Pick(picked, certain=False)


def options_of(question: str, listed: object = None) -> Options:
    """Return the options of a task, from its question and the cell of its `options` column."""
    return _options(question, tuple(map(str, listed)) if isinstance(listed, list | tuple) else ())


_options = functools.lru_cache(maxsize=256)(Options)  # each grader, reference and sample of a task asks again


def compare_bracketed_letter(reference: str, answer: str, offered: Options) -> Match:
    """Compare a listed option's letter with an answer such as "(B)". It is the usual case, and needs no reading."""
    if not (offered.listed and len(answer) == 3 and answer[0] == "(" and answer[2] == ")"):
        return Match.UNKNOWN
    wanted, given = reference.lower(), answer[1].lower()
    if wanted not in offered.written or given not in offered.written or not (wanted + given).isalpha():
        return Match.UNKNOWN
    return Match.SAME if wanted == given else Match.DIFFERENT


def compare_choices(reference: str, answer: str, offered: Options) -> Match:
    """Compare two `bare` texts as picks among a task's options."""
    wanted = offered.pick(reference, letters_first=True)
    given = offered.pick(answer) if wanted else None
    if wanted is None or given is None:
        return Match.UNKNOWN
    if given.contradicts:
        return Match.UNLIKELY
    same_letters = wanted.letters == given.letters
    if wanted.certain and given.certain:
        return Match.SAME if same_letters else Match.DIFFERENT
    if wanted.certain or given.certain:
        return Match.LIKELY if same_letters else Match.UNLIKELY
    # "C. Baxter Kruger" is no choice, so one side must be a letter alone or match an option of the question.
    return Match.UNKNOWN
