"""Tables of substitutions, with which answers are normalised."""

import re
from collections.abc import Callable


def rewriter(*substitutions: tuple[str, str | Callable[[re.Match[str]], str]]) -> Callable[[str], str]:
    """Return a function that applies each (pattern, replacement) in order."""
    compiled = [(re.compile(pattern), replacement) for pattern, replacement in substitutions]

    def rewrite(text: str) -> str:
        for pattern, replacement in compiled:
            if pattern.search(text):  # few apply, and `sub` prepares its replacement even for no match
                text = pattern.sub(replacement, text)
        return text

    return rewrite
