"""Asking a judge for a JSON object, and finding that object in its reply."""

import json
import re
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from qakit.engine.calls import Calls, Json, RowUsage
from qakit.engine.failures import RowFailed
from qakit.models.backend import Backend
from qakit.models.turn import Turn
from qakit.replies import after_opening_thinking, after_thinking
from qakit.text import INVISIBLE, shorten

T = TypeVar("T")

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


async def ask_for_object(
    backend: Backend,
    *,
    system: str,
    prompt: str,
    schema: Json,
    read: Callable[[str], T | None],
    calls: Calls,
    usage: RowUsage,
    number: int = 0,
    who: str = "judge",
) -> T:
    """Ask for a reply by `schema`, and return what `read` makes of its text.

    A server may ignore the schema, so `system` must describe the form, and `read` (see `read_object`) must check it
    and return None otherwise. An unreadable reply is not cached and is retried once; the second raises RowFailed.
    `number` keeps equal requests, such as votes, apart in the cache.
    """
    turn = Turn([{"role": "system", "content": system}, {"role": "user", "content": prompt}], json_schema=schema)

    def read_finished(reply: Json) -> T | None:
        return read(reply["content"]) if reply["finish"] == "stop" else None

    def is_readable(reply: Json) -> bool:
        return read_finished(reply) is not None

    for _ in range(2):
        reply = await backend.ask(turn, calls, usage, kind="judge", number=number, keep=is_readable)
        result = read_finished(reply)
        if result is not None:
            return result
    why = _WHY_UNREADABLE.get(reply["finish"], "was unreadable")
    raise RowFailed(f"The {who}'s reply {why}, twice: {shorten(reply['content'], 200)!r}")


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
