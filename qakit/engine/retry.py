"""The one retry policy. It tells three things apart: wait and try again, fail this row, stop the run (QakitError)."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal, TypeVar

from qakit.engine.progress import Tally
from qakit.errors import QakitError

T = TypeVar("T")

ATTEMPTS = 6
FIRST_WAIT = 0.5  # doubled each time, so a request is given up after about 14 s
_LONGEST_WAIT = 8.0
_PATIENCE = 600.0  # how long a service may throttle without letting one request through
OUTAGE = 3  # requests given up in a row that make an outage likelier than bad rows
_CONFIRMED = 12  # and further ones, tried only briefly, that settle it: more than most runs have samples of one task
_LENIENCE = 45.0
NOT_ANSWERING = "is not answering"
RESUME = "Check the address and the service, then repeat the call: it resumes from the cache."


class RowFailed(Exception):
    """This row cannot go on; the others can. `stop` is the row's stop reason."""

    def __init__(self, message: str, stop: str = "error") -> None:
        super().__init__(message)
        self.stop = stop


class TooLong(RowFailed):
    """The request does not fit the model's context window."""


class TryAgain(Exception):
    """The same request may work later."""

    def __init__(
        self, message: str, cause: Literal["fault", "throttled", "unreachable"] = "fault", after: float = 0.0
    ) -> None:
        super().__init__(message)
        self.cause, self.after = cause, after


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


class Limiter:
    """Bounds the requests in flight, halving the bound under sustained throttling and raising it afterwards.

    It looks at shares over a window, because halving at every 429 would starve a run on a merely flaky server.
    """

    _WINDOW, _TOO_MANY, _FEW = 20, 8, 3

    def __init__(self, most: int) -> None:
        self._most = self._limit = most
        self._active = self._seen = self._throttled = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> None:
        while self._active >= self._limit:
            self._waiting.append(asyncio.get_running_loop().create_future())
            await self._waiting[-1]
        self._active += 1

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._active -= 1
        self._seen += 1
        self._throttled += isinstance(error, TryAgain) and error.cause == "throttled"
        if self._seen == self._WINDOW:
            if self._throttled >= self._TOO_MANY:
                self._limit = max(1, self._limit // 2)
            elif self._throttled <= self._FEW:
                self._limit = min(self._most, self._limit + 1 + self._limit // 2)
            self._seen = self._throttled = 0
        free = self._limit - self._active
        while free > 0 and self._waiting:
            waiter = self._waiting.popleft()
            if not waiter.done():
                waiter.set_result(None)
                free -= 1


class Service:
    """One endpoint's health during one run. If it is `essential` an outage stops the run; otherwise it fails rows."""

    def __init__(self, name: str, concurrency: int, essential: bool, tally: Tally) -> None:
        self._name, self._essential, self._tally = name, essential, tally
        self._has_worked = False
        self._limiter = Limiter(concurrency)
        self._given_up = self._confirming = 0  # both since the last success
        self._last_success = time.monotonic()

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        started, tries, faults = time.monotonic(), 0, 0
        doubted = self._given_up >= OUTAGE
        while True:
            try:
                async with self._limiter:
                    result = await request()
            except TryAgain as problem:
                tries += 1
                faults += problem.cause != "throttled"
                self._check(problem, faults, started, doubted)
                backoff = min(FIRST_WAIT * 2 ** min(tries - 1, 16), _LONGEST_WAIT) * random.uniform(0.75, 1)
                # A server that names its wait knows best; the jitter keeps the retries from arriving together.
                await asyncio.sleep(problem.after * random.uniform(1, 1.25) + (0.01 if problem.after else backoff))
            else:
                self._given_up, self._confirming, self._last_success = 0, 0, time.monotonic()
                self._has_worked = True
                return result

    def _check(self, problem: TryAgain, faults: int, started: float, doubted: bool) -> None:
        """Raise if waiting once more is pointless."""
        silent = time.monotonic() - max(started, self._last_success)
        if problem.cause == "throttled" or problem.after > _PATIENCE:
            if silent + problem.after > _PATIENCE:
                minutes = f"{_PATIENCE / 60:.0f} minutes"
                raise QakitError(f"{self._name} lets no request through for over {minutes} ({problem}). {RESUME}")
            return
        # While other requests get through, this one may only be unlucky, so it has a few more tries.
        alone = self._last_success > started
        if faults < (ATTEMPTS + 2 if alone else 2 if doubted else ATTEMPTS):
            return
        self._given_up += 1
        self._confirming += doubted and not alone
        if not self._essential:
            raise RowFailed(f"{self._name} failed {faults} times ({problem}).")
        said = f"{self._name} {NOT_ANSWERING} ({problem})."
        # A repeated call sends only the rows that failed before, so bad rows look just like an outage. They get longer.
        repeating = not self._has_worked and self._tally.cached + self._tally.resumed > 0
        lenient = repeating and time.monotonic() - self._last_success < _LENIENCE
        if problem.cause == "unreachable" or (self._confirming >= _CONFIRMED and not lenient):
            raise QakitError(f"{said} {RESUME}")
        raise RowFailed(said)
