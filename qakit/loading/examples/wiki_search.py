"""Seven models' episodes in verifiers' wiki-search environment (MIT; the passages are Wikipedia's, CC BY-SA)."""

from collections.abc import Sequence

import polars as pl

from qakit.loading.load_runs import load_runs
from qakit.tables.downloads import fetch

_FOLDERS = {
    "gpt-4.1": "gpt-4.1",
    "gpt-4.1-mini": "gpt-4.1-mini",
    "gpt-4.1-nano": "gpt-4.1-nano",
    "gpt-5-mini": "gpt-5-mini",
    "gpt-5-nano": "gpt-5-nano",
    "qwen3-4b-instruct-2507": "qwen--qwen3-4b-instruct-2507",
    "qwen3-4b-wiki-search": "willcb--qwen3-4b-wiki-search",
}
RUNS = tuple(_FOLDERS)


def load(runs: Sequence[str]) -> pl.DataFrame:
    return pl.concat([_episodes(run) for run in runs])


def _episodes(run: str) -> pl.DataFrame:
    folder = f"wiki_search/{_FOLDERS[run]}"
    fetch(f"{folder}/metadata.json")  # the reader looks for it beside the results
    episodes = load_runs(fetch(f"{folder}/results.jsonl"), name=run, encoding="utf-8")
    return episodes.drop("info_oai_tools", strict=False)  # the tools' schemas, the same in every row
