"""How far an agent with any tools got: it never looked, never saw the reference, or saw it and still missed."""

import re

import polars as pl

from qakit.replies import stated_answers
from qakit.text import fold

TOOL_MODES = ("never_looked", "never_saw", "saw_and_missed")
_MOST_WORDS = 6  # a page may well say the same as a longer reference in other words


def tool_modes(rows: pl.DataFrame) -> pl.Series:
    """Return one of TOOL_MODES for each wrong row, or null where it had no tools or what it saw is not known.

    Reads `answer`, `reference`, and the `looked` and `saw` of `search_progress`.
    """
    looked, saw, reference = pl.col("looked"), pl.col("saw"), pl.col("reference")
    is_known = looked & saw.is_not_null() & (saw | (reference.str.count_matches(r"\S+") <= _MOST_WORDS))
    pairs = rows.select(pl.when(is_known).then(pl.col("answer", "reference"))).iter_rows()
    # An answer that holds the reference did not miss it. More often the grader or the reference is at fault.
    missed = pl.Series([None not in pair and not _gives(*pair) for pair in pairs], dtype=pl.Boolean)
    tests = zip(TOOL_MODES, (~looked, ~saw & missed, saw & missed), strict=True)
    return rows.select(pl.coalesce(pl.when(test).then(pl.lit(mode)) for mode, test in tests)).to_series()


def _gives(answer: str, reference: str) -> bool:
    """Return whether the reference is in the last statement of an answer or, if there is none, anywhere in it."""
    stated = [each.text for each in stated_answers(answer) if each.kind != "closing"]
    pattern = rf"(?<![a-z0-9]){re.escape(fold(reference).strip(' .'))}(?![a-z0-9]|\.[0-9])"
    return bool(re.search(pattern, fold(stated[-1] if stated else answer)))
