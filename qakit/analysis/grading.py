"""How far a grader can be trusted, measured against labels."""

import polars as pl

from qakit.analysis.comparison import paired
from qakit.analysis.intervals import (
    GROUP,
    UNIT,
    By,
    arrays,
    effective_sizes,
    grouped,
    key_columns,
    rates,
    table,
    with_figures,
)
from qakit.analysis.labels import read_labels
from qakit.analysis.scores import require_graded, score_columns
from qakit.analysis.steps import ONE_STEP, warn_of_pooling
from qakit.errors import QakitError, warn
from qakit.schema import FLIP_GAINS, FLIPPED, FLIPS, ROW_KEY, drop_from, make_room, require, require_unique_rows

_CORRECT, _LABEL = pl.col("correct"), pl.col("_label")
_TAKEN = ("n", "unlabelled", "ungraded", "compared", "accuracy", "kappa", "low", "high", "judged", "labels")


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
    return table(
        groups,
        _counts(rows),
        _accuracy_and_kappa(both),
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
    a = a.cast({"task_id": pl.String})
    b = b.cast({"task_id": pl.String})
    rows = _side_by_side(a, b)
    known = [frame.select(*ROW_KEY, read_labels(frame, label)) for frame in (b, a) if label in frame.columns]
    if known:
        labels = pl.concat(known, how="vertical_relaxed").drop_nulls(label).unique(ROW_KEY, keep="first")
        rows = rows.drop(label, strict=False).join(labels, on=ROW_KEY, how="left", maintain_order="left")
        rows = _with_gain(rows, label)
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
    if "run" in graded.columns:
        keys = list(dict.fromkeys(["run", *keys]))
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
    warn_of_pooling(graded, keys, caller)
    rows = score_columns(graded.with_columns(read_labels(graded, "correct")), keys).with_columns(_label=labels)
    if "task_id" not in graded.columns:
        rows = rows.drop("task_id", "cluster")  # each row is then a unit of its own
    return grouped(rows, keys)


def _counts(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(GROUP).agg(
        n=pl.len(),
        unlabelled=_LABEL.is_null().sum(),
        ungraded=_CORRECT.is_null().sum(),
        compared=(_CORRECT == _LABEL).count(),
    )


def _accuracy_and_kappa(rows: pl.DataFrame) -> pl.DataFrame:
    """Give both with their intervals. Kappa's is accuracy's, with the agreement by chance taken as known."""
    from qakit.analysis import formulas

    accepted, right = _CORRECT.mean(), _LABEL.mean()
    by_chance = rows.group_by(GROUP).agg(chance=accepted * right + (1 - accepted) * (1 - right))
    sums = rates(rows, _CORRECT == _LABEL, "accuracy").join(by_chance, on=GROUP)
    accuracy, low, high, chance = arrays(sums, "accuracy", "accuracy_low", "accuracy_high", "chance")
    return with_figures(
        sums.drop("chance"),
        kappa=formulas.kappa(accuracy, chance),
        kappa_low=formulas.kappa(low, chance),
        kappa_high=formulas.kappa(high, chance),
    )


def _side_by_side(a: pl.DataFrame, b: pl.DataFrame) -> pl.DataFrame:
    """Give the rows of b that a has too, with both gradings in place of b's."""
    rows = make_room(drop_from(b, "grade"), FLIPS).with_columns(_grading(b, "after"))
    rows = rows.join(_grading(a, "before"), on=ROW_KEY, maintain_order="left")
    if rows.is_empty() and (a.height or b.height):
        raise QakitError("flips found no run, task_id and sample that both frames have. Grade the same runs twice.")
    if changed := rows["_answer_before"].ne_missing(rows["_answer_after"]).sum():
        raise QakitError(
            f"flips needs two gradings of the same answers, but {changed} differ. To compare two runs, call compare."
        )
    if rows.height < max(a.height, b.height):
        warn(f"flips left out rows: {a.height - rows.height} only in a, {b.height - rows.height} only in b.")
    return rows.select(pl.exclude("_answer_before", "_answer_after", *FLIPS.columns), *FLIPS.columns)


def _grading(graded: pl.DataFrame, when: str) -> pl.DataFrame:
    return score_columns(graded, ROW_KEY, ["answer", *FLIPPED]).select(
        *ROW_KEY, pl.col("answer").alias(f"_answer_{when}"), pl.col(FLIPPED).name.suffix(f"_{when}")
    )


def _with_gain(rows: pl.DataFrame, label: str) -> pl.DataFrame:
    agreed_before = (pl.col("correct_before") == pl.col(label)).cast(pl.Int8)
    agrees_now = (pl.col("correct_after") == pl.col(label)).cast(pl.Int8)
    step = agrees_now - agreed_before
    warn_of_pooling(rows, [], "The gain of flips", ONE_STEP)
    groups, scored = grouped(rows, [])
    gain = table(groups, paired(scored, step)).row(0, named=True)
    return make_room(rows, FLIP_GAINS).with_columns(
        change=pl.when(step > 0).then(pl.lit("fixed")).when(step < 0).then(pl.lit("broken")),
        gain=pl.lit(gain["difference"], pl.Float64),
        gain_low=pl.lit(gain["low"], pl.Float64),
        gain_high=pl.lit(gain["high"], pl.Float64),
        p_value=pl.lit(gain["p_value"], pl.Float64),
    )


def _prediction_powered(rows: pl.DataFrame) -> pl.DataFrame:
    """Give the PPI++ estimate: weight * mean(verdict) over all rows + mean(label - weight * verdict) over labelled."""
    from qakit.analysis import formulas

    verdict, label, weight = pl.col("verdict"), pl.col("label"), pl.col("weight")
    n, labelled = pl.col("n"), pl.col("labelled")
    # How much an acceptance raises the chance of a true label is the weight with the least variance.
    slope = _LABEL.filter(_CORRECT).mean() - _LABEL.filter(~_CORRECT).mean()
    fitted = rows.select(
        GROUP,
        UNIT,
        verdict=_CORRECT.cast(pl.Float64),
        label=_LABEL.cast(pl.Float64),
        weight=slope.fill_null(0.0).clip(0, 1).over(GROUP),
        n=pl.len().over(GROUP).cast(pl.Float64),
        labelled=_LABEL.count().over(GROUP).cast(pl.Float64),
    ).filter(labelled > 0)

    residual = label - weight * verdict
    estimate = weight * verdict.mean() + residual.mean()
    # A row's part in the estimate's error. Summed within units and squared, these give the clustered variance.
    influence = weight * (verdict - verdict.mean()) / n + ((residual - residual.mean()) / labelled).fill_null(0.0)
    of_group = pl.first("accuracy", "weight", "n", "labelled")
    sums = (
        fitted.with_columns(accuracy=estimate.over(GROUP).clip(0, 1), influence=influence.over(GROUP))
        .group_by(GROUP, UNIT)
        .agg(of_group, pl.sum("influence"), has_label=label.count() > 0)
        .group_by(GROUP)
        .agg(of_group, units=pl.sum("has_label"), variance=(pl.col("influence") ** 2).sum())
        .join(effective_sizes(rows, _LABEL), on=GROUP)
    )
    accuracy, *others = arrays(sums, "accuracy", "variance", "weight", "n", "labelled", "units", "size")
    low, high = formulas.clopper_pearson(accuracy, formulas.prediction_powered_size(accuracy, *others))
    return with_figures(sums.select(GROUP, "accuracy"), low=low, high=high)
