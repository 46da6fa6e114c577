"""The grader that decides from shared words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from qakit.graders.choices import Options, options_of
from qakit.graders.conclusions import (
    breaks_off,
    last_sentence,
    stated_result,
    stated_value,
    without_closing_remark,
    without_working,
)
from qakit.graders.coverage import coverage
from qakit.graders.decision import Decision, KeylessGrader, Row, references
from qakit.graders.lenient import normalise_leniently
from qakit.graders.maths.checker import as_maths
from qakit.graders.quantities import Match, Quantity, read_quantity, with_digits
from qakit.graders.rules import TOLERANCE, answer_to_compare, match
from qakit.graders.scripts import HAS_UNSPACED, spaced
from qakit.graders.stance import among_others, denies, guesses, negates, reverses
from qakit.graders.units import compare_quantities
from qakit.graders.unspaced import unspaced_objection
from qakit.graders.wording import LABELS, bare
from qakit.graders.words import NEGATIONS, STOP_WORDS, content, shared, tokens
from qakit.text import fold, plain, shorten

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
    """,
    re.VERBOSE,
)
_OPENS_WITH_LETTER = re.compile(r"\W{0,3}[A-Z][).:] ")
_DENIED_OR_EITHER = re.compile(r"(?:不是|不选|并非|或|还是) [A-Z]|\b[A-Z]\)? or \(?[A-Z]\b")
_OTHER_OPTION = "Not the reference's option, or not that alone"
_NUMBER = re.compile(
    r"""
    (?<![\w.^/{]) [-$€£]{0,2}
    (?: \\d?frac\S+ | \d (?:[\d,./]*\d)? )          # \frac{1}{2}, 1,500.25, 3/4
    (?: [ ]? (?:x|×|\\times) [ ]? 10\^\S+ )?        # x 10^3
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"\S+?(?=[.,;:!?)]*(?: |$))")  # without the punctuation after it
_UNIT_CHARACTERS = 40
_UNIT_WORDS = 3
_LATEX_COMMAND = re.compile(r"\\[a-z]")
_OPERATOR = re.compile(r"[+^=<>]|\d.*[-*/,]|[-*/,].*\d")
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
    """A grader that decides, with no model, from the words an answer shares with the reference.

    Reads what `Rules` reads. Accepts about half of the reference's words, unless they are
    negated, come with another number, or are one of several guesses; and near misses that `Rules` passes on. It knows
    no synonyms and a policy could learn to please it: use it for exploring, never for training rewards.

    >>> qa.grade(runs, [qa.Rules(), qa.Overlap()])
    """

    def _decision(self, row: Row) -> Decision | None:
        return decide(row)


def decide(row: Row) -> Decision | None:
    """Decide a row as `Overlap` does."""
    decision = _decide(row)
    if decision.verdict == "correct":
        return decision
    shortest = min(references(row), key=len, default="")
    is_value = read_quantity(bare(shortest)) or as_maths(bare(shortest)) or row.get("options")
    needs_reading = len(shortest.split()) > 5 or len(row["answer"] or "") > 600
    return None if needs_reading and not is_value else decision


def _decide(row: Row) -> Decision:
    question = row.get("question") or ""
    accepted = [bare(text) for text in references(row)]
    if not accepted:
        return Decision("incorrect", "There is no reference to compare with.")
    offered = options_of(question, row.get("options"))
    whole = row["answer"] or ""
    if len(question) > _LONGEST_NAME:  # the question's own last sentence is no conclusion
        whole = whole.replace(question, " ")
    written = answer_to_compare(whole, accepted)
    if read_quantity(accepted[0]):
        written = without_closing_remark(whole, written)
    right = offered.pick(accepted[0], letters_first=True)
    is_choice = right is not None and right.certain and (bool(offered.written) or len(accepted[0]) <= 3)
    if (is_choice or read_quantity(accepted[0])) and breaks_off(whole):
        return Decision("incorrect", "The working breaks off before a result.")
    if right and is_choice:
        objection = _choice_objection(accepted[0], right.letters, written, question, offered)
        if objection is None:
            return Decision("correct", f"Close to the reference: {shorten(accepted[0], 80)}")
        if len(accepted) == 1 and len(accepted[0]) <= 3:
            return Decision("incorrect", f"{objection}: {shorten(accepted[0], 80)}")
    if bare(written) not in accepted:
        written = _without_question(written, question)
    answer = bare(written)

    if answer not in accepted:
        for reference in accepted:
            if negates(answer, reference):
                return Decision("incorrect", f"Denies the reference: {shorten(reference, 80)}")
    if among_others(answer, accepted):
        return Decision("incorrect", "Several guesses at once.")

    lines = [plain(line) for line in written.splitlines()]
    answer_as_list = bare("; ".join(line for line in lines if line))
    known = [word for reference in accepted for word in content(reference)]
    objections = []
    for reference in accepted:
        level, kind = match(reference, answer, question, offered=offered)
        if level < Match.LIKELY and _states_value(reference, answer, question):
            level = Match.LIKELY
        if Match.DIFFERENT < level < Match.LIKELY and not is_choice and _matches_leniently(reference, answer, question):
            level = Match.LIKELY
        if level == Match.UNKNOWN:
            result = (stated_result(answer) or without_working(written)) if read_quantity(reference) else written
            objection = _objection(reference, answer_as_list if result == written else bare(result), question, known)
        else:
            objection = None if level >= Match.LIKELY else f"Not the same {kind}"
        if objection is None:
            return Decision("correct", f"Close to the reference: {shorten(reference, 80)}")
        objections.append(f"{objection}: {shorten(reference, 80)}")
    return Decision("incorrect", objections[0])


def _states_value(reference: str, answer: str, question: str) -> bool:
    """Return whether a statement such as "the sum is 1/e + 1" gives a reference that is a number or maths."""
    value = stated_value(answer)
    if value == answer or "=" in reference:
        return False
    level, kind = match(reference, value, question)
    is_value = read_quantity(reference) or _OPERATOR.search(reference) or _LATEX_COMMAND.search(reference)
    return level >= Match.LIKELY and bool(kind != "text" or is_value)


def _matches_leniently(reference: str, answer: str, question: str) -> bool:
    normalised = normalise_leniently(reference, answer, question)
    return normalised is not None and match(*normalised, question).level >= Match.LIKELY


def _without_question(answer: str, question: str) -> str:
    """Drop the question where an answer repeats it, and the middle of a very long answer."""
    if len(answer) > 2 * _ENDS:
        answer = f"{answer[:_ENDS]}\n{answer[-_ENDS:]}"
    asked = question.strip().rstrip("?？")
    if len(asked) > 2 and asked.lower() in answer.lower():
        answer = re.sub(rf"(?<!\w){re.escape(asked)}(?!\w)\??", " ", answer, flags=re.I)
    return answer


def _objection(reference: str, answer: str, question: str, known: Sequence[str]) -> str | None:
    """Return the reason why an answer in words is not the reference, or None if it is.

    `known` holds the words of all the row's references, which are no rival guesses.
    """
    if label := LABELS.get(fold(reference)):
        return None if _label_in(answer) == label else "Not the reference's label, or not that alone"
    if HAS_UNSPACED.search(reference):
        return unspaced_objection(reference, answer, question)
    answer = spaced(answer)
    quantity = read_quantity(reference)
    if quantity and (in_its_words := _with_quantity_as_in(reference, quantity, answer)):
        return _words_objection(reference, in_its_words, question, known)
    if quantity and len(quantity.unit) < 4:  # a longer "unit" may be a word, as in "12 Angry Men"
        return "Not the reference's number"
    is_plain_formula = _CODE.search(reference) or (as_maths(reference) and _OPERATOR.search(reference))
    is_formula = _LATEX_COMMAND.search(reference) or (not quantity and is_plain_formula)
    if is_formula and not _quotes_formula(answer, reference):
        return None if _has_formula(reference, answer, question) else "Not the reference's formula"
    return _words_objection(reference, answer, question, known)


def _label_in(answer: str) -> str | None:
    """Read the one yes, no or maybe that an answer gives."""
    text = fold(answer)
    labels = {LABELS[word] for word in _LABEL_WORD.findall(text)}
    if len(labels) != 1 or _DENIED_LABEL.search(text):
        return None
    return labels.pop()


def _choice_objection(
    reference: str, letters: frozenset[str], written: str, question: str, offered: Options
) -> str | None:
    """Return the reason why an answer does not pick these options, or None if it does."""
    if len(written) > _LONGEST_CHOICE:
        first_line = written.strip().partition("\n")[0]
        opening = offered.pick(bare(first_line)) if len(first_line) <= _LONGEST_CHOICE else None
        opens_with_pick = opening is not None or _OPENS_WITH_LETTER.match(first_line)
        written = first_line if opens_with_pick else last_sentence(written[-_LONGEST_CHOICE:])
    answer = bare(_without_question(written, question))
    level, kind = match(reference, answer, question, offered=offered)
    if level != Match.UNKNOWN and kind in ("choice", "text"):
        return None if level >= Match.LIKELY else "Not the same choice"
    answer = spaced(answer)
    named = {(small or capital).lower() for small, capital in _OPTION_IN_SENTENCE.findall(answer)}
    if offered.written:
        named &= offered.written.keys()
    if named:
        is_denied = denies(answer, sorted(letters)) or _DENIED_OR_EITHER.search(answer)
        return None if named == letters and not is_denied else _OTHER_OPTION
    # An option that is described is the answer only if no other fits as well.
    if not letters <= offered.written.keys():
        return _OTHER_OPTION
    stem = question.partition(offered.written.get("a") or "\0")[0] if "\n" in question else question
    if not all(_describes(answer, offered.texts[letter], stem) for letter in letters):
        return _OTHER_OPTION
    right_texts = [fold(offered.texts[letter]) for letter in letters]
    is_quoted = all(text in fold(answer) for text in right_texts)
    for text in offered.texts.values():
        is_part_of_right = any(fold(text) in right for right in right_texts)
        is_rival = fold(text) in fold(answer) if is_quoted else True
        if is_rival and not is_part_of_right and _describes(answer, text, stem):
            return _OTHER_OPTION
    return None


def _describes(answer: str, option: str, stem: str) -> bool:
    if not option or (len(option) == 1 and not option.isdigit() and option.isascii()):
        return False
    is_quantity = read_quantity(option) is not None
    if not is_quantity and (_LATEX_COMMAND.search(option) or _OPERATOR.search(option)):
        return _quotes_formula(answer, option)  # comparing every option as maths would take a process each time
    result = without_working(answer) if is_quantity else answer
    return _objection(option, result, stem, content(option)) is None


def _with_quantity_as_in(reference: str, wanted: Quantity, answer: str) -> str | None:
    """Return the answer with the wanted quantity written as the reference writes it, or None if it is not there."""
    answer = with_digits(answer)
    for number in _NUMBER.finditer(answer):
        following = answer[number.end() : number.end() + _UNIT_CHARACTERS]
        word_ends = [number.end() + word.end() for word in _WORD.finditer(following)][:_UNIT_WORDS]
        # The longest reading counts, so that "5 km" is not taken for a bare 5.
        for end in reversed([number.end(), *word_ends]):
            given = read_quantity(answer[number.start() : end])
            level = compare_quantities(wanted, given, TOLERANCE) if given else Match.UNKNOWN
            if level >= Match.LIKELY:
                return f"{answer[: number.start()]} {reference} {answer[end:]}"
            if level != Match.UNKNOWN or (given and not wanted.unit):  # nor "5 million people"
                break
    return None


def _quotes_formula(answer: str, formula: str) -> bool:
    """Return whether an answer holds a formula between words, and so not as a part of a longer one."""
    return bool(re.search(rf"(?:^|[a-z:,] ){re.escape(formula)}(?:$|[.,]? [a-z]{{2}})", answer))


def _has_formula(reference: str, answer: str, question: str) -> bool:
    """Return whether the maths of an answer, without the words around it, is the reference."""
    if NEGATIONS.intersection(tokens(answer)) - set(tokens(reference)):
        return False
    maths = _WORDS_AROUND_MATHS.sub(",", _QUANTIFIER.sub("", answer))
    maths = re.sub(r"(?: ?,)+ ?", ", ", maths).strip(" ,.")
    return match(reference, maths, question).level >= Match.LIKELY


def _words_objection(reference: str, answer: str, question: str, known: Sequence[str]) -> str | None:
    found, objection = coverage(reference, answer, question)
    if objection:
        return objection
    if denies(answer, found) != denies(reference, found) or reverses(answer, reference):
        return "Denies what the reference says"
    # The question's words are no guesses, unless it offers a choice that includes the reference.
    question_words = content(question)
    if not shared(found, question_words):
        known = [*known, *question_words]
    if len(reference) > 3 and reference in answer:  # its own commas and "or" are no list
        answer = answer.replace(reference, " reference ")
        found = ["reference"]
    return "Several guesses at once" if guesses(answer, found, known) else None
