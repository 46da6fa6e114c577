"""What a section is made of. A section is a function that yields blocks, and report.html lays them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Literal

from qakit.text import shorten
from qakit.views.rendering import percent, row_html
from qakit.views.reporting.figures import Figure
from qakit.views.reporting.tables import Table

SAMPLES = 2  # transcripts of each kind
TOP = 20  # rows of a ranked table
_GLIMPSE = 120  # characters


@dataclass(frozen=True)
class Text:
    """A finding also stands in the summary, with a link to its section."""

    kind: Literal["note", "heading", "sentence", "finding"]
    text: str
    figures: tuple[tuple[str, str], ...] = ()  # names and their values, which the summary lists under the text


class Need(IntEnum):
    """What a next step is for, the most urgent first."""

    REWARD = 1
    VERDICTS = 2
    ROOM = 3
    LABELS = 4
    CAUSES = 5
    REST = 6  # a few undecided rows


@dataclass(frozen=True)
class Advice:
    """A next step. The most urgent close the summary."""

    kind: ClassVar[str] = "advice"
    need: Need
    text: str


@dataclass(frozen=True)
class Transcript:
    kind: ClassVar[str] = "transcript"
    prefix: str
    question: str
    ending: str
    body: str


Block = Text | Advice | Figure | Table | Transcript
Blocks = Iterator[Block | None]


def note(text: str) -> Text:
    return Text("note", text)


def heading(text: str) -> Text:
    return Text("heading", text)


def sentence(text: str) -> Text:
    return Text("sentence", text)


def finding(text: str) -> Text:
    return Text("finding", text)


def transcript(row: dict[str, Any], prefix: str = "") -> Transcript:
    reply = " ".join((row.get("response") or row["answer"] or "").split())
    ending = reply if len(reply) <= _GLIMPSE else f"…{reply[-_GLIMPSE:].split(' ', 1)[-1]}"
    return Transcript(prefix, shorten(row["question"] or row["task_id"], 160), ending, row_html(row))


def with_interval(share: float | None, low: float | None, high: float | None) -> str:
    """Format a share for a sentence: "61.2% (58.0% to 64.3%)", or "between 20.1% and 97.0%" if it has only a range."""
    if share is None:
        return f"between {percent(low, 1)} and {percent(high, 1)}"
    interval = "" if low is None or high is None else f" ({percent(low, 1)} to {percent(high, 1)})"
    return f"{percent(share, 1)}{interval}"


def listed(names: Sequence[str], most: int = 4) -> str:
    """Format a list for a sentence: "a, b and c", or "a, b, c and 2 more"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
