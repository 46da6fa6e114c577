"""The shape of each reference: one value, alternatives, parts that are all needed, a sequence, or no answer at all."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from qakit.loading.task_files.cells import answer_texts, field_fixes, is_drop_answer, nested_error
from qakit.references import Parts
from qakit.replies.declining import UNANSWERABLE
from qakit.tables.advice import FixableError
from qakit.tables.headers import match_columns, name_key
from qakit.tables.literals import unpacked
from qakit.tables.nested_fields import get_field
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text, as_texts
from qakit.text import shorten

SHAPES = {
    "aliases": "if any one item is right",
    "parts": "if all are needed",
    "sequence": "if all are needed in this order",
    "text": "if the list as written is the answer",
}
# Names that say that even a list of numbers, or the text of a list, holds several answers, each of them right.
_PLURALS = ("answers", "references", "targets", "gold_answers", "golden_answers", "possible_answers", "correct_answers")
# The end of a `name_key` under which each text in a list is a whole answer: `gold`, `answers.text`, but not `spans`.
_NAMES_ANSWERS = re.compile(
    r"""
    (?: answer | reference | ref | target | gold | truth | ideal | solution | output | expected | correct | text | value
      | alias | aliase | synonym | alternative | variant | accepted | acceptable ) s? $
    """,
    re.VERBOSE,
)
_SHAPE_OF_TYPE = {"list": "parts", "factoid": "aliases", "multi-span": "parts"}  # BioASQ's and TAT-QA's
_UNANSWERABLE_IF = {
    ("is_impossible", "impossible", "unanswerable", "is_unanswerable"): ["true", "1", "yes"],
    ("answerable", "is_answerable"): ["false", "0", "no"],
}


class Answers(NamedTuple):
    """What a column of references holds, row by row."""

    texts: list[list[str]]  # every answer in the cell. Ids are made from the first
    references: list[list[str]]  # the reference, then its aliases
    nested: bool  # objects, which hold more than the answers


def read_answers(table: Table, column: str, are_options: bool, reference_is: str | None) -> Answers:
    """Read references. Where the tasks have options, a list gives all the right ones."""
    cells = table.values(column)
    if reference_is == "text" and not are_options:
        wholes = [as_texts(cell if isinstance(cell, list) and len(cell) < 2 else as_text(cell)) for cell in cells]
        return Answers(wholes, wholes, nested=False)
    values = [_unpacked_answer(cell) for cell in cells]
    shapes = [reference_is] * len(cells) if are_options or reference_is in SHAPES else _stated_shapes(table, column)
    if not are_options and reference_is not in SHAPES:
        values = _without_whole_lists(table, column, cells, values)
    texts = []
    references = []
    for row, (value, shape) in enumerate(zip(values, shapes, strict=True)):
        if (found := answer_texts(value)) is None:
            raise nested_error(table, row, column, "reference", value)
        texts.append(found)
        references.append(found if are_options or len(found) < 2 else _shaped(table, row, column, value, shape))
    return Answers(texts, references, any(isinstance(value, dict) for value in values))


def _stated_shapes(table: Table, column: str) -> list[str | None]:
    """Return what each row says of its own list: by its `type`, or by being an answer in DROP's layout."""
    shapes: list[str | None] = [None] * table.frame.height
    for name in table.named(["answer_type", "type"])[:1]:
        shapes = [_SHAPE_OF_TYPE.get(kind) for kind in table.text(name)]
    root = table.roots.get(column, column)
    wholes = map(unpacked, table.values(root if root in table.frame else column))
    return ["parts" if is_drop_answer(whole) else shape for whole, shape in zip(wholes, shapes, strict=True)]


def _shaped(table: Table, row: int, column: str, value: Any, shape: str | None) -> list[str]:
    """Return the reference and its aliases for a cell of several answers. An inner list holds synonyms."""
    items = value if isinstance(value, list) else answer_texts(value) or []
    groups = [names for item in items if (names := answer_texts(item))]
    if shape in ("parts", "sequence") and len(groups) > 1:
        return [Parts(groups, is_ordered=shape == "sequence").as_reference()]
    texts = [name for names in groups for name in names]
    if shape is None and len(set(texts)) > 1 and isinstance(value, list):
        has_inner_lists = len(groups) > 1 and any(isinstance(item, list) for item in value)
        if has_inner_lists or not _NAMES_ANSWERS.search(name_key(column)):
            raise _which_shape(table, row, value)
    return texts


def _which_shape(table: Table, row: int, value: Any) -> FixableError:
    return FixableError(
        f"{table.where(row)}: the reference {shorten(as_text(value) or '', 60)} could be one answer or several, "
        "which reference_is= settles.",
        {purpose: {"reference_is": shape} for shape, purpose in SHAPES.items()},
    )


def _without_whole_lists(table: Table, column: str, cells: Sequence[Any], values: list[Any]) -> list[Any]:
    """Turn each list that is one answer back into text, and refuse a column whose lists could be one or several."""
    filled = [row for row, cell in enumerate(cells) if cell is not None]
    as_text_rows = [row for row in filled if values[row] is not cells[row]]
    is_all_text = len(as_text_rows) == len(filled)
    numbers = [row for row in filled if _is_number_list(values[row])]
    if table.is_flat:
        if filled and all(isinstance(values[row], str) and isinstance(unpacked(cells[row]), dict) for row in filled):
            fixes = field_fixes(column, "reference", unpacked(cells[filled[0]]))
            raise FixableError(
                f"{table.name}: {column} is nested.", fixes | {"if it is all one": {"reference_is": "text"}}
            )
        # Among plain answers, "[]" and "[5]" are what was meant.
        whole = numbers + [row for row in as_text_rows if not is_all_text and _is_short_literal(values[row])]
    else:
        whole = [] if is_all_text and not numbers else as_text_rows
        if any(not isinstance(cells[row], list | dict) for row in filled):
            whole += numbers
        in_doubt = [row for row in {*as_text_rows, *numbers} - {*whole} if isinstance(values[row], list)]
        if in_doubt and not match_columns([column], *_PLURALS):
            raise _which_shape(table, min(in_doubt), cells[min(in_doubt)])
    for row in whole:
        values[row] = as_text(cells[row])
    return values


def _unpacked_answer(cell: Any) -> Any:
    value = unpacked(cell)
    inner = [item for item in value if isinstance(item, list)] if isinstance(value, list) else []
    is_matrix = any(not item or not all(isinstance(entry, str) for entry in item) for item in inner)
    return cell if is_matrix or answer_texts(value) is None else value


def _is_short_literal(value: Any) -> bool:
    return isinstance(value, list) and len(value) < 2 and not any(isinstance(item, str | list) for item in value)


def _is_number_list(value: Any) -> bool:
    """Return whether a value is a list of several numbers, or a matrix."""
    if isinstance(value, list) and value and all(isinstance(row, list) for row in value):
        value = [item for row in value for item in row]
    return isinstance(value, list) and len(value) > 1 and all(isinstance(item, int | float) for item in value)


def unanswerable_rows(table: Table, column: str | None, answers: Answers) -> set[int]:
    """Return the rows that a file marks as having no answer: by a flag, by the word, or as SQuAD 2.0 does."""
    rows = {row for row, texts in enumerate(answers.texts) if texts and texts[0].lower() == UNANSWERABLE}
    for names, marks in _UNANSWERABLE_IF.items():
        for name in table.named(names):
            rows.update(table.text(name).str.to_lowercase().is_in(marks).arg_true())
    if column and answers.nested and any(answers.texts):  # a test split withholds every answer
        rows.update(
            row for row, cell in enumerate(table.values(column)) if get_field(unpacked(cell), "answer_start") == []
        )
    return rows
