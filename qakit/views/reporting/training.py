"""The sections that follow a training run over its steps."""

import polars as pl

import qakit.plots as plots
from qakit.errors import quietly
from qakit.plots.paid import FEW_STEPS
from qakit.plots.trends import level
from qakit.schema import drop_from
from qakit.scores.paid import IS_PAID, has_paid_reward, payments
from qakit.scores.summary import pooled_steps, summarize, summarize_over_steps
from qakit.training.advantages import advantages
from qakit.training.trend import trends
from qakit.views.reporting.blocks import SAMPLES, TOP, Blocks, figure, finding, heading, listed, note, transcript
from qakit.views.reporting.tables import table

_PAID = pl.col(
    r"^(run|step|domain|n|ungraded|undecided|accuracy|low|high|paid_reward|paid_compared|wrong_paid|right_unpaid)$"
)
_GAINS = pl.col("paid_gain", "accuracy_gain", "share_from_accuracy")


def changes(rows: pl.DataFrame) -> Blocks:
    if rows["step"].n_unique() < 2:
        return
    found = trends(rows)
    changed = found.drop_nulls("onset").drop("over", "regex", "curve")
    if changed.is_empty():
        yield finding("No measure changed during training by more than chance would explain.")
        yield figure(plots.trends, found)
        return
    strongest = []
    for row in changed.head(3).iter_rows(named=True):
        where = f" in {row['run']}" if "run" in row and rows["run"].n_unique() > 1 else ""
        what = f"the use of “{row['measure']}”" if row["kind"] == "phrase" else row["measure"].replace("_", " ")
        levels = f"from {level(row['before'], row['kind'])} to {level(row['after'], row['kind'])}"
        strongest.append(f"{what}{where} ({levels}, at step {row['onset']})")
    yield finding(f"What changed most clearly during training: {listed(strongest)}.")
    yield figure(plots.trends, found)
    yield note("An onset is the step where a change began.")
    yield table(changed.head(TOP), f"Table: the strongest of {changed.height:,} changes")


def paid(rows: pl.DataFrame) -> Blocks:
    if not has_paid_reward(rows) or not rows["paid_reward"].count():
        return
    was_paid = payments(rows).select(IS_PAID).to_series()
    overpaid, unpaid = rows.filter(was_paid & ~rows["correct"]), rows.filter(~was_paid & rows["correct"])
    if graded := rows["correct"].count():
        caveat = "" if overpaid.height or unpaid.height else " A trainer's own verdicts would hide its mistakes."
        yield finding(
            f"Of {graded:,} graded rows over all steps, {overpaid.height:,} were wrong but paid, "
            f"and {unpaid.height:,} right but unpaid.{caveat}"
        )
    with quietly():  # the figure says what is undecided
        by_step = summarize(rows if graded else rows.drop("correct"), by="step")
    yield figure(plots.paid_reward, by_step)
    yield table(by_step.select(_PAID, _GAINS), "Table: paid reward and accuracy by step")
    if not graded:
        yield note("The rows are ungraded. With references and --judge, this sets the reward against correctness.")
        return
    if "grader" in rows.columns and rows["grader"].count():
        graders = listed(rows["grader"].drop_nulls().unique(maintain_order=True).to_list())
        yield note(f"Graded by: {graders}. A trainer's own verdicts cannot show its mistakes; --judge grades again.")
    if rows["domain"].n_unique() > 1:
        keys = ["domain", "step"] if pooled_steps(rows) <= FEW_STEPS else ["domain"]
        with quietly():  # the figure says what is undecided
            by_domain = summarize_over_steps(rows, keys)
        yield figure(plots.paid_reward, by_domain)
        yield table(by_domain.select(_PAID), "Table: paid reward and accuracy by domain")
    yield from _examples("Wrong answers that were paid", overpaid)
    yield from _examples("Right answers that were not paid", unpaid)


def _examples(title: str, rows: pl.DataFrame) -> Blocks:
    # The latest steps first, and there the domains in which it happens most.
    order = [pl.col("step"), pl.len().over("step", "domain"), pl.col("task_id").hash()]
    some = rows.sort(order, descending=True).unique("task_id", keep="first", maintain_order=True).head(SAMPLES)
    if some.height:
        yield heading(f"{title}: {some.height} of {rows.height:,}")
    for row in some.iter_rows(named=True):
        yield transcript(row, f"Step {row['step']}, paid {row['paid_reward']:g}:")


def signal_by_step(rows: pl.DataFrame) -> Blocks:
    if has_paid_reward(rows) and rows["paid_reward"].count():
        rows = drop_from(rows, "reward_breakdown")  # training saw what was paid, whatever was scored since
    elif "reward" not in rows.columns:
        return
    seen = advantages(rows)
    for run in seen.partition_by("run", maintain_order=True):
        yield figure(plots.advantages, run, by="step")
    shares = seen.select("run", "step", "no_signal_share", "shaping_only_share", "inverted_pairs")
    yield table(shares.unique(maintain_order=True), "Table: training signal by step")
