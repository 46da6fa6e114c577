"""The one background event loop, which lets the public functions be synchronous in scripts and kernels alike."""

import asyncio
import atexit
import contextlib
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from qakit.errors import QakitError

T = TypeVar("T")
_DRAIN_SECONDS = 1.5
_TICK_SECONDS = 0.1

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a fork does not inherit the loop's thread
_shared: dict[tuple[int, str], Any] = {}


def _loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="qakit", daemon=True).start()
        return _loops[os.getpid()]


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start `work` on the background loop."""
    return asyncio.run_coroutine_threadsafe(work, _loop())


def run(work: Coroutine[Any, Any, T], tick: Callable[[], None] = lambda: None) -> T:
    """Wait for `work`, calling `tick` now and then. An interrupt, or an exception from `tick`, cancels it."""
    if threading.current_thread().name == "qakit":
        work.close()
        raise QakitError("An async model, tool or grader cannot call qakit's functions. Make it a plain `def`.")
    drained = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            drained.set()

    future = submit(watched())
    try:
        while not wait([future], _TICK_SECONDS).done:
            tick()
    except BaseException:
        future.cancel()
        drained.wait(_DRAIN_SECONDS)
        raise
    return future.result()


async def together(works: list[Awaitable[T]]) -> list[T]:
    """Run several things at once. The first failure cancels the rest, and is raised once they have ended."""
    if len(works) == 1:
        return [await works[0]]
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def shared_client(name: str, make: Callable[[], Any]) -> Any:
    """Give an HTTP client that lives as long as the loop: building one takes longer than a hundred requests."""
    key = (os.getpid(), name)
    if key not in _shared:
        _shared[key] = make()
    return _shared[key]


@atexit.register
def _close_clients() -> None:
    for (pid, _), client in _shared.items():
        if pid == os.getpid():
            with contextlib.suppress(Exception):
                submit(client.aclose()).result(_DRAIN_SECONDS)


class Threads:
    """Threads for blocking functions. They are daemons, unlike an executor's, so a stuck one cannot block the exit."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._started = self._busy = 0
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()

    async def call(self, function: Callable[[], T]) -> T:
        future: Future[T] = Future()
        self._jobs.put((future, function))
        self._busy += 1
        if self._started < min(self._busy, self._most):
            self._started += 1
            threading.Thread(target=self._serve, name="qakit-worker", daemon=True).start()
        try:
            return await asyncio.wrap_future(future)
        finally:
            self._busy -= 1

    def _serve(self) -> None:
        while job := self._jobs.get():
            future, function = job
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(function())
            except BaseException as error:
                # asyncio cannot carry StopIteration, and SystemExit or KeyboardInterrupt would end the loop's thread.
                if isinstance(error, KeyboardInterrupt | SystemExit):
                    future.set_exception(QakitError(f"A function of yours stopped the run: {error!r}."))
                else:
                    future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)
