"""A plot as images for the page: as it was drawn, and laid out again for a phone."""

from __future__ import annotations

import base64
import io
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from qakit.errors import QakitError, warn
from qakit.plots.canvas import TEXT, pyplot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DPI = 192
_PIXELS_PER_INCH = 110
_NARROW = 3.5  # inches, so that 8.5 pt is 12 px on a screen of 390 px
_LETTERS = 50  # on one line of that width
_SMALLEST = 7.5  # points
_MOST_COLUMNS = 6  # of a grid
_TITLE: dict[str, Any] = TEXT | {"fontsize": 10, "fontweight": "bold"}
_LINE = 0.15  # inches


@dataclass(frozen=True)
class Figure:
    kind: ClassVar[str] = "figure"
    title: str
    width: int
    png: str  # in base64
    narrow_png: str | None  # a large grid has none, and scrolls


def figure(draw: Callable[..., Axes], frame: pl.DataFrame, **options: Any) -> Figure | None:
    """Return a plot's images, or None if it has nothing to draw."""
    with pyplot().ioff(), pyplot().style.context("default"):
        try:
            ax: Any = draw(frame, **options)
        except QakitError as error:
            warn(f"Not drawn: {error}")  # the section shows it as a note
            return None
        try:
            if not ax.axison:
                return None
            for remark in _remarks(ax):  # the summary says what to do about it, once
                remark.set_text(remark.get_text().splitlines()[0])
                ax.set_title(ax.get_title("left"), loc="left", pad=18, **_TITLE)
            title, width = ax.get_title("left"), round(ax.figure.get_figwidth() * _PIXELS_PER_INCH)
            return Figure(title, width, _png(ax), _png(ax) if _make_narrow(ax) else None)
        finally:
            pyplot().close(ax.figure)


def _remarks(ax: Any) -> list[Any]:
    """Return what `explain_ranges` wrote under the title."""
    return [text for text in ax.texts if getattr(text, "xycoords", None) == "axes fraction"]


def _png(ax: Any) -> str:
    from PIL import Image

    drawn, saved = io.BytesIO(), io.BytesIO()
    ax.figure.savefig(drawn, format="tiff", dpi=_DPI)
    # A plot has few colours, and a palette makes its file a third of the size.
    Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(saved, "png")
    return base64.b64encode(saved.getvalue()).decode()


def _wrapped(text: str, width: int = _LETTERS) -> str:
    return "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in text.splitlines())


def _make_narrow(ax: Any) -> bool:
    """Lay the figure out for a phone with its text at full size, and return whether that was possible."""
    from matplotlib.collections import QuadMesh

    is_grid = any(isinstance(marks, QuadMesh) for marks in ax.collections)
    if is_grid and len(ax.get_xticks()) > _MOST_COLUMNS:
        return False
    height = ax.get_position().height * ax.figure.get_figheight()
    height = _names_above_marks(ax, height, is_grid) if ax.yaxis_inverted() else min(height, 2.4)
    if is_grid:
        height += _narrow_heads(ax)
    for text in ax.texts:
        text.set_fontsize(max(text.get_fontsize(), _SMALLEST))
    if isinstance(ax.xaxis.get_major_locator(), pyplot().MaxNLocator):
        ax.locator_params(axis="x", nbins=5)

    pad = 9.0
    for remark in _remarks(ax):
        remark.set_text(_wrapped(remark.get_text()))
        pad += 9.5 * len(remark.get_text().splitlines())
    ax.set_title(_wrapped(ax.get_title("left").replace("\n", " "), 32), loc="left", pad=pad, **_TITLE)
    ax.xaxis.label.set_text(_wrapped(ax.get_xlabel(), 46))
    height += _LINE * len(f"{ax.get_title('left')}\n{ax.get_xlabel()}".splitlines()) + pad / 72 + 0.45
    if legend := ax.get_legend():
        names = [text.get_text() for text in legend.get_texts()]
        columns = max(1, _LETTERS // (max(map(len, names)) + 6))
        made = ax.figure.legend(
            legend.legend_handles, names, loc="outside lower center", ncols=columns, frameon=False, fontsize=8
        )
        pyplot().setp(made.get_texts(), parse_math=False, usetex=False)
        legend.remove()
        height += 0.17 * len("\n".join(names).splitlines()) / columns + 0.2
    ax.figure.set_size_inches(_NARROW, height)
    return True


def _narrow_heads(ax: Any) -> float:
    """Wrap a grid's column heads, or turn them if a word would not fit. Return their height in inches."""
    heads = [head.get_text().replace("\n", " ") for head in ax.get_xticklabels()]
    room = (_LETTERS - 4) // len(heads)
    fits = all(len(word) <= room for head in heads for word in head.split())
    lines = [textwrap.wrap(head, room if fits else 18, break_long_words=False) for head in heads]
    look = {"rotation": 0 if fits else 90, "ha": "center", "rotation_mode": "default", "fontsize": 8}
    ax.set_xticks(ax.get_xticks(), ["\n".join(each) for each in lines], **(TEXT | look))
    return _LINE * max(map(len, lines)) if fits else 1.2


def _names_above_marks(ax: Any, height: float, is_grid: bool) -> float:
    """Move each line's name and note from beside its marks to above them, and return the new height in inches."""
    import numpy as np

    names = [name.get_text() for name in ax.get_yticklabels()]
    notes = [""] * len(names)
    for note in list(ax.texts):
        if getattr(note, "xy", (0,))[0] == 1:
            notes[round(note.xy[1])] = note.get_text().replace("\n", "; ")
            note.remove()
    labels = [_wrapped(f"{name}  ({note})" if note else name) for name, note in zip(names, notes, strict=True)]
    band = max(0.16, height / len(names) - 0.12)
    # The scale opens a gap above each line's marks, as high as its label.
    sizes = [size for label in labels for size in (_LINE * len(label.splitlines()) + 0.06, band)]
    places = [-0.5, *(line + edge for line in range(len(names)) for edge in (-0.49, 0.5))]
    inches = np.cumsum([0, *sizes])
    ax.set_yscale(
        "function", functions=(lambda y: np.interp(y, places, inches), lambda y: np.interp(y, inches, places))
    )
    ax.set_yticks([])
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for line, label in enumerate(labels):
        if is_grid:
            ax.axhspan(line - 0.5, line - 0.49, color="white", linewidth=0, zorder=2)
        where = {"transform": ax.get_yaxis_transform(), "va": "bottom", "bbox": backing, "in_layout": False}
        ax.text(0, line - 0.4905, label, **where, **(TEXT | {"fontsize": 8}))
    return float(inches[-1])
