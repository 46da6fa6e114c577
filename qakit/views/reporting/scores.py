"""The sections on how well the runs did."""

from typing import Any

import polars as pl

import qakit.plots as plots
from qakit.errors import quietly
from qakit.scores.comparison import compare
from qakit.scores.leaderboard import leaderboard
from qakit.scores.summary import pass_at_k, summarize
from qakit.scores.weak_domains import weak_domains
from qakit.views.reporting.blocks import Blocks, figure, finding, listed, note, warning, with_interval
from qakit.views.reporting.grading import unequal_grading
from qakit.views.reporting.tables import Table, table

_FIGURES = pl.col(r"^(run|domain|n|tasks|ungraded|accuracy|low|high|cost_usd|macro_f1|precision|coverage)$")
_REWARDS = pl.col("reward", "reward_low", "reward_high", "unscored")
_SHARED = "Accuracy here is a mean over the tasks that the runs share, so it can differ from that over all rows."
_PAIRED = {
    "run_b": "Run",
    "n": "Shared tasks",
    "accuracy_a": "First run, on shared tasks",
    "accuracy_b": "This run, on shared tasks",
    "better": "Tasks better",
    "worse": "Tasks worse",
    "left_out": "Tasks left out",
    "detectable": "Smallest detectable",
}


def accuracy(rows: pl.DataFrame) -> Blocks:
    overall = summarize(rows)
    graded = overall.drop_nulls("accuracy").sort("accuracy", descending=True, maintain_order=True).to_dicts()
    if len(graded) == 1:
        (run,) = graded
        yield finding(f"{run['run']} is right on {_score(run)} of {run['n'] - run['ungraded']:,} graded rows.")
    elif graded:
        best, worst = graded[0], graded[-1]
        yield finding(f"Accuracy ranges from {_score(best)} for {best['run']} to {_score(worst)} for {worst['run']}.")
    if unequal := unequal_grading(rows):
        yield warning(unequal)
    if overall.height > 1:
        yield figure(plots.accuracy, overall)
    yield _summary_table(overall)


def _score(row: dict[str, Any]) -> str:
    return with_interval(row["accuracy"], row["low"], row["high"])


def _summary_table(summary: pl.DataFrame, folded: str = "") -> Table:
    if "coverage" in summary.columns and (summary["coverage"] == 1).all():
        summary = summary.drop("precision", "coverage")  # precision is then accuracy
    says_more = summary["reward"].count() and not summary["reward"].round(9).equals(summary["accuracy"].round(9))
    return table(summary.select(_FIGURES, _REWARDS) if says_more else summary.select(_FIGURES), folded)


def domains(rows: pl.DataFrame) -> Blocks:
    if rows["domain"].n_unique() == 1:
        return
    runs = rows["run"].n_unique()
    ranked = weak_domains(rows)
    if ranked.height > 1:
        over = " over all runs" if runs > 1 else ""
        weak = [f"{row['domain']} at {_score(row)}" for row in ranked.filter("is_weak").head(3).to_dicts()]
        if len(weak) > 1:
            yield finding(f"The weakest domains{over} are {listed(weak)}.")
        elif weak:
            yield finding(f"The weakest domain{over} is {weak[0]}.")
        else:
            yield finding(f"None of the {ranked.height:,} domains is weaker by more than chance would explain.")
    by_domain = summarize(rows, by="domain")
    yield figure(plots.accuracy if runs <= 4 else plots.heatmap, by_domain)
    yield _summary_table(by_domain, "Table: accuracy by domain")


def ranking(rows: pl.DataFrame) -> Blocks:
    if rows["run"].n_unique() == 1:
        return
    with quietly():  # the note and the table say which tasks are left out
        board = leaderboard(rows)
    ranked = board.drop_nulls("mean")
    if unequal := unequal_grading(rows):
        yield note(unequal)
    elif ranked.height > 1:
        first = ranked.row(0, named=True)
        level = [run for run in ranked["run"][1:] if run not in first["beats"]]
        lead = f"cannot be told from {listed(level)}" if level else "leads by more than chance would explain"
        yield finding(f"On the {first['n']:,} tasks graded in every run, {first['run']} {lead}.")
    yield note(_SHARED)
    yield figure(plots.leaderboard, board)
    headings = {"n": "Shared tasks", "mean": "Accuracy on shared tasks", "left_out": "Other tasks"}
    yield table(board.drop("value_name"), "Table: leaderboard", interval_of="mean", shares=["mean"], headings=headings)


def differences(rows: pl.DataFrame) -> Blocks:
    first, *others = rows.partition_by("run", maintain_order=True)
    others = [run for run in others if run["task_id"].is_in(first["task_id"].implode()).any()]
    if not others:
        return
    if unequal := unequal_grading(rows):
        yield note(unequal)
    with quietly():  # the table counts the tasks that are left out
        overall = pl.concat([compare(first, run) for run in others])
        is_by_domain = len(others) == 1 and rows["domain"].n_unique() > 1
        by_domain = compare(first, others[0], by="domain") if is_by_domain else None
    yield note(f"Each run is tested by itself against the first, {first['run'][0]}, with no correction. {_SHARED}")
    yield figure(plots.differences, overall if by_domain is None else by_domain)
    yield _paired_table(overall)
    if by_domain is not None:
        yield _paired_table(by_domain.drop("run_b"), "Table: differences by domain, with corrected p-values")


def _paired_table(compared: pl.DataFrame, folded: str = "") -> Table:
    unpaired = ["only_a", "only_b", "ungraded"]
    shown = compared.with_columns(left_out=pl.sum_horizontal(unpaired))
    shown = shown.drop(*unpaired, "run_a", "p_unadjusted", "value_name")
    shares = ["accuracy_a", "accuracy_b", "difference", "detectable"]
    return table(shown, folded, interval_of="difference", shares=shares, headings=_PAIRED)


def repeated(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the runs that have several samples of a task."""
    return rows.filter((pl.len() > pl.col("task_id").n_unique()).over("run"))


def samples(rows: pl.DataFrame) -> Blocks:
    if (rows := repeated(rows)).height:
        with quietly():  # its warning names a column, which has another heading here
            passes = pass_at_k(rows)
        if passes["too_few"].sum():
            yield note("Tasks with fewer than k graded samples are left out, and the table counts them.")
        yield figure(plots.pass_at_k, passes)
        yield table(passes, "Table: pass@k", interval_of="pass_at_k")
