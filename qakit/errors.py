"""Exceptions and warnings."""

import contextlib
import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from numbers import Integral
from types import ModuleType

from qakit.text import printable, redact

_PACKAGE = os.path.dirname(__file__) + os.sep
_quiet = ContextVar("quiet", default=False)


class QakitError(Exception):
    """Something qakit cannot go on from. The message says what happened and what to do."""

    def __str__(self) -> str:
        return printable(super().__str__())  # it may quote a file or a server


class QakitWarning(UserWarning):
    """Something a user should know about a result."""


def warn(message: str) -> None:
    """Warn, pointing at the user's own line instead of qakit's."""
    if _quiet.get():
        return
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(printable(message), QakitWarning, stacklevel=level)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence `warn` for this thread's work alone. A warnings filter would silence the whole process."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def safe_cause(error: Exception) -> Exception | None:
    """Return what to raise `from`: the error, whose traceback helps the user, unless it would show a key."""
    shown = "".join(traceback.format_exception(error))
    return error if redact(shown) == shown else None


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise QakitError(
            f"This needs qakit's `{extra}` extra ({error}). In qakit's folder, run: pip install \".[{extra}]\""
        ) from None


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise QakitError(f"{name} must be a whole number of at least {least}, not {value!r}.")
