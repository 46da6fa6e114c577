"""What the rest of qakit knows of a model, whether it is hosted, embedded or a Python function."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from qakit.engine.calls import Calls, Json, Request, RowUsage, always
from qakit.models.model import Model
from qakit.models.turn import Turn

AnyModel = Model | Callable[[list[Json]], Any]


class Backend(ABC):
    """A model that can be asked. It holds no live client, so it pickles."""

    model: AnyModel  # what it was made from
    name: str
    is_priced = True  # False if a budget could not be kept
    is_cached = True  # False if every reply is made anew
    max_concurrency: int | None = None

    @abstractmethod
    def describe(self) -> Json:
        """Return the settings that decide the replies, without secrets."""

    @abstractmethod
    def request(self, turn: Turn, calls: Calls, kind: str, number: int) -> Request:
        """Return the request for one turn."""

    def require_key(self, kind: str) -> None:  # noqa: B027 (only a hosted model has a key)
        """Raise now if a call would fail for lack of an API key. `kind` is "model" or "judge"."""

    def with_key(self, key: str | None) -> "Backend":
        """Return a back end that uses this key in place of OPENAI_API_KEY, where that one may go."""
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
        """Return one reply, which is cached if `keep` accepts it.

        `number`, the sample or the vote, keeps equal requests apart in the cache.
        """
        return await calls.get(self.request(turn, calls, kind, number)._replace(keep=keep), usage)
