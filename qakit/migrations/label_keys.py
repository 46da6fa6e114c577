"""The keys under which a release stored a row's label.

A label is stored under a task id and an answer. The releases read some replies differently from today, so their
labels are found by reading those replies again in their way, which must therefore never change. A line's `reading`
tells which: the first release wrote none, and the second wrote 2.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from qakit.agent.arguments import parse
from qakit.replies import after_thinking, as_label, last_box, own_words, read_free_text, read_label, stated_answers
from qakit.replies.foreign import PLACEHOLDER
from qakit.replies.labels import read_plain_label
from qakit.schema import TYPES
from qakit.text import plain

Key = tuple[str, str]
_FRAMED = re.compile(r"\\f(?:rame)?box")
_RUN_ON = re.compile(r"\n(?:Q|Question|Problem|Human|User|问题)[:：]")
_READ = ("env", "answer", "response", "messages")


def stored_keys(
    rows: pl.DataFrame,
    keys: Sequence[Key],
    lines: Mapping[Key, Sequence[Mapping[str, Any]]],
    fixed_labels: Callable[[Any], Sequence[str]],
) -> list[Key]:
    """Return the key under which each row's label is stored: today's, from `keys`, unless only an older one has it.

    `lines` holds each label's lines in the store, or none for a table's label or a note. `fixed_labels` returns the
    answers that an environment allows.
    """
    # A table has no date, so any label that no row claims may be old.
    undated = {key for key, saved in lines.items() if not saved} - set(keys)
    first, second = (
        undated | {key for key, saved in lines.items() if any(line.get("reading") == reading for line in saved)}
        for reading in (None, 2)
    )
    first |= {key for key in lines if _FRAMED.search(key[1])}  # both releases took such a reply whole
    tasks = {task for task, _ in first | second}
    unlabelled = [at for at, key in enumerate(keys) if key not in lines and key[0] in tasks]
    stored = list(keys)
    if not unlabelled or rows.schema.get("response") != pl.String:
        return stored
    replies = rows.select(name for name in _READ if rows.schema.get(name) == TYPES[name])[unlabelled]
    for at, row in zip(unlabelled, replies.iter_rows(named=True), strict=True):
        labels = tuple(fixed_labels(row.get("env")))
        for old, read in ((first, _first_answer), (second, _second_answer)):
            key = keys[at][0], plain(unicodedata.normalize("NFC", read(row, labels) or ""))
            if key in old and key[1] and (lines[key] or not lines.get(stored[at])):
                stored[at] = key
    return stored


def _second_answer(row: Mapping[str, Any], labels: tuple[str, ...]) -> str | None:
    """Return a row's answer as the second release read it, which knew of no other voice than an invented question."""
    reply = row.get("response") or ""
    now = read_label(reply, labels) if labels else read_free_text(reply)
    if row.get("answer") not in (None, now):  # it came from a tool, a column or the user's reader
        return None
    text = after_thinking(reply)
    statements = stated_answers(text)
    run_on = _RUN_ON.search(text, statements[0].end) if statements else None
    kept = text[: run_on.start()] if run_on else text
    if not labels and "\\boxed" not in kept:
        return text.strip()
    released = _released_reading(kept, labels)
    differs = own_words(reply).strip() != kept.strip() or now is None or PLACEHOLDER.match(released or "")
    return released if differs else now


def _first_answer(row: Mapping[str, Any], labels: tuple[str, ...]) -> str | None:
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
