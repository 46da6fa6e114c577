"""The sections on how well the runs did."""

from typing import Any

import polars as pl

import qakit.plots as plots
from qakit.errors import quietly
from qakit.scores.comparison import compare
from qakit.scores.leaderboard import leaderboard
from qakit.scores.pairing import unequal_grading, valued_rows
from qakit.scores.samples import pass_at_k
from qakit.scores.summary import summarize
from qakit.scores.undecided import how_to_decide
from qakit.views.reporting.blocks import Blocks, figure, finding, listed, note, warning, with_interval
from qakit.views.reporting.tables import Table, table

_FIGURES = pl.col(
    r"^(run|domain|n|tasks|ungraded|undecided|accuracy|low|high|cost_usd|macro_f1|precision|coverage|versus_rest|p_value)$"
)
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
    "undecided": "Tasks undecided",
    "detectable": "Smallest detectable",
}


def accuracy(rows: pl.DataFrame) -> Blocks:
    with quietly():  # the sentences below say what is undecided
        overall = summarize(rows)
    known = overall.drop_nulls("low")
    if known.height == 1:
        run = known.row(0, named=True)
        size = f"{run['n']:,}" if run["accuracy"] is None else f"{run['n'] - run['ungraded']:,} graded"
        yield finding(f"{run['run']} is right on {_score(run)} of {size} rows.")
    elif known["accuracy"].has_nulls():
        yield finding("Accuracy is " + listed([f"{_score(run)} for {run['run']}" for run in known.to_dicts()]) + ".")
    elif known.height:
        best, *_, worst = known.sort("accuracy", descending=True, maintain_order=True).to_dicts()
        yield finding(f"Accuracy ranges from {_score(best)} for {best['run']} to {_score(worst)} for {worst['run']}.")
    if undecided := overall["undecided"].sum():
        say = warning if known["accuracy"].has_nulls() else note
        yield say(
            f"Undecided rows: {undecided:,} of {rows.height:,}. Each range holds whether they are right or wrong. "
            + how_to_decide(rows)
        )
    if unequal := _unequal_grading(rows):
        yield warning(f"{unequal} They are not compared. Grade them alike first.")
    if overall.height > 1:
        yield figure(plots.accuracy, overall)
    yield _summary_table(overall)


def _unequal_grading(rows: pl.DataFrame) -> str | None:
    return unequal_grading(valued_rows(rows, [], "correct", "The report"))


def _score(row: dict[str, Any]) -> str:
    return with_interval(row["accuracy"], row["low"], row["high"])


def _summary_table(summary: pl.DataFrame, folded: str = "") -> Table:
    if "coverage" in summary.columns and (summary["coverage"] == 1).all():
        summary = summary.drop("precision", "coverage")  # precision is then accuracy
    summary = summary.rename({"versus_rest_p": "p_value"}, strict=False)
    says_more = summary["reward"].count() and not summary["reward"].round(9).equals(summary["accuracy"].round(9))
    return table(summary.select(_FIGURES, _REWARDS) if says_more else summary.select(_FIGURES), folded)


def domains(rows: pl.DataFrame) -> Blocks:
    if rows["domain"].n_unique() == 1:
        return
    runs = rows["run"].n_unique()
    # Only on tasks that every run had, or a domain would look weak for having had the weaker runs.
    shared = rows.filter(pl.col("run").n_unique().over("task_id") == runs)
    with quietly():
        by_domain = summarize(rows, by="domain")
        pooled = summarize(shared.with_columns(run=pl.lit("all"), sample=pl.int_range(pl.len())), by="domain")
    if (tested := pooled.drop_nulls(["domain", "versus_rest_p"])).height > 1:
        yield finding(_weak_domains(tested, " over all runs" if runs > 1 else ""))
    yield figure(plots.accuracy if runs <= 4 else plots.heatmap, by_domain)
    yield _summary_table(by_domain, "Table: accuracy by domain")


def _weak_domains(domains: pl.DataFrame, over: str) -> str:
    middle = (pl.col("low") + pl.col("high")) / 2
    # A range alone is significant only if it lies wholly to one side of the rest's.
    lead = pl.coalesce("versus_rest", middle - (middle * pl.col("n")).sum() / pl.sum("n"))
    weak = domains.filter(pl.col("versus_rest_p") < 0.05, lead < 0).sort(pl.coalesce("accuracy", middle), "domain")
    named = [f"{row['domain']} at {_score(row)}" for row in weak.to_dicts()]
    if named:
        subject = f"domains{over} are" if len(named) > 1 else f"domain{over} is"
        return f"The weakest {subject} {listed(named)}."
    if domains["accuracy"].has_nulls():
        return f"Too many rows are undecided to tell whether any of the {domains.height:,} domains is weaker."
    return f"None of the {domains.height:,} domains is weaker by more than chance would explain."


def ranking(rows: pl.DataFrame) -> Blocks:
    if rows["run"].n_unique() == 1 or _unequal_grading(rows):
        return
    with quietly():  # the note and the table say which tasks are left out
        board = leaderboard(rows)
    ranked = board.drop_nulls("low")
    if ranked.height > 1:
        first = ranked.row(0, named=True)
        level = [run for run in ranked["run"][1:] if run not in first["beats"]]
        lead = f"cannot be told from {listed(level)}" if level else "leads by more than chance would explain"
        yield finding(f"On the {first['n']:,} tasks that the runs share, {first['run']} {lead}.")
    yield note(_SHARED)
    yield figure(plots.leaderboard, board)
    headings = {"n": "Shared tasks", "mean": "Accuracy on shared tasks", "left_out": "Other tasks"}
    headings["undecided"] = _PAIRED["undecided"]
    yield table(board.drop("value_name"), "Table: leaderboard", interval_of="mean", shares=["mean"], headings=headings)


def differences(rows: pl.DataFrame) -> Blocks:
    first, *others = rows.partition_by("run", maintain_order=True)
    others = [run for run in others if run["task_id"].is_in(first["task_id"].implode()).any()]
    if not others or _unequal_grading(rows):
        return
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
    left_out = pl.col("only_a") + pl.col("only_b") + (pl.col("ungraded") - pl.col("undecided")).clip(lower_bound=0)
    shown = compared.with_columns(left_out=left_out)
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
