"""From several people's votes on a row to its label."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import polars as pl

from qakit.errors import warn
from qakit.labels.entries import person
from qakit.labels.queues import NOT_RANDOM, RANDOM
from qakit.labels.values import read_labels
from qakit.schema import holds_votes, votes_type
from qakit.text import shorten

LABEL_QUEUES = (RANDOM, *NOT_RANDOM)  # a row that anyone drew at random is a random draw


class Vote(NamedTuple):
    annotator: str | None
    label: Any
    note: str | None  # None leaves the note that the frame has
    queue: str | None = None
    sets_label: bool = True  # otherwise it is only a note


Votes = Mapping[int, list[Vote]]  # by row number


def label_name(column: str | None) -> str:
    return f"{column}_label" if column else "label"


def annotators_of(frame: pl.DataFrame, name: str = "label") -> list[str]:
    """Return the names in a frame's votes."""
    if not holds_votes(frame, name):
        return []
    return frame[f"{name}_votes"].explode().struct["annotator"].drop_nulls().unique().sort().to_list()


def tally(frame: pl.DataFrame, votes: Votes, column: str | None = None, only: str | None = None) -> pl.DataFrame:
    """Return each row's label, votes, note and queue, after adding `votes` to those that the frame has.

    A person's new vote replaces their old one. With `only`, everybody else's is dropped.
    """
    name = label_name(column)
    given = _given(frame, column, votes)
    places = sorted({*votes, *(given["votes"].list.len() > 0).arg_true()} if only else votes)
    names = sorted({vote.annotator for cast in votes.values() for vote in cast if vote.annotator})
    spellings = {person(each): each for each in reversed([*annotators_of(frame, name), *names])}
    rows, listed, contradicted = [], [], []
    for number, (at, row) in enumerate(zip(places, given[places].iter_rows(named=True), strict=True)):
        people, is_contradicted = _by_person(row, votes.get(at, ()))
        contradicted += [at] if is_contradicted else []
        if only:
            people = {key: vote for key, vote in people.items() if key == person(only)}
        people = {spellings.get(key): vote for key, vote in people.items()}
        anonymous = people.pop(None, Vote(None, None, None))
        named = [vote._replace(annotator=key) for key, vote in sorted(people.items())]
        rows.append(_outcome(named, anonymous, is_joined=any(vote.sets_label for vote in votes.get(at, ()))))
        listed += [(number, *vote[:3]) for vote in named if vote.label is not None or vote.note]
    if contradicted:
        task = shorten(str(frame["task_id"][contradicted[0]]), 80)
        warn(
            f"{len(contradicted)} answers have labels from one person, or from nobody by name, that contradict each "
            f"other evenly and do not count, such as one to the task {task!r}."
        )
    changed = _as_frame(rows, listed, given.schema["label"])
    kept = given.clear(given.height).with_columns(votes=given["votes"].list.head(0)) if only else given
    source = pl.int_range(given.height, eager=True).scatter(places, range(given.height, given.height + len(places)))
    result = pl.concat([kept, changed], rechunk=True)[source] if places else kept
    if column:
        return result.select(pl.col("label").alias(name), pl.col("votes").alias(f"{name}_votes"))
    return result.rename({"note": "label_note", "queue": "label_queue", "votes": "label_votes"})


def _given(frame: pl.DataFrame, column: str | None, votes: Votes) -> pl.DataFrame:
    """Return the frame's own `label`, `note`, `queue` and `votes`, in types that can hold the new votes too."""
    name = label_name(column)
    names = {"label": name, "note": f"{name}_note", "queue": f"{name}_queue"}
    own = frame.with_columns(pl.lit(None).alias(each) for each in names.values() if each not in frame.columns)
    if column:
        new = pl.Series([vote.label for cast in votes.values() for vote in cast], strict=False)
        label = own[name].cast(_common_type(own[name], new, frame.get_column(column, default=new)))
    else:
        label = read_labels(own, name)
    queue = pl.col(names["queue"]).cast(pl.String)
    kind = votes_type(label.dtype)
    no_votes = pl.lit([], kind)
    return own.select(
        label=label,
        note=pl.col(names["note"]).cast(pl.String),
        queue=pl.when(queue.is_in(LABEL_QUEUES)).then(queue),
        votes=pl.col(f"{name}_votes").cast(kind).fill_null(no_votes) if holds_votes(frame, name) else no_votes,
    )


def _common_type(*values: pl.Series) -> pl.DataType:
    kinds = [each.dtype for each in values if each.dtype != pl.Null]
    if kinds and all(kind == pl.Boolean for kind in kinds):
        return pl.Boolean()
    if kinds and all(kind.is_numeric() for kind in kinds):
        return pl.Int64() if all(kind.is_integer() for kind in kinds) else pl.Float64()
    return pl.String()


def _by_person(row: Mapping[str, Any], new: Iterable[Vote]) -> tuple[dict[str | None, Vote], bool]:
    """Return each person's one vote on a row, and whether anyone's new votes cancel out."""
    people = {person(each["annotator"]): Vote(**each, queue=row["queue"]) for each in row["votes"]}
    # What the frame says is nobody's, unless it follows from the votes beside it.
    if all(vote.label is None for vote in people.values()):
        people[None] = Vote(None, row["label"], None if people else row["note"], row["queue"])
    cast = defaultdict(list)
    for vote in new:
        cast[person(vote.annotator)].append(vote)
    is_contradicted = False
    for key, own in cast.items():
        merged = people.get(key, Vote(key, None, None))
        labels = [vote.label for vote in own if vote.sets_label]
        is_given = any(label is not None for label in labels)
        # Only a joined label has a note, so removing a saved one never erases a data set's own.
        if is_given or (labels and (key or row["note"] is not None)):
            merged = merged._replace(label=_majority(labels), queue=_queue(own))
            is_contradicted |= is_given and merged.label is None
        if notes := {vote.note for vote in own if vote.note is not None}:
            merged = merged._replace(note="\n".join(sorted(filter(None, notes))))
        people[key] = merged
    return people, is_contradicted


def _outcome(named: list[Vote], anonymous: Vote, is_joined: bool) -> tuple[Any, str | None, str | None]:
    """Return a row's label, note and queue."""
    voters = [vote for vote in named if vote.label is not None]
    label = _majority(vote.label for vote in voters) if voters else anonymous.label
    notes = {vote.annotator: vote.note for vote in (anonymous, *named) if vote.note}
    note = "\n".join(f"{name}: {text}" if name and len(notes) > 1 else text for name, text in notes.items())
    is_labelled = bool(voters) or label is not None
    has_note = note or voters or (is_labelled and (is_joined or anonymous.note is not None))
    return label, note if has_note else None, _queue([*voters, anonymous]) if is_labelled else None


def _majority(labels: Iterable[Any]) -> Any:
    """Return the commonest label, or None if another is as common."""
    commonest = Counter(label for label in labels if label is not None).most_common(2)
    is_tied = len(commonest) == 2 and commonest[0][1] == commonest[1][1]
    return commonest[0][0] if commonest and not is_tied else None


def _queue(votes: Iterable[Vote]) -> str | None:
    queues = {vote.queue for vote in votes}
    return next((queue for queue in LABEL_QUEUES if queue in queues), None)


def _as_frame(rows: list[tuple[Any, ...]], listed: list[tuple[Any, ...]], kind: pl.DataType) -> pl.DataFrame:
    outcomes = pl.DataFrame(rows, {"label": kind, "note": pl.String, "queue": pl.String}, orient="row", strict=False)
    schema = {"number": pl.UInt32(), "annotator": pl.String(), "label": kind, "note": pl.String()}
    votes = pl.DataFrame(listed, schema, orient="row", strict=False).with_columns(pl.col("note").fill_null(""))
    votes = votes.group_by("number").agg(votes=pl.struct("annotator", "label", "note"))
    joined = outcomes.with_row_index("number").join(votes, on="number", how="left", maintain_order="left")
    return joined.drop("number").with_columns(pl.col("votes").fill_null(pl.lit([], votes_type(kind))))
