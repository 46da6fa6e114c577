"""Figures of how far a grader can be trusted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from qakit.errors import QakitError
from qakit.labels.agreement import agreement as agreement_table
from qakit.labels.corrected import corrected_accuracy as corrected_table
from qakit.labels.judges import Gradings
from qakit.plots import canvas
from qakit.plots.canvas import GREY, TEXT
from qakit.plots.captions import count_note, group_names, make_title, name_of, p_note
from qakit.plots.inputs import has_columns, is_table, keys_of, line_points, require_unique, split, varying_keys
from qakit.schema import require_frame
from qakit.scores.intervals import By

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AGREEMENT = {
    "accuracy": "Agreement",
    "kappa": "Cohen's kappa",
    "people_kappa": "Kappa between people",
    "false_accept": "Wrong answers accepted",
    "false_reject": "Right answers rejected",
}
_ESTIMATES = {"judged": "Grader alone", "labels": "Labels alone", "accuracy": "Corrected"}
_VERDICTS = ("correct", "incorrect", "unsure", "no_answer", "ungraded")


def agreement(
    frame: pl.DataFrame | Gradings,
    ax: Axes | None = None,
    *,
    label: str | None = "label",
    by: By = None,
    column: str = "correct",
) -> Axes:
    """Draw a grader's agreement with labels, its kappa and its two kinds of mistake, with 95% intervals.

    Reads `correct` and `label`. Takes what `agreement` takes, or its table, or several tables concatenated with a text
    column that names each.

    >>> qa.plots.agreement(qa.with_labels(graded), by="fold")
    """
    table = _as_table(frame, label, by, column)
    # Categories and pairs of graders have no false accepts, and pairs have no labels.
    shown = {name: title for name, title in _AGREEMENT.items() if name in ("accuracy", "kappa", *table.columns)}
    of_pairs = "unlabelled" not in table.columns and any(name.startswith("other_") for name in table.columns)
    whose = "of people" if "other_annotator" in table.columns else "of graders" if of_pairs else "with labels"
    ax = _measures(ax, f"Agreement {whose}", table, shown, "plots.agreement")
    lows = [low - 0.02 for column in table.select(pl.selectors.ends_with("kappa_low")) for low in column.drop_nulls()]
    ax.set_xlim(min([0, *lows]), 1)
    ax.set_xlabel("Share of rows, or kappa, with 95% interval", **TEXT)
    return ax


def judges(
    frame: pl.DataFrame | Gradings,
    ax: Axes | None = None,
    *,
    label: str = "label",
    by: By = None,
    column: str = "correct",
) -> Axes:
    """Draw each grader's kappa, with its 95% interval, against its cost. A hollow mark is surely worse than the best.

    Reads `correct`, `label` and `grade_cost_usd`. Takes several gradings of the same labelled rows, as `agreement`
    does, or its table of them. A dashed line is the kappa between people, where several labelled the same rows.

    >>> qa.plots.judges({"small": qa.grade(runs, small), "large": qa.grade(runs, large)})
    """
    caller, title = "plots.judges", "Agreement with labels against cost"
    if isinstance(frame, pl.DataFrame) and by is None and not is_table(frame, "kappa", "kappa_low"):
        frame = [frame]
    table = _as_table(frame, label, by, column)
    if not has_columns(table, "usd_per_1000", "best", "difference", "p_value"):
        raise QakitError(f'{caller} needs gradings of the same rows, with labels, as in {{"small": a, "large": b}}.')
    keys = keys_of(table, "n", caller, "kappa_low", "kappa_high", "compared")
    if not require_unique(table, keys, caller)["compared"].sum():
        return canvas.blank(ax, title, "No row has both a verdict and a label")
    canvas.check_size(table.height)
    rows = table.rows(named=True)
    names = [f"{name} ({_rank_note(row)})" for name, row in zip(group_names(table, keys), rows, strict=True)]
    people = _people(table, keys)
    names += people
    ax = canvas.styled_axes(
        ax, f"{title}: {table.select(pl.max('compared')).item():,} rows", 2.6 + canvas.legend_height(names)
    )
    places = _cost_axis(ax, table["usd_per_1000"].to_list())
    handles = []
    for number, (row, x) in enumerate(zip(rows, places, strict=True)):
        look = canvas.marker(number)
        look.update(markersize=7, markerfacecolor="white" if _is_worse(row) else None)
        if row["kappa"] is None:
            handles += ax.plot([], [], linestyle="none", **look)
            continue
        ax.vlines(x, row["kappa_low"], row["kappa_high"], color=look["color"], linewidth=1.3, alpha=0.75)
        handles += ax.plot([x], [row["kappa"]], linestyle="none", **look)
    for (kappa, low, high), dashes in zip(people.values(), itertools.cycle(["--", ":", "-."])):
        ax.axhspan(low, high, color=GREY, alpha=0.12, linewidth=0)
        handles.append(ax.axhline(kappa, color=GREY, linewidth=1.1, linestyle=dashes))
    ax.grid(True, **canvas.GRID)
    ax.set_ylabel("Cohen's kappa, with 95% interval", **TEXT)
    canvas.legend(ax, handles, names)
    return ax


def _people(table: pl.DataFrame, keys: Sequence[str]) -> dict[str, tuple[float, ...]]:
    """Return each distinct kappa between people, with its interval, under its name in the legend."""
    if "people_kappa" not in table.columns:
        return {}
    figures = pl.col("people_kappa", "people_kappa_low", "people_kappa_high")
    distinct = table.drop_nulls("people_kappa").filter(pl.struct(figures.round(9)).is_first_distinct())
    groups = [key for key in keys if distinct[key].n_unique() > 1]
    names = [f"between people, {name}" for name in group_names(distinct, groups)] if groups else ["between people"]
    return dict(zip(names, distinct.select(figures).rows(), strict=False))


def _is_worse(row: Mapping[str, Any]) -> bool:
    return row["p_value"] is not None and row["p_value"] < 0.05 and row["difference"] < 0


def _rank_note(row: Mapping[str, Any]) -> str:
    if row["kappa"] is None:
        return "no kappa"
    if row["p_value"] is None:
        return "best" if row["best"] else "not tested"
    return f"{'worse, ' if _is_worse(row) else ''}{p_note(row['p_value'])}"


def _cost_axis(ax: Axes, costs: Sequence[float | None]) -> list[float]:
    """Lay out powers of ten, with a place for free graders and one for unknown costs. Returns each cost's position."""
    powers = [math.log10(cost) for cost in costs if cost]
    ticks = {}
    if powers:
        ticks = {power: f"${10.0**power:,g}" for power in range(math.floor(min(powers)), math.ceil(max(powers)) + 1)}
    free, unknown = min(ticks, default=1) - 1, max(ticks, default=0) + 1
    if 0 in costs:
        ticks[free] = "free"
    if None in costs:
        ticks[unknown] = "unknown"
    ax.set_xticks(list(ticks), list(ticks.values()), **TEXT)
    ax.set_xlim(min(ticks) - 0.4, max(ticks) + 0.4)
    ax.set_xlabel("Cost of 1,000 verdicts", **TEXT)
    places = []
    for number, cost in enumerate(costs):
        place = math.log10(cost) if cost else free if cost == 0 else unknown
        # Graders of one cost stand side by side, so that their intervals can be told apart.
        offset = costs[:number].count(cost) - (costs.count(cost) - 1) / 2
        places.append(place + offset * min(0.06, 0.6 / costs.count(cost)))
    return places


def _as_table(frame: pl.DataFrame | Gradings, label: str | None, by: By, column: str) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame) and is_table(frame, "kappa", "kappa_low"):
        return frame
    return agreement_table(frame, label, by, column=column)


def corrected_accuracy(frame: pl.DataFrame, ax: Axes | None = None, *, label: str = "label", by: By = None) -> Axes:
    """Draw the grader's score, the labels' score and the corrected score, with 95% intervals.

    Reads `correct` and `label`. Takes a graded frame with some labels, or a table from `corrected_accuracy`.

    >>> qa.plots.corrected_accuracy(qa.with_labels(graded))
    """
    table = frame if is_table(frame, "judged", "judged_low") else corrected_table(frame, label, by=by)
    table = table.rename({"low": "accuracy_low", "high": "accuracy_high"}, strict=False)
    ax = _measures(ax, "Corrected accuracy", table, _ESTIMATES, "plots.corrected_accuracy")
    canvas.percent_axis(ax, "Accuracy, with 95% interval")
    return ax


def probes(frame: pl.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw how often a grader accepted each kind of probe, with 95% intervals: those that must fail, then the rest.

    Reads `probe`, `should`, `accepted`, `low` and `high`. Takes a table from `probe_grader`, or several, concatenated
    with a text column that names each grader.

    >>> qa.plots.probes(qa.probe_grader(tasks, qa.Rules()))
    """
    caller = "plots.probes"
    title = "Grader probes"
    require_frame(frame, caller)
    if not has_columns(frame, "probe", "should", "accepted"):
        raise QakitError(f"{caller} needs the table that probe_grader returns. Call probe_grader(tasks, grader) first.")
    if frame.is_empty():
        return canvas.blank(ax, title)
    keys = [key for key in keys_of(frame, "n", caller, "low", "high") if key not in ("probe", "should")]
    frame = require_unique(frame, [*keys, "probe"], caller)
    kinds = split(frame.sort("should", maintain_order=True), ["should", "probe"])
    series = {
        name_of(keys, values): line_points(part, ["should", "probe"], list(kinds), "accepted")
        for values, part in split(frame, keys).items()
    }
    names = [f"{probe.replace('_', ' ')} (must {should})" for should, probe in kinds]
    notes = [count_note(part) for part in kinds.values()]
    ax = canvas.dot_plot(ax, title, names, notes, series, bars=True)
    ax.axhline(sum(should == "fail" for should, _ in kinds) - 0.5, color=GREY, linewidth=0.6, linestyle=":")
    canvas.percent_axis(ax, "Accepted, with 95% interval")
    return ax


def flips(frame: pl.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw how many rows moved from each verdict to each other one, and with labels how many that fixed and broke.

    Reads `verdict_before`, `verdict_after` and, if it is there, `change`. Takes the rows that `flips` returns.

    >>> qa.plots.flips(qa.flips(before, after))
    """
    require_frame(frame, "plots.flips")
    if not has_columns(frame, "verdict_before", "verdict_after"):
        raise QakitError("plots.flips needs the rows that flips returns. Call flips(before, after) first.")
    if frame.is_empty():
        return canvas.blank(ax, "Changed verdicts", "No verdict changed")
    counts = frame.group_by(pl.col("verdict_before", "verdict_after").fill_null("ungraded")).len()
    seen = {*counts["verdict_before"], *counts["verdict_after"]}
    verdicts = [verdict for verdict in dict.fromkeys([*_VERDICTS, *sorted(seen)]) if verdict in seen]
    title = "Changed verdicts"
    if "change" in frame.columns:
        title += ": " + ", ".join(f"{(frame['change'] == kind).sum():,} {kind}" for kind in ("fixed", "broken"))
    ax = canvas.count_grid(ax, title, verdicts, verdicts, counts.rows(), shares=False)
    ax.set_xlabel("After", **TEXT)
    ax.set_ylabel("Before", **TEXT)
    return ax


def _measures(ax: Axes | None, subject: str, table: pl.DataFrame, measures: Mapping[str, str], caller: str) -> Axes:
    """Draw a line for each group with a dot for each measure; a single group gets a line for each measure."""
    columns = {title: (name, f"{name}_low", f"{name}_high") for name, title in measures.items()}
    keys = keys_of(table, "n", caller, "compared", *(name for each in columns.values() for name in each))
    if not require_unique(table, keys, caller)["compared"].sum():
        return canvas.blank(ax, subject, "No row has both a verdict and a label")
    sizes = [f"{compared:,} of {n:,} compared" for compared, n in table.select("compared", "n").rows()]
    if table.height == 1:
        points = [(line, *table.select(each).row(0)) for line, each in enumerate(columns.values())]
        notes = ["" if value is None else f"{value:.3f}" for _, value, *_ in points]
        whose = f"{group_names(table, keys)[0]}, " if keys else ""
        return canvas.dot_plot(ax, f"{subject}: {whose}{sizes[0]}", list(columns), notes, {"": points})
    keys = varying_keys(table, keys)
    series = {title: table.select(each).with_row_index().rows() for title, each in columns.items()}
    return canvas.dot_plot(ax, make_title(subject, keys, table), group_names(table, keys), sizes, series)
