"""The one model of what another tool recorded: a `Reader` yields each `Rollout` of a `Question` into a `Log`."""

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from qakit.messages import Json, read_messages

DOMAIN_KEYS = ("domain", "category", "subject")
_MOST_SAMPLES = 10_000


@dataclass(eq=False)
class Question:
    """A task as the tool recorded it. Rollouts may share one, and then it is read only once."""

    messages: list[Json]  # all that comes before the model's first reply
    references: list[str] = field(default_factory=list)
    info: Json = field(default_factory=dict)  # the task's metadata, where qakit's adapters also note their columns
    source_id: str | None = None
    number: str | None = None  # its place in the data set, which only tells equal wording apart
    options: list[str] | None = None  # with these, `references` and the rollout's `answer` are letters
    environment: str | None = None  # the tool's name for it, where a log may mix several
    opens_thinking: bool = False  # the chat template wrote the reply's opening tag
    place: str | None = None  # where it first stands, for error messages; by default, the rollout's number
    is_unknown: bool = False  # the run stopped before the tool saved it

    @property
    def prompt(self) -> str | None:
        """The last user message."""
        return next((message["content"] for message in reversed(self.messages) if message["role"] == "user"), None)

    @property
    def earlier(self) -> list[Json]:
        """The turns before `prompt`, such as worked examples. The system message is none."""
        turns = [message for message in self.messages if message["role"] != "system"]
        return turns[: max((at for at, message in enumerate(turns) if message["role"] == "user"), default=0)]


@dataclass(slots=True)
class Rollout:
    """One episode, as the tool recorded it."""

    question: Question
    replies: str | list[Json]  # one reply's text, or all the messages after the prompt
    scores: dict[str, float | None] = field(default_factory=dict)
    reward: float | None = None
    weights: dict[str, float] | None = None  # None if the format does not store them
    correct: bool | None = None  # only where the tool stores a verdict apart from its scores
    answer: str | None = None  # only where the tool's reading of the reply is better than qakit's
    stop: str | None = None  # only what the text does not show, such as "max_tokens" or "refused"
    error: str | None = None
    run: str | None = None  # only where a log holds several
    model: str | None = None  # the same
    config: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None
    step: int | None = None  # only in a stream; otherwise it is the file's
    is_evaluation: bool | None = None  # the same
    extras: Json = field(default_factory=dict)  # any other plain values, which become columns


def unfinished(name: str, count: int, question: Question | None = None) -> list[Rollout]:
    """Return the rollouts of a task that a stopped run lacks. Those are its slow ones, so no score may ignore them."""
    unknown = Question(read_messages(f"(Sample {name} did not finish.)"), source_id=name, is_unknown=True)
    return [Rollout(question or unknown, [], stop="skipped")] * min(count, _MOST_SAMPLES)


class StepFile(NamedTuple):
    """One of the files in which a trainer dumps its rollouts."""

    step: int  # in a stream, the number of the chunk
    path: Path
    run: Path  # the folder of the whole run
    split: str = "train"


@dataclass(frozen=True)
class Reader:
    """One format. `read` may let a KeyError or a TypeError through, which is reported as an unknown version."""

    tool: str
    recognises: Callable[[Path], bool]  # from the file's start
    # Takes a path, `encoding` and the log, whose `task`, `model`, `time` and `headline` it may set. It may be a
    # generator. It returns None if the file is a user's table after all.
    read: Callable[[Path, str | None, "Log"], Iterable[Rollout] | None]
    # For a trainer, which writes a file for each step. It goes by the path alone, since the file may be half written.
    locate: Callable[[Path], StepFile | None] | None = None
    beside: Sequence[str] = ()  # globs, from a log's folder, of the tool's other files
    finish: Callable[["Log"], None] | None = None  # settles what needs all of `Log.rows`
    is_stream: bool = False  # its files are chunks, in which each rollout has its own step
    has_file_per_task: bool = False  # so a model's logs of different tasks are one run, even if they share questions
    replies_only: bool = False  # the format has neither questions nor scores
    has_rubric: bool = True  # without one, only a score's name shows that it is a verdict


@dataclass
class Log:
    """A log, or all the steps of a trainer's dump. Only its questions stay Python objects, since a dump is large."""

    reader: Reader
    source: str  # the name of the file, or of the trainer's folder
    task: str = ""  # the tool's name for what was run
    model: str | None = None
    time: str | None = None  # when the tool says that it ran, in ISO 8601
    folder: Path | None = None  # of a trainer's whole run
    headline: Sequence[str] = ()  # the scores by which the tool reports its result
    steps: Container[int] | None = None  # those that the user asked for
    seen: dict[Hashable, Question] = field(default_factory=dict)  # for a reader to share questions across files

    # The rest is filled in by `collect`. Scores and weights are listed by `Question.environment`.
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    questions: dict[Question, int] = field(default_factory=dict)  # each with its number
    score_names: dict[str | None, dict[str, None]] = field(default_factory=dict)  # an ordered set
    weights: dict[str | None, dict[str, float]] = field(default_factory=dict)

    @property
    def is_training(self) -> bool:
        return self.reader.locate is not None
