"""`reward_breakdown`."""

import json
import math
from collections.abc import Mapping, Sequence
from numbers import Real

import polars as pl

from qakit.envs import Environment, environment
from qakit.envs.row_values import RowValue, columns_read, is_row_value, numbers
from qakit.errors import QakitError
from qakit.schema import REWARD, drop_from, keep_own, require, weights_of

Component = RowValue
_SLICE = 25_000  # rows whose replies are searched at once: copies of more would no longer fit the processor's cache
# An ungraded row has no components either: a mean of them would otherwise count a failure as 0.
_IF_GRADED = pl.when(pl.col("correct").is_not_null())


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

    pubmedqa has the rubrics "shaped" and "accuracy", the other built-in environments have "accuracy", and your own has
    its `rubrics`. `components` adds or replaces parts, each a polars expression or a function of a row. `weights`
    overrides weights by name; a new part weighs 0 until it is given one. A part that reads a failed `tag` is null.
    Earlier scores are replaced, and keep their rubric unless `rubric` names another.

    >>> qa.reward_breakdown(graded, components={"short": pl.col("output_tokens") < 300}, weights={"short": 0.1})
    """
    require(graded, ["env", "answer", "response", "correct"], "reward_breakdown")
    components, weights = as_dicts(components, weights)
    frame = drop_from(graded, "reward_breakdown")
    offered = {env: list(environment(env).rubrics) for env in frame["env"].unique(maintain_order=True)}
    chosen = _choose({env: _earlier_first(graded, env, names, rubric) for env, names in offered.items()}, rubric)
    rubrics = {env: environment(env).rubrics[name] for env, name in chosen.items()}
    names = list(dict.fromkeys([*(name for parts in rubrics.values() for name in parts), *components]))
    check_weights(weights, names if rubrics else list(weights))
    scorings = {}
    for env, parts in rubrics.items():
        its_weights = {name: weight for name, weight in weights.items() if name in parts or name in components}
        scorings[env] = Scoring(environment(env), chosen[env], components, its_weights)
    weighed = {
        env: {name: scoring.weights[name] for name in names if name in scoring.weights}
        for env, scoring in scorings.items()
    }
    columns = [f"r_{name}" for name in names]
    frame = keep_own(frame, columns)
    frame = _with_components(_with_rubrics(frame, scorings), components)
    reward = pl.lit(None, pl.Float64)
    for env, its_weights in weighed.items():
        reward = pl.when(pl.col("env") == env).then(weighted_sum(its_weights)).otherwise(reward)
    as_json = {env: json.dumps(its_weights) for env, its_weights in weighed.items()}
    return frame.with_columns(
        reward=_IF_GRADED.then(reward),
        rubric=pl.col("env").replace_strict(chosen, return_dtype=pl.String),
        weights=pl.col("env").replace_strict(as_json, return_dtype=pl.String),
    ).select(pl.exclude(*columns, *REWARD), *columns, *REWARD)


class Scoring:
    """One environment's rubric with the user's changes, checked and prepared once for many frames."""

    def __init__(
        self,
        env: Environment,
        rubric: str | None = None,
        components: Mapping[str, Component] | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        self.env = env
        self.rubric = _choose({env.name: list(env.rubrics)}, rubric)[env.name]
        self._components, weights = as_dicts(components, weights)
        parts = env.rubrics[self.rubric]
        usual = {name: weight for name, (weight, _) in parts.items()}
        names = list(dict.fromkeys([*parts, *self._components]))
        check_weights(weights, names)
        self.weights = {name: float(weights.get(name, usual.get(name, 0.0))) for name in names}
        if not any(self.weights.values()):
            raise QakitError(
                f"Every weight of {env.name}'s rubric {self.rubric!r} is 0, so every reward would be 0. "
                f"Give one of these a weight: {', '.join(names)}."
            )
        self._parts = {name: value for name, (_, value) in parts.items() if name not in self._components}
        self._reward = _IF_GRADED.then(weighted_sum(self.weights))
        # Built-in parts read neither one another nor other rows, so they can be computed together, slice by slice.
        self._together = [
            _IF_GRADED.then(value).alias(f"r_{name}")
            for name, value in self._parts.items()
            if env.built_in and isinstance(value, pl.Expr)
        ]

    @property
    def reads(self) -> set[str] | None:
        """The columns that `apply` reads, or None if it may read any."""
        read = {"correct"}
        for value in (*self._parts.values(), *self._components.values()):
            names = columns_read(value)
            if names is None:
                return None
            read.update(names)
        return read

    def apply(self, graded: pl.DataFrame) -> pl.DataFrame:
        """Add `r_<component>` and `reward` to rows of this environment."""
        parts = self.rubric_parts(graded)
        if taken := [part.name for part in parts if part.name in graded.columns]:
            graded = graded.drop(taken)
        # A trainer scores one row at a time, and there planning a with_columns costs far more than hstack.
        scored = _with_components(graded.hstack(parts), self._components)
        return scored.with_columns(reward=self._reward)

    def rubric_parts(self, graded: pl.DataFrame) -> list[pl.Series]:
        """Return the column of each part of the rubric that the user did not replace."""
        if self._together and graded.height <= _SLICE:
            return graded.select(self._together).get_columns()
        if self._together:
            slices = graded.iter_slices(_SLICE)
            return pl.concat(each.lazy().select(self._together).collect() for each in slices).get_columns()
        for name, value in self._parts.items():
            graded = _with_part(graded, name, value, self.env.about("rubrics", self.rubric, name))
        return [graded[f"r_{name}"] for name in self._parts]


def weighted_sum(weights: Mapping[str, float]) -> pl.Expr:
    """Null if a component that counts is null. Rounded, so that equal rewards compare as equal."""
    return sum((pl.col(f"r_{name}") * weight for name, weight in weights.items() if weight), pl.lit(0.0)).round(12)


def choose_rubrics(envs: list[str], rubric: str | None) -> dict[str, str]:
    """Name each environment's rubric. In a mixed frame, one that lacks the rubric asked for keeps its default."""
    return _choose({env: list(environment(env).rubrics) for env in envs}, rubric)


def _choose(offered: Mapping[str, list[str]], rubric: str | None) -> dict[str, str]:
    if offered and rubric is not None and not any(rubric in names for names in offered.values()):
        listed = "; ".join(f"{env} has {', '.join(names)}" for env, names in offered.items())
        raise QakitError(f"There is no rubric {rubric!r}: {listed}.")
    return {env: rubric if rubric in names else names[0] for env, names in offered.items()}


def _earlier_first(frame: pl.DataFrame, env: str, names: list[str], asked: str | None) -> list[str]:
    """Put first, as the default, the rubric by which an environment's rows were scored before."""
    if asked in names or not (known_weights := list(weights_of(frame))):
        return names
    used = frame["rubric"].filter((frame["env"] == env) & frame["weights"].is_in(known_weights)).unique()
    earlier = [name for name in names if name in used.to_list()]
    if len(earlier) > 1:
        raise QakitError(f"The rows of {env} were scored by {' and '.join(earlier)}. Pass one of them as rubric=.")
    return list(dict.fromkeys([*earlier, *names]))


def check_weights(weights: Mapping[str, float], names: list[str]) -> None:
    for name, weight in weights.items():
        if name not in names:
            raise QakitError(f"weights names {name!r}, which is not a component. Choose from: {', '.join(names)}.")
        if not isinstance(weight, Real) or not math.isfinite(weight):
            raise QakitError(f"The weight of {name} must be a finite number, not {weight!r}.")


def as_dicts(
    components: Mapping[str, Component] | None, weights: Mapping[str, float] | None
) -> tuple[dict[str, Component], dict[str, float]]:
    if not (isinstance(components, Mapping | None) and isinstance(weights, Mapping | None)):
        raise QakitError('components and weights are dicts by name, as in weights={"format": 0.2}.')
    for name, component in (components or {}).items():
        if not is_row_value(component):
            raise QakitError(f"The component {name} must be a polars expression or a function of a row.")
    return dict(components or {}), dict(weights or {})


def _with_rubrics(frame: pl.DataFrame, scorings: Mapping[str, Scoring]) -> pl.DataFrame:
    """Add each environment's parts, which are computed on its own rows and null on the others."""
    if len(scorings) == 1:
        (scoring,) = scorings.values()
        return frame.with_columns(scoring.rubric_parts(frame))
    columns: dict[str, pl.Series] = {}
    for env, scoring in scorings.items():
        where = (frame["env"] == env).arg_true()
        for part in scoring.rubric_parts(frame[where]):
            column = columns.setdefault(part.name, part.clear(frame.height))
            column.scatter(where, part)
    return frame.with_columns(columns.values())


def _with_components(frame: pl.DataFrame, components: Mapping[str, Component]) -> pl.DataFrame:
    earlier: list[str] = []
    for name, component in components.items():  # one by one, so that each can read those before it
        frame = _with_part(frame, name, component, f"The component {name}", earlier)
        earlier.append(f"r_{name}")
    return frame


def _with_part(
    frame: pl.DataFrame, name: str, value: Component, what: str, earlier: Sequence[str] = ()
) -> pl.DataFrame:
    # `tag` and `diagnose` leave their columns null where a call failed, beside a column <name>_error.
    judged = tuple(column.removesuffix("_error") for column in frame.columns if column.endswith("_error"))
    fallible = {column + end for column in judged for end in ("", "_rationale")}.intersection(frame.columns)
    return frame.with_columns(_IF_GRADED.then(numbers(what, value, frame, {*fallible, *earlier})).alias(f"r_{name}"))
