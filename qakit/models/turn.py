"""One question to a model, and its reply in the same form for every kind of model."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from qakit.engine.calls import Json
from qakit.text import digest


class Turn(NamedTuple):
    """`messages` are as in schema.MESSAGE; an assistant's may carry `replay`, the form its server wants back."""

    messages: Sequence[Json]
    tools: Sequence[Json] = ()  # name, description, parameters
    json_schema: Json | None = None  # asked for where the server can do it
    # For constrained decoding: the form of an answer as text, the tool that takes one, and whether it is due.
    pattern: str | None = None
    submit: Sequence[str] = ()
    last: bool = False


def text_of(content: Any) -> str:
    """Read content that is a string, null, or a list of parts."""
    if isinstance(content, list):
        return "".join(text_of(part.get("text") if isinstance(part, dict) else part) for part in content)
    return "" if content is None else str(content)


def with_thinking(content: str, reasoning: str) -> str:
    """Put reasoning that came in a separate field back in front, inside the reply's one pair of tags."""
    if not reasoning.strip():
        return content
    if content.lstrip().startswith("<think>"):
        return f"<think>{reasoning}\n{content.lstrip().removeprefix('<think>')}"
    return f"<think>{reasoning}</think>{content}"


def tool_calls(raw: Any, turn: Turn) -> list[Json]:
    """Read tool calls, nested or flat. Missing and repeated ids are replaced, the same way every time."""
    taken = {call["id"] for message in turn.messages for call in message.get("tool_calls") or ()} if raw else set()
    calls = []
    for number, call in enumerate(raw or ()):
        function = call.get("function") or call
        arguments, identifier = function.get("arguments"), call.get("call_id", call.get("id"))
        if not isinstance(identifier, str) or not identifier or identifier in taken:
            identifier = digest([len(turn.messages), number], 9)  # nine letters or digits suit the strictest servers
        taken.add(identifier)
        text = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
        calls.append({"id": identifier, "name": str(function.get("name") or ""), "arguments": text})
    return calls


def count(usage: Any, *path: str) -> int | None:
    """Read a token count; any level may be missing."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 2**53 else None


def reply(content: str, calls: Sequence[Json] = (), finish: str = "stop", **more: Any) -> Json:
    """`finish` is stop, max_tokens or refused. This form is what the cache stores."""
    known = {"content": content, "tool_calls": list(calls), "finish": finish}
    return {**known, "input_tokens": None, "output_tokens": None, **more}
