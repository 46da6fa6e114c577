"""`corrected_accuracy`: a grader's score, corrected by labels on a random draw of its rows."""

import polars as pl

from qakit.errors import QakitError, warn
from qakit.labels.measures import LABEL, SAID, TAKEN, counts, labelled_groups, ties
from qakit.labels.queues import NOT_RANDOM
from qakit.schema import require_frame, step_key
from qakit.scores.intervals import (
    GROUP,
    UNIT,
    By,
    arrays,
    effective_sizes,
    key_columns,
    rates,
    table,
    with_figures,
)
from qakit.scores.undecided import UNDECIDED, Scale, bounded, undecided

_FALSE_REFUSALS = 0.003  # the share of random draws that may be taken for biased ones
_DRAW = 'Label each run\'s rows in explore(frame, queue="random"), with no filter but Run.'


def corrected_accuracy(graded: pl.DataFrame, label: str = "label", *, by: By = None) -> pl.DataFrame:
    """Return each run's accuracy as the labellers would have found it, from labels on a random draw of its rows.

    Reads `correct`, the labels and `label_queue`, and uses prediction-powered inference. Labels from the informative
    queue, or drawn from another run, are left out, and so are ties between people. A group whose other labels are
    plainly no random draw gets null, and if no group is left that is an error.

    Returns `run`, a training run's `step`, the `by` columns, `n`, `unlabelled`, `ungraded`, `compared` (the labels
    used), `accuracy`, `low`, `high` (95%), and its two ingredients, each with `_low` and `_high`: `judged` (the
    grader's own score) and `labels` (the labels alone). `informative_labels` counts the labels left out.

    >>> qa.corrected_accuracy(qa.with_labels(graded, "labels.csv"))
    """
    stages = [*{"run"}.intersection(require_frame(graded, "corrected_accuracy").columns), *step_key(graded)]
    keys = list(dict.fromkeys([*stages, *key_columns(graded, by, "corrected_accuracy", TAKEN)]))
    groups, rows = labelled_groups(graded, label, keys, "corrected_accuracy")
    is_picked = pl.lit(False)
    if label == "label" and "label_queue" in graded.columns:  # the queue says nothing about other columns of labels
        is_picked = pl.col("label_queue").cast(pl.String).is_in(NOT_RANDOM).fill_null(False)
    marks = graded.with_columns(undecided(graded).alias(UNDECIDED), _picked=is_picked).select(UNDECIDED, "_picked")
    rows = rows.with_columns(*marks, ties(graded, label)).hstack(_traits(graded, rows))
    # Where every row has a label, it does not matter how they were chosen.
    was_seen, picked = LABEL.is_not_null() | pl.col("_tied"), pl.col("_picked")
    rows = rows.with_columns(picked & ~was_seen.all().over(GROUP))
    left_out = rows.group_by(GROUP).agg(informative_labels=(picked & LABEL.is_not_null()).sum())
    rows = rows.with_columns(_label=pl.when(~picked).then(LABEL), _drawn=was_seen & ~picked)

    scored = rows.filter(SAID.is_not_null() | pl.col(UNDECIDED))  # an outage says nothing about being right
    biased = _biased_draws(scored)
    drawn = scored.join(biased, on=GROUP, how="anti")
    sizes = counts(rows).update(scored.group_by(GROUP).agg(compared=LABEL.count()), on=GROUP)
    judged = bounded(rates, scored, SAID, "judged", None, Scale())
    result = table(groups, sizes, _prediction_powered(drawn), judged, rates(drawn, LABEL, "labels"), left_out)
    _report(result, biased)
    return result


def _report(result: pl.DataFrame, biased: pl.DataFrame) -> None:
    left_out, lacking = int(result["informative_labels"].sum()), result["accuracy"].null_count()
    reason = "no graded row has a label"
    if left_out:
        total = left_out + int((result["n"] - result["unlabelled"]).sum())
        reason = f"it leaves out {left_out:,} of {total:,} labels, which are from the informative queue or another run"
    if biased.height:
        reason = f"the labelled rows are no random draw, since they differ from the rest in {biased['trait'][0]}"
    if result.height and lacking == result.height:
        raise QakitError(f"corrected_accuracy has no result: {reason}. {_DRAW}")
    if lacking:
        warn(f"corrected_accuracy is null for {lacking} of {result.height} groups: {reason}. {_DRAW}")
    elif left_out:
        warn(f"corrected_accuracy uses only a random draw, so {reason}.")


def _traits(graded: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Return what a random draw does not depend on. Each column's name completes "they differ in"."""
    traits = {"their verdicts": rows["_said"]}
    if "domain" in graded.columns and not graded.schema["domain"].is_nested():
        traits["their domains"] = graded["domain"]
    if {"task_id", "answer"} <= set(graded.columns):
        # A label marks its answer in every run, so a draw from one run reaches only the shared answers of another.
        answers = graded.select("task_id", "answer").with_columns(rows[GROUP])
        is_shared = (pl.col(GROUP).min() < pl.col(GROUP).max()).over("task_id", "answer")
        traits["how often another run gave their answer"] = answers.select(is_shared).to_series()
    return pl.DataFrame(traits).select(_traits=pl.struct(pl.all().cast(pl.String).fill_null("")))


def _biased_draws(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each GROUP in which having a label goes with a `trait`, by a score test for each of the trait's values.

    The variance is the larger of that for a draw of rows and that for a draw of whole tasks.
    """
    from scipy import special

    has_label = pl.col("_drawn").cast(pl.Float64)  # a tie was drawn too, and ties may well go with the verdict
    cases = rows.select(GROUP, UNIT, "_traits", drawn=has_label - has_label.mean().over(GROUP))
    drawn, of_unit, with_value = pl.col("drawn"), pl.col("of_unit"), pl.col("with_value")
    cases = cases.with_columns(of_unit=drawn.sum().over(GROUP, UNIT))
    groups = cases.group_by(GROUP).agg(n=pl.len(), spread=(drawn**2).sum(), of_units=(drawn * of_unit).sum())
    # A unit's score is its sum of `drawn` on the rows that have the value, less the value's share of its whole sum.
    # With the square of that multiplied out, a value needs only its own rows.
    sums = [
        cases.with_columns(value=pl.col("_traits").struct[trait.name])
        .with_columns(with_value=drawn.sum().over(GROUP, UNIT, "value"))
        .group_by(GROUP, "value")
        .agg(having=pl.len(), score=drawn.sum(), own=(drawn * with_value).sum(), mixed=(drawn * of_unit).sum())
        .with_columns(trait=pl.lit(trait.name))
        for trait in cases["_traits"].struct.unnest()
    ]
    share, score = pl.col("having") / pl.col("n"), pl.col("score")
    tests = pl.concat(sums).join(groups, on=GROUP)
    tests = tests.with_columns(
        variance=pl.col("spread") * share * (1 - share),
        squares=pl.col("own") - 2 * share * pl.col("mixed") + share**2 * pl.col("of_units"),
    )
    tests = tests.filter(pl.col("variance") > 0).with_columns(
        z=score.abs() / pl.max_horizontal("variance", "squares").sqrt(), count=pl.len().over(GROUP)
    )
    z, count = arrays(tests, "z", "count")
    biased = tests.filter(pl.Series(2 * special.ndtr(-z) * count < _FALSE_REFUSALS))
    return biased.sort("z", "trait", descending=True).unique(GROUP, keep="first", maintain_order=True)


def _prediction_powered(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the PPI++ estimate: weight * mean(verdict) over all + mean(label - weight * verdict) over labelled."""
    from qakit.scores import formulas

    verdict, label, weight = pl.col("verdict"), pl.col("label"), pl.col("weight")
    n, labelled = pl.col("n"), pl.col("labelled")
    # An undecided row counts as half accepted. Any fixed value would do, since the labels correct it.
    accepted = SAID.cast(pl.Float64).fill_null(0.5)
    # How much an acceptance raises the chance of a true label is the weight with the least variance. It also
    # corrects within accepted and rejected rows. Labels that all share one verdict give no slope, and the weight is 1.
    seen = accepted.filter(LABEL.is_not_null())
    slope = ((seen - seen.mean()) * LABEL.drop_nulls()).sum() / ((seen - seen.mean()) ** 2).sum()
    fitted = rows.select(
        GROUP,
        UNIT,
        verdict=accepted,
        label=LABEL.cast(pl.Float64),
        weight=slope.fill_nan(1.0).clip(0, 1).over(GROUP),
        n=pl.len().over(GROUP).cast(pl.Float64),
        labelled=LABEL.count().over(GROUP).cast(pl.Float64),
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
        .join(effective_sizes(rows, LABEL), on=GROUP)
    )
    accuracy, *others = arrays(sums, "accuracy", "variance", "weight", "n", "labelled", "units", "size")
    low, high = formulas.clopper_pearson(accuracy, formulas.prediction_powered_size(accuracy, *others))
    return with_figures(sums.select(GROUP, "accuracy"), low=low, high=high)
