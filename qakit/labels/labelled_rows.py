"""A frame that one person is labelling, kept up to date with a store to which others may add."""

import getpass
import os
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import polars as pl

from qakit.errors import QakitError, quietly, warn
from qakit.labels import store
from qakit.labels.agreement import agreement
from qakit.labels.corrected import corrected_accuracy
from qakit.labels.entries import Entry, Labels, entry_by, label_key, person, transcript_key
from qakit.labels.matching import Source, find_votes
from qakit.labels.measures import ANNOTATOR, ROW, VOTE, votes
from qakit.labels.queues import NOT_RANDOM, RANDOM
from qakit.labels.stranded import carry_over, stranded_labels
from qakit.labels.values import read_labels
from qakit.labels.votes import label_name, tally
from qakit.labels.with_labels import keep_own_labels, task_folds, with_labels
from qakit.schema import LABELS, ROW_KEY, judged_of, tags_of
from qakit.text import clean, digest, shorten

IDENTITY = (*ROW_KEY, "answer")
_WHY_UNGRADED = ("reference", "stop", "error", "grader", "grade_error")
_SCORED = (*IDENTITY, "cluster", "domain", "step", "paid_reward", "correct", *_WHY_UNGRADED, *LABELS)
_MOST_SCORES = 4
_CLOCK_TICK = 0.001  # seconds, in a browser


class LabelledRows:
    """`frame` has the latest labels: of whether answers are right or, with `column`, of that column's values.

    Beside it stand `own` (the annotator's label), `voted` (a named person has given one) and `disputed`. A row that is
    passed to a method has the columns of IDENTITY and `label_columns`.
    """

    def __init__(
        self, frame: pl.DataFrame, labels: store.Location, annotator: str | None = None, column: str | None = None
    ) -> None:
        self.annotator = _checked_name(annotator)
        self.column = _checked_column(frame, column)
        self._name = label_name(self.column)
        self.label_columns = [*LABELS, *([self._name, f"{self._name}_votes"] if self.column else [])]
        self.store = store.store_path(labels).absolute()
        self.takes_labels = "answer" in frame.columns
        self.table: str | None = None  # the name of a user's file that is read, and never written
        self.frame = frame = keep_own_labels(_own_labels_aside(frame), columns=[self.column] if self.column else [])
        if labels and self.takes_labels and store.is_table(self.store):
            self.frame = frame = with_labels(frame, self.store)
            self.table, self.store = self.store.name, store.store_path().absolute()
        elif self.takes_labels:
            store.require_store_name(self.store)
        # Labels are always joined to what was given, so that clearing one brings back a data set's own.
        self._given = frame
        self._saved: Labels = {}
        self.own = pl.repeat(None, frame.height, dtype=pl.Boolean, eager=True)
        self.voted = self.disputed = self.own.fill_null(False)
        self._store_state: object = None
        self.stranded = 0
        self.scores: dict[str, Any] = {}
        self.is_scored = True  # whether `scores` are those of the latest labels
        self.catch_up()

    def catch_up(self) -> bool:
        """Read the store if it has changed, and return whether it had."""
        state = (self.store.stat().st_size, self.store.stat().st_mtime_ns) if self.store.is_file() else ()
        if not self.takes_labels or state == self._store_state:
            return False
        self._saved = store.saved_labels([self.store], self._given) if state else {}
        found = find_votes(self._given, [Source(self._saved)])
        for column in {None, self.column}:
            self.frame = self.frame.with_columns(tally(self._given, found[column], column))
        self._count_votes()
        self.stranded = len(stranded_labels(self.frame, self._saved))
        self.is_scored = not (self.scores or self.frame[self._name].count() or self.voted.any())
        self._store_state = state
        return True

    def score(self) -> None:
        """Bring `scores` up to date. On a large frame that takes longer than saving a label."""
        if not self.is_scored:
            self.is_scored = True
            self.scores = _scores(self.frame, self.column)

    def _count_votes(self) -> None:
        cast = votes(self.frame, self._name, as_given=True)
        own = cast.filter(pl.col(ANNOTATOR).is_in(list(filter(self._is_me, cast[ANNOTATOR].unique()))))
        numbers = pl.int_range(self.frame.height, dtype=pl.UInt32, eager=True)
        self.own = numbers.replace_strict(own[ROW], own[VOTE], default=None, return_dtype=self.frame[self._name].dtype)
        self.voted = numbers.is_in(cast[ROW].implode())
        self.disputed = numbers.is_in(cast.filter(pl.col(VOTE).n_unique().over(ROW) > 1)[ROW].implode())

    def _is_me(self, annotator: str | None) -> bool:
        return person(annotator) == person(self.annotator)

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

    def own_note(self, row: Mapping[str, Any]) -> str:
        return next((vote["note"] for vote in row["label_votes"] if self._is_me(vote["annotator"])), "")

    def votes(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the `annotator`, `label` and `note` of everybody else."""
        return [vote for vote in row[f"{self._name}_votes"] if not self._is_me(vote["annotator"])]

    def other_notes(self, row: Mapping[str, Any]) -> list[str]:
        """Return the notes that have no author, and the annotator's on other transcripts with this answer."""
        here = transcript_key(row)
        anonymous = entry_by(self._saved, label_key(row["task_id"], row.get("answer")), None)
        given = None if any(vote["note"] for vote in row["label_votes"]) else row["label_note"]
        notes = [("this row, without an author", anonymous.note_for(here) or given)]
        for at, note in (*anonymous.notes.items(), *self._entry(row).notes.items()):
            if at and at != here:
                notes.append((f"{at[0]}, sample {at[1]}", note))
        return [f"{place}: {note}" for place, note in notes if note]

    def save_label(
        self,
        row: Mapping[str, Any],
        label: Any,
        queue: str | None,
        queued: pl.Series | None = None,
        when: float | None = None,
    ) -> None:
        """Save a label given at `when`, unless there is a newer one. `queued` numbers the rows on offer, in order."""
        if not (signed := self._signed(row, (self.column, transcript_key(row)) if self.column else "label", when)):
            return
        if self.column:
            store.save_value(row, self.column, label, self.store, **signed)
            return
        drawn: dict[str, Any] = {"queue": queue}
        if queue == RANDOM and label is not None and queued is not None:
            rows = self.frame.select(name for name in (*IDENTITY, "label_queue") if name in self.frame.columns)
            rows = rows.with_columns(label=self.own)[queued]
            if "run" in rows.columns:
                drawn["runs"] = rows["run"].cast(pl.String).fill_null("").unique().sort().to_list()
            for passed in _passed_over(rows, row).iter_rows(named=True):
                store.save_label(passed, passed["label"], self.store, **self._signed(passed, "label"), **drawn)
        store.save_label(row, label, self.store, **signed, **drawn)

    def save_note(self, row: Mapping[str, Any], note: str, when: float | None = None) -> None:
        if signed := self._signed(row, transcript_key(row), when):
            store.save_note(row, note, self.store, **signed)

    def _signed(self, row: Mapping[str, Any], edited: object, when: float | None = None) -> dict[str, str]:
        """Return the author and the time of an edit, or nothing if the annotator has made a later one."""
        latest = datetime.fromisoformat(self._entry(row).saved.get(edited, "1970-01-01T00:00Z")).timestamp()
        now = time.time()
        # An edit that is dated after the present is from a clock that runs fast, and came before this one.
        if when is not None and when < latest - _CLOCK_TICK and latest <= now:
            return {}
        return {"annotator": self.annotator, "saved": store.timestamp(max(when or now, latest + 1e-5))}

    def carry_over(self) -> None:
        carry_over(self.frame, self._saved, self.store)

    def _entry(self, row: Mapping[str, Any]) -> Entry:
        return entry_by(self._saved, label_key(row["task_id"], row.get("answer")), self.annotator)


def _checked_name(annotator: object) -> str:
    if annotator is None:
        try:
            return getpass.getuser()
        except (KeyError, OSError):  # a container's user may have only a number
            return str(os.getuid())
    if not isinstance(annotator, str) or not person(annotator):
        raise QakitError(f'annotator must be a name, such as "ana", not {shorten(repr(annotator), 80)}.')
    return str(clean(annotator)).strip()


def _checked_column(frame: pl.DataFrame, column: object) -> str | None:
    if column is None or column == "correct":
        return None
    if not isinstance(column, str) or column not in frame.columns or frame.schema[column].is_nested():
        judged = [*tags_of(frame), *(f"r_{name}" for name in judged_of(frame) if name not in frame.columns)]
        usable = [name for name in judged if name in frame.columns and not frame.schema[name].is_nested()]
        advice = f"Choose from: {', '.join(usable)}." if usable else "Add one with tag or reward_breakdown first."
        raise QakitError(f"column must name a column with one value a row, not {shorten(repr(column), 80)}. {advice}")
    return column


def identity(row: Mapping[str, Any]) -> str:
    return digest([str(row.get(name)) for name in IDENTITY], 16)


def _passed_over(rows: pl.DataFrame, row: Mapping[str, Any]) -> pl.DataFrame:
    """Return the rows that the queue skipped on its way to `row` for having a label. They are part of the draw too."""
    is_here = pl.col("task_id").eq_missing(row["task_id"]) & pl.col("answer").eq_missing(row["answer"])
    earlier = rows.head(rows.select(is_here.arg_max()).item() or 0)
    is_skipped = pl.col("label").is_null().cum_sum(reverse=True) == 0
    return earlier.filter(is_skipped, pl.col("label_queue").is_in(NOT_RANDOM))


def _scores(frame: pl.DataFrame, column: str | None) -> dict[str, Any]:
    """Return the agreement so far, and the corrected score of the runs with the most labels."""
    name = label_name(column)
    if (column or "correct") not in frame.columns or not frame[name].count():
        return {}
    rows = frame.select(each for each in {*_SCORED, column, name, f"{name}_votes"} if each in frame.columns)
    labelled = rows.filter(pl.col(name).is_not_null() | (pl.col(f"{name}_votes").list.len() > 0))
    scores: dict[str, Any] = {"corrected": []}
    try:
        with quietly():
            scores["agreement"] = agreement(labelled, name, column=column or "correct").row(0, named=True)
            if column:
                return scores
            corrected = corrected_accuracy(rows).drop_nulls("accuracy")
    except QakitError as error:
        return scores | {"problem": str(error)}
    most = corrected.filter(pl.col("compared").rank("ordinal", descending=True) <= _MOST_SCORES)
    return scores | {"corrected": most.to_dicts()}


def _own_labels_aside(frame: pl.DataFrame) -> pl.DataFrame:
    try:
        if "label" in frame.columns and "answer" in frame.columns:
            read_labels(frame, "label")
    except QakitError:
        warn("The column label does not say whether answers are right, so explore calls it source_label.")
        return frame.with_columns(source_label="label").drop("label")
    return frame
