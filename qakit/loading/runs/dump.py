"""A trainer's dump as runs. Whatever concerns a task is worked out once for each distinct question."""

import re
from collections.abc import Iterator

import polars as pl

from qakit.agent.ending import AnswerFormat, outcome, read_ending
from qakit.envs import Environment, environment, find_environment
from qakit.errors import warn
from qakit.frames import nested, once_each
from qakit.loading.logs.dump import ASKED, CUT_OFF, IN_THINKING, IS_EVALUATION, REPLIES, VERDICT, Dump
from qakit.loading.logs.log import Log, Rollout
from qakit.loading.runs.log import environment_of, recorded_tasks, task_ids, with_distinct_ids
from qakit.loading.runs.log_scores import Scores, Weights, deciding_score, recovered_weights, with_verdicts
from qakit.loading.runs.rows import tasks_of_rows
from qakit.loading.runs.run_columns import ANSWER_TOOLS
from qakit.loading.task_files.tasks import Reading
from qakit.messages import message
from qakit.replies import FINAL_ANSWER, THINK_OPEN, THINKING
from qakit.schema import RUN, drop_from, set_aside
from qakit.tables.typed_values import as_text
from qakit.text import digest

_OPENING = "_opening"  # the prompt's messages
_REWARDED_BY = "_rewarded_by"  # the trainer's name for the environment, where each has its own reward
_POSITION = "_position"
_OPTIONAL = {
    **RUN,
    REPLIES: RUN["messages"],
    CUT_OFF: pl.Boolean(),
    IN_THINKING: pl.Boolean(),
    IS_EVALUATION: pl.Boolean(),
    VERDICT: pl.String(),
}
_ENDING = pl.Schema({name: RUN[name] for name in ("answer", "stop")})
_PLAYED = pl.Schema({name: RUN[name] for name in ("response", "answer", "stop", "turns", "tool_calls")})
# acc, accuracy_reward, is_correct; but not correct_format. What a trainer pays most for need not be correctness.
_SAYS_RIGHT_OR_WRONG = re.compile(r"(?!.*format)(.*_)?(acc|accuracy|correct|correctness|em|exact_match)(_.*)?")


def from_dump(
    dump: Dump, reading: Reading, *, tasks: pl.DataFrame | None, env: Environment | None, name: str | None
) -> pl.DataFrame:
    """Give a dump's rollouts as runs with `step` and `paid_reward`, on `tasks` or else on the tasks that it records."""
    asked = _recorded_tasks(dump, env, reading) if tasks is None else _users_tasks(dump, tasks)
    asked = set_aside(asked, dump.rows.columns).with_columns(
        nested(_OPENING, (question.messages for question in dump.questions), RUN["messages"]),
        pl.Series(
            _REWARDED_BY, [each.task if each.task in dump.weights else None for each in dump.questions], pl.String
        ),
        prompt=pl.Series([question.prompt for question in dump.questions], dtype=pl.String).fill_null(asked["prompt"]),
    )
    missing = [pl.lit(None, kind).alias(column) for column, kind in _OPTIONAL.items() if column not in dump.rows]
    rows = asked[dump.rows[ASKED]].hstack(dump.rows).with_columns(missing).with_row_index(_POSITION)
    parts = rows.partition_by("env", _REWARDED_BY) if asked.n_unique(["env", _REWARDED_BY]) > 1 else [rows]
    runs = pl.concat([_with_rewards(_with_endings(part), dump) for part in parts], how="diagonal_relaxed")
    runs = runs.sort(_POSITION) if len(parts) > 1 else runs

    run = name or dump.model or dump.name
    # Evaluation has other tasks than training, and would show as a change at every step that has some.
    runs = runs.with_columns(
        run=pl.when(IS_EVALUATION).then(pl.lit(f"{run} (eval)")).otherwise(pl.lit(run)),
        model=pl.lit(dump.model or run),
        config=pl.lit("{}"),
    )
    runs = runs.with_columns(sample=pl.int_range(pl.len()).over("run", "task_id"))
    runs = runs.drop(ASKED, _OPENING, _REWARDED_BY, _POSITION, *(_OPTIONAL.keys() - RUN.keys()))
    first = [*(column for column in asked.columns if column in runs), *RUN, "final_answer", "step", "paid_reward"]
    return runs.select(pl.col(list(dict.fromkeys(first))), pl.exclude(first))


def _users_tasks(dump: Dump, tasks: pl.DataFrame) -> pl.DataFrame:
    ids = task_ids(Log(dump.tool, "", None, dump.questions), tasks)
    return drop_from(tasks_of_rows(tasks, ids, dump.places.__getitem__), "run_agent")


def _recorded_tasks(dump: Dump, env: Environment | None, reading: Reading) -> pl.DataFrame:
    frames = []
    for log, numbers in Log(dump.tool, "", None, dump.questions).by_environment():
        noted = log.rollouts[0].info.get("env")
        if noted and not env and not find_environment(noted):
            warn(
                f"{dump.name} was trained in the environment {noted!r}, which is not defined here, so its replies are "
                f"read in the usual way. To read them in its own, first make qa.Environment({noted!r}, ...)."
            )
        places = [dump.places[number] for number in numbers]
        tasks = recorded_tasks(log, env or environment_of(log), dump.name, places, reading)
        frames.append(tasks.with_columns(pl.Series(_POSITION, numbers)))
    tasks = pl.concat(frames, how="diagonal_relaxed").sort(_POSITION).drop(_POSITION)
    tasks = with_distinct_ids(tasks, [question.task for question in dump.questions])
    ids = pl.Series(list(_stable_ids(dump.questions, tasks["task_id"])), dtype=pl.String)
    cluster = pl.when(pl.col("cluster") == pl.col("task_id")).then(ids).otherwise("cluster")
    return tasks.with_columns(task_id=ids, cluster=cluster)


def _stable_ids(questions: list[Rollout], ids: pl.Series) -> Iterator[str]:
    """Prefer a logged id. Earlier turns tell tasks apart; the system message does not, as it may hold today's date."""
    for question, task_id in zip(questions, ids, strict=True):
        earlier = [each["content"] for each in question.messages[: question.shots] if each["role"] != "system"]
        own = f"{task_id}-{digest(earlier, 6)}" if earlier else task_id
        yield as_text(question.info.get("task_id")) or own


def _with_endings(rows: pl.DataFrame) -> pl.DataFrame:
    """Read how each rollout of one environment ended. Most are one plain reply, which needs no transcript."""
    answer_format = environment(rows["env"][0]).answer_format
    text = pl.when(IN_THINKING).then(THINK_OPEN + pl.col("response")).otherwise("response").fill_null("")
    said = rows.select(text=text, cut_off=pl.col(CUT_OFF).fill_null(False))
    endings = once_each(said, lambda distinct: _plain_endings(distinct, answer_format))
    reply = pl.concat_list(message("assistant", pl.col("response").fill_null("")))
    rows = rows.with_columns(
        *endings,
        messages=pl.concat_list(_OPENING, pl.coalesce(REPLIES, reply)),
        turns=pl.lit(1, RUN["turns"]),
        tool_calls=pl.lit(0, RUN["tool_calls"]),
    )
    longer = rows[REPLIES].is_not_null().arg_true()
    if len(longer):
        transcripts = rows[longer].select(REPLIES, pl.col(CUT_OFF).fill_null(False)).iter_rows()
        outcomes = [outcome(answer_format, replies, cut_off, also=ANSWER_TOOLS) for replies, cut_off in transcripts]
        played = pl.DataFrame({name: [each[name] for each in outcomes] for name in _PLAYED}, _PLAYED)
        rows = rows.with_columns(rows[name].scatter(longer, played[name]) for name in _PLAYED)
    has_failed = pl.col("error").is_not_null()
    return rows.with_columns(
        stop=pl.when(has_failed).then(pl.lit("error")).otherwise("stop"),
        response=pl.when(~has_failed | (pl.col("response") != "")).then("response"),
        thinking=once_each(rows.select("response"), lambda distinct: distinct.select(THINKING)).to_series(),
        final_answer=once_each(rows.select("answer"), lambda distinct: distinct.select(FINAL_ANSWER)).to_series(),
    )


def _plain_endings(said: pl.DataFrame, answer_format: AnswerFormat) -> pl.DataFrame:
    endings = []
    for batch in said.iter_slices():  # so that few replies are Python objects at a time
        read = [read_ending(answer_format, text, cut_off=cut_off) for text, cut_off in batch.iter_rows()]
        endings.append(pl.DataFrame({name: [getattr(each, name) for each in read] for name in _ENDING}, _ENDING))
    return pl.concat(endings, rechunk=True)


def _with_rewards(rows: pl.DataFrame, dump: Dump) -> pl.DataFrame:
    """Add the trainer's rewards and verdicts to the rows of one environment. A failed rollout has neither."""
    rewarded_by = rows[_REWARDED_BY][0]
    weights = dump.weights.get(rewarded_by)
    failed = rows["stop"] == "error"
    paid = rows["paid_reward"].set(failed | rows["paid_reward"].is_infinite().fill_null(False), None)
    names = dump.components if weights is None else weights
    scores = {name: rows[f"r_{name}"].set(failed, None) for name in names}
    if weights is None and scores:
        weights = recovered_weights(scores, paid, environment(rows["env"][0]))
    deciding, decided = _verdicts(rows, scores, weights if rewarded_by else None)
    if weights is None:
        weights = {**dict.fromkeys(scores, 0.0), "total": 1.0}
        scores["total"] = paid
    has_no_reference = rows["reference"].is_null()
    rows = rows.drop(f"r_{name}" for name in dump.components).with_columns(paid_reward=paid)
    rows = with_verdicts(rows, dump.tool, deciding, decided.set(has_no_reference, None))
    return rows.with_columns(
        grade_error=pl.when(has_no_reference).then(pl.lit("The task has no reference.")).otherwise("grade_error"),
        **{f"r_{name}": values for name, values in scores.items()},
        reward=paid,
        rubric=pl.lit(rewarded_by or dump.tool),
        weights=pl.lit(as_text({name: float(weight) for name, weight in weights.items()})),
    )


def _verdicts(rows: pl.DataFrame, scores: Scores, rubric: Weights | None) -> tuple[str | None, pl.Series]:
    """Give the score that says right or wrong, and its name. A verifiers `rubric` is read as in vf-eval's logs."""
    if rows[VERDICT].count():
        return "verdict", (rows[VERDICT] == "correct").cast(pl.Float64)
    if rubric is None:
        scores = {name: values for name, values in scores.items() if _SAYS_RIGHT_OR_WRONG.fullmatch(name.lower())}
    name = deciding_score(scores, rubric or dict.fromkeys(scores, 1.0), None)
    return name, scores[name] if name else pl.repeat(None, rows.height, dtype=pl.Float64, eager=True)
