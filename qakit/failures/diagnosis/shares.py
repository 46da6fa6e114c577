"""The share of all wrong rows that each cause accounts for, estimated from the rows that `diagnose` read."""

from collections.abc import Sequence

import polars as pl

from qakit.scores.intervals import GROUP, UNIT, arrays, grouped, table, with_figures


def cause_shares(diagnosed: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Give a row for each group and cause: the keys, `_cause`, `_n` (the group's rows), `_share`, `_low` and `_high`.

    A share is a weighted mean. Its interval is Korn and Graubard's with weighted counts, so the design effect covers
    unequal weights as well as the samples of one task.
    """
    from qakit.scores import formulas

    sources = [name for name in ("cluster", "task_id") if name in diagnosed.columns and name not in keys]
    rows = diagnosed.drop_nulls(["cause", "cause_weight"])
    groups, rows = grouped(rows.select(*keys, *sources, _own="cause", _weight="cause_weight"), keys)
    weight = pl.col("_weight")
    rows = rows.with_columns(weight / weight.mean().over(GROUP))
    pairs = rows.join(rows.select(_cause=pl.col("_own").unique().sort()), how="cross")
    has_cause = pl.col("_own") == pl.col("_cause")
    units = pairs.group_by(GROUP, "_cause", UNIT).agg(total=(weight * has_cause).sum(), count=weight.sum(), n=pl.len())

    total, count = pl.col("total"), pl.col("count")
    share = total.sum() / count.sum()
    sums = units.group_by(GROUP, "_cause").agg(
        _n=pl.sum("n"),
        _share=share.clip(0, 1),
        units=pl.len(),
        spread=((total - count * share) ** 2).sum(),
        unit_size=(count**2).sum() / count.sum(),
    )
    size = formulas.effective_size(*arrays(sums, "_share", "_n", "units", "spread", "unit_size"))
    low, high = formulas.clopper_pearson(sums["_share"].to_numpy(), size)
    return table(groups, with_figures(sums.select(GROUP, "_cause", "_n", "_share"), _low=low, _high=high))
