"""The grader that decides what is likely, with no model."""

import re
from dataclasses import dataclass

from qakit.graders.choices import Options, options_of
from qakit.graders.conclusions import (
    headline,
    last_sentence,
    stated_result,
    stated_value,
    without_closing_remark,
    without_working,
)
from qakit.graders.coverage import Reading, compare_words
from qakit.graders.decision import Decision, KeylessGrader, Row, references
from qakit.graders.lenient import normalise_leniently, without_scale
from qakit.graders.maths.checker import as_maths
from qakit.graders.quantities import Match, Quantity, read_quantity, with_digits
from qakit.graders.rules import TOLERANCE, answer_to_compare, is_passage, match
from qakit.graders.scripts import spaced, with_han_numerals_in_digits
from qakit.graders.shapes import decide_parts, needed_parts
from qakit.graders.stance import among_others, by_polarity, negates
from qakit.graders.units import compare_quantities
from qakit.graders.wording import LABELS, bare
from qakit.graders.words import NEGATIONS, STOP_WORDS, content, tokens
from qakit.replies import breaks_off
from qakit.replies.declining import may_decline
from qakit.replies.thinking import THINK_OPEN
from qakit.text import fold, not_within_number, shorten

_LONGEST_REFERENCE = 5  # words; a longer one can be said in too many other ways
_LONGEST_ANSWER = 600  # characters; a longer one may say it in other words anywhere
_ENDS = 4000  # characters read at each end of a very long answer
_LONGEST_NAME = 40  # characters; a shorter question may be its own answer
_LONGEST_CHOICE = 300  # characters; in a longer answer, letters and options turn up in the working

_LABEL_WORD = re.compile(
    r"""
    \b ( yes | true | false
       | (?:no|maybe) (?! [ -] (?!or|because|since|as) \w )   # "no, it does not", but not "no effect"
       ) \b
    """,
    re.VERBOSE,
)
_DENIED_LABEL = re.compile(r"(?:not|n't|never)\W+(?:be |a )?(?:yes|no|maybe|true|false)\b")  # "cannot be true"
_OPTION_IN_SENTENCE = re.compile(
    r"""
    (?i: \b(?:option|choice|or)[ ] | \( | [ ](?=.$) ) ([a-j]) \b   # option b, (b), or a b that ends the text
    | (?<![\w'])
      ( [B-HJ] | [AI] (?! [ ] (?!or|is|and) [a-z] ) ) \b           # a capital; "A" and "I" before a word are English
      (?! [+#♭] | [-*](?![\w*]) )                                  # B+ is a name
    """,
    re.VERBOSE,
)
_OPENS_WITH_LETTER = re.compile(r"\W{0,3}[A-Z][).:] ")
_EITHER = re.compile(r"(?:或|还是) [A-Z]|\b[A-Z]\)? or \(?[A-Z]\b")
_NUMBER = re.compile(
    r"""
    (?<![\w.^/{]) [-$€£]{0,2}
    (?: \\d?frac\S+ | \d (?:[\d,./]*\d)? )          # \frac{1}{2}, 1,500.25, 3/4
    (?: [ ]? (?:x|×|\\times) [ ]? 10\^\S+ )?        # x 10^3
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"\S+?(?=[.,;:!?)]*(?: |$))")  # without the punctuation after it
_PROSE_WORD = re.compile(r"(?<!\S)[^\W\d_]+\b(?![(^_])")
_UNIT_CHARACTERS = 40
_UNIT_WORDS = 3
_LATEX_COMMAND = re.compile(r"\\[a-z]")
_OPERATOR = re.compile(r"\+ ?[^+]|[=^<>]|\d.*[-*/,]|[-*/,].*\d")
_CODE = re.compile(r"\w\*\*\d|\*[A-Za-z]+\(")  # x**2, 3*Integral(
_QUANTIFIER = re.compile(r"\bfor (?:all|any|each|every) [^,]*")  # "for all real x"
_WORDS_AROUND_MATHS = re.compile(
    rf"""
    (?: (?<![\\a-zA-Z{{])                           # no LaTeX command or argument
        (?: [a-zA-Z]{{3,}} | {"|".join(word for word in STOP_WORDS if len(word) == 2)} ) \b
        (?![(^_])                                   # no function, such as sin(x)
        [ ,]* (?: [=:][ ]* )?
    )+
    """,
    re.I | re.VERBOSE,
)


@dataclass(frozen=True)
class Overlap(KeylessGrader):
    """A grader that decides what is likely, with no model, and leaves undecided what takes reading.

    Reads what `Rules` reads. Accepts near misses that `Rules` passes on, and half of the reference's words unless they
    are denied or listed among guesses. Rejects a wrong number, formula or option, and a short answer that lacks a short
    reference. It knows no synonyms and a policy could learn to please it: use it for exploring, not for training.

    >>> qa.grade(runs, [qa.Rules(), qa.Overlap()])
    """

    def _decision(self, row: Row) -> Decision | None:
        return decide(row)


def decide(row: Row) -> Decision | None:
    """Decide a row as `Overlap` does, by the reference that the answer comes closest to."""
    if parts := needed_parts(row):
        return decide_parts(parts, row, answer_to_compare(row["answer"] or "", references(row)), only_certain=False)
    question = row.get("question") or ""
    accepted = [bare(text) for text in references(row)]
    if not accepted:
        return None
    offered = options_of(question, row.get("options"))
    whole = row["answer"] or ""
    if len(question) > _LONGEST_NAME:  # the question's own last sentence is no conclusion
        whole = whole.replace(question, " ")
    written = answer_to_compare(whole, accepted)
    if read_quantity(accepted[0]):
        written = without_closing_remark(whole, written)
    right = offered.pick(accepted[0], letters_first=True)
    is_choice = right is not None and right.certain and (bool(offered.written) or len(accepted[0]) <= 3)
    is_broken_off = breaks_off(whole) and (is_passage(whole, accepted) or bare(whole) not in accepted)
    if is_broken_off:
        # Working has no result until its end, but prose may have answered first.
        if is_choice or fold(accepted[0]) in LABELS or read_quantity(accepted[0]) or _is_formula(accepted[0]):
            return Decision("incorrect", "The reply breaks off before an answer.")
        written = "" if THINK_OPEN in whole else whole[:_LONGEST_CHOICE]
    readings = {}
    if right and is_choice:
        level = _match_pick(accepted[0], right.letters, written, question, offered)
        readings[accepted[0]] = Reading(level, "Not the reference's option, or not that alone")
    if bare(written) not in accepted:
        written = _without_question(written, question)
        if not readings and any(negates(bare(written), text) for text in accepted):
            return Decision("incorrect", f"Denies the reference: {shorten(accepted[0], 80)}")
        if among_others(bare(written), accepted):
            return Decision("incorrect", "Several guesses at once.")
    known = [word for reference in accepted for word in content(reference)]
    for reference in accepted:
        if reference not in readings:
            readings[reference] = _read(reference, written, question, offered, known)
        if readings[reference].level >= Match.LIKELY:
            return Decision("correct", f"Close to the reference: {shorten(reference, 80)}")
    reference = max(readings, key=lambda text: readings[text].level)
    level, objection = readings[reference]
    if level == Match.UNKNOWN or is_broken_off or may_decline(whole):
        return None
    return Decision("incorrect", f"{objection}: {shorten(reference, 80)}")


def _either(is_right: object, objection: str) -> Reading:
    return Reading(Match.LIKELY) if is_right else Reading(Match.DIFFERENT, objection)


def _read(reference: str, written: str, question: str, offered: Options, known: list[str]) -> Reading:
    """Compare an answer with one reference: as a whole, and then as the kind of thing that the reference is."""
    answer = bare(written)
    level, kind = match(reference, answer, question, offered=offered)
    if level >= Match.LIKELY or _states_value(reference, answer, question):
        return Reading(Match.LIKELY)
    normalised = level > Match.DIFFERENT and normalise_leniently(reference, answer, question)
    if normalised and match(*normalised, question).level >= Match.LIKELY:
        return Reading(Match.LIKELY)
    if level != Match.UNKNOWN:
        return Reading(Match.DIFFERENT, f"Not the same {kind}")
    if label := LABELS.get(fold(reference)):
        said = {LABELS[word] for word in _LABEL_WORD.findall(fold(answer))}
        is_stated = said == {label} and not _DENIED_LABEL.search(fold(answer))
        return _either(is_stated, "Not the reference's label, or not that alone")

    quantity = read_quantity(reference)
    is_long = len(written) > _LONGEST_ANSWER
    text = "\n".join(map(bare, written.splitlines()))
    if quantity:
        result = stated_result(answer) or without_working(written)
        text = text if result == written else bare(result)
        if in_its_words := _with_quantity_as_in(reference, quantity, text, question):
            if is_long and not _with_quantity_as_in(reference, quantity, headline(result), question):
                return Reading(Match.UNKNOWN)  # among a long reply's many numbers it may be there by chance
            return compare_words(reference, in_its_words, question, known)
        if len(quantity.unit) < 4:  # a longer "unit" may be a word, as in "12 Angry Men"
            return Reading(Match.DIFFERENT, "Not the reference's number")
    is_formula = not quantity and _is_formula(reference)
    if is_formula and not _quotes(answer, reference):
        reading = _either(_has_formula(reference, answer, question), "Not the reference's formula")
    else:
        reading = compare_words(reference, text, question, known)
    is_prose = len(_PROSE_WORD.findall(reference)) > _LONGEST_REFERENCE and not as_maths(reference)
    if reading.level == Match.DIFFERENT and (is_prose or (is_long and not quantity and not is_formula)):
        return Reading(Match.UNKNOWN)
    return reading


def _is_formula(text: str) -> bool:
    return bool(_LATEX_COMMAND.search(text) or _CODE.search(text) or (as_maths(text) and _OPERATOR.search(text)))


def _states_value(reference: str, answer: str, question: str) -> bool:
    """Return whether a statement such as "the sum is 1/e + 1" gives a reference that is a number or maths."""
    value = stated_value(answer)
    if value == answer or "=" in reference:
        return False
    level, kind = match(reference, value, question)
    is_value = read_quantity(reference) or _OPERATOR.search(reference) or _LATEX_COMMAND.search(reference)
    return level >= Match.LIKELY and bool(kind != "text" or is_value)


def _without_question(answer: str, question: str) -> str:
    """Drop the question where an answer repeats it, and the middle of a very long answer."""
    if len(answer) > 2 * _ENDS:
        answer = f"{answer[:_ENDS]}\n{answer[-_ENDS:]}"
    asked = question.strip().rstrip("?？")
    if len(asked) > 2 and asked.lower() in answer.lower():
        answer = re.sub(rf"(?<!\w){re.escape(asked)}(?!\w)\??", " ", answer, flags=re.I)
    return answer


def _match_pick(reference: str, letters: frozenset[str], written: str, question: str, offered: Options) -> Match:
    """Return how likely an answer is to pick these options and no other."""
    if len(written) > _LONGEST_CHOICE:
        first_line = written.strip().partition("\n")[0]
        opening = offered.pick(bare(first_line)) if len(first_line) <= _LONGEST_CHOICE else None
        opens_with_pick = opening is not None or _OPENS_WITH_LETTER.match(first_line)
        written = first_line if opens_with_pick else last_sentence(written[-_LONGEST_CHOICE:])
    answer = bare(_without_question(written, question))
    level, kind = match(reference, answer, question, offered=offered)
    if level != Match.UNKNOWN and kind in ("choice", "text"):
        return level
    answer = spaced(answer)
    named = {(small or capital).lower() for small, capital in _OPTION_IN_SENTENCE.findall(answer)}
    if offered.written:
        named &= offered.written.keys()
    if named:
        is_picked = named == letters and letters <= set(by_polarity(answer)[0]) and not _EITHER.search(answer)
        return Match.LIKELY if is_picked else Match.DIFFERENT
    # Without a letter, the right options must be quoted and no other. One in other words takes a reader.
    result = without_working(answer)
    for text in map(offered.texts.get, sorted(letters)):
        if text and (quantity := read_quantity(text)):
            result = _with_quantity_as_in(text, quantity, result, "") or result
    result = fold(result)
    texts = {letter: fold(text) for letter, text in offered.texts.items() if len(text) > 1 or text.isdigit()}
    quoted = [text for text in texts.values() if _quotes(result, text)]
    right = [texts.get(letter, "") for letter in letters]
    is_stated = all(
        compare_words(text, result, "", content(" ".join(right))).level != Match.DIFFERENT for text in right
    )
    if not (all(right) and is_stated and all(any(text in each for each in right) for text in quoted)):
        return Match.DIFFERENT
    return Match.LIKELY if set(right) <= set(quoted) else Match.UNKNOWN


def _quotes(answer: str, text: str) -> bool:
    """Return whether an answer holds a text whole. A formula must stand between words, and not within a longer one."""
    if text not in answer:  # saves compiling a pattern for each option
        return False
    if _is_formula(text):
        return bool(re.search(rf"(?:^|[a-z:,] ){re.escape(text)}(?:$|[.,]? [a-z]{{2}})", answer))
    return bool(re.search(not_within_number(rf"(?<!\w){re.escape(text)}(?!\w)"), answer))


def _with_quantity_as_in(reference: str, wanted: Quantity, answer: str, question: str) -> str | None:
    """Return the answer with the wanted quantity written as the reference writes it, or None if it is not there."""
    answer = spaced(with_digits(with_han_numerals_in_digits(answer)))
    for number in _NUMBER.finditer(answer):
        following = answer[number.end() : number.end() + _UNIT_CHARACTERS]
        word_ends = [number.end() + word.end() for word in _WORD.finditer(following)][:_UNIT_WORDS]
        # The longest reading counts, so that "5 km" is not taken for a bare 5.
        for end in reversed([number.end(), *word_ends]):
            text = answer[number.start() : end]
            given, unscaled = read_quantity(text), read_quantity(without_scale(text, question))
            level = compare_quantities(wanted, given, TOLERANCE) if given else Match.UNKNOWN
            if level >= Match.LIKELY or (unscaled and compare_quantities(wanted, unscaled, TOLERANCE) >= Match.LIKELY):
                return f"{answer[: number.start()]} {reference} {answer[end:]}"
            if level != Match.UNKNOWN or (given and not wanted.unit):  # nor "5 million people"
                break
    return None


def _has_formula(reference: str, answer: str, question: str) -> bool:
    """Return whether the maths of an answer, without the words around it, is the reference."""
    if NEGATIONS.intersection(tokens(answer)) - set(tokens(reference)):
        return False
    maths = _WORDS_AROUND_MATHS.sub(",", _QUANTIFIER.sub("", answer))
    maths = re.sub(r"(?: ?,)+ ?", ", ", maths).strip(" ,.")
    return match(reference, maths, question).level >= Match.LIKELY
