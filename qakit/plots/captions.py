"""The words on a figure: its title, the names of its groups, and the notes beside them."""

import textwrap
from collections.abc import Sequence

import polars as pl

from qakit.scores.summary import pooled_steps
from qakit.text import plain


def wrap(name: object, width: int = 34) -> str:
    """Fit a name on two lines. A longer one loses its middle, since checkpoints differ at the end."""
    text = "".join(char if char.isprintable() else "\ufffd" for char in plain(str(name)))
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    if len(lines) <= 2:
        return "\n".join(lines)
    if len(text) <= 2 * width:
        for space in (text.find(" ", len(text) // 2), text.rfind(" ", 0, len(text) // 2)):
            if space > 0 and max(space, len(text) - space) <= 1.25 * width:
                return f"{text[: space + 1]}\n{text[space + 1 :]}"
        return f"{text[:-width]}\n{text[-width:]}"
    return f"{text[: width - 1]}…\n{text[-width:]}"


def name_of(keys: Sequence[str], values: Sequence[object]) -> str:
    """Name a group by the values of its keys."""
    names = []
    for key, value in zip(keys, values, strict=True):
        if key == "correct":
            names.append("ungraded" if value is None else "right" if value else "wrong")
        elif value is None:
            names.append(f"(no {key})")
        else:
            names.append(value if isinstance(value, str) else f"{key} = {value}")
    return " · ".join(names) or "all"


def group_names(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    return [name_of(keys, [row[key] for key in keys]) for row in table.iter_rows(named=True)]


def make_title(
    subject: str, keys: Sequence[str], frame: pl.DataFrame, pooled: bool = False, drawn: pl.Series | None = None
) -> str:
    """Say what is drawn, by what, and of which run. A run in which `drawn` is null throughout is not counted."""
    runs = frame["run"].unique().to_list() if "run" in frame.columns and "run" not in keys else []
    if runs and drawn is not None and drawn.count():
        runs = frame["run"].filter(drawn.is_not_null()).unique().to_list()
    title = subject
    if keys:
        title += " by " + " and ".join("outcome" if key == "correct" else key for key in keys)
    if len(runs) == 1:
        title += f": {runs[0]}"
    elif runs and pooled:
        title += f": {len(runs)} runs pooled"
    steps = pooled_steps(frame, keys) if pooled else 0
    if "steps_pooled" in frame.columns:
        steps = frame.select(pl.max("steps_pooled")).item()
    return f"{title} ({steps:,} steps pooled)" if steps else title


def gap_title(table: pl.DataFrame, keys: Sequence[str]) -> str:
    """Say which run is taken from which. Two steps of a training run have one name."""
    a = "its baseline" if "run_a" in keys else table["run_a"][0]
    b = "Each run" if "run_b" in keys else table["run_b"][0]
    a, b = (run if len(run) <= 44 else f"{run[:21]}…{run[-22:]}" for run in (a, b))
    return f"{b} minus {a}" if a != b else f"b minus a: {a}"


def share_note(share: float | None, low: float | None, high: float | None) -> str:
    """Format a share or, where it is undecided, its range."""
    if share is not None:
        return f"{share:.0%}"
    return "" if low is None or high is None else f"{100 * low:.0f}–{high:.0%}"


def size_note(n: int, left_out: int, why: str) -> str:
    """Return a number of rows, with those left out if there are any: "n = 500, 3 unscored"."""
    return f"n = {n:,}, {left_out:,} {why}" if left_out else f"n = {n:,}"


def p_note(p_value: float) -> str:
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.3f}" if p_value < 0.1 else f"p = {p_value:.2f}"


def count_note(part: pl.DataFrame) -> str:
    """Say how many rows lie behind each mark on a line of a figure, and how many of them have no verdict."""
    counts = {name: part[name] for name in ("undecided", "ungraded") if name in part.columns}
    if len(counts) == 2:
        counts["ungraded"] -= counts["undecided"]
    return ", ".join([f"n = {_span(part['n'])}", *(f"{_span(n)} {why}" for why, n in counts.items() if n.sum())])


def _span(counts: pl.Series) -> str:
    return "–".join(f"{count:,}" for count in dict.fromkeys([min(counts), max(counts)]))
