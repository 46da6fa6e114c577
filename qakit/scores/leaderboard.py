"""Many runs in order, and which of the gaps between them are significant."""

import polars as pl

from qakit.errors import QakitError, warn
from qakit.scores.comparison import differences, task_means
from qakit.scores.intervals import (
    GROUP,
    UNIT,
    VALUE,
    By,
    Value,
    arrays,
    grouped,
    is_rate,
    key_columns,
    means,
    rates,
    table,
    value_name,
    with_figures,
)
from qakit.scores.summary import valued_rows

_COLUMNS = ("n", "mean", "low", "high", "beats", "rank", "left_out", "value_name")
_BOARD = "_board"  # one ranking: the number of a group of `by`


def leaderboard(frame: pl.DataFrame, by: By = None, *, value: Value = "correct") -> pl.DataFrame:
    """Rank runs on the tasks that they all share, highest first, and say which runs each one really beats.

    Reads `value`, a column or an expression; negate one of which less is better. Returns the `by` columns, `run`, `n`
    (shared tasks), `mean` (over tasks), `low`, `high` (95%), `beats` (the runs that are lower by a paired test,
    corrected over all pairs in the table), `rank` (1 plus the number of runs that beat this one), `left_out` (the
    run's other tasks) and `value_name`.

    >>> qa.leaderboard(graded)
    >>> qa.leaderboard(graded, by="domain", value=-pl.col("cost_usd"))
    """
    keys = [key for key in key_columns(frame, by, "leaderboard", _COLUMNS) if key != "run"]
    if "correct" in keys:
        raise QakitError("leaderboard pairs tasks, so it cannot group by correct. Group by a column such as domain.")
    rows = valued_rows(frame, ["run", *keys], value, "leaderboard")
    of_rates = rows.select(is_rate(pl.col(VALUE))).item()
    entries, tasks = _entries(task_means(rows, keys, "leaderboard"), keys)
    shared = _shared(tasks)

    counts = tasks.group_by(GROUP).agg(all_tasks=pl.len())
    counts = counts.join(shared.group_by(GROUP).agg(n=pl.len()), on=GROUP, how="left").fill_null(0)
    scores = (rates if of_rates else means)(shared, pl.col(VALUE), "mean", prefix="")
    order = entries.join(scores, on=GROUP, how="left", maintain_order="left")
    order = order.sort(_BOARD, "mean", descending=[False, True], nulls_last=True, maintain_order=True)
    gaps = order.select("run", loser=GROUP).join(_significant_gaps(shared, of_rates), on="loser", maintain_order="left")
    wins = gaps.group_by(pl.col("winner").alias(GROUP)).agg(beats="run")
    losses = gaps.group_by(pl.col("loser").alias(GROUP)).agg(losses=pl.len())
    return table(order, counts, wins, losses).select(
        *keys,
        "run",
        "n",
        "mean",
        "low",
        "high",
        pl.col("beats").fill_null([]),
        rank=pl.when(pl.col("n") > 0).then(pl.col("losses").fill_null(0) + 1),
        left_out=pl.col("all_tasks") - pl.col("n"),
        value_name=pl.lit(value_name(value)),
    )


def _entries(tasks: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Assign a GROUP to each run on each board, and mark the tasks with theirs."""
    # As in compare, a task that runs file under different groups stays one task, in the first run's group.
    about_task = [name for name in dict.fromkeys(["cluster", *keys]) if name != "task_id"]
    boards, tasks = grouped(tasks.with_columns(pl.col(about_task).first().over("task_id")), keys)
    boards = boards.with_row_index(_BOARD)
    tasks = tasks.join(boards.select(GROUP, _BOARD), on=GROUP, maintain_order="left").drop(GROUP)
    entries = tasks.select(_BOARD, "run", *keys).unique([_BOARD, "run"], maintain_order=True).with_row_index(GROUP)
    tasks = tasks.join(entries.select(GROUP, _BOARD, "run"), on=[_BOARD, "run"], nulls_equal=True)
    return entries, tasks.select(GROUP, _BOARD, UNIT, VALUE, task=pl.col("task_id").hash())


def _shared(tasks: pl.DataFrame) -> pl.DataFrame:
    """Keep the tasks on which every run has a value. A run that has none on a board is not waited for."""
    known = tasks.drop_nulls(VALUE)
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


def _significant_gaps(shared: pl.DataFrame, of_rates: bool) -> pl.DataFrame:
    """Test each pair of runs on a board, and return the `winner` and `loser` of those that pass Holm's correction."""
    from qakit.scores import formulas

    later = shared.select("task", second=GROUP, _b=VALUE)
    tests = []
    # A few first runs at a time, since all pairs of hundreds of runs would not fit in memory.
    batch = (pl.col(GROUP).rank("dense").over(_BOARD) // 8).alias("batch")
    for part in shared.with_columns(batch).partition_by("batch") or [shared]:
        pairs = part.select("task", UNIT, first=GROUP, _a=VALUE).join(later, on="task")
        pairs = pairs.filter(pl.col("first") < pl.col("second"))
        number = pl.col("first").cast(pl.Int64) * 2**32 + pl.col("second")
        tests.append(differences(pairs.with_columns(number.alias(GROUP)), of_rates))
    tested = pl.concat(tests)
    tested = with_figures(tested, p_value=formulas.holm(*arrays(tested, "p_value")))
    first = (pl.col(GROUP) // 2**32).cast(pl.UInt32)
    second = (pl.col(GROUP) % 2**32).cast(pl.UInt32)
    second_won = pl.col("difference") > 0
    return tested.filter(pl.col("p_value") < formulas.LEVEL).select(
        winner=pl.when(second_won).then(second).otherwise(first),
        loser=pl.when(second_won).then(first).otherwise(second),
    )
