"""`Engine`: calls for work that arrives an episode at a time, as it does from a trainer."""

import asyncio
import os
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from qakit.engine import loop
from qakit.engine.calls import Calls, Execution
from qakit.engine.progress import Tally

T = TypeVar("T")


class Engine:
    """One open cache, one budget and one view of each service's health, for all episodes in a process.

    It may be used from any thread or event loop. After a fork or a pickle it opens again on first use. `concurrency`
    bounds the requests in flight to each service, over all episodes. An outage fails only the work that meets it.

    >>> engine = Engine(Execution(concurrency=256))
    >>> engine.run(lambda calls: backend.ask(turn, calls, RowUsage(), kind="judge", number=0))
    """

    def __init__(self, execution: Execution | None = None) -> None:
        self.execution = execution or Execution()
        self._calls_by_process: dict[int, Calls] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.execution,)

    def run(self, work: Callable[[Calls], Awaitable[T]]) -> T:
        """Do `work`, and block until it is done."""
        return loop.run(self._do(work))

    async def submit(self, work: Callable[[Calls], Awaitable[T]]) -> T:
        """Do `work` without blocking the caller's event loop. Cancelling the caller cancels the work."""
        return await asyncio.wrap_future(loop.submit(self._do(work)))

    async def _do(self, work: Callable[[Calls], Awaitable[T]]) -> T:
        # Only the background loop's thread gets here, so no lock is needed.
        process = os.getpid()
        if process not in self._calls_by_process:
            calls = Calls(self.execution, Tally(0), long_lived=True)
            self._calls_by_process[process] = calls
            weakref.finalize(self, _close, calls, asyncio.get_running_loop(), process)
        return await work(self._calls_by_process[process])


def _close(calls: Calls, background: asyncio.AbstractEventLoop, process: int) -> None:
    """Close the cache in the thread that opened it, as SQLite requires. A fork leaves its parent's alone."""
    if os.getpid() == process:
        background.call_soon_threadsafe(calls.close)
