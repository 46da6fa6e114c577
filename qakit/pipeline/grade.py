"""`grade`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.engine.batch import Execution, execute, require_prices
from qakit.engine.calls import CacheMode, Calls, Json, RowUsage
from qakit.engine.progress import Progress
from qakit.engine.retry import RowFailed
from qakit.engine.saved_runs import POSITION
from qakit.envs import environment
from qakit.errors import QakitError
from qakit.graders.decision import Decision, Row
from qakit.graders.judge import Judge, placeholders
from qakit.graders.overlap import Overlap
from qakit.graders.rules import Rules
from qakit.models.ask import describe, name_of, unpriced
from qakit.schema import FAILED_STOPS, GRADE, ROW_KEY, drop_from, require
from qakit.text import explain, shorten

Grader = Judge | Rules | Overlap | Callable[[Row], Any]
Graders = Grader | Sequence[Grader] | None

_NEEDED = ("env", "question", "reference", "answer", "stop")
_NO_REFERENCE = "The task has no reference."
_UNDECIDED = "No grader decided. End the list with one that always does, such as Judge() or Overlap()."


@dataclass
class _Grading:
    graders: Mapping[str, Sequence[Grader]]  # by environment
    reads: Sequence[str]
    stage = "grade"
    adds = GRADE
    error_column = "grade_error"

    def failed(self) -> pl.Expr:
        return pl.col("verdict").is_null()

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        row = {name: value for name, value in row.items() if name != POSITION}
        prompt = environment(row["env"]).judge_prompt
        for grader in self.graders[row["env"]]:
            name = _name(grader, prompt)
            decision: Decision | None
            try:
                if isinstance(grader, Judge):
                    decision = await grader._judge(row, prompt, calls, usage)
                else:
                    decision = await _decide(grader, row, calls)
            except RowFailed as failure:  # not passed on: the next grader would hide the failure
                return {"grader": name, "grade_cost_usd": usage.usd, "grade_error": str(failure)}
            if decision:
                correct = decision.verdict == "correct"
                return {"grader": name, **decision._asdict(), "correct": correct, "grade_cost_usd": usage.usd}
        return {"grade_cost_usd": usage.usd, "grade_error": _UNDECIDED}


def _name(grader: Grader, default_prompt: str) -> str:
    if isinstance(grader, Judge):
        return grader._name(default_prompt)
    return name_of(grader).lower() if isinstance(grader, Rules | Overlap) else name_of(grader)


def _settings(grader: Grader, env: str) -> list[Any]:
    name = _name(grader, environment(env).judge_prompt)
    if isinstance(grader, Judge):
        return [name, describe(grader.model)]
    return [name, repr(grader)] if isinstance(grader, Rules | Overlap) else [name]


async def _decide(grader: Any, row: Json, calls: Calls) -> Decision | None:
    try:
        said = await calls.python(grader._decide if isinstance(grader, Rules | Overlap) else grader, row)
    except QakitError:
        raise
    except Exception as error:
        raise RowFailed(f"{name_of(grader)} raised {explain(error)}") from None
    if said is None or isinstance(said, Decision):
        return said
    if hasattr(said, "__len__") or said not in (True, False):
        raise RowFailed(f"{name_of(grader)} returned {shorten(repr(said), 80)}. Return True, False or None.")
    return Decision("correct" if said else "incorrect", f"{name_of(grader)} returned {bool(said)}.")


def graders_for(env: str, grader: Graders | Mapping[str, Graders]) -> list[Grader]:
    """List the graders for one environment; none stands for an exact match of labels."""
    chosen = grader.get(env) if isinstance(grader, Mapping) else grader
    if chosen is None:
        return [] if environment(env).labels else [Judge()]
    listed: list[Any] = list(chosen) if isinstance(chosen, list | tuple) else [chosen]
    odd = [g for g in listed if isinstance(g, type) or not (callable(g) or isinstance(g, Judge | Rules | Overlap))]
    if odd or not listed:
        raise QakitError(
            f"{(odd or [listed])[0]!r} is not a grader. Use Judge(model), Rules(), Overlap(), a function of a row, "
            "or a list of these."
        )
    return listed


def grade(
    runs: pl.DataFrame,
    grader: Graders | Mapping[str, Graders] = None,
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

    Reads `question`, `reference`, `aliases`, `answer` and `stop`. Adds `grader`, `verdict`, `correct`, `rationale`,
    `grade_cost_usd` and `grade_error`.

    `grader` is `Judge()`, `Rules()`, `Overlap()` or a function from a row to True, False or None; or a list, tried in
    order until one decides; or a dict of those by environment. The default is an exact match for pubmedqa and `Judge()`
    elsewhere. The other arguments are as in `run_agent`.

    >>> qa.grade(runs, [qa.Rules(), qa.Judge()])
    """
    require(runs, [*_NEEDED, *ROW_KEY], "grade")
    runs, execution = (
        drop_from(runs, "grade"),
        Execution(concurrency, cache, cache_dir, budget_usd, out, dask, progress),
    )
    for env in grader if isinstance(grader, Mapping) else ():
        environment(env)
    graders = {env: graders_for(env, grader) for env in runs["env"].unique(maintain_order=True)}
    everyone = [each for listed in graders.values() for each in listed]
    judges = [each for each in everyone if isinstance(each, Judge)]
    require_prices(unpriced(*(judge.model for judge in judges)), execution)
    # Transcripts are slow to turn into Python objects, so a row holds only what its graders can read.
    read = {*_NEEDED, "aliases", "answer_type"}.union(*(placeholders(j.prompt or "", runs.columns) for j in judges))
    everything = any(not isinstance(each, Judge | Rules | Overlap) for each in everyone)
    settings = {f"grader in {env}": [_settings(each, env) for each in listed] for env, listed in graders.items()}
    return execute(
        _Grading(graders, [name for name in runs.columns if everything or name in read]),
        runs,
        execution,
        settings=settings,
        same=sorted(read - {"stop"}),
        ready=_settled(runs, [env for env, listed in graders.items() if not listed]),
    )


def _settled(runs: pl.DataFrame, exact: list[str]) -> pl.DataFrame:
    """Grade the rows that need no grader: failed, without a reference, without an answer, or with a fixed label."""
    stop, reference = pl.col("stop"), pl.col("reference")
    answer = pl.col("answer").cast(pl.String).str.strip_chars().fill_null("")
    why = (
        pl.when(stop.is_in(FAILED_STOPS))
        .then(pl.format("The run has no result (stop: {}).", stop))
        .when(reference.is_null())
        .then(pl.lit(_NO_REFERENCE))
    )
    same = answer.str.to_lowercase() == reference.str.to_lowercase()
    verdict = (
        pl.when(answer == "")
        .then(pl.lit("no_answer"))
        .when(same)
        .then(pl.lit("correct"))
        .otherwise(pl.lit("incorrect"))
    )
    rationale = (
        pl.when(answer == "")
        .then(pl.lit("No answer was given."))
        .otherwise(pl.format("Answered {}; the reference is {}.", answer, reference))
    )
    graded = pl.when(why.is_null())
    return (
        runs.with_row_index(POSITION)
        .filter(why.is_not_null() | (answer == "") | pl.col("env").is_in(exact))
        .select(
            POSITION,
            grader=graded.then(pl.when(answer == "").then(pl.lit("no_answer")).otherwise(pl.lit("exact"))),
            verdict=graded.then(verdict),
            correct=graded.then(verdict == "correct"),
            rationale=graded.then(rationale),
            grade_cost_usd=pl.lit(0.0),
            grade_error=why,
        )
    )
