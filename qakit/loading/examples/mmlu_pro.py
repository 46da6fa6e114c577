"""Six models' replies on MMLU-Pro (Wang et al. 2024, Apache-2.0)."""

import json
import zipfile
from collections.abc import Sequence

import polars as pl

from qakit.loading.examples.rows import as_runs
from qakit.tables.downloads import fetch

_FILE_NAMES = {
    "gemini-1.5-pro": "gemini-1.5-pro-002",
    "gemini-1.5-flash": "gemini-1.5-flash-002",
    "DeepSeek-Coder-V2": "DeepSeek-Coder-V2",
    "Llama-3.1-70B": "Meta-Llama-3_1-70B-Instruct",
    "Qwen1.5-72B": "Qwen1.5-72B-Chat",
    "Llama-3.1-8B": "Meta-Llama-3_1-8B-Instruct",
}
RUNS = tuple(_FILE_NAMES)


def load(runs: Sequence[str]) -> pl.DataFrame:
    rows = pl.concat([_replies(run) for run in runs])
    # The authors mended some options and references between the runs. Each reply stays with the version that it had.
    identity = [pl.col("question"), pl.col("options").list.join("|"), pl.col("reference")]
    return as_runs("mmlu_pro", rows, identity).drop("source_options", strict=False)  # they differ only in white space


def _replies(run: str) -> pl.DataFrame:
    name = f"model_outputs_{_FILE_NAMES[run]}_5shots"
    with zipfile.ZipFile(fetch(f"mmlu_pro/{name}.zip")) as archive:
        entries = json.loads(archive.read(f"{name}.json"))
    records = [entry for entry in entries if isinstance(entry, dict)]  # one file has stray strings among its records
    reply = "model_outputs" if "model_outputs" in records[0] else "generated_text"
    fields = {
        "question": "question",
        "reference": "answer",
        "domain": "category",
        "src": "src",
        "response": reply,
        "source_answer": "pred",
    }
    rows = pl.DataFrame({ours: [record[theirs] for record in records] for ours, theirs in fields.items()})
    return rows.with_columns(
        # polars splits a text many times faster than it converts a list.
        options=pl.Series(["\0".join(record["options"]) for record in records]).str.split("\0"),
        source_id=pl.Series([str(record["question_id"]) for record in records]),
        run=pl.lit(run),
        model=pl.lit(_FILE_NAMES[run]),
        source_correct=pl.col("source_answer").eq_missing(pl.col("reference")),
    )
