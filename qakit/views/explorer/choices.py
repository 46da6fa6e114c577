"""The labels on offer, and the key for each."""

from typing import Any

import polars as pl

from qakit.text import shorten

_DIGITS = "1234567890"
_MOST = 10  # any other value is typed


class Choices:
    """Right and wrong, or a column's values. A frame does not record the values that its judge never gave."""

    def __init__(self, frame: pl.DataFrame, column: str | None) -> None:
        self.offered = [{"value": True, "text": "Right", "key": "r"}, {"value": False, "text": "Wrong", "key": "w"}]
        self.typed: str | None = None  # what the field for another value takes
        if column is None:
            return
        dtype = frame.schema[column]
        if dtype == pl.Boolean:
            values: list[Any] = [True, False]
        else:
            self.typed = "whole" if dtype.is_integer() else "number" if dtype.is_numeric() else "text"
            given = pl.concat(
                [frame[name].cast(dtype if dtype.is_numeric() else pl.String) for name in (column, f"{column}_label")]
            )
            counts = given.drop_nulls().alias("value").value_counts()
            values = sorted(counts.sort("count", "value", descending=[True, False])["value"].head(_MOST))
        self._is_scale = all(str(value) in list(_DIGITS) for value in values)
        self.offered = []
        for value in values:
            self.add(value)

    def add(self, value: Any) -> None:
        """Offer a value too. On a scale of single digits, each digit is its own key."""
        if value is None or len(self.offered) == _MOST or any(value == each["value"] for each in self.offered):
            return
        free = [key for key in _DIGITS if all(key != each["key"] for each in self.offered)]
        key = str(value) if self._is_scale and str(value) in free else free[0]
        text = str(value).lower() if isinstance(value, bool) else shorten(str(value), 30)
        self.offered = [*self.offered, {"value": value, "text": text, "key": key}]
