"""A frame as a table."""

import polars as pl
from markupsafe import Markup

from qakit.views.rendering.templating import render, scoped
from qakit.views.rendering.words import cell_text

_LONGEST_UNWRAPPED = 40  # characters


def table_html(frame: pl.DataFrame, limit: int = 50) -> Markup:
    """Return the first `limit` rows of a frame as a table, and say how many there are if that is not all."""
    shown = frame.head(limit)
    columns = [[cell_text(value, column.name) for value in column.to_list()] for column in shown]
    kinds = [_kind(column, cells) for column, cells in zip(shown, columns, strict=True)]
    rows = list(zip(*columns, strict=True))
    return scoped(render("table.html", names=frame.columns, kinds=kinds, rows=rows, total=frame.height))


def _kind(column: pl.Series, cells: list[str]) -> str:
    if column.dtype.is_numeric():
        return "qk-number"
    return "qk-short" if all(len(cell) <= _LONGEST_UNWRAPPED for cell in cells) else "qk-long"
