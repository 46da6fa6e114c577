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
from qakit.models.backend import Backend
from qakit.pipeline.grade import NOT_DECIDED, columns_read, grade_rows, grade_without_graders, graders_for
from qakit.pipeline.reward_breakdown import Component, Scoring
from qakit.replies import FINAL_ANSWER, THINKING
from qakit.schema import GRADE, READING, RUN, TASK
from qakit.text import clean

_DECLARED = {**TASK, **RUN, **READING}
# What the rubric sees of a row that no grader decided. A reward of 0 would be full pay on a scale from -1 to 0.
_AS_WRONG: Json = {"verdict": "incorrect", "correct": False, "grade_error": None}
_NO_VALUE = "A component with a weight has no value, or every one of them needs a reference that the task lacks."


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
        keyed._scoring = self._scoring.with_key(key)
        return keyed

    @property
    def is_judged(self) -> bool:
        return bool(self._scoring.judged)

    def judges(self, *, has_reference: bool = True) -> list[Backend]:
        """List the models that scoring may ask. A task without a reference meets no grader."""
        graders = self._graders if has_reference else []
        return [*self._scoring.backends, *(backend for grader in graders for backend in grader.backends)]

    def require_keys(self, *, has_reference: bool) -> None:
        """Refuse a missing key before the model is paid."""
        for backend in self.judges(has_reference=has_reference):
            backend.require_key("judge")

    def check(self, tasks: pl.DataFrame) -> None:
        """Refuse tasks whose criteria are bad, before the model is paid."""
        self._scoring.check(tasks)

    def score(self, episodes: Sequence[Json]) -> list[Score]:
        frame = self._frame(episodes)
        if self._graders or self.is_judged:
            return self._rewards(*self.engine.run(lambda calls: self._ask(frame, calls)))
        grades = grade_without_graders(frame, exact=pl.lit(True)).to_dicts()
        return self._rewards(self._with_grades(frame, grades), grades)

    async def score_async(self, episodes: Sequence[Json]) -> list[Score]:
        if not (self._graders or self.is_judged):
            return await asyncio.to_thread(self.score, episodes)
        frame = self._frame(episodes)
        graded, grades = await self.engine.submit(lambda calls: self._ask(frame, calls))
        return await asyncio.to_thread(self._rewards, graded, grades)  # a user's component may block

    async def _ask(self, frame: pl.DataFrame, calls: Calls) -> tuple[pl.DataFrame, list[Json]]:
        """Make all the calls. Return the frame as the rubric reads it, and each row's grade."""
        self.check(frame)
        grades = await grade_rows(self._graders, frame, calls)
        return await self._scoring.with_verdicts(self._with_grades(frame, grades), calls), grades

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

    def _with_grades(self, frame: pl.DataFrame, grades: list[Json]) -> pl.DataFrame:
        read = [name for name in GRADE if self._rubric_reads is None or name in self._rubric_reads]
        paid = [grade | _AS_WRONG if grade["grade_error"] == NOT_DECIDED else grade for grade in grades]
        return frame.hstack([pl.Series(name, [grade[name] for grade in paid], GRADE[name]) for name in read])

    def _rewards(self, graded: pl.DataFrame, grades: list[Json]) -> list[Score]:
        scores = []
        for row, grade in zip(self._scoring.apply(graded).iter_rows(named=True), grades, strict=True):
            components = {name: row[f"r_{name}"] for name in self.weights}
            undecided = grade["grade_error"] == NOT_DECIDED
            failure = None
            if row["reward"] is None:
                failure = (not undecided and grade["grade_error"]) or row.get("reward_error") or _NO_VALUE
            scores.append(Score(row["reward"], components, grade["verdict"], failure, undecided))
        return scores


def _column(name: str, rows: Sequence[Json]) -> pl.Series:
    values = pl.Series(name, clean([row.get(name) for row in rows]), _DECLARED.get(name), strict=False)
    return values.cast(pl.String) if values.dtype == pl.Null else values
