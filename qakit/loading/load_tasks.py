"""`load_tasks`. A task goes through it in one direction:

1. bytes to a table: `qakit.tables` decodes a file and finds its header, and knows nothing of tasks;
2. table to columns: `task_files.columns` decides which column is the question, which the reference, and so on;
3. columns to tasks: `task_files.tasks` parses their cells and options, then makes the prompt, the id and the reference.
"""

import hashlib
import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from qakit.conversations import EARLIER, earlier_column, has_earlier_turns, split_prompts
from qakit.engine.saved_runs import read_saved
from qakit.envs import BUILT_IN, OPEN_ENDED, Environment, default_environment, environment, find_environment
from qakit.errors import QakitError, check_count, warn
from qakit.frames import nested
from qakit.loading.task_files import checks
from qakit.loading.task_files.cells import read_earlier_turns, read_lists
from qakit.loading.task_files.columns import USUAL_NAMES, pick_columns, usual_names
from qakit.loading.task_files.open_ended import criteria_column, is_open_ended, read_criteria
from qakit.loading.task_files.option_layouts import find_layout
from qakit.loading.task_files.passages import with_passage
from qakit.loading.task_files.splits import of_split
from qakit.loading.task_files.tasks import AS_THEY_ARE, TEXTS, Reading, as_tasks, with_follow_ups
from qakit.migrations.variants import released_ids, upgrade_ids
from qakit.schema import TASK, drop_from, set_aside
from qakit.tables.advice import with_tried_advice
from qakit.tables.table import Table, read_table
from qakit.task_ids import numbered


@with_tried_advice
def load_tasks(
    source: Any,
    *,
    split: str | None = None,
    n: int | None = None,
    seed: int = 0,
    env: str | Environment | None = None,
    columns: Mapping[str, str | None] | None = None,
    rows: str | None = None,
    encoding: str | None = None,
    reference_is: str | None = None,
    worked_solutions: bool = True,
    **options: Any,
) -> pl.DataFrame:
    """Load tasks from "pubmedqa", "general_reasoner", "source_quality", a file, a frame or a `datasets.Dataset`.

    Returns `task_id`, `source_id`, `env`, `split`, `domain`, `cluster`, `question`, `reference`, `aliases` and
    `prompt`, then the source's own columns. `split="starter"` needs no download. `n` draws a seeded sample, and a
    smaller one is part of a larger one. For your own tasks, `env` is your `Environment` or a built-in one to borrow,
    `columns` maps qakit's names to yours, `rows="a.b"` makes a task of each item of a nested list, and `encoding` names
    a text file's. pubmedqa also takes `config_name` and `holdout`.

    A question may be a list of messages. `prompt` and `question` are then its last user message, and `earlier_turns`
    holds the others. Tasks need no reference; `columns={"reference": None}` says so where that is not plain.

    Multiple-choice tasks also get `options`, lettered in the prompt. `reference_is` says how a file names the right
    one where that cannot be told: "letter", "text", "index_from_0" or "index_from_1". Without options, it says
    what a list is: alternatives ("aliases"), "parts" that are all needed, an ordered "sequence", or one "text". Of a
    worked solution the final answer is taken, unless `worked_solutions=False`. What the file had is then kept
    in `source_reference`.

    >>> qa.load_tasks("pubmedqa", split="test", n=100)
    >>> qa.load_tasks("quiz.csv", columns={"question": "Frage", "reference": "Lösung"})
    """
    if n is not None:
        check_count("n", n, 0)
    reading = Reading.of(columns, reference_is, worked_solutions)
    if isinstance(source, Environment):
        source = source.name
    if isinstance(source, str) and source in BUILT_IN:
        if env not in (None, source, BUILT_IN[source]) or columns or rows or encoding:
            raise QakitError(
                f"env= and columns= are for your own tasks, as are rows= and encoding=. Leave them out with "
                f"{source!r}. To ask its tasks in your environment, use load_tasks(load_tasks({source!r}), env=...)."
            )
        tasks = _published_tasks(BUILT_IN[source], split, options)
    else:
        _check_source(source, options)
        chosen = None if env is None else environment(env)
        saved = None if columns or rows else _saved_run(source)
        table = saved or read_table(source, encoding, columns, rows)
        if set(TASK) <= set(table.frame.columns) and not columns:
            tasks = _loaded_before(table, chosen)
        else:
            tasks = _new_tasks(table, chosen, {} if columns is None else columns, reading)
        tasks = of_split(tasks, split, table)
    if n is None or n >= tasks.height:
        return tasks
    draws = pl.Series([hashlib.sha256(f"{seed} {task}".encode()).digest() for task in released_ids(tasks["task_id"])])
    return tasks[draws.arg_sort().head(n).sort()]


def _saved_run(source: Any) -> Table | None:
    """Open a run that qakit saved. It may be a folder, and its replies may exceed the limits on other files."""
    saved = read_saved(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else None
    return None if saved is None else Table(saved, Path(source).name)


def _new_tasks(
    table: Table, env: Environment | None, columns: Mapping[str, str | None], reading: Reading
) -> pl.DataFrame:
    if not reading.options:
        table = replace(table, frame=set_aside(table.frame, ["options"]))
    picked = pick_columns(table, env or default_environment(), columns)
    layout = find_layout(table, picked) if reading.options and "reference" not in picked else None
    marks_options = bool(layout and any(options.right for options in layout.rows))
    if not marks_options and is_open_ended(table, picked, columns, env):
        reading = replace(reading, open_ended=True)
        if "source_id" not in {*picked, *columns} and (ids := table.named(["prompt_id"])):
            picked["source_id"] = ids[0]
    env = env or (OPEN_ENDED if reading.open_ended and not layout else default_environment())
    has_default_prompt = env.prompt is None and env.any_layout
    if has_default_prompt and "context" not in columns:
        table, picked = with_passage(table, picked)
    tasks = as_tasks(table, env, picked, reading=reading)
    if has_default_prompt:
        checks.refuse_images(table, columns)
        if reading.options and tasks.schema.get("options") != TEXTS:
            checks.refuse_unshown_options(tasks, table, bool(env.labels))
    checks.check_rows(tasks, table, needs_references=env.may_read_reference and not reading.open_ended)
    return tasks.with_columns(task_id=numbered(tasks["task_id"]))


def _check_source(source: Any, options: Mapping[str, Any]) -> None:
    if isinstance(source, str) and not os.path.exists(source):
        if find_environment(source):
            raise QakitError(f"Environment {source!r} has no tasks of its own. Use load_tasks(file, env={source!r}).")
        if not Path(source).suffix:
            raise QakitError(f"{source!r} is neither a file nor an environment. Choose from: {', '.join(BUILT_IN)}.")
    if options:
        raise QakitError(f"load_tasks has no option {next(iter(options))!r} for your own tasks. Leave it out.")


def _published_tasks(env: Environment, split: str | None, options: Mapping[str, Any]) -> pl.DataFrame:
    split = split or ("holdout_eval" if options.get("config_name") else env.splits[0])
    if split not in env.splits:
        raise QakitError(f"{env.name} has no split {split!r}. Choose from: {', '.join(env.splits)}.")
    known = list(inspect.signature(env.load).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise QakitError(f"{env.name} has no option {unknown[0]!r}. Its options: {', '.join(known) or 'none'}.")
    table = env.load(split, **options)
    # The user cannot mend a published set, so its flaws are reported and worked around.
    if "question" in table.frame.columns and (blank := table.text("question").is_null()).any():
        warn(f"{table.name} has {blank.sum()} rows without a question, which are left out.")
        table = Table(table.frame.filter(~blank), table.name)
    tasks = as_tasks(table, env, table.pick(usual_names(env)), reading=AS_THEY_ARE)
    return tasks.with_columns(task_id=numbered(tasks["task_id"]), split=pl.lit(split))


def _with_task_types(table: Table) -> pl.DataFrame:
    """Restore the task columns' types. In CSV a list is text, and pandas reads the id 7 as a number."""
    frame = table.frame
    if not has_earlier_turns(frame) and (earlier := read_earlier_turns(table)):
        frame = frame.with_columns(earlier_column(earlier))
    if criteria_column(table) == "criteria":
        frame = frame.with_columns(read_criteria(table, "criteria"))
    frame = split_prompts(frame)
    texts = [table.text(name) for name, kind in TASK.items() if kind == pl.String and frame.schema[name] != kind]
    frame = frame.with_columns(texts)
    if frame.schema["aliases"] != TEXTS:
        frame = frame.with_columns(nested("aliases", read_lists(table, "aliases"), TEXTS))
    if frame.schema.get("options") == pl.String and frame["options"].str.starts_with("[").all():
        frame = frame.with_columns(nested("options", (each or None for each in read_lists(table, "options")), TEXTS))
    return frame


def _loaded_before(table: Table, env: Environment | None) -> pl.DataFrame:
    """Take tasks that `load_tasks` made, and that may have been run since. They can move to a user's environment."""
    tasks = drop_from(upgrade_ids(_with_task_types(table)), "run_agent")
    tasks = tasks.unique("task_id", keep="first", maintain_order=True)
    if env is None:
        return tasks
    if env.built_in:
        if (tasks["env"] != env.name).any():
            raise QakitError(f"{table.name} holds tasks of another environment already. Leave env= out.")
        return tasks
    env.register()
    if env.prompt is not None and {EARLIER, "source_question"} <= set(tasks.columns):
        tasks = tasks.with_columns(question=pl.coalesce("source_question", "question")).drop("source_question")
    if (tasks["env"] == env.name).all():
        return tasks if env.prompt is None else with_follow_ups(_reworded(tasks, env, table.name), env)
    shared_cluster = pl.when(pl.col("cluster") != pl.col("task_id")).then("cluster")
    rows = tasks.with_columns(cluster=shared_cluster).drop("task_id", "env", "prompt")
    picked = {name: name for name in USUAL_NAMES if name in TASK}
    moved = as_tasks(Table(rows, table.name), env, picked, reading=AS_THEY_ARE)
    if env.prompt is None:  # the earlier prompt may hold more than the question, such as an abstract
        moved = moved.with_columns(tasks["prompt"])
    return moved.with_columns(task_id=numbered(moved["task_id"]))


def _reworded(tasks: pl.DataFrame, env: Environment, name: str) -> pl.DataFrame:
    """Ask tasks in their environment's current wording. They keep their ids, so that wordings can be compared."""
    shaped = env.shape(tasks, Table(tasks.drop("task_id", "prompt"), name))
    prompts = shaped["prompt"]
    tasks = tasks.with_columns(column for column in shaped if column.name == EARLIER)
    # A task that came without a question has its prompt in that place.
    is_still_asked = pl.lit(prompts).str.contains(pl.col("question"), literal=True)
    is_old_wording = (pl.col("question") == pl.col("prompt")) & ~is_still_asked
    return tasks.with_columns(prompt=prompts, question=pl.when(is_old_wording).then(prompts).otherwise("question"))
