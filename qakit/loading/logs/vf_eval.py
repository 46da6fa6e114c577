"""What vf-eval saves: `results.jsonl` up to verifiers 0.3, and `traces.jsonl` from 0.4."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from qakit.loading.logs.log import DOMAIN_KEYS, Log, Question, Reader, Rollout, unfinished
from qakit.loading.logs.values import as_number, error_text, split_at_reply, total_tokens
from qakit.messages import Json, read_messages
from qakit.tables import files
from qakit.tables.json_records import read_json
from qakit.tables.typed_values import as_text, as_texts

# verifiers counts turns and each tool's calls, such as `search_calls`, beside the rewards.
_COUNTER = re.compile(r"num_turns|\w+_calls")
_TIMINGS = ("generation_ms", "scoring_ms", "total_ms")
_MOST_EXAMPLES = 1_000_000


def _first_record(path: Path) -> Json:
    """Return the first line of a JSONL file; an empty record for any other file."""
    if files.kind_of(path) != ".jsonl":
        return {}
    first_line, _, _ = files.read_bytes(path, files.MAX_CELL).partition(b"\n")
    try:
        record = json.loads(first_line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _is_results(path: Path) -> bool:
    first = _first_record(path)
    if not {"prompt", "completion", "reward"} <= first.keys():
        return False
    # A user's own table may have those three columns too.
    return isinstance(first["prompt"], list) or path.with_name("metadata.json").exists()


def _read_results(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    metadata = path.with_name("metadata.json")
    about = read_json(metadata)[0][1] if metadata.exists() else {}
    log.task = about.get("env_id") or about.get("env") or ""
    log.model = about.get("model")
    log.time = f"{about['date']}T{about.get('time', '')}" if "date" in about else None
    questions: dict[str | None, Question] = {}
    done: Counter[str | None] = Counter()
    for _, row in read_json(path, encoding):
        log.time = log.time or _start(row)
        rollout = _result(row)
        questions[rollout.question.number] = rollout.question
        done[rollout.question.number] += 1
        yield rollout
    if "version_info" in about and None not in done:  # these versions save as they go, and note the true size
        samples = about["rollouts_per_example"]
        for number, question in questions.items():
            yield from unfinished(str(number), samples - done[number], question)
        for lacking in range(min(about["num_examples"] - len(done), _MOST_EXAMPLES)):
            yield from unfinished(f"unsaved-{lacking + 1}", samples)


def _start(record: Json) -> str | None:
    """Return when a rollout began, which some versions do not record."""
    timing = record.get("timing") or {}
    seconds = as_number(timing.get("start_time", timing.get("start")))
    return datetime.fromtimestamp(seconds, UTC).isoformat() if seconds else None


def _result(row: Json) -> Rollout:
    info = json.loads(row["info"]) if isinstance(row.get("info"), str) else row.get("info")
    usages = [row.get("token_usage")]
    given = read_messages(row["prompt"])
    prompt, replies = split_at_reply(given + read_messages(row["completion"], "assistant"), given)
    # The `id` of 0.1.3 is left out, since it numbers the rollouts and not their questions.
    return Rollout(
        Question(prompt, as_texts(row.get("answer")), info or {}, number=as_text(row.get("example_id"))),
        replies,
        scores=_result_scores(row),
        reward=as_number(row["reward"]),
        error=error_text(row.get("error")),
        stop="max_tokens" if row.get("is_truncated") else None,
        input_tokens=total_tokens(usages, "input_tokens"),
        output_tokens=total_tokens(usages, "output_tokens"),
        seconds=_seconds(row),
    )


def _seconds(row: Json) -> float | None:
    milliseconds = as_number(row.get("total_ms"))
    if milliseconds is not None:
        return milliseconds / 1000
    return as_number((row.get("timing") or {}).get("total"))


def _result_scores(row: Json) -> dict[str, float | None]:
    scores = row.get("metrics")
    if not scores:  # early versions give each reward function a field of the row
        floats = {name: value for name, value in row.items() if isinstance(value, float)}
        scores = {name: value for name, value in floats.items() if name not in ("reward", "answer", *_TIMINGS)}
    return {name: as_number(value) for name, value in scores.items() if not _COUNTER.fullmatch(name)}


def _is_traces(path: Path) -> bool:
    return {"traces", "task", "env"} <= _first_record(path).keys()


def _read_traces(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    for _, episode in read_json(path, encoding):
        yield from rollouts_of(episode, log)


def _finish_traces(log: Log) -> None:
    """In a file that mixes environments, each is the domain of its tasks that have none."""
    if len({question.environment for question in log.questions}) > 1:
        for question in log.questions:
            if not any(map(question.info.get, DOMAIN_KEYS)):
                question.info["domain"] = question.environment


def rollouts_of(episode: Json, log: Log) -> Iterator[Rollout]:
    """Read one line of `traces.jsonl`. The traces of a judge or a simulated user are no rollouts."""
    traces = episode.get("traces") or []
    policy = [trace for trace in traces if (trace.get("agent") or {}).get("trainable", True)]
    if not policy and not (traces and episode.get("ok")):
        policy = [{}]  # the episode failed before the model was asked
    # Where the environment or its judge failed, the policy's rewards are not all there.
    is_scored = episode.get("ok", True) or not all(trace.get("ok") for trace in policy)
    for trace in policy:
        if not log.model and trace.get("calls"):
            log.model = trace["calls"][0].get("model")
        log.time = log.time or _start(trace)
        yield _trace(trace, episode, is_scored)


def _trace(trace: Json, episode: Json, is_scored: bool) -> Rollout:
    task = episode["task"]["data"]
    calls = trace.get("calls") or []
    usages = [call.get("usage") for call in calls]
    rewards = {name: part for name, part in (trace.get("rewards") or {}).items() if part}
    scores = {**trace.get("metrics", {}), **{name: part["score"] for name, part in rewards.items()}}
    is_paid = rewards and all(trace["rewards"].values())
    given = read_messages(task.get("prompt"))
    prompt, replies = split_at_reply(read_messages(_last_branch(trace.get("nodes") or [])) or given, given)
    return Rollout(
        _question(episode, trace, prompt),
        replies,
        scores={name: as_number(value) for name, value in scores.items()},
        # Rounded as in reward_breakdown, so that equal rewards compare as equal.
        reward=round(sum(part["score"] * part["weight"] for part in rewards.values()), 12) if is_paid else None,
        weights={name: part["weight"] for name, part in rewards.items()},
        error=None if trace.get("ok") and is_scored else _failure(trace, episode),
        stop="max_tokens" if calls and calls[-1].get("finish_reason") == "length" else None,
        input_tokens=total_tokens(usages, "prompt_tokens", "cached_input_tokens"),
        output_tokens=total_tokens(usages, "completion_tokens"),
    )


def _question(episode: Json, trace: Json, prompt: list[Json]) -> Question:
    task, env = episode["task"]["data"], episode["env"]["id"]
    references = as_texts(next((task[key] for key in ("answer", "reference", "target") if key in task), None))
    if isinstance(task.get("info"), dict) and "task_id" in task["info"]:  # qakit's adapter wrote it
        return Question(prompt, references, task["info"], environment=env)
    info = {key: value for key, value in task.items() if key in DOMAIN_KEYS}
    if "task" in trace and not trace["task"]["data"].get("prompt"):  # a simulated user words it anew each time
        info["question"] = task.get("prompt")
    source_id, number = as_text(task.get("id")), as_text(task.get("idx"))
    return Question(prompt, references, info, source_id, number, environment=env)


def _failure(trace: Json, episode: Json) -> str:
    errors = (not trace.get("ok") and trace.get("errors")) or episode.get("errors") or ["The episode failed."]
    timed_out = "Timed out: " if trace.get("is_timeout") or episode.get("is_timeout") else ""
    return f"{timed_out}{error_text(errors[-1])}"


def _last_branch(nodes: list[Json]) -> list[Any]:
    """The nodes form a tree. Return the messages from its root to the last node, which ends the episode."""
    branch: list[Any] = []
    at: int | None = len(nodes) - 1
    while at is not None and len(branch) < len(nodes):  # the count also ends a damaged file's cycle
        branch.append(nodes[at]["message"])
        at = nodes[at].get("parent")
    return branch[::-1]


RESULTS = Reader("vf-eval", _is_results, _read_results, beside=["metadata.json"])
TRACES = Reader("vf-eval", _is_traces, _read_traces, beside=["**/*.json"], finish=_finish_traces)
