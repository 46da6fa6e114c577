"""Another tool's scores as qakit's verdicts, reward components and weights."""

import json
import re

import polars as pl

from qakit.envs import Environment, environment
from qakit.errors import warn
from qakit.loading.logs.log import Log
from qakit.schema import FAILED_STOPS, GRADE

Scores = dict[str, pl.Series]
Weights = dict[str, float]

# exact_match, judge_reward_func, correct_answer
_ABOUT_CORRECTNESS = re.compile(r"accura|correct|exact|match|judge|answer|right", re.IGNORECASE)
# acc, accuracy_reward, is_correct; but not correct_format
_NAMES_A_VERDICT = re.compile(r"(?!.*format)(.*_)?(acc|accuracy|correct|correctness|em|exact_match)(_.*)?")


def with_scores(runs: pl.DataFrame, rows: pl.DataFrame, log: Log, logged_env: str | None) -> pl.DataFrame:
    """Add the verdicts and rewards in `rows`, which are of one of the tool's environments. A failure has neither."""
    tool = log.reader.tool
    failed = runs["stop"].is_in(FAILED_STOPS)
    reward = rows["reward"].set(failed | rows["reward"].is_infinite().fill_null(False), None)
    scores = {name: rows[f"r_{name}"].set(failed, None) for name in log.score_names[logged_env] if f"r_{name}" in rows}
    weights = _weights(log.weights.get(logged_env), scores, reward, environment(runs["env"][0]))
    if weights is None:
        if not log.is_training:  # a trainer's total is expected to stand alone, as `paid_reward`
            warn(f"{tool} stored no weights, and these rows do not reveal them. `r_total` carries the whole reward.")
        weights = {**dict.fromkeys(scores, 0.0), "total": 1.0}
        scores["total"] = reward

    deciding, decided = _verdicts(rows["correct"], scores, weights, log)
    if log.is_training:
        has_no_reference = runs["reference"].is_null()
        runs = _with_verdicts(runs, tool, deciding, decided.set(has_no_reference, None)).with_columns(
            grade_error=pl.when(has_no_reference).then(pl.lit("The task has no reference.")).otherwise("grade_error"),
            paid_reward=reward,
        )
    else:
        if deciding is None and reward.count():
            warn(f"None of {tool}'s scores says plainly right or wrong, so the rows are ungraded. Call grade on them.")
        runs = _with_verdicts(runs, tool, deciding, decided)
    return runs.with_columns(
        **{f"r_{name}": values for name, values in scores.items()},
        reward=reward,
        rubric=pl.lit((logged_env or log.task or tool) if log.reader.has_rubric else tool),
        weights=pl.lit(json.dumps(weights)),
    )


def _verdicts(correct: pl.Series, scores: Scores, weights: Weights, log: Log) -> tuple[str | None, pl.Series]:
    """Return the name and the values of what says right or wrong: the tool's own verdict, or else a score."""
    if correct.count():
        return "verdict", correct.cast(pl.Float64)
    if not log.reader.has_rubric:
        scores = {name: values for name, values in scores.items() if _NAMES_A_VERDICT.fullmatch(name.lower())}
        weights = dict.fromkeys(scores, 1.0)
    name = _deciding_score(scores, weights, log.headline)
    return name, scores[name] if name else correct.cast(pl.Float64)


def _with_verdicts(runs: pl.DataFrame, tool: str, deciding: str | None, decided: pl.Series) -> pl.DataFrame:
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


def _deciding_score(scores: Scores, weights: Weights, headline: str | None) -> str | None:
    """Return the name of the score that says right or wrong. The tool's headline may do so with some partial credit."""
    values = scores[headline].drop_nulls() if headline in scores else pl.Series(dtype=pl.Float64)
    plain = values.is_in([0.0, 1.0]).sum()
    if plain and values.is_in([0.0, 0.5, 1.0]).all():
        return headline
    is_mostly_plain = plain > len(values) / 2 and values.is_between(0, 1).all()
    return _binary_score(scores, weights) or (headline if is_mostly_plain else None)


def _binary_score(scores: Scores, weights: Weights) -> str | None:
    """Return the name of the weightiest score that is always 0 or 1, and is named for correctness or weighs most."""
    ranks = {}
    for name, values in scores.items():
        is_binary = values.count() and values.drop_nulls().is_in([0.0, 1.0]).all()
        is_named_so = bool(_ABOUT_CORRECTNESS.search(name))
        if is_binary and (is_named_so or weights[name] == max(weights.values())):
            ranks[name] = (weights[name], is_named_so)
    return max(ranks, key=lambda name: ranks[name], default=None)


def _weights(stored: Weights | None, scores: Scores, reward: pl.Series, env: Environment) -> Weights | None:
    if stored is None and reward.count():
        return _recovered_weights(scores, reward, env) if scores else None
    return {name: float((stored or {}).get(name, 0)) for name in scores}


def _recovered_weights(scores: Scores, reward: pl.Series, env: Environment) -> Weights | None:
    """Return weights that reproduce every reward: those of a known rubric, or else the only ones that do."""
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
