"""`align_judge`: a judge's prompt learns from labels."""

import sys
from collections.abc import Sequence
from typing import Any

import polars as pl

from qakit.engine.calls import Execution
from qakit.engine.progress import Progress, Tally
from qakit.envs import environment
from qakit.errors import QakitError, check_count, quietly, warn
from qakit.graders.decision import KeylessGrader
from qakit.graders.judge import Judge, as_judge, placeholders, prompt_warnings
from qakit.graders.protocol import OneGrader
from qakit.labels.alignment.folds import labelled, reaching_judge, split
from qakit.labels.alignment.result import AlignedJudge
from qakit.labels.alignment.scores import always_contradicted, held_out_result
from qakit.labels.alignment.search import Search
from qakit.labels.leaks import refuse_leaking_prompt
from qakit.labels.measures import people_kappa
from qakit.labels.probe_grader import must_fail_runs
from qakit.models.backend import AnyModel, as_backend, require_prices
from qakit.schema import ROW_KEY, require, require_unique_rows

_HELD_OUT_COST = 2.5  # times a tuning row's: two prompts, of which the last is longer
_MOST_RESERVED = 0.5  # of the budget


def align_judge(
    graded: pl.DataFrame,
    judge: Judge | Sequence[OneGrader] | str | AnyModel | None = None,
    *,
    rounds: int = 4,
    writer: Judge | str | AnyModel | None = None,
    probes: int = 8,
    **execution: Any,
) -> AlignedJudge:
    """Return a `Judge` whose prompt has gained rules that make it follow your labels.

    Reads `question`, `reference`, `answer` and the columns added by `with_labels`. In each round the `writer` (default:
    the judge's model) proposes rules from the `tune` fold. They are kept if kappa rises there, and no must-fail probe
    of `probes` tasks newly passes. In a list such as `[Rules(), Judge()]`, only the rows that reach the judge count.
    The other arguments are as in `grade`, without `out`.

    The result has `.prompt`, `.history` (a row for each round), `.held_out` (the first prompt against the last, on
    labels that no choice has seen), `.suspect_labels` and `.summary`.

    >>> aligned = qa.align_judge(qa.with_labels(graded), qa.Judge(), budget_usd=2)
    >>> qa.grade(runs, aligned)
    """
    require(graded, ["env", "question", "reference", "answer", "stop", *ROW_KEY], "align_judge")
    require_unique_rows(graded, "align_judge")
    check_count("rounds", rounds)
    check_count("probes", probes)
    earlier, given = _find_judge(judge)
    writing = as_backend(given.model if writer is None else as_judge(writer).model)
    how = Execution(**execution)
    if how.out is not None:
        raise QakitError("align_judge makes no run, so it takes no out=. Save the result's .prompt, which is text.")
    require_prices(how, as_backend(given.model), writing)

    rows = reaching_judge(labelled(graded), earlier)
    refuse_leaking_prompt(given.prompt or "")
    tuning, held_out = split(rows, placeholders(given.prompt or "", rows.columns))
    prompt = given.prompt or _environments_prompt(rows)
    refuse_leaking_prompt(prompt)
    for message in prompt_warnings(prompt, rows.columns):
        warn(message)
    probe_rows = must_fail_runs(tuning.unique("task_id", keep="first", maintain_order=True).head(probes))
    gradings = tuning.height * (1 + rounds) + 2 * probe_rows.height * rounds + 2 * held_out.height
    _announce(gradings * given.votes + rounds, tuning, held_out, how.progress)

    search = Search(given, prompt, writing, how)
    with quietly():  # failures are reported once, below
        search.start(tuning)
        with how.budget.up_to(_tuning_share(how.budget.limit, search.gradings[0], held_out)):
            search.improve(tuning, probe_rows, rounds)
        tested = [search.grade(held_out, each) for each in dict.fromkeys([prompt, search.prompt])]
        suspects = pl.concat([always_contradicted(search.gradings), always_contradicted(tested)])
        history = _with_people(search.history(), rows.filter(fold="tune"))
        result = _with_people(held_out_result(tested), rows.filter(fold="held_out"))
        aligned = AlignedJudge(given, search.prompt, history, result, suspects)
    _report_failures(aligned.history, [*search.gradings, *tested])
    _say(aligned.summary, how.progress)
    return aligned


def _with_people(table: pl.DataFrame, fold: pl.DataFrame) -> pl.DataFrame:
    figures = people_kappa(fold.unique(["task_id", "answer"]))
    return table.with_columns(**{name: pl.lit(value) for name, value in figures.items()})


def _find_judge(argument: Any) -> tuple[list[Any], Judge]:
    """Return the graders before the judge, and the judge. It always decides, so none after it is ever asked."""
    if not isinstance(argument, list | tuple | dict | KeylessGrader):
        return [], as_judge(argument)
    listed = list(argument) if isinstance(argument, list | tuple) else []
    for position, each in enumerate(listed):
        if isinstance(each, Judge):
            return listed[:position], each
    raise QakitError(
        f"align_judge adds to a judge's prompt, and {argument!r} has none. Pass Judge(), or a list with one."
    )


def _environments_prompt(rows: pl.DataFrame) -> str:
    names = sorted(rows["env"].unique())
    prompts = {environment(name).judge_prompt for name in names}
    if len(prompts) > 1:
        raise QakitError(
            f"The labels are from {' and '.join(names)}, whose judges have different prompts. "
            "Align one environment's rows at a time, or pass Judge(prompt=...)."
        )
    return prompts.pop()


def _tuning_share(budget_usd: float | None, first: pl.DataFrame, held_out: pl.DataFrame) -> float:
    """Return the share of the budget that the rounds may use, so that enough is left to test their result."""
    if not budget_usd:
        return 1.0
    row_usd = first["grade_cost_usd"].sum() / max(first["correct"].count(), 1)
    return 1 - min(_HELD_OUT_COST * float(row_usd) * held_out.height / budget_usd, _MOST_RESERVED)


def _announce(calls: int, tuning: pl.DataFrame, held_out: pl.DataFrame, progress: Progress) -> None:
    if callable(progress):
        progress(Tally(calls))
    labels = f"{tuning.height} labels to tune on and {held_out.height} held out"
    _say(f"align_judge has {labels}. It may make up to {calls:,} calls; cached ones are free.", progress)


def _say(text: str, progress: Progress) -> None:
    if progress and not callable(progress):
        print(text, file=sys.stderr)  # where the bars go


def _report_failures(history: pl.DataFrame, gradings: Sequence[pl.DataFrame]) -> None:
    failed = history.drop_nulls("error")
    if failed.height:
        numbers = ", ".join(map(str, failed["round"]))
        warn(f"align_judge could not finish round {numbers}; `.history` says why. {failed['reason'][-1]}")
    errors = pl.concat(graded["grade_error"] for graded in gradings).drop_nulls()
    if errors.len():
        warn(f"align_judge's scores leave out {errors.len()} verdicts that the judge did not give. {errors[0]}")
