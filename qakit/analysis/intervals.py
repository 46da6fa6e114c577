"""Groups of rows, and 95% intervals that respect repeated samples and shared sources."""

from collections.abc import Iterable, Sequence

import polars as pl

from qakit.errors import QakitError
from qakit.schema import require

By = str | Sequence[str] | None
GROUP, UNIT = "_group", "_unit"
TAIL = 0.025


def special(name: str, *arguments: pl.Expr | float) -> pl.Expr:
    """Apply a function of scipy.special to columns. scipy.stats would take a second to import."""
    import scipy.special

    function = getattr(scipy.special, name)
    columns = [(each if isinstance(each, pl.Expr) else pl.lit(each)).cast(pl.Float64) for each in arguments]
    return pl.map_batches(
        columns, lambda series: pl.Series(function(*(each.to_numpy() for each in series))), return_dtype=pl.Float64
    )


def t_quantile(units: pl.Expr) -> pl.Expr:
    """Give how many standard errors a 95% interval reaches to each side, when they come from so few units."""
    return special("stdtrit", (units - 1).clip(1), 1 - TAIL)


def exact_bounds(rate: pl.Expr, size: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Give the Clopper-Pearson interval, for a size that need not be whole."""
    hits, misses = rate * size, (1 - rate) * size
    low = pl.when(rate <= 0).then(0.0).otherwise(special("betaincinv", hits, misses + 1, TAIL))
    high = pl.when(rate >= 1).then(1.0).otherwise(special("betaincinv", hits + 1, misses, 1 - TAIL))
    return low.fill_nan(None), high.fill_nan(None)


def key_columns(frame: pl.DataFrame, by: By, caller: str, taken: Iterable[str] = ()) -> list[str]:
    """Read a `by` argument. `taken` are the names that the result needs for itself."""
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    keys = list(dict.fromkeys(name for name in names if isinstance(name, str)))
    if not all(isinstance(name, str) for name in names):
        raise QakitError(f"{caller} takes a column's name or a list of names as by=, not {by!r}.")
    require(frame, keys, caller)
    for name in set(keys).intersection(taken):
        raise QakitError(f"{caller} returns a column {name} of its own. To group by yours, rename it first.")
    return keys


def grouped(frame: pl.DataFrame, keys: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give the groups (runs as they come, the rest sorted), and the rows with their GROUP and independent UNIT.

    A number for each group spares every later join the cases of null keys and of no keys.
    """
    # Within one review its tasks are the units, and within one task its samples.
    sources = [] if "task_id" in keys else ["task_id"] if "cluster" in keys else ["cluster", "task_id"]
    sources = [name for name in sources if name in frame.columns]
    unit = pl.coalesce(pl.col(sources).cast(pl.String)).hash() if sources else pl.int_range(pl.len())
    rows = frame.with_columns(unit.alias(UNIT))
    if not keys:
        return pl.DataFrame({GROUP: [0]}), rows.with_columns(pl.lit(0, pl.Int64).alias(GROUP))
    groups = frame.select(keys).unique(maintain_order=True).with_row_index(GROUP)
    order = [pl.col(GROUP).min().over(key) if key == "run" else pl.col(key) for key in keys]
    groups = groups.sort(order, nulls_last=True)
    return groups, rows.join(groups, on=keys, how="left", nulls_equal=True, maintain_order="left")


def table(groups: pl.DataFrame, *parts: pl.DataFrame) -> pl.DataFrame:
    """Put figures for each GROUP beside the groups' keys."""
    for part in parts:
        groups = groups.join(part, on=GROUP, how="left", maintain_order="left")
    return groups.drop(GROUP).cast({pl.UInt32: pl.Int64})


def effective_sizes(rows: pl.DataFrame, value: pl.Expr) -> pl.DataFrame:
    """Give each GROUP's mean of a value from 0 to 1 (`rate`), and how many independent rows it is worth (`size`)."""
    total, count, rate, n, units = (pl.col(name) for name in ("total", "count", "rate", "n", "units"))
    sums = (
        rows.lazy()
        .select(GROUP, UNIT, value=value.cast(pl.Float64))
        .drop_nulls("value")
        .group_by(GROUP, UNIT)
        .agg(total=pl.col("value").sum(), count=pl.len().cast(pl.Float64))
        .group_by(GROUP)
        .agg(
            rate=total.sum() / count.sum(),
            n=count.sum(),
            units=pl.len().cast(pl.Float64),
            spread=((total - count * total.sum() / count.sum()) ** 2).sum(),
            unit_size=(count**2).sum() / count.sum(),
        )
        .collect()
    )
    # Near 0% and 100% the data cannot show how alike a unit's rows are. One imagined observation, of rows that are
    # all alike, decides there and fades elsewhere.
    spread = pl.col("spread") * units / (units - 1).clip(1)
    design_effect = (spread + pl.col("unit_size")) / (n * rate * (1 - rate) + 1)
    size = n / design_effect * (t_quantile(n) / t_quantile(units)) ** 2
    least = n / pl.col("unit_size")
    return sums.select(GROUP, "rate", size=pl.when(units > 1).then(size.clip(least, n)).otherwise(1.0))


def rates(rows: pl.DataFrame, value: pl.Expr, name: str, prefix: str | None = None) -> pl.DataFrame:
    """Give each GROUP's mean of a value from 0 to 1, nulls aside, with Korn and Graubard's interval."""
    prefix = f"{name}_" if prefix is None else prefix
    low, high = exact_bounds(pl.col("rate"), pl.col("size"))
    return effective_sizes(rows, value).select(
        GROUP, pl.col("rate").alias(name), low.alias(f"{prefix}low"), high.alias(f"{prefix}high")
    )
