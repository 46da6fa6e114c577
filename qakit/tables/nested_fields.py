"""Reaching into objects and lists with a dotted name, such as `choices.0.message.content`."""

import re
from collections.abc import Sequence
from typing import Any

from qakit.tables.headers import match_columns, name_key
from qakit.tables.literals import unpacked

MISSING = object()  # unlike None, which is a field that is there and empty

_INDEX = re.compile(r"-?[0-9]{1,9}")
_BRACKETED_INDEX = re.compile(r"\[(-?[0-9]+)\]")  # the [0] of choices[0].text


def get_field(record: Any, *names: str) -> Any:
    """Return the first of these fields that an object has, compared by `name_key`."""
    if not isinstance(record, dict):
        return None
    found = {name_key(key): value for key, value in record.items() if value is not None}
    return next((found[key] for key in map(name_key, names) if key in found), None)


def steps_of(name: str) -> list[str]:
    return _BRACKETED_INDEX.sub(r".\1", name).split(".")


def reach(value: Any, steps: Sequence[str]) -> Any:
    """Follow keys and indexes into a value. A key that is applied to a list of objects gives a list."""
    if not steps:
        return value
    value = unpacked(value)
    if isinstance(value, dict):
        key, rest = split_at_key(list(value), steps)
        return MISSING if key is None else reach(value[key], rest)
    if not isinstance(value, list):
        return MISSING
    if _INDEX.fullmatch(steps[0]):
        index = int(steps[0])
        return reach(value[index], steps[1:]) if -len(value) <= index < len(value) else MISSING
    found = [reach(item, steps) for item in value]
    if all(item is MISSING for item in found):
        return MISSING
    return [None if item is MISSING else item for item in found]


def split_at_key(keys: Sequence[str], steps: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    """Return the key with which the steps begin, and the steps that remain. A key that holds dots itself wins."""
    for count in range(len(steps), 0, -1):
        if (key := ".".join(steps[:count])) in keys:
            return key, steps[count:]
    alike = match_columns(keys, steps[0])
    return (alike[0] if len(alike) == 1 else None), steps[1:]


def field_names(name: str, value: Any, levels: int = 6) -> list[str]:
    """List the dotted names of the plain values within a value, for a message. A list is shown by its first item."""
    value = unpacked(value)
    if levels and isinstance(value, dict) and value:
        return [found for key, item in value.items() for found in field_names(f"{name}.{key}", item, levels - 1)]
    if levels and isinstance(value, list) and value:
        return field_names(f"{name}.0", value[0], levels - 1)
    return [name]
