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

# All by process, since a fork inherits neither the loop's thread nor the thread that may hold the lock.
_locks: dict[int, threading.Lock] = {}
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_shared: dict[tuple[int, str], Any] = {}


def _loop() -> asyncio.AbstractEventLoop:
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if process not in _loops:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="qakit", daemon=True).start()
            _loops[process] = loop
        return _loops[process]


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
    """Return an HTTP client that lives as long as the loop: building one takes longer than a hundred requests."""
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
        self._started = 0
        self._unfinished: set[Future[Any]] = set()  # with those given up on, which still hold their threads
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()

    async def call(self, function: Callable[[], T]) -> T:
        future: Future[T] = Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if self._started < min(len(self._unfinished), self._most):
            self._started += 1
            threading.Thread(target=self._serve, name="qakit-worker", daemon=True).start()
        self._jobs.put((future, function))
        return await asyncio.wrap_future(future)

    def _serve(self) -> None:
        while job := self._jobs.get():
            _settle(*job)
            del job  # an idle thread must not keep alive whoever would close it

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)


def _settle(future: Future[T], function: Callable[[], T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(function())
    except (KeyboardInterrupt, SystemExit) as error:  # these would end the loop's thread
        future.set_exception(QakitError(f"A function of yours stopped the run: {error!r}."))
    except StopIteration as error:  # asyncio cannot carry it
        future.set_exception(RuntimeError(repr(error)))
    except BaseException as error:
        future.set_exception(error)
