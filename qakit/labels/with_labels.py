"""Joining labels to rows, from stores and from users' tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from qakit.errors import QakitError, warn
from qakit.labels.entries import Entry, Labels, label_key, person
from qakit.labels.matching import Source, find_votes
from qakit.labels.store import MARK, is_store, saved_labels
from qakit.labels.stranded import stranded_labels
from qakit.labels.values import read_labels
from qakit.labels.votes import LABEL_QUEUES, annotators_of, label_name, tally
from qakit.migrations.variants import fold_ids, upgrade_lines
from qakit.schema import FOLDS, LABELS, holds_votes, keep_own, labelled_columns, labelled_rows, require
from qakit.tables.table import Table, read_table
from qakit.task_ids import without_variant
from qakit.text import digest, fold, shorten

_FILE_COLUMNS = {
    "task_id": ("task_id",),
    "source_id": ("source_id", "id"),
    "question": ("question",),
    "answer": ("answer", "model_answer", "candidate", "prediction"),
    "label": ("label", "human_label", "acceptable", "acceptable?"),
    "note": ("label_note", "note", "notes", "comment"),
    "queue": ("label_queue",),
    "annotator": ("annotator", "rater"),
}


def with_labels(
    frame: pl.DataFrame,
    source: Any = None,
    *,
    annotator: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> pl.DataFrame:
    """Join labels (is this answer right?) to the rows with the same task and answer.

    Reads `task_id` and `answer`.

    `source` is a file that `explore` saved (by default the project's), a table, or a list of these. A table is a file
    or a frame with `answer`, `label`, one of `task_id`, `source_id` and `question`, and optionally `note` and
    `annotator`; `columns` maps these names to yours, and `encoding` names a text file's.

    Adds `label` (the majority, null on a tie), `label_votes` (each person's label and note), `label_note`,
    `label_queue` (`random`, `informative`, `other_run` if the label was drawn from other rows than these, or null) and
    `fold`: `tune` or `held_out`, always the same for a task. Values given in `explore(column=)` are added as
    `<column>_label` and `<column>_label_votes`. `annotator` keeps one person's labels alone.

    Labels without an author, the frame's own among them, count only where no named person has labelled. Your own
    columns of these names stay as `source_*`. Labels that match no row are reported in a warning, except saved ones
    for other tasks.

    >>> qa.agreement(qa.with_labels(graded, ["ana.jsonl", "labels.csv"]), by="fold")
    """
    require(frame, ["task_id", "answer"], "with_labels")
    is_several = isinstance(source, list | tuple) and not any(isinstance(each, Mapping) for each in source)
    given = source if is_several else [source]
    if not given:
        raise QakitError("with_labels got an empty list of sources. For the labels saved by explore, pass none.")
    saved = saved_labels([each for each in given if each is None or is_store(each)], frame)
    tables = [
        _table_of_labels(read_table(each, encoding=encoding, columns=columns), columns, frame)
        for each in given
        if each is not None and not is_store(each)
    ]
    if annotator is not None:
        _require_annotator(annotator, frame, [Source(saved), *tables])
    joined = join_labels(frame, saved, tables, annotator, report_unmatched=True)
    if stranded := stranded_labels(frame, saved):
        warn(
            f"The labels or notes of {len(stranded):,} rows were saved when their task had another reference, and are "
            "left out. To carry them over, open explore(frame)."
        )
    return joined


def join_labels(
    frame: pl.DataFrame,
    saved: Labels,
    tables: Sequence[Source] = (),
    annotator: str | None = None,
    report_unmatched: bool = False,
) -> pl.DataFrame:
    """Add `with_labels`' columns."""
    votes = find_votes(frame, [Source(saved), *tables], report_unmatched)
    labelled = sorted({*filter(None, votes), *labelled_columns(frame)})
    joined = [new for column in (None, *labelled) for new in tally(frame, votes[column], column, annotator)]
    return keep_own_labels(frame, saved, labelled).with_columns(*joined, fold=task_folds(frame, saved))


def keep_own_labels(frame: pl.DataFrame, labels: Labels | None = None, columns: Sequence[str] = ()) -> pl.DataFrame:
    """Copy the user's own `fold`, labels, and labels for these columns to `source_*`."""
    frame = keep_own(frame, LABELS, made=labelled_rows(frame))
    frame = keep_own(frame, [name for name in map(label_name, columns) if not holds_votes(frame, name)])
    if "fold" not in frame.columns or frame.schema["fold"].is_nested():
        return keep_own(frame, ["fold"])
    # A fold outlives the labels when the agent is run again, so it is known by its value.
    return keep_own(frame, ["fold"], made=pl.col("fold").cast(pl.String) == task_folds(frame, labels))


def task_folds(frame: pl.DataFrame, labels: Labels | None = None) -> pl.Series:
    """Return each row's fold. Variants of a task share one, or a judge would be tested on what it was tuned on."""
    tasks = frame["task_id"].cast(pl.String)
    labelled_as = fold_ids(line for entries in (labels or {}).values() for each in entries for line in each.lines)
    names = {task: labelled_as.get(task) or without_variant(task or "") for task in tasks.unique()}
    folds = {task: FOLDS[int(digest(name, 8), 16) % 2] for task, name in names.items()}
    return pl.Series([folds[task] for task in tasks], dtype=pl.String)


def _require_annotator(annotator: object, frame: pl.DataFrame, sources: Sequence[Source]) -> None:
    entries = (entry for source in sources for entries in source.labels.values() for entry in entries)
    names = sorted({*annotators_of(frame), *(entry.annotator for entry in entries if entry.annotator)})
    if not isinstance(annotator, str) or person(annotator) not in map(person, names):
        found = f"Choose from: {shorten(', '.join(map(repr, names)), 200)}." if names else "No label has an author."
        raise QakitError(f"There are no labels by {shorten(repr(annotator), 80)}. {found}")


def _table_of_labels(table: Table, columns: Mapping[str, str] | None, frame: pl.DataFrame) -> Source:
    if MARK in table.frame.columns:  # read as a table, its undone labels would count
        raise QakitError(f"{table.name} holds the lines that explore saves. Pass their file itself, saved as UTF-8.")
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
    notes, queues, annotators = (
        table.text(found[name]).fill_null("") if name in found else [""] * len(values)
        for name in ("note", "queue", "annotator")
    )
    labels: Labels = {}
    rows = zip(table.text(found[task]), table.text(found["answer"]), values, notes, queues, annotators, strict=True)
    for name, answer, label, note, queue, annotator in rows:
        if label is not None:
            queue = fold(queue) if fold(queue) in LABEL_QUEUES else None
            entry = Entry(annotator.strip() if person(annotator) else None, label, queue, notes={None: note})
            labels.setdefault(label_key(name, answer), []).append(entry)
    if not labels:
        warn(f"{table.name} has no labels in its column {found['label']}.")
    lines = upgrade_lines([{"task_id": key[0], "key": key} for key in labels], frame)
    labels = {label_key(line["task_id"], line["key"][1]): labels[line["key"]] for line in lines}
    return Source(labels, ["question"] if task == "question" else ["source_id", "task_id"], is_table=True)
