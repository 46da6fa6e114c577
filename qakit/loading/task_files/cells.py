"""Questions, references and passages in cells that hold a list or an object, or the text of one."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from qakit.errors import QakitError
from qakit.tables.headers import match_columns
from qakit.tables.literals import unpacked
from qakit.tables.nested_fields import field_names, get_field, reach
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text, as_texts
from qakit.text import shorten

# SQuAD's, TriviaQA's, verl's and Search-R1's names for the answer inside an object.
_ANSWER_KEYS = ("text", "value", "ground_truth", "target")
_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
_FLAT_FILE = re.compile(r"\.(csv|tsv|xlsx)\b", re.I)
# Names that say that a list holds several answers, each of them right.
_PLURALS = ("answers", "references", "targets", "gold_answers", "golden_answers", "possible_answers", "correct_answers")
ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"]


class Answers(NamedTuple):
    """What a column of references holds, row by row."""

    texts: list[list[str]]  # the reference, then its aliases
    nested: bool  # objects, which hold more than the answers


def _turns(value: Any) -> tuple[list[Any], Any] | None:
    """Return what a chat asks, and the reply that ends it if there is one. None if the value is no chat."""
    if not isinstance(value, list):
        return None
    roles = [_ROLES.get(str(get_field(each, "role", "from")).lower()) for each in value]
    if not roles or None in roles:
        return None
    texts = [get_field(each, "content", "value") for each, role in zip(value, roles, strict=True) if role != "system"]
    return (texts[:-1], texts[-1]) if roles[-1] == "assistant" else (texts, None)


def has_reply(cell: Any) -> bool:
    turns = _turns(unpacked(cell))
    return turns is not None and turns[1] is not None


def read_questions(table: Table, column: str) -> list[str | None]:
    """Read plain text, a chat of one user message, or ARC's {"stem": ...}. Refuse other objects."""
    questions = []
    for row, cell in enumerate(table.values(column)):
        value = unpacked(cell)
        if turns := _turns(value):
            asked, _ = turns
            if len(asked) != 1 or not isinstance(asked[0], str):
                raise _nested_error(table, row, column, "question", value)
            cell = asked[0]
        elif isinstance(text := get_field(value, "text", "stem"), str):
            cell = text
        elif isinstance(cell, list | dict):
            raise _nested_error(table, row, column, "question", cell)
        questions.append((as_text(cell) or "").strip() or None)
    return questions


def read_answers(table: Table, column: str, are_options: bool, reference_is: str | None) -> Answers:
    """Read references. A list gives aliases or, where the tasks have options, all the right ones."""
    cells = table.values(column)
    if reference_is == "text" and not are_options:
        wholes = (cell if isinstance(cell, list) and len(cell) < 2 else as_text(cell) for cell in cells)
        return Answers([as_texts(whole) for whole in wholes], nested=False)
    values = [_unpacked_answer(cell) for cell in cells]
    if not are_options and reference_is != "aliases":
        values = _without_whole_lists(table, column, cells, values)
    texts = []
    for row, value in enumerate(values):
        if (found := _answer_texts(value)) is None:
            raise _nested_error(table, row, column, "reference", value)
        texts.append(found)
    return Answers(texts, any(isinstance(value, dict) for value in values))


def _without_whole_lists(table: Table, column: str, cells: Sequence[Any], values: list[Any]) -> list[Any]:
    """Turn each list that is one answer back into text, and refuse a column whose lists could be one or several."""
    filled = [row for row, cell in enumerate(cells) if cell is not None]
    as_text_rows = [row for row in filled if values[row] is not cells[row]]
    is_all_text = len(as_text_rows) == len(filled)
    numbers = [row for row in filled if _is_number_list(values[row])]
    if _FLAT_FILE.search(table.name):  # which can hold a list or an object only as text
        if filled and all(isinstance(values[row], str) and isinstance(unpacked(cells[row]), dict) for row in filled):
            fix = _choose_a_field(column, "reference", unpacked(cells[filled[0]]) or {"...": None})
            raise QakitError(f'{table.name}: {column} is nested. {fix} If it is all one, pass reference_is="text".')
        # Among plain answers, "[]" and "[5]" are what was meant.
        whole = numbers + [row for row in as_text_rows if not is_all_text and _is_short_literal(values[row])]
    else:
        whole = [] if is_all_text and not numbers else as_text_rows
        if any(not isinstance(cells[row], list | dict) for row in filled):
            whole += numbers
        in_doubt = [row for row in {*as_text_rows, *numbers} - {*whole} if isinstance(values[row], list)]
        if in_doubt and not match_columns([column], *_PLURALS):
            row = min(in_doubt)
            raise QakitError(
                f"{table.where(row)}: the reference {shorten(as_text(cells[row]) or '', 60)} could be one answer or "
                'several. Pass reference_is="text" if the whole list is needed, or "aliases" if any item is right.'
            )
    for row in whole:
        values[row] = as_text(cells[row])
    return values


def _unpacked_answer(cell: Any) -> Any:
    value = unpacked(cell)
    is_matrix = isinstance(value, list) and any(isinstance(item, list) for item in value)
    return cell if is_matrix or _answer_texts(value) is None else value


def _is_short_literal(value: Any) -> bool:
    return isinstance(value, list) and len(value) < 2 and not any(isinstance(item, str) for item in value)


def _is_number_list(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(isinstance(item, int | float) for item in value)


def _answer_texts(value: Any) -> list[str] | None:
    """Return the answers in a value, or None if it holds an object with no field that is known to be one."""
    if turns := _turns(value):
        return _answer_texts(turns[1])
    if isinstance(value, dict):
        if not match_columns(value, *_ANSWER_KEYS):
            return None
        found = _answer_texts(get_field(value, *_ANSWER_KEYS))
        aliases = as_texts(get_field(value, "aliases"))
        return found if found is None else found + [alias for alias in aliases if alias not in found]
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        parts = [_answer_texts(item) for item in value]
        return None if None in parts else [text for part in parts for text in part or ()]
    return as_texts(value)


def read_lists(table: Table, column: str) -> list[list[str]]:
    """Read each cell as a list of texts, whether it is a list, the text of one, or a single value."""
    return [as_texts(unpacked(cell)) for cell in table.values(column)]


def read_passages(table: Table, column: str) -> list[str | None]:
    """Read a text, or a list of paragraphs. An object may hold the answer too, so it is refused."""

    def flat(row: int, value: Any) -> str:
        if isinstance(value, dict):
            raise _nested_error(table, row, column, "context", value)
        if isinstance(value, list):
            return "\n".join(filter(None, (flat(row, item) for item in value)))
        return (as_text(value) or "").strip()

    return [flat(row, unpacked(cell)) or None for row, cell in enumerate(table.values(column))]


def _nested_error(table: Table, row: int, column: str, name: str, value: Any) -> QakitError:
    fix = _choose_a_field(column, name, value) if value else f"Put the {name} in a column of plain text."
    if name == "reference" and get_field(value, "A") and get_field(value, "B"):
        fix = f'If it holds the options, pass columns={{"options": "{column}", "reference": ...}}.'
    if name == "context":
        fix += ' To ask without it, pass columns={"context": None}.'
    return QakitError(f"{table.where(row)}: {column} is nested. {fix}")


def _choose_a_field(column: str, name: str, value: dict[str, Any] | list[Any]) -> str:
    if isinstance(value, list):
        keys = [key for at, item in enumerate(value) for key in field_names(str(at), item)]
    else:
        keys = list(map(str, value))
    # A question or a passage is longer than the titles and roles beside it.
    likeliest = keys[0] if name == "reference" else max(keys, key=lambda key: len(str(reach(value, key.split(".")))))
    example = json.dumps({name: f"{column}.{likeliest}"}, ensure_ascii=False)
    return f"Say which of its fields ({shorten(', '.join(keys))}) is the {name}, as in columns={example}."
