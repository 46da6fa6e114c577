"""Five models' answers, in two settings each, on LAB-Bench 2's SourceQuality (Edison Scientific, CC BY-SA 4.0).

The models were given the excluded paper and did not search. `turns` stays null, so no row counts as a failed search.
"""

import json
import re
from collections.abc import Sequence

import polars as pl

from qakit.envs import environment
from qakit.envs.medical_domains import medical_domain
from qakit.loading.examples.rows import as_runs
from qakit.loading.runs.log_scores import with_verdicts
from qakit.messages import Json
from qakit.tables.downloads import fetch

_MODELS = ("claude-opus-4-5", "claude-opus-4-6", "gemini-3-pro-preview", "gpt-5-2", "gpt-5-2-pro")
RUNS = tuple(model + setting for model in _MODELS for setting in ("", "@code,high"))
_JUDGE = "HybridEvaluator"
_RESEARCH_QUESTION = re.compile(r"research question: (.+?)\.? What was their justification", re.DOTALL)


def load(runs: Sequence[str]) -> pl.DataFrame:
    files = {run: json.loads(fetch(f"labbench2/sourcequality/{run}.json").read_bytes()) for run in runs}
    rows = pl.DataFrame([_row(run, case) for run, file in files.items() for case in file["cases"]])
    identity = [pl.col("question"), pl.col("reference")]
    frame = as_runs("source_quality", rows.drop("reason"), identity, environment("source_quality"))
    graded = with_verdicts(frame, f"LAB-Bench 2 {_JUDGE}", pl.col("source_correct"), pl.lit(None, pl.String))
    return graded.with_columns(rationale=rows["reason"])


def _row(run: str, case: Json) -> Json:
    """Tasks of one review are worded alike and differ in their paper, so the review's question is their cluster."""
    (research_question,) = _RESEARCH_QUESTION.findall(case["question"])
    score = case["scores"][_JUDGE]
    return {
        "source_id": case["id"],
        "question": case["question"],
        "reference": case["expected_output"],
        "domain": medical_domain([], research_question),
        "cluster": research_question,
        "research_question": research_question,
        "run": run,
        "model": run.partition("@")[0],
        "response": case["llm_answer"],
        "seconds": case["task_duration"],
        "source_correct": score["value"] == 1,
        "reason": score["reason"],
    }
