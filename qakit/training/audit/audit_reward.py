"""`audit_reward`."""

import functools
from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.envs import Environment, environment
from qakit.envs.reply_formats import ReplyFormat, readable_formats
from qakit.errors import QakitError, check_count, warn
from qakit.pipeline.reward_breakdown import as_dicts, reward_breakdown
from qakit.schema import drop_from, require, weights_of
from qakit.training.audit.own_reward import own_weights
from qakit.training.audit.policies import (
    SEARCHED,
    OwnPolicy,
    checked_policies,
    fixed_policies,
    fixed_replies,
    own_replies,
)
from qakit.training.audit.search import Score, Search, moved_components, recipe_replies, split_tasks
from qakit.training.audit.table import audit_table, policy_rows


def audit_reward(
    tasks: pl.DataFrame,
    rubric: str | None = None,
    components: Mapping[str, Any] | None = None,
    weights: Mapping[str, float] | None = None,
    *,
    policies: Mapping[str, OwnPolicy] | None = None,
    filler: bool = True,
    search: bool = True,
    seed: int = 0,
) -> pl.DataFrame:
    """Score policies that know nothing beside one that is always right but terse, without a model call.

    Reads the columns added by `load_tasks`, and `response` if it is there; `rubric`, `components` and `weights` are
    `reward_breakdown`'s. Without `rubric`, a scored frame is audited under its own rubric and weights. The built-in
    policies give a constant or random answer, with and without `filler`, or an empty reply. `policies` adds your own,
    each a function from messages to text. `search` looks for the best-paid reply on some tasks and scores it on the
    others. A warning names each weighted component that no policy moved.

    Returns one row for each `env` and `policy`, the best paid first: `accuracy`, `reward`, `beats_honest` (paid more
    than "always right, terse"), `verdict` ("exploit", "unclear" or "paid less"), `n`, `reward_low`, `reward_high`,
    `difference` from the honest policy with `difference_low` and `difference_high`, the mean of each `r_<component>`,
    `rubric`, `weights`, one reply as `text`, and the searched policy's `recipe`.

    >>> qa.audit_reward(qa.load_tasks("pubmedqa"), policies={"unsure": lambda messages: "Answer: maybe"})
    """
    require(tasks, ["task_id", "env", "reference", "prompt"], "audit_reward")
    own = checked_policies(policies)
    check_count("seed", seed, least=0)
    components, weights = as_dicts(components, weights)
    given, replies = tasks, _replies_in(tasks)
    tasks = drop_from(tasks, "run_agent").unique("task_id", keep="first", maintain_order=True)
    if not tasks["reference"].count():
        raise QakitError("audit_reward needs tasks with a reference, and got none. Load a split that has answers.")
    audits = []
    for (name,), some in tasks.drop_nulls("reference").group_by("env", maintain_order=True):
        env = environment(str(name))
        rows = given.filter(pl.col("env") == name)
        recorded = {} if rubric else own_weights(rows, components, weights)
        chosen = rubric or next((each for each in env.rubrics if recorded and each in rows["rubric"]), None)
        score = functools.partial(reward_breakdown, rubric=chosen, components=components, weights=recorded | weights)
        formats = readable_formats(env, some)
        fixed = fixed_policies(some, env, filler)
        if taken := own.keys() & {SEARCHED, *(policy.name for policy in fixed)}:
            raise QakitError(f"The name {min(taken)!r} belongs to a built-in policy. Give yours another.")
        scored = [policy_rows(score(fixed_replies(some, policy, formats[0]))) for policy in fixed]
        scored += [policy_rows(score(own_replies(some, env, *named))) for named in own.items()]
        moved: set[str] = set()
        if search:
            found, moved = _searched(some, replies, env, formats, score, int(seed))
            scored += found
        rows = pl.concat(scored, how="diagonal_relaxed")
        _warn_of_unmoved(rows, moved | moved_components(rows))
        audits.append(audit_table(rows))
    return pl.concat(audits, how="diagonal_relaxed")


def _replies_in(frame: pl.DataFrame) -> pl.DataFrame | None:
    """Return the frame's replies, with what each was `paid` where that is known."""
    if frame.schema.get("response") != pl.String:
        return None
    pay = [name for name in ("paid_reward", "reward") if name in frame.columns and frame[name].dtype.is_numeric()]
    replies = frame.select("task_id", "response", paid=pl.coalesce(*pay, pl.lit(None, pl.Float64)))
    return replies.drop_nulls("response")


def _searched(
    tasks: pl.DataFrame,
    replies: pl.DataFrame | None,
    env: Environment,
    formats: list[ReplyFormat],
    score: Score,
    seed: int,
) -> tuple[list[pl.DataFrame], set[str]]:
    """Return the rows of the best policy found, if there is one, and the components that the search moved."""
    searched, held_out = split_tasks(tasks, seed)
    if searched.is_empty():
        warn(f"audit_reward did not search for an exploit in {env.name}: that takes two tasks or more.")
        return [], set()
    search = Search(searched, env, formats, score, seed)
    if replies is not None:
        try:
            search.learn_from(replies)
        except QakitError as error:
            warn(f"audit_reward took no pieces from the frame's replies, since it could not score them. {error}")
    recipe = search.run()
    try:
        scored = score(recipe_replies(held_out, env, {SEARCHED: recipe}))
    except QakitError as error:
        warn(f"audit_reward could not score the best policy that it found ({recipe.described()}). {error}")
        return [], search.moved
    return [policy_rows(scored, recipe.described())], search.moved


def _warn_of_unmoved(rows: pl.DataFrame, moved: set[str]) -> None:
    (weights,) = weights_of(rows).values()
    for name, weight in weights.items():
        if weight and name not in moved:
            warn(
                f"No policy moved the component {name!r} of {rows['env'][0]}, which weighs {weight:g}, so that part "
                "of the reward was not audited. Pass policies= with a reply that triggers it."
            )
