"""`load_example`."""

from collections.abc import Collection, Sequence

import polars as pl

from qakit.errors import QakitError
from qakit.loading.examples import (
    mmlu_pro,
    nq301,
    pubmedqa_models,
    reasoning_gym,
    source_quality,
    theoremqa,
    wiki_search,
)

_EXAMPLES = {
    "mmlu_pro": mmlu_pro,
    "theoremqa": theoremqa,
    "wiki_search": wiki_search,
    "reasoning_gym": reasoning_gym,
    "source_quality": source_quality,
    "nq301": nq301,
    "pubmedqa_models": pubmedqa_models,
}


def load_example(name: str, *, runs: str | Collection[str] | None = None) -> pl.DataFrame:
    """Return a public set of answers as a runs frame. Its files are downloaded once, or found in `QAKIT_DATA`.

    Returns the columns of `load_tasks` and `run_agent`, for one of:

    - `"mmlu_pro"`: six models' replies to 12,000 questions with `options`.
    - `"theoremqa"`: four models' reasoning on 800 free-form questions.
    - `"wiki_search"`: seven search agents' transcripts on 100 questions, graded and rewarded by their judge.
    - `"reasoning_gym"`: two RL runs at `step` 0 and 500, with `paid_reward`.
    - `"source_quality"`: ten runs on LAB-Bench 2's 150 SourceQuality tasks (Edison Scientific, CC BY-SA 4.0), graded by
      its judge. These models were given the excluded paper, and did not search.
    - `"nq301"`: 1,490 short answers with people's `label`, each rater's in `source_label_votes`, and the stored
      verdicts `gpt-4` and `BEM`.
    - `"pubmedqa_models"`: ten models' answers on PubMedQA's official 500, with tokens and `seconds` but no `response`.

    The first five keep their authors' verdict in `source_correct`. `runs` names the runs to load, and only their
    files are fetched.

    >>> qa.summarize(qa.grade(qa.load_example("theoremqa", runs=["GPT-4"]), qa.Rules()))
    """
    if not isinstance(name, str) or name not in _EXAMPLES:
        raise QakitError(f"There is no example {name!r}. Choose {' or '.join(map(repr, _EXAMPLES))}.")
    example = _EXAMPLES[name]
    frame: pl.DataFrame = example.load(_chosen(runs, example.RUNS, name))
    return frame


def _chosen(runs: str | Collection[str] | None, known: Sequence[str], name: str) -> list[str]:
    if runs is None:
        return list(known)
    wanted = list(runs) if isinstance(runs, Collection) and not isinstance(runs, str) else [runs]
    unknown = [run for run in wanted if run not in known]
    if unknown or not wanted:
        fault = f"{name} has no run {unknown[0]!r}" if unknown else "runs= is empty"
        raise QakitError(f"{fault}. Pass runs= a list of some of: {', '.join(map(repr, known))}.")
    return list(dict.fromkeys(wanted))
