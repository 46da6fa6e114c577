"""The figure of topics against the rest of their domain."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from qakit.errors import check_count
from qakit.failures.topics import with_topics
from qakit.plots import canvas
from qakit.plots.canvas import GREY, TEXT
from qakit.plots.captions import count_note, group_names, make_title, name_of, p_note
from qakit.plots.inputs import is_table, keys_of, require_unique, split
from qakit.schema import require_frame
from qakit.scores.summary import require_graded, summarize_over_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GAP, _P = pl.col("versus_rest"), pl.col("versus_rest_p")
_DIFFERS = _P <= 0.05


def topics(frame: pl.DataFrame, ax: Axes | None = None, *, top: int = 20) -> Axes:
    """Draw each topic's accuracy minus that of the rest of its domain, weakest first, with runs side by side.

    Reads a graded frame, whose topics are found if it has no `topic`, or the table of
    `summarize(frame, by=["domain", "topic"])`. The `top` topics with the strongest evidence are drawn. A dot is filled
    where `versus_rest_p`, which is corrected over all topics and runs, is at most 0.05.

    >>> qa.plots.topics(qa.with_topics(graded))
    """
    check_count("top", top)
    table = require_frame(frame, "plots.topics")
    if not is_table(frame, "n", "accuracy"):
        require_graded(frame, "plots.topics")
        frame = frame if "topic" in frame.columns else with_topics(frame)
        table = summarize_over_steps(frame, [key for key in ("domain", "topic") if key in frame.columns])
    keys = keys_of(table, "n", "plots.topics", "run", "topic", "versus_rest", "versus_rest_p")
    require_unique(table, keys, "plots.topics")
    runs = [key for key in keys if key in ("run", "step")]
    lines = [key for key in keys if key not in runs]
    title = make_title("Topics against the rest of their domain", [], table)
    tested = table.drop_nulls("versus_rest")
    if tested.is_empty():
        return canvas.blank(ax, title, "No domain has two topics with an accuracy" if table.height else "No rows")

    ranked = tested.group_by(lines, maintain_order=True).agg(
        _GAP.mean(), _P.min(), found=_DIFFERS.sum(), strength=(_GAP * pl.col("tasks").sqrt()).mean().abs()
    )
    shown = ranked.sort(_P, -pl.col("strength"), maintain_order=True).head(top).sort(_GAP, maintain_order=True)
    drawn = tested.join(shown.select(lines).with_row_index("line"), on=lines, nulls_equal=True).sort(*runs, "line")
    series = split(drawn.with_columns(_GAP * 100, low=None, high=None), runs)
    notes = [
        f"{count_note(part)}, " + (p_note(p) if len(series) == 1 else f"differs in {found} of {part.height}")
        for part, p, found in zip(
            drawn.sort("line").partition_by("line"), shown["versus_rest_p"], shown["found"], strict=True
        )
    ]
    dots = {
        name_of(runs, run): part.select("line", "versus_rest", "low", "high").rows() for run, part in series.items()
    }
    ax = canvas.dot_plot(ax, title, group_names(shown, lines), notes, dots)
    for marks, part in zip(ax.lines[-len(series) :], series.values(), strict=True):
        marks.set(markerfacecolor="white", markeredgewidth=0.8)
        places: Any = marks.get_xydata()
        x, y = places[part.select(_DIFFERS).to_series().to_numpy()].T
        ax.scatter(x, y, 48, color=marks.get_color(), marker=marks.get_marker(), zorder=3)
    ax.axvline(0, color=GREY, linewidth=0.9, zorder=1)
    limit = 108 * max(0.01, *drawn["versus_rest"].abs())
    ax.set_xlim(-limit, limit)
    differing = (ranked["found"] > 0).sum()
    ax.set_xlabel(f"Points of accuracy. Filled: {differing} of {ranked.height} topics differ", **TEXT)
    return ax
