"""Tool calls that a server left in a reply's text, because it did not know the model's way of writing them."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from qakit.messages import Json, tool_calls
from qakit.replies import after_thinking, stated_answers

# How the families of models open a call: Qwen and Hermes, Mistral, Llama (two ways), DeepSeek, Kimi.
_OPENING = re.compile(
    r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=|<｜tool▁call▁begin｜>|<\|tool_call_begin\|>"
)
_CLOSING = re.compile(r"</tool_call>|</function>|<｜tool▁call▁end｜>|<\|tool_call_end\|>")
# gpt-oss: "commentary to=functions.web_search json{...}"
_CHANNEL_CALL = re.compile(r"commentary to=(?:functions\.)?([\w-]{1,64})[^{\n]{0,60}+(?=\{)")
# The name before its arguments, as in `web_search>{`, `web_search[ARGS]{` or `functions.web_search:0`.
_NAME = re.compile(r"\s*+(?:function<｜tool▁sep｜>|functions\.)?([\w-]{1,64})")
_PARAMETER = re.compile(r"<parameter=([\w-]{1,64})>|<arg_key>([\w-]{1,64})</arg_key>\s*+<arg_value>")
_PARAMETER_END = re.compile(r"</parameter>|</arg_value>")
_DECODER = json.JSONDecoder(strict=False)


class TextCalls(NamedTuple):
    before: str  # the reply without its calls
    calls: list[Json]


def calls_in_text(reply: str, names: Collection[str], earlier: Sequence[Json] = ()) -> TextCalls | None:
    """Read the calls with which a reply ends. JSON with no markup is a call only if it names one of `names`.

    A call that cannot be read names no tool, so that the model is told. A reply that states an answer has none.
    """
    if "{" not in reply and "<" not in reply and "[" not in reply:  # every kind of call has one, and most prose none
        return None
    text = after_thinking(reply)
    if opening := _OPENING.search(text):
        before = text[: opening.start()]
        parts = [_CLOSING.split(part, maxsplit=1) for part in _OPENING.split(text)[1:]]
        prose = "\n".join([before, *(part[1] for part in parts if len(part) > 1)])
        is_quoted = before.endswith("`") or any(each.kind != "closing" for each in stated_answers(prose))
        calls = [] if is_quoted else [call for part in parts if part[0].strip() for call in _marked(part[0])]
        before = reply.rpartition(text[opening.start() :])[0]
    elif not text and (channel := _CHANNEL_CALL.search(reply)):
        before = reply[: channel.start()]
        calls = [{"name": channel[1], "arguments": _arguments(reply[channel.end() :])}]
    else:
        before = reply.removesuffix(text)
        bare = text.strip().removeprefix("```json").strip("`\n ")
        calls = [call for call in _from_json(bare) if call["name"] in names]
    return TextCalls(before, tool_calls(calls, earlier)) if calls else None


def _marked(body: str) -> list[Json]:
    if calls := _from_json(body.strip()):
        return calls
    name = _NAME.match(body)
    if not name:
        return [{"name": "unreadable_call", "arguments": body.strip()}]
    if _PARAMETER.search(body):
        pieces = _PARAMETER.split(body)[1:]
        named = zip(pieces[0::3], pieces[1::3], pieces[2::3], strict=True)
        values = {one or other: _PARAMETER_END.split(value)[0].strip("\n") for one, other, value in named}
        return [{"name": name[1], "arguments": values}]
    return [{"name": name[1], "arguments": _arguments(body)}]


def _arguments(body: str) -> str:
    """Return the braces as they were written, since the tool knows best how to repair them."""
    return body[body.find("{") : body.rfind("}") + 1] if "{" in body else "{}"


def _from_json(body: str) -> list[Json]:
    if not body.startswith(("{", "[")):
        return []
    try:
        value: Any = _DECODER.raw_decode(body)[0]
    except (ValueError, RecursionError):
        return []
    calls = []
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, dict) and isinstance(each.get("name"), str) and each.keys() & {"arguments", "parameters"}:
            calls.append({"name": each["name"], "arguments": each.get("arguments") or each.get("parameters")})
    return calls
