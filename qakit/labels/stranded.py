"""Labels that were saved before their task's reference was corrected, which gave it a new id."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from qakit.labels.entries import QUESTION_START, Entry, Labels, entry_by, label_key, transcript_key, wording
from qakit.labels.store import Location, save_label, save_note, save_value

_IDENTIFYING = ("task_id", "question", "prompt", "reference", "answer", "response", "run", "sample")


def stranded_labels(frame: pl.DataFrame, labels: Labels) -> list[tuple[dict[str, Any], list[Entry]]]:
    """Return each row whose task got a new id, and what it lacks of each person's entry under the old one."""
    if not labels or "question" not in frame.columns:
        return []
    saved_tasks = pl.Series([task for task, _ in labels])
    gone = set(saved_tasks.filter(~saved_tasks.is_in(frame["task_id"].cast(pl.String).implode())))
    left: Labels = {}
    questions = []
    for (task, answer), entries in labels.items():
        for entry in entries:
            if task in gone and entry.wording:
                left.setdefault((entry.wording.prompt, answer), []).append(entry)
                questions.append(entry.wording.question)
    if not left:
        return []
    alike = frame.filter(pl.col("question").cast(pl.String).str.head(QUESTION_START).is_in(questions))
    rows = alike.select(name for name in _IDENTIFYING if name in frame.columns).iter_rows(named=True)
    return [(row, lacking) for row in rows if (lacking := list(_lacking(row, left, labels)))]


def _lacking(row: Mapping[str, Any], left: Labels, labels: Labels) -> Iterator[Entry]:
    key, now, transcript = label_key(row["task_id"], row["answer"]), wording(row), transcript_key(row)
    # Of several corrections, each person's latest counts.
    olds = sorted(left.get((now.prompt, key[1]), ()), key=lambda entry: max(entry.saved.values()))
    for old in {entry.annotator: entry for entry in olds}.values():
        new = entry_by(labels, key, old.annotator)
        lacking = Entry(old.annotator, None if new.is_set else old.label, old.queue)
        if (note := old.note_for(transcript)) and new.note_for(transcript) is None:
            lacking.notes[transcript] = note
        lacking.values = {at: line for at, line in old.values.items() if at[1] == transcript and at not in new.values}
        is_corrected = old.wording is not None and old.wording.reference != now.reference
        if is_corrected and (lacking.label is not None or lacking.notes or lacking.values):
            yield lacking


def carry_over(frame: pl.DataFrame, labels: Labels, store: Location) -> None:
    """Save the stranded labels and notes again, each under its author's name. Nothing newer is replaced."""
    for row, entries in stranded_labels(frame, labels):
        for entry in entries:
            if entry.label is not None:
                save_label(row, entry.label, store, annotator=entry.annotator, queue=entry.queue)
            for note in entry.notes.values():
                save_note(row, note, store, annotator=entry.annotator)
            for (column, _), line in entry.values.items():
                save_value(row, column, line["label"], store, annotator=entry.annotator)
