"""The figure of many runs in order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from qakit.plots import canvas
from qakit.scores import leaderboard as ranking
from qakit.scores.intervals import By, Value

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def leaderboard(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = None, value: Value = "correct") -> Axes:
    """Draw runs from best to worst, each with its 95% interval and the number of runs that it really beats.

    Reads `run`, `task_id` and `correct`, or another `value`. Takes a frame of several runs, or a table from
    `leaderboard`. Runs that no other beats stand out in colour.

    >>> qa.plots.leaderboard(graded)
    """
    caller = "plots.leaderboard"
    table = frame if canvas.is_table(frame, "mean", "beats") else ranking.leaderboard(frame, by, value=value)
    keys = canvas.keys_of(table, "n", caller, "run", "low", "high", "rank", "left_out", "value_name")
    if table.is_empty():
        return canvas.blank(ax, "Leaderboard")
    values = table["value_name"].unique().to_list()
    keys = [key for key in keys if key != "value_name" or len(values) > 1]
    groups = [key for key in keys if key != "run"]
    names = canvas.names(canvas.one_each(table, keys, caller), keys)
    notes = [_note(row) for row in table.iter_rows(named=True)]
    kinds = {"beaten by no run": pl.col("rank") == 1, "beaten by another run": pl.col("rank") > 1}
    title = canvas.titled("Leaderboard", groups, table.drop("run"))
    ax = canvas.lines(ax, title, names, notes, list(kinds))

    points = table.with_row_index("_line")
    handles = []
    for chosen, colour, marker in zip(kinds.values(), (canvas.BLUE, canvas.GREY), "Do", strict=True):
        line, mean, low, high = points.filter(chosen).select("_line", "mean", "low", "high")
        ax.hlines(line.to_numpy(), low.to_numpy(), high.to_numpy(), color=colour, linewidth=1.3, alpha=0.75)
        handles += ax.plot(mean, line, linestyle="none", color=colour, marker=marker, markersize=4.5)
    canvas.legend(ax, handles, list(kinds))
    if groups:
        for start in points.filter(pl.struct(groups).is_first_distinct())["_line"][1:]:
            ax.axhline(start - 0.5, **canvas.GRID)

    subject = f"Mean {canvas.wrap(values[0])}" if len(values) == 1 else "Mean"
    if values == ["correct"]:
        subject = "Accuracy"
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set_xlabel(f"{subject} on the shared tasks, with 95% interval", **canvas.TEXT)
    return ax


def _note(row: dict[str, Any]) -> str:
    return f"beats {len(row['beats'])}; {canvas.size_note(row['n'], row['left_out'], 'left out')}"
