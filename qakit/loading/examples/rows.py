"""Published replies as runs, where each model's file carries its own copy of the questions."""

import polars as pl

from qakit.envs import Environment, default_environment
from qakit.frames import once_each
from qakit.loading.runs.rows import complete_runs
from qakit.loading.task_files.columns import USUAL_NAMES
from qakit.loading.task_files.tasks import as_tasks
from qakit.tables.table import Table
from qakit.text import digest

_ABOUT_A_REPLY = ("run", "model", "response", "seconds", "step", "paid_reward", "source_answer", "source_correct")


def as_runs(name: str, rows: pl.DataFrame, identity: list[pl.Expr], env: Environment | None = None) -> pl.DataFrame:
    """Return rows that have qakit's column names as runs.

    Rows are of one task if they agree on `source_id` and, but for white space, on the texts in `identity`. The task's
    id is made of just these, so it is the same whichever runs are loaded.
    """
    env = env or default_environment()

    def make_ids(distinct: pl.DataFrame) -> pl.DataFrame:
        keys = distinct.with_columns(pl.col("content").str.replace_all(r"\s+", "")).iter_rows()
        return pl.DataFrame({"id": [f"{env.name}:{source_id}:{digest(text, 12)}" for source_id, text in keys]})

    ids = once_each(rows.select("source_id", content=pl.concat_str(identity, separator="|")), make_ids)["id"]
    is_first = ids.is_first_distinct()
    replies = rows.select(column for column in _ABOUT_A_REPLY if column in rows.columns)
    asked = Table(rows.drop(replies.columns).filter(is_first), name)
    picked = {column: column for column in USUAL_NAMES if column in asked.frame.columns}
    tasks = as_tasks(asked, env, picked, ids=ids.filter(is_first))
    places = ids.replace_strict(ids.filter(is_first), range(tasks.height), return_dtype=pl.UInt32)
    return complete_runs(tasks[places].with_columns(replies), None, name)
