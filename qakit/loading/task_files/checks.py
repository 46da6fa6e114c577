"""Checks of a user's own tasks, before anything is paid for."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.conversations import whole_prompt
from qakit.errors import warn
from qakit.loading.task_files.open_ended import criteria_column
from qakit.loading.task_files.option_layouts import OPTION_NAMES
from qakit.options import LETTERS
from qakit.replies.declining import UNANSWERABLE
from qakit.schema import TASK
from qakit.tables.advice import FixableError, naming
from qakit.tables.headers import SAMPLED_ROWS, match_columns
from qakit.tables.literals import unpacked
from qakit.tables.table import Table
from qakit.tables.typed_values import as_texts

_IMAGE_NAMES = ("image", "images", "image_1", "image_url", "image_path")
_AS_IT_IS = {"to ask the questions as they are": naming(options=None)}


def check_rows(tasks: pl.DataFrame, table: Table, needs_references: bool) -> None:
    """Refuse repeated ids, and warn of repeated tasks and missing answers."""
    ids = tasks["source_id"]
    if len(again := (ids.is_not_null() & ~ids.is_first_distinct()).arg_true()):
        first = table.where(ids.index_of(ids[again[0]]) or 0)
        raise FixableError(
            f"{table.where(again[0])} repeats the id {ids[again[0]]!r} of {first}. Give each its own.",
            {"to do without these ids": naming(source_id=None)},
        )
    # An id may leave out the task's system message.
    identities = tasks.with_columns(prompt="task_id").select(whole_prompt(tasks)).to_series()
    if len(again := (~identities.is_first_distinct()).arg_true()):
        warn(f"{len(again)} tasks repeat an earlier one (first: {table.where(again[0])}). All are kept.")
    blank = tasks["reference"].is_null().arg_true()
    if len(blank) and needs_references and not criteria_column(table):
        fix = f"Where a question has no answer, so that declining is right, write `{UNANSWERABLE}`."
        if len(blank) == len(ids):
            fix = "If another column has the answers, name it as the reference in columns=."
        warn(
            f"{len(blank)} tasks have no answer (first: {table.where(blank[0])}): it is blank, a spreadsheet's error "
            f"or none of the options. They will run, and stay ungraded. {fix}"
        )


def refuse_images(table: Table, columns: Mapping[str, str | None]) -> None:
    if columns.get("image", "") is None:
        return
    for name in match_columns(table.frame.columns, *_IMAGE_NAMES):
        if count := sum(map(bool, table.values(name))):
            raise FixableError(
                f"{count} tasks in {table.name} have a picture in `{name}`, which qakit cannot show a model. "
                "Remove those rows.",
                {"to ask without the pictures": naming(image=None)},
            )


def refuse_unshown_options(tasks: pl.DataFrame, table: Table, has_labels: bool) -> None:
    """Refuse tasks whose options were not found. With fixed labels, a letter is an answer in itself."""
    own = [name for name in tasks.columns if name not in TASK and name in table.frame]
    if unread := [name for name in match_columns(own, *OPTION_NAMES) if any(map(unpacked, table.values(name)))]:
        raise FixableError(f"{table.name}'s `{unread[0]}` holds no options that fit. Make each cell a list.", _AS_IT_IS)
    sample = tasks.drop_nulls("reference").head(SAMPLED_ROWS)
    if has_labels or sample["reference"].n_unique() < 2:
        return
    for name in own:
        places = list(map(_place_among, sample["reference"], sample[name].to_list()))
        if None not in places and any(places):  # a list that always starts with the reference holds its aliases
            raise FixableError(f"{table.name}'s `{name}` may be options.", {"if so": naming(options=name)} | _AS_IT_IS)
    if _are_keys_to_nothing(sample, own):
        raise FixableError(
            f"The references in {table.name} seem to name options, but its questions list none. If one column holds "
            "them, name it as the options in columns=. If each has a column, rename those to A, B, C...",
            _AS_IT_IS,
        )


def _place_among(reference: str, cell: Any) -> int | None:
    """Return the place of the item that a reference names by its key, text, letter or number."""
    items = unpacked(cell)
    if not isinstance(items, list | dict) or len(items) < 2:
        return None
    numbers = [str(number) for number in range(len(items) + 1)]
    namings = [list(items)] if isinstance(items, dict) else [as_texts(items), list(LETTERS[: len(items)]), numbers]
    return next((names.index(reference) for names in namings if reference in names), None)


def _are_keys_to_nothing(tasks: pl.DataFrame, own: list[str]) -> bool:
    """Return whether the references are digits beside columns such as `hyp1`, or letters though no prompt has a B."""
    if tasks["reference"].str.contains(r"^\d$").all():
        return any(name.endswith("1") and f"{name[:-1]}2" in own for name in own)
    are_letters = tasks["reference"].str.contains(r"^\(?[A-J]\)?$").all()
    return are_letters and not tasks["prompt"].str.contains(r"(^|[^A-Za-z])[Bb]([^A-Za-z]|$)").any()
