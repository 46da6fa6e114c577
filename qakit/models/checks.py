"""Whether a reply shows an outcome of the model's own. Only such a reply is scored and cached."""

import json
import re
from collections.abc import Callable
from typing import Any

from qakit.engine.calls import Json
from qakit.engine.failures import TryAgain
from qakit.models.provider_errors import quote
from qakit.models.turn import UNKNOWN, Turn
from qakit.replies import after_thinking, last_box, stated_answers

_END_OF_SENTENCE = re.compile(r"""[.!?。] [\s"')*$]* \Z""", re.VERBOSE)  # It is **Paris.**
_BARE_ANSWER_WORDS = 2


def checked(reply: Json, turn: Turn, reason: object) -> Json:
    """Return the reply as it is cached, or raise TryAgain. `reason` is the server's finish reason."""
    finish = reply["finish"]
    if finish == "fault":
        raise TryAgain(f"the provider failed mid-reply: {quote(reason, ())}", billed=reply)
    if finish == UNKNOWN and not _has_answer(reply, turn, reason):
        shown = quote(reason or "none", ())
        raise TryAgain(f"the reply ended without an answer, and its finish reason is: {shown}", billed=reply)
    # A filter may act before the first token, and thinking may use up the limit on a server that counts nothing.
    is_explained = finish == "refused" or (finish == "max_tokens" and reply["output_tokens"] is None)
    is_empty = not (reply["output_tokens"] or reply["tool_calls"] or reply["content"].strip())
    if is_empty and not is_explained:
        raise TryAgain("the reply is empty", billed=reply)
    return {**reply, "finish": "stop" if finish == UNKNOWN else finish}


def malformed(reply: Json, why: str, replay_as_text: Callable[[str], Any]) -> Json:
    """Return the reply of a model whose tool call the server could not read, with what the model is told.

    It goes back as text, since a made-up call would lack the provider's signature, and an empty turn is refused.
    """
    return {
        **reply,
        "tool_calls": [],
        "finish": "malformed",
        "mistake": f"Error: The server rejected your tool call ({why}). Try again.",
        "replay": replay_as_text(reply["content"].strip() or "(a malformed tool call)"),
    }


def _has_answer(reply: Json, turn: Turn, reason: object) -> bool:
    """Return whether a reply is complete, as opposed to possibly cut off."""
    if reply["tool_calls"]:
        return all(_is_json(call["arguments"]) for call in reply["tool_calls"])
    text = after_thinking(reply["content"]).strip()
    if not text or turn.read_answer is None:  # a judge's reply is checked by whoever asked for it
        return bool(text)
    if not turn.read_answer(reply["content"]):
        return False
    # Some environments take any text as the answer, even half a sentence.
    is_bare = len(text.split()) <= _BARE_ANSWER_WORDS
    # A server that names a reason of its own may have broken the working off between two sentences.
    ends_normally = not reason and _END_OF_SENTENCE.search(text[-20:])
    return bool(is_bare or last_box(text) or ends_normally or stated_answers(text))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
