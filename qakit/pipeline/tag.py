"""`tag`: a judge answers the user's own question about each transcript."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import GenericAlias
from typing import Any

import polars as pl

from qakit.engine.batch import execute
from qakit.engine.calls import Calls, Execution, Json, RowUsage
from qakit.engine.saved_runs import POSITION
from qakit.envs.arguments import check_column_name, expect
from qakit.errors import QakitError
from qakit.graders.asking import ReplyType, ask_judge, fence, finding_or_error
from qakit.graders.judge import Judge, as_judge, check_placeholders, fill_columns, placeholders
from qakit.graders.transcripts import transcript_text
from qakit.models.backend import AnyModel, Backend, as_backend, require_prices
from qakit.schema import FAILED_STOPS, RESERVED, ROW_KEY, Columns, make_room, require, tag_columns, tags_of
from qakit.text import fold

_NEEDED = ("question", "messages", "response", "answer", "stop")
_DTYPES: dict[type, pl.DataType] = {
    bool: pl.Boolean(),
    int: pl.Int64(),
    float: pl.Float64(),
    str: pl.String(),
    list[str]: pl.List(pl.String),
}


def tag(
    runs: pl.DataFrame,
    question: str,
    choices: Sequence[str] | Mapping[str, str] | type,
    *,
    cite: bool = False,
    judge: Judge | str | AnyModel | None = None,
    name: str = "tag",
    **execution: Any,
) -> pl.DataFrame:
    """Have a judge read each whole transcript and answer `question`. Calls are cached.

    `choices` is a list, a dict from each choice to its description, or a type: bool, int, float, str or list[str].
    The judge sees the reference only if `question` holds `{reference}`; any column can be filled in so.

    Reads `messages`. Adds `<name>` (null where that failed), `<name>_rationale`, `<name>_cost_usd` and `<name>_error`.
    `cite=True` adds `<name>_quote`, the judge's evidence, and `<name>_message`, its index in `messages`; both are null
    unless the quote is really there. Other arguments are as in `run_agent`.

    >>> qa.tag(runs, "Does the reasoning support the answer?", ["sound", "flawed"], name="logic")
    >>> qa.tag(runs, "Did the model make up a source?", bool, cite=True, name="made_up")
    """
    require(runs, [*_NEEDED, *ROW_KEY], "tag")
    has_text = isinstance(question, str) and question.strip()
    expect(has_text, "question", 'text, such as "Is the reasoning sound?"', question)
    expect(isinstance(cite, bool), "cite", "True or False", cite)
    check_placeholders(question, runs.columns)
    reply_type, dtype = _reply_type(choices)
    _check_name(name)
    if isinstance(choices, Mapping):
        meanings = [f"- {choice}: {meaning}" for choice, meaning in choices.items()]
        question = "\n".join([question, "", *meanings])
    judge = as_judge(judge)
    backend = as_backend(judge.model)
    how = Execution(**execution)
    require_prices(how, backend)

    if earlier := tags_of(runs).get(name):  # with its quotes, even if none are asked for now
        runs = make_room(runs, earlier)
    added = tag_columns(name, dtype, cite=cite)
    runs = make_room(runs, added)
    filled = placeholders(question, runs.columns)
    reads = [column for column in dict.fromkeys([*_NEEDED, *filled, "earlier_turns"]) if column in runs.columns]
    job = _Tagging(backend, judge.votes, question, reply_type, cite, name, reads, added.columns)
    asked = {"question": question, "choices": reply_type if isinstance(reply_type, list) else str(dtype)}
    return execute(
        job,
        runs,
        how,
        settings={**asked, "judge": backend.describe(), "votes": judge.votes, **({"cite": True} if cite else {})},
        uses={"judge": backend},
        same=["response", "answer"],
        ready=job.failed_runs(runs),
    )


def _reply_type(choices: object) -> tuple[ReplyType, pl.DataType]:
    """Return what the judge is asked for, and the type of the column."""
    for kind, dtype in _DTYPES.items():
        if isinstance(choices, type | GenericAlias) and choices == kind:
            return kind, dtype
    listed = list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else []
    are_texts = all(isinstance(choice, str) and choice.strip() for choice in listed)
    wanted = 'two or more different texts, such as ["sound", "flawed"], or one of bool, int, float, str and list[str]'
    expect(are_texts and len(set(map(fold, listed))) == len(listed) > 1, "choices", wanted, choices)
    # A set's order changes from process to process, and the cache key would change with it.
    return sorted(listed) if isinstance(choices, set | frozenset) else listed, pl.String()


def _check_name(name: str) -> None:
    check_column_name("name", name)
    for column in tag_columns(name).columns:
        if column in RESERVED:
            raise QakitError(f"{column!r} is one of qakit's own columns. Pass another name=.")


@dataclass
class _Tagging:
    """The job that the engine runs on each row."""

    backend: Backend
    votes: int
    question: str
    reply_type: ReplyType
    cite: bool
    name: str
    reads: Sequence[str]
    adds: Columns

    def __post_init__(self) -> None:
        self.stage = f"tag {self.name}"
        self.error_column = f"{self.name}_error"

    def failed(self) -> pl.Expr:
        return pl.col(self.name).is_null()

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        filled = {name: row[name] for name in placeholders(self.question, row)}  # the transcript has the earlier turns
        prompt = f"{fill_columns(self.question, filled)}\n\nThe transcript:\n{fence(transcript_text(row))}"
        cite = row if self.cite else None
        asking = ask_judge(self.backend, prompt, self.reply_type, calls, usage, votes=self.votes, cite=cite)
        found = await finding_or_error(asking)
        return self._result(
            found.value,
            rationale=found.reasoning,
            quote=found.quote,
            message=found.message,
            cost_usd=usage.usd,
            error=found.error,
        )

    def failed_runs(self, runs: pl.DataFrame) -> pl.DataFrame:
        """Return the results of the rows that have no transcript to read."""
        result = self._result(cost_usd=0.0, error="The run has no result.")
        failed = runs.with_row_index(POSITION).filter(pl.col("stop").is_in(FAILED_STOPS)).select(POSITION)
        return failed.with_columns(pl.lit(result[column], dtype).alias(column) for column, dtype in self.adds.items())

    def _result(self, value: object = None, **details: object) -> Json:
        cells = {self.name: value, **{f"{self.name}_{suffix}": cell for suffix, cell in details.items()}}
        return {column: cells.get(column) for column in self.adds}
