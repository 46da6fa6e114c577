"""The gap between two runs, by kind of failure."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from qakit.failures.explain import explain as explain_gap
from qakit.plots import canvas
from qakit.plots.canvas import BLUE, GREY, PALE, RED, TEXT
from qakit.plots.captions import gap_title, name_of, p_note, wrap
from qakit.plots.inputs import is_table, keys_of, require_unique, split, two_runs
from qakit.scores.intervals import By

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def explain(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = None, column: str = "failure_mode") -> Axes:
    """Draw the gap between two runs as a waterfall: the points of each kind of failure, with 95% intervals.

    Reads `correct` and `task_id`. Takes a table from `explain`, or a graded frame of exactly two runs or steps, of
    which the first is the baseline. A kind whose corrected p-value is not below 0.05 is pale.

    >>> qa.plots.explain(qa.explain(before, after))
    """
    caller, table = "plots.explain", frame
    if not is_table(frame, "kind", "points"):
        runs = two_runs(frame, caller, "qa.explain(a, b)")
        table = explain_gap(runs[0], runs[1], by, column=column) if runs else frame
    if table.is_empty():
        return canvas.blank(ax, "Gap by kind of failure")
    keys = keys_of(table, "kind", caller, "low", "high", "p_value", "n", "run_a", "run_b", "kind_name")
    keys = [key for key in keys if key != "kind" and table[key].n_unique() > 1]
    require_unique(table, [*keys, "kind"], caller)

    lines = pl.concat(_waterfall(part, keys, values) for values, part in split(table, keys).items())
    ax = canvas.row_axes(ax, gap_title(table, keys), lines["name"].to_list(), lines["note"].to_list())
    ax.use_sticky_edges = False
    ax.axvline(0, color=GREY, linewidth=0.9)
    for y, line in enumerate(lines.iter_rows(named=True)):
        start, points, p_value = line["start"], line["points"], line["p_value"]
        if points is not None:
            colour = GREY if line["is_total"] else PALE if p_value is None else RED if points < 0 else BLUE
            ax.barh(y, points, 0.62, start, color=colour, alpha=0.35 if (p_value or 0) >= 0.05 else 1)
        if line["low"] is not None:
            ax.hlines(y, start + line["low"], start + line["high"], color="black", linewidth=1)
        if line["is_total"]:
            ax.get_yticklabels()[y].set_fontweight("bold")
        elif points is not None:
            ax.vlines(start + points, y - 0.31, y + 1.31, color=GREY, linewidth=0.6)
    subject = wrap(table["kind_name"][0]) if "kind_name" not in keys else "kind"
    ax.set_xlabel(f"Points of accuracy by {subject}, with 95% intervals\nPale: could be chance", **TEXT)
    return canvas.explain_ranges(ax, table, "points", frame)


def _waterfall(part: pl.DataFrame, keys: list[str], values: tuple[object, ...]) -> pl.DataFrame:
    """Return one group's lines in points: each kind starts where the last ended, and their sum starts at 0."""
    prefix = f"{name_of(keys, values)} · " if keys else ""
    points = pl.col("points")
    kinds = part.with_columns(pl.col("points", "low", "high") * 100).select(
        "points", "low", "high", "p_value", name=prefix + pl.col("kind"), start=(points.cum_sum() - points).fill_null(0)
    )
    total = kinds.select(pl.when(points.count() > 0).then(points.sum()), name=pl.lit(f"{prefix}total"), start=0.0)
    lines = pl.concat([kinds.with_columns(is_total=False), total.with_columns(is_total=True)], how="diagonal")
    notes = []
    for size, p_value, is_total in lines.select("points", "p_value", "is_total").rows():
        about = f"n = {part['n'][0]:,}" if is_total else None if p_value is None else p_note(p_value)
        notes.append(", ".join(filter(None, [None if size is None else f"{size:+.1f}", about])))
    return lines.with_columns(note=pl.Series(notes))
