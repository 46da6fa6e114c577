"""Single values in a log, any of which may be missing."""

import math
import re
from collections.abc import Iterable
from typing import Any

from qakit.messages import Json, read_messages
from qakit.models.turn import count
from qakit.tables.literals import unpacked
from qakit.tables.typed_values import as_text, as_texts
from qakit.text import shorten

_QUESTION_FIELDS = ("question", "problem", "query", "input")
_REFERENCE_FIELDS = ("ground_truth", "target", "answer")
# Numbers that name a task or repeat an answer.
NO_SCORE = re.compile(
    r"""
      (.*_)? (u?id | index | idx)                                  # uid, request_id, index
    | pred (iction)?
    | ((extracted | model | final | gold | golden) _)? answer      # extracted_answer
    | data_source
    """,
    re.VERBOSE,
)


def as_number(value: Any) -> float | None:
    """Return a finite number. An integer that no float holds raises OverflowError."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def error_text(error: Any) -> str | None:
    """Return a failure that was recorded as text or as an object, in one line."""
    if isinstance(error, dict):
        error = error.get("error_chain_repr") or error.get("message") or error
    return shorten(str(error)) if error else None


def total_tokens(usages: Iterable[Any], *names: str) -> int | None:
    """Add up these counts over several calls; None if no call has any."""
    counts = [count(usage, name) for usage in usages for name in names]
    known = [each for each in counts if each is not None]
    return sum(known) if known else None


def question_in(fields: Json) -> str | None:
    """Find the question among the fields of a task."""
    by_name = {name.lower(): value for name, value in fields.items()}
    texts = (by_name.get(name) for name in _QUESTION_FIELDS)
    return next((text for text in texts if isinstance(text, str) and text.strip()), None)


def conversation(prompt: Any) -> list[Json]:
    """Return a prompt, which is plain text or a chat written as JSON, as messages."""
    if isinstance(prompt, list) and len(prompt) == 1:  # lm-eval wraps a chat's JSON in a list
        prompt = prompt[0]
    chat = unpacked(prompt)
    is_chat = chat and isinstance(chat, list) and all(isinstance(each, dict) and "role" in each for each in chat)
    return read_messages(chat if is_chat else as_text(prompt))


def split_at_reply(messages: list[Json], given: list[Json]) -> tuple[list[Json], list[Json]]:
    """Split a transcript at the model's first reply to the user. The replies in the `given` prompt are not its own."""
    roles = [message["role"] for message in messages]
    asked = roles.index("user") if "user" in roles else 0
    replies = [at for at, role in enumerate(roles) if role == "assistant"]
    examples = sum(message["role"] == "assistant" for message in given)
    replied = next((at for at in replies[examples:] if at >= asked), len(roles))
    return messages[:replied], messages[replied:]


def references_in(value: Any) -> list[str]:
    """Read a reference that may be any JSON. Only a list of texts is a choice of answers; [1, 2] is one answer."""
    if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in _REFERENCE_FIELDS:
        return references_in(next(iter(value.values())))
    if isinstance(value, list) and len(value) > 1 and not all(isinstance(item, str) for item in value):
        return as_texts(as_text(value))
    return as_texts(value)
