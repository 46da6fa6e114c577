"""Chat messages: reading other tools' forms, and writing them for a server, a trainer or a judge.

qakit's own form is that of the `messages` column (`schema.MESSAGE`).
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from qakit.errors import QakitError
from qakit.replies import THINK_CLOSE, THINK_OPEN
from qakit.schema import MESSAGE
from qakit.text import digest, shorten

Json = dict[str, Any]

ROW = "_row"


def message(role: str, content: pl.Expr) -> pl.Expr:
    """Make a message in each row of a frame."""
    return pl.struct(role=pl.lit(role), content=content).cast(MESSAGE, strict=False)


def flat_messages(transcripts: pl.Series) -> pl.DataFrame:
    """Return a row for each message of a `messages` column, with its transcript's position as ROW."""
    return transcripts.to_frame("message").with_row_index(ROW).explode("message").drop_nulls().unnest("message")


def text_of(content: Any) -> str:
    """Read content that is a string, null, or a list of parts."""
    if isinstance(content, list):
        parts = (part for part in content if not _is_thinking(part))
        return "".join(text_of(part.get("text") if isinstance(part, dict) else part) for part in parts)
    return "" if content is None else str(content)


def _is_thinking(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("thinking", "reasoning")


def with_thinking(content: str, reasoning: str) -> str:
    """Put reasoning that came in a separate field back in front, inside the reply's one pair of tags."""
    if not reasoning.strip():
        return content
    if content.lstrip().startswith(THINK_OPEN):
        return f"{THINK_OPEN}{reasoning}\n{content.lstrip().removeprefix(THINK_OPEN)}"
    return f"{THINK_OPEN}{reasoning}{THINK_CLOSE}{content}"


def read_message(raw: Mapping[str, Any], earlier: Sequence[Json] = ()) -> tuple[str, list[Json]]:
    """Return the text and the tool calls of a model's reply to the messages `earlier`."""
    return _content(raw), tool_calls(raw.get("tool_calls"), earlier)


def tool_calls(raw: Any, earlier: Sequence[Json] = ()) -> list[Json]:
    """Read a reply's tool calls. Missing and repeated ids are replaced, the same way every time."""
    if not raw:
        return []
    taken = {call["id"] for each in earlier for call in each.get("tool_calls") or ()}
    calls = [_tool_call(each) for each in raw]
    for number, call in enumerate(calls):
        if not isinstance(call["id"], str) or not call["id"] or call["id"] in taken:
            call["id"] = _new_id(len(earlier), number)
        taken.add(call["id"])
    return calls


def read_messages(raw: Any, role: str = "user") -> list[Json]:
    """Return a conversation that another tool recorded, in the form of the `messages` column.

    `role` is that of a bare text, and of a message that names none. Recorded ids stay, since results refer to them.
    """
    messages: list[Json] = []
    tool_names: dict[Any, str] = {}
    for each in _as_list(raw):
        calls = [_tool_call(call) for call in each.get("tool_calls") or ()]
        for number, call in enumerate(calls):
            call["id"] = call["id"] or _new_id(len(messages), number)
            tool_names[call["id"]] = call["name"]
        answers = each.get("tool_call_id")
        messages.append(
            {
                "role": each.get("role") or role,
                "content": _tool_error(each) or _content(each),
                "tool_calls": calls or None,
                "tool_call_id": answers,
                "name": each.get("name") or tool_names.get(answers),
            }
        )
    return messages


def _as_list(raw: Any) -> Sequence[Mapping[str, Any]]:
    if raw is None:
        return []
    if isinstance(raw, str):
        return [{"content": raw}]
    if isinstance(raw, list | tuple) and all(isinstance(each, Mapping) for each in raw):
        return raw
    raise QakitError(f"A prompt or completion must be text or a list of messages, not a {type(raw).__name__}.")


def _content(raw: Mapping[str, Any]) -> str:
    content = raw.get("content")
    reasoning = text_of(raw.get("reasoning") or raw.get("reasoning_content") or raw.get("thinking"))
    if not reasoning and isinstance(content, list):
        reasoning = "".join(_reasoning_in(part) for part in content if isinstance(part, dict))
    return with_thinking(text_of(content) or text_of(raw.get("refusal")), reasoning)


def _reasoning_in(part: Json) -> str:
    """Return the reasoning in a content part, where Inspect and some providers keep it; if redacted, its summary."""
    if part.get("redacted"):
        return text_of(part.get("summary"))
    own_text = part.get("text") if _is_thinking(part) else None
    return text_of(part.get("reasoning") or part.get("thinking") or own_text)


def _tool_error(raw: Mapping[str, Any]) -> str | None:
    """Return the tool error that Inspect keeps beside the content. The model saw it in place of the content."""
    error = raw.get("error")
    if not error:
        return None
    if isinstance(error, Mapping):
        error = error.get("message") or error
    return f"Error: {shorten(str(error))}"


def _tool_call(raw: Any) -> Json:
    """Read a call that is nested (OpenAI), flat, JSON text (verifiers), or has its name in `function` (Inspect)."""
    call = json.loads(raw) if isinstance(raw, str) else raw
    function = call.get("function")
    if function and isinstance(function, Mapping):
        name = function.get("name")
        arguments = function.get("arguments")
    else:
        name = call.get("name") or function
        arguments = call.get("arguments")
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments or {}, ensure_ascii=False)
    return {"id": call.get("call_id", call.get("id")), "name": str(name or ""), "arguments": arguments}


def _new_id(place: int, number: int) -> str:
    return digest([place, number], 9)  # nine letters or digits suit the strictest servers


def to_wire(message: Json) -> Json:
    """Return a message as a Chat Completions request holds it. `replay` is what its server wants back."""
    wire = {"role": message["role"], "content": message["content"], **(message.get("replay") or {})}
    if message.get("tool_calls"):
        wire["tool_calls"] = [_nested(call, _valid_json(call["arguments"])) for call in message["tool_calls"]]
    if message.get("tool_call_id"):
        wire["tool_call_id"] = message["tool_call_id"]
    return wire


def to_chat(messages: Sequence[Json]) -> list[Json]:
    """Return a transcript in the OpenAI chat form, for training. Arguments stay the text that the model wrote."""
    chat = []
    for each in messages:
        calls = [_nested(call, call["arguments"]) for call in each.get("tool_calls") or ()]
        fields = {**each, "content": each["content"] or "", "tool_calls": calls or None}
        chat.append({key: value for key, value in fields.items() if value is not None})
    return chat


def _nested(call: Json, arguments: str) -> Json:
    return {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": arguments}}


def _valid_json(arguments: str) -> str:
    """Replace invalid arguments: servers parse the history, and would refuse every later turn over one bad call."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def to_plain_turn(message: Json) -> Json:
    """Write tool calls and results as plain turns, since small models' chat templates drop them."""
    if message["role"] == "tool":
        return {"role": "user", "content": f"Result of {message.get('name') or 'the tool'}:\n{message['content']}"}
    calls = message.get("tool_calls") or ()
    written = [f'{{"tool": "{call["name"]}", "arguments": {call["arguments"]}}}' for call in calls]
    return {"role": message["role"], "content": message["content"] + "\n".join(written)}


def turns_as_text(messages: Sequence[Json]) -> str:
    return "\n\n".join(map(_as_paragraph, messages))


def _as_paragraph(message: Json) -> str:
    lines = [f"[{message['role']}]"]
    if content := message["content"]:
        lines.append(content)
    lines += [f"{call['name']}({call['arguments']})" for call in message["tool_calls"] or ()]
    return "\n".join(lines)
