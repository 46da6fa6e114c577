"""Questions, references and passages in cells that hold a list or an object, or the text of one."""

from typing import Any

from qakit.tables.advice import Arguments, FixableError, naming
from qakit.tables.headers import match_columns
from qakit.tables.literals import unpacked
from qakit.tables.nested_fields import field_names, get_field, reach
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text, as_texts
from qakit.text import shorten

# SQuAD's, TriviaQA's, verl's and Search-R1's names for the answer inside an object.
_ANSWER_KEYS = ("text", "value", "ground_truth", "target")
_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"]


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
                raise nested_error(table, row, column, "question", value)
            cell = asked[0]
        elif isinstance(text := get_field(value, "text", "stem"), str):
            cell = text
        elif isinstance(cell, list | dict):
            raise nested_error(table, row, column, "question", cell)
        questions.append((as_text(cell) or "").strip() or None)
    return questions


def is_drop_answer(value: Any) -> bool:
    """DROP's answers are {"number": ..., "date": {...}, "spans": [...]}, of which one is filled in."""
    return isinstance(value, dict) and "number" in value and "spans" in value


def answer_texts(value: Any) -> list[str] | None:
    """Return the answers in a value, or None if it holds an object with no field that is known to be one."""
    if turns := _turns(value):
        return answer_texts(turns[1])
    if is_drop_answer(value):
        date = [get_field(value.get("date"), unit) for unit in ("day", "month", "year")]
        return as_texts(value["number"]) or as_texts(value["spans"]) or as_texts(" ".join(as_texts(date)))
    if isinstance(value, dict):
        if not match_columns(value, *_ANSWER_KEYS):
            return None
        found = answer_texts(get_field(value, *_ANSWER_KEYS))
        aliases = as_texts(get_field(value, "aliases"))
        return found if found is None else found + [alias for alias in aliases if alias not in found]
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        parts = [answer_texts(item) for item in value]
        return None if None in parts else [text for part in parts for text in part or ()]
    return as_texts(value)


def read_lists(table: Table, column: str) -> list[list[str]]:
    """Read each cell as a list of texts, whether it is a list, the text of one, or a single value."""
    return [as_texts(unpacked(cell)) for cell in table.values(column)]


def read_passages(table: Table, column: str) -> list[str | None]:
    """Read a text, or a list of paragraphs. An object may hold the answer too, so it is refused."""

    def flat(row: int, value: Any) -> str:
        if isinstance(value, dict):
            raise nested_error(table, row, column, "context", value)
        if isinstance(value, list):
            return "\n".join(filter(None, (flat(row, item) for item in value)))
        return (as_text(value) or "").strip()

    return [flat(row, unpacked(cell)) or None for row, cell in enumerate(table.values(column))]


def nested_error(table: Table, row: int, column: str, name: str, value: Any) -> FixableError:
    fields = shorten(", ".join(_fields(value))) or "none"
    fixes = field_fixes(column, name, value)
    if name == "reference" and get_field(value, "A") and get_field(value, "B"):
        free = [
            other for other in table.frame.columns if other != column and table.text(other).str.len_chars().max() == 1
        ]
        fixes = {
            f"if it holds the options and `{key}` the right one": naming(options=column, reference=key) for key in free
        }
    if name == "context":
        fixes["to ask without it"] = naming(context=None)
    return FixableError(
        f"{table.where(row)}: {column} is nested. Name the {name} among its fields ({fields}) with dots in columns=, "
        "or put it in a column of plain text.",
        fixes,
        are_guesses=True,
    )


def field_fixes(column: str, name: str, value: Any) -> dict[str, Arguments]:
    """Propose the likeliest field. One item of several is never proposed, since the others would be lost."""
    if isinstance(value, list) and len(value) > 1:
        keys = _fields(value[0]) if name == "context" else []
    else:
        keys = _fields(value)
    keys = [key for key in keys if as_texts(reach(value, key.split(".")))]
    if name != "reference":  # a question or a passage is longer than the titles and roles beside it
        keys.sort(key=lambda key: -len(str(reach(value, key.split(".")))))
    return {f"if it is `{key}`": naming(**{name: f"{column}.{key}"}) for key in keys[:1]}


def _fields(value: Any) -> list[str]:
    if isinstance(value, list):
        return [key for at, item in enumerate(value) for key in field_names(str(at), item)]
    return list(value) if isinstance(value, dict) else []
