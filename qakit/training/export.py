"""`export`: graded runs as training data, or in a benchmark's own format."""

import json
import os
from pathlib import Path
from typing import Any

import polars as pl

from qakit.conversations import EARLIER, first_reply
from qakit.engine.atomic import replacing
from qakit.envs import BUILT_IN
from qakit.errors import QakitError, warn
from qakit.messages import Json, to_chat
from qakit.schema import require, require_unique_rows, step_key

_TRAINING_FORMATS = ("sft", "preferences")
_FIELDS = {"task_id", "messages", "tools", "prompt", "chosen", "rejected", "step"}  # of both


def export(scored: pl.DataFrame, format: str, *, path: str | os.PathLike[str] | None = None) -> Any:
    """Turn graded runs into training data.

    Reads `messages`, `correct`, `config` and, if it is there, `reward`; "pubmedqa" reads the answers. Returns one of:

    - "sft": a `datasets.Dataset` of right transcripts, with `task_id`, `messages` (tool calls included) and `tools`.
    - "preferences": a Dataset with one pair per task, in `prompt`, `chosen` and `rejected`. Right beats wrong; among
      equals, and without a reference, the higher `reward` wins. A training run gives a pair for each task and `step`.
    - "pubmedqa": the dict from PMID to label that the official evaluation script reads.

    `path` also writes the result: JSON for "pubmedqa", otherwise JSONL or, by its ending, Parquet. A missing
    folder is made. An earlier export there is kept in the folder `.replaced`, and any other file is refused.

    >>> qa.export(scored, "sft", path="sft.jsonl")
    """
    official = {name: convert for env in BUILT_IN.values() for name, convert in env.exports.items()}
    formats = [*_TRAINING_FORMATS, *official]
    if format not in formats:
        raise QakitError(f"There is no export format {format!r}. Choose from: {', '.join(formats)}.")
    require_unique_rows(scored, "export")
    target = None if path is None else Path(path).expanduser()
    endings = [".json"] if format in official else [".jsonl", ".parquet"]
    if target and target.suffix.lower() not in endings:
        raise QakitError(f"{target.name} must end in {' or '.join(endings)}.")
    if target and target.is_file() and target.stat().st_size and not _is_export(target):
        raise QakitError(f"{target} holds a run, tasks or other data. Pass another path, or delete that file first.")
    data = official[format](scored) if format in official else _training_data(scored, format)
    if target:
        with replacing(target, backup=True) as draft:
            if format in official:
                draft.write_text(json.dumps(data, indent=1))
            elif target.suffix.lower() == ".parquet":
                data.to_parquet(draft)
            else:
                data.to_json(draft)
    return data


def _is_export(file: Path) -> bool:
    """Return whether a file has the layout that `export` writes."""
    try:
        with file.open("rb") as content:
            if file.suffix.lower() == ".json":
                return all(isinstance(label, str) for label in json.load(content).values())
            fields = pl.read_parquet_schema(content) if file.suffix.lower() == ".parquet" else json.loads(next(content))
            return {"task_id", "tools"} <= set(fields) <= _FIELDS
    except (OSError, ValueError, TypeError, AttributeError, RecursionError, pl.exceptions.PolarsError):
        return False


def _training_data(scored: pl.DataFrame, format: str) -> Any:
    import datasets

    require(scored, ["messages", "correct"], "export")
    is_ranked = pl.col("correct").is_not_null()
    if {"reference", "reward"} <= set(scored.columns):
        is_ranked |= pl.col("reference").is_null() & pl.col("reward").is_not_null()
    graded = scored.filter(is_ranked)
    usable = graded.filter(pl.col("messages").list.len() > 1)
    if usable.height < graded.height:
        warn(f"export leaves out {graded.height - usable.height} rows that have no transcript.")
    columns = _transcripts(usable) if format == "sft" else _pairs(usable)
    if not columns["task_id"]:
        warn("export found no right transcript." if format == "sft" else "export found no task with unequal samples.")
    return datasets.Dataset.from_dict(columns)


def _tools(row: Json) -> str:
    schemas = json.loads(row["config"] or "{}").get("tools", ())
    return json.dumps([{"type": "function", "function": schema} for schema in schemas])


def _transcripts(graded: pl.DataFrame) -> dict[str, list[Any]]:
    rows = graded.filter("correct").select("task_id", "messages", "config").to_dicts()
    return {
        "task_id": [row["task_id"] for row in rows],
        "messages": [to_chat(row["messages"]) for row in rows],
        "tools": [_tools(row) for row in rows],
    }


def _pairs(graded: pl.DataFrame) -> dict[str, list[Any]]:
    rank = ["correct", "reward"] if "reward" in graded.columns else ["correct"]
    groups: dict[str, list[Json]] = {}
    step = step_key(graded)
    ranked = graded.sort(rank, maintain_order=True).select(
        "task_id", "messages", "config", f"^{EARLIER}$", *rank, *step
    )
    for row in ranked.to_dicts():
        chat = to_chat(row["messages"])
        opening = first_reply(chat, row.get(EARLIER))
        # Replies to different system messages or tools, or at different steps, are not alternatives to one another.
        key = json.dumps([row["task_id"], chat[:opening], _tools(row), *(row[name] for name in step)])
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
        **{name: [best[name] for best, _ in pairs] for name in step},
    }
