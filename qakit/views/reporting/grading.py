"""The sections on whether the grades can be trusted."""

from collections.abc import Iterator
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
from qakit.schema import step_key
from qakit.scores.summary import score_columns
from qakit.scores.tasks import summarize_tasks
from qakit.scores.undecided import MOST_UNDECIDED, how_to_decide, undecided
from qakit.text import shorten
from qakit.views.rendering import percent
from qakit.views.reporting.blocks import TOP, Advice, Blocks, Need, finding, listed, note, sentence, with_interval
from qakit.views.reporting.figures import figure
from qakit.views.reporting.tables import table

_REASON = pl.coalesce("error", "grade_error", pl.lit("No grader has seen the row.")).alias("reason")
_FAILED = ~pl.col("undecided") & (pl.col("reference").is_not_null() | pl.col("error").is_not_null())
_AGREEMENT = {
    "accuracy": "Agreement",
    "compared": "Labelled and graded",
    "people_kappa": "Kappa between people",
    "people_compared": "Labelled by several",
}
_PEOPLE = {"accuracy": "Agreement", "compared": "Labelled by both"}
_CORRECTED = {"accuracy": "Corrected accuracy", "judged": "By the grader alone", "compared": "Random labels"}


def _with_saved_labels(rows: pl.DataFrame) -> pl.DataFrame:
    # The store serves the whole project, so labels of other rows are no surprise.
    return join_labels(rows, saved) if (saved := saved_labels([None], rows)) else rows


def _has_labels(rows: pl.DataFrame) -> bool:
    return "label" in rows.columns and rows["label"].count() > 0


def graders(rows: pl.DataFrame) -> Blocks:
    light = score_columns(rows, ["run"], ["grader", "grade_error", "error", "reference"])
    light = light.with_columns(rows.select(undecided(rows)))
    decided = light.drop_nulls("correct").with_columns(pl.col("grader").fill_null("an unnamed grader"))
    if decided.is_empty() and step_key(rows):
        yield from _without_verdicts(rows)
        return
    ungraded = light.filter(pl.col("correct").is_null())
    yield finding(" ".join([_who_graded(decided, rows.height), *_why_ungraded(ungraded, rows.height)]))
    if ungraded["undecided"].any():
        is_urgent = light.group_by("run").agg(pl.mean("undecided"))["undecided"].gt(MOST_UNDECIDED).any()
        yield Advice(Need.VERDICTS if is_urgent else Need.REST, how_to_decide(rows))
    if ungraded.filter(_FAILED).height:
        yield Advice(Need.VERDICTS, "Repeat the run or the grading to fill in what failed. Finished calls are cached.")
    if decided.height and step_key(rows) and "graders" not in rows.columns:
        yield finding("These verdicts came with the run, and may be the trainer's own.")
        yield Advice(Need.VERDICTS, "Grade the run again with qa.grade, or add --judge to the command.")
    if not decided["grader"].is_in(["exact", "no_answer"]).all() and not _has_labels(_with_saved_labels(rows)):
        yield finding("No labels check these grades, so no interval allows for the grader's mistakes.")
        yield Advice(Need.LABELS, f'Check the grader: label some 50 rows in qa.explore(frame, queue="{RANDOM}").')
    if (missing := ungraded.filter(pl.col("undecided") | _FAILED)).height:
        reasons = missing.group_by(_REASON).agg(n=pl.len()).sort("n", "reason", descending=[True, False])
        yield table(reasons.head(TOP), headings={"reason": "Why it is ungraded"})
    if decided.height:
        yield table(
            decided.group_by("run", "grader", maintain_order=True).agg(n=pl.len()), "Table: who graded each run"
        )


def _who_graded(decided: pl.DataFrame, answers: int) -> str:
    if decided.is_empty():
        return "No answer was graded."
    # A blank reply is wrong under any grader, so it names none.
    counts = decided.filter(pl.col("grader") != "no_answer")["grader"].value_counts()
    counts = counts.with_columns(pl.col("grader").replace("exact", "exact match"))
    counts = counts.sort("count", "grader", descending=[True, False])
    names = [name + (f" ({count:,})" if counts.height > 1 else "") for name, count in counts.rows()]
    by = f", by {listed(names, 3)}" if names else ""
    said = (
        "Every answer was graded"
        if decided.height == answers
        else f"Of {answers:,} answers, {decided.height:,} were graded"
    )
    caveat = " Overlap only compares words, and is often mistaken." if "overlap" in counts["grader"] else ""
    return f"{said}{by}.{caveat}"


def _why_ungraded(ungraded: pl.DataFrame, answers: int) -> Iterator[str]:
    if count := ungraded["undecided"].sum():
        yield f"Each interval and test holds whether the {count:,} undecided are right or wrong."
    if (failed := ungraded.filter(_FAILED)).height:
        commonest = failed.select(_REASON).to_series().mode().sort()[0]
        yield f"Left out because a call failed: {failed.height:,}, most often with “{shorten(commonest, 120)}”."
    if count := ungraded.filter(~pl.col("undecided"), ~_FAILED).height:
        yield f"Answers without a reference, which need no verdict: {count:,} of {answers:,}."


def _without_verdicts(rows: pl.DataFrame) -> Blocks:
    yield finding("No answer has a verdict, so nothing here says which are right.")
    grade = "grade the run with qa.grade, or add --judge to the command"
    if rows["reference"].count():
        yield Advice(Need.VERDICTS, f"To get verdicts, {grade}.")
    else:
        yield Advice(
            Need.VERDICTS, f"To get verdicts, put each task's right answer in the column reference, then {grade}."
        )


def labels(rows: pl.DataFrame) -> Blocks:
    if not _has_labels(rows := _with_saved_labels(rows)):
        return
    overall = agreement(rows).row(0, named=True)
    if overall["compared"]:
        share = with_interval(overall["accuracy"], overall["accuracy_low"], overall["accuracy_high"])
        errors = {"reject {} of the right answers": "false_reject", "accept {} of the wrong ones": "false_accept"}
        made = [words.format(percent(overall[name])) for words, name in errors.items() if overall[name]]
        how = f" There they {listed(made)}." if made else ""
        yield finding(f"The grades agree with {share} of {overall['compared']:,} labelled rows.{how}")
    if overall["kappa"] is not None and overall.get("people_kappa") is not None:
        yield sentence(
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
        yield sentence(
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
