"""Finding the rows that each label is about."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from qakit.errors import warn
from qakit.labels.entries import Entry, Key, Labels, label_key, transcript_key
from qakit.labels.queues import OTHER_RUN
from qakit.labels.votes import Vote
from qakit.migrations.label_keys import stored_keys
from qakit.migrations.variants import stem_of
from qakit.scores.summary import fixed_labels
from qakit.task_ids import without_variant
from qakit.text import digest, shorten

_MOST_UNMATCHED = 0.1  # of a table's labels, since a spreadsheet may have changed a few answers


class Source(NamedTuple):
    labels: Labels
    task_columns: Sequence[str] = ("task_id",)  # of a frame, in which its tasks are looked for
    is_table: bool = False


class _Match(NamedTuple):
    at: int  # the row's number
    transcript: Key
    entry: Entry


def find_votes(
    frame: pl.DataFrame, sources: Sequence[Source], report_unmatched: bool = False
) -> dict[str | None, dict[int, list[Vote]]]:
    """Return each row's votes on whether its answer is right (under None), and on each column that was labelled."""
    votes: dict[str | None, dict[int, list[Vote]]] = defaultdict(lambda: defaultdict(list))
    for source in sources:
        matches, seen = _matches(frame, source)
        if report_unmatched:
            _warn_of_unmatched(source, seen, frame["task_id"].cast(pl.String).drop_nulls().unique())
        is_of_other_run = source.is_table and _labels_other_answers(source.labels, seen)
        for match in matches:
            entry, note = match.entry, match.entry.note_for(match.transcript)
            sets_label = entry.label is not None or entry.ever_labelled or bool(entry.annotator and entry.lines)
            if sets_label or note is not None:
                queue = OTHER_RUN if is_of_other_run else entry.queue_for(match.transcript[0])
                votes[None][match.at].append(Vote(entry.annotator, entry.label, note, queue, sets_label))
            for column, label in _values(frame, match):
                votes[column][match.at].append(Vote(entry.annotator, label, note))
    return votes


def _matches(frame: pl.DataFrame, source: Source) -> tuple[list[_Match], set[Key]]:
    """Return each row's entries, and the keys of all rows whose task has an entry."""
    labels = source.labels
    # A named person's saved labels are under today's keys. The others may be under an older one.
    undated = {
        key: [entry for entry in entries if (entry.is_set or entry.notes) and (source.is_table or not entry.annotator)]
        for key, entries in labels.items()
    }
    matches = []
    seen: set[Key] = set()
    for column in (name for name in source.task_columns if name in frame.columns and labels):
        places = _rows_of_tasks(frame[column], labels)
        rows = frame[places]
        keys = list(map(label_key, rows[column].cast(pl.String), rows["answer"].cast(pl.String)))
        current = set(keys)  # a note alone under today's key must not hide a label under an older one
        lines = {key: old[0].lines for key, old in undated.items() if old and (old[0].is_set or key not in current)}
        stored = stored_keys(rows, keys, lines, fixed_labels)
        seen.update(keys, stored)
        transcripts = map(transcript_key, rows.select(pl.col("^(answer|run|sample)$")).iter_rows(named=True))
        for at, key, old_key, transcript in zip(places, keys, stored, transcripts, strict=True):
            matches += [_Match(at, transcript, entry) for entry in labels.get(key, ())]
            if old_key != key:
                matches += [_Match(at, transcript, entry) for entry in undated[old_key]]
    # A row may have the same id in two columns.
    return list({(match.at, id(match.entry)): match for match in matches}.values()), seen


def _values(frame: pl.DataFrame, match: _Match) -> Iterator[tuple[str, object]]:
    """Yield the values given to this transcript. Another reply under the same run and sample has none."""
    for (column, transcript), line in match.entry.values.items():
        if transcript == match.transcript:
            reply = frame["response"][match.at] if "response" in frame.columns else None
            if not reply or line.get("reply") in (None, digest(reply, 12)):
                yield column, line["label"]


def _labels_other_answers(labels: Labels, seen: set[Key]) -> bool:
    """Return whether a table is about answers that these rows never gave. It then reaches only the shared ones."""
    tasks = {task for task, _ in seen}
    on_these_tasks = [key for key in labels if key[0] in tasks]
    return sum(key not in seen for key in on_these_tasks) > _MOST_UNMATCHED * len(on_these_tasks)


def _rows_of_tasks(tasks: pl.Series, labels: Labels) -> pl.Series:
    """Return the numbers of the rows that may have an entry, since joining reads row by row."""
    tasks = tasks.cast(pl.String).fill_null("")
    may_be_normalised = tasks.str.contains("[^!-~]")  # it has spaces or accents
    return (tasks.is_in([task for task, _ in labels]) | may_be_normalised).arg_true()


def _warn_of_unmatched(source: Source, seen: set[Key], ids: pl.Series) -> None:
    labelled = [key for key, entries in source.labels.items() if any(entry.label is not None for entry in entries)]
    tasks = {task for task, _ in seen}
    stems = {stem_of(task) for task in ids if without_variant(task) != task}
    tasks |= {task for task, _ in labelled if without_variant(task) == task and stem_of(task) in stems}
    # The store serves the whole project, so its labels for other tasks are no surprise.
    if unmatched := [key for key in labelled if key not in seen and (source.is_table or key[0] in tasks)]:
        task, answer = unmatched[0]
        warn(
            f"{len(unmatched)} of {len(labelled)} labels match no row's task and answer, "
            f"such as task {shorten(task, 80)!r} with the answer {shorten(answer, 80)!r}."
        )
