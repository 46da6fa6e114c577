"""The sections on how well the runs did, and why they differ."""

from typing import Any

import polars as pl

import qakit.plots as plots
from qakit.errors import QakitError, quietly
from qakit.failures.explain import explain
from qakit.scores.comparison import compare
from qakit.scores.formulas import LEVEL
from qakit.scores.leaderboard import leaderboard
from qakit.scores.pairing import unequal_grading, valued_rows
from qakit.scores.samples import pass_at_k
from qakit.scores.summary import summarize
from qakit.views.rendering import counted
from qakit.views.reporting.blocks import Advice, Blocks, Need, Text, finding, listed, note, with_interval
from qakit.views.reporting.figures import figure
from qakit.views.reporting.mode_words import PLAIN_MODES, deed
from qakit.views.reporting.tables import Table, table

_FIGURES = pl.col(
    r"^(run|step|domain|topic|n|tasks|ungraded|undecided|accuracy|low|high|cost_usd|macro_f1|versus_rest|p_value)$"
)
_REWARDS = pl.col("reward", "reward_low", "reward_high", "unscored")
_MOST_NAMED = 10  # runs in the summary
_PAIRED = {
    "run_b": "Run",
    "n": "Shared tasks",
    "better": "Tasks better",
    "worse": "Tasks worse",
    "left_out": "Tasks left out",
    "undecided": "Tasks undecided",
    "detectable": "Smallest detectable",
    "points": "Part of the gap",
    "share_a": "Share of tasks in the leader",
    "share_b": "Share of tasks in this run",
}


def accuracy(rows: pl.DataFrame) -> Blocks:
    with quietly():  # the sentences say what is undecided
        overall = summarize(rows)
    middle = pl.coalesce("accuracy", (pl.col("low") + pl.col("high")) / 2)
    overall = overall.sort(middle, descending=True, nulls_last=True, maintain_order=True)
    known = overall.drop_nulls("low").to_dicts()
    if len(known) == 1:
        (run,) = known
        size = counted(run["n"] - run["ungraded"] + (run["undecided"] if run["accuracy"] is None else 0), "answer")
        size = size.replace(" ", " graded ") if run["ungraded"] and run["accuracy"] is not None else size
        yield finding(f"{run['run']} is right on {_score(run)} of its {size}.")
    elif known:
        scores = [(run["run"], _score(run)) for run in known]
        if len(scores) > _MOST_NAMED:
            scores[_MOST_NAMED - 2 : -1] = [(f"{len(scores) - _MOST_NAMED + 1:,} more runs", "")]
        yield Text("finding", "Right answers, by run:", tuple(scores))
    elif overall["reward_low"].count():  # tasks without a reference have only their reward
        ends = overall.drop_nulls(["reward", "reward_low"]).select("run", "reward", "reward_low", "reward_high").rows()
        means = tuple((run, f"{mean:.3f} ({low:.3f} to {high:.3f})") for run, mean, low, high in ends)
        yield Text("finding", "Each run's mean reward:", means[:_MOST_NAMED])
    if len(known) > 1:
        yield from _ranking(rows, overall)
    if known or overall["reward"].count():
        yield summary_table(overall)


def _ranking(rows: pl.DataFrame, overall: pl.DataFrame) -> Blocks:
    if unequal := _unequal_grading(rows):
        yield finding(f"{unequal} They are not compared.")
        yield Advice(Need.VERDICTS, "Grade the runs alike with qa.grade, so that they can be compared.")
        yield figure(plots.accuracy, overall)
        return
    board = _board(rows)
    if board is None or (ranked := board.drop_nulls("low")).height < 2:
        yield finding("Too few tasks were graded in every run to rank them.")
        yield figure(plots.accuracy, overall)
        return
    first = ranked.row(0, named=True)
    level = [run for run in ranked["run"][1:] if run not in first["beats"]]
    others = "any other run" if len(level) == ranked.height - 1 > 1 else level and listed(level)
    lead = f"cannot be told from {others}" if level else "clearly leads"
    if level and ranked["mean"].has_nulls():
        lead += " while so many rows are undecided"
    elif level and (count := sources(rows)):
        lead += f". The tasks come from only {count:,} sources, which widens every interval"
    yield finding(f"On the {counted(first['n'], 'shared task')}, {first['run']} {lead}.")
    yield figure(plots.leaderboard, board)
    yield note("A run beats another if it is higher by a paired test, corrected for the number of pairs.")
    if board["left_out"].sum():
        yield note("The figure takes the tasks that all runs share, and the table takes all of a run's rows.")


def sources(rows: pl.DataFrame) -> int | None:
    """Return the number of clusters, if they are far fewer than the tasks."""
    count = rows["cluster"].n_unique() if "cluster" in rows.columns else 0
    return count if 1 < count < rows["task_id"].n_unique() / 2 else None


def _board(rows: pl.DataFrame) -> pl.DataFrame | None:
    """Return the leaderboard, or None if the runs share no task."""
    try:
        with quietly():  # the figure says which tasks are left out
            return leaderboard(rows.drop("step", strict=False))
    except QakitError:
        return None


def _unequal_grading(rows: pl.DataFrame) -> str | None:
    return unequal_grading(valued_rows(rows, [], "correct", "The report"))


def _score(row: dict[str, Any]) -> str:
    return with_interval(row["accuracy"], row["low"], row["high"])


def summary_table(summary: pl.DataFrame, folded: str = "") -> Table:
    summary = summary.rename({"versus_rest_p": "p_value"}, strict=False)
    if summary["n"].equals(summary["tasks"]):
        summary = summary.drop("tasks")
    if summary["ungraded"].equals(summary["undecided"]):
        summary = summary.drop("ungraded")
    says_more = summary["reward"].count() and not summary["reward"].round(9).equals(summary["accuracy"].round(9))
    shown = summary.select(_FIGURES, _REWARDS) if says_more else summary.select(_FIGURES)
    # The answer stands next to the name, where a phone shows it without scrolling.
    first = [name for name in ("run", "domain", "topic", "accuracy") if name in shown.columns]
    return table(shown.select(*first, pl.exclude(first)), folded)


def differences(rows: pl.DataFrame) -> Blocks:
    if rows["run"].n_unique() == 1 or _unequal_grading(rows):
        return
    rows = rows.drop("step", strict=False)
    runs = {name: run for (name,), run in rows.partition_by("run", as_dict=True).items() if run["correct"].count()}
    if len(runs) < 2:
        return
    board = _board(rows)
    order = (
        sorted(runs, key=lambda name: -runs[name].select(pl.mean("correct")).item()) if board is None else board["run"]
    )
    leader, *others = (runs[name] for name in order if name in runs)
    beaten = [] if board is None else board.filter(run=leader["run"][0])["beats"][0].to_list()
    with quietly():  # the tables count the tasks that are left out
        others = [run for run in others if run["task_id"].is_in(leader["task_id"].implode()).any()]
        if not others:
            return
        gaps = pl.concat(compare(leader, run) for run in others)
        pairs = len(runs) * (len(runs) - 1) / 2
        real = gaps.filter(pl.col("run_b").is_in(beaten) | (pl.col("p_value") * pairs < LEVEL))
        real = real.filter(pl.col("high") < 0).sort(pl.coalesce("difference", "high"), maintain_order=True)
        kinds = [explain(leader, runs[name]) for name in real["run_b"][:_MOST_NAMED]]
        by_domain = compare(leader, others[0], by="domain") if len(runs) == 2 else gaps
    if not kinds and (len(runs) > 2 or gaps["difference"].has_nulls()):
        return  # the leaderboard has said all that holds
    if kinds:
        yield finding(_why(real.row(0, named=True), kinds[0]))
        yield figure(plots.explain, kinds[0])
        shown = pl.concat(kinds).filter(pl.col("p_value") < LEVEL)
        shown = shown.select(
            "run_b", pl.col("kind").str.replace_all("_", " "), "points", "low", "high", "share_a", "share_b"
        )
        if shown.height:
            title, shares = "Table: what each run's gap is made of", ["points", "share_a", "share_b"]
            yield table(shown, title, interval_of="points", shares=shares, headings=_PAIRED)
    yield note(f"Each run against {gaps['run_a'][0]}, paired on the tasks that the two share, with no correction.")
    yield _paired_table(gaps)
    if "domain" in by_domain.columns and by_domain.height > 1:
        yield figure(plots.differences, by_domain)
        yield _paired_table(by_domain.drop("run_b"), "Table: differences by domain, with corrected p-values")


def _points(size: float | None, high: float) -> str:
    """Format a loss in points or, if it has only a range, the least that it can be."""
    return f"at least {-100 * high:.1f}" if size is None else f"{-100 * size:.1f}"


def _why(gap: dict[str, Any], kinds: pl.DataFrame) -> str:
    interval = "" if gap["difference"] is None else f" ({-100 * gap['high']:.1f} to {-100 * gap['low']:.1f})"
    said = f"{gap['run_b']} is {_points(gap['difference'], gap['high'])} points{interval} behind {gap['run_a']}"
    costly = kinds.filter(pl.col("p_value") < LEVEL, pl.col("high") < 0).sort(pl.coalesce("points", "high")).head(3)
    if costly.is_empty():
        return f"{said}, and no one kind of failure clearly accounts for that."
    parts = [
        f"{_points(size, high)} to answers that {deed(kind)}"
        for kind, size, high in costly["kind", "points", "high"].rows()
    ]
    if costly.height == 1 and costly["kind"][0] in PLAIN_MODES and kinds.height == 1:
        return f"{said}, all of it in answers that {deed(costly['kind'][0])}."
    is_offset = gap["difference"] is not None and costly["points"].sum() < gap["difference"] - 0.0005
    offset = ", and wins some back elsewhere" if is_offset else ""
    return f"{said}. It loses {listed(parts).replace(' to answers', ' points to answers', 1)}{offset}."


def _paired_table(compared: pl.DataFrame, folded: str = "") -> Table:
    left_out = pl.col("only_a") + pl.col("only_b") + (pl.col("ungraded") - pl.col("undecided")).clip(lower_bound=0)
    figures = ["difference", "low", "high", "p_value", "n", "better", "worse", "undecided", "detectable"]
    shown = compared.select(pl.col("^(run_b|domain)$"), *figures, left_out=left_out)
    return table(shown, folded, interval_of="difference", shares=["difference", "detectable"], headings=_PAIRED)


def repeated(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the runs that have several samples of a task."""
    return rows.filter((pl.len() > pl.col("task_id").n_unique()).over("run"))


def samples(rows: pl.DataFrame) -> Blocks:
    if (rows := repeated(rows))["correct"].count():
        with quietly():  # its warning names a column, which has another heading here
            passes = pass_at_k(rows)
        if passes["too_few"].sum():
            yield note("Tasks with fewer than k graded samples are left out, and the table counts them.")
        yield figure(plots.pass_at_k, passes)
        yield table(passes, "Table: pass@k", interval_of="pass_at_k")
