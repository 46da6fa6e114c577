"""Reading a judge's reply, strictly: what cannot be read for certain is not a verdict."""

import re

from qakit.engine.calls import Json
from qakit.graders.structured import as_choice, by_schema, read_object, undecorated, visible_text
from qakit.replies import after_opening_thinking

_TAG = r"<(answer|verdict)>(?P<choice>[^<>]*)</\1>"  # "<verdict>correct</verdict>"
_HEADING = r"(?:final )?(?:verdict|grade|judge?ment)[*_ ]*:"  # "Final verdict**:" in "**Final verdict**: correct"
_JSON_VERDICT = r'"verdict"\s*:\s*"?(?P<choice>[^"}\n]*?)\s*(?:"|,\s*"|\})'  # not one that is escaped inside a string
_JSON_STRING = re.compile(r'(?<=":)\s*"(?:\\.|[^"\\])*+"', re.S)


def read_verdict(reply: str, schema: Json) -> Json | None:
    """Return the fields of a reply. A choice may also be made in prose, in a closing tag or on the last line.

    A reply that states two verdicts has given none, since either may be quoted from the answer.
    """
    choices = schema["properties"]["verdict"].get("enum")
    found = read_object(reply)
    if found is None and choices:
        prose = visible_text(reply)
        found = {"reasoning": prose, "verdict": _stated_in_prose(prose)}
    fields: Json | None = by_schema(found, schema)
    if fields is None:
        return None
    if choices:
        stated = {fields["verdict"], *(as_choice(each, choices) for each in _all_stated(reply))} - {None}
    else:
        stated = set(map(undecorated, _all_stated(reply)))
    return fields if len(stated) <= 1 else None


def _stated_in_prose(text: str) -> str | None:
    if tag := re.search(rf"{_TAG}\s*\Z", text, re.I):
        return tag["choice"]
    is_broken_json = text.startswith(("{", "```json"))
    if not text or is_broken_json:
        return None
    return re.sub(f"^{_HEADING}", "", undecorated(text.splitlines()[-1]))


def _all_stated(reply: str) -> list[str]:
    """List the verdicts anywhere in a reply, but for its thinking and the strings of its JSON."""
    body = after_opening_thinking(reply)
    text = body if body.lstrip().startswith(("{", "```")) else visible_text(reply)
    prose = _JSON_STRING.sub("", text)
    searches = [(_JSON_VERDICT, text), (_TAG, prose), (rf"^[#*_ ]*{_HEADING}(?P<choice>.*)", prose)]
    return [found["choice"] for pattern, where in searches for found in re.finditer(pattern, where, re.I | re.M)]
