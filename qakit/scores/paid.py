"""What a trainer paid, against what was right. See docs/training.md."""

from collections.abc import Sequence

import polars as pl

from qakit.scores.intervals import GROUP, means, rates
from qakit.scores.undecided import UNDECIDED, mostly_decided

PAID_COLUMNS = (
    *("paid_reward", "paid_low", "paid_high", "paid_if_right", "paid_if_wrong", "paid_above", "paid_most"),
    *("paid_compared", "wrong_paid", "right_unpaid", "wrong_paid_rate", "right_unpaid_rate"),
    *("paid_gain", "accuracy_gain", "gain_from_accuracy", "share_from_accuracy"),
)
_PAID, _CORRECT = pl.col("_paid"), pl.col("correct")
IS_PAID = pl.col("_paid") > pl.col("_paid_above")
_RARE_PENALTIES = 0.05  # the share of the lowest rewards that does not stretch the scale


def has_paid_reward(frame: pl.DataFrame) -> bool:
    dtype = frame.schema.get("paid_reward")
    return dtype is not None and (dtype.is_numeric() or dtype == pl.Boolean)


def payments(frame: pl.DataFrame) -> pl.DataFrame:
    """Return each row's `_paid`, the top of its run's scale (`_paid_most`), and the scale's middle (`_paid_above`).

    A scale spans at least 0 to 1, so that a small bonus is no payment even in a run that never earned more. Where the
    rewards show that it lies elsewhere, as 0 when right and -1 when wrong does, it is their own range.
    """
    paid = pl.col("paid_reward").cast(pl.Float64)
    correct = (_CORRECT if "correct" in frame.columns else pl.lit(None)).cast(pl.Boolean)
    rows = frame.select("run", _paid=pl.when(paid.is_finite()).then(paid), correct=correct)
    top, usual_bottom = _PAID.max(), _PAID.quantile(_RARE_PENALTIES, "lower")
    bottom = pl.when(usual_bottom < top).then(usual_bottom).otherwise(_PAID.min())
    least, most = usual_bottom.clip(upper_bound=0), top.clip(lower_bound=1)
    middle = (least + most) / 2

    if_right, if_wrong = _PAID.filter(_CORRECT).median(), _PAID.filter(~_CORRECT).median()
    misses_the_gap = (if_right - if_wrong > (top - bottom) / 2) & ~middle.is_between(if_wrong, if_right, "left")
    lies_outside = (top <= 0) | ((bottom >= 1) & if_wrong.is_not_null())
    is_own = (bottom < top) & (lies_outside | misses_the_gap)
    scales = rows.group_by("run").agg(
        _paid_most=pl.when(is_own).then(top).otherwise(most),
        _paid_above=pl.when(is_own).then((bottom + top) / 2).otherwise(middle),
    )
    return rows.join(scales, on="run", how="left", nulls_equal=True, maintain_order="left").drop("run", "correct")


def paid_figures(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """Return each GROUP's statistics. `rows` come from `grouped`, with `correct`, UNDECIDED and the `payments`."""
    has_accuracy = (_CORRECT.is_not_null().any() & mostly_decided(pl.mean(UNDECIDED))).over(GROUP)
    known = (_CORRECT.is_not_null() & _PAID.is_not_null()).any()
    totals = rows.group_by(GROUP).agg(
        paid_if_right=_PAID.filter(_CORRECT).mean(),
        paid_if_wrong=_PAID.filter(~_CORRECT).mean(),
        paid_above=pl.first("_paid_above"),
        paid_most=pl.first("_paid_most"),
        wrong_paid=pl.when(known).then((IS_PAID & ~_CORRECT).sum()),
        right_unpaid=pl.when(known).then((~IS_PAID & _CORRECT).sum()),
    )
    return [
        means(rows, _PAID, "paid_reward", prefix="paid_"),
        # The mean that stands beside accuracy is over the same rows.
        means(rows.filter(_CORRECT.is_not_null() | ~has_accuracy), _PAID, "paid_compared"),
        totals,
        rates(rows.filter(~_CORRECT, has_accuracy), IS_PAID, "wrong_paid_rate"),
        rates(rows.filter(_CORRECT, has_accuracy), ~IS_PAID, "right_unpaid_rate"),
    ]


def with_gains(summary: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Add how reward and accuracy rose since each group's first step, and the part of the one that the other explains.

    That part is the gain in accuracy times the premium for being right, averaged over the two steps (Kitagawa, 1955).
    The rest of the gain is a change in what right and wrong answers are paid.
    """
    others = [key for key in keys if key != "step"]

    def first(name: str) -> pl.Expr:
        return pl.col(name).sort_by("step", nulls_last=True).first().over(others)

    def gain(name: str, mean: str, low: str, high: str) -> dict[str, pl.Expr]:
        # Newcombe's interval. It takes the steps as independent, and so errs on the wide side where they share tasks.
        change = pl.when(pl.col("step") > first("step")).then(pl.col(mean) - first(mean))
        down = ((pl.col(mean) - pl.col(low)) ** 2 + (first(high) - first(mean)) ** 2).sqrt()
        up = ((pl.col(high) - pl.col(mean)) ** 2 + (first(mean) - first(low)) ** 2).sqrt()
        return {name: change, f"{name}_low": change - down, f"{name}_high": change + up}

    def usual(name: str) -> pl.Expr:
        return pl.mean_horizontal(pl.col(name), first(name))

    summary = summary.with_columns(
        **gain("paid_gain", "paid_compared", "paid_compared_low", "paid_compared_high"),
        **gain("accuracy_gain", "accuracy", "low", "high"),
    )
    premium = (usual("paid_if_right") - usual("paid_if_wrong")).fill_null(0)
    earned = pl.col("accuracy_gain") * premium
    is_real = (pl.col("paid_gain_low") > 0) | (pl.col("paid_gain_high") < 0)
    return summary.with_columns(
        gain_from_accuracy=earned, share_from_accuracy=pl.when(is_real).then(earned / pl.col("paid_gain"))
    )
