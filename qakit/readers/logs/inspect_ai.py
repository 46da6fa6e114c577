"""Inspect's logs: a `.eval` archive, or one JSON document."""

import re
import sys
from pathlib import Path
from typing import Any

from qakit.errors import QakitError, warn
from qakit.messages import Json, read_messages
from qakit.readers import files
from qakit.readers.logs.log import Log, LogReader, Rollout
from qakit.readers.logs.values import as_number, error_text, total_tokens
from qakit.readers.tables.json_records import parse_json, read_json
from qakit.readers.tables.typed_values import as_text, as_texts

_JSON_OPENING = re.compile(
    rb"""
    \s* \{
    \s* "version": \s* \d+ ,     # "version": 2,
    \s* "status": \s* "\w+" ,    # "status": "success",
    \s* "eval":
    """,
    re.VERBOSE,
)
_LETTER_SCORES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer


def _is_log(path: Path) -> bool:
    kind = files.kind_of(path)
    if kind == ".json":
        return bool(_JSON_OPENING.match(files.read_bytes(path, 200)))
    return kind == ".eval"


def _read(path: Path, encoding: str | None) -> Log:
    log = _unzipped(path) if path.suffix.lower() == ".eval" else read_json(path, encoding)[0][1]
    samples = sorted(log.get("samples") or (), key=lambda sample: sample["epoch"])
    if log.get("status") != "success":
        warn(f"{path.name} is of a run that did not finish. It holds {len(samples)} samples.")
    return Log("Inspect", log["eval"]["task"], log["eval"]["model"], [_rollout(sample) for sample in samples])


def _unzipped(path: Path) -> Json:
    """Give an archive in the form of the JSON log."""
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile  # Inspect compresses with Zstandard

    files.read_bytes(path, 0)  # a missing file gets the usual message
    try:
        with zipfile.ZipFile(path) as archive:
            # A sample that was retried stands twice under one name; the later one counts.
            parts = {part.filename: part for part in archive.infolist()}
            if sum(part.file_size for part in parts.values()) > files.MAX_BYTES:
                raise files.too_large(path.name, files.MAX_BYTES)

            def read(name: str) -> Any:
                return parse_json(archive.read(parts[name]).decode(), f"{path.name}/{name}")[0][1]

            header = read("header.json" if "header.json" in parts else "_journal/start.json")
            samples = [read(name) for name in parts if name.startswith("samples/") and name.endswith(".json")]
    except (QakitError, KeyError):
        raise
    except Exception as error:  # each decompressor has its own
        raise QakitError(f"{path.name} is not a readable Inspect log ({error}). Copy it again.") from None
    return {**header, "samples": samples}


def _rollout(sample: Json) -> Rollout:
    scores = _scores(sample)
    headline = next(iter(scores), None)  # Inspect has no total, so its first scorer is the reward
    usages = list((sample.get("model_usage") or {}).values())[:1]  # a grading model's comes later
    choices = (sample.get("output") or {}).get("choices") or [{}]
    return Rollout(
        messages=_messages(sample),
        references=as_texts(sample.get("target")),
        scores=scores,
        info=sample.get("metadata") or {},
        source_id=as_text(sample["id"]),
        reward=scores[headline] if headline else None,
        weights={headline: 1.0} if headline else {},
        answer=_chosen_option(sample),
        error=error_text(sample.get("error")),
        truncated=choices[0].get("stop_reason") in ("max_tokens", "model_length"),
        input_tokens=total_tokens(usages, "input_tokens", "input_tokens_cache_read", "input_tokens_cache_write"),
        output_tokens=total_tokens(usages, "output_tokens"),
        seconds=as_number(sample.get("total_time")),
    )


def _scores(sample: Json) -> dict[str, float | None]:
    """A scorer gives one value, or several by name. Each is a number or a letter."""
    scores = {}
    for scorer, score in (sample.get("scores") or {}).items():
        values = score["value"] if isinstance(score["value"], dict) else {scorer: score["value"]}
        for name, value in values.items():
            scores[name] = _LETTER_SCORES.get(value) if isinstance(value, str) else as_number(value)
    return scores


def _messages(sample: Json) -> list[Json]:
    messages = read_messages(sample.get("messages") or sample["input"])
    attachments = sample.get("attachments") or {}  # long texts may be stored once, apart
    for message in messages:
        key = message["content"].removeprefix("attachment://")
        message["content"] = attachments.get(key, message["content"])
    return messages


def _chosen_option(sample: Json) -> str | None:
    """In multiple choice, give the letter that the first scorer read."""
    scores = list((sample.get("scores") or {}).values())
    if not sample.get("choices") or not scores:
        return None
    return as_text(scores[0].get("answer"))


LOGS = LogReader(patterns=["*.eval", "*.json"], recognises=_is_log, read=_read)
