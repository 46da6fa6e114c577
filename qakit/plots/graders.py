"""Figures of how far a grader can be trusted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import polars as pl

from qakit.analysis import grading
from qakit.analysis.intervals import By
from qakit.errors import QakitError
from qakit.plots import canvas
from qakit.plots.canvas import GREY, TEXT, holds, is_table
from qakit.schema import require_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AGREEMENT = {
    "accuracy": "Agreement",
    "kappa": "Cohen's kappa",
    "false_accept": "Wrong answers accepted",
    "false_reject": "Right answers rejected",
}
_ESTIMATES = {"judged": "Grader alone", "labels": "Labels alone", "accuracy": "Corrected"}
_VERDICTS = ("correct", "incorrect", "unsure", "no_answer", "ungraded")


def agreement(frame: pl.DataFrame, ax: Axes | None = None, *, label: str = "label", by: By = None) -> Axes:
    """Draw a grader's agreement with labels, its kappa and its two kinds of mistake, with 95% intervals.

    Takes a graded frame with labels, or a table from `agreement`. To set graders side by side, concatenate their
    tables with a text column that names each.

    >>> qa.plots.agreement(qa.with_labels(graded), by="fold")
    """
    table = frame if is_table(frame, "kappa", "kappa_low") else grading.agreement(frame, label, by)
    ax = _measures(ax, "Agreement with labels", table, _AGREEMENT, "plots.agreement")
    ax.set_xlim(min([0, *(table["kappa_low"].drop_nulls() - 0.02)]), 1)
    ax.set_xlabel("Share of rows, or kappa, with 95% interval", **TEXT)
    return ax


def corrected_accuracy(frame: pl.DataFrame, ax: Axes | None = None, *, label: str = "label", by: By = None) -> Axes:
    """Draw the grader's score, the labels' score and the corrected score, with 95% intervals.

    Takes a graded frame with some labels, or a table from `corrected_accuracy`.

    >>> qa.plots.corrected_accuracy(qa.with_labels(graded))
    """
    table = frame if is_table(frame, "judged", "judged_low") else grading.corrected_accuracy(frame, label, by=by)
    table = table.rename({"low": "accuracy_low", "high": "accuracy_high"}, strict=False)
    ax = _measures(ax, "Corrected accuracy", table, _ESTIMATES, "plots.corrected_accuracy")
    canvas.percent_axis(ax, "Accuracy, with 95% interval")
    return ax


def probes(frame: pl.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw how often a grader accepted each kind of probe, with 95% intervals: those that must fail, then the rest.

    Takes a table from `probe_grader`, or several, concatenated with a text column that names each grader.

    >>> qa.plots.probes(qa.probe_grader(tasks, qa.Rules()))
    """
    caller = "plots.probes"
    title = "Grader probes"
    require_frame(frame, caller)
    if not holds(frame, "probe", "should", "accepted"):
        raise QakitError(f"{caller} needs the table that probe_grader returns. Call probe_grader(tasks, grader) first.")
    if frame.is_empty():
        return canvas.blank(ax, title)
    keys = [key for key in canvas.keys_of(frame, "n", caller, "low", "high") if key not in ("probe", "should")]
    frame = canvas.one_each(frame, [*keys, "probe"], caller)
    kinds = canvas.split(frame.sort("should", maintain_order=True), ["should", "probe"])
    place = {probe: line for line, (_, probe) in enumerate(kinds)}
    series = {
        canvas.name_of(keys, values): [
            (place[probe], *rest) for probe, *rest in part.select("probe", "accepted", "low", "high").rows()
        ]
        for values, part in canvas.split(frame, keys).items()
    }
    names = [f"{probe.replace('_', ' ')} (must {should})" for should, probe in kinds]
    notes = [canvas.counted(part) for part in kinds.values()]
    ax = canvas.lines(ax, title, names, notes, list(series) if len(series) > 1 else [], dodge=len(series))
    canvas.dots(ax, series, bars=True)
    ax.axhline(sum(should == "fail" for should, _ in kinds) - 0.5, color=GREY, linewidth=0.6, linestyle=":")
    canvas.percent_axis(ax, "Accepted, with 95% interval")
    return ax


def flips(frame: pl.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw how many rows moved from each verdict to each other one, and with labels how many that fixed and broke.

    Takes the rows that `flips` returns.

    >>> qa.plots.flips(qa.flips(before, after))
    """
    require_frame(frame, "plots.flips")
    if not holds(frame, "verdict_before", "verdict_after"):
        raise QakitError("plots.flips needs the rows that flips returns. Call flips(before, after) first.")
    if frame.is_empty():
        return canvas.blank(ax, "Changed verdicts", "No verdict changed")
    counts = frame.group_by(pl.col("verdict_before", "verdict_after").fill_null("ungraded")).len()
    seen = {*counts["verdict_before"], *counts["verdict_after"]}
    verdicts = [verdict for verdict in dict.fromkeys([*_VERDICTS, *sorted(seen)]) if verdict in seen]
    title = "Changed verdicts"
    if "change" in frame.columns:
        title += ": " + ", ".join(f"{(frame['change'] == kind).sum():,} {kind}" for kind in ("fixed", "broken"))
    ax = canvas.tally(ax, title, verdicts, verdicts, counts.rows(), shares=False)
    ax.set_xlabel("After", **TEXT)
    ax.set_ylabel("Before", **TEXT)
    return ax


def _measures(ax: Axes | None, subject: str, table: pl.DataFrame, measures: Mapping[str, str], caller: str) -> Axes:
    """Draw a line for each group with a dot for each measure; a single group gets a line for each measure."""
    columns = {title: (name, f"{name}_low", f"{name}_high") for name, title in measures.items()}
    keys = canvas.keys_of(table, "n", caller, "compared", *(name for each in columns.values() for name in each))
    if not canvas.one_each(table, keys, caller)["compared"].sum():
        return canvas.blank(ax, subject, "No row has both a verdict and a label")
    sizes = [f"{compared:,} of {n:,} compared" for compared, n in table.select("compared", "n").rows()]
    series: dict[str, Sequence[Sequence[float]]]
    if table.height == 1:
        points = [(line, *table.select(each).row(0)) for line, each in enumerate(columns.values())]
        notes = ["" if value is None else f"{value:.3f}" for _, value, *_ in points]
        whose = f"{canvas.names(table, keys)[0]}, " if keys else ""
        ax = canvas.lines(ax, f"{subject}: {whose}{sizes[0]}", list(columns), notes)
        series = {"": points}
    else:
        keys = canvas.varying(table, keys)
        series = {title: table.select(each).with_row_index().rows() for title, each in columns.items()}
        title = canvas.titled(subject, keys, table)
        ax = canvas.lines(ax, title, canvas.names(table, keys), sizes, list(series), dodge=len(series))
    canvas.dots(ax, series)
    return ax
