"""Figures of what went wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from qakit.envs import BUILT_IN
from qakit.errors import QakitError
from qakit.failures import modes as failures
from qakit.plots import canvas
from qakit.plots.canvas import BLUE, GREEN, GREY, INDIGO, OLIVE, ORANGE, PALE, PINK, RED, SKY, TEXT, WINE
from qakit.schema import require
from qakit.scores.intervals import GROUP, By, grouped, key_columns, rates, table
from qakit.scores.summary import comparable, comparable_labels, require_graded, score_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WITH_FUNNEL = next(env for env in BUILT_IN.values() if env.search_steps)
_STEPS = _WITH_FUNNEL.search_steps
# A mode keeps its colour from figure to figure. Those that share one come from different environments.
_COLOURS = {
    **dict(zip(("overconfident", "hedged", "opposite"), (ORANGE, SKY, RED), strict=True)),
    **dict(zip(("near_miss", "wrong_sign", "wrong_scale", "wrong_unit"), (SKY, ORANGE, BLUE, GREEN), strict=True)),
    **dict(zip(_STEPS, (GREEN, BLUE, SKY, ORANGE, RED), strict=True)),
    **{"wrong_choice": RED, "wrong_answer": WINE, "no_answer": PINK, "unsure": OLIVE, "truncated": INDIGO},
    **{"max_turns": INDIGO, "error": GREY, "ungraded": GREY, "correct": PALE, "guessed": PALE},
}
_STAGES = ("Searched", "Found the review", "Opened it", "Reached the reason", "Answered rightly")
_GUESSED = "Right, but guessed"
_NO_MISTAKE = ("error", "ungraded", "correct", "guessed")
_MOST_LABELS = 12


def confusion(frame: pl.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw which answer was given for each reference, as counts and as shares of the reference's rows.

    Reads `reference`, `answer` and `correct`. Takes a graded frame of tasks with few distinct references, such as
    pubmedqa. Several runs are pooled.

    >>> qa.plots.confusion(graded.filter(pl.col("run") == "gpt-4o"))
    """
    require_graded(frame, "plots.confusion", "reference", "answer")
    title = canvas.titled("Answers by reference", [], frame, pooled=True, drawn=frame["correct"])
    rows = score_columns(frame, [], ["env", "reference", "answer"]).drop_nulls(["correct", "reference"])
    if rows.is_empty():
        return canvas.blank(ax, title, "No graded rows")
    fixed = [label for env in rows["env"].unique().sort() for label in comparable_labels(env)]
    rows = rows.select(true=comparable("reference"), said=comparable("answer").fill_null(""))
    labels = list(dict.fromkeys([*fixed, *rows["true"].unique().sort()]))
    if len(labels) > _MOST_LABELS:
        raise QakitError(
            f"plots.confusion needs a few fixed labels, and these tasks have {len(labels):,} different references. "
            "Filter the frame, as in frame.filter(env=...), or call plots.failure_modes."
        )
    said = pl.col("said")
    other = pl.when(said == "").then(pl.lit("(none)")).otherwise(pl.lit("(other)"))
    counts = rows.group_by("true", pl.when(said.is_in(labels)).then(said).otherwise(other)).len()
    answers = [*labels, *sorted(set(counts["said"]) - set(labels))]
    ax = canvas.tally(ax, title, labels, answers, counts.rows())
    ungraded = frame.height - rows.height
    ax.set_xlabel(f"Answer ({ungraded:,} ungraded left out)" if ungraded else "Answer", **TEXT)
    ax.set_ylabel("Reference", **TEXT)
    return ax


def failure_modes(
    frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "domain", column: str = "failure_mode"
) -> Axes:
    """Draw the share of each group's rows that fall in each failure mode.

    Reads `failure_mode`. Takes a graded frame, with or without the columns of `failure_modes`. Runs are pooled unless
    `by` names "run". `column` picks other categories, such as those that `tag` added.

    >>> qa.plots.failure_modes(graded, by="run")
    """
    caller = "plots.failure_modes"
    modes = column == "failure_mode"
    if modes and not canvas.holds(frame, column):
        require_graded(frame, caller)
        frame = failures.failure_modes(frame)
    require(frame, [column], caller)
    keys = key_columns(frame, by, caller)
    title = canvas.titled("Failure modes" if modes else column, keys, frame, pooled=True)
    if frame.is_empty():
        return canvas.blank(ax, title)
    kind = pl.col(column).cast(pl.String).fill_null("(none)")
    groups, rows = grouped(frame.select(*keys, _kind=kind), keys)
    present = rows["_kind"].unique().sort().to_list()
    canvas.check_size(len(present))
    # Failures start at the axis, where their lengths can be compared.
    envs = frame["env"].drop_nulls().unique(maintain_order=True).to_list() if "env" in frame.columns else []
    last = _NO_MISTAKE if modes else ()
    order = [*failures.mode_order(envs), *present] if modes else present
    order = [*(kind for kind in order if kind not in last), *last]
    kinds = [kind for kind in dict.fromkeys(order) if kind in present]
    means = {f"_{number}": (pl.col("_kind") == kind).mean() for number, kind in enumerate(kinds)}
    shares = table(groups, rows.group_by(GROUP).agg(_n=pl.len(), **means))
    ax = canvas.lines(ax, title, canvas.names(shares, keys), [f"n = {n:,}" for n in shares["_n"]], kinds)
    series = {kind: shares[name].to_list() for kind, name in zip(kinds, means, strict=True)}
    canvas.stacks(ax, series, _COLOURS if modes else {"(none)": PALE})
    canvas.percent_axis(ax, "Share of rows")
    return ax


def search_funnel(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "run") -> Axes:
    """Draw the share of source_quality episodes that took each step of the search, and that guessed right.

    Reads `messages`, `reference` and `correct`. Takes a graded frame with transcripts. Up to five groups are drawn with
    95% intervals, and more as a grid.

    >>> qa.plots.search_funnel(graded, by="domain")
    """
    caller = "plots.search_funnel"
    require_graded(frame, caller, "env", "reference")
    keys = key_columns(frame, by, caller)
    frame = frame.filter(pl.col("env") == _WITH_FUNNEL.name)
    several = bool(keys) and frame.select(keys).n_unique() > 1
    steps = _WITH_FUNNEL.steps_taken(frame).select(pl.all().name.prefix("_"))
    named = keys if several or keys != ["run"] else []
    title = canvas.titled("Search funnel", named, frame, pooled=True, drawn=steps.to_series())
    if not steps.to_series().count():
        return canvas.blank(ax, title, f"No {_WITH_FUNNEL.name} transcripts")
    groups, rows = grouped(score_columns(frame, keys).hstack(steps), keys)
    saw, right = pl.col(steps.columns[-1]), pl.col("correct")
    tests = [*map(pl.col, steps.columns), right & saw, right & ~saw]
    known = saw.is_not_null() & right.is_not_null()
    counts = rows.group_by(GROUP).agg(_n=pl.len(), _out=(~known).sum())
    found = table(groups, counts, *(rates(rows.filter(known), test, f"_{line}") for line, test in enumerate(tests)))
    sizes = [canvas.size_note(n, out, "left out") for n, out in found.select("_n", "_out").rows()]
    names = [f"{name} ({size})" for name, size in zip(canvas.names(found, keys), sizes, strict=True)]
    stages = [*_STAGES, _GUESSED]
    points = [
        [(line, row[f"_{line}"], row[f"_{line}_low"], row[f"_{line}_high"]) for line in range(len(stages))]
        for row in found.iter_rows(named=True)
    ]
    if len(names) > 5:
        canvas.check_size(len(names))
        content = {(y, x): (it, f"{it:.0%}") for y, row in enumerate(points) for x, it, *_ in row if it is not None}
        ax = canvas.start(ax, title, 0.31 * len(names) + 0.7)
        canvas.cells(ax, names, stages, content)
        return ax
    notes = [] if several else ["" if share is None else f"{share:.0%}" for _, share, *_ in points[0]]
    ax = canvas.lines(ax, title, stages, notes, names if several else [], dodge=len(names))
    canvas.dots(ax, dict(zip(names, points, strict=True)), bars=True)
    ax.axhline(len(_STAGES) - 0.5, color=GREY, linewidth=0.6, linestyle=":")
    label = "Share of episodes, with 95% interval"
    canvas.percent_axis(ax, label if several else f"{label} ({sizes[0]})")
    return ax
