"""Why each row went wrong, without a model call."""

import math
import re
from fractions import Fraction

import polars as pl

from qakit.analysis.scores import comparable, require_graded, score_columns
from qakit.envs.source_quality.funnel import STEPS, missed_steps
from qakit.graders.quantities import Match, Quantity, compare_quantities, read_quantity
from qakit.graders.rules import bare, options

MODES = (
    *("correct", "guessed", "error", "ungraded", "truncated", "max_turns", "no_answer", "unsure"),
    *("overconfident", "hedged", "opposite"),
    *("near_miss", "wrong_sign", "wrong_scale", "wrong_unit", "wrong_choice"),
    *STEPS,
    "wrong_answer",
)
_NEAR, _SAME = 0.05, 0.01
_LEAST_RUNS, _MOST = 3, 0.8
_LETTER = re.compile(r"(?:(?:option|choice) )?[(\[]?([a-j])(?:[)\]]?|[)\].:]+ (.+))", re.I)
_NAMED = re.compile(r"^(?:[^\W\d]\w{0,9} ?)?[=≈~] ?")


def failure_modes(graded: pl.DataFrame) -> pl.DataFrame:
    """Say why each row went wrong, without a model call.

    Reads the columns added by `grade`. Adds `failure_mode`, the first of these that applies:

    - anywhere: `error`, `ungraded`, `correct`, `truncated`, `max_turns`, `no_answer`, `unsure`
    - pubmedqa: `overconfident` (the reference is maybe), `hedged` (the answer is maybe), `opposite`
    - general_reasoner: `wrong_choice`, `wrong_unit`, `near_miss` (within 5%), `wrong_sign`, `wrong_scale`
    - source_quality, the first step missed: `never_searched`, `review_not_found`, `review_not_opened`,
      `reason_not_reached`, `misread`; and `guessed` in place of `correct` if the agent never saw the reason
    - otherwise `wrong_answer`

    Also adds `suspect_reference`: true for a task on which 80% of three or more runs give the same other answer.

    >>> qa.failure_modes(graded).group_by("domain", "failure_mode").len()
    """
    require_graded(graded, "failure_modes", "reference", "answer")
    rows = score_columns(graded, ["run"], ["env", "question", "reference", "answer", "stop", "verdict"])
    # Only wrong rows have their texts compared, which is most of the work.
    wrong = pl.when(~pl.col("correct")).then(pl.col("answer", "reference"))
    texts = rows.select(wrong).select(said=comparable("answer"), true=comparable("reference"))
    rows = rows.with_columns(pl.col("env").fill_null("general_reasoner"), *texts)
    modes = rows.select(_general_mode()).to_series()
    undecided = modes.is_null()

    searches = ((rows["env"] == "source_quality") & (undecided | (modes == "correct"))).arg_true()
    if searches.len():
        step, right = missed_steps(graded[searches]), rows["correct"].gather(searches)
        guessed = pl.when(step != "misread").then(pl.lit("guessed")).otherwise(pl.lit("correct"))
        modes = modes.scatter(searches, pl.select(pl.when(right).then(guessed).otherwise(step)).to_series())

    reasoned = (~rows["env"].is_in(["pubmedqa", "source_quality"]) & undecided).arg_true()
    cases = rows.select(pl.col("reference", "answer", "question").fill_null(""))[reasoned]
    slips = {case: _slip(*case) for case in cases.unique().iter_rows()}
    modes = modes.scatter(reasoned, pl.Series([slips[case] for case in cases.iter_rows()], dtype=pl.String))
    return graded.with_columns(
        failure_mode=modes.fill_null("wrong_answer"), suspect_reference=rows["task_id"].is_in(_suspects(rows))
    )


def _general_mode() -> pl.Expr:
    stop, verdict, pubmedqa = pl.col("stop"), pl.col("verdict"), pl.col("env") == "pubmedqa"
    said, true = pl.col("said"), pl.col("true")
    tests = {
        "error": stop == "error",
        "ungraded": pl.col("correct").is_null(),
        "correct": pl.col("correct"),
        "truncated": stop == "max_tokens",
        "max_turns": stop == "max_turns",
        "no_answer": (verdict == "no_answer") | (said.fill_null("") == ""),
        "unsure": verdict == "unsure",
        "overconfident": pubmedqa & (true == "maybe") & said.is_in(["yes", "no"]),
        "hedged": pubmedqa & (said == "maybe") & (true != said),
        "opposite": pubmedqa & (true + said).is_in(["yesno", "noyes"]),
    }
    return pl.coalesce(pl.when(test).then(pl.lit(mode)) for mode, test in tests.items())


def _suspects(rows: pl.DataFrame) -> list[str]:
    """List the tasks on which nearly every run gives one wrong answer. A run has one vote, split among its samples."""
    if rows["run"].n_unique() < _LEAST_RUNS:
        return []
    graded = rows.lazy().drop_nulls("correct").with_columns(task=pl.col("task_id").hash(), run=pl.col("run").hash())
    runs = graded.group_by("task", "run").len()
    votes = (
        graded.filter(pl.col("said") != "")
        .join(runs, on=["task", "run"])
        .group_by("task", "said")
        .agg(pl.first("task_id"), votes=(1 / pl.col("len")).sum())
        .join(runs.group_by("task").agg(runs=pl.len()).filter(pl.col("runs") >= _LEAST_RUNS), on="task")
    )
    return votes.filter(pl.col("votes") / pl.col("runs") > _MOST - 1e-9).collect()["task_id"].to_list()


def _slip(reference: str, answer: str, question: str) -> str | None:
    """Name the way in which a wrong answer is related to the reference, if it is."""
    reference, answer = bare(reference), bare(answer)
    offered = options(question)
    if (right := _option(reference, offered)) and _option(answer, offered, lettered=True) not in (None, right):
        return "wrong_choice"
    wanted = read_quantity(_NAMED.sub("", reference))
    given = wanted and read_quantity(_NAMED.sub("", answer))
    return _number_slip(wanted, given) if wanted and given and wanted.value and given.value else None


def _option(text: str, offered: dict[str, str], lettered: bool = False) -> str | None:
    """Give the letter that a text picks. Unless letters are expected, "C. Baxter Kruger" is a name."""
    if (found := _LETTER.fullmatch(text)) and (lettered or offered or not found[2]):
        return found[1].lower()
    return next((letter for letter, option in offered.items() if option.casefold() == text.casefold()), None)


def _number_slip(wanted: Quantity, given: Quantity) -> str | None:
    def fits(factor: Fraction | int, tolerance: float) -> bool:
        scaled = given._replace(value=given.value * factor, rounded=True)
        return compare_quantities(wanted, scaled, tolerance) >= Match.LIKELY

    ratio = wanted.value / given.value
    if compare_quantities(wanted, given, 0) == Match.SAME and ratio == 1:
        return None  # the grader objected to something other than the number
    if wanted.unit != given.unit and abs(ratio - 1) <= _SAME:
        if {wanted.unit, given.unit} == {"", "%"}:
            return "wrong_scale"
        # A unit that was merely left out is the fault only if the number is exact.
        if not fits(1, _NEAR) if wanted.unit and given.unit else ratio == 1:
            return "wrong_unit"
    if fits(1, _NEAR):
        return "near_miss"
    if fits(-1, _SAME):
        return "wrong_sign"
    # Between two units, the power of ten that was lost does not show in the numbers as written.
    written = round(math.log10(abs(ratio.numerator)) - math.log10(ratio.denominator))
    powers = range(-9, 10) if wanted.unit and given.unit and wanted.unit != given.unit else [written]
    return "wrong_scale" if any(power and fits(Fraction(10) ** power, _SAME) for power in powers) else None
