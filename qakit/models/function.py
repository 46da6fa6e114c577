"""A user's Python function as a model."""

from collections.abc import Callable
from typing import Any, Self

from qakit.engine.calls import Calls, Json, Request, RowUsage, always
from qakit.engine.failures import RowFailed
from qakit.errors import QakitError
from qakit.messages import to_wire
from qakit.models import chat
from qakit.models.turn import Turn
from qakit.text import explain, shorten


class PythonFunction:
    """The back end for a function of the messages. It is free, and never cached, since its code may change."""

    is_priced = True
    is_cached = False
    max_concurrency: int | None = None

    def __init__(self, function: Callable[[list[Json]], Any], name: str) -> None:
        self.model = function
        self.name = name

    def describe(self) -> Json:
        return {"model": self.name, "api": "python"}

    def require_key(self, kind: str) -> None:
        """It needs none."""

    def with_key(self, key: str | None) -> Self:
        return self

    async def ask(
        self,
        turn: Turn,
        calls: Calls,
        usage: RowUsage,
        *,
        kind: str,
        number: int,
        keep: Callable[[Json], bool] = always,
    ) -> Json:
        request = Request(kind, self.name, service=self.name, identity=None, send=lambda: self._call(turn, calls))
        return await calls.get(request, usage)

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
            shown = shorten(repr(returned), 80)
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
