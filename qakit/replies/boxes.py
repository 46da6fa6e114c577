r"""LaTeX's `\boxed{}`, whose braces nest."""

import re
from typing import NamedTuple

_BOX_OR_BRACE = re.compile(r"\\boxed\s*+\{|[{}]")
_FRAME_OR_BRACE = re.compile(r"\\f(?:rame)?box\s*+\{|[{}]")
# The markup around a box that ends a reply, as in `$\boxed{5}$.` What comes before it is matched backwards.
_MARKUP_BEFORE_REVERSED = re.compile(r"(?:[$*]|[\[(]\\)*+")
_MARKUP_AFTER = re.compile(r"(?:[\s$.*]|\\[\])])*+")


class Box(NamedTuple):
    start: int
    content: slice
    end: int


def boxes(text: str) -> list[Box]:
    """Give the complete boxes in order, without those inside another."""
    return _arguments(text, _BOX_OR_BRACE, text.index("\\boxed")) if "\\boxed" in text else []


def frames(text: str) -> list[Box]:
    r"""Give the same for `\fbox{}` and `\framebox{}`, which some models write for a box."""
    return _arguments(text, _FRAME_OR_BRACE, 0) if "\\fbox" in text or "\\framebox" in text else []


def _arguments(text: str, command_or_brace: re.Pattern[str], first: int) -> list[Box]:
    found: list[Box] = []
    opened: list[re.Match[str] | None] = []  # None for a plain brace
    for brace in command_or_brace.finditer(text, first):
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
