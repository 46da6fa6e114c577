"""The file in which `explore` keeps labels: one JSON line for each, only ever appended to.

A label belongs to a task and an answer. A line with `only` sets just the label, or just the note of one transcript, so
that neither erases the other. A line without it sets the label and a note for every row with that answer.
A label from the random queue also lists the `runs` from which it was drawn.
"""

import json
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from qakit.engine.folders import project_root
from qakit.errors import QakitError, warn
from qakit.labels.queues import OTHER_RUN, QUEUES, RANDOM
from qakit.labels.values import LABEL_WORDS
from qakit.migrations.variants import upgrade_lines
from qakit.text import clean, digest, plain, shorten

# Every line of the store starts with its format's version, under this key.
_MARK, _VERSION = "qakit_labels", 1
# The version of the rules by which a line's answer was read from a reply.
_READING = 3
QUESTION_START = 60  # characters

Key = tuple[str, str]


class Wording(NamedTuple):
    """How a task read when it was labelled. Its id changes with its reference, and this finds it again."""

    question: str  # its start
    prompt: str  # a digest, as is the reference
    reference: str


@dataclass
class Entry:
    """All that is known about one answer to one task."""

    label: bool | None = None
    note: str | None = None  # for every row with this answer
    queue: str | None = None  # in which the label was given
    runs: set[str] = field(default_factory=set)  # from which it was drawn at random; none if that is not known
    notes: dict[Key, str] = field(default_factory=dict)  # by `transcript_key`
    wording: Wording | None = None
    ever_labelled: bool = False
    saved: dict[Key | None, str] = field(default_factory=dict)  # when each transcript's note was, and the label (None)
    lines: list[dict[str, Any]] = field(default_factory=list)  # that set the label; none if it is from a table

    @property
    def is_set(self) -> bool:
        """Whether a label was given or removed, as opposed to only a note."""
        return bool(self.lines) or self.label is not None

    def queue_for(self, run: str) -> str | None:
        if self.label is None:
            return None
        return OTHER_RUN if self.queue == RANDOM and self.runs and run not in self.runs else self.queue

    def note_for(self, row: Mapping[str, Any]) -> str | None:
        return self.notes.get(transcript_key(row), self.note)


Labels = dict[Key, Entry]


def transcript_key(row: Mapping[str, Any]) -> Key:
    """Return the (run, sample) pair that tells apart rows with the same task and answer."""
    return _text(row.get("run")), _text(row.get("sample"))


def wording(row: Mapping[str, Any]) -> Wording:
    question = str(row.get("question") or "")
    prompt = str(row.get("prompt") or question)
    return Wording(question[:QUESTION_START], digest(prompt, 12), digest(str(row.get("reference")), 12))


def label_key(task: object, answer: object) -> Key:
    """Return the pair under which a label is stored, without what a spreadsheet may change. mM is still not mm."""
    return _normalised(task), _normalised(answer)


def _normalised(cell: object) -> str:
    return plain(unicodedata.normalize("NFC", _text(cell)))


def _text(cell: object) -> str:
    return "" if cell is None else str(cell)


def store_path(path: str | os.PathLike[str] | None = None) -> Path:
    """Return the file of saved labels. It is outside the cache, because nobody can compute a label again."""
    return Path(path).expanduser() if path else project_root() / "labels" / "labels.jsonl"


def timestamp(when: float | None) -> str:
    """Return seconds since 1970, or the present, as text that sorts by time."""
    return (datetime.now(UTC) if when is None else datetime.fromtimestamp(when, UTC)).isoformat(timespec="microseconds")


def save_label(
    row: Mapping[str, Any],
    label: bool | None,
    note: str = "",
    path: str | os.PathLike[str] | None = None,
    queue: str | None = None,
    only: Literal["label", "note"] | None = None,
    runs: Sequence[str] = (),
    when: float | None = None,
) -> None:
    """Append a label and a note for this row, or `only` one of them. The latest wins, and None removes."""
    file = store_path(path)
    if is_table(file):
        raise QakitError(f"The label was not saved: {file} is not qakit's file of labels. Pass a new file as labels=.")
    record = {
        _MARK: _VERSION,
        "task_id": row["task_id"],
        "answer": row["answer"],
        "reading": _READING,
        "label": label,
        "note": note,
        "queue": queue,
        "saved": timestamp(when),
    }
    if queue == RANDOM and runs:
        record["runs"] = list(runs)
    if only:
        record["only"] = only
    if only == "note":
        record["transcript"] = transcript_key(row)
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


def saved_labels(path: str | os.PathLike[str] | None = None, frame: pl.DataFrame | None = None) -> Labels:
    """Return the entry for each `label_key`, under the ids that the tasks have in `frame`."""
    file = store_path(path)
    labels: Labels = {}
    records = []
    damaged = []
    lines = file.read_bytes().splitlines() if file.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
            if record[_MARK] > _VERSION:
                raise QakitError(f"{file}, line {number} was saved by a newer qakit. Upgrade qakit to read it.")
            _apply(record, labels)
            records.append(record)
        except RecursionError:
            raise QakitError(f"{file}, line {number} is nested too deeply to be a label. Delete that line.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            if line.strip():
                damaged.append(str(number))
    if damaged:
        warn(f"{file}: line {shorten(', '.join(damaged), 80)} cannot be read and was skipped. The rest is intact.")
    if frame is not None and (upgraded := upgrade_lines(records, frame)) != records:
        labels = {}
        for record in upgraded:
            _apply(record, labels)
    return labels


def _apply(record: dict[str, Any], labels: Labels) -> None:
    label = LABEL_WORDS[str(record["label"]).lower()]
    note = str(record["note"] or "")
    entry = labels.setdefault(label_key(record["task_id"], record["answer"]), Entry())
    if "wording" in record:
        entry.wording = Wording(*map(str, record["wording"]))
    if record.get("only") == "note":
        run, sample = map(_text, record["transcript"])
        entry.notes[run, sample] = note
        entry.saved[run, sample] = str(record.get("saved", ""))
        return
    if record.get("only") != "label":
        entry.note = note
    entry.label = label
    entry.saved[None] = str(record.get("saved", ""))
    if label is not None:  # clearing a label does not change how its row was drawn
        entry.queue = _queue(entry.queue, record.get("queue"))
        entry.runs |= set(map(str, record.get("runs", ())))
    entry.ever_labelled |= label is not None
    entry.lines.append(record)


def _queue(earlier: str | None, latest: object) -> str | None:
    """Return how a row came to be labelled. A second look does not undo a random draw, nor does it make one."""
    if earlier == RANDOM or latest not in QUEUES:
        return earlier
    return str(latest)


def is_table(file: Path) -> bool:
    """Return whether a file holds something of the user's, to which no line may be added."""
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
