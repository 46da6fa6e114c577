"""A user's table of answers as runs."""

import dataclasses
from collections.abc import Mapping

import polars as pl

from qakit.envs import Environment
from qakit.errors import QakitError
from qakit.pipeline.load_tasks import USUAL_NAMES, as_tasks
from qakit.pipeline.loaded_runs.rows import complete_runs, tasks_of_rows, with_answers
from qakit.readers.tables.table import Table
from qakit.schema import RESERVED, RUN, STOPS, set_aside
from qakit.text import shorten

_RUN_NAMES: dict[str, tuple[str, ...]] = {
    **{name: () for name in RUN if name != "thinking"},
    "answer": ("prediction", "predicted", "predicted_answer", "pred", "candidate", "model_answer"),
    "response": ("completion", "output", "model_output", "model_response", "generation", "reply"),
}
_JOIN_NAMES = {"task_id": ("id", "source_id", "question_id", "qid", "uid", "pubid", "pmid", "realidx")}
_TASK_NAMES = {
    name: tuple(other for other in usual if other not in ("answer", "answers"))
    for name, usual in USUAL_NAMES.items()
    if name != "source_id"  # an id in a file of answers numbers its rows, not its tasks
}
_NO_ERROR = ["false", "0", "0.0", "none", "null", "nan", "no", "{}", "[]"]
_STOPS = {**{stop: stop for stop in STOPS}, "length": "max_tokens", "content_filter": "refused"}
_SUSPICIOUSLY_MANY = 20  # rows that are all exactly right


def from_table(
    table: Table,
    *,
    tasks: pl.DataFrame | None,
    env: Environment,
    columns: Mapping[str, str] | None,
    name: str | None,
    default_name: str,
) -> pl.DataFrame:
    """Give a table's rows as runs, on `tasks` or else on the questions and references that it brings."""
    picked = _pick(table, columns, joins=tasks is not None)
    # In most files, a column called `answer` is the reference.
    answer_is_unclear = "answer" not in (columns or {}) and picked.get("answer", "").strip().lower() == "answer"
    if answer_is_unclear and _may_stand_for_reference(picked, joins=tasks is not None):
        raise _whose_answer(table, f"has `answer` beside `{picked['response']}`")
    given = _run_columns(table, picked)
    about_tasks = {ours: theirs for ours, theirs in picked.items() if ours not in RUN}
    rest = dataclasses.replace(table, frame=table.frame.drop(picked[ours] for ours in given))
    if tasks is None:
        rows = _own_tasks(rest, about_tasks, env)
    else:
        rows = _joined_tasks(table, rest.frame, picked=about_tasks, tasks=tasks)
    runs = complete_runs(rows.with_columns(**given), name, default_name, table.where)
    if answer_is_unclear and _answers_are_references(runs):
        raise _whose_answer(table, "has an `answer` that equals the reference in every row")
    return runs


def _pick(table: Table, columns: Mapping[str, str] | None, joins: bool) -> dict[str, str]:
    if joins and "task_id" in table.frame.columns and isinstance(columns, Mapping | None):
        columns = columns or {}
        if "task_id" not in columns.values():
            columns = {"task_id": "task_id", **columns}  # qakit's own id wins over the source's
    picked = table.pick({**_RUN_NAMES, **(_JOIN_NAMES if joins else _TASK_NAMES)}, columns)
    if "answer" not in picked and "response" not in picked:
        raise QakitError(
            f"{table.name} has no column with the model's answers (found: {shorten(', '.join(table.frame.columns))}). "
            'Pass columns={"answer": ...}, or {"response": ...} for whole replies.'
        )
    return picked


def _own_tasks(table: Table, picked: Mapping[str, str], env: Environment) -> pl.DataFrame:
    if "reference" not in picked:
        raise QakitError(f'{table.name} has no reference column. Pass tasks=, or columns={{"reference": ...}}.')
    return as_tasks(table, env, picked, answered=True)


def _joined_tasks(table: Table, rest: pl.DataFrame, picked: Mapping[str, str], tasks: pl.DataFrame) -> pl.DataFrame:
    """Give each row's task, followed by `rest`, the table's columns that are not about the run."""
    if "task_id" not in picked:
        raise QakitError(f'{table.name} has no id to join the tasks on. Pass columns={{"task_id": ...}}.')
    rows = tasks_of_rows(tasks, table.text(picked["task_id"]).to_list(), table.where)
    own = rest.drop(picked["task_id"], strict=False)
    return rows.with_columns(set_aside(own, {*RESERVED, *rows.columns}))


def _may_stand_for_reference(picked: Mapping[str, str], joins: bool) -> bool:
    """Tell whether `answer` stands beside a whole reply, with no other column that could be the reference."""
    if "response" not in picked or "reference" in picked:
        return False
    has_qakits_names = joins and picked["response"] == "response"
    return not has_qakits_names


def _answers_are_references(runs: pl.DataFrame) -> bool:
    """Tell whether every answer is its reference, in many rows or against what a reply says."""
    answer = pl.col("answer")
    equal = answer.str.to_lowercase().eq_missing(pl.col("reference").str.to_lowercase())
    if not runs.select(equal.all()).item():
        return False
    if runs.height >= _SUSPICIOUSLY_MANY:
        return True
    replied = with_answers(runs.with_columns(answer=None, stop=None))["answer"]
    not_in_reply = ~pl.col("response").str.contains(answer, literal=True)
    return bool(runs.select((not_in_reply & (answer != replied)).any()).item())


def _whose_answer(table: Table, finding: str) -> QakitError:
    return QakitError(
        f"{table.name} {finding}. In qakit `answer` is the model's. If it is here too, pass "
        'columns={"answer": "answer"}. If it is the reference, pass columns={"reference": "answer"}, or with tasks= '
        'name the model\'s column, as in columns={"response": ...}.'
    )


def _run_columns(table: Table, picked: Mapping[str, str]) -> dict[str, pl.Series]:
    """Take those of `run_agent`'s columns that the table has. One that means something else stays the user's own."""
    read = {ours: _run_column(table, ours, theirs) for ours, theirs in picked.items() if ours in RUN}
    given = {ours: series for ours, series in read.items() if series is not None}
    if "answer" not in given:
        given["response"] = given["response"].fill_null("")  # the model said nothing
    return given


def _run_column(table: Table, ours: str, theirs: str) -> pl.Series | None:
    if ours == "answer":
        return table.text(theirs)
    if ours == "response":
        return table.text(theirs, strip=False)
    if ours == "stop":
        return table.text(theirs).replace_strict(_STOPS, default=None, return_dtype=pl.String)
    if ours == "error":
        return _errors(table.text(theirs))
    series = table.frame[theirs]
    if series.dtype.is_nested() or RUN[ours].is_nested():
        return series if series.dtype == RUN[ours] else None
    text = table.text(theirs)
    typed = text.cast(RUN[ours], strict=False)
    return typed if typed.count() == text.count() else None


def _errors(said: pl.Series) -> pl.Series | None:
    means_no_error = said.str.to_lowercase().is_in(_NO_ERROR).fill_null(False)
    errors = said.set(means_no_error, None)
    has_fractions = (errors.cast(pl.Float64, strict=False) % 1).sum()
    return None if has_fractions else errors  # fractions are a measure, not a failure
