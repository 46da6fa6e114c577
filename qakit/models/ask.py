"""Asking any kind of model, through the cache."""

import functools
from collections.abc import Callable
from typing import Any

from qakit.engine.calls import Calls, Json, Request, RowUsage
from qakit.engine.retry import RowFailed
from qakit.errors import QakitError
from qakit.models import chat, embedded, hosted
from qakit.models.model import Model
from qakit.models.turn import Turn
from qakit.text import explain, shorten

AnyModel = Model | Callable[[list[Json]], Any]


def as_model(model: object) -> AnyModel:
    if isinstance(model, str):
        return Model(model)
    if isinstance(model, Model) or callable(model):
        return model
    raise QakitError(f"A model is a name, a Model or a function of the messages, not a {type(model).__name__}.")


def name_of(thing: Any) -> str:
    """Name a model, or a user's function or object."""
    if isinstance(thing, functools.partial):
        return name_of(thing.func)
    return thing.name if isinstance(thing, Model) else getattr(thing, "__name__", type(thing).__name__)


def describe(model: AnyModel) -> Json:
    if not isinstance(model, Model):
        return {"model": name_of(model), "api": "python"}
    return model._describe() | ({"params": embedded.SAMPLING | model.params} if model._embedded else {})


def unpriced(*models: AnyModel) -> list[str]:
    return [model.name for model in models if isinstance(model, Model) and model._price is None]


async def ask(
    model: AnyModel,
    turn: Turn,
    calls: Calls,
    usage: RowUsage,
    *,
    kind: str,
    number: int,
    keep: Callable[[Json], bool] = lambda reply: True,
) -> Json:
    """Give one reply. `number`, the sample or the vote, keeps equal requests apart in the cache."""
    if not isinstance(model, Model):
        name = name_of(model)
        return await calls.get(Request(kind, name, name, None, lambda: _call(model, turn, calls)), usage)
    if model._embedded:
        body = embedded.body(model, turn)
        where, send = embedded.identity(model), functools.partial(embedded.send, model, turn, body, number, calls)
    else:
        body = hosted.wire_of(model).body(model, turn)
        where = [model.base_url, model.api, model.revision, *model._routing()]
        send = functools.partial(hosted.send, model, turn, body, calls, kind)
    service = f"{model.name} at {model.base_url}" if model.base_url else model.name
    cost = model._price.of if model._price else lambda reply: None
    return await calls.get(Request(kind, model.name, service, [where, body, number], send, cost, keep), usage)


async def _call(function: Callable[[list[Json]], Any], turn: Turn, calls: Calls) -> Json:
    try:
        said = await calls.python(function, [chat.to_wire(message) for message in turn.messages])
    except QakitError:
        raise
    except Exception as error:
        raise RowFailed(f"{name_of(function)} raised {explain(error)}") from None
    if hasattr(said, "model_dump"):
        said = said.model_dump()
    try:
        choice = {"message": {"content": said}} if isinstance(said, str) else said.get("choices", [said])[0]
        return chat.read({"choices": [choice if "message" in choice else {"message": choice}]}, turn)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise RowFailed(
            f"{name_of(function)} returned {shorten(repr(said), 80)}. Return text, or an assistant message as a dict."
        ) from None
