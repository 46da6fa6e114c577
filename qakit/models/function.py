"""A user's Python function as a model."""

from collections.abc import Callable
from typing import Any

from qakit.engine.calls import Calls, Json, Request
from qakit.engine.failures import RowFailed
from qakit.errors import QakitError
from qakit.messages import to_wire
from qakit.models import chat
from qakit.models.base import Backend
from qakit.models.turn import Turn
from qakit.text import explain, redact, shorten


class PythonFunction(Backend):
    """The back end for a function of the messages. It is free, and never cached, since its code may change."""

    model: Callable[[list[Json]], Any]
    is_cached = False

    def __init__(self, function: Callable[[list[Json]], Any], name: str) -> None:
        self.model = function
        self.name = name

    def describe(self) -> Json:
        return {"model": self.name, "api": "python"}

    def request(self, turn: Turn, calls: Calls, kind: str, number: int) -> Request:
        return Request(kind, self.name, service=self.name, identity=None, send=lambda: self._call(turn, calls))

    async def _call(self, turn: Turn, calls: Calls) -> Json:
        try:
            returned = await calls.python(self.model, [to_wire(message) for message in turn.messages])
        except QakitError:
            raise
        except Exception as error:
            raise RowFailed(f"{self.name} raised {explain(error)}") from None
        if hasattr(returned, "model_dump"):  # an SDK's object
            returned = returned.model_dump()
        try:
            completion = _as_completion(returned)
            reply = chat.read(completion, turn)
        except (AttributeError, LookupError, TypeError, ValueError):
            shown = shorten(redact(repr(returned)), 80)
            raise RowFailed(f"{self.name} returned {shown}. Return text, or an assistant message as a dict.") from None
        if reply["finish"] == "fault":
            raise RowFailed(f"{self.name} returned a reply that ended with {chat.reason(completion)!r}.")
        if reply["finish"] in ("max_tokens", "refused"):
            return reply
        return {**reply, "finish": "stop"}  # a function need give no reason


def _as_completion(returned: Any) -> Json:
    """Wrap text, a message, a choice or a whole chat completion as a completion with one choice."""
    if isinstance(returned, str):
        returned = {"content": returned}
    choice = returned.get("choices", [returned])[0]
    if "message" not in choice:
        choice = {"message": choice}
    return {"choices": [choice]}
