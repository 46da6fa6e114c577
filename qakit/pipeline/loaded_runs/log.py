"""Another tool's log as graded and scored runs."""

import re

import polars as pl

from qakit.agent.ending import outcome
from qakit.envs import BUILT_IN, Environment, default_environment, environment, find_environment
from qakit.messages import Json
from qakit.pipeline.load_tasks import as_tasks
from qakit.pipeline.loaded_runs.log_scores import with_scores
from qakit.pipeline.loaded_runs.rows import complete_runs, tasks_of_rows
from qakit.readers.logs.log import Log, Rollout
from qakit.readers.tables.table import Table
from qakit.readers.tables.typed_values import as_text
from qakit.schema import RUN, TASK, require
from qakit.text import fold

_ANSWER_TOOLS = ("answer", "submit_answer", "submit")  # the last is Inspect's
_ENDING = pl.Schema({name: RUN[name] for name in ("response", "answer", "stop", "turns", "tool_calls")})


def from_log(
    log: Log, file_name: str, *, tasks: pl.DataFrame | None, env: Environment | None, name: str | None
) -> pl.DataFrame:
    """Give a log's rollouts as runs, on `tasks` or else on the tasks that it records."""
    places = [f"rollout {number}" for number in range(1, len(log.rollouts) + 1)]

    def where(row: int) -> str:
        return f"{file_name}, {places[row]}"

    if tasks is None:
        env = env or _environment_of(log)
        recorded = Table(log.task_frame(), file_name, places)
        rows = as_tasks(recorded, env, {column: column for column in TASK if column in recorded.frame}, answered=True)
    else:
        rows = tasks_of_rows(tasks, _task_ids(log, tasks), where)
        env = environment(rows["env"][0])
    endings = pl.DataFrame([_ending(rollout, env) for rollout in log.rollouts], _ENDING)
    runs = complete_runs(rows.with_columns(*log.run_frame(), *endings), name, log.task or log.tool, where)
    prompts = pl.Series([rollout.prompt for rollout in log.rollouts], dtype=pl.String)
    return with_scores(runs.with_columns(prompt=prompts), log, env)


def _environment_of(log: Log) -> Environment:
    """Take the word of qakit's own adapter, or else go by the name of the tool's task."""
    if noted := find_environment(as_text(log.rollouts[0].info.get("env"))):
        return noted
    letters = re.sub(r"[^a-z]", "", fold(log.task))
    for env in BUILT_IN.values():
        if env.name.replace("_", "") in letters:
            return env
    return default_environment()


def _task_ids(log: Log, tasks: pl.DataFrame) -> list[str | None]:
    """Give the id under which to look for each rollout's task. Failing any, its prompt names it in the error."""
    require(tasks, TASK, "load_runs")
    by_text = {}
    for task_id, question, prompt in tasks["task_id", "question", "prompt"].iter_rows():
        by_text[question] = task_id
        by_text[prompt] = task_id
    ids = []
    for rollout in log.rollouts:
        prompt = (rollout.prompt or "").strip()
        found = as_text(rollout.info.get("task_id") or by_text.get(prompt) or rollout.source_id) or prompt
        ids.append(found.strip() or None)
    return ids


def _ending(rollout: Rollout, env: Environment) -> Json:
    played = outcome(env.answer_format, rollout.messages, rollout.truncated, also=_ANSWER_TOOLS)
    ending = {name: played[name] for name in _ENDING}
    if not ending["response"].strip():
        ending["response"] = None
    if answer := (rollout.answer or "").strip():
        ending |= {"answer": answer, "stop": "answered"}
    if rollout.error:
        ending["stop"] = "error"
    return ending
