"""`load_runs`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.saved_runs import about_file, list_parts, read_parts
from qakit.envs import environment
from qakit.errors import QakitError
from qakit.pipeline.load_tasks import DEFAULT_ENV, RESERVED, USUAL_NAMES, as_tasks
from qakit.pipeline.peer_runs import as_table, environment_of, with_scores
from qakit.readers.logs.peers import find_logs, read_log
from qakit.readers.tables.table import Table, read_table
from qakit.replies import THINKING
from qakit.schema import GRADE, REWARD, ROW_KEY, RUN, STOPS, TASK, drop_from, message, require, set_aside
from qakit.text import shorten

_PREDICTIONS = ("prediction", "predicted", "predicted_answer", "pred", "candidate", "model_answer")
_RUN_NAMES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(RUN.keys() - {"thinking"}, ()),
    "answer": _PREDICTIONS,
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
_SIZEABLE = 20  # rows that are all exactly right before that is suspicious


def load_runs(
    source: Any,
    *,
    tasks: pl.DataFrame | None = None,
    env: str | None = None,
    columns: Mapping[str, str] | None = None,
    name: str | None = None,
) -> pl.DataFrame:
    """Load answers that were saved earlier or made elsewhere, as `run_agent` would give them.

    `source` is a file or folder saved by qakit, vf-eval's output, an Inspect log, or any table. With `tasks`, a table's
    rows are joined on `task_id` (or the source's id) and need only `response` or `answer`. Without, they bring
    `question`, `reference` and `answer`. Here `answer` is always the model's. `columns` maps qakit's names to yours.

    >>> qa.load_runs("answers.csv", tasks=tasks, columns={"task_id": "pmid", "answer": "prediction"})
    """
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and path.is_dir():
        if parts := list_parts(path):
            return _saved(read_parts(parts), name, str(path))
        logs = find_logs(path)
        if not logs:
            raise QakitError(f"{path} holds no saved rows. Pass a folder given as out=, a vf-eval run, or a file.")
        if len(logs) > 1:
            raise QakitError(f"{path} holds {len(logs)} runs. Pass one of them, such as {logs[-1]}.")
        path = logs[0]
    if path and not columns and (log := read_log(path)):
        behaviour = environment_of(log, env if tasks is None else tasks["env"][0])
        table = as_table(log, behaviour, path.name, tasks)
        pinned = {
            ours: ours for ours in ("answer", "response", *(("question", "reference", "domain") * (tasks is None)))
        }
        runs = _from_table(table, tasks, behaviour.name, pinned, name, log.task or log.tool, ids=True)
        asked = pl.col("messages").list.eval(pl.element().filter(pl.element().struct["role"] == "user")).list.first()
        return with_scores(runs.with_columns(prompt=asked.struct["content"]), log, behaviour)
    table = read_table(source)
    if {*TASK, *RUN} <= set(table.frame.columns) and not columns:
        if path and path.suffix == ".parquet":
            about_file(path)
        return _saved(table.frame, name, table.name)
    return _from_table(table, tasks, env, columns or {}, name, path.name.split(".")[0] if path else "loaded")


def _saved(runs: pl.DataFrame, name: str | None, where: str) -> pl.DataFrame:
    declared = {**TASK, **RUN, **GRADE, **REWARD}
    try:
        runs = runs.cast({column: kind for column, kind in declared.items() if column in runs.columns})
    except pl.exceptions.PolarsError:
        raise QakitError(f"{where} has qakit's columns but not their types. Save runs as Parquet.") from None
    if name and runs["run"].n_unique() > 1:
        raise QakitError(f"{where} holds several runs, which one name= would merge. Leave it out.")
    return runs.with_columns(run=pl.lit(name)) if name else runs


def _from_table(
    table: Table,
    tasks: pl.DataFrame | None,
    env: str | None,
    columns: Mapping[str, str],
    name: str | None,
    stem: str,
    ids: bool = False,
) -> pl.DataFrame:
    """`ids` says that a column `source_id` identifies tasks."""
    about_tasks = _JOIN_NAMES if tasks is not None else {**_TASK_NAMES, **({"source_id": ()} if ids else {})}
    if tasks is not None and "task_id" in table.frame.columns and "task_id" not in columns.values():
        columns = {"task_id": "task_id", **columns}
    picked = table.pick({**_RUN_NAMES, **about_tasks}, columns)
    if "answer" not in picked and "response" not in picked:
        raise QakitError(
            f"{table.name} has no column with the model's answers (found: {shorten(', '.join(table.frame.columns))}). "
            'Pass columns={"answer": ...}, or {"response": ...} for whole replies.'
        )
    unclear = "answer" not in columns and picked.get("answer", "").strip().lower() == "answer"
    if (
        unclear
        and "response" in picked
        and "reference" not in picked
        and (tasks is None or picked["response"] != "response")
    ):
        raise _whose_answer(table, f"has `answer` beside `{picked['response']}`")
    given = _given(table, {ours: theirs for ours, theirs in picked.items() if ours in RUN})
    used = [theirs for ours, theirs in picked.items() if ours in given or ours in about_tasks]
    if tasks is None:
        own = Table(table.frame.drop(picked[ours] for ours in given), table.name, table.places, table.cells)
        if "reference" not in picked:
            raise QakitError(f'{table.name} has no reference column. Pass tasks=, or columns={{"reference": ...}}.')
        rows = as_tasks(
            own,
            environment(env or DEFAULT_ENV),
            answered=True,
            picked={k: v for k, v in picked.items() if k in about_tasks},
        )
    else:
        rows = _joined(table, tasks, picked)
        rows = rows.with_columns(set_aside(table.frame.drop(set(used)), {*RESERVED, *rows.columns}))
    runs = _complete(rows.with_columns(**given), name, stem, table)
    if unclear and runs.select(_lowered("answer").eq_missing(_lowered("reference")).all()).item():
        replied = _answers(runs.with_columns(answer=None, stop=None))
        contradicted = ~pl.col("response").str.contains(pl.col("answer"), literal=True)
        if runs.height >= _SIZEABLE or runs.select((contradicted & (pl.col("answer") != replied)).any()).item():
            raise _whose_answer(table, "has an `answer` that equals the reference in every row")
    return runs


def _lowered(column: str) -> pl.Expr:
    return pl.col(column).str.to_lowercase()


def _whose_answer(table: Table, finding: str) -> QakitError:
    return QakitError(
        f"{table.name} {finding}. In qakit `answer` is the model's. If it is here too, pass "
        'columns={"answer": "answer"}. If it is the reference, pass columns={"reference": "answer"}, or with tasks= '
        'name the model\'s column, as in columns={"response": ...}.'
    )


def _given(table: Table, picked: Mapping[str, str]) -> dict[str, pl.Series]:
    """Take the run's columns that the table has. One that means something else stays the user's own."""
    given = {}
    for ours, theirs in picked.items():
        series = table.frame[theirs]
        if ours in ("answer", "response"):
            series = table.text(theirs, strip=ours == "answer")
            given[ours] = series.fill_null("") if ours == "response" and "answer" not in picked else series
        elif ours == "error":
            said = table.text(theirs)
            said = said.set(said.str.to_lowercase().is_in(_NO_ERROR).fill_null(False), None)
            if not (said.cast(pl.Float64, strict=False) % 1).sum():  # fractions are a measure, not a failure
                given[ours] = said
        elif ours == "stop":
            given[ours] = table.text(theirs).replace_strict(_STOPS, default=None, return_dtype=pl.String)
        elif series.dtype.is_nested() or RUN[ours].is_nested():
            if series.dtype == RUN[ours]:
                given[ours] = series
        elif (cast := table.text(theirs).cast(RUN[ours], strict=False)).count() == table.text(theirs).count():
            given[ours] = cast
    return given


def _joined(table: Table, tasks: pl.DataFrame, picked: Mapping[str, str]) -> pl.DataFrame:
    """Give each row's task."""
    require(tasks, TASK, "load_runs")
    if "task_id" not in picked:
        raise QakitError(f'{table.name} has no id to join the tasks on. Pass columns={{"task_id": ...}}.')
    tasks = drop_from(tasks, "run_agent").unique("task_id", keep="first", maintain_order=True)
    places: dict[str, int | None] = {}
    for place, source_id in enumerate(tasks["source_id"]):
        places[source_id] = None if source_id in places else place
    places |= {task_id: place for place, task_id in enumerate(tasks["task_id"])}
    ids = table.text(picked["task_id"]).to_list()
    if lost := [row for row, each in enumerate(ids) if each is None or places.get(each) is None]:
        first = ids[lost[0]]
        if first is not None and first in places:
            raise QakitError(f"{table.where(lost[0])}: several tasks have the id {first!r}. Pass one source's tasks.")
        raise QakitError(
            f"{table.where(lost[0])}: the id {first!r} matches no task ({len(lost)} of {len(ids)} rows do not). "
            "Pass the tasks that were answered (check split= and n=), or remove those rows."
        )
    return tasks[pl.Series([places[each] for each in ids], dtype=pl.UInt32)]


def _answers(runs: pl.DataFrame) -> pl.Series:
    """Read missing answers from the replies as for a live run, and spell fixed labels in one way."""
    lettered = isinstance(runs.schema.get("options"), pl.Struct)
    options = runs["options"].to_list() if lettered else [{}] * runs.height
    answers = []
    rows = runs["env", "answer", "response", "stop"].iter_rows()
    for (name, answer, response, stop), choices in zip(rows, options, strict=True):
        env = environment(name)
        if answer is None:
            answer = env.read_answer(response) if response and stop in (None, "answered") else None
        elif env.labels:
            answer = env.read_answer(str((choices or {}).get(answer) or answer)) or answer
        answers.append(answer)
    return pl.Series(answers, dtype=pl.String)


def _complete(runs: pl.DataFrame, name: str | None, stem: str, table: Table) -> pl.DataFrame:
    runs = runs.with_columns(
        pl.lit(None, kind).alias(column) for column, kind in RUN.items() if column not in runs.columns
    )
    failed = pl.when(pl.col("error").is_not_null() & pl.col("answer").is_null()).then(pl.lit("error"))
    runs = runs.with_columns(pl.col("stop").fill_null(failed))
    runs = runs.with_columns(
        run=pl.lit(name) if name else pl.coalesce("run", "model", pl.lit(stem)),
        answer=_answers(runs),
        thinking=THINKING,
    )
    ended = pl.when(pl.col("answer").is_null()).then(pl.lit("no_answer")).otherwise(pl.lit("answered"))
    exchange = pl.concat_list(message("user", pl.col("prompt")), message("assistant", pl.col("response")))
    runs = runs.with_columns(
        pl.col("model").fill_null(pl.col("run")),
        pl.col("config").fill_null("{}"),
        pl.col("sample").fill_null(pl.int_range(pl.len()).over("run", "task_id")),
        pl.col("stop").fill_null(ended),
        messages=pl.coalesce("messages", pl.when(pl.col("response").is_not_null()).then(exchange)),
    )
    if len(again := runs.select(~pl.struct(ROW_KEY).is_first_distinct()).to_series().arg_true()):
        raise QakitError(f"{table.where(again[0])} repeats an earlier row's run, task and sample. Renumber `sample`.")
    return runs.select(pl.exclude(*RUN), *RUN)
