"""Showing a long document to a model: by page, or around what it looks for."""

import math
import re

from qakit.text import HYPHENS, INVISIBLE, plain

PAGE = 10_000
_BEFORE, _AFTER, _LEAST_AFTER = 200, 1_500, 400
_GAP = rf"[\s{re.escape(HYPHENS)}{INVISIBLE}]+"


def _clamp(page: int, pages: int) -> int:
    return max(1, min(page, pages))


def show_page(text: str, page: int) -> str:
    pages = max(1, math.ceil(len(text) / PAGE))
    page = _clamp(page, pages)
    return f"Page {page} of {pages}\n\n{text[(page - 1) * PAGE : page * PAGE]}"


def show_matches(text: str, wanted: str, page: int) -> str:
    """Show each match with its surroundings. Matches that outgrow one page are paged in turn."""
    words = [re.escape(word).replace("'", "['‘’]") for word in re.split(_GAP, plain(wanted)) if word]
    matches = list(re.finditer(_GAP.join(words), text, re.I)) if words else []
    pages = max(1, math.ceil(len(text) / PAGE))
    if not matches:
        return f"No match for {wanted!r} in {pages} pages. Try fewer words."
    after = max(_LEAST_AFTER, min(_AFTER, PAGE // len(matches) - _BEFORE))
    spans: list[list[int]] = []  # start, end, and the page of the first match
    for match in matches:
        start, end, on_page = max(0, match.start() - _BEFORE), match.end() + after, match.start() // PAGE + 1
        if spans and start <= spans[-1][1] and on_page == spans[-1][2] and end - spans[-1][0] <= PAGE:
            spans[-1][1] = end
        else:
            spans.append([start, end, on_page])
    batches, room = [], 0
    for start, end, on_page in spans:
        if end - start > room:
            batches.append("")
            room = PAGE
        batches[-1] += f"\n\n[Page {on_page} of {pages}]\n{text[start:end]}"
        room -= end - start
    page = _clamp(page, len(batches))
    more = f" This is part {page} of {len(batches)}; with `find`, `page` picks the part." if len(batches) > 1 else ""
    return f"{len(matches)} match{'es' * (len(matches) > 1)} for {wanted!r}.{more}{batches[page - 1]}"
