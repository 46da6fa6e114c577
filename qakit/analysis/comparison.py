"""Whether one run is better than another."""

import polars as pl

from qakit.analysis.intervals import GROUP, UNIT, By, exact_bounds, grouped, key_columns, special, t_quantile, table
from qakit.analysis.scores import require_graded, score_columns
from qakit.errors import QakitError, warn

_COUNTS = ("n", "better", "worse", "only_a", "only_b", "ungraded")
_FIGURES = ("accuracy_a", "accuracy_b", "difference", "low", "high", "p_value", "p_unadjusted")
_BY_TASK = "Group by something that describes the task, such as domain."


def compare(a: pl.DataFrame, b: pl.DataFrame, by: By = None) -> pl.DataFrame:
    """Return how much more accurate run b is than run a, paired by task: overall, or for each group of `by`.

    Reads the columns added by `grade`; each frame holds one run. Returns the `by` columns, `run_a`, `run_b`, `n`
    (tasks graded in both), `accuracy_a`, `accuracy_b`, `difference` (b minus a), `low`, `high` (95%, for each group
    by itself), `p_value` (corrected for the number of groups), `p_unadjusted`, `better` and `worse` (tasks on which
    b is), and the tasks left out: `only_a`, `only_b` and `ungraded` (in both runs, but not graded in both).

    >>> qa.compare(before, after, by="domain")
    """
    keys = key_columns(a, by, "compare", (*_COUNTS, *_FIGURES, "run_a", "run_b"))
    if {"run", "correct"}.intersection(keys):
        raise QakitError(f"compare pairs tasks, so it cannot group by run or correct. {_BY_TASK}")
    key_columns(b, by, "compare")
    first, second = _task_scores(a, keys, "a"), _task_scores(b, keys, "b")
    shared = dict.fromkeys(["task_id", "cluster", *keys])
    # A task stays one pair even if the two frames file it under different groups: a's is used.
    tasks = pl.concat([first, second], how="diagonal_relaxed").group_by("task_id", maintain_order=True)
    pairs = tasks.agg(pl.col(list(shared)[1:]).first(), pl.col("_a", "_b", "_in_a", "_in_b").max())
    if not (pairs["_in_a"] & pairs["_in_b"]).any():
        raise QakitError("compare found no task_id that both runs have. Run both on the same tasks.")
    groups, rows = grouped(pairs, keys)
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
    result = table(groups, counts, paired(rows, change)).with_columns(
        run_a=pl.lit(a["run"][0]), run_b=pl.lit(b["run"][0]), p_unadjusted="p_value"
    )
    only_a, only_b, ungraded = result.select("only_a", "only_b", "ungraded").sum().row(0)
    if only_a or only_b or ungraded:
        warn(f"compare left out tasks: {only_a} only in a, {only_b} only in b, {ungraded} not graded in both.")
    result = result.with_columns(p_value=_holm(result["p_value"]))
    return result.select(*keys, "run_a", "run_b", "n", *_FIGURES, *_COUNTS[1:])


def paired(rows: pl.DataFrame, change: pl.Expr) -> pl.DataFrame:
    """Give each GROUP's mean of a change from -1 to 1, nulls aside: `difference`, `low`, `high` and `p_value`."""
    total, count, n, units, moved, size = (pl.col(name) for name in ("total", "count", "n", "units", "moved", "size"))
    sums = (
        rows.select(GROUP, UNIT, change=change.cast(pl.Float64))
        .drop_nulls("change")
        .group_by(GROUP, UNIT)
        .agg(total=pl.col("change").sum(), count=pl.len().cast(pl.Float64))
        .group_by(GROUP)
        .agg(
            difference=total.sum() / count.sum(),
            n=count.sum(),
            units=pl.len().cast(pl.Float64),
            spread=((total - count * total.sum() / count.sum()) ** 2).sum(),
            moved=total.abs().sum(),
            gained=(total.clip(0).sum() / total.abs().sum()).fill_nan(0.5),
            size=(total.abs().sum() ** 2 / (total**2).sum()).fill_nan(0.0),
        )
    )
    # A sign test in which a unit counts by how far it moved. With one row for each unit it is McNemar's exact test.
    fewer = size * pl.min_horizontal("gained", 1 - pl.col("gained"))
    p_value = pl.when(moved > 0).then(2 * special("betainc", size - fewer, fewer + 1, 0.5)).otherwise(1.0)
    # Bonett and Price's imagined gain and loss keep the interval open when nothing changed.
    centre = pl.col("difference") * n / (n + 2)
    reach = t_quantile(units) * (pl.col("spread") * units / (units - 1) + 2 * n / units).sqrt() / (n + 2)
    reach = pl.when(units > 1).then(reach).otherwise(2.0)
    # Taking in the test's own interval means that this one never excludes 0 unless the test does.
    least, most = ((2 * bound - 1) * moved / n for bound in exact_bounds(pl.col("gained"), size))
    return sums.select(
        GROUP,
        "difference",
        low=pl.min_horizontal(centre - reach, least).clip(-1, 1),
        high=pl.max_horizontal(centre + reach, most).clip(-1, 1),
        p_value=p_value.clip(0, 1),
    )


def _task_scores(frame: pl.DataFrame, keys: list[str], side: str) -> pl.DataFrame:
    require_graded(frame, "compare")
    runs = frame["run"].unique(maintain_order=True).to_list()
    if len(runs) != 1:
        fix = f'Pass frame.filter(pl.col("run") == {runs[0]!r}).' if runs else "Check the filter that made it."
        raise QakitError(f"compare needs one run in each frame, and {side} has {len(runs)}. {fix}")
    shared = list(dict.fromkeys(["task_id", "cluster", *keys]))
    scores = (
        score_columns(frame, keys).group_by(shared, maintain_order=True).agg(pl.col("correct").mean().alias(f"_{side}"))
    )
    if scores["task_id"].n_unique() < scores.height:
        raise QakitError(
            f"compare pairs tasks, but {', '.join(keys) or 'cluster'} differs between the samples of one task. "
            + _BY_TASK
        )
    return scores.with_columns(pl.lit(True).alias(f"_in_{side}"))


def _holm(p_values: pl.Series) -> pl.Expr:
    """Correct p-values for their number, by Holm's method."""
    p = pl.lit(p_values)
    stepped = (p.sort(nulls_last=True) * (p.count() - pl.int_range(p.len()))).cum_max().clip(0, 1)
    return stepped.gather(p.arg_sort(nulls_last=True).arg_sort())
