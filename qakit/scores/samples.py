"""What several samples of a task are worth."""

import functools
from collections.abc import Sequence
from typing import Any

import polars as pl

from qakit.errors import QakitError, check_count, warn
from qakit.schema import step_key
from qakit.scores.answers import canonical_answers
from qakit.scores.intervals import GROUP, UNIT, By, arrays, grouped, key_columns, rates, table, with_figures
from qakit.scores.summary import require_graded, score_columns
from qakit.scores.undecided import UNDECIDED, between, mostly_decided, undecided, warn_of_ranges

_CORRECT, _UNDECIDED = pl.col("correct"), pl.col(UNDECIDED)
_VOTE = "_qakit_vote"
_TASK = [GROUP, "task_id"]
_COLUMNS = ("k", "tasks", "too_few", "ungraded", "undecided", "pass_at_k", "low", "high", "majority")


def pass_at_k(frame: pl.DataFrame, k: int | Sequence[int] | None = None, by: By = None) -> pl.DataFrame:
    """Return the chance that at least one of k samples is right, and that their vote is, by unbiased estimates.

    Reads the columns added by `grade`. `k` is a number or a list; by default 1, 2, 4... up to the samples per task.
    Returns one row for each run, group and `k`: `tasks`, `too_few` (tasks left out for having fewer than k samples),
    `ungraded` and `undecided` (rows, as in `summarize`), `pass_at_k`, `low`, `high`, and `majority` with `_low` and
    `_high`: the accuracy of the commonest answer among k samples. Equal final answers, such as 0.5 and 1/2, vote
    together, and tied ones share the credit. Each training `step` gets rows of its own.

    >>> qa.pass_at_k(qa.grade(qa.run_agent(tasks, model, samples=8)), k=[1, 8])
    """
    require_graded(frame, "pass_at_k", "answer")
    keys = list(dict.fromkeys(["run", *key_columns(frame, by, "pass_at_k", _COLUMNS), *step_key(frame)]))
    marked = frame.with_columns(undecided(frame).alias(UNDECIDED), canonical_answers(frame).alias(_VOTE))
    groups, rows = grouped(score_columns(marked, [*keys, UNDECIDED, _VOTE]), keys)
    sizes = rows.group_by(_TASK).agg(n=_CORRECT.count() + _UNDECIDED.sum())
    ks = _ks(k, sizes.select(pl.max("n")).item() or 1)
    ungraded = rows.group_by(GROUP).agg(ungraded=_CORRECT.null_count(), undecided=_UNDECIDED.sum())
    decided = rows.group_by(GROUP).agg(is_decided=mostly_decided(_UNDECIDED.mean()))

    chances = worst = best = _chances(rows, ks)
    if rows[UNDECIDED].any():
        worst, best = (_chances(_decided_as(rows, verdict), ks) for verdict in (False, True))
    tasks = worst.join(best, on=[*_TASK, "k"], suffix="_best").join(
        chances, on=[*_TASK, "k"], how="left", suffix="_decided"
    )
    tables = []
    for each in ks:
        enough = pl.col("n") >= each
        counts = sizes.group_by(GROUP).agg(k=pl.lit(each, pl.Int64), tasks=enough.sum(), too_few=(~enough).sum())
        at_k = tasks.filter(k=each).join(decided, on=GROUP)
        figures = [_rate(at_k, "pass_at_k", ""), _rate(at_k, "majority", "majority_")]
        tables.append(table(groups.with_row_index("_order"), counts, ungraded, *figures))
    result = pl.concat(tables).sort("_order", "k").drop("_order")
    if result["too_few"].sum():
        warn("pass_at_k left out tasks that have fewer than k graded samples. The column too_few counts them.")
    warn_of_ranges(result, "pass_at_k", [frame])
    return result


def _rate(tasks: pl.DataFrame, name: str, prefix: str) -> pl.DataFrame:
    """Average the tasks' chances. The estimate rests on the tasks that have k verdicts, or need no more."""
    worst, best = pl.col(name), pl.col(f"{name}_best")
    chance = pl.when(worst == best).then(worst).otherwise(f"{name}_decided")
    is_known = pl.first("is_decided") & mostly_decided(chance.is_null().mean())
    estimates = tasks.group_by(GROUP).agg(pl.when(is_known).then(chance.mean()).alias(name))
    return between(estimates, rates(tasks, worst, name, prefix), rates(tasks, best, name, prefix))


def _decided_as(rows: pl.DataFrame, verdict: bool) -> pl.DataFrame:
    """Fill in the undecided rows' verdicts. One that has no answer votes with the leading answer of that verdict."""
    rows = rows.with_columns(_CORRECT.fill_null(pl.when(_UNDECIDED).then(verdict)))
    votes = rows.filter(correct=verdict).drop_nulls(_VOTE).group_by(*_TASK, _VOTE).len()
    leaders = votes.group_by(_TASK).agg(_leader=pl.col(_VOTE).sort_by("len", _VOTE).last())
    missing = pl.when(_UNDECIDED).then(pl.col("_leader").fill_null("(unknown)"))
    return rows.join(leaders, on=_TASK, how="left").with_columns(pl.col(_VOTE).fill_null(missing))


def _chances(rows: pl.DataFrame, ks: list[int]) -> pl.DataFrame:
    """Return `pass_at_k` and `majority` for each task, at each `k` for which it has enough verdicts."""
    from qakit.scores import formulas

    rows = rows.drop_nulls("correct")
    tasks = rows.group_by(_TASK).agg(pl.first(UNIT), n=pl.len(), wrong=(~_CORRECT).sum())
    answers = rows.drop_nulls(_VOTE).group_by(*_TASK, _VOTE).agg(votes=pl.len(), credit=_CORRECT.mean())
    ballots = answers.sort("votes", "credit").group_by(_TASK).agg("votes", "credit")
    tasks = tasks.join(ballots, on=_TASK, how="left").with_columns(pl.col("votes", "credit").fill_null([]))
    vote = functools.cache(formulas.majority_at_k)  # tasks with few samples have few ways to split their votes
    curves = [vote(n, tuple(votes), tuple(credit)) for n, votes, credit in tasks["n", "votes", "credit"].iter_rows()]
    tasks = tasks.with_columns(curve=pl.Series(curves, dtype=pl.List(pl.Float64)))
    parts = []
    for k in ks:
        enough = tasks.filter(pl.col("n") >= k)
        samples, wrong = arrays(enough, "n", "wrong")
        enough = with_figures(enough, pass_at_k=formulas.pass_at_k(samples, wrong, k))
        parts.append(enough.select(*_TASK, UNIT, "pass_at_k", k=k, majority=pl.col("curve").list.get(k)))
    return pl.concat(parts)


def _ks(k: int | Sequence[int] | None, most: int) -> list[int]:
    if k is None:
        return sorted({most, *(2**power for power in range(most.bit_length()))})
    ks: list[Any] = list(k) if isinstance(k, Sequence) and not isinstance(k, str) and k else [k]
    for each in ks:
        check_count("k", each)
    if max(ks) > most:
        raise QakitError(
            f"pass_at_k cannot estimate k={max(ks)}: no task has more than {most} graded. "
            f"Pass samples={max(ks)} to run_agent, or a smaller k."
        )
    return sorted(set(map(int, ks)))
