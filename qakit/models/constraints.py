"""Constrained decoding, which gives a small model the tool calls and the format that it cannot keep by itself."""

import json
import re

from qakit.engine.calls import Json
from qakit.models.turn import Turn

_STRING_BOUNDS = {"minLength": 1, "maxLength": 200}
_COMPACT = {"x-guidance": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}}
_URL_LINE = re.compile(r"^URL: (.+)$", re.MULTILINE)  # as web_search lists its results


def grammar(turn: Turn) -> Json:
    """Return mistralrs's arguments that hold a reply to the form this turn asks for."""
    if calls := _call_schemas(turn):
        definitions: Json = {}
        for tool in turn.tools:
            definitions |= tool["parameters"].get("$defs", {})
        return _json_grammar({"anyOf": calls, "$defs": definitions})
    if turn.json_schema:
        return _json_grammar(_strict(turn.json_schema))
    if turn.pattern:
        return {"grammar_type": "regex", "grammar": turn.pattern}
    return {}


def _json_grammar(schema: Json) -> Json:
    return {"grammar_type": "json_schema", "grammar": json.dumps(schema | _COMPACT)}


def _strict(schema: Json) -> Json:
    """Bound an object's strings, since a small model may never close one."""
    properties = {}
    for name, part in schema["properties"].items():
        is_free_text = part.get("type") == "string" and "enum" not in part
        properties[name] = _STRING_BOUNDS | part if is_free_text else part
    return {**schema, "properties": properties, "additionalProperties": False}


def _call_schemas(turn: Turn) -> list[Json]:
    """Return a schema for each tool call that makes sense now."""
    results = [message["content"] for message in turn.messages if message["role"] == "tool"]
    seen_urls = list(dict.fromkeys(url for result in results for url in _URL_LINE.findall(result)))
    helpers = [tool for tool in turn.tools if tool["name"] not in turn.submit]
    schemas = []
    for tool in _usable_tools(turn, helpers, has_results=bool(results)):
        arguments = tool["parameters"]
        if tool["name"] == "fetch_url" and len(helpers) > 1:  # unaided, it invents addresses
            if not seen_urls:
                continue
            arguments = {**arguments, "properties": {**arguments["properties"], "url": {"enum": seen_urls}}}
        properties = {"tool": {"const": tool["name"]}, "arguments": _strict(arguments)}
        schemas.append(_strict({"type": "object", "required": list(properties), "properties": properties}))
    return schemas


def _usable_tools(turn: Turn, helpers: list[Json], has_results: bool) -> list[Json]:
    if turn.last:
        return [tool for tool in turn.tools if tool["name"] in turn.submit]
    if helpers and not has_results:  # unaided, it answers at once
        return helpers
    if turn.submit:
        return list(turn.tools)
    return []  # the answer is text, and a grammar is JSON or a pattern, never both
