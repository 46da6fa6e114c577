"""The figure of what changed during training."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from qakit.errors import check_count
from qakit.plots import canvas
from qakit.plots.captions import make_title, name_of, wrap
from qakit.plots.inputs import is_table
from qakit.schema import require
from qakit.scores.intervals import By
from qakit.training.trend import trends as trends_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LANE = 0.8  # the share of its line's height that a curve fills
_FEW_STEPS = 8
_SHARES = ("accuracy", "signal", "variety", "symptom", "phrase")


def trends(frame: pl.DataFrame, ax: Axes | None = None, *, over: str = "step", by: By = None, top: int = 6) -> Axes:
    """Draw the `top` strongest measures over the steps, each on its own scale, with 95% intervals and onsets.

    Reads `measure`, `kind`, `curve`, the levels and the onsets. Takes a table from `trends`, or a frame with that
    function's arguments. Phrases take at most half of the places, and equal curves are drawn once.

    >>> qa.plots.trends(qa.trends(scored))
    """
    check_count("top=", top)
    table = frame if is_table(frame, "measure", "onset") else trends_table(frame, over, by)
    require(table, ["kind", "before", "after", "onset_low", "onset_high", "over", "curve"], "plots.trends")
    # A new style moves many phrases at once, which would leave no room for the reward.
    is_phrase = pl.col("kind") == "phrase"
    crowds = is_phrase & (is_phrase.cum_sum() > (top + 1) // 2)
    table = table.filter(~crowds).drop_nulls("curve")
    table = table.unique([*table.columns[: table.columns.index("measure")], "curve"], keep="first", maintain_order=True)
    table = table.head(top)
    if table.is_empty():
        return canvas.blank(ax, "Trends", "No measure to draw")
    over = table["over"][0]
    keys = [key for key in table.columns[: table.columns.index("measure")] if key != "run" or table[key].n_unique() > 1]
    rows = table.to_dicts()
    title = make_title("What changed" if table["onset"].count() else "No change found", [], table)
    ax = canvas.row_axes(ax, title, [_name(row) for row in rows], [_note(row, keys) for row in rows], dodge=6)

    steps = table["curve"].explode().struct.field("at").unique(maintain_order=True)
    is_named = not (steps.dtype.is_numeric() or steps.dtype.is_temporal())
    places = {step: place if is_named else step for place, step in enumerate(steps)}
    for line, row in enumerate(rows):
        _draw(ax, line, row, places)
    if is_named:
        ax.set_xticks(list(places.values()), [wrap(step, 16) for step in places], **canvas.TEXT)
    elif steps.dtype.is_integer() and len(steps) <= _FEW_STEPS:
        ax.set_xticks(steps.to_list())
    elif steps.dtype.is_integer():
        ax.locator_params(axis="x", integer=True)
    left, right = ax.get_xlim()
    ax.set_xlim(left - 0.1 * (right - left), right)  # room for each curve's scale
    ax.set_xlabel(f"{over[:1].upper()}{over[1:]} (with 95% intervals; a red line marks an onset)", **canvas.TEXT)
    return ax


def _draw(ax: Axes, line: int, row: dict[str, Any], places: dict[Any, Any]) -> None:
    xs = [places[point["at"]] for point in row["curve"]]
    points = pl.DataFrame(row["curve"], schema=dict.fromkeys(["mean", "low", "high"], pl.Float64))
    # A mean that is undecided leaves a gap in the line, and only its range is drawn.
    points = points.with_columns(pl.col("low", "high").fill_null(pl.col("mean")))
    least, most = (points.select(end).item() or 0 for end in (pl.min("low"), pl.max("high")))
    bottom, top = line + _LANE / 2, line - _LANE / 2
    mean, low, high = (bottom - _LANE * (curve.to_numpy() - least) / (most - least or 1) for curve in points)
    colour = canvas.GREY if row["onset"] is None else canvas.BLUE
    if len(xs) <= _FEW_STEPS:
        ax.vlines(xs, low, high, color=colour, linewidth=2.5, alpha=0.45)
    else:
        ax.fill_between(xs, low, high, color=colour, alpha=0.2, linewidth=0)
    ax.plot(xs, mean, color=colour, linewidth=1.2, marker="o" if len(xs) <= _FEW_STEPS else "", markersize=3)
    if row["onset"] in places:
        ax.vlines(places[row["onset"]], top, bottom, color=canvas.RED, linewidth=1, linestyle="--", zorder=1)
        span = [places.get(row[end], places[row["onset"]]) for end in ("onset_low", "onset_high")]
        ax.fill_between(span, top, bottom, color=canvas.RED, alpha=0.1, linewidth=0)
    if line:
        ax.axhline(line - 0.5, color=canvas.PALE, linewidth=0.6)
    small: dict[str, Any] = canvas.TEXT | {"fontsize": 6.5, "color": canvas.GREY, "transform": ax.get_yaxis_transform()}
    for y, value in {most: (top + 0.04, most), least: (bottom - 0.04, least)}.values():
        ax.text(0.005, y, level(value, row["kind"]), va="center", **small)


def _name(row: dict[str, Any]) -> str:
    return f'"{row["measure"]}"' if row["kind"] == "phrase" else row["measure"]


def _note(row: dict[str, Any], keys: list[str]) -> str:
    lines = [wrap(name_of(keys, [row[key] for key in keys]), 24)] if keys else []
    known = [when for when in ("before", "after") if row[when] is not None or row.get("undecided")]
    lines.append(" → ".join(level(row[when], row["kind"]) for when in known))
    lines.append("no onset" if row["onset"] is None else wrap(f"from {row['over']} {row['onset']}", 24))
    return "\n".join(lines)


def level(value: float | None, kind: str) -> str:
    """Format a measure's value: a share in percent, and anything else as a number."""
    if value is None:
        return "undecided"
    if kind in _SHARES:
        return f"{value:.1%}" if 0.0005 < min(value, 1 - value) < 0.02 else f"{value:.0%}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
