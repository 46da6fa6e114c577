"""The figure of what a trainer paid, against what was right."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from qakit.errors import QakitError, quietly
from qakit.plots import canvas
from qakit.plots.captions import group_names, make_title, name_of, size_note, wrap
from qakit.plots.inputs import is_table, keys_of, require_unique, split, varying_keys
from qakit.schema import ROW_KEY, require, require_frame, step_key
from qakit.scores.intervals import By, key_columns
from qakit.scores.paid import has_paid_reward
from qakit.scores.summary import summarize_over_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEW_STEPS = 3  # up to this many are drawn as lines of dots, and more as curves
_MOST_LINES = 48
_SERIES = {
    "accuracy": ("accuracy", "low", "high"),
    "paid reward": ("paid_compared", "paid_compared_low", "paid_compared_high"),
}


def paid_reward(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = None) -> Axes:
    """Draw what a trainer paid beside the true accuracy, each with its 95% interval.

    Reads `paid_reward`, `correct` and `step`. Takes a frame with `paid_reward`, graded again by a grader that you
    trust, or its table from `summarize`. Many steps are drawn as curves. Other groups get a line each, with the number
    of wrong answers that were paid and of right ones that were not. By default the groups are the steps, and also the
    domains where they fit.

    >>> qa.plots.paid_reward(graded, by=["domain", "step"])
    """
    caller = "plots.paid_reward"
    if not has_paid_reward(require_frame(frame, caller)):
        raise QakitError(f"{caller} needs numbers in a column paid_reward. Call load_runs on a trainer's folder first.")
    table = frame
    if not is_table(frame, "paid_low", "paid_compared"):
        require(frame, ROW_KEY, caller)
        with quietly():  # the figure says what is undecided
            table = summarize_over_steps(frame, _usual_keys(frame) if by is None else key_columns(frame, by, caller))
    keys = keys_of(table, "n", caller, *_SERIES["accuracy"], *_SERIES["paid reward"], "paid_above", "paid_most")
    keys = varying_keys(require_unique(table, keys, caller), keys)
    title = make_title("Paid against true", [key for key in keys if key != "run"], table)
    if not table["paid_reward"].count():
        return canvas.blank(ax, title, "No row has a paid reward")
    table, label = _on_one_scale(table)
    is_graded = (table["ungraded"] < table["n"]).any()
    series = {name: columns for name, columns in _SERIES.items() if is_graded or name != "accuracy"}
    if is_graded:
        label = f"Accuracy and {label}"
    label = f"{label[0].upper()}{label[1:]}, with 95% interval"
    if "step" in keys and table["step"].n_unique() > FEW_STEPS:
        ax = _curves(ax, title, label, table, [key for key in keys if key != "step"], series)
    else:
        notes = [_note(row) for row in table.iter_rows(named=True)]
        points = {name: table.select(columns).with_row_index().rows() for name, columns in series.items()}
        ax = canvas.dot_plot(ax, title, group_names(table, keys), notes, points, bars=True)
        canvas.percent_axis(ax, label)
        ax.set_xlim(table.select(pl.min("paid_compared").clip(upper_bound=0)).item(), 1)
    return canvas.explain_ranges(ax, table, "accuracy", frame) if is_graded else ax


def _usual_keys(frame: pl.DataFrame) -> list[str]:
    steps = step_key(frame)
    if "domain" not in frame.columns or frame["domain"].n_unique() < 2:
        return steps
    if steps and (frame["step"].n_unique() > FEW_STEPS or frame.n_unique(["run", "domain", "step"]) > _MOST_LINES):
        return steps
    return ["domain", *steps]


def _on_one_scale(table: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """Return rewards as shares of their run's scale, so that they can stand beside accuracy, and a name for them."""
    most = pl.col("paid_most")
    least = 2 * pl.col("paid_above") - most
    scales = table.select(least, most).drop_nulls().unique().rows()
    table = table.with_columns((pl.col(_SERIES["paid reward"]) - least) / (most - least))
    if scales == [(0, 1)]:
        return table, "paid reward"
    if len(scales) == 1:
        return table, f"paid reward (0% is {scales[0][0]:.3g}, 100% is {scales[0][1]:.3g})"
    return table, "paid reward (on each run's scale)"


def _note(row: dict[str, Any]) -> str:
    if row.get("wrong_paid") is None:
        return f"n = {row['n']:,}"
    size = size_note(row["n"], row["ungraded"], "ungraded")
    return f"{row['wrong_paid']:,} wrong paid, {row['right_unpaid']:,} right unpaid\n{size}"


def _curves(
    ax: Axes | None, title: str, label: str, table: pl.DataFrame, keys: list[str], series: dict[str, Any]
) -> Axes:
    groups = split(table.drop_nulls("step"), keys)
    if len(groups) > len(canvas.COLOURS):
        raise QakitError(
            f"plots.paid_reward cannot show {len(groups):,} pairs of curves legibly. "
            "Filter the frame, or draw the steps and the other groups in separate figures."
        )
    several = len(groups) > 1
    names = [f"{name_of(keys, values)}: {name}" if several else name for values in groups for name in series]
    ax = canvas.styled_axes(ax, title, 3.0 + canvas.legend_height(names))
    handles = []
    for number, group in enumerate(groups.values()):
        for place, (name, columns) in enumerate(series.items()):
            step, mean, low, high = (column.to_numpy() for column in group.sort("step").select("step", *columns))
            colour = canvas.COLOURS[number if several else place]
            ax.fill_between(step, low, high, color=colour, alpha=0.3 / (len(groups) + 1), linewidth=0)
            handles += ax.plot(step, mean, "-" if name == "accuracy" else "--", color=colour, linewidth=1.3)
    ax.set_ylim(table.select(pl.min("paid_compared").clip(upper_bound=0)).item() - 0.02, 1.02)
    ax.locator_params(axis="x", integer=True)
    ax.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    ax.grid(True, axis="y", **canvas.GRID)
    ax.set_xlabel("Training step", **canvas.TEXT)
    ax.set_ylabel(wrap(label, 44), **canvas.TEXT)
    canvas.legend(ax, handles, names)
    return ax
