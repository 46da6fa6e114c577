"""Which wrong rows are read, and how many wrong rows each then stands for."""

import polars as pl

from qakit.engine.saved_runs import POSITION
from qakit.schema import FAILED_STOPS, ROW_KEY
from qakit.text import digest

_STRATUM = ["run", "domain"]


def wrong_rows(graded: pl.DataFrame) -> pl.DataFrame:
    """Return the POSITION, key and domain of each row that was graded wrong. An ungraded row is not among them."""
    failed = pl.col("stop").is_in(FAILED_STOPS).fill_null(False)
    rows = graded.with_row_index(POSITION).filter(~pl.col("correct") & ~failed)
    return rows.select(POSITION, *ROW_KEY, "domain")


def draw(wrong: pl.DataFrame, n: int, seed: int) -> pl.Series:
    """Return the POSITION of up to `n` rows, taken from each run's domains in turn.

    The order depends on the rows' names and the seed alone. So a larger `n` keeps the rows of a smaller one, whose
    calls are cached, and a budget that runs out leaves an even spread.
    """

    def sort_keys(columns: list[str], rows: pl.DataFrame) -> pl.Series:
        return pl.Series(
            [digest([seed, *map(str, key)], 16) for key in rows.select(columns).iter_rows()], dtype=pl.String
        )

    strata = wrong.select(_STRATUM).unique()
    strata = strata.with_columns(stratum_key=sort_keys(_STRATUM, strata))
    strata = strata.with_columns(turn=pl.col("stratum_key").rank("ordinal").over("run"))
    rows = wrong.with_columns(row_key=sort_keys(ROW_KEY, wrong)).join(strata, on=_STRATUM, nulls_equal=True)
    rows = rows.with_columns(round=pl.col("row_key").rank("ordinal").over(_STRATUM))
    return rows.sort("round", "turn", "stratum_key")[POSITION].head(n)


def weights(wrong: pl.DataFrame, diagnosed: pl.Series) -> pl.DataFrame:
    """Return each diagnosed POSITION's `cause_weight`: the wrong rows of its run and domain over those with a cause.

    A run's weights are scaled to add up to its wrong rows, which matters only if some domain has no row with a cause.
    """
    rows = wrong.with_columns(in_stratum=pl.len().over(_STRATUM), in_run=pl.len().over("run"))
    rows = rows.filter(pl.col(POSITION).is_in(diagnosed.implode()))
    rows = rows.with_columns(weight=pl.col("in_stratum") / pl.len().over(_STRATUM))
    weight = pl.col("weight")
    return rows.select(POSITION, cause_weight=weight * pl.col("in_run") / weight.sum().over("run"))


def right_examples(graded: pl.DataFrame, drawn: pl.Series) -> dict[int, int]:
    """Map each drawn POSITION to that of a right reply to its task, from the same run if there is one."""
    rows = graded.select(*ROW_KEY, "correct").with_row_index(POSITION)
    pairs = rows[drawn].join(rows.filter("correct"), on="task_id", suffix="_right")
    pairs = pairs.sort(pl.col("run") != pl.col("run_right"), "run_right", "sample_right")
    return dict(pairs.unique(POSITION, keep="first").select(POSITION, f"{POSITION}_right").iter_rows())
