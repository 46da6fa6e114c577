"""The one style, and the marks that figures share. Everything is set on the axes, never in rcParams."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from qakit.errors import QakitError
from qakit.plots.captions import p_note, wrap
from qakit.plots.inputs import Points
from qakit.scores.undecided import ASK_A_JUDGE, how_to_decide

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, then some of Paul Tol's: both sets were made to survive colour blindness.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
INDIGO, WINE, OLIVE, GREY, PALE = "#332288", "#882255", "#999933", "#777777", "#c8c8c8"
COLOURS = (BLUE, ORANGE, GREEN, RED, PINK, SKY, INDIGO, WINE, OLIVE, GREY)
_MARKERS = "osD^vPX"  # seven against ten colours, so that no pair comes back before the seventieth
_HATCHES = (None, "////", "....", "xxxx")
# Without this matplotlib reads whatever lies between two dollar signs as mathematics.
TEXT: dict[str, Any] = {"fontsize": 8.5, "parse_math": False, "usetex": False}
GRID: dict[str, Any] = {"color": GREY, "alpha": 0.2, "linewidth": 0.6}
_MOST_ROWS = 300
Widths = Mapping[str, Sequence[float | None]]  # each series' piece of every bar


def pyplot() -> Any:
    import matplotlib.pyplot

    return matplotlib.pyplot


def styled_axes(ax: Axes | None, title: str, height: float, width: float = 7.0) -> Axes:
    """Style the user's axes, or those of a new figure with `height` inches for the marks."""
    if ax is None:
        ax = pyplot().subplots(figsize=(width, max(height, 0.5) + 1.0), layout="constrained")[1]
    elif not isinstance(ax, pyplot().Axes):
        raise QakitError(f'ax takes one matplotlib Axes, not a {type(ax).__name__}. To group rows, pass by="...".')
    _set_title(ax, wrap(title, 50), pad=9)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(GREY)
    ax.tick_params(labelsize=TEXT["fontsize"], color=GREY)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.grid(False)
    ax.set_axisbelow(True)
    return ax


def _set_title(ax: Axes, title: str, pad: float) -> None:
    look: dict[str, Any] = TEXT | {"fontsize": 10, "fontweight": "bold"}
    ax.set_title(title, loc="left", pad=pad, **look)


def blank(ax: Axes | None, title: str, reason: str = "No rows") -> Axes:
    ax = styled_axes(ax, title, 0.5)
    ax.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=ax.transAxes, **TEXT)
    ax.set_axis_off()
    return ax


def explain_ranges(ax: Axes, table: pl.DataFrame, column: str, source: pl.DataFrame) -> Axes:
    """Say under the title why `column` has only a range, if it has. `source` is what the figure was given."""
    if (table[column].is_null() & table["low"].is_not_null()).any():
        fix = how_to_decide(source) or f"To decide the rest, finish the run and {ASK_A_JUDGE}."
        lines = ["A range alone: over a tenth of the rows are undecided.", *textwrap.wrap(fix, 72)]
        where: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "fontsize": 7.5}
        ax.annotate("\n".join(lines), (0, 1), (0, 5), va="bottom", alpha=0.7, **(TEXT | where))
        _set_title(ax, ax.get_title("left"), pad=9 + 9.5 * len(lines))
    return ax


def check_size(count: int) -> None:
    if count > _MOST_ROWS:
        raise QakitError(
            f"A figure cannot show {count:,} groups legibly (at most {_MOST_ROWS}). "
            "Filter the frame, or group by a column with fewer values."
        )


def row_axes(
    ax: Axes | None, title: str, names: Sequence[str], notes: Sequence[str], series: Sequence[str] = (), dodge: int = 1
) -> Axes:
    """Start a figure with one line for each name, top down, a note at its right, and room for a legend of `series`."""
    check_size(max(len(names), len(series)))
    line_height = max(0.31, 0.1 * dodge + 0.12)  # inches; `dodge` series stand side by side on each line
    ax = styled_axes(ax, title, min(len(names) * line_height, 100) + legend_height(series))
    ax.set_yticks(range(len(names)), [wrap(name) for name in names], **TEXT)
    ax.set_ylim(len(names) - 0.5, -0.5)
    for place, note in enumerate(notes):
        where: dict[str, Any] = {
            "xy": (1, place),
            "xycoords": ax.get_yaxis_transform(),
            "xytext": (8, 0),
            "fontsize": 7.5,
        }
        ax.annotate(note, textcoords="offset points", va="center", alpha=0.7, **(TEXT | where))
    ax.grid(True, axis="x", **GRID)
    return ax


def percent_axis(ax: Axes, label: str) -> None:
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(lambda value, _: f"{value:.0%}")
    ax.set_xlabel(label, **TEXT)


def marker(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": _MARKERS[number % len(_MARKERS)], "markersize": 4.5}


def dot_plot(
    ax: Axes | None,
    title: str,
    names: Sequence[str],
    notes: Sequence[str],
    series: Mapping[str, Points],
    bars: bool = False,
) -> Axes:
    """Draw each series as dots with error bars, side by side on a line for each name. A null value has no dot."""
    ax = row_axes(ax, title, names, notes, list(series) if len(series) > 1 else [], dodge=len(series))
    _draw_dots(ax, series, bars)
    return ax


def _draw_dots(ax: Axes, series: Mapping[str, Points], bars: bool = False) -> None:
    handles = []
    for number, values in enumerate(series.values()):
        shift = (number - (len(series) - 1) / 2) * 0.8 / (len(series) + 0.3)
        placed = [(line + shift, *rest) for line, *rest in values]
        known = [point for point in placed if point[1] is not None]
        spans = [(y, low, high) for y, _, low, high in placed if low is not None and high is not None]
        xs, ys = [point[1] for point in known], [point[0] for point in known]
        if bars:
            ax.barh(ys, xs, 0.8 / (len(series) + 0.3), color=marker(number)["color"], alpha=0.25, linewidth=0)
        if spans:
            ax.hlines(*zip(*spans, strict=True), color=marker(number)["color"], linewidth=1.3, alpha=0.75)
        # A dot at 0% or 100% lies on the edge of the axes; an empty line that is not clipped would upset the layout.
        handles += ax.plot(xs, ys, linestyle="none", clip_on=not known, **marker(number))
    if len(series) > 1:
        for line in range(1, len(ax.get_yticks()), 2):
            ax.axhspan(line - 0.5, line + 0.5, color=GREY, alpha=0.07, linewidth=0)
        legend(ax, handles, list(series))


def effect_plot(
    ax: Axes | None, title: str, names: Sequence[str], table: pl.DataFrame, column: str, scale: int
) -> Axes:
    """Draw `column` times `scale` around zero, with the table's `low`, `high`, `n` and `p_value`."""
    notes = [f"n = {n:,}" if p is None else f"n = {n:,}, {p_note(p)}" for n, p in table.select("n", "p_value").rows()]
    effects = table.select(pl.col(column, "low", "high") * scale).with_row_index().rows()
    ax = row_axes(ax, title, names, notes)
    ax.axvline(0, color=GREY, linewidth=0.9)
    _draw_dots(ax, {"": effects})
    ends = [abs(end) for point in effects for end in point[1:] if end is not None]
    limit = 1.08 * max([1 if scale > 1 else 1e-12, *ends])
    ax.set_xlim(-limit, limit)
    return ax


def stacked_bars(
    ax: Axes | None, title: str, names: Sequence[str], notes: Sequence[str], series: Widths, colours: Mapping[str, str]
) -> Axes:
    """Draw a bar for each name, with a piece for each series. Negative pieces stack leftward."""
    ax = row_axes(ax, title, names, notes, list(series))
    preferred = {colours.get(name) for name in series}
    spare = itertools.cycle([colour for colour in COLOURS if colour not in preferred] or COLOURS)
    ends: dict[tuple[int, bool], float] = {}
    handles = []
    used: list[str] = []
    for name, values in series.items():
        widths = [value or 0.0 for value in values]
        lefts = []
        for line, width in enumerate(widths):
            lefts.append(ends.get((line, width < 0), 0.0))
            ends[line, width < 0] = lefts[-1] + width
        colour = colours.get(name) or next(spare)
        look: dict[str, Any] = {"color": colour, "hatch": _HATCHES[used.count(colour) % len(_HATCHES)]}
        used.append(colour)
        handles.append(ax.barh(range(len(widths)), widths, 0.68, lefts, edgecolor="white", linewidth=0.5, **look))
    if series:
        legend(ax, handles, list(series))
    return ax


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Put a legend under the axis label, where it hides nothing."""
    inches = min(4.0, 0.6 * _inches(ax))
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.4}
    look: dict[str, Any] = {"frameon": False, "fontsize": 8, "handlelength": 1.2, "columnspacing": 1.2}
    made = ax.legend(handles, [wrap(name, 44) for name in names], ncols=_legend_columns(names, inches), **place, **look)
    for text in made.get_texts():
        text.set(parse_math=False, usetex=False)


def legend_height(names: Sequence[str]) -> float:
    wraps = any(len(name) > 44 for name in names)
    rows = math.ceil(len(names) / _legend_columns(names, 4.0))
    return rows * (0.29 if wraps else 0.17)


def _legend_columns(names: Sequence[str], inches: float) -> int:
    widths = [min(44, len(name)) + 6 for name in names]  # in characters, with the handle
    room = inches * 19
    return max(1, len(names) if sum(widths) <= room else int(room // max(widths)))


def _inches(ax: Axes) -> float:
    """Estimate the width of the axes with their labels. Before any layout, axes fill 77.5% of their share."""
    return ax.get_position().width / 0.775 * ax.figure.bbox.width / ax.figure.dpi


def grid(
    ax: Axes,
    rows: Sequence[str],
    columns: Sequence[str],
    content: Mapping[tuple[int, int], tuple[float, str]],
    limits: tuple[float, float] = (0, 1),
    notes: Sequence[str] = (),
) -> Any:
    """Draw a grid from {(row, column): (value, text)}, darker where the value is higher. Returns the coloured mesh."""
    values = [[content.get((y, x), (float("nan"),))[0] for x in range(len(columns))] for y in range(len(rows))]
    look: dict[str, Any] = {"cmap": "Blues", "vmin": limits[0], "vmax": limits[1], "edgecolor": "white", "linewidth": 1}
    edges = ([place - 0.5 for place in range(len(names) + 1)] for names in (columns, rows))
    mesh: Any = ax.pcolormesh(*edges, values, **look)
    for (y, x), (value, text) in content.items():
        ax.text(x, y, text, ha="center", va="center", color="white" if mesh.norm(value) > 0.65 else "black", **TEXT)
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    room = max(1, int(15 * (_inches(ax) - 0.6) - min(34, max(map(len, rows)))) // len(columns))
    level = [textwrap.wrap(wrap(name, 44), room, break_long_words=False) for name in columns]
    if max(map(len, level)) <= 2 and all(len(line) <= room for lines in [*level, notes] for line in lines):
        heads = ["\n".join([*lines, *notes[x : x + 1]]) for x, lines in enumerate(level)]
        slanted = {}
    else:
        heads = [wrap(f"{name} ({notes[x]})" if notes else name, 44) for x, name in enumerate(columns)]
    ax.set_xticks(range(len(columns)), heads, **slanted, **TEXT)
    ax.set_yticks(range(len(rows)), [wrap(name) for name in rows], **TEXT)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.tick_params(length=0)
    ax.spines["bottom"].set_visible(False)
    return mesh


def count_grid(
    ax: Axes | None, title: str, rows: Sequence[str], columns: Sequence[str], counts: Iterable[Any], shares: bool = True
) -> Axes:
    """Draw counts, given as (row, column, count), each with its share of its row or else shaded by its size."""
    found = {(row, column): count for row, column, count in counts}
    content = {}
    for y, row in enumerate(rows):
        line = [found.get((row, column), 0) for column in columns]
        for x, count in enumerate(line):
            share = count / (max(sum(line), 1) if shares else sum(found.values()))
            content[y, x] = (share, f"{count:,}\n{share:.0%}" if count and shares else f"{count:,}")
    longest = min(44, max(map(len, columns)))
    ax = styled_axes(ax, title, 0.62 * len(rows) + 0.03 * longest, max(5.4, 1.6 + 0.05 * longest + 0.75 * len(columns)))
    grid(ax, rows, columns, content)
    return ax
