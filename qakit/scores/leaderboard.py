"""Many runs in order, and which of the gaps between them are significant."""

import polars as pl

from qakit.errors import QakitError, warn
from qakit.scores.comparison import differences_either_way
from qakit.scores.intervals import (
    GROUP,
    UNIT,
    VALUE,
    By,
    Value,
    arrays,
    grouped,
    key_columns,
    means,
    rates,
    table,
    value_name,
    with_figures,
)
from qakit.scores.pairing import HIGH, LOW, comparable_rows, task_means, valued_rows
from qakit.scores.undecided import UNDECIDED, Scale, between, mostly_decided, warn_of_ranges

_COLUMNS = ("n", "mean", "low", "high", "beats", "rank", "left_out", "undecided", "value_name")
_BOARD = "_board"  # one ranking: the number of a group of `by`


def leaderboard(frame: pl.DataFrame, by: By = None, *, value: Value = "correct") -> pl.DataFrame:
    """Rank runs on the tasks that they all share, highest first, and say which runs each one really beats.

    Reads `value`, a column or an expression; negate one of which less is better. Returns the `by` columns, `run`, `n`
    (shared tasks), `mean` (over tasks), `low`, `high` (95%), `beats` (the runs that are lower by a paired test,
    corrected over all pairs in the table), `rank` (1 plus the number of runs that beat this one), `left_out` (the
    run's other tasks), `undecided` (its shared tasks with an undecided row) and `value_name`. Undecided rows,
    training steps and different graders are treated as in `compare`.

    >>> qa.leaderboard(graded)
    >>> qa.leaderboard(graded, by="domain", value=-pl.col("cost_usd"))
    """
    keys = [key for key in key_columns(frame, by, "leaderboard", _COLUMNS) if key != "run"]
    rows, keys = comparable_rows(valued_rows(frame, keys, value, "leaderboard"), keys, "leaderboard")
    tasks, scale = task_means(rows, keys, "leaderboard")
    entries, tasks = _entries(tasks, keys)
    shared = _shared(tasks)

    counts = tasks.group_by(GROUP).agg(all_tasks=pl.len())
    used = shared.group_by(GROUP).agg(n=pl.len(), undecided=(pl.col(UNDECIDED) > 0).sum())
    counts = counts.join(used, on=GROUP, how="left").fill_null(0)
    order = entries.join(_scores(shared, scale), on=GROUP, how="left", maintain_order="left")
    place = pl.coalesce("mean", "middle")
    order = order.sort(_BOARD, place, descending=[False, True], nulls_last=True, maintain_order=True)
    gaps = order.select("run", loser=GROUP).join(_significant_gaps(shared, scale), on="loser", maintain_order="left")
    wins = gaps.group_by(pl.col("winner").alias(GROUP)).agg(beats="run")
    losses = gaps.group_by(pl.col("loser").alias(GROUP)).agg(losses=pl.len())
    board = table(order, counts, wins, losses).select(
        *keys,
        "run",
        "n",
        "mean",
        "low",
        "high",
        pl.col("beats").fill_null([]),
        rank=pl.when(pl.col("n") > 0).then(pl.col("losses").fill_null(0) + 1),
        left_out=pl.col("all_tasks") - pl.col("n"),
        undecided="undecided",
        value_name=pl.lit(value_name(value)),
    )
    warn_of_ranges(board, "mean", [frame])
    return board


def _scores(shared: pl.DataFrame, scale: Scale) -> pl.DataFrame:
    """Return each GROUP's `mean`, `low` and `high`, and the `middle` of what its undecided rows leave open."""
    worst, best = scale.at(pl.col(LOW)), scale.at(pl.col(HIGH))
    estimates = shared.group_by(GROUP).agg(
        mean=pl.when(mostly_decided(pl.mean(UNDECIDED))).then(pl.mean(VALUE)), middle=((worst + best) / 2).mean()
    )
    estimate = rates if scale == Scale() else means
    return between(estimates, *(estimate(shared, end, "mean", "") for end in (worst, best)))


def _entries(tasks: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Assign a GROUP to each run on each board, and mark the tasks with theirs."""
    # As in compare, a task that runs file under different groups stays one task, in the first run's group.
    about_task = [name for name in dict.fromkeys(["cluster", *keys]) if name != "task_id"]
    boards, tasks = grouped(tasks.with_columns(pl.col(about_task).first().over("task_id")), keys)
    boards = boards.with_row_index(_BOARD)
    tasks = tasks.join(boards.select(GROUP, _BOARD), on=GROUP, maintain_order="left").drop(GROUP)
    entries = tasks.select(_BOARD, "run", *keys).unique([_BOARD, "run"], maintain_order=True).with_row_index(GROUP)
    tasks = tasks.join(entries.select(GROUP, _BOARD, "run"), on=[_BOARD, "run"], nulls_equal=True)
    return entries, tasks.select(GROUP, _BOARD, UNIT, VALUE, LOW, HIGH, UNDECIDED, task=pl.col("task_id").hash())


def _shared(tasks: pl.DataFrame) -> pl.DataFrame:
    """Keep the tasks on which every run has a value. A run that has none on a board is not waited for."""
    known = tasks.drop_nulls(LOW)
    shared = known.filter(pl.len().over("task") == pl.col(GROUP).n_unique().over(_BOARD))
    if known.height and shared.is_empty():
        raise QakitError(
            "leaderboard found no task on which every run has a value. "
            "Run them all on the same tasks, or filter out the runs that had others."
        )
    if shared.height < tasks.height:
        warn(
            f"leaderboard uses the {shared['task'].n_unique():,} of {tasks['task'].n_unique():,} tasks on which "
            "the ranked runs all have a value. The column left_out counts each run's other tasks."
        )
    return shared


def _significant_gaps(shared: pl.DataFrame, scale: Scale) -> pl.DataFrame:
    """Test each pair of runs on a board, and return the `winner` and `loser` of those that pass Holm's correction."""
    from qakit.scores import formulas

    later = shared.select("task", pl.col(LOW, HIGH).name.suffix("_b"), second=GROUP)
    tests = []
    # A few first runs at a time, since all pairs of hundreds of runs would not fit in memory.
    batch = (pl.col(GROUP).rank("dense").over(_BOARD) // 8).alias("batch")
    for part in shared.with_columns(batch).partition_by("batch") or [shared]:
        pairs = part.select("task", UNIT, pl.col(LOW, HIGH).name.suffix("_a"), first=GROUP).join(later, on="task")
        pairs = pairs.filter(pl.col("first") < pl.col("second"))
        number = pl.col("first").cast(pl.Int64) * 2**32 + pl.col("second")
        tests.append(differences_either_way(pairs.with_columns(number.alias(GROUP)), scale))
    tested = pl.concat(tests)
    tested = with_figures(tested, p_value=formulas.holm(*arrays(tested, "p_value")))
    first = (pl.col(GROUP) // 2**32).cast(pl.UInt32)
    second = (pl.col(GROUP) % 2**32).cast(pl.UInt32)
    second_won = pl.col("b_leads")
    return tested.filter(pl.col("p_value") < formulas.LEVEL).select(
        winner=pl.when(second_won).then(second).otherwise(first),
        loser=pl.when(second_won).then(first).otherwise(second),
    )
