"""The output of OpenAI's Batch API: a reply on either wire for each `custom_id`, with no prompts and no scores."""

from collections import Counter
from pathlib import Path

from qakit.loading.logs.log import Log, Question, Reader, Rollout
from qakit.loading.logs.opening import mentions, records_with
from qakit.loading.logs.values import error_text
from qakit.messages import Json, read_messages
from qakit.models import chat, responses
from qakit.models.turn import UNKNOWN, Turn
from qakit.tables.typed_values import as_text


def _is_output(path: Path) -> bool:
    return mentions(path, "custom_id", "response")


def _read(path: Path, encoding: str | None, log: Log) -> list[Rollout] | None:
    lines = records_with(path, encoding, "custom_id", "response")
    if not lines or not all(isinstance(line.get("response"), dict | None) for line in lines):
        return None  # a user's own table of replies as text
    if not any("body" in (line.get("response") or {}) or line.get("error") for line in lines):
        return None
    rollouts = [rollout for line in lines for rollout in _rollouts(line)]
    # A failure names no model, and a batch is for one.
    models = Counter(rollout.model for rollout in rollouts if rollout.model)
    log.model = models.most_common(1)[0][0] if models else None
    return rollouts


def _rollouts(line: Json) -> list[Rollout]:
    """Return a rollout for each choice in the reply."""
    response = line.get("response") or {}
    body: Json = response["body"] if isinstance(response.get("body"), dict) else {}
    status = int(response.get("status_code") or 200)
    failure = error_text(line.get("error") or body.get("error"))
    if status != 200:
        failure = f"HTTP {status}: {failure or 'no message'}"
    if failure or not body:
        return [_failed(line, failure or "The batch holds no reply.")]
    if "output" in body:
        return [_rollout(line, body)]
    first, *others = body["choices"] or [{}]
    # The usage covers all the choices, and is counted once.
    bodies = [{**body, "choices": [first]}, *({**body, "choices": [each], "usage": None} for each in others)]
    return [_rollout(line, each) for each in bodies]


def _rollout(line: Json, body: Json) -> Rollout:
    wire = responses if "output" in body else chat
    if failure := wire.error_in(body):
        return _failed(line, error_text(failure))
    if wire is chat and "text" in body["choices"][0]:  # the older completions endpoint
        choice = body["choices"][0]
        body = {**body, "choices": [{**choice, "message": {"content": choice["text"]}}]}
    try:
        reply = wire.read(body, Turn([]))
    except (KeyError, ValueError):
        return _failed(line, "The reply holds no message.")
    reason = wire.reason(body)
    is_unexplained = reply["finish"] == UNKNOWN and (reason == "incomplete" or not reply["content"].strip())
    if reply["finish"] == "fault" or is_unexplained:
        return _failed(line, f"The reply did not finish ({reason}).")
    return Rollout(
        Question([], source_id=as_text(line["custom_id"])),
        read_messages([{"content": reply["content"], "tool_calls": reply["tool_calls"]}], "assistant"),
        model=body.get("model"),
        stop=reply["finish"] if reply["finish"] in ("max_tokens", "refused") else None,
        input_tokens=reply["input_tokens"],
        output_tokens=reply["output_tokens"],
    )


def _failed(line: Json, error: str | None) -> Rollout:
    return Rollout(Question([], source_id=as_text(line["custom_id"])), [], error=error)


OUTPUT = Reader("OpenAI Batch", ["batch_*.jsonl"], _is_output, _read, replies_only=True)
