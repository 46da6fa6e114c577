"""Reading a judge's reply, strictly: what cannot be read for certain is not a verdict."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from qakit.graders.structured import read_object, visible_text
from qakit.text import clean, fold

# "<verdict>correct</verdict>", at the very end
_FINAL_TAG = re.compile(r"<(answer|verdict)>(?P<choice>[^<>]*)</\1>\s*\Z", re.I)
# "final verdict**:" in "**Final verdict**: correct"
_VERDICT_HEADING = re.compile(r"^(?:final )?(?:verdict|grade|judge?ment)[*_ ]*:")
_DECORATION = " *_`\"'.#"


class Vote(NamedTuple):
    choice: str
    reasoning: str


def read_verdict(reply: str, choices: Sequence[str]) -> Vote | None:
    """Return the choice that a reply makes, in a JSON object, a closing tag or its last line; and its reasoning."""
    found = read_object(reply)
    if found is not None:
        stated = found.get("verdict")
        reasoning = str(found.get("reasoning") or "")
    else:
        reasoning = visible_text(reply)
        stated = _stated_in_prose(reasoning)
    if not isinstance(stated, str):
        return None
    by_normal_form = {_undecorated(choice): choice for choice in choices}
    choice = by_normal_form.get(_undecorated(stated))
    return Vote(choice, clean(reasoning)) if choice else None


def _stated_in_prose(text: str) -> str | None:
    if tag := _FINAL_TAG.search(text):
        return tag["choice"]
    is_broken_json = text.startswith(("{", "```json"))
    if not text or is_broken_json:
        return None
    return _VERDICT_HEADING.sub("", _undecorated(text.splitlines()[-1]))


def _undecorated(text: str) -> str:
    return fold(text).strip(_DECORATION)
