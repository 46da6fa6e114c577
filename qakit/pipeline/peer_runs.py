"""Another tool's log as qakit's columns."""

import json
import re
from collections.abc import Sequence

import polars as pl

from qakit.agent.ending import outcome
from qakit.engine.calls import Json
from qakit.envs import ENVIRONMENTS, environment
from qakit.envs.definition import Environment
from qakit.errors import warn
from qakit.pipeline.load_tasks import DEFAULT_ENV, RESERVED
from qakit.readers.logs.peers import Log, Rollout
from qakit.readers.tables.table import Table, from_rows
from qakit.schema import FAILED_STOPS, GRADE, RUN, nested
from qakit.text import fold

_ABOUT_CORRECTNESS = re.compile(r"accura|correct|exact|match|judge|answer|right", re.I)
_SUBMITTING = ("answer", "submit_answer", "submit")  # the last is Inspect's
_DOMAINS = ("domain", "category", "subject")


def environment_of(log: Log, given: str | None) -> Environment:
    """Take the user's word, or that of qakit's own adapter, or else go by the task's name."""
    noted = str(log.rollouts[0].info.get("env"))
    named = (name for name in ENVIRONMENTS if name.replace("_", "") in re.sub(r"[^a-z]", "", fold(log.task)))
    return environment(given or (noted if noted in ENVIRONMENTS else next(named, DEFAULT_ENV)))


def as_table(log: Log, env: Environment, name: str, tasks: pl.DataFrame | None) -> Table:
    """Give the rollouts as a table that `load_runs` reads like a user's."""
    ids = (
        {}
        if tasks is None
        else {text: id for id, *texts in tasks["task_id", "question", "prompt"].rows() for text in texts}
    )
    rows = []
    for number, rollout in enumerate(log.rollouts, 1):
        prompt = next((m["content"] for m in rollout.messages if m["role"] == "user"), "").strip()
        info = rollout.info
        if tasks is None:
            task = {
                "question": info.get("question") or prompt,
                "reference": rollout.references + list(info.get("aliases") or ()),
                "domain": next((info[key] for key in _DOMAINS if info.get(key)), None),
                "cluster": info.get("cluster"),
                "split": info.get("split"),
                **(info["columns"] if isinstance(info.get("columns"), dict) else {}),
                **({"source_id": known} if (known := info.get("source_id") or rollout.source_id) else {}),
            }
            task |= {
                f"info_{key}": value for key, value in info.items() if key not in (*RESERVED, *_DOMAINS, "columns")
            }
        else:
            task = {"task_id": info.get("task_id") or ids.get(prompt) or rollout.source_id or prompt}
        rows.append((f"rollout {number}", {**task, **_run(rollout, env), "model": log.model}))
    table = from_rows(rows, name)
    messages = nested("messages", [rollout.messages for rollout in log.rollouts], RUN["messages"])
    return Table(table.frame.with_columns(messages=messages), name, table.places, table.cells)


def _run(rollout: Rollout, env: Environment) -> Json:
    played = outcome(env.name, rollout.messages, rollout.truncated, also=_SUBMITTING)
    del played["messages"]
    if rollout.answer:
        played |= {"answer": rollout.answer, "stop": "answered"}
    return {
        **played,
        **({"stop": "error", "response": played["response"] or None} if rollout.error else {}),
        "error": rollout.error,
        "input_tokens": rollout.input_tokens,
        "output_tokens": rollout.output_tokens,
        "seconds": rollout.seconds,
    }


def with_scores(runs: pl.DataFrame, log: Log, env: Environment) -> pl.DataFrame:
    """Add the other tool's verdicts and rewards. Where a rollout failed, its score of 0 is not believed."""
    failed = runs["stop"].is_in(FAILED_STOPS).to_list()
    scored = [None if lost else rollout for rollout, lost in zip(log.rollouts, failed, strict=True)]
    reward = pl.Series("reward", [rollout and rollout.reward for rollout in scored], pl.Float64)
    names = dict.fromkeys(name for rollout in log.rollouts for name in rollout.scores)
    scores = {name: pl.Series([r and r.scores.get(name) for r in scored], dtype=pl.Float64) for name in names}
    weights = _weights(log.rollouts, scores, reward, env)
    if weights is None:
        warn(f"{log.tool} stored no weights, and these rows do not reveal them. `r_total` carries the whole reward.")
        scores, weights = {**scores, "total": reward}, {**dict.fromkeys(scores, 0.0), "total": 1.0}
    binary = [name for name, values in scores.items() if values.count() and values.drop_nulls().is_in([0.0, 1.0]).all()]
    telling = [name for name in binary if _ABOUT_CORRECTNESS.search(name) or weights[name] == max(weights.values())]
    judge = max(telling, key=lambda name: (weights[name], bool(_ABOUT_CORRECTNESS.search(name))), default=None)
    if judge is None and reward.count():
        warn(f"None of {log.tool}'s scores says plainly right or wrong, so the rows are ungraded. Call grade on them.")
    correct = pl.lit(scores[judge] == 1 if judge else None, pl.Boolean)
    graded = pl.when(correct.is_not_null())
    wrong = pl.when(pl.col("answer").is_null()).then(pl.lit("no_answer")).otherwise(pl.lit("incorrect"))
    return runs.with_columns(
        grader=graded.then(pl.lit(f"{log.tool} {judge}")),
        verdict=graded.then(pl.when(correct).then(pl.lit("correct")).otherwise(wrong)),
        correct=correct,
        rationale=pl.lit(None, GRADE["rationale"]),
        grade_cost_usd=pl.lit(None, GRADE["grade_cost_usd"]),
        grade_error=pl.when(correct.is_null()).then(pl.lit(f"{log.tool} gave no verdict.")),
        **{f"r_{name}": values for name, values in scores.items()},
        reward=reward,
        rubric=pl.lit(log.task or log.tool),
        weights=pl.lit(json.dumps(weights)),
    )


def _weights(
    rollouts: Sequence[Rollout], scores: dict[str, pl.Series], reward: pl.Series, env: Environment
) -> dict[str, float] | None:
    """Give the stored weights; or a known rubric's, or the only ones, that reproduce every reward."""
    import numpy

    if any(rollout.weights is not None for rollout in rollouts) or not reward.count():
        stored = {name: weight for rollout in rollouts for name, weight in (rollout.weights or {}).items()}
        return {name: float(stored.get(name, 0)) for name in scores}
    rows = (
        pl.DataFrame([reward, *(values.alias(f"r_{name}") for name, values in scores.items())]).drop_nulls().to_numpy()
    )
    totals, parts = rows[:, 0], rows[:, 1:]
    guesses = [[rubric[name][0] if name in rubric else 0.0 for name in scores] for rubric in env.rubrics.values()]
    varied = parts.any(axis=0)  # a score that is always 0 could have any weight; it gets none
    if varied.any() and numpy.linalg.matrix_rank(parts) == varied.sum():
        guesses.append(numpy.linalg.lstsq(parts, totals)[0].round(6).tolist())
    fitting = (guess for guess in guesses if len(rows) and numpy.allclose(parts @ guess, totals, atol=1e-5))
    return next(({name: weight + 0.0 for name, weight in zip(scores, guess, strict=True)} for guess in fitting), None)
