"""Asking any kind of model, through the cache."""

from typing import Any

from qakit.engine.calls import Json
from qakit.models.backend import AnyModel, as_backend, name_of

__all__ = ["AnyModel", "as_model", "ask", "describe", "name_of", "unpriced"]


def as_model(model: object) -> AnyModel:
    return as_backend(model).model


def describe(model: AnyModel) -> Json:
    return as_backend(model).describe()


def unpriced(*models: AnyModel) -> list[str]:
    return [backend.name for backend in map(as_backend, models) if not backend.is_priced]


async def ask(model: AnyModel, *args: Any, **kwargs: Any) -> Json:
    return await as_backend(model).ask(*args, **kwargs)
