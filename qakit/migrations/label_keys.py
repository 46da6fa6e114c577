"""The keys under which a release stored a row's label.

A label is stored under a task id and an answer. The first release read some replies differently from today, so its
labels are found by reading those replies again in its way, which must therefore never change.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from qakit.agent.arguments import parse
from qakit.replies import as_label, last_box, read_free_text, read_label
from qakit.replies.labels import read_plain_label
from qakit.schema import TYPES
from qakit.text import plain

Key = tuple[str, str]
_FRAMED = re.compile(r"\\f(?:rame)?box")
_READ = ("env", "answer", "response", "messages")


def stored_keys(
    rows: pl.DataFrame,
    keys: Sequence[Key],
    lines: Mapping[Key, Sequence[Mapping[str, Any]]],
    fixed_labels: Callable[[Any], Sequence[str]],
) -> list[Key]:
    """Return the key under which each row's label is stored: today's, from `keys`, unless only an older one has it.

    `lines` holds each label's lines in the store, or none if it is from a table. `fixed_labels` returns the answers
    that an environment allows.
    """
    # The first release's lines have no `reading`. A table has no date, so any label that no row claims may be old.
    old = {key for key, saved in lines.items() if any("reading" not in line for line in saved)}
    old |= {key for key, saved in lines.items() if not saved} - set(keys)
    old |= {key for key in lines if _FRAMED.search(key[1])}  # both releases took such a reply whole
    tasks = {task for task, _ in old}
    unlabelled = [at for at, key in enumerate(keys) if key not in lines and key[0] in tasks]
    stored = list(keys)
    if not unlabelled or rows.schema.get("response") != pl.String:
        return stored
    replies = rows.select(name for name in _READ if rows.schema.get(name) == TYPES[name])[unlabelled]
    for at, row in zip(unlabelled, replies.iter_rows(named=True), strict=True):
        answer = _released_answer(row, tuple(fixed_labels(row.get("env")))) or ""
        key = keys[at][0], plain(unicodedata.normalize("NFC", answer))
        if key in old and key[1]:
            stored[at] = key
    return stored


def _released_answer(row: Mapping[str, Any], labels: tuple[str, ...]) -> str | None:
    """Return a row's answer as the first release read it. `labels` are the environment's."""
    answer: str | None = row.get("answer")
    replies = [each for each in row.get("messages") or () if each["role"] == "assistant"]
    calls = replies[-1]["tool_calls"] or () if replies else ()
    if calls:  # the first of two different submissions was taken
        submissions = (parse(call["arguments"], is_answer=True, parse_float=str, parse_int=str) for call in calls)
        given = [str(each["answer"]) for each in submissions if isinstance(each, dict) and "answer" in each]
        return given[0] if answer is None and len(given) > 1 else answer
    reply = row.get("response") or ""
    now = read_label(reply, labels) if labels else read_free_text(reply)
    if answer is not None and answer != now:  # it came from a tool, a column or the user's reader
        return answer
    return _released_reading(reply, labels)


def _released_reading(reply: str, labels: tuple[str, ...]) -> str | None:
    tail = reply.rpartition("</think>")[2]
    text = "" if "<think>" in tail else tail.strip()
    box = last_box(text, r"\\boxed")  # neither release took \fbox{} for the answer
    if labels:
        return read_plain_label(text, labels) if box is None else as_label(box, labels)
    return text if box is None else box
