"""The share of all wrong rows that each cause accounts for, estimated from the rows that `diagnose` read."""

from collections.abc import Sequence

import polars as pl

from qakit.scores.intervals import GROUP, grouped, rates, table


def cause_shares(diagnosed: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return a row for each group and cause: the keys, `_cause`, `_n` (the group's rows), `_share`, `_low` and `_high`.

    A share is a weighted mean. Its interval is Korn and Graubard's with weighted counts, so the design effect covers
    unequal weights as well as the samples of one task.
    """
    sources = [name for name in ("cluster", "task_id") if name in diagnosed.columns and name not in keys]
    rows = diagnosed.drop_nulls(["cause", "cause_weight"]).select(*keys, *sources, _own="cause", _weight="cause_weight")
    pairs = rows.join(rows.select(_cause=pl.col("_own").unique()), how="cross")
    groups, pairs = grouped(pairs, [*keys, "_cause"])
    weight = pl.col("_weight") / pl.mean("_weight").over(GROUP)
    shares = rates(pairs, pl.col("_own") == pl.col("_cause"), "_share", prefix="_", weight=weight)
    return table(groups, pairs.group_by(GROUP).agg(_n=pl.len()), shares)
