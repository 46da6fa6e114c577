"""The mean of a value that is known, on undecided rows, only to lie between two bounds."""

import polars as pl

from qakit.scores.intervals import GROUP, means
from qakit.scores.undecided import MOST_UNDECIDED


def decided_mean(least: pl.Expr, most: pl.Expr) -> pl.Expr:
    """Return the mean of the rows whose bounds are equal, or null if too many are not."""
    return pl.when((least != most).mean() <= MOST_UNDECIDED).then(least.filter(least == most).mean())


def bounded_means(rows: pl.DataFrame, least: pl.Expr, most: pl.Expr, name: str) -> pl.DataFrame:
    """Return each GROUP's `decided_mean` as `name`, with a `<name>_low` and `<name>_high` that hold either way."""
    lower = means(rows, least, name)
    if not rows.select((least != most).any()).item():
        return lower
    upper = means(rows, most, name).select(GROUP, f"{name}_high")
    mean = rows.group_by(GROUP).agg(decided_mean(least, most).alias(name))
    return mean.join(lower.select(GROUP, f"{name}_low"), on=GROUP).join(upper, on=GROUP)
