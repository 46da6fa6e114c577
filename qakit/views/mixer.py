"""`mix_rewards`."""

import json
import math
from collections.abc import Mapping

import polars as pl

from qakit.analysis.audit import HONEST, audit_reward
from qakit.analysis.reward_breakdown import Component, weighted_sum
from qakit.envs import find_environment
from qakit.schema import require
from qakit.views.html import escape, table_html
from qakit.views.widgets import Panel, controls, counted, heading, line, menu, note, problem, shown, tiles, ui, write

_AUDITED_TASKS, _DOMAINS = 2_000, 30
_REWARD, _CORRECT = pl.col("reward"), pl.col("correct")
_RIGHT, _WRONG = _REWARD.filter(_CORRECT).mean(), _REWARD.filter(~_CORRECT).mean()
_MEANS = {"rows": _REWARD.count(), "right": _RIGHT, "wrong": _WRONG, "gap": _RIGHT - _WRONG, "reward": _REWARD.mean()}


def mix_rewards(scored: pl.DataFrame, *, components: Mapping[str, Component] | None = None) -> "Mixer":
    """Return a widget with a slider for each weight of a reward, which shows what the mix pays for. It makes no call.

    Reads the columns added by `reward_breakdown`. If you gave that `components`, give them here too, so that the audit
    can score them. `.weights` is the result, for `reward_breakdown(graded, weights=...)`. A frame with several rubrics
    is mixed one rubric at a time.

    >>> mixer = qa.mix_rewards(scored)
    >>> mixer
    """
    require(scored, ["task_id", "env", "domain", "correct", "reward", "rubric", "weights"], "mix_rewards")
    return Mixer(scored, components or {})


class _Mix:
    """The rows of one rubric, and its sliders."""

    def __init__(self, rows: pl.DataFrame, components: Mapping[str, Component]) -> None:
        self.rows, (self.env, self.rubric, weights) = rows, rows.select("env", "rubric", "weights").row(0)
        self.start: dict[str, float] = json.loads(weights)
        require(rows, [f"r_{name}" for name in self.start], "mix_rewards")
        self.own = {name: component for name, component in components.items() if name in self.start}
        self.sliders = {name: _slider(name, weight) for name, weight in self.start.items()}
        self.audit: pl.DataFrame | None = None
        self.caveats: list[str] = []

    @property
    def weights(self) -> dict[str, float]:
        # A slider's steps add up to values like 0.30000000000000004.
        return {name: float(f"{slider.value:.12g}") for name, slider in self.sliders.items()}

    def run_audit(self) -> None:
        """Score the policies' components. Their rewards are weighted sums of these, so once is enough."""
        env = find_environment(self.env)
        if env is None:
            self.caveats = [f"The audit needs the environment {self.env}. Define it with Environment first."]
            return
        if self.rubric not in env.rubrics:
            self.caveats = ["These scores are another tool's, so no know-nothing policy can be scored by them."]
            return
        firsts = (self.rows["task_id"].is_first_distinct() & self.rows["reference"].is_not_null()).arg_true()
        if len(firsts) > _AUDITED_TASKS:
            self.caveats.append(f"The audit uses {_AUDITED_TASKS:,} of the {len(firsts):,} tasks, drawn at random.")
            firsts = firsts.sample(_AUDITED_TASKS, seed=0)
        audit = audit_reward(self.rows[firsts], self.rubric, self.own)
        unknown = [name for name in self.start if name not in self.own and name not in env.rubrics[self.rubric]]
        if unknown:
            self.caveats.append(f"The audit counts {', '.join(unknown)} as 0. Pass components= to mix_rewards.")
        self.audit = audit.with_columns(**{f"r_{name}": 0.0 for name in unknown}, correct=True)

    def reweighted(self, rows: pl.DataFrame, *kept: str) -> pl.DataFrame:
        """Score rows again from the components they have, which is far quicker than reading the replies again."""
        parts = (f"r_{name}" for name in self.start)
        return rows.select(
            "correct", *kept, *parts, reward=pl.when(_CORRECT.is_not_null()).then(weighted_sum(self.weights))
        )


class Mixer(Panel):
    """The widget that `mix_rewards` returns. Read `.weights`."""

    def __init__(self, scored: pl.DataFrame, components: Mapping[str, Component]) -> None:
        super().__init__(self._summary)
        groups = scored.drop("messages", strict=False).drop_nulls("weights").partition_by("env", "rubric", "weights")
        self._mixes = [_Mix(rows, components) for rows in groups]
        names = [f"{mix.env}, {mix.rubric} ({counted(mix.rows.height, 'row')})" for mix in self._mixes]
        self._chosen = menu("Rubric", [(name, at) for at, name in enumerate(names)])
        self._sliders, self._headline, self._domains = ui.VBox(), ui.HTML(), ui.HTML()
        reset = ui.Button(description="Reset", icon="undo", tooltip="Go back to the frame's weights")
        self._on(reset, self._reset)
        self._on(self._chosen, self._choose)
        for slider in (slider for mix in self._mixes for slider in mix.sliders.values()):
            self._on(slider, self._draw)
        box = controls(line(self._chosen, reset), self._sliders)
        self._hold(shown(box, self._mixes), self._problem, self._headline, self._domains)
        if self._mixes:
            self._choose()
        else:
            write(self._headline, note("The frame has no scored rows."))

    @property
    def weights(self) -> dict[str, float]:
        """The weights as the sliders stand, for the rubric on show."""
        return self._mixes[self._chosen.value].weights if self._mixes else {}

    def _reset(self) -> None:
        mix = self._mixes[self._chosen.value]
        for name, slider in mix.sliders.items():
            slider.value = mix.start[name]
        self._draw()

    def _choose(self) -> None:
        mix = self._mixes[self._chosen.value]
        self._sliders.children = list(mix.sliders.values())
        if mix.audit is None:
            with self._reporting():
                mix.run_audit()
        self._draw()

    def _draw(self) -> None:
        mix = self._mixes[self._chosen.value]
        rows = mix.reweighted(mix.rows, "domain")
        overall = rows.select(**_MEANS).row(0, named=True)
        sides = f"right {_figure(overall['right'])}, wrong {_figure(overall['wrong'])}"
        figures = [
            ("Mean reward", _figure(overall["reward"]), f"over {counted(overall['rows'], 'row')}"),
            ("Gap between right and wrong answers", _figure(overall["gap"]), sides),
        ]
        remarks = [note(text) for text in mix.caveats]
        if mix.audit is not None:
            policies = mix.reweighted(mix.audit, "policy", "accuracy").sort("reward", descending=True, nulls_last=True)
            honest = policies.row(by_predicate=pl.col("policy") == HONEST, named=True)["reward"]
            best = policies.filter(pl.col("policy") != HONEST).row(0, named=True)
            about = f"{best['policy']}, right {best['accuracy']:.0%} of the time"
            figures.append(("Best know-nothing policy", _figure(best["reward"]), about))
            figures.append((HONEST.capitalize(), _figure(honest), "the honest policy"))
            if None not in (honest, best["reward"]) and best["reward"] > honest:
                remarks.insert(0, problem("With these weights, knowing nothing pays more than being right and terse."))
        write(self._headline, tiles(*figures) + "".join(remarks) + _left_out(rows, mix.weights))
        write(self._domains, _by_domain(rows.group_by("domain").agg(**_MEANS)))

    def _summary(self) -> str:
        weights = heading(f"Weights: {self._chosen.label}") + table_html(pl.DataFrame([self.weights]))
        return weights * bool(self._mixes) + self._problem.value + self._headline.value + self._domains.value


def _slider(name: str, weight: float) -> ui.FloatSlider:
    """Make a slider whose range suits the weight: a penalty on each token is thousands of times smaller than 1."""
    power = 0 if weight == 0 or 0.05 <= abs(weight) <= 1 else math.ceil(math.log10(2 * abs(weight)))
    return ui.FloatSlider(
        weight,
        min=-(10.0**power),
        max=10.0**power,
        step=10.0 ** (power - 2),
        description=name,
        readout_format=f".{max(2 - power, 0)}f",
        layout={"width": "auto", "max_width": "44em"},
        style={"description_width": "9em"},
    )


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def _left_out(rows: pl.DataFrame, weights: Mapping[str, float]) -> str:
    ungraded = rows["correct"].null_count()
    said = f"Left out: {counted(ungraded, 'ungraded row')}. " * bool(ungraded)
    if lacking := rows["reward"].null_count() - ungraded:
        names = [name for name, weight in weights.items() if weight and rows[f"r_{name}"].null_count() > ungraded]
        said += f"Left out: {counted(lacking, 'row')} with no value for {', '.join(names)}. A weight of 0 lets them in."
    return note(said) if said else ""


def _by_domain(means: pl.DataFrame) -> str:
    """Give a table with bars. Its order ignores the reward, so that rows stay put while a slider moves."""
    kept = means.sort("rows", "domain", descending=[True, False]).head(_DOMAINS).sort("domain", nulls_last=True)
    longest = max([1.0, *kept["reward"].drop_nulls()])
    body = ""
    for domain, rows, *figures in kept.iter_rows():
        cells = "".join(f'<td class="qk-number">{text}</td>' for text in (f"{rows:,}", *map(_figure, figures)))
        bar = f'<div class="qk-bar" style="width: {max(figures[-1] or 0, 0) / longest:.1%}"></div>'
        body += f'<tr><td>{escape(domain or "none")}</td>{cells}<td style="width: 16em">{bar}</td></tr>'
    head = "".join(f'<th class="qk-number">{name}</th>' for name in _MEANS)
    table = f"<table><thead><tr><th>domain</th>{head}<th></th></tr></thead><tbody>{body}</tbody></table>"
    rest = note(f"The {_DOMAINS} largest of {means.height:,} domains.") * (means.height > _DOMAINS)
    return f'{heading("Mean reward by domain")}<div class="qk-scroll">{table}</div>{rest}'
