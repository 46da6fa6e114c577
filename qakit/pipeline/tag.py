"""`tag`: a judge sorts transcripts into the user's own categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.engine.batch import Execution, execute, require_prices
from qakit.engine.calls import Calls, Json, RowUsage
from qakit.engine.retry import RowFailed
from qakit.engine.saved_runs import POSITION
from qakit.errors import QakitError
from qakit.graders.judge import Judge, choose, fence, fill_columns, placeholders
from qakit.models.ask import AnyModel, describe, unpriced
from qakit.schema import FAILED_STOPS, GRADE, REWARD, ROW_KEY, RUN, TASK, Columns, require
from qakit.text import fold

_LONGEST_RESULT = 12_000  # a page and its heading


@dataclass
class _Tagging:
    judge: Judge
    question: str
    choices: Sequence[str]
    name: str
    stage: str
    reads: Sequence[str]
    adds: Columns
    error_column: str

    def failed(self) -> pl.Expr:
        return pl.col(self.name).is_null()

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        prompt = f"{fill_columns(self.question, row)}\n\nThe transcript:\n{fence(_transcript(row))}"
        try:
            choice, rationale = await choose(self.judge, prompt, self.choices, calls, usage)
            error = None if choice else "The votes gave no majority."
        except RowFailed as failure:
            choice, rationale, error = None, None, str(failure)
        return dict(zip(self.adds, (choice, rationale, usage.usd, error), strict=True))


def _transcript(row: Json) -> str:
    if not row["messages"]:
        return f"[user]\n{row['question']}\n\n[assistant]\n{row['response'] or row['answer'] or ''}"
    parts = []
    for message in row["messages"]:
        text = (message["content"] or "")[: _LONGEST_RESULT if message["role"] == "tool" else None]
        called = [f"{call['name']}({call['arguments']})" for call in message["tool_calls"] or ()]
        parts.append("\n".join(filter(None, [f"[{message['role']}]", text, *called])))
    return "\n\n".join(parts)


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
    needed = ["question", "messages", "response", "answer", "stop"]
    require(runs, [*needed, *ROW_KEY], "tag")
    listed = [] if isinstance(choices, str) else list(choices)
    if not all(isinstance(c, str) and c.strip() for c in listed) or not 2 <= len(set(map(fold, listed))) == len(listed):
        raise QakitError('choices must be two or more different texts, such as ["sound", "flawed"].')
    if name in {*TASK, *RUN, *GRADE, *REWARD}:
        raise QakitError(f"{name!r} is one of qakit's own columns. Pass another name=.")
    if isinstance(choices, Mapping):
        question += "\n" + "".join(f"\n- {choice}: {meaning}" for choice, meaning in choices.items())
    judge, how = judge if isinstance(judge, Judge) else Judge(judge), Execution(**execution)
    require_prices(unpriced(judge.model), how)
    error = f"{name}_error"
    adds = {name: pl.String(), f"{name}_rationale": pl.String(), f"{name}_cost_usd": pl.Float64(), error: pl.String()}
    runs = runs.drop(*adds, strict=False)
    reads = list(dict.fromkeys([*needed, *placeholders(question, runs.columns)]))
    failed = runs.with_row_index(POSITION).filter(pl.col("stop").is_in(FAILED_STOPS)).select(POSITION)
    ready = failed.with_columns(
        pl.lit(value, kind).alias(column)
        for (column, kind), value in zip(adds.items(), (None, None, 0.0, "The run has no result."), strict=True)
    )
    return execute(
        _Tagging(judge, question, listed, name, f"tag {name}", reads, adds, error),
        runs,
        how,
        settings={"question": question, "choices": listed, "judge": describe(judge.model), "votes": judge.votes},
        same=["response", "answer"],
        ready=ready,
    )
