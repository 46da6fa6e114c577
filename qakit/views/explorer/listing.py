"""The entries of the list beside the transcript."""

from typing import Any

import polars as pl

from qakit.labels.labelled_rows import IDENTITY, LabelledRows, identity
from qakit.schema import FAILED_STOPS
from qakit.text import shorten

_READ = (*IDENTITY, "question", "verdict", "correct", "stop", "label", "label_note")


def entries(rows: LabelledRows, listed: pl.Series, beside: str | None) -> list[dict[str, Any]]:
    """Describe these rows, each with the same task's row from the run `beside`."""
    frame = rows.frame.select(name for name in _READ if name in rows.frame.columns).with_row_index("at")
    frame = frame.with_columns(pl.col("task_id").cast(pl.String).fill_null(""))
    chosen = frame[listed]
    related = frame.filter(pl.col("task_id").is_in(chosen["task_id"].implode()))
    answer = [name for name in ("task_id", "answer") if name in frame.columns]
    related = related.with_columns(covers=pl.len().over(answer))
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


def _entry(rows: LabelledRows, row: dict[str, Any]) -> dict[str, Any]:
    takes_labels = rows.takes_labels
    return {
        "at": row["at"],
        "task": row["task_id"],
        "key": identity(row),
        "answer_key": identity({"task_id": row["task_id"], "answer": row.get("answer")}),
        "question": shorten(str(row["question"] or "")[:400], 100),
        "verdict": str(row["verdict"] or "ungraded") if "verdict" in row else "",
        "correct": row["correct"] if isinstance(row.get("correct"), bool) else None,
        # A run that failed gave no answer to judge.
        "can_label": takes_labels and row.get("stop") not in FAILED_STOPS,
        "label": row["label"] if takes_labels else None,
        "own_label": rows.own_label(row),
        "note": (row["label_note"] or "") if takes_labels else "",
        "other_notes": rows.other_notes(row),
        "covers": row["covers"],
    }
