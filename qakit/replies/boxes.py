r"""The parser of LaTeX's `\boxed{}`, whose braces nest. `\fbox{}` and `\framebox{}` are boxes too."""

import re
from typing import NamedTuple

BOX_COMMAND = r"\\(?:boxed|fbox|framebox)"  # a pattern, for `re` or polars
_COMMAND = re.compile(BOX_COMMAND)
_WITHOUT_BRACES = re.compile(rf"{BOX_COMMAND} +(?P<content>[^\s${{][^$\n]{{0,30}})(?=\$)")  # $\boxed 5$
# The markup around a box that ends a reply, as in `$\boxed{5}$.`
_MARKUP_BEFORE = re.compile(r"(?:[$*]|\\[\[(]){1,20}\Z")
_MARKUP_AFTER = re.compile(r"(?:[\s$.*]|\\[\])])*+")


class Box(NamedTuple):
    start: int
    content: slice
    end: int


def has_box_command(text: str) -> bool:
    """Return whether a text holds a box, complete or not."""
    return _COMMAND.search(text) is not None


def boxes(text: str, command: str = BOX_COMMAND) -> list[Box]:
    """Return the complete boxes in order, without those inside another. `command` is the pattern that opens one."""
    first = _COMMAND.search(text)
    if first is None:
        return []
    found: list[Box] = []
    opened: list[re.Match[str] | None] = []  # None for a plain brace
    for brace in re.compile(command + r"\s*+\{|[{}]").finditer(text, first.start()):
        if brace[0] != "}":
            opened.append(None if brace[0] == "{" else brace)
        elif opened and (opening := opened.pop()):
            while found and found[-1].start > opening.start():
                found.pop()
            found.append(Box(opening.start(), slice(opening.end(), brace.start()), brace.end()))
    return found


def last_box(text: str, command: str = BOX_COMMAND) -> str | None:
    """Return the content of the last complete box."""
    found = boxes(text, command)
    return text[found[-1].content] if found else None


def unboxed(text: str) -> str:
    """Return the content of a text that is one box and nothing else, and any other text unchanged."""
    found = boxes(text) if text.startswith("\\") else []
    is_one_box = found and (found[0].start, found[0].end) == (0, len(text))
    return text[found[0].content] if is_one_box else text


def with_box_braces(text: str) -> str:
    r"""Rewrite `$\boxed 5$`, as worked solutions have it, to `$\boxed{5}$`."""
    return _WITHOUT_BRACES.sub(r"\\boxed{\g<content>}", text)


def before_closing_box(text: str) -> str | None:
    """Return the text before a box that ends it, or None if no box does."""
    found = boxes(text)
    if not found or not _MARKUP_AFTER.fullmatch(text, found[-1].end):
        return None
    start = found[-1].start
    markup = _MARKUP_BEFORE.search(text, max(start - 40, 0), start)
    return text[: markup.start() if markup else start].strip()
