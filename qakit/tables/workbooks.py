"""The rows of an xlsx workbook, as a spreadsheet shows them."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from qakit.errors import QakitError
from qakit.tables import archives
from qakit.tables.headers import Cells, Grid, count_named, count_usual_names, find_header
from qakit.tables.typed_values import ErrorValue, Number, Truth

# <c r="C2"><f>1+1</f><v/></c>, as a library writes it. A spreadsheet program would have filled in <v>.
_FORMULA_WITHOUT_VALUE = re.compile(
    rb"""
    <c [ ] r="([A-Z]+\d+)"
    (?! [^>]* t="str" ) [^>]* >       # a formula that gives text may well give none
    <f\b [^>]* > [^<]* </f>
    (?: <v\s*/> | <v></v> )?
    </c>
    """,
    re.VERBOSE,
)
# <mergeCell ref="A2:A5": the column, the top row and the bottom row.
_MERGED_CELLS = re.compile(rb'<mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
# The number formats 000, 0.00 and 0%.
_PLAIN_FORMAT = re.compile(r"(?P<digits>0+)(?:\.(?P<decimals>0+))?(?P<percent>%?)")


def read_workbook(data: bytes, name: str, named: Sequence[str] = ()) -> tuple[str, Grid]:
    """Return the visible sheet that looks most like qakit's tables, and what to call it."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            archives.check_size(archive, archive.infolist(), name)
        # openpyxl warns of styles and extensions that it would lose on saving.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            sheets = _sheets(data, name)
    except QakitError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise QakitError(f"{name} is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV.") from None
    if len(sheets) < 2:
        return name, next(iter(sheets.values()), [])
    ratings = {title: _rate_sheet(grid, named) for title, grid in sheets.items()}
    best = max(ratings, key=ratings.__getitem__)
    most_named, most_usual, _ = ratings[best]
    tables = [
        title
        for title, (given, usual, _) in ratings.items()
        if len(sheets[title]) > 1 and given == most_named and (given > 1 or usual >= max(min(most_usual, 2), 1))
    ]
    if len(tables) > 1:
        raise QakitError(
            f"{name} has such a table on several sheets ({', '.join(tables)}). Save one as a file of its own, or pass "
            f"pandas.read_excel(file, sheet_name={best!r}, dtype=str, keep_default_na=False)."
        )
    return f"{name}, sheet {best!r}", sheets[best]


def _rate_sheet(grid: Grid, named: Sequence[str]) -> tuple[int, int, int]:
    """Rate a sheet by the user's names in its header, then by the usual ones or, if it has none, by its length."""
    _, header = grid[find_header(grid, named)]
    usual = count_usual_names(header)
    return count_named(header, named), usual, 0 if usual else len(grid)


def _sheets(data: bytes, name: str) -> dict[str, Grid]:
    from openpyxl.reader.excel import ExcelReader

    reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True)
    reader.read()
    sheets = {}
    for entry, part in reader.parser.find_sheets():
        sheet = reader.wb[entry.name]
        if entry.state != "visible" or sheet not in reader.wb.worksheets:  # the others are charts
            continue
        # Read-only mode hides formulas and merges, so those two are looked up in the sheet's own XML.
        xml = reader.archive.read(part.target)
        if formula := _FORMULA_WITHOUT_VALUE.search(xml):
            raise QakitError(
                f"{name}, sheet {sheet.title!r}, cell {formula[1].decode()} is a formula with no saved value. "
                "Open and save the file in a spreadsheet program, or store the cell as text."
            )
        if rows := dict(_filled_rows(sheet)):
            _fill_merged(rows, xml)
            sheets[sheet.title] = list(rows.items())
    return sheets


def _filled_rows(sheet: Any) -> Iterator[tuple[int, Cells]]:
    """Yield each row that has a value, after its number and up to its last value."""
    sheet.reset_dimensions()  # or one formatted cell in the last column would pad every row to 16,384 cells
    for number, row in enumerate(sheet.iter_rows(), 1):
        shown = {cell.column: _shown(cell) for cell in row if cell.value is not None}
        if filled := [column for column, value in shown.items() if value is not None]:
            yield number, [shown.get(column) for column in range(1, max(filled) + 1)]


def _fill_merged(rows: dict[int, Cells], xml: bytes) -> None:
    """Copy each cell that is merged down a column into the rows that it covers."""
    from openpyxl.utils import column_index_from_string

    last_row = next(reversed(rows))
    for letters, top, bottom in _MERGED_CELLS.findall(xml):
        column = column_index_from_string(letters.decode())
        top_cells = rows.get(int(top), [])
        if len(top_cells) < column:
            continue
        for number in range(int(top) + 1, min(int(bottom), last_row) + 1):
            if number in rows:
                rows[number] += [None] * (column - len(rows[number]))
                rows[number][column - 1] = top_cells[column - 1]


def _shown(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":
        return ErrorValue(value)
    if isinstance(value, str):
        # Excel stores a carriage return as _x000D_.
        return value.replace("_x000D_", "").replace("\r\n", "\n") if value.strip() else None
    if isinstance(value, bool):
        return Truth(str(value).upper())
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date()
    if isinstance(value, int | float):
        if style := _PLAIN_FORMAT.fullmatch(cell.number_format or ""):
            text = _formatted(value, style)
            return value if text == str(value) else Number(text, value)
        if isinstance(value, float):
            return Number(f"{value:.15g}", value)
    return value


def _formatted(value: float, style: re.Match[str]) -> str:
    """Format a number as 007, 1.10 or 50%. A format that hides digits is not followed."""
    scaled = value * 100 if style["percent"] else value
    places = len(style["decimals"] or "")
    width = len(style["digits"])
    if places:
        width += len(".") + places
    text = f"{scaled:0{width}.{places}f}"
    is_exact = abs(float(text) - scaled) < 1e-12 * abs(scaled)
    if not is_exact:
        text = f"{scaled:.15g}"
    return text + style["percent"]
