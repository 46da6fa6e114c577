"""Task ids. Labels, folds and saved runs are keyed by them, so a change here needs a migration."""

import polars as pl

from qakit.envs import Environment
from qakit.text import digest

# Prompts that differ only in their white space are one task's.
NORMALISED_PROMPT = pl.col("prompt").str.replace_all(r"\s+", " ")


def task_ids(tasks: pl.DataFrame, env: Environment) -> pl.Series:
    """Return `env:source_id:hash` for each row, hashing its question, its reference and `env.content`."""
    ids = []
    for source_id, *content in tasks.select("source_id", "question", "reference", *env.content).iter_rows():
        texts = [" ".join((part or "").split()) for part in content]
        parts = [env.name, source_id, digest(texts, 12)]
        ids.append(":".join(part for part in parts if part))
    return pl.Series("task_id", ids, pl.String)


def number_duplicates(tasks: pl.DataFrame) -> pl.DataFrame:
    """Append -2, -3... to repeated ids. Such tasks stay one cluster, unless their options or passages differ."""
    if not tasks["task_id"].is_duplicated().any():
        return tasks
    copy = pl.int_range(1, pl.len() + 1).over("task_id")
    numbered = pl.when(copy > 1).then(pl.format("{}-{}", "task_id", copy)).otherwise("task_id")
    first_alike = pl.col("_numbered").first().over("task_id", NORMALISED_PROMPT)
    cluster = pl.when(pl.col("cluster") == pl.col("task_id")).then(first_alike).otherwise("cluster")
    return tasks.with_columns(_numbered=numbered).with_columns(cluster=cluster, task_id="_numbered").drop("_numbered")
