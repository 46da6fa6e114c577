"""The splits of a user's own tasks, and keeping what is evaluated out of what is trained on."""

import polars as pl

from qakit.conversations import whole_prompt
from qakit.errors import QakitError, warn
from qakit.tables.headers import match_columns
from qakit.tables.table import Table
from qakit.text import shorten

_COLUMNS = ("set", "subset", "partition", "data_split", "dataset_split", "split_name", "fold")
_TRAINING = ["train", "training"]
_HELD_OUT = ["dev", "val", "valid", "validation", "eval", "test"]


def of_split(tasks: pl.DataFrame, split: str | None, table: Table) -> pl.DataFrame:
    """Return the tasks of a split, or all. A training split leaves out the tasks that a held-out one has too."""
    tasks = _with_splits(tasks, split)
    splits = tasks["split"].drop_nulls().unique(maintain_order=True)
    if split is not None and splits.is_empty():
        raise QakitError(
            f"{table.name} has no column of splits. Name it as the split in columns=, or leave split= out. To call "
            f"all its tasks {split!r}, add .with_columns(split=pl.lit({split!r}))."
        )
    if split is not None and split not in splits:
        raise QakitError(f"{table.name} has no split {split!r}. Choose from: {shorten(', '.join(splits))}.")
    is_wanted = pl.lit(True) if split is None else pl.col("split") == split
    if len(splits) < 2:
        return tasks.filter(is_wanted)

    asked = whole_prompt(tasks).str.replace_all(r"\s+", " ").str.to_lowercase()
    rows = tasks.select("split", "source_id", "reference", asked=asked, is_wanted=is_wanted).with_row_index("row")
    name = pl.col("split").str.to_lowercase()
    is_leaked = name.is_in(_TRAINING) & name.is_in(_HELD_OUT).any().over("asked", "reference") & (split is not None)
    kept = tasks.filter(rows.select(pl.col("is_wanted") & ~is_leaked).to_series())
    if kept.is_empty():
        raise QakitError(f"Every task of {split!r} in {table.name} is held out too. Keep each in one split.")
    _warn_of_shared_questions(rows, table)
    return kept


def _with_splits(tasks: pl.DataFrame, split: str | None) -> pl.DataFrame:
    """Take the splits from a column such as `set`, if its values are the names of splits."""
    if tasks["split"].count():
        return tasks
    for name in match_columns(tasks.columns, *_COLUMNS):
        values = Table(tasks, name).text(name)
        if values.str.to_lowercase().is_in(_TRAINING + _HELD_OUT).any() or (split is not None and split in values):
            return tasks.with_columns(split=values)
    return tasks


def _warn_of_shared_questions(rows: pl.DataFrame, table: Table) -> None:
    rows = rows.drop_nulls("split").unique(["asked", "split"], keep="first", maintain_order=True)
    shared = rows.filter(((pl.len() > 1) & pl.col("is_wanted").any()).over("asked"))
    if shared.is_empty():
        return
    first = shared.filter(asked=shared["asked"][0]).select("row", "split", "source_id").iter_rows()
    places = [f"{f'id {source_id}' if source_id else table.place(row)} in {name!r}" for row, name, source_id in first]
    count = shared["asked"].n_unique()
    subject = "1 question stands" if count == 1 else f"{count} questions stand"
    warn(
        f"{table.name}: {subject} in two splits (first: {' and '.join(places)}). "
        'split="train" leaves out each task that a validation or test split has too.'
    )
