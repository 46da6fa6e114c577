"""Figures of how well runs did."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from qakit.errors import QakitError
from qakit.plots import canvas
from qakit.plots.canvas import TEXT
from qakit.plots.captions import count_note, gap_title, group_names, make_title, name_of, share_note, size_note, wrap
from qakit.plots.inputs import is_table, keys_of, line_points, require_unique, split, two_runs, varying_keys
from qakit.scores.comparison import compare
from qakit.scores.intervals import By, Value, key_columns
from qakit.scores.leaderboard import leaderboard as leaderboard_table
from qakit.scores.samples import pass_at_k as pass_at_k_table
from qakit.scores.summary import require_graded, summarize_over_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The ways to keep one of k samples, each with its label and line.
_CHOICES = {"majority": ("majority vote", "--"), "best_of_k": ("best of k", ":")}


def accuracy(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "domain") -> Axes:
    """Draw accuracy with its 95% interval and the number of rows, for each group; several runs stand side by side.

    Reads `correct`. Takes a graded frame, or a table from `summarize`, which keeps its own groups and order. `by=None`
    compares runs.

    >>> qa.plots.accuracy(graded)
    """
    table, keys = _summary(frame, by, "plots.accuracy")
    groups = [key for key in keys if key != "run"] or keys
    title = make_title("Accuracy", groups, table)
    if table.is_empty():
        return canvas.blank(ax, title)
    parts = split(table, groups)
    runs = [key for key in keys if key not in groups]
    series = {
        name_of(runs, run): line_points(part, groups, list(parts), "accuracy")
        for run, part in split(table, runs).items()
    }
    names = [name_of(groups, values) for values in parts]
    notes = [count_note(part) for part in parts.values()]
    ax = canvas.dot_plot(ax, title, names, notes, series)
    canvas.percent_axis(ax, "Accuracy, with 95% interval")
    return canvas.explain_ranges(ax, table, "accuracy", frame)


def heatmap(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "domain", value: str = "accuracy") -> Axes:
    """Draw a grid of runs by groups, each cell shaded by its accuracy.

    Reads `correct`. Takes a graded frame or a table from `summarize`. `value` picks another of that table's columns,
    such as "reward".

    >>> qa.plots.heatmap(graded)
    """
    table, keys = _summary(frame, by, "plots.heatmap")
    numbers = [name for name, dtype in table.schema.items() if dtype.is_numeric() and name not in keys]
    if value not in numbers:
        raise QakitError(f"plots.heatmap cannot draw value={value!r}. Choose one of: {', '.join(numbers)}.")
    runs = [key for key in keys if key == "run"]
    groups = [key for key in keys if key != "run"]
    subject = value.replace("_", " ").capitalize()
    title = make_title(subject, keys, table)
    known = table.filter(pl.col(value).is_finite())
    has_ranges = value == "accuracy" and table["low"].count() > known.height
    if known.is_empty() and not has_ranges:
        return canvas.blank(ax, title, f"No row has a value of {value}" if table.height else "No rows")
    rows = list(split(table, runs))
    columns = split(table, groups)
    canvas.check_size(max(len(rows), len(columns)))
    share = value in ("accuracy", "precision", "coverage", "macro_f1")
    content = {}
    for x, part in enumerate(columns.values()):
        for run, cell in split(part, runs).items():
            if (number := cell[value].item()) is not None and math.isfinite(number):
                content[rows.index(run), x] = (number, f"{100 * number:.0f}" if share else f"{number:.3g}")
            elif has_ranges and cell["low"].count():
                content[rows.index(run), x] = (math.nan, f"{100 * cell['low'][0]:.0f}–{100 * cell['high'][0]:.0f}")
    names = [name_of(groups, values) for values in columns]
    notes = [count_note(part) for part in columns.values()]
    longest = max(map(len, names)) + max(map(len, notes))
    slant = 0.045 * min(44, longest) if longest * len(columns) > 45 else 0.2
    height = 0.31 * len(rows) + slant + 0.4 * has_ranges
    ax = canvas.styled_axes(ax, title, min(100, height), min(100, max(7.0, 3 + 0.45 * len(columns))))
    least, most = known.select(pl.min(value), most=pl.max(value)).row(0) if known.height else (0, 1)
    # Whole tens, so that a difference of one point does not span the whole scale.
    limits = (min(math.floor(least * 10), 9) / 10, min(math.floor(most * 10) + 1, 10) / 10) if share else (least, most)
    mesh = canvas.grid(ax, [name_of(runs, run) for run in rows], names, content, limits, notes)
    bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.02, 0, 0.025, 1)))
    bar.set_label(subject, **TEXT)
    bar.ax.tick_params(labelsize=8, color=canvas.GREY)
    bar.ax.spines[:].set_visible(False)
    if share:
        bar.ax.yaxis.set_major_formatter(lambda number, _: f"{100 * number:g}%")
    return canvas.explain_ranges(ax, table, value, frame) if has_ranges else ax


def differences(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "domain") -> Axes:
    """Draw the paired difference between two runs, with its 95% interval and corrected p-value.

    Reads `correct` and `task_id`. Takes a table from `compare`, or a graded frame of exactly two runs or steps, of
    which the first is the baseline.

    >>> qa.plots.differences(qa.compare(before, after, by="domain"))
    """
    caller = "plots.differences"
    source = frame
    if not is_table(frame, "difference", "p_value"):
        runs = two_runs(frame, caller, "qa.compare(a, b, by=...)")
        frame = compare(runs[0], runs[1], by) if runs else frame
    if frame.is_empty():
        return canvas.blank(ax, "Paired difference")
    keys = keys_of(frame, "n", caller, "low", "high", "run_a", "run_b")
    keys = [key for key in keys if key not in ("run_a", "run_b", "value_name") or frame[key].n_unique() > 1]
    compared = frame["value_name"].unique().to_list() if "value_name" in frame.columns else ["correct"]
    scale = 100 if compared == ["correct"] else 1
    names = [name_of(keys, values) for values in split(require_unique(frame, keys, caller), keys)]
    ax = canvas.effect_plot(ax, gap_title(frame, keys), names, frame, "difference", scale)
    corrected = "p_unadjusted" in frame.columns and not frame["p_unadjusted"].equals(frame["p_value"])
    subject = "accuracy (points)" if scale > 1 else wrap(compared[0] if len(compared) == 1 else "each value")
    label = f"Paired difference in {subject}, with 95% interval"
    if corrected:
        label += "\nThe p-values are corrected for the number of groups; the intervals are not"
    ax.set_xlabel(label, **TEXT)
    return canvas.explain_ranges(ax, frame, "difference", source)


def pass_at_k(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = None, pick: Value | None = None) -> Axes:
    """Draw pass@k against k with its 95% band, and dashed the accuracy of a majority vote of k.

    Reads `correct` and `answer`. Takes a graded frame with several samples of each task, or a table from `pass_at_k`.
    With `pick`, the accuracy of the best of k is dotted. More than ten curves are drawn as a grid.

    >>> qa.plots.pass_at_k(scored, pick="reward")
    """
    caller = "plots.pass_at_k"
    table = frame if is_table(frame, "k", "pass_at_k") else pass_at_k_table(frame, by=by, pick=pick)
    if pick is not None and "best_of_k" not in table.columns:
        raise QakitError("This table was made without pick=. Pass pick= to qa.pass_at_k, or plot the graded frame.")
    choices = {column: choice for column, choice in _CHOICES.items() if column in table.columns}
    keys = varying_keys(table, keys_of(table, "k", caller, "low", "high", "majority_low", "majority_high"))
    table = require_unique(table, [*keys, "k"], caller).drop_nulls("low")
    curves = split(table, keys)
    title = make_title("Pass@k", keys if len(curves) > 1 or keys != ["run"] else [], table)
    if table.is_empty():
        return canvas.blank(ax, title)
    canvas.check_size(len(curves))
    names = [name_of(keys, values) for values in curves] if len(curves) > 1 else []
    ks = table["k"].unique().sort().to_list()
    if len(curves) > len(canvas.COLOURS):
        ax = _pass_grid(canvas.styled_axes(ax, title, 0.31 * len(names)), names, list(curves.values()), ks)
        return canvas.explain_ranges(ax, table, "pass_at_k", frame)
    labels = [label for label, _ in choices.values()]
    ax = canvas.styled_axes(ax, title, 2.6 + canvas.legend_height([*names, *labels]), 6.0)
    handles = []
    for number, curve in enumerate(curves.values()):
        k, chance, low, high = curve.sort("k").select("k", "pass_at_k", "low", "high")
        look = canvas.marker(number)
        ax.fill_between(k, low, high, color=look["color"], alpha=0.3 / (len(curves) + 1), linewidth=0)
        if len(k) == 1:
            ax.vlines(k, low, high, color=look["color"], alpha=0.5)
        handles += ax.plot(k, chance, linewidth=1.3, clip_on=not chance.count(), **look)
        for place, (column, (_, line)) in enumerate(choices.items()):
            kept, least, most = curve.sort("k").select(column, f"{column}_low", f"{column}_high")
            beside = k * 2 ** (0.15 * (place + (number + 1) / len(curves)) / len(choices))
            ax.vlines(beside, least, most, color=look["color"], linewidth=0.8, alpha=0.75)
            ax.plot(beside, kept, line, linewidth=1 + 0.6 * place, markerfacecolor="white", **look)
    for _, line in choices.values():
        handles += ax.plot([], [], line, color=canvas.GREY, linewidth=1)
    ax.set_xscale("log", base=2)
    ticks = ks if len(ks) <= 8 else [k for k in ks if k.bit_count() == 1] or [ks[0], ks[-1]]
    ax.set_xticks(ticks, list(map(str, ticks)), **TEXT)
    ax.set(xlim=(ks[0] / 1.2, ks[-1] * 1.25), ylim=(0, 1))
    ax.minorticks_off()
    ax.yaxis.set_major_formatter(lambda value, _: f"{value:.0%}")
    ax.grid(True, axis="y", **canvas.GRID)
    ax.set_xlabel("Samples for each task (k)", **TEXT)
    ax.set_ylabel("Tasks solved, with 95% interval", **TEXT)
    canvas.legend(ax, handles, [*(names or ["at least one is right"]), *labels])
    return canvas.explain_ranges(ax, table, "pass_at_k", frame)


def _pass_grid(ax: Axes, names: list[str], curves: list[pl.DataFrame], ks: list[int]) -> Axes:
    def cell(share: float | None, low: float, high: float) -> tuple[float, str]:
        return math.nan if share is None else share, share_note(share, low, high)

    content: dict[tuple[int, int], tuple[float, str]] = {}
    for y, curve in enumerate(curves):
        content |= {(y, ks.index(k)): cell(*rest) for k, *rest in curve["k", "pass_at_k", "low", "high"].rows()}
    kept = [column for column in _CHOICES if column in curves[0].columns]
    for y, curve in enumerate(curves):
        for x, column in enumerate(kept, len(ks)):
            for figures in curve.filter(k=ks[-1])[column, f"{column}_low", f"{column}_high"].rows():
                content[y, x] = cell(*figures)
    headings = [f"{column.removesuffix('_of_k')} of {ks[-1]}" for column in kept]
    canvas.grid(ax, names, [*(f"k = {k}" for k in ks), *headings], content)
    return ax


def _summary(frame: pl.DataFrame, by: By, caller: str) -> tuple[pl.DataFrame, Sequence[str]]:
    if not is_table(frame, "accuracy", "low", "high"):
        require_graded(frame, caller)
        frame = summarize_over_steps(frame, key_columns(frame, by, caller))
    keys = keys_of(frame, "n", caller)
    return require_unique(frame, keys, caller), keys


def leaderboard(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = None, value: Value = "correct") -> Axes:
    """Draw runs from best to worst, each with its 95% interval and the number of runs that it really beats.

    Reads `run`, `task_id` and `correct`, or another `value`. Takes a frame of several runs, or a table from
    `leaderboard`. Runs that no other beats stand out in colour.

    >>> qa.plots.leaderboard(graded)
    """
    caller = "plots.leaderboard"
    table = frame if is_table(frame, "mean", "beats") else leaderboard_table(frame, by, value=value)
    keys = keys_of(table, "n", caller, "run", "low", "high", "rank", "left_out", "value_name")
    if table.is_empty():
        return canvas.blank(ax, "Leaderboard")
    values = table["value_name"].unique().to_list()
    keys = [key for key in keys if key != "value_name" or len(values) > 1]
    groups = [key for key in keys if key != "run"]
    names = group_names(require_unique(table, keys, caller), keys)
    notes = [
        f"beats {len(row['beats'])}; {size_note(row['n'], row['left_out'], 'left out')}"
        + (f", {row['undecided']:,} undecided" if row.get("undecided") else "")
        for row in table.to_dicts()
    ]
    kinds = {"beaten by no run": pl.col("rank") == 1, "beaten by another run": pl.col("rank") > 1}
    title = make_title("Leaderboard", groups, table.drop("run"))
    ax = canvas.row_axes(ax, title, names, notes, list(kinds))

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

    subject = f"Mean {wrap(values[0])}" if len(values) == 1 else "Mean"
    if values == ["correct"]:
        subject = "Accuracy"
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set_xlabel(f"{subject} on the shared tasks, with 95% interval", **TEXT)
    return canvas.explain_ranges(ax, table, "mean", frame)
