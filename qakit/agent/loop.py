"""The one agent loop: ask the model, run its tool calls, stop at the answer or the turn limit."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from qakit.agent.ending import OUT_OF_TURNS, AnswerFormat, Ending, read_ending
from qakit.agent.text_calls import calls_in_text
from qakit.agent.tools import Mistake, Tool, find_tool
from qakit.conversations import opening
from qakit.engine.calls import Calls, RowUsage
from qakit.engine.failures import Kind, RowFailed
from qakit.engine.loop import together
from qakit.messages import Json
from qakit.models.backend import Backend
from qakit.models.turn import Turn
from qakit.text import clean, without_keys

_REMIND_AT = 2  # turns left


@dataclass(frozen=True)
class Agent:
    model: Backend | None  # None where a trainer's own model plays
    answer_format: AnswerFormat
    system: str
    tools: Mapping[str, Tool]
    max_turns: int


@dataclass
class _Episode:
    """The transcript is the only state; the rest is counted from the replies."""

    messages: list[Json]
    replies: list[Json] = field(default_factory=list)

    def add(self, reply: Json) -> None:
        self.replies.append(reply)
        self.messages.append(
            {
                "role": "assistant",
                "content": reply["content"],
                "tool_calls": reply["tool_calls"] or None,
                "replay": reply.get("replay"),
            }
        )

    def add_user_message(self, text: str) -> None:
        """Add a user message, or extend the last one: many chat templates refuse two such turns in a row."""
        if self.messages[-1]["role"] == "user":
            text = f"{self.messages.pop()['content']}\n\n{text}"
        self.messages.append({"role": "user", "content": text})

    def total(self, tokens: str) -> int | None:
        """Return a count over all replies, or None if any is unknown."""
        counts = [reply[tokens] for reply in self.replies]
        return None if None in counts or not counts else sum(counts)


async def rollout(agent: Agent, task: Json, sample: int, calls: Calls, usage: RowUsage) -> Json:
    """Run one episode. The agent sees the system message, `earlier_turns` and `prompt`, and nothing else of the task.

    The result's `messages` start after those.
    """
    given = opening(agent.system, task)
    episode = _Episode(list(given))
    error = None
    try:
        ending = await _play(agent, episode, sample, calls, usage)
    except RowFailed as failure:
        # Filling the context window is the agent's own doing, and is scored. A prompt that never fitted is not.
        filled_the_window = failure.kind is Kind.TOO_LONG and episode.replies
        ending = Ending(None, "max_tokens" if filled_the_window else failure.stop)
        error = str(failure)
    played = episode.messages[len(given) :]
    return {
        "messages": [{key: value for key, value in each.items() if key != "replay"} for each in played],
        "answer": ending.answer,
        "stop": ending.stop,
        "turns": len(episode.replies),
        "tool_calls": sum(len(reply["tool_calls"]) for reply in episode.replies),
        "input_tokens": episode.total("input_tokens"),
        "output_tokens": episode.total("output_tokens"),
        "cost_usd": usage.usd,
        "seconds": usage.seconds,
        "error": error,
    }


async def _play(agent: Agent, episode: _Episode, sample: int, calls: Calls, usage: RowUsage) -> Ending:
    assert agent.model is not None
    answer_format = agent.answer_format
    schemas = [tool.schema for tool in agent.tools.values()]
    submit = [answer_format.tool.name] if answer_format.tool else []
    for turns_left in range(agent.max_turns, 0, -1):
        is_last = turns_left == 1
        if episode.replies and (text := reminder(answer_format, turns_left)):
            episode.add_user_message(text)
        turn = Turn(
            episode.messages,
            schemas,
            pattern=answer_format.pattern,
            last=is_last,
            submit=submit,
            read_answer=answer_format.read,
        )
        reply = await agent.model.ask(turn, calls, usage, kind="model", number=sample)
        if reply["finish"] == "malformed":
            episode.add(reply)
            if not is_last:
                episode.add_user_message(reply["mistake"])
            continue
        reply = _with_written_calls(reply, agent.tools, episode.messages)
        episode.add(reply)
        if reply["finish"] == "refused":
            return Ending(None, "refused")
        cut_off = reply["finish"] == "max_tokens"
        ending = read_ending(answer_format, reply["content"], reply["tool_calls"], cut_off=cut_off, tools=agent.tools)
        if ending != OUT_OF_TURNS:
            return ending
        if not is_last:  # nobody would read the results of the last turn's calls
            called = reply["tool_calls"]
            episode.messages += await together([run_tool_call(agent.tools, call, calls, usage) for call in called])
    return OUT_OF_TURNS


def _with_written_calls(reply: Json, tools: Mapping[str, Tool], earlier: list[Json]) -> Json:
    """Move tool calls that the server left in the reply's text into `tool_calls`."""
    if not tools or reply["tool_calls"]:
        return reply
    written = calls_in_text(reply["content"], tools, earlier)
    if written is None:
        return reply
    return {**reply, "content": written.before, "tool_calls": written.calls, "replay": None}


def reminder(answer_format: AnswerFormat, turns_left: int) -> str | None:
    """Return the reminder to submit an answer, if few turns are left."""
    if not 0 < turns_left <= _REMIND_AT:
        return None
    how = f" with `{answer_format.tool.name}`" if answer_format.tool else ""
    when = "This is your last turn" if turns_left == 1 else f"Only {turns_left} turns are left"
    return f"{when}. Submit your best answer now{how}."


async def run_tool_call(tools: Mapping[str, Tool], call: Json, calls: Calls, usage: RowUsage) -> Json:
    """Run a call that does not end the episode, and return the message with its result."""
    name = call["name"]
    try:
        tool = find_tool(tools, name)
        name = tool.name
        arguments = tool.arguments(call["arguments"])
        content = await tool.run(arguments, calls, usage) if tool.run else ""
    except Mistake as mistake:
        content = f"Error: {mistake}"
    return {"role": "tool", "content": without_keys(clean(content)), "tool_call_id": call["id"], "name": name}
