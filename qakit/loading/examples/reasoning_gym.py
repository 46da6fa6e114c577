"""Qwen2.5-3B-Instruct on algebra and geometry, before and after RL (Stojanovski et al. 2025, Apache-2.0)."""

from collections.abc import Sequence

import polars as pl

from qakit.loading.examples.rows import as_runs
from qakit.tables.downloads import fetch
from qakit.tables.table import read_table

RUNS = ("algorithmic", "games")  # named after the tasks that they were trained on
_CATEGORIES = ("algebra", "geometry")
_LAST_STEP = 500
_SAMPLES = 3
_COLUMNS: dict[str, pl.Expr | str] = {
    "source_id": pl.format("{}-{}", "name", pl.int_range(pl.len()).over("name") // _SAMPLES),
    "question": "question",
    "reference": "expected_answer",
    "domain": "name",
    "response": "full_model_response",
    "paid_reward": pl.col("score").cast(pl.Float64),
    "source_answer": "model_answer",
    "source_correct": pl.col("score") == 1,
    "category": "category",
    "model": pl.col("metadata").struct["model"].str.split("/").list.last(),
}


def load(runs: Sequence[str]) -> pl.DataFrame:
    untrained = _replies("original")
    steps = []
    for run in runs:
        trained = _replies(f"{run}_qwen_3b_{_LAST_STEP}")
        steps.append(untrained.with_columns(run=pl.lit(run), step=pl.lit(0, pl.Int64)))
        steps.append(trained.with_columns(run=pl.lit(run), step=pl.lit(_LAST_STEP, pl.Int64)))
    # The reference is no part of the identity, since the files write one integral in two equivalent ways.
    return as_runs("reasoning_gym", pl.concat(steps), [pl.col("question")])


def _replies(checkpoint: str) -> pl.DataFrame:
    paths = [fetch(f"reasoning_gym/{checkpoint}_to_{category}.json") for category in _CATEGORIES]
    tables = [read_table(path, "utf-8", rows="categories.datasets.results.completions") for path in paths]
    return pl.concat(table.frame.select(**_COLUMNS) for table in tables)
