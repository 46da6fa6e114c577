"""A frame as a table."""

import polars as pl
from markupsafe import Markup

from qakit.text import shorten
from qakit.views.rendering.templating import render, scoped
from qakit.views.rendering.words import number

_LONGEST_CELL, _LONGEST_UNWRAPPED = 200, 40  # characters
_SMALLEST_P = 0.001


def table_html(frame: pl.DataFrame, limit: int = 50) -> Markup:
    """Return the first `limit` rows of a frame as a table, and say how many there are if that is not all."""
    shown = frame.head(limit)
    columns = [[_cell(value, column.name) for value in column.to_list()] for column in shown]
    kinds = [_kind(column, cells) for column, cells in zip(shown, columns, strict=True)]
    rows = list(zip(*columns, strict=True))
    return scoped(render("table.html", names=frame.columns, kinds=kinds, rows=rows, total=frame.height))


def _kind(column: pl.Series, cells: list[str]) -> str:
    if column.dtype.is_numeric():
        return "qk-number"
    return "qk-short" if all(len(cell) <= _LONGEST_UNWRAPPED for cell in cells) else "qk-long"


def _cell(value: object, column: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and column == "p_value" and value < _SMALLEST_P:
        return f"< {_SMALLEST_P}"
    if value is None or isinstance(value, float):
        return number(value, 4 if column.endswith("usd") else 3)
    if isinstance(value, list):
        value = ", ".join(_cell(each, column) for each in value) or number(None)
    return shorten(str(value), _LONGEST_CELL)
