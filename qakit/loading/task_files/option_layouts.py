"""Finding a table's options: in one column, in a column each, or as distractors beside the right answer."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from qakit.options import LETTERS, options_in_cell, strip_markers
from qakit.tables.advice import FixableError, naming
from qakit.tables.headers import match_columns, name_key
from qakit.tables.literals import unpacked
from qakit.tables.nested_fields import get_field
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text

OPTION_NAMES = ("options", "choices", "answer_choices", "answer_options", "endings", "multiple_choice_targets")
MARKED_NAMES = ("mc1_targets", "target_scores")  # options that say themselves which of them are right
_DISTRACTOR_NAMES = ("distractors", "incorrect_answers", "wrong_answers")
# Matched against `name_key`: A, option_1, Choice B, opa, ending0, sol1, answerA, mc_answer1.
_OPTION_COLUMN = re.compile(
    r"(?P<stem>|option|opt|op|choice|ending|sol|answer|ans|mcanswer|alternative)(?P<mark>[a-z]|\d\d?)"
)
_DISTRACTOR_COLUMN = re.compile(r"(distractor|(incorrect|wrong)(answer|option|choice)?)(\d\d?|[a-j])|distractor")
_SEPARATORS = ("\n", "|", ";", " / ", ",")
_PADDING = "N/A"


class RowOptions(NamedTuple):
    """One task's options, in the file's order."""

    texts: list[str | None]  # None is a gap, which an index still counts
    keys: Sequence[str] = ()  # what the file calls each
    right: Sequence[int] = ()  # positions, where the options say so themselves


class Layout(NamedTuple):
    """Where a table has its options, and what they are in each row."""

    columns: list[str]
    rows: list[RowOptions]
    are_distractors: bool = False
    is_named: bool = True  # False where only the references can confirm that the columns are options


def find_layout(table: Table, picked: Mapping[str, str]) -> Layout | None:
    """Find the options. `picked` maps qakit's names to the table's columns."""
    free = [name for name in table.frame.columns if name not in picked.values()]
    if "distractors" in picked:
        return _distractors(table, [picked["distractors"]])
    if "options" in picked:
        return _in_one_column(table, picked["options"])
    for name in match_columns(free, *OPTION_NAMES, *MARKED_NAMES):
        if layout := _in_one_column(table, name):
            return layout
    if layout := _in_own_columns(table, free):
        return layout
    wrong = [name for name in free if _DISTRACTOR_COLUMN.fullmatch(name_key(name))]
    wrong = wrong or match_columns(free, *_DISTRACTOR_NAMES)
    # Lists of both right and wrong answers, as in TruthfulQA, are examples for a free answer.
    if wrong and not match_columns(table.frame.columns, "correct_answers"):
        return _distractors(table, wrong)
    return _inside_question(table, picked.get("question"))


def _in_one_column(table: Table, column: str) -> Layout | None:
    cells = [unpacked(cell) for cell in table.values(column)]
    separator = _separator([cell for cell in cells if isinstance(cell, str) and cell.strip()])
    rows = []
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            cell = options_in_cell(cell) or (cell.split(separator) if separator else None)
        try:
            rows.append(_options_of(cell))
        except ValueError:
            raise FixableError(
                f"{table.where(row)}: the options in {column} are nested. Make them a list of texts.",
                {"to leave them out": naming(options=None)},
            ) from None
    if not any(any(options.texts) for options in rows):
        return None
    return Layout([column], _without_padding(rows))


def _inside_question(table: Table, column: str | None) -> Layout | None:
    """ARC's, OpenBookQA's and CommonsenseQA's own files have {"question": {"stem": ..., "choices": [...]}}."""
    if column not in table.frame.columns:
        return None
    cells = table.values(column)
    if not cells or get_field(unpacked(cells[0]), "choices") is None:
        return None
    return Layout([column], [_options_of(get_field(unpacked(cell), "choices")) for cell in cells])


def _in_own_columns(table: Table, free: Sequence[str]) -> Layout | None:
    by_stem: dict[str, dict[str, str]] = {}
    for name in free:
        if found := _OPTION_COLUMN.fullmatch(name_key(name)):
            by_stem.setdefault(found["stem"], {})[found["mark"].upper()] = name
    for stem, by_mark in by_stem.items():
        first = 0 if "0" in by_mark else 1
        marks = LETTERS if "A" in by_mark else map(str, range(first, 100))
        columns = [by_mark[mark] for mark in itertools.takewhile(by_mark.get, marks)]
        if len(columns) > 1:
            cells = zip(*(table.text(name) for name in columns), strict=True)
            rows = [RowOptions(strip_markers(list(texts)), columns if stem else ()) for texts in cells]
            is_named = stem in ("option", "choice") or (not stem and "D" in by_mark)
            return Layout(columns, _without_padding(rows), is_named=is_named)
    return None


def _distractors(table: Table, columns: list[str]) -> Layout:
    if len(columns) > 1:
        cells = zip(*(table.text(name) for name in columns), strict=True)
        return Layout(columns, [RowOptions(list(texts)) for texts in cells], are_distractors=True)
    lists = [unpacked(cell) for cell in table.values(columns[0])]
    separator = _separator([cell for cell in lists if isinstance(cell, str)], _SEPARATORS[:3])
    rows = []
    for cell in lists:
        if not isinstance(cell, list):
            cell = cell.split(separator) if separator and isinstance(cell, str) else [cell]
        rows.append(RowOptions([_text(item) for item in cell]))
    return Layout(columns, rows, are_distractors=True)


def _options_of(cell: Any) -> RowOptions:
    """Read a list, a mapping, {"text": [...], "label": [...]} or [{"text": ..., "label": ...}]."""
    if isinstance(cell, list) and cell and all(isinstance(item, dict) for item in cell):
        texts = [get_field(item, "text", "value", "content", "answer") or item for item in cell]
        return _labelled(texts, [get_field(item, "label", "key", "correct", "is_correct") for item in cell])
    if isinstance(cell, list):
        return RowOptions(strip_markers([_text(item) for item in cell]))
    if not isinstance(cell, dict):
        return RowOptions([])
    if isinstance(texts := get_field(cell, "text", "choices"), list):
        return _labelled(texts, get_field(cell, "label", "labels") or [])
    given = {str(key): value for key, value in cell.items() if value is not None}
    are_keys = all(len(key) == 1 for key in given) and {"A", "a"} & set(given)
    if _are_scores(list(given.values())) and not are_keys:
        return _labelled(list(given), list(given.values()))
    keys = sorted(given) if are_keys else list(given)
    return RowOptions([_text(given[key]) for key in keys], keys)


def _labelled(texts: list[Any], labels: list[Any]) -> RowOptions:
    if len(labels) != len(texts) or None in labels:
        return RowOptions([_text(text) for text in texts])
    right = [at for at, label in enumerate(labels) if label] if _are_scores(labels) else []
    keys = [] if right else [as_text(label) or "" for label in labels]
    return RowOptions([_text(text) for text in texts], keys, right)


def _are_scores(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) and value in (0, 1) for value in values) and any(values)


def _text(item: Any) -> str | None:
    if isinstance(item, dict):
        raise ValueError("an object is no option")
    return (as_text(item) or "").strip() or None


def _separator(cells: Sequence[str], among: Sequence[str] = _SEPARATORS) -> str | None:
    return next((separator for separator in among if all(separator in cell for cell in cells)), None)


def _without_padding(rows: list[RowOptions]) -> list[RowOptions]:
    """Cut the blanks that fill a row up to the longest, and "N/A" where a repeat shows that it does the same."""
    is_padded = any(options.texts[-2:] == [_PADDING, _PADDING] for options in rows)
    padding = (None, _PADDING) if is_padded else (None,)
    for options in rows:
        while options.texts and options.texts[-1] in padding:
            options.texts.pop()
    return rows
