"""Qwen2.5-3B-Instruct on algebra and geometry, before and after RL (Stojanovski et al. 2025, Apache-2.0)."""

import json
from collections.abc import Iterator, Sequence

import polars as pl

from qakit.loading.examples.rows import as_runs
from qakit.messages import Json
from qakit.tables.downloads import fetch

RUNS = ("algorithmic", "games")  # named after the tasks that they were trained on
_CATEGORIES = ("algebra", "geometry")
_LAST_STEP = 500


def load(runs: Sequence[str]) -> pl.DataFrame:
    untrained = pl.DataFrame(_replies("original"))
    steps = []
    for run in runs:
        trained = pl.DataFrame(_replies(f"{run}_qwen_3b_{_LAST_STEP}"))
        steps.append(untrained.with_columns(run=pl.lit(run), step=pl.lit(0, pl.Int64)))
        steps.append(trained.with_columns(run=pl.lit(run), step=pl.lit(_LAST_STEP, pl.Int64)))
    # The reference is no part of the identity, since the files write one integral in two equivalent ways.
    return as_runs("reasoning_gym", pl.concat(steps), [pl.col("question")])


def _replies(checkpoint: str) -> Iterator[Json]:
    for category in _CATEGORIES:
        results = json.loads(fetch(f"reasoning_gym/{checkpoint}_to_{category}.json").read_bytes())
        model = results["metadata"]["model"].rpartition("/")[2]
        for dataset in results["categories"][0]["datasets"]:
            for reply in _replies_on(dataset):
                yield {**reply, "category": category, "model": model}


def _replies_on(dataset: Json) -> Iterator[Json]:
    for number, task in enumerate(dataset["results"]):
        for completion in task["completions"]:
            yield {
                "source_id": f"{dataset['name']}-{number}",
                "question": task["question"],
                "reference": task["expected_answer"],
                "domain": dataset["name"],
                "response": completion["full_model_response"],
                "paid_reward": float(completion["score"]),
                "source_answer": completion["model_answer"],
                "source_correct": completion["score"] == 1,
            }
