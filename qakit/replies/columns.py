"""The columns that are read from `response` and `answer`, by the same functions that read one reply."""

import functools
from collections.abc import Callable
from typing import Any

import polars as pl

from qakit.replies.statements import final_answer
from qakit.replies.thinking import thinking_of


def read_each(column: str, read: Callable[[str], Any], dtype: pl.DataType) -> pl.Expr:
    """Apply a reader to each text of a column. Nulls stay null."""
    return pl.col(column).map_batches(functools.partial(_read_all, read, dtype), dtype, is_elementwise=True)


def _read_all(read: Callable[[str], Any], dtype: pl.DataType, texts: pl.Series) -> pl.Series:
    return pl.Series(texts.name, [None if text is None else read(str(text)) for text in texts], dtype)


THINKING = read_each("response", thinking_of, pl.String())
FINAL_ANSWER = read_each("answer", final_answer, pl.String())
