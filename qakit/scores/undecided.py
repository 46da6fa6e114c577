"""Rows whose verdict is missing for a reason that may go with being right, so that no score may leave them out."""

import polars as pl

from qakit.engine.failures import CANCELLED, NOT_ANSWERING

MOST_UNDECIDED = 0.1  # the share of rows above which there is no accuracy, only a range

_TIMED_OUT = r"(?i)time[d _-]*(out|limit)"  # "within timeout=600 seconds", "Request timed out", "ReadTimeout"
_TOOL_IS_DOWN = r" failed \d+ times \("  # "Tavily failed 2 times (no whole reply within timeout=60 seconds)."
_OUTAGE = rf"{NOT_ANSWERING} \(|(?i)connection|unavailable"  # "check raised ConnectionError: refused"


def undecided(frame: pl.DataFrame) -> pl.Expr:
    """Mark the rows that no grader could decide, that timed out, or whose run was cut off first. Never null.

    That is every row without a verdict, unless the frame shows that a service failed or the task has no reference.
    """
    stop, error, grader, grade_error = (_text(frame, name) for name in ("stop", "error", "grader", "grade_error"))
    judge_raised = grader.str.starts_with("judge ") & grade_error.str.contains(" raised ")
    grader_is_down = (grade_error.str.contains(_OUTAGE) | judge_raised) & ~grade_error.str.contains(_TIMED_OUT)
    was_cut_off = (error.str.contains(_TIMED_OUT) & ~error.str.contains(_TOOL_IS_DOWN)) | (error == CANCELLED)
    may_be_right = pl.when(stop == "error").then(was_cut_off).otherwise(~grader_is_down)
    has_reference = grade_error != "The task has no reference."
    is_ungraded = pl.col("correct").is_null() if "correct" in frame.columns else pl.lit(False)
    return (is_ungraded & has_reference & may_be_right).alias("undecided")


def _text(frame: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name).cast(pl.String).fill_null("") if name in frame.columns else pl.lit("")


def verdict_bounds(frame: pl.DataFrame) -> tuple[pl.Expr, pl.Expr]:
    """Return `correct` with the undecided rows counted as wrong, and as right. Other ungraded rows stay null."""
    correct, is_undecided = pl.col("correct").cast(pl.Boolean), undecided(frame)
    return correct.fill_null(pl.when(is_undecided).then(False)), correct.fill_null(pl.when(is_undecided).then(True))


def how_to_decide(frame: pl.DataFrame) -> str:
    """Return one line that would decide the undecided rows, by their commonest reason, or "" if there are none."""
    stop, grade_error = _text(frame, "stop"), _text(frame, "grade_error")
    fix = (
        pl.when((stop == "error") & _text(frame, "error").str.contains(_TIMED_OUT))
        .then(pl.lit("run them again with a longer qa.Model(timeout=...)"))
        .when(stop.is_in(["error", "skipped"]))
        .then(pl.lit("repeat the run, which resumes (with a larger budget_usd, if that stopped it)"))
        .when(grade_error.str.contains("budget_usd"))
        .then(pl.lit("repeat qa.grade with a larger budget_usd"))
        .when(grade_error.str.contains(_TIMED_OUT))
        .then(pl.lit("grade again with a longer qa.Model(timeout=...) for the judge"))
        .otherwise(pl.lit("call qa.grade(runs, [qa.Rules(), qa.Judge()])"))
    )
    fixes = frame.with_columns(_fix=fix).filter(undecided(frame))["_fix"]
    return f"To decide the rest, {fixes.mode().sort()[0]}." if len(fixes) else ""
