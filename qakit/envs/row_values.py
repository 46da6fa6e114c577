"""A user's polars expression or function of a row, as prompts, rubrics and failure modes take them."""

import contextlib
import difflib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import polars as pl

from qakit.errors import QakitError, safe_cause
from qakit.schema import payable
from qakit.text import explain, shorten

RowValue = pl.Expr | Callable[[dict[str, Any]], Any]
# Why a cell that a component reads holds nothing. The larger one decides.
FAILED, NO_REFERENCE = 1, 2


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


def numbers(
    what: str, value: RowValue, graded: pl.DataFrame, gaps: Mapping[str, pl.Expr]
) -> tuple[pl.Series, pl.Series]:
    """Return a reward component for each row that can be paid, and whether it needs a reference that the row lacks.

    `gaps` gives FAILED, NO_REFERENCE or 0 for the cells of some columns. A component that reads a gap is null, since
    the user's code would mostly take it for false.
    """
    with user_errors(what, value, graded, "a number, True, False or None"):
        if isinstance(value, pl.Expr):
            gap = pl.max_horizontal(0, *(gaps[name] for name in value.meta.root_names() if name in gaps))
            values = evaluate(pl.when(payable(graded), gap == 0).then(value.cast(pl.Float64)), graded)
            worst = evaluate(gap, graded)
        else:
            cells = graded.select(payable(graded).alias(""), *(gap.alias(name) for name, gap in gaps.items()))
            rows = zip(graded.iter_rows(named=True), cells.iter_rows(named=True), strict=True)
            results = [_number(value, Row(row), its_gaps) if its_gaps.pop("") else (None, 0) for row, its_gaps in rows]
            values = pl.Series([number for number, _ in results], dtype=pl.Float64)
            worst = pl.Series([gap for _, gap in results], dtype=pl.Int32)
    # One NaN would spoil every mean.
    return values.set(~values.is_finite().fill_null(True), None), worst == NO_REFERENCE


def _number(function: Callable[[Row], Any], row: Row, gaps: Mapping[str, int]) -> tuple[float | None, int]:
    def worst_read() -> int:
        return max((gaps.get(name, 0) for name in row.read), default=0)

    try:
        said = function(row)
    except Exception:
        if not worst_read():
            raise
        said = None
    return None if said is None or worst_read() else float(said), worst_read()


def matching(what: str, value: RowValue, rows: pl.DataFrame, among: pl.Series) -> pl.Series:
    """Return the positions, out of `among`, of the rows that pass a test."""
    with user_errors(what, value, rows, "True or False"):
        if isinstance(value, pl.Expr):
            # On all rows, so that an expression such as `.over("task_id")` sees the right ones too.
            passed = evaluate(value.cast(pl.Boolean), rows).gather(among)
        else:
            passed = pl.Series([bool(value(Row(row))) for row in rows[among].iter_rows(named=True)], dtype=pl.Boolean)
    return among.filter(passed)
