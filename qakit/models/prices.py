"""Prices, in dollars per million tokens."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from qakit.errors import QakitError


class Price(NamedTuple):
    input: float
    output: float
    cached: float
    cache_write: float
    long_prompt: int | None = None  # past this many tokens, input costs twice and output one and a half times as much

    def of(self, reply: Mapping[str, Any]) -> float | None:
        """Give a reply's cost. Cached and written tokens are parts of the input, not additions."""
        read, written = reply["input_tokens"], reply["output_tokens"]
        if not any(self[:4]):
            return 0.0
        if read is None or written is None:
            return None
        cached, stored = reply.get("cached_tokens") or 0, reply.get("cache_write_tokens") or 0
        prompt = max(0, read - cached - stored) * self.input + cached * self.cached + stored * self.cache_write
        long = self.long_prompt is not None and read > self.long_prompt
        return float(prompt * (2 if long else 1) + written * self.output * (1.5 if long else 1)) / 1e6


# OpenAI's list prices on 2026-12-25.
_LISTED = {
    "gpt-5-mini": Price(0.25, 2.00, 0.025, 0.25),
    "gpt-6-luna": Price(0.10, 0.50, 0.01, 0.125, 272_000),
    "gpt-6.1-terra": Price(1.00, 5.00, 0.05, 1.00, 272_000),
}


def find_price(name: str, given: Sequence[float] | Mapping[str, float] | None) -> Price | None:
    if given is None:
        return _LISTED.get(re.sub(r"-\d{4}-\d\d-\d\d$", "", name))
    try:
        price = _price(**given) if isinstance(given, Mapping) else _price(*given)
        if all(part >= 0 for part in price[:4]):
            return price
    except TypeError:
        pass
    raise QakitError(
        f"price must be (input, output) or (input, output, cached) in dollars per million tokens, not {given!r}."
    )


def _price(input: float, output: float, cached: float | None = None) -> Price:
    return Price(input, output, input if cached is None else cached, input)
