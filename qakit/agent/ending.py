"""Reading an episode that was played elsewhere, as the agent loop would have read it."""

from collections.abc import Sequence

from qakit.agent.loop import read_reply, submitted
from qakit.agent.tools import Tool, parameters
from qakit.engine.calls import Json
from qakit.envs import environment
from qakit.models import chat
from qakit.models.turn import Turn


def transcript(messages: Sequence[Json]) -> list[Json]:
    """Give chat messages in the form of the `messages` column."""
    read: list[Json] = []
    names: dict[str, str] = {}
    for message in messages:
        content, called = chat.read_message(message, Turn(read))
        names |= {call["id"]: call["name"] for call in called}
        answers = message.get("tool_call_id")
        about = {"tool_call_id": answers, "name": message.get("name") or names.get(answers or "")}
        read.append({"role": message.get("role"), "content": content, "tool_calls": called or None, **about})
    return read


def outcome(name: str, messages: Sequence[Json], cut_off: bool = False, also: Sequence[str] = ()) -> Json:
    """Give `run_agent`'s columns for a transcript. `stop` is "max_turns" if it ends on calls that await results.

    `also` names other tools whose `answer` ends an episode.
    """
    env = environment(name)
    replies = [message for message in messages if message["role"] == "assistant"]
    content = replies[-1]["content"] if replies else ""
    called = [call for reply in replies for call in reply["tool_calls"] or ()]
    names = [*also, *([env.answer_tool.name] if env.answer_tool else [])]
    ending = {name: Tool(name, "", parameters({"answer": ""})) for name in names}
    answer = next((said for call in called if (said := submitted(ending, call)) is not None), None)
    without = "no_answer"
    if answer is None and not cut_off and replies and replies[-1]["tool_calls"]:
        without = "max_turns"
    elif answer is None:
        answer, without = read_reply(env, content, cut=cut_off), "max_tokens" if cut_off else "no_answer"
    return {
        "messages": list(messages),
        "response": content,
        "answer": answer or None,
        "stop": "answered" if answer else without,
        "turns": len(replies),
        "tool_calls": len(called),
    }
