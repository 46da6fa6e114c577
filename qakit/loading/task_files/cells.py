"""Questions, references and passages in cells that hold a list or an object, or the text of one."""

import re
from typing import Any

from qakit.conversations import EARLIER, read_turns, split_conversation
from qakit.errors import QakitError
from qakit.messages import Json
from qakit.tables.advice import Arguments, FixableError, naming
from qakit.tables.headers import match_columns
from qakit.tables.literals import unpacked
from qakit.tables.nested_fields import field_names, get_field, reach
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text, as_texts
from qakit.text import shorten

# SQuAD's, TriviaQA's, verl's and Search-R1's names for the answer inside an object.
_ANSWER_KEYS = ("text", "value", "ground_truth", "target")
_OTHER_ROLES = {"human": "user", "gpt": "assistant", "agent": "assistant"}  # ShareGPT's and MTRAG's
_CHAT_START = re.compile(r"""\s*\[\{["'](role|content)["']:""")
ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"]


def _chat(value: Any) -> list[Json] | None:
    """Return a chat's messages under OpenAI's names, or None if the value is no chat."""
    if not isinstance(value, list) or not value:
        return None
    roles = [str(get_field(each, "role", "from", "speaker") or "").strip().lower() for each in value]
    if "" in roles or not {"system", "user", "assistant", "human", "gpt"} & set(roles):
        return None
    return [
        {**each, "role": _OTHER_ROLES.get(role, role), "content": get_field(each, "content", "value", "text")}
        for each, role in zip(value, roles, strict=True)
    ]


def _reply(chat: list[Json]) -> Any:
    return chat[-1]["content"] if chat[-1]["role"] == "assistant" else None


def has_reply(cell: Any) -> bool:
    chat = _chat(unpacked(cell))
    return chat is not None and _reply(chat) is not None


def read_prompts(table: Table, column: str) -> tuple[list[str | None], list[list[Json]]]:
    """Return each row's question and the turns before it, from text, a chat or ARC's {"stem": ...}.

    A reply that ends a chat is left out, since it is what the model is to write.
    """
    questions = []
    earlier = []
    for row, cell in enumerate(table.values(column)):
        value = unpacked(cell)
        turns: list[Json] = []
        if chat := _chat(value):
            turns, cell = split_conversation(chat[:-1] if chat[-1]["role"] == "assistant" else chat, table.where(row))
        elif isinstance(text := get_field(value, "text", "stem"), str):
            cell = text
        elif isinstance(cell, list | dict):
            raise nested_error(table, row, column, "question", cell)
        elif (
            isinstance(value, str) and _CHAT_START.match(value) and any(map(_chat, map(unpacked, table.values(column))))
        ):
            raise QakitError(f"{table.where(row)}: the chat in {column} is cut off or invalid. Mend or remove the row.")
        questions.append((as_text(cell) or "").strip() or None)
        earlier.append(turns)
    return questions, earlier


def read_earlier_turns(table: Table) -> list[list[Json]] | None:
    """Read the `earlier_turns` of tasks that were saved. None if there is no such column, or it holds other things."""
    if EARLIER not in table.frame.columns:
        return None
    chats = [_chat(value) if value else [] for value in map(unpacked, table.values(EARLIER))]
    return None if None in chats else [read_turns(chat or (), table.where(row)) for row, chat in enumerate(chats)]


def is_drop_answer(value: Any) -> bool:
    """DROP's answers are {"number": ..., "date": {...}, "spans": [...]}, of which one is filled in."""
    return isinstance(value, dict) and "number" in value and "spans" in value


def answer_texts(value: Any) -> list[str] | None:
    """Return the answers in a value, or None if it holds an object with no field that is known to be one."""
    if chat := _chat(value):
        return answer_texts(_reply(chat))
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
