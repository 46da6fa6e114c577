"""How far a grader can be trusted, measured against labels."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.errors import QakitError, warn
from qakit.labels import judges
from qakit.labels.leaks import refuse_leaked_verdicts
from qakit.labels.measures import ANNOTATOR, TAKEN, between_people, counts, labelled_groups, measures, no_labels
from qakit.labels.values import read_labels
from qakit.schema import FLIP_GAINS, FLIPPED, FLIPS, ROW_KEY, drop_from, make_room, require, require_frame
from qakit.scores.comparison import paired
from qakit.scores.intervals import (
    By,
    grouped,
    key_columns,
    table,
)
from qakit.scores.summary import require_graded, score_columns


def agreement(
    graded: pl.DataFrame | judges.Gradings, label: str | None = "label", by: By = None, *, column: str = "correct"
) -> pl.DataFrame:
    """Return how well a grader's verdicts agree with a column of labels, overall or for each group of `by`.

    Reads `correct` and the labels (True, yes, 1, correct, or their opposites). Returns `n` (all rows), `unlabelled`,
    `ungraded`, `compared` (rows with both a label and a verdict), `accuracy`, `kappa` (Cohen's), `false_accept` (the
    share of wrong answers accepted) and `false_reject` (of right ones rejected), the last four each with `_low` and
    `_high`: 95%, clustered by task. `column` checks another column instead, such as the categories of `tag` or
    `diagnose` against labels of the same categories, by default those in `<column>_label`.

    Where several people labelled a row, `people_kappa` (with `_low` and `_high`) is their agreement on those
    `people_compared` rows, of which `tied` have no majority. `label="annotators"` gives each pair of people a row.

    Several gradings of the same rows, as a dict, a list, or one frame in which `by` tells them apart, also get
    `cost_usd`, `usd_per_1000`, `best` (the highest kappa), `difference` (accuracy minus the best's, paired, with `_low`
    and `_high`) and `p_value` (corrected). Without labels, or with `label=None`, each pair of graders gets a row.

    >>> qa.agreement(qa.with_labels(graded), by="fold")
    >>> qa.agreement({"small": qa.grade(runs, small), "large": qa.grade(runs, large)})
    >>> qa.agreement(tagged, label="my_logic", column="logic")
    >>> qa.agreement(qa.with_labels(graded, ["ana.jsonl", "ben.jsonl"]), label="annotators")
    """
    if not isinstance(column, str) or not isinstance(label, str | None):
        raise QakitError("agreement takes the names of columns as label= and column=. Pass several frames as a list.")
    separate = isinstance(graded, Mapping | list | tuple)
    given: Any = graded.values() if isinstance(graded, Mapping) else graded if separate else [graded]
    frames = [require_frame(frame, "agreement") for frame in given]
    own_label = "label" if column == "correct" else f"{column}_label"
    with_own = [frame for frame in frames if own_label in frame.columns]
    if label == "annotators" and frames:
        frame = (with_own or frames)[0]
        return judges.annotators(frame, own_label, key_columns(frame, by, "agreement", [*TAKEN, ANNOTATOR]))
    if label == "label" and with_own:
        label = own_label

    if isinstance(graded, Mapping | list | tuple):
        asked = [key for key in (by if isinstance(by, list | tuple) else [by]) if isinstance(key, str)]
        frame = judges.stacked(graded, column, label, asked)
        graders = [judges.JUDGE]
        keys = list(dict.fromkeys([*graders, *key_columns(frame, by, "agreement", TAKEN)]))
    else:
        frame = frames[0]
        keys = key_columns(frame, by, "agreement", TAKEN)
        graders = judges.grader_keys(frame, keys)

    several = bool(graders) and frame.n_unique(graders) > 1
    has_labels = label is not None and label in frame.columns and frame[label].count() > 0
    if several and not has_labels and label in (None, "label", own_label):
        result = judges.against_each_other(frame, keys, graders, column)
    elif label is None:
        raise no_labels("agreement", label)
    elif graders:
        result = judges.against_labels(frame, label, keys, graders, column, only_shared=separate)
    else:
        groups, rows = labelled_groups(frame, label, keys, "agreement", column)
        result = table(groups, counts(rows), *measures(rows), *between_people(frame, rows, label))
    # The names were an Enum, to keep the order in which they were given.
    return result.cast({pl.selectors.matches("^(other_)?judge$"): pl.String}) if separate else result


def flips(a: pl.DataFrame, b: pl.DataFrame, *, label: str = "label") -> pl.DataFrame:
    """Return the rows that two gradings of the same runs disagree on: a is before, b is after.

    Reads the columns added by `grade`, and puts in their place `verdict`, `correct`, `rationale` and `grader`, each
    with `_before` and `_after`. If either frame has labels, adds `change` (`fixed`, `broken`, or null if neither) and,
    the same on every row, `gain` (in agreement with the labels, over all labelled rows), `gain_low`, `gain_high` and
    `p_value`.

    >>> qa.flips(qa.grade(runs, old_judge), qa.grade(runs, new_judge))
    """
    for frame in (a, b):
        require_graded(frame, "flips", "answer", "verdict")
        if label in a.columns or label in b.columns:
            refuse_leaked_verdicts(frame, label)
    a = a.cast({"task_id": pl.String})
    b = b.cast({"task_id": pl.String})
    rows = _side_by_side(a, b)
    known = [frame.select(*ROW_KEY, read_labels(frame, label)) for frame in (b, a) if label in frame.columns]
    if known:
        labels = pl.concat(known, how="vertical_relaxed").drop_nulls(label).unique(ROW_KEY, keep="first")
        rows = rows.drop(label, strict=False).join(labels, on=ROW_KEY, how="left", maintain_order="left")
        rows = _with_gain(rows, label)
    elif label != "label":
        require(b, [label], "flips")
    return rows.filter(
        pl.col("verdict_before").ne_missing(pl.col("verdict_after"))
        | pl.col("correct_before").ne_missing(pl.col("correct_after"))
    )


def _side_by_side(a: pl.DataFrame, b: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of b that a has too, with both gradings in place of b's."""
    rows = make_room(drop_from(b, "grade"), FLIPS).with_columns(_grading(b, "after"))
    rows = rows.join(_grading(a, "before"), on=ROW_KEY, maintain_order="left")
    if rows.is_empty() and (a.height or b.height):
        raise QakitError("flips found no run, task_id and sample that both frames have. Grade the same runs twice.")
    if changed := rows["_answer_before"].ne_missing(rows["_answer_after"]).sum():
        raise QakitError(
            f"flips needs two gradings of the same answers, but {changed} differ. To compare two runs, call compare."
        )
    if rows.height < max(a.height, b.height):
        warn(f"flips left out rows: {a.height - rows.height} only in a, {b.height - rows.height} only in b.")
    return rows.select(pl.exclude("_answer_before", "_answer_after", *FLIPS.columns), *FLIPS.columns)


def _grading(graded: pl.DataFrame, when: str) -> pl.DataFrame:
    return score_columns(graded, ROW_KEY, ["answer", *FLIPPED]).select(
        *ROW_KEY, pl.col("answer").alias(f"_answer_{when}"), pl.col(FLIPPED).name.suffix(f"_{when}")
    )


def _with_gain(rows: pl.DataFrame, label: str) -> pl.DataFrame:
    agreed_before = (pl.col("correct_before") == pl.col(label)).cast(pl.Int8)
    agrees_now = (pl.col("correct_after") == pl.col(label)).cast(pl.Int8)
    step = agrees_now - agreed_before
    groups, scored = grouped(rows, [])
    gain = table(groups, paired(scored, step)).row(0, named=True)
    return make_room(rows, FLIP_GAINS).with_columns(
        change=pl.when(step > 0).then(pl.lit("fixed")).when(step < 0).then(pl.lit("broken")),
        gain=pl.lit(gain["difference"], pl.Float64),
        gain_low=pl.lit(gain["low"], pl.Float64),
        gain_high=pl.lit(gain["high"], pl.Float64),
        p_value=pl.lit(gain["p_value"], pl.Float64),
    )
