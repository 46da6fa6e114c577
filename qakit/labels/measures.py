"""Rows that hold what a grader said beside a label, and how often the two agree."""

import polars as pl

from qakit.errors import QakitError
from qakit.labels.values import read_categories, read_labels
from qakit.schema import ROW_KEY, require, require_unique_rows
from qakit.scores.intervals import GROUP, arrays, grouped, rates, with_figures
from qakit.scores.summary import score_columns

SAID, LABEL = pl.col("_said"), pl.col("_label")
TAKEN = ("n", "unlabelled", "ungraded", "compared", "accuracy", "kappa", "low", "high", "judged", "labels")


def labelled_groups(
    graded: pl.DataFrame, label: str | None, keys: list[str], caller: str, column: str = "correct"
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the groups, and the rows in their order with SAID and LABEL: true and false, or else categories."""
    require(graded, [column], caller)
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


def accuracy_and_kappa(rows: pl.DataFrame) -> pl.DataFrame:
    """Return both with their intervals. Kappa's is accuracy's, with the agreement by chance taken as known."""
    from qakit.scores import formulas

    rows = rows.drop_nulls(["_said", "_label"])
    said = rows.group_by(GROUP, SAID.alias("value")).agg(said=pl.len().cast(pl.Float64))
    labelled = rows.group_by(GROUP, LABEL.alias("value")).agg(labelled=pl.len().cast(pl.Float64))
    by_chance = (
        said.join(labelled, on=[GROUP, "value"], how="left")
        .group_by(GROUP)
        .agg(chance=(pl.col("said") * pl.col("labelled")).sum() / pl.sum("said") ** 2)
    )
    sums = rates(rows, SAID == LABEL, "accuracy").join(by_chance, on=GROUP)
    accuracy, low, high, chance = arrays(sums, "accuracy", "accuracy_low", "accuracy_high", "chance")
    return with_figures(
        sums.drop("chance"),
        kappa=formulas.kappa(accuracy, chance),
        kappa_low=formulas.kappa(low, chance),
        kappa_high=formulas.kappa(high, chance),
    )
