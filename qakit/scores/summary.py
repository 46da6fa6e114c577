"""How well a run did."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from qakit.envs import find_environment
from qakit.errors import QakitError, check_count, warn
from qakit.schema import FAILED_STOPS, ROW_KEY, TYPES, require, require_frame, require_unique_rows, step_key
from qakit.scores.answers import canonical_answers
from qakit.scores.intervals import (
    GROUP,
    UNIT,
    VALUE,
    By,
    Value,
    arrays,
    grouped,
    key_columns,
    means,
    rates,
    read_value,
    table,
    with_figures,
)
from qakit.scores.paid import PAID_COLUMNS, has_paid_reward, paid_figures, payments, with_gains
from qakit.scores.steps import pooled_steps, warn_of_pooling

_CORRECT = pl.col("correct")
_VOTE = "_qakit_vote"
_SUMMARY = ("n", "tasks", "ungraded", "accuracy", "low", "high", "reward", "cost_usd", "macro_f1")
_REWARDS = ("reward_low", "reward_high", "unscored")
_MEANS = ("mean", "mean_low", "mean_high", "missing")
_PASSES = ("k", "tasks", "too_few", "ungraded", "pass_at_k", "low", "high", "majority")


def summarize(frame: pl.DataFrame, by: By = None, *, value: Value | None = None) -> pl.DataFrame:
    """Return accuracy, or the mean of any value, with its 95% interval, for each run and each group of `by`.

    Reads the columns added by `grade`, and `reward` if it is there. Returns `run`, the `by` columns, `n` (all rows),
    `tasks`, `ungraded` (rows left out of every rate), `accuracy`, `low`, `high`, `reward` (the mean) and `cost_usd`
    (agent and grading together; null if any of it is unknown). Environments with fixed labels add `macro_f1`. The
    others add `precision` (correct among the rows judged correct or incorrect) and `coverage` (the share of those),
    each with `_low` and `_high`. Then come `reward_low`, `reward_high` and `unscored` (rows without a reward).
    Intervals allow for several samples of a task and for tasks that share a `cluster`.

    `value` is a column or an expression, of numbers or of true and false. It adds `mean`, `mean_low`, `mean_high` and
    `missing` (rows without a value), and the frame then need not be graded.

    A frame with `paid_reward` need not be graded either. It adds that column's mean, `wrong_paid`, `right_unpaid` and
    their rates; by `step`, also `paid_gain`, `accuracy_gain` and `share_from_accuracy` since the first step. Unless
    `by` names `step`, training steps are pooled: a warning says so, and `steps_pooled` counts them.

    >>> qa.summarize(graded, by="domain")
    >>> qa.summarize(runs, value=pl.col("response").str.len_chars())
    """
    was_paid = has_paid_reward(require_frame(frame, "summarize"))
    if "correct" in frame.columns or (value is None and not was_paid):
        require_graded(frame, "summarize")
    else:
        require_unique_rows(frame, "summarize")
    taken = (*_SUMMARY, *_REWARDS, "precision", "coverage", *(() if value is None else _MEANS))
    keys = list(dict.fromkeys(["run", *key_columns(frame, by, "summarize", taken)]))
    # Within one value of paid_reward there is nothing to set against correctness.
    was_paid = was_paid and "paid_reward" not in keys
    if was_paid:
        key_columns(frame, by, "summarize", PAID_COLUMNS)
    warn_of_pooling(frame, keys, "summarize")
    read = ["env", "reference", "answer", "stop", "verdict", "cost_usd", "grade_cost_usd", "reward"]
    groups, rows = grouped(score_columns(frame, keys, read), keys)
    rows = rows.with_columns(reward=pl.when(pl.col("reward").is_finite()).then("reward"))
    counts = rows.group_by(GROUP).agg(n=pl.len(), tasks=pl.col("task_id").n_unique(), ungraded=_CORRECT.is_null().sum())
    totals = rows.group_by(GROUP).agg(pl.col("reward").mean(), cost_usd=_cost())
    parts = [counts, rates(rows, _CORRECT, "accuracy", prefix=""), totals]
    labels = {name: comparable_labels(name) for name in rows["env"].unique()}
    if any(labels.values()):
        parts.append(pl.concat(_macro_f1(rows, name, each) for name, each in labels.items() if each))
    if not all(labels.values()) or (rows["verdict"] == "unsure").any():
        decided = pl.col("verdict").is_in(["correct", "incorrect"])
        parts.append(rates(rows, pl.when(decided).then(_CORRECT), "precision"))
        parts.append(rates(rows, decided, "coverage"))
    parts.append(means(rows, pl.col("reward"), "reward").drop("reward"))
    parts.append(rows.group_by(GROUP).agg(unscored=pl.col("reward").null_count()))
    if value is not None:
        rows = rows.with_columns(read_value(frame, value, "summarize"))
        parts.append(means(rows, pl.col(VALUE), "mean"))
        parts.append(rows.group_by(GROUP).agg(missing=pl.col(VALUE).null_count()))
    if was_paid:
        parts += paid_figures(rows.with_columns(payments(frame)))
    if pooled_steps(frame, keys):
        parts.append(rows.with_columns(frame["step"]).group_by(GROUP).agg(steps_pooled=pl.col("step").n_unique()))
    summary = table(groups, *parts)
    return with_gains(summary, keys) if was_paid and "step" in keys else summary


def pass_at_k(frame: pl.DataFrame, k: int | Sequence[int] | None = None, by: By = None) -> pl.DataFrame:
    """Return the chance that at least one of k samples is right, by the unbiased estimate.

    Reads the columns added by `grade`. `k` is a number or a list; by default 1, 2, 4... up to the samples per task.
    Returns one row for each run, group and `k`: `tasks`, `too_few` (tasks left out for having fewer than k graded
    samples), `ungraded` (rows), `pass_at_k`, `low`, `high`, and `majority` with `_low` and `_high`: the accuracy of
    the commonest answer among all of a task's samples, whatever k is. Equal final answers, such as 0.5 and 1/2, vote
    together, and tied ones share the credit. Each training `step` gets rows of its own.

    >>> qa.pass_at_k(qa.grade(qa.run_agent(tasks, model, samples=8)), k=[1, 8])
    """
    from qakit.scores import formulas

    require_graded(frame, "pass_at_k", "answer")
    keys = list(dict.fromkeys(["run", *key_columns(frame, by, "pass_at_k", _PASSES), *step_key(frame)]))
    groups, rows = grouped(score_columns(frame, keys).with_columns(canonical_answers(frame).alias(_VOTE)), keys)
    tasks = rows.group_by(GROUP, "task_id").agg(
        pl.col(UNIT).first(), n=_CORRECT.count(), wrong=(~_CORRECT).sum(), ungraded=_CORRECT.is_null().sum()
    )
    tasks = tasks.join(_majority(rows), on=[GROUP, "task_id"], how="left")
    n = pl.col("n")
    # A task that was graded but never answered has no majority, and scores 0.
    majority = rates(tasks, pl.col("majority").fill_null(pl.when(n > 0).then(0.0)), "majority")
    tables = []
    for each in _ks(k, tasks.select(n.max()).item() or 1):
        counts = tasks.group_by(GROUP).agg(
            k=pl.lit(each, pl.Int64), tasks=(n >= each).sum(), too_few=(n < each).sum(), ungraded=pl.sum("ungraded")
        )
        enough = tasks.filter(n >= each)
        samples, wrong = arrays(enough, "n", "wrong")
        enough = with_figures(enough, chance=formulas.pass_at_k(samples, wrong, each))
        passes = rates(enough, pl.col("chance"), "pass_at_k", prefix="")
        tables.append(table(groups.with_row_index("_order"), counts, passes, majority))
    result = pl.concat(tables).sort("_order", "k").drop("_order")
    if result["too_few"].sum():
        warn("pass_at_k left out tasks that have fewer than k graded samples. The column too_few counts them.")
    return result


def require_graded(frame: pl.DataFrame, caller: str, *more: str) -> None:
    require(frame, [*ROW_KEY, "correct", *more], caller)
    require_unique_rows(frame, caller)
    if frame.schema["correct"] not in (pl.Boolean, pl.Null):
        raise QakitError(f"{caller} needs true or false in the column correct, not {frame.schema['correct']}.")


def valued_rows(frame: pl.DataFrame, keys: Sequence[str], value: Value, caller: str) -> pl.DataFrame:
    """Return each row's `task_id`, `cluster`, keys and VALUE, to be paired by task.

    Only the value "correct" needs a graded frame. Where the keys hold `step`, a task is another one at each step.
    """
    if isinstance(value, str) and value == "correct":
        require_graded(frame, caller)
    else:
        require_unique_rows(frame, caller)
    warn_of_pooling(frame, keys, caller)
    rows = score_columns(frame.drop("correct", strict=False), keys).with_columns(read_value(frame, value, caller))
    if "step" in keys and "task_id" not in keys and step_key(frame):
        rows = rows.with_columns(task_id=pl.concat_str("task_id", "step", separator=" at step ", ignore_nulls=True))
    return rows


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
    rows = rows.filter(pl.col("env").eq_missing(env).all().over(GROUP), _CORRECT.is_not_null())
    rows = rows.select(GROUP, predicted=comparable("answer"), true=comparable("reference"))
    scores = []
    for label in labels:
        predicted = pl.col("predicted") == label
        true = pl.col("true") == label
        scores.append(2 * (predicted & true).sum() / (predicted.sum() + true.sum()).clip(lower_bound=1))
    return rows.group_by(GROUP).agg(macro_f1=pl.mean_horizontal(scores))


def _majority(rows: pl.DataFrame) -> pl.DataFrame:
    """Score each task's commonest answer. A sample without an answer casts no vote."""
    votes = (
        rows.select(GROUP, "task_id", "correct", answer=_VOTE)
        .filter(_CORRECT.is_not_null(), pl.col("answer") != "")
        .group_by(GROUP, "task_id", "answer")
        .agg(_CORRECT.mean(), votes=pl.len())
    )
    winners = votes.filter(pl.col("votes") == pl.col("votes").max().over(GROUP, "task_id"))
    return winners.group_by(GROUP, "task_id").agg(majority=_CORRECT.mean())


def _ks(k: int | Sequence[int] | None, most: int) -> list[int]:
    if k is None:
        return sorted({most, *(2**power for power in range(most.bit_length()))})
    ks: list[Any] = list(k) if isinstance(k, Sequence) and not isinstance(k, str) and k else [k]
    for each in ks:
        check_count("k", each)
    if max(ks) > most:
        raise QakitError(
            f"pass_at_k cannot estimate k={max(ks)}: no task has more than {most} graded. "
            f"Pass samples={max(ks)} to run_agent, or a smaller k."
        )
    return sorted(set(map(int, ks)))
