"""The class that extends openreward's own. Importing this needs openreward."""

import copy
import dataclasses
import json
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import openreward.environments as ors
import polars as pl
import pydantic
from fastapi import HTTPException

from qakit.adapters._episodes import Scorer, agent_for, in_thread, run_tools
from qakit.agent.ending import outcome, transcript
from qakit.agent.loop import submitted
from qakit.agent.tools import Tool, parameters
from qakit.agent.web_tools import Browser
from qakit.engine.calls import Json, RowUsage
from qakit.engine.retry import RowFailed
from qakit.envs import environment
from qakit.errors import QakitError
from qakit.graders.judge import Judge
from qakit.models.model import Model
from qakit.pipeline.grade import graders_for
from qakit.pipeline.load_tasks import load_tasks
from qakit.pipeline.run_agent import browser_for
from qakit.schema import components_of
from qakit.search.tavily import Tavily

__all__: list[str] = []

# For an environment that is answered in text, played by a harness that only passes tool calls on.
_WHOLE_REPLY = Tool(
    "submit_answer",
    "Give your reply. This ends the task.",
    parameters({"answer": "Your whole reply: the reasoning in its tags, then the boxed answer."}),
)
_SPLIT_TYPES: dict[str, Any] = {"train": "train", "holdout_train": "train", "test": "test"}


class _Splits:
    """Each split's tasks, loaded when they are first asked for."""

    def __init__(self, env: str, names: Sequence[str]) -> None:
        self._env, self._frames = env, dict[str, pl.DataFrame]()
        self.locks = {name: threading.Lock() for name in names}

    def __getitem__(self, split: str) -> pl.DataFrame:
        with self.locks[split]:
            if split not in self._frames:
                self._frames[split] = load_tasks(self._env, split=split)
            return self._frames[split]


class _Reply(pydantic.BaseModel):
    response: str


class _Episode(ors.Environment):
    """One session. `environment_class` sets the class's attributes and adds the environment's tools."""

    scorer: ClassVar[Scorer]
    splits: ClassVar[_Splits]
    browsers: ClassVar[Mapping[bool, Browser | None]]  # by whether a task is a starter task

    def __init__(self, task_spec: Any, secrets: Mapping[str, str]) -> None:
        super().__init__(task_spec)
        # The client only points at a task. Whatever else its spec holds is never read.
        split, index = task_spec.get("split"), task_spec.get("index")
        known = isinstance(split, str) and split in self.splits.locks
        if not (known and type(index) is int and 0 <= index < self.splits[split].height):
            raise HTTPException(400, "There is no such task. Pass one from list_tasks, or its split and index.")
        self._task = self.splits[split].row(index, named=True)
        keys = {name.lower(): value for name, value in secrets.items()}
        self._scorer = _with_openai_key(self.scorer, keys.get("openai_api_key"))
        try:
            self._scorer.require_keys()
        except QakitError:
            raise HTTPException(400, 'The judge needs a key. Pass secrets={"openai_api_key": ...}.') from None
        browser = _with_tavily_key(self.browsers[split == "starter"], keys.get("tavily_api_key"))
        self._agent = agent_for(self.scorer.env, browser)
        self._opening = {"system": self._agent.system, "user": self._task["prompt"]}
        self._messages: list[Json] = [{"role": role, "content": text} for role, text in self._opening.items()]
        self._usage, self._failed = RowUsage(), False

    @classmethod
    def name(cls) -> str:
        return cls.scorer.env

    @classmethod
    def list_splits(cls) -> list[ors.Split]:
        return [ors.Split(name=name, type=_SPLIT_TYPES.get(name, "validation")) for name in cls.splits.locks]

    @classmethod
    def list_tasks(cls, split: str) -> list[Json]:
        # No task_id: it holds a digest of the reference, which three guesses would undo for a yes, no or maybe.
        return cls.splits[split].select("split", "source_id", "domain", "question").with_row_index().to_dicts()

    def get_prompt(self) -> Any:
        return [ors.TextBlock(text="\n\n".join(self._opening.values()))]

    def get_messages(self) -> Any:
        roles: Any = self._opening
        return [ors.Message(role=role, blocks=[ors.TextBlock(text=text)]) for role, text in roles.items()]

    @ors.terminal
    @ors.tool
    async def reply(self, said: _Reply) -> ors.ToolOutput:
        """Takes a reply that calls no tool. This ends the task."""
        return await self._finish({"role": "assistant", "content": said.response})

    async def _use(self, tool: Tool, arguments: Json) -> ors.ToolOutput:
        call = {"id": f"call_{len(self._messages)}", "name": tool.name, "arguments": json.dumps(arguments)}
        message = {"role": "assistant", "tool_calls": [call]}
        if (answer := submitted({tool.name: tool}, call)) is not None:
            return await self._finish({"role": "assistant", "content": answer} if tool is _WHOLE_REPLY else message)
        self._check_open()
        result = {"role": "tool", "tool_call_id": call["id"], "content": ""}
        self._messages += [message, result]
        try:
            (result["content"],) = await run_tools({tool.name: tool, **self._agent.tools}, [call], self._usage)
        except RowFailed as failure:
            self._fail(str(failure))
        except QakitError as failure:
            self._fail(f"{failure} A client passes its own Tavily key as the secret tavily_api_key.")
        return ors.ToolOutput(blocks=[ors.TextBlock(text=result["content"])])

    async def _finish(self, message: Json) -> ors.ToolOutput:
        self._check_open()
        self._failed = True  # until there is a reward; from then on openreward itself refuses further calls
        row = self._task | outcome(self.scorer.env, transcript([*self._messages, message]))
        scored = await in_thread(lambda: self._scorer([row]))
        result = scored.row(0, named=True)
        if failure := result["failure"]:
            print(f"qakit: no reward for {result['task_id']}: {failure}", file=sys.stderr)
            # Only the start, since the rest may quote the judge, and the judge the reference.
            self._fail(f"{failure.partition(': ')[0].rstrip('.')}. The server's log has the details.")
        # No rationale, which would give the reference away.
        parts = {name: result[f"r_{name}"] for name in components_of(scored)}
        return ors.ToolOutput(
            blocks=[ors.TextBlock(text=f"Verdict: {result['verdict']}.")],
            metadata={"verdict": result["verdict"], "components": parts},
            reward=result["reward"],
            finished=True,
        )

    def _check_open(self) -> None:
        if self._failed:
            raise QakitError("This episode has ended without a reward. Start a new session.")

    def _fail(self, why: str) -> NoReturn:
        self._failed = True
        raise QakitError(f"This episode has no reward: {why}") from None


def _with_openai_key(scorer: Scorer, key: str | None) -> Scorer:
    graders = [
        Judge(each.model._with_key(key), prompt=each.prompt, votes=each.votes)
        if isinstance(each, Judge) and isinstance(each.model, Model)
        else each
        for each in graders_for(scorer.env, scorer.grader)
    ]
    return dataclasses.replace(scorer, grader=graders or None)


def _with_tavily_key(browser: Browser | None, key: str | None) -> Browser | None:
    if not (key and browser and isinstance(browser.backend, Tavily)):
        return browser
    backend = copy.copy(browser.backend)
    backend._api_key, backend.keyless = key, False
    return dataclasses.replace(browser, backend=backend)


def _method(tool: Tool) -> Callable[..., Any]:
    """Declare a tool to openreward. Its arguments pass through unchecked, to be read as `run_agent` reads them."""

    class Arguments(pydantic.BaseModel, extra="allow"):
        @classmethod
        def model_json_schema(cls, *args: Any, **kwargs: Any) -> Json:
            return tool.parameters

    async def method(self: _Episode, arguments: Arguments) -> ors.ToolOutput:
        return await self._use(tool, arguments.model_dump())

    method.__doc__ = tool.description
    return ors.tool(exclusive=tool.run is None, concurrent=tool.run is not None)(method)


def environment_class(scorer: Scorer, names: Sequence[str] | None, search: Any) -> Any:
    """Make the class that openreward serves. Splits that are named are loaded now, so that a mistake shows at once."""
    env = environment(scorer.env)
    scorer.check()
    splits = _Splits(env.name, names or env.splits)
    for name in names or ():
        splits[name]
    browsers = {starter: browser_for(search, starter) if env.searches else None for starter in (False, True)}
    tools = list(agent_for(env.name, browsers[False]).tools.values()) or [_WHOLE_REPLY]
    methods = {tool.name: _method(tool) for tool in tools}
    return type(env.name, (_Episode,), {"scorer": scorer, "splits": splits, "browsers": browsers, **methods})
