"""The parts of a reply, as polars expressions on `response`."""

import polars as pl

RESPONSE = pl.col("response")
CLOSED = RESPONSE.str.contains("</think>", literal=True)
_PIECES = RESPONSE.str.split("</think>")
TAIL = _PIECES.list.last()

_BALANCED = r"[^{}]*"
for _ in range(6):  # a regular expression cannot count braces, so their depth is bounded
    _BALANCED = rf"(?:[^{{}}]|\{{{_BALANCED}\}})*"
BOX = rf"\\boxed\s*\{{{_BALANCED}\}}"
_ENDING = rf"(?:\$|\\\[|\\\(|\*)*{BOX}(?:[\s$.*]|\\\]|\\\))*\z"

# The text before the last `</think>`; with no tags at all, the text before a box that ends the reply.
THINKING = (
    pl.when(CLOSED)
    .then(RESPONSE.str.strip_suffix(TAIL).str.strip_suffix("</think>").str.replace("<think>", "", literal=True))
    .when(~RESPONSE.str.contains("<think>", literal=True) & RESPONSE.str.contains(_ENDING))
    .then(RESPONSE.str.replace(_ENDING, ""))
    .str.strip_chars()
)
