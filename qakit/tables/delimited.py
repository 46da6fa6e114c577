"""The rows of CSV, TSV and other delimited text."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from qakit.errors import QakitError
from qakit.tables import files
from qakit.tables.headers import (
    SAMPLED_ROWS,
    Cells,
    Grid,
    count_named,
    count_usual_names,
    find_header,
    is_total,
    last_filled,
)

_SEPARATORS = ",\t;|"
# Excel's first line `sep=;`, which it quotes and pads when it saves the file again.
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_QUOTED_CELL = re.compile(
    r"""
      ( " (?: [^"]++ | "" )*+ " ) [ ]* (?= [,;|\t\n] | \Z )   # "Paris"  , with padding, which is left out
    | ( " (?: [^"]++ | "" )*+ "? )                            # any other, so that its inside is passed over
    """,
    re.VERBOSE,
)


def read_delimited(text: str, name: str, usual: str, named: Sequence[str] = ()) -> Grid:
    """Split text at the separator that fits it best; `usual` is the one its extension suggests."""
    # The limit is the process's own, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_CELL))
    text = text.replace("\n\ufeff", "\n")  # each of several joined files starts with a byte-order mark
    if declared := _DECLARED_SEPARATOR.match(text):
        separator = declared[1]
        text = text[declared.end() - 1 :]  # the line end stays, and with it the line numbers
        text = text.replace(f"\n{declared[0]}", "\n\n")
    else:
        candidates = dict.fromkeys(usual + _SEPARATORS)
        separator = max(candidates, key=lambda candidate: _rate_separator(text[:200_000], candidate, named))
    grid = _split(text, name, separator)
    if not grid:
        return grid
    if separator == "\t":
        _check_swallowed_rows(grid, text, name, width=len(grid[find_header(grid, named)][1]))
    _check_widths(grid[find_header(grid, named) :], name, separator, named, ended=text.endswith("\n"))
    return grid


def _check_swallowed_rows(grid: Grid, text: str, name: str, width: int) -> None:
    """Refuse a TSV in which what lies between two quotes could be one cell, or rows with no quoting."""
    lines = text.split("\n")
    for first, cells in grid:
        if not any(cell and "\n" in cell and "\t" in cell for cell in cells):
            continue
        spanned = lines[first - 1 : first + sum(cell.count("\n") for cell in cells if cell)]
        are_whole_rows = all(line.count("\t") == width - 1 for line in spanned if line)
        # Indented code and doubled quotes are signs of a cell that was quoted on purpose.
        is_quoted = any(line.startswith("\t") for line in spanned[1:]) or any('""' in line for line in spanned)
        if are_whole_rows and not is_quoted:
            raise QakitError(
                f"{name}, line {first} opens a quote that ends on line {first + len(spanned) - 1}, yet each of those "
                "lines is a whole row. If quotes are only characters there, pass pl.read_csv(file, separator='\\t', "
                "quote_char=None, infer_schema=False). If the lines are one cell, leave quote_char out."
            )


def _split(text: str, name: str, separator: str) -> Grid:
    try:
        return list(_rows(text, name, separator, strict=True))
    except QakitError:
        tabs_per_line = {line.count("\t") for line in text.split("\n") if "\t" in line}
        if separator == "\t" and len(tabs_per_line) == 1:
            # Many programs write tab-separated text with no quoting, so a quote there is only a character.
            return list(_rows(text, name, separator, quoting=csv.QUOTE_NONE))
        unpadded = _QUOTED_CELL.sub(r"\1\2", text)
        return list(_rows(unpadded, name, separator, strict=True))


def _rows(text: str, name: str, separator: str, **dialect: Any) -> Iterator[tuple[int, Cells]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            row = [cell.rstrip(" ") if cell.strip() else None for cell in cells]
            if any(row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise files.cell_too_long(f"{name}, line {line}") from None
        raise QakitError(
            f"{name}, line {line} has a quote that is not closed where its cell ends, or the file is cut off there. "
            'Put the whole cell in quotes, and double the quotes inside it ("").'
        ) from None


def _rate_separator(text: str, separator: str, named: Sequence[str]) -> tuple[int, int, int, int]:
    """Rate a separator by the names in the header it gives, then by the rows that are as wide as that."""
    grid = list(itertools.islice(_rows(text, "", separator), SAMPLED_ROWS))
    if not grid:
        return 0, 0, 0, 0
    header = grid[find_header(grid, named)][1]
    even = sum(len(cells) == len(header) for _, cells in grid) if len(header) > 1 else 0
    return count_named(header, named) if even else 0, count_usual_names(header), even, len(header)


def _check_widths(grid: Grid, name: str, separator: str, named: Sequence[str], ended: bool) -> None:
    header_line, header = grid[0]
    last_line, last_cells = grid[-1]
    for line, cells in grid:
        if any(cells[len(header) :]):
            raise QakitError(
                f"{name}, line {line} has {len(cells)} cells, but the header (line {header_line}) has {len(header)}. "
                f"Put quotes around any text that holds {separator!r}."
            )
    width = last_filled(header) + 1
    short = [line for line, cells in grid if len(cells) < width and not is_total(cells)]
    if short == [last_line] and not ended:
        raise QakitError(
            f"{name}, line {last_line} is cut off: it has {len(last_cells)} of {width} cells. Complete or remove it."
        )
    # Programs leave out the empty cells that end a row. A text that runs on without quotes leaves two halves of one.
    for (line, cells), (next_line, rest) in itertools.pairwise(grid[1:] if short else ()):
        lacked = header[len(cells) :]
        is_halved = len(cells) + len(rest) - 1 == width and not is_total(rest)
        if is_halved and (len(rest) == 1 or count_usual_names(lacked) or count_named(lacked, named)):
            raise QakitError(
                f"{name}, lines {line} and {next_line} may be one row: together they have the header's {width} cells. "
                f"Put quotes around a text that runs over several lines, or end a short row with {separator!r}."
            )
