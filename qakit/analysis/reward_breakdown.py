"""`reward_breakdown`."""

import json
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import polars as pl

from qakit.envs import environment
from qakit.errors import QakitError
from qakit.schema import REWARD, drop_from, require
from qakit.text import shorten

Component = pl.Expr | Callable[[dict[str, Any]], float | bool | None]
_SLICE = 25_000  # rows whose replies are searched at once: copies of more would no longer fit the processor's cache


def reward_breakdown(
    graded: pl.DataFrame,
    rubric: str | None = None,
    *,
    components: Mapping[str, Component] | None = None,
    weights: Mapping[str, float] | None = None,
) -> pl.DataFrame:
    """Score each row by its environment's rubric, one column per component. It makes no call.

    Reads `correct`, `answer` and `response`. Adds `r_<component>` (unweighted), `reward` (the weighted sum; null if the
    row is ungraded or a weighted component is null), `rubric` and `weights`.

    pubmedqa has the rubrics "shaped" and "accuracy"; the others have "accuracy". `components` adds or replaces parts,
    each a polars expression or a function of a row. `weights` overrides weights by name; a new part weighs 0 until it
    is given one.

    >>> qa.reward_breakdown(graded, components={"short": pl.col("output_tokens") < 300}, weights={"short": 0.1})
    """
    require(graded, ["env", "answer", "response", "correct"], "reward_breakdown")
    if not (isinstance(components, Mapping | None) and isinstance(weights, Mapping | None)):
        raise QakitError('components and weights are dicts by name, as in weights={"format": 0.2}.')
    frame, components, weights = drop_from(graded, "reward_breakdown"), components or {}, weights or {}
    chosen = choose_rubrics(frame["env"].unique(maintain_order=True).to_list(), rubric)
    rubrics = {env: environment(env).rubrics[name] for env, name in chosen.items()}
    names = list(dict.fromkeys([*(name for parts in rubrics.values() for name in parts), *components]))
    _check_weights(weights, names if rubrics else list(weights))
    weighed = {
        env: {
            name: float(weights.get(name, parts[name][0] if name in parts else 0.0))
            for name in names
            if name in parts or name in components
        }
        for env, parts in rubrics.items()
    }
    # An ungraded row has no components either: a mean of them would otherwise count a failure as 0.
    is_graded = pl.when(pl.col("correct").is_not_null())
    built_in = {
        f"r_{name}": is_graded.then(_by_env({env: parts[name][1] for env, parts in rubrics.items() if name in parts}))
        for name in names
        if name not in components
    }
    if built_in:
        slices = list(frame.iter_slices(_SLICE)) or [frame]
        frame = frame.with_columns(pl.concat(each.lazy().select(**built_in).collect() for each in slices))
    for name, component in components.items():  # one by one, so that each can read those before it
        frame = frame.with_columns(is_graded.then(_own(frame, name, component)).alias(f"r_{name}"))
    env = pl.col("env")
    added = [*(f"r_{name}" for name in names), *REWARD]
    return frame.with_columns(
        reward=is_graded.then(_by_env({name: weighted_sum(each) for name, each in weighed.items()})),
        rubric=env.replace_strict(chosen, return_dtype=pl.String),
        weights=env.replace_strict({name: json.dumps(each) for name, each in weighed.items()}, return_dtype=pl.String),
    ).select(pl.exclude(added), *added)


def weighted_sum(weights: Mapping[str, float]) -> pl.Expr:
    """Null if a component that counts is null. Rounded, so that equal rewards compare as equal."""
    return sum((pl.col(f"r_{name}") * weight for name, weight in weights.items() if weight), pl.lit(0.0)).round(12)


def choose_rubrics(envs: list[str], rubric: str | None) -> dict[str, str]:
    """Name each environment's rubric. In a mixed frame, one that lacks the rubric asked for keeps its default."""
    offered = {env: list(environment(env).rubrics) for env in envs}
    if envs and rubric is not None and not any(rubric in names for names in offered.values()):
        listed = "; ".join(f"{env} has {', '.join(names)}" for env, names in offered.items())
        raise QakitError(f"There is no rubric {rubric!r}: {listed}.")
    return {env: rubric if rubric in names else names[0] for env, names in offered.items()}


def _check_weights(weights: Mapping[str, float], names: list[str]) -> None:
    for name, weight in weights.items():
        if name not in names:
            raise QakitError(f"weights names {name!r}, which is not a component. Choose from: {', '.join(names)}.")
        if not isinstance(weight, Real) or not math.isfinite(weight):
            raise QakitError(f"The weight of {name} must be a finite number, not {weight!r}.")


def _by_env(values: Mapping[str, pl.Expr]) -> pl.Expr:
    chosen = pl.lit(None, pl.Float64)
    for env, value in values.items():
        chosen = pl.when(pl.col("env") == env).then(value).otherwise(chosen)
    return chosen


def _own(frame: pl.DataFrame, name: str, component: Component) -> pl.Series:
    if not (isinstance(component, pl.Expr) or callable(component)):
        raise QakitError(f"The component {name} must be a polars expression or a function of a row.")
    try:
        if isinstance(component, pl.Expr):
            values = frame.with_columns(component.cast(pl.Float64).alias("reward"))["reward"]
        else:
            said = (None if row["correct"] is None else component(row) for row in frame.iter_rows(named=True))
            values = pl.Series([None if value is None else float(value) for value in said], dtype=pl.Float64)
    except Exception as error:
        raise QakitError(
            f"The component {name} failed ({type(error).__name__}: {shorten(str(error), 200)}). "
            "It must give a number, True, False or None for each row."
        ) from error
    return values.set(~values.is_finite().fill_null(True), None)  # one NaN would spoil every mean
