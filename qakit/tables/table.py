"""The one reader of users' tables: files, frames, datasets and lists of records."""

import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from qakit.errors import QakitError
from qakit.tables import archives, files, parquet
from qakit.tables.advice import FixableError, naming
from qakit.tables.delimited import read_delimited
from qakit.tables.headers import columns_of, match_columns
from qakit.tables.json_records import check_limits, json_rows, parse_json, without_stray_texts
from qakit.tables.nested_fields import MISSING, field_names, reach, split_at_key, steps_of
from qakit.tables.nested_rows import Records, evident_path, holds_rows, named_path, unnest
from qakit.tables.typed_values import ErrorValue, as_text, as_texts, native, to_series
from qakit.tables.workbooks import read_workbook
from qakit.text import shorten

MAX_COLUMNS = 5_000
_JSON_LINES = (".jsonl", ".ndjson")
_FORMATS = "CSV, TSV, JSON, JSONL, Parquet or xlsx"
_OLD_OFFICE_MAGIC = b"\xd0\xcf\x11\xe0"
_PDF_MAGIC = b"%PDF"
_OPENING_FENCE = re.compile(r"```\w*(?=\n)")  # ```csv


@dataclass(frozen=True)
class Table:
    """A user's rows, with where each came from and how its values were typed."""

    frame: pl.DataFrame
    name: str
    places: Sequence[str] = ()
    # The values as parsed, for the columns whose type in `frame` loses how they were written.
    cells: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    # For each column that `with_fields` added, the column that it was taken from.
    roots: Mapping[str, str] = field(default_factory=dict)
    # The columns that the rows of a nested list took from the records above them.
    inherited: frozenset[str] = frozenset()

    @property
    def is_flat(self) -> bool:
        """Whether the rows come from a file that can hold a list or an object only as text."""
        return bool(re.search(r"\.(csv|tsv|xlsx)\b", self.name, re.IGNORECASE))

    def where(self, row: int) -> str:
        return f"{self.name}, {self.place(row)}"

    def place(self, row: int) -> str:
        return self.places[row] if self.places else f"row {row + 1}"

    def with_fields(self, names: Iterable[str]) -> "Table":
        """Add a column for each dotted name, such as `answers.text.0`, that is no column yet and that some row has."""
        table = self
        for name in names:
            root, steps = split_at_key(self.frame.columns, steps_of(name))
            if root is None or self.named([name]):  # not `table`, in which `turns.1` would pass for `turns.-1`
                continue
            found = [reach(value, steps) for value in self.values(root)]
            if any(value is not MISSING for value in found):
                check_limits(found, "A cell")  # JSON that was text in a cell has not been through a file's checks
                values = [None if value is MISSING else native(value) for value in found]
                frame = table.frame.with_columns(to_series(name, values))
                table = replace(
                    table, frame=frame, cells={**table.cells, name: values}, roots={**table.roots, name: root}
                )
        return table

    def pick(
        self, wanted: Mapping[str, Sequence[str]], columns: Mapping[str, str | None] | None = None
    ) -> dict[str, str]:
        """Map each of qakit's names to the column that holds it, leaving out those that none does.

        `wanted` gives each name's usual other names, and `columns` is the user's own choice.
        None there means no column.
        """
        chosen = self._chosen(wanted, columns)
        taken = {*chosen.values(), *(self.roots.get(name) for name in chosen.values())}
        picked = {}
        for ours, usual in wanted.items():
            if ours in chosen:
                picked[ours] = chosen[ours]
            if ours in (columns or ()):
                continue
            found = [name for name in self.named([ours, *usual]) if name not in taken]
            found = [name for name in found if name not in self.inherited] or found
            if len(found) > 1:
                raise FixableError(
                    f"{self.name} has {len(found)} columns that could be the {ours}: {', '.join(found)}. "
                    "Say which in columns=.",
                    {f"if it is `{name}`": naming(**{ours: name}) for name in found},
                )
            if found:
                picked[ours] = found[0]
        return picked

    def _chosen(self, wanted: Mapping[str, Sequence[str]], columns: Mapping[str, str | None] | None) -> dict[str, str]:
        """Check the user's `columns`, and replace its values by the table's exact column names."""
        if not isinstance(columns, Mapping | None):
            raise QakitError("columns= maps qakit's names to yours, so it must be a dict.")
        chosen = {}
        for ours, theirs in (columns or {}).items():
            if ours not in wanted:
                raise QakitError(
                    f"columns= has the key {ours!r}. Its keys are qakit's names ({', '.join(wanted)}) "
                    "and its values are yours."
                )
            if theirs is None:
                continue
            found = [theirs] if theirs in self.frame.columns else self.named([theirs])
            if len(found) != 1:
                listed = shorten(", ".join(self._names_near(str(theirs))))
                raise QakitError(f"{self.name} has no column {theirs!r} (found: {listed}). Correct it in columns=.")
            chosen[ours] = found[0]
        return chosen

    def _names_near(self, name: str) -> list[str]:
        """List the columns or, for a dotted name, the fields of the column that it starts with."""
        root, _ = split_at_key(self.frame.columns, steps_of(name))
        if root is None:
            return self.frame.columns
        return field_names(root, next(filter(None, self.values(root)), None))

    def named(self, names: Sequence[str]) -> list[str]:
        """List the columns that have one of these names, ignoring case and separators."""
        return match_columns(self.frame.columns, *names)

    def text(self, column: str, *, strip: bool = True) -> pl.Series:
        """Return a column as it was typed, without the white space around it unless `strip` is off. Blank is null."""
        series = self.frame[column]
        if column in self.cells or not (series.dtype == pl.String or series.dtype.is_integer()):
            series = pl.Series(column, [as_text(value) for value in self.values(column)], pl.String)
        typed = pl.first().cast(pl.String)
        kept = pl.when(typed.str.strip_chars() != "").then(typed.str.strip_chars() if strip else typed)
        text = series.to_frame().select(kept).to_series()
        return series if text.equals(series, check_dtypes=True) else text  # so that a large column is not held twice

    def error_values(self, column: str) -> pl.Series:
        """Mark the cells in which a workbook holds an error, such as #N/A. `text` shows them as the sheet does."""
        if column not in self.cells:
            return pl.repeat(False, self.frame.height, eager=True)
        return pl.Series([isinstance(value, ErrorValue) for value in self.cells[column]], dtype=pl.Boolean)

    def values(self, column: str) -> Sequence[Any]:
        """Return a column as Python values, as they were parsed."""
        if column in self.cells:
            return self.cells[column]
        series = self.frame[column]
        if series.dtype == pl.Float32:
            # Widened directly, a 32-bit 0.1 would print as 0.10000000149011612.
            series = series.cast(pl.String).cast(pl.Float64)
        return series.to_list()


def read_table(
    source: Any, encoding: str | None = None, columns: Mapping[str, Any] | None = None, rows: str | None = None
) -> Table:
    """Read a file, a polars or pandas frame, a `datasets.Dataset` or a list of dicts. `encoding` is a text file's.

    The names in the user's `columns` tell which row is the header, and the dotted ones become columns. `rows` is the
    dotted path of a nested list whose items are the rows.
    """
    files.check_encoding(encoding)
    if not isinstance(rows, str | None):
        raise QakitError(f"rows= is the dotted path of a nested list, not {rows!r}.")
    columns = columns if isinstance(columns, Mapping) else {}  # `pick` refuses anything else
    named = [name for value in columns.values() for name in as_texts(native(value))]
    if isinstance(source, str | os.PathLike):
        found = _read_file(Path(source).expanduser(), encoding, [*named, rows] if rows else named, columns, rows)
    else:
        found = _read_object(source)
    first = next((record for _, record in _records(found, 1).rows), None)
    if path := rows or named_path(first, columns) or evident_path(first, columns):
        found = unnest(_checked(_records(found)), path, named)
    return (found if isinstance(found, Table) else _from_records(found)).with_fields(named)


def _from_json(text: str, name: str, columns: Mapping[str, Any], rows: str | None) -> Records:
    """Return a file's records. A path that starts at a key of its one object makes that object the record."""
    values = parse_json(text, name)
    top = values[0][1] if len(values) == 1 else None
    if isinstance(top, dict) and (split_at_key(list(top), steps_of(rows))[0] if rows else holds_rows(top, columns)):
        return Records([("", top)], name)
    return Records(without_stray_texts(json_rows(values, name, files.kind_of(Path(name)) in _JSON_LINES), name), name)


def _records(found: Table | Records, count: int | None = None) -> Records:
    """Return all the rows as records, or the first `count`."""
    if isinstance(found, Records):
        return found._replace(rows=found.rows[:count])
    table = replace(found, frame=found.frame[:count])
    values = {name: table.values(name) for name in table.frame.columns}
    rows = [(table.place(at), {name: values[name][at] for name in values}) for at in range(table.frame.height)]
    return Records(rows, table.name)


def _read_object(source: Any) -> Table | Records:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return _from_frame(source.lazy().collect(), "the frame")
    if isinstance(source, list | tuple):
        check_limits(source, "the list")
        return Records([(f"item {number}", native(row)) for number, row in enumerate(source, 1)], "the list")
    # Recognised by name, so that neither library is imported for a user who does not use it.
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(source).__mro__}
    if "pandas.DataFrame" in kinds:
        return _from_pandas(source)
    if "datasets.Dataset" in kinds:
        return _from_dataset(source)
    if "datasets.DatasetDict" in kinds:
        raise QakitError(f"This is a DatasetDict. Pass one of its splits ({', '.join(map(str, source))}).")
    raise QakitError(
        f"qakit cannot read a {type(source).__name__} as a table. "
        f"Pass a file ({_FORMATS}), a polars or pandas DataFrame, a datasets.Dataset or a list of dicts."
    )


def _read_file(
    path: Path, encoding: str | None, named: Sequence[str], columns: Mapping[str, Any], rows: str | None
) -> Table | Records:
    """Turn bytes into a table. Parquet, zip and xlsx are recognised by their magic bytes, and the rest is text."""
    name = path.name
    kind = files.kind_of(path)
    if files.read_bytes(path, len(parquet.MAGIC)) == parquet.MAGIC or kind == ".parquet":
        return _from_frame(parquet.read_parquet(path), name)
    data = files.read_bytes(path)
    if data.startswith(archives.MAGIC):
        name, data = archives.only_table(data, name)
        kind = files.kind_of(Path(name))
    if data.startswith(parquet.MAGIC):
        return _from_frame(parquet.read_stream(io.BytesIO(data), name), name)
    if data.startswith(archives.MAGIC):
        sheet_name, grid = read_workbook(data, name, named)
        return _from_columns(*columns_of(grid, sheet_name, "row", named), sheet_name)
    if data.startswith((_OLD_OFFICE_MAGIC, _PDF_MAGIC)):
        raise QakitError(f"{name} is a PDF, or an old or password-protected Office file. Save it as {_FORMATS}.")
    text = _without_fence(files.decode(data, name, encoding))
    looks_like_json = kind not in (".csv", ".tsv") and text.lstrip().startswith(("{", "["))
    if looks_like_json or kind in (".json", *_JSON_LINES):
        return _from_json(text, name, columns, rows)
    grid = read_delimited(text, name, usual="\t" if kind == ".tsv" else ",", named=named)
    return _from_columns(*columns_of(grid, name, "line", named), name)


def _without_fence(text: str) -> str:
    """Take off the code fence around a table that was copied from a chat. Line numbers stay."""
    opening = _OPENING_FENCE.match(text)
    if opening and text.rstrip().endswith("\n```"):
        return text.rstrip()[opening.end() :].removesuffix("```")
    return text


def _from_dataset(dataset: Any) -> Table:
    frame = pl.DataFrame(dataset.with_format("arrow")[:])
    labels = {column: getattr(feature, "names", None) for column, feature in dataset.features.items()}
    return _from_frame(parquet.with_label_names(frame, labels), "the dataset")


def _from_pandas(frame: Any) -> Table:
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index) if index else frame
    names = [str(name) for name in frame.columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise QakitError(f"The frame has two columns named {repeated[0]!r}. Rename one.")
    columns = []
    cells = {}
    for name, (_, series) in zip(names, frame.items(), strict=True):
        has_one_type = series.dtype.kind in "biufMm" or series.dtype == "str"  # numpy's booleans, numbers and times
        if has_one_type:
            columns.append(pl.Series(name, series))
        else:
            values = series.astype(object).where(series.notna(), None).tolist()
            check_limits(values, f"The frame's column {name}")
            cells[name] = native(values)
            columns.append(to_series(name, cells[name]))
    return _check_cell_sizes(Table(pl.DataFrame(columns), "the frame", (), cells))


def _from_frame(frame: pl.DataFrame, name: str) -> Table:
    cells = {column: native(frame[column].to_list()) for column, dtype in frame.schema.items() if dtype == pl.Object}
    frame = frame.with_columns(to_series(column, values) for column, values in cells.items())
    return _check_cell_sizes(Table(frame, name, (), cells))


def _checked(records: Records) -> Records:
    rows, name, _ = records
    if not rows:
        raise QakitError(f"{name} is empty. It needs at least one record.")
    for place, row in rows:
        if not isinstance(row, dict):
            raise QakitError(
                f"{name}, {place} is {shorten(repr(row), 60)}, not a record. "
                'Each must be an object with named fields, such as {"question": ..., "answer": ...}.'
            )
    return records


def _from_records(records: Records) -> Table:
    rows, name, inherited = _checked(records)
    names = dict.fromkeys(column for _, row in rows for column in row)
    if len(names) > MAX_COLUMNS:
        raise QakitError(f"{name} has over {MAX_COLUMNS:,} field names, which is qakit's limit. Use the same in each.")
    columns = {column: [row.get(column) for _, row in rows] for column in names}
    return replace(_from_columns(columns, [place for place, _ in rows], name), inherited=inherited)


def _from_columns(columns: Mapping[str, list[Any]], places: Sequence[str], name: str) -> Table:
    series = {}
    cells = {}
    for column, values in columns.items():
        if set(map(type, values)) <= {str, type(None)}:
            series[column] = pl.Series(values, dtype=pl.String)
        else:
            series[column] = to_series(column, values)
            cells[column] = values
    return _check_cell_sizes(Table(pl.DataFrame(series), name, places, cells))


def _check_cell_sizes(table: Table) -> Table:
    for series in table.frame.iter_columns():
        if series.dtype != pl.String:
            continue
        # Bytes are quick to count, and no text has more characters than bytes.
        for row in (series.str.len_bytes() > files.MAX_CELL).arg_true():
            if len(series[row]) > files.MAX_CELL:
                raise files.cell_too_long(f"{table.where(row)}, column {series.name}")
    return table
