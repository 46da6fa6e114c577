"""Each group's accuracy against that of the other groups."""

from collections.abc import Sequence

import polars as pl

from qakit.scores.intervals import GROUP, UNIT, arrays, with_figures
from qakit.scores.undecided import UNDECIDED, mostly_decided

_FAMILY = "_family"  # the groups that share all keys but the last


def against_rest(groups: pl.DataFrame, rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return each GROUP's `versus_rest` and `versus_rest_p`. The arguments come from `grouped`, and its keys.

    The p-value is the one that holds whether the undecided rows are right or wrong.
    """
    from qakit.scores import formulas

    family = pl.col(GROUP).min().over(keys[:-1]) if keys[:-1] else pl.lit(0)
    correct, undecided = pl.col("correct"), pl.col(UNDECIDED)
    cells = (
        rows.group_by(GROUP, UNIT)
        .agg(right=correct.sum(), open=undecided.sum(), n=correct.count() + undecided.sum(), rows=pl.len())
        .with_columns(pl.col("right", "open", "n", "rows").cast(pl.Float64))
        .join(groups.select(GROUP, family.alias(_FAMILY)), on=GROUP)
    )
    sums = cells.group_by(GROUP, _FAMILY).agg(pl.sum("right", "open", "n", "rows"))
    counts = pl.col("right", "open", "n", "rows")
    sums = sums.with_columns((counts.sum().over(_FAMILY) - counts).name.prefix("rest_"))
    effects = [_design_effects(cells, right) for right in (pl.col("right"), pl.col("right") + pl.col("open"))]
    sums = sums.join(pl.concat(effects).group_by(GROUP).max(), on=GROUP).filter(pl.min_horizontal("n", "rest_n") > 0)

    right, open_, n, rest_right, rest_open, rest_n, effect = arrays(
        sums, "right", "open", "n", "rest_right", "rest_open", "rest_n", "effect"
    )
    above = formulas.higher_rate(right / n, n / effect, (rest_right + rest_open) / rest_n, rest_n / effect)
    below = formulas.higher_rate(rest_right / rest_n, rest_n / effect, (right + open_) / n, n / effect)
    sums = with_figures(sums, versus_rest_p=formulas.holm((2 * above.clip(max=below)).clip(max=1)))

    def accuracy(side: str) -> pl.Expr:
        right, undecided, n, rows = (pl.col(side + name) for name in ("right", "open", "n", "rows"))
        return pl.when(mostly_decided(undecided / rows)).then(right / (n - undecided)).fill_nan(None)

    return sums.select(GROUP, (accuracy("") - accuracy("rest_")).alias("versus_rest"), "versus_rest_p")


def _design_effects(cells: pl.DataFrame, right: pl.Expr) -> pl.DataFrame:
    """Return the variance of each GROUP's difference from the rest, over what it would be with independent rows.

    Residuals are taken from the family's accuracy, as if no group differed. A group of a few clusters then counts as
    those few, however many rows they have (Rao and Scott's correction, with a score test's variance).
    """
    n, rate, residual = pl.col("n"), pl.col("rate"), pl.col("residual")
    cells = cells.with_columns(right=right, rate=(right.sum() / n.sum()).over(_FAMILY))
    cells = cells.with_columns(
        residual=pl.col("right") - n * rate, squares=pl.col("right") * (1 - rate) ** 2 + (n - pl.col("right")) * rate**2
    )
    cells = cells.with_columns(of_unit=residual.sum().over(_FAMILY, UNIT))  # a cluster may span several groups
    sums = cells.group_by(GROUP, _FAMILY).agg(
        pl.sum("n", "squares"), own=(residual**2).sum(), crossed=(residual * pl.col("of_unit")).sum()
    )
    own, crossed, squares = pl.col("own"), pl.col("crossed"), pl.col("squares")
    rest_n = n.sum().over(_FAMILY) - n
    # A unit adds residual / n - (of_unit - residual) / rest_n to the difference. This is the sum of those squared.
    weight = 1 / n + 1 / rest_n
    clustered = weight**2 * own - 2 * weight * crossed / rest_n + crossed.sum().over(_FAMILY) / rest_n**2
    independent = squares / n**2 + (squares.sum().over(_FAMILY) - squares) / rest_n**2
    return sums.select(GROUP, effect=(clustered / independent).fill_nan(1).clip(lower_bound=1))
