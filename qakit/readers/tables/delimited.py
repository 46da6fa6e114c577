"""Finding the table in rows of cells, and reading such rows from delimited text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from qakit.errors import QakitError, warn
from qakit.readers import files
from qakit.readers.tables.typed_values import as_text
from qakit.text import fold, shorten

# The rows that are not empty, each after its number. An empty cell is None.
Grid = list[tuple[int, list[Any]]]

_USUAL = re.compile(
    "(task|source|review|excluded|model|gold)?(id|url|question|prompt|input|answer|reference|target|gold|domain|"
    "category|subject|response|prediction|candidate|label|run|sample|study|reason|title|objective)|reasons?forexclusion"
)
_HEADER_WITHIN = 30


def key(name: object) -> str:
    """Give the form in which column names are compared: no case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_.:-]", "", fold(str(name)))


def usual_names(cells: list[Any]) -> int:
    return len(
        {key(cell) for cell in cells if isinstance(cell, str) and len(cell) < 40 and _USUAL.fullmatch(key(cell))}
    )


def _filled(cells: list[Any]) -> int:
    return len(cells) - cells.count(None)


def _reach(cells: list[Any]) -> int:
    return max(at for at, cell in enumerate(cells) if cell is not None)


def find_header(grid: Grid) -> int:
    """Give the index of the header: the first row as wide as the table, unless one below is plainly a header."""
    top = [cells for _, cells in grid[:_HEADER_WITHIN]]
    body = [cells for _, cells in grid[:200]][::-1]
    filled, reach = (Counter(map(measure, body)).most_common(1)[0][0] for measure in (_filled, _reach))
    wide = (at for at, cells in enumerate(top) if _reach(cells) >= reach and _filled(cells) >= min(filled, 2))
    first = next(wide, 0)
    names = [usual_names(cells) for cells in top]
    best = max(range(len(top)), key=lambda at: (names[at], _filled(top[at]) > 1))
    whole = names[best] == _filled(top[best]) == filled and not names[first]
    return best if names[best] > 1 or (names[best] and best < first) or whole else first


def columns_of(grid: Grid, name: str, unit: str) -> tuple[dict[str, list[Any]], list[str]]:
    """Give a grid's columns by name, and the place of each row."""
    if not grid:
        raise QakitError(f"{name} is empty. It needs a header and at least one row.")
    at = find_header(grid)
    number, header = grid[at]
    if any(_filled(cells) > 1 for _, cells in grid[:at]):
        warn(f"{name}: {unit} {number} was taken as the header, and what is above it was not read.")
    body = [row for row in grid[at + 1 :] if row[1] != header]
    if len(body) < len(grid) - at - 1:
        warn(f"{name} repeats its header further down. The repeats were not read as rows.")
    columns: dict[str, list[Any]] = {}
    for index, (title, *values) in enumerate(itertools.zip_longest(header, *(cells for _, cells in body)), 1):
        if title is None and not _filled(values):
            continue
        title = " ".join((as_text(title) or f"column_{index}").replace("\ufeff", "").split())
        if title in columns:
            raise QakitError(f"{name}, {unit} {number} has two columns named {shorten(title, 60)!r}. Rename one.")
        columns[title] = values
    return columns, [f"{unit} {number}" for number, _ in body]


def read_delimited(text: str, name: str, usual: str) -> Grid:
    """Split text at the separator that fits it best; `usual` is the one its extension suggests."""
    # The limit is the process's own, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_CELL))
    if declared := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = max(dict.fromkeys(usual + ",\t;|"), key=lambda each: _fit(text[:200_000], each))
    try:
        grid = list(_rows(text, name, separator, strict=True))
    except QakitError:
        if separator == "\t" and len({line.count("\t") for line in text.split("\n") if "\t" in line}) == 1:
            # Many programs write tab-separated text with no quoting, so a quote there is only a character.
            grid = list(_rows(text, name, separator, quoting=csv.QUOTE_NONE))
        else:
            unpadded = re.sub(r'("(?:[^"]++|"")*+") *(?=[,;|\t\n]|\Z)|("(?:[^"]++|"")*+"?)', r"\1\2", text)
            grid = list(_rows(unpadded, name, separator, strict=True))
    if grid:
        _check_widths(grid[find_header(grid) :], name, separator, text.endswith("\n"))
    return grid


def _rows(text: str, name: str, separator: str, **dialect: Any) -> Iterator[tuple[int, list[Any]]]:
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


def _fit(text: str, separator: str) -> tuple[int, int, int]:
    """Rate a separator by the usual names in the header it gives, then by the rows that are as wide as that."""
    grid = list(itertools.islice(_rows(text, "", separator), 200))
    if not grid:
        return 0, 0, 0
    header = grid[find_header(grid)][1]
    even = sum(len(cells) == len(header) for _, cells in grid) if len(header) > 1 else 0
    return usual_names(header), even, len(header)


def _check_widths(grid: Grid, name: str, separator: str, ended: bool) -> None:
    header = grid[0][1]
    for line, cells in grid:
        if any(cells[len(header) :]):
            raise QakitError(
                f"{name}, line {line} has {len(cells)} cells, but the header (line {grid[0][0]}) has {len(header)}. "
                f"Put quotes around any text that holds {separator!r}."
            )
    width = _reach(header) + 1
    short = [line for line, cells in grid if len(cells) < width]
    if short == [grid[-1][0]] and not ended:
        raise QakitError(
            f"{name}, line {short[0]} is cut off: it has {len(grid[-1][1])} of {width} cells. Complete or remove it."
        )
    if short:
        warn(
            f"{name}, line {short[0]} has fewer cells than the header ({len(short)} such in all). The missing cells "
            "were read as empty. If a text runs over several lines, put it in quotes."
        )
