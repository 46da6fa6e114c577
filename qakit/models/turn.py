"""One question to a model, and its reply in the same form for every kind of model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from qakit.engine.calls import Json
from qakit.models.quirks import find_finish

UNKNOWN = "unknown"  # a reply's `finish` until it has been checked, where the server gave no reason that is known


class Turn(NamedTuple):
    """`messages` are as in schema.MESSAGE; an assistant's may carry `replay`, the form its server wants back."""

    messages: Sequence[Json]
    tools: Sequence[Json] = ()  # name, description, parameters
    json_schema: Json | None = None  # asked for where the server can do it
    # For constrained decoding: the form of an answer as text, the tool that takes one, and whether it is due.
    pattern: str | None = None
    submit: Sequence[str] = ()
    last: bool = False
    read_answer: Callable[[str], str | None] | None = None  # tells whether a reply that ended oddly holds an answer


def count(usage: Any, *path: str) -> int | None:
    """Read a token count; any level may be missing."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if _is_amount(usage) else None


def finish_of(reason: object) -> str:
    """Return the meaning of the reason for which a reply ended."""
    quirk = find_finish(str(reason))
    return quirk.meaning.value if quirk else UNKNOWN


def billing(data: Json) -> Json:
    """Return what a reply says of its price, beside its tokens."""
    fields: Json = {}
    if isinstance(data.get("service_tier"), str):
        fields["service_tier"] = data["service_tier"]
    usage = data.get("usage")
    if isinstance(usage, dict) and _is_amount(usage.get("cost")):
        # With the user's own key at OpenRouter, `cost` is only its fee.
        upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
        if _is_amount(upstream):
            fields["reported_usd"] = float(usage["cost"] + upstream)
    return fields


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < 2**53


def reply(content: str, calls: Sequence[Json] = (), finish: str = "stop", **more: Any) -> Json:
    """Return a reply as it is cached. `finish` is stop, max_tokens, refused, or malformed with a `mistake`."""
    return {
        "content": content,
        "tool_calls": list(calls),
        "finish": finish,
        "input_tokens": None,
        "output_tokens": None,
        **more,
    }
