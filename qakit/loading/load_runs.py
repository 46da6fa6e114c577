"""`load_runs`."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.saved_files import read_metadata
from qakit.engine.saved_runs import holds_parts, read_saved
from qakit.envs import Environment, environment
from qakit.errors import QakitError
from qakit.loading.logs.dumps import read_dump
from qakit.loading.logs.formats import read_folder, read_log
from qakit.loading.runs.log import from_logs
from qakit.loading.runs.saved import from_saved, is_saved_run
from qakit.loading.runs.table import from_table
from qakit.loading.task_files.tasks import Reading
from qakit.tables.advice import with_tried_advice
from qakit.tables.files import stem_of
from qakit.tables.table import read_table

# With any other `columns`, the user reads a log as a plain table.
_SUITS_A_LOG: tuple[Mapping[str, str] | None, ...] = (None, {}, {"task_id": "custom_id"})


@with_tried_advice
def load_runs(
    source: Any,
    *,
    tasks: pl.DataFrame | None = None,
    env: str | Environment | None = None,
    columns: Mapping[str, str | None] | None = None,
    rows: str | None = None,
    name: str | None = None,
    encoding: str | None = None,
    steps: int | Iterable[int] | None = None,
    reference_is: str | None = None,
    worked_solutions: bool = True,
) -> pl.DataFrame:
    """Load answers that were saved earlier or made elsewhere, as `run_agent` would return them.

    Returns the columns of `load_tasks` and `run_agent`, and those of later stages where the source has them.

    `source` is a file or folder saved by qakit, any table, OpenAI Batch output, or what vf-eval, Inspect, lm-eval,
    HELM or promptfoo wrote. With `tasks`, a table's rows are joined on `task_id` (or the source's id) and need only
    `response` or `answer`. Without, they bring `question`, `reference` and `answer`, and `env` says whose way of
    reading replies to use. Here `answer` is always the model's. A list of replies is several samples, and the source's
    own verdicts are kept in `source_correct`.

    `columns` maps qakit's names to yours, `rows="a.b"` makes a row of each item of a nested list, and `encoding` names
    a text file's. References are read as in `load_tasks`, with `reference_is` and `worked_solutions`.

    A folder in which verl, TRL or prime-rl dumps its rollouts also has `step`, `paid_reward` and the reward's
    components. `steps` picks some of its steps, as in `range(0, 500, 10)`, and the other files are not read.

    >>> qa.load_runs("answers.csv", tasks=tasks, columns={"task_id": "pmid", "answer": "prediction"})
    """
    reading = Reading.of(columns, reference_is, worked_solutions)
    if tasks is not None and (reference_is or not worked_solutions):
        raise QakitError("tasks= brings the references. Pass reference_is= or worked_solutions= to load_tasks.")
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    has_parts = path is not None and holds_parts(path)
    as_logs = functools.partial(from_logs, reading=reading, tasks=tasks, name=name)
    is_plain = not columns and not rows
    may_be_log = columns in _SUITS_A_LOG and not rows
    if path and is_plain and not has_parts and (dump := read_dump(path, steps, encoding)):
        return as_logs([dump], path.name, env=_named_environment(env, tasks))
    if steps is not None:
        raise QakitError("steps= is for a trainer's folder, read without columns=. Leave it out, and filter the frame.")
    saved = read_saved(path) if path and (has_parts or is_plain) else None
    if saved is not None and (has_parts or is_saved_run(saved)):
        return from_saved(saved, name, str(path), tasks=tasks, env=env)
    if path and path.is_dir():
        logs = read_folder(path, encoding)
        if may_be_log:
            return as_logs(list(logs.values()), path.name, env=_named_environment(env, tasks))
        if len(logs) > 1:
            raise QakitError(f"columns= and rows= are for a table, and {path} holds several logs. Leave them out.")
        path = next(iter(logs))
    if path and may_be_log and (log := read_log(path, encoding)):
        return as_logs([log], path.name, env=_named_environment(env, tasks))
    table = read_table(path or source, encoding, columns, rows)
    if is_saved_run(table.frame) and not columns:
        if path and path.suffix == ".parquet":
            read_metadata(path)  # refuses a file of a later format
        return from_saved(table.frame, name, table.name, tasks=tasks, env=env)
    return from_table(
        table,
        reading,
        tasks=tasks,
        env=_named_environment(env, tasks),
        columns=columns,
        name=name,
        default_name=stem_of(path) if path else "loaded",
    )


def _named_environment(env: str | Environment | None, tasks: pl.DataFrame | None) -> Environment | None:
    """`tasks` name their own environment, so `env` counts only without them."""
    return environment(env) if env and tasks is None else None
