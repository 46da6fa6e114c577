"""What a spreadsheet shows in place of a value that it could not work out."""

import polars as pl

from qakit.errors import warn
from qakit.tables.table import Table

_SPELLINGS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"]


def without_error_references(tasks: pl.DataFrame, table: Table, column: str) -> pl.DataFrame:
    """Blank the references that are a workbook's errors. As text, #N/A may be the answer, so it only gets a warning."""
    are_errors = table.error_values(column)
    if len(rows := are_errors.arg_true()):
        warn(
            f"{len(rows)} references are spreadsheet errors (first: {table.text(column)[rows[0]]} in "
            f"{table.where(rows[0])}). Those tasks have no reference until the cells are mended."
        )
        tasks = tasks.with_columns(reference=pl.when(~are_errors).then("reference"))
    if len(rows := tasks["reference"].is_in(_SPELLINGS).arg_true()):
        warn(
            f"{len(rows)} references look like spreadsheet errors (first: {tasks['reference'][rows[0]]} in "
            f"{table.where(rows[0])}). They are graded as they stand. Empty those cells to leave the tasks ungraded."
        )
    return tasks
