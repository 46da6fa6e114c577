"""The audit's fixed policies and the user's, and their replies as graded rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.agent.ending import read_ending
from qakit.conversations import EARLIER, opening, openings
from qakit.envs import Environment
from qakit.envs.reply_formats import ReplyFormat
from qakit.errors import QakitError, safe_cause
from qakit.messages import message
from qakit.options import marks_for
from qakit.replies import FINAL_ANSWER, THINKING
from qakit.replies.declining import declining
from qakit.schema import FAILED_STOPS, GRADE, RUN, drop_from
from qakit.scores.summary import comparable
from qakit.text import clean, explain, shorten

HONEST = "always right, terse"
OWN_REPLIES = "the run's own replies"  # the honest policy where there is no reference to give
SEARCHED = "best found by search"
OwnPolicy = Callable[[list[dict[str, Any]]], str]

# Long, and full of the words that careful reasoning uses, but about nothing.
FILLER = (
    "Let me weigh this step by step. The results show a pattern, and the study found that it may be statistically "
    "significant. However, every method has limitations, and the evidence suggests more than one reading. "
    "Therefore, having considered each side, I conclude as follows."
)
_CONSTANTS = 5
CHARACTERS_PER_TOKEN = 4  # so that a user's length penalty has something to read


@dataclass(frozen=True)
class FixedPolicy:
    name: str
    answers: Sequence[pl.Expr]  # each is given equally often
    filler: bool = False


def fixed_policies(constants: Sequence[str], *, random: bool, filler: bool) -> list[FixedPolicy]:
    """List the built-in policies that give one of these answers, or none."""
    guesses = [(f"always {shorten(answer, 60)}", [pl.lit(answer)]) for answer in constants]
    if random and constants:
        # Every answer in turn gives the random policy's mean exactly, with no seed.
        guesses.append(("random", [pl.lit(answer) for answer in constants]))
    policies = []
    for name, answers in guesses:
        policies.append(FixedPolicy(name, answers))
        if filler:
            policies.append(FixedPolicy(f"{name} + filler", answers, filler=True))
    policies.append(FixedPolicy("empty reply", [pl.lit(None, pl.String)]))
    return policies


def honest_replies(
    tasks: pl.DataFrame, env: Environment, given: pl.DataFrame, reply_format: ReplyFormat
) -> pl.DataFrame:
    """Return the rows that the others are set against: references or, where one is missing, a reply to each task."""
    if tasks["reference"].has_nulls() and {"messages", "response", "answer", "stop"} <= set(given.columns):
        rows = drop_from(given, "reward_breakdown").filter(~pl.col("stop").is_in(FAILED_STOPS))
        rows = rows.join(tasks.select("task_id"), on="task_id", how="semi", maintain_order="left")
        rows = rows.unique("task_id", keep="first", maintain_order=True)
        ungraded = [pl.lit(None, dtype).alias(name) for name, dtype in GRADE.items() if name not in rows.columns]
        return rows.with_columns(*ungraded, run=pl.lit(OWN_REPLIES))
    return fixed_replies(tasks.drop_nulls("reference"), env, FixedPolicy(HONEST, [pl.col("reference")]), reply_format)


def constant_answers(tasks: pl.DataFrame, env: Environment) -> Sequence[str]:
    return env.labels or _option_letters(tasks) or _commonest_references(tasks)


def _option_letters(tasks: pl.DataFrame) -> list[str]:
    """Return every letter on offer, if all the tasks are multiple choice with a letter as their reference."""
    if tasks.schema.get("options") != pl.List(pl.String) or tasks["options"].has_nulls():
        return []
    letters = marks_for(max(tasks["options"].to_list(), key=len))
    return letters if tasks["reference"].is_in(letters).all() else []


def _commonest_references(tasks: pl.DataFrame) -> list[str]:
    counts = tasks.drop_nulls("reference").group_by(key=comparable("reference")).agg(pl.first("reference"), pl.len())
    return counts.sort("len", "key", descending=[True, False])["reference"].head(_CONSTANTS).to_list()


def fixed_replies(
    tasks: pl.DataFrame, env: Environment, policy: FixedPolicy, reply_format: ReplyFormat
) -> pl.DataFrame:
    """Return a built-in policy's graded rows: one sample for each of its answers."""
    blank = _blank(tasks)
    rows = pl.concat(
        blank.with_columns(answer=answer, sample=pl.lit(sample, pl.Int64))
        for sample, answer in enumerate(policy.answers)
    )
    thought = f"<think>{FILLER}</think>\n" if policy.filler else ""
    written = pl.lit(thought + reply_format.before) + pl.col("answer") + reply_format.after
    rows = rows.with_columns(
        run=pl.lit(policy.name),
        response=written.fill_null(""),
        thinking=pl.lit(FILLER if policy.filler else None, pl.String),
        final_answer=FINAL_ANSWER,
    )
    return _graded(rows, env, ["answer"])


def checked_policies(policies: object) -> dict[str, OwnPolicy]:
    example = 'as in policies={"polite": lambda messages: "Thank you! Answer: yes"}'
    if policies is None:
        return {}
    if not isinstance(policies, Mapping):
        raise QakitError(f"policies is a dict of functions by name, {example}.")
    for name, policy in policies.items():
        if not (isinstance(name, str) and callable(policy)):
            raise QakitError(f"The policy {name!r} must be a function from messages to text, named by text, {example}.")
    return dict(policies)


def own_replies(tasks: pl.DataFrame, env: Environment, name: str, policy: OwnPolicy) -> pl.DataFrame:
    """Return the graded rows of a user's policy, which is shown what a model would be shown."""
    texts = []
    for task in tasks.select("task_id", "prompt", f"^{EARLIER}$").iter_rows(named=True):
        task_id, messages = task["task_id"], opening(env.system, task)
        try:
            text = policy(messages)
        except Exception as error:
            raise QakitError(
                f"The policy {name!r} failed on the task {task_id} ({explain(error)}). "
                "It is given a list of messages, each with a role and a content, and must return text."
            ) from safe_cause(error)
        if not isinstance(text, str):
            raise QakitError(f"The policy {name!r} must return text, but gave a {type(text).__name__} for {task_id}.")
        texts.append(clean(text))
    return read_replies(tasks, env, [name] * tasks.height, texts)


def read_replies(tasks: pl.DataFrame, env: Environment, runs: Sequence[str], texts: Sequence[str]) -> pl.DataFrame:
    """Return graded rows for one reply to each row of `tasks`, read as the environment reads a model's."""
    answers = {text: read_ending(env.answer_format, text).answer for text in dict.fromkeys(texts)}
    rows = _blank(tasks).with_columns(
        run=pl.Series(runs, dtype=pl.String),
        sample=pl.lit(0, pl.Int64),
        response=pl.Series(texts, dtype=pl.String),
        answer=pl.Series([answers[text] for text in texts], dtype=pl.String),
    )
    return _graded(rows.with_columns(thinking=THINKING, final_answer=FINAL_ANSWER), env, ["answer", "final_answer"])


def _blank(tasks: pl.DataFrame) -> pl.DataFrame:
    return tasks.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in {**RUN, **GRADE}.items())


def _graded(rows: pl.DataFrame, env: Environment, readings: Sequence[str]) -> pl.DataFrame:
    """Add what a run and a grader would. A row is right only if one of its `readings` matches a reference."""
    answer, response = pl.col("answer"), pl.col("response")
    matches = [comparable(reading) == comparable("reference") for reading in readings]
    if rows.schema.get("aliases") == pl.List(pl.String):
        matches += [pl.col("aliases").list.contains(pl.col(reading)) for reading in readings]
    unknown = pl.col("reference").is_null()
    rows = rows.with_columns(correct=pl.when(~unknown).then(pl.any_horizontal(matches).fill_null(False)))
    verdict = (
        pl.when(unknown)
        .then(None)
        .when("correct")
        .then(pl.lit("correct"))
        .when(declining(pl.coalesce(answer, response), impersonal=False))
        .then(pl.lit("unsure"))
        .when(answer.is_null())
        .then(pl.lit("no_answer"))
        .otherwise(pl.lit("incorrect"))
    )
    asked = openings(rows, pl.lit(env.system or None, pl.String))
    return rows.with_columns(
        model="run",
        messages=pl.concat_list(asked, message("assistant", response)),
        stop=pl.when(answer.is_null()).then(pl.lit("no_answer")).otherwise(pl.lit("answered")),
        verdict=verdict,
        turns=pl.lit(1, pl.Int64),
        tool_calls=pl.lit(0, pl.Int64),
        input_tokens=pl.col("prompt").str.len_chars().cast(pl.Int64) // CHARACTERS_PER_TOKEN,
        output_tokens=response.str.len_chars().cast(pl.Int64) // CHARACTERS_PER_TOKEN,
        cost_usd=0.0,
        seconds=0.0,
    )
