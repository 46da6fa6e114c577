"""Watching all the calls that one thread's work makes, over any number of stages, and ending them gently."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from qakit.engine.failures import RowFailed
from qakit.engine.progress import Tally

CANCELLED = "Cancelled before the call was made."


@dataclass
class Oversight:
    """Once `cancelled` is set, from any thread, calls in flight land and a row that needs a new one fails."""

    cancelled: bool = False
    in_flight: int = 0
    answered: int = 0
    tallies: list[Tally] = field(default_factory=list)

    @property
    def usd(self) -> float:
        return sum(tally.usd for tally in self.tallies)

    @property
    def unpriced(self) -> int:
        return sum(tally.unpriced for tally in self.tallies)

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Enclose one try of one request."""
        if self.cancelled:
            raise RowFailed(CANCELLED)
        self.in_flight += 1
        try:
            yield
            self.answered += 1
        finally:
            self.in_flight -= 1


# asyncio hands a thread's context to the work that it submits, so this reaches the background loop.
_current: ContextVar[Oversight | None] = ContextVar("oversight", default=None)


@contextlib.contextmanager
def overseen(oversight: Oversight) -> Iterator[None]:
    """Put the calls of this thread's work under `oversight`."""
    token = _current.set(oversight)
    try:
        yield
    finally:
        _current.reset(token)


def oversight_of(tally: Tally) -> Oversight:
    """Give the oversight of a run that is starting, and count the run's spending in it."""
    oversight = _current.get() or Oversight()
    oversight.tallies.append(tally)
    return oversight
