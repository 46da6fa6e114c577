"""How a call fails: wait and try again (TryAgain), fail this row (RowFailed), or stop the run (QakitError)."""

from enum import StrEnum
from typing import Any, Literal


class Kind(StrEnum):
    """Why a row has no result."""

    ERROR = "error"  # anything without a kind of its own
    OVER_BUDGET = "over_budget"
    NOT_CACHED = "not_cached"
    OUTAGE = "outage"  # a model or a judge failed on every try
    TOO_LONG = "too_long"  # the request does not fit the model's context window
    REFUSED = "refused"  # the provider's content filter turned the request away


_STOPS = {Kind.OVER_BUDGET: "skipped", Kind.NOT_CACHED: "skipped", Kind.REFUSED: "refused"}

# Saved runs hold these words, and `scores.undecided` reads some of them back.
OVER_BUDGET = "The budget was spent. Repeat the call with a larger budget_usd."
NOT_CACHED = 'Not in the cache, and cache="only" makes no call.'
UNFINISHED = "The call was stopped before this row, or is still running. Repeat it to finish."
NOT_ANSWERING = "is not answering"
CANCELLED = "Cancelled before the call was made."
RESUME = "Check the address and the service, then repeat the call: it resumes from the cache."


class RowFailed(Exception):
    """This row cannot go on; the others can."""

    def __init__(self, message: str, kind: Kind = Kind.ERROR) -> None:
        super().__init__(message)
        self.kind = kind

    @property
    def stop(self) -> str:
        """The row's value in the `stop` column."""
        return _STOPS.get(self.kind, "error")


Cause = Literal[
    "fault",
    "unreachable",
    "unavailable",  # a 503, which a server sends both when it is down and when it is full
    "timeout",  # the reply took too long, as it probably will again
    "throttled",
    "crowded",  # the requests in flight do not fit into the server together
    "no_capacity",  # a cheap tier is full, which may last
]


class TryAgain(Exception):
    """The same request may work later.

    `after` is the number of seconds that the server asked for. `billed` holds the token counts of a try that was
    lost but is paid for, in the form of a reply.
    """

    def __init__(
        self, message: str, cause: Cause = "fault", after: float = 0.0, *, billed: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.after = after
        self.billed = billed
