"""The calls of one run: each goes through the cache, the budget and the retry policy."""

import asyncio
import inspect
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar, cast

from qakit.engine.budget import Budget
from qakit.engine.cache import Cache
from qakit.engine.failures import NOT_CACHED, Kind, RowFailed, TryAgain
from qakit.engine.folders import cache_folder
from qakit.engine.loop import Threads
from qakit.engine.progress import Progress, Tally
from qakit.engine.retry import Service
from qakit.errors import QakitError, check_count
from qakit.migrations.cache_keys import find_under_old_key
from qakit.migrations.cached_failures import is_cached_failure
from qakit.text import clean, digest

Json = dict[str, Any]
CacheMode = bool | Literal["only", "refresh"]
Number = TypeVar("Number", int, float)
_MODEL_KINDS = ("model", "judge")
_POLL_SECONDS = 0.05


@dataclass
class Execution:
    """The arguments that every function that makes calls takes. All stages that run with one share its budget."""

    concurrency: int = 32
    cache: CacheMode = True
    cache_dir: str | os.PathLike[str] | None = None
    budget_usd: float | Budget | None = None
    out: str | os.PathLike[str] | None = None
    dask: Any = None
    progress: Progress = True

    def __post_init__(self) -> None:
        for name, path in (("out", self.out), ("cache_dir", self.cache_dir)):
            if not isinstance(path, str | os.PathLike | None):
                raise QakitError(f"{name} must be a path, not {path!r}.")
        check_count("concurrency", self.concurrency)
        if self.cache not in (True, False, "only", "refresh"):
            raise QakitError(f'cache must be True, False, "only" or "refresh", not {self.cache!r}.')
        if not isinstance(self.budget_usd, Budget):
            self.budget_usd = Budget(self.budget_usd)

    @property
    def budget(self) -> Budget:
        return cast(Budget, self.budget_usd)


def always(reply: Json) -> bool:
    return True


class Request(NamedTuple):
    kind: str  # one of cache.KINDS
    model: str
    service: str  # names the endpoint in messages; requests to one service share their pace
    identity: Any  # all that decides the reply, and no secret; None for what must not be cached
    send: Callable[[], Awaitable[Json]]
    # From a reply to its dollars, or to None if they are unknown. A request without it is free: no budget stops it.
    cost: Callable[[Json], float | None] | None = None
    keep: Callable[[Json], bool] = always
    # A kept reply that is not final is asked for again, unless no call may be made: then it is replayed.
    final: Callable[[Json], bool] = always

    def cost_of(self, reply: Json) -> float | None:
        return 0.0 if self.cost is None else self.cost(reply)


@dataclass
class RowUsage:
    """What one row's calls cost, and took, when they were first made. An unknown cost is None."""

    usd: float | None = 0.0
    seconds: float = 0.0
    input_tokens: int | None = 0  # of models and judges
    output_tokens: int | None = 0
    hits: int = 0
    misses: int = 0
    failure: Kind | None = None  # of the first call that failed
    notes: dict[Any, Any] = field(default_factory=dict)  # what this row's tools have fetched already

    def add(self, part: "RowUsage") -> None:
        """Count some of the row's calls that were counted apart."""
        for name in ("usd", "seconds", "input_tokens", "output_tokens", "hits", "misses"):
            setattr(self, name, _total(getattr(self, name), getattr(part, name)))
        self.failure = self.failure or part.failure


def _total(so_far: Number | None, more: Number | None) -> Number | None:
    return None if so_far is None or more is None else so_far + more


def _look_up(cache: Cache, key: str, request: Request) -> Json | None:
    cached: Json | None = cache.get(key)
    if not cache.needs_migration:
        return cached
    cached = cached or find_under_old_key(cache.get, request.kind, request.identity)
    return None if cached is None or is_cached_failure(request.kind, request.model, cached) else cached


class Calls:
    """Lives on the background loop, for one run or, if `long_lived`, for an Engine, which outlasts any outage."""

    def __init__(self, execution: Execution, tally: Tally, *, long_lived: bool = False) -> None:
        self.execution = execution
        self.budget = execution.budget
        self.tally = tally
        self.notes: dict[Any, Any] = {}  # what models and tools have built or learnt during this run
        self.threads = Threads(execution.concurrency)
        self._long_lived = long_lived
        self._cache: Cache | None = None
        self._services: dict[str, Service] = {}
        self._in_flight: dict[str, asyncio.Event] = {}
        self._refreshed: set[str] = set()
        self._stopped: str | None = None  # why no other request may start
        self._max_cost: dict[str, float] = {}  # of any one reply, by service

    async def get(self, request: Request, usage: RowUsage) -> Json:
        """Return the reply to a request, from the cache if it is there."""
        try:
            if request.identity is None or not self.execution.cache:
                reply = await self._send(request, usage)
            else:
                reply = await self._through_cache(request, usage)
        except RowFailed as failure:
            usage.failure = usage.failure or failure.kind
            raise
        usage.usd = _total(usage.usd, request.cost_of(reply))
        if request.kind in _MODEL_KINDS:
            usage.input_tokens = _total(usage.input_tokens, reply.get("input_tokens"))
            usage.output_tokens = _total(usage.output_tokens, reply.get("output_tokens"))
        usage.seconds += reply["seconds"]
        return reply

    async def _through_cache(self, request: Request, usage: RowUsage) -> Json:
        if self._cache is None:
            self._cache = Cache(cache_folder(self.execution.cache_dir))
        key = digest([request.kind, request.identity])
        while key in self._in_flight:  # equal requests are paid for once
            await self._in_flight[key].wait()

        refreshing = self.execution.cache == "refresh"
        if not refreshing or key in self._refreshed:
            cached = _look_up(self._cache, key, request)
            is_usable = cached is not None and request.final(cached) and request.keep(cached)
            if cached is not None and (is_usable or not self._may_send(request)):
                usage.hits += 1
                return cached

        finished = asyncio.Event()
        self._in_flight[key] = finished
        try:
            reply = await self._send(request, usage)
            if request.keep(reply):
                await self._cache.set(key, reply, request.kind, request.model)
                if refreshing:
                    self._refreshed.add(key)
            return reply
        finally:
            del self._in_flight[key]
            finished.set()

    async def _send(self, request: Request, usage: RowUsage) -> Json:
        if self.execution.cache == "only":
            raise RowFailed(NOT_CACHED, Kind.NOT_CACHED)

        async def attempt() -> Json:
            self._refuse_if_stopped(request)
            started = time.monotonic()
            try:
                with self.budget.attempt(is_free=request.cost is None):
                    reply = clean(await request.send())
            except TryAgain as problem:
                self._charge_lost(request, problem)
                raise
            return {"seconds": round(time.monotonic() - started, 4), **reply}

        try:
            reply = await self._service(request).send(attempt)
        except QakitError as error:
            if not self._long_lived:
                await self.stop(error)
            raise
        usage.misses += 1
        self._charge(request, reply)
        return reply

    async def stop(self, error: QakitError) -> None:
        """Start no other request, and wait for those in flight: they are paid for, and the error would cancel them."""
        self._stopped = self._stopped or str(error)
        while self.budget.in_flight:
            await asyncio.sleep(_POLL_SECONDS)

    def _refuse_if_stopped(self, request: Request) -> None:
        if self._stopped:
            raise QakitError(self._stopped)
        if self.budget.limit is not None and self.budget.unpriced > self.execution.concurrency:
            raise QakitError(f"{request.service} reports no token counts, so budget_usd cannot be kept. Leave it out.")

    def _charge(self, request: Request, reply: Json) -> None:
        cost = request.cost_of(reply)
        if cost is not None:
            self.budget.spent += cost
            self._max_cost[request.service] = max(cost, self._max_cost.get(request.service, 0.0))
            return
        self.budget.unpriced += 1

    def _charge_lost(self, request: Request, problem: TryAgain) -> None:
        """Count a try that gave no reply against the budget. It is no part of the row's cost."""
        if problem.billed is None:
            return
        cost = request.cost_of(problem.billed)
        if cost is None or problem.cause == "timeout":  # a time-out ran for longer than any that finished
            cost = max(cost or 0.0, self._max_cost.get(request.service, 0.0))
        self.budget.spent += cost

    def _service(self, request: Request) -> Service:
        if request.service not in self._services:
            self._services[request.service] = Service(
                request.service,
                self.execution.concurrency,
                self.tally,
                essential=request.kind in _MODEL_KINDS,  # a search outage fails only the rows that meet it
                stops_run=not self._long_lived,
            )
        return self._services[request.service]

    def _may_send(self, request: Request) -> bool:
        return self.execution.cache != "only" and (request.cost is None or self.budget.remaining > 0)

    async def python(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a user's function, plain or async, without blocking the loop."""
        result = await self.threads.call(lambda: function(*args, **kwargs))
        return await result if inspect.isawaitable(result) else result

    def close(self) -> None:
        self.threads.close()
        if self._cache:
            self._cache.close()
