"""What the built-in environments have beyond a user's own: published tasks, and starter tasks that need no download."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from qakit.agent.ending import AnswerFormat
from qakit.agent.tools import Tool
from qakit.envs.definition import Environment
from qakit.envs.registry import environment
from qakit.errors import QakitError
from qakit.tables.table import Table, read_table

STARTER = "starter"


class BuiltIn(Environment):
    built_in = True
    content: Sequence[str] = ()
    answer_tool: Tool | None = None  # a call to it ends the episode
    reply_pattern: str | None = None  # what constrained decoding holds a reply to

    def _answer_format(self, read_answer: Callable[[str], Any] | None) -> AnswerFormat:
        return AnswerFormat(super()._answer_format(read_answer).read, self.answer_tool, self.reply_pattern)

    def __reduce__(self) -> tuple[Any, ...]:
        return environment, (self.name,)

    def check(self, tasks: pl.DataFrame) -> None:
        """A built-in definition reads only the columns that every run has."""

    def training_splits(self, split: str | None, train_split: str | None) -> tuple[str | None, str | None]:
        train_split = train_split or (STARTER if split == STARTER else "train")
        if train_split not in self.splits:
            raise QakitError(f"{self.name} has no split {train_split!r}. Choose from: {', '.join(self.splits)}.")
        return split or self.splits[0], train_split


def starter_tasks(folder: Path) -> Table:
    table = read_table(folder / "starter.jsonl")
    return Table(table.frame.with_columns(model_written=True), table.name, table.places, table.cells)
