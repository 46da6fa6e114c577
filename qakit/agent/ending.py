"""How an episode ended: the one reading, for live runs, loaded runs and trainers alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qakit.agent.text_calls import calls_in_text
from qakit.agent.tools import Mistake, Tool, find_tool, parameters
from qakit.conversations import first_reply
from qakit.errors import QakitError
from qakit.messages import Json
from qakit.replies import after_thinking, own_words, same_answer, stated_answers
from qakit.text import clean, explain, shorten


@dataclass(frozen=True)
class AnswerFormat:
    """How an environment takes its answer."""

    read: Callable[[str], str | None]  # from a whole reply, thinking included, to the answer
    tool: Tool | None = None  # ends the episode with its argument `answer`
    pattern: str | None = None  # what constrained decoding holds a reply to


@dataclass(frozen=True)
class UserReader:
    """A user's `read_answer`, as the `read` of an `AnswerFormat`. It is given the text after the thinking."""

    env: str
    function: Callable[[str], Any]

    def __call__(self, reply: str) -> str | None:
        text = after_thinking(reply).strip()
        if not text:
            return None
        try:
            answer = self.function(text)
        except Exception as error:
            raise self._fault(f"raised {explain(error)}", text) from None
        if answer is None:
            return None
        if type(answer).__str__ is object.__str__ and not isinstance(answer, int | float):  # a match, a list, a tuple
            raise self._fault(f"returned a {type(answer).__name__}", text)
        return clean(str(answer)).strip() or None

    def _fault(self, what: str, text: str) -> QakitError:
        return QakitError(
            f"Environment {self.env!r}: read_answer {what} on the reply {shorten(text, 120)!r}. "
            "Make it return the answer as text, or None where a reply has no answer."
        )


class Ending(NamedTuple):
    answer: str | None
    stop: str


OUT_OF_TURNS = Ending(None, "max_turns")


def read_ending(
    answer_format: AnswerFormat,
    content: str,
    calls: Sequence[Json] = (),
    *,
    cut_off: bool = False,
    tools: Mapping[str, Tool] | None = None,
) -> Ending:
    """Read an episode as if this reply were its last. `OUT_OF_TURNS` means that its calls await their results.

    `tools` are those that the model was offered; by default, only the one that takes the answer.
    """
    if tools is None:
        tools = _answer_tools(answer_format)
    if tools and not calls and (written := calls_in_text(content, tools)):
        calls = written.calls
    if calls:
        ending = _submission(tools, calls)
        if ending:
            return ending
        if not cut_off:
            return OUT_OF_TURNS
    if cut_off and not (content := _up_to_finished_answer(content)):
        return Ending(None, "max_tokens")
    if answer := answer_format.read(content):
        return Ending(answer, "answered")
    return Ending(None, "max_tokens" if cut_off else "no_answer")


def _up_to_finished_answer(reply: str) -> str:
    """Cut-off prose is not an answer, but a finished box or pair of tags is."""
    text = own_words(reply)
    statements = stated_answers(text)
    boxes = [each for each in statements if each.kind == "box"]
    tags = [each for each in statements if each.kind == "tag" and text.endswith("answer>", 0, each.end)]
    if not any(each.text for each in boxes + tags):
        return ""
    last = statements[-1]
    is_broken_off = last not in boxes + tags and not text[last.end :].strip(" ")
    return text[: last.start] if is_broken_off else text


def outcome(
    answer_format: AnswerFormat,
    messages: Sequence[Json],
    cut_off: bool = False,
    also: Sequence[str] = (),
    earlier: Sequence[Json] | None = None,
) -> Json:
    """Return `run_agent`'s columns for an episode that was played elsewhere.

    `stop` is "max_turns" if it ends on calls that await results. `also` names other tools whose `answer` ends it.
    `earlier` are the task's earlier turns, whose replies are not the model's.
    """
    tools = _answer_tools(answer_format, also)
    replies = [message for message in messages[first_reply(messages, earlier) :] if message["role"] == "assistant"]
    calls = [call for reply in replies for call in reply["tool_calls"] or ()]
    last: Json = replies[-1] if replies else {"content": "", "tool_calls": None}
    # A live run stops at the first submission, so whatever another harness played after it does not count.
    submissions = (_submission(tools, reply["tool_calls"] or ()) for reply in replies)
    ending = next(filter(None, submissions), None)
    if ending is None:
        ending = read_ending(answer_format, last["content"], last["tool_calls"] or (), cut_off=cut_off, tools=tools)
    return {
        "messages": list(messages),
        "response": last["content"],
        "answer": ending.answer,
        "stop": ending.stop,
        "turns": len(replies),
        "tool_calls": len(calls),
    }


def submitted(tools: Mapping[str, Tool], call: Json) -> str | None:
    """Return the answer, if this is a sound call to a tool that ends the episode."""
    try:
        tool = find_tool(tools, call["name"])
        if not tool.ends_episode:
            return None
        return str(tool.arguments(call["arguments"])["answer"]).strip()
    except Mistake:
        return None


def _submission(tools: Mapping[str, Tool], calls: Sequence[Json]) -> Ending | None:
    """Read one turn's calls. Two different answers at once are no answer."""
    answers = [answer for call in calls if (answer := submitted(tools, call)) is not None]
    if not answers:
        return None
    first, *others = answers
    if first and all(same_answer(first, other) for other in others if other):
        return Ending(first, "answered")
    return Ending(None, "no_answer")


def _answer_tools(answer_format: AnswerFormat, also: Sequence[str] = ()) -> dict[str, Tool]:
    tools = {name: Tool(name, "", parameters({"answer": ""})) for name in also}
    if answer_format.tool:
        tools[answer_format.tool.name] = answer_format.tool
    return tools
