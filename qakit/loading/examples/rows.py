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
    written = rows.select(content=pl.concat_str(identity, separator="|"))
    content = once_each(written, lambda distinct: distinct.select(pl.col("content").str.replace_all(r"\s+", "")))
    keys = rows.select("source_id").hstack(content)
    is_first = keys.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    keys_of_tasks = keys.filter(is_first)

    replies = rows.select(column for column in _ABOUT_A_REPLY if column in rows.columns)
    asked = Table(rows.drop(replies.columns).filter(is_first), name)
    env = env or default_environment()
    ids = pl.Series([f"{env.name}:{source_id}:{digest(text, 12)}" for source_id, text in keys_of_tasks.iter_rows()])
    tasks = as_tasks(asked, env, {column: column for column in USUAL_NAMES if column in asked.frame.columns}, ids=ids)

    places = keys.join(keys_of_tasks.with_row_index("place"), on=keys.columns, how="left", maintain_order="left")
    return complete_runs(tasks[places["place"]].with_columns(replies), None, name)
