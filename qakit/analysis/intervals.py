"""Groups of rows, and 95% intervals that respect repeated samples and shared sources.

Rows are summed up in polars, and the sums go to a function in `formulas`. That module is imported where it is used,
because numpy and scipy would slow the start of every command.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from qakit.errors import QakitError
from qakit.schema import require

By = str | Sequence[str] | None
GROUP, UNIT = "_group", "_unit"


def key_columns(frame: pl.DataFrame, by: By, caller: str, taken: Iterable[str] = ()) -> list[str]:
    """Read a `by` argument. `taken` are the names that the result needs for itself."""
    names = list(by) if isinstance(by, list | tuple) else [by]
    keys = list(dict.fromkeys(name for name in names if isinstance(name, str)))
    if by is not None and not all(isinstance(name, str) for name in names):
        raise QakitError(f"{caller} takes a column's name or a list of names as by=, not {by!r}.")
    require(frame, keys, caller)
    if clashes := sorted(set(keys).intersection(taken)):
        raise QakitError(f"{caller} returns a column {clashes[0]} of its own. To group by yours, rename it first.")
    return keys


def grouped(frame: pl.DataFrame, keys: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give the groups (runs as they come, the rest sorted), and the rows with their GROUP and independent UNIT.

    A number for each group spares every later join the cases of null keys and of no keys.
    """
    rows = frame.with_columns(_unit(frame, keys).alias(UNIT))
    if not keys:
        return pl.DataFrame({GROUP: [0]}), rows.with_columns(pl.lit(0, pl.Int64).alias(GROUP))
    groups = frame.select(keys).unique(maintain_order=True).with_row_index(GROUP)
    order = [pl.col(GROUP).min().over(key) if key == "run" else pl.col(key) for key in keys]
    groups = groups.sort(order, nulls_last=True)
    return groups, rows.join(groups, on=keys, how="left", nulls_equal=True, maintain_order="left")


def _unit(frame: pl.DataFrame, keys: Sequence[str]) -> pl.Expr:
    """Number the parts of a group that were sampled independently."""
    if "task_id" in keys:
        sources = []  # within one task, its samples
    elif "cluster" in keys:
        sources = ["task_id"]
    else:
        sources = ["cluster", "task_id"]
    present = [name for name in sources if name in frame.columns]
    if not present:
        return pl.int_range(pl.len())
    return pl.coalesce(pl.col(present).cast(pl.String)).hash()


def table(groups: pl.DataFrame, *parts: pl.DataFrame) -> pl.DataFrame:
    """Put figures for each GROUP beside the groups' keys."""
    for part in parts:
        groups = groups.join(part, on=GROUP, how="left", maintain_order="left")
    return groups.drop(GROUP).cast({pl.UInt32: pl.Int64})


def arrays(sums: pl.DataFrame, *names: str) -> list[Any]:
    """Give columns as arrays for a formula, with NaN for null."""
    return [sums[name].cast(pl.Float64).to_numpy() for name in names]


def with_figures(sums: pl.DataFrame, **figures: Any) -> pl.DataFrame:
    """Add a formula's results as columns, with null for NaN."""
    return sums.with_columns(pl.Series(name, values, pl.Float64).fill_nan(None) for name, values in figures.items())


def unit_sums(rows: pl.DataFrame, value: pl.Expr, **more: pl.Expr) -> pl.DataFrame:
    """Give each GROUP's `mean` of a value, nulls aside, with `n`, `units` and the `spread` between units.

    The aggregates in `more` may read each unit's `total` and `count`.
    """
    total, count = pl.col("total"), pl.col("count")
    return (
        rows.lazy()
        .select(GROUP, UNIT, value=value.cast(pl.Float64))
        .drop_nulls("value")
        .group_by(GROUP, UNIT)
        .agg(total=pl.col("value").sum(), count=pl.len().cast(pl.Float64))
        .group_by(GROUP)
        .agg(
            mean=total.sum() / count.sum(),
            n=count.sum(),
            units=pl.len(),
            spread=((total - count * total.sum() / count.sum()) ** 2).sum(),
            **more,
        )
        .collect()
    )


def effective_sizes(rows: pl.DataFrame, value: pl.Expr) -> pl.DataFrame:
    """Give each GROUP's mean of a value from 0 to 1 (`rate`), and how many independent rows it is worth (`size`)."""
    from qakit.analysis import formulas

    count = pl.col("count")
    sums = unit_sums(rows, value, unit_size=(count**2).sum() / count.sum())
    size = formulas.effective_size(*arrays(sums, "mean", "n", "units", "spread", "unit_size"))
    return with_figures(sums.select(GROUP, rate="mean"), size=size)


def rates(rows: pl.DataFrame, value: pl.Expr, name: str, prefix: str | None = None) -> pl.DataFrame:
    """Give each GROUP's mean of a value from 0 to 1, nulls aside, with Korn and Graubard's interval."""
    from qakit.analysis import formulas

    prefix = f"{name}_" if prefix is None else prefix
    sizes = effective_sizes(rows, value)
    low, high = formulas.clopper_pearson(*arrays(sizes, "rate", "size"))
    means = sizes.select(GROUP, pl.col("rate").alias(name))
    return with_figures(means, **{f"{prefix}low": low, f"{prefix}high": high})
