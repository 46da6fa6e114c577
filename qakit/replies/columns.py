"""The columns that are read from `response` and `answer`, by the same functions that read one reply."""

import functools
from collections.abc import Callable
from typing import Any

import polars as pl

from qakit.replies.statements import final_answer
from qakit.replies.thinking import thinking_of

_LONG = 300  # bytes from which an answer may well have no final answer


def read_each(column: str | pl.Expr, read: Callable[[str], Any], dtype: pl.DataType) -> pl.Expr:
    """Apply a reader to each text of a column. Nulls stay null."""
    texts = pl.col(column) if isinstance(column, str) else column
    return texts.map_batches(functools.partial(_read_all, read, dtype), dtype, is_elementwise=True)


def _read_all(read: Callable[[str], Any], dtype: pl.DataType, texts: pl.Series) -> pl.Series:
    return pl.Series(texts.name, [None if text is None else read(str(text)) for text in texts], dtype)


THINKING = read_each("response", thinking_of, pl.String())
FINAL_ANSWER = read_each("answer", final_answer, pl.String())


def with_current_finals(frame: pl.DataFrame) -> pl.DataFrame:
    """Read `final_answer` again on the rows where `answer` may have been replaced since it was read.

    It is kept if it is the whole answer, or if the answer holds it and is still the end of the reply.
    """
    if frame.schema.get("final_answer") != pl.String or "answer" not in frame.columns:
        return frame
    if frame.schema["answer"].is_nested():
        return frame
    answer, final = pl.col("answer").cast(pl.String), pl.col("final_answer")
    reply = pl.col("response") if frame.schema.get("response") == pl.String else pl.lit(None, pl.String)
    ends_reply = reply.str.strip_chars_end().str.ends_with(answer)
    fits = answer.str.contains(final, literal=True).fill_null(answer.str.len_bytes() > _LONG)
    is_current = answer.eq_missing(final) | (ends_reply & fits).fill_null(False)
    doubtful = frame.select(~is_current).to_series().arg_true()
    if doubtful.is_empty():
        return frame
    read = frame.select(answer)[doubtful].select(FINAL_ANSWER).to_series()
    return frame.with_columns(frame["final_answer"].clone().scatter(doubtful, read))
