"""The class that extends openreward's own. Importing this needs openreward."""

import json
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import openreward.environments as ors
import polars as pl
import pydantic
from fastapi import HTTPException

from qakit.adapters.scorer import Scorer
from qakit.agent.ending import outcome, submitted
from qakit.agent.tools import Tool, parameters
from qakit.conversations import EARLIER, opening
from qakit.engine.calls import Json, RowUsage
from qakit.engine.failures import RowFailed
from qakit.envs import Environment
from qakit.errors import QakitError
from qakit.loading.load_tasks import load_tasks
from qakit.messages import read_messages, to_plain_turn, turns_as_text
from qakit.pipeline.run_agent import agent_for, check_search
from qakit.text import printable

_SPLIT_TYPES: dict[str, Any] = {"train": "train", "clean_train": "train", "test": "test"}


class Splits:
    """The served tasks. A split that is named is loaded at once, so that a mistake shows; the others on first use."""

    def __init__(self, env: Environment, tasks: pl.DataFrame | None, names: Sequence[str] | None) -> None:
        self._source: pl.DataFrame | str
        if tasks is None:
            self._source = env.name
            offered = env.splits
        else:
            self._source = tasks.with_columns(pl.col("split").fill_null("train"))
            offered = self._source["split"].unique(maintain_order=True).to_list()
        self.names = list(dict.fromkeys(names or offered))
        if not self.names:
            raise QakitError("There are no tasks to serve.")
        self.types = {name: _SPLIT_TYPES.get(name, "validation") for name in self.names}
        if "holdout_train" in (names or ()):  # it holds test items, so a trainer gets it only where it was named
            self.types["holdout_train"] = "train"
        self._frames: dict[str, pl.DataFrame] = {}
        self._locks = {name: threading.Lock() for name in self.names}
        for name in names or ():
            self.tasks(name)

    def tasks(self, split: str) -> pl.DataFrame:
        with self._locks[split]:
            if split not in self._frames:
                self._frames[split] = load_tasks(self._source, split=split)
            return self._frames[split]

    def task(self, spec: Mapping[str, Any]) -> Json:
        """Return the task that a client points at. Whatever else its spec holds is never read."""
        split = spec.get("split")
        index = spec.get("index")
        if split in self.names and type(index) is int and 0 <= index < self.tasks(split).height:
            return self.tasks(split).row(index, named=True)
        raise HTTPException(400, "There is no such task. Pass one from list_tasks, or its split and index.")


class _Reply(pydantic.BaseModel):
    response: str


class _Episode(ors.Environment):
    """One session. `environment_class` sets the class's attributes and adds a method for each tool."""

    _server_scorer: ClassVar[Scorer]
    _splits: ClassVar[Splits]
    _searches: ClassVar[Mapping[str, Any]]  # by split

    def __init__(self, task_spec: Any, secrets: Mapping[str, str]) -> None:
        super().__init__(task_spec)
        self._task = self._splits.task(task_spec)
        keys = {name.lower(): value for name, value in secrets.items()}
        self._scorer = self._server_scorer.with_key(keys.get("openai_api_key"))
        has_reference = self._task["reference"] is not None
        try:
            self._scorer.require_keys(has_reference=has_reference)
        except QakitError:
            raise HTTPException(400, 'The judge needs a key. Pass secrets={"openai_api_key": ...}.') from None
        search = self._searches[self._task["split"]]
        self._agent = agent_for(self._scorer.env, search=search, search_key=keys.get("tavily_api_key"))
        self._opening = opening(self._agent.system, self._task)
        self._messages = list(self._opening)
        self._usage = RowUsage()
        self._closed = False

    @classmethod
    def name(cls) -> str:
        return cls._server_scorer.env.name

    @classmethod
    def list_splits(cls) -> list[ors.Split]:
        return [ors.Split(name=name, type=kind) for name, kind in cls._splits.types.items()]

    @classmethod
    def list_tasks(cls, split: str) -> list[Json]:
        # No task_id: it holds a digest of the reference, which three guesses would undo for a yes, no or maybe.
        listed = cls._splits.tasks(split).select("split", "source_id", "domain", "question")
        return listed.with_row_index().to_dicts()

    def get_prompt(self) -> Any:
        if any(each["role"] == "assistant" for each in self._opening):
            return [ors.TextBlock(text=turns_as_text(read_messages(self._opening)))]
        return [ors.TextBlock(text="\n\n".join(each["content"] for each in self._opening))]

    def get_messages(self) -> Any:
        turns = map(to_plain_turn, self._opening)
        return [ors.Message(role=each["role"], blocks=[ors.TextBlock(text=each["content"])]) for each in turns]

    @ors.terminal
    @ors.tool
    async def reply(self, said: _Reply) -> ors.ToolOutput:
        """Takes a reply that calls no tool. This ends the task."""
        return await self._finish({"role": "assistant", "content": said.response})

    async def _use(self, tool: Tool, arguments: Json) -> ors.ToolOutput:
        call = {"id": f"call_{len(self._messages)}", "name": tool.name, "arguments": json.dumps(arguments)}
        message = {"role": "assistant", "tool_calls": [call]}
        answer = submitted({tool.name: tool}, call)
        if answer is not None:
            is_whole_reply = tool.name not in self._agent.tools
            return await self._finish({"role": "assistant", "content": answer} if is_whole_reply else message)

        self._check_open()
        result = {"role": "tool", "tool_call_id": call["id"], "content": ""}
        self._messages += [message, result]  # before the wait, so that concurrent calls get distinct ids
        tools = {tool.name: tool, **self._agent.tools}  # the session's own hold its key
        try:
            (result["content"],) = await self._scorer.run_tools(tools, [call], self._usage)
        except RowFailed as failure:
            self._fail(str(failure))
        except QakitError as failure:
            hint = " A client passes its own Tavily key as the secret tavily_api_key."
            self._fail(str(failure), hint if self._scorer.env.search else "")
        return ors.ToolOutput(blocks=[ors.TextBlock(text=result["content"])])

    async def _finish(self, message: Json) -> ors.ToolOutput:
        self._check_open()
        self._closed = True  # one submission, even if grading it fails
        messages = read_messages([*self._messages, message])
        episode = self._task | outcome(self._scorer.env.answer_format, messages, earlier=self._task.get(EARLIER))
        try:
            (score,) = await self._scorer.score_async([episode])
        except QakitError as failure:
            self._fail(str(failure))
        if score.failure:
            self._fail(score.failure)
        # No rationale, which would give the reference away.
        verdict = "undecided" if score.undecided else score.verdict
        return ors.ToolOutput(
            blocks=[ors.TextBlock(text=f"Verdict: {verdict}." if verdict else "Scored.")],
            metadata={"verdict": score.verdict, "components": score.components, "undecided": score.undecided},
            reward=score.reward,
            finished=True,
        )

    def _check_open(self) -> None:
        # After a reward, openreward itself refuses further calls.
        if self._closed:
            raise QakitError("This episode has ended without a reward. Start a new session.")

    def _fail(self, why: str, hint: str = "") -> NoReturn:
        self._closed = True
        print(printable(f"qakit: no reward for {self._task['task_id']}: {why}"), file=sys.stderr)
        # Only the start. A service's own words come after a colon, and may quote its input, and so the reference.
        start = why.partition(": ")[0].rstrip(".")
        start += ")" * (start.count("(") - start.count(")"))
        raise QakitError(f"This episode has no reward: {start}. The server's log has the details.{hint}") from None


def environment_class(scorer: Scorer, splits: Splits, search: Any) -> Any:
    """Make the class that openreward serves."""
    env = scorer.env
    check_search(search, [env])
    is_default = env.search and search is None  # chosen once for each split, since a library is slow to open
    searches = {split: env.default_search(split) if is_default else search for split in splits.names}
    tools = dict(agent_for(env, search=searches[splits.names[0]]).tools)
    if env.answer_format.tool is None:
        whole_reply = _whole_reply_tool(env)
        tools.setdefault(whole_reply.name, whole_reply)
    for name in tools:
        if hasattr(_Episode, name):
            raise QakitError(f"{env.name} has a tool named {name!r}, a name that openreward uses. Rename the tool.")
    methods = {name: _method(tool) for name, tool in tools.items()}
    attributes = {"_server_scorer": scorer, "_splits": splits, "_searches": searches}
    return type(env.name, (_Episode,), attributes | methods)


def _whole_reply_tool(env: Environment) -> Tool:
    """Let a harness that only passes on tool calls play an environment that is answered in text."""
    system = env.system or ""
    if "<think>" in system and "\\boxed" in system:
        form = "Your whole reply: the reasoning in its tags, then the boxed answer."
    else:
        form = "Your whole reply, in the form that the task asks for."
    return Tool("submit_answer", "Give your reply. This ends the task.", parameters({"answer": form}))


def _method(tool: Tool) -> Callable[..., Any]:
    """Declare a tool to openreward. Its arguments pass through unchecked, to be read as `run_agent` reads them."""

    class Arguments(pydantic.BaseModel, extra="allow"):
        @classmethod
        def model_json_schema(cls, *args: Any, **kwargs: Any) -> Json:
            return tool.parameters

    async def method(self: _Episode, arguments: Arguments) -> ors.ToolOutput:
        return await self._use(tool, arguments.model_dump())

    method.__doc__ = tool.description
    return ors.tool(exclusive=tool.ends_episode, concurrent=not tool.ends_episode)(method)
