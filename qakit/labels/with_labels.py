"""Joining labels to rows, from the store or from a user's table."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from qakit.errors import QakitError, warn
from qakit.labels.queues import NOT_RANDOM, OTHER_RUN, RANDOM
from qakit.labels.store import (
    QUESTION_START,
    Entry,
    Key,
    Labels,
    is_store,
    label_key,
    save_label,
    saved_labels,
    transcript_key,
    wording,
)
from qakit.labels.values import read_labels
from qakit.migrations.label_keys import stored_keys
from qakit.migrations.variants import fold_ids, stem_of, upgrade_lines
from qakit.schema import FOLDS, LABELS, keep_own, labelled_rows, require
from qakit.scores.summary import fixed_labels
from qakit.tables.table import Table, read_table
from qakit.task_ids import without_variant
from qakit.text import digest, fold, shorten

_QUEUES = (RANDOM, *NOT_RANDOM)
_MOST_UNMATCHED = 0.1  # of a table's labels, since a spreadsheet may have changed a few answers
_IDENTIFYING = ("task_id", "question", "prompt", "reference", "answer", "run", "sample")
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
    saved by `explore` are used. Adds `label`, `label_note`, `label_queue` (`random`, `informative`, `other_run` if the
    label was drawn from other rows than these, or null) and `fold`: `tune` or `held_out`, always the same for a task.
    A row that gets no label keeps the one it had, and your own columns of these names stay as `source_*`. Labels that
    match no row are reported in a warning, except saved ones for other tasks.

    >>> qa.agreement(qa.with_labels(graded, "labels.csv"), by="fold")
    """
    require(frame, ["task_id", "answer"], "with_labels")
    if source is None or is_store(source):
        labels = saved_labels(source, frame)
        task_columns = ["task_id"]
    else:
        labels, task_columns = _read_labels_table(read_table(source, encoding=encoding, columns=columns), columns)
        lines = upgrade_lines([{"task_id": key[0], "key": key} for key in labels], frame)
        labels = {label_key(line["task_id"], line["key"][1]): labels[line["key"]] for line in lines}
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
    return keep_own_labels(frame, labels).with_columns(*joined, fold=task_folds(frame, labels))


def keep_own_labels(frame: pl.DataFrame, labels: Labels | None = None) -> pl.DataFrame:
    """Copy the user's own `label`, `label_note`, `label_queue` and `fold` to `source_*`."""
    frame = keep_own(frame, LABELS, made=labelled_rows(frame))
    if "fold" not in frame.columns or frame.schema["fold"].is_nested():
        return keep_own(frame, ["fold"])
    # A fold outlives the labels when the agent is run again, so it is known by its value.
    return keep_own(frame, ["fold"], made=pl.col("fold").cast(pl.String) == task_folds(frame, labels))


def task_folds(frame: pl.DataFrame, labels: Labels | None = None) -> pl.Series:
    """Return each row's fold. Variants of a task share one, or a judge would be tested on what it was tuned on."""
    tasks = frame["task_id"].cast(pl.String)
    labelled_as = fold_ids(line for entry in (labels or {}).values() for line in entry.lines)
    names = {task: labelled_as.get(task) or without_variant(task or "") for task in tasks.unique()}
    folds = {task: FOLDS[int(digest(name, 8), 16) % 2] for task, name in names.items()}
    return pl.Series([folds[task] for task in tasks], dtype=pl.String)


def attach_labels(
    frame: pl.DataFrame, labels: Labels, task_columns: Sequence[str] = ("task_id",), report_unmatched: bool = False
) -> pl.DataFrame:
    """Return each row's `label`, `label_note` and `label_queue`. A row without an entry keeps what it had."""
    values, notes, queues = (column.to_list() for column in _given_labels(frame))
    lines = {key: entry.lines for key, entry in labels.items() if entry.is_set}
    seen: set[Key] = set()
    from_table = []
    for column in (name for name in task_columns if name in frame.columns):
        places = _rows_of_tasks(frame[column], labels)
        rows = frame[places]
        keys = list(map(label_key, rows[column].cast(pl.String), rows["answer"].cast(pl.String)))
        stored = stored_keys(rows, keys, lines, fixed_labels)
        seen.update(stored)
        transcripts = map(transcript_key, rows.select(pl.col("^(answer|run|sample)$")).iter_rows(named=True))
        for at, key, stored_key, transcript in zip(places, keys, stored, transcripts, strict=True):
            if (entry := labels.get(stored_key)) is None:
                continue
            # Only a joined label has a note, so removing a saved one never erases a data set's own.
            is_removed = entry.ever_labelled and notes[at] is not None
            if entry.label is not None or is_removed:
                values[at] = entry.label
                queues[at] = entry.queue_for(transcript[0])
                from_table += [] if entry.lines else [at]
            note = (entry.notes | labels.get(key, entry).notes).get(transcript, entry.note)
            if note is None:
                note = notes[at]
            notes[at] = note or (None if entry.label is None else "")
    tasks = {task for task, _ in seen}
    on_these_tasks = [key for key in labels if key[0] in tasks]
    if sum(key not in seen for key in on_these_tasks) > _MOST_UNMATCHED * len(on_these_tasks):
        # The table labels answers that these rows never gave, so it reaches only those shared with its own run.
        for at in from_table:
            queues[at] = OTHER_RUN
    if report_unmatched:
        _warn_of_unmatched(labels, seen, frame["task_id"].cast(pl.String).drop_nulls().unique())
    return pl.DataFrame([values, notes, queues], schema=dict(LABELS), orient="col")


def _given_labels(frame: pl.DataFrame) -> pl.DataFrame:
    given = frame.with_columns(pl.lit(None).alias(name) for name in LABELS if name not in frame.columns)
    queue = pl.col("label_queue").cast(pl.String)
    return given.select(
        read_labels(given, "label"), pl.col("label_note").cast(pl.String), pl.when(queue.is_in(_QUEUES)).then(queue)
    )


def _rows_of_tasks(tasks: pl.Series, labels: Labels) -> pl.Series:
    """Return the numbers of the rows that may have an entry, since joining reads row by row."""
    tasks = tasks.cast(pl.String).fill_null("")
    may_be_normalised = tasks.str.contains("[^!-~]")  # it has spaces or accents
    return (tasks.is_in([task for task, _ in labels]) | may_be_normalised).arg_true()


def _warn_of_unmatched(labels: Labels, seen: set[Key], ids: pl.Series) -> None:
    tasks = {task for task, _ in seen}
    stems = {stem_of(task) for task in ids if without_variant(task) != task}
    tasks |= {task for task, _ in labels if without_variant(task) == task and stem_of(task) in stems}
    unmatched = [key for key, entry in labels.items() if entry.label is not None and key not in seen]
    # The store serves the whole project, so its labels for other tasks are no surprise.
    unmatched = [key for key in unmatched if key[0] in tasks or not labels[key].lines]
    if unmatched:
        task, answer = unmatched[0]
        total = sum(entry.is_set for entry in labels.values())
        warn(
            f"{len(unmatched)} of {total} labels match no row's task and answer, "
            f"such as task {shorten(task, 80)!r} with the answer {shorten(answer, 80)!r}."
        )


def stranded_labels(frame: pl.DataFrame, labels: Labels) -> list[tuple[dict[str, Any], Entry]]:
    """Return each row whose task got a new id with a corrected reference, and what it lacks of the old id's entry."""
    if not labels or "question" not in frame.columns:
        return []
    saved_tasks = pl.Series([task for task, _ in labels])
    gone = set(saved_tasks.filter(~saved_tasks.is_in(frame["task_id"].cast(pl.String).implode())))
    left = {
        (entry.wording.prompt, answer): (entry.wording, entry)
        for (task, answer), entry in labels.items()
        if task in gone and entry.wording
    }
    if not left:
        return []
    alike = frame["question"].cast(pl.String).str.head(QUESTION_START).is_in([was.question for was, _ in left.values()])
    found = []
    for row in frame.select(name for name in _IDENTIFYING if name in frame.columns).filter(alike).iter_rows(named=True):
        key, now = label_key(row["task_id"], row["answer"]), wording(row)
        if (now.prompt, key[1]) not in left:
            continue
        was, old = left[now.prompt, key[1]]
        new = labels.get(key, Entry())
        label = None if new.is_set else old.label
        note = old.note_for(row) if new.note_for(row) is None else None
        if was.reference != now.reference and (label is not None or note):
            found.append((row, Entry(label, note, old.queue)))
    return found


def carry_over(frame: pl.DataFrame, labels: Labels, store: str | os.PathLike[str]) -> None:
    """Save the stranded labels and notes again, for the corrected tasks. Nothing newer is replaced."""
    for row, lacking in stranded_labels(frame, labels):
        if lacking.label is not None:
            save_label(row, lacking.label, path=store, queue=lacking.queue, only="label")
        if lacking.note:
            save_label(row, None, lacking.note, store, only="note")


def _read_labels_table(table: Table, columns: Mapping[str, str] | None) -> tuple[Labels, list[str]]:
    """Return a table's labels, and the columns of a runs frame in which to look for its tasks."""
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
    labels: Labels = {}
    leads: dict[Key, int] = {}  # by how many votes "right" leads
    rows = zip(table.text(found[task]), table.text(found["answer"]), values, notes, queues, strict=True)
    for name, answer, label, note, queue in rows:
        if label is not None:
            key, queue = label_key(name, answer), fold(queue or "")
            leads[key] = leads.get(key, 0) + (1 if label else -1)
            majority = leads[key] > 0 if leads[key] else None
            labels[key] = Entry(majority, note or "", queue if queue in _QUEUES else None)
    if not labels:
        warn(f"{table.name} has no labels in its column {found['label']}.")
    if ties := [task for (task, _), lead in leads.items() if not lead]:
        warn(
            f"{len(ties)} answers get no label, since theirs contradict each other evenly, "
            f"such as one to the task {shorten(ties[0], 80)!r}."
        )
    return labels, ["question"] if task == "question" else ["source_id", "task_id"]
