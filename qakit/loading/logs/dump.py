"""What a trainer dumps while it trains, whichever trainer wrote it: a file of rollouts for each step.

A dump is far larger than a log, and asks each question many times. So its rollouts are rows of a frame, and only its
distinct questions are Python objects.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from qakit.frames import nested
from qakit.loading.logs.log import Rollout
from qakit.messages import Json
from qakit.schema import RESERVED, RUN, set_aside
from qakit.tables.typed_values import as_text, as_texts

# Every reader gives `step`, `response`, `paid_reward` and ASKED, and may give the others and `run_agent`'s columns.
ASKED = "_asked"  # the row's place in `Dump.questions`
REPLIES = "_replies"  # the messages after the prompt, where they are more than one plain reply
CUT_OFF = "_cut_off"
IN_THINKING = "_in_thinking"  # the chat template opened the reply's thinking
VERDICT = "_verdict"  # as qakit's own reward function graded the row
IS_EVALUATION = "_is_evaluation"

_TAKEN = {*RESERVED, "step", "paid_reward", "advantage", "final_answer", "options"}
_HOLDS_THE_REFERENCE = ("ground_truth", "target", "answer")
# Numbers that name a task or repeat an answer: uid, request_id, index, pred, extracted_answer.
NO_SCORE = re.compile(r"(.*_)?(u?id|index|idx)|pred(iction)?|((extracted|model|final|gold|golden)_)?answer|data_source")


class StepFile(NamedTuple):
    step: int
    path: Path
    run: Path  # the folder of the whole run
    split: str = "train"


@dataclass
class Dump:
    tool: str
    name: str
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    questions: list[Rollout] = field(default_factory=list)  # with the prompt's messages and no reply
    places: list[str] = field(default_factory=list)  # where each question first stands
    components: list[str] = field(default_factory=list)  # each has a column `r_<name>`
    # By the trainer's name for an environment, or None where it has one reward. Empty if it stores no weights.
    weights: dict[str | None, dict[str, float]] = field(default_factory=dict)
    model: str | None = None
    numbers: dict[Hashable, int] = field(default_factory=dict)

    def add_question(self, key: Hashable, question: Rollout, place: str) -> None:
        self.numbers[key] = len(self.questions)
        self.questions.append(question)
        self.places.append(place)


@dataclass(frozen=True)
class DumpReader:
    """One trainer's format. `read` raises `QakitError` for a file that it cannot parse."""

    tool: str
    pattern: str  # of file names, to find them in a folder
    locate: Callable[[Path], StepFile | None]  # from the path alone, since the file may be half written
    recognises: Callable[[Path], bool]
    read: Callable[[StepFile, str | None, Dump], pl.DataFrame]  # adds the file's new questions to the dump
    finish: Callable[[Dump], None]  # settles the components and weights, once `rows` has every step


def references_in(value: Any) -> list[str]:
    """Read a reference that may be any JSON. Only a list of texts is a choice of answers; [1, 2] is one answer."""
    if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in _HOLDS_THE_REFERENCE:
        return references_in(next(iter(value.values())))
    if isinstance(value, list) and len(value) > 1 and not all(isinstance(item, str) for item in value):
        return as_texts(as_text(value))
    return as_texts(value)


def reply_columns(replies: Sequence[list[Json]]) -> list[pl.Series]:
    """Give `response` and REPLIES for the messages that follow each prompt."""
    texts = [messages[0]["content"] if _is_plain(messages) else None for messages in replies]
    transcripts = (None if _is_plain(messages) else messages for messages in replies)
    return [pl.Series("response", texts, pl.String), nested(REPLIES, transcripts, RUN["messages"])]


def _is_plain(messages: list[Json]) -> bool:
    return len(messages) == 1 and messages[0]["role"] == "assistant" and not messages[0]["tool_calls"]


def own_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Keep a trainer's other columns, as `source_<name>` where qakit needs the name."""
    return set_aside(frame, _TAKEN)
