"""Making task ids. `qakit.task_ids` describes their parts."""

import polars as pl

from qakit.envs import Environment
from qakit.task_ids import numbered
from qakit.text import digest


def stems(tasks: pl.DataFrame, env: Environment) -> pl.Series:
    """Return `env:source_id:hash` for each row, hashing its question, its reference and `env.content`."""
    ids = []
    for source_id, *content in tasks.select("source_id", "question", "reference", *env.content).iter_rows():
        texts = [" ".join((part or "").split()) for part in content]
        parts = [env.name, source_id, digest(texts, 12)]
        ids.append(":".join(part for part in parts if part))
    return pl.Series("task_id", ids, pl.String)


def number_duplicates(tasks: pl.DataFrame) -> pl.DataFrame:
    """Give each copy of a task an id of its own. They stay one cluster."""
    return tasks.with_columns(task_id=numbered(tasks["task_id"]))
