"""Constrained decoding, which gives a small model the tool calls and the format that it cannot keep by itself."""

import json
import re

from qakit.engine.calls import Json
from qakit.models.turn import Turn

_LONGEST_STRING = 200
_COMPACT = {"x-guidance": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}}


def _strict(schema: Json) -> Json:
    """Bound an object's strings, since a small model may never close one."""
    bounds = {"minLength": 1, "maxLength": _LONGEST_STRING}
    properties = {
        name: bounds | part if part.get("type") == "string" and "enum" not in part else part
        for name, part in schema["properties"].items()
    }
    return {**schema, "properties": properties, "additionalProperties": False}


def _calls(turn: Turn) -> list[Json]:
    """Give a schema for each tool call that makes sense now."""
    results = [message["content"] for message in turn.messages if message["role"] == "tool"]
    urls = list(dict.fromkeys(url for result in results for url in re.findall(r"^URL: (.+)$", result, re.M)))
    helpers = [tool for tool in turn.tools if tool["name"] not in turn.submit]
    # Unaided, it answers at once and invents addresses. So the first turn is for the other tools; and where the answer
    # is text, only the first, because a grammar is JSON or a pattern and never both.
    if helpers and not results and not turn.last:
        usable = helpers
    else:
        usable = [tool for tool in turn.tools if tool["name"] in turn.submit or (turn.submit and not turn.last)]
    calls = []
    for tool in usable:
        arguments = tool["parameters"]
        if tool["name"] == "fetch_url" and len(helpers) > 1:
            if not urls:
                continue
            arguments = {**arguments, "properties": {**arguments["properties"], "url": {"enum": urls}}}
        properties = {"tool": {"const": tool["name"]}, "arguments": _strict(arguments)}
        calls.append(_strict({"type": "object", "required": list(properties), "properties": properties}))
    return calls


def grammar(turn: Turn) -> Json:
    """Give mistralrs's arguments that hold a reply to the form this turn asks for."""
    schema = turn.json_schema and _strict(turn.json_schema)
    if calls := _calls(turn):
        shared = {name: part for tool in turn.tools for name, part in tool["parameters"].get("$defs", {}).items()}
        schema = {"anyOf": calls, "$defs": shared}
    if schema:
        return {"grammar_type": "json_schema", "grammar": json.dumps(schema | _COMPACT)}
    return {"grammar_type": "regex", "grammar": turn.pattern} if turn.pattern else {}
