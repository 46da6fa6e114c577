"""Running the judge's steps through the engine, one after another, on one budget."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from qakit.engine.batch import execute
from qakit.engine.calls import Calls, Execution, Json, RowUsage
from qakit.engine.failures import RowFailed
from qakit.models.backend import Backend
from qakit.schema import Columns

Ask = Callable[[Backend, Json, Calls, RowUsage], Awaitable[Json]]

_FIRST_ROWS = 4  # that start before any cost is known
_BUDGET_IN_FLIGHT = 0.05


class _Pace:
    """Keeps the rows in flight to a small part of the budget.

    They finish after the budget has run out, and would otherwise spend what was kept for the later steps.
    """

    def __init__(self, budget_usd: float) -> None:
        self._budget_usd = budget_usd
        self._max_cost: float | None = None
        self._running = 0
        self._finished = asyncio.Event()

    def _has_room(self) -> bool:
        if math.isinf(self._budget_usd) or not self._running:
            return True
        if self._max_cost is None:
            return self._running < _FIRST_ROWS
        return (self._running + 1) * self._max_cost <= self._budget_usd * _BUDGET_IN_FLIGHT

    @contextlib.asynccontextmanager
    async def turn(self, usage: RowUsage) -> AsyncIterator[None]:
        while not self._has_room():
            self._finished.clear()
            await self._finished.wait()
        self._running += 1
        try:
            yield
            self._max_cost = max(self._max_cost or 0.0, usage.usd or 0.0)
        finally:
            self._running -= 1
            self._finished.set()


@dataclass
class _Step:
    """The job that the engine runs on each row of a step."""

    backend: Backend
    ask: Ask
    stage: str
    reads: Sequence[str]
    adds: Columns
    error_column = "cause_error"

    def failed(self) -> pl.Expr:
        return pl.col("cause_error").is_not_null()

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        pace = calls.notes.setdefault(_Pace, _Pace(calls.budget.remaining))
        try:
            async with pace.turn(usage):
                result = await self.ask(self.backend, row, calls, usage)
        except RowFailed as failure:
            result = {"cause_error": str(failure)}
        return result | {"cause_cost_usd": usage.usd}


class Steps:
    """Runs steps with one judge and one budget."""

    def __init__(self, backend: Backend, how: Execution) -> None:
        self._backend = backend
        self._how = replace(how, out=None)

    def run(self, stage: str, ask: Ask, rows: pl.DataFrame, adds: Columns, budget_share: float = 1.0) -> pl.DataFrame:
        """Return `adds`, `cause_cost_usd` and `cause_error` for each row, in order."""
        adds = {**adds, "cause_cost_usd": pl.Float64(), "cause_error": pl.String()}
        job = _Step(self._backend, ask, stage, rows.columns, adds)
        with self._how.budget.up_to(budget_share):
            done = execute(job, rows, self._how, settings={})
        return done.select(*adds)
