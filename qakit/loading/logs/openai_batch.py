"""The output of OpenAI's Batch API: a reply on either wire for each `custom_id`, with no prompts and no scores."""

from collections import Counter
from pathlib import Path

from qakit.loading.logs.log import Log, Question, Reader, Rollout
from qakit.loading.logs.opening import mentions, records_with
from qakit.loading.logs.reply_objects import Reply, read_reply, split_choices
from qakit.loading.logs.values import error_text
from qakit.messages import Json
from qakit.tables.typed_values import as_text


def _is_output(path: Path) -> bool:
    return mentions(path, "custom_id", "response")


def _read(path: Path, encoding: str | None, log: Log) -> list[Rollout] | None:
    lines = records_with(path, encoding, "custom_id", "response")
    if not lines or not all(isinstance(line.get("response"), dict | None) for line in lines):
        return None  # a user's own table of replies as text
    if not any("body" in (line.get("response") or {}) or line.get("error") for line in lines):
        return None
    rollouts = [_rollout(line, each) for line in lines for each in split_choices(_response(line))]
    # A failure names no model, and a batch is for one.
    models = Counter(rollout.model for rollout in rollouts if rollout.model)
    log.model = models.most_common(1)[0][0] if models else None
    return rollouts


def _response(line: Json) -> Json:
    response = line.get("response") or {}
    return {**response, "status_code": response.get("status_code") or 200}


def _rollout(line: Json, response: Json) -> Rollout:
    question = Question([], source_id=as_text(line["custom_id"]))
    reply = read_reply(response) or Reply([], error="The batch holds no reply.")
    if error := error_text(line.get("error")) or reply.error:
        return Rollout(question, [], error=error)
    return Rollout(
        question,
        reply.messages,
        model=response["body"].get("model"),
        stop=reply.finish_reason if reply.finish_reason in ("max_tokens", "refused") else None,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
    )


OUTPUT = Reader("OpenAI Batch", _is_output, _read, replies_only=True)
