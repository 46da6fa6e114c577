"""Asking a judge for a JSON object, and reading that object by its schema."""

import json
import re
import sys
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from qakit.engine.calls import Calls, Json, RowUsage
from qakit.engine.failures import Kind, RowFailed
from qakit.models.backend import Backend
from qakit.models.turn import Turn
from qakit.replies import after_opening_thinking, after_thinking
from qakit.text import INVISIBLE, clean, fold, shorten

TEXT: Json = {"type": "string"}

_OPTIONAL = ("reasoning", "quote")  # a verdict stands without them
_WITHOUT_INVISIBLE = dict.fromkeys(map(ord, INVISIBLE))
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_STARTS = 50  # each costs a pass over the reply
# A backslash, with its JSON escape unless it starts a LaTeX command: \nThe and \u00b5, but not \nu or \upmu
_BACKSLASH = re.compile(
    r"""
    \\ (?! (?: n(?:u|eq|e(?=[ ][^=])|eg|abla|ot|otin|mid|[lg]eq) | t(?:imes|heta|au|anh?|o|op|frac|ilde|herefore) )
           (?![a-z]) | text | triangle | [bfr][a-z] )
       (?P<escape> ["\\/bfnrt] | u[0-9a-fA-F]{4} )
    | \\
    """,
    re.VERBOSE,
)
_WHY_UNREADABLE = {"max_tokens": "ran out of tokens", "refused": "was a refusal"}


def object_schema(**properties: Json) -> Json:
    """Return the JSON schema of an object with exactly these properties, as servers' strict mode requires."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def choice_schema(choices: Sequence[str]) -> Json:
    return {"type": "string", "enum": list(choices)}


async def ask_for_object(
    backend: Backend,
    *,
    system: str,
    prompt: str,
    schema: Json,
    calls: Calls,
    usage: RowUsage,
    read: Callable[[str], Json | None] | None = None,
    number: int = 0,
    who: str = "judge",
) -> Json:
    """Ask for a reply by `schema`, and return its fields, or what `read` makes of its text.

    A server may ignore the schema, so `system` must describe the form. A reply that does not fit, or for which `read`
    returns None, is not cached and is retried once; the second raises RowFailed. `number` keeps equal requests, such
    as votes, apart in the cache.
    """
    turn = Turn([{"role": "system", "content": system}, {"role": "user", "content": prompt}], json_schema=schema)

    def read_finished(reply: Json) -> Json | None:
        if reply["finish"] != "stop":
            return None
        return read(reply["content"]) if read else by_schema(read_object(reply["content"]), schema)

    def is_readable(reply: Json) -> bool:
        return read_finished(reply) is not None

    for _ in range(2):
        try:
            reply = await backend.ask(turn, calls, usage, kind="judge", number=number, keep=is_readable)
        except RowFailed as failure:
            if failure.kind is not Kind.TOO_LONG:
                raise
            advice = f"The text is too long for the {who}, and is not cut. Use one with a longer context window."
            raise RowFailed(f"{advice} {failure}", failure.kind) from None
        result = read_finished(reply)
        if result is not None:
            return result
    why = _WHY_UNREADABLE.get(reply["finish"], "was unreadable")
    raise RowFailed(f"The {who}'s reply {why}, twice: {shorten(reply['content'], 200)!r}")


def by_schema(value: Any, schema: Json) -> Any:
    """Return a JSON value as its schema's type, or None if any part of it has another: "3" and true are no numbers."""
    if "enum" in schema:
        return as_choice(value, schema["enum"])
    match schema["type"], value:
        case "object", dict():
            fields = {name: by_schema(value.get(name), kind) for name, kind in schema["properties"].items()}
            fields |= {name: fields[name] or "" for name in _OPTIONAL if name in fields}
            return None if None in fields.values() else fields
        case "array", list():
            items = [by_schema(item, schema["items"]) for item in value]
            return None if None in items else items
        case "string", str():
            return clean(value)
        case kind, bool():
            return value if kind == "boolean" else None
        case "integer", int() | float() if abs(value) < 2**63 and value == int(value):
            return int(value)
        case "number", int() | float() if abs(value) <= sys.float_info.max:  # not NaN or infinite
            return float(value)
    return None


def as_choice(stated: object, choices: Sequence[str]) -> str | None:
    """Return the one choice that a value is: as written, or else without markup. `4` and `false` need no quotes."""
    if isinstance(stated, int | float):
        stated = json.dumps(stated)
    if not isinstance(stated, str):
        return None
    for normalise in (fold, undecorated):
        matching = [choice for choice in choices if normalise(choice) == normalise(stated)]
        if len(matching) == 1:
            return matching[0]
    return None


def undecorated(text: str) -> str:
    """Take off markup, a full stop and the ".0" of "4.0". The point of ".4" and the sign of "C#" stay."""
    return re.sub(r"(?<=\d)\.0+$", "", fold(text).lstrip(" *_`\"'#").rstrip(" *_`\"'."))


def visible_text(reply: str) -> str:
    """Return a reply without its thinking and without invisible characters."""
    return after_thinking(reply).translate(_WITHOUT_INVISIBLE).strip()


def read_object(reply: str) -> Json | None:
    """Return the JSON object that ends a reply, with its keys in lower case."""
    # A well-formed reply may quote think tags inside its strings.
    body = after_opening_thinking(reply)
    if body.lstrip().startswith("{") and (whole := _closing_object(body)):
        return whole
    return _closing_object(visible_text(reply))


def _closing_object(text: str) -> Json | None:
    """Find the JSON object that ends the text. One with more prose after it may be quoted from the answer."""
    text = _with_latex_escaped(text.rstrip("` \n"))
    if not text.endswith("}"):
        return None
    for start in islice(_OBJECT_START.finditer(text), _MOST_STARTS):
        try:
            found = json.loads(text[start.start() :], strict=False)
        except (ValueError, RecursionError):
            continue
        return {key.lower(): value for key, value in found.items()}
    return None


def _with_latex_escaped(text: str) -> str:
    r"""Double the backslash in `\sqrt`, since judges write LaTeX in their reasoning without escaping it."""
    return _BACKSLASH.sub(lambda found: found[0] if found["escape"] else "\\\\", text)
