"""A user's polars expression or function of a row, as prompts, rubrics and failure modes take them."""

import contextlib
import difflib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import polars as pl

from qakit.errors import QakitError, safe_cause
from qakit.text import explain, shorten

RowValue = pl.Expr | Callable[[dict[str, Any]], Any]


class NoColumn(KeyError):
    """A function asked its row for a column that is not there. Any other KeyError is the function's own."""


class Row(dict[str, Any]):
    """A row that notes which of its columns are read."""

    def __init__(self, cells: Mapping[str, Any]) -> None:
        super().__init__(cells)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise NoColumn(name)
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        # With this overridden, `**row` goes through __getitem__ too.
        return super().__iter__()


def is_row_value(value: object) -> bool:
    return isinstance(value, pl.Expr) or callable(value)


def columns_read(value: RowValue) -> list[str] | None:
    """List the columns that an expression reads; None for a function, or for a pattern of names."""
    if not isinstance(value, pl.Expr):
        return None
    nodes = [value]
    while nodes:
        node = nodes.pop()
        if node.meta.has_multiple_outputs():
            return None
        nodes += node.meta.pop()
    return list(dict.fromkeys(value.meta.root_names()))


def no_column(what: str, name: object, columns: Collection[str]) -> QakitError:
    near = difflib.get_close_matches(str(name).lower(), columns, n=1, cutoff=0.7)
    fix = f"Did you mean {near[0]!r}?" if near else f"The columns are: {shorten(', '.join(columns), 500)}."
    return QakitError(f"{what} reads the column {name!r}, which is not there. {fix}")


def _check_columns(what: str, value: RowValue, frame: pl.DataFrame) -> None:
    """Refuse an expression that reads a column which the frame lacks."""
    for name in columns_read(value) or ():
        if name and name not in frame.columns:
            raise no_column(what, name, frame.columns)


@contextlib.contextmanager
def user_errors(what: str, value: RowValue, frame: pl.DataFrame, wanted: str) -> Iterator[None]:
    """Turn whatever the user's code raises into an error that says whose it is and what it should give."""
    try:
        yield
    except NoColumn as error:
        raise no_column(what, error.args[0], frame.columns) from error
    except Exception as error:
        if isinstance(error, pl.exceptions.ColumnNotFoundError):
            _check_columns(what, value, frame)
        raise QakitError(f"{what} failed ({explain(error)}). It must give {wanted} for each row.") from safe_cause(
            error
        )


def evaluate(value: pl.Expr, frame: pl.DataFrame) -> pl.Series:
    """Return an expression's value for each row, also where it is a constant."""
    return frame.with_columns(value.alias("_value"))["_value"]


def numbers(what: str, value: RowValue, graded: pl.DataFrame, fallible: Collection[str] = ()) -> pl.Series:
    """Return a reward component for each row. A function is not asked about ungraded rows.

    It is null where it reads a null in a `fallible` column, which the user's code would mostly take for false.
    """
    with user_errors(what, value, graded, "a number, True, False or None"):
        if isinstance(value, pl.Expr):
            known = [pl.col(name).is_not_null() for name in value.meta.root_names() if name in fallible]
            values = evaluate(pl.when(True, *known).then(value.cast(pl.Float64)), graded)
        else:
            values = pl.Series(
                [_number(value, row, fallible) for row in graded.iter_rows(named=True)], dtype=pl.Float64
            )
    return values.set(~values.is_finite().fill_null(True), None)  # one NaN would spoil every mean


def _number(function: Callable[[Row], Any], cells: dict[str, Any], fallible: Collection[str]) -> float | None:
    if cells["correct"] is None:
        return None
    row, failed = Row(cells), {name for name in fallible if cells[name] is None}
    try:
        said = function(row)
    except Exception:
        if not row.read & failed:
            raise
        return None
    return None if said is None or row.read & failed else float(said)


def matching(what: str, value: RowValue, rows: pl.DataFrame, among: pl.Series) -> pl.Series:
    """Return the positions, out of `among`, of the rows that pass a test."""
    with user_errors(what, value, rows, "True or False"):
        if isinstance(value, pl.Expr):
            # On all rows, so that an expression such as `.over("task_id")` sees the right ones too.
            passed = evaluate(value.cast(pl.Boolean), rows).gather(among)
        else:
            passed = pl.Series([bool(value(Row(row))) for row in rows[among].iter_rows(named=True)], dtype=pl.Boolean)
    return among.filter(passed)
