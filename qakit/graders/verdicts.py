"""Reading a judge's reply, strictly: what cannot be read for certain is not a verdict."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from qakit.graders.structured import read_object, visible_text
from qakit.replies import after_opening_thinking
from qakit.text import clean, fold

_TAG = r"<(answer|verdict)>(?P<choice>[^<>]*)</\1>"  # "<verdict>correct</verdict>"
_HEADING = r"(?:final )?(?:verdict|grade|judge?ment)[*_ ]*:"  # "Final verdict**:" in "**Final verdict**: correct"
_JSON_VERDICT = r'"verdict"\s*:\s*"?(?P<choice>[^"}\n]*?)\s*(?:"|,\s*"|\})'  # not one that is escaped inside a string
_JSON_STRING = re.compile(r'(?<=":)\s*"(?:\\.|[^"\\])*+"', re.S)


class Vote(NamedTuple):
    choice: str
    reasoning: str


def read_verdict(reply: str, choices: Sequence[str]) -> Vote | None:
    """Return the choice that a reply makes, in a JSON object, a closing tag or its last line; and its reasoning.

    A reply that states two choices has made none, since either may be quoted from the answer.
    """
    found = read_object(reply)
    if found is not None:
        choice = _as_choice(found.get("verdict"), choices)
        reasoning = str(found.get("reasoning") or "")
    else:
        reasoning = visible_text(reply)
        choice = _as_choice(_stated_in_prose(reasoning), choices)
    if choice is None or {_as_choice(each, choices) for each in _all_stated(reply)} - {choice, None}:
        return None
    return Vote(choice, clean(reasoning))


def _stated_in_prose(text: str) -> str | None:
    if tag := re.search(rf"{_TAG}\s*\Z", text, re.I):
        return tag["choice"]
    is_broken_json = text.startswith(("{", "```json"))
    if not text or is_broken_json:
        return None
    return re.sub(f"^{_HEADING}", "", _undecorated(text.splitlines()[-1]))


def _all_stated(reply: str) -> list[str]:
    """List the verdicts anywhere in a reply, but for its thinking and the strings of its JSON."""
    body = after_opening_thinking(reply)
    text = body if body.lstrip().startswith(("{", "```")) else visible_text(reply)
    prose = _JSON_STRING.sub("", text)
    searches = [(_JSON_VERDICT, text), (_TAG, prose), (rf"^[#*_ ]*{_HEADING}(?P<choice>.*)", prose)]
    return [found["choice"] for pattern, where in searches for found in re.finditer(pattern, where, re.I | re.M)]


def _as_choice(stated: object, choices: Sequence[str]) -> str | None:
    """Return the one choice that a value is: as written, or else without markup. `4` and `false` need no quotes."""
    if isinstance(stated, int | float):
        stated = json.dumps(stated)
    if not isinstance(stated, str):
        return None
    for normalise in (fold, _undecorated):
        matching = [choice for choice in choices if normalise(choice) == normalise(stated)]
        if len(matching) == 1:
            return matching[0]
    return None


def _undecorated(text: str) -> str:
    """Take off markup, a full stop and the ".0" of "4.0". The point of ".4" and the sign of "C#" stay."""
    return re.sub(r"(?<=\d)\.0+$", "", fold(text).lstrip(" *_`\"'#").rstrip(" *_`\"'."))
