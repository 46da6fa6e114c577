"""Another tool's log as graded and scored runs."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from qakit.agent.ending import outcome
from qakit.envs import BUILT_IN, Environment, default_environment, environment, find_environment
from qakit.errors import QakitError
from qakit.frames import nested
from qakit.loading.logs.log import Log, Rollout
from qakit.loading.runs.log_scores import with_scores
from qakit.loading.runs.rows import complete_runs, tasks_of_rows
from qakit.loading.runs.run_columns import ANSWER_TOOLS
from qakit.loading.runs.table import warn_of_unanswered
from qakit.loading.task_files.tasks import Reading, as_tasks
from qakit.messages import Json, read_messages
from qakit.options import LETTERS
from qakit.schema import RUN, TASK, require
from qakit.tables.files import stem_of
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text
from qakit.text import fold

_ENDING = pl.Schema({name: RUN[name] for name in ("response", "answer", "stop", "turns", "tool_calls")})


def from_logs(
    logs: Mapping[Path, Log],
    source: str,
    reading: Reading,
    *,
    tasks: pl.DataFrame | None,
    env: Environment | None,
    name: str | None,
) -> pl.DataFrame:
    """Give the rollouts of one log or several as runs, on `tasks` or else on the tasks that they record."""
    if len(logs) > 1:  # each folder is a model's
        folders = {path: path.absolute().parent.name for path in logs}
        logs = {path: dataclasses.replace(log, model=log.model or folders[path]) for path, log in logs.items()}
    named = {each.run or each.model or log.model for log in logs.values() for each in log.rollouts}
    if name and len(named) > 1:
        raise QakitError(f"{source} holds several runs, which one name= would merge. Leave it out.")
    frames = [_from_environments(log, path, reading, tasks, env, name) for path, log in logs.items()]
    runs = pl.concat(frames, how="diagonal_relaxed")
    runs = runs.with_columns(sample=pl.int_range(pl.len()).over("run", "task_id"))
    if tasks is not None:
        warn_of_unanswered(tasks, runs, source)
    return runs


def _from_environments(
    log: Log, path: Path, reading: Reading, tasks: pl.DataFrame | None, env: Environment | None, name: str | None
) -> pl.DataFrame:
    """Each of the tool's environments has its own reward and way of answering, so each is read apart."""
    parts = log.by_environment()
    frames = [_from_log(part, numbers, path, reading, tasks=tasks, env=env, name=name) for part, numbers in parts]
    if len(frames) == 1:
        return frames[0]
    order = pl.Series([number for _, numbers in parts for number in numbers]).arg_sort()
    runs = pl.concat(frames, how="diagonal_relaxed")[order]
    return with_distinct_ids(runs, [rollout.task for rollout in log.rollouts]) if tasks is None else runs


def with_distinct_ids(rows: pl.DataFrame, environments: Sequence[str | None]) -> pl.DataFrame:
    """Where two of a tool's environments ask the same question, it is a task in each. They stay one cluster."""
    asked_in = pl.col("_asked_in")
    is_shared = asked_in.n_unique().over("task_id") > 1
    task_id = pl.when(is_shared).then(pl.concat_str("task_id", asked_in, separator="-", ignore_nulls=True))
    rows = rows.with_columns(pl.Series("_asked_in", environments, pl.String))
    return rows.with_columns(task_id=task_id.otherwise("task_id")).drop("_asked_in")


def recorded_tasks(log: Log, env: Environment, name: str, places: Sequence[str], reading: Reading) -> pl.DataFrame:
    """Give the task that each rollout records."""
    recorded = Table(log.task_frame(), name, places)
    picked = {column: column for column in TASK if column in recorded.frame}
    rows = as_tasks(recorded, env, picked, answered=True, reading=reading)
    if any(rollout.options for rollout in log.rollouts):  # added last, since they are no part of a logged task's id
        rows = rows.with_columns(nested("options", (each.options for each in log.rollouts), pl.List(pl.String)))
    return rows


def _from_log(
    log: Log,
    numbers: list[int],
    path: Path,
    reading: Reading,
    *,
    tasks: pl.DataFrame | None,
    env: Environment | None,
    name: str | None,
) -> pl.DataFrame:
    file_name = path.name
    places = [f"rollout {number + 1}" for number in numbers]

    def where(row: int) -> str:
        return f"{file_name}, {places[row]}"

    if tasks is None:
        if log.replies_only:
            raise QakitError(
                f"{file_name} is {log.tool} output, which holds no questions. Pass tasks=, with custom_id as their id."
            )
        env = env or environment_of(log)
        log = dataclasses.replace(log, rollouts=[_in_labels(rollout, env) for rollout in log.rollouts])
        rows = recorded_tasks(log, env, file_name, places, reading)
    else:
        rows = tasks_of_rows(tasks, task_ids(log, tasks), where)
        env = environment(rows["env"][0])
        asked = zip(log.rollouts, rows.iter_rows(named=True), strict=True)
        log = dataclasses.replace(log, rollouts=[_on_task(_in_labels(each, env), task) for each, task in asked])
    endings = pl.DataFrame([_ending(rollout, env) for rollout in log.rollouts], _ENDING)
    default_name = stem_of(path) if log.replies_only else log.task or log.tool
    runs = complete_runs(rows.with_columns(*log.run_frame(), *endings), name, default_name, where)
    if log.replies_only:
        return runs
    prompts = pl.Series([rollout.prompt for rollout in log.rollouts], dtype=pl.String)
    return with_scores(runs.with_columns(prompt=prompts), log, env)


def _in_labels(rollout: Rollout, env: Environment) -> Rollout:
    """Where fixed labels were offered as options, give the label in place of its letter."""
    if not env.labels or not rollout.options or not all(map(env.as_label, rollout.options)):
        return rollout
    labels = dict(zip(LETTERS, rollout.options, strict=False))
    references = [labels.get(letter, letter) for letter in rollout.references]
    answer = labels.get(rollout.answer or "", rollout.answer)
    return dataclasses.replace(rollout, references=references, answer=answer, options=None)


def _on_task(rollout: Rollout, task: Json) -> Rollout:
    """Fit a rollout that lacks its prompt or its reply to the user's task."""
    if rollout.prompt is None:
        return dataclasses.replace(rollout, messages=read_messages(task["prompt"]) + rollout.messages)
    has_reply = any(message["role"] == "assistant" for message in rollout.messages[rollout.shots :])
    if rollout.options and not has_reply and rollout.options != task.get("options"):
        texts = dict(zip(LETTERS, rollout.options, strict=False))  # the task's letters may stand for other options
        return dataclasses.replace(rollout, answer=texts.get(rollout.answer or ""))
    return rollout


def environment_of(log: Log) -> Environment:
    """Take the word of qakit's own adapter, or else go by the name of the tool's task."""
    if noted := find_environment(as_text(log.rollouts[0].info.get("env"))):
        return noted
    letters = re.sub(r"[^a-z]", "", fold(log.task))
    for env in BUILT_IN.values():
        if env.name.replace("_", "") in letters:
            return env
    return default_environment()


def task_ids(log: Log, tasks: pl.DataFrame) -> list[str | None]:
    """Give the id under which to look for each rollout's task. Failing any, its prompt names it in the error."""
    require(tasks, TASK, "load_runs")
    by_text = {}
    for task_id, question, prompt in tasks["task_id", "question", "prompt"].iter_rows():
        by_text[question] = task_id
        by_text[prompt] = task_id
    known = {*tasks["task_id"], *tasks["source_id"].drop_nulls()}
    ids = []
    for rollout in log.rollouts:
        prompt = (rollout.prompt or "").strip()
        question = (as_text(rollout.info.get("question")) or "").strip()
        found = as_text(rollout.info.get("task_id") or by_text.get(prompt) or rollout.source_id)
        if found not in known:
            found = by_text.get(question) or found or prompt
        ids.append((found or "").strip() or None)
    return ids


def _ending(rollout: Rollout, env: Environment) -> Json:
    played = outcome(env.answer_format, rollout.messages[rollout.shots :], rollout.truncated, also=ANSWER_TOOLS)
    ending = {name: played[name] for name in _ENDING}
    if not ending["response"].strip():
        ending["response"] = None
    if answer := (rollout.answer or "").strip():
        ending |= {"answer": answer, "stop": "answered"}
    if rollout.refused:
        ending |= {"answer": None, "stop": "refused"}
    if rollout.error:
        ending["stop"] = "error"
    return ending
