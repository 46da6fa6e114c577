"""What an environment is made of, and the parts that several share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from qakit.agent.tools import Tool
from qakit.readers.tables.table import Table, read_table
from qakit.text import after_thinking, last_box

Rubric = Mapping[str, tuple[float, pl.Expr]]  # component: (weight, value)

ACCURACY = pl.col("correct").cast(pl.Float64)


def read_free_text(reply: str) -> str | None:
    """Read a reply that called no tool: its last box, or else its text after any thinking."""
    text = after_thinking(reply)
    box = last_box(text)
    return (text if box is None else box).strip() or None


@dataclass(frozen=True)
class Environment:
    name: str
    splits: Sequence[str]  # the first is the default
    load: Callable[..., Table]  # from a split and keyword options to the source's rows
    # Completes a frame that has qakit's names for the source's columns: at least its `prompt`.
    shape: Callable[[pl.DataFrame, Table], pl.DataFrame]
    system: str
    judge_prompt: str
    rubrics: Mapping[str, Rubric]  # the first is the default
    usual_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # beyond those of every environment
    content: Sequence[str] = ()  # columns that make a task what it is, beside its question and reference
    labels: tuple[str, ...] = ()  # if answers are fixed labels, which are graded by exact match
    read_answer: Callable[[str], str | None] = read_free_text
    reply_pattern: str | None = None  # what constrained decoding holds a reply to
    answer_tool: Tool | None = None
    searches: bool = False
    # A single-turn environment has spare turns, in which a model can mend a broken tool call.
    max_turns: int = 3


def starter(name: str) -> Table:
    table = read_table(Path(__file__).parent / "starter" / f"{name}.jsonl")
    return Table(table.frame.with_columns(model_written=True), table.name, table.places, table.cells)
