"""Grading against a reference of several parts: all of them are needed, and in a sequence also their order."""

import itertools
import re

from qakit.graders.decision import Decision, Row
from qakit.graders.wording import bare
from qakit.graders.words import NEGATIONS, STOP_WORDS
from qakit.references import Parts, parts_of
from qakit.text import fold, shorten

_BRACKETS = re.compile(r"[\s()\[\]{}<>]+")
_ASKS_FOR_ORDER = re.compile(
    r"""
    \b (?: sort(?![ ]of) | (?:re)?arrange | rank[ ]the(?:se)? | order[ ]the(?:se)? | alphabetically | chronologically
         | in[ ] (?:\w+[ ]){0,2} order(?![ ]to) | from[ ] (?:\w+est|first|most|least) [ ]to ) \b
    """,
    re.VERBOSE,
)
_BULLET = re.compile(r"^\s*(?:\d\d?[.)]|[-*•])\s+", re.MULTILINE)
_SEPARATOR = re.compile(r"[;\n>→]|,(?!\d{3}\b)")
_TOKEN = re.compile(
    r"""
    (?<!\w) -? \d+ (?: \.\d+ )? (?!\w)    # -1.5
    | \w+ (?: [-+\#]+ (?!\w) )?                      # ulna, C++, AB-
    | [;/\\^=+<%]
    """,
    re.VERBOSE,
)
_NUMBER_FORMAT = re.compile(r"(?<=\d)(?:\.0+\b|,(?=\d{3}\b))")  # the .0 of 2.0, the comma of 1,000
_JOINERS = {";", "and"}
_FORMULA = re.compile(r"[\\/^=]")
_LONGEST_ITEM = 3  # words
_LONGEST_LIST = 600  # characters; a longer answer may give the parts in its own words


def needed_parts(row: Row) -> Parts | None:
    """Return the parts that a row's reference states, or its items where the question asks for their order."""
    reference = row["reference"] or ""
    if stated := parts_of(reference):
        return stated
    if _BRACKETS.fullmatch(reference):
        return Parts([[reference]], is_ordered=True)
    if _FORMULA.search(reference) or row.get("options") or row.get("aliases"):
        return None
    question = fold(row.get("question") or "")
    if not _ASKS_FOR_ORDER.search(question):
        return None
    items = [item.strip().removeprefix("and ") for item in _SEPARATOR.split(reference)]
    if len(items) < 3 or any(len(item.split()) > _LONGEST_ITEM or not _tokens(item) for item in items):
        items = [word for word in _tokens(reference) if word != ";"]
        listed = [word for word in _tokens(question.rpartition(":")[2]) if word != ";"]
        is_shuffled = len(items) > 2 and set(items) <= set(_tokens(question)) and fold(reference) not in question
        if not is_shuffled and (len(items) < 2 or sorted(items) != sorted(listed)):
            return None
    return Parts([[item] for item in items], is_ordered=True)


def decide_parts(parts: Parts, row: Row, answer: str, *, only_certain: bool) -> Decision | None:
    """Decide a final answer. It is certain where the answer holds nothing but parts."""
    reference = row["reference"]
    right = Decision("correct", f"Every part of the reference: {shorten(reference, 80)}")
    if any(bare(answer) == bare(text) for text in (reference, *(row.get("aliases") or ())) if text):
        return right
    if _BRACKETS.fullmatch(reference):
        if "".join(bare(answer).split()) == "".join(reference.split()):
            return right
        return _wrong("Other brackets", reference) if _BRACKETS.fullmatch(bare(answer)) else None

    wanted, read = _with_parts_numbered(parts, _tokens(_BULLET.sub("", answer)))
    given = [each for each in read if isinstance(each, int)]
    words = {each for each in read if isinstance(each, str)} - _JOINERS - {"the", "then"}
    is_doubtful = words & {*NEGATIONS, "or", "/", "\\"} or len(answer) > _LONGEST_LIST
    if words and (only_certain or is_doubtful):
        return None
    if set(given) != set(wanted):
        return _wrong("A part is missing", reference)
    if parts.is_ordered and given != wanted:
        return None if words and len(given) > len(wanted) else _wrong("Not in the reference's order", reference)
    new_words = words - STOP_WORDS - set(_tokens(row.get("question") or ""))
    if not new_words:
        return right
    items = _split_at_joiners(read)
    if any(new_words & set(item) and not set(wanted) & set(item) for item in items):
        is_list = all(len(item) <= _LONGEST_ITEM for item in items) and not words & STOP_WORDS
        return _wrong("An item too many", reference) if is_list else None
    return right if len(items) >= len(wanted) or words & STOP_WORDS else None


def _wrong(reason: str, reference: str) -> Decision:
    return Decision("incorrect", f"{reason}: {shorten(reference, 80)}")


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(_NUMBER_FORMAT.sub("", fold(bare(_SEPARATOR.sub(";", text)))))


def _with_parts_numbered(parts: Parts, tokens: list[str]) -> tuple[list[int], list[int | str]]:
    """Return each part's number, which equal parts share, and the tokens with that number in place of each name."""
    numbers: dict[tuple[str, ...], int] = {}
    wanted = []
    for at, names in enumerate(parts.names):
        keys = [tuple(_tokens(name.removeprefix("the "))) for name in names]
        wanted.append(numbers.get(keys[0], at))
        numbers = dict.fromkeys(keys, wanted[-1]) | numbers
    lengths = sorted({len(key) for key in numbers if key}, reverse=True)
    read: list[int | str] = []
    at = 0
    while at < len(tokens):
        name = next((key for count in lengths if (key := tuple(tokens[at : at + count])) in numbers), ())
        read.append(numbers[name] if name else tokens[at])
        at += len(name) or 1
    return wanted, read


def _split_at_joiners(read: list[int | str]) -> list[list[int | str]]:
    return [list(item) for is_joiner, item in itertools.groupby(read, _JOINERS.__contains__) if not is_joiner]
