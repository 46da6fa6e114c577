"""Hashes of a user's functions, by which a saved folder notices that they have changed."""

import functools
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum
from types import FunctionType, MethodType
from typing import Any

import polars as pl

from qakit.engine.calls import Execution
from qakit.text import digest

_LENGTH = 12


def fingerprints(uses: Mapping[str, Any]) -> dict[str, str | None]:
    """Return a hash of the user's code in each of `uses`, or None where it cannot be pickled."""
    found: dict[str, str | None] = dict.fromkeys(uses, "")
    for role, used in uses.items():
        if code := [each for each in _contents(used) if not _is_qakits(each)]:
            from qakit.engine.code_hash import code_hash

            found[role] = code_hash(code)
    return found


def model_hashes(uses: Mapping[str, Any], execution: Execution) -> dict[str, str]:
    """Return hashes of what tells models apart and is not recorded: their queries, headers and checkpoints."""
    found = defaultdict(set)
    for role, used in uses.items():
        for each in _contents(used):
            if _is_qakits(each) and hasattr(each, "unrecorded_settings"):
                for name, value in each.unrecorded_settings(execution).items():
                    found[f"the {name} of the {role}"].add(repr(value))
    return {name: digest(sorted(values), _LENGTH) for name, values in found.items()}


def _is_qakits(value: Any) -> bool:
    module = value.__module__ if isinstance(value, FunctionType | type) else type(value).__module__
    return (module or "").partition(".")[0] == "qakit"


def _contents(value: Any, parents: tuple[int, ...] = ()) -> Iterator[Any]:
    """Yield qakit's objects within a value, and the user's callables and expressions that they hold."""
    inner: Any = ()
    if isinstance(value, dict | list | tuple):
        inner = value.values() if isinstance(value, dict) else value
    elif isinstance(value, functools.partial) and _is_qakits(value.func):
        inner = [value.args, value.keywords]
    elif isinstance(value, MethodType) and _is_qakits(value.__func__):
        inner = [value.__self__]
    elif _is_qakits(value):
        yield value
        inner = () if isinstance(value, type | Enum) else getattr(value, "__dict__", {}).values()
    elif isinstance(value, pl.Expr) or (callable(value) and not isinstance(value, sqlite3.Connection)):  # a Library's
        yield value
    for each in list(inner):
        if id(each) not in parents:
            yield from _contents(each, (*parents, id(value)))
