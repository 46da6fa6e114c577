r"""LaTeX's `\boxed{}`, whose braces nest."""

import re
from typing import NamedTuple

_OPENING = re.compile(r"\\boxed\s*+\{")
_BRACE = re.compile(r"\\boxed\s*+\{|[{}]")
# The markup around a box that ends a reply, as in `$\boxed{5}$.` What comes before it is matched backwards.
_MARKUP_BEFORE_REVERSED = re.compile(r"(?:[$*]|[\[(]\\)*+")
_MARKUP_AFTER = re.compile(r"(?:[\s$.*]|\\[\])])*+")


class Box(NamedTuple):
    start: int
    content: slice
    end: int


def boxes(text: str) -> list[Box]:
    """Give the complete boxes in order, without those inside another."""
    first = _OPENING.search(text)
    if not first:
        return []
    found: list[Box] = []
    opened: list[re.Match[str] | None] = []  # None for a plain brace
    for brace in _BRACE.finditer(text, first.start()):
        if brace[0] != "}":
            opened.append(None if brace[0] == "{" else brace)
        elif opened and (opening := opened.pop()):
            while found and found[-1].start > opening.start():
                found.pop()
            found.append(Box(opening.start(), slice(opening.end(), brace.start()), brace.end()))
    return found


def last_box(text: str) -> str | None:
    """Give the content of the last complete box."""
    found = boxes(text)
    return text[found[-1].content] if found else None


def before_closing_box(text: str) -> str | None:
    """Give the text before a box that ends it."""
    found = boxes(text)
    if not found or not _MARKUP_AFTER.fullmatch(text, found[-1].end):
        return None
    backwards = text[: found[-1].start][::-1]
    return _MARKUP_BEFORE_REVERSED.sub("", backwards, count=1)[::-1].strip()
