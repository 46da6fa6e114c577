"""Reading a column of labels as people type them."""

from collections.abc import Callable

import polars as pl

from qakit.errors import QakitError
from qakit.text import shorten

SPELLINGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "correct", "right", "pass", "ok", "✓", "✔"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "incorrect", "wrong", "fail", "✗", "✘"], False),
    # A spreadsheet saves TRUE and FALSE in its own language.
    **dict.fromkeys(["wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True),
    **dict.fromkeys(["falsch", "faux", "falso", "onwaar"], False),
    **dict.fromkeys(["", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unsure", "skip"]),
}


def read_labels(frame: pl.DataFrame, column: str, where: Callable[[int], str] | None = None) -> pl.Series:
    """Give a column of labels, as people type them, as true, false and null."""
    if frame.schema[column].is_nested():
        raise QakitError(f"The column {column} holds {frame.schema[column]}. It needs one label for each row.")
    typed = frame[column].cast(pl.String)
    words = typed.str.to_lowercase().str.strip_chars().str.strip_chars_end(".")
    if (unknown := (~words.is_in(list(SPELLINGS))).arg_true()).len():
        at = unknown[0]
        place = where(at) if where else f"Row {at}"
        raise QakitError(
            f"{place} has {shorten(typed[at], 80)!r} in the column {column}. A label "
            "says whether the answer is right: true or false, yes or no, 1 or 0, correct or incorrect, or blank. "
            "If the column means something else, rename it."
        )
    return words.replace_strict(SPELLINGS, default=None, return_dtype=pl.Boolean)
