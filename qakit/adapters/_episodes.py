"""What the adapters share: reading an episode that a trainer played, running its tools, and scoring it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from qakit.agent.loop import Agent, run_tool_call
from qakit.agent.tools import Tool
from qakit.agent.web_tools import Browser
from qakit.analysis.reward_breakdown import Component, reward_breakdown
from qakit.engine import loop
from qakit.engine.batch import Execution
from qakit.engine.calls import Calls, Json, RowUsage
from qakit.engine.progress import Tally
from qakit.errors import QakitError
from qakit.graders.judge import Judge
from qakit.graders.overlap import Overlap
from qakit.graders.rules import Rules
from qakit.models.hosted import require_key
from qakit.models.model import Model
from qakit.pipeline.grade import Graders, grade, graders_for
from qakit.pipeline.run_agent import Setup
from qakit.replies import THINKING
from qakit.schema import RUN, TASK, weights_of
from qakit.text import clean

__all__: list[str] = []

T = TypeVar("T")
_DECLARED = {**TASK, **RUN}


def as_grader(judge: Any) -> Graders:
    """Read a grader, also in the forms that JSON can spell: "offline", a model's name, or settings."""
    if isinstance(judge, Mapping):
        settings = dict(judge)
        own = {name: settings.pop(name) for name in ("prompt", "votes") if name in settings}
        if "model" not in settings:
            raise QakitError('A judge\'s settings need "model", as in {"model": "gpt-6-luna", "base_url": ...}.')
        return Judge(Model(settings.pop("model"), **settings), **own)
    if judge == "offline":
        return [Rules(), Overlap()]
    return Judge(judge) if isinstance(judge, str | Model) else judge


@dataclass(frozen=True)
class Scorer:
    """`grade` and `reward_breakdown` with their arguments fixed, so that a trainer gets the notebooks' rewards."""

    env: str
    grader: Graders = None
    rubric: str | None = None
    components: Mapping[str, Component] | None = None
    weights: Mapping[str, float] | None = None
    cache: bool = True

    def check(self) -> dict[str, float]:
        """Refuse a wrong grader, rubric or weight before any episode is paid for, and give each component's weight."""
        graders_for(self.env, self.grader)
        # The user's components are left out here, since they may read columns that only real rows have.
        blanks = {name: pl.lit(0.0) for name in self.components or ()}
        row = self._frame([{}]).with_columns(correct=False)
        (weights,) = weights_of(reward_breakdown(row, self.rubric, components=blanks, weights=self.weights)).values()
        return weights

    def require_keys(self) -> None:
        for grader in graders_for(self.env, self.grader):
            if isinstance(grader, Judge) and isinstance(grader.model, Model):
                require_key(grader.model, "judge")

    def __call__(self, rows: Sequence[Json]) -> pl.DataFrame:
        """Score rows, each a task with an episode's outcome. Where `reward` is null, `failure` says why."""
        graded = grade(self._frame(rows), self.grader, cache=self.cache, progress=False)
        scored = reward_breakdown(graded, self.rubric, components=self.components, weights=self.weights)
        why = pl.coalesce("error", "grade_error", pl.lit("A component with a weight has no value."))
        return scored.with_columns(failure=pl.when(pl.col("reward").is_null()).then(why))

    def _frame(self, rows: Sequence[Json]) -> pl.DataFrame:
        names = dict.fromkeys([*_DECLARED, *(name for row in rows for name in row)])
        columns = [
            pl.Series(name, clean([row.get(name) for row in rows]), _DECLARED.get(name), strict=False) for name in names
        ]
        return (
            pl.DataFrame(columns)
            .with_columns(pl.col(pl.Null).cast(pl.String))
            .with_columns(
                env=pl.lit(self.env), run=pl.lit("training"), sample=pl.int_range(pl.len()), thinking=THINKING
            )
        )


def agent_for(env: str, browser: Browser | None = None, system: str | None = None, turns: int | None = None) -> Agent:
    """Give the system message, tools and turn limit that `run_agent` would use. The model is the trainer's."""
    return Setup(lambda messages: None, env, system, browser, (), turns).agent()


async def run_tools(
    tools: Mapping[str, Tool], called: Sequence[Json], usage: RowUsage, cache: bool = True
) -> list[str]:
    """Run calls on qakit's loop, from any other. `usage` is the episode's; an outage raises RowFailed."""

    async def work() -> list[str]:
        calls = Calls(Execution(cache=cache).settings(), Tally(1))
        try:
            return [
                each["content"]
                for each in await loop.together([run_tool_call(tools, call, calls, usage) for call in called])
            ]
        finally:
            calls.close()

    return await asyncio.wrap_future(loop.submit(work()))


async def in_thread(function: Callable[[], T]) -> T:
    """Wait in a thread of its own. asyncio's pool has only a few, which slow judges would fill."""
    threads = loop.Threads(1)
    try:
        return await threads.call(function)
    finally:
        threads.close()
