"""Figures of what a reward pays for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from qakit.plots import canvas
from qakit.plots.canvas import BLUE, GREEN, ORANGE, PALE, PINK, SKY, TEXT
from qakit.plots.captions import group_names, make_title, size_note
from qakit.plots.inputs import has_columns, is_table
from qakit.schema import ADVANTAGES, components_of, require, step_key, weights_of
from qakit.scores.intervals import GROUP, By, grouped, key_columns, table
from qakit.scores.summary import require_graded
from qakit.training.advantages import advantages as with_advantages
from qakit.training.advantages import require_rewards, weighted_part
from qakit.training.audit import audit_without_calls

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {"accuracy": BLUE, "partial_match": SKY, "format": GREEN, "thinking": ORANGE, "evidence": PINK}
_SIGNALS = {"correctness": "right against wrong", "shaping": "shaping alone", "none": "no signal"}
_SIGNAL_COLOURS = {"right against wrong": BLUE, "shaping alone": ORANGE, "a signal, ungraded": SKY, "no signal": PALE}
_MOST_STEP_BARS = 12


def reward_components(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "domain") -> Axes:
    """Draw each group's mean reward, split into its weighted components.

    Reads `reward`, `weights`, each `r_<component>` and `correct`. Takes a frame from `reward_breakdown`. `by="correct"`
    sets right answers against wrong ones, and `by=["domain", "correct"]` does so in each domain. Runs are pooled unless
    `by` names "run".

    >>> qa.plots.reward_components(scored, by="correct")
    """
    caller = "plots.reward_components"
    require_graded(frame, caller, "reward", "weights")
    keys = key_columns(frame, by, caller)
    title = make_title("Reward", keys, frame, pooled=True, drawn=frame["reward"])
    if not frame["reward"].count():
        return canvas.blank(ax, title, "No row has a reward" if frame.height else "No rows")
    parts = _parts(frame)
    columns = {f"_part_{name}": part for name, part in parts.items()}
    groups, rows = grouped(frame.select(*keys, _reward="reward", **columns), keys)
    paid = pl.col("_reward").is_not_null()
    means = rows.group_by(GROUP).agg(pl.col("_reward", *columns).filter(paid).mean(), _n=pl.len(), _out=(~paid).sum())
    means = table(groups, means)
    notes = [
        ("" if reward is None else f"{reward:.3f}, ") + size_note(n, out, "unscored")
        for reward, n, out in means.select("_reward", "_n", "_out").rows()
    ]
    series = {name: means[f"_part_{name}"].to_list() for name in parts}
    return _bars(ax, title, group_names(means, keys), notes, series)


def reward_audit(frame: pl.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw what each policy that knows nothing is paid, by component, against the honest one.

    Reads `policy`, `reward` with its interval, `verdict`, `weights` and each `r_<component>`. Takes a table from
    `audit_reward`, or tasks, which are then audited under their default rubric, unless a judge gives it. An error bar
    is the 95% interval of the whole reward, and the note beside it gives the verdict.

    >>> qa.plots.reward_audit(qa.audit_reward(tasks, weights={"thinking": 0}))
    """
    if has_columns(frame) and frame.is_empty():
        return canvas.blank(ax, "Reward audit")
    audit = frame if is_table(frame, "policy", "accuracy") else audit_without_calls(frame)
    require(
        audit, ["env", "reward", "reward_low", "reward_high", "n", "verdict", "rubric", "weights"], "plots.reward_audit"
    )
    keys = [*(key for key in ("env", "rubric") if audit[key].n_unique() > 1), "policy"]
    notes = [
        ("no reward" if reward is None else f"{reward:.3f}")
        + ("" if accuracy is None else f", {accuracy:.0%} right")
        + f"\nn = {n:,}, {verdict}"
        for reward, accuracy, n, verdict in audit.select("reward", "accuracy", "n", "verdict").rows()
    ]
    series = {name: audit.with_columns(_part=part)["_part"].to_list() for name, part in _parts(audit).items()}
    named = ", ".join(str(audit[key][0]) for key in ("env", "rubric") if key not in keys)
    title = f"Reward audit: {named}" if named else "Reward audit"
    ax = _bars(ax, title, group_names(audit, keys), notes, series)
    spans = audit.with_row_index("_line").select("_line", "reward_low", "reward_high").drop_nulls()
    lines, lows, highs = (column.to_list() for column in spans)
    ax.hlines(lines, lows, highs, color=ax.xaxis.label.get_color(), linewidth=1.3)
    left, right = ax.get_xlim()
    ax.set_xlim(min([left, *spans["reward_low"]]), max([right, *spans["reward_high"]]))
    honest = audit.with_row_index("_line").filter(verdict="honest").drop_nulls("reward")
    for line in honest["_line"]:
        ax.get_yticklabels()[line].set_fontweight("bold")
    if honest["reward"].n_unique() == 1:
        ax.axvline(honest["reward"][0], color=ax.xaxis.label.get_color(), linewidth=0.9, linestyle="--")
    return ax


def advantages(frame: pl.DataFrame, ax: Axes | None = None, *, by: By = "run") -> Axes:
    """Draw where the training signal of each group's tasks comes from.

    Reads `reward` and `correct`. Takes a frame from `advantages` or `reward_breakdown`, with several samples of each
    task. Beside each bar stand the number of tasks, and of pairs in which a wrong answer is paid more than a right one.
    In a training run, which may be ungraded, a task counts once at each step, and `by="step"` draws the shares over the
    steps.

    >>> qa.plots.advantages(scored, by="domain")
    """
    caller = "plots.advantages"
    if not (has_columns(frame) and ADVANTAGES.is_in(frame)):
        require_rewards(frame, caller)
        frame = with_advantages(frame)
    keys = key_columns(frame, by, caller)
    title = make_title("Training signal", keys, frame, pooled=True, drawn=frame["signal"])
    frame = frame.drop_nulls("signal")
    if frame.is_empty():
        return canvas.blank(ax, title, "No row has a reward")
    inverted = pl.col("outranks").list.len()
    task = pl.struct("run", "task_id", *step_key(frame))
    groups, rows = grouped(frame.select(*keys, _task=task, _kind="signal", _pairs=inverted), keys)
    is_graded = "correct" in frame.columns and frame["correct"].count() > 0
    kinds = dict(_SIGNALS) if is_graded or "ungraded" not in frame["signal"] else {"none": _SIGNALS["none"]}
    if "ungraded" in frame["signal"]:
        kinds = {"ungraded": "a signal, ungraded", **kinds}
    signal = pl.col("_kind").filter(pl.col("_task").is_first_distinct())
    means = {f"_{kind}": (signal == kind).mean() for kind in kinds}
    shares = table(groups, rows.group_by(GROUP).agg(pl.sum("_pairs"), _n=signal.len(), **means))
    notes = [f"n = {n:,}, inverted pairs: {pairs:,}" for n, pairs in shares.select("_n", "_pairs").rows()]
    if not is_graded:
        notes = [f"n = {n:,}" for n in shares["_n"]]
    series = {name: shares[f"_{kind}"].to_list() for kind, name in kinds.items()}
    if "step" in keys and shares["step"].n_unique() == shares.height > _MOST_STEP_BARS:
        return _signal_over_steps(ax, title, shares["step"], series)
    ax = canvas.stacked_bars(ax, title, group_names(shares, keys), notes, series, _SIGNAL_COLOURS)
    canvas.percent_axis(ax, "Share of tasks")
    return ax


def _signal_over_steps(ax: Axes | None, title: str, steps: pl.Series, series: dict[str, list[float]]) -> Axes:
    ax = canvas.styled_axes(ax, title, 2.6 + canvas.legend_height(list(series)))
    colours = [_SIGNAL_COLOURS[name] for name in series]
    handles = ax.stackplot(steps.to_numpy(), *series.values(), colors=colours, linewidth=0)
    ax.margins(0)
    ax.locator_params(axis="x", integer=True)
    ax.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    ax.set_xlabel("Training step", **TEXT)
    ax.set_ylabel("Share of tasks", **TEXT)
    canvas.legend(ax, handles, list(series))
    return ax


def _parts(frame: pl.DataFrame) -> dict[str, pl.Expr]:
    """Return the weighted value of each component that some rubric in the frame pays for."""
    paid = {name for weights in weights_of(frame).values() for name, weight in weights.items() if weight}
    return {name: weighted_part(frame, name) for name in components_of(frame) if name in paid}


def _bars(ax: Axes | None, title: str, names: Sequence[str], notes: Sequence[str], series: canvas.Widths) -> Axes:
    ax = canvas.stacked_bars(ax, title, names, notes, series, _COLOURS)
    least, most = ax.dataLim.intervalx if series else (0, 1)
    ax.set_xlim(1.05 * min(least, 0), max(most, 1))
    if least < 0:
        ax.axvline(0, color=canvas.GREY, linewidth=0.9)
    ax.set_xlabel("Mean reward, by weighted component", **TEXT)
    return ax
