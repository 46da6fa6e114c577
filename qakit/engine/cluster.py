"""Spreading a job over a Dask cluster in chunks. Each worker has its own event loop and its own cache."""

import contextlib
import dataclasses
import math
import os
import uuid
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.calls import OVER_BUDGET, Settings
from qakit.engine.folders import cache_folder
from qakit.engine.progress import Tally
from qakit.engine.saved_runs import POSITION
from qakit.engine.workers import Deliver, Job, run_here
from qakit.errors import QakitError, import_extra

_LARGEST_CHUNK = 2_000
_CHUNKS_PER_LANE = 4
_WAIT_FOR_WORKERS = 30


def _run_chunk(job: Job, rows: pl.DataFrame, settings: Settings, stop: Any) -> tuple[list[pl.DataFrame], Tally, str]:
    """On a worker: give the finished rows, their tally, and the message that stops the run, if any."""
    # The caller's folder is used where it exists, so that workers on the caller's machine share its cache.
    if os.environ.get("QAKIT_CACHE") and not settings.cache_dir.exists():
        settings = dataclasses.replace(settings, cache_dir=cache_folder())
    finished: list[pl.DataFrame] = []
    tally = Tally(rows.height)

    def tick() -> None:
        if stop.is_set():  # Dask cannot cancel a task that is running
            raise QakitError("The run was stopped.")

    try:
        run_here(job, rows, settings, tally, tick, finished.append)
    except QakitError as error:
        return finished, tally, str(error)
    return finished, tally, ""


def _lanes(client: Any, concurrency: int) -> list[int]:
    """Split the concurrency among the workers."""
    try:
        client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
    except TimeoutError:
        raise QakitError("The Dask cluster has no workers. Start some with `dask worker ADDRESS`.") from None
    count = min(len(client.nthreads()), concurrency)
    return [concurrency // count + (lane < concurrency % count) for lane in range(count)]


def _connect(dask: Any) -> contextlib.AbstractContextManager[Any]:
    distributed = import_extra("distributed", "dask")
    if isinstance(dask, distributed.Client):
        return contextlib.nullcontext(dask)
    try:
        client: contextlib.AbstractContextManager[Any] = distributed.Client(dask, timeout=10, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise QakitError(f"No Dask scheduler at {dask} ({error}). Pass a distributed.Client or its address.") from None
    return client


def run_on_cluster(
    dask: Any,
    job: Job,
    rows: pl.DataFrame,
    settings: Settings,
    tally: Tally,
    tick: Callable[[], None],
    deliver: Deliver,
) -> None:
    """Do what `run_here` does, with `concurrency` and the budget as totals over all workers."""
    distributed = import_extra("distributed", "dask")
    with contextlib.suppress(OSError):  # the workers report a folder that cannot be used
        Path(settings.cache_dir).mkdir(parents=True, exist_ok=True)
    with _connect(dask) as client:
        free = _lanes(client, settings.concurrency)
        size = min(_LARGEST_CHUNK, max(free[0], math.ceil(rows.height / len(free) / _CHUNKS_PER_LANE)))
        chunks = deque(rows.iter_slices(size))
        flying: dict[Any, tuple[pl.DataFrame, int, float]] = {}
        stop = distributed.Event(f"qakit-{uuid.uuid4().hex}", client=client)

        def start() -> None:
            share = 0.0
            if settings.budget_usd is not None:
                promised = sum(share for *_, share in flying.values())
                share = max(0.0, settings.budget_usd - tally.usd - promised) / min(len(free), len(chunks))
            chunk, lane = chunks.popleft(), free.pop()
            limits = dataclasses.replace(settings, concurrency=lane, budget_usd=settings.budget_usd and share)
            # pure=False, or Dask would merge equal calls into one.
            flying[client.submit(_run_chunk, job, chunk, limits, stop, pure=False)] = chunk, lane, share

        def collect(future: Any) -> None:
            chunk, lane, _ = flying.pop(future)
            free.append(lane)
            finished, part, problem = _result(future)
            tally.usd += part.usd
            tally.unpriced += part.unpriced
            tally.cached += part.cached
            if finished:
                result = pl.concat(finished)
                unpaid = result[job.error_column].eq_missing(OVER_BUDGET)
                if unpaid.any() and tally.usd < (settings.budget_usd or 0):  # only this chunk's share ran out
                    chunks.appendleft(chunk.join(result.filter(unpaid), on=POSITION, how="semi"))
                    result = result.filter(~unpaid)
                tally.done += result.height
                tally.failed += result[job.error_column].count()
                deliver(result)
            if problem:
                raise QakitError(problem)

        def may_start() -> bool:
            """With the rest of the budget promised to running chunks, wait to see what they leave."""
            promised = sum(share for *_, share in flying.values())
            budget = settings.budget_usd
            return not flying or budget is None or tally.usd >= budget or tally.usd + promised < budget * 0.999

        try:
            while chunks or flying:
                while chunks and free and may_start():
                    start()
                with contextlib.suppress(TimeoutError):
                    distributed.wait(list(flying), timeout=0.2, return_when="FIRST_COMPLETED")
                for future in [future for future in flying if future.done()]:
                    collect(future)
                tick()
        finally:
            if flying:
                with contextlib.suppress(Exception):  # the scheduler itself may be what failed
                    stop.set()
                    client.cancel(list(flying))


def _result(future: Any) -> tuple[list[pl.DataFrame], Tally, str]:
    try:
        result: tuple[list[pl.DataFrame], Tally, str] = future.result()
    except Exception as error:
        raise QakitError(
            f"A chunk failed on the Dask cluster ({type(error).__name__}: {error}). Check that the workers run and "
            "have this version of qakit, then repeat the call: it resumes."
        ) from error
    return result
