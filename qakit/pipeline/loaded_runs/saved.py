"""Runs that qakit saved. They open whether or not this process knows their environment."""

import polars as pl

from qakit.errors import QakitError
from qakit.schema import RUN, TASK, TYPES


def is_saved_run(frame: pl.DataFrame) -> bool:
    return {*TASK, *RUN} <= set(frame.columns)


def from_saved(runs: pl.DataFrame, name: str | None, where: str) -> pl.DataFrame:
    try:
        runs = runs.cast({column: kind for column, kind in TYPES.items() if column in runs.columns})
    except pl.exceptions.PolarsError:
        raise QakitError(f"{where} has qakit's columns but not their types. Save runs as Parquet.") from None
    if not name:
        return runs
    if runs["run"].n_unique() > 1:
        raise QakitError(f"{where} holds several runs, which one name= would merge. Leave it out.")
    return runs.with_columns(run=pl.lit(name))
