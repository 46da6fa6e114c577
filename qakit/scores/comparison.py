"""Whether one run is better than another."""

import polars as pl

from qakit.errors import warn
from qakit.scores.intervals import (
    GROUP,
    VALUE,
    By,
    Value,
    arrays,
    grouped,
    key_columns,
    table,
    unit_sample,
    unit_sums,
    value_name,
    with_figures,
)
from qakit.scores.pairing import HIGH, IS_PAIRED, LOW, task_means, task_pairs, two_runs
from qakit.scores.undecided import UNDECIDED, Scale, mostly_decided, warn_of_ranges

_COUNTS = ("better", "worse", "only_a", "only_b", "ungraded", "undecided")
_FIGURES = ("accuracy_a", "accuracy_b", "difference", "low", "high", "p_value", "p_unadjusted")
_ADDED = ("detectable", "value_name")


def compare(a: pl.DataFrame, b: pl.DataFrame, by: By = None, *, value: Value = "correct") -> pl.DataFrame:
    """Return how much more accurate run b is than run a, paired by task: overall, or for each group of `by`.

    Reads the columns added by `grade`; each frame holds one run. Returns the `by` columns, `run_a`, `run_b`, `n`
    (tasks graded in both), `accuracy_a`, `accuracy_b`, `difference` (b minus a), `low`, `high` (95%, for each group
    by itself), `p_value` (corrected for the number of groups), `p_unadjusted`, `better` and `worse` (tasks on which
    b is), and the tasks left out: `only_a`, `only_b` and `ungraded` (in both runs, but not graded in both).
    `detectable` is the smallest true difference that these tasks would find four times in five.

    `undecided` counts the tasks with an undecided row, as in `summarize`. The interval and the test hold whether those
    rows are right or wrong, and `difference` is null where they are over a tenth of a run's. Training runs are compared
    at their last shared `step`, unless `by` names it. Runs that had different graders are refused.

    `value` is another column or an expression to compare, and then the frames need not be graded. The columns are the
    same: `accuracy_a` and `accuracy_b` hold its means, `better` counts where b is higher, and `value_name` names it.

    >>> qa.compare(before, after, by="domain")
    >>> qa.compare(before, after, value="output_tokens")
    """
    from qakit.scores import formulas

    keys = key_columns(a, by, "compare", ("n", *_COUNTS, *_FIGURES, *_ADDED, "run_a", "run_b"))
    key_columns(b, by, "compare")
    both, keys = two_runs(a, b, keys, value, "compare")
    tasks, scale = task_means(both, keys, "compare")
    groups, pairs = grouped(task_pairs(tasks, keys, "compare"), keys)
    result = table(groups, gaps(pairs, value, "compare"), differences_either_way(pairs, scale)).with_columns(
        run_a=pl.lit(a["run"][0]),
        run_b=pl.lit(b["run"][0]),
        detectable=pl.when(pl.col("difference").is_not_null()).then("detectable"),
        p_unadjusted="p_value",
        value_name=pl.lit(value_name(value)),
    )
    warn_of_ranges(result, "difference", [a, b])
    result = with_figures(result, p_value=formulas.holm(*arrays(result, "p_unadjusted")))
    return result.select(*keys, "run_a", "run_b", "n", *_FIGURES, *_COUNTS, *_ADDED)


def gaps(pairs: pl.DataFrame, value: Value, caller: str) -> pl.DataFrame:
    """Return each GROUP's two means, their `difference` and the counts of tasks. Warn of the tasks left out."""
    change = pl.col(f"{VALUE}_b") - pl.col(f"{VALUE}_a")
    in_a, in_b = (pl.col(f"{UNDECIDED}_{side}").is_not_null() for side in "ab")

    def mean(side: str) -> pl.Expr:
        is_known = mostly_decided(pl.col(f"{UNDECIDED}_{side}").filter(IS_PAIRED).mean())
        return pl.when(is_known).then(pl.col(f"{VALUE}_{side}").filter(IS_PAIRED).mean())

    counts = pairs.group_by(GROUP).agg(
        n=change.count(),
        accuracy_a=mean("a"),
        accuracy_b=mean("b"),
        better=(pl.col(f"{LOW}_b") > pl.col(f"{HIGH}_a")).sum(),
        worse=(pl.col(f"{HIGH}_b") < pl.col(f"{LOW}_a")).sum(),
        only_a=(~in_b).sum(),
        only_b=(~in_a).sum(),
        ungraded=(in_a & in_b & change.is_null()).sum(),
        undecided=(IS_PAIRED & (pl.col(f"{UNDECIDED}_a") + pl.col(f"{UNDECIDED}_b") > 0)).sum(),
        _left_out=(in_a & in_b & ~IS_PAIRED).sum(),
    )
    only_a, only_b, ungraded = counts.select("only_a", "only_b", "_left_out").sum().row(0)
    if only_a or only_b or ungraded:
        lack = "not graded" if value_name(value) == "correct" else "without a value"
        warn(f"{caller} left out tasks: {only_a} only in a, {only_b} only in b, {ungraded} {lack} in both.")
    return counts.with_columns(difference=pl.col("accuracy_b") - pl.col("accuracy_a"))


def differences_either_way(pairs: pl.DataFrame, scale: Scale) -> pl.DataFrame:
    """Return each GROUP's `low`, `high`, `p_value`, `detectable` and `b_leads`, whatever the undecided rows are worth.

    `pairs` have LOW and HIGH with the suffixes `_a` and `_b`.
    """
    worst = best = differences(pairs.with_columns(_a=f"{HIGH}_a", _b=f"{LOW}_b"), scale.is_rate)
    if not all(pairs[f"{LOW}_{side}"].equals(pairs[f"{HIGH}_{side}"]) for side in "ab"):
        best = differences(pairs.with_columns(_a=f"{LOW}_a", _b=f"{HIGH}_b"), scale.is_rate)
    return either_way(worst, best, scale.span)


def either_way(worst: pl.DataFrame, best: pl.DataFrame, span: float = 1.0) -> pl.DataFrame:
    """Combine the `differences` at worst and at best for b into figures that hold in both cases."""
    at_worst, at_best = pl.col("difference"), pl.col("difference_best")
    return worst.join(best, on=GROUP, suffix="_best").select(
        GROUP,
        low=pl.col("low") * span,
        high=pl.col("high_best") * span,
        p_value=pl.when(at_worst > 0).then("p_value").when(at_best < 0).then("p_value_best").otherwise(1.0),
        detectable=(pl.max_horizontal("detectable", "detectable_best") + at_best - at_worst) * span,
        b_leads=at_worst > 0,
    )


def differences(rows: pl.DataFrame, of_rates: bool) -> pl.DataFrame:
    """Return each GROUP's mean of `_b` minus `_a`: `difference`, `low`, `high`, `p_value` and `detectable`."""
    a, b = pl.col("_a"), pl.col("_b")
    if of_rates:
        return paired(rows, b - a)
    from qakit.scores import mean_formulas  # only here, since scipy.stats is slow to import

    rows = rows.drop_nulls(["_a", "_b"])
    values = rows.group_by(GROUP).agg(
        span=pl.max_horizontal(a.max(), b.max()) - pl.min_horizontal(a.min(), b.min()),
        deviation=(a.std(ddof=0) + b.std(ddof=0)) / 2,
        tied=pl.max_horizontal((a == b).sum(), pl.min_horizontal(a.unique_counts().max(), b.unique_counts().max()))
        / pl.len(),
    )
    sums, changes = unit_sample(rows, b - a, values)
    reach = mean_formulas.possible_change(*arrays(sums, "span", "deviation", "tied"))
    low, high, p_value, detectable = mean_formulas.mean_change(changes, reach)
    sums = sums.select(GROUP, difference="mean")
    return with_figures(sums, low=low, high=high, p_value=p_value, detectable=detectable)


def paired(rows: pl.DataFrame, change: pl.Expr, *, weighted: bool = False) -> pl.DataFrame:
    """Return each GROUP's mean of a change from -1 to 1, nulls aside, with the columns of `differences`.

    If changes are `weighted`, one that was not sampled may be as large as 1, so many small ones count as few.
    """
    from qakit.scores import formulas

    total = pl.col("total")
    moved = total.abs().sum()
    sums = unit_sums(
        rows,
        change,
        moved=moved,
        gained=(total.clip(lower_bound=0).sum() / moved).fill_nan(0.5),
        # A unit counts by how far it moved, so this is Kish's effective sample size.
        size=(moved**2 / (total**2).sum()).fill_nan(0.0),
    )
    if weighted:
        sums = sums.with_columns(size=pl.min_horizontal("size", "moved"))
    low, high = formulas.paired_interval(*arrays(sums, "mean", "n", "units", "spread", "moved", "gained", "size"))
    p_value = formulas.sign_test(*arrays(sums, "gained", "size"))
    detectable = formulas.detectable(*arrays(sums, "n", "units", "spread", "moved", "size"))
    sums = sums.select(GROUP, difference="mean")
    return with_figures(sums, low=low, high=high, p_value=p_value, detectable=detectable)
