"""Reading a judge's reply, strictly: what cannot be read for certain is not a verdict."""

import json
import re
from collections.abc import Sequence
from typing import Any

from qakit.text import INVISIBLE, after_thinking, clean, fold

_VISIBLE = dict.fromkeys(map(ord, INVISIBLE))
_FINAL_TAG = re.compile(r"<(answer|verdict)>([^<>]*)</\1>\s*\Z", re.I)
_FINAL_LINE = re.compile(r"(?:(?:final )?(?:verdict|grade|judge?ment)[*_ ]*:)?(.*)")
_DECORATION = " *_`\"'.#"


def _closing_object(text: str) -> dict[str, Any] | None:
    """Find the JSON object that ends the text. One with more prose after it may be quoted from the answer."""
    text = text.rstrip("` \n")
    if text.endswith("}"):
        for opening in list(re.finditer(r'\{\s*"', text))[:50]:
            # Judges write LaTeX in their reasoning without escaping it.
            escaped = re.sub(r'\\(["\\/nu])?', lambda m: m[0] if m[1] else "\\\\", text[opening.start() :])
            for spelling in (text[opening.start() :], escaped):
                try:
                    return {key.lower(): value for key, value in json.loads(spelling, strict=False).items()}
                except (ValueError, RecursionError):
                    continue
    return None


def read_verdict(reply: str, choices: Sequence[str]) -> tuple[str, str] | None:
    """Give the choice that a reply makes, and its reasoning."""
    text = after_thinking(reply).translate(_VISIBLE).strip()
    # A well-formed reply may quote think tags inside its strings.
    rest = reply.partition("</think>")[2] if reply.lstrip().startswith("<think>") else reply
    whole = _closing_object(rest) if rest.lstrip().startswith("{") else None
    reasoning = text
    if (found := whole or _closing_object(text)) is not None:
        said, reasoning = found.get("verdict"), str(found.get("reasoning") or "")
    elif tag := _FINAL_TAG.search(text):
        said = tag[2]
    elif text and not text.startswith(("{", "```json")):
        line = _FINAL_LINE.fullmatch(fold(text.splitlines()[-1]).strip(_DECORATION))
        said = line and line[1]
    else:
        return None
    known = {fold(choice).strip(_DECORATION): choice for choice in choices}
    choice = known.get(fold(said).strip(_DECORATION)) if isinstance(said, str) else None
    return (choice, clean(reasoning)) if choice else None
