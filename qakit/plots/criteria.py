"""The figure of a checklist's criteria."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from qakit.errors import QakitError, check_count
from qakit.plots import canvas
from qakit.plots.canvas import BLUE, RED, TEXT
from qakit.plots.captions import make_title, size_note, wrap
from qakit.schema import checklists_of, require
from qakit.scores.intervals import GROUP, grouped, rates, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS = {False: "earns points: higher is better", True: "penalty: lower is better"}
_POINTS, _MET = pl.col("points"), pl.col("met")
_LOST = pl.when((_POINTS < 0) == _MET).then(_POINTS.abs()).otherwise(0.0)
_NAME_WIDTH = 60  # characters on each of two lines


def checklist(
    frame: pl.DataFrame, ax: Axes | None = None, *, by: str | None = None, name: str | None = None, top: int = 20
) -> Axes:
    """Draw how often each criterion of a `Checklist` is met, with 95% intervals. Penalties stand apart, in red.

    Reads `<name>_verdicts`, which `reward_breakdown` adds; `name` chooses among several checklists. `by` is
    "criterion", "tags" or "points". The default is "criterion", or "tags" where tasks have many tagged criteria of
    their own. The `top` lines that lose the most points are drawn, and the others are pooled. So are runs.

    >>> qa.plots.checklist(scored, by="tags")
    """
    require(frame, ["task_id"], "plots.checklist")
    check_count("top", top)
    if by not in (None, "criterion", "tags", "points"):
        raise QakitError(f'by must be "criterion", "tags" or "points", not {by!r}. To see one group, filter the frame.')
    column = _verdicts_column(frame, name)
    units = [each for each in ("task_id", "cluster") if each in frame.columns]
    listed = frame.select(*units, each=column).filter(pl.col("each").list.len() > 0)
    verdicts = listed.explode("each").unnest("each").with_columns(penalty=_POINTS < 0)
    by = by or ("tags" if _are_tagged_and_unshared(verdicts, top) else "criterion")
    title = make_title("Criteria met", [] if by == "criterion" else [by], frame, pooled=True, drawn=frame[column])
    if not verdicts["met"].count():
        return canvas.blank(ax, title, "No criterion has a verdict" if frame.height else "No rows")

    groups, rows = grouped(_on_lines(verdicts, by, top), ["penalty", "rank", "line"])
    counts = rows.group_by(GROUP).agg(n=_MET.count(), failed=_MET.null_count(), least=_POINTS.min(), most=_POINTS.max())
    lines = table(groups, counts, rates(rows.drop_nulls("met"), _MET.cast(pl.Float64), "rate", prefix=""))
    notes = [
        (f"{least:+g}" if least == most else f"{least:+g} to {most:+g}") + f" points, {size_note(n, failed, 'failed')}"
        for least, most, n, failed in lines.select("least", "most", "n", "failed").rows()
    ]
    series = {
        label: lines.select(pl.when(penalty=penalty).then("rate")).to_series().to_list()
        for penalty, label in _KINDS.items()
        if penalty in lines["penalty"]
    }
    names = [wrap(line, _NAME_WIDTH) for line in lines["line"]]
    widest = max(len(part) for each in names for part in each.split("\n"))
    ax = canvas.styled_axes(ax, title, 0.36 * lines.height + 0.4, width=6 + 0.06 * widest)
    canvas.stacked_bars(ax, title, names, notes, series, {_KINDS[False]: BLUE, _KINDS[True]: RED})
    ax.set_yticks(range(lines.height), names, **TEXT)
    for label, penalty in zip(ax.get_yticklabels(), lines["penalty"], strict=True):
        if penalty:  # a penalty that is never incurred has no bar to colour
            label.set_color(RED)
    if len(series) > 1:
        ax.axhline(lines.filter(penalty=False).height - 0.5, color=canvas.GREY, linewidth=0.9)
    spans = lines.with_row_index().select("index", "low", "high").drop_nulls()
    places, lows, highs = (column.to_list() for column in spans)
    ink = ax.xaxis.label.get_color()
    ax.hlines(places, lows, highs, color=ink, linewidth=0.8, alpha=0.7)
    # Without a dot, the interval of a criterion that is never met would look like its bar.
    dots = lines["rate"].to_numpy()
    ax.plot(dots, range(lines.height), "o", color=ink, markersize=4, clip_on=False)
    canvas.percent_axis(ax, "How often it is met")
    return ax


def _verdicts_column(frame: pl.DataFrame, name: str | None) -> str:
    names = checklists_of(frame)
    if not names:
        raise QakitError("plots.checklist needs a frame that reward_breakdown has scored with a Checklist.")
    if name not in names and (name is not None or len(names) > 1):
        raise QakitError(f"Pass one of this frame's checklists as name=: {', '.join(names)}.")
    return f"{name or names[0]}_verdicts"


def _are_tagged_and_unshared(verdicts: pl.DataFrame, top: int) -> bool:
    """Return whether the criteria are too many to draw, most of them belong to one task alone, and some have tags."""
    tasks = verdicts.group_by("criterion").agg(pl.n_unique("task_id"))["task_id"]
    return len(tasks) > top and tasks.median() == 1 and bool(verdicts["tags"].list.len().sum())


def _on_lines(verdicts: pl.DataFrame, by: str, top: int) -> pl.DataFrame:
    """Add each verdict's `line` in the figure, and that line's `rank` by the points that are lost on it."""
    if by == "tags":
        tags = pl.when(pl.col("tags").list.len() > 0).then("tags").otherwise(pl.lit(["(no tag)"]))
        verdicts = verdicts.with_columns(line=tags.list.unique(maintain_order=True)).explode("line")
    elif by == "points":
        verdicts = verdicts.with_columns(line=pl.format("{} points", _POINTS.cast(pl.String).str.strip_suffix(".0")))
    else:
        verdicts = verdicts.with_columns(line="criterion")
    lost = verdicts.group_by("penalty", "line", maintain_order=True).agg(lost=_LOST.sum())
    ranked = lost.sort("lost", descending=True, maintain_order=True).with_row_index("rank")
    is_pooled = pl.col("rank") >= top
    others = is_pooled.sum().over("penalty")
    ranked = ranked.with_columns(
        shown=pl.when(is_pooled & (others > 1)).then(pl.format("({} others, pooled)", others)).otherwise("line"),
        rank=pl.col("rank").clip(upper_bound=top),
    )
    return verdicts.join(ranked, on=["penalty", "line"]).with_columns(line="shown")
