"""The labels on offer, and the key for each."""

from typing import Any

import polars as pl

from qakit.text import shorten

_DIGITS = tuple("1234567890")
_MOST = 10  # any other value is typed


class Choices:
    """Right and wrong, or a column's values. A frame does not record the values that its judge never gave."""

    def __init__(self, frame: pl.DataFrame, column: str | None) -> None:
        self.offered = [{"value": True, "text": "Right", "key": "r"}, {"value": False, "text": "Wrong", "key": "w"}]
        self.typed: str | None = None  # what the field for another value takes
        self.is_scale = False  # each digit is then its own key, on offer or not
        if column is None:
            return
        dtype = frame.schema[column]
        values: list[Any] = [True, False]
        if dtype != pl.Boolean:
            self.typed = "whole" if dtype.is_integer() else "number" if dtype.is_numeric() else "text"
            judged = _commonest(frame[column])
            self.is_scale = set(map(value_text, judged)) <= set(_DIGITS) if judged else dtype.is_numeric()
            # The judge's come first, so that their keys are the same for everyone, and on every day.
            values = judged + _commonest(frame[f"{column}_label"])
        self.offered = []
        for value in values:
            self.add(value)

    def add(self, value: Any) -> None:
        """Offer a value too."""
        if value is None or len(self.offered) == _MOST or any(value == each["value"] for each in self.offered):
            return
        text = value_text(value)
        key = (text if text in _DIGITS else None) if self.is_scale else _DIGITS[len(self.offered)]
        self.offered = [*self.offered, {"value": value, "text": shorten(text, 30), "key": key}]


def value_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _commonest(values: pl.Series) -> list[Any]:
    values = values.filter(values.is_finite()) if values.dtype.is_float() else values.drop_nulls()
    counts = (values if values.dtype.is_numeric() else values.cast(pl.String)).alias("value").value_counts()
    return sorted(counts.sort("count", "value", descending=[True, False])["value"].head(_MOST))
