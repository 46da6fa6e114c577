"""Reading what a figure is given: rows of runs, or an analysis's table with its keys and groups."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from qakit.errors import QakitError
from qakit.schema import require, step_key
from qakit.scores.summary import require_graded

Points = Iterable[Sequence[Any]]  # each is (line, value, low, high)


def has_columns(frame: object, *columns: str) -> bool:
    return isinstance(frame, pl.DataFrame) and set(columns) <= set(frame.columns)


def is_table(frame: object, *columns: str) -> bool:
    """Distinguish an analysis's table from rows of tasks or runs, whose user may have columns of the same names."""
    return has_columns(frame, *columns) and not has_columns(frame, "task_id", "question", "reference")


def keys_of(table: pl.DataFrame, first: str, caller: str, *needed: str) -> list[str]:
    """Return the key columns of an analysis's table: those before its `first` statistic, and any text added since."""
    require(table, [first, *needed], caller)
    figures = table.columns[table.columns.index(first) :]
    return [name for name, dtype in table.schema.items() if name not in figures or dtype == pl.String]


def varying_keys(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """Leave out `run` if there is one run and another key: the title names it."""
    return [key for key in keys if key != "run" or len(keys) == 1 or table["run"].n_unique() > 1]


def require_unique(table: pl.DataFrame, keys: Sequence[str], caller: str) -> pl.DataFrame:
    """Refuse a table in which two rows would be drawn on top of each other."""
    if table.height > (table.select(keys).n_unique() if keys else 1):
        raise QakitError(
            f"{caller} got several rows for one group ({', '.join(keys) or 'no column names the groups'}). "
            'Add a text column that tells them apart, such as table.with_columns(version=pl.lit("new")).'
        )
    return table


def split(table: pl.DataFrame, keys: Sequence[str]) -> dict[tuple[Any, ...], pl.DataFrame]:
    """Return the rows of each group, in the table's order."""
    if lists := [key for key in keys if table.schema[key].is_nested()]:
        raise QakitError(
            f"A figure needs one value in each row to group by, and {lists[0]} holds {table.schema[lists[0]]}. "
            f'Make a list into text first: frame.with_columns(pl.col({lists[0]!r}).list.join(", ")).'
        )
    return table.partition_by(keys, as_dict=True, maintain_order=True) if keys else {(): table}


def line_points(table: pl.DataFrame, keys: Sequence[str], order: Sequence[tuple[Any, ...]], column: str) -> Points:
    """Return each row's `column`, `low` and `high`, on the line that its keys have in `order`."""
    rows = table.iter_rows(named=True)
    return [(order.index(tuple(row[key] for key in keys)), row[column], row["low"], row["high"]) for row in rows]


def two_runs(frame: pl.DataFrame, caller: str, advice: str) -> list[pl.DataFrame]:
    """Split a graded frame into its baseline and its other run, or one run into its steps. An empty frame has none."""
    require_graded(frame, caller)
    runs = frame.partition_by("run", maintain_order=True)
    if len(runs) == 1 and step_key(frame):
        runs = frame.sort("step", maintain_order=True).partition_by("step")
    if len(runs) not in (0, 2):
        raise QakitError(f"{caller} needs two runs or two steps, and got {len(runs)}. Pass it {advice}.")
    return runs
