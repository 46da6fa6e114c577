"""`grade`, for a frame or for one row."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.engine.batch import Execution, execute, require_prices
from qakit.engine.calls import CacheMode, Calls, Json, RowUsage
from qakit.engine.failures import RowFailed
from qakit.engine.progress import Progress
from qakit.engine.saved_runs import POSITION
from qakit.envs import Environment, environment
from qakit.errors import QakitError, warn
from qakit.graders.judge import Judge
from qakit.graders.protocol import Grader, GraderArgument, as_graders, needs_judge_prompt
from qakit.models.backend import unpriced
from qakit.schema import FAILED_STOPS, GRADE, JUDGE_TOKENS, ROW_KEY, Columns, drop_from, require

_NEEDED = ("env", "question", "reference", "answer", "stop")
_ADDED: Columns = {**GRADE, **JUDGE_TOKENS}
_READ_IF_THERE = ("aliases", "answer_type", "options")
_BLANK_ROW = dict.fromkeys([*_NEEDED, "aliases"])
_FREE = {"grade_cost_usd": 0.0, **dict.fromkeys(JUDGE_TOKENS, 0)}

_NO_RESULT = "The run has no result (stop: {})."
_NO_REFERENCE = "The task has no reference."
_NO_ANSWER = "No answer was given."
_COMPARED = "Answered {}; the reference is {}."
_UNDECIDED = "No grader decided. End the list with one that always does, such as Judge() or Overlap()."


def grade(
    runs: pl.DataFrame,
    grader: GraderArgument | Mapping[Any, GraderArgument] = None,
    *,
    concurrency: int = 32,
    cache: CacheMode = True,
    cache_dir: str | os.PathLike[str] | None = None,
    budget_usd: float | None = None,
    out: str | os.PathLike[str] | None = None,
    dask: Any = None,
    progress: Progress = True,
) -> pl.DataFrame:
    """Decide which answers are right. A failure leaves a row ungraded (null), never wrong.

    Reads `question`, `options`, `reference`, `aliases`, `answer` and `stop`. Adds `grader`, `verdict`, `correct`,
    `rationale`, `grade_cost_usd`, `grade_error`, `grade_input_tokens` and `grade_output_tokens`.

    `grader` is `Judge()`, `Rules()`, `Overlap()` or a function from a row to True, False or None; or a list, tried in
    order until one decides; or a dict of those by environment or its name. The default is the environment's own
    `grader`; without one, an exact match where it has `labels`, as pubmedqa does, and `Judge()` elsewhere. The other
    arguments are as in `run_agent`.

    >>> qa.grade(runs, [qa.Rules(), qa.Judge()])
    """
    require(runs, [*_NEEDED, *ROW_KEY], "grade")
    runs = drop_from(runs, "grade")
    execution = Execution(concurrency, cache, cache_dir, budget_usd, out, dask, progress)
    env_names = runs["env"].unique(maintain_order=True).to_list()
    if isinstance(grader, Mapping):
        for key in grader:
            if key not in env_names:
                environment(key)  # refuses a misspelt name
    by_env = {name: graders_for(name, grader) for name in env_names}
    graders = [each for listed in by_env.values() for each in listed]
    require_prices([name for each in graders for name in unpriced(*each.backends)], execution)
    for message in dict.fromkeys(message for each in graders for message in each.warnings(runs.columns)):
        warn(message)

    # Transcripts are slow to turn into Python objects, so a row holds only what its graders can read.
    read = columns_read(graders, runs.columns)
    # A folder is refused if what judges are shown has changed. Rows in which a function may see a change are graded
    # again.
    shown = columns_read([each for each in graders if each.backends], runs.columns)
    job = _Grading(by_env, [name for name in runs.columns if name in read])
    ready = _settle_frame(runs, exact_envs=[name for name, listed in by_env.items() if not listed])
    return execute(
        job,
        runs,
        execution,
        settings={f"grader in {name}": [each.settings() for each in listed] for name, listed in by_env.items()},
        same=sorted(shown - {"stop"}),
        uses={f"grader in {name}": listed for name, listed in by_env.items()},
        ready=ready,
        at_once=job.keyless if all(each.keyless for each in graders) else None,
    )


def graders_for(env: Environment | str, grader: GraderArgument | Mapping[Any, GraderArgument]) -> list[Grader]:
    """List the graders for one environment. An empty list stands for an exact match of labels."""
    if isinstance(grader, Mapping):
        by_name = {_name_of(key): value for key, value in grader.items()}
        grader = by_name.get(_name_of(env))
    if grader is not None:
        # Only a judge without a prompt needs the environment, which a process that opened a saved run may lack.
        judge_prompt = environment(env).judge_prompt if needs_judge_prompt(grader) else ""
        return as_graders(grader, judge_prompt)
    return _own_graders(environment(env))


def _name_of(env: Environment | str) -> str:
    return env.name if isinstance(env, Environment) else env


def _own_graders(env: Environment) -> list[Grader]:
    if env.grader is None:
        return [] if env.labels else as_graders(Judge(), env.judge_prompt)
    try:
        return as_graders(env.grader, env.judge_prompt)
    except QakitError as error:
        raise QakitError(f"Environment {env.name!r}, grader=: {error}") from None


def columns_read(graders: Sequence[Grader], columns: Collection[str]) -> set[str]:
    """Give the columns that grading reads: the usual ones, and those of `columns` that these graders ask for."""
    return {*_NEEDED, *_READ_IF_THERE, *(name for each in graders for name in each.reads(columns))}


async def grade_row(graders: Sequence[Grader], row: Json, calls: Calls, usage: RowUsage) -> Json:
    """Give the columns that `grade` would add to one row, with no frame. The cost is that of `usage`."""
    row = _BLANK_ROW | row
    result = _settle_row(row, exact=not graders) or await _first_decision(graders, row, calls, usage)
    return dict.fromkeys(GRADE) | result | {"grade_cost_usd": usage.usd}


def grade_label(row: Json) -> Json:
    """Do as `grade_row` does for an exact match of labels, which needs no engine."""
    return dict.fromkeys(GRADE) | (_settle_row(_BLANK_ROW | row, exact=True) or {}) | {"grade_cost_usd": 0.0}


async def _first_decision(graders: Sequence[Grader], row: Json, calls: Calls, usage: RowUsage) -> Json:
    for grader in graders:
        try:
            decision = await grader.decide(row, calls, usage)
        except RowFailed as failure:  # not passed on: the next grader would hide the failure
            return {"grader": grader.name, "grade_error": str(failure)}
        if decision is not None:
            return _decided(grader.name, decision.verdict, decision.rationale)
    return {"grade_error": _UNDECIDED}


def _decided(grader: str, verdict: str, rationale: str) -> Json:
    return {"grader": grader, "verdict": verdict, "correct": verdict == "correct", "rationale": rationale}


@dataclass
class _Grading:
    """The job that the engine runs on each row that needs a grader."""

    graders: Mapping[str, Sequence[Grader]]  # by environment
    reads: Sequence[str]
    stage = "grade"
    adds = _ADDED
    error_column = "grade_error"

    def failed(self) -> pl.Expr:
        return pl.col("verdict").is_null()

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        row = {name: value for name, value in row.items() if name != POSITION}
        result = await _first_decision(self.graders[row["env"]], row, calls, usage)
        tokens = {"grade_input_tokens": usage.input_tokens, "grade_output_tokens": usage.output_tokens}
        return result | tokens | {"grade_cost_usd": usage.usd}

    def keyless(self, row: Json) -> Json:
        return _first_keyless_decision(self.graders[row["env"]], row) | _FREE


def _first_keyless_decision(graders: Sequence[Grader], row: Json) -> Json:
    for grader in graders:
        try:
            decision = grader.keyless(row) if grader.keyless else None
        except RowFailed as failure:
            return {"grader": grader.name, "grade_error": str(failure)}
        if decision is not None:
            return _decided(grader.name, decision.verdict, decision.rationale)
    return {"grade_error": _UNDECIDED}


def _settle_row(row: Json, *, exact: bool) -> Json | None:
    """Grade a row if it needs no grader: failed, without a reference, without an answer, or with a fixed label."""
    reference = row["reference"]
    answer = "" if row["answer"] is None else str(row["answer"]).strip()
    if row["stop"] in FAILED_STOPS:
        return {"grade_error": _NO_RESULT.format(row["stop"])}
    if reference is None:
        return {"grade_error": _NO_REFERENCE}
    if not answer:
        return _decided("no_answer", "no_answer", _NO_ANSWER)
    if not exact:
        return None
    verdict = "correct" if answer.lower() == str(reference).lower() else "incorrect"
    return _decided("exact", verdict, _COMPARED.format(answer, reference))


def _settle_frame(runs: pl.DataFrame, *, exact_envs: list[str]) -> pl.DataFrame:
    """Do what `_settle_row` does in polars, so that a million fixed labels never become Python objects."""
    stop = pl.col("stop")
    reference = pl.col("reference").cast(pl.String)
    answer = pl.col("answer").cast(pl.String).str.strip_chars().fill_null("")
    unanswered = answer == ""
    error = (
        pl.when(stop.is_in(FAILED_STOPS))
        .then(pl.format(_NO_RESULT, stop))
        .when(reference.is_null())
        .then(pl.lit(_NO_REFERENCE))
    )
    verdict = (
        pl.when(unanswered)
        .then(pl.lit("no_answer"))
        .when(answer.str.to_lowercase() == reference.str.to_lowercase())
        .then(pl.lit("correct"))
        .otherwise(pl.lit("incorrect"))
    )
    grader = pl.when(unanswered).then(pl.lit("no_answer")).otherwise(pl.lit("exact"))
    rationale = pl.when(unanswered).then(pl.lit(_NO_ANSWER)).otherwise(pl.format(_COMPARED, answer, reference))
    if_graded = pl.when(error.is_null())
    return (
        runs.with_row_index(POSITION)
        .filter(error.is_not_null() | unanswered | pl.col("env").is_in(exact_envs))
        .select(
            POSITION,
            grader=if_graded.then(grader),
            verdict=if_graded.then(verdict),
            correct=if_graded.then(verdict == "correct"),
            rationale=if_graded.then(rationale),
            grade_cost_usd=pl.lit(0.0),
            grade_error=error,
            **{name: pl.lit(0, kind) for name, kind in JUDGE_TOKENS.items()},
        )
    )
