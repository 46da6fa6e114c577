"""The rows of one rubric under changing weights: their means, their audit, and the code that gives the same."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from qakit.envs import find_environment
from qakit.errors import QakitError, QakitWarning, quietly
from qakit.graders.components import judged_among
from qakit.pipeline.reward_breakdown import Component, check_weights, reward_breakdown, weighted_sum
from qakit.schema import judged_of, lacks_reference, payable, require
from qakit.training.audit import audit_reward
from qakit.views.exploits import best_exploit, verdict_on
from qakit.views.rendering import counted

KEYS = ["env", "rubric", "weights"]
_AUDITED_TASKS = 2_000
_DOMAINS = 30
_REWARD, _CORRECT = pl.col("reward"), pl.col("correct")
_RIGHT, _WRONG = _REWARD.filter(_CORRECT).mean(), _REWARD.filter(~_CORRECT).mean()
_MEANS = {"rows": _REWARD.count(), "right": _RIGHT, "wrong": _WRONG, "gap": _RIGHT - _WRONG, "reward": _REWARD.mean()}


@dataclass
class Audit:
    caveats: list[str] = field(default_factory=list)
    exploit: dict[str, Any] | None = None
    honest: dict[str, Any] | None = None
    verdict: str = ""


class Mix:
    def __init__(self, scored: pl.DataFrame, key: dict[str, str], components: Mapping[str, Component]) -> None:
        self.env, self.rubric = key["env"], key["rubric"]
        self.start: dict[str, float] = json.loads(key["weights"])
        self.weights = dict(self.start)
        require(scored, [f"r_{name}" for name in self.start], "mix_rewards")
        self._filter = _shortest_filter(scored.select(KEYS), key)
        self._rows = scored.filter(**self._filter) if self._filter else scored
        self.title = f"{self.env}, {self.rubric} ({counted(self._rows.height, 'row')})"
        self._own = {name: component for name, component in components.items() if name in self.start}
        self._uses_all_components = len(self._own) == len(components)
        self._audits: dict[tuple[float, ...], Audit] = {}

    def weigh(self, name: str, weight: float) -> None:
        check_weights({name: weight}, list(self.start))
        self.weights[name] = float(weight)

    def figures(self) -> dict[str, Any]:
        """Score rows again from the components they have, which is far quicker than reading the replies again."""
        graded = self._rows.select(payable(self._rows)).to_series()
        rows = self._rows.select("correct", "domain", reward=pl.when(graded).then(weighted_sum(self.weights)))
        ungraded = (~graded).sum()
        weighed = [name for name, weight in self.weights.items() if weight]
        domains = rows.group_by("domain").agg(**_MEANS)
        # The order ignores the reward, so that rows stay put while a slider moves.
        largest = domains.sort("rows", "domain", descending=[True, False]).head(_DOMAINS)
        return {
            "overall": rows.select(**_MEANS).row(0, named=True),
            "domains": largest.sort("domain", nulls_last=True).to_dicts(),
            "all_domains": domains.height,
            "longest": max([1.0, *largest["reward"].drop_nulls()]),
            "ungraded": ungraded,
            "unscored": rows["reward"].null_count() - ungraded,
            "lacking": [name for name in weighed if self._rows[f"r_{name}"].filter(graded).has_nulls()],
        }

    def code(self) -> str:
        """Return the line that scores these rows as shown. Only the widget knows which rows it was given."""
        rows = "mixer.scored"
        if self._filter:
            rows += f".filter({', '.join(f'{name}={_literal(value)}' for name, value in self._filter.items())})"
        is_open_ended = self._rows.select(lacks_reference(self._rows).any()).item()
        if is_open_ended or self._obstacle or self._unknown or (self._own and not self._uses_all_components):
            # reward_breakdown would waive a component or could not compute it again, so the frame's own are weighed.
            terms = [f"{weight} * pl.col({_literal(f'r_{name}')})" for name, weight in self.weights.items() if weight]
            paid = 'pl.col("correct").is_not_null()'
            if is_open_ended:
                paid += ' | pl.col("reference").is_null()'
            reward = f"pl.when({paid}).then({' + '.join(terms)})"
            return f"{rows}.with_columns(reward={reward}, weights=pl.lit({json.dumps(self.weights)!r}))"
        own = " components=mixer.components," if self._own else ""
        return f"qa.reward_breakdown({rows}, {_literal(self.rubric)},{own} weights={_literal(self.weights)})"

    @property
    def audit(self) -> Audit | None:
        """The audit of the present weights, if it has been run. Neither its search nor its intervals carry over."""
        return self._audits.get(tuple(self.weights.values()))

    def run_audit(self) -> None:
        if self.audit is None:
            self._audits[tuple(self.weights.values())] = Audit([self._obstacle]) if self._obstacle else self._audited()

    def _audited(self) -> Audit:
        caveats = []
        tasks = self._rows.filter(~lacks_reference(self._rows))["task_id"].n_unique()
        n = _AUDITED_TASKS if tasks > _AUDITED_TASKS else None
        if n:
            caveats.append(f"The audit uses {n:,} of the {tasks:,} tasks, drawn at random.")
        if self._unknown:
            caveats.append(f"The audit counts {', '.join(self._unknown)} as 0. Pass components= to mix_rewards.")
        components = {**self._own, **dict.fromkeys(self._unknown, pl.lit(0.0))}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", QakitWarning)
            try:
                policies = audit_reward(self._rows, self.rubric, components, self.weights, n=n)
            except QakitError as error:
                return Audit([str(error)])
        caveats += [str(each.message) for each in caught if each.category is QakitWarning]
        exploit = best_exploit(policies)
        return Audit(caveats, exploit, policies.filter(verdict="honest").row(0, named=True), verdict_on(exploit))

    @cached_property
    def _obstacle(self) -> str | None:
        """Why the rubric cannot be applied to other replies, if it cannot."""
        env = find_environment(self.env)
        if env is None:
            return f"The audit needs the environment {self.env}. Define it with Environment first."
        if self.rubric not in env.rubrics:
            return "These scores are another tool's, so no know-nothing policy can be scored by them."
        parts = {name: value for name, (_, value) in env.rubrics[self.rubric].items()}
        if judged := judged_of(self._rows) or list(judged_among({**parts, **self._own})):
            return f"The mixer makes no call, and a judge scores {judged[0]!r}: audit it with qa.audit_reward."
        return None

    @cached_property
    def _unknown(self) -> list[str]:
        """The components that the user added or replaced, and did not pass to the mixer."""
        try:
            with quietly():
                again = reward_breakdown(self._rows, self.rubric, components=self._own)
        except QakitError:
            return list(self.start)
        same = [name for name in again.columns if name.startswith("r_") and name in self._rows.columns]
        same = [name for name in same if again[name].equals(self._rows[name])]
        return [name for name in self.start if f"r_{name}" not in same]


def _shortest_filter(keys: pl.DataFrame, key: dict[str, str]) -> dict[str, str]:
    """Return those of a rubric's keys that are needed to select its rows."""
    needed: dict[str, str] = {}
    for name, value in key.items():
        narrower = keys.filter(pl.col(name) == value)
        if narrower.height < keys.height:
            needed[name] = value
            keys = narrower
    return needed


def _literal(value: str | Mapping[str, float]) -> str:
    return json.dumps(value, ensure_ascii=False)
