"""Spreading a job over a Dask cluster in chunks. Each worker has its own event loop and its own cache."""

import contextlib
import dataclasses
import math
import os
import uuid
from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import polars as pl

from qakit.engine.budget import Budget
from qakit.engine.calls import Execution
from qakit.engine.failures import Kind
from qakit.engine.folders import cache_folder
from qakit.engine.progress import Tally
from qakit.engine.saved_runs import POSITION
from qakit.engine.workers import FAILURE, Deliver, Job, run_here
from qakit.errors import QakitError, import_extra, safe_cause
from qakit.text import explain

_LARGEST_CHUNK = 2_000
_CHUNKS_PER_LANE = 4
_WAIT_FOR_WORKERS = 30
_NEGLIGIBLE = 0.001  # of the budget


class _Outcome(NamedTuple):
    """What a worker sends back for a chunk."""

    finished: list[pl.DataFrame]
    tally: Tally
    problem: str | None  # the message that stops the run


class _Running(NamedTuple):
    """A chunk on its way, with its shares of the concurrency and of the budget."""

    rows: pl.DataFrame
    concurrency: int
    usd: float


def _run_chunk(job: Job, rows: pl.DataFrame, execution: Execution, stop: Any) -> _Outcome:
    """Run a job on a worker."""
    # The caller's folder is used where it exists, so that workers on the caller's machine share its cache.
    if os.environ.get("QAKIT_CACHE") and not cache_folder(execution.cache_dir).exists():
        execution = dataclasses.replace(execution, cache_dir=None)
    finished: list[pl.DataFrame] = []
    tally = Tally(rows.height, budget=execution.budget)

    def tick() -> None:
        if stop.is_set():  # Dask cannot cancel a task that is running
            raise QakitError("The run was stopped.")

    try:
        run_here(job, rows, execution, tally, tick, finished.append)
    except QakitError as error:
        return _Outcome(finished, tally, str(error))
    return _Outcome(finished, tally, None)


def _lanes(client: Any, concurrency: int) -> list[int]:
    """Split the concurrency among the workers."""
    try:
        client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
    except TimeoutError:
        raise QakitError("The Dask cluster has no workers. Start some with `dask worker ADDRESS`.") from None
    count = min(len(client.nthreads()), concurrency)
    each, left_over = divmod(concurrency, count)
    return [each + 1 if lane < left_over else each for lane in range(count)]


def _connect(distributed: ModuleType, dask: Any) -> Any:
    if isinstance(dask, distributed.Client):
        return contextlib.nullcontext(dask)
    try:
        return distributed.Client(dask, timeout=10, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise QakitError(f"No Dask scheduler at {dask} ({error}). Pass a distributed.Client or its address.") from None


def run_on_cluster(
    job: Job,
    rows: pl.DataFrame,
    execution: Execution,
    tally: Tally,
    tick: Callable[[], None],
    deliver: Deliver,
) -> None:
    """Do what `run_here` does, with `concurrency` and the budget as totals over all workers."""
    distributed = import_extra("distributed", "dask")
    cache_dir = cache_folder(execution.cache_dir)
    with contextlib.suppress(OSError):  # the workers report a folder that cannot be used
        cache_dir.mkdir(parents=True, exist_ok=True)
    on_workers = Execution(execution.concurrency, execution.cache, cache_dir, execution.budget)
    with _connect(distributed, execution.dask) as client:
        stop = distributed.Event(f"qakit-{uuid.uuid4().hex}", client=client)
        dispatcher = _Dispatcher(client, stop, job, rows, on_workers, tally)
        try:
            while dispatcher.waiting or dispatcher.running:
                dispatcher.start_chunks()
                with contextlib.suppress(TimeoutError):
                    distributed.wait(list(dispatcher.running), timeout=0.2, return_when="FIRST_COMPLETED")
                dispatcher.collect_chunks(deliver)
                tick()
            if dispatcher.problem:
                raise QakitError(dispatcher.problem)
        finally:
            if dispatcher.running:
                with contextlib.suppress(Exception):  # the scheduler itself may be what failed
                    stop.set()
                    client.cancel(list(dispatcher.running))


class _Dispatcher:
    """Hands out chunks, each with a lane of the concurrency and a share of the budget that is left."""

    def __init__(
        self, client: Any, stop: Any, job: Job, rows: pl.DataFrame, execution: Execution, tally: Tally
    ) -> None:
        self._client = client
        self._stop = stop
        self._job = job
        self._execution = execution
        self._budget = execution.budget
        self._tally = tally
        self._free_lanes = _lanes(client, execution.concurrency)
        even_size = math.ceil(rows.height / len(self._free_lanes) / _CHUNKS_PER_LANE)
        size = min(_LARGEST_CHUNK, max(self._free_lanes[0], even_size))
        self.waiting = deque(rows.iter_slices(size))
        self.running: dict[Any, _Running] = {}  # by future
        self.problem: str | None = None  # stops the run once the running chunks, which are being paid for, have ended

    def start_chunks(self) -> None:
        while self.waiting and self._free_lanes:
            usd = None
            if self._budget.limit is not None:
                unallocated = max(0.0, self._budget.remaining - sum(chunk.usd for chunk in self.running.values()))
                if self.running and self._budget.remaining and unallocated <= self._budget.limit * _NEGLIGIBLE:
                    return  # the next chunk waits to see what the running ones leave
                usd = unallocated / min(len(self._free_lanes), len(self.waiting))
            rows = self.waiting.popleft()
            concurrency = self._free_lanes.pop()
            execution = dataclasses.replace(self._execution, concurrency=concurrency, budget_usd=Budget(usd))
            # pure=False, or Dask would merge equal calls into one.
            future = self._client.submit(_run_chunk, self._job, rows, execution, self._stop, pure=False)
            self.running[future] = _Running(rows, concurrency, usd or 0.0)

    def collect_chunks(self, deliver: Deliver) -> None:
        for future in [future for future in self.running if future.done()]:
            chunk = self.running.pop(future)
            self._free_lanes.append(chunk.concurrency)
            outcome = _outcome_of(future)
            self._budget.spent += outcome.tally.budget.spent
            self._budget.unpriced += outcome.tally.budget.unpriced
            self._tally.cached += outcome.tally.cached
            if outcome.finished:
                result = self._requeue_unpaid(chunk.rows, pl.concat(outcome.finished))
                self._tally.done += result.height
                self._tally.failed += result[FAILURE].count()
                deliver(result)
            self.problem = self.problem or outcome.problem
        if self.problem:
            self.waiting.clear()

    def _requeue_unpaid(self, rows: pl.DataFrame, result: pl.DataFrame) -> pl.DataFrame:
        """Put back the rows for which only their chunk's share ran out, and return the others."""
        unpaid = result[FAILURE].eq_missing(Kind.OVER_BUDGET)
        if not unpaid.any() or not self._budget.remaining:
            return result
        self.waiting.appendleft(rows.join(result.filter(unpaid), on=POSITION, how="semi"))
        return result.filter(~unpaid)


def _outcome_of(future: Any) -> _Outcome:
    try:
        outcome: _Outcome = future.result()
    except Exception as error:
        raise QakitError(
            f"A chunk failed on the Dask cluster ({explain(error)}). Check that the workers run and "
            "have this version of qakit, then repeat the call: it resumes."
        ) from safe_cause(error)
    return outcome
