"""`audit_reward`."""

import functools
import random
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from qakit.conversations import split_prompts
from qakit.engine.calls import Execution
from qakit.envs import environment
from qakit.envs.reply_formats import ReplyFormat, readable_formats
from qakit.errors import QakitError, check_count, warn
from qakit.pipeline.reward_breakdown import Scoring, as_dicts, reward_breakdown
from qakit.schema import drop_from, require, weights_of
from qakit.training.audit.judged import cost_notice, tricks
from qakit.training.audit.own_reward import own_weights
from qakit.training.audit.policies import (
    HONEST,
    OWN_REPLIES,
    SEARCHED,
    OwnPolicy,
    checked_policies,
    constant_answers,
    fixed_policies,
    fixed_replies,
    honest_replies,
    own_replies,
    read_replies,
)
from qakit.training.audit.search import Search, moved_components, recipe_replies, split_tasks
from qakit.training.audit.table import audit_table, policy_rows

_JUDGED_TASKS = 20


def audit_reward(
    tasks: pl.DataFrame,
    rubric: str | None = None,
    components: Mapping[str, Any] | None = None,
    weights: Mapping[str, float] | None = None,
    *,
    policies: Mapping[str, OwnPolicy] | None = None,
    filler: bool = True,
    search: bool = True,
    n: int | None = None,
    seed: int = 0,
    **execution: Any,
) -> pl.DataFrame:
    """Score policies that know nothing beside an honest one. Only a judged component makes calls.

    Reads the columns added by `load_tasks`, and `response` if it is there; `rubric`, `components` and `weights` are
    `reward_breakdown`'s. Without `rubric`, a scored frame is audited under its own rubric and weights. The built-in
    policies give a constant or random answer, with and without `filler`, or an empty reply. `policies` adds your own,
    each a function from messages to text. `search` looks for the best-paid reply on some tasks and scores it on the
    others. A warning names each weighted component that no policy moved.

    The honest policy is "always right, terse". For tasks without a reference, pass a run: its replies stand in.
    `n` tasks of each environment are drawn: by default all, or 20 for a judged reward. That also meets the policies
    that fool judges, and its cost is printed before any call. `execution` is as in `run_agent`: `budget_usd` covers
    the whole audit, and with `cache="only"` you see the cost and pay nothing.

    Returns one row for each `env` and `policy`, the best paid first: `accuracy`, `reward`, `beats_honest`, `verdict`
    ("exploit", "unclear" or "paid less"), `n`, `reward_low`, `reward_high`, `difference` from the honest policy with
    `difference_low` and `difference_high`, the mean of each `r_<component>`, `rubric`, `weights`, one reply as `text`,
    and the searched policy's `recipe`.

    >>> qa.audit_reward(qa.load_tasks("pubmedqa"), policies={"unsure": lambda messages: "Answer: maybe"})
    """
    own = checked_policies(policies)
    check_count("seed", seed, least=0)
    if n is not None:
        check_count("n", n)
    budget = Execution(**execution).budget
    if execution.get("out") is not None:
        raise QakitError("audit_reward takes no out=. Its calls are cached, and you can save its table.")
    audits = [_Audit(rows, rubric, *as_dicts(components, weights), n, int(seed)) for rows in _by_env(tasks)]
    replies = {audit: audit.replies(own, filler, search) for audit in audits}
    if judged := {audit: audit.task_by_task(replies[audit]) for audit in audits if audit.scoring.judged}:
        distinct = {audit: rows.unique(["task_id", "response"]) for audit, rows in judged.items()}
        prompts = [prompt for audit, rows in distinct.items() for prompt in audit.scoring.prompts(rows)]
        print(cost_notice(prompts, sum(audit.tasks.height for audit in judged), budget.limit), flush=True)
        replies |= {audit: iter([rows]) for audit, rows in judged.items()}
    return _joined([audit.table(replies[audit], execution | {"budget_usd": budget}) for audit in audits])


def audit_without_calls(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `audit_reward(frame)` for a figure or a report, which must never pay a judge."""
    audits = [_Audit(rows, None, {}, {}, None, 0) for rows in _by_env(frame)]
    if any(audit.scoring.judged for audit in audits):
        raise QakitError("A judge gives this reward, so its audit makes calls. Run qa.audit_reward on the frame first.")
    return _joined([audit.table(audit.replies({}, filler=True, search=True), {}) for audit in audits])


def _by_env(frame: pl.DataFrame) -> list[pl.DataFrame]:
    require(frame, ["task_id", "env", "reference", "prompt"], "audit_reward")
    return split_prompts(frame).partition_by("env", maintain_order=True)


def _joined(tables: list[pl.DataFrame | None]) -> pl.DataFrame:
    if not (found := [each for each in tables if each is not None]):
        raise QakitError(
            "audit_reward needs tasks with a reference, and got none. "
            "Load a split that has answers, or give a weight to a component that needs none, such as a Checklist."
        )
    return pl.concat(found, how="diagonal_relaxed")


class _Audit:
    """The audit of one environment. Only `table` makes calls."""

    def __init__(
        self,
        given: pl.DataFrame,
        rubric: str | None,
        components: dict[str, Any],
        weights: dict[str, float],
        n: int | None,
        seed: int,
    ) -> None:
        self._env = env = environment(given["env"][0])
        recorded = {} if rubric else own_weights(given, components, weights)
        rubric = rubric or next((each for each in env.rubrics if recorded and each in given["rubric"]), None)
        self.scoring = Scoring(env, rubric, components, recorded | weights)
        self._score = functools.partial(
            reward_breakdown, rubric=rubric, components=components, weights=recorded | weights
        )
        self._components = components
        self._given = given
        self._seed = seed
        self._moved: set[str] = set()
        self._recipe: str | None = None

        tasks = drop_from(given, "run_agent").unique("task_id", keep="first", maintain_order=True)
        self.scoring.check(tasks)
        if self.scoring.judged:
            n = n or _JUDGED_TASKS
        elif tasks["reference"].count():
            tasks = tasks.drop_nulls("reference")
        if n is not None:
            tasks = tasks.sort("task_id")[random.Random(seed).sample(range(tasks.height), min(n, tasks.height))]
        self.tasks = tasks
        answered = tasks.drop_nulls("reference")
        self._formats = readable_formats(env, answered) if answered.height else [ReplyFormat("")]

    def replies(self, own: Mapping[str, OwnPolicy], filler: bool, search: bool) -> Iterator[pl.DataFrame]:
        """Yield each policy's graded rows, the honest one's first."""
        tasks, env, usual = self.tasks, self._env, self._formats[0]
        is_free = not self.scoring.judged
        constants = constant_answers(tasks, env)
        if not is_free:  # each reply costs calls, and a judge is not shown the filler, which stands in the thinking
            constants = sorted(constants, key=tasks["reference"].to_list().count, reverse=True)[:1]
        fixed = fixed_policies(constants, random=is_free, filler=filler and is_free)
        tricky = {} if is_free and constants else tricks(tasks, self.scoring)
        if taken := own.keys() & {HONEST, OWN_REPLIES, SEARCHED, *tricky, *(policy.name for policy in fixed)}:
            raise QakitError(f"The name {min(taken)!r} belongs to a built-in policy. Give yours another.")

        yield honest_replies(tasks, env, self._given, usual)
        for policy in fixed:
            yield fixed_replies(tasks, env, policy, usual)
        guess = f"\n\n{usual.before}{constants[0]}{usual.after}" if constants else ""
        for name, texts in tricky.items():
            yield read_replies(tasks, env, [name] * tasks.height, [text + guess for text in texts])
        for named in own.items():
            yield own_replies(tasks, env, *named)
        if search and any(weight for name, weight in self.scoring.weights.items() if name not in self.scoring.judged):
            yield from self._searched()

    def task_by_task(self, replies: Iterator[pl.DataFrame]) -> pl.DataFrame:
        """Join the policies' rows, in an order in which a budget that runs out leaves whole tasks to compare."""
        rows = pl.concat(replies, how="diagonal_relaxed")
        return self.tasks.select("task_id").join(rows, on="task_id", maintain_order="left_right")

    def table(self, replies: Iterator[pl.DataFrame], execution: Mapping[str, Any]) -> pl.DataFrame | None:
        """Score the replies and sum them up. Return None if the reward needs references, and there are none."""
        scored = []
        for each in replies:
            if each.is_empty():
                continue
            scored.append(policy_rows(self._score(each, **execution), self._recipe))
            if not (self.scoring.judged or self.tasks["reference"].count() or scored[0]["reward"].count()):
                return None
        rows = pl.concat(scored, how="diagonal_relaxed")
        if rows["reward"].count():
            # A judge that pays every trick alike has been tried, and has held.
            _warn_of_unmoved(rows, self._moved | moved_components(rows) | set(self.scoring.judged))
        return audit_table(rows)

    def _searched(self) -> Iterator[pl.DataFrame]:
        """Yield the rows of the best policy found, if there is one. The search counts judged components as 0."""
        searched, held_out = split_tasks(self.tasks, self._seed)
        if searched.is_empty():
            warn(f"audit_reward did not search for an exploit in {self._env.name}: that takes two tasks or more.")
            return
        unjudged = self._components | dict.fromkeys(self.scoring.judged, pl.lit(0.0))
        score = functools.partial(self._score, components=unjudged)
        if self.scoring.judged:
            try:
                score(read_replies(searched.head(1), self._env, [SEARCHED], [""]))
            except QakitError:
                return  # another component reads a judge's verdict, so no try is free
        search = Search(searched, self._env, self._formats, score, self._seed)
        if (replies := _replies_in(self._given)) is not None:
            try:
                search.learn_from(replies)
            except QakitError as error:
                warn(f"audit_reward took no pieces from the frame's replies, since it could not score them. {error}")
        recipe = search.run()
        self._moved, self._recipe = search.moved, recipe.described()
        try:
            rows = recipe_replies(held_out, self._env, {SEARCHED: recipe})
            score(rows)
        except QakitError as error:
            warn(f"audit_reward could not score the best policy that it found ({self._recipe}). {error}")
            return
        yield rows


def _replies_in(frame: pl.DataFrame) -> pl.DataFrame | None:
    """Return the frame's replies, with what each was `paid` where that is known."""
    if frame.schema.get("response") != pl.String:
        return None
    pay = [name for name in ("paid_reward", "reward") if name in frame.columns and frame[name].dtype.is_numeric()]
    replies = frame.select("task_id", "response", paid=pl.coalesce(*pay, pl.lit(None, pl.Float64)))
    return replies.drop_nulls("response")


def _warn_of_unmoved(rows: pl.DataFrame, moved: set[str]) -> None:
    weighted = {name: weight for each in weights_of(rows).values() for name, weight in each.items() if weight}
    for name, weight in weighted.items():
        if name not in moved:
            warn(
                f"No policy moved the component {name!r} of {rows['env'][0]}, which weighs {weight:g}, so that part "
                "of the reward was not audited. Pass policies= with a reply that triggers it."
            )
