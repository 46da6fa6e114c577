"""Rows that hold what a grader said beside a label, and how often the two agree."""

from typing import Any

import polars as pl

from qakit.errors import QakitError
from qakit.labels.leaks import refuse_leaked_verdicts
from qakit.labels.values import read_categories, read_labels
from qakit.schema import ROW_KEY, holds_votes, require, require_unique_rows
from qakit.scores.intervals import GROUP, UNIT, arrays, grouped, rates, table, with_figures
from qakit.scores.summary import score_columns

SAID, LABEL = pl.col("_said"), pl.col("_label")
TAKEN = ("n", "unlabelled", "ungraded", "compared", "accuracy", "kappa", "low", "high", "judged", "labels")
ANNOTATOR, VOTE, ROW = "annotator", "_vote", "_row"


def labelled_groups(
    graded: pl.DataFrame, label: str | None, keys: list[str], caller: str, column: str = "correct"
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the groups, and the rows in their order with SAID and LABEL: true and false, or else categories."""
    require(graded, [column], caller)
    if label is not None and column == "correct":
        refuse_leaked_verdicts(graded, label)
    typed = graded.with_columns(_label=None) if label not in graded.columns else graded
    source = label if label is not None and label in graded.columns else "_label"
    if column == "correct" or graded.schema[column] == pl.Boolean:
        labels, said = read_labels(typed, source), read_labels(typed, column)
    else:
        said, labels = read_categories(typed, column, source)
    if label is not None and (label not in graded.columns or (graded.height and not labels.count())):
        raise no_labels(caller, label)
    # Two gradings of one run may stand in one frame, as long as `by` keeps them apart.
    if set(ROW_KEY) <= set(graded.columns) and graded.select(list({*ROW_KEY, *keys})).is_duplicated().any():
        require_unique_rows(graded, caller)
    verdicts = read_labels(graded, "correct") if "correct" in graded.columns else None
    rows = score_columns(graded.with_columns(correct=verdicts), keys).with_columns(_said=said, _label=labels)
    if "task_id" not in graded.columns:
        rows = rows.drop("task_id", "cluster")  # each row is then a unit of its own
    return grouped(rows, keys)


def no_labels(caller: str, label: str | None) -> QakitError:
    return QakitError(
        f"{caller} found no labels in a column {label!r}. Call with_labels first, or name your column with label=."
    )


def counts(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(GROUP).agg(
        n=pl.len(),
        unlabelled=LABEL.is_null().sum(),
        ungraded=SAID.is_null().sum(),
        compared=(SAID == LABEL).count(),
    )


def measures(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """Return each GROUP's accuracy and kappa and, unless the rows hold categories, its two kinds of mistake."""
    both = rows.drop_nulls(["_said", "_label"])
    parts = [accuracy_and_kappa(both)]
    if rows.schema["_said"] == pl.Boolean:
        parts.append(rates(both.filter(~LABEL), SAID, "false_accept"))
        parts.append(rates(both.filter(LABEL), ~SAID, "false_reject"))
    return parts


def votes(frame: pl.DataFrame, label: str, as_given: bool = False) -> pl.DataFrame:
    """Return each named person's VOTE behind the column `label`, with the ANNOTATOR and the number of its ROW."""
    name = f"{label}_votes"
    if not holds_votes(frame, label):
        return pl.DataFrame(schema={ROW: pl.UInt32, ANNOTATOR: pl.String, VOTE: pl.Boolean})
    vote = pl.col(name).struct
    given = frame.select(name).with_row_index(ROW).filter(pl.col(name).list.len() > 0).explode(name)
    given = given.select(ROW, vote[ANNOTATOR], vote["label"].alias(VOTE)).drop_nulls()
    if as_given or given.schema[VOTE] == pl.Boolean:
        return given
    return given.with_columns(read_categories(given, VOTE, VOTE)[0])


def ties(frame: pl.DataFrame, label: str = "label") -> pl.Series:
    """Return whether each row lacks a label only because its votes are tied."""
    tallies = votes(frame, label).group_by(ROW, VOTE).len()
    leaders = tallies.filter(pl.col("len") == pl.max("len").over(ROW))[ROW]
    is_tied = pl.int_range(pl.len(), dtype=pl.UInt32).is_in(leaders.filter(leaders.is_duplicated()).implode())
    return frame.select(_tied=pl.col(label).is_null() & is_tied).to_series()


def between_people(frame: pl.DataFrame, rows: pl.DataFrame, label: str) -> list[pl.DataFrame]:
    """Return the kappa between the people who labelled each GROUP of the frame's `rows`, if any row has two votes.

    It pools every two votes on a row: Cohen's kappa for two people, and Fleiss's for more. As in Krippendorff's alpha,
    each vote weighs the same; otherwise a disputed row would count three times once a third person had settled it.
    Ties count, though a grader's figures leave them out, since that is where people disagree.
    """
    given = votes(frame, label)
    pairs = given.rename({VOTE: "_said"}).join(given.rename({VOTE: "_label", ANNOTATOR: "_other"}), on=ROW)
    pairs = pairs.filter(pl.col(ANNOTATOR) != pl.col("_other"))
    if pairs.is_empty():
        return []
    pairs = pairs.hstack(rows.select(GROUP, UNIT).with_columns(ties(frame, label))[pairs[ROW]])
    pairs = pairs.with_columns(_weight=1 / pl.len().over(ROW, ANNOTATOR))
    # Fleiss's kappa is Cohen's over the pairs in both orders.
    pairs = pairs.filter((pl.col(ANNOTATOR) < pl.col("_other")) | (pl.col(ANNOTATOR).n_unique().over(GROUP) > 2))
    kappas = accuracy_and_kappa(pairs, pl.col("_weight"))
    kappas = kappas.select(GROUP, pl.col("kappa", "kappa_low", "kappa_high").name.prefix("people_"))
    return [kappas, pairs.unique(ROW).group_by(GROUP).agg(people_compared=pl.len(), tied=pl.sum("_tied"))]


def people_kappa(frame: pl.DataFrame) -> dict[str, Any]:
    """Return the figures of `between_people` for a whole frame, graded or not. Empty if no row has two votes."""
    groups, rows = grouped(frame, [])
    parts = between_people(frame, rows, "label")
    return table(groups, *parts).row(0, named=True) if parts else {}


def accuracy_and_kappa(rows: pl.DataFrame, weight: pl.Expr | float = 1.0) -> pl.DataFrame:
    """Return both with their intervals. Kappa's is accuracy's, with the agreement by chance taken as known."""
    from qakit.scores import formulas

    rows = rows.drop_nulls(["_said", "_label"]).with_columns(_weight=weight)
    said = rows.group_by(GROUP, SAID.alias("value")).agg(said=pl.sum("_weight"))
    labelled = rows.group_by(GROUP, LABEL.alias("value")).agg(labelled=pl.sum("_weight"))
    by_chance = (
        said.join(labelled, on=[GROUP, "value"], how="left")
        .group_by(GROUP)
        .agg(chance=(pl.col("said") * pl.col("labelled")).sum() / pl.sum("said") ** 2)
    )
    sums = rates(rows, SAID == LABEL, "accuracy", weight=weight).join(by_chance, on=GROUP)
    accuracy, low, high, chance = arrays(sums, "accuracy", "accuracy_low", "accuracy_high", "chance")
    return with_figures(
        sums.drop("chance"),
        kappa=formulas.kappa(accuracy, chance),
        kappa_low=formulas.kappa(low, chance),
        kappa_high=formulas.kappa(high, chance),
    )
