"""A frame that is being labelled, kept up to date with a store to which others may add."""

import os
from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.errors import QakitError, quietly, warn
from qakit.labels.agreement import agreement
from qakit.labels.corrected import corrected_accuracy
from qakit.labels.queues import NOT_RANDOM, RANDOM
from qakit.labels.store import (
    Entry,
    Labels,
    is_table,
    label_key,
    save_label,
    saved_labels,
    store_path,
    timestamp,
    transcript_key,
)
from qakit.labels.values import read_labels
from qakit.labels.with_labels import (
    attach_labels,
    carry_over,
    keep_own_labels,
    stranded_labels,
    task_folds,
    with_labels,
)
from qakit.schema import LABELS, ROW_KEY
from qakit.text import digest

IDENTITY = (*ROW_KEY, "answer")
_WHY_UNGRADED = ("reference", "stop", "error", "grader", "grade_error")
_SCORED = (*IDENTITY, "cluster", "domain", "step", "paid_reward", "correct", *_WHY_UNGRADED, *LABELS)
_MOST_SCORES = 4


class LabelledRows:
    def __init__(self, frame: pl.DataFrame, labels: str | os.PathLike[str] | None) -> None:
        self.store = store_path(labels).absolute()
        self.takes_labels = "answer" in frame.columns
        self.table: str | None = None  # the name of a user's file that is read, and never written
        self.frame = frame = keep_own_labels(_own_labels_aside(frame))
        if labels and self.takes_labels and is_table(self.store):
            self.frame = frame = with_labels(frame, self.store)
            self.table, self.store = self.store.name, store_path().absolute()
        # Labels are always joined to what was given, so that clearing one brings back a data set's own.
        self._given = frame
        self._saved: Labels = {}
        self.own = pl.repeat(None, frame.height, dtype=pl.Boolean, eager=True)  # the labels that the user saved
        self._store_state: object = None
        self.stranded = 0
        self.scores: dict[str, Any] = {}
        self.catch_up()

    def catch_up(self) -> bool:
        """Read the store if it has changed, and return whether it had."""
        state = (self.store.stat().st_size, self.store.stat().st_mtime_ns) if self.store.is_file() else ()
        if not self.takes_labels or state == self._store_state:
            return False
        self._saved = saved_labels(self.store, self._given) if state else {}
        self.frame = self.frame.with_columns(attach_labels(self._given, self._saved))
        if "label" not in self._given.columns:
            self.own = self.frame["label"]
        elif self._saved or self.own.count():
            self.own = attach_labels(self._given.drop(LABELS, strict=False), self._saved)["label"]
        self.stranded = len(stranded_labels(self.frame, self._saved))
        self.scores = _scores(self.frame)
        self._store_state = state
        return True

    def folds(self) -> pl.Series:
        return task_folds(self.frame, self._saved)

    def with_folds(self, rows: pl.Series | list[int]) -> pl.DataFrame:
        found = self.frame[rows]
        return found.with_columns(fold=task_folds(found, self._saved)) if self.takes_labels else found

    def find(self, shown: Mapping[str, Any]) -> dict[str, Any] | None:
        """Find the row that was on screen. It may have been shown before a restart, at another place."""
        if not self.takes_labels:
            return None
        same_task = (self.frame["task_id"].cast(pl.String) == shown["task"]).arg_true()
        identities = self.frame.select(name for name in IDENTITY if name in self.frame.columns)[same_task]
        for at, row in zip(same_task, identities.iter_rows(named=True), strict=True):
            if identity(row) == shown["key"]:
                return self.frame.row(at, named=True)
        return None

    def own_label(self, row: Mapping[str, Any]) -> bool | None:
        """Return the label that the user saved, and not one that the frame came with."""
        return self._entry(row).label

    def other_notes(self, row: Mapping[str, Any]) -> list[str]:
        """Return the notes on other transcripts with this answer, also on those that the frame lacks."""
        own = transcript_key(row)
        notes = self._entry(row).notes.items()
        return [f"{run}, sample {sample}: {note}" for (run, sample), note in notes if note and (run, sample) != own]

    def save_label(
        self,
        row: Mapping[str, Any],
        label: bool | None,
        queue: str | None,
        queued: pl.Series | None = None,
        when: float | None = None,
    ) -> None:
        """Save a label given at `when`, unless there is a newer one. `queued` numbers the rows on offer, in order."""
        if when is not None and timestamp(when) < self._entry(row).saved.get(None, ""):
            return
        runs: list[str] = []
        if queue == RANDOM and label is not None and queued is not None:
            rows = self.frame.select(name for name in (*IDENTITY, *LABELS) if name in self.frame.columns)
            rows = rows.with_columns(label=self.own)[queued]
            runs = rows["run"].cast(pl.String).fill_null("").unique().sort().to_list() if "run" in rows.columns else []
            for passed in _passed_over(rows, row).iter_rows(named=True):
                if (own := self.own_label(passed)) is not None:
                    save_label(passed, own, passed["label_note"] or "", self.store, queue, "label", runs)
        save_label(row, label, row["label_note"] or "", self.store, queue, "label", runs, when)

    def save_note(self, row: Mapping[str, Any], note: str, when: float | None = None) -> None:
        if when is None or timestamp(when) >= self._entry(row).saved.get(transcript_key(row), ""):
            save_label(row, self.own_label(row), note, self.store, only="note", when=when)

    def carry_over(self) -> None:
        carry_over(self.frame, self._saved, self.store)

    def _entry(self, row: Mapping[str, Any]) -> Entry:
        return self._saved.get(label_key(row["task_id"], row.get("answer")), Entry())


def identity(row: Mapping[str, Any]) -> str:
    return digest([str(row.get(name)) for name in IDENTITY], 16)


def _passed_over(rows: pl.DataFrame, row: Mapping[str, Any]) -> pl.DataFrame:
    """Return the rows that the queue skipped on its way to `row` for having a label. They are part of the draw too."""
    is_here = pl.col("task_id").eq_missing(row["task_id"]) & pl.col("answer").eq_missing(row["answer"])
    earlier = rows.head(rows.select(is_here.arg_max()).item() or 0)
    is_skipped = pl.col("label").is_null().cum_sum(reverse=True) == 0
    return earlier.filter(is_skipped, pl.col("label_queue").is_in(NOT_RANDOM))


def _scores(frame: pl.DataFrame) -> dict[str, Any]:
    """Return the agreement so far, and the corrected score of the runs with the most labels."""
    if "correct" not in frame.columns or not frame["label"].count():
        return {}
    rows = frame.select(name for name in _SCORED if name in frame.columns)
    scores: dict[str, Any] = {"corrected": []}
    try:
        with quietly():
            scores["agreement"] = agreement(rows.drop_nulls("label")).row(0, named=True)
            corrected = corrected_accuracy(rows).drop_nulls("accuracy")
    except QakitError as error:
        return scores | {"problem": str(error)}
    most = corrected.sort("compared", descending=True, maintain_order=True).head(_MOST_SCORES)
    return scores | {"corrected": most.to_dicts()}


def _own_labels_aside(frame: pl.DataFrame) -> pl.DataFrame:
    try:
        if "label" in frame.columns and "answer" in frame.columns:
            read_labels(frame, "label")
    except QakitError:
        warn("The column label does not say whether answers are right, so explore calls it source_label.")
        return frame.with_columns(source_label="label").drop("label")
    return frame
