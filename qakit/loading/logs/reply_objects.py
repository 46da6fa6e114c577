"""Replies that were saved as chat messages, or as all that an API returned: in a table's cell or a batch's line."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

from qakit.loading.logs.values import error_text
from qakit.messages import Json, read_messages, text_of, with_thinking
from qakit.models import chat, responses
from qakit.models.turn import UNKNOWN, Turn
from qakit.tables.literals import unpacked
from qakit.tables.nested_fields import MISSING, reach
from qakit.tables.typed_values import as_text, native

_TEXT_PARTS = ("text", "output_text")


class Reply(NamedTuple):
    messages: list[Json]
    finish_reason: str | None = None
    error: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


def split_choices(value: Any) -> list[Any]:
    """Return an API's reply once for each of its choices. The usage covers them all, so only the first has it."""
    if not isinstance(value, dict):
        return [value]
    if value.get("status_code"):
        return [{**value, "body": body} for body in split_choices(value.get("body"))]
    for key in ("choices", "candidates"):
        if isinstance(value.get(key), list) and isinstance(_at(value, f"{key}.1"), dict):
            first, *others = value[key]
            return [{**value, key: [first]}, *({**value, key: [each], "usage": None} for each in others)]
    return [value]


def read_reply(cell: Any) -> Reply | None:
    """Return the reply in a cell; None if it holds neither messages nor one API reply.

    A model may write JSON itself, so a text counts only where it encodes an object that names its role or its API.
    """
    try:
        return _from_value(native(unpacked(cell)))
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):  # a familiar key over something else
        return None


def _from_value(value: Any) -> Reply | None:
    if isinstance(value, list):
        return _from_list(value)
    if not isinstance(value, dict):
        return None
    if value.get("status_code"):  # a line of a batch
        failure = Reply([], error=f"HTTP {value['status_code']}: {error_text(_at(value, 'body.error')) or 'no reply'}")
        return read_reply(value.get("body")) if int(value["status_code"]) == 200 else failure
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
    if len(split_choices(body)) > 1:
        return None
    if body.get("object") == "response" or _at(body, "output.0.type") in ("message", "reasoning", "function_call"):
        return _from_wire(responses, body)
    if isinstance(_at(body, "choices.0.message"), dict):
        return _from_wire(chat, body)
    if _at(body, "choices.0.finish_reason") or body.get("object") == "text_completion":  # the older completions
        choice = body["choices"][0]
        message = {"content": choice["text"]} if "text" in choice else {}
        return _from_wire(chat, {**body, "choices": [{**choice, "message": message}]})
    if body.get("role") == "assistant":  # one message, or Anthropic's reply
        return _said(body, body.get("stop_reason"))
    if _at(body, "message.role") == "assistant":  # one choice, Ollama's reply, or a result in Anthropic's batch
        finish_reason = body.get("finish_reason") or body.get("done_reason") or _at(body, "message.stop_reason")
        return _said(body["message"], finish_reason)
    finish_reason = _at(body, "candidates.0.finish_reason")  # Gemini
    if (parts := _at(body, "candidates.0.content.parts")) or finish_reason:
        thoughts = [part for part in parts or () if _at(part, "thought")]
        spoken = [part for part in parts or () if not _at(part, "thought")]
        return _said({"content": with_thinking(text_of(spoken), text_of(thoughts))}, finish_reason)
    return None


def _from_wire(wire: ModuleType, body: Json) -> Reply:
    """Read a reply on one of OpenAI's two wires as a live run does."""
    if failure := chat.error_in(body):
        return Reply([], error=error_text(failure))
    try:
        reply = wire.read(body, Turn([]))
    except (KeyError, ValueError):
        return Reply([], error="The reply holds no message.")
    reason = wire.reason(body)
    is_empty = not reply["content"].strip() and not reply["tool_calls"]
    if reply["finish"] == "fault" or (reply["finish"] == UNKNOWN and (reason == "incomplete" or is_empty)):
        return Reply([], error=f"The reply did not finish ({reason}).")
    said = _said({"content": reply["content"], "tool_calls": reply["tool_calls"]}, reply["finish"])
    return said._replace(input_tokens=reply["input_tokens"], output_tokens=reply["output_tokens"])


def _said(message: Mapping[str, Any], finish_reason: Any = None) -> Reply:
    return Reply(read_messages([message], role="assistant"), as_text(finish_reason))


def _at(value: Any, name: str) -> Any:
    found = reach(value, name.split("."))
    return None if found is MISSING else found
