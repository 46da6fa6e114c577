"""The task of each question in a log: one of the user's, or the one that the log records."""

import re
from typing import Any

import polars as pl

from qakit.conversations import EARLIER, has_earlier_turns
from qakit.envs import BUILT_IN, Environment, default_environment, find_environment
from qakit.errors import QakitError, warn
from qakit.frames import nested
from qakit.loading.logs.log import DOMAIN_KEYS, Log, Question
from qakit.loading.runs.rows import tasks_of_rows, with_equal_wording_apart
from qakit.loading.task_files.tasks import Reading, as_tasks
from qakit.messages import Json
from qakit.options import LETTERS
from qakit.schema import RESERVED, TASK, set_aside
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text, as_texts, to_series
from qakit.task_ids import with_variants
from qakit.text import digest, fold

_TASK_COLUMNS = pl.Schema({name: TASK[name] for name in ("source_id", "question", "domain", "cluster", "split")})


def matched_tasks(log: Log, questions: list[Question], tasks: pl.DataFrame) -> pl.DataFrame:
    """Return the user's task for each question, found by its id, its prompt or its text."""
    by_text = {}
    for task_id, text, prompt in tasks["task_id", "question", "prompt"].iter_rows():
        by_text[text] = task_id
        by_text[prompt] = task_id
    # Two conversations may both end with "Why?".
    conversations = tasks["task_id", EARLIER, "prompt"].drop_nulls().rows() if has_earlier_turns(tasks) else []
    by_turns = {(_checksum(earlier), prompt): task_id for task_id, earlier, prompt in conversations}
    known = {*tasks["task_id"], *tasks["source_id"].drop_nulls()}
    ids = []
    for question in questions:
        prompt = (question.prompt or "").strip()
        text = (as_text(question.info.get("question")) or "").strip()
        asked = by_turns.get((_checksum(question.earlier), prompt)) or by_text.get(prompt)
        found = as_text(question.info.get("task_id") or asked or question.source_id)
        if found not in known:
            found = by_text.get(text) or found or prompt  # failing all, the prompt names it in the error
        ids.append((found or "").strip() or None)
    # Where a log only counts the tasks that it never finished, they are among those without an answer.
    answered = set(ids)
    unanswered = (task for task, source in tasks["task_id", "source_id"].iter_rows() if not answered & {task, source})
    for row, question in enumerate(questions):
        if question.is_unknown and ids[row] not in known:
            ids[row] = next(unanswered, ids[row])
    return tasks_of_rows(tasks, ids, lambda row: f"{log.source}, {_place(log, questions[row])}")


def recorded_tasks(log: Log, questions: list[Question], env: Environment | None, reading: Reading) -> pl.DataFrame:
    """Return the task that each question records. The questions are of one of the tool's environments."""
    if log.reader.replies_only:
        raise QakitError(
            f"{log.source} is {log.reader.tool} output, which holds no questions. "
            "Pass tasks=, with custom_id as their id."
        )
    env = env or _environment(log, questions[0])
    recorded = Table(_task_frame(questions, env), log.source, [_place(log, each) for each in questions])
    picked = {column: column for column in TASK if column in recorded.frame}
    tasks = as_tasks(recorded, env, picked, answered=True, reading=reading)
    options = [None if offers_labels(each, env) else each.options for each in questions]
    if any(options):  # added last, since the log has the references as letters already
        tasks = tasks.with_columns(nested("options", options, pl.List(pl.String)))
    if not log.is_training:
        # Two chats may both end with "Why?". A question that the log names is one task however it was prompted.
        numbers = [
            each.number or (None if each.info.get("question") else _checksum(each.earlier)) for each in questions
        ]
        return with_equal_wording_apart(with_variants(tasks), pl.Series(numbers, dtype=pl.String))
    ids = pl.Series(map(_training_id, questions, tasks["task_id"]), dtype=pl.String)
    cluster = pl.when(pl.col("cluster") == pl.col("task_id")).then(ids).otherwise("cluster")
    return with_variants(tasks.with_columns(task_id=ids, cluster=cluster))


def offers_labels(question: Question, env: Environment) -> bool:
    """Return whether the options are the environment's fixed labels, which then stand in place of their letters."""
    return bool(env.labels and question.options and all(map(env.as_label, question.options)))


def with_distinct_ids(runs: pl.DataFrame, environments: pl.Series) -> pl.DataFrame:
    """Where two of a tool's environments ask the same question, it is a task in each. They stay one cluster."""
    asked_in = pl.col(environments.name)
    is_shared = asked_in.n_unique().over("task_id") > 1
    task_id = pl.when(is_shared).then(pl.concat_str("task_id", asked_in, separator="-", ignore_nulls=True))
    return runs.with_columns(environments).with_columns(task_id=task_id.otherwise("task_id")).drop(environments.name)


def _place(log: Log, question: Question) -> str:
    return question.place or f"rollout {log.questions[question] + 1}"


def _environment(log: Log, question: Question) -> Environment:
    """Return the environment that qakit's own adapter noted, or else go by the name of the tool's task."""
    if found := find_environment(as_text(question.info.get("env"))):
        return found
    letters = re.sub(r"[^a-z]", "", fold(question.environment or log.task))
    for env in BUILT_IN.values():
        if env.name.replace("_", "") in letters:
            return env
    return default_environment()


def in_noted_environment(runs: pl.DataFrame, log: Log, question: Question) -> pl.DataFrame:
    """Name the environment that a run was trained in, so that no other one's graders or rubric stand in for it."""
    noted = as_text(question.info.get("env"))
    if not noted or find_environment(noted):
        return runs
    warn(
        f"{log.source} was trained in the environment {noted!r}, which is not defined here. Its verdicts and rewards "
        f"are the trainer's. To grade it anew, make qa.Environment({noted!r}, ...) and load it again."
    )
    return runs.with_columns(env=pl.lit(noted))


def _training_id(question: Question, task_id: str) -> str:
    """Prefer a logged id. Earlier turns tell tasks apart; the system message does not, as it may hold today's date."""
    earlier = _checksum(question.earlier)
    return as_text(question.info.get("task_id")) or (f"{task_id}-{earlier}" if earlier else task_id)


def _checksum(turns: list[Json]) -> str | None:
    earlier = [message["content"] for message in turns if message["role"] != "system"]
    return digest(earlier, 6) if earlier else None


def _task_frame(questions: list[Question], env: Environment) -> pl.DataFrame:
    """Return each question's task columns, with `reference` as a list of all accepted answers, then its metadata."""
    tasks = pl.DataFrame([_task(question) for question in questions], _TASK_COLUMNS)
    references = [_references(question, env) for question in questions]
    records = [_metadata(question.info) for question in questions]
    names = dict.fromkeys(name for record in records for name in record)
    metadata = pl.DataFrame([to_series(name, [record.get(name) for record in records]) for name in names])
    return tasks.with_columns(nested("reference", references, pl.List(pl.String)), *set_aside(metadata, RESERVED))


def _task(question: Question) -> dict[str, str | None]:
    info = question.info
    text = info.get("question")
    if isinstance(text, dict):
        text = text.get("text")
    if not text or isinstance(text, list):
        text = question.prompt
    return {
        "source_id": as_text(info.get("source_id") or question.source_id),
        "question": as_text(text),
        "domain": as_text(next((info[key] for key in DOMAIN_KEYS if info.get(key)), None)),
        "cluster": as_text(info.get("cluster")),
        "split": as_text(info.get("split")),
    }


def _references(question: Question, env: Environment) -> list[str]:
    references = question.references
    if offers_labels(question, env):
        labels = dict(zip(LETTERS, question.options or (), strict=False))
        references = [labels.get(letter, letter) for letter in references]
    return as_texts(references) + as_texts(question.info.get("aliases"))


def _metadata(info: Json) -> dict[str, Any]:
    """Return the task's own columns, which qakit's adapters keep under `columns`, and the rest as `info_<name>`."""
    record = dict(info["columns"]) if isinstance(info.get("columns"), dict) else {}
    for key, value in info.items():
        if key not in RESERVED and key not in DOMAIN_KEYS and key != "columns":
            record[f"info_{key}"] = value
    return record
