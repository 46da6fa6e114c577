"""`with_labels`."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from qakit.envs import environment
from qakit.errors import QakitError, warn
from qakit.labels.queues import QUEUES
from qakit.labels.store import Labels, is_store, label_key, saved_labels, transcript_key
from qakit.labels.stranded import stranded_labels
from qakit.labels.values import read_labels
from qakit.migrations import first_reading
from qakit.schema import FOLDS, LABELS, TYPES, keep_own, labelled_rows, require
from qakit.tables.table import Table, read_table
from qakit.text import digest, fold, shorten

_FILE_COLUMNS = {
    "task_id": ("task_id",),
    "source_id": ("source_id", "id"),
    "question": ("question",),
    "answer": ("answer", "model_answer", "candidate", "prediction"),
    "label": ("label", "human_label", "acceptable", "acceptable?"),
    "note": ("label_note", "note", "notes", "comment"),
    "queue": ("label_queue",),
}


def with_labels(
    frame: pl.DataFrame, source: Any = None, *, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> pl.DataFrame:
    """Join labels (is this answer right?) to the rows with the same task and answer.

    Reads `task_id` and `answer`.

    `source` is a file or a frame with `answer`, `label`, an optional `note`, and one of `task_id`, `source_id` and
    `question`; `columns` maps these names to yours, and `encoding` names a text file's. Without a source, the labels
    saved by `explore` are used. Adds `label`, `label_note`, `label_queue` (`random`, `informative` or null) and
    `fold`: `tune` or `held_out`, always the same for a task. A row that gets no label keeps the one it had, and your
    own columns of these names stay as `source_*`. Labels that match no row are reported in a warning,
    except saved ones for other tasks.

    >>> qa.agreement(qa.with_labels(graded, "labels.csv"), by="fold")
    """
    require(frame, ["task_id", "answer"], "with_labels")
    if source is None or is_store(source):
        labels = saved_labels(source)
        task_columns = ["task_id"]
    else:
        labels, task_columns = _read_labels_table(read_table(source, encoding=encoding, columns=columns), columns)
    return join_labels(frame, labels, task_columns)


def join_labels(
    frame: pl.DataFrame, labels: Labels, task_columns: Sequence[str], report_unmatched: bool = True
) -> pl.DataFrame:
    """Add `with_labels`' columns. The labels' tasks are looked for in `task_columns`."""
    joined = attach_labels(frame, labels, task_columns, report_unmatched)
    if report_unmatched and (stranded := stranded_labels(frame, labels)):
        warn(
            f"The labels or notes of {len(stranded):,} rows were saved when their task had another reference, and are "
            "left out. To carry them over, open explore(frame)."
        )
    return keep_own_labels(frame).with_columns(*joined, fold=task_folds(frame))


def keep_own_labels(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy the user's own `label`, `label_note`, `label_queue` and `fold` to `source_*`."""
    frame = keep_own(frame, LABELS, made=labelled_rows(frame))
    if "fold" not in frame.columns or frame.schema["fold"].is_nested():
        return keep_own(frame, ["fold"])
    # A fold outlives the labels when the agent is run again, so it is known by its value.
    return keep_own(frame, ["fold"], made=pl.col("fold").cast(pl.String) == task_folds(frame))


def task_folds(frame: pl.DataFrame) -> pl.Series:
    tasks = frame["task_id"].cast(pl.String)
    folds = {task: FOLDS[int(digest(task, 8), 16) % 2] for task in tasks.unique()}
    return pl.Series([folds[task] for task in tasks], dtype=pl.String)


def attach_labels(
    frame: pl.DataFrame, labels: Labels, task_columns: Sequence[str] = ("task_id",), report_unmatched: bool = False
) -> pl.DataFrame:
    """Give each row's `label`, `label_note` and `label_queue`."""
    values: list[bool | None] = [None] * frame.height
    notes: list[str | None] = [None] * frame.height
    if "label" in frame.columns:
        values = read_labels(frame, "label").to_list()
    if "label_note" in frame.columns:
        notes = frame["label_note"].cast(pl.String).to_list()
    queues: list[str | None] = [None] * frame.height
    if "label_queue" in frame.columns:
        queues = [queue if queue in QUEUES else None for queue in frame["label_queue"].to_list()]
    runs, samples = (frame.get_column(name, default=None) for name in ("run", "sample"))
    seen = set()
    for column in task_columns:
        if column not in frame.columns:
            continue
        keys = _keys(frame, column, labels)
        seen.update(keys)
        for at, key in enumerate(keys):
            if key not in labels and key not in labels.notes:
                continue
            label, note = labels.get(key, (None, None))
            # Only a joined label has a note, so removing a saved one never erases a data set's own.
            is_removed = key in labels.ever_labelled and notes[at] is not None
            if label is not None or is_removed:
                values[at] = label
                queues[at] = labels.queues.get(key)
            if key in labels.notes:
                transcript = transcript_key(
                    None if runs is None else runs[at], None if samples is None else samples[at]
                )
                note = labels.notes[key].get(transcript, note)
            if note is None:
                note = notes[at]
            notes[at] = note or (None if label is None else "")
    unmatched = [key for key, (label, _) in labels.items() if label is not None and key not in seen]
    if not labels.from_table:  # the store serves the whole project
        tasks = {task for task, _ in seen}
        unmatched = [key for key in unmatched if key[0] in tasks]
    if unmatched and report_unmatched:
        task, answer = unmatched[0]
        warn(
            f"{len(unmatched)} of {len(labels)} labels match no row's task and answer, "
            f"such as task {shorten(task, 80)!r} with the answer {shorten(answer, 80)!r}."
        )
    return pl.DataFrame([values, notes, queues], schema=dict(LABELS), orient="col")


def _keys(frame: pl.DataFrame, task_column: str, labels: Labels) -> list[tuple[str, str]]:
    """Give each row's key: its answer, or else the first release's reading of its reply if a label has that."""
    pairs = zip(frame[task_column].cast(pl.String), frame["answer"].cast(pl.String), strict=True)
    keys = [label_key(task, answer) for task, answer in pairs]
    # A table does not say when it was made, so there only labels that no row claims are taken for older ones.
    older = labels.keys() - set(keys) if labels.from_table else labels.of_first_reading
    tasks = {task for task, _ in older}
    unlabelled = [at for at, key in enumerate(keys) if key not in labels and key[0] in tasks]
    if not unlabelled or frame.schema.get("response") != pl.String:
        return keys
    read = [name for name in first_reading.COLUMNS if frame.schema.get(name) == TYPES[name]]
    for at, row in zip(unlabelled, frame.select(read)[unlabelled].iter_rows(named=True), strict=True):
        key = label_key(keys[at][0], first_reading.first_answer(row, _fixed_labels(row.get("env"))))
        if key in older and key[1]:
            if keys[at] in labels.notes:
                labels.notes[key] = labels.notes.get(key, {}) | labels.notes[keys[at]]
            keys[at] = key
    return keys


def _fixed_labels(env: str | None) -> tuple[str, ...]:
    try:
        return environment(env).labels if env else ()
    except QakitError:  # a saved run opens without its environment
        return ()


def _read_labels_table(table: Table, columns: Mapping[str, str] | None) -> tuple[Labels, list[str]]:
    """Give a table's labels, and the columns of a runs frame in which to look for its tasks."""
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
    typed = table.text(found["label"]).to_frame(found["label"])
    values = read_labels(typed, found["label"], table.where)
    notes = table.text(found["note"]) if "note" in found else [None] * len(values)
    queues = table.text(found["queue"]) if "queue" in found else [None] * len(values)
    labels = Labels(from_table=True)
    clashes = []
    rows = zip(table.text(found[task]), table.text(found["answer"]), values, notes, queues, strict=True)
    for at, (name, answer, label, note, queue) in enumerate(rows):
        if label is not None:
            key = label_key(name, answer)
            if key in labels and labels[key][0] != label:
                clashes.append(at)
            labels[key] = (label, note or "")
            labels.queues[key] = next((known for known in QUEUES if known == fold(queue or "")), None)
    if not labels:
        warn(f"{table.name} has no labels in its column {found['label']}.")
    if clashes:
        warn(
            f"{len(clashes)} labels contradict an earlier one for the same task and answer, first at "
            f"{table.where(clashes[0])}. The last one is used."
        )
    return labels, ["question"] if task == "question" else ["source_id", "task_id"]
