"""The labelled rows that reach the judge, in a fold to tune on and a fold to hold out."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from qakit.errors import QakitError, quietly, warn
from qakit.graders.decision import Row
from qakit.labels.measures import ties
from qakit.labels.values import read_labels
from qakit.labels.with_labels import task_folds
from qakit.pipeline.grade import grade
from qakit.schema import FOLDS, drop_from
from qakit.text import digest

LEAST_ROWS = 10  # in each fold
_LEAST_OF_A_KIND = 2


def labelled(graded: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows with a label or a tie, and give each a `label_note` and a `fold`."""
    if "label" not in graded.columns:
        raise QakitError(
            f"align_judge found no column `label`. Label at least {2 * LEAST_ROWS} rows, and better 50, in explore "
            "or in a file. Then pass with_labels(graded)."
        )
    rows = graded.with_columns(read_labels(graded, "label"))
    rows = rows.filter(pl.col("label").is_not_null() | ties(rows))
    has_folds = "fold" in rows.columns and set(map(str, rows["fold"])) <= set(FOLDS)
    notes = pl.col("label_note") if "label_note" in rows.columns else pl.lit(None)
    rows = rows.with_columns(
        fold=pl.col("fold").cast(pl.String) if has_folds else task_folds(rows),
        label_note=notes.cast(pl.String).fill_null("").str.strip_chars(),
    )
    # One question may stand under two task ids, and the writer would then see what is held out.
    is_held_out = (pl.col("fold") == "held_out").any().over("question", "reference")
    return rows.with_columns(fold=pl.when(is_held_out).then(pl.lit("held_out")).otherwise("fold"))


def reaching_judge(rows: pl.DataFrame, earlier: Sequence[Any]) -> pl.DataFrame:
    """Keep the rows that have an answer and a reference, and that the `earlier` graders pass on."""

    def left_for_the_judge(row: Row) -> bool:
        return True

    with quietly():
        graded = grade(rows, [*earlier, left_for_the_judge], progress=False)
    errors = graded.drop_nulls("grader")["grade_error"].drop_nulls()
    if errors.len():
        warn(f"align_judge left out {errors.len()} rows on which an earlier grader failed. The first: {errors[0]}")
    return drop_from(graded.filter(pl.col("grader") == left_for_the_judge.__name__), "grade")


def split(rows: pl.DataFrame, shown: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the tuning rows and the held-out rows, without ties, in an order that does not depend on the frame's.

    Rows that look alike to the judge, which is `shown` these columns, share one label and so count once.
    """
    alike = list(dict.fromkeys(["task_id", "answer", "label", *shown]))
    rows = rows.drop_nulls("label").sort("label_note", descending=True).unique(alike, keep="first")
    order = pl.Series([digest(repr(row)) for row in rows.select(alike).iter_rows()], dtype=pl.String)
    rows = rows[order.arg_sort()]
    tuning = rows.filter(pl.col("fold") == "tune")
    held_out = rows.filter(pl.col("fold") == "held_out")
    _require_enough({"tune": tuning, "held_out": held_out})
    return tuning, held_out


def _require_enough(folds: dict[str, pl.DataFrame]) -> None:
    wanted = []
    total = 0
    for name, rows in folds.items():
        right = int(rows["label"].sum())
        lacking = {"right": _LEAST_OF_A_KIND - right, "wrong": _LEAST_OF_A_KIND - (rows.height - right)}
        lacking = {kind: count for kind, count in lacking.items() if count > 0}
        more = max(LEAST_ROWS - rows.height, sum(lacking.values()))
        if more:
            kinds = " and ".join(f"{count} labelled {kind}" for kind, count in lacking.items())
            wanted.append(f"{more} in the fold {name}" + (f" (with {kinds})" if kinds else ""))
            total += more
    if wanted:
        count = sum(rows.height for rows in folds.values())
        raise QakitError(
            f"align_judge has {count} labelled answers that reach the judge. Each fold needs {LEAST_ROWS}, with at "
            f"least {_LEAST_OF_A_KIND} right and {_LEAST_OF_A_KIND} wrong. Add at least {total} more: "
            f"{', and '.join(wanted)}. A task's fold is fixed, and with_labels shows it."
        )
