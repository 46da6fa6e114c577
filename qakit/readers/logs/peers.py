"""The saved runs of other tools: vf-eval (verifiers 0.1 to 0.4) and Inspect."""

import contextlib
import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qakit.engine.calls import Json
from qakit.errors import QakitError, warn
from qakit.models.turn import count, text_of, with_thinking
from qakit.readers import files
from qakit.readers.tables.json_records import parse_json, read_json
from qakit.readers.tables.typed_values import as_text
from qakit.text import shorten

_NAMES = ("results.jsonl", "traces.jsonl")
_INSPECT_JSON = re.compile(rb'\s*\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":')
_INSPECT_VALUES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_COUNTERS = re.compile(r"num_turns|total_tool_calls|\w+_calls")  # verifiers adds these beside the rewards


@dataclass
class Rollout:
    messages: list[Json]
    references: list[str]
    scores: dict[str, float | None]
    info: Json = field(default_factory=dict)
    source_id: str | None = None
    reward: float | None = None
    weights: dict[str, float] | None = None  # the older formats do not store them
    answer: str | None = None
    error: str | None = None
    truncated: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None


@dataclass
class Log:
    tool: str
    task: str
    model: str | None
    rollouts: list[Rollout]


def find_logs(folder: Path) -> list[Path]:
    """List the logs below a folder."""
    found = [path for pattern in (*_NAMES, "*.eval", "*.json") for path in folder.rglob(pattern)]
    return sorted(path for path in found if path.is_file() and _reader(path))


def read_log(path: Path) -> Log | None:
    """Read another tool's log; None for any other file."""
    if not (reader := _reader(path)):
        return None
    try:
        log: Log = reader(path)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise QakitError(
            f"{path.name} looks like another tool's log, but not of a version that qakit knows ({error!r}). "
            "Save its questions, references and answers as a table."
        ) from None
    if not log.rollouts:
        raise QakitError(f"{path.name} holds no samples. Run the tool again and let it save them.")
    return log


def _reader(path: Path) -> Any:
    kind, head = files.kind_of(path), files.read_bytes(path, 200)
    if kind == ".eval" or (kind == ".json" and _INSPECT_JSON.match(head)):
        return _inspect
    if kind == ".jsonl":
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            first = json.loads(files.read_bytes(path, files.MAX_CELL).partition(b"\n")[0])
            if {"traces", "task", "env"} <= set(first):
                return _traces
            if {"prompt", "completion", "reward"} <= set(first) and (
                isinstance(first["prompt"], list) or path.with_name("metadata.json").exists()
            ):
                return _results
    return None


def _call(call: Any) -> Json:
    call = json.loads(call) if isinstance(call, str) else call
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = function.get("arguments")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": call.get("id"), "name": function.get("name") or call.get("function"), "arguments": text}


def _messages(raw: Any, role: str = "user") -> list[Json]:
    messages: list[Json] = []
    names: dict[str, str] = {}
    for message in [{"role": role, "content": raw}] if isinstance(raw, str) else raw or ():
        content = message.get("content")
        parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
        thoughts = [part.get("summary" if part.get("redacted") else "reasoning") or "" for part in parts]
        text = with_thinking(text_of(content), message.get("reasoning_content") or "".join(thoughts))
        calls = [_call(call) for call in message.get("tool_calls") or ()]
        names |= {call["id"]: call["name"] for call in calls}
        answering = message.get("tool_call_id")
        messages.append(
            {
                "role": message["role"],
                "content": f"Error: {_error(message['error'])}" if message.get("error") else text,
                "tool_calls": calls or None,
                "tool_call_id": answering,
                "name": names.get(answering) if answering else None,
            }
        )
    return messages


def _texts(value: Any) -> list[str]:
    return [text for item in (value if isinstance(value, list) else [value]) if (text := as_text(item))]


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and value == value else None


def _error(error: Any) -> str | None:
    if isinstance(error, dict):
        error = error.get("error_chain_repr") or error.get("message") or error
    return shorten(str(error)) if error else None


def _results(path: Path) -> Log:
    beside = path.with_name("metadata.json")
    about = read_json(beside)[0][1] if beside.exists() else {}
    rollouts = []
    for _, row in read_json(path):
        scores = row.get("metrics") or {
            k: v for k, v in row.items() if isinstance(v, float) and k not in ("reward", "answer")
        }
        info = json.loads(row["info"]) if isinstance(row.get("info"), str) else row.get("info")
        rollouts.append(
            # Its ids are left out: they only number the rows, and in 0.1.3 not even by question.
            Rollout(
                _messages(row["prompt"]) + _messages(row["completion"], "assistant"),
                _texts(row.get("answer")),
                {name: _number(value) for name, value in scores.items() if not _COUNTERS.fullmatch(name)},
                info=info or {},
                reward=_number(row["reward"]),
                error=_error(row.get("error")),
                truncated=bool(row.get("is_truncated")),
                input_tokens=count(row, "token_usage", "input_tokens"),
                output_tokens=count(row, "token_usage", "output_tokens"),
                seconds=_number((row.get("timing") or {}).get("total")),
            )
        )
    return Log("vf-eval", about.get("env_id") or about.get("env") or "", about.get("model"), rollouts)


def _total(usages: list[Any], *names: str) -> int | None:
    known = [value for usage in usages for name in names if (value := count(usage, name)) is not None]
    return sum(known) if known else None


def _traces(path: Path) -> Log:
    log = Log("vf-eval", "", None, [])
    for _, episode in read_json(path):
        data, log.task = episode["task"]["data"], episode["env"]["id"]
        for trace in episode["traces"] or [{}]:
            nodes, calls = trace.get("nodes") or [], trace.get("calls") or []
            branch: list[Json] = []
            at = len(nodes) - 1 if nodes else None
            while at is not None and len(branch) < len(nodes):  # the nodes form a tree; the last one ends the episode
                branch.append(nodes[at]["message"])
                at = nodes[at].get("parent")
            rewards = {name: part for name, part in (trace.get("rewards") or {}).items() if part}
            scores = {**trace.get("metrics", {}), **{name: part["score"] for name, part in rewards.items()}}
            errors = trace.get("errors") or episode["errors"] or ["The episode failed."]
            usages = [call.get("usage") for call in calls]
            log.model = log.model or next((call.get("model") for call in calls), None)
            log.rollouts.append(
                Rollout(
                    _messages(branch[::-1] or data.get("prompt")),
                    _texts(next((data[key] for key in ("answer", "reference", "target") if key in data), None)),
                    {name: _number(value) for name, value in scores.items()},
                    info={key: value for key, value in data.items() if key in ("domain", "category", "subject")},
                    source_id=as_text(data.get("id")),
                    reward=sum(part["score"] * part["weight"] for part in rewards.values()) if rewards else None,
                    weights={name: part["weight"] for name, part in rewards.items()},
                    error=None if trace.get("ok") else _error(errors[-1]),
                    truncated=bool(calls) and calls[-1].get("finish_reason") == "length",
                    input_tokens=_total(usages, "prompt_tokens", "cached_input_tokens"),
                    output_tokens=_total(usages, "completion_tokens"),
                )
            )
    return log


def _unzipped(path: Path) -> Json:
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile  # Inspect compresses with Zstandard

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


def _inspect(path: Path) -> Log:
    log = _unzipped(path) if path.suffix.lower() == ".eval" else read_json(path)[0][1]
    if log.get("status") != "success":
        warn(f"{path.name} is of a run that did not finish. It holds {len(log.get('samples') or ())} samples.")
    samples = sorted(log.get("samples") or (), key=lambda sample: sample["epoch"])
    return Log("Inspect", log["eval"]["task"], log["eval"]["model"], [_sample(sample) for sample in samples])


def _sample(sample: Json) -> Rollout:
    scores, given = {}, sample.get("scores") or {}
    for scorer, score in given.items():
        for name, value in (score["value"] if isinstance(score["value"], dict) else {scorer: score["value"]}).items():
            scores[name] = _number(_INSPECT_VALUES.get(value) if isinstance(value, str) else value)
    messages = _messages(sample.get("messages") or sample["input"])
    for message in messages:  # long texts may be stored once, apart
        message["content"] = (sample.get("attachments") or {}).get(
            message["content"].removeprefix("attachment://"), message["content"]
        )
    usages, first = list((sample.get("model_usage") or {}).values())[:1], next(iter(scores), None)
    choices = (sample.get("output") or {}).get("choices") or [{}]
    return Rollout(
        messages,
        _texts(sample.get("target")),
        scores,
        info=sample.get("metadata") or {},
        source_id=as_text(sample["id"]),
        reward=scores[first] if first else None,  # Inspect has no total, and its first scorer is the headline
        weights={first: 1.0} if first else {},
        answer=next((score.get("answer") for score in given.values() if sample.get("choices")), None),
        error=_error(sample.get("error")),
        truncated=choices[0].get("stop_reason") in ("max_tokens", "model_length"),
        input_tokens=_total(usages, "input_tokens", "input_tokens_cache_read", "input_tokens_cache_write"),
        output_tokens=_total(usages, "output_tokens"),
        seconds=_number(sample.get("total_time")),
    )
