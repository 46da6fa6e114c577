"""What `promptfoo eval --output` writes, as JSON or JSON Lines: a result for each test, provider and prompt."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qakit.loading.logs.log import Log, Question, Reader, Rollout
from qakit.loading.logs.opening import mentions, records_with
from qakit.loading.logs.values import as_number, conversation, error_text, question_in, total_tokens
from qakit.messages import Json, read_messages
from qakit.tables.typed_values import as_text, as_texts

_FAILED_ASSERTION, _OUTAGE = 1, 2  # values of `failureReason`
_STOPS = {"length": "max_tokens", "content_filter": "refused"}
# The assertions whose value is the right answer, the most exact first.
_STATE_THE_ANSWER = (
    "equals",
    "factuality",
    "model-graded-factuality",
    "similar",
    "contains",
    "icontains",
    "starts-with",
    "contains-any",
    "icontains-any",
    "contains-all",
    "icontains-all",
    "levenshtein",
)
_REFERENCE_VARIABLES = ("reference", "answer", "expected", "expected_answer", "ground_truth", "target", "gold")
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")  # {{ answer }}


def _is_results(path: Path) -> bool:
    return mentions(path, "promptIdx", "testCase") or mentions(path, "evalId", "results")


def _read(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout] | None:
    records = records_with(path, encoding) or [{}]
    results = records
    if isinstance(records[0].get("results"), dict):
        log.task = as_text((records[0].get("config") or {}).get("description")) or ""
        log.time = as_text(records[0]["results"].get("timestamp"))
        results = records[0]["results"]["results"]
    elif not {"provider", "prompt", "success", "testCase"} <= records[0].keys():
        return None
    results = sorted(results, key=lambda result: (result.get("promptIdx") or 0, result.get("testIdx") or 0))
    names = _run_names(results)
    log.headline = ["pass"]
    return (_rollout(result, names[_column(result)]) for result in results)


def _column(result: Json) -> tuple[str, str, int | None]:
    """Identify a column of promptfoo's table, which is one provider with one prompt."""
    provider = result["provider"]
    return provider.get("label") or provider["id"], result["prompt"].get("label") or "", result.get("promptIdx")


def _run_names(results: list[Json]) -> dict[tuple[str, str, int | None], str]:
    columns = dict.fromkeys(map(_column, results))
    prompts = list(dict.fromkeys(prompt for _, prompt, _ in columns))
    names = {}
    taken = []
    for column in columns:
        provider, prompt, _ = column
        name = f"{provider}, prompt {prompts.index(prompt) + 1}" if len(prompts) > 1 else provider
        taken.append(name)
        # One provider may be listed twice, with different settings.
        names[column] = name if taken.count(name) == 1 else f"{name} ({taken.count(name)})"
    return names


def _rollout(result: Json, run: str) -> Rollout:
    test = result.get("testCase") or {}
    variables = test.get("vars") or result.get("vars") or {}
    response = result.get("response") or {}
    usages = [response.get("tokenUsage")]
    milliseconds = as_number(result.get("latencyMs"))
    scores = _scores(result)
    question = Question(
        conversation(result["prompt"]["raw"]),
        _references(test.get("assert") or [], variables),
        info={**(test.get("metadata") or {}), **variables, "question": _question(variables)},
        source_id=as_text(variables.get("id")),
    )
    return Rollout(
        question,
        read_messages(as_text(response.get("output")), "assistant"),
        scores=scores,
        reward=scores.get("score"),
        weights={"score": 1.0},
        run=run,
        model=result["provider"]["id"],
        config=json.dumps({"prompt": result["prompt"].get("label")}, ensure_ascii=False),
        error=_outage(result),
        stop=_STOPS.get(response.get("finishReason") or ""),
        input_tokens=total_tokens(usages, "prompt"),
        output_tokens=total_tokens(usages, "completion"),
        cost_usd=as_number(response.get("cost")),
        seconds=None if milliseconds is None else milliseconds / 1000,
    )


def _outage(result: Json) -> str | None:
    """`error` also holds the reason for a failed assertion, which is no failure of the service."""
    response = result.get("response") or {}
    if response.get("output") is not None and not response.get("error"):
        return None
    if result.get("failureReason") == _FAILED_ASSERTION and not response.get("error"):
        return None
    return error_text(response.get("error") or result.get("error"))


def _scores(result: Json) -> dict[str, float | None]:
    """A test without assertions always passes, and one whose grading broke always fails. Neither is a verdict."""
    grading = result.get("gradingResult") or {}
    checks = grading.get("componentResults") or []
    is_checked = checks or (result.get("testCase") or {}).get("assert")
    grader_failed = any((check.get("metadata") or {}).get("graderError") for check in checks)
    if not is_checked or grader_failed or result.get("failureReason") == _OUTAGE:
        return {"pass": None, "score": None}
    named = {name: as_number(value) for name, value in (result.get("namedScores") or {}).items()}
    return {**named, "pass": float(result["success"]), "score": as_number(result.get("score"))}


def _question(variables: Json) -> str | None:
    """Make the question of the variables, so that a test is one task whichever prompt asked it."""
    if named := question_in(variables):
        return named
    asked = {name: as_text(value) for name, value in variables.items() if name not in _REFERENCE_VARIABLES}
    if len(asked) == 1:
        return next(iter(asked.values()))
    return "\n".join(f"{name}: {text}" for name, text in asked.items()) or None


def _references(assertions: list[Json], variables: Json) -> list[str]:
    checks = [check for assertion in assertions for check in assertion.get("assert") or [assertion]]  # sets nest
    for kind in _STATE_THE_ANSWER:
        values = [check.get("value") for check in checks if check.get("type") == kind]
        parts = [_accepted(value, kind, variables) for value in values]
        parts = [part for part in parts if part]
        if len(parts) == 1:
            return parts[0]
        if parts:  # all must hold
            return [", ".join(part[0] for part in parts)]
    return next((as_texts(variables[name]) for name in _REFERENCE_VARIABLES if name in variables), [])


def _accepted(value: Any, kind: str, variables: Json) -> list[str]:
    """Return the answers that an assertion accepts, with its variables filled in. Other templates cannot be read."""

    def filled(variable: re.Match[str]) -> str:
        return as_text(variables.get(variable[1])) or variable[0]

    is_listing = kind.endswith(("-any", "-all", "similar"))
    texts = [_VARIABLE.sub(filled, text) for text in as_texts(value if is_listing else as_text(value))]
    if any("{{" in text or text.startswith("file://") for text in texts):
        return []
    if kind.endswith("-any") and isinstance(value, str):
        return as_texts(texts[0].split(",")) if texts else []
    return as_texts(", ".join(texts)) if kind.endswith("-all") else texts


RESULTS = Reader("promptfoo", _is_results, _read)
