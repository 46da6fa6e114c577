"""The figure of phrases that go with a value."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from qakit.failures.patterns import patterns as find_patterns
from qakit.plots import canvas
from qakit.scores.intervals import By, Value

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def patterns(
    frame: pl.DataFrame,
    ax: Axes | None = None,
    *,
    text: str = "response",
    value: Value = "correct",
    within: By = "domain",
    top: int = 20,
) -> Axes:
    """Draw each phrase's effect on a value, with its 95% interval and its number of rows, strongest first.

    Reads `phrase`, `n`, `effect`, `low`, `high` and `p_value`. Takes a table from `patterns`, or a frame with that
    function's arguments.

    >>> qa.plots.patterns(qa.patterns(graded, "question"))
    """
    table = frame
    if not canvas.is_table(frame, "phrase", "n", "effect", "low", "high", "p_value"):
        table = find_patterns(frame, text, value=value, within=within, top=top)
    if table.is_empty():
        return canvas.blank(ax, "Phrases", "No phrase stands out from chance")
    measure = _only(table, "value", "value")
    scale, unit = (100, " (points)") if measure == "correct" else (1, "")
    measure = "accuracy" if measure == "correct" else measure
    title = f"{measure[:1].upper()}{measure[1:]} by phrase in the {_only(table, 'text', 'text')}"
    notes = [f"n = {n:,}, {canvas.p_note(p)}" for n, p in table.select("n", "p_value").rows()]
    ax = canvas.lines(ax, title, [f'"{phrase}"' for phrase in table["phrase"]], notes)
    ax.axvline(0, color=canvas.GREY, linewidth=0.9)
    points = table.select(pl.int_range(pl.len()).alias("line"), pl.col("effect", "low", "high") * scale)
    canvas.dots(ax, {"": points.rows()})
    reach = 1.08 * max(abs(end) for point in points.rows() for end in point[1:])
    ax.set_xlim(-reach, reach)
    ax.set_xlabel(f"Effect on {measure}{unit}, with 95% interval", **canvas.TEXT)
    return ax


def _only(table: pl.DataFrame, column: str, otherwise: str) -> str:
    """Give a column's one value. A table that was cut down or joined to another may have none."""
    return str(table[column][0]) if column in table.columns and table[column].n_unique() == 1 else otherwise
