"""The one agent loop: ask the model, run its tool calls, stop at the answer or the turn limit."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from qakit.agent.tools import Mistake, Tool, find_tool
from qakit.engine.calls import Calls, Json, RowUsage
from qakit.engine.loop import together
from qakit.engine.retry import RowFailed, TooLong
from qakit.envs.definition import Environment
from qakit.models.ask import AnyModel, ask
from qakit.models.turn import Turn
from qakit.text import after_thinking, clean, last_box

_WARN_AT = 2  # turns left


@dataclass(frozen=True)
class Agent:
    model: AnyModel
    env: Environment
    system: str
    tools: Mapping[str, Tool]
    max_turns: int


@dataclass
class _Episode:
    """The transcript is the only state; the rest is counted along the way."""

    messages: list[Json]
    replies: list[Json] = field(default_factory=list)

    def total(self, tokens: str) -> int | None:
        counts = [reply[tokens] for reply in self.replies]
        return None if None in counts or not counts else sum(counts)


async def rollout(agent: Agent, prompt: str, sample: int, calls: Calls, usage: RowUsage) -> Json:
    """Run one episode. The agent sees the prompt and the system message, and nothing else of the task.

    The result's `messages` start after those two.
    """
    opening = [{"role": "system", "content": agent.system}] if agent.system else []
    episode = _Episode([*opening, {"role": "user", "content": prompt}])
    answer = error = None
    try:
        answer, stop = await _play(agent, episode, sample, calls, usage)
    except RowFailed as failure:
        # Filling the context window is the agent's own doing, and is scored. A prompt that never fitted is not.
        stop = "max_tokens" if isinstance(failure, TooLong) and episode.replies else failure.stop
        error = str(failure)
    replies, played = episode.replies, episode.messages[len(opening) + 1 :]
    return {
        "messages": [{key: value for key, value in each.items() if key != "replay"} for each in played],
        "answer": answer,
        "stop": stop,
        "turns": len(replies),
        "tool_calls": sum(len(reply["tool_calls"]) for reply in replies),
        "input_tokens": episode.total("input_tokens"),
        "output_tokens": episode.total("output_tokens"),
        "cost_usd": usage.usd,
        "seconds": usage.seconds,
        "error": error,
    }


async def _play(agent: Agent, episode: _Episode, sample: int, calls: Calls, usage: RowUsage) -> tuple[str | None, str]:
    env, messages = agent.env, episode.messages
    schemas = [tool.schema for tool in agent.tools.values()]
    submit = [env.answer_tool.name] if env.answer_tool else []
    for left in range(agent.max_turns, 0, -1):
        if episode.replies and (text := reminder(env, left)):
            messages.append({"role": "user", "content": text})
        turn = Turn(messages, schemas, pattern=env.reply_pattern, last=left == 1, submit=submit)
        reply = await ask(agent.model, turn, calls, usage, kind="model", number=sample)
        episode.replies.append(reply)
        content, called, finish = reply["content"], reply["tool_calls"], reply["finish"]
        messages.append(
            {"role": "assistant", "content": content, "tool_calls": called or None, "replay": reply.get("replay")}
        )
        if finish == "refused":
            return None, "refused"
        for call in called:
            if (answer := submitted(agent.tools, call)) is not None:
                return (answer, "answered") if answer else (None, "no_answer")
        if (cut := finish == "max_tokens") or not called:
            answer = read_reply(env, content, cut=cut)
            return answer, "answered" if answer else "max_tokens" if cut else "no_answer"
        if left > 1:  # nobody would read the results of the last turn's calls
            messages += await together([run_tool_call(agent.tools, call, calls, usage) for call in called])
    return None, "max_turns"


def reminder(env: Environment, left: int) -> str | None:
    """Tell the agent to submit when few turns are left."""
    if not 0 < left <= _WARN_AT:
        return None
    how = f" with `{env.answer_tool.name}`" if env.answer_tool else ""
    when = "This is your last turn" if left == 1 else f"Only {left} turns are left"
    return f"{when}. Submit your best answer now{how}."


def read_reply(env: Environment, content: str, *, cut: bool) -> str | None:
    """Read the answer in a reply's text. Cut-off prose is not an answer, but a finished box is."""
    return None if cut and not last_box(after_thinking(content)) else env.read_answer(content)


def submitted(tools: Mapping[str, Tool], call: Json) -> str | None:
    """Give the answer, if this is a sound call to the tool that ends the episode."""
    try:
        tool = find_tool(tools, call["name"])
        return None if tool.run else str(tool.arguments(call["arguments"])["answer"]).strip()
    except Mistake:
        return None


async def run_tool_call(tools: Mapping[str, Tool], call: Json, calls: Calls, usage: RowUsage) -> Json:
    """Run a call that does not end the episode, and give the message with its result."""
    name = call["name"]
    try:
        tool = find_tool(tools, name)
        name, arguments = tool.name, tool.arguments(call["arguments"])
        content = await tool.run(arguments, calls, usage) if tool.run else ""
    except Mistake as mistake:
        content = f"Error: {mistake}"
    return {"role": "tool", "content": clean(content), "tool_call_id": call["id"], "name": name}
