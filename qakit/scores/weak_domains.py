"""The domains in which accuracy is lowest, and whether chance would explain it."""

import polars as pl

from qakit.scores.intervals import GROUP, arrays, effective_sizes, grouped, rates, table, with_figures
from qakit.scores.summary import score_columns


def weak_domains(graded: pl.DataFrame) -> pl.DataFrame:
    """Return each `domain`'s `accuracy`, `low` and `high` over all runs, lowest first, and whether it `is_weak`.

    A domain is weak if a two-sided binomial test, on its effective size and with Holm's correction, puts it below
    the accuracy of all rows.
    """
    from scipy.special import betainc

    from qakit.scores import formulas

    correct = pl.col("correct")
    groups, rows = grouped(score_columns(graded, ["domain"]).drop_nulls(["correct", "domain"]), ["domain"])
    overall = rows.select(correct.mean()).item() or 0.0
    sizes = effective_sizes(rows, correct)
    rate, size = arrays(sizes, "rate", "size")
    right = rate * size
    chance_of_so_few = betainc((size - right).clip(min=1e-12), right + 1, 1 - overall)
    tested = with_figures(sizes, p_value=formulas.holm((2 * chance_of_so_few).clip(max=1)))
    verdicts = tested.select(GROUP, is_weak=(pl.col("p_value") < formulas.LEVEL) & (pl.col("rate") < overall))
    return table(groups, rates(rows, correct, "accuracy", prefix=""), verdicts).sort("accuracy", "domain")
