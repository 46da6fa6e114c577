"""Groups of rows, and 95% confidence intervals that respect repeated samples and shared sources.

Rows are summed up in polars, and the sums go to a function in `formulas`. That module is imported where it is used,
because numpy and scipy would slow the start of every command.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from qakit.errors import QakitError
from qakit.schema import require

if TYPE_CHECKING:
    from qakit.scores.mean_formulas import Sample

By = str | Sequence[str] | None
Value = str | pl.Expr
GROUP, UNIT, VALUE = "_group", "_unit", "_value"
_TOTAL, _COUNT = pl.col("total"), pl.col("count")  # of one unit
_MEAN = _TOTAL.sum() / _COUNT.sum()
_RESIDUAL = _TOTAL - _COUNT * _MEAN


def key_columns(frame: pl.DataFrame, by: By, caller: str, taken: Iterable[str] = (), argument: str = "by") -> list[str]:
    """Read a `by` argument. `taken` are the names that the result needs for itself."""
    names = list(by) if isinstance(by, list | tuple) else [by]
    keys = list(dict.fromkeys(name for name in names if isinstance(name, str)))
    if by is not None and not all(isinstance(name, str) for name in names):
        raise QakitError(f"{caller} takes a column's name or a list of names as {argument}=, not {by!r}.")
    require(frame, keys, caller)
    if clashes := sorted(set(keys).intersection(taken)):
        raise QakitError(f"{caller} returns a column {clashes[0]} of its own. To group by yours, rename it first.")
    return keys


def read_value(frame: pl.DataFrame, value: Value, caller: str) -> pl.Series:
    """Read a `value` argument as one number for each row, named VALUE. True is 1, and NaN is null."""
    example = 'such as "reward" or pl.col("response").str.len_chars()'
    if not isinstance(value, str | pl.Expr):
        raise QakitError(f"{caller} takes a column's name or a polars expression as value=, {example}.")
    require(frame, [value] if isinstance(value, str) else [], caller)
    try:
        found = frame[[value]] if isinstance(value, str) else frame.select(value)
    except pl.exceptions.PolarsError as error:
        raise QakitError(f"{caller} could not work out value=: {str(error).splitlines()[0]}") from None
    if found.shape != (frame.height, 1):
        raise QakitError(f"{caller} needs a value= that gives one number for each row, {example}.")
    values = found.to_series()
    if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
        raise QakitError(f"{caller} needs numbers or true and false as value=, {example}, not {values.dtype}.")
    values = values.cast(pl.Float64).fill_nan(None)
    if infinite := values.is_infinite().sum():
        raise QakitError(f"{caller} got an infinite value= in {infinite:,} rows. Filter them out, or make them null.")
    return values.alias(VALUE)


def value_name(value: Value) -> str:
    """Name a `value` argument for a table or an axis."""
    if isinstance(value, str):
        return value
    return value.meta.output_name() if value.meta.is_column_selection(allow_aliasing=True) else "value"


def grouped(frame: pl.DataFrame, keys: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the groups (runs as they come, the rest sorted), and the rows with their GROUP and independent UNIT.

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
    """Put the statistics of each GROUP beside the groups' keys."""
    for part in parts:
        groups = groups.join(part, on=GROUP, how="left", maintain_order="left")
    return groups.drop(GROUP).cast({pl.UInt32: pl.Int64})


def arrays(sums: pl.DataFrame, *names: str) -> list[Any]:
    """Return columns as arrays for a formula, with NaN for null."""
    return [sums[name].cast(pl.Float64).to_numpy() for name in names]


def with_figures(sums: pl.DataFrame, **figures: Any) -> pl.DataFrame:
    """Add a formula's results as columns, with null for NaN."""
    return sums.with_columns(pl.Series(name, values, pl.Float64).fill_nan(None) for name, values in figures.items())


def unit_sums(rows: pl.DataFrame, value: pl.Expr, weight: pl.Expr | float = 1.0, **more: pl.Expr) -> pl.DataFrame:
    """Return each GROUP's `mean` of a value, nulls aside, with `n`, `units` and the `spread` between units.

    Weights must average 1 in each group. The aggregates in `more` may read each unit's `total` and `count`.
    """
    return (
        rows.lazy()
        .select(GROUP, UNIT, value=value.cast(pl.Float64), weight=weight)
        .drop_nulls("value")
        .group_by(GROUP, UNIT)
        .agg(total=(pl.col("weight") * pl.col("value")).sum(), count=pl.sum("weight"))
        .group_by(GROUP)
        .agg(mean=_MEAN, n=_COUNT.sum(), units=pl.len(), spread=(_RESIDUAL**2).sum(), **more)
        .collect()
    )


def effective_sizes(rows: pl.DataFrame, value: pl.Expr, weight: pl.Expr | float = 1.0) -> pl.DataFrame:
    """Return each GROUP's mean of a value from 0 to 1 (`rate`), and its effective sample `size`."""
    from qakit.scores import formulas

    sums = unit_sums(rows, value, weight, unit_size=(_COUNT**2).sum() / _COUNT.sum())
    size = formulas.effective_size(*arrays(sums, "mean", "n", "units", "spread", "unit_size"))
    return with_figures(sums.select(GROUP, rate="mean"), size=size)


def rates(
    rows: pl.DataFrame, value: pl.Expr, name: str, prefix: str | None = None, weight: pl.Expr | float = 1.0
) -> pl.DataFrame:
    """Return each GROUP's mean of a value from 0 to 1, nulls aside, with Korn and Graubard's confidence interval."""
    from qakit.scores import formulas

    sizes = effective_sizes(rows, value, weight)
    low, high = formulas.clopper_pearson(*arrays(sizes, "rate", "size"))
    return _named(with_figures(sizes, low=low, high=high), "rate", name, prefix)


def means(rows: pl.DataFrame, value: pl.Expr, name: str, prefix: str | None = None) -> pl.DataFrame:
    """Return each GROUP's mean of any value, nulls aside, with its interval: `name`, `<prefix>low` and `<prefix>high`.

    `rows` come from `grouped`. A group whose values are all 0 or 1 gets the interval of a rate. In any other, a single
    unit gives no interval.
    """
    number = pl.col(VALUE)
    rows = rows.select(GROUP, UNIT, value.cast(pl.Float64).alias(VALUE)).filter(number.is_finite())
    is_rate = ((number == 0) | (number == 1)).all()
    kinds = rows.group_by(GROUP).agg(is_rate=is_rate, least_row=number.min(), most_row=number.max())
    others = kinds.filter(~pl.col("is_rate"))
    of_rates = rates(rows.join(others, on=GROUP, how="anti"), number, name, prefix)
    if others.is_empty():
        return of_rates
    from qakit.scores import mean_formulas  # only here, since scipy.stats is slow to import

    sums, sample = unit_sample(rows.join(others, on=GROUP, how="semi"), number, others)
    low, high = mean_formulas.mean_interval(sample, *arrays(sums, "least_row", "most_row"))
    return pl.concat([of_rates, _named(with_figures(sums, low=low, high=high), "mean", name, prefix)])


def _named(sums: pl.DataFrame, estimate: str, name: str, prefix: str | None) -> pl.DataFrame:
    bounds = pl.col("low", "high").name.prefix(f"{name}_" if prefix is None else prefix)
    return sums.select(GROUP, pl.col(estimate).alias(name), bounds)


def unit_sample(rows: pl.DataFrame, value: pl.Expr, beside: pl.DataFrame) -> tuple[pl.DataFrame, "Sample"]:
    """Return each GROUP's sums, joined to the figures in `beside`, and the same as a sample of units."""
    from qakit.scores.mean_formulas import Sample

    # The mean is a ratio of two sums, so a unit's influence on it is its residual over the average unit's size.
    influence = _RESIDUAL / _COUNT.mean()
    unit_mean = _TOTAL / _COUNT
    sums = unit_sums(
        rows,
        value,
        second=(influence**2).mean(),
        third=(influence**3).mean(),
        least=unit_mean.min(),
        most=unit_mean.max(),
    ).join(beside, on=GROUP)
    return sums, Sample(*arrays(sums, "units", "mean", "second", "third", "least", "most"))
