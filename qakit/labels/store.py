"""The file in which `explore` keeps labels: one JSON line for each, only ever appended to.

A label belongs to a task and an answer. A line with `only` sets just the label, or just the note of one transcript, so
that neither erases the other. A line without it sets the label and a note for every row with that answer.
"""

import json
import os
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from qakit.engine.folders import project_root
from qakit.errors import QakitError, warn
from qakit.labels.queues import QUEUES, RANDOM
from qakit.labels.values import SPELLINGS
from qakit.text import clean, digest, plain, shorten

# Every line of the store starts with its format's version, under this key.
_MARK, _VERSION = "qakit_labels", 1
# Marks a label whose answer is in today's reading of replies. The first release's lines lack it.
_READING = "reading"
QUESTION_START = 60  # characters

Key = tuple[str, str]


class Wording(NamedTuple):
    """How a task read when it was labelled. Its id changes with its reference, and this finds it again."""

    question: str  # its start
    prompt: str  # a digest, as is the reference
    reference: str


class Labels(dict[Key, tuple[bool | None, str | None]]):
    """(task, answer) -> (label, the note for all its rows)"""

    def __init__(self, from_table: bool = False) -> None:
        super().__init__()
        self.from_table = from_table
        self.of_first_reading: set[tuple[str, str]] = set()  # keys whose answer may now be read differently
        self.queues: dict[tuple[str, str], str | None] = {}  # the queue in which each label was given
        self.notes: dict[Key, dict[Key, str]] = {}  # by `transcript_key`
        self.wordings: dict[Key, Wording] = {}
        self.ever_labelled: set[Key] = set()

    def tasks(self) -> set[str]:
        return {task for task, _ in (*self, *self.notes)}


def transcript_key(run: object, sample: object) -> Key:
    """Tell apart the rows that share a task and an answer."""
    return "" if run is None else str(run), "" if sample is None else str(sample)


def wording(row: Mapping[str, Any]) -> Wording:
    question = str(row.get("question") or "")
    prompt = str(row.get("prompt") or question)
    return Wording(question[:QUESTION_START], digest(prompt, 12), digest(str(row.get("reference")), 12))


def label_key(task: str | None, answer: str | None) -> tuple[str, str]:
    """Give what a label is tied to, without what a spreadsheet may change. Case stays: mM is not mm."""
    return _normalised(task), _normalised(answer)


def _normalised(text: str | None) -> str:
    return plain(unicodedata.normalize("NFC", text or ""))


def store_path(path: str | os.PathLike[str] | None = None) -> Path:
    """Give the file of saved labels. It is outside the cache, because nobody can compute a label again."""
    return Path(path).expanduser() if path else project_root() / "labels" / "labels.jsonl"


def save_label(
    row: Mapping[str, Any],
    label: bool | None,
    note: str = "",
    path: str | os.PathLike[str] | None = None,
    queue: str | None = None,
    only: Literal["label", "note"] | None = None,
) -> None:
    """Append a label and a note for this row, or `only` one of them. The latest wins, and None removes."""
    file = store_path(path)
    if is_table(file):
        raise QakitError(f"The label was not saved: {file} is not qakit's file of labels. Pass a new file as labels=.")
    record = {
        _MARK: _VERSION,
        "task_id": row["task_id"],
        "answer": row["answer"],
        _READING: 2,
        "label": label,
        "note": note,
        "queue": queue,
        "saved": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    if only:
        record["only"] = only
    if only == "note":
        record["transcript"] = transcript_key(row.get("run"), row.get("sample"))
    if row.get("question"):
        record["wording"] = wording(row)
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
    labels = Labels()
    damaged = []
    lines = file.read_bytes().splitlines() if file.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
            if record[_MARK] > _VERSION:
                raise QakitError(f"{file}, line {number} was saved by a newer qakit. Upgrade qakit to read it.")
            _apply(record, labels)
        except (ValueError, KeyError, TypeError, AttributeError):
            if line.strip():
                damaged.append(str(number))
    if damaged:
        warn(f"{file}: line {shorten(', '.join(damaged), 80)} cannot be read and was skipped. The rest is intact.")
    return labels


def _apply(record: dict[str, Any], labels: Labels) -> None:
    label = SPELLINGS[str(record["label"]).lower()]
    note = str(record["note"] or "")
    key = label_key(str(record["task_id"]), record["answer"])
    if "wording" in record:
        labels.wordings[key] = Wording(*map(str, record["wording"]))
    if record.get("only") == "note":
        labels.notes.setdefault(key, {})[transcript_key(*record["transcript"])] = note
        return
    _, earlier_note = labels.get(key, (None, None))
    labels[key] = (label, earlier_note if record.get("only") == "label" else note)
    labels.queues[key] = None if label is None else _queue(labels.queues.get(key), record.get("queue"))
    if label is not None:
        labels.ever_labelled.add(key)
    if _READING not in record:
        labels.of_first_reading.add(key)


def _queue(earlier: str | None, latest: object) -> str | None:
    """Say how a row came to be labelled. A second look does not undo a random draw, nor does it make one."""
    if earlier == RANDOM or latest not in QUEUES:
        return earlier
    return str(latest)


def is_table(file: Path) -> bool:
    """Tell whether a file holds something of the user's, to which no line may be added."""
    if not file.is_file() or is_store(file):
        return False
    with file.open("rb") as opened:
        start = opened.readline(64).strip() or opened.read(4096).strip()
    return not f'{{"{_MARK}":'.encode().startswith(start)  # else it is empty, or its first line was torn early


def is_store(source: Any) -> bool:
    """Tell a store from a user's table of labels. Its first line may be torn, so two are looked at."""
    if not isinstance(source, str | os.PathLike) or not source or not store_path(source).is_file():
        return False
    with store_path(source).open("rb") as file:
        return any(f'{{"{_MARK}":'.encode() in file.readline(64) for _ in range(2))
