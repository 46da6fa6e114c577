"""Running one job over the rows of a frame, through a bounded window."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

import polars as pl

from qakit.engine import loop
from qakit.engine.calls import Calls, Execution, Json, RowUsage
from qakit.engine.failures import Kind
from qakit.engine.progress import Tally
from qakit.engine.saved_runs import POSITION
from qakit.errors import QakitError
from qakit.schema import Columns
from qakit.text import clean

FAILURE = "_qakit_failure"  # a failed row's Kind, which travels with its result and is never saved

_PART_ROWS = 5_000
_SHORTEST_PAUSE = 0.5  # seconds between parts
_LONGEST_PAUSE = 60.0
_YIELD_EVERY = 32
_TICK_SECONDS = 0.1


class Job(Protocol):
    """The work on one row. It holds no live client, so that it can be sent to a Dask worker."""

    stage: str
    reads: Sequence[str]
    adds: Columns
    error_column: str

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json: ...

    def failed(self) -> pl.Expr:
        """Mark the rows that are worth another try."""
        ...


Deliver = Callable[[pl.DataFrame], None]  # takes POSITION, FAILURE and the job's columns


def result_columns(job: Job) -> Columns:
    return {POSITION: pl.UInt32(), FAILURE: pl.String(), **job.adds}


def _as_line(result: Json) -> str:
    line = json.dumps(result)
    if "\\ud" in line:  # perhaps half a surrogate pair, which polars refuses
        return json.dumps(clean(json.loads(line)))
    return line


def run_in_place(
    job: Job, work: Callable[[Json], Json], rows: pl.DataFrame, tally: Tally, tick: Callable[[], None], deliver: Deliver
) -> None:
    """Do work that waits for nothing in a plain loop, since the event loop would cost more than the work itself."""
    shown = time.monotonic()
    for part in rows.iter_slices(_PART_ROWS):
        finished = []
        try:
            for row in part.iter_rows(named=True):
                result = work(row)
                failure = None if result.get(job.error_column) is None else Kind.ERROR.value
                finished.append({POSITION: row[POSITION], FAILURE: failure, **result})
                tally.done += 1
                tally.failed += bool(failure)
                if time.monotonic() - shown > _TICK_SECONDS:
                    tick()
                    shown = time.monotonic()
        finally:
            deliver(pl.DataFrame(finished, schema=result_columns(job)))


def run_here(
    job: Job, rows: pl.DataFrame, execution: Execution, tally: Tally, tick: Callable[[], None], deliver: Deliver
) -> None:
    """Run a job in this process, delivering finished rows as they come, and also when it is stopped."""
    finished: deque[str] = deque()
    pending = rows.iter_rows(named=True)
    started = time.monotonic()
    delivered = started

    async def worker(calls: Calls) -> None:
        for count, row in enumerate(pending, 1):
            usage = RowUsage()
            try:
                result = await job(row, calls, usage)
            except QakitError as error:
                await calls.stop(error)
                raise
            failure = None
            if result.get(job.error_column) is not None:
                failure = usage.failure or Kind.ERROR
            finished.append(_as_line({POSITION: row[POSITION], FAILURE: failure, **result}))
            tally.done += 1
            if failure:
                tally.failed += 1
            elif usage.hits and not usage.misses:
                tally.cached += 1
            if count % _YIELD_EVERY == 0:
                await asyncio.sleep(0)  # cached rows never wait, and a cancellation needs a moment to arrive

    async def work() -> None:
        calls = Calls(execution, tally)
        try:
            await loop.together([worker(calls) for _ in range(min(execution.concurrency, rows.height))])
        finally:
            calls.close()

    def flush() -> None:
        nonlocal delivered
        delivered = time.monotonic()
        if lines := [finished.popleft() for _ in range(len(finished))]:
            # polars builds nested columns many times faster from JSON than from Python objects.
            deliver(pl.read_ndjson("\n".join(lines).encode(), schema=result_columns(job)))

    def watch() -> None:
        tick()
        now = time.monotonic()
        # The pause grows with the run, so that a slow one does not leave thousands of tiny parts.
        pause = min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (now - started) / 20))
        if len(finished) >= _PART_ROWS or now - delivered > pause:
            flush()

    try:
        loop.run(work(), watch)
    finally:
        flush()
