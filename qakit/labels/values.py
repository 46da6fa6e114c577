"""Reading a column of labels as people type them."""

from collections.abc import Callable

import polars as pl

from qakit.errors import QakitError, warn
from qakit.text import fold, shorten

LABEL_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "correct", "right", "pass", "ok", "✓", "✔"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "incorrect", "wrong", "fail", "✗", "✘"], False),
    # A spreadsheet saves TRUE and FALSE in its own language.
    **dict.fromkeys(["wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True),
    **dict.fromkeys(["falsch", "faux", "falso", "onwaar"], False),
    **dict.fromkeys(["", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unsure", "skip"]),
}


def read_labels(frame: pl.DataFrame, column: str, where: Callable[[int], str] | None = None) -> pl.Series:
    """Return a column of labels, as people type them, as true, false and null."""
    if frame.schema[column] in (pl.Boolean, pl.Null):
        return frame[column].cast(pl.Boolean)
    typed = _typed(frame, column)
    words = typed.str.to_lowercase().str.strip_chars().str.strip_chars_end(".")
    if (unknown := (~words.is_in(list(LABEL_WORDS))).arg_true()).len():
        at = unknown[0]
        place = where(at) if where else f"Row {at}"
        raise QakitError(
            f"{place} has {shorten(typed[at], 80)!r} in the column {column}. A label "
            "says whether the answer is right: true or false, yes or no, 1 or 0, correct or incorrect, or blank. "
            "If the column means something else, rename it."
        )
    return words.replace_strict(LABEL_WORDS, default=None, return_dtype=pl.Boolean)


def read_categories(frame: pl.DataFrame, column: str, label: str) -> tuple[pl.Series, pl.Series]:
    """Return a judge's categories and the labels normalised, with null for a blank."""
    said, labels = _normalised(_typed(frame, column)), _normalised(_typed(frame, label))
    chosen = set(said.drop_nulls())
    # "none" or "unsure" is a blank only if it is no category.
    blanks = [word for word, meaning in LABEL_WORDS.items() if meaning is None and word not in chosen]
    labels = labels.replace(blanks, None)
    given = set(labels.drop_nulls())
    if chosen and all(LABEL_WORDS.get(word) is not None for word in chosen | given):
        return read_labels(frame, column), read_labels(frame, label)
    if chosen and (unknown := sorted(given - chosen)):
        listed = shorten(", ".join(map(repr, unknown)), 200)
        categories = shorten(", ".join(map(repr, sorted(chosen))), 200)
        if given.isdisjoint(chosen) and len(chosen) > 1:
            raise QakitError(
                f"The labels in {label} ({listed}) are none of the categories in {column} ({categories}). "
                "Name the column that holds your categories with label=."
            )
        warn(f"The column {column} never holds {listed}, so those labels count as disagreements. It has {categories}.")
    return said, labels


def _typed(frame: pl.DataFrame, column: str) -> pl.Series:
    if frame.schema[column].is_nested():
        raise QakitError(f"The column {column} holds {frame.schema[column]}. It needs one label for each row.")
    return frame[column].cast(pl.String)


def _normalised(categories: pl.Series) -> pl.Series:
    """Remove case, spacing and a final full stop, and read wrong_unit as "wrong unit"."""
    words = {text: fold(text.replace("_", " ")).rstrip(".") or None for text in categories.drop_nulls().unique()}
    return categories.replace(words) if words else categories
