"""The grader that decides only what is certain."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from qakit.errors import QakitError
from qakit.graders.choices import Options, compare_bracketed_letter, compare_choices, options_of
from qakit.graders.conclusions import final_text
from qakit.graders.decision import Decision, KeylessGrader, Row, references
from qakit.graders.false_equals import allowing_for_question
from qakit.graders.maths.checker import as_maths, compare_maths
from qakit.graders.quantities import Match, Quantity, read_quantity, with_decimal_point
from qakit.graders.shapes import decide_parts, needed_parts
from qakit.graders.units import compare_quantities
from qakit.graders.wording import LABELS, bare, compare_wording
from qakit.text import fold, shorten

TOLERANCE = 1e-6
_MOST_MARKUP = 300  # characters by which notation may lengthen an answer

# A question about a change, whose sign is a matter of convention: "By how much does the pressure drop?"
_ASKS_FOR_CHANGE = re.compile(
    r"""
    \b (?: chang | differen | ris | rais | increas | decreas | reduc | fall | fell | drop | los[est]
         | releas | evolv | magnitude | work | elastic )
    | delta | δ | depression | elevation
    """,
    re.VERBOSE,
)
# A question that wants a value written in a certain way: "Give 0.75 as a fraction."
_ASKS_FOR_FORM = re.compile(
    r"""
    \b (?: convert | round | simplify | simplest | lowest[ ]terms | factori[sz] | product[ ]of[ ]primes
         | decimal | significant | notation | as[ ]an?[ ] (?:\w+[ ])? (?:fraction|percent) )
    """,
    re.I | re.VERBOSE,
)
# Words of a question that let an answer be given on another scale, as in "in millions".
_SCALE_CUES = {"percent|%|rate|probab": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
# "True or false: ...", or a sentence that opens as a question of yes or no does
_ASKS_YES_OR_NO = re.compile(
    r"""
    \b (?: true[ ]or[ ]false | yes[ ]or[ ]no | true/false | (?:for|if)[ ](?:true|yes) ) \b
    | (?: ^ | [.,?][ ] ) (?: is | are | does | do | can(?![ ]you) | will ) [ ] [^.?]{1,300} \?
    """,
    re.VERBOSE,
)
_TRUTH_VALUES = {"1": "yes", "1.0": "yes", "0": "no", "0.0": "no"}
_TEMPERATURE = re.compile("°[CF]|K|kelvins?|celsius|fahrenheit", re.I)
_FRACTION = re.compile(r"(?P<top>\d{1,9})/(?P<bottom>\d{1,9})\b")
_THOUSANDS_MARK = re.compile(r"[.,](?=\d{3}\b)")
_DIGIT_OR_OPERATOR = re.compile(r"[\d\\+^=<>]")
_EXPRESSION = re.compile(r"\W*+\w[^-+*^]*+[-+*^]\W*+\w")  # an operator between two terms
_SPACE_OR_TIMES = re.compile(r" |(?<!\d)\*|\*(?! ?\d)")  # but 2*3 is not 23
_BRACED_POWER = re.compile(r"\^\{(\d+)\}")
_DECIMALS = re.compile(r"\.\d")
_TRAILING_ZERO = re.compile(r"\.\d+0\b")


@dataclass(frozen=True)
class Rules(KeylessGrader):
    """A grader that decides what is certain, with no model, and passes the rest to the next grader.

    Reads `question`, `options`, `reference`, `aliases` and the final answer of `answer`. Decides equal text, yes and
    no, multiple choice, numbers with their units, and pure maths.
    Two decimals or measurements are equal within the relative `tolerance`,
    or if one is the other rounded to three digits or more; near misses are passed on. Whole numbers are exact.

    >>> qa.grade(runs, [qa.Rules(), qa.Judge()])
    """

    tolerance: float = field(default=TOLERANCE, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, int | float) or not 0 <= self.tolerance < 1:
            raise QakitError(f"tolerance must be at least 0 and below 1, such as 0.01 for 1%, not {self.tolerance!r}.")

    def _decision(self, row: Row) -> Decision | None:
        return decide(row, self.tolerance)


class Comparison(NamedTuple):
    level: Match
    kind: str  # what the two were compared as: text, label, choice, quantity or maths


def decide(row: Row, tolerance: float = TOLERANCE) -> Decision | None:
    """Decide a row as `Rules` does, by the reference that the answer comes closest to."""
    if parts := needed_parts(row):
        return decide_parts(parts, row, answer_to_compare(row["answer"] or "", references(row)), only_certain=True)
    question = row.get("question") or ""
    offered = options_of(question, row.get("options"))
    accepted = references(row)
    written = answer_to_compare(row["answer"] or "", accepted)
    if not accepted or is_passage(written, [*accepted, *offered.written.values()]):
        return None
    answer = bare(written)
    comparisons = {text: match(bare(text), answer, question, tolerance, offered) for text in accepted}
    reference = max(comparisons, key=lambda text: comparisons[text].level)
    level, kind = comparisons[reference]
    if level == Match.DIFFERENT:
        return Decision("incorrect", f"Not the same {kind} as the reference: {shorten(reference, 80)}")
    if level != Match.SAME:
        return None
    if kind in ("quantity", "maths") and _form_may_be_wrong(bare(reference), answer, question):
        return None
    return Decision("correct", f"The same {kind} as the reference: {shorten(reference, 80)}")


def is_passage(answer: str, texts: Sequence[str]) -> bool:
    """Return whether an answer is too long to be one of these texts in any notation."""
    return len(answer) > _MOST_MARKUP and len(answer) > _MOST_MARKUP + sum(map(len, texts))


def answer_to_compare(written: str, accepted: Sequence[str]) -> str:
    """Return the final answer; but all of an answer that is a reference, which may itself hold a statement."""
    final = final_text(written)
    longer = [bare(text) for text in accepted if len(text) > len(final)]
    return written if longer and bare(written) in longer else final


def match(
    reference: str, answer: str, question: str, tolerance: float = TOLERANCE, offered: Options | None = None
) -> Comparison:
    """Compare two `bare` texts, as the first kind of thing that both can be read as."""
    if not reference or not answer:
        return Comparison(Match.UNKNOWN, "text")
    if reference == answer:
        return Comparison(Match.SAME, "text")
    offered = offered or options_of(question)
    if (level := compare_bracketed_letter(reference, answer, offered)) != Match.UNKNOWN:
        return Comparison(level, "choice")
    checks = {
        "label": lambda: _as_labels(reference, answer, question),
        "choice": lambda: compare_choices(reference, answer, offered),
        "quantity": lambda: allowing_for_question(
            _as_quantities(reference, answer, question, tolerance), reference, answer, question
        ),
        "text": lambda: compare_wording(reference, answer),
    }
    for kind, check in checks.items():
        level = check()
        if level != Match.UNKNOWN:
            return Comparison(level, kind)
    if reference.strip("()").lower() in offered.written:
        return Comparison(Match.UNKNOWN, "choice")  # an option's letter is no variable
    level = allowing_for_question(_as_maths(reference, answer, question, tolerance), reference, answer, question)
    if level < Match.LIKELY and (_has_unit(reference) or _has_unit(answer)):
        return Comparison(Match.UNKNOWN, "quantity")  # its letters may be a unit and no variables
    return Comparison(level, "maths")


def _as_labels(reference: str, answer: str, question: str) -> Match:
    wanted = LABELS.get(fold(reference))
    given = LABELS.get(fold(answer).rstrip("!"))
    if wanted and given:
        return Match.SAME if wanted == given else Match.DIFFERENT
    if wanted and answer in _TRUTH_VALUES:
        return Match.LIKELY if wanted == _TRUTH_VALUES[answer] else Match.UNLIKELY
    if given and reference in _TRUTH_VALUES and _ASKS_YES_OR_NO.search(fold(question)):
        return Match.LIKELY if given == _TRUTH_VALUES[reference] else Match.UNLIKELY
    return Match.UNKNOWN


def _as_quantities(reference: str, answer: str, question: str, tolerance: float) -> Match:
    wanted = read_quantity(reference)
    given = read_quantity(answer)
    if wanted is None and given is None:
        return Match.UNKNOWN
    if wanted is None or given is None:
        # "3,5" may be a list of two, so with a decimal comma nothing is certain.
        wanted = wanted or read_quantity(with_decimal_point(reference))
        given = given or read_quantity(with_decimal_point(answer))
        is_close = wanted and given and compare_quantities(wanted, given, tolerance) >= Match.LIKELY
        return Match.LIKELY if is_close else Match.UNKNOWN
    level = compare_quantities(wanted, given, tolerance)
    if level != Match.DIFFERENT:
        return level
    # In much of the world 1.500 is fifteen hundred.
    same_but_for_grouping = _THOUSANDS_MARK.sub("", reference) == _THOUSANDS_MARK.sub("", answer)
    if same_but_for_grouping or _equal_by_convention(wanted, given, question):
        return Match.UNLIKELY
    return Match.DIFFERENT


def _equal_by_convention(wanted: Quantity, given: Quantity, question: str) -> bool:
    """Return whether two quantities that differ may be one, written in two ways that the question allows."""
    question = fold(question)
    units = {wanted.unit, given.unit}
    readings: list[Fraction] = []
    for cue, factor in _SCALE_CUES.items():
        if re.search(cue, question):
            readings += [given.value * factor, given.value / factor]
    if _ASKS_FOR_CHANGE.search(question):
        if len(units) == 2 and all(_TEMPERATURE.fullmatch(unit) for unit in units):
            return True  # a rise of 10 K is one of 10 °C
        readings.append(-given.value)  # "falls by 5%" is -5%
    if units == {"°"}:
        readings += [given.value - 360, given.value + 360]
    return any(compare_quantities(wanted, given._replace(value=value), TOLERANCE) >= Match.LIKELY for value in readings)


def _as_maths(reference: str, answer: str, question: str, tolerance: float) -> Match:
    wanted = as_maths(reference)
    given = as_maths(answer)
    if not wanted or not given:
        return Match.UNKNOWN
    if not _DIGIT_OR_OPERATOR.search(wanted + given):
        return Match.UNKNOWN  # letters alone are words or initials, whose order matters
    if wanted.replace(" ", "") == given.replace(" ", ""):
        return Match.SAME
    level = compare_maths(wanted, given, tolerance)
    # The parser forgets that 12.50 is more exact than 12.5, and would take it for 12.54 rounded.
    if _DECIMALS.search(wanted) and _DECIMALS.search(given) and _TRAILING_ZERO.search(f"{wanted} {given}"):
        level = min(level, Match.LIKELY)
    # Asked to simplify or factor, a model can hand back the question's own expression, which is equal and no answer.
    if _EXPRESSION.match(answer) and _unspaced(answer) in _unspaced(question):
        level = min(level, Match.UNLIKELY)
    return level


def _unspaced(maths: str) -> str:
    """Normalise maths, so that 2*x**2 and 2 x^{2} are equal."""
    return _SPACE_OR_TIMES.sub("", _BRACED_POWER.sub(r"^\1", maths).replace("**", "^"))


def _has_unit(text: str) -> bool:
    quantity = read_quantity(text)
    return quantity is not None and quantity.unit not in ("", "%", "°")


def _form_may_be_wrong(reference: str, answer: str, question: str) -> bool:
    """Return whether an equal value may be wrong as written: a form was asked for, or 120/80 is no fraction."""
    fraction = _FRACTION.match(reference)
    is_unreduced = fraction and math.gcd(int(fraction["top"]), int(fraction["bottom"])) > 1
    if not (is_unreduced or _ASKS_FOR_FORM.search(question)):
        return False
    return re.sub(r"\D", "", reference) != re.sub(r"\D", "", answer)
