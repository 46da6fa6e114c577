"""What several samples of a task are worth."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from qakit.errors import QakitError, check_count, warn
from qakit.schema import require, step_key
from qakit.scores.answers import canonical_answers
from qakit.scores.intervals import GROUP, UNIT, By, Value, arrays, grouped, key_columns, rates, table, with_figures
from qakit.scores.summary import require_graded, score_columns
from qakit.scores.undecided import UNDECIDED, between, mostly_decided, undecided, warn_of_ranges

_CORRECT, _UNDECIDED = pl.col("correct"), pl.col(UNDECIDED)
_VOTE, _RANK = "_qakit_vote", "_qakit_rank"
_TASK = [GROUP, "task_id"]
_COLUMNS = ("k", "tasks", "too_few", "ungraded", "undecided", "pass_at_k", "low", "high", "majority")
_PICK_COLUMNS = ("no_pick", "best_of_k")


def pass_at_k(
    frame: pl.DataFrame, k: int | Sequence[int] | None = None, by: By = None, *, pick: Value | None = None
) -> pl.DataFrame:
    """Return the chance that at least one of k samples is right, and that their vote is, by unbiased estimates.

    Reads the columns added by `grade`. `k` is a number or a list; by default 1, 2, 4... up to the samples per task.
    Returns one row for each run, group and `k`: `tasks`, `too_few` (tasks left out for having fewer than k samples),
    `ungraded` and `undecided` (rows, as in `summarize`), `pass_at_k`, `low`, `high`, and `majority` with `_low` and
    `_high`: the accuracy of the commonest answer among k samples. Equal final answers, such as 0.5 and 1/2, vote
    together, and tied ones share the credit. Each training `step` gets rows of its own.

    `pick`, a column or an expression, adds `best_of_k` with `_low` and `_high`: the accuracy when, of k samples, the
    one highest in `pick` is kept, and ties are broken at random. `no_pick` counts the samples whose `pick` is null.
    The interval holds wherever they would rank.

    >>> qa.pass_at_k(qa.grade(qa.run_agent(tasks, model, samples=8)), k=[1, 8])
    >>> qa.pass_at_k(scored, pick="reward")
    """
    require_graded(frame, "pass_at_k", "answer")
    taken = _COLUMNS if pick is None else _COLUMNS + _PICK_COLUMNS
    keys = list(dict.fromkeys(["run", *key_columns(frame, by, "pass_at_k", taken), *step_key(frame)]))
    marked = frame.with_columns(undecided(frame).alias(UNDECIDED), canonical_answers(frame).alias(_VOTE))
    rows = score_columns(marked, [*keys, UNDECIDED, _VOTE])
    groups, rows = grouped(rows if pick is None else rows.with_columns(_ranks(frame, pick)), keys)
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
        if pick is not None:
            figures += _best_of_k(rows, each)
        tables.append(table(groups.with_row_index("_order"), counts, ungraded, *figures))
    result = pl.concat(tables).sort("_order", "k").drop("_order")
    if result["too_few"].sum():
        warn("pass_at_k left out tasks that have fewer than k graded samples. The column too_few counts them.")
    warn_of_ranges(result, "pass_at_k", [frame])
    if pick is not None and result.filter(pl.col("no_pick") > 0, pl.col("tasks") > 0)["best_of_k"].has_nulls():
        warn(
            "`best_of_k` is null where too many samples lack a pick; read `best_of_k_low` and `best_of_k_high`. "
            "To rank those samples last, pass pick= an expression that ends in .fill_null(float('-inf'))."
        )
    return result


def _ranks(frame: pl.DataFrame, pick: Value) -> pl.Series:
    """Return each row's place in the order of `pick`, from 1 for the lowest. Equal values share one."""
    if not isinstance(pick, str | pl.Expr):
        raise QakitError(f'pick must be a column or a polars expression, such as "reward", not {pick!r}.')
    if isinstance(pick, str):
        require(frame, [pick], "pass_at_k")
    try:
        values = frame.with_columns(**{_RANK: pick})[_RANK]
    except pl.exceptions.PolarsError as error:
        raise QakitError(f"pass_at_k cannot compute pick ({str(error).splitlines()[0]}). Correct it.") from None
    if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
        raise QakitError(f'pick must be a number, such as "reward", and this one is {values.dtype}.')
    return values.cast(pl.Float64).fill_nan(None).rank("dense").cast(pl.Int64)


def _best_of_k(rows: pl.DataFrame, k: int) -> list[pl.DataFrame]:
    """Return each GROUP's `no_pick`, and `best_of_k` with its interval."""
    rank = pl.col(_RANK)
    rows = rows.filter(_CORRECT.is_not_null() | _UNDECIDED)

    def at_extreme(verdict: bool) -> pl.DataFrame:
        """At best, an undecided sample is right, and one without a pick ranks first if right and last if wrong."""
        correct = _CORRECT.fill_null(verdict)
        place = pl.when(correct == verdict).then(rows.height + rank.max().fill_null(0)).otherwise(0)
        return _kept(rows.with_columns(correct, rank.fill_null(place)), k)

    tasks = at_extreme(False).join(at_extreme(True), on=_TASK, suffix="_best")
    tasks = tasks.join(_kept(rows.drop_nulls(["correct", _RANK]), k), on=_TASK, how="left", suffix="_decided")
    is_open = _UNDECIDED | (rank.is_null() & (k > 1))  # a single sample is kept whatever its pick
    counts = rows.group_by(GROUP).agg(no_pick=rank.null_count(), is_decided=mostly_decided(is_open.mean()))
    return [counts.drop("is_decided"), _rate(tasks.join(counts, on=GROUP), "best_of_k", "best_of_k_")]


def _kept(rows: pl.DataFrame, k: int) -> pl.DataFrame:
    """Return, for each task with k samples, the mean over all subsets of k of the highest-ranked sample's verdict.

    A rank wins if the subset has a sample at or above it and none above it. Each of those chances is a pass@k.
    """
    from qakit.scores import formulas

    ranks = rows.group_by(*_TASK, _RANK).agg(pl.first(UNIT), tied=pl.len(), credit=_CORRECT.mean()).sort(_RANK)
    ranks = ranks.with_columns(n=pl.sum("tied").over(_TASK), up_to=pl.col("tied").cum_sum().over(_TASK))
    ranks = ranks.filter(pl.col("n") >= k)
    n, up_to, tied = arrays(ranks, "n", "up_to", "tied")
    ranks = with_figures(ranks, wins=formulas.pass_at_k(n, up_to - tied, k) - formulas.pass_at_k(n, up_to, k))
    return ranks.group_by(_TASK).agg(pl.first(UNIT), best_of_k=pl.col("wins").dot("credit").round(12).clip(0, 1))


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
    ks: list[Any] = (list(k) if isinstance(k, Iterable) and not isinstance(k, str) else []) or [k]
    for each in ks:
        check_count("k", each)
    if max(ks) > most:
        raise QakitError(
            f"pass_at_k cannot estimate k={max(ks)}: no task has more than {most} graded. "
            f"Pass samples={max(ks)} to run_agent, or a smaller k."
        )
    return sorted(set(map(int, ks)))
