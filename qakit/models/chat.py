"""The Chat Completions API, as vLLM, llama.cpp, Ollama and OpenRouter implement it."""

from collections.abc import Collection

from qakit.engine.calls import Json
from qakit.messages import read_message, text_of, to_wire
from qakit.models.credentials import is_openai
from qakit.models.model import Model
from qakit.models.quirks import SENT_BACK, Meaning
from qakit.models.streams import join_completion
from qakit.models.turn import UNKNOWN, Turn, billing, count, finish_of, reply

PATH = "/chat/completions"
join_stream = join_completion
_CALL_FIELDS = "call_fields"  # in a `replay`: what goes back with each tool call, by its id


def body(model: Model, turn: Turn) -> Json:
    """Return the request body, from which the cache key is made."""
    request = {"model": model.name, "messages": [_with_replay(message) for message in turn.messages], **model.params}
    if "max_tokens" in request and is_openai(model.base_url):
        request["max_completion_tokens"] = request.pop("max_tokens")
    if turn.tools:
        request["tools"] = [{"type": "function", "function": tool} for tool in turn.tools]
    if turn.json_schema:
        schema = {"name": "reply", "strict": True, "schema": turn.json_schema}
        request["response_format"] = {"type": "json_schema", "json_schema": schema}
    return request


def _with_replay(message: Json) -> Json:
    wire = to_wire(message)
    if fields := wire.pop(_CALL_FIELDS, None):
        wire["tool_calls"] = [call | fields.get(call["id"], {}) for call in wire["tool_calls"]]
    return wire


def as_sent(request: Json, refused: Collection[Meaning]) -> tuple[Json, set[Meaning]]:
    """Fit a request to a server that has `refused` some things, and name those that it could still refuse."""
    refusable = set()
    if request.get("stream") and Meaning.NO_STREAM_OPTIONS not in refused:
        request = {"stream_options": {"include_usage": True}, **request}
        refusable.add(Meaning.NO_STREAM_OPTIONS)
    if Meaning.NO_USER_AFTER_TOOL in refused:
        request = {**request, "messages": _reminders_in_results(request["messages"])}
    else:
        refusable.add(Meaning.NO_USER_AFTER_TOOL)
    return request, refusable


def _reminders_in_results(messages: list[Json]) -> list[Json]:
    joined: list[Json] = []
    for message in messages:
        if message["role"] == "user" and joined and joined[-1]["role"] == "tool":
            joined[-1] = {**joined[-1], "content": f"{joined[-1]['content']}\n\n{message['content']}"}
        else:
            joined.append(message)
    return joined


def replay_as_text(text: str) -> Json:
    return {"content": text}


def error_in(data: Json) -> object:
    """Find a failure that is reported inside a reply, of this API or of the Responses API."""
    return data.get("error") or (data.get("choices") or [{}])[0].get("error")


def reason(data: Json) -> object:
    """Return the server's finish reason."""
    return data["choices"][0].get("finish_reason")


def read(data: Json, turn: Turn) -> Json:
    finish = finish_of(reason(data))
    message = data["choices"][0].get("message") or {}
    content, calls = read_message(message, turn.messages)
    is_empty = not content and not calls
    if is_empty and finish in ("stop", UNKNOWN) and "content" not in message:
        raise ValueError("no message")
    if is_empty and reason(data) == "tool_calls":  # the server has lost the call
        finish = UNKNOWN
    usage = data.get("usage")
    return reply(
        content,
        calls,
        "refused" if message.get("refusal") else finish,
        input_tokens=count(usage, "prompt_tokens"),
        output_tokens=count(usage, "completion_tokens") if is_empty and finish == "stop" else _output_tokens(usage),
        cached_tokens=count(usage, "prompt_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        replay=_replay(message, calls) if calls else None,
        **billing(data),
    )


def _output_tokens(usage: object) -> int | None:
    """Return the billed output tokens. Gemini bills for thinking, but counts it only in the total."""
    completion = count(usage, "completion_tokens")
    prompt = count(usage, "prompt_tokens")
    total = count(usage, "total_tokens")
    if prompt is None or total is None or total - prompt <= (completion or 0):
        return completion
    return total - prompt


def _replay(message: Json, calls: list[Json]) -> Json | None:
    """Return the reasoning behind a tool call, which servers require on the next turn in the field it came in."""
    replay = _sent_back(message)
    if message.get("reasoning_content") == "":  # DeepSeek needs the field, and some gateways drop an empty one
        replay["reasoning_content"] = " "
    pairs = zip(calls, message.get("tool_calls") or (), strict=False)
    if fields := {call["id"]: kept for call, raw in pairs if isinstance(raw, dict) and (kept := _sent_back(raw))}:
        replay[_CALL_FIELDS] = fields
    if not replay:
        return None
    return {"content": text_of(message.get("content")), **replay}


def _sent_back(holder: Json) -> Json:
    return {field: holder[field] for field in SENT_BACK if holder.get(field)}
