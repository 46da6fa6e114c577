"""The Responses wire, which OpenAI's current models need in order to use tools while reasoning."""

from qakit.engine.calls import Json
from qakit.models.model import Model
from qakit.models.turn import Turn, count, reply, text_of, tool_calls, with_thinking

PATH = "/responses"
_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}


def _items(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    return message.get("replay") or [{"role": message["role"], "content": message["content"]}]


def body(model: Model, turn: Turn) -> Json:
    params = {_RENAMED.get(key, key): value for key, value in model.params.items()}
    if "reasoning_effort" in params:
        params["reasoning"] = {**params.get("reasoning", {}), "effort": params.pop("reasoning_effort")}
    items = [item for message in turn.messages for item in _items(message)]
    request = {"model": model.name, "input": items, "store": False, **params}
    if turn.tools:
        # Strict is this wire's default, and it would make every optional argument required.
        request["tools"] = [{"type": "function", **tool, "strict": False} for tool in turn.tools]
    if turn.json_schema:
        schema = {"type": "json_schema", "name": "reply", "strict": True, "schema": turn.json_schema}
        request["text"] = {**request.get("text", {}), "format": schema}
    return request


def error_in(data: Json) -> object:
    return f"the response is {data['status']}" if data.get("status") in ("failed", "cancelled") else None


def read(data: Json, turn: Turn) -> Json:
    # Every item goes back in order on the next turn, but unset fields and a reasoning item's status are refused.
    items = [
        {
            key: value
            for key, value in item.items()
            if value is not None and (key, item["type"]) != ("status", "reasoning")
        }
        for item in data["output"]
    ]
    called = [item for item in items if item["type"] == "function_call"]
    calls = tool_calls(called, turn)
    for item, call in zip(called, calls, strict=True):
        item.update(call_id=call["id"], arguments=call["arguments"])
    messages = [item for item in items if item["type"] == "message"]
    final = [item for item in messages if item.get("phase") != "commentary"] or messages
    parts = final[-1].get("content", []) if final else []
    refusal = "".join(part.get("refusal") or "" for part in parts if isinstance(part, dict))
    thoughts = [text_of(item.get("content") or item.get("summary")) for item in items if item["type"] == "reasoning"]
    finish = "refused" if refusal else "stop"
    if data.get("status") == "incomplete":
        finish = "refused" if (data.get("incomplete_details") or {}).get("reason") == "content_filter" else "max_tokens"
    if not items and finish == "stop":
        raise ValueError("no output")
    usage = data.get("usage")
    return reply(
        with_thinking(text_of(parts) or refusal, "\n".join(filter(None, thoughts))),
        calls,
        finish,
        input_tokens=count(usage, "input_tokens"),
        output_tokens=count(usage, "output_tokens"),
        cached_tokens=count(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
        replay=items if calls else None,
    )
