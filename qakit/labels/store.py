"""The file in which `explore` keeps labels: one JSON line for each edit, only ever appended to.

A line says who made the edit, and when. It sets one thing: the label of a task's answer, the note on one transcript,
or one transcript's value of a column. Each person's latest edit holds, so the order of the lines does not matter.
"""

import codecs
import json
import os
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.folders import project_root
from qakit.errors import QakitError, warn
from qakit.labels.entries import Labels, Line, entries_of, transcript_key, wording
from qakit.migrations.label_lines import upgrade_line
from qakit.migrations.variants import upgrade_lines
from qakit.text import clean, digest, shorten

# Every line of the store starts with its format's version, under this key.
MARK, _VERSION = "qakit_labels", 2
# The version of the rules by which a line's answer was read from a reply.
_READING = 3
# Joining files may put two edits on one line. Inside a string the quotes would be escaped.
_EDIT_START = re.compile(rf'(?=\{{"{MARK}":)'.encode())
_GIT_CONFLICT = re.compile(rb"<{7}|={7}|>{7}|\|{7}")
_SUFFIXES = ("", ".jsonl", ".ndjson", ".txt")

Location = str | os.PathLike[str] | None


def store_path(path: Location = None) -> Path:
    """Return the file of saved labels. It is outside the cache, because nobody can compute a label again."""
    return Path(path).expanduser() if path else project_root() / "labels" / "labels.jsonl"


def timestamp(when: float | None = None) -> str:
    """Return seconds since 1970, or the present, as text that sorts by time."""
    return (datetime.now(UTC) if when is None else datetime.fromtimestamp(when, UTC)).isoformat(timespec="microseconds")


def save_label(row: Mapping[str, Any], label: bool | None, path: Location = None, **fields: Any) -> None:
    """Append the label of this row's answer; None removes it. `fields` are `annotator`, `saved`, `queue` and `runs`."""
    _append(row, path, only="label", label=label, **fields)


def save_note(row: Mapping[str, Any], note: str, path: Location = None, **fields: Any) -> None:
    _append(row, path, only="note", note=note, transcript=transcript_key(row), **fields)


def save_value(row: Mapping[str, Any], column: str, label: object, path: Location = None, **fields: Any) -> None:
    """Append the value that a column should have for this transcript, with a digest of the reply that was read."""
    reply = digest(row["response"], 12) if row.get("response") else None
    _append(row, path, only="column", column=column, label=label, transcript=transcript_key(row), reply=reply, **fields)


def _append(row: Mapping[str, Any], path: Location, **edit: Any) -> None:
    file = store_path(path)
    if is_table(file):
        raise QakitError(f"The label was not saved: {file} is not qakit's file of labels. Pass a new file as labels=.")
    record = {MARK: _VERSION, "annotator": None, "saved": timestamp(), "task_id": row["task_id"]}
    record |= {"answer": row["answer"], "reading": _READING, **edit}
    if row.get("question"):
        record["wording"] = wording(row)
    line = json.dumps(clean(record), ensure_ascii=False).encode() + b"\n"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a+b") as store:
            store.seek(max(store.tell() - 1, 0))
            # One write, so that other kernels' lines never come between. A line torn by a crash is ended first.
            store.write(line if store.read(1) in (b"", b"\n") else b"\n" + line)
            store.flush()
            os.fsync(store.fileno())
    except OSError as error:
        raise QakitError(f"The label was not saved: {error}. Make {file} writable.") from None


def saved_labels(paths: Iterable[Location], frame: pl.DataFrame) -> Labels:
    """Return what these stores hold together, under the ids that the tasks have in `frame`."""
    files = dict.fromkeys(map(store_path, paths))
    lines = [line for file in files if file.exists() for line in _read_lines(file)]
    return entries_of(upgrade_lines(lines, frame))


def _read_lines(file: Path) -> list[Line]:
    lines: list[Line] = []
    damaged = []
    for number, text in enumerate(file.read_bytes().splitlines(), 1):
        for edit in _EDIT_START.split(text):
            if not (edit := edit.removesuffix(codecs.BOM_UTF8).strip()) or _GIT_CONFLICT.match(edit):
                continue
            try:
                line = json.loads(edit)
                if line[MARK] > _VERSION:
                    raise QakitError(f"{file}, line {number} was saved by a newer qakit. Upgrade qakit to read it.")
                line["task_id"] = str(line["task_id"])
                if line[MARK] == _VERSION:
                    current = [line | {"saved": timestamp(datetime.fromisoformat(line["saved"]).timestamp())}]
                else:
                    current = upgrade_line(line, number)
                entries_of(current)  # fails if a field is missing or of the wrong type
                lines += current
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                damaged.append(str(number))
    if damaged:
        warn(f"{file}: line {shorten(', '.join(damaged), 80)} cannot be read and was skipped. The rest is intact.")
    return lines


def require_store_name(file: Path) -> None:
    """Refuse to start a store under a name that promises another format."""
    if file.suffix.lower() not in _SUFFIXES and not is_store(file):
        raise QakitError(
            f"Labels are saved as JSON lines, which the name {file.name} does not say. Pass "
            f"labels={file.with_suffix('.jsonl').name!r}. For a table, write out the columns that with_labels adds."
        )


def is_table(file: Path) -> bool:
    """Return whether a file holds something of the user's, to which no line may be added."""
    if not file.is_file() or is_store(file):
        return False
    with file.open("rb") as opened:
        start = opened.readline(64).strip() or opened.read(4096).strip()
    return not f'{{"{MARK}":'.encode().startswith(start)  # else it is empty, or its first line was torn early


def is_store(source: Any) -> bool:
    """Tell a store from a user's table of labels. Its first lines may be damaged, or git's."""
    if not isinstance(source, str | os.PathLike) or not source or not store_path(source).is_file():
        return False
    with store_path(source).open("rb") as file:
        return any(f'"{MARK}":'.encode() in file.readline(1 << 20) for _ in range(10))
