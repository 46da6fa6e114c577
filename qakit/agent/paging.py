"""Showing a long document to a model: by page, or around what it looks for."""

import math
import re
from dataclasses import dataclass

from qakit.text import HYPHENS, INVISIBLE, plain

PAGE = 10_000
# Characters shown around a match. The more matches there are, the less follows each.
_BEFORE = 200
_MOST_AFTER = 1_500
_LEAST_AFTER = 400
# Between two words, so that "Smith 2004" also finds "Smith-2004".
_GAP = rf"[\s{re.escape(HYPHENS)}{INVISIBLE}]+"


@dataclass
class _Passage:
    start: int
    end: int
    page: int  # of its first match


def show_page(text: str, page: int) -> str:
    pages = _page_count(text)
    page = _clamp(page, pages)
    return f"Page {page} of {pages}\n\n{text[(page - 1) * PAGE : page * PAGE]}"


def show_matches(text: str, wanted: str, page: int) -> str:
    """Show each match with its surroundings. Matches that outgrow one page are paged in turn."""
    matches = _find(text, wanted)
    if not matches:
        return f"No match for {wanted!r} in {_page_count(text)} pages. Try fewer words."
    parts = _parts(text, _passages(matches))
    page = _clamp(page, len(parts))
    found = "1 match" if len(matches) == 1 else f"{len(matches)} matches"
    heading = f"{found} for {wanted!r}."
    if len(parts) > 1:
        heading += f" This is part {page} of {len(parts)}; with `find`, `page` picks the part."
    return heading + parts[page - 1]


def _find(text: str, wanted: str) -> list[re.Match[str]]:
    words = [re.escape(word).replace("'", "['‘’]") for word in re.split(_GAP, plain(wanted)) if word]
    return list(re.finditer(_GAP.join(words), text, re.IGNORECASE)) if words else []


def _passages(matches: list[re.Match[str]]) -> list[_Passage]:
    """Return the text around each match. Neighbours on one page are joined."""
    after = max(_LEAST_AFTER, min(_MOST_AFTER, PAGE // len(matches) - _BEFORE))
    passages: list[_Passage] = []
    for match in matches:
        new = _Passage(max(0, match.start() - _BEFORE), match.end() + after, match.start() // PAGE + 1)
        last = passages[-1] if passages else None
        if last and new.start <= last.end and new.page == last.page and new.end - last.start <= PAGE:
            last.end = new.end
        else:
            passages.append(new)
    return passages


def _parts(text: str, passages: list[_Passage]) -> list[str]:
    """Fill parts of a page's length with the passages."""
    pages = _page_count(text)
    parts = []
    room = 0
    for passage in passages:
        length = passage.end - passage.start
        if length > room:
            parts.append("")
            room = PAGE
        parts[-1] += f"\n\n[Page {passage.page} of {pages}]\n{text[passage.start : passage.end]}"
        room -= length
    return parts


def _page_count(text: str) -> int:
    return max(1, math.ceil(len(text) / PAGE))


def _clamp(page: int, pages: int) -> int:
    return max(1, min(page, pages))
