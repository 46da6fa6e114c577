"""Another tool's scores as qakit's verdicts, reward components and weights."""

import json
import re

import polars as pl

from qakit.envs import Environment, environment
from qakit.loading.logs.log import Log
from qakit.schema import FAILED_STOPS, GRADE, set_aside

Scores = dict[str, pl.Series]
Weights = dict[str, float]

# The whole name must say so: `correct_language` and `format_accuracy` are side scores.
NAMES_A_VERDICT = re.compile(
    r"""
    ( (is | answer | final_answer) _ )?
    ( acc | accuracy | correct | correctness | right | em | exact | exact_match | judge )  # is_correct
    ( _answer )? ( _reward | _score )? ( _func | _fn )?                                    # accuracy_reward
    """,
    re.VERBOSE | re.IGNORECASE,
)


def with_scores(runs: pl.DataFrame, rows: pl.DataFrame, log: Log, logged_env: str | None) -> pl.DataFrame:
    """Add the verdicts and rewards in `rows`, which are of one of the tool's environments. A failure has neither."""
    tool = log.reader.tool
    failed = runs["stop"].is_in(FAILED_STOPS)
    reward = rows["reward"].set(failed | rows["reward"].is_infinite().fill_null(False), None)
    scores = {name: rows[f"r_{name}"].set(failed, None) for name in log.score_names[logged_env] if f"r_{name}" in rows}
    stored = log.weights.get(logged_env)
    weights: Weights | None = {name: float((stored or {}).get(name, 0)) for name in scores}
    if stored is None and reward.count():
        weights = _recovered_weights(scores, reward, environment(runs["env"][0]))
    if weights is None:
        weights = {**dict.fromkeys(scores, 0.0), "total": 1.0}
        scores["total"] = reward

    if rows["correct"].count():
        deciding, correct = ["verdict"], rows["correct"]
    else:
        deciding = _verdict_scores(scores, weights, log)
        correct = _agreed([scores[name] for name in deciding], runs.height)
    lacking = pl.lit(f"{tool} gave no plain verdict. Call grade.")
    if log.is_training:
        correct = correct.set(runs["reference"].is_null(), None)
        lacking = pl.when(pl.col("reference").is_not_null()).then(lacking)
        runs = runs.with_columns(paid_reward=reward)
    runs = with_verdicts(runs, f"{tool} {', '.join(deciding)}", pl.lit(correct), lacking)
    if deciding:  # `grade` replaces `correct`
        runs = set_aside(runs, ["source_correct"]).with_columns(source_correct="correct")
    return runs.with_columns(
        **{f"r_{name}": values for name, values in scores.items()},
        reward=reward,
        rubric=pl.lit((logged_env or log.task or tool) if log.reader.has_rubric else tool),
        weights=pl.lit(json.dumps(weights)),
    )


def _verdict_scores(scores: Scores, weights: Weights, log: Log) -> list[str]:
    """Return the names of the scores that say right or wrong; none where that is not plain."""
    usable = [name for name, values in scores.items() if values.count() and values.is_between(0, 1).all()]
    if headline := [name for name in log.headline if name in usable and scores[name].is_in([0.0, 1.0]).any()]:
        return headline
    if "acc" in usable:  # what verl itself reports as accuracy
        return ["acc"]
    named = [name for name in usable if NAMES_A_VERDICT.fullmatch(name)]
    if not log.reader.has_rubric:
        return named
    paid = [name for name, weight in weights.items() if weight > 0]
    if named:
        return [name for name in named if name in paid] or named
    # A rubric that pays for one thing alone, as 0 or 1, has no side score.
    is_sole = len(paid) == 1 and paid[0] in usable and "format" not in paid[0].lower()
    return paid if is_sole and scores[paid[0]].is_in([0.0, 1.0]).all() else []


def _agreed(scores: list[pl.Series], height: int) -> pl.Series:
    """Return true where every score is 1, false where every one is 0, and null for partial credit or a dispute."""
    if not scores:
        return pl.repeat(None, height, dtype=pl.Boolean, eager=True)
    lowest, highest = pl.min_horizontal(scores), pl.max_horizontal(scores)
    return pl.select(pl.when(lowest == 1).then(True).when(highest == 0).then(False)).to_series()


def with_verdicts(runs: pl.DataFrame, grader: str, correct: pl.Expr, lacking: pl.Expr) -> pl.DataFrame:
    """Add `grade`'s columns. `lacking` says why a row has no verdict."""
    graded = pl.when(correct.is_not_null())
    wrong = pl.when(pl.col("answer").is_null()).then(pl.lit("no_answer")).otherwise(pl.lit("incorrect"))
    return runs.with_columns(
        grader=graded.then(pl.lit(grader)),
        verdict=graded.then(pl.when(correct).then(pl.lit("correct")).otherwise(wrong)),
        correct=correct,
        rationale=pl.lit(None, GRADE["rationale"]),
        grade_cost_usd=pl.lit(None, GRADE["grade_cost_usd"]),
        grade_error=pl.when(correct.is_null()).then(lacking),
    )


def _recovered_weights(scores: Scores, reward: pl.Series, env: Environment) -> Weights | None:
    """Return weights that reproduce every reward: those of a known rubric, or else the only ones that do."""
    import numpy

    columns = {"reward": reward, **{f"r_{name}": values for name, values in scores.items()}}
    rows = pl.DataFrame(columns).drop_nulls().to_numpy()
    if not scores or not len(rows):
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
