"""`grade`, and the chain of graders that it shares with the training adapters."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.engine.batch import execute
from qakit.engine.calls import CacheMode, Calls, Execution, Json, RowUsage
from qakit.engine.code_hash import code_hash
from qakit.engine.failures import RowFailed
from qakit.engine.loop import together
from qakit.engine.progress import Progress
from qakit.engine.saved_runs import POSITION
from qakit.envs import Environment, environment
from qakit.errors import warn
from qakit.graders.decision import DECLINED
from qakit.graders.judge import Judge
from qakit.graders.protocol import Grader, GraderArgument, as_graders, needs_judge_prompt
from qakit.models.backend import require_prices
from qakit.replies.declining import UNANSWERABLE, declining
from qakit.schema import FAILED_STOPS, GRADE, JUDGE_TOKENS, ROW_KEY, Columns, drop_from, require

_NEEDED = ("env", "question", "reference", "answer", "stop")
_ADDED: Columns = {**GRADE, **JUDGE_TOKENS}
_READ_IF_THERE = ("aliases", "answer_type", "options", "earlier_turns")
_NOT_BY_CHOICE = ("max_tokens", "max_turns", "refused")  # stops at which a limit or the server ended the reply

_NO_RESULT = "The run has no result (stop: {})."
_NO_ANSWER = "No answer was given."
_COMPARED = "Answered {}; the reference is {}."
NOT_DECIDED = "No grader decided. End the list with Judge(), which always does."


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
    `rationale`, `grade_cost_usd`, `grade_error`, `grade_input_tokens`, `grade_output_tokens` and `graders`.

    `grader` is `Judge()`, `Rules()`, `Overlap()` or a function from a row to True, False, "unsure" or None; or a list,
    tried in order until one decides; or a dict of those by environment or its name. The default is the environment's
    own `grader`; without one, an exact match where it has `labels`, as pubmedqa does, and `Judge()` elsewhere. The
    other arguments are as in `run_agent`.

    A reply that declines is `unsure`, which is not right; but it is right where the reference is "unanswerable". A
    task without a reference gets no verdict, no error and no call.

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
    require_prices(execution, *(backend for each in graders for backend in each.backends))
    for message in dict.fromkeys(message for each in graders for message in each.warnings(runs.columns)):
        warn(message)

    # Transcripts are slow to turn into Python objects, so a row holds only what its graders can read.
    read = columns_read(graders, runs.columns)
    # A folder is refused if what judges are shown has changed. Rows in which a function may see a change are graded
    # again.
    shown = columns_read([each for each in graders if each.backends], runs.columns)
    job = _Grading(by_env, [name for name in runs.columns if name in read])
    exact_envs = [name for name, listed in by_env.items() if not listed]
    described = {name: [_describe(each, runs.columns) for each in listed] for name, listed in by_env.items()}
    lists = {name: ", ".join(listed) or "exact" for name, listed in described.items()}
    whole_list = pl.col("env").replace_strict(lists, default=None, return_dtype=pl.String)
    return execute(
        job,
        runs,
        execution,
        settings={f"grader in {name}": [each.settings() for each in listed] for name, listed in by_env.items()},
        same=sorted(shown - {"stop"}),
        uses={f"grader in {name}": listed for name, listed in by_env.items()},
        ready=grade_without_graders(runs, exact=pl.col("env").is_in(exact_envs)),
        finish=lambda rows: rows.with_columns(graders=whole_list),
        at_once=job.keyless if all(each.keyless for each in graders) else None,
    )


def _describe(grader: Grader, columns: Collection[str]) -> str:
    """Name a grader so that one which would decide otherwise has another name, even if both are lambdas."""
    if grader.keyless:
        return str(grader.settings()[-1])
    if grader.backends:  # `agreement` looks here for a judge that was shown the labels
        others = sorted(set(grader.reads(columns)) - {*_NEEDED, *_READ_IF_THERE})
        return " ".join([grader.name, *(f"{{{name}}}" for name in others)])
    code = getattr(getattr(grader, "function", None), "__code__", None)
    return f"{grader.name} #{code_hash([code])}" if code else grader.name


def graders_for(env: Environment | str, grader: GraderArgument | Mapping[Any, GraderArgument]) -> list[Grader]:
    """List the graders for one environment. An empty list stands for an exact match of labels."""
    if isinstance(grader, Mapping):
        by_name = {_name_of(key): value for key, value in grader.items()}
        grader = by_name.get(_name_of(env))
    if grader is None:
        env = environment(env)
        if env.grader is None and env.labels:
            return []
        grader = Judge() if env.grader is None else env.grader
    # Only a judge without a prompt needs the environment, which a process that opened a saved run may lack.
    return as_graders(grader, environment(env).judge_prompt if needs_judge_prompt(grader) else "")


def _name_of(env: Environment | str) -> str:
    return env.name if isinstance(env, Environment) else env


def columns_read(graders: Sequence[Grader], columns: Collection[str]) -> set[str]:
    """Return the columns that grading reads: the usual ones, and those of `columns` that these graders ask for."""
    return {*_NEEDED, *_READ_IF_THERE, *(name for each in graders for name in each.reads(columns))}


async def grade_rows(graders: Sequence[Grader], frame: pl.DataFrame, calls: Calls) -> list[Json]:
    """Return the values that `grade` would add to each row, on the engine of a caller such as a trainer's adapter."""
    ready = {row[POSITION]: row for row in grade_without_graders(frame, exact=pl.lit(not graders)).to_dicts()}

    async def grade_row(position: int, row: Json) -> Json:
        return ready.get(position) or dict.fromkeys(GRADE) | await _first_decision(graders, row, calls, RowUsage())

    return await together([grade_row(position, row) for position, row in enumerate(frame.to_dicts())])


async def _first_decision(graders: Sequence[Grader], row: Json, calls: Calls | None, usage: RowUsage) -> Json:
    """The grading chain: ask each grader in turn, until one decides or fails."""
    result: Json = {"grade_error": NOT_DECIDED}
    for grader in graders:
        try:
            decision = await grader.decide(row, calls, usage)
        except RowFailed as failure:  # not passed on: the next grader would hide the failure
            result = {"grader": grader.name, "grade_error": str(failure)}
            break
        if decision is not None:
            result = {"grader": grader.name, "correct": decision.verdict == "correct", **decision._asdict()}
            break
    tokens = {"grade_input_tokens": usage.input_tokens, "grade_output_tokens": usage.output_tokens}
    return result | tokens | {"grade_cost_usd": usage.usd}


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
        return await _first_decision(self.graders[row["env"]], row, calls, usage)

    def keyless(self, row: Json) -> Json:
        """Run the chain with no event loop. Keyless graders never suspend it, so its first step is its last."""
        try:
            _first_decision(self.graders[row["env"]], row, None, RowUsage()).send(None)
        except StopIteration as finished:
            return dict(finished.value)
        raise AssertionError("a keyless grader awaited something")


def grade_without_graders(runs: pl.DataFrame, *, exact: pl.Expr) -> pl.DataFrame:
    """Grade the rows that failed, lack a reference or an answer, or where `exact` have a fixed label, by POSITION.

    So are those that decline an unanswerable task, whatever the grader. This stays in polars,
    so that a million fixed labels never become Python objects.
    """
    stop = pl.col("stop")
    reference = pl.col("reference").cast(pl.String)
    answer = pl.col("answer").cast(pl.String).str.strip_chars().fill_null("")
    unanswered = answer == ""
    error = pl.when(stop.is_in(FAILED_STOPS)).then(pl.format(_NO_RESULT, stop))
    is_gradable = error.is_null() & reference.is_not_null()
    matches = answer.str.to_lowercase() == reference.str.to_lowercase()
    if runs.schema.get("aliases") == pl.List(pl.String):
        aliases = pl.col("aliases").list.eval(pl.element().str.to_lowercase())
        matches |= aliases.list.contains(answer.str.to_lowercase()).fill_null(False)
    # A reply that declines holds no label, and is seldom in the format that an environment's reader wants.
    response = pl.col("response") if runs.schema.get("response") == pl.String else pl.lit(None, pl.String)
    unread = pl.when(unanswered & ~stop.is_in(_NOT_BY_CHOICE).fill_null(False)).then(response)
    unanswerable = reference.str.to_lowercase().eq_missing(UNANSWERABLE)
    declined = declining(pl.when(unanswered).then(unread).when(unanswerable).then(answer))
    declined |= declining(pl.when(exact & ~matches).then(answer), impersonal=False)  # "unknown" may be a label
    runs = runs.with_row_index(POSITION).with_columns(_declined=declined)
    declined = pl.col("_declined")
    verdict = (
        pl.when(declined)
        .then(pl.when(unanswerable).then(pl.lit("correct")).otherwise(pl.lit("unsure")))
        .when(unanswered)
        .then(pl.lit("no_answer"))
        .when(matches)
        .then(pl.lit("correct"))
        .otherwise(pl.lit("incorrect"))
    )
    grader = pl.when(exact & ~unanswered).then(pl.lit("exact")).otherwise(pl.lit("no_answer"))
    rationale = pl.when(unanswered).then(pl.lit(_NO_ANSWER)).otherwise(pl.format(_COMPARED, answer, reference))
    rationale = pl.when(declined).then(pl.lit(DECLINED)).otherwise(rationale)
    if_graded = pl.when(is_gradable)
    return runs.filter(~is_gradable | unanswered | declined | exact).select(
        POSITION,
        grader=if_graded.then(grader),
        verdict=if_graded.then(verdict),
        correct=if_graded.then(verdict == "correct"),
        rationale=if_graded.then(rationale),
        grade_cost_usd=pl.lit(0.0),
        grade_error=error,
        **{name: pl.lit(0, kind) for name, kind in JUDGE_TOKENS.items()},
    )
