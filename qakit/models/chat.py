"""The Chat Completions wire, as vLLM, llama.cpp, Ollama and OpenRouter speak it."""

import json

from qakit.engine.calls import Json
from qakit.models.model import Model
from qakit.models.turn import Turn, count, reply, text_of, tool_calls, with_thinking

PATH = "/chat/completions"
_FINISH = {"length": "max_tokens", "content_filter": "refused"}


def _valid_json(arguments: str) -> str:
    """Servers parse the history's arguments, and would refuse every later turn over one broken call."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def to_wire(message: Json) -> Json:
    wire = {"role": message["role"], "content": message["content"], **(message.get("replay") or {})}
    if message.get("tool_calls"):
        wire["tool_calls"] = [
            {
                "id": c["id"],
                "type": "function",
                "function": {"name": c["name"], "arguments": _valid_json(c["arguments"])},
            }
            for c in message["tool_calls"]
        ]
    if message.get("tool_call_id"):
        wire["tool_call_id"] = message["tool_call_id"]
    return wire


def body(model: Model, turn: Turn) -> Json:
    request = {"model": model.name, "messages": [to_wire(message) for message in turn.messages], **model.params}
    if model._at_openai and "max_tokens" in request:
        request["max_completion_tokens"] = request.pop("max_tokens")
    if turn.tools:
        request["tools"] = [{"type": "function", "function": tool} for tool in turn.tools]
    if turn.json_schema:
        schema = {"name": "reply", "strict": True, "schema": turn.json_schema}
        request["response_format"] = {"type": "json_schema", "json_schema": schema}
    return request


def error_in(data: Json) -> object:
    choice = (data.get("choices") or [{}])[0]
    return choice.get("error") or (
        "the provider failed mid-reply" if choice.get("finish_reason") in ("error", "abort") else None
    )


def read_message(message: Json, turn: Turn) -> tuple[str, list[Json]]:
    reasoning = text_of(message.get("reasoning") or message.get("reasoning_content"))
    content = text_of(message.get("content")) or text_of(message.get("refusal"))
    return with_thinking(content, reasoning), tool_calls(message.get("tool_calls"), turn)


def read(data: Json, turn: Turn) -> Json:
    choice, usage = data["choices"][0], data.get("usage")
    message = choice["message"]
    content, calls = read_message(message, turn)
    if not (content or calls or "content" in message or choice.get("finish_reason") in _FINISH):
        raise ValueError("no message")
    reasoning = {
        key: message[key] for key in ("reasoning", "reasoning_content", "reasoning_details") if message.get(key)
    }
    return reply(
        content,
        calls,
        "refused" if message.get("refusal") else _FINISH.get(choice.get("finish_reason"), "stop"),
        input_tokens=count(usage, "prompt_tokens"),
        output_tokens=count(usage, "completion_tokens"),
        cached_tokens=count(usage, "prompt_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        replay={"content": text_of(message.get("content")), **reasoning} if calls and reasoning else None,
    )
