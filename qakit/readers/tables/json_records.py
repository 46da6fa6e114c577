"""JSON and JSON Lines, with numbers that remember how they were typed."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any, Self

from qakit.errors import QakitError
from qakit.readers import files
from qakit.text import clean, shorten

# A concatenation of files has byte-order marks between its records.
_GAP = re.compile(r"[\s\ufeff]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_FIELDS = {"question", "prompt", "input", "response", "task_id", "study", "excluded"}


class Number(float):
    """A float with its spelling, so that the answer 1.10 does not become 1.1."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str, value: float | None = None) -> Self:
        number = super().__new__(cls, text if value is None else value)
        number.text = text
        return number


def read_json(source: str | os.PathLike[str], encoding: str | None = None) -> list[tuple[int, Any]]:
    """Give each top-level value of a JSON or JSONL file, after the number of the line it starts on."""
    return parse_json(files.read_text(source, encoding), Path(source).name)


def parse_json(text: str, name: str) -> list[tuple[int, Any]]:
    decoder = json.JSONDecoder(parse_float=Number, object_pairs_hook=_object, strict=False)
    values: list[tuple[int, Any]] = []
    line, start, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        where = f"{name}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise files.too_deep(where) from None
        except json.JSONDecodeError as error:
            # A torn record is only noticed on the next line, which is not the one to mend.
            whole = not values and text[start : start + 2] != '{"'
            where = f"{name}, line {error.lineno}" if whole else where
            torn = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
            fault = "is cut off" if torn else f"is not valid JSON ({error.msg.removesuffix(' at')})"
            near = shorten(text[max(start, error.pos - 30) : error.pos + 30])
            raise QakitError(f"{where} {fault}, near {near!r}. Mend or remove that line.") from None
        except ValueError as error:
            raise QakitError(f"{where} cannot be read: {shorten(str(error), 150)}. Mend that record.") from None
        if end - start > files.MAX_CELL or text.count("[", start, end) + text.count("{", start, end) > files.MAX_DEPTH:
            check_limits(value, where)
        values.append((line, clean(value) if _SURROGATE.search(text, start, end) else value))
    return values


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
        level = [item for each in nested.values() for item in (each.values() if isinstance(each, dict) else each)]
    raise files.too_deep(where)


def json_rows(values: list[tuple[int, Any]], name: str, lines: bool) -> list[tuple[str, Any]]:
    """Give the rows that parsed JSON holds, each after its place. With `lines`, a lone object is one row."""
    if len(values) != 1 or (lines and isinstance(values[0][1], dict)):
        return [(f"line {line}", value) for line, value in values]
    top = values[0][1]
    rows = _unwrap(top, name) if isinstance(top, dict) else top if isinstance(top, list) else [top]
    if rows is not None:
        return [(f"record {number}", row) for number, row in enumerate(rows, 1)]
    return [(f"key {key!r}", _keyed(key, value)) for key, value in top.items()]


def _keyed(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {"id": key, "answer": value}
    return {"id" if str(value.get("id", key)) == key else "key": key, **value}


def _unwrap(top: dict[str, Any], name: str) -> list[Any] | None:
    """Give the rows of an object, or None if its keys are ids."""
    parts = list(top.values())
    named = bool(_FIELDS & {key.strip().lower() for key in top})
    names, data = top.get("columns"), top.get("data")
    by_position = isinstance(names, list) and isinstance(data, list)
    if by_position and all(isinstance(row, list) and len(row) == len(top["columns"]) for row in top["data"]):
        return [dict(zip(map(str, top["columns"]), row, strict=True)) for row in top["data"]]
    # pandas writes {column: {row number: value}} unless told otherwise.
    by_column = all(isinstance(part, dict) and part and part.keys() == parts[0].keys() for part in parts)
    if parts and by_column and (named or all(key.isdigit() for key in parts[0])):
        return [{column: part[key] for column, part in top.items()} for key in parts[0]]
    if named and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(top, row, strict=True)) for row in zip(*parts, strict=True)]
    if named:
        return [top]
    tables = {key: part for key, part in top.items() if isinstance(part, list) and part and isinstance(part[0], dict)}
    if len(tables) == 1:
        return next(iter(tables.values()))
    if tables and not any("role" in part[0] for part in tables.values()):
        found = shorten(", ".join(tables), 100)
        raise QakitError(f"{name} holds several lists of records ({found}). Load it with json, and pass one list.")
    return None
