"""The reward by which a frame was scored, as arguments for `reward_breakdown`."""

from collections.abc import Mapping

import polars as pl

from qakit.errors import QakitError, quietly
from qakit.pipeline.reward_breakdown import Component, reward_breakdown
from qakit.schema import weights_of

_CHECKED_ROWS = 2_000


def own_weights(
    scored: pl.DataFrame, components: Mapping[str, Component], changes: Mapping[str, float]
) -> dict[str, float]:
    """Return the weights by which one environment's rows were scored, with `changes`; none if it has no scores.

    A frame records no component's code, so each one that counts must be passed, or must come out as the rubric's.
    """
    known = weights_of(scored)
    if not known:
        return {}
    scored = scored.filter(pl.col("weights").is_in(list(known)))
    if scored["reference"].count():  # the other rows have no weight on the components that need one
        scored = scored.drop_nulls("reference")
    env = scored["env"][0]
    if scored.n_unique(["rubric", "weights"]) > 1:
        raise QakitError(f"The rows of {env} were scored in several ways. Filter them to one, or pass rubric=.")
    (recorded,) = weights_of(scored).values()
    some = scored.gather_every(scored.height // _CHECKED_ROWS + 1)
    with quietly():  # about the verdicts that are neither in the frame nor in the cache
        again = reward_breakdown(some, cache="only", progress=False)
    (usual,) = weights_of(again).values()
    weights = {name: changes.get(name, recorded.get(name, 0.0)) for name in {**usual, **recorded}}

    def is_rubrics(name: str) -> bool:
        column = f"r_{name}"
        return name in usual and (column not in some.columns or not ((again[column] - some[column]).abs() > 1e-6).any())

    if unknown := [name for name in weights if weights[name] and name not in components and not is_rubrics(name)]:
        raise QakitError(
            f"This reward has components of your own ({', '.join(unknown)}), whose code a frame does not hold. "
            f"Pass them to audit_reward as components=, or pass rubric={again['rubric'][0]!r} to audit that instead."
        )
    return {name: weight for name, weight in weights.items() if name in usual or name in components}
