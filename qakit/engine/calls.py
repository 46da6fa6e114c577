"""The calls of one run: each goes through the cache, the budget and the retry policy."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from qakit.engine.cache import Cache
from qakit.engine.loop import Threads
from qakit.engine.progress import Tally
from qakit.engine.retry import RowFailed, Service
from qakit.errors import QakitError, check_count
from qakit.text import clean, digest

Json = dict[str, Any]
CacheMode = bool | Literal["only", "refresh"]
OVER_BUDGET = "The budget was spent. Repeat the call with a larger budget_usd."
NOT_CACHED = 'Not in the cache, and cache="only" makes no call.'


@dataclass(frozen=True)
class Settings:
    concurrency: int
    cache: CacheMode
    cache_dir: Path
    budget_usd: float | None = None

    def __post_init__(self) -> None:
        check_count("concurrency", self.concurrency)
        if self.cache not in (True, False, "only", "refresh"):
            raise QakitError(f'cache must be True, False, "only" or "refresh", not {self.cache!r}.')
        if self.budget_usd is not None and not (isinstance(self.budget_usd, int | float) and self.budget_usd >= 0):
            raise QakitError(f"budget_usd must be a number of dollars, 0 or more, not {self.budget_usd!r}.")


class Request(NamedTuple):
    kind: str  # one of cache.KINDS
    model: str
    service: str  # names the endpoint in messages; requests to one service share their pace
    identity: Any  # all that decides the reply, and no secret; None for what must not be cached
    send: Callable[[], Awaitable[Json]]
    cost: Callable[[Json], float | None] = lambda reply: 0.0
    keep: Callable[[Json], bool] = lambda reply: True
    # A kept reply that is not final is asked for again, unless no call may be made: then it is replayed.
    final: Callable[[Json], bool] = lambda reply: True


@dataclass
class RowUsage:
    """What one row's calls cost, and took, when they were first made. An unknown cost is None."""

    usd: float | None = 0.0
    seconds: float = 0.0
    hits: int = 0
    misses: int = 0
    notes: dict[Any, Any] = field(default_factory=dict)  # what this row's tools have fetched already


class Calls:
    """Lives on the background loop, for one run."""

    def __init__(self, settings: Settings, tally: Tally) -> None:
        self.settings, self.tally = settings, tally
        self.notes: dict[Any, Any] = {}  # what models and tools have built or learnt during this run
        self.threads = Threads(settings.concurrency)
        self._cache: Cache | None = None
        self._services: dict[str, Service] = {}
        self._flying: dict[str, asyncio.Event] = {}
        self._refreshed: set[str] = set()

    async def get(self, request: Request, usage: RowUsage) -> Json:
        """Give the reply to a request, from the cache if it is there."""
        reply = await self._through_cache(request, usage)
        cost = request.cost(reply)
        usage.usd = None if cost is None or usage.usd is None else usage.usd + cost
        usage.seconds += reply["seconds"]
        return reply

    async def _through_cache(self, request: Request, usage: RowUsage) -> Json:
        if request.identity is None or not self.settings.cache:
            return await self._send(request, usage)
        self._cache = self._cache or Cache(self.settings.cache_dir)
        key = digest([request.kind, request.identity])
        while key in self._flying:
            await self._flying[key].wait()
        refresh = self.settings.cache == "refresh"
        reply = self._cache.get(key) if not refresh or key in self._refreshed else None
        if reply is not None and (request.final(reply) or self.settings.cache == "only" or self._spent()):
            usage.hits += 1
            return reply
        landed = self._flying[key] = asyncio.Event()
        try:
            reply = await self._send(request, usage)
            if request.keep(reply):
                await self._cache.set(key, reply, request.kind, request.model)
                if refresh:
                    self._refreshed.add(key)
            return reply
        finally:
            del self._flying[key]
            landed.set()

    async def _send(self, request: Request, usage: RowUsage) -> Json:
        budget = self.settings.budget_usd
        if self.settings.cache == "only":
            raise RowFailed(NOT_CACHED, "skipped")

        async def attempt() -> Json:
            if self._spent():
                raise RowFailed(OVER_BUDGET, "skipped")
            started = time.monotonic()
            reply = clean(await request.send())
            return {"seconds": round(time.monotonic() - started, 4), **reply}

        reply = await self._service(request).send(attempt)
        usage.misses += 1
        cost = request.cost(reply)
        self.tally.usd += cost or 0.0
        self.tally.unpriced += cost is None
        if cost is None and budget is not None and self.tally.unpriced > self.settings.concurrency:
            raise QakitError(f"{request.service} reports no token counts, so budget_usd cannot be kept. Leave it out.")
        return reply

    def _service(self, request: Request) -> Service:
        if request.service not in self._services:
            # A search outage fails only the rows that meet it.
            essential = request.kind in ("model", "judge")
            self._services[request.service] = Service(request.service, self.settings.concurrency, essential, self.tally)
        return self._services[request.service]

    def _spent(self) -> bool:
        return self.settings.budget_usd is not None and self.tally.usd >= self.settings.budget_usd

    async def python(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a user's function, plain or async, without blocking the loop."""
        result = await self.threads.call(lambda: function(*args, **kwargs))
        return await result if inspect.isawaitable(result) else result

    def close(self) -> None:
        self.threads.close()
        if self._cache:
            self._cache.close()
