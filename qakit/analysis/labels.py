"""People's labels: reading them as typed, keeping them, and joining them to rows."""

import json
import os
import unicodedata
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.folders import project_root
from qakit.errors import QakitError, warn
from qakit.readers.tables.table import read_table
from qakit.schema import require
from qakit.text import clean, digest, plain, shorten

# Every line of the store starts with its format's version, under this key.
_MARK, _VERSION = "qakit_labels", 1
_SPELLINGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "correct", "right", "pass", "ok", "✓", "✔"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "incorrect", "wrong", "fail", "✗", "✘"], False),
    # A spreadsheet saves TRUE and FALSE in its own language.
    **dict.fromkeys(["wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True),
    **dict.fromkeys(["falsch", "faux", "falso", "onwaar"], False),
    **dict.fromkeys(["", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unsure", "skip"]),
}
_FILE_COLUMNS = {
    "task_id": ("task_id",),
    "source_id": ("source_id", "id"),
    "question": ("question",),
    "answer": ("answer", "model_answer", "candidate", "prediction"),
    "label": ("label", "human_label", "acceptable", "acceptable?"),
    "note": ("label_note", "note", "notes", "comment"),
}
# (task, answer) -> (label, note)
Labels = dict[tuple[str, str], tuple[bool | None, str | None]]


def with_labels(frame: pl.DataFrame, source: Any = None, *, columns: Mapping[str, str] | None = None) -> pl.DataFrame:
    """Join labels (is this answer right?) to the rows with the same task and answer.

    `source` is a file or a frame with `answer`, `label`, an optional `note`, and one of `task_id`, `source_id` and
    `question`; `columns` maps these names to yours. Without one, the labels saved by `explore` are used. Adds `label`,
    `label_note` and `fold`: `tune` or `held_out`, always the same for a task. A row that gets no label keeps the one
    it had. Labels that match no row are reported in a warning.

    >>> qa.agreement(qa.with_labels(graded, "labels.csv"), by="fold")
    """
    require(frame, ["task_id", "answer"], "with_labels")
    saved = source is None or _is_store(source)
    labels, task_columns = (saved_labels(source), ["task_id"]) if saved else _read_file(source, columns)
    answers = frame["answer"].cast(pl.String)
    values = read_labels(frame, "label").to_list() if "label" in frame.columns else [None] * frame.height
    notes = frame["label_note"].to_list() if "label_note" in frame.columns else [None] * frame.height
    unmatched = {key: None for key, (label, _) in labels.items() if label is not None}
    for column in (name for name in task_columns if name in frame.columns):
        for at, (task, answer) in enumerate(zip(frame[column].cast(pl.String), answers, strict=True)):
            if (key := label_key(task, answer)) in labels:
                unmatched.pop(key, None)
                label, note = labels[key]
                # Only a joined label has a note, so removing a saved one never erases a data set's own.
                if label is not None or notes[at] is not None:
                    values[at] = label
                notes[at] = note
    if unmatched:
        task, answer = next(iter(unmatched))
        warn(
            f"{len(unmatched)} of {len(labels)} labels match no row's task and answer, "
            f"such as task {shorten(task, 80)!r} with the answer {shorten(answer, 80)!r}."
        )
    tasks = frame["task_id"].cast(pl.String)
    folds = {task: "tune" if int(digest(task, 8), 16) % 2 else "held_out" for task in tasks.unique()}
    return frame.with_columns(
        label=pl.Series(values, dtype=pl.Boolean),
        label_note=pl.Series(notes, dtype=pl.String),
        fold=pl.Series([folds[task] for task in tasks], dtype=pl.String),
    )


def label_key(task: str | None, answer: str | None) -> tuple[str, str]:
    """Give what a label is tied to, without what a spreadsheet may change. Case stays: mM is not mm."""
    task, answer = (plain(unicodedata.normalize("NFC", text or "")) for text in (task, answer))
    return task, answer


def read_labels(frame: pl.DataFrame, column: str, where: Callable[[int], str] | None = None) -> pl.Series:
    """Give a column of labels, as people type them, as true, false and null."""
    if frame.schema[column].is_nested():
        raise QakitError(f"The column {column} holds {frame.schema[column]}. It needs one label for each row.")
    typed = frame[column].cast(pl.String)
    words = typed.str.to_lowercase().str.strip_chars().str.strip_chars_end(".")
    if (unknown := (~words.is_in(list(_SPELLINGS))).arg_true()).len():
        at = unknown[0]
        raise QakitError(
            f"{where(at) if where else f'Row {at}'} has {shorten(typed[at], 80)!r} in the column {column}. A label "
            "says whether the answer is right: true or false, yes or no, 1 or 0, correct or incorrect, or blank. "
            "If the column means something else, rename it."
        )
    return words.replace_strict(_SPELLINGS, default=None, return_dtype=pl.Boolean)


def store_path(path: str | os.PathLike[str] | None = None) -> Path:
    """Give the file of saved labels. It is outside the cache, because nobody can compute a label again."""
    return Path(path).expanduser() if path else project_root() / "labels" / "labels.jsonl"


def save_label(
    row: Mapping[str, Any], label: bool | None, note: str = "", path: str | os.PathLike[str] | None = None
) -> None:
    """Append a label for this row's task and answer. The latest wins, and None removes."""
    file = store_path(path)
    record = {
        _MARK: _VERSION,
        "task_id": row["task_id"],
        "answer": row["answer"],
        "label": label,
        "note": note,
        "saved": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    line = json.dumps(clean(record), ensure_ascii=False).encode() + b"\n"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a+b") as store:
            store.seek(max(store.tell() - 1, 0))
            # A line torn by a crash must not swallow the next one.
            store.write(line if store.read(1) in (b"", b"\n") else b"\n" + line)
            store.flush()
            os.fsync(store.fileno())
    except OSError as error:
        raise QakitError(f"The label was not saved: {error}. Make {file} writable.") from None


def saved_labels(path: str | os.PathLike[str] | None = None) -> Labels:
    """Give the latest label and note for each `label_key`."""
    file = store_path(path)
    labels: Labels = {}
    damaged = []
    for number, line in enumerate(file.read_bytes().splitlines() if file.exists() else [], 1):
        try:
            record = json.loads(line)
            if record[_MARK] > _VERSION:
                raise QakitError(f"{file}, line {number} was saved by a newer qakit. Upgrade qakit to read it.")
            label, note = _SPELLINGS[str(record["label"]).lower()], record["note"]
            key = label_key(str(record["task_id"]), record["answer"])
            labels[key] = (label, note if note or label is not None else None)
        except (ValueError, KeyError, TypeError, AttributeError):
            damaged += [str(number)] if line.strip() else []
    if damaged:
        warn(f"{file}: line {shorten(', '.join(damaged), 80)} cannot be read and was skipped. The rest is intact.")
    return labels


def _is_store(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike) or not source or not store_path(source).is_file():
        return False
    with store_path(source).open("rb") as file:
        return any(f'{{"{_MARK}":'.encode() in file.readline(64) for _ in range(2))


def _read_file(source: Any, columns: Mapping[str, str] | None) -> tuple[Labels, list[str]]:
    """Give a table's labels, and the columns of a runs frame in which to look for its tasks."""
    table = read_table(source)
    found = table.pick(_FILE_COLUMNS, columns)
    # A bare `id` may be the file's own row number, so the question is trusted before it.
    named = [name for name in ("task_id", "source_id", "question") if name in (columns or {})]
    task = next((name for name in (*named, "task_id", "question", "source_id") if name in found), None)
    missing = [name for name in (task or "task_id", "answer", "label") if name not in found]
    if missing or task is None:
        raise QakitError(
            f"{table.name} has no {missing[0]} column (found: {', '.join(table.frame.columns)}). "
            f'Pass columns={{"{missing[0]}": "<your column>"}}.'
        )
    values = read_labels(table.text(found["label"]).alias(found["label"]).to_frame(), found["label"], table.where)
    notes = table.text(found["note"]) if "note" in found else [None] * len(values)
    labels: Labels = {}
    clashes = []
    rows = zip(table.text(found[task]), table.text(found["answer"]), values, notes, strict=True)
    for at, (name, answer, label, note) in enumerate(rows):
        if label is not None:
            key = label_key(name, answer)
            clashes += [at] if labels.get(key, (label,))[0] != label else []
            labels[key] = (label, note or "")
    if not labels:
        warn(f"{table.name} has no labels in its column {found['label']}.")
    if clashes:
        warn(
            f"{len(clashes)} labels contradict an earlier one for the same task and answer, first at "
            f"{table.where(clashes[0])}. The last one is used."
        )
    return labels, ["question"] if task == "question" else ["source_id", "task_id"]
