"""How one prompt differs from another, word by word."""

import difflib
import functools
import re

from qakit.text import shorten

_WORD_OR_SPACE = re.compile(r"\S+|\s+")


def difference(before: str, after: str) -> list[tuple[str, str]]:
    """Split two prompts into pieces that are `kept`, `dropped` or `added`, word by word."""
    old = _WORD_OR_SPACE.findall(before)
    new = _WORD_OR_SPACE.findall(after)
    pieces = []
    matcher = difflib.SequenceMatcher(str.isspace, old, new, autojunk=False)
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if change == "equal":
            pieces.append(("kept", "".join(old[old_start:old_end])))
        else:
            pieces.append(("dropped", "".join(old[old_start:old_end])))
            pieces.append(("added", "".join(new[new_start:new_end])))
    return [(kind, text) for kind, text in pieces if text]


@functools.lru_cache(maxsize=256)
def edit_name(before: str, after: str) -> str:
    """Name a version by the words that it adds to the one before, or else by those it drops."""
    pieces = difference(before, after)
    for wanted, sign in (("added", "+"), ("dropped", "−")):
        if words := [text.strip() for kind, text in pieces if kind == wanted and text.strip()]:
            return shorten(f"{sign} {' … '.join(words)}", 70)
    return "the same prompt"
