"""Four models' reasoning on TheoremQA (Chen et al. 2023, MIT)."""

import json
from collections.abc import Sequence

import polars as pl

from qakit.loading.examples.rows import as_runs
from qakit.messages import Json
from qakit.tables.downloads import fetch

_FILE_NAMES = {
    "GPT-4": "GPT4_s0_e-1_05_12_23_31",
    "ChatGPT": "ChatGPT_s0_e-1_05_13_10_25",
    "claude-v1": "claude-v1_s0_e-1_05_12_23_41",
    "claude-instant-v1": "claude-instant-v1_s0_e-1_05_27_09_42",
}
RUNS = tuple(_FILE_NAMES)


def load(runs: Sequence[str]) -> pl.DataFrame:
    tasks = {task["id"]: task for task in json.loads(fetch("theoremqa/theoremqa_test.json").read_bytes())}
    rows = [
        _row(run, record, tasks[record["id"]])
        for run in runs
        for record in json.loads(fetch(f"theoremqa/{_FILE_NAMES[run]}.jsonl.corrected").read_bytes())
    ]
    return as_runs("theoremqa", pl.DataFrame(rows), [pl.col("question"), pl.col("reference")])


def _row(run: str, record: Json, task: Json) -> Json:
    """A few tasks were revised later, so the question and the reference are those that the verdict was given on."""
    return {
        "source_id": record["id"],
        "question": record["question"],
        "reference": str(record["answer"]),  # a list is one answer, such as a vector
        "domain": task["field"],
        "subfield": task["subfield"],
        "theorem": task["theorem"],
        "answer_type": record["answer_type"],
        "has_picture": bool(task["Picture"]),
        "run": run,
        "response": record["rationale"],
        "source_answer": None if record["prediction"] is None else str(record["prediction"]),
        "source_correct": record["correct"],
    }
