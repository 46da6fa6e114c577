"""The one retry policy: exponential back-off, an adaptive bound on concurrency, and a circuit breaker."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from qakit.engine.failures import NOT_ANSWERING, RESUME, Kind, RowFailed, TryAgain
from qakit.engine.progress import Tally
from qakit.errors import QakitError

T = TypeVar("T")

ATTEMPTS = 6
_ATTEMPTS_WHILE_OTHERS_SUCCEED = 8  # the request may only have been unlucky
_ATTEMPTS_WITH_BREAKER_OPEN = 2
_MOST_TIMEOUTS = 2  # each is a whole generation, paid for and thrown away
FIRST_WAIT = 0.5  # doubled each time, so a request is given up after about 14 s
_LONGEST_WAIT = 8.0
_LONGEST_THROTTLING = 600.0  # how long a service may throttle without letting one request through
_LONGEST_WITHOUT_CAPACITY = 3600.0

OPEN_BREAKER_AFTER = 3  # requests given up in a row, which make an outage likelier than bad rows
_STOP_RUN_AFTER = 12  # further ones, which settle it: more than most runs have samples of one task
_GRACE_WHEN_RESUMING = 45.0
COOL_DOWN = 30.0  # seconds without a failed try, after which the breaker closes


def retry_after(headers: Mapping[str, str]) -> float:
    """Read how many seconds a server asks for."""
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            return max(0.0, float(headers[name]) * scale)
        except (KeyError, ValueError):
            continue
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(date) - time.time()) if date else 0.0


def _wait(problem: TryAgain, tries: int) -> float:
    """Return the seconds until the next try. The jitter keeps retries from arriving together."""
    if problem.after:  # a server that names its wait knows best
        return problem.after * random.uniform(1, 1.25) + 0.01
    doublings = min(tries - 1, 16)
    return float(min(FIRST_WAIT * 2**doublings, _LONGEST_WAIT)) * random.uniform(0.75, 1)


def _asks_to_wait(problem: TryAgain, alone: bool) -> bool:
    """Return whether the service is busy, as opposed to failing."""
    if problem.cause == "crowded":
        return not alone
    return problem.cause in ("throttled", "no_capacity") or problem.after > _LONGEST_THROTTLING


class Limiter:
    """Bounds the requests in flight, halving the bound under sustained throttling and raising it afterwards.

    It looks at shares over a window, because halving at every 429 would starve a run on a merely flaky server.
    """

    _WINDOW = 20
    _HALVE_FROM = 8  # throttled requests in a window
    _RAISE_UP_TO = 3

    def __init__(self, most: int) -> None:
        self._most = most
        self._limit = most
        self._active = 0
        self._seen = 0
        self._throttled = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> bool:
        """Wait for a place, and return whether the request will be the only one in flight."""
        while self._active >= self._limit:
            turn = asyncio.get_running_loop().create_future()
            self._waiting.append(turn)
            try:
                await turn
            except asyncio.CancelledError:
                self._wake()  # its turn may just have come, and must pass to the next in line
                raise
        self._active += 1
        return self._limit == 1

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._active -= 1
        self._seen += 1
        cause = error.cause if isinstance(error, TryAgain) else None
        if cause in ("throttled", "no_capacity"):
            self.count_throttled()
        if cause == "crowded":  # no need to wait for a trend: such requests ruin each other, late and every time
            self._limit = max(1, min(self._limit, (self._active + 1) // 2))
            self._seen = 0
            self._throttled = 0
        if self._seen == self._WINDOW:
            self._adapt()
        self._wake()

    def count_throttled(self) -> None:
        self._throttled += 1

    def _adapt(self) -> None:
        if self._throttled >= self._HALVE_FROM:
            self._limit = max(1, self._limit // 2)
        elif self._throttled <= self._RAISE_UP_TO:
            self._limit = min(self._most, self._limit + 1 + self._limit // 2)
        self._seen = 0
        self._throttled = 0

    def _wake(self) -> None:
        free = self._limit - self._active
        while free > 0 and self._waiting:
            turn = self._waiting.popleft()
            if not turn.done():
                turn.set_result(None)
                free -= 1


class Service:
    """One endpoint's health.

    No row can do without an `essential` service, so one that cannot be reached is a QakitError. With `stops_run`,
    so is one that keeps failing; otherwise only the rows that meet the outage fail.
    """

    def __init__(self, name: str, concurrency: int, tally: Tally, *, essential: bool, stops_run: bool) -> None:
        self._name = name
        self._tally = tally
        self._essential = essential
        self._stops_run = stops_run
        self._limiter = Limiter(concurrency)
        self._in_flight: set[asyncio.Future[None]] = set()  # each is done when its try ends
        self._has_worked = False
        self._last_success = time.monotonic()
        self._last_fault = time.monotonic()
        self._close_breaker()

    def _close_breaker(self) -> None:
        self._given_up = 0
        self._given_up_while_open = 0

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        """Try a request until it works or is given up."""
        started = time.monotonic()
        if started - self._last_fault > COOL_DOWN:
            self._close_breaker()
        breaker_open = self._given_up >= OPEN_BREAKER_AFTER
        tries = 0
        faults = 0
        timeouts = 0
        while True:
            try:
                async with self._limiter as alone:
                    sent = time.monotonic()
                    result = await self._try(request)
            except TryAgain as problem:
                tries += 1
                if _asks_to_wait(problem, alone):
                    self._stop_if_throttled_too_long(problem, started)
                elif problem.cause == "unavailable" and await self._is_only_full(started, sent):
                    self._limiter.count_throttled()
                else:
                    faults += 1
                    timeouts += problem.cause == "timeout"
                    self._last_fault = time.monotonic()
                    self._give_up_if_hopeless(problem, faults, timeouts, started, breaker_open)
                await asyncio.sleep(_wait(problem, tries))
            else:
                self._close_breaker()
                self._last_success = time.monotonic()
                self._has_worked = True
                return result

    async def _try(self, request: Callable[[], Awaitable[T]]) -> T:
        ended = asyncio.get_running_loop().create_future()
        self._in_flight.add(ended)
        try:
            return await request()
        finally:
            self._in_flight.remove(ended)
            ended.set_result(None)

    async def _is_only_full(self, started: float, sent: float) -> bool:
        """Wait for the requests in flight: a full server answers one of them, and one that is down fails all."""
        others = set(self._in_flight)
        while others and self._last_success < sent:
            _, others = await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
        return self._last_success >= sent and sent - started < _LONGEST_WITHOUT_CAPACITY

    def _stop_if_throttled_too_long(self, problem: TryAgain, started: float) -> None:
        waited = time.monotonic() - max(started, self._last_success)
        patience = _LONGEST_WITHOUT_CAPACITY if problem.cause == "no_capacity" else _LONGEST_THROTTLING
        if waited + problem.after > patience:
            minutes = f"{patience / 60:.0f} minutes"
            raise QakitError(f"{self._name} lets no request through for over {minutes} ({problem}). {RESUME}")

    def _give_up_if_hopeless(
        self, problem: TryAgain, faults: int, timeouts: int, started: float, breaker_open: bool
    ) -> None:
        others_succeed = self._last_success > started
        if others_succeed:
            allowed = _ATTEMPTS_WHILE_OTHERS_SUCCEED
        elif breaker_open:
            allowed = _ATTEMPTS_WITH_BREAKER_OPEN
        else:
            allowed = ATTEMPTS
        if faults < allowed and timeouts < _MOST_TIMEOUTS:
            return

        self._given_up += 1
        if breaker_open and not others_succeed:
            self._given_up_while_open += 1
        if not self._essential:
            raise RowFailed(f"{self._name} failed {faults} times ({problem}).")
        message = f"{self._name} {NOT_ANSWERING} ({problem})."
        if problem.cause == "unreachable" or (self._stops_run and self._outage_is_certain()):
            raise QakitError(f"{message} {RESUME}")
        raise RowFailed(message, Kind.OUTAGE)

    def _outage_is_certain(self) -> bool:
        # A repeated call sends only the rows that failed before, so bad rows look just like an outage. They get longer.
        resuming = not self._has_worked and self._tally.cached + self._tally.resumed > 0
        if resuming and time.monotonic() - self._last_success < _GRACE_WHEN_RESUMING:
            return False
        return self._given_up_while_open >= _STOP_RUN_AFTER
