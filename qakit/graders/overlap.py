"""The grader that always decides, from shared words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from qakit.graders.choices import options
from qakit.graders.coverage import coverage
from qakit.graders.decision import Decision, KeylessGrader, Row, references
from qakit.graders.maths.checker import as_maths
from qakit.graders.quantities import Match, Quantity, read_quantity, with_digits
from qakit.graders.rules import LABELS, TOLERANCE, match
from qakit.graders.stance import among_others, denies, guesses, negates, reverses
from qakit.graders.units import compare_quantities
from qakit.graders.wording import bare
from qakit.graders.words import NEGATIONS, STOP_WORDS, content, shared, tokens
from qakit.replies import sole_answer
from qakit.text import fold, plain, shorten

_ENDS = 4000  # characters read at each end of a very long answer

_LABEL_WORD = re.compile(
    r"""
    \b ( yes | true | false
       | (?:no|maybe) (?! [ -] (?!or|because|since|as) \w )   # "no, it does not", but not "no effect"
       ) \b
    """,
    re.VERBOSE,
)
_DENIED_LABEL = re.compile(r"(?:not|n't|never)\W+(?:be |a )?(?:yes|no|maybe|true|false)\b")  # "cannot be true"
_OPTION_ALONE = re.compile(r"\(?(?P<letter>[a-jA-J])\)?")
_OPTION_IN_SENTENCE = re.compile(
    r"""
    (?i: \b(?:option|choice|or)[ ] | \( | [ ](?=.$) ) ([a-j]) \b   # option b, (b), or a b that ends the text
    | (?<![\w'])
      ( [B-HJ] | [AI] (?! [ ] (?!or|is|and) [a-z] ) ) \b           # a capital; "A" and "I" before a word are English
    """,
    re.VERBOSE,
)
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
    """A grader that always decides, with no model, from the words an answer shares with the reference.

    Reads `question`, `reference`, `aliases` and `answer`. Accepts about half of the reference's words, unless they are
    negated, come with another number, or are one of several guesses; and near misses that `Rules` passes on. It knows
    no synonyms and a policy could learn to please it: use it for exploring, never for training rewards.

    >>> qa.grade(runs, [qa.Rules(), qa.Overlap()])
    """

    def _decision(self, row: Row) -> Decision:
        return decide(row)


def decide(row: Row) -> Decision:
    """Decide a row as `Overlap` does."""
    question = row.get("question") or ""
    accepted = [bare(text) for text in references(row)]
    if not accepted:
        return Decision("incorrect", "There is no reference to compare with.")
    written = row["answer"] or ""
    if bare(written) not in accepted:
        written = _answering_part(written, question)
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
        level, kind = match(reference, answer, question)
        if level == Match.UNKNOWN:
            objection = _objection(reference, answer_as_list, question, known)
        else:
            objection = None if level >= Match.LIKELY else f"Not the same {kind}"
        if objection is None:
            return Decision("correct", f"Close to the reference: {shorten(reference, 80)}")
        objections.append(f"{objection}: {shorten(reference, 80)}")
    return Decision("incorrect", objections[0])


def _answering_part(answer: str, question: str) -> str:
    """Give the part of an answer that is the answer: its one box or statement, and not the question again."""
    if len(answer) > 2 * _ENDS:
        answer = f"{answer[:_ENDS]}\n{answer[-_ENDS:]}"
    asked = question.strip().rstrip("?")
    if 2 < len(asked) <= len(answer):
        answer = re.sub(rf"(?<!\w){re.escape(asked)}(?!\w)\??", " ", answer, flags=re.I)
    return sole_answer(answer) or answer


def _objection(reference: str, answer: str, question: str, known: Sequence[str]) -> str | None:
    """Give the reason why an answer in words is not the reference, or None if it is.

    `known` holds the words of all the row's references, which are no rival guesses.
    """
    if label := LABELS.get(fold(reference)):
        return None if _label_in(answer) == label else "Not the reference's label, or not that alone"
    if option := _OPTION_ALONE.fullmatch(reference):
        return _option_objection(option["letter"].lower(), answer, question)
    quantity = read_quantity(reference)
    if quantity and (respelt := _with_quantity_as_in(reference, quantity, answer)):
        return _words_objection(reference, respelt, question, known)
    if quantity and len(quantity.unit) < 4:  # a longer "unit" may be a word, as in "12 Angry Men"
        return "Not the reference's number"
    is_formula = _LATEX_COMMAND.search(reference) or (
        not quantity and as_maths(reference) and _OPERATOR.search(reference)
    )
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


def _option_objection(letter: str, answer: str, question: str) -> str | None:
    named = {(small or capital).lower() for small, capital in _OPTION_IN_SENTENCE.findall(answer)}
    if named == {letter} and not denies(answer, [letter]):
        return None
    offered = options(question)
    option_text = offered.get(letter, "")
    if not named and len(option_text) > 1:
        stem = question[: question.find(offered["a"])]
        return _objection(option_text, answer, stem, content(option_text))
    return "Not the reference's option, or not that alone"


def _with_quantity_as_in(reference: str, wanted: Quantity, answer: str) -> str | None:
    """Give the answer with the wanted quantity written as the reference writes it, or None if it is not there."""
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
            if level != Match.UNKNOWN:
                break
    return None


def _quotes_formula(answer: str, formula: str) -> bool:
    """Tell whether an answer holds a formula between words, and so not as a part of a longer one."""
    return bool(re.search(rf"(?:^|[a-z:,] ){re.escape(formula)}(?:$|[.,]? [a-z]{{2}})", answer))


def _has_formula(reference: str, answer: str, question: str) -> bool:
    """Tell whether the maths of an answer, without the words around it, is the reference."""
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
