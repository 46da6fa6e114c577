"""What a section is made of. A section is a function that yields blocks, and report.html lays them out."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import polars as pl

from qakit.errors import QakitError
from qakit.plots.canvas import pyplot
from qakit.text import shorten
from qakit.views.rendering import row_html
from qakit.views.reporting.tables import Table

SAMPLES = 3  # transcripts of each kind
TOP = 20  # rows of a ranked table
_DPI = 192
_PIXELS_PER_INCH = 110


@dataclass(frozen=True)
class Text:
    """A finding or a warning also stands in the summary, with a link to its section."""

    kind: Literal["note", "heading", "finding", "warning"]
    text: str


@dataclass(frozen=True)
class Figure:
    kind: ClassVar[str] = "figure"
    title: str
    width: int
    png: str  # in base64


@dataclass(frozen=True)
class Transcript:
    kind: ClassVar[str] = "transcript"
    prefix: str
    question: str
    body: str


Block = Text | Figure | Table | Transcript
Blocks = Iterator[Block]


def note(text: str) -> Text:
    return Text("note", text)


def heading(text: str) -> Text:
    return Text("heading", text)


def finding(text: str) -> Text:
    return Text("finding", text)


def warning(text: str) -> Text:
    return Text("warning", text)


def figure(draw: Callable[..., Any], frame: pl.DataFrame, **options: Any) -> Block:
    with pyplot().ioff(), pyplot().style.context("default"):
        try:
            ax = draw(frame, **options)
        except QakitError as error:
            return note(f"Not drawn: {error}")
        image = io.BytesIO()
        try:
            ax.figure.savefig(image, format="png", dpi=_DPI)
        finally:
            pyplot().close(ax.figure)
    width = round(ax.figure.get_figwidth() * _PIXELS_PER_INCH)
    return Figure(ax.get_title("left"), width, base64.b64encode(image.getvalue()).decode())


def transcript(row: dict[str, Any], prefix: str = "") -> Transcript:
    return Transcript(prefix, shorten(row["question"] or row["task_id"], 160), row_html(row))


def with_interval(share: float | None, low: float | None, high: float | None) -> str:
    """Format a share for a sentence: "61.2% (58.0% to 64.3%)", or "between 20.1% and 97.0%" if it has only a range."""
    if share is None:
        return f"between {low:.1%} and {high:.1%}"
    return f"{share:.1%}" if low is None or high is None else f"{share:.1%} ({low:.1%} to {high:.1%})"


def listed(names: Sequence[str], most: int = 4) -> str:
    """Format a list for a sentence: "a, b and c"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
