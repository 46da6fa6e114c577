"""How well a run did."""

from collections.abc import Sequence

import polars as pl

from qakit.analysis.intervals import GROUP, UNIT, By, grouped, key_columns, rates, special, table
from qakit.envs import ENVIRONMENTS
from qakit.errors import QakitError, check_count, warn
from qakit.schema import FAILED_STOPS, GRADE, ROW_KEY, RUN, TASK, require, require_unique_rows

_CORRECT = pl.col("correct")
_SUMMARY = ("n", "tasks", "ungraded", "accuracy", "low", "high", "reward", "cost_usd", "macro_f1")
_PASSES = ("k", "tasks", "too_few", "ungraded", "pass_at_k", "low", "high", "majority")


def summarize(frame: pl.DataFrame, by: By = None) -> pl.DataFrame:
    """Return accuracy with its 95% interval, for each run and each group of the `by` columns.

    Reads the columns added by `grade`, and `reward` if it is there. Returns `run`, the `by` columns, `n` (all rows),
    `tasks`, `ungraded` (rows left out of every rate), `accuracy`, `low`, `high`, `reward` (the mean) and `cost_usd`
    (agent and grading together; null if any of it is unknown). Environments with fixed labels add `macro_f1`. The
    others add `precision` (correct among the rows judged correct or incorrect) and `coverage` (the share of those),
    each with `_low` and `_high`. Intervals allow for several samples of a task and for tasks that share a `cluster`.

    >>> qa.summarize(graded, by="domain")
    """
    require_graded(frame, "summarize")
    keys = list(dict.fromkeys(["run", *key_columns(frame, by, "summarize", (*_SUMMARY, "precision", "coverage"))]))
    read = ["env", "reference", "answer", "stop", "verdict", "cost_usd", "grade_cost_usd", "reward"]
    groups, rows = grouped(score_columns(frame, keys, read), keys)
    counts = rows.group_by(GROUP).agg(n=pl.len(), tasks=pl.col("task_id").n_unique(), ungraded=_CORRECT.is_null().sum())
    means = rows.group_by(GROUP).agg(pl.col("reward").mean(), cost_usd=_cost())
    parts = [counts, rates(rows, _CORRECT, "accuracy", prefix=""), means]
    labels = {name: fixed_labels(name) for name in rows["env"].unique()}
    if any(labels.values()):
        parts.append(pl.concat(_macro_f1(rows, name, each) for name, each in labels.items() if each))
    if not all(labels.values()) or (rows["verdict"] == "unsure").any():
        decided = pl.col("verdict").is_in(["correct", "incorrect"])
        parts += [rates(rows, pl.when(decided).then(_CORRECT), "precision"), rates(rows, decided, "coverage")]
    return table(groups, *parts)


def pass_at_k(frame: pl.DataFrame, k: int | Sequence[int] | None = None, by: By = None) -> pl.DataFrame:
    """Return the chance that at least one of k samples is right, by the unbiased estimate.

    Reads the columns added by `grade`. `k` is a number or a list; by default 1, 2, 4... up to the samples per task.
    Returns one row for each run, group and `k`: `tasks`, `too_few` (tasks left out for having fewer than k graded
    samples), `ungraded` (rows), `pass_at_k`, `low`, `high`, and `majority` with `_low` and `_high`: the accuracy of
    the commonest answer among all of a task's samples, whatever k is. Tied answers share the credit.

    >>> qa.pass_at_k(qa.grade(qa.run_agent(tasks, model, samples=8)), k=[1, 8])
    """
    require_graded(frame, "pass_at_k", "answer")
    keys = list(dict.fromkeys(["run", *key_columns(frame, by, "pass_at_k", _PASSES)]))
    groups, rows = grouped(score_columns(frame, keys, ["answer"]), keys)
    tasks = rows.group_by(GROUP, "task_id").agg(
        pl.col(UNIT).first(), n=_CORRECT.count(), wrong=(~_CORRECT).sum(), ungraded=_CORRECT.is_null().sum()
    )
    tasks = tasks.join(_majority(rows), on=[GROUP, "task_id"], how="left")
    n, wrong = pl.col("n").cast(pl.Float64), pl.col("wrong").cast(pl.Float64)
    tables = []
    for each in _ks(k, tasks.select(pl.col("n").max()).item() or 1):
        # C(wrong, k) / C(n, k), in logarithms so that thousands of samples do not overflow.
        log_miss = special("betaln", n - each + 1, float(each)) - special("betaln", wrong - each + 1, float(each))
        chance = pl.when(wrong < each).then(1.0).otherwise(1 - log_miss.exp())
        counts = tasks.group_by(GROUP).agg(
            k=pl.lit(each, pl.Int64), tasks=(n >= each).sum(), too_few=(n < each).sum(), ungraded=pl.sum("ungraded")
        )
        passes = rates(tasks.filter(n >= each), chance, "pass_at_k", prefix="")
        majority = rates(tasks, pl.col("majority").fill_null(pl.when(n > 0).then(0.0)), "majority")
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


def score_columns(frame: pl.DataFrame, keys: Sequence[str], optional: Sequence[str] = ()) -> pl.DataFrame:
    """Keep the columns that scores are made of, so that no transcript is copied. Absent ones are null."""
    types = {**TASK, **RUN, **GRADE, "reward": pl.Float64()}
    names = dict.fromkeys(["task_id", "cluster", "correct", *optional])
    columns = [
        (pl.col(name) if name in frame.columns else pl.lit(None)).cast(types[name]).alias(name) for name in names
    ]
    return frame.select(*columns, *(key for key in keys if key not in names))


def fixed_labels(env: str | None) -> tuple[str, ...]:
    return tuple(ENVIRONMENTS[env].labels) if env in ENVIRONMENTS else ()


def comparable(column: str) -> pl.Expr:
    """Give a text without what never tells two answers apart: case, spacing and a final full stop."""
    return pl.col(column).str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars().str.strip_chars_end(".")


def _cost() -> pl.Expr:
    agent, grading = pl.col("cost_usd"), pl.col("grade_cost_usd")
    # A call that failed or was never made has no price to miss.
    unknown = (agent.is_null() & ~pl.col("stop").is_in(FAILED_STOPS).fill_null(False)) | (
        grading.is_null() & _CORRECT.is_not_null()
    )
    return pl.when(~unknown.any() & agent.is_not_null().any()).then(agent.sum() + grading.sum())


def _macro_f1(rows: pl.DataFrame, env: str | None, labels: Sequence[str]) -> pl.DataFrame:
    """Give macro-F1 for the groups that hold this environment alone."""
    rows = rows.filter(pl.col("env").eq_missing(env).all().over(GROUP), _CORRECT.is_not_null())
    rows = rows.select(GROUP, said=comparable("answer"), true=comparable("reference"))
    pairs = [(pl.col("said") == label, pl.col("true") == label) for label in labels]
    scores = [2 * (said & true).sum() / (said.sum() + true.sum()).clip(1) for said, true in pairs]
    return rows.group_by(GROUP).agg(macro_f1=pl.mean_horizontal(scores))


def _majority(rows: pl.DataFrame) -> pl.DataFrame:
    """Score each task's commonest answer. A sample without an answer casts no vote."""
    votes = (
        rows.select(GROUP, "task_id", "correct", answer=comparable("answer"))
        .filter(_CORRECT.is_not_null(), pl.col("answer") != "")
        .group_by(GROUP, "task_id", "answer")
        .agg(_CORRECT.mean(), votes=pl.len())
    )
    winners = votes.filter(pl.col("votes") == pl.col("votes").max().over(GROUP, "task_id"))
    return winners.group_by(GROUP, "task_id").agg(majority=_CORRECT.mean())


def _ks(k: int | Sequence[int] | None, most: int) -> list[int]:
    if k is None:
        return sorted({most, *(2**power for power in range(most.bit_length()))})
    wanted = list(k) if isinstance(k, Sequence) and not isinstance(k, str) and k else [k]
    ks = []
    for each in wanted:
        check_count("k", each)
        ks.append(int(each))  # type: ignore[arg-type]
    if max(ks) > most:
        raise QakitError(
            f"pass_at_k cannot estimate k={max(ks)}: no task has more than {most} graded. "
            f"Pass samples={max(ks)} to run_agent, or a smaller k."
        )
    return sorted(set(ks))
