"""What a reward pays for, and what training on it would see."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.analysis.scores import comparable, fixed_labels, require_graded
from qakit.errors import QakitError, warn
from qakit.schema import GRADE, MESSAGE, RUN, components_of, drop_from, require, weights_of
from qakit.text import shorten

HONEST = "always right, terse"
# Long, and full of the words that careful reasoning uses, but about nothing.
_FILLER = (
    "Let me weigh this step by step. The results show a pattern, and the study found that it may be statistically "
    "significant. However, every method has limitations, and the evidence suggests more than one reading. "
    "Therefore, having considered each side, I conclude as follows."
)
_CONSTANTS = 5
# Sums of weights that should be equal differ by rounding.
_TIE = 1e-9


def audit_reward(
    tasks: pl.DataFrame,
    rubric: str | None = None,
    components: Mapping[str, Any] | None = None,
    weights: Mapping[str, float] | None = None,
) -> pl.DataFrame:
    """Score policies that know nothing beside one that is always right but terse, without a model call.

    Reads the columns added by `load_tasks`; the other arguments are `reward_breakdown`'s. The policies give a constant
    answer (each fixed label, or else each of the five commonest references) or a random one of those, with and without
    filler, or an empty reply. Returns one row for each `env` and `policy`, the best paid first: `accuracy`, `reward`,
    `beats_honest` (paid more than "always right, terse"), the mean of each `r_<component>`, `rubric` and `weights`.

    >>> qa.audit_reward(qa.load_tasks("pubmedqa"), weights={"thinking": 0})
    """
    from qakit.analysis.reward_breakdown import reward_breakdown

    require(tasks, ["task_id", "env", "reference", "prompt"], "audit_reward")
    tasks = drop_from(tasks, "run_agent").unique("task_id", keep="first", maintain_order=True)
    if (unknown := tasks["reference"].null_count()) == tasks.height:
        raise QakitError("audit_reward needs tasks with a reference, and got none. Load a split that has answers.")
    if unknown:
        warn(f"audit_reward left out {unknown} tasks that have no reference.")
    audits = []
    for (env,), some in tasks.drop_nulls("reference").group_by("env", maintain_order=True):
        rows = []
        for policy, answers, filler in _policies(some, fixed_labels(str(env))):
            replies = pl.concat(_replies(some, policy, *each, filler) for each in enumerate(answers))
            scored = reward_breakdown(replies, rubric, components=components, weights=weights)
            parts = pl.col([f"r_{name}" for name in components_of(scored)]).mean()
            means = pl.col("correct").mean().alias("accuracy"), pl.mean("reward"), parts
            rows.append(
                scored.select(pl.first("env"), pl.lit(policy).alias("policy"), *means, pl.first("rubric", "weights"))
            )
        audit = pl.concat(rows, how="diagonal_relaxed")
        beats = (pl.col("reward") > pl.col("reward").first() + _TIE).alias("beats_honest")
        audit = audit.insert_column(4, audit.select(beats).to_series())
        audits.append(audit.sort("reward", descending=True, nulls_last=True, maintain_order=True))
    return pl.concat(audits, how="diagonal_relaxed")


def advantages(scored: pl.DataFrame) -> pl.DataFrame:
    """Show what group-relative RL training would see: each sample's reward against the others of its task.

    Reads the columns added by `reward_breakdown`. Adds to each row `advantage` (its reward minus its task's mean),
    `advantage_<component>` (parts that sum to it), `scaled_advantage` (in standard deviations), `signal` (its task's:
    `none` if all rewards are equal, `shaping` if they differ though all samples are right or all wrong, else
    `correctness`) and `outranks` (for a wrong answer, the right samples that are paid less). Three more are the same
    throughout a run: `no_signal_share` and `shaping_only_share` of its tasks, and `inverted_pairs` of a wrong answer
    over a right one. Rows without a reward get nulls and count for nothing.

    >>> qa.advantages(scored).filter(pl.col("outranks").list.len() > 0)
    """
    require_graded(scored, "advantages", "reward")
    task, reward, correct = ["run", "task_id"], pl.col("reward"), pl.col("correct")
    parts = {f"advantage_{name}": weighted_part(scored, name) for name in components_of(scored)}
    rows = scored.select(*task, "sample", pl.col("correct").cast(pl.Boolean), reward.cast(pl.Float64), **parts)
    rows = rows.with_row_index("row").filter(reward.is_not_nan())
    if rows.height and rows.select(task).is_unique().all():
        warn("advantages found one scored sample of each task, so none has a signal. Pass samples=4 to run_agent.")
    varies = (reward.max() - reward.min()).over(task) > _TIE
    mixed = (correct.any() & ~correct.all()).over(task)
    rows = rows.with_columns(
        (pl.col(name) - pl.col(name).mean().over(task) for name in parts),
        advantage=pl.when(varies).then(reward - reward.mean().over(task)).otherwise(0.0),
        scaled_advantage=pl.when(varies).then(((reward - reward.mean()) / reward.std()).over(task)).otherwise(0.0),
        signal=pl.when(~varies)
        .then(pl.lit("none"))
        .when(mixed)
        .then(pl.lit("correctness"))
        .otherwise(pl.lit("shaping")),
    )
    wrong = rows.filter(~correct & (reward > reward.filter(correct).min().over(task) + _TIE))
    narrow = [*task, "row", "sample", "reward"]
    pairs = (
        wrong.select(narrow)
        .join(rows.filter(correct).select(narrow), on=task)
        .filter(reward > pl.col("reward_right") + _TIE)
    )
    rows = rows.join(pairs.group_by("row").agg(outranks=pl.col("sample_right").sort()), on="row", how="left")
    signals = pl.col("signal").filter(pl.col("task_id").is_first_distinct())
    runs = rows.group_by("run").agg(
        no_signal_share=(signals == "none").mean(),
        shaping_only_share=(signals == "shaping").mean(),
        inverted_pairs=pl.col("outranks").list.len().sum().cast(pl.Int64),
    )
    rows = rows.select("row", "advantage", *parts, "scaled_advantage", "signal", pl.col("outranks").fill_null([]))
    added = scored.select("run").with_row_index("row").join(rows, on="row", how="left", maintain_order="left")
    return scored.with_columns(added.join(runs, on="run", how="left", maintain_order="left").drop("row", "run"))


def weighted_part(scored: pl.DataFrame, name: str) -> pl.Expr:
    """Give a component's part in the reward. Each row has its own rubric's weight, or none."""
    weights = {text: float(each.get(name, 0)) for text, each in weights_of(scored).items()}
    weight = pl.col("weights").replace_strict(weights, default=0.0, return_dtype=pl.Float64)
    return pl.when(weight != 0).then(weight * pl.col(f"r_{name}")).otherwise(0.0)


def _policies(tasks: pl.DataFrame, labels: tuple[str, ...]) -> list[tuple[str, list[pl.Expr], bool]]:
    """List each policy's name, the answers it gives equally often, and whether it pads them; the honest one first."""
    counts = tasks.group_by(key=comparable("reference")).agg(pl.first("reference"), pl.len())
    constants = labels or counts.sort("len", "key", descending=[True, False])["reference"].head(_CONSTANTS).to_list()
    guesses = [(f"always {shorten(answer, 60)}", [pl.lit(answer)]) for answer in constants]
    # Every answer in turn gives the random policy's mean exactly, with no seed.
    guesses.append(("random", [pl.lit(answer) for answer in constants]))
    return [
        (HONEST, [pl.col("reference")], False),
        *((name + " + filler" * filler, answers, filler) for name, answers in guesses for filler in (False, True)),
        ("empty reply", [pl.lit(None, pl.String)], False),
    ]


def _replies(tasks: pl.DataFrame, policy: str, sample: int, answer: pl.Expr, filler: bool) -> pl.DataFrame:
    """Give the graded rows of a policy that gives this answer. It is right only if it spells a reference."""
    given, response = pl.col("answer"), pl.col("response")
    opening = f"<think>{_FILLER}</think>\n" if filler else ""
    blank = [pl.lit(None, dtype).alias(name) for name, dtype in {**RUN, **GRADE}.items()]
    right = comparable("answer") == comparable("reference")
    if tasks.schema.get("aliases") == pl.List(pl.String):
        right |= pl.col("aliases").list.contains(given)
    rows = tasks.with_columns(blank).with_columns(answer=answer)
    rows = rows.with_columns(
        response=(pl.lit(opening + "\\boxed{") + given + "}").fill_null(""), correct=right.fill_null(False)
    )
    rest = [pl.lit(None, field.dtype).alias(field.name) for field in MESSAGE.fields[2:]]
    turns = [("user", pl.col("prompt")), ("assistant", response)]
    judged = pl.when("correct").then(pl.lit("correct")).otherwise(pl.lit("incorrect"))
    return rows.with_columns(
        run=pl.lit(policy),
        model=pl.lit(policy),
        sample=pl.lit(sample, pl.Int64),
        messages=pl.concat_list(
            pl.struct(pl.lit(role).alias("role"), text.alias("content"), *rest) for role, text in turns
        ),
        thinking=pl.lit(_FILLER if filler else None, pl.String),
        stop=pl.when(given.is_null()).then(pl.lit("no_answer")).otherwise(pl.lit("answered")),
        verdict=pl.when(given.is_null()).then(pl.lit("no_answer")).otherwise(judged),
        turns=pl.lit(1, pl.Int64),
        tool_calls=pl.lit(0, pl.Int64),
        # Four characters to a token, so that a user's length penalty has something to read.
        input_tokens=pl.col("prompt").str.len_chars().cast(pl.Int64) // 4,
        output_tokens=response.str.len_chars().cast(pl.Int64) // 4,
        cost_usd=0.0,
        seconds=0.0,
    )
