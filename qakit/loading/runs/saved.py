"""Runs that qakit saved. They open whether or not this process knows their environment."""

import polars as pl

from qakit.conversations import EARLIER
from qakit.envs import Environment
from qakit.errors import QakitError, warn
from qakit.loading.runs.rows import tasks_of_rows, with_equal_wording_apart, with_final_answers
from qakit.migrations.merged_tasks import ids_of_merged_tasks
from qakit.migrations.variants import upgrade_ids
from qakit.schema import RUN, TASK, TYPES, drop_from


def is_saved_run(frame: pl.DataFrame) -> bool:
    return {*TASK, *RUN} <= set(frame.columns)


def from_saved(
    runs: pl.DataFrame, name: str | None, where: str, *, tasks: pl.DataFrame | None, env: str | Environment | None
) -> pl.DataFrame:
    try:
        runs = runs.cast({column: kind for column, kind in TYPES.items() if column in runs.columns})
    except pl.exceptions.PolarsError:
        raise QakitError(f"{where} has qakit's columns but not their types. Save runs as Parquet.") from None
    runs = upgrade_ids(runs)
    if (ids := ids_of_merged_tasks(runs)) is not None:
        apart = with_equal_wording_apart(runs, ids, [runs["run"]])
        place = (pl.col("sample").rank("dense").over("run", "task_id") - 1).cast(RUN["sample"])
        runs = apart.with_columns(sample=pl.when(pl.col("task_id") != runs["task_id"]).then(place).otherwise("sample"))
    if tasks is not None:
        runs = _on_tasks(runs, tasks, where)
    elif env is not None:
        _require_environment(runs, [env.name if isinstance(env, Environment) else env], where, "env=")
    runs = with_final_answers(runs)
    if not name:
        return runs
    if runs["run"].n_unique() > 1:
        raise QakitError(f"{where} holds several runs, which one name= would merge. Leave it out.")
    return runs.with_columns(run=pl.lit(name))


def _require_environment(runs: pl.DataFrame, names: list[str], where: str, argument: str) -> None:
    if others := sorted(set(runs["env"].drop_nulls()) - set(names)):
        raise QakitError(
            f"{where} was run in the environment {others[0]!r}, which {argument} cannot change. Leave it out. To "
            "read the replies anew, load only their question, reference and response."
        )


def _on_tasks(runs: pl.DataFrame, tasks: pl.DataFrame, where: str) -> pl.DataFrame:
    """Put the rows on the user's tasks. `prompt` and `earlier_turns` stay, since they are what the model saw."""
    _require_environment(runs, tasks["env"].unique().to_list(), where, "tasks=")
    rows = tasks_of_rows(tasks, _task_ids(runs, tasks), lambda row: f"{where}, row {row + 1}")
    _require_same_order(runs, rows, where)
    graded_on = ["question", "reference", "aliases"]
    if "verdict" in runs.columns and not rows.select(graded_on).equals(runs.select(graded_on)):
        warn(f"The grades in {where} were made on other questions or references, and are left out. Call grade again.")
        runs = drop_from(runs, "grade")
    own = [name for name in rows.columns if name not in ("prompt", EARLIER)]
    return runs.with_columns(rows.select(own))


def _require_same_order(runs: pl.DataFrame, tasks: pl.DataFrame, where: str) -> None:
    if runs.schema.get("options") == tasks.schema.get("options") == pl.List(pl.String):
        then, now = runs["options"], tasks["options"]
        if len(moved := ((then != now) & (then.list.sort() == now.list.sort())).arg_true()):
            raise QakitError(
                f"{where}, row {moved[0] + 1} was asked with its options in another order, so its letters mean other "
                "options. Pass tasks= in the order that was asked, or run the new tasks."
            )


def _task_ids(runs: pl.DataFrame, tasks: pl.DataFrame) -> list[str]:
    """A corrected task has a new `task_id`, so it is also looked for by its question, then by the source's id."""
    known = set(tasks["task_id"])
    distinct = tasks.unique("task_id").filter(pl.col("question").is_unique())
    by_question = dict(distinct.select("question", "task_id").iter_rows())
    return [
        task_id if task_id in known else by_question.get(question) or source_id or task_id
        for task_id, source_id, question in runs.select("task_id", "source_id", "question").iter_rows()
    ]
