"""Digests of a user's functions, by which a saved folder notices that they have changed.

A function is followed into its defaults, its closure and the globals it names, and from there into the user's other
functions, modules and objects. Installed libraries count by name alone. Nothing is called, pickled or stored.
"""

import functools
import itertools
import os
import re
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import polars as pl

from qakit.text import digest

_MOST_ITEMS = 100_000  # that are read of one value
_DEEPEST = 12
_PLAIN = (type(None), Number, str, bytes, range, PurePath, date, timedelta, Enum)
_COLLECTIONS = (list, tuple, deque, set, frozenset)
_KEY_LENGTH = 12


def fingerprints(uses: Mapping[str, Any]) -> dict[str, str]:
    """Give a digest for each piece of the user's code, and for each value that it reads, under a readable name."""
    reader = _Reader()
    for role, used in uses.items():
        functions = [each for each in _reachable(used) if not _is_ours(each)]
        for number, function in enumerate(functions, 1):
            reader.add(role if number == 1 else f"{role} {number}", function)
    return reader.digests


def queries(uses: Mapping[str, Any]) -> dict[str, str]:
    """Give a digest of the queries in the models' addresses, such as ?deployment=, which choose what answers."""
    found = {}
    for role, used in uses.items():
        routed = [each for each in _reachable(used) if _is_ours(each) and hasattr(each, "routing")]
        if routes := {repr(each.routing()) for each in routed}:
            found[f"the address's query of the {role}"] = digest(sorted(routes), _KEY_LENGTH)
    return found


def _is_ours(value: Any) -> bool:
    module = value.__module__ if isinstance(value, FunctionType | type) else type(value).__module__
    return (module or "").partition(".")[0] == "qakit"


def _reachable(value: Any, depth: int = 0) -> Iterator[Any]:
    """Give qakit's own objects within a value, and the functions and objects of the user's that they hold."""
    inner: list[Any] = []
    if isinstance(value, dict):
        inner = list(value.values())
    elif isinstance(value, list | tuple):
        inner = list(value)
    elif isinstance(value, functools.partial) and _is_ours(value.func):
        inner = [value.args, value.keywords]
    elif isinstance(value, MethodType) and _is_ours(value.__func__):
        inner = [value.__self__]
    elif _is_ours(value):
        yield value
        inner = [] if isinstance(value, type | Enum) else list(getattr(value, "__dict__", {}).values())
    elif callable(value) or _is_users(type(value)):
        yield value
    if depth < _DEEPEST:
        for each in inner:
            yield from _reachable(each, depth + 1)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders.append(os.path.dirname(os.path.dirname(__file__)))
    return ("<frozen ", *(folder + os.sep for folder in folders))


def _is_users(thing: FunctionType | ModuleType | type) -> bool:
    """Tell the user's own code from Python's, qakit's and that of installed libraries."""
    if isinstance(thing, FunctionType):
        return not thing.__code__.co_filename.startswith(_library_folders())
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    if name == "__main__" or name not in sys.modules:
        return True
    file = vars(sys.modules[name]).get("__file__")
    return file is not None and not file.startswith(_library_folders())


class _Reader:
    """Values get digests of their own, so that a counter that a function keeps does not hide a change beside it."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._seen: dict[int, Any] = {}  # holds them, so that no id is used again
        self._items_left = 0

    def add(self, name: str, value: Any) -> None:
        waiting = deque([(name, value, 0)])
        while waiting:
            name, value, depth = waiting.popleft()
            self._items_left = _MOST_ITEMS
            self.digests[name] = digest(self._describe(value, 0, inline=False), _KEY_LENGTH)
            if depth < _DEEPEST:
                waiting.extend((f"{name} > {key}", part, depth + 1) for key, part in self._unseen_parts(value))

    def _unseen_parts(self, value: Any) -> list[tuple[str, Any]]:
        if id(value) in self._seen:
            return []
        self._seen[id(value)] = value
        return list(_parts(value).items())

    def _describe(self, value: Any, depth: int, *, inline: bool = True) -> Any:
        """Give a value as JSON data that is the same in every process. `inline` takes in its parts as well."""
        self._items_left -= 1
        if isinstance(value, _PLAIN):
            return repr(value)
        if depth > _DEEPEST or self._items_left < 0:
            return None
        if isinstance(value, set | frozenset):  # their order differs from process to process
            items = list(value) if len(value) < self._items_left else []
            return [len(value), sorted(str(self._describe(item, depth + 1)) for item in items)]
        if isinstance(value, (dict, *_COLLECTIONS)):
            items = list(itertools.islice(value.items() if isinstance(value, dict) else value, self._items_left))
            return [len(value), [self._describe(item, depth + 1) for item in items]]
        parts = self._unseen_parts(value) if inline else []
        return [_outline(value), [self._describe(part, depth + 1) for part in parts]]


def _outline(value: Any) -> Any:
    """Describe what is no collection, without its parts."""
    if isinstance(value, FunctionType) and _is_users(value):
        return _instructions(value.__code__)
    if isinstance(value, FunctionType | BuiltinMethodType | type | ModuleType):
        return value.__name__
    if isinstance(value, re.Pattern):
        return [repr(value.pattern), value.flags]
    if isinstance(value, pl.Expr):
        return str(value)
    if isinstance(value, pl.DataFrame | pl.Series):
        frame = pl.DataFrame(value).select(pl.exclude(pl.Object))
        return [frame.columns, frame.with_row_index("_qakit_row").hash_rows().sum()]
    library = type(value).__module__.partition(".")[0]
    if library in ("numpy", "pandas") and hasattr(value, "shape") and hasattr(value, "size"):
        cells = value.to_numpy() if hasattr(value, "to_numpy") else value
        return [repr(cells.shape), repr(cells.ravel()[:_MOST_ITEMS].tolist())]
    if library == "qakit" and type(value).__repr__ is not object.__repr__:
        return repr(value)
    return type(value).__name__


def _instructions(code: CodeType) -> list[Any]:
    """Give what a function does, without its comments, its file and its line numbers."""
    constants: list[Any] = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constants.append(_instructions(constant))
        elif isinstance(constant, frozenset):
            constants.append(sorted(map(repr, constant)))
        else:
            constants.append(repr(constant))
    return [code.co_code.hex(), code.co_names, constants]


def _parts(value: Any) -> dict[str, Any]:
    """Name the values on which a function or an object depends."""
    if isinstance(value, (*_PLAIN, *_COLLECTIONS, dict, ModuleType)):
        return {}
    if isinstance(value, functools.partial):
        return {
            "function": value.func,
            **{f"argument {at}": each for at, each in enumerate(value.args)},
            **value.keywords,
        }
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, BuiltinMethodType):  # such as a dict's `get`
        return {"self": value.__self__}
    if isinstance(value, property):
        return {"function": value.fget}
    if isinstance(value, staticmethod | classmethod):
        return {"function": value.__func__}
    if isinstance(value, FunctionType) and _is_users(value):
        return _read_by(value)
    if isinstance(value, type):
        return _members(value)
    attributes = dict(getattr(value, "__dict__", {}))
    if _is_users(type(value)):
        slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
        return {"class": type(value), **slots, **attributes}
    if "__wrapped__" in attributes:  # by a library's decorator
        return {"function": attributes["__wrapped__"]}
    return attributes if type(value).__name__ in ("SimpleNamespace", "Namespace") else {}


def _members(kind: type) -> dict[str, Any]:
    members = {}
    for base in filter(_is_users, reversed(kind.__mro__)):
        for name, member in vars(base).items():
            if isinstance(member, FunctionType) or not name.startswith("__"):
                members[name] = member
    return members


def _read_by(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    names = list(dict.fromkeys(_names_in(code)))
    values = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    for name, module in list(values.items()):
        if isinstance(module, ModuleType) and _is_users(module):
            values |= {f"{name}.{member}": vars(module)[member] for member in names if member in vars(module)}
    defaults = {f"default {at}": value for at, value in enumerate(function.__defaults__ or (), 1)}
    return values | defaults | (function.__kwdefaults__ or {})


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
