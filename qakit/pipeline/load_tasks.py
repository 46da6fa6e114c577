"""`load_tasks`."""

import hashlib
import inspect
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from qakit.envs import BUILT_IN, Environment, default_environment, environment, find_environment
from qakit.envs.definition import SHOWN
from qakit.envs.prompts import OPTION_COLUMNS
from qakit.envs.registry import remember
from qakit.errors import QakitError, check_count, warn
from qakit.readers.tables.table import Table, read_table
from qakit.schema import RESERVED, TASK, drop_from, set_aside
from qakit.text import digest, shorten

USUAL_NAMES = {
    "source_id": ("id", "task_id", "question_id", "qid", "uid"),
    "question": ("prompt", "input", "query", "problem"),
    "reference": ("answer", "answers", "references", "target", "gold", "gold_answer", "gold_answers", "ground_truth"),
    "aliases": (),
    "domain": ("category", "subject"),
    "cluster": (),
    "split": (),
}


def load_tasks(
    source: Any,
    *,
    split: str | None = None,
    n: int | None = None,
    seed: int = 0,
    env: str | Environment | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Load tasks from "pubmedqa", "general_reasoner", "source_quality", a file, a frame or a `datasets.Dataset`.

    Gives `task_id`, `source_id`, `env`, `split`, `domain`, `cluster`, `question`, `reference`, `aliases` and `prompt`,
    then the source's own columns. `split="starter"` needs no download. `n` draws a seeded sample, and a smaller one is
    part of a larger one. For your own tasks, `env` is your `Environment` or a built-in one to borrow, `columns` maps
    qakit's names to yours, and `encoding` names a text file's. pubmedqa also takes `config_name` and `holdout`.

    >>> qa.load_tasks("pubmedqa", split="test", n=100)
    >>> qa.load_tasks("quiz.csv", columns={"question": "Frage", "reference": "Lösung"})
    """
    if n is not None:
        check_count("n", n, 0)
    if isinstance(source, Environment):
        source = source.name
    if isinstance(source, str) and source in BUILT_IN:
        if env not in (None, source, BUILT_IN[source]) or columns or encoding:
            raise QakitError(
                f"env= and columns= are for your own tasks, as is encoding=. Leave them out with {source!r}. To ask "
                f"its tasks in your own environment, use load_tasks(load_tasks({source!r}), env=...)."
            )
        tasks = _published(BUILT_IN[source], split, options)
    else:
        _check_source(source, options)
        chosen = None if env is None else environment(env)
        table = read_table(source, encoding)
        tasks = _of_split(_own(table, chosen, columns), split, table.name)
    if n is None or n >= tasks.height:
        return tasks
    draws = pl.Series([hashlib.sha256(f"{seed} {task}".encode()).digest() for task in tasks["task_id"]])
    return tasks[draws.arg_sort().head(n).sort()]


def _check_source(source: Any, options: Mapping[str, Any]) -> None:
    if isinstance(source, str) and not os.path.exists(source):
        if find_environment(source):
            raise QakitError(f"Environment {source!r} has no tasks of its own. Use load_tasks(file, env={source!r}).")
        if not Path(source).suffix:
            raise QakitError(f"{source!r} is neither a file nor an environment. Choose from: {', '.join(BUILT_IN)}.")
    if options:
        raise QakitError(f"load_tasks has no option {next(iter(options))!r} for your own tasks. Leave it out.")


def _published(env: Environment, split: str | None, options: Mapping[str, Any]) -> pl.DataFrame:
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
    tasks = as_tasks(table, env, table.pick(usual_names(env)))
    return _numbered(tasks).with_columns(split=pl.lit(split))


def _own(table: Table, env: Environment | None, columns: Mapping[str, str] | None) -> pl.DataFrame:
    if set(TASK) <= set(table.frame.columns) and not columns:
        return _loaded_before(table, env)
    env = env or default_environment()
    tasks = as_tasks(table, env, _pick_columns(table, env, columns))
    _check_own(tasks, table, env)
    return _numbered(tasks)


def _pick_columns(table: Table, env: Environment, columns: Mapping[str, str] | None) -> dict[str, str]:
    usual = usual_names(env)
    if env.prompt is not None:
        # The prompt may well read both `question` and `input`, so several candidates are no reason to ask.
        present = [name for name in ("question", *usual["question"]) if table.pick({name: ()})]
        usual["question"] = tuple(present[:1])
    picked = table.pick(usual, columns)
    if env.labels and not env.built_in and "reference" not in picked:
        return table.pick({**usual, "reference": ("label",)}, columns)
    return picked


def _loaded_before(table: Table, env: Environment | None) -> pl.DataFrame:
    """Take tasks that `load_tasks` made, and that may have been run since. They can move to a user's environment."""
    tasks = drop_from(table.frame, "run_agent").cast(pl.Schema(TASK))
    tasks = tasks.unique("task_id", keep="first", maintain_order=True)
    if env is None:
        return tasks
    if env.built_in:
        if (tasks["env"] != env.name).any():
            raise QakitError(f"{table.name} holds tasks of another environment already. Leave env= out.")
        return tasks
    remember(env)
    if (tasks["env"] == env.name).all():
        return tasks
    shared_cluster = pl.when(pl.col("cluster") != pl.col("task_id")).then("cluster")
    rows = tasks.with_columns(cluster=shared_cluster).drop("task_id", "env", "prompt")
    moved = as_tasks(Table(rows, table.name), env, {name: name for name in USUAL_NAMES})
    if env.prompt is None:  # the earlier prompt may hold more than the question, such as an abstract
        moved = moved.with_columns(tasks["prompt"])
    return _numbered(moved)


def _of_split(tasks: pl.DataFrame, split: str | None, name: str) -> pl.DataFrame:
    if split is None or tasks["split"].is_null().all():
        return tasks.with_columns(pl.col("split").fill_null(pl.lit(split, pl.String)))
    if split not in tasks["split"]:
        found = ", ".join(tasks["split"].drop_nulls().unique(maintain_order=True))
        raise QakitError(f"{name} has no split {split!r}. Choose from: {shorten(found)}.")
    return tasks.filter(split=split)


def _check_own(tasks: pl.DataFrame, table: Table, env: Environment) -> None:
    ids = tasks["source_id"]
    if len(again := (ids.is_not_null() & ~ids.is_first_distinct()).arg_true()):
        first = table.where(ids.index_of(ids[again[0]]) or 0)
        raise QakitError(f"{table.where(again[0])} repeats the id {ids[again[0]]!r} of {first}. Give each its own.")
    if len(again := (~tasks["task_id"].is_first_distinct()).arg_true()):
        warn(f"{len(again)} tasks repeat an earlier one (first: {table.where(again[0])}). All are kept.")
    choices = [name for name in tasks.columns if name.lower() in OPTION_COLUMNS]
    if choices and env.built_in:
        warn(f"The model sees only the question, not {table.name}'s `{choices[0]}`. If it needs them, add them to it.")
    if len(blank := tasks["reference"].is_null().arg_true()):
        warn(f"{len(blank)} tasks have no answer (first: {table.where(blank[0])}). They will run, and stay ungraded.")


def _numbered(tasks: pl.DataFrame) -> pl.DataFrame:
    """Tell identical tasks apart. They stay one cluster."""
    copy = pl.int_range(1, pl.len() + 1).over("task_id")
    return tasks.with_columns(task_id=pl.when(copy > 1).then(pl.format("{}-{}", "task_id", copy)).otherwise("task_id"))


def usual_names(env: Environment) -> dict[str, tuple[str, ...]]:
    return {name: (*usual, *env.usual_names.get(name, ())) for name, usual in USUAL_NAMES.items()}


def _unnested(table: Table, picked: Mapping[str, str]) -> Table:
    """Read a question that is a chat of one user message, and an answer like {"text": [...]}. Refuse other objects."""
    frame, cells = table.frame, dict(table.cells)
    for name in ("question", "reference"):
        column = picked.get(name)
        if column is None or (column not in cells and not frame[column].dtype.is_nested()):
            continue
        values = list(table.values(column))
        for row, value in enumerate(values):
            if name == "question" and isinstance(value, list):
                asked = [m.get("content") for m in value if isinstance(m, dict) and m.get("role") != "system"]
                value = asked[0] if len(asked) == 1 and isinstance(asked[0], str) else {}
            elif isinstance(value, dict):
                value = value.get("text", value)
            if isinstance(value, dict):
                raise QakitError(f"{table.where(row)}: {column} is nested. Put the {name} in a column of plain text.")
            values[row] = value
        cells[column] = values
    return Table(frame, table.name, table.places, cells)


def as_tasks(table: Table, env: Environment, picked: Mapping[str, str], answered: bool = False) -> pl.DataFrame:
    """Give a table's rows as tasks, in order. `picked` maps qakit's names to its columns.

    Tasks that are `answered` already can do without the rest of their prompt.
    """
    remember(env)
    _require_columns(table, picked, ["question", "reference"] if env.prompt is None else ["reference"])
    table = _unnested(table, picked)
    given = {
        name: table.text(picked[name])
        for name in USUAL_NAMES
        if name in picked and name not in ("reference", "aliases")
    }
    if env.prompt is None and len(blank := given["question"].is_null().arg_true()):
        raise QakitError(f"{table.where(blank[0])} has no question. Fill it in, or remove the row.")
    answers = pl.concat_list(table.texts(picked[name]) for name in ("reference", "aliases") if name in picked)
    tasks = pl.select(reference=answers.list.first(), aliases=answers.list.slice(1))
    tasks = tasks.with_columns(**given, env=pl.lit(env.name))
    tasks = tasks.with_columns(pl.lit(None, kind).alias(name) for name, kind in TASK.items() if name not in tasks)
    tasks = tasks.with_columns(set_aside(table.frame.drop(set(picked.values())), RESERVED))
    # Without a question, only the environment's prompt can say what was asked.
    tasks = env.shape(tasks, table, answered and not tasks["question"].has_nulls())
    tasks = tasks.with_columns(_task_ids(tasks, env)).drop(SHOWN, strict=False)
    return tasks.with_columns(
        pl.col("question").fill_null(pl.col("prompt")),
        pl.col("domain").fill_null("Other"),
        pl.col("cluster").fill_null(pl.col("task_id")),
    ).select(*TASK, pl.exclude(*TASK))


def _require_columns(table: Table, picked: Mapping[str, str], needed: list[str]) -> None:
    missing = [name for name in needed if name not in picked]
    if not missing:
        return
    free = [name for name in table.frame.columns if name not in picked.values()]
    guesses = free if len(free) == len(missing) else ["..."] * len(missing)
    example = json.dumps(dict(zip(missing, guesses, strict=True)), ensure_ascii=False)
    lacking = "answer" if "reference" in missing else "question"
    found = shorten(", ".join(table.frame.columns))
    raise QakitError(f"{table.name} has no {lacking} column (found: {found}). Pass columns={example}.")


def _task_ids(tasks: pl.DataFrame, env: Environment) -> pl.Series:
    """Give `env:source_id:hash of the content`. Saved runs and labels hang on this, so it can never change."""
    ids = []
    for source_id, *content in tasks.select("source_id", "question", "reference", *env.content).iter_rows():
        texts = [" ".join((part or "").split()) for part in content]
        parts = [env.name, source_id, digest(texts, 12)]
        ids.append(":".join(part for part in parts if part))
    return pl.Series("task_id", ids, pl.String)
