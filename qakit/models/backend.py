"""Turning a `model=` argument into its back end."""

import functools
from typing import Any

from qakit.engine.calls import Execution
from qakit.errors import QakitError
from qakit.models.base import AnyModel, Backend
from qakit.models.embedded import Embedded
from qakit.models.function import PythonFunction
from qakit.models.hosted import Hosted
from qakit.models.model import Model

__all__ = ["AnyModel", "Backend", "as_backend", "name_of", "require_prices"]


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


def require_prices(execution: Execution, *backends: Backend) -> None:
    """Refuse a budget that could not be kept."""
    for backend in backends:
        if execution.budget.limit is not None and not backend.is_priced:
            raise QakitError(
                f"budget_usd needs the price of {backend.name}. Pass Model({backend.name!r}, price=(input, output)), "
                "or --price and --judge-price, in dollars per million tokens."
            )
