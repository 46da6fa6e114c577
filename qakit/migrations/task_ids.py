"""Task ids that 31aa79b made from text which it misread. Labels, folds and saved runs are keyed by those ids.

It took a list or an object that was saved as text for plain text, and a JATS formula with its LaTeX preamble.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from qakit.tables.literals import unpacked
from qakit.tables.nested_fields import get_field
from qakit.tables.table import Table
from qakit.tables.typed_values import as_texts


def as_released(
    tasks: pl.DataFrame, table: Table, picked: Mapping[str, str], references: Sequence[list[str]]
) -> pl.DataFrame:
    """Return tasks with the `question` and `reference` to hash. `references` is today's reading of each cell."""
    question, reference = picked.get("question"), picked.get("reference", "")
    if reference:
        today = [next(iter(texts), None) for texts in references]
        released = pl.Series(map(_released_reference, table.values(reference), today), dtype=pl.String)
        differs = released.ne_missing(pl.Series(today, dtype=pl.String))
        tasks = tasks.with_columns(reference=pl.when(differs).then(released).otherwise("reference"))
    is_verl = reference.startswith("reward_model")  # no release made such a file's ids from the text of its chats
    if question in table.frame.columns and table.frame[question].dtype == pl.String and not is_verl:
        is_text = pl.Series([isinstance(cell, str) for cell in table.values(question)], dtype=pl.Boolean)
        tasks = tasks.with_columns(question=pl.when(is_text).then(table.frame[question]).otherwise("question"))
    return tasks


def _released_reference(cell: Any, today: str | None) -> str | None:
    if get_field(unpacked(cell), "ground_truth") is not None:
        return today
    return next(iter(as_texts(cell.get("text", today) if isinstance(cell, dict) else cell)), None)


def strip_latex_preambles(tasks: pl.DataFrame, formulas: dict[str, str]) -> pl.DataFrame:
    """Replace each formula's whole LaTeX document by the formula alone, in tasks that have their ids already."""
    if not formulas:
        return tasks
    return tasks.with_columns(
        pl.col("question", "reference", "prompt", "research_question").str.replace_many(formulas),
        pl.col("aliases").list.eval(pl.element().str.replace_many(formulas)),
    )
