"""Whether one run is better than another."""

import polars as pl

from qakit.errors import QakitError, warn
from qakit.scores.intervals import (
    GROUP,
    VALUE,
    By,
    Value,
    arrays,
    grouped,
    is_rate,
    key_columns,
    table,
    unit_sample,
    unit_sums,
    value_name,
    with_figures,
)
from qakit.scores.summary import valued_rows

_COUNTS = ("better", "worse", "only_a", "only_b", "ungraded")
_FIGURES = ("accuracy_a", "accuracy_b", "difference", "low", "high", "p_value", "p_unadjusted")
_ADDED = ("detectable", "value_name")
_BY_TASK = "Group by something that describes the task, such as domain."


def compare(a: pl.DataFrame, b: pl.DataFrame, by: By = None, *, value: Value = "correct") -> pl.DataFrame:
    """Return how much more accurate run b is than run a, paired by task: overall, or for each group of `by`.

    Reads the columns added by `grade`; each frame holds one run. Returns the `by` columns, `run_a`, `run_b`, `n`
    (tasks graded in both), `accuracy_a`, `accuracy_b`, `difference` (b minus a), `low`, `high` (95%, for each group
    by itself), `p_value` (corrected for the number of groups), `p_unadjusted`, `better` and `worse` (tasks on which
    b is), and the tasks left out: `only_a`, `only_b` and `ungraded` (in both runs, but not graded in both).
    `detectable` is the smallest true difference that these tasks would find four times in five.

    `value` is another column or an expression to compare, and then the frames need not be graded. The columns are the
    same: `accuracy_a` and `accuracy_b` hold its means, `better` counts where b is higher, and `value_name` names it.

    >>> qa.compare(before, after, by="domain")
    >>> qa.compare(before, after, value="output_tokens")
    """
    from qakit.scores import formulas

    keys = key_columns(a, by, "compare", ("n", *_COUNTS, *_FIGURES, *_ADDED, "run_a", "run_b"))
    if {"run", "correct"}.intersection(keys):
        raise QakitError(f"compare pairs tasks, so it cannot group by run or correct. {_BY_TASK}")
    key_columns(b, by, "compare")
    rows_a, rows_b = (valued_rows(frame, ["run", *keys], value, "compare") for frame in (a, b))
    of_rates = all(rows.select(is_rate(pl.col(VALUE))).item() for rows in (rows_a, rows_b))
    groups, rows = grouped(_pairs(rows_a, rows_b, keys), keys)
    change = pl.col("_b") - pl.col("_a")
    counts = rows.group_by(GROUP).agg(
        n=change.count(),
        accuracy_a=pl.col("_a").filter(change.is_not_null()).mean(),
        accuracy_b=pl.col("_b").filter(change.is_not_null()).mean(),
        better=(change > 0).sum(),
        worse=(change < 0).sum(),
        only_a=pl.col("_in_b").is_null().sum(),
        only_b=pl.col("_in_a").is_null().sum(),
        ungraded=(pl.col("_in_a") & pl.col("_in_b") & change.is_null()).sum(),
    )
    result = table(groups, counts, differences(rows, of_rates)).with_columns(
        run_a=pl.lit(a["run"][0]),
        run_b=pl.lit(b["run"][0]),
        p_unadjusted="p_value",
        value_name=pl.lit(value_name(value)),
    )
    only_a, only_b, ungraded = result.select("only_a", "only_b", "ungraded").sum().row(0)
    if only_a or only_b or ungraded:
        lack = "not graded" if value_name(value) == "correct" else "without a value"
        warn(f"compare left out tasks: {only_a} only in a, {only_b} only in b, {ungraded} {lack} in both.")
    result = with_figures(result, p_value=formulas.holm(*arrays(result, "p_unadjusted")))
    return result.select(*keys, "run_a", "run_b", "n", *_FIGURES, *_COUNTS, *_ADDED)


def differences(rows: pl.DataFrame, of_rates: bool) -> pl.DataFrame:
    """Return each GROUP's mean of `_b` minus `_a`: `difference`, `low`, `high`, `p_value` and `detectable`."""
    a, b = pl.col("_a"), pl.col("_b")
    if of_rates:
        return paired(rows, b - a)
    from qakit.scores import mean_formulas  # only here, since scipy.stats is slow to import

    rows = rows.drop_nulls(["_a", "_b"])
    values = rows.group_by(GROUP).agg(
        least_value=pl.min_horizontal(a.min(), b.min()),
        most_value=pl.max_horizontal(a.max(), b.max()),
        deviation=(a.std(ddof=0) + b.std(ddof=0)) / 2,
        unchanged=(a == b).mean(),
    )
    sums, changes = unit_sample(rows, b - a, values)
    reach = mean_formulas.possible_change(*arrays(sums, "least_value", "most_value", "deviation", "unchanged"))
    low, high, p_value, detectable = mean_formulas.mean_change(changes, reach)
    sums = sums.select(GROUP, difference="mean")
    return with_figures(sums, low=low, high=high, p_value=p_value, detectable=detectable)


def paired(rows: pl.DataFrame, change: pl.Expr) -> pl.DataFrame:
    """Return each GROUP's mean of a change from -1 to 1, nulls aside, with the columns of `differences`."""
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
    low, high = formulas.paired_interval(*arrays(sums, "mean", "n", "units", "spread", "moved", "gained", "size"))
    p_value = formulas.sign_test(*arrays(sums, "gained", "size"))
    detectable = formulas.detectable(*arrays(sums, "n", "units", "spread", "moved", "size"))
    sums = sums.select(GROUP, difference="mean")
    return with_figures(sums, low=low, high=high, p_value=p_value, detectable=detectable)


def _pairs(a: pl.DataFrame, b: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return each task's score in the two runs (`_a`, `_b`), and whether they have it at all (`_in_a`, `_in_b`)."""
    both = pl.concat([_task_scores(a, keys, "a"), _task_scores(b, keys, "b")], how="diagonal_relaxed")
    about_task = [name for name in dict.fromkeys(["cluster", *keys]) if name != "task_id"]
    # A task stays one pair even if the two frames file it under different groups: a's is used.
    pairs = both.group_by("task_id", maintain_order=True).agg(
        pl.col(about_task).first(), pl.col("_a", "_b", "_in_a", "_in_b").max()
    )
    if not (pairs["_in_a"] & pairs["_in_b"]).any():
        raise QakitError("compare found no task_id that both runs have. Run both on the same tasks.")
    return pairs


def _task_scores(frame: pl.DataFrame, keys: list[str], side: str) -> pl.DataFrame:
    runs = frame["run"].unique(maintain_order=True).to_list()
    if len(runs) != 1:
        fix = f'Pass frame.filter(pl.col("run") == {runs[0]!r}).' if runs else "Check the filter that made it."
        raise QakitError(f"compare needs one run in each frame, and {side} has {len(runs)}. {fix}")
    scores = task_means(frame, keys, "compare").drop("run").rename({VALUE: f"_{side}"})
    return scores.with_columns(pl.lit(True).alias(f"_in_{side}"))


def task_means(rows: pl.DataFrame, keys: list[str], caller: str) -> pl.DataFrame:
    """Return each run's mean VALUE on each task, with the task's `cluster` and keys."""
    shared = list(dict.fromkeys(["run", "task_id", "cluster", *keys]))
    scores = rows.group_by(shared, maintain_order=True).agg(pl.col(VALUE).mean())
    if scores.select("run", "task_id").n_unique() < scores.height:
        raise QakitError(
            f"{caller} pairs tasks, but {', '.join(keys) or 'cluster'} differs between the samples of one task. "
            + _BY_TASK
        )
    return scores
