"""The entries of the list beside the transcript, and which labels the user may see."""

import functools
from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.labels.labelled_rows import IDENTITY, LabelledRows, identity
from qakit.labels.votes import label_name
from qakit.schema import FAILED_STOPS
from qakit.text import shorten
from qakit.views.explorer.choices import value_text
from qakit.views.rendering import one_line

DISAGREEMENT = "disagreement"  # the queue in which everyone's labels are shown
_READ = (*IDENTITY, "question", "verdict", "correct")

Settings = Mapping[str, Any]


def can_label(rows: LabelledRows) -> pl.Series:
    """Mark the rows that take a label. A run that failed gave no answer to judge."""
    if not rows.takes_labels or "stop" not in rows.frame.columns:
        return pl.repeat(rows.takes_labels, rows.frame.height, eager=True)
    return ~rows.frame["stop"].cast(pl.String).is_in(FAILED_STOPS).fill_null(False)


def visible_labels(rows: LabelledRows, settings: Settings) -> pl.Series:
    """Return each row's label where the user may see it. One without an author is hidden only with the verdict."""
    is_anonymous = ~rows.voted & (not settings["hide_verdict"])
    label = rows.frame[label_name(rows.column)]
    return pl.select(pl.when(_shows_votes(rows, settings) & rows.voted | is_anonymous).then(label)).to_series()


def _shows_votes(rows: LabelledRows, settings: Settings) -> pl.Series:
    return rows.own.is_not_null() | (rows.disputed & (settings["queue"] == DISAGREEMENT))


def entries(rows: LabelledRows, listed: pl.Series, takes_label: pl.Series, settings: Settings) -> list[dict[str, Any]]:
    """Describe these rows, each with the same task's row from the run that is beside it."""
    beside = settings["beside"]
    read = [name for name in (*_READ, *rows.label_columns) if name in rows.frame.columns]
    frame = rows.frame[read].with_row_index("at")
    frame = frame.with_columns(
        can_label=takes_label,
        own_label=rows.own,
        shows_votes=_shows_votes(rows, settings),
        anonymous=pl.when(~rows.voted).then(visible_labels(rows, settings)) if rows.takes_labels else None,
    )
    frame = frame.with_columns(pl.col("task_id").cast(pl.String).fill_null(""))
    chosen = frame[listed]
    related = frame[frame["task_id"].is_in(chosen["task_id"].implode()).arg_true()]
    related = related.with_columns(covers=pl.len().over(name for name in _labelled_by(rows) if name in frame.columns))
    chosen = chosen.join(related.select("at", "covers"), on="at", maintain_order="left")

    partners: dict[str, list[dict[str, Any]]] = {}
    if beside is not None:
        for row in related.filter(pl.col("run").cast(pl.String) == beside).iter_rows(named=True):
            partners.setdefault(row["task_id"], []).append(row)
    found = []
    for row in chosen.iter_rows(named=True):
        others = [other for other in partners.get(row["task_id"], []) if other["at"] != row["at"]]
        alike = [other for other in others if other.get("sample") == row.get("sample")]
        partner = _entry(rows, (alike or others)[0]) if others else None
        found.append(_entry(rows, row) | {"partner": partner})
    return found


def _labelled_by(rows: LabelledRows) -> tuple[str, ...]:
    """Return the columns in which rows that share a label are equal. A column's label is one transcript's."""
    return IDENTITY if rows.column else ("task_id", "answer")


def _entry(rows: LabelledRows, row: dict[str, Any]) -> dict[str, Any]:
    question = str(row["question"] or "")[:400]
    return {
        "at": row["at"],
        "task": row["task_id"],
        "key": identity(row),
        "label_key": identity({name: row.get(name) for name in _labelled_by(rows)}),
        "question": shorten(question, 100),
        "question_html": _question_html(question),
        "verdict": str(row["verdict"] or "ungraded") if "verdict" in row else "",
        "correct": row["correct"] if isinstance(row.get("correct"), bool) else None,
        "can_label": row["can_label"],
        "own_label": row["own_label"],
        "note": rows.own_note(row) if rows.takes_labels else "",
        "about": _about(rows, row) if rows.takes_labels else [],
    }


@functools.lru_cache(maxsize=1_000)  # the list is sent again after every key
def _question_html(question: str) -> str:
    return str(one_line(question, 100))


def _about(rows: LabelledRows, row: dict[str, Any]) -> list[str]:
    """Return the lines that stand under a row's buttons."""

    def named(label: object) -> str:
        if label is None:
            return "no label"
        return value_text(label) if rows.column else "right" if label else "wrong"

    lines = []
    for vote in rows.votes(row) if row["shows_votes"] else []:
        lines.append(f"{vote['annotator']}: {named(vote['label'])}. {vote['note'] or ''}".strip())
    if row["anonymous"] is not None:
        lines.append(f"The label that came with the data: {named(row['anonymous'])}.")
    if row["covers"] > 1:
        lines.append(f"A label covers the {row['covers']:,} rows with this answer.")
    return [*lines, *(f"Note on {note}" for note in rows.other_notes(row))]
