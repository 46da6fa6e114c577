"""Putting a streamed reply together, into what the server would have sent in one piece.

Streaming only keeps a gateway from cutting a silent request, so the events are read once they have all arrived.
"""

import json
import re
from typing import Any

from qakit.engine.calls import Json
from qakit.engine.failures import TryAgain

_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")
_DONE = b"[DONE]"
_BROKE_OFF = "the stream broke off"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# The fields that arrive a piece at a time. Any other is repeated or sent once.
_IN_PIECES = ("content", "reasoning", "reasoning_content", "refusal", "arguments", "text", "summary")
_PIECE_OF_TEXT = re.compile(rf'"(?:delta|{"|".join(_IN_PIECES)})":\s*"((?:[^"\\]|\\.)+)'.encode())  # "content": "Par
CHARACTERS_PER_TOKEN = 4


class _Pieces(list[Any]):
    """The deltas of one field. They are joined at the end, since joining each in turn takes quadratic time."""


def is_stream(content: bytes) -> bool:
    """Detect server-sent events. A server may ignore `stream`, and a gateway may answer with a page of its own."""
    return content.lstrip().startswith((b"data:", b"event:", b"id:", b"retry:", b":"))


def tokens_in(content: bytes) -> int:
    """Estimate the output tokens in a stream that may end anywhere. A piece of text is at least one token."""
    deltas = (line for line in content.splitlines() if b'"delta"' in line)
    pieces = filter(None, map(_PIECE_OF_TEXT.search, deltas))
    return round(sum(max(1, len(piece[1]) / CHARACTERS_PER_TOKEN) for piece in pieces))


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
            raise TryAgain(_BROKE_OFF) from None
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
    raise TryAgain(_BROKE_OFF)


def join_completion(content: bytes) -> Json:
    events, done = _events(content)
    whole: Json = {}
    message: Json = {"content": None}
    choice: Json = {"message": message}
    latest: dict[tuple[Any, ...], Json] = {}
    for event in events:
        if event.get("error"):
            return event
        _merge(whole, {"usage": event.get("usage"), "service_tier": event.get("service_tier")})
        for piece in event.get("choices") or ():
            _merge(choice, {"finish_reason": piece.get("finish_reason"), "error": piece.get("error")})
            _add_delta(message, piece.get("delta") or {}, latest)
    # The token counts come after the finish reason, so the reason alone does not show that all has arrived.
    if not choice.get("finish_reason") or not (done or whole.get("usage")):
        raise TryAgain(_BROKE_OFF)
    return {**whole, "choices": [_joined(choice)]}


def _add_delta(message: Json, delta: Json, latest: dict[tuple[Any, ...], Json]) -> None:
    """Add a delta to the message. `latest` finds the entry that a piece may continue, by its index and its label."""
    for field, label, is_same in (("tool_calls", "id", _is_same_call), ("reasoning_details", "type", _is_same_detail)):
        for piece in delta.pop(field, None) or ():
            entries = message.setdefault(field, [])
            places: list[tuple[Any, ...]] = [(field, piece.get("index"))]
            if piece.get(label):
                places.insert(0, (*places[0], piece[label]))
            candidates = [latest[place] for place in places if place in latest] + entries[-1:]
            entry = next((each for each in candidates if is_same(each, piece)), None)
            if entry is None:
                entries.append(piece)
                latest.update(dict.fromkeys(places, piece))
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
            if not isinstance(held, _Pieces):
                whole[key] = _Pieces([held])
            whole[key].append(value)
        elif value:
            whole[key] = value


def _joined(value: Any) -> Any:
    """Concatenate all deltas. Mistral sends thinking as a list of parts, and then the answer as plain text."""
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    if not isinstance(value, _Pieces):
        return [_joined(item) for item in value] if isinstance(value, list) else value
    if all(isinstance(piece, str) for piece in value):
        return "".join(value)
    as_parts = (piece if isinstance(piece, list) else [{"type": "text", "text": piece}] for piece in value)
    return [part for parts in as_parts for part in parts]
