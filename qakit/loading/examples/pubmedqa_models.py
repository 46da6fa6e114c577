"""Ten models' answers on PubMedQA's official test set (from MedAgentsBench, Apache-2.0)."""

import json
from collections.abc import Sequence

import polars as pl

from qakit.loading.load_runs import load_runs
from qakit.loading.load_tasks import load_tasks
from qakit.tables.downloads import fetch

RUNS = (
    "claude-3-5-haiku",
    "claude-3-5-sonnet",
    "DeepSeek-R1",
    "DeepSeek-V3",
    "gpt-4o",
    "gpt-4o-mini",
    "Llama-3.3-70B-Instruct-Turbo",
    "o1-mini",
    "o3-mini",
    "QwQ-32B-Preview",
)


def load(runs: Sequence[str]) -> pl.DataFrame:
    rows = [
        {
            "task_id": row["realidx"],
            "run": model,
            "model": model,
            "answer": row["options"][row["predicted_answer"]],
            "input_tokens": row["token_usage"]["prompt_tokens"],
            "output_tokens": row["token_usage"]["completion_tokens"],
            "seconds": row["time_elapsed"],
        }
        for model in runs
        for row in json.loads(fetch(f"pubmedqa_models/{model}-pubmedqa-test-zero_shot.json").read_bytes())
    ]
    return load_runs(pl.DataFrame(rows), tasks=load_tasks("pubmedqa", split="test"))
