"""Prices, in dollars per million tokens."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from qakit.errors import QakitError

_SNAPSHOT_DATE = re.compile(r"-\d{4}-\d\d-\d\d$")  # gpt-5-mini-2025-08-07 costs what gpt-5-mini does


class Price(NamedTuple):
    input: float
    output: float
    cached: float
    cache_write: float
    long_prompt: int | None = None  # past this many tokens, input costs twice and output one and a half times as much
    tiers: tuple[tuple[str, float], ...] = ()  # what each service tier costs, as a multiple of the standard
    is_listed: bool = False

    @property
    def rates(self) -> tuple[float, ...]:
        return self.input, self.output, self.cached, self.cache_write

    def of(self, reply: Mapping[str, Any]) -> float | None:
        """Return a reply's cost. Cached and written tokens are parts of the input, not additions."""
        if self.is_listed and "reported_usd" in reply:
            return _reported(reply)
        input_tokens = reply["input_tokens"]
        output_tokens = reply["output_tokens"]
        if input_tokens is None or output_tokens is None:
            return None
        cached_tokens = reply.get("cached_tokens") or 0
        written_tokens = reply.get("cache_write_tokens") or 0
        fresh_tokens = max(0, input_tokens - cached_tokens - written_tokens)

        input_cost = fresh_tokens * self.input + cached_tokens * self.cached + written_tokens * self.cache_write
        output_cost = output_tokens * self.output
        if self.long_prompt is not None and input_tokens > self.long_prompt:
            input_cost *= 2
            output_cost *= 1.5
        # By the reply's tier, since a request for one may be served at another.
        multiple = dict(self.tiers).get(reply.get("service_tier", ""), 1)
        return float(input_cost + output_cost) * multiple / 1e6


FREE = Price(0, 0, 0, 0)

# OpenAI's list prices on 2026-12-25.
_TIERS = (("flex", 0.5), ("priority", 2.0))
_LISTED = {
    "gpt-5-mini": Price(0.25, 2.00, 0.025, 0.25, None, (("flex", 0.5), ("priority", 1.8)), is_listed=True),
    "gpt-6-luna": Price(0.10, 0.50, 0.01, 0.125, 272_000, _TIERS, is_listed=True),
    "gpt-6.1-terra": Price(1.00, 5.00, 0.05, 1.25, 272_000, _TIERS, is_listed=True),
}


def _reported(reply: Mapping[str, Any]) -> float | None:
    """Return the cost that the provider itself names, as OpenRouter does."""
    return reply.get("reported_usd")


def cost_function(price: Price | None) -> Callable[[Mapping[str, Any]], float | None] | None:
    """Return a request's `cost`, which is None for what is free."""
    if price is None:
        return _reported
    return price.of if any(price.rates) else None


def find_price(name: str, given: Sequence[float] | Mapping[str, float] | None) -> Price | None:
    """Return the price that was passed, or else the list price, if it is known."""
    if given is None:
        return _LISTED.get(_SNAPSHOT_DATE.sub("", name))
    try:
        price = _price(**given) if isinstance(given, Mapping) else _price(*given)
        if all(rate >= 0 for rate in price.rates):
            return price
    except TypeError:
        pass
    raise QakitError(
        "price must be (input, output), (input, output, cached) or (input, output, cached, cache_write) "
        f"in dollars per million tokens, not {given!r}."
    )


def _price(input: float, output: float, cached: float | None = None, cache_write: float | None = None) -> Price:
    return Price(input, output, input if cached is None else cached, input if cache_write is None else cache_write)
