"""What a user should know about their own tasks before running them."""

import json

import polars as pl

from qakit.errors import QakitError, warn
from qakit.pipeline.task_files.option_layouts import OPTION_NAMES, named
from qakit.readers.tables.table import Table

_PASSAGE_NAMES = ("context", "contexts", "passage", "passages", "paragraph", "article", "story", "document", "support")

# Prompts that differ only in their white space are one task's.
ASKED = pl.col("prompt").str.replace_all(r"\s+", " ")


def check_rows(tasks: pl.DataFrame, table: Table) -> None:
    """Refuse repeated ids, and warn of repeated tasks and missing answers."""
    ids = tasks["source_id"]
    if len(again := (ids.is_not_null() & ~ids.is_first_distinct()).arg_true()):
        first = table.where(ids.index_of(ids[again[0]]) or 0)
        raise QakitError(
            f"{table.where(again[0])} repeats the id {ids[again[0]]!r} of {first}. Give each its own, or pass "
            'columns={"source_id": None}.'
        )
    twins = tasks.select("task_id", "prompt").with_row_index().filter(pl.col("task_id").is_duplicated())
    if len(again := twins.filter(~pl.struct("task_id", ASKED).is_first_distinct())["index"]):
        warn(f"{len(again)} tasks repeat an earlier one (first: {table.where(again[0])}). All are kept.")
    if len(blank := tasks["reference"].is_null().arg_true()):
        warn(f"{len(blank)} tasks have no answer (first: {table.where(blank[0])}). They will run, and stay ungraded.")


def warn_of_unshown_passage(tasks: pl.DataFrame, table: Table) -> None:
    for name in named(tasks.columns, *_PASSAGE_NAMES):
        if name not in table.frame.columns:
            continue
        passage = table.text(name)
        if tasks.select((~pl.col("prompt").str.contains(pl.lit(passage), literal=True)).any()).item():
            show = json.dumps({"context": name}, ensure_ascii=False)
            warn(
                f"The model will not see {table.name}'s `{name}`. To show it before the question, pass columns={show}; "
                'to ask without it, columns={"context": None}.'
            )
            return


def warn_of_unshown_options(tasks: pl.DataFrame, table: Table) -> None:
    unread = [
        name
        for name in named(tasks.columns, *OPTION_NAMES)
        if name in table.frame and table.texts(name).list.len().any()
    ]
    if unread:
        warn(f"The model sees only the question, not {table.name}'s `{unread[0]}`. If it needs them, add them to it.")


def warn_of_shared_questions(tasks: pl.DataFrame, table: Table, split: str | None) -> None:
    """Warn of questions that stand in two splits, one of which is `split` if that is given."""
    if tasks["split"].drop_nulls().n_unique() < 2:
        return
    rows = tasks.select("split", "source_id", asked=ASKED.str.to_lowercase()).with_row_index("row").drop_nulls("split")
    shared = rows.unique(["asked", "split"], keep="first", maintain_order=True).filter(pl.len().over("asked") > 1)
    if split is not None:
        shared = shared.filter((pl.col("split") == split).any().over("asked"))
    if shared.is_empty():
        return
    places = [
        f"id {source_id} in {name!r}" if source_id else f"{table.where(row)} in {name!r}"
        for row, name, source_id, _ in shared.filter(pl.col("asked") == shared["asked"][0]).iter_rows()
    ]
    count = shared["asked"].n_unique()
    subject = "1 question stands" if count == 1 else f"{count} questions stand"
    warn(
        f"{table.name}: {subject} in two splits (first: {' and '.join(places)}). "
        "A model that is trained on one has seen that part of the other, so keep each question in one split."
    )
