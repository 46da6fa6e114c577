"""`reward_breakdown`."""

import contextlib
import copy
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import polars as pl

from qakit.engine.calls import Calls, Execution
from qakit.engine.out_folder import OutFolder, destination
from qakit.envs import Environment, environment
from qakit.envs.arguments import Component, check_component
from qakit.envs.row_values import FAILED, NO_REFERENCE, RowValue, columns_read, numbers
from qakit.errors import QakitError
from qakit.graders.components import Judged, judged_among
from qakit.models.backend import Backend
from qakit.pipeline.judging import Judging
from qakit.schema import (
    NEED_REFERENCE,
    REWARD,
    ROW_KEY,
    drop_from,
    keep_own,
    lacks_reference,
    payable,
    require,
    weights_of,
)

__all__ = ["Component", "Scoring", "as_dicts", "check_weights", "choose_rubrics", "reward_breakdown", "weighted_sum"]

_SLICE = 25_000  # rows whose replies are searched at once: copies of more would no longer fit the processor's cache
# An ungraded row has no components either: a mean of them would otherwise count a failure as 0.
_IF_GRADED = pl.when(pl.col("correct").is_not_null())
# Before `r_<component>`, it names a passing column that marks the rows which lack the reference that it needs.
_WAIVED = "_qakit_waived_"


def reward_breakdown(
    graded: pl.DataFrame,
    rubric: str | None = None,
    *,
    components: Mapping[str, Component] | None = None,
    weights: Mapping[str, float] | None = None,
    **execution: Any,
) -> pl.DataFrame:
    """Score each row by its environment's rubric, one column per component. Only judged components make calls.

    Reads `correct`, `answer` and `response`. Adds `r_<component>` (unweighted), `reward` (the weighted sum; null if the
    row is ungraded or a weighted component is null), `rubric` and `weights`. A task without a reference is paid by
    the components that need none. A `Judge` adds its verdict as `<component>`, a `Checklist` `<component>_verdicts`;
    either adds `reward_judges`, `reward_cost_usd`, `reward_input_tokens`, `reward_output_tokens`, `reward_error` and
    `reward_checksum`.

    pubmedqa has the rubrics "shaped" and "accuracy", the other built-in environments have "accuracy", and your own has
    its `rubrics`. `components` adds or replaces parts, each a polars expression, a function of a row, a
    `Judge(scores=)` or a `Checklist`. `weights` overrides weights by name; a new part weighs 0 until it is given one.
    A part whose judge failed, or that reads a failed `tag`, is null. Earlier scores are replaced, and keep their rubric
    unless `rubric` names another, and their verdicts where these still hold. Other arguments are as in `run_agent`.

    >>> qa.reward_breakdown(graded, components={"short": pl.col("output_tokens") < 300}, weights={"short": 0.1})
    """
    require(graded, ["env", "answer", "response", "correct"], "reward_breakdown")
    components, weights = as_dicts(components, weights)
    how = Execution(**execution)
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

    out = None
    if how.out is not None:
        require(frame, ROW_KEY, "reward_breakdown")
        out = destination(how.out, "reward_breakdown", {})
    with out.claimed(frame) if out else contextlib.nullcontext():
        if judged_among(components) or any(scoring.judged for scoring in scorings.values()):
            judging = Judging(
                {env: scoring.judged for env, scoring in scorings.items()} or {"": judged_among(components)}
            )
            # A folder takes the verdicts as they come; a file is written once, with the rewards.
            frame = judging.run(frame, graded, how if isinstance(out, OutFolder) else replace(how, out=None))
        frame = _with_components(_with_rubrics(frame, scorings), _as_row_values(components))
        frame = _with_reward(frame, weighed)
        frame = frame.with_columns(rubric=pl.col("env").replace_strict(chosen, return_dtype=pl.String))
        frame = frame.select(pl.exclude(*columns, *REWARD), *columns, *REWARD)
        if out:
            out.replace(frame)
    return frame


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
        components, weights = as_dicts(components, weights)
        usual = {name: weight for name, (weight, _) in env.rubrics[self.rubric].items()}
        names = list(dict.fromkeys([*usual, *components]))
        check_weights(weights, names)
        self.weights = {name: float(weights.get(name, usual.get(name, 0.0))) for name in names}
        if not any(self.weights.values()):
            raise QakitError(
                f"Every weight of {env.name}'s rubric {self.rubric!r} is 0, so every reward would be 0. "
                f"Give one of these a weight: {', '.join(names)}."
            )
        parts = {name: value for name, (_, value) in env.rubrics[self.rubric].items() if name not in components}
        self.judged: dict[str, Judged] = judged_among({**parts, **components})
        self._parts, self._components = _as_row_values(parts), _as_row_values(components)
        self._reward = _IF_GRADED.then(weighted_sum(self.weights))
        # Built-in parts read neither one another nor other rows, so they can be computed together, slice by slice.
        self._together = [
            _IF_GRADED.then(value).alias(f"r_{name}")
            for name, value in self._parts.items()
            if env.built_in and isinstance(value, pl.Expr)
        ]

    @property
    def reads(self) -> set[str] | None:
        """The columns that `with_verdicts` and `apply` read, or None if they may read any."""
        read = {"correct", "reference", "stop"}
        for value in (*self._parts.values(), *self._components.values()):
            names = columns_read(value)
            if names is None or self.judged:
                return None
            read.update(names)
        return read

    @property
    def backends(self) -> list[Backend]:
        return [each.backend for each in self.judged.values()]

    def with_key(self, key: str | None) -> "Scoring":
        """Return a copy whose judges use this API key."""
        keyed = copy.copy(self)
        keyed.judged = {name: each.with_key(key) for name, each in self.judged.items()}
        return keyed

    def check(self, tasks: pl.DataFrame) -> None:
        """Refuse tasks that a judged component could not score, such as one with bad criteria."""
        for each in self.judged.values():
            each.check(tasks)

    def prompts(self, graded: pl.DataFrame) -> list[tuple[Backend, str]]:
        """List the model and the prompt of each call that `with_verdicts` would make."""
        return list(Judging({self.env.name: self.judged}).prompts(graded))

    async def with_verdicts(self, graded: pl.DataFrame, calls: Calls) -> pl.DataFrame:
        """Add the judged components' verdicts, which `apply` needs. `reward_error` says why a call failed."""
        return await Judging({self.env.name: self.judged}).on_engine(graded, calls) if self.judged else graded

    def apply(self, graded: pl.DataFrame) -> pl.DataFrame:
        """Add `r_<component>` and `reward` to rows of this environment."""
        parts = self.rubric_parts(graded)
        if taken := [part.name for part in parts if part.name in graded.columns]:
            graded = graded.drop(taken)
        # A trainer scores one row at a time, and there planning a with_columns costs far more than hstack.
        scored = _with_components(graded.hstack(parts), self._components)
        if graded["correct"].has_nulls():
            return _with_reward(scored.with_columns(env=pl.lit(self.env.name)), {self.env.name: self.weights})
        return scored.with_columns(reward=self._reward)

    def rubric_parts(self, graded: pl.DataFrame) -> list[pl.Series]:
        """Return the column of each part of the rubric that the user did not replace, and any _WAIVED columns."""
        if self._together and not _any_lacks_reference(graded):
            if graded.height <= _SLICE:
                return graded.select(self._together).get_columns()
            slices = graded.iter_slices(_SLICE)
            return pl.concat(each.lazy().select(self._together).collect() for each in slices).get_columns()
        earlier: list[str] = []
        for name, value in self._parts.items():
            graded = _with_part(graded, name, value, self.env.about("rubrics", self.rubric, name), earlier)
            earlier.append(f"r_{name}")
        return [graded[name] for name in (*earlier, *_waived(graded))]


def _as_row_values(components: Mapping[str, Any]) -> dict[str, RowValue]:
    """Replace each judged component by the expression that scores its verdicts."""
    return {**components, **{name: each.score() for name, each in judged_among(components).items()}}


def _any_lacks_reference(graded: pl.DataFrame) -> bool:
    return graded["correct"].has_nulls() and graded.select(lacks_reference(graded).any()).item()


def _waived(frame: pl.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.startswith(_WAIVED)]


def _with_reward(frame: pl.DataFrame, by_env: Mapping[str, Mapping[str, float]]) -> pl.DataFrame:
    """Add `reward` and `weights`. Where a component lacks its reference it weighs 0, unless no other would pay."""
    reward, as_json = pl.lit(None, pl.Float64), pl.lit(None, pl.String)
    for kind in frame.select("env", *_waived(frame)).unique().iter_rows(named=True):
        weights = by_env[kind["env"]]
        left = {name: 0.0 if kind.get(f"{_WAIVED}r_{name}") else weight for name, weight in weights.items()}
        weights = left if any(left.values()) else weights
        rows = pl.when(pl.col(name).eq_missing(value) for name, value in kind.items())
        reward = rows.then(weighted_sum(weights)).otherwise(reward)
        as_json = rows.then(pl.lit(json.dumps(weights))).otherwise(as_json)
    return frame.with_columns(reward=pl.when(payable(frame)).then(reward), weights=as_json).drop(_waived(frame))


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
            raise QakitError(
                f"weights names {name!r}, which is not a component. Choose from: {', '.join(names)}. "
                "One of your own must be in components= each time."
            )
        if not isinstance(weight, Real) or not math.isfinite(weight):
            raise QakitError(f"The weight of {name} must be a finite number, not {weight!r}.")


def as_dicts(
    components: Mapping[str, Component] | None, weights: Mapping[str, float] | None
) -> tuple[dict[str, Component], dict[str, float]]:
    if not (isinstance(components, Mapping | None) and isinstance(weights, Mapping | None)):
        raise QakitError('components and weights are dicts by name, as in weights={"format": 0.2}.')
    for name, component in (components or {}).items():
        check_component(f"The component {name}", name, component)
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


def _with_components(frame: pl.DataFrame, components: Mapping[str, RowValue]) -> pl.DataFrame:
    earlier: list[str] = []
    for name, component in components.items():  # one by one, so that each can read those before it
        frame = _with_part(frame, name, component, f"The component {name}", earlier)
        earlier.append(f"r_{name}")
    return frame


def _with_part(frame: pl.DataFrame, name: str, value: RowValue, what: str, earlier: Sequence[str]) -> pl.DataFrame:
    values, waived = numbers(what, value, frame, _gaps(frame, earlier))
    marks = [waived.alias(f"{_WAIVED}r_{name}")] if waived.any() else []
    return frame.with_columns(values.alias(f"r_{name}"), *marks)


def _gaps(frame: pl.DataFrame, earlier: Sequence[str]) -> dict[str, pl.Expr]:
    """Mark, by column, the cells that hold nothing because a call failed or because the task has no reference."""
    gaps = {column: pl.col(column).is_null() * FAILED for column in earlier}
    # A judge leaves its columns null where a call failed, beside a column <name>_error.
    for name in (column.removesuffix("_error") for column in frame.columns if column.endswith("_error")):
        gaps |= {column: pl.col(column).is_null() * FAILED for column in (name, f"{name}_rationale", f"r_{name}")}
        failed = pl.col(f"{name}_error").is_not_null() * FAILED
        gaps |= {f"{name}_{detail}": failed for detail in ("quote", "message", "verdicts")}
    if _any_lacks_reference(frame):
        gaps |= dict.fromkeys(NEED_REFERENCE, lacks_reference(frame) * NO_REFERENCE)
    for marks in _waived(frame):
        column = marks.removeprefix(_WAIVED)
        gaps[column] = pl.when(marks).then(NO_REFERENCE).otherwise(gaps.get(column, 0))
    return {column: gap for column, gap in gaps.items() if column in frame.columns}
