"""Runs in which a release's `load_runs` took tasks that are worded alike for samples of one, whatever their ids."""

import polars as pl

# The source's ids stayed among its own columns.
_ID_NAMES = ("source_source_id", "source_task_id", "question_id", "qid", "id", "uid")


def ids_of_merged_tasks(runs: pl.DataFrame) -> pl.Series | None:
    """Return the source's ids if a few tasks have several rows. Where most have, the ids only number the samples."""
    column = next((name for name in _ID_NAMES if name in runs.columns), None)
    if column is None or runs.schema[column].is_nested() or runs["source_id"].count() or "step" in runs.columns:
        return None
    repeated = runs.group_by("run", "task_id").len().select((pl.col("len") > 1).mean()).item()
    return runs[column].cast(pl.String) if repeated and repeated < 0.5 else None
