"""The figure of the causes that `diagnose` found."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from qakit.failures.diagnosis.shares import cause_shares
from qakit.plots import canvas
from qakit.schema import OTHER_CAUSE, require
from qakit.scores.intervals import By, key_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SERIES = 5
Point = tuple[int, float, float, float]  # line, share, low, high


def causes(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "run") -> Axes:
    """Draw each cause's share of all wrong rows, with its 95% interval.

    Reads `cause` and `cause_weight`. Takes the result of `diagnose`, and weights the rows that were read by
    `cause_weight`. Up to five groups are drawn side by side, and more as a grid. Runs are pooled unless `by` names
    "run".

    >>> qa.plots.causes(diagnosed, by="domain")
    """
    caller = "plots.causes"
    require(frame, ["cause", "cause_weight"], caller)
    keys = key_columns(frame, by, caller)
    rows = frame.drop_nulls(["cause", "cause_weight"])
    if rows.is_empty():
        return canvas.blank(ax, "Causes of wrong answers", "No rows with a cause")
    if keys == ["run"] and rows["run"].n_unique() == 1:
        keys = []  # the title names it
    title = canvas.titled("Causes of wrong answers", keys, rows, pooled=True)
    order = _commonest_first(rows)

    series: dict[str, list[Point]] = {}
    for values, part in canvas.split(cause_shares(rows, keys), keys).items():
        name = f"{canvas.name_of(keys, values)} (n = {part['_n'][0]:,})"
        figures = part.select("_cause", "_share", "_low", "_high").rows()
        series[name] = sorted((order.index(cause), share, low, high) for cause, share, low, high in figures)
    failed = frame["cause_error"].count() if "cause_error" in frame.columns else 0
    label = f"Share of all wrong rows, with 95% interval ({canvas.size_note(rows.height, failed, 'more failed')})"
    if len(series) > _MOST_SERIES:
        return _grid(ax, title, order, series, label)

    several = len(series) > 1
    notes = [] if several else [f"{share:.0%}" for points in series.values() for _, share, _, _ in points]
    ax = canvas.lines(ax, title, order, notes, list(series) if several else [], dodge=len(series))
    canvas.dots(ax, series, bars=True)
    canvas.percent_axis(ax, label)
    highest = max(high for points in series.values() for *_, high in points)
    ax.set_xlim(0, min(1, highest + 0.05))
    return ax


def _commonest_first(rows: pl.DataFrame) -> list[str]:
    totals = rows.group_by("cause").agg(pl.sum("cause_weight"))
    return totals.sort(pl.col("cause") == OTHER_CAUSE, -pl.col("cause_weight"), "cause")["cause"].to_list()


def _grid(ax: Axes | None, title: str, order: list[str], series: dict[str, list[Point]], label: str) -> Axes:
    canvas.check_size(max(len(series), len(order)))
    content = {
        (y, x): (share, f"{share:.0%}\n{100 * low:.0f}–{100 * high:.0f}")
        for y, points in enumerate(series.values())
        for x, share, low, high in points
    }
    ax = canvas.start(ax, title, min(0.4 * len(series), 100) + 1.3, max(7.0, 2.6 + 0.55 * len(order)))
    canvas.cells(ax, list(series), order, content, limits=(0, max(share for share, _ in content.values())))
    ax.set_xlabel(label, **canvas.TEXT)
    return ax
