"""The figure of symptoms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from qakit.failures.symptoms import SYMPTOMS, symptom_lists
from qakit.plots import canvas
from qakit.plots.captions import make_title, name_of
from qakit.schema import FAILURE_MODES, step_key
from qakit.scores.intervals import GROUP, grouped, rates, table
from qakit.scores.summary import require_graded, score_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def symptoms(frame: pl.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each symptom's rate among wrong rows and among right ones, with 95% intervals.

    Reads `symptoms` and `correct`. Takes a graded frame, with or without the columns of `failure_modes`. Wrong rows
    are compared with right ones of the same run and step, so each run weighs the same on both sides. Symptoms that no
    row has are left out, and those that lean most towards wrong rows come first.

    >>> qa.plots.symptoms(graded.filter(pl.col("run") == "gpt-4o"))
    """
    require_graded(frame, "plots.symptoms")
    title = make_title("Symptoms", [], frame)
    if frame["run"].n_unique() > 1:
        title += f" within each of {frame['run'].n_unique()} runs"
    if not frame["correct"].count():
        return canvas.blank(ax, title, "No graded rows")
    names, sides = symptom_rates(frame)
    if not names:
        return canvas.blank(ax, title, "No row has a symptom")

    series = {}
    for correct, side in sides.items():
        label = f"{name_of(['correct'], [correct])} (n = {side['n']:,})"
        series[label] = [(y, side[name], side[f"{name}_low"], side[f"{name}_high"]) for y, name in enumerate(names)]
    notes = [" against ".join(f"{side[name]:.1%}" for side in sides.values()) for name in names]
    ax = canvas.dot_plot(ax, title, names, notes, series, bars=True)
    whose = "rows" if len(series) > 1 else f"rows, all {next(iter(series))}"
    canvas.percent_axis(ax, f"Share of {whose}, with 95% interval")
    highest = max(point[3] or point[1] for points in series.values() for point in points)
    ax.set_xlim(0, min(1, max(0.1, 1.05 * highest)))
    ax.locator_params(axis="x", steps=[1, 2, 5, 10])
    return ax


def symptom_rates(frame: pl.DataFrame) -> tuple[list[str], dict[bool, dict[str, Any]]]:
    """Return the symptoms that occur, those that lean most towards wrong rows first, and their rates by `correct`."""
    is_read = FAILURE_MODES.is_in(frame) and "symptoms" in frame.columns and not frame["symptoms"].has_nulls()
    found = (frame if is_read else symptom_lists(frame))["symptoms"]
    stage = ["run", *step_key(frame)]
    rows = score_columns(frame, stage).with_columns(symptoms=found).drop_nulls("correct")
    # Mantel and Haenszel's weights: both sides of a run weigh right * wrong / (right + wrong).
    weight = 1 - pl.len().over(*stage, "correct") / pl.len().over(stage)
    if (compared := rows.with_columns(_weight=weight).filter(pl.col("_weight") > 0)).height:
        rows = compared
    else:  # no run has both sides, so only one is shown
        rows = rows.filter(pl.col("correct") == pl.col("correct").all()).with_columns(_weight=1.0)
    present = set(rows["symptoms"].explode())
    names = [name for name in SYMPTOMS if name in present]
    groups, rows = grouped(rows, ["correct"])
    weight = pl.col("_weight") / pl.mean("_weight").over(GROUP)
    parts = [rates(rows, pl.col("symptoms").list.contains(name), name, weight=weight) for name in names]
    shares = table(groups, rows.group_by(GROUP).agg(n=pl.len()), *parts)
    sides = {side["correct"]: side for side in shares.iter_rows(named=True)}
    names.sort(key=lambda name: sides.get(True, {}).get(name, 0) - sides.get(False, {}).get(name, 0))
    return names, sides
