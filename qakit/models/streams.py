"""Putting a streamed reply together, into what the server would have sent in one piece.

Streaming only keeps a gateway from cutting a silent request, so the events are read once they have all arrived.
"""

import json
import re
from typing import Any

from qakit.engine.calls import Json

_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")
_DONE = b"[DONE]"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# The fields that arrive a piece at a time. Any other is repeated or sent once.
_IN_PIECES = ("content", "reasoning", "reasoning_content", "refusal", "arguments", "text", "summary")


class IncompleteStream(Exception):
    """The stream ended before the reply did."""


def is_stream(content: bytes) -> bool:
    """Detect server-sent events. A server may ignore `stream`, and a gateway may answer with a page of its own."""
    return content.lstrip().startswith((b"data:", b"event:", b"id:", b"retry:", b":"))


def _events(content: bytes) -> tuple[list[Json], bool]:
    """Return the data of each server-sent event, and whether the server said that it was done."""
    events: list[Json] = []
    for block in _END_OF_EVENT.split(content):
        lines = [line.removeprefix(b"data:") for line in block.splitlines() if line.startswith(b"data:")]
        data = b"\n".join(lines).strip()
        if data == _DONE:
            return events, True
        if not data:
            continue
        try:
            events.append(json.loads(data))
        except ValueError:
            raise IncompleteStream from None
    return events, False


def join_response(content: bytes) -> Json:
    """Return the whole reply, which the last event of a Responses stream holds."""
    events, _ = _events(content)
    for event in events:
        if event.get("type") == "error" or event.get("error"):
            return {"error": event.get("error") or event}
        if event.get("type") in _LAST_EVENTS:
            response: Json = event["response"]
            items = [each["item"] for each in events if each.get("type") == "response.output_item.done"]
            return {**response, "output": response.get("output") or items}
    raise IncompleteStream


def join_completion(content: bytes) -> Json:
    events, done = _events(content)
    whole: Json = {}
    message: Json = {"content": None}
    choice: Json = {"message": message}
    for event in events:
        if event.get("error"):
            return event
        _merge(whole, {"usage": event.get("usage"), "service_tier": event.get("service_tier")})
        for piece in event.get("choices") or ():
            _merge(choice, {"finish_reason": piece.get("finish_reason"), "error": piece.get("error")})
            _add_delta(message, piece.get("delta") or {})
    # The token counts come after the finish reason, so the reason alone does not show that all has arrived.
    if not choice.get("finish_reason") or not (done or whole.get("usage")):
        raise IncompleteStream
    return {**whole, "choices": [choice]}


def _add_delta(message: Json, delta: Json) -> None:
    for field, is_same in (("tool_calls", _is_same_call), ("reasoning_details", _is_same_detail)):
        for piece in delta.pop(field, None) or ():
            entries = message.setdefault(field, [])
            entry = next((each for each in reversed(entries) if is_same(each, piece)), None)
            if entry is None:
                entries.append(piece)
            else:
                _merge(entry, piece)
    _merge(message, delta)


def _is_same_call(call: Json, piece: Json) -> bool:
    if piece.get("id") and call.get("id"):
        return bool(piece["id"] == call["id"] and piece.get("index") == call.get("index"))
    if piece.get("index") is None:  # Gemini sends each call whole, without an index and perhaps without an id
        return not (piece.get("function") or {}).get("name")
    return bool(piece["index"] == call.get("index"))


def _is_same_detail(detail: Json, piece: Json) -> bool:
    same_place = all(detail.get(key) == piece.get(key) for key in ("type", "index"))
    return same_place and "data" not in piece  # encrypted reasoning comes whole


def _merge(whole: Json, piece: Json) -> None:
    for key, value in piece.items():
        held = whole.get(key)
        if held is None:
            whole[key] = value
        elif isinstance(held, dict) and isinstance(value, dict):
            _merge(held, value)
        elif value and key in _IN_PIECES:
            whole[key] = _joined(held, value)
        elif value:
            whole[key] = value


def _joined(start: Any, more: Any) -> Any:
    """Concatenate two deltas. Mistral sends thinking as a list of parts, and then the answer as plain text."""
    if isinstance(start, str) and isinstance(more, str):
        return start + more
    parts = start if isinstance(start, list) else [{"type": "text", "text": start}]
    parts += more if isinstance(more, list) else [{"type": "text", "text": more}]
    return parts
