"""Python values as polars columns, and as the text that was typed."""

import datetime
import json
import math
from collections.abc import Sequence
from typing import Any, Self

import polars as pl

from qakit.text import clean

# Past these, a value is kept as JSON text: such objects are maps, and as structs they would be mostly padding.
_MOST_FIELDS = 200
_MOST_LEVELS = 12


class Number(float):
    """A float with the text that it was parsed from, so that the answer 1.10 does not become 1.1."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str, value: float | None = None) -> Self:
        number = super().__new__(cls, text if value is None else value)
        number.text = text
        return number


class Truth(str):
    """A workbook's TRUE or FALSE: that text as an answer, a boolean in a column of its own."""


class ErrorValue(str):
    """A workbook's #N/A or #DIV/0!, as against a cell that holds those characters as text."""


_SIMPLE: dict[type, pl.DataType] = {
    bool: pl.Boolean(),
    Truth: pl.Boolean(),
    bytes: pl.Binary(),
    datetime.date: pl.Date(),
    datetime.datetime: pl.Datetime("us"),
}


def as_text(value: Any) -> str | None:
    """Return a value as its file wrote it; lists and objects as JSON."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        if math.isnan(value):
            return None
        # pandas turns the id 7 into 7.0 as soon as one cell of its column is empty.
        return value.text if isinstance(value, Number) else repr(float(value)).removesuffix(".0")
    if isinstance(value, bool | dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def as_texts(value: Any) -> list[str]:
    """Return a list's items, or a single value, as texts without the white space around them. Blanks are left out."""
    items = value if isinstance(value, list) else [value]
    return [text for item in items if (text := (as_text(item) or "").strip())]


def native(value: Any) -> Any:
    """Return plain Python for a value that may hold numpy's types, NaN for a gap, or half a surrogate pair."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {clean(str(key)): native(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [native(item) for item in value]
    return None if _is_gap(value) else clean(value)


def to_series(name: str, values: Sequence[Any]) -> pl.Series:
    """Return a column of the values' own type. Where they have no one type, they become text."""
    dtype = _dtype(values, 0)
    return pl.Series(name, [_fit(value, dtype) for value in values], dtype)


def _is_gap(value: Any) -> bool:
    """NaN is how pandas and Python's json write a gap, in columns of any type."""
    return value is None or (type(value) is float and math.isnan(value))


def _dtype(values: Sequence[Any], level: int) -> pl.DataType:
    present = [value for value in values if not _is_gap(value)]
    kinds = set(map(type, present))
    if kinds and kinds <= {int, float, Number}:
        largest = max((abs(value) for value in present if type(value) is int), default=0)
        if kinds == {int} and largest < 2**63:
            return pl.Int64()
        if largest < 2**53:  # a float holds these integers exactly
            return pl.Float64()
    elif kinds == {list} and level < _MOST_LEVELS:
        return pl.List(_dtype([item for value in present for item in value], level + 1))
    elif kinds == {dict} and level < _MOST_LEVELS:
        keys = dict.fromkeys(key for value in present for key in value)
        if 0 < len(keys) <= _MOST_FIELDS:
            return pl.Struct({key: _dtype([value.get(key) for value in present], level + 1) for key in keys})
    elif len(kinds) == 1 and not any(getattr(value, "tzinfo", None) for value in present):
        return _SIMPLE.get(kinds.pop(), pl.String())
    return pl.String()


def _fit(value: Any, dtype: Any) -> Any:
    if _is_gap(value):
        return None
    kind = type(dtype)
    if kind is pl.String:
        return as_text(value)
    if type(value) is Truth:
        return value == "TRUE"
    if kind is pl.List:
        return [_fit(item, dtype.inner) for item in value]
    if kind is pl.Struct:
        return {field.name: _fit(value.get(field.name), field.dtype) for field in dtype.fields}
    return float(value) if kind is pl.Float64 else value
