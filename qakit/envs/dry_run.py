"""Trying a rubric or a failure mode on a made-up answer, so that a mistake in it shows before any call is paid for."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from qakit.envs.arguments import Rubric
from qakit.envs.row_values import NoColumn, Row, RowValue, no_column, user_errors
from qakit.frames import nested
from qakit.graders.components import judged_among
from qakit.schema import GRADE, MESSAGE, RUN

REPLY = "I cannot tell."


def wrong_row(tasks: pl.DataFrame) -> pl.DataFrame:
    """Return the first task as `grade` would return it after a wrong answer."""
    messages = nested("messages", [[{"role": "assistant", "content": REPLY}]], pl.List(MESSAGE))
    added = {**RUN, **GRADE}
    return (
        tasks.head(1)
        .with_columns(pl.lit(1 if kind.is_numeric() else None, kind).alias(name) for name, kind in added.items())
        .with_columns(messages, response=pl.lit(REPLY), answer=pl.lit(REPLY), stop=pl.lit("answered"))
        .with_columns(final_answer=pl.lit(REPLY), verdict=pl.lit("incorrect"), correct=False)
    )


def with_numbers(row: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    return row.with_columns(pl.lit(0.0).alias(name) for name in names)


def check_rubric(about: Callable[[str], str], rubric: Rubric, tasks: pl.DataFrame, row: pl.DataFrame) -> pl.DataFrame:
    """Check each component, a judged one on all tasks and with no call. Return the row as the rubric would score it."""
    values: dict[str, Any] = {name: value for name, (_, value) in rubric.items()}
    judged = judged_among(values)
    for each in judged.values():
        each.check(tasks)
        row = row.with_columns(pl.lit(None, kind).alias(name) for name, kind in each.adds.items())
    for name, value in values.items():
        if name not in judged:
            check_value(about(name), value, row)
        row = with_numbers(row, [f"r_{name}"])
    return with_numbers(row, ["reward"])


def check_value(what: str, value: RowValue, row: pl.DataFrame) -> None:
    """Refuse what would fail on any row. What fails only on this made-up answer is let through."""
    if isinstance(value, pl.Expr):
        with user_errors(what, value, row, "a number, True or False"):
            _check_types(value, row)
        return
    try:
        value(Row(row.row(0, named=True)))
    except NoColumn as error:
        raise no_column(what, error.args[0], row.columns) from None
    except Exception:
        return


def _check_types(value: pl.Expr, row: pl.DataFrame) -> None:
    try:
        kind = row.clear().select(value).dtypes[0]  # with no rows, no value can be at fault
    except pl.exceptions.PolarsError:
        raise
    except Exception:  # a Python function inside the expression, which needs rows
        return
    if not (kind.is_numeric() or kind in (pl.Boolean, pl.Null)):
        raise TypeError(f"it gives {kind}")
