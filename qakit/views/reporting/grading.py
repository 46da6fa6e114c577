"""The sections on whether the grades can be trusted."""

from typing import Any

import polars as pl

import qakit.plots as plots
from qakit.errors import quietly
from qakit.labels.agreement import agreement
from qakit.labels.corrected import corrected_accuracy
from qakit.labels.queues import RANDOM
from qakit.labels.store import saved_labels
from qakit.labels.with_labels import join_labels
from qakit.options import LETTERS
from qakit.scores.summary import score_columns
from qakit.scores.tasks import summarize_tasks
from qakit.text import shorten
from qakit.views.reporting.blocks import TOP, Blocks, figure, finding, note, with_interval
from qakit.views.reporting.tables import table

_AGREEMENT = {
    "accuracy": "Agreement",
    "compared": "Labelled and graded",
    "people_kappa": "Kappa between people",
    "people_compared": "Labelled by several",
}
_PEOPLE = {"accuracy": "Agreement", "compared": "Labelled by both"}
_CORRECTED = {"accuracy": "Corrected accuracy", "judged": "By the grader alone", "compared": "Random labels"}


def _decisions(rows: pl.DataFrame) -> pl.DataFrame:
    """Count the rows that each grader decided in each run."""
    decided = score_columns(rows, ["run"], ["grader"]).drop_nulls(["correct", "grader"])
    return decided.group_by("run", "grader", maintain_order=True).agg(n=pl.len())


def graders(rows: pl.DataFrame) -> Blocks:
    ungraded = score_columns(rows, ["run"], ["grade_error", "error", "reference"]).filter(pl.col("correct").is_null())
    needs_no_verdict = pl.col("reference").is_null() & pl.col("error").is_null() & ("reference" in rows.columns)
    open_ended = ungraded.filter(needs_no_verdict).height
    ungraded = ungraded.filter(~needs_no_verdict)
    if open_ended:
        yield finding(f"Rows without a reference, which need no verdict: {open_ended:,} of {rows.height:,}.")
    if ungraded.is_empty():
        if open_ended < rows.height:
            yield finding("Every other row is graded." if open_ended else "Every row is graded.")
    else:
        reason = pl.coalesce("error", "grade_error", pl.lit("No grader has seen the row.")).alias("reason")
        reasons = ungraded.group_by(reason).agg(n=pl.len()).sort("n", "reason", descending=[True, False])
        commonest, count = reasons.row(0)
        which = "The reason" if reasons.height == 1 else f"The commonest reason, for {count:,}"
        yield finding(
            f"Of the {rows.height:,} rows, {ungraded.height:,} are ungraded. {which}: {shorten(commonest, 160)}"
        )
        yield table(reasons.head(TOP), headings={"reason": "Why a row is ungraded"})
    if (decisions := _decisions(rows)).height:
        yield table(decisions, headings={"n": "Rows decided"})


def labels(rows: pl.DataFrame) -> Blocks:
    if saved := saved_labels([None], rows):
        # The store serves the whole project, so labels of other rows are no surprise.
        rows = join_labels(rows, saved)
    if "label" not in rows.columns or not rows["label"].count():
        return
    overall = agreement(rows).row(0, named=True)
    if overall["compared"]:
        share = with_interval(overall["accuracy"], overall["accuracy_low"], overall["accuracy_high"])
        yield finding(f"The grades agree with {share} of {overall['compared']:,} labelled rows.")
    if overall["kappa"] is not None and overall.get("people_kappa") is not None:
        yield finding(
            f"Their kappa with the majority is {_kappa(overall, 'kappa')}. Between people it is "
            f"{_kappa(overall, 'people_kappa')}, on {overall['people_compared']:,} rows, of which {overall['tied']:,} "
            "are tied and have no label."
        )
    by_run = agreement(rows, by="run")
    yield figure(plots.agreement, by_run)
    yield table(by_run.drop("n", "unlabelled"), "Table: agreement", headings=_AGREEMENT)
    if "people_kappa" in overall:
        yield table(agreement(rows, "annotators").drop("n"), "Table: agreement between people", headings=_PEOPLE)
    if "label_queue" in rows.columns and rows["label_queue"].eq(RANDOM).any():
        drawn = rows.with_columns(label=pl.when(pl.col("label_queue") == RANDOM).then("label"))
        with quietly():  # a run without such labels is left out
            corrected = corrected_accuracy(drawn).drop_nulls("accuracy")
        yield note("The corrected accuracy is what the labellers would have found. It uses the labels on random rows.")
        shown = corrected.select("run", "compared", "judged", "accuracy", "low", "high")
        yield table(shown, shares=["judged"], headings=_CORRECTED)


def _kappa(row: dict[str, Any], name: str) -> str:
    return f"{row[name]:.2f} ({row[f'{name}_low']:.2f} to {row[f'{name}_high']:.2f})"


def suspects(rows: pl.DataFrame) -> Blocks:
    if rows["run"].n_unique() < 3:
        return
    tasks = summarize_tasks(rows)
    suspect = tasks.drop_nulls("proposed_reference")
    if suspect.height:
        yield note(
            f"On {suspect.height:,} of {tasks.height:,} tasks, the runs that agree on another answer outweigh those "
            "that give the reference. The most suspect come first. Models share mistakes, so read before you correct."
        )
        columns = ["task_id", "question", "reference", "proposed_reference", "solve_rate", "suspicion"]
        yield table(_with_option_texts(suspect.select(columns).head(TOP), rows))


def _with_option_texts(tasks: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Put its option's text after each letter, since nobody can check "H" against "C"."""
    if rows.schema.get("options") != pl.List(pl.String):
        return tasks
    options = rows.select(pl.col("task_id").cast(tasks.schema["task_id"]), "options").unique("task_id")
    tasks = tasks.join(options, on="task_id", how="left", maintain_order="left")
    for name in ("reference", "proposed_reference"):
        place = pl.col(name).replace_strict(list(LETTERS), range(len(LETTERS)), default=None)
        text = pl.col("options").list.get(place, null_on_oob=True)
        tasks = tasks.with_columns(pl.concat_str(name, text, separator=": ", ignore_nulls=True))
    return tasks.drop("options")
