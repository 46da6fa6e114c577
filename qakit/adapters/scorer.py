"""What the adapters share: running an episode's tools and scoring it, on one engine for the environment's life."""

import asyncio
import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from qakit.agent.loop import run_tool_call
from qakit.agent.tools import Tool
from qakit.engine.calls import Calls, Execution, Json, RowUsage
from qakit.engine.engine import Engine
from qakit.engine.loop import together
from qakit.envs import Environment
from qakit.pipeline.grade import NOT_DECIDED, columns_read, grade_rows, grade_without_graders, graders_for
from qakit.pipeline.reward_breakdown import Component, Scoring
from qakit.replies import FINAL_ANSWER, THINKING
from qakit.schema import GRADE, READING, RUN, TASK
from qakit.text import clean

__all__: list[str] = []

_DECLARED = {**TASK, **RUN, **READING}
# What the rubric sees of a row that no grader decided. A reward of 0 would be full pay on a scale from -1 to 0.
_AS_WRONG: Json = {"verdict": "incorrect", "correct": False, "grade_error": None}


class Score(NamedTuple):
    reward: float | None
    components: dict[str, float | None]  # unweighted
    verdict: str | None
    failure: str | None  # why there is no reward
    undecided: bool = False  # no grader decided, so it has no verdict and is paid as a wrong answer


class Scorer:
    """The graders of `grade` and the rubric of `reward_breakdown`, so that a trainer gets the notebooks' rewards.

    A wrong grader, rubric or weight is refused when it is made, before any episode is paid for. An episode is a dict:
    a task's columns with those of `agent.ending.outcome`.
    """

    def __init__(
        self,
        env: Environment,
        grader: Any = None,
        rubric: str | None = None,
        components: Mapping[str, Component] | None = None,
        weights: Mapping[str, float] | None = None,
        *,
        cache: bool = True,
        concurrency: int = 32,
    ) -> None:
        self.env = env
        self._graders = graders_for(env, grader)
        self._scoring = Scoring(env, rubric, components, weights)
        self._rubric_reads = self._scoring.reads
        self.engine = Engine(Execution(concurrency=concurrency, cache=cache))

    @property
    def weights(self) -> dict[str, float]:
        return self._scoring.weights

    @property
    def may_be_undecided(self) -> bool:
        """Whether the share of undecided episodes is worth logging. A judge or a match of labels always decides."""
        return bool(self._graders) and not any(grader.backends for grader in self._graders)

    def with_key(self, key: str | None) -> "Scorer":
        """Return a scorer whose judges spend this key. It shares the engine, and so the throttling."""
        keyed = copy.copy(self)
        keyed._graders = [grader.with_key(key) for grader in self._graders]
        return keyed

    def require_keys(self) -> None:
        for grader in self._graders:
            for backend in grader.backends:
                backend.require_key("judge")

    def score(self, episodes: Sequence[Json]) -> list[Score]:
        frame = self._frame(episodes)
        if self._graders:
            grades = self.engine.run(lambda calls: grade_rows(self._graders, frame, calls))
        else:
            grades = grade_without_graders(frame, exact=pl.lit(True)).to_dicts()
        return self._rewards(frame, grades)

    async def score_async(self, episodes: Sequence[Json]) -> list[Score]:
        if not self._graders:
            return await asyncio.to_thread(self.score, episodes)
        frame = self._frame(episodes)
        grades = await self.engine.submit(lambda calls: grade_rows(self._graders, frame, calls))
        return await asyncio.to_thread(self._rewards, frame, grades)  # a user's component may block

    async def run_tools(self, tools: Mapping[str, Tool], called: Sequence[Json], usage: RowUsage) -> list[str]:
        """Return the result of each call, from any event loop. `usage` is the episode's; an outage raises RowFailed."""

        async def run_all(calls: Calls) -> list[Json]:
            return await together([run_tool_call(tools, call, calls, usage) for call in called])

        return [message["content"] for message in await self.engine.submit(run_all)]

    def _frame(self, episodes: Sequence[Json]) -> pl.DataFrame:
        """Type only the columns that the graders and the rubric read. A transcript alone costs more than a rubric."""
        given = (name for episode in episodes for name in episode if name not in GRADE)
        names = list(dict.fromkeys([*_DECLARED, *given]))
        read = self._columns_read(names)
        fixed = {"env": self.env.name, "run": "training"}
        rows = [{**episode, **fixed, "sample": number} for number, episode in enumerate(episodes)]
        frame = pl.DataFrame([_column(name, rows) for name in names if name in read])
        if "thinking" in read:
            frame = frame.with_columns(thinking=THINKING)
        if "final_answer" in read:
            frame = frame.with_columns(final_answer=FINAL_ANSWER)
        return frame

    def _columns_read(self, names: Sequence[str]) -> set[str]:
        if self._rubric_reads is None:
            return set(names)
        read = columns_read(self._graders, names) | self._rubric_reads | {"response"}
        if "final_answer" in read:
            read.add("answer")
        return read

    def _rewards(self, frame: pl.DataFrame, grades: list[Json]) -> list[Score]:
        read = [name for name in GRADE if self._rubric_reads is None or name in self._rubric_reads]
        undecided = [grade["grade_error"] == NOT_DECIDED for grade in grades]
        paid = [grade | _AS_WRONG if is_open else grade for grade, is_open in zip(grades, undecided, strict=True)]
        graded = [pl.Series(name, [grade[name] for grade in paid], GRADE[name]) for name in read]
        scored = self._scoring.apply(frame.hstack(graded))
        scores = []
        for row, grade, is_open in zip(scored.iter_rows(named=True), paid, undecided, strict=True):
            components = {name: row[f"r_{name}"] for name in self.weights}
            failure = None
            if row["reward"] is None:
                failure = grade["grade_error"] or "A component with a weight has no value."
            scores.append(Score(row["reward"], components, None if is_open else grade["verdict"], failure, is_open))
        return scores


def _column(name: str, rows: Sequence[Json]) -> pl.Series:
    values = pl.Series(name, clean([row.get(name) for row in rows]), _DECLARED.get(name), strict=False)
    return values.cast(pl.String) if values.dtype == pl.Null else values
