"""Public answers to practise on, with no model and no key."""

import csv
import json

import polars as pl

from qakit.errors import QakitError
from qakit.pipeline.load_runs import load_runs
from qakit.pipeline.load_tasks import load_tasks
from qakit.readers.downloads import fetch

_MODELS = (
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


def _judged_by(judge: str) -> list[dict[str, str]]:
    with fetch(f"nq301/NQ301_{judge}.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def _nq301() -> pl.DataFrame:
    people = _judged_by("human")
    judges = {name: _judged_by(name) for name in ("gpt-4", "BEM")}
    right = {row["Question"]: row["Gold answers"].split(" | ") for row in judges["BEM"]}
    said = {"Yes": True, "No": False}
    # The files number their rows differently, and each judge has no verdict on a few answers.
    verdicts = {
        name: {(row["Question"], row["Model answer"]): said.get(row["Acceptable?"]) for row in rows}
        for name, rows in judges.items()
    }
    rows = [
        {
            "question": row["Question"],
            "reference": right[row["Question"]],
            "answer": row["Model answer"],
            "label": said[row["Acceptable?"]],
            **{name: found.get((row["Question"], row["Model answer"])) for name, found in verdicts.items()},
        }
        for row in people
    ]
    return load_runs(pl.DataFrame(rows), name="nq301")


def _pubmedqa_models() -> pl.DataFrame:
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
        for model in _MODELS
        for row in json.loads(fetch(f"pubmedqa_models/{model}-pubmedqa-test-zero_shot.json").read_bytes())
    ]
    return load_runs(pl.DataFrame(rows), tasks=load_tasks("pubmedqa", split="test"))


def load_example(name: str) -> pl.DataFrame:
    """Return a public set of answers as a runs frame. Its files are downloaded once, or found in `QAKIT_DATA`.

    `"nq301"`: 1,490 short answers with people's `label`, and the stored verdicts `gpt-4` and `BEM` (Kamalloo et al.
    2023). `"pubmedqa_models"`: ten models' answers on PubMedQA's official 500, a run each, with tokens and `seconds`
    but no `response` (from MedAgentsBench).

    >>> qa.agreement(qa.grade(qa.load_example("nq301"), lambda row: row["gpt-4"]))
    """
    examples = {"nq301": _nq301, "pubmedqa_models": _pubmedqa_models}
    if not isinstance(name, str) or name not in examples:
        raise QakitError(f"There is no example {name!r}. Choose {' or '.join(map(repr, examples))}.")
    return examples[name]()
