"""A row's answer as the first release read it. Labels were saved under that text, so this must never change."""

from collections.abc import Mapping
from typing import Any

from qakit.agent.arguments import parse
from qakit.replies import as_label, last_box, read_free_text, read_label
from qakit.replies.labels import read_plain_label

COLUMNS = ("env", "answer", "response", "messages")


def first_answer(row: Mapping[str, Any], labels: tuple[str, ...]) -> str | None:
    """Give the answer as the first release reads it, for its labels to attach. `labels` are the environment's."""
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
    return _first_reading(reply, labels)


def _first_reading(reply: str, labels: tuple[str, ...]) -> str | None:
    tail = reply.rpartition("</think>")[2]
    text = "" if "<think>" in tail else tail.strip()
    box = last_box(text, r"\\boxed")  # neither release took \fbox{} for the answer
    if labels:
        return read_plain_label(text, labels) if box is None else as_label(box, labels)
    return text if box is None else box
