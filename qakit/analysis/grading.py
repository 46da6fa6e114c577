"""How far a grader can be trusted, measured against labels."""

import polars as pl

from qakit.analysis.comparison import paired
from qakit.analysis.intervals import (
    GROUP,
    UNIT,
    By,
    effective_sizes,
    exact_bounds,
    grouped,
    key_columns,
    rates,
    t_quantile,
    table,
)
from qakit.analysis.labels import read_labels
from qakit.analysis.scores import require_graded, score_columns
from qakit.errors import QakitError, warn
from qakit.schema import ROW_KEY, drop_from, require, require_unique_rows

_CORRECT, _LABEL = pl.col("correct"), pl.col("_label")
_TAKEN = ("n", "unlabelled", "ungraded", "compared", "accuracy", "kappa", "low", "high", "judged", "labels")
_GRADING = ("verdict", "correct", "rationale", "grader")


def agreement(graded: pl.DataFrame, label: str = "label", by: By = None) -> pl.DataFrame:
    """Return how well a grader's verdicts agree with a column of labels, overall or for each group of `by`.

    Reads `correct` and the labels (True, yes, 1, correct, or their opposites). Returns `n` (all rows), `unlabelled`,
    `ungraded`, `compared` (rows with both a label and a verdict), `accuracy`, `kappa` (Cohen's), `false_accept` (the
    share of wrong answers accepted) and `false_reject` (of right ones rejected), the last four each with `_low` and
    `_high`: 95%, clustered by task.

    >>> qa.agreement(qa.with_labels(graded), by="fold")
    """
    groups, rows = _labelled(graded, label, key_columns(graded, by, "agreement", _TAKEN), "agreement")
    both = rows.drop_nulls(["correct", "_label"])
    accepted, right = _CORRECT.mean(), _LABEL.mean()
    by_chance = both.group_by(GROUP).agg(chance=accepted * right + (1 - accepted) * (1 - right))
    accuracy = rates(both, _CORRECT == _LABEL, "accuracy").join(by_chance, on=GROUP)
    chance = pl.col("chance")
    kappas = {
        f"kappa{end}": pl.when(chance < 1).then((pl.col(f"accuracy{end}") - chance) / (1 - chance)).clip(-1, 1)
        for end in ("", "_low", "_high")
    }
    return table(
        groups,
        _counts(rows),
        accuracy.with_columns(**kappas).drop("chance"),
        rates(both.filter(~_LABEL), _CORRECT, "false_accept"),
        rates(both.filter(_LABEL), ~_CORRECT, "false_reject"),
    )


def flips(a: pl.DataFrame, b: pl.DataFrame, *, label: str = "label") -> pl.DataFrame:
    """Return the rows that two gradings of the same runs disagree on: a is before, b is after.

    Reads the columns added by `grade`, and puts in their place `verdict`, `correct`, `rationale` and `grader`, each
    with `_before` and `_after`. If either frame has labels, adds `change` (`fixed`, `broken`, or null if neither) and,
    the same on every row, `gain` (in agreement with the labels, over all labelled rows), `gain_low`, `gain_high` and
    `p_value`.

    >>> qa.flips(qa.grade(runs, old_judge), qa.grade(runs, new_judge))
    """
    for frame in (a, b):
        require_graded(frame, "flips", "answer", "verdict")
    a, b = (frame.cast({"task_id": pl.String}) for frame in (a, b))
    before, after = (
        score_columns(frame, ROW_KEY, ["answer", *_GRADING]).select(
            *ROW_KEY, pl.col("answer", *_GRADING).name.suffix(end)
        )
        for frame, end in ((a, "_before"), (b, "_after"))
    )
    rows = drop_from(b, "grade").with_columns(after).join(before, on=ROW_KEY, maintain_order="left")
    if rows.is_empty() and (a.height or b.height):
        raise QakitError("flips found no run, task_id and sample that both frames have. Grade the same runs twice.")
    if changed := rows["answer_before"].ne_missing(rows["answer_after"]).sum():
        raise QakitError(
            f"flips needs two gradings of the same answers, but {changed} differ. To compare two runs, call compare."
        )
    if rows.height < max(a.height, b.height):
        warn(f"flips left out rows: {a.height - rows.height} only in a, {b.height - rows.height} only in b.")
    gradings = [f"{name}{end}" for name in _GRADING for end in ("_before", "_after")]
    rows = rows.select(pl.exclude("answer_before", "answer_after", *gradings), *gradings)
    known = [frame.select(*ROW_KEY, read_labels(frame, label)) for frame in (b, a) if label in frame.columns]
    if known:
        labels = pl.concat(known, how="vertical_relaxed").drop_nulls(label).unique(ROW_KEY, keep="first")
        rows = _with_gain(rows.drop(label, strict=False).join(labels, ROW_KEY, "left", maintain_order="left"), label)
    elif label != "label":
        require(b, [label], "flips")
    return rows.filter(
        pl.col("verdict_before").ne_missing(pl.col("verdict_after"))
        | pl.col("correct_before").ne_missing(pl.col("correct_after"))
    )


def corrected_accuracy(graded: pl.DataFrame, label: str = "label", *, by: By = None) -> pl.DataFrame:
    """Return each run's accuracy as the labellers would have found it, from labels on a random subset of its rows.

    Uses prediction-powered inference. Labels on rows picked for looking wrong will bias it. Reads `correct` and the
    labels. Returns `run`, the `by` columns, `n`, `unlabelled`, `ungraded` (left out), `compared`, `accuracy`, `low`,
    `high` (95%), and its two ingredients, each with `_low` and `_high`: `judged` (the grader's own score) and
    `labels` (the labels alone).

    >>> qa.corrected_accuracy(qa.with_labels(graded, "labels.csv"))
    """
    keys = key_columns(graded, by, "corrected_accuracy", _TAKEN)
    keys = list(dict.fromkeys(["run", *keys])) if "run" in graded.columns else keys
    groups, rows = _labelled(graded, label, keys, "corrected_accuracy")
    judged = rows.drop_nulls("correct")
    parts = [_prediction_powered(judged), rates(judged, _CORRECT, "judged"), rates(judged, _LABEL, "labels")]
    result = table(groups, _counts(rows), *parts)
    if bare := (result["compared"] == 0).sum():
        warn(f"corrected_accuracy is null for {bare} of {result.height} groups, in which no graded row has a label.")
    return result


def _labelled(graded: pl.DataFrame, label: str, keys: list[str], caller: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    require(graded, ["correct"], caller)
    labels = read_labels(graded, label) if label in graded.columns else None
    if labels is None or (graded.height and not labels.count()):
        raise QakitError(
            f"{caller} found no labels in a column {label!r}. Call with_labels first, or name your column with label=."
        )
    # Two gradings of one run may stand in one frame, as long as `by` keeps them apart.
    if set(ROW_KEY) <= set(graded.columns) and graded.select(list({*ROW_KEY, *keys})).is_duplicated().any():
        require_unique_rows(graded, caller)
    rows = score_columns(graded.with_columns(read_labels(graded, "correct")), keys).with_columns(_label=labels)
    return grouped(rows if "task_id" in graded.columns else rows.drop("task_id", "cluster"), keys)


def _counts(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(GROUP).agg(
        n=pl.len(),
        unlabelled=_LABEL.is_null().sum(),
        ungraded=_CORRECT.is_null().sum(),
        compared=(_CORRECT == _LABEL).count(),
    )


def _with_gain(rows: pl.DataFrame, label: str) -> pl.DataFrame:
    was, now = ((pl.col(f"correct_{when}") == pl.col(label)).cast(pl.Int8) for when in ("before", "after"))
    groups, scored = grouped(rows, [])
    gain = table(groups, paired(scored, now - was)).rename(
        {"difference": "gain", "low": "gain_low", "high": "gain_high"}
    )
    return rows.with_columns(
        pl.when(now > was).then(pl.lit("fixed")).when(now < was).then(pl.lit("broken")).alias("change"),
        *(pl.lit(column.item(), pl.Float64).alias(column.name) for column in gain),
    )


def _prediction_powered(rows: pl.DataFrame) -> pl.DataFrame:
    """Give the PPI++ estimate: the labels' mean, moved by how far the grader finds the labelled rows untypical."""
    judge, label, trust, n, labelled = (pl.col(name) for name in ("judge", "label", "trust", "n", "labelled"))
    # How much an acceptance raises the chance of a true label is the weight with the least variance.
    slope = _LABEL.filter(_CORRECT).mean() - _LABEL.filter(~_CORRECT).mean()
    fitted = rows.select(
        GROUP,
        UNIT,
        judge=_CORRECT.cast(pl.Float64),
        label=_LABEL.cast(pl.Float64),
        trust=slope.fill_null(0.0).clip(0, 1).over(GROUP),
        n=pl.len().over(GROUP).cast(pl.Float64),
        labelled=_LABEL.count().over(GROUP).cast(pl.Float64),
    ).filter(labelled > 0)
    miss = label - trust * judge
    influence = trust * (judge - judge.mean()) / n + ((miss - miss.mean()) / labelled).fill_null(0.0)
    sums = (
        fitted.with_columns(accuracy=(trust * judge.mean() + miss.mean()).over(GROUP), influence=influence.over(GROUP))
        .group_by(GROUP, UNIT)
        .agg(pl.first("accuracy", "trust", "n", "labelled"), pl.sum("influence"), units=label.count() > 0)
        .group_by(GROUP)
        .agg(pl.first("accuracy", "trust", "n", "labelled"), pl.sum("units"), variance=(pl.col("influence") ** 2).sum())
        .join(effective_sizes(rows, _LABEL), on=GROUP)
    )
    # A few labels may happen to show no mistake by the grader, so one is imagined.
    variance = pl.col("variance") + (trust / labelled) ** 2 * (1 - labelled / n)
    accuracy = pl.col("accuracy").clip(0, 1)
    size = (accuracy * (1 - accuracy) / variance * (t_quantile(n) / t_quantile(pl.col("units"))) ** 2).fill_nan(0.0)
    size = pl.when(pl.col("units") > 1, trust > 0, labelled < n).then(size.clip("size", n)).otherwise("size")
    low, high = exact_bounds(accuracy, size)
    return sums.select(GROUP, accuracy, low=low, high=high)
