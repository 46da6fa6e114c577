"""A transcript as an agent's steps and its last reply, and the step at which it went wrong."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from qakit.agent.tools import ANSWER_TOOLS
from qakit.conversations import EARLIER, first_reply, opening
from qakit.failures.tool_steps import read_steps
from qakit.frames import nested
from qakit.replies import split_thinking
from qakit.schema import TYPES
from qakit.views.rendering.marks import Wanted

Row = Mapping[str, Any]


@dataclass
class Step:
    """A message, or a tool call with its result and with what the model said before it."""

    role: str  # system, user, earlier (a reply that came with the task), tool (a lone result), assistant or call
    text: str = ""
    thinking: str = ""
    tool: str = ""
    call: str = ""
    result: str | None = None
    facts: list[str] = field(default_factory=list)
    failure: str = ""
    indices: list[int | None] = field(default_factory=list)  # in the row's `messages`

    @property
    def is_work(self) -> bool:
        return self.role == "call" and self.tool not in ANSWER_TOOLS

    def holds(self, wanted: Wanted) -> bool:
        return any(wanted.pattern.search(text) for text in (self.thinking, self.text, self.call, self.result or ""))


ERROR, HAS_REFERENCE = "error", "holds the reference"
_FACTS = {"repeated": "repeated", "failed": ERROR, "holds_reference": HAS_REFERENCE}


def outline(row: Row, aliases: Sequence[str], quotes: Sequence[Wanted] = ()) -> list[Step]:
    messages = _messages(row)
    own_from = first_reply(messages, row.get(EARLIER))
    calls = _calls(messages[own_from:], row.get("reference"), aliases, own_from)
    paired = {call["answered_at"] for call in calls}
    steps = []
    for place, message in enumerate(messages):
        content = message.get("content") or ""
        if message["role"] != "assistant" or place < own_from:
            if content and place not in paired:
                role = "earlier" if message["role"] == "assistant" else message["role"]
                steps.append(Step(role, content, indices=[message.get("index")]))
            continue
        turn = [_call_step(call, messages, quotes) for call in calls if call["called_at"] == place]
        turn = turn or [Step("assistant", indices=[message.get("index")])]
        turn[0].thinking, reply = split_thinking(content)
        turn[0].text = reply.strip()
        steps += turn
    return [step for step in steps if step.text or step.thinking or step.call]


def _messages(row: Row) -> Sequence[Row]:
    """Return the row's messages, filled in from its other columns. The user's own `messages` may be anything."""
    given = row.get("messages")
    numbered = enumerate(given if isinstance(given, list) else [])
    messages = [each | {"index": index} for index, each in numbered if isinstance(each, dict) and "role" in each]
    roles = {message["role"] for message in messages}
    if "user" not in roles and row.get("prompt"):
        messages = opening(None, {**row, "prompt": str(row["prompt"])}) + messages
    if "assistant" not in roles and row.get("response"):
        messages.append({"role": "assistant", "content": str(row["response"])})
    return messages


def _calls(replies: Sequence[Row], reference: object, aliases: Sequence[str], start: int) -> list[dict[str, Any]]:
    """Return the tool steps of the messages from `start` on."""
    if not any(each.get("tool_calls") for each in replies):
        return []
    transcript = nested("messages", [replies], TYPES["messages"]).to_frame()
    accepted = {"reference": pl.lit(None if reference is None else str(reference)), "aliases": pl.lit(list(aliases))}
    steps = read_steps(transcript.with_columns(**accepted)).drop_nulls("called_at")
    return steps.with_columns(pl.col("called_at", "answered_at") + start).to_dicts()


def _call_step(call: Row, messages: Sequence[Row], quotes: Sequence[Wanted]) -> Step:
    indices = [messages[at].get("index") for at in (call["called_at"], call["answered_at"]) if at is not None]
    step = Step("call", tool=call["tool"], call=_format_call(call, quotes), result=call["result"], indices=indices)
    step.facts = [fact for column, fact in _FACTS.items() if call[column] and step.is_work]
    return step


def _format_call(call: Row, quotes: Sequence[Wanted]) -> str:
    """Return a call with its arguments by name, or as it was written if a judge quotes it so."""
    written = f"{call['tool']}({call.get('arguments') or ''})"
    if any(quote.pattern.search(written) for quote in quotes):
        return written
    try:
        given = json.loads(call["arguments"])
        arguments = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items())
    except (ValueError, TypeError, AttributeError, RecursionError):
        return written
    return f"{call['tool']}({arguments})"


def mark_failure(steps: list[Step], row: Row, quote: Wanted | None) -> None:
    """Mark the step that a fact points to, if there is one, of an agent whose answer was wrong."""
    acts = [step for step in steps if step.role in ("call", "assistant")]
    if row.get("correct") is not False or not any(step.role == "call" for step in acts):
        return
    work = [step for step in acts if step.is_work]
    if quote and (quoting := [step for step in acts if step.holds(quote)]):
        quoting[0].failure = "the cause's quote is here"
    elif showing := [step for step in work if HAS_REFERENCE in step.facts]:
        showing[0].failure = "seen here, yet graded wrong"
    elif row.get("stop") == "max_turns":
        acts[-1].failure = "ran out of turns"
    elif work and ERROR in work[-1].facts:
        work[-1].failure = "the last call failed"
