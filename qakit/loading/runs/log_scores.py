"""Another tool's scores as qakit's verdicts, reward components and weights."""

import json
import re

import polars as pl

from qakit.envs import Environment
from qakit.errors import warn
from qakit.loading.logs.log import Log
from qakit.schema import FAILED_STOPS, GRADE

Scores = dict[str, pl.Series]
Weights = dict[str, float]

# exact_match, judge_reward_func, correct_answer
_ABOUT_CORRECTNESS = re.compile(r"accura|correct|exact|match|judge|answer|right", re.IGNORECASE)


def with_scores(runs: pl.DataFrame, log: Log, env: Environment) -> pl.DataFrame:
    """Add the other tool's verdicts and rewards. Where a rollout failed, its score of 0 is not believed."""
    failed = runs["stop"].is_in(FAILED_STOPS)

    def believed(values: list[float | None]) -> pl.Series:
        return pl.Series(values, dtype=pl.Float64).set(failed, None)

    reward = believed([rollout.reward for rollout in log.rollouts])
    names = dict.fromkeys(name for rollout in log.rollouts for name in rollout.scores)
    scores = {name: believed([rollout.scores.get(name) for rollout in log.rollouts]) for name in names}
    weights = _weights(log, scores, reward, env)
    if weights is None:
        warn(f"{log.tool} stored no weights, and these rows do not reveal them. `r_total` carries the whole reward.")
        weights = {**dict.fromkeys(scores, 0.0), "total": 1.0}
        scores["total"] = reward
    deciding = deciding_score(scores, weights, log.headline)
    if deciding is None and reward.count():
        warn(f"None of {log.tool}'s scores says plainly right or wrong, so the rows are ungraded. Call grade on them.")
    decided = scores[deciding] if deciding else pl.Series([None] * runs.height, dtype=pl.Float64)
    return with_verdicts(runs, log.tool, deciding, decided).with_columns(
        **{f"r_{name}": values for name, values in scores.items()},
        reward=reward,
        rubric=pl.lit(log.task or log.tool),
        weights=pl.lit(json.dumps(weights)),
    )


def with_verdicts(runs: pl.DataFrame, tool: str, deciding: str | None, decided: pl.Series) -> pl.DataFrame:
    """Add `grade`'s columns from the score named `deciding`, whose values are `decided`."""
    is_partial = ~decided.is_in([0.0, 1.0]).fill_null(True) & decided.is_not_null()
    if is_partial.any():
        warn(f"{tool} gave partial credit to {is_partial.sum()} of {runs.height} rows, which are ungraded.")
    correct = pl.lit((decided == 1).set(is_partial, None))
    graded = pl.when(correct.is_not_null())
    wrong = pl.when(pl.col("answer").is_null()).then(pl.lit("no_answer")).otherwise(pl.lit("incorrect"))
    return runs.with_columns(
        grader=graded.then(pl.lit(f"{tool} {deciding}")),
        verdict=graded.then(pl.when(correct).then(pl.lit("correct")).otherwise(wrong)),
        correct=correct,
        rationale=pl.lit(None, GRADE["rationale"]),
        grade_cost_usd=pl.lit(None, GRADE["grade_cost_usd"]),
        grade_error=pl.when(correct.is_null()).then(pl.lit(f"{tool} gave no verdict.")),
    )


def deciding_score(scores: Scores, weights: Weights, headline: str | None) -> str | None:
    """Name the score that says right or wrong. The tool's headline may do so with some partial credit."""
    values = scores[headline].drop_nulls() if headline in scores else pl.Series(dtype=pl.Float64)
    plain = values.is_in([0.0, 1.0]).sum()
    if plain and values.is_in([0.0, 0.5, 1.0]).all():
        return headline
    is_mostly_plain = plain > len(values) / 2 and values.is_between(0, 1).all()
    return _binary_score(scores, weights) or (headline if is_mostly_plain else None)


def _binary_score(scores: Scores, weights: Weights) -> str | None:
    """Name the weightiest score that is always 0 or 1, and is named for correctness or weighs most."""
    ranks = {}
    for name, values in scores.items():
        is_binary = values.count() and values.drop_nulls().is_in([0.0, 1.0]).all()
        is_named_so = bool(_ABOUT_CORRECTNESS.search(name))
        if is_binary and (is_named_so or weights[name] == max(weights.values())):
            ranks[name] = (weights[name], is_named_so)
    return max(ranks, key=lambda name: ranks[name], default=None)


def _weights(log: Log, scores: Scores, reward: pl.Series, env: Environment) -> Weights | None:
    stored = [rollout.weights for rollout in log.rollouts if rollout.weights is not None]
    if not stored and reward.count():
        return recovered_weights(scores, reward, env)
    merged = {name: weight for weights in stored for name, weight in weights.items()}
    return {name: float(merged.get(name, 0)) for name in scores}


def recovered_weights(scores: Scores, reward: pl.Series, env: Environment) -> Weights | None:
    """Give weights that reproduce every reward: those of a known rubric, or else the only ones that do."""
    import numpy

    columns = {"reward": reward, **{f"r_{name}": values for name, values in scores.items()}}
    rows = pl.DataFrame(columns).drop_nulls().to_numpy()
    if not len(rows):
        return None
    totals = rows[:, 0]
    parts = rows[:, 1:]
    candidates = [[rubric[name][0] if name in rubric else 0.0 for name in scores] for rubric in env.rubrics.values()]
    nonzero = parts.any(axis=0).sum()  # a score that is always 0 could have any weight; it gets none
    if nonzero and numpy.linalg.matrix_rank(parts) == nonzero:
        least_squares = numpy.linalg.lstsq(parts, totals)[0]
        candidates.append(least_squares.round(6).tolist())
    for candidate in candidates:
        if numpy.allclose(parts @ candidate, totals, atol=1e-5):
            # Adding zero turns -0.0 into 0.0.
            return {name: weight + 0.0 for name, weight in zip(scores, candidate, strict=True)}
    return None
