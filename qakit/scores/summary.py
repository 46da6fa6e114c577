"""How well a run did."""

from collections.abc import Sequence

import polars as pl

from qakit.envs import find_environment
from qakit.errors import QakitError
from qakit.schema import FAILED_STOPS, ROW_KEY, TYPES, require, require_frame, require_unique_rows, step_key
from qakit.scores.against_rest import against_rest
from qakit.scores.intervals import GROUP, VALUE, By, Value, grouped, key_columns, means, rates, read_value, table
from qakit.scores.paid import PAID_COLUMNS, has_paid_reward, paid_figures, payments, with_gains
from qakit.scores.undecided import UNDECIDED, Scale, bounded, mostly_decided, undecided, warn_of_ranges

_CORRECT = pl.col("correct")
_SUMMARY = ("n", "tasks", "ungraded", "undecided", "accuracy", "low", "high", "reward", "cost_usd", "macro_f1")
_LATER = ("precision", "coverage", "reward_low", "reward_high", "unscored", "versus_rest", "versus_rest_p")
_MEANS = ("mean", "mean_low", "mean_high", "missing")


def summarize(frame: pl.DataFrame, by: By = None, *, value: Value | None = None) -> pl.DataFrame:
    """Return accuracy, or the mean of any value, with its 95% interval, for each run and each group of `by`.

    Reads the columns added by `grade`, and `reward` if it is there. Returns `run`, the `by` columns, `n` (all rows),
    `tasks`, `ungraded`, `undecided`, `accuracy`, `low`, `high`, `reward` (the mean) and `cost_usd`
    (agent and grading together; null if any of it is unknown). Environments with fixed labels add `macro_f1`. The
    others add `precision` (correct among the rows judged correct or incorrect) and `coverage` (the share of those),
    each with `_low` and `_high`. Then come `reward_low`, `reward_high` and `unscored` (rows without a reward).
    Intervals allow for several samples of a task and for tasks that share a `cluster`.

    `undecided` is the part of `ungraded` that no grader could decide, that timed out, or whose run was cut off. `low`
    counts those rows as wrong and `high` as right, and `accuracy` is null where they are over a tenth of the rows.
    Other ungraded rows, such as an outage's, are left out.

    `by` adds `versus_rest`, the group's accuracy minus that of the other groups that share all its keys but the last,
    and `versus_rest_p`, corrected over the table.

    `value` is a column or an expression, of numbers or of true and false. It adds `mean`, `mean_low`, `mean_high` and
    `missing` (rows without a value), and the frame then need not be graded.

    A frame with `paid_reward` need not be graded either. It adds that column's mean, `wrong_paid`, `right_unpaid` and
    their rates; by `step`, also `paid_gain`, `accuracy_gain` and `share_from_accuracy` since the first step.
    Each training `step` gets rows of its own; to pool them, drop that column.

    >>> qa.summarize(graded, by="domain")
    >>> qa.summarize(runs, value=pl.col("response").str.len_chars())
    """
    was_paid = has_paid_reward(require_frame(frame, "summarize"))
    if "correct" in frame.columns or (value is None and not was_paid):
        require_graded(frame, "summarize")
    else:
        require_unique_rows(frame, "summarize")
    taken = (*_SUMMARY, *_LATER, *(() if value is None else _MEANS))
    asked = list(dict.fromkeys(["run", *key_columns(frame, by, "summarize", taken)]))
    steps = ["step"] if pooled_steps(frame, asked) else []
    keys = ["run", *steps, *asked[1:]]
    # Within one value of paid_reward there is nothing to set against correctness.
    was_paid = was_paid and "paid_reward" not in keys
    if was_paid:
        key_columns(frame, by, "summarize", PAID_COLUMNS)
    read = ["env", "reference", "answer", "stop", "verdict", "cost_usd", "grade_cost_usd", "reward"]
    marked = frame.with_columns(undecided(frame).alias(UNDECIDED))
    groups, rows = grouped(score_columns(marked, [*keys, UNDECIDED], read), keys)
    reward = pl.col("reward")
    rows = rows.with_columns(pl.when(reward.is_finite()).then(reward))
    counts = rows.group_by(GROUP).agg(
        n=pl.len(), tasks=pl.n_unique("task_id"), ungraded=_CORRECT.null_count(), undecided=pl.sum(UNDECIDED)
    )
    # An undecided row may earn a full reward, even if no other row did.
    reward_scale = Scale.of(rows["reward"].extend_constant(1.0, 1))
    is_scored = pl.col(UNDECIDED) & ("reward" in frame.columns)
    rewards = bounded(means, rows.with_columns(is_scored), reward, "reward", None, reward_scale)
    parts = [counts, bounded(rates, rows, _CORRECT, "accuracy", "", Scale()), rewards.select(GROUP, "reward")]
    parts.append(rows.group_by(GROUP).agg(cost_usd=_cost()))
    labels = {name: comparable_labels(name) for name in rows["env"].unique()}
    if any(labels.values()):
        parts.append(pl.concat(_macro_f1(rows, name, each) for name, each in labels.items() if each))
    if not all(labels.values()) or (rows["verdict"] == "unsure").any():
        attempted = pl.col("verdict").is_in(["correct", "incorrect"])
        parts.append(bounded(rates, rows, pl.when(attempted).then(_CORRECT), "precision", None, Scale()))
        parts.append(bounded(rates, rows, attempted, "coverage", None, Scale()))
    parts += [rewards.drop("reward"), rows.group_by(GROUP).agg(unscored=reward.null_count())]
    if by:
        parts.append(against_rest(groups, rows, [*steps, *asked]))
    if value is not None:
        rows = rows.with_columns(read_value(frame, value, "summarize"))
        parts.append(bounded(means, rows, pl.col(VALUE), "mean", None, Scale.of(rows[VALUE])))
        parts.append(rows.group_by(GROUP).agg(missing=pl.col(VALUE).null_count()))
    if was_paid:
        parts += paid_figures(rows.with_columns(payments(frame)))
    summary = table(groups, *parts)
    warn_of_ranges(summary, "accuracy", [frame])
    return with_gains(summary, keys) if was_paid and "step" in keys else summary


def pooled_steps(frame: pl.DataFrame, keys: Sequence[str] = ()) -> int:
    """Count the steps of the longest run, if grouping by `keys` would pool several of them. Otherwise return 0."""
    if "step" in keys or frame.is_empty() or not step_key(frame):
        return 0
    steps = pl.col("step").n_unique()
    most = frame.select((steps.over("run") if "run" in frame.columns else steps).max()).item()
    return most if most > 1 else 0


def summarize_over_steps(frame: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Return the table for a figure, which pools the steps unless `by` names them. Its title shows `steps_pooled`."""
    if steps := pooled_steps(frame, by):
        return summarize(frame.drop("step"), by).with_columns(steps_pooled=steps)
    return summarize(frame, by)


def require_graded(frame: pl.DataFrame, caller: str, *more: str) -> None:
    require(frame, [*ROW_KEY, "correct", *more], caller)
    require_unique_rows(frame, caller)
    if frame.schema["correct"] not in (pl.Boolean, pl.Null):
        raise QakitError(f"{caller} needs true or false in the column correct, not {frame.schema['correct']}.")


def score_columns(frame: pl.DataFrame, keys: Sequence[str], optional: Sequence[str] = ()) -> pl.DataFrame:
    """Keep the columns that scores are made of, so that no transcript is copied. Absent ones are null."""
    names = dict.fromkeys(["task_id", "cluster", "correct", *optional])
    columns = []
    for name in names:
        values = pl.col(name) if name in frame.columns else pl.lit(None)
        columns.append(values.cast(TYPES[name]).alias(name))
    return frame.select(*columns, *(key for key in keys if key not in names))


def fixed_labels(env: str | None) -> tuple[str, ...]:
    """Return an environment's labels, or none if this process never defined it."""
    found = find_environment(env) if env else None
    return tuple(found.labels) if found else ()


def comparable_labels(env: str | None) -> list[str]:
    """Return an environment's labels as `comparable` normalises them."""
    labels = pl.DataFrame({"label": fixed_labels(env)}, schema={"label": pl.String})
    return labels.select(comparable("label")).to_series().to_list()


def comparable(column: str) -> pl.Expr:
    """Normalise a text's case, spacing and final full stop, which never distinguish two answers."""
    return pl.col(column).str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars().str.strip_chars_end(".")


def _cost() -> pl.Expr:
    agent, grading = pl.col("cost_usd"), pl.col("grade_cost_usd")
    # A call that failed or was never made has no price to miss.
    failed = pl.col("stop").is_in(FAILED_STOPS).fill_null(False)
    agent_unknown = agent.is_null() & ~failed
    grading_unknown = grading.is_null() & _CORRECT.is_not_null()
    all_known = ~(agent_unknown | grading_unknown).any() & agent.is_not_null().any()
    return pl.when(all_known).then(agent.sum() + grading.sum())


def _macro_f1(rows: pl.DataFrame, env: str | None, labels: Sequence[str]) -> pl.DataFrame:
    """Return the mean over labels of F1 = 2 * hits / (predicted + true), for groups of this environment alone."""
    is_known = pl.col("env").eq_missing(env).all() & mostly_decided(pl.mean(UNDECIDED))
    rows = rows.filter(is_known.over(GROUP), _CORRECT.is_not_null())
    true_label = pl.when(_CORRECT).then(comparable("answer")).otherwise(comparable("reference"))  # it may be an alias
    rows = rows.select(GROUP, predicted=comparable("answer"), true=true_label)
    scores = []
    for label in labels:
        predicted = pl.col("predicted") == label
        true = pl.col("true") == label
        scores.append(2 * (predicted & true).sum() / (predicted.sum() + true.sum()).clip(lower_bound=1))
    return rows.group_by(GROUP).agg(macro_f1=pl.mean_horizontal(scores))
