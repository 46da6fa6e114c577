"""Task files without a reference column, and the criteria that they are scored on."""

from collections.abc import Mapping

import polars as pl

from qakit.envs import Environment
from qakit.tables.literals import unpacked
from qakit.tables.table import Table
from qakit.tables.typed_values import to_series

# Columns that cannot be a misnamed reference.
_NO_ANSWERS = ("prompt_id", "earlier_turns", "context", "passage", "instruction")


def criteria_column(table: Table) -> str | None:
    """Name the column that lists each task's criteria. HealthBench calls it `rubrics`."""
    for name in (*table.named(["criteria"]), *table.named(["rubrics"])):
        lists = (cell for cell in map(unpacked, table.values(name)) if isinstance(cell, list))
        if any(isinstance(item, dict) and "criterion" in item for cell in lists for item in cell):
            return name
    return None


def read_criteria(table: Table, column: str) -> pl.Series:
    """Return the criteria as lists, also where a file holds them as text. `Checklist` refuses the bad ones."""
    if table.frame.schema[column] != pl.String:
        return table.frame[column].alias("criteria")
    return to_series("criteria", [unpacked(cell) for cell in table.values(column)])


def is_open_ended(
    table: Table, picked: Mapping[str, str], columns: Mapping[str, str | None] | None, env: Environment | None
) -> bool:
    """Return whether a table is known to have no references, and does not merely call them something else."""
    if "reference" in picked:
        return False
    if "reference" in (columns or ()) or criteria_column(table):
        return True
    if env is not None and (env.labels or not env.may_read_reference):
        return not env.labels
    return "question" in picked and set(table.frame.columns) <= {*picked.values(), *table.named(_NO_ANSWERS)}
