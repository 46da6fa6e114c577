"""JSON and JSON Lines, and the rows that they hold."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from qakit.errors import QakitError, warn
from qakit.tables import files
from qakit.tables.advice import FixableError
from qakit.tables.typed_values import Number
from qakit.text import clean, shorten

# A concatenation of files has byte-order marks between its records.
_GAP = re.compile(r"[\s\ufeff]*")
# \ud83d, half of a pair. One that stands alone cannot be stored as UTF-8.
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# An object with one of these keys is a record or a set of columns, not a map from ids.
_FIELDS = {"question", "prompt", "input", "response", "task_id", "study", "excluded"}
_LONGEST_STRAY = 40  # characters


class InvalidJson(QakitError):
    """The text is cut off, or is no JSON."""


def read_json(source: str | os.PathLike[str], encoding: str | None = None) -> list[tuple[int, Any]]:
    """Return each top-level value of a JSON or JSONL file, after the number of the line it starts on."""
    return parse_json(files.read_text(source, encoding), Path(source).name)


def parse_json(text: str, name: str, line: int = 1) -> list[tuple[int, Any]]:
    """Parse a text that begins on this `line` of its file."""
    decoder = json.JSONDecoder(parse_float=Number, object_pairs_hook=_object, strict=False)
    values: list[tuple[int, Any]] = []
    start = end = 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        where = f"{name}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise files.too_deep(where) from None
        except json.JSONDecodeError as error:
            # In JSON Lines a torn record is only noticed on the next line, which is not the one to mend.
            is_one_document = not values and not text.startswith('{"', start)
            further = text.count("\n", start, error.pos) if is_one_document else 0
            raise _invalid(error, f"{name}, line {line + further}", start) from None
        except ValueError as error:
            raise QakitError(f"{where} cannot be read: {shorten(str(error), 150)}. Mend that record.") from None
        brackets = text.count("[", start, end) + text.count("{", start, end)
        if end - start > files.MAX_CELL or brackets > files.MAX_DEPTH:  # most records are too small to break a limit
            check_limits(value, where)
        if _SURROGATE.search(text, start, end):
            value = clean(value)
        values.append((line, value))
    return values


def _invalid(error: json.JSONDecodeError, where: str, start: int) -> QakitError:
    is_torn = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
    fault = "is cut off" if is_torn else f"is not valid JSON ({error.msg.removesuffix(' at')})"
    near = shorten(error.doc[max(start, error.pos - 30) : error.pos + 30])
    return InvalidJson(f"{where} {fault}, near {near!r}. Mend or remove that line.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {key!r} is repeated within one object")
    return found


def check_limits(value: Any, where: str) -> None:
    level = [value]
    for _ in range(files.MAX_DEPTH + 1):
        if any(isinstance(item, str) and len(item) > files.MAX_CELL for item in level):
            raise files.cell_too_long(where)
        # By identity, so that a Python object which holds itself does not multiply.
        nested = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not nested:
            return
        level = []
        for container in nested.values():
            level += container.values() if isinstance(container, dict) else container
    raise files.too_deep(where)


def json_rows(values: list[tuple[int, Any]], name: str, lines: bool) -> list[tuple[str, Any]]:
    """Return the rows that parsed JSON holds, each after its place. With `lines`, a lone object is one row."""
    if len(values) != 1 or (lines and isinstance(values[0][1], dict)):
        return [(f"line {line}", value) for line, value in values]
    _, top = values[0]
    if isinstance(top, dict):
        rows = _rows_of_object(top, name)
    elif isinstance(top, list):
        rows = top
    else:
        rows = [top]
    if rows is None:
        return [(f"key {key!r}", with_id(key, value)) for key, value in top.items()]
    return [(f"record {number}", row) for number, row in enumerate(rows, 1)]


def without_stray_texts(rows: list[tuple[str, Any]], name: str) -> list[tuple[str, Any]]:
    """Leave out a few short texts among many records, which MMLU-Pro's own script writes into its results."""
    stray = [place for place, row in rows if isinstance(row, str) and len(row) < _LONGEST_STRAY]
    if not stray or len(stray) > len(rows) / 100:
        return rows
    warn(f"{name}: left out {len(stray)} short texts that are no records (first: {stray[0]}).")
    left_out = set(stray)
    return [(place, row) for place, row in rows if place not in left_out]


def with_id(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {"id": key, "answer": value}
    has_another_id = str(value.get("id", key)) != key
    return {"key" if has_another_id else "id": key, **value}


def _rows_of_object(top: dict[str, Any], name: str) -> list[Any] | None:
    """Return the rows of an object, or None if its keys are ids."""
    parts = list(top.values())
    has_fields = any(key.strip().lower() in _FIELDS for key in top)
    if _is_split_layout(top):
        names = [str(column) for column in top["columns"]]
        return [dict(zip(names, row, strict=True)) for row in top["data"]]
    if _is_columns_layout(parts, has_fields):
        return [{column: part[key] for column, part in top.items()} for key in parts[0]]
    if has_fields and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        # {"question": [...], "answer": [...]}
        return [dict(zip(top, row, strict=True)) for row in zip(*parts, strict=True)]
    if has_fields:
        return [top]
    return _wrapped_records(top, name)


def _is_split_layout(top: dict[str, Any]) -> bool:
    """pandas' `split`: {"columns": ["question", "answer"], "data": [[..., ...]]}."""
    names, rows = top.get("columns"), top.get("data")
    if not isinstance(names, list) or not isinstance(rows, list):
        return False
    return all(isinstance(row, list) and len(row) == len(names) for row in rows)


def _is_columns_layout(parts: list[Any], has_fields: bool) -> bool:
    """What pandas writes unless told otherwise: {"question": {"0": ...}, "answer": {"0": ...}}."""
    if not parts or not all(isinstance(part, dict) and part and part.keys() == parts[0].keys() for part in parts):
        return False
    return has_fields or all(key.isdigit() for key in parts[0])


def _wrapped_records(top: dict[str, Any], name: str) -> list[Any] | None:
    """Return the one list of records in {"version": 1, "data": [{...}]}."""
    tables = {key: part for key, part in top.items() if isinstance(part, list) and part and isinstance(part[0], dict)}
    if len(tables) == 1:
        return next(iter(tables.values()))
    are_chats = any("role" in records[0] for records in tables.values())
    if tables and not are_chats:
        found = shorten(", ".join(tables), 100)
        raise FixableError(
            f"{name} holds several lists of records ({found}). Pass one of them.",
            {f"for `{key}`": {"rows": key} for key in tables},
            are_guesses=True,
        )
    return None
