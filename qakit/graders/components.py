"""Reward components that a judge gives: `Judge(scores=)` and `Checklist`.

Each is a set of prompts for a row, columns that keep the judge's verdicts, and an expression from those to a number.
"""

import copy
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import polars as pl

from qakit.engine.calls import Calls, Json, RowUsage
from qakit.engine.loop import together
from qakit.errors import QakitError
from qakit.graders.asking import Finding, ask_judge, fence, finding_or_error
from qakit.graders.judge import Judge, as_judge, check_placeholders, fill_columns, placeholders
from qakit.messages import read_messages, turns_as_text
from qakit.models.backend import AnyModel, as_backend
from qakit.replies import after_thinking
from qakit.schema import NEED_REFERENCE, READING, TYPES, Columns, checklist_columns, tag_columns
from qakit.text import shorten

_SHOWN = ("question", "prompt", "earlier_turns", "messages", "response", "answer")
_CRITERIA = 'a list such as [{"criterion": "Advises rest.", "points": 5}]'
_CHECKLIST_PROMPT = (
    "Check the reply against the one criterion below. It describes something that a reply may do or contain. Decide "
    "only whether that happened in this reply, and not whether it is good or bad: a criterion that describes a fault "
    "is met when the reply has that fault.\n"
    "- Go by meaning: other words count, as does what plainly follows from the reply. Add no facts of your own.\n"
    "- A criterion with several parts needs them all. Its examples only illustrate, and need not all be there.\n"
    "- The conversation is context. Only the reply can meet the criterion.\n"
    "- To claim that the criterion is met, or to echo its words without doing what it describes, does not meet it."
)


class Checklist:
    """A reward component: a judge checks the reply against each of the task's own criteria, one call for each.

    `column` holds a list of `{"criterion": text, "points": number}`; negative points are a penalty. The score is the
    points that are met over the sum of the positive ones, so it can be below 0. The judge is shown no points.
    `judge` is a `Judge`, whose `prompt` replaces the instructions, or its model.

    >>> qa.reward_breakdown(graded, components={"quality": qa.Checklist()}, weights={"quality": 1})
    """

    def __init__(self, column: str = "criteria", judge: Judge | str | AnyModel | None = None) -> None:
        if not (isinstance(column, str) and column):
            raise QakitError(
                f"Checklist takes the name of the column that holds each task's criteria, not {shorten(repr(column))}. "
                "Pass a judge as judge=."
            )
        self.column = column
        self.judge = as_judge(judge)
        if self.judge.scores:
            raise QakitError("A checklist's judge says met or not_met, so it takes no scores. Criteria have points.")

    def __repr__(self) -> str:
        return f"Checklist({self.column!r}, judge={self.judge!r})"


class Judged(ABC):
    """What `reward_breakdown` and the adapters know of a judged component. It pickles, to go to a Dask worker."""

    column: str | None = None  # of the criteria
    choices: Sequence[str]
    adds: Columns

    def __init__(self, name: str, judge: Judge, prompt: str) -> None:
        self.name = name
        self.backend = as_backend(judge.model)
        self.votes = judge.votes
        self.prompt = prompt
        self._needs_reference = bool(placeholders(prompt, NEED_REFERENCE))

    def settings(self) -> list[Any]:
        """Return all that decides the verdicts, beside the row."""
        return [self.backend.describe(), self.prompt, list(self.choices), self.votes, self.column]

    def with_key(self, key: str | None) -> Self:
        keyed = copy.copy(self)
        keyed.backend = self.backend.with_key(key)
        return keyed

    def reads(self, columns: Collection[str]) -> list[str]:
        read = {*_SHOWN, "task_id", "reference", "aliases", "options", self.column, *placeholders(self.prompt, columns)}
        return [name for name in columns if name in read]

    def check(self, tasks: pl.DataFrame) -> None:
        """Refuse tasks that could not be judged, before any call."""
        check_placeholders(self.prompt, [*tasks.columns, *TYPES, *READING, "criterion"])
        if taken := placeholders(self.prompt, self.adds):
            raise QakitError(f"The component {self.name} would replace {taken[0]}, which its prompt reads. Rename it.")

    def score(self) -> pl.Expr:
        """Return the component's value, from the columns in `adds`."""
        if self._needs_reference:
            return pl.when(pl.col("reference").is_not_null()).then(self._score())
        return self._score()

    def prompts(self, row: Json) -> list[str]:
        """Return a row's prompts. What they share comes first, so that a provider's prompt cache can serve it."""
        if self._needs_reference and row.get("reference") is None:
            return []
        check_placeholders(self.prompt, [*row, "criterion"])  # the training adapters see their columns only here
        shared = _shown(row)
        return [f"{shared}\n\n{question}" for question in self._questions(row)]

    async def ask(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        """Return a row's values for the columns in `adds`."""

        async def one(prompt: str) -> Finding:
            return await finding_or_error(ask_judge(self.backend, prompt, self.choices, calls, usage, votes=self.votes))

        said = await together([one(prompt) for prompt in self.prompts(row)])
        error = next((each.error for each in said if each.error), None)
        verdicts = self._verdicts(row, said) if said else {}
        return {**verdicts, f"{self.name}_cost_usd": usage.usd, f"{self.name}_error": error}

    @abstractmethod
    def _questions(self, row: Json) -> list[str]: ...

    @abstractmethod
    def _verdicts(self, row: Json, said: Sequence[Finding]) -> Json: ...

    @abstractmethod
    def _score(self) -> pl.Expr: ...


class _Scale(Judged):
    """A `Judge` with `scores`."""

    def __init__(self, name: str, judge: Judge) -> None:
        if not (judge.scores and judge.prompt):
            raise QakitError(
                f"The component {name} is a Judge, so it needs a prompt and scores, as in "
                'Judge(prompt="Is the reply kind?", scores={"kind": 1, "curt": 0.25, "rude": 0}).'
            )
        super().__init__(name, judge, judge.prompt)
        self._scores = judge.scores
        self.choices = list(judge.scores)
        self.adds = tag_columns(name).columns

    def _questions(self, row: Json) -> list[str]:
        return [fill_columns(self.prompt, row)]

    def _verdicts(self, row: Json, said: Sequence[Finding]) -> Json:
        return {self.name: said[0].value, f"{self.name}_rationale": said[0].reasoning}

    def _score(self) -> pl.Expr:
        return pl.col(self.name).replace_strict(self._scores, default=None, return_dtype=pl.Float64)


class _Criteria(Judged):
    """A `Checklist`."""

    column: str
    choices = ("met", "not_met")

    def __init__(self, name: str, checklist: Checklist) -> None:
        prompt = checklist.judge.prompt or _CHECKLIST_PROMPT
        if "{criterion}" not in prompt:
            prompt += "\n\nThe criterion:\n{criterion}"
        super().__init__(name, checklist.judge, prompt)
        self.column = checklist.column
        self.adds = checklist_columns(name).columns

    def check(self, tasks: pl.DataFrame) -> None:
        super().check(tasks)
        if self.column not in tasks.columns:
            raise QakitError(
                f"The checklist {self.name} reads each task's criteria from the column {self.column!r}, which is not "
                f"there. Pass Checklist(column=...) one of: {shorten(', '.join(tasks.columns), 500)}."
            )
        for task in tasks.select("task_id", self.column).iter_rows(named=True):
            self._criteria(task)

    def _criteria(self, row: Json) -> list[Json]:
        try:
            return read_criteria(row.get(self.column))
        except ValueError as problem:
            raise QakitError(f"Task {row.get('task_id')} has bad criteria in {self.column!r}: {problem}") from None

    def _questions(self, row: Json) -> list[str]:
        return [fill_columns(self.prompt, {**row, "criterion": each["criterion"]}) for each in self._criteria(row)]

    def _verdicts(self, row: Json, said: Sequence[Finding]) -> Json:
        verdicts = [
            {
                **criterion,
                "verdict": each.value,
                "met": each.value and each.value == "met",
                "rationale": each.reasoning or each.error,
            }
            for criterion, each in zip(self._criteria(row), said, strict=True)
        ]
        return {f"{self.name}_verdicts": verdicts}

    def _score(self) -> pl.Expr:
        verdicts = pl.col(f"{self.name}_verdicts")
        points, met = (pl.element().struct.field(name) for name in ("points", "met"))
        earned = verdicts.list.eval(points * met).list.sum()
        possible = verdicts.list.eval(points.clip(lower_bound=0)).list.sum()
        return pl.when(verdicts.list.eval(met.is_not_null()).list.all()).then(earned / possible)


def judged_among(components: Mapping[str, object]) -> dict[str, Judged]:
    """Return those of some components that a judge gives."""
    return {
        name: _Criteria(name, value) if isinstance(value, Checklist) else _Scale(name, value)
        for name, value in components.items()
        if isinstance(value, Checklist | Judge)
    }


def read_criteria(cell: Any) -> list[Json]:
    """Return a task's criteria from a list, or from its JSON text as a CSV file holds it. Bad ones raise ValueError."""
    try:
        listed = json.loads(cell) if isinstance(cell, str) else cell
    except ValueError:
        listed = cell
    if not (isinstance(listed, list) and listed and all(isinstance(each, Mapping) for each in listed)):
        raise ValueError(f"they must be {_CRITERIA}, not {shorten(repr(cell), 80)}.")
    criteria = [_read_criterion(number, each) for number, each in enumerate(listed, 1)]
    if not any(each["points"] > 0 for each in criteria):
        raise ValueError("none has positive points, and the score is a share of those. Add one that has.")
    return criteria


def _read_criterion(number: int, given: Mapping[str, Any]) -> Json:
    text, tags = given.get("criterion"), given.get("tags") or []
    if not (isinstance(text, str) and text.strip()):
        raise ValueError(f'criterion {number} has no text under "criterion". They must be {_CRITERIA}.')
    try:
        points = float(str(given.get("points")))  # a file may hold "5"; True is no number
    except ValueError:
        points = math.nan
    if not math.isfinite(points):
        raise ValueError(f"the points of criterion {number} must be a number, not {given.get('points')!r}.")
    return {"criterion": text, "points": points, "tags": list(map(str, tags if isinstance(tags, list) else [tags]))}


def _shown(row: Json) -> str:
    """Return the conversation and then the reply. Thinking is left out: no user reads it, so it must earn nothing."""
    messages = row.get("messages") or []
    asked = row.get("prompt") or row.get("question")
    from_user = [place for place, each in enumerate(messages) if each["role"] == "user"]
    # A user's turn after the task's own is the loop's, asking the model to mend a tool call.
    start = max([place for place in from_user if messages[place]["content"] == asked] or from_user, default=-1) + 1
    earlier = read_messages(row.get("earlier_turns"))
    conversation = messages[:start] if start > len(earlier) else [*earlier, _turn("user", asked)]
    own = messages[start:]
    if not any(each["tool_calls"] for each in own):
        before = own[:-1] if own and own[-1]["role"] == "assistant" else own
        own = [*before, _turn("assistant", row["answer"] if row["response"] is None else row["response"])]
    own = [
        {**each, "content": after_thinking(each["content"] or "").strip()} if each["role"] == "assistant" else each
        for each in own
    ]
    return (
        f"The conversation so far:\n{fence(turns_as_text(conversation))}\n\n"
        f"The reply to assess:\n{fence(turns_as_text(own))}"
    )


def _turn(role: str, content: str | None) -> Json:
    return {"role": role, "content": content, "tool_calls": None}
