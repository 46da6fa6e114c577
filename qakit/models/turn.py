"""One question to a model, and its reply in the same form for every kind of model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from qakit.engine.calls import Json


class Turn(NamedTuple):
    """`messages` are as in schema.MESSAGE; an assistant's may carry `replay`, the form its server wants back."""

    messages: Sequence[Json]
    tools: Sequence[Json] = ()  # name, description, parameters
    json_schema: Json | None = None  # asked for where the server can do it
    # For constrained decoding: the form of an answer as text, the tool that takes one, and whether it is due.
    pattern: str | None = None
    submit: Sequence[str] = ()
    last: bool = False


def count(usage: Any, *path: str) -> int | None:
    """Read a token count; any level may be missing."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    if isinstance(usage, int | float) and 0 <= usage < 2**53:
        return int(usage)
    return None


def reply(content: str, calls: Sequence[Json] = (), finish: str = "stop", **more: Any) -> Json:
    """`finish` is stop, max_tokens or refused. This form is what the cache stores."""
    return {
        "content": content,
        "tool_calls": list(calls),
        "finish": finish,
        "input_tokens": None,
        "output_tokens": None,
        **more,
    }
