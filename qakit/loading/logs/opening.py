"""Telling a log by its first bytes, so that a user's large table is not read twice."""

from pathlib import Path
from typing import Any

from qakit.messages import Json
from qakit.tables import files
from qakit.tables.json_records import read_json

_JSON_KINDS = (".json", ".jsonl", ".ndjson", ".txt", "")
# Byte-order marks, and the zeros that UTF-16 puts between ASCII characters.
_PADDING = b"\xef\xbb\xbf\xff\xfe\x00"


def opening(path: Path, count: int) -> bytes:
    """Return the start of a JSON file, in which keys can be found whatever its encoding; nothing for other files."""
    if files.kind_of(path) not in _JSON_KINDS:
        return b""
    return files.read_bytes(path, count).translate(None, _PADDING)


def mentions(path: Path, *keys: str) -> bool:
    """Return whether a JSON file has all of these keys within the length of one record."""
    start = opening(path, files.MAX_CELL)
    return all(f'"{key}"'.encode() in start for key in keys)


def records_with(path: Path, encoding: str | None, *keys: str) -> list[Json] | None:
    """Return a file's records, from lines or from one list. None if the first lacks any of these keys."""
    values: list[Any] = [value for _, value in read_json(path, encoding)]
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if values and isinstance(values[0], dict) and set(keys) <= values[0].keys():
        return values
    return None
