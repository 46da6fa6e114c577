"""What a user should know about their own tasks before running them."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.envs import Environment
from qakit.errors import QakitError, warn
from qakit.loading.task_files.ids import NORMALISED_PROMPT
from qakit.loading.task_files.option_layouts import OPTION_NAMES
from qakit.options import LETTERS
from qakit.schema import TASK
from qakit.tables.headers import SAMPLED_ROWS, match_columns
from qakit.tables.literals import unpacked
from qakit.tables.table import Table
from qakit.tables.typed_values import as_texts

_PASSAGE_NAMES = (
    *("context", "contexts", "passage", "passages", "paragraph", "paragraphs", "article", "story", "document"),
    *("support", "narrative", "scenario", "premises", "table", "flores_passage"),
    *("body", "premise", "text", "instruction", "input"),  # half of the question in SVAMP, COPA, LogiQA and Alpaca
)
_IMAGE_NAMES = ("image", "images", "image_1", "image_url", "image_path")
_CELL_ERRORS = [
    "#N/A",
    "#DIV/0!",
    "#VALUE!",
    "#REF!",
    "#NAME?",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#CALC!",
    "#ERROR!",
]


def without_error_references(tasks: pl.DataFrame, table: Table, column: str) -> pl.DataFrame:
    """Blank the references that are a workbook's errors. As text, #N/A may be the answer, so it only gets a warning."""
    are_errors = table.error_values(column)
    if len(rows := are_errors.arg_true()):
        warn(
            f"{len(rows)} references are spreadsheet errors (first: {table.text(column)[rows[0]]} in "
            f"{table.where(rows[0])}). Those tasks have no reference until the cells are mended."
        )
        tasks = tasks.with_columns(reference=pl.when(~are_errors).then("reference"))
    if len(rows := tasks["reference"].is_in(_CELL_ERRORS).arg_true()):
        warn(
            f"{len(rows)} references look like spreadsheet errors (first: {tasks['reference'][rows[0]]} in "
            f"{table.where(rows[0])}). They are graded as they stand. Empty those cells to leave the tasks ungraded."
        )
    return tasks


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
    if len(again := twins.filter(~pl.struct("task_id", NORMALISED_PROMPT).is_first_distinct())["index"]):
        warn(f"{len(again)} tasks repeat an earlier one (first: {table.where(again[0])}). All are kept.")
    if len(blank := tasks["reference"].is_null().arg_true()):
        elsewhere = ' If another column has them, pass columns={"reference": ...}.' if len(blank) == len(ids) else ""
        warn(
            f"{len(blank)} tasks have no answer (first: {table.where(blank[0])}). They will run, and stay ungraded."
            + elsewhere
        )


def warn_of_unshown_columns(
    tasks: pl.DataFrame, table: Table, env: Environment, columns: Mapping[str, str | None]
) -> None:
    """Warn of options, passages and images that the default prompt leaves out, unless the user asked for that."""
    if env.prompt is not None:
        return
    shows_options = env.any_layout and tasks.schema.get("options") == pl.List(pl.String)
    if columns.get("options", "") is not None and not shows_options:
        _warn_of_unshown_options(tasks, table)
    if "context" not in {*columns, *env.content}:
        _warn_of_unshown_passage(tasks, table)
    _warn_of_unshown_images(table)


def _warn_of_unshown_passage(tasks: pl.DataFrame, table: Table) -> None:
    for name in match_columns((name for name in tasks.columns if name in table.frame), *_PASSAGE_NAMES):
        passage = table.text(name)
        if tasks.select((~pl.col("prompt").str.contains(pl.lit(passage), literal=True)).any()).item():
            show = json.dumps({"context": name}, ensure_ascii=False)
            warn(
                f"The model will not see {table.name}'s `{name}`. To show it before the question, pass columns={show}; "
                'to ask without it, columns={"context": None}.'
            )
            return


def _warn_of_unshown_images(table: Table) -> None:
    for name in match_columns(table.frame.columns, *_IMAGE_NAMES):
        if count := sum(map(bool, table.values(name))):
            warn(
                f"{count} tasks in {table.name} have a picture in `{name}`, which the model will not see. "
                "Filter them out if they cannot be answered without it."
            )
            return


def _warn_of_unshown_options(tasks: pl.DataFrame, table: Table) -> None:
    own = [name for name in tasks.columns if name not in TASK and name in table.frame]
    if unread := [name for name in match_columns(own, *OPTION_NAMES) if any(table.values(name))]:
        warn(f"The model sees only the question, not {table.name}'s `{unread[0]}`. If it needs them, add them to it.")
        return
    sample = tasks.drop_nulls("reference").head(SAMPLED_ROWS)
    if sample["reference"].n_unique() < 2:
        return
    if lists := [name for name in own if all(map(_names_an_item, sample["reference"], sample[name].to_list()))]:
        show = json.dumps({"options": lists[0]}, ensure_ascii=False)
        warn(f"The model will not see {table.name}'s `{lists[0]}`. If those are options, pass columns={show}.")
    elif _are_keys_to_nothing(sample, own):
        warn(
            f"The references in {table.name} seem to name options, but its questions list none. If one column holds "
            'them, pass columns={"options": ...}. If each has a column, rename those to A, B, C...'
        )


def _names_an_item(reference: str, cell: Any) -> bool:
    items = unpacked(cell)
    if not isinstance(items, list | dict) or len(items) < 2:
        return False
    if isinstance(items, dict):
        return reference in items
    return reference in (*as_texts(items), *LETTERS[: len(items)], *map(str, range(len(items) + 1)))


def _are_keys_to_nothing(tasks: pl.DataFrame, own: list[str]) -> bool:
    """Return whether the references are digits beside columns such as `hyp1`, or letters though no prompt has a B."""
    if tasks["reference"].str.contains(r"^\d$").all():
        return any(name.endswith("1") and f"{name[:-1]}2" in own for name in own)
    are_letters = tasks["reference"].str.contains(r"^\(?[A-J]\)?$").all()
    return are_letters and not tasks["prompt"].str.contains(r"(^|[^A-Za-z])[Bb]([^A-Za-z]|$)").any()


def warn_of_shared_questions(tasks: pl.DataFrame, table: Table, split: str | None) -> None:
    """Warn of questions that occur in two splits, one of which is `split` if that is given."""
    if tasks["split"].drop_nulls().n_unique() < 2:
        return
    asked = NORMALISED_PROMPT.str.to_lowercase()
    rows = tasks.select("split", "source_id", asked=asked).with_row_index("row").drop_nulls("split")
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
