"""The Responses API, which OpenAI's current models need in order to use tools while reasoning."""

from collections.abc import Collection

from qakit.engine.calls import Json
from qakit.messages import text_of, tool_calls, with_thinking
from qakit.models.model import Model
from qakit.models.quirks import Meaning
from qakit.models.streams import join_response
from qakit.models.turn import Turn, billing, count, finish_of, reply

PATH = "/responses"
join_stream = join_response
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}


def body(model: Model, turn: Turn) -> Json:
    """Return the request body, from which the cache key is made."""
    params = {_RENAMED.get(key, key): value for key, value in model.params.items()}
    if "reasoning_effort" in params:
        effort = params.pop("reasoning_effort")
        params["reasoning"] = {**params.get("reasoning", {}), "effort": effort}
    items = [item for message in turn.messages for item in _input_items(message)]
    request = {"model": model.name, "input": items, "store": False, **params}
    if turn.tools:
        # Strict is this API's default, and it would make every optional argument required.
        request["tools"] = [{"type": "function", **tool, "strict": False} for tool in turn.tools]
    if turn.json_schema:
        schema = {"type": "json_schema", "name": "reply", "strict": True, "schema": turn.json_schema}
        request["text"] = {**request.get("text", {}), "format": schema}
    return request


def _input_items(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    return message.get("replay") or [{"role": message["role"], "content": message["content"]}]


def as_sent(request: Json, refused: Collection[Meaning]) -> tuple[Json, set[Meaning]]:
    """Fit a request to a server that has `refused` some things, and name those that it could still refuse."""
    included = request.get("include") or []
    if request["store"] or _ENCRYPTED_REASONING in included or Meaning.NO_INCLUDE in refused:
        return request, set()
    # Azure leaves it out unless asked, and then cannot find the reasoning of the turn before.
    return {**request, "include": [*included, _ENCRYPTED_REASONING]}, {Meaning.NO_INCLUDE}


def replay_as_text(text: str) -> list[Json]:
    return [{"role": "assistant", "content": text}]


def reason(data: Json) -> object:
    """Return the server's finish reason."""
    if data.get("status") == "incomplete":
        return (data.get("incomplete_details") or {}).get("reason") or "incomplete"
    return data.get("status")


def read(data: Json, turn: Turn) -> Json:
    items = [_replayable(item) for item in data["output"]]
    call_items = [item for item in items if item["type"] == "function_call"]
    calls = tool_calls(call_items, turn.messages)
    for item, call in zip(call_items, calls, strict=True):
        item.update(call_id=call["id"], arguments=call["arguments"])

    parts = _final_parts(items)
    refusal = "".join(part.get("refusal") or "" for part in parts if isinstance(part, dict))
    finish = "refused" if refusal else finish_of(reason(data))
    if not items and finish == "stop":
        raise ValueError("no output")
    usage = data.get("usage")
    return reply(
        with_thinking(text_of(parts) or refusal, _reasoning(items)),
        calls,
        finish,
        input_tokens=count(usage, "input_tokens"),
        output_tokens=count(usage, "output_tokens"),
        cached_tokens=count(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
        replay=items if calls else None,
        **billing(data),
    )


def _replayable(item: Json) -> Json:
    """Return an output item as the next turn sends it back. Null fields and a reasoning item's status are refused."""
    kept = {key: value for key, value in item.items() if value is not None}
    if item["type"] == "reasoning":
        kept.pop("status", None)
    return kept


def _final_parts(items: list[Json]) -> list[Json]:
    """Return the content of the last message, passing over commentary if there is anything else."""
    messages = [item for item in items if item["type"] == "message"]
    answers = [item for item in messages if item.get("phase") != "commentary"] or messages
    parts: list[Json] = answers[-1].get("content", []) if answers else []
    return parts


def _reasoning(items: list[Json]) -> str:
    thoughts = [text_of(item.get("content") or item.get("summary")) for item in items if item["type"] == "reasoning"]
    return "\n".join(thought for thought in thoughts if thought)
