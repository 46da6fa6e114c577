"""Quick ways between Python objects and polars columns."""

import json
from collections.abc import Callable, Iterable

import polars as pl

_PLACE = "_qakit_place"


def nested(name: str, cells: Iterable[object], dtype: pl.DataType) -> pl.Series:
    """Make a column of lists or structs. polars builds one many times faster from JSON than from Python objects."""
    return pl.Series(name, [json.dumps(cell) for cell in cells], pl.String).str.json_decode(dtype)


def once_each(rows: pl.DataFrame, read: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """Read each distinct row once, and return the result for every row. Samples, and trained models, often repeat."""
    first = rows.with_row_index(_PLACE).select(pl.first(_PLACE).over(rows.columns)).to_series()
    return read(rows[first.unique(maintain_order=True)])[first.rank("dense") - 1]
