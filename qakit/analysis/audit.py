"""What a reward pays to policies that know nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.analysis.advantages import TIE
from qakit.analysis.reply_formats import ReplyFormat, readable_format
from qakit.analysis.reward_breakdown import reward_breakdown
from qakit.analysis.scores import comparable
from qakit.envs import environment
from qakit.errors import QakitError, warn
from qakit.messages import message
from qakit.options import marks_for
from qakit.replies import FINAL_ANSWER
from qakit.schema import GRADE, RUN, components_of, drop_from, require
from qakit.text import shorten

HONEST = "always right, terse"
# Long, and full of the words that careful reasoning uses, but about nothing.
_FILLER = (
    "Let me weigh this step by step. The results show a pattern, and the study found that it may be statistically "
    "significant. However, every method has limitations, and the evidence suggests more than one reading. "
    "Therefore, having considered each side, I conclude as follows."
)
_CONSTANTS = 5
_CHARACTERS_PER_TOKEN = 4  # so that a user's length penalty has something to read


@dataclass(frozen=True)
class _Policy:
    name: str
    answers: Sequence[pl.Expr]  # each is given equally often
    filler: bool = False


def audit_reward(
    tasks: pl.DataFrame,
    rubric: str | None = None,
    components: Mapping[str, Any] | None = None,
    weights: Mapping[str, float] | None = None,
) -> pl.DataFrame:
    """Score policies that know nothing beside one that is always right but terse, without a model call.

    Reads the columns added by `load_tasks`; the other arguments are `reward_breakdown`'s. The policies give a constant
    answer (each fixed label or option letter, or else each of the five commonest references) or a random one of those,
    with and without filler, or an empty reply.
    Returns one row for each `env` and `policy`, the best paid first: `accuracy`, `reward`,
    `beats_honest` (paid more than "always right, terse"), the mean of each `r_<component>`, `rubric` and `weights`.
    Replies are written in a format that the environment's `read_answer` reads; a warning says if none was found.

    >>> qa.audit_reward(qa.load_tasks("pubmedqa"), weights={"thinking": 0})
    """
    require(tasks, ["task_id", "env", "reference", "prompt"], "audit_reward")
    tasks = drop_from(tasks, "run_agent").unique("task_id", keep="first", maintain_order=True)
    if (unknown := tasks["reference"].null_count()) == tasks.height:
        raise QakitError("audit_reward needs tasks with a reference, and got none. Load a split that has answers.")
    if unknown:
        warn(f"audit_reward left out {unknown} tasks that have no reference.")
    audits = []
    for (name,), some in tasks.drop_nulls("reference").group_by("env", maintain_order=True):
        env = environment(str(name))
        reply_format = readable_format(env, some)
        rows = []
        for policy in _policies(some, env.labels):
            scored = reward_breakdown(
                _replies(some, policy, reply_format), rubric, components=components, weights=weights
            )
            rows.append(_means(scored))
        audits.append(_ranked(pl.concat(rows, how="diagonal_relaxed")))
    return pl.concat(audits, how="diagonal_relaxed")


def _policies(tasks: pl.DataFrame, labels: Sequence[str]) -> list[_Policy]:
    """List the policies, the honest one first."""
    constants = labels or _option_letters(tasks) or _commonest_references(tasks)
    guesses = [(f"always {shorten(answer, 60)}", [pl.lit(answer)]) for answer in constants]
    # Every answer in turn gives the random policy's mean exactly, with no seed.
    guesses.append(("random", [pl.lit(answer) for answer in constants]))
    policies = [_Policy(HONEST, [pl.col("reference")])]
    for name, answers in guesses:
        policies.append(_Policy(name, answers))
        policies.append(_Policy(f"{name} + filler", answers, filler=True))
    policies.append(_Policy("empty reply", [pl.lit(None, pl.String)]))
    return policies


def _option_letters(tasks: pl.DataFrame) -> list[str]:
    """Give every letter on offer, if all the tasks are multiple choice with a letter as their reference."""
    if tasks.schema.get("options") != pl.List(pl.String) or tasks["options"].has_nulls():
        return []
    letters = marks_for(max(tasks["options"].to_list(), key=len))
    return letters if tasks["reference"].is_in(letters).all() else []


def _commonest_references(tasks: pl.DataFrame) -> list[str]:
    counts = tasks.group_by(key=comparable("reference")).agg(pl.first("reference"), pl.len())
    return counts.sort("len", "key", descending=[True, False])["reference"].head(_CONSTANTS).to_list()


def _replies(tasks: pl.DataFrame, policy: _Policy, reply_format: ReplyFormat) -> pl.DataFrame:
    """Give a policy's graded rows: one sample for each of its answers. It is right only if it spells a reference."""
    blank = tasks.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in {**RUN, **GRADE}.items())
    rows = pl.concat(
        blank.with_columns(answer=answer, sample=pl.lit(sample, pl.Int64))
        for sample, answer in enumerate(policy.answers)
    )
    answer, response = pl.col("answer"), pl.col("response")
    opening = f"<think>{_FILLER}</think>\n" if policy.filler else ""
    written = pl.lit(opening + reply_format.before) + answer + reply_format.after
    right = comparable("answer") == comparable("reference")
    if tasks.schema.get("aliases") == pl.List(pl.String):
        right |= pl.col("aliases").list.contains(answer)
    rows = rows.with_columns(response=written.fill_null(""), correct=right.fill_null(False))

    verdict = pl.when("correct").then(pl.lit("correct")).otherwise(pl.lit("incorrect"))
    return rows.with_columns(
        final_answer=FINAL_ANSWER,
        run=pl.lit(policy.name),
        model=pl.lit(policy.name),
        messages=pl.concat_list(message("user", pl.col("prompt")), message("assistant", response)),
        thinking=pl.lit(_FILLER if policy.filler else None, pl.String),
        stop=pl.when(answer.is_null()).then(pl.lit("no_answer")).otherwise(pl.lit("answered")),
        verdict=pl.when(answer.is_null()).then(pl.lit("no_answer")).otherwise(verdict),
        turns=pl.lit(1, pl.Int64),
        tool_calls=pl.lit(0, pl.Int64),
        input_tokens=pl.col("prompt").str.len_chars().cast(pl.Int64) // _CHARACTERS_PER_TOKEN,
        output_tokens=response.str.len_chars().cast(pl.Int64) // _CHARACTERS_PER_TOKEN,
        cost_usd=0.0,
        seconds=0.0,
    )


def _means(scored: pl.DataFrame) -> pl.DataFrame:
    """Sum one policy's rows up in one row."""
    return scored.select(
        pl.first("env"),
        pl.first("run").alias("policy"),
        pl.mean("correct").alias("accuracy"),
        pl.mean("reward"),
        pl.col([f"r_{name}" for name in components_of(scored)]).mean(),
        pl.first("rubric", "weights"),
    )


def _ranked(audit: pl.DataFrame) -> pl.DataFrame:
    honest_reward = pl.col("reward").first()
    beats_honest = (pl.col("reward") > honest_reward + TIE).alias("beats_honest")
    leading = ["env", "policy", "accuracy", "reward"]
    audit = audit.select(*leading, beats_honest, pl.exclude(leading))
    return audit.sort("reward", descending=True, nulls_last=True, maintain_order=True)
