"""Questions, references and passages in cells that hold a list or an object, or the text of one."""

import json
import re
from typing import Any, NamedTuple

from qakit.errors import QakitError, warn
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


def read_questions(table: Table, column: str, required: bool) -> list[str | None]:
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
    if required and None in questions:
        raise QakitError(f"{table.where(questions.index(None))} has no question. Fill it in, or remove the row.")
    _warn_of_objects(table, column, "question", questions)
    return questions


def read_answers(table: Table, column: str, are_options: bool = False) -> Answers:
    """Read references. A list gives aliases or, where the tasks have options, all the right ones."""
    cells = table.values(column)
    values = _unpacked_answers(table, column, are_options)
    has_single_values = any(value is not None and not isinstance(value, list | dict) for value in values)
    texts = []
    number_lists = []
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        found = _answer_texts(value)
        if found is None:
            raise _nested_error(table, row, column, "reference", value)
        if not are_options and _is_number_list(value):
            number_lists.append(row)
            if isinstance(cell, str) or has_single_values:
                found = as_texts(as_text(cell))
        texts.append(found)
    if number_lists:
        _warn_of_number_lists(table, column, number_lists, texts)
    _warn_of_objects(table, column, "reference", [next(iter(each), None) for each in texts])
    return Answers(texts, any(isinstance(value, dict) for value in values))


def _unpacked_answers(table: Table, column: str, are_options: bool) -> list[Any]:
    """Unpack the lists and objects that were saved as text. Outside CSV and xlsx, a whole column must be so."""
    cells = list(table.values(column))
    values = [_unpacked_answer(cell) for cell in cells]
    changed = [row for row, (cell, value) in enumerate(zip(cells, values, strict=True)) if value is not cell]
    if not changed or are_options:
        return values
    whole_column = len(changed) == len(cells) - cells.count(None)
    if _FLAT_FILE.search(table.name):
        # Among plain answers, "[]" and "[5]" are what was meant.
        stays = [] if whole_column else [row for row in changed if _is_short_literal(values[row])]
        for row in stays:
            values[row] = cells[row]
        return values
    if not whole_column or any(_is_number_list(value) for value in values):
        return cells
    warn(
        f"{table.where(changed[0])}: `{column}` holds lists or objects as text. Each was read as a reference and its "
        "aliases. If such a text is itself the answer, put it inside a list."
    )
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


def _warn_of_objects(table: Table, column: str, name: str, texts: list[str | None]) -> None:
    """The text of an object may be what is wanted, as when the task is to write JSON."""
    records = (unpacked(text) for text in texts if text is not None)
    first = next(records, None)
    if first and isinstance(first, dict) and all(isinstance(record, dict) for record in records):
        fix = _choose_a_field(column, name, first)
        warn(f"{table.name}: `{column}` holds objects as text, which were taken whole. {fix}")


def _warn_of_number_lists(table: Table, column: str, rows: list[int], texts: list[list[str]]) -> None:
    row = rows[0]
    if len(texts[row]) == 1:
        reading = f'as one answer, {shorten(texts[row][0], 40)}. To accept any one number, list texts: ["1", "2"]'
    else:
        reading = 'as a reference and its aliases. If a list is one answer, write it as a text: "[1, 2]"'
    warn(f"{table.where(row)}: `{column}` is a list of numbers ({len(rows)} such in all), which was read {reading}.")
