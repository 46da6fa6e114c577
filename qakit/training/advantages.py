"""What training on a reward would see."""

import polars as pl

from qakit.errors import warn
from qakit.schema import ADVANTAGES, components_of, make_room, require_frame, require_unique_rows, step_key, weights_of
from qakit.scores.paid import has_paid_reward
from qakit.scores.summary import require_graded

# Sums of weights that should be equal differ by rounding.
TIE = 1e-9
_TASK = "_task"  # the samples that are set against one another: those of one run, step and task
_REWARD, _CORRECT = pl.col("reward"), pl.col("correct")


def advantages(scored: pl.DataFrame) -> pl.DataFrame:
    """Show what group-relative RL training would see: each sample's reward against the others of its task.

    Reads the columns added by `reward_breakdown`. Adds to each row `advantage` (its reward minus its task's mean),
    `advantage_<component>` (parts that sum to it), `scaled_advantage` (in standard deviations), `signal` (its task's:
    `none` if all rewards are equal, `shaping` if they differ though all samples are right or all wrong, else
    `correctness`) and `outranks` (for a wrong answer, the right samples that are paid less). Three more are the same
    throughout a run: `no_signal_share` and `shaping_only_share` of its tasks, and `inverted_pairs` of a wrong answer
    over a right one. Rows without a reward get nulls and count for nothing.

    In a training run all of this is worked out within each `step`. A run without `reward` then counts by its
    `paid_reward`, and need not be graded. Where rewards differ and a verdict is missing, as it is for a task without a
    reference, `signal` is `ungraded`.

    >>> qa.advantages(scored).filter(pl.col("outranks").list.len() > 0)
    """
    require_rewards(scored, "advantages")
    stage = ["run", *step_key(scored)]
    in_training = "step" in stage or "correct" not in scored.columns
    parts = {f"advantage_{name}": weighted_part(scored, name) for name in components_of(scored)}
    scored = make_room(scored, ADVANTAGES, also=parts)
    reward = _REWARD if "reward" in scored.columns else pl.col("paid_reward")
    if in_training and has_paid_reward(scored):
        # By whole runs, so that no group mixes two rewards.
        reward = pl.when(reward.count().over("run") > 0).then(reward).otherwise("paid_reward")
    rows = scored.select(
        *stage,
        "sample",
        pl.struct(*stage, "task_id").hash().alias(_TASK),
        correct=(_CORRECT if "correct" in scored.columns else pl.lit(None)).cast(pl.Boolean),
        reward=reward.cast(pl.Float64),
        **parts,
    )
    rows = rows.with_row_index("row").filter(_REWARD.is_finite())
    if rows.height and rows.select(_TASK).is_unique().all():
        warn("advantages found one scored sample of each task, so none has a signal. Pass samples=4 to run_agent.")

    varies = (_REWARD.max() - _REWARD.min()).over(_TASK) > TIE
    mixed = (_CORRECT.any() & ~_CORRECT.all()).over(_TASK)
    centred = _REWARD - _REWARD.mean()
    unknown = _CORRECT.has_nulls().over(_TASK)
    kinds = {"none": ~varies, "correctness": mixed, "ungraded": unknown}
    signal = pl.coalesce(*(pl.when(test).then(pl.lit(kind)) for kind, test in kinds.items()), pl.lit("shaping"))
    rows = rows.with_columns(
        (pl.col(name) - pl.col(name).mean().over(_TASK) for name in parts),
        advantage=pl.when(varies).then(centred.over(_TASK)).otherwise(0.0),
        scaled_advantage=pl.when(varies).then((centred / _REWARD.std()).over(_TASK)).otherwise(0.0),
        signal=signal,
    )
    rows = rows.join(_inversions(rows), on="row", how="left")

    by_row = rows.select("row", "advantage", *parts, "scaled_advantage", "signal", pl.col("outranks").fill_null([]))
    added = (
        scored.select(stage)
        .with_row_index("row")
        .join(by_row, on="row", how="left", maintain_order="left")
        .join(_totals(rows, stage), on=stage, how="left", nulls_equal=True, maintain_order="left")
    )
    return scored.with_columns(added.drop("row", *stage))


def require_rewards(frame: pl.DataFrame, caller: str) -> None:
    """Refuse a frame that was neither scored nor paid by a trainer."""
    if not has_paid_reward(require_frame(frame, caller)):
        require_graded(frame, caller, "reward")
    elif "correct" in frame.columns:
        require_graded(frame, caller)
    else:
        require_unique_rows(frame, caller)


def weighted_part(scored: pl.DataFrame, name: str) -> pl.Expr:
    """Return a component's part in the reward. Each row has its own rubric's weight, or none."""
    weights = {text: float(each.get(name, 0)) for text, each in weights_of(scored).items()}
    weight = pl.col("weights").replace_strict(weights, default=0.0, return_dtype=pl.Float64)
    return pl.when(weight != 0).then(weight * pl.col(f"r_{name}")).otherwise(0.0)


def _inversions(rows: pl.DataFrame) -> pl.DataFrame:
    """For each wrong answer that is paid more than right ones of its task, list those samples as `outranks`."""
    least_right = _REWARD.filter(_CORRECT).min().over(_TASK)
    wrong = rows.filter(~_CORRECT, least_right + TIE < _REWARD).select(_TASK, "row", "reward")
    right = rows.filter(_CORRECT).select(_TASK, "sample", right_reward="reward")
    pairs = wrong.join(right, on=_TASK).filter(pl.col("right_reward") + TIE < _REWARD)
    return pairs.group_by("row").agg(outranks=pl.col("sample").sort())


def _totals(rows: pl.DataFrame, stage: list[str]) -> pl.DataFrame:
    signals = pl.col("signal").filter(pl.col(_TASK).is_first_distinct())
    if_graded = pl.when(_CORRECT.count() > 0)
    return rows.group_by(stage).agg(
        no_signal_share=(signals == "none").mean(),
        shaping_only_share=if_graded.then((signals == "shaping").mean()),
        inverted_pairs=if_graded.then(pl.col("outranks").list.len().sum().cast(pl.Int64)),
    )
