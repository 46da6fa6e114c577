"""Setting runs against each other task by task, and refusing where a difference would not be the models'."""

import itertools
from collections.abc import Sequence

import polars as pl

from qakit.errors import QakitError
from qakit.schema import FAILURE_MODES, GRADE, READING, REWARD, RUN, TASK, require_unique_rows, step_key
from qakit.scores.intervals import VALUE, Value, read_value
from qakit.scores.summary import require_graded, score_columns
from qakit.scores.undecided import UNDECIDED, Scale, undecided

LOW, HIGH = "_low", "_high"  # a task's mean, from 0 to 1 on its Scale, with the undecided rows at their worst and best
IS_PAIRED = pl.col(f"{LOW}_a").is_not_null() & pl.col(f"{LOW}_b").is_not_null()  # of a row of `task_pairs`
_STEP, _GRADER, _GRADERS = "_step", "_grader", "_graders"
_OF_THE_ANSWER = {*RUN, *READING, *GRADE, *REWARD, *FAILURE_MODES.columns}
_OF_THE_GRADER = {"correct", "verdict", "reward", "r_correct", "failure_mode"}


def valued_rows(frame: pl.DataFrame, keys: Sequence[str], value: Value, caller: str) -> pl.DataFrame:
    """Return each row's `run`, `task_id`, `cluster`, keys and VALUE, and what `comparable_rows` checks."""
    if isinstance(value, str) and value == "correct":
        require_graded(frame, caller)
    else:
        require_unique_rows(frame, caller)
    values = read_value(frame, value, caller)
    is_grade = not _OF_THE_GRADER.isdisjoint([value] if isinstance(value, str) else value.meta.root_names())
    notes = {
        UNDECIDED: undecided(frame) & pl.lit(values).is_null(),
        _STEP: pl.col("step") if step_key(frame) else pl.lit(None, pl.Int64),
    }
    for ours, name in ((_GRADER, "grader"), (_GRADERS, "graders")):
        notes[ours] = pl.col(name) if is_grade and frame.schema.get(name) == pl.String else pl.lit(None, pl.String)
    return score_columns(frame.with_columns(values, **notes), list(dict.fromkeys(["run", *keys, VALUE, *notes])))


def comparable_rows(rows: pl.DataFrame, keys: list[str], caller: str) -> tuple[pl.DataFrame, list[str]]:
    """Return the `valued_rows` on which the runs can be compared, and the keys to group them by. All refusals are here.

    Training runs are taken at their last shared step, and `step` becomes a key, unless it is one already.
    """
    if "step" in keys and rows[_STEP].count():
        if "task_id" not in keys:  # a task is another one at each step
            rows = rows.with_columns(task_id=pl.concat_str("task_id", "step", separator=" at ", ignore_nulls=True))
    elif rows[_STEP].count() and rows.n_unique(["run", _STEP]) > rows["run"].n_unique():
        rows, keys = _at_last_shared_step(rows, caller), [*keys, "step"]
    for key in keys:
        # Sources may file one task under different domains. Any other column that varies came from the answers.
        if key in _OF_THE_ANSWER or (key not in TASK and rows.n_unique(["task_id", key]) > rows["task_id"].n_unique()):
            raise QakitError(
                f"{caller} cannot group by {key}, which depends on the run or its answer: equal models would differ "
                "within such groups. Group by something that describes the task, such as domain. "
                f"To split a gap by kind of failure, use qa.explain(a, b, column={key!r})."
            )
    if unequal := unequal_grading(rows):
        raise QakitError(
            f"{caller} cannot tell the models from the graders. {unequal} Call qa.grade on all the runs with one list "
            "of graders. To see what a change of grader does to one run, use qa.flips(before, after)."
        )
    return rows, keys


def _at_last_shared_step(rows: pl.DataFrame, caller: str) -> pl.DataFrame:
    """Keep the last step that all training runs have. A run without steps, such as a baseline, stays whole."""
    step = pl.col(_STEP)
    steps = rows.select("run", step).drop_nulls(_STEP).unique()
    last = steps.filter(pl.len().over(_STEP) == pl.col("run").n_unique())[_STEP].max()
    if last is None:
        raise QakitError(
            f"{caller} found no training step that the runs share. Choose one of each, such as its last: "
            'frame.filter(pl.col("step") == pl.col("step").max().over("run")).'
        )
    return rows.filter((step == last) | (step.count().over("run") == 0)).with_columns(step=pl.lit(last))


def unequal_grading(rows: pl.DataFrame) -> str | None:
    """Name two runs in `valued_rows` whose shared tasks were graded differently, if there are any."""
    if not rows[_GRADER].count() and not rows[_GRADERS].count():
        return None
    runs = (
        rows.filter(pl.col("run").n_unique().over("task_id") > 1)
        .group_by("run", maintain_order=True)
        .agg(
            listed=pl.col(_GRADERS).unique().sort(),
            seen=pl.col(_GRADER).filter(pl.col(_GRADER) != "no_answer").unique().sort(),  # a blank is always wrong
        )
        .unique(["listed", "seen"], keep="first", maintain_order=True)
    )
    for (one, *of_one), (other, *of_other) in itertools.combinations(runs.rows(), 2):
        # Verdicts that were loaded name only who decided each row, and part of a list may have decided none.
        which = 1 if None in of_one[0] + of_other[0] else 0
        first, second = set(of_one[which]), set(of_other[which])
        if first - second and second - first:
            named = [f"{run} by {', '.join(sorted(graders))}" for run, graders in ((one, first), (other, second))]
            return f"The runs had different graders: {'; '.join(named)}."
    return None


def task_means(rows: pl.DataFrame, keys: list[str], caller: str) -> tuple[pl.DataFrame, Scale]:
    """Return each run's mean VALUE, LOW, HIGH and UNDECIDED on each task, with `cluster` and keys; and the scale."""
    scale = Scale.of(rows[VALUE])
    share, is_undecided = (pl.col(VALUE) - scale.least) / scale.span, pl.col(UNDECIDED)
    rows = rows.with_columns(
        share.fill_null(pl.when(is_undecided).then(0.0)).alias(LOW),
        share.fill_null(pl.when(is_undecided).then(1.0)).alias(HIGH),
    )
    shared = list(dict.fromkeys(["run", "task_id", "cluster", *keys]))
    # Rounded, so that equal means tie in whatever unit and order they were added up.
    tasks = rows.group_by(shared, maintain_order=True).agg(pl.mean(VALUE, UNDECIDED), pl.mean(LOW, HIGH).round(12))
    if tasks.n_unique(["run", "task_id"]) < tasks.height:
        raise QakitError(
            f"{caller} pairs tasks, but {', '.join(keys) or 'cluster'} differs between the samples of one task. "
            "Group by something that describes the task, such as domain."
        )
    return tasks, scale


def two_runs(
    a: pl.DataFrame, b: pl.DataFrame, keys: list[str], value: Value, caller: str, carry: Sequence[str] = ()
) -> tuple[pl.DataFrame, list[str]]:
    """Return the `comparable_rows` of two frames, as the runs "a" and "b" and with the columns in `carry`."""
    sides = [
        _named(valued_rows(frame, [*keys, *carry], value, caller), side, caller) for frame, side in ((a, "a"), (b, "b"))
    ]
    return comparable_rows(pl.concat(sides, how="vertical_relaxed"), keys, caller)


def _named(rows: pl.DataFrame, side: str, caller: str) -> pl.DataFrame:
    """Rename a frame's one run to "a" or "b", since the two may have the same name."""
    runs = rows["run"].unique(maintain_order=True).to_list()
    if len(runs) != 1:
        fix = f'Pass frame.filter(pl.col("run") == {runs[0]!r}).' if runs else "Check the filter that made it."
        raise QakitError(f"{caller} needs one run in each frame, and {side} has {len(runs)}. {fix}")
    return rows.with_columns(run=pl.lit(side))


def task_pairs(tasks: pl.DataFrame, keys: list[str], caller: str) -> pl.DataFrame:
    """Return a row for each task, with the figures of `task_means` for each run that has it, suffixed `_a` and `_b`."""
    figures = pl.col(VALUE, LOW, HIGH, UNDECIDED)
    sides = [pl.when(run=side).then(figures).name.suffix(f"_{side}") for side in "ab"]
    about_task = [name for name in dict.fromkeys(["cluster", *keys]) if name != "task_id"]
    # A task stays one pair even if the two frames file it under different groups: a's is used.
    pairs = (
        tasks.select("task_id", *about_task, *sides)
        .group_by("task_id", maintain_order=True)
        .agg(pl.col(about_task).first(), pl.exclude("task_id", *about_task).max())
    )
    if pairs.height == tasks.height:
        where = " at one training step" if "step" in keys else ""
        raise QakitError(f"{caller} found no task_id that both runs have{where}. Run both on the same tasks.")
    return pairs
