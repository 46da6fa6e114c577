"""Turning a `model=` argument into its back end."""

import functools
from typing import Any

from qakit.errors import QakitError
from qakit.models.base import AnyModel, Backend
from qakit.models.embedded import Embedded
from qakit.models.function import PythonFunction
from qakit.models.hosted import Hosted
from qakit.models.model import Model

__all__ = ["AnyModel", "Backend", "as_backend", "name_of", "unpriced"]


def as_backend(model: object) -> Backend:
    """Resolve a name, a `Model` or a function of the messages. A back end stays as it is."""
    if isinstance(model, Backend):
        return model
    if isinstance(model, str):
        model = Model(model)
    if isinstance(model, Model):
        return Embedded(model) if model.base_url is None else Hosted(model)
    if callable(model):
        return PythonFunction(model, name_of(model))
    raise QakitError(f"A model is a name, a Model or a function of the messages, not a {type(model).__name__}.")


def name_of(thing: Any) -> str:
    """Return the name of a model, or of a user's function or object."""
    if isinstance(thing, functools.partial):
        return name_of(thing.func)
    if isinstance(thing, Model):
        return thing.name
    return getattr(thing, "__name__", type(thing).__name__)


def unpriced(*backends: Backend) -> list[str]:
    """Return the names of the back ends whose price is unknown."""
    return [backend.name for backend in backends if not backend.is_priced]
