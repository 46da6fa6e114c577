"""The grader that decides only what is certain."""

import math
import re
from dataclasses import dataclass, field
from fractions import Fraction

from qakit.errors import QakitError
from qakit.graders.decision import Decision, Row, references
from qakit.graders.maths.checker import as_maths, compare_maths
from qakit.graders.quantities import Match, Quantity, compare_quantities, read_quantity
from qakit.text import fold, last_box, plain, shorten

TOLERANCE = 1e-6
LABELS = {"yes": "yes", "true": "yes", "no": "no", "false": "no", "maybe": "maybe"}
_MARKUP = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|operatorname) ?\{([^{}]*)\}", r" \1 "),
        (r"\{/?eq\}|(?<!\\)\\[()\[\]]|(?<!\\)\\!", ""),
        (r"\{,\}", ","),
        (r"(?<!\\)\\[,;: ]|\\q?quad|(?<=\S)~", " "),
        (r"\$\$?([^$]+)(?<!\\)\$\$?(?!\d)", r"\1"),
        (r"(?<![\w)}])\*\*([^*]+)\*\*(?![\w(])", r"\1"),
    ]
]
_LEAD = re.compile(r"(?:(?:so|thus|therefore),? )?(?:the |my )?(?:final |correct )?answer(?: is:?|:) ?", re.I)
_WRAPPED = re.compile(r"""(\*\*|["'`*_])((?:(?!\1).)+)\1""")
_CHOICE = re.compile(r"(?:(?:option|choice) )?(?:[(\[]?([a-j])[)\]]?|\(?([a-j])(?:\)[.:]?|[.:]| -) (.+))", re.I)
_OPTION = re.compile(r"(?<!\S)\(?([a-jA-J])[).:]\s")
# A formula or a genotype, such as CoCl2 or AaBb.
_SYMBOL = re.compile(r"\b(?!\w*[a-z]{3})\w*(?:[a-z][A-Z]|[A-Z]{2}[a-z])\w*")
_CHANGE = re.compile(
    r"\b(?:chang|differen|ris|rais|increas|decreas|reduc|fall|fell|drop|los[est]|releas|evolv|magnitude|work|elastic)"
    r"|delta|δ|depression|elevation"
)
_FORM = re.compile(
    r"\b(?:convert|round|simplify|simplest|lowest terms|factori[sz]|product of primes|decimal|significant|notation"
    r"|as an? (?:\w+ )?(?:fraction|percent))",
    re.I,
)
_FACTORS = {"percent|%|rate|probab": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}


def bare(text: str) -> str:
    """Take off what only presents an answer: markup, a box, quotes, "The answer is" and the full stop."""
    text = plain(text)
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    for _ in range(3):
        text = plain(text).removesuffix(".").strip()
        if lead := _LEAD.match(text):
            text = text[lead.end() :] or text
        if wrapped := _WRAPPED.fullmatch(text):
            text = wrapped[2]
        if (box := last_box(text)) is not None and text.replace(" ", "") == f"\\boxed{{{box}}}".replace(" ", ""):
            text = box
    return text.strip()


def _wording(text: str) -> str:
    """Give a text without case, a leading article, or the punctuation between words."""
    text = re.sub(r"^(?:the|an?) (?=[^\W\d]{3})", "", fold(text))
    text = re.sub(r"(?<=[^\W\d]{2})(?:-(?=[^\W\d]{2})|[,.:!](?= |$))|(?<=\d),(?= \d{4}$)", " ", text)
    return " ".join(text.split())


def _text(a: str, b: str) -> Match:
    if _wording(a) != _wording(b):
        return Match.UNKNOWN
    # Case carries meaning in symbols and formulas (Co and CO, r and R), and 2³ folds to 23.
    words = re.search(r"[^\W\d_]{3}", a) and "\\" not in a
    if a == b or (words and _SYMBOL.findall(a) == _SYMBOL.findall(b)):
        return Match.SAME
    if not words and a.lower() != b.lower():
        return Match.UNKNOWN
    return Match.LIKELY if a.islower() or b.islower() else Match.UNLIKELY


def options(question: str) -> dict[str, str]:
    """Give the text of each lettered option in a question."""
    marks: list[re.Match[str]] = []
    for mark in _OPTION.finditer(question):
        if mark[1].lower() == "a" and len(marks) < 2:
            marks = [mark]
        elif ord(mark[1].lower()) == ord("a") + len(marks):
            marks.append(mark)
    ends = [*(mark.start() for mark in marks[1:]), len(question)]
    texts = [question[mark.end() : end].strip().partition("\n")[0] for mark, end in zip(marks, ends, strict=False)]
    return {chr(ord("a") + i): bare(text.rstrip(",;")) for i, text in enumerate(texts)} if len(texts) > 1 else {}


def _letter(text: str, offered: dict[str, str]) -> tuple[str, bool] | None:
    """Give the option that a text picks, and whether that is beyond doubt."""
    named = [letter for letter, option in offered.items() if _text(option, text) == Match.SAME]
    if found := _CHOICE.fullmatch(text):
        letter, rest = (found[1] or found[2]).lower(), found[3]
        if rest is None:
            # A letter that is not on offer means something else, such as F for false.
            return letter, named in ([], [letter]) and (letter in offered or not offered)
        if _wording(bare(rest)) == _wording(offered.get(letter, "")):
            return letter, True
        hedged = re.search(r"(?<!\w)\(?[a-j][).](?!\w)|\bor \(?[a-j]\b|^(?:is )?(?:not|wrong|incorrect)\b", rest, re.I)
        return None if hedged else (letter, False)
    return (named[0], True) if len(named) == 1 else None


def _choice(reference: str, answer: str, question: str) -> Match:
    # "C. Baxter Kruger" is no choice, so one side must be a letter alone or spell out an option of the question.
    forms = [found for text in (reference, answer) if (found := _CHOICE.fullmatch(text))]
    offered = options(question) if forms else {}
    wanted, given = _letter(reference, offered), _letter(answer, offered)
    if not wanted or not given or not (wanted[1] or given[1]):
        return Match.UNKNOWN
    if wanted[1] and given[1]:
        return Match.SAME if wanted[0] == given[0] else Match.DIFFERENT
    return Match.LIKELY if wanted[0] == given[0] else Match.UNLIKELY


def _by_convention(a: Quantity, b: Quantity, question: str) -> bool:
    """Tell whether two quantities that differ may be one, written in two ways that the question allows."""
    question, units = fold(question), {a.unit, b.unit}
    values = [
        b.value * Fraction(n) ** way for cue, n in _FACTORS.items() if re.search(cue, question) for way in (1, -1)
    ]
    if _CHANGE.search(question):
        # "Falls by 5%" is -5%, and a rise of 10 K is one of 10 °C.
        if len(units) == 2 and all(re.fullmatch("°[CF]|K|kelvins?|celsius|fahrenheit", unit, re.I) for unit in units):
            return True
        values.append(-b.value)
    if units == {"°"}:
        values += [b.value - 360, b.value + 360]
    return any(compare_quantities(a, b._replace(value=value), TOLERANCE) >= Match.LIKELY for value in values)


def _other_form(reference: str, answer: str, question: str) -> bool:
    """Tell whether an equal value may be wrong as written: a form was asked for, or 120/80 is no fraction."""
    pair = re.match(r"(\d{1,9})/(\d{1,9})\b", reference)
    if not (_FORM.search(question) or (pair and math.gcd(int(pair[1]), int(pair[2])) > 1)):
        return False
    return re.sub(r"\D", "", reference) != re.sub(r"\D", "", answer)


def _maths(reference: str, answer: str, question: str, tolerance: float) -> Match:
    wanted, given = as_maths(reference), as_maths(answer)
    # Letters alone are words or initials, whose order matters.
    if not wanted or not given or not re.search(r"[\d\\+^=<>]", wanted + given):
        return Match.UNKNOWN
    if wanted.replace(" ", "") == given.replace(" ", ""):
        return Match.SAME
    found = compare_maths(wanted, given, tolerance)
    # Asked to simplify or factor, a model can hand back the question's own expression, which is equal and no answer.
    copied = re.search(r"\w.*[-+*^].*\w", answer) and answer.replace(" ", "") in question.replace(" ", "")
    # The parser forgets that 12.50 is more exact than 12.5, and would take it for 12.54 rounded.
    if all(re.search(r"\.\d", side) for side in (wanted, given)) and re.search(r"\.\d+0\b", f"{wanted} {given}"):
        found = min(found, Match.LIKELY)
    return min(found, Match.UNLIKELY) if copied else found


def match(reference: str, answer: str, question: str, tolerance: float = TOLERANCE) -> tuple[Match, str]:
    """Compare two `bare` texts, and name what they were compared as."""
    if not reference or not answer:
        return Match.UNKNOWN, "text"
    if reference == answer:
        return Match.SAME, "text"
    if (label := LABELS.get(fold(reference))) and (other := LABELS.get(fold(answer).rstrip("!"))):
        return Match.SAME if label == other else Match.DIFFERENT, "label"
    if (found := _choice(reference, answer, question)) != Match.UNKNOWN:
        return found, "choice"
    wanted, given = read_quantity(reference), read_quantity(answer)
    if wanted and given and (found := compare_quantities(wanted, given, tolerance)) != Match.UNKNOWN:
        # In much of the world 1.500 is fifteen hundred.
        grouped = len({re.sub(r"[.,](?=\d{3}\b)", "", text) for text in (reference, answer)}) == 1
        doubtful = found == Match.DIFFERENT and (grouped or _by_convention(wanted, given, question))
        return Match.UNLIKELY if doubtful else found, "quantity"
    if (found := _text(reference, answer)) != Match.UNKNOWN:
        return found, "text"
    found = _maths(reference, answer, question, tolerance)
    if found < Match.LIKELY and any(side and side.unit not in ("", "%", "°") for side in (wanted, given)):
        return Match.UNKNOWN, "quantity"  # its letters may be a unit and no variables
    return found, "maths"


@dataclass(frozen=True)
class Rules:
    """A grader that decides what is certain, with no model, and passes the rest to the next grader.

    Reads `question`, `reference`, `aliases` and `answer`. Decides equal text, yes and no, multiple-choice letters,
    numbers with their units, and pure maths. Two decimals or measurements are equal within the relative `tolerance`,
    or if one is the other rounded to three digits or more; near misses are passed on. Whole numbers are exact.

    >>> qa.grade(runs, [qa.Rules(), qa.Judge()])
    """

    tolerance: float = field(default=TOLERANCE, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, int | float) or not 0 <= self.tolerance < 1:
            raise QakitError(f"tolerance must be at least 0 and below 1, such as 0.01 for 1%, not {self.tolerance!r}.")

    def _decide(self, row: Row) -> Decision | None:
        answer, question = bare(row["answer"] or ""), row.get("question") or ""
        found = [(*match(bare(text), answer, question, self.tolerance), text) for text in references(row)]
        level, kind, reference = max(found, key=lambda each: each[0], default=(Match.UNKNOWN, "", ""))
        if level == Match.SAME and kind in ("quantity", "maths") and _other_form(bare(reference), answer, question):
            return None
        if level == Match.SAME:
            return Decision("correct", f"The same {kind} as the reference: {shorten(reference, 80)}")
        if level == Match.DIFFERENT:
            return Decision("incorrect", f"Not the same {kind} as the reference: {shorten(reference, 80)}")
        return None
