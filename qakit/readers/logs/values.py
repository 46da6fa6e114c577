"""Single values in a log, any of which may be missing."""

import math
from collections.abc import Iterable
from typing import Any

from qakit.models.turn import count
from qakit.text import shorten


def as_number(value: Any) -> float | None:
    if isinstance(value, int | float) and not math.isnan(value):
        return float(value)
    return None


def error_text(error: Any) -> str | None:
    """Give a failure that was recorded as text or as an object, in one line."""
    if isinstance(error, dict):
        error = error.get("error_chain_repr") or error.get("message") or error
    return shorten(str(error)) if error else None


def total_tokens(usages: Iterable[Any], *names: str) -> int | None:
    """Add up these counts over several calls; None if no call has any."""
    counts = [count(usage, name) for usage in usages for name in names]
    known = [each for each in counts if each is not None]
    return sum(known) if known else None
