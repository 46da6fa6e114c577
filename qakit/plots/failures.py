"""Figures of what went wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from qakit.envs import BUILT_IN
from qakit.errors import QakitError
from qakit.failures.diagnosis.shares import cause_shares
from qakit.failures.modes import failure_modes as with_failure_modes
from qakit.failures.modes import mode_order
from qakit.failures.patterns import patterns as patterns_table
from qakit.failures.symptoms import search_progress
from qakit.plots import canvas
from qakit.plots.canvas import BLUE, GREEN, GREY, INDIGO, OLIVE, ORANGE, PALE, PINK, RED, SKY, TEXT, WINE
from qakit.plots.captions import group_names, make_title, name_of, share_note, size_note
from qakit.plots.inputs import has_columns, is_table, split
from qakit.schema import OTHER_CAUSE, require
from qakit.scores.intervals import GROUP, By, Value, grouped, key_columns, rates, table
from qakit.scores.summary import comparable, comparable_labels, require_graded, score_columns
from qakit.scores.undecided import UNDECIDED, Scale, bounded, undecided

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WITH_FUNNEL = next(env for env in BUILT_IN.values() if env.search_steps)
_STEPS = _WITH_FUNNEL.search_steps
# A mode keeps its colour from figure to figure. Of two that share one in a figure, the second is hatched.
_COLOURS = {
    **dict(zip(("overconfident", "hedged", "opposite"), (ORANGE, SKY, RED), strict=True)),
    **dict(zip(("near_miss", "wrong_sign", "wrong_scale", "wrong_unit"), (SKY, ORANGE, BLUE, GREEN), strict=True)),
    **dict(zip(_STEPS, (GREEN, BLUE, SKY, ORANGE, RED), strict=True)),
    **{"wrong_choice": RED, "wrong_answer": WINE, "no_answer": PINK, "unsure": OLIVE, "truncated": INDIGO},
    **{"loop": BLUE, "refusal": ORANGE, "not_an_option": GREEN, "answer_contradicts_working": PINK},
    **{"never_looked": SKY, "never_saw": OLIVE, "saw_and_missed": RED},
    **{"max_turns": INDIGO, "error": GREY, "ungraded": GREY, "correct": PALE, "guessed": PALE},
}
# A funnel's lines: its steps, the right answers after the last step, and those without it.
_GENERAL_LINES = ("Called a tool", "Saw the exact reference", "Then answered rightly", "Right, without seeing it")
_DETAILED_LINES = (
    *("Searched", "Found the review", "Opened it", "Reached the reason"),
    *("Answered rightly", "Right, but guessed"),
)
_NO_MISTAKE = ("error", "ungraded", "correct", "guessed")
_MOST_LABELS = 12
_MOST_SERIES = 5  # more are drawn as a grid
Point = tuple[int, float, float, float]  # line, share, low, high


def confusion(frame: pl.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw which answer was given for each reference, as counts and as shares of the reference's rows.

    Reads `reference`, `answer` and `correct`. Takes a graded frame of tasks with few distinct references, such as
    pubmedqa. Several runs are pooled.

    >>> qa.plots.confusion(graded.filter(pl.col("run") == "gpt-4o"))
    """
    require_graded(frame, "plots.confusion", "reference", "answer")
    title = make_title("Answers by reference", [], frame, pooled=True, drawn=frame["correct"])
    rows = score_columns(frame, [], ["env", "reference", "answer"]).drop_nulls(["correct", "reference"])
    if rows.is_empty():
        return canvas.blank(ax, title, "No graded rows")
    fixed = [label for env in rows["env"].unique().sort() for label in comparable_labels(env)]
    # A right answer may be an alias, and still belongs on the diagonal.
    answer = pl.when("correct").then(comparable("reference")).otherwise(comparable("answer"))
    rows = rows.select(true=comparable("reference"), given=answer.fill_null(""))
    labels = list(dict.fromkeys([*fixed, *rows["true"].unique().sort()]))
    if len(labels) > _MOST_LABELS:
        raise QakitError(
            f"plots.confusion needs a few fixed labels, and these tasks have {len(labels):,} different references. "
            "Filter the frame, as in frame.filter(env=...), or call plots.failure_modes."
        )
    given = pl.col("given")
    other = pl.when(given == "").then(pl.lit("(none)")).otherwise(pl.lit("(other)"))
    counts = rows.group_by("true", pl.when(given.is_in(labels)).then(given).otherwise(other)).len()
    answers = [*labels, *sorted(set(counts["given"]) - set(labels))]
    ax = canvas.count_grid(ax, title, labels, answers, counts.rows())
    ungraded = frame.height - rows.height
    ax.set_xlabel(f"Answer ({ungraded:,} ungraded left out)" if ungraded else "Answer", **TEXT)
    ax.set_ylabel("Reference", **TEXT)
    return ax


def failure_modes(
    frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "domain", column: str = "failure_mode"
) -> Axes:
    """Draw the share of each group's rows that fall in each failure mode.

    Reads `failure_mode`. Takes a graded frame, with or without the columns of `failure_modes`. Runs are pooled unless
    `by` names "run". `column` picks other categories, such as those that `tag` added. In a column of lists, each
    combination is a category.

    >>> qa.plots.failure_modes(graded, by="run")
    """
    caller = "plots.failure_modes"
    modes = column == "failure_mode"
    if modes and not has_columns(frame, column):
        require_graded(frame, caller)
        frame = with_failure_modes(frame)
    require(frame, [column], caller)
    keys = key_columns(frame, by, caller)
    title = make_title("Failure modes" if modes else column, keys, frame, pooled=True)
    if frame.is_empty():
        return canvas.blank(ax, title)
    kind = pl.col(column)
    if frame.schema[column] == pl.List(pl.String):
        kind = kind.list.unique().list.sort().list.join(" + ").replace("", None)
    elif frame.schema[column].is_nested():
        raise QakitError(f"{caller} needs categories or lists of texts in {column}, not {frame.schema[column]}.")
    groups, rows = grouped(frame.select(*keys, _kind=kind.cast(pl.String).fill_null("(none)")), keys)
    present = rows["_kind"].unique().sort().to_list()
    canvas.check_size(len(present))
    # Failures start at the axis, where their lengths can be compared.
    envs = frame["env"].drop_nulls().unique(maintain_order=True).to_list() if "env" in frame.columns else []
    last = _NO_MISTAKE if modes else ()
    order = [*mode_order(envs), *present] if modes else present
    order = [*(kind for kind in order if kind not in last), *last]
    kinds = [kind for kind in dict.fromkeys(order) if kind in present]
    means = {f"_{number}": (pl.col("_kind") == kind).mean() for number, kind in enumerate(kinds)}
    shares = table(groups, rows.group_by(GROUP).agg(_n=pl.len(), **means))
    notes = [f"n = {n:,}" for n in shares["_n"]]
    series = {kind: shares[name].to_list() for kind, name in zip(kinds, means, strict=True)}
    ax = canvas.stacked_bars(
        ax, title, group_names(shares, keys), notes, series, _COLOURS if modes else {"(none)": PALE}
    )
    canvas.percent_axis(ax, "Share of rows")
    return ax


def search_funnel(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "run") -> Axes:
    """Draw the share of an agent's episodes that called a tool, saw the reference, and answered rightly.

    Reads `messages`, `reference` and `correct`. Takes a graded frame with transcripts, and leaves out episodes without
    tools. source_quality has more steps. Up to five groups are drawn with 95% intervals, and more as a grid.

    >>> qa.plots.search_funnel(graded, by="domain")
    """
    caller = "plots.search_funnel"
    require_graded(frame, caller, "env", "reference")
    keys = key_columns(frame, by, caller)
    frame, steps, stages = _funnel_steps(frame)
    steps = steps.select(pl.all().name.prefix("_"))
    several = bool(keys) and frame.select(keys).n_unique() > 1
    named = keys if several or keys != ["run"] else []
    title = make_title("Search funnel", named, frame, pooled=True, drawn=steps.to_series())
    if not steps.to_series().count():
        return canvas.blank(ax, title, "No transcripts of an agent with tools")
    looked, saw, right = pl.col(steps.columns[0]), pl.col("_saw"), pl.col("correct")
    rows = score_columns(frame, keys).hstack(steps).with_columns(frame.select(undecided(frame).alias(UNDECIDED)))
    rows = rows.with_columns(_known=looked.is_not_null() & (right.is_not_null() | pl.col(UNDECIDED)))
    groups, rows = grouped(rows.with_columns(pl.col(UNDECIDED) | saw.is_null()), keys)
    tests, known = [*map(pl.col, steps.columns), right & saw, right & ~saw], pl.col("_known")
    counts = rows.group_by(GROUP).agg(_n=pl.len(), _out=(~known).sum())
    shares = (bounded(rates, rows.filter(known), test, f"_{line}", None, Scale()) for line, test in enumerate(tests))
    found = table(groups, counts, *shares)
    sizes = [size_note(n, out, "left out") for n, out in found.select("_n", "_out").rows()]
    names = [f"{name} ({size})" for name, size in zip(group_names(found, keys), sizes, strict=True)]
    points = [
        [(line, row[f"_{line}"], row[f"_{line}_low"], row[f"_{line}_high"]) for line in range(len(stages))]
        for row in found.iter_rows(named=True)
    ]
    if len(names) > _MOST_SERIES:
        canvas.check_size(len(names))
        cells = ((y, *point) for y, row in enumerate(points) for point in row if point[2] is not None)
        content = {(y, x): (it or 0, share_note(it, low, high)) for y, x, it, low, high in cells}
        ax = canvas.styled_axes(ax, title, 0.31 * len(names) + 0.7)
        canvas.grid(ax, names, stages, content)
        return ax
    notes = [] if several else [share_note(*point[1:]) for point in points[0]]
    ax = canvas.dot_plot(ax, title, stages, notes, dict(zip(names, points, strict=True)), bars=True)
    ax.axhline(len(stages) - 1.5, color=GREY, linewidth=0.6, linestyle=":")
    label = "Share of episodes, with 95% interval"
    canvas.percent_axis(ax, label if several else f"{label} ({sizes[0]})")
    return ax


def _funnel_steps(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    """Return the rows to draw, the steps that each took, and the funnel's lines."""
    is_detailed = frame["env"].eq_missing(_WITH_FUNNEL.name)
    own, others = frame.filter(is_detailed), frame.filter(~is_detailed)
    detailed, general = _WITH_FUNNEL.steps_taken(own), search_progress(others)
    if not general["looked"].count():
        return own, detailed, list(_DETAILED_LINES)
    steps = pl.concat([detailed.select(looked="searched", saw="saw"), general])
    return pl.concat([own, others]), steps, list(_GENERAL_LINES)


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
    title = make_title("Causes of wrong answers", keys, rows, pooled=True)
    order = _commonest_first(rows)

    series: dict[str, list[Point]] = {}
    for values, part in split(cause_shares(rows, keys), keys).items():
        name = f"{name_of(keys, values)} (n = {part['_n'][0]:,})"
        figures = part.select("_cause", "_share", "_low", "_high").rows()
        series[name] = sorted((order.index(cause), share, low, high) for cause, share, low, high in figures)
    failed = frame["cause_error"].count() if "cause_error" in frame.columns else 0
    label = f"Share of all wrong rows, with 95% interval ({size_note(rows.height, failed, 'more failed')})"
    if len(series) > _MOST_SERIES:
        return _cause_grid(ax, title, order, series, label)

    notes = [] if len(series) > 1 else [f"{share:.0%}" for points in series.values() for _, share, _, _ in points]
    ax = canvas.dot_plot(ax, title, order, notes, series, bars=True)
    canvas.percent_axis(ax, label)
    highest = max(high for points in series.values() for *_, high in points)
    ax.set_xlim(0, min(1, highest + 0.05))
    return ax


def _commonest_first(rows: pl.DataFrame) -> list[str]:
    totals = rows.group_by("cause").agg(pl.sum("cause_weight"))
    return totals.sort(pl.col("cause") == OTHER_CAUSE, -pl.col("cause_weight"), "cause")["cause"].to_list()


def _cause_grid(ax: Axes | None, title: str, order: list[str], series: dict[str, list[Point]], label: str) -> Axes:
    canvas.check_size(max(len(series), len(order)))
    content = {
        (y, x): (share, f"{share:.0%}\n{100 * low:.0f}–{100 * high:.0f}")
        for y, points in enumerate(series.values())
        for x, share, low, high in points
    }
    ax = canvas.styled_axes(ax, title, min(0.4 * len(series), 100) + 1.3, max(7.0, 2.6 + 0.55 * len(order)))
    canvas.grid(ax, list(series), order, content, limits=(0, max(share for share, _ in content.values())))
    ax.set_xlabel(label, **canvas.TEXT)
    return ax


def patterns(
    frame: pl.DataFrame,
    ax: Axes | None = None,
    *,
    text: str = "response",
    value: Value = "correct",
    within: By = "domain",
    top: int = 20,
) -> Axes:
    """Draw each phrase's effect on a value, with its 95% interval and its number of rows, strongest first.

    Reads `phrase`, `n`, `effect`, `low`, `high` and `p_value`. Takes a table from `patterns`, or a frame with that
    function's arguments.

    >>> qa.plots.patterns(qa.patterns(graded, "question"))
    """
    found = frame
    if not is_table(frame, "phrase", "n", "effect", "low", "high", "p_value"):
        found = patterns_table(frame, text, value=value, within=within, top=top)
    if found.is_empty():
        return canvas.blank(ax, "Phrases", "No phrase stands out from chance")
    measure = _only(found, "value", "value")
    scale, unit = (100, " (points)") if measure == "correct" else (1, "")
    measure = "accuracy" if measure == "correct" else measure
    title = f"{measure[:1].upper()}{measure[1:]} by phrase in the {_only(found, 'text', 'text')}"
    ax = canvas.effect_plot(ax, title, [f'"{phrase}"' for phrase in found["phrase"]], found, "effect", scale)
    ax.set_xlabel(f"Effect on {measure}{unit}, with 95% interval", **canvas.TEXT)
    return ax


def _only(found: pl.DataFrame, column: str, otherwise: str) -> str:
    """Return a column's one value. A table that was cut down or joined to another may have none."""
    return str(found[column][0]) if column in found.columns and found[column].n_unique() == 1 else otherwise
