"""`export`: graded runs as training data, or as PubMedQA's official predictions."""

import json
import os
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.calls import Json
from qakit.envs import environment
from qakit.errors import QakitError, warn
from qakit.schema import require, require_unique_rows

_FORMATS = ("sft", "preferences", "pubmedqa")


def export(scored: pl.DataFrame, format: str, *, path: str | os.PathLike[str] | None = None) -> Any:
    """Turn graded runs into training data.

    - "sft": a `datasets.Dataset` of right transcripts, with `task_id`, `messages` (tool calls included) and `tools`.
    - "preferences": a Dataset with one pair per task, in `prompt`, `chosen` and `rejected`. Right beats wrong; among
      equals the higher `reward` wins.
    - "pubmedqa": the dict from PMID to label that the official evaluation script reads.

    `path` also writes the result: JSON for "pubmedqa", otherwise JSONL or, by its ending, Parquet.

    >>> qa.export(scored, "sft", path="sft.jsonl")
    """
    if format not in _FORMATS:
        raise QakitError(f"There is no export format {format!r}. Choose from: {', '.join(_FORMATS)}.")
    require_unique_rows(scored, "export")
    target = None if path is None else Path(path).expanduser()
    if target and target.suffix.lower() not in ([".json"] if format == "pubmedqa" else [".jsonl", ".parquet"]):
        raise QakitError(f"{target.name} must end in {'.json' if format == 'pubmedqa' else '.jsonl or .parquet'}.")
    if format == "pubmedqa":
        labels = _predictions(scored)
        if target:
            target.write_text(json.dumps(labels, indent=1))
        return labels
    import datasets

    require(scored, ["messages", "correct"], "export")
    graded = scored.filter(pl.col("correct").is_not_null())
    usable = graded.filter(pl.col("messages").list.len() > 1)
    if usable.height < graded.height:
        warn(f"export leaves out {graded.height - usable.height} rows that have no transcript.")
    columns = _transcripts(usable) if format == "sft" else _pairs(usable)
    if not columns["task_id"]:
        warn("export found no right transcript." if format == "sft" else "export found no task with unequal samples.")
    dataset = datasets.Dataset.from_dict(columns)
    if target:
        (dataset.to_parquet if target.suffix.lower() == ".parquet" else dataset.to_json)(target)
    return dataset


def _chat(row: Json) -> list[Json]:
    """Give a transcript in the OpenAI chat form. Arguments stay JSON text."""
    messages = []
    for message in row["messages"]:
        calls = [
            {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
            for call in message["tool_calls"] or ()
        ]
        messages.append({**message, "content": message["content"] or "", "tool_calls": calls or None})
    return [{key: value for key, value in message.items() if value is not None} for message in messages]


def _tools(row: Json) -> str:
    return json.dumps([{"type": "function", "function": t} for t in json.loads(row["config"] or "{}").get("tools", ())])


def _transcripts(graded: pl.DataFrame) -> dict[str, list[Any]]:
    rows = graded.filter("correct").select("task_id", "messages", "config").to_dicts()
    return {
        "task_id": [r["task_id"] for r in rows],
        "messages": list(map(_chat, rows)),
        "tools": list(map(_tools, rows)),
    }


def _pairs(graded: pl.DataFrame) -> dict[str, list[Any]]:
    rank = ["correct", *({"reward"} & set(graded.columns))]
    groups: dict[str, list[Json]] = {}
    for row in graded.sort(rank, maintain_order=True).select("task_id", "messages", "config", *rank).to_dicts():
        chat = _chat(row)
        opening = next((at for at, message in enumerate(chat) if message["role"] == "assistant"), len(chat))
        # Replies to different system messages or tools are not alternatives to one another.
        key = json.dumps([row["task_id"], chat[:opening], _tools(row)])
        groups.setdefault(key, []).append({**row, "prompt": chat[:opening], "reply": chat[opening:]})
    pairs = [
        (rows[-1], rows[0])
        for _, rows in sorted(groups.items())
        if any(rows[-1][name] != rows[0][name] and rows[0][name] is not None for name in rank)
    ]
    return {
        "task_id": [best["task_id"] for best, _ in pairs],
        "prompt": [best["prompt"] for best, _ in pairs],
        "chosen": [best["reply"] for best, _ in pairs],
        "rejected": [worst["reply"] for _, worst in pairs],
        "tools": [_tools(best) for best, _ in pairs],
    }


def _predictions(runs: pl.DataFrame) -> dict[str, str]:
    require(runs, ["env", "source_id", "answer"], "export")
    rows = runs.filter(env="pubmedqa")
    if rows.is_empty() or rows["source_id"].has_nulls():
        raise QakitError('The format "pubmedqa" needs pubmedqa rows with their PMIDs in `source_id`.')
    if rows["source_id"].is_duplicated().any():
        raise QakitError("The official file holds one answer per PMID. Filter the frame to one run and one sample.")
    labelled = pl.col("answer").is_in(environment("pubmedqa").labels)
    if lacking := rows.height - rows.filter(labelled).height:
        warn(f'{lacking} rows have no label. They are written as "none", since the official script wants every PMID.')
    return dict(rows.select("source_id", pl.when(labelled).then("answer").otherwise(pl.lit("none"))).iter_rows())
