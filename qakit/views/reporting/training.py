"""The sections that follow a training run over its steps."""

from typing import Any

import polars as pl

import qakit.plots as plots
from qakit.errors import quietly
from qakit.plots.canvas import RED, TEXT
from qakit.plots.paid import FEW_STEPS
from qakit.schema import drop_from
from qakit.scores.paid import IS_PAID, has_paid_reward, payments
from qakit.scores.summary import pooled_steps, summarize, summarize_over_steps
from qakit.scores.undecided import undecided
from qakit.training.advantages import advantages
from qakit.training.trend.phases import RISE, phases
from qakit.views.rendering import counted
from qakit.views.reporting.blocks import SAMPLES, Advice, Blocks, Need, finding, heading, listed, note, sentence
from qakit.views.reporting.changes import MOST_RUNS, at_step, from_to, in_run, named, when
from qakit.views.reporting.figures import figure
from qakit.views.reporting.tables import table

_PAID = pl.col(
    r"^(run|step|domain|n|ungraded|undecided|accuracy|low|high|paid_reward|paid_compared|wrong_paid|right_unpaid)$"
)
_WAS_PAID, _CORRECT = pl.col("_was_paid"), pl.col("correct")
_HARDLY_ANY = 0.05  # the share of answers that a sound reward and grader may disagree on


def paid(rows: pl.DataFrame) -> Blocks:
    if not has_paid_reward(rows) or not rows["paid_reward"].count() or not rows["correct"].count():
        return
    rows = rows.with_columns(payments(rows).select(_was_paid=IS_PAID), _is_open=undecided(rows))
    onsets: list[int] = []
    for place, run in enumerate(rows.partition_by("run", maintain_order=True)):
        for block in _wrong_but_paid(run, named(run, rows), onsets):
            yield block if place < MOST_RUNS or isinstance(block, Advice) else sentence(block.text)

    with quietly():  # the figure says what is undecided
        by_step = summarize(rows, by="step")
    yield figure(_paid_curves, by_step, onsets=onsets if rows["step"].n_unique() > FEW_STEPS else [])
    yield note("A row counts as paid if its reward is in the upper half of its run's scale.")
    overpaid, unpaid = rows.filter(_WAS_PAID & ~_CORRECT), rows.filter(~_WAS_PAID & _CORRECT)
    yield from _examples("Wrong answers that were paid", overpaid)
    yield from _examples("Right answers that were not paid", unpaid)
    shown = by_step if rows["run"].n_unique() > 1 else by_step.drop("run")
    if shown["paid_compared"].equals(shown["paid_reward"]):
        shown = shown.drop("paid_compared")
    yield table(shown.select(_PAID), "Table: paid reward and accuracy by step")
    if rows["domain"].n_unique() > 1:
        keys = ["domain", "step"] if pooled_steps(rows) <= FEW_STEPS else ["domain"]
        with quietly():  # the figure says what is undecided
            by_domain = summarize_over_steps(rows, keys)
        yield figure(plots.paid_reward, by_domain)
        yield table(by_domain.select(_PAID), "Table: paid reward and accuracy by domain")


def _wrong_but_paid(run: pl.DataFrame, opening: str, onsets: list[int]) -> list[Any]:
    """Say when one run's reward began to pay for wrong answers, and add that step to `onsets`."""
    wrong = run.filter(~_CORRECT).drop_nulls("_was_paid")
    if wrong.is_empty():
        return []
    # An undecided row lowers the share only if it was unpaid and is wrong, and raises it only if paid and wrong.
    least, most = (pl.when(pl.col("_is_open"), end == _WAS_PAID).then(end) for end in (False, True))
    moves = phases(run, RISE, pl.when(~_CORRECT).then(_WAS_PAID), (least, most))
    rise = next((move for move in moves if move.direction == RISE), None)
    if rise:
        onsets.append(rise.onset)
        more = "" if rise.before.high < _HARDLY_ANY else "more "
        said = f"the reward began to pay for {more}wrong answers {when(rise)}."
        said += f" The share of them that it paid went {from_to(rise)}."
        if moves[-1] is not rise:
            return [finding(in_run(opening, f"{said} It fell again {when(moves[-1])}."))]
        advice = (
            "Read the wrong answers that were paid, mend the reward, and train again from step "
            f"{rise.previous} or earlier."
        )
        return [finding(in_run(opening, said)), Advice(Need.REWARD, advice)]
    count, right = int(wrong["_was_paid"].sum()), run.filter(_CORRECT).drop_nulls("_was_paid")
    if "graders" not in run.columns and not count and right["_was_paid"].all():
        said = "the verdicts came with the run and always match the pay, so they cannot show a reward's mistakes."
        return [finding(in_run(opening, said))]
    how_many = f"{count:,}" if count else "none"
    said = f"the reward paid for {how_many} of the {counted(wrong.height, 'answer')} graded wrong"
    if unpaid := (~right["_was_paid"]).sum():
        said += f", and failed to pay for {unpaid:,} of the {right.height:,} graded right"
    if paid_open := run.filter(pl.col("_is_open"), _WAS_PAID).height:
        said += f". It paid for {paid_open:,} undecided, which may be wrong"
    blocks: list[Any] = [finding(in_run(opening, f"{said}."))]
    if count >= _HARDLY_ANY * wrong.height or unpaid > _HARDLY_ANY * right.height:
        blocks.append(
            Advice(Need.REWARD, "Read the answers on which the reward and the grade disagree: one is mistaken.")
        )
    return blocks


def _paid_curves(by_step: pl.DataFrame, onsets: list[int]) -> Any:
    ax = plots.paid_reward(by_step)
    for step in onsets:
        ax.axvline(step, color=RED, linewidth=1, linestyle=":")
    if onsets:
        steps = listed([str(step) for step in onsets])
        ax.set_xlabel(f"Training step. Dotted: pay for wrong answers rises ({steps})", **TEXT)
    return ax


def _examples(title: str, rows: pl.DataFrame) -> Blocks:
    # The latest steps first, and there the domains in which it happens most.
    order = [pl.col("step"), pl.len().over("step", "domain"), pl.col("task_id").hash()]
    some = rows.sort(order, descending=True).unique("task_id", keep="first", maintain_order=True).head(SAMPLES)
    if some.height:
        yield heading(f"{title}: {rows.height:,}, with {some.height} shown")
    yield from map(at_step, some.iter_rows(named=True))


def signal_by_step(rows: pl.DataFrame) -> Blocks:
    if has_paid_reward(rows) and rows["paid_reward"].count():
        rows = drop_from(rows, "reward_breakdown")  # training saw what was paid, whatever was scored since
    elif "reward" not in rows.columns:
        return
    if not rows.select("run", "step", "task_id").is_duplicated().any():
        return
    seen = advantages(rows)
    for run in seen.partition_by("run", maintain_order=True):
        yield figure(plots.advantages, run, by="step")
    shares = seen.select("run", "step", "no_signal_share", "shaping_only_share", "inverted_pairs")
    yield table(shares.unique(maintain_order=True), "Table: training signal by step")
