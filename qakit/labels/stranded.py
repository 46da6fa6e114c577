"""Labels and notes that a task left behind when its reference, and so its id, was corrected."""

import os

import polars as pl

from qakit.labels.store import QUESTION_START, Key, Labels, label_key, save_label, transcript_key, wording

_READ = ("task_id", "question", "prompt", "reference", "answer", "run", "sample")


def stranded_labels(frame: pl.DataFrame, labels: Labels) -> dict[int, Key]:
    """Map each row that has nothing saved to what was saved for its question and answer under another reference."""
    if not labels.wordings or "question" not in frame.columns:
        return {}
    saved_tasks = pl.Series(list(labels.tasks()), dtype=pl.String)
    gone = set(saved_tasks.filter(~saved_tasks.is_in(frame["task_id"].cast(pl.String).implode())))
    left = {(was.prompt, key[1]): key for key, was in labels.wordings.items() if key[0] in gone}
    if not left:
        return {}
    starts = [labels.wordings[key].question for key in left.values()]
    alike = frame["question"].cast(pl.String).str.head(QUESTION_START).is_in(starts).arg_true()
    rows = frame.select(name for name in _READ if name in frame.columns)[alike]
    found = {}
    for at, row in zip(alike, rows.iter_rows(named=True), strict=True):
        key = label_key(str(row["task_id"]), None if row["answer"] is None else str(row["answer"]))
        now = wording(row)
        old = left.get((now.prompt, key[1]))
        if old is None or labels.wordings[old].reference == now.reference:
            continue
        label, note = _saved_for(row, old, labels)
        lacks_label = label is not None and key not in labels
        lacks_note = note and _saved_for(row, key, labels)[1] is None
        if lacks_label or lacks_note:
            found[at] = old
    return found


def carry_over(frame: pl.DataFrame, labels: Labels, store: str | os.PathLike[str]) -> None:
    """Save the stranded labels and notes again, for the corrected tasks. Nothing newer is replaced."""
    for at, old in stranded_labels(frame, labels).items():
        row = frame.row(at, named=True)
        key = label_key(str(row["task_id"]), old[1])
        label, note = _saved_for(row, old, labels)
        if label is not None and key not in labels:
            save_label(row, label, path=store, queue=labels.queues.get(old), only="label")
        if note and _saved_for(row, key, labels)[1] is None:
            save_label(row, None, note, store, only="note")


def _saved_for(row: dict[str, object], key: Key, labels: Labels) -> tuple[bool | None, str | None]:
    label, note = labels.get(key, (None, None))
    return label, labels.notes.get(key, {}).get(transcript_key(row.get("run"), row.get("sample")), note)
