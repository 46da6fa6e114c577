"""What each person has said about each answer, built from the lines of the store."""

import json
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qakit.labels.queues import OTHER_RUN, QUEUES, RANDOM
from qakit.labels.values import LABEL_WORDS
from qakit.text import digest, fold, plain

QUESTION_START = 60  # characters

Key = tuple[str, str]
Line = dict[str, Any]


class Wording(NamedTuple):
    """How a task read when it was labelled. Its id changes with its reference, and this finds it again."""

    question: str  # its start
    prompt: str  # a digest, as is the reference
    reference: str


@dataclass
class Entry:
    """What one person, or nobody by name, has said about one answer to one task."""

    annotator: str | None = None
    label: bool | None = None
    queue: str | None = None  # in which the label was given
    runs: set[str] = field(default_factory=set)  # from which it was drawn at random; none if that is not known
    notes: dict[Key | None, str] = field(default_factory=dict)  # by `transcript_key`; None is for every transcript
    values: dict[tuple[str, Key], Line] = field(default_factory=dict)  # by column and `transcript_key`
    wording: Wording | None = None
    ever_labelled: bool = False
    saved: dict[object, str] = field(default_factory=dict)  # when each note and value was set, and the label ("label")
    lines: list[Line] = field(default_factory=list)  # that set the label; none if it is from a table

    @property
    def is_set(self) -> bool:
        """Whether a label was given or removed, as opposed to only a note."""
        return bool(self.lines) or self.label is not None

    def queue_for(self, run: str) -> str | None:
        if self.label is None:
            return None
        return OTHER_RUN if self.queue == RANDOM and self.runs and run not in self.runs else self.queue

    def note_for(self, transcript: Key) -> str | None:
        return self.notes.get(transcript, self.notes.get(None))


Labels = dict[Key, list[Entry]]  # by `label_key`


def person(annotator: str | None) -> str | None:
    """Return what is the same in every spelling of a name."""
    return fold(annotator or "") or None


def entry_by(labels: Labels, key: Key, annotator: str | None) -> Entry:
    """Return a person's entry, or an empty one."""
    return next((each for each in labels.get(key, ()) if person(each.annotator) == person(annotator)), Entry())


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


def entries_of(lines: Iterable[Line]) -> Labels:
    """Replay the edits in the order of their times, whatever the order of the lines."""
    edits: dict[tuple[Key, str | None], list[Line]] = {}
    for line in lines:
        edits.setdefault((label_key(line["task_id"], line["answer"]), person(line["annotator"])), []).append(line)
    labels: Labels = {}
    for (key, name), own in edits.items():
        entry = Entry()
        for line in sorted(own, key=_time) if len(own) > 1 else own:
            entry.annotator = line["annotator"].strip() if name else None
            _apply(line, entry)
        labels.setdefault(key, []).append(entry)
    return labels


def _time(line: Line) -> tuple[str, str]:
    return line["saved"], json.dumps([line.get("label"), line.get("note")])


def _apply(line: Line, entry: Entry) -> None:
    if "wording" in line:
        entry.wording = Wording(*map(str, line["wording"]))
    saved = line["saved"].strip()
    if line["only"] == "label":
        entry.label = LABEL_WORDS[str(line["label"]).lower()]
        if entry.label is not None:  # clearing a label does not change how its row was drawn
            entry.queue = _queue(entry.queue, line.get("queue"))
            entry.runs |= set(map(str, line.get("runs", ())))
            entry.ever_labelled = True
        entry.lines.append(line)
        entry.saved["label"] = saved
    elif line["only"] == "note":
        transcript = None if line["transcript"] is None else _transcript(line)
        entry.notes[transcript] = str(line["note"] or "")
        entry.saved[transcript] = saved
    elif isinstance(line["column"], str) and isinstance(line["label"], str | int | float | None):
        entry.values[line["column"], _transcript(line)] = line
        entry.saved[line["column"], _transcript(line)] = saved
    else:
        raise TypeError("A column's label is one value.")


def _transcript(line: Line) -> Key:
    run, sample = map(_text, line["transcript"])
    return run, sample


def _queue(earlier: str | None, latest: object) -> str | None:
    """Return how a row came to be labelled. A second look does not undo a random draw, nor does it make one."""
    if earlier == RANDOM or latest not in QUEUES:
        return earlier
    return str(latest)
