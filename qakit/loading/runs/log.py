"""The one way from a `Log`, whichever tool or trainer wrote it, to graded and scored runs."""

from pathlib import Path

import polars as pl

from qakit.conversations import EARLIER, earlier_column, has_earlier_turns, opening
from qakit.envs import Environment, environment
from qakit.errors import QakitError
from qakit.frames import nested
from qakit.loading.logs.collect import IS_EVALUATION, QUESTION, TRANSCRIPT, extras_of
from qakit.loading.logs.log import Log, Question
from qakit.loading.runs.log_scores import with_scores
from qakit.loading.runs.log_tasks import (
    in_noted_environment,
    matched_tasks,
    offers_labels,
    recorded_tasks,
    with_distinct_ids,
)
from qakit.loading.runs.numbered_options import with_option_numbers
from qakit.loading.runs.rows import complete_runs, read_transcript
from qakit.loading.task_files.tasks import Reading
from qakit.messages import message, read_messages
from qakit.options import LETTERS
from qakit.schema import RESERVED, RUN, set_aside
from qakit.tables.files import stem_of

_POSITION = "_position"
_ENVIRONMENT = "_environment"
_OUTCOME = pl.Schema({name: RUN[name] for name in ("response", "answer", "stop", "turns", "tool_calls")})
_TAKEN = {*RESERVED, "step", "paid_reward", "advantage", "final_answer", "options", "source_correct"}


def from_log(
    log: Log, reading: Reading, *, tasks: pl.DataFrame | None, env: Environment | None, name: str | None
) -> pl.DataFrame:
    """Return a log's rollouts as runs, on `tasks` or else on the tasks that it records."""
    named = {run or log.model for run in log.rows["run"].fill_null(log.rows["model"]).unique()}
    if name and len(named) > 1:
        raise QakitError(f"{log.source} holds several runs, which one name= would merge. Leave it out.")
    # Each of the tool's environments has its own reward and way of answering, so each is read apart.
    all_questions = list(log.questions)
    environments = pl.Series(_ENVIRONMENT, [question.environment for question in all_questions], pl.String)
    rows = log.rows.with_columns(environments[log.rows[QUESTION]]).with_row_index(_POSITION)
    parts = rows.partition_by(_ENVIRONMENT) if environments.n_unique() > 1 else [rows]
    frames = []
    for part in parts:
        questions = [all_questions[number] for number in part[QUESTION].unique().sort()]
        asked = recorded_tasks(log, questions, env, reading) if tasks is None else matched_tasks(log, questions, tasks)
        renumbered = part.with_columns(pl.col(QUESTION).rank("dense") - 1)
        runs = _runs(log, renumbered, questions, asked, name)
        is_as_recorded = log.is_training and tasks is None and env is None
        frames.append(in_noted_environment(runs, log, questions[0]) if is_as_recorded else runs)
    runs = pl.concat(frames, how="diagonal_relaxed")
    if len(frames) > 1:
        runs = runs[pl.concat([part[_POSITION] for part in parts]).arg_sort()]
        runs = with_distinct_ids(runs, rows[_ENVIRONMENT]) if tasks is None else runs
    runs = runs.with_columns(sample=pl.int_range(pl.len()).over("run", "task_id"))
    return runs if tasks is None or log.is_training else with_option_numbers(runs)


def _runs(
    log: Log, rows: pl.DataFrame, questions: list[Question], tasks: pl.DataFrame, name: str | None
) -> pl.DataFrame:
    """Return the runs of one of the tool's environments. `tasks` has a row for each of `questions`."""
    own = set_aside(extras_of(rows), _TAKEN)
    if log.is_training:
        own = pl.DataFrame([rows["step"], rows["reward"].alias("paid_reward"), *own])
    tasks = set_aside(tasks, [*own.columns, *(column for column in rows.columns if column.startswith("r_"))])
    recorded = rows.select(column for column in RUN if column in rows and column not in ("answer", "error"))
    runs = _with_prompts(tasks, questions)[rows[QUESTION]].with_columns(
        *recorded, _logged_answers(rows, questions, tasks).alias("answer")
    )
    runs = _with_transcripts(runs, rows[TRANSCRIPT])
    runs = runs.with_columns(pl.col("model").fill_null(pl.lit(log.model or None, pl.String)))

    if log.is_training:
        default_name = log.source
    elif log.reader.replies_only:
        default_name = stem_of(Path(log.source))
    else:
        default_name = questions[0].environment or log.task or log.reader.tool
    runs = complete_runs(runs, name, default_name, calls_were_run=log.is_training)
    runs = _with_errors(runs, rows["error"]).with_columns(*own)
    if log.is_training:
        # Evaluation has other tasks than training, and would show as a change at every step that has some.
        runs = runs.with_columns(run=pl.when(rows[IS_EVALUATION]).then(pl.col("run") + " (eval)").otherwise("run"))
    return runs if log.reader.replies_only else with_scores(runs, rows, log, questions[0].environment)


def _with_prompts(tasks: pl.DataFrame, questions: list[Question]) -> pl.DataFrame:
    """Add `prompt` and the opening `messages` as the model saw them. Where the log lacks them, the task's stand in."""
    own = tasks[EARLIER].to_list() if has_earlier_turns(tasks) else [None] * tasks.height
    openings = (
        question.messages
        if question.prompt is not None
        else question.messages + read_messages(opening(None, {EARLIER: turns, "prompt": prompt}))
        for question, turns, prompt in zip(questions, own, tasks["prompt"], strict=True)
    )
    earlier = earlier_column(turns or question.earlier for turns, question in zip(own, questions, strict=True))
    if earlier.count():
        tasks = (tasks if has_earlier_turns(tasks) else set_aside(tasks, [EARLIER])).with_columns(earlier)
    prompts = pl.Series([question.prompt for question in questions], dtype=pl.String)
    return tasks.with_columns(nested("messages", openings, RUN["messages"]), prompt=prompts.fill_null(tasks["prompt"]))


def _logged_answers(rows: pl.DataFrame, questions: list[Question], tasks: pl.DataFrame) -> pl.Series:
    """Return the answers that the tool read, with an option's text for a letter that the task would read otherwise."""
    answers = rows["answer"].str.strip_chars().replace("", None)
    if not answers.count():
        return answers
    options = tasks["options"].to_list() if "options" in tasks else [None] * tasks.height
    has_no_reply = rows[TRANSCRIPT].list.len() == 0
    named = []
    for number, answer, is_silent in zip(rows[QUESTION], answers, has_no_reply, strict=True):
        question = questions[number]
        is_relettered = is_silent and question.options != options[number]
        if is_relettered or offers_labels(question, environment(tasks["env"][number])):
            answer = dict(zip(LETTERS, question.options or (), strict=False)).get(answer, answer)
        named.append(answer)
    return pl.Series(named, dtype=pl.String)


def _with_transcripts(runs: pl.DataFrame, transcripts: pl.Series) -> pl.DataFrame:
    """Add the replies to `messages`, and read how transcripts ended. `complete_runs` reads the plain replies."""
    reply = pl.concat_list(message("assistant", pl.col("response")))
    runs = runs.with_columns(
        messages=pl.concat_list("messages", pl.coalesce(transcripts, reply)),
        turns=pl.lit(1, RUN["turns"]),
        tool_calls=pl.lit(0, RUN["tool_calls"]),
    )
    logged_answer, logged_stop = runs["answer"], runs["stop"]
    at = transcripts.is_not_null().arg_true()
    if len(at):
        episodes = runs.select("env", "stop", transcripts)[at]
        played = pl.concat([_outcomes(batch) for batch in episodes.iter_slices(2_000)])
        runs = runs.with_columns(runs[name].scatter(at, played[name]) for name in _OUTCOME)
    is_unanswered = logged_stop.is_in(["refused", "skipped"]).fill_null(False)
    stop = pl.when(logged_answer.is_not_null()).then(pl.lit("answered")).otherwise("stop")
    return runs.with_columns(
        response=pl.when(pl.col("turns") > 0).then("response"),
        answer=pl.when(~is_unanswered).then(pl.coalesce(logged_answer, "answer")),
        stop=pl.when(is_unanswered).then(logged_stop).otherwise(stop),
    )


def _outcomes(episodes: pl.DataFrame) -> pl.DataFrame:
    outcomes = [
        read_transcript(environment(env), messages, stop == "max_tokens")
        for env, stop, messages in episodes.iter_rows()
    ]
    return pl.DataFrame({name: [each[name] for each in outcomes] for name in _OUTCOME}, _OUTCOME)


def _with_errors(runs: pl.DataFrame, errors: pl.Series) -> pl.DataFrame:
    """Mark the rollouts that the tool says failed. What they said before that is kept."""
    failed = pl.lit(errors.is_not_null())
    return runs.with_columns(
        error=pl.coalesce(errors, "error"),
        stop=pl.when(failed).then(pl.lit("error")).otherwise("stop"),
        response=pl.when(~failed | (pl.col("response") != "")).then("response"),
    )
