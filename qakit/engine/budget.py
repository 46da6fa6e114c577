"""`Budget`: what one call may spend and has spent, over all its stages."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

from qakit.engine.failures import CANCELLED, OVER_BUDGET, Kind, RowFailed
from qakit.errors import QakitError


@dataclass
class Budget:
    """Stages share one by running with the same `Execution`, or by being passed it as `budget_usd=`.

    >>> budget = Budget(2.0)
    >>> grade(run_agent(tasks, model, budget_usd=budget), budget_usd=budget)
    """

    limit: float | None = None  # in dollars
    spent: float = 0.0
    share: float = 1.0  # of the limit, at which the current stage stops; the rest is reserved for later stages
    answered: int = 0  # requests
    unpriced: int = 0  # answered requests of unknown cost
    in_flight: int = 0
    cancelled: bool = False  # may be set from any thread: requests in flight finish, and no other starts

    def __post_init__(self) -> None:
        if self.limit is not None and not (isinstance(self.limit, int | float) and self.limit >= 0):
            raise QakitError(f"budget_usd must be a number of dollars, 0 or more, not {self.limit!r}.")

    @property
    def remaining(self) -> float:
        """The dollars that the current stage may still spend. Without a limit, infinity."""
        return math.inf if self.limit is None else max(0.0, self.limit * self.share - self.spent)

    @contextlib.contextmanager
    def up_to(self, share: float) -> Iterator[None]:
        """Stop the enclosed stages once `share` of the limit has been spent."""
        before = self.share
        self.share = min(share, before)
        try:
            yield
        finally:
            self.share = before

    @contextlib.contextmanager
    def attempt(self, *, is_free: bool) -> Iterator[None]:
        """Enclose one attempt at a request, or fail its row if none may start."""
        if not is_free and not self.remaining:
            raise RowFailed(OVER_BUDGET, Kind.OVER_BUDGET)
        if self.cancelled:
            raise RowFailed(CANCELLED)
        self.in_flight += 1
        try:
            yield
            self.answered += 1
        finally:
            self.in_flight -= 1
