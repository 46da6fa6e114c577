"""Rows whose verdict is missing for a reason that may go with being right, so that no score may leave them out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.errors import warn
from qakit.schema import FAILED_STOPS
from qakit.scores.intervals import GROUP

MOST_UNDECIDED = 0.1  # the share of rows above which there is no accuracy, only a range
UNDECIDED = "_undecided"
ASK_A_JUDGE = "call qa.grade(runs, [qa.Rules(), qa.Judge()])"
# For each reason, what to do in Python and on the command line.
_FIXES = {
    "no grader": (ASK_A_JUDGE, "repeat the command with --judge and a model's name"),
    "cut off": (
        "repeat the call, which resumes, with a larger budget_usd if that was spent",
        "repeat the command, with a larger --budget-usd if that was spent",
    ),
    "timed out": (
        "repeat the call with a longer qa.Model(timeout=...)",
        "repeat the command with a longer --param timeout=SECONDS",
    ),
}

# A frame keeps only the text of a failure. Saved runs hold these words, so they do not change.
_CANCELLED = "Cancelled before the call was made."
_TIMED_OUT = r"(?i)time[d _-]*(out|limit)"  # "within timeout=600 seconds", "Request timed out", "ReadTimeout"
_TOOL_IS_DOWN = r" failed \d+ times \("  # "Tavily failed 2 times (no whole reply within timeout=60 seconds)."
_OUTAGE = r"is not answering \(|(?i)connection|unavailable"  # "check raised ConnectionError: refused"


def undecided(frame: pl.DataFrame) -> pl.Expr:
    """Mark the rows that no grader could decide, that timed out, or whose run was cut off first. Never null.

    That is every row without a verdict, unless the frame shows that a service failed or the task has no reference.
    """
    stop, error, grader, grade_error = (_text(frame, name) for name in ("stop", "error", "grader", "grade_error"))
    judge_raised = grader.str.starts_with("judge ") & grade_error.str.contains(" raised ")
    grader_is_down = (grade_error.str.contains(_OUTAGE) | judge_raised) & ~grade_error.str.contains(_TIMED_OUT)
    was_cut_off = (error.str.contains(_TIMED_OUT) & ~error.str.contains(_TOOL_IS_DOWN)) | (error == _CANCELLED)
    may_be_right = pl.when(stop == "error").then(was_cut_off).otherwise(~grader_is_down)
    has_reference = grade_error != "The task has no reference."
    if "reference" in frame.columns:
        # Another tool's stopped run leaves tasks of which nothing is known. They are taken to be like the others.
        is_known = pl.col("reference").is_not_null()
        has_reference &= is_known | ((stop == "skipped") & is_known.any())
    is_ungraded = pl.col("correct").is_null() if "correct" in frame.columns else pl.lit(False)
    return (is_ungraded & has_reference & may_be_right).alias("undecided")


def _text(frame: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name).cast(pl.String).fill_null("") if name in frame.columns else pl.lit("")


def how_to_decide(frame: pl.DataFrame, *, as_flags: bool = False) -> str:
    """Return one line that would decide the undecided rows, by their commonest reason, or "" if there are none."""
    stop = _text(frame, "stop")
    why = pl.when(stop == "error").then(_text(frame, "error")).otherwise(_text(frame, "grade_error"))
    reason = (
        pl.when(why.str.contains(_TIMED_OUT))
        .then(pl.lit("timed out"))
        .when(stop.is_in(FAILED_STOPS) | why.str.contains("budget_usd|cache=") | (why == _CANCELLED))
        .then(pl.lit("cut off"))
        .otherwise(pl.lit("no grader"))
    )
    reasons = frame.with_columns(_reason=reason).filter(undecided(frame))["_reason"]
    return f"To decide the rest, {_FIXES[reasons.mode().sort()[0]][as_flags]}." if len(reasons) else ""


def warn_of_ranges(result: pl.DataFrame, column: str, frames: Sequence[pl.DataFrame]) -> None:
    """Say why a table made from `frames` has a range but no figure in `column`, and how to get one."""
    if result.select((pl.col(column).is_null() & (pl.col("undecided") > 0)).any()).item():
        fix = next(filter(None, map(how_to_decide, frames)))
        warn(f"`{column}` is null where over a tenth of the rows are undecided; read `low` and `high`. {fix}")


def mostly_decided(undecided_share: pl.Expr) -> pl.Expr:
    """Return whether few enough rows are undecided for a figure to rest on the others."""
    return undecided_share.round(9) <= MOST_UNDECIDED


@dataclass(frozen=True)
class Scale:
    """The range in which an undecided row's value is taken to lie: that of the other rows, and 0."""

    least: float = 0.0
    span: float = 1.0
    is_rate: bool = True  # every value is at one of its ends

    @classmethod
    def of(cls, values: pl.Series) -> "Scale":
        known = values.drop_nulls().cast(pl.Float64)
        least, most = known.extend_constant(0.0, 1).to_frame("x").select(pl.min("x"), most=pl.max("x")).row(0)
        return cls(least, most - least or 1.0, bool(((known == least) | (known == most)).all()))

    def at(self, share: Any) -> Any:
        """Return the value at a place on the scale, from 0 to 1."""
        return self.least + self.span * share


Estimator = Callable[[pl.DataFrame, pl.Expr, str, str | None], pl.DataFrame]


def bounded(
    estimate: Estimator, rows: pl.DataFrame, value: pl.Expr, name: str, prefix: str | None, scale: Scale
) -> pl.DataFrame:
    """Return what `rates` or `means` does, allowing for the UNDECIDED rows that have no value.

    The interval's low end counts them at the bottom of the scale, and its high end at the top.
    """
    is_open = pl.col(UNDECIDED) & value.is_null()
    if not rows.select(is_open.any()).item():
        return estimate(rows, value, name, prefix)
    value = value.cast(pl.Float64)
    estimates = rows.group_by(GROUP).agg(pl.when(mostly_decided(is_open.mean())).then(value.mean()).alias(name))
    ends = (value.fill_null(pl.when(is_open).then(scale.at(end))) for end in (0, 1))
    return between(estimates, *(estimate(rows, filled, name, prefix) for filled in ends))


def between(estimates: pl.DataFrame, worst: pl.DataFrame, best: pl.DataFrame) -> pl.DataFrame:
    """Put beside each GROUP's estimate the low end of its interval at worst, and the high end at best."""
    lows, highs = worst.select(GROUP, pl.col("^.*low$")), best.select(GROUP, pl.col("^.*high$"))
    return estimates.join(lows, on=GROUP, how="left").join(highs, on=GROUP, how="left")
