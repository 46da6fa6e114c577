"""The Chat Completions wire, as vLLM, llama.cpp, Ollama and OpenRouter speak it."""

from qakit.engine.calls import Json
from qakit.messages import read_message, text_of, to_wire
from qakit.models.credentials import is_openai
from qakit.models.model import Model
from qakit.models.turn import Turn, count, reply

PATH = "/chat/completions"
_EARLY_FINISH = {"length": "max_tokens", "content_filter": "refused"}
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details")


def body(model: Model, turn: Turn) -> Json:
    request = {"model": model.name, "messages": [to_wire(message) for message in turn.messages], **model.params}
    if "max_tokens" in request and is_openai(model.base_url):
        request["max_completion_tokens"] = request.pop("max_tokens")
    if turn.tools:
        request["tools"] = [{"type": "function", "function": tool} for tool in turn.tools]
    if turn.json_schema:
        schema = {"name": "reply", "strict": True, "schema": turn.json_schema}
        request["response_format"] = {"type": "json_schema", "json_schema": schema}
    return request


def error_in(data: Json) -> object:
    """Find a failure that is reported inside a reply."""
    choice = (data.get("choices") or [{}])[0]
    if choice.get("error"):
        return choice["error"]
    if choice.get("finish_reason") in ("error", "abort"):
        return "the provider failed mid-reply"
    return None


def read(data: Json, turn: Turn) -> Json:
    choice = data["choices"][0]
    message = choice["message"]
    content, calls = read_message(message, turn.messages)
    finish = _EARLY_FINISH.get(choice.get("finish_reason"), "stop")
    if finish == "stop" and not content and not calls and "content" not in message:
        raise ValueError("no message")
    usage = data.get("usage")
    return reply(
        content,
        calls,
        "refused" if message.get("refusal") else finish,
        input_tokens=count(usage, "prompt_tokens"),
        output_tokens=count(usage, "completion_tokens"),
        cached_tokens=count(usage, "prompt_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        replay=_replay(message) if calls else None,
    )


def _replay(message: Json) -> Json | None:
    """Servers want the reasoning behind a tool call back on the next turn, in the field that it came in."""
    reasoning = {field: message[field] for field in _REASONING_FIELDS if message.get(field)}
    if not reasoning:
        return None
    return {"content": text_of(message.get("content")), **reasoning}
