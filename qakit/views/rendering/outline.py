"""A transcript as an agent's steps and its last reply, and the step at which it went wrong."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from qakit.agent.tools import ANSWER_TOOLS
from qakit.conversations import EARLIER, first_reply, opening
from qakit.envs import find_environment
from qakit.failures.symptoms.tools import FAILED_RESULT
from qakit.replies import split_thinking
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


ERROR, REPEATED, HAS_REFERENCE = "error", "repeated", "holds the reference"


def read_steps(row: Row, reference: Wanted | None, quotes: Sequence[Wanted] = ()) -> list[Step]:
    messages = _messages(row)
    steps = []
    paired: set[int] = set()
    own_from = first_reply(messages, row.get(EARLIER))
    for place, message in enumerate(messages):
        content = message.get("content") or ""
        if message["role"] != "assistant" or place < own_from:
            if content and place not in paired:
                role = "earlier" if message["role"] == "assistant" else message["role"]
                steps.append(Step(role, content, indices=[message.get("index")]))
            continue
        thinking, reply = split_thinking(content)
        turn = []
        for call in message.get("tool_calls") or []:
            turn.append(Step("call", tool=call["name"], call=_format_call(call, quotes)))
            if (found := _result_of(call, messages, place, paired)) is not None:
                turn[-1].result = messages[found].get("content") or ""
                turn[-1].indices.append(messages[found].get("index"))
                paired.add(found)
        turn = turn or [Step("assistant")]
        turn[0].thinking = thinking
        turn[0].text = reply.strip()
        for step in turn:
            step.indices.append(message.get("index"))
        steps += turn
    _add_facts([step for step in steps if step.is_work], reference)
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


def _result_of(call: Row, messages: Sequence[Row], place: int, paired: set[int]) -> int | None:
    """Find a call's result within its own turn, since some servers use one id again and again.

    Some logs keep no ids, and then the results come in the order of the calls.
    """
    turn = itertools.takewhile(lambda later: messages[later]["role"] == "tool", range(place + 1, len(messages)))
    ids = {later: messages[later].get("tool_call_id") for later in turn if later not in paired}
    called = {each.get("id") for each in messages[place]["tool_calls"]}
    own = [later for later, answers in ids.items() if answers == call.get("id")]
    unclaimed = [later for later, answers in ids.items() if answers not in called]
    return next(iter(own or unclaimed), None)


def _format_call(call: Row, quotes: Sequence[Wanted]) -> str:
    """Return a call with its arguments by name, or as it was written if a judge quotes it so."""
    written = f"{call['name']}({call.get('arguments') or ''})"
    if any(quote.pattern.search(written) for quote in quotes):
        return written
    try:
        given = json.loads(call["arguments"])
        arguments = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items())
    except (ValueError, TypeError, AttributeError, RecursionError):
        return written
    return f"{call['name']}({arguments})"


def _add_facts(work: list[Step], reference: Wanted | None) -> None:
    if not work:
        return
    failed = pl.Series([(step.result or "")[:80] for step in work]).str.contains(FAILED_RESULT)
    made = set()
    for step, has_failed in zip(work, failed, strict=True):
        if step.call in made:
            step.facts.append(REPEATED)
        made.add(step.call)
        if has_failed:
            step.facts.append(ERROR)
        elif reference and reference.pattern.search(step.result or ""):
            step.facts.append(HAS_REFERENCE)


def mark_failure(steps: list[Step], row: Row, quote: Wanted | None) -> None:
    """Mark one step of an agent whose answer was wrong: the first of the rules below that applies names it."""
    acts = [step for step in steps if step.role in ("call", "assistant")]
    if row.get("correct") is not False or not any(step.role == "call" for step in acts):
        return
    last = acts[-1]
    work = [step for step in acts if step.is_work] or [last]
    env = find_environment(row.get("env"))
    funnel = env.search_steps if env else ()
    mode = row.get("failure_mode")
    if quote and (quoting := [step for step in acts if step.holds(quote)]):
        quoting[0].failure = "the cause's quote is here"
    elif row.get("stop") == "max_turns":
        last.failure = "ran out of turns"
    elif mode in funnel:
        step = last if mode == funnel[-1] else work[-1]
        step.failure = str(mode).replace("_", " ")
    elif any(HAS_REFERENCE in step.facts for step in work):
        last.failure = "wrong, though a result held the reference"
    elif ERROR in work[-1].facts:
        work[-1].failure = "the last call failed"
    else:
        last.failure = "the answer was graded wrong"
