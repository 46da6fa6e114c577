"""Another tool's log, whichever tool wrote it, and its columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from qakit.frames import nested
from qakit.messages import Json
from qakit.schema import RESERVED, RUN, set_aside
from qakit.tables.typed_values import as_text, as_texts, to_series

DOMAIN_KEYS = ("domain", "category", "subject")
_TASK_COLUMNS = pl.Schema(
    {
        "source_id": pl.String(),
        "question": pl.String(),
        "domain": pl.String(),
        "cluster": pl.String(),
        "split": pl.String(),
    }
)


@dataclass
class Rollout:
    """One episode, as the tool recorded it."""

    messages: list[Json]
    references: list[str]
    scores: dict[str, float | None]
    info: Json = field(default_factory=dict)  # the task's metadata, where qakit's adapters also note their columns
    source_id: str | None = None
    reward: float | None = None
    weights: dict[str, float] | None = None  # None if the format does not store them
    answer: str | None = None  # only where the tool's reading of the reply is better than qakit's
    options: list[str] | None = None  # with these, `references` and `answer` are letters
    shots: int = 0  # how many of the first messages come before the question, as worked examples
    run: str | None = None  # only where a log holds several
    model: str | None = None  # the same
    task: str | None = None  # the tool's name for its environment, where a log may mix several
    config: str | None = None
    error: str | None = None
    truncated: bool = False
    refused: bool = False
    opens_thinking: bool = False  # the chat template wrote the reply's opening tag
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None

    @property
    def prompt(self) -> str | None:
        asked = self.messages[self.shots :]
        return next((message["content"] for message in asked if message["role"] == "user"), None)


@dataclass
class Log:
    tool: str
    task: str  # the tool's name for what was run
    model: str | None
    rollouts: list[Rollout]
    headline: str | None = None  # the score by which the tool reports its result
    replies_only: bool = False  # it has neither tasks nor scores

    def by_environment(self) -> list[tuple["Log", list[int]]]:
        """Give a log for each of the tool's environments, with the places that its rollouts have in this one."""
        places: dict[str, list[int]] = {}
        for place, rollout in enumerate(self.rollouts):
            places.setdefault(rollout.task or self.task, []).append(place)
        return [
            (replace(self, task=task, rollouts=[self.rollouts[place] for place in own]), own)
            for task, own in places.items()
        ]

    def task_frame(self) -> pl.DataFrame:
        """Give each rollout's task, with `reference` as a list of all accepted answers, then its metadata."""
        tasks = pl.DataFrame([_task(rollout) for rollout in self.rollouts], _TASK_COLUMNS)
        references = [as_texts(each.references) + as_texts(each.info.get("aliases")) for each in self.rollouts]
        tasks = tasks.with_columns(nested("reference", references, pl.List(pl.String)))
        records = [_metadata(rollout.info) for rollout in self.rollouts]
        names = dict.fromkeys(name for record in records for name in record)
        metadata = pl.DataFrame([to_series(name, [record.get(name) for record in records]) for name in names])
        return tasks.with_columns(set_aside(metadata, RESERVED))

    def run_frame(self) -> pl.DataFrame:
        """Give those of `run_agent`'s columns that need no environment."""
        recorded = [
            pl.Series(name, [getattr(rollout, name) for rollout in self.rollouts], RUN[name])
            for name in ("run", "model", "config", "error", "input_tokens", "output_tokens", "cost_usd", "seconds")
        ]
        messages = nested("messages", [rollout.messages for rollout in self.rollouts], RUN["messages"])
        model = pl.col("model").fill_null(pl.lit(self.model or None, pl.String))
        return pl.DataFrame([*recorded, messages]).with_columns(model)


@dataclass(frozen=True)
class LogReader:
    """One format of log. `read` may let a KeyError or a TypeError through, which is reported as an unknown version."""

    patterns: Sequence[str]  # of file names, to find its logs in a folder
    recognises: Callable[[Path], bool]  # from the file's start
    read: Callable[[Path, str | None], Log | None]  # from a path and `encoding`; None if it is a user's table after all


def _task(rollout: Rollout) -> dict[str, str | None]:
    info = rollout.info
    question = info.get("question")
    if isinstance(question, dict):
        question = question.get("text")
    if not question or isinstance(question, list):
        question = rollout.prompt
    return {
        "source_id": as_text(info.get("source_id") or rollout.source_id),
        "question": as_text(question),
        "domain": as_text(next((info[key] for key in DOMAIN_KEYS if info.get(key)), None)),
        "cluster": as_text(info.get("cluster")),
        "split": as_text(info.get("split")),
    }


def _metadata(info: Json) -> dict[str, Any]:
    """Give the task's own columns, which qakit's adapters keep under `columns`, and the rest as `info_<name>`."""
    record = dict(info["columns"]) if isinstance(info.get("columns"), dict) else {}
    for key, value in info.items():
        if key not in RESERVED and key not in DOMAIN_KEYS and key != "columns":
            record[f"info_{key}"] = value
    return record
