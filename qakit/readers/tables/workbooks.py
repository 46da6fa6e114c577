"""The rows of an xlsx workbook, as a spreadsheet shows them."""

import datetime
import io
import re
import warnings
import zipfile
from typing import Any

from qakit.errors import QakitError, warn
from qakit.readers import files
from qakit.readers.tables.delimited import Grid, find_header, usual_names
from qakit.readers.tables.json_records import Number
from qakit.readers.tables.typed_values import Truth

_UNCOMPUTED = re.compile(rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f\b[^>]*>[^<]*</f>(?:<v\s*/>|<v></v>)?</c>')
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")


def read_workbook(data: bytes, name: str) -> tuple[str, Grid]:
    """Give the visible sheet that looks most like qakit's tables, and what to call it."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(part.file_size for part in archive.infolist()) > files.MAX_BYTES:
                raise files.too_large(name, files.MAX_BYTES)
            with warnings.catch_warnings():
                # openpyxl warns of styles and extensions that it would lose on saving.
                warnings.filterwarnings("ignore", module="openpyxl")
                sheets = _sheets(data, archive, name)
    except QakitError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise QakitError(f"{name} is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV.") from None
    if len(sheets) < 2:
        return name, next(iter(sheets.values()), [])
    rates = {title: usual_names(grid[find_header(grid)][1]) for title, grid in sheets.items()}
    best = max(sheets, key=lambda title: (rates[title], 0 if rates[title] else len(sheets[title])))
    others = [title for title, grid in sheets.items() if title != best and any(len(row) > 1 for _, row in grid)]
    if others:
        warn(f"{name}: only the sheet {best!r} was read, not {others}. To read another, save it as a file of its own.")
    return f"{name}, sheet {best!r}", sheets[best]


def _sheets(data: bytes, archive: zipfile.ZipFile, name: str) -> dict[str, Grid]:
    import openpyxl

    sheets = {}
    for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
        if sheet.sheet_state != "visible":
            continue
        # Streaming hides formulas and merges, so those two are looked up in the sheet's own XML.
        xml = archive.read(sheet._worksheet_path)
        if formula := _UNCOMPUTED.search(xml):
            raise QakitError(
                f"{name}, sheet {sheet.title!r}, cell {formula[1].decode()} is a formula with no saved value. "
                "Open and save the file in a spreadsheet program, or store the cell as text."
            )
        sheet.reset_dimensions()  # some programs write a wrong size
        shown = ((number, [_shown(cell) for cell in row]) for number, row in enumerate(sheet.iter_rows(), 1))
        rows = {number: row for number, row in shown if row.count(None) < len(row)}
        for letters, top, bottom in _MERGED.findall(xml):
            column, first = openpyxl.utils.column_index_from_string(letters.decode()), rows.get(int(top), [])
            for number in range(int(top) + 1, min(int(bottom), next(reversed(rows), 0)) + 1):
                if number in rows and len(first) >= column:
                    rows[number] += [None] * (column - len(rows[number]))
                    rows[number][column - 1] = first[column - 1]
        if rows:
            sheets[sheet.title] = list(rows.items())
    return sheets


def _shown(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        # Excel stores a carriage return as _x000D_.
        return value.replace("_x000D_", "").replace("\r\n", "\n") if value.strip() else None
    if isinstance(value, bool):
        return Truth(str(value).upper())
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date()
    if isinstance(value, int | float):
        if match := _PLAIN_FORMAT.fullmatch(cell.number_format or ""):
            # 007, 1.10 and 50% are numbers with a format. One that hides digits is not followed.
            scaled, places = value * (100 if match[3] else 1), len(match[2] or "")
            text = f"{scaled:0{len(match[1]) + places + bool(places)}.{places}f}"
            text = (text if abs(float(text) - scaled) < 1e-12 * abs(scaled) else f"{scaled:.15g}") + match[3]
            return value if text == str(value) else Number(text, value)
        if isinstance(value, float):
            return Number(f"{value:.15g}", value)
    return value
