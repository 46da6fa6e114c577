"""What the rest of qakit knows of a model, whether it is hosted, embedded or a Python function."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

from qakit.engine.calls import Calls, Json, RowUsage, always
from qakit.errors import QakitError
from qakit.models.embedded import Embedded
from qakit.models.function import PythonFunction
from qakit.models.hosted import Hosted
from qakit.models.model import Model
from qakit.models.turn import Turn

AnyModel = Model | Callable[[list[Json]], Any]


class Backend(Protocol):
    """A model that can be asked. It holds no live client, so it pickles."""

    name: str
    is_priced: bool  # False if a budget could not be kept
    is_cached: bool  # False if every reply is made anew
    max_concurrency: int | None

    @property
    def model(self) -> AnyModel:
        """The `Model` or the function that it was made from."""

    def describe(self) -> Json:
        """Give the settings that decide the replies, without secrets."""

    def require_key(self, kind: str) -> None:
        """Raise now if a call would fail for want of a key. `kind` is "model" or "judge"."""

    def with_key(self, key: str | None) -> "Backend":
        """Give a back end that uses this key, if there is one and it has a use for it."""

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
        """Give one reply, which is cached if `keep` accepts it.

        `number`, the sample or the vote, keeps equal requests apart in the cache.
        """


def as_backend(model: object) -> Backend:
    """Resolve a name, a `Model` or a function of the messages. A back end stays as it is."""
    if isinstance(model, Hosted | Embedded | PythonFunction):
        return model
    if isinstance(model, str):
        model = Model(model)
    if isinstance(model, Model):
        if model.base_url is None:
            return Embedded(model, model._price)
        return Hosted(model, model._price, model._credentials)
    if callable(model):
        return PythonFunction(model, name_of(model))
    raise QakitError(f"A model is a name, a Model or a function of the messages, not a {type(model).__name__}.")


def name_of(thing: Any) -> str:
    """Name a model, or a user's function or object."""
    if isinstance(thing, functools.partial):
        return name_of(thing.func)
    if isinstance(thing, Model):
        return thing.name
    return getattr(thing, "__name__", type(thing).__name__)


def unpriced(*backends: Backend) -> list[str]:
    """Name the back ends whose price is unknown."""
    return [backend.name for backend in backends if not backend.is_priced]
