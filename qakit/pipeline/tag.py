"""`tag`: a judge sorts transcripts into the user's own categories."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.engine.batch import execute, require_prices
from qakit.engine.calls import Calls, Execution, Json, RowUsage
from qakit.engine.failures import RowFailed
from qakit.engine.saved_runs import POSITION
from qakit.errors import QakitError
from qakit.graders.judge import Judge, as_judge, choose, fence, fill_columns, placeholders
from qakit.messages import as_text
from qakit.models.backend import AnyModel, Backend, as_backend, unpriced
from qakit.schema import FAILED_STOPS, RESERVED, ROW_KEY, make_room, require, tag_columns
from qakit.text import fold, shorten

_NEEDED = ("question", "messages", "response", "answer", "stop")


def tag(
    runs: pl.DataFrame,
    question: str,
    choices: Sequence[str] | Mapping[str, str],
    *,
    judge: Judge | str | AnyModel | None = None,
    name: str = "tag",
    **execution: Any,
) -> pl.DataFrame:
    """Have a judge read each transcript and pick one of `choices`. Calls are cached.

    Reads `messages`. Adds `<name>` (null where that failed), `<name>_rationale`, `<name>_cost_usd` and `<name>_error`.
    `choices` may map each choice to its description. The judge sees the reference only if `question` holds
    `{reference}`; any column can be filled in so. Other arguments are as in `run_agent`.

    >>> qa.tag(runs, "Does the reasoning support the answer?", ["sound", "flawed"], name="logic")
    """
    require(runs, [*_NEEDED, *ROW_KEY], "tag")
    if not isinstance(question, str):
        raise QakitError(
            f'question must be text, such as "Is the reasoning sound?", not {shorten(repr(question), 80)}.'
        )
    listed = _checked_choices(choices)
    _check_name(name)
    if isinstance(choices, Mapping):
        meanings = [f"- {choice}: {meaning}" for choice, meaning in choices.items()]
        question = "\n".join([question, "", *meanings])
    judge = as_judge(judge)
    backend = as_backend(judge.model)
    how = Execution(**execution)
    require_prices(unpriced(backend), how)

    runs = make_room(runs, tag_columns(name))
    reads = list(dict.fromkeys([*_NEEDED, *placeholders(question, runs.columns)]))
    job = _Tagging(backend, judge.votes, question, listed, name, reads)
    return execute(
        job,
        runs,
        how,
        settings={"question": question, "choices": listed, "judge": backend.describe(), "votes": judge.votes},
        uses={"judge": backend},
        same=["response", "answer"],
        ready=job.failed_runs(runs),
    )


def _checked_choices(choices: object) -> list[str]:
    listed = list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else []
    are_texts = all(isinstance(choice, str) and choice.strip() for choice in listed)
    if len(listed) < 2 or not are_texts or len(set(map(fold, listed))) < len(listed):
        raise QakitError(
            'choices must be two or more different texts, such as ["sound", "flawed"], '
            f"not {shorten(repr(choices), 80)}."
        )
    # A set's order changes from process to process, and the cache key would change with it.
    return sorted(listed) if isinstance(choices, set | frozenset) else listed


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise QakitError(f'name must be a name for the new column, such as "logic", not {name!r}.')
    for column in tag_columns(name).columns:
        if column in RESERVED:
            raise QakitError(f"{column!r} is one of qakit's own columns. Pass another name=.")


@dataclass
class _Tagging:
    """The job that the engine runs on each row."""

    backend: Backend
    votes: int
    question: str
    choices: Sequence[str]
    name: str
    reads: Sequence[str]

    def __post_init__(self) -> None:
        self.stage = f"tag {self.name}"
        self.adds = tag_columns(self.name).columns
        self.error_column = f"{self.name}_error"

    def failed(self) -> pl.Expr:
        return pl.col(self.name).is_null()

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        prompt = f"{fill_columns(self.question, row)}\n\nThe transcript:\n{fence(as_text(row))}"
        try:
            choice, rationale = await choose(self.backend, prompt, self.choices, calls, usage, votes=self.votes)
        except RowFailed as failure:
            return self._result(usd=usage.usd, error=str(failure))
        error = None if choice else "The votes gave no majority."
        return self._result(choice, rationale, usd=usage.usd, error=error)

    def failed_runs(self, runs: pl.DataFrame) -> pl.DataFrame:
        """Return the results of the rows that have no transcript to read."""
        result = self._result(usd=0.0, error="The run has no result.")
        failed = runs.with_row_index(POSITION).filter(pl.col("stop").is_in(FAILED_STOPS)).select(POSITION)
        return failed.with_columns(pl.lit(result[column], dtype).alias(column) for column, dtype in self.adds.items())

    def _result(
        self, choice: str | None = None, rationale: str | None = None, *, usd: float | None, error: str | None
    ) -> Json:
        return dict(zip(self.adds, (choice, rationale, usd, error), strict=True))
