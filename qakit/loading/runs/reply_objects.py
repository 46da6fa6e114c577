"""Replies that were saved in a table as chat messages, or as all that an API returned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from qakit.messages import Json, read_messages, text_of, with_thinking
from qakit.tables.literals import unpacked
from qakit.tables.nested_fields import MISSING, reach
from qakit.tables.typed_values import as_text, native

_TEXT_PARTS = ("text", "output_text")


class Reply(NamedTuple):
    messages: list[Json]
    finish_reason: str | None = None
    error: str | None = None


def read_reply(cell: Any) -> Reply | None:
    """Return the reply in a cell; None if it holds neither messages nor one API reply.

    A model may write JSON itself, so a text counts only where it encodes an object that names its role or its API.
    """
    value = native(unpacked(cell))
    if isinstance(value, list):
        return _from_list(value)
    if not isinstance(value, dict):
        return None
    if value.get("status_code"):  # a line of a batch
        failure = Reply([], error=f"HTTP {value['status_code']}: {_at(value, 'body.error.message') or 'no reply'}")
        return read_reply(value.get("body")) if value["status_code"] == 200 else failure
    if error := _at(value, "error.message") or _at(value, "error.error.message"):
        return Reply([], error=as_text(error))
    if value.get("type") in ("errored", "expired", "canceled"):  # a result in one of Anthropic's batches
        return Reply([], error=f"The request ended as {value['type']}.")
    return _from_object(value)


def _from_list(items: list[Any]) -> Reply | None:
    if len(items) == 1 and (only := read_reply(items[0])):
        return only
    if not items or not all(isinstance(item, dict) for item in items):
        return None
    if all(item.get("role") for item in items):
        has_reply = any(item["role"] == "assistant" for item in items)
        return Reply(read_messages(items)) if has_reply else None
    if all(item.get("type") for item in items) and any(item["type"] in _TEXT_PARTS for item in items):
        return _said({"content": items})
    return None


def _from_object(body: Json) -> Reply | None:
    if _at(body, "choices.1") or _at(body, "candidates.1"):
        return None  # several samples, of which the user must name one
    finish_reason = _at(body, "choices.0.finish_reason")
    if isinstance(message := _at(body, "choices.0.message"), dict):  # Chat Completions
        return _said(message, finish_reason)
    if finish_reason or body.get("object") == "text_completion":
        return _said({"content": _at(body, "choices.0.text")}, finish_reason)
    if body.get("role") == "assistant":  # one message, or Anthropic's reply
        return _said(body, body.get("stop_reason"))
    if _at(body, "message.role") == "assistant":  # one choice, Ollama's reply, or a result in Anthropic's batch
        finish_reason = body.get("finish_reason") or body.get("done_reason") or _at(body, "message.stop_reason")
        return _said(body["message"], finish_reason)
    if body.get("object") == "response":  # OpenAI's Responses
        messages = [item for item in body.get("output") or () if item.get("type") == "message"]
        text = "".join(text_of(item.get("content")) for item in messages)
        return _said({"content": text}, _at(body, "incomplete_details.reason") or body.get("status"))
    finish_reason = _at(body, "candidates.0.finish_reason")  # Gemini
    if (parts := _at(body, "candidates.0.content.parts")) or finish_reason:
        thoughts = [part for part in parts or () if _at(part, "thought")]
        spoken = [part for part in parts or () if not _at(part, "thought")]
        return _said({"content": with_thinking(text_of(spoken), text_of(thoughts))}, finish_reason)
    return None


def _said(message: Mapping[str, Any], finish_reason: Any = None) -> Reply:
    return Reply(read_messages([message], role="assistant"), as_text(finish_reason))


def _at(value: Any, name: str) -> Any:
    found = reach(value, name.split("."))
    return None if found is MISSING else found
