"""A user's table of answers as runs."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from itertools import takewhile

import polars as pl

from qakit.envs import OPEN_ENDED, Environment, default_environment, environment
from qakit.errors import QakitError
from qakit.loading.runs.log_scores import NAMES_A_VERDICT
from qakit.loading.runs.numbered_options import with_option_numbers
from qakit.loading.runs.rows import complete_runs, tasks_of_rows, with_answers, with_equal_wording_apart
from qakit.loading.runs.run_columns import run_columns, verdicts_in
from qakit.loading.runs.samples import with_a_row_per_sample
from qakit.loading.task_files.columns import USUAL_NAMES
from qakit.loading.task_files.open_ended import is_open_ended
from qakit.loading.task_files.option_layouts import find_layout
from qakit.loading.task_files.tasks import Reading, as_tasks
from qakit.schema import FAILED_STOPS, RESERVED, ROW_KEY, RUN, set_aside
from qakit.tables.advice import FixableError, naming
from qakit.tables.headers import name_key
from qakit.tables.nested_fields import steps_of
from qakit.tables.table import Table
from qakit.text import shorten

_RUN_NAMES: dict[str, tuple[str, ...]] = {
    **{name: () for name in RUN if name != "thinking"},
    "answer": ("prediction", "predicted", "predicted_answer", "pred", "candidate", "model_answer"),
    "response": ("completion", "output", "model_output", "model_response", "generation", "reply"),
}
_JOIN_NAMES = {"task_id": ("id", "source_id", "question_id", "qid", "uid", "pubid", "pmid", "realidx")}
_TASK_NAMES = {
    name: tuple(other for other in usual if other not in ("answer", "answers")) for name, usual in USUAL_NAMES.items()
}
# Names that are too loose to be taken for the reply, but that put a column called `answer` in doubt.
_REPLY_LIKE = re.compile(
    r"""
    (filtered | raw | model | llm)? (resps? | responses | outputs | completions | generations | predictions | preds)
    | (filtered | raw | llm) (response | output | completion | answer)
    | generated (text | answer) | extractedanswer
    """,
    re.VERBOSE,
)
# Parts of the names of columns that an error may propose, once it has tried them.
_MAY_HOLD = {
    "response": "resp|output|completion|generat|reply|pred|rationale|(llm|model).?answer",
    "reference": "expected|gold|truth|ref|target|solution|label|ideal|(correct|right|true|standard).?answer",
    "task_id": "id|key|index|name|number",
}
_SUSPICIOUSLY_MANY = 20  # rows that are all exactly right


def from_table(
    table: Table,
    reading: Reading,
    *,
    tasks: pl.DataFrame | None,
    env: Environment | None,
    columns: Mapping[str, str | None] | None,
    name: str | None,
    default_name: str,
) -> pl.DataFrame:
    """Return a table's rows as runs, on `tasks` or else on the questions and references that it brings."""
    picked = _pick(table, columns, joins=tasks is not None)
    if _only_reply_is_chosen(picked, columns, joins=tasks is not None):
        del picked["answer"]
    # In most files, a column called `answer` is the reference.
    answer_is_unclear = "answer" not in (columns or {}) and picked.get("answer", "").strip().lower() == "answer"
    has_qakits_names = tasks is not None and picked.get("response") == "response"
    if answer_is_unclear and "response" in picked and "reference" not in picked and not has_qakits_names:
        raise _whose_answer(table, picked, f"has `answer` beside `{picked['response']}`")
    if answer_is_unclear and "response" not in picked and (replies := _reply_like(table, picked)):
        raise _whose_answer(table, picked, f"has `answer` beside `{replies[0]}`")
    table, picked = with_a_row_per_sample(table, picked)
    answer_is_unclear &= "answer" in picked
    if tasks is not None:
        env = environment(tasks["env"][0]) if tasks.height else env
    elif ("answer" not in picked or "reference" in (columns or ())) and is_open_ended(table, picked, columns, env):
        reading = dataclasses.replace(reading, open_ended=True)
        if "source_id" not in {*picked, *(columns or ())} and (ids := table.named(["prompt_id"])):
            picked["source_id"] = ids[0]
    env = env or (OPEN_ENDED if reading.open_ended else default_environment())
    given, replaced = run_columns(table, picked, env)
    about_tasks = {ours: theirs for ours, theirs in picked.items() if ours not in (*RUN, "source_id", "source_correct")}
    verdicts = verdicts_in(table, picked["source_correct"]) if "source_correct" in picked else None
    if verdicts is not None:
        replaced |= {picked["source_correct"]} & {"correct", "source_correct"}
    elif (columns or {}).get("source_correct"):
        raise QakitError(
            f"{table.name}: `{picked['source_correct']}` holds no verdicts, such as true and false, or 1 and 0."
        )
    rest = dataclasses.replace(table, frame=table.frame.drop(replaced))
    if tasks is None:
        has_chats = "messages" in given and not given["messages"].has_nulls()
        if has_chats and env.prompt is None and "question" not in picked and "messages" not in rest.frame.columns:
            rest, about_tasks["question"] = _with_prompts(rest, given["messages"]), "messages"
        rows = _own_tasks(rest, about_tasks, env, reading, given["answer"])
        if "source_id" in picked:
            draws = [given[each] for each in ("run", "model", "sample") if each in given]
            draws += [table.text(each) for each in table.named(["step"])]
            rows = with_equal_wording_apart(rows, table.text(picked["source_id"]), draws)
    else:
        rows = _joined_tasks(table, rest.frame, picked=about_tasks, tasks=tasks)
    runs = complete_runs(rows.with_columns(**given), name, default_name)
    repeats = runs.select(~pl.struct(ROW_KEY).is_first_distinct()).to_series().arg_true()
    if len(repeats):
        raise QakitError(f"{table.where(repeats[0])} repeats an earlier row's run, task and sample. Renumber `sample`.")
    if answer_is_unclear and _answers_are_references(runs):
        raise _whose_answer(table, picked, "has an `answer` that equals the reference in every row")
    if answer_is_unclear and _letters_are_not_the_replies(given["answer"], given["response"]):
        raise _whose_answer(table, picked, "has an `answer` that is often another letter than the reply gives")
    if verdicts is not None:
        failed = runs["stop"].is_in(FAILED_STOPS)
        runs = set_aside(runs, ["source_correct"]).with_columns(source_correct=verdicts.set(failed, None))
    return runs if tasks is None else with_option_numbers(runs)


def _pick(table: Table, columns: Mapping[str, str | None] | None, joins: bool) -> dict[str, str]:
    answers, predictions = table.named(["answer"]), table.named(_RUN_NAMES["answer"])
    if answers and predictions and not columns:
        has_reference = joins or table.named(["reference", *_TASK_NAMES["reference"]])
        reference = {} if has_reference else {"reference": answers[0]}
        fixes = {f"to grade `{predictions[0]}`": naming(answer=predictions[0], **reference)}
        for reply in _candidates(table, "response", [*answers, *predictions])[:2]:
            fixes[f"to read the answer from `{reply}`"] = naming(response=reply, answer=None, **reference)
        raise FixableError(
            f"{table.name} has `{answers[0]}` beside `{predictions[0]}`, and either could be the answer. In qakit "
            "`answer` is the model's.",
            fixes,
        )
    if joins and "task_id" in table.frame.columns and isinstance(columns, Mapping | None):
        columns = columns or {}
        if "task_id" not in columns.values():
            columns = {"task_id": "task_id", **columns}  # qakit's own id wins over the source's
    names: Mapping[str, tuple[str, ...]] = _JOIN_NAMES
    if not joins:  # of several ids, the first in qakit's order is the task's
        ids = [name for name in ("source_id", "task_id", "question_id", "qid", "id", "uid") if table.named([name])]
        names = {**_TASK_NAMES, "source_id": tuple(ids[:1])}
    picked = table.pick({**_RUN_NAMES, **names, "source_correct": ()}, columns)
    if joins and "task_id" not in picked and (ids := table.named(["prompt_id"])):
        picked["task_id"] = ids[0]
    free = [name for name in table.frame.columns if name not in picked.values()]
    named = [name for name in free if NAMES_A_VERDICT.fullmatch(re.sub("[ -]", "_", name))]
    verdicts = [name for name in named if name == "correct"] or named
    if len(verdicts) == 1 and "source_correct" not in {*picked, *(columns or ())}:
        picked["source_correct"] = verdicts[0]
    if "answer" not in picked and "response" not in picked and "messages" in picked:
        picked["response"] = picked.pop("messages")
    if "answer" not in picked and "response" not in picked:
        raise _lacking(table, picked, "response", "no column with the model's answers")
    return picked


def _only_reply_is_chosen(picked: Mapping[str, str], columns: Mapping[str, str | None] | None, joins: bool) -> bool:
    """Return whether the user, with the reference settled, named a column such as `resps` over one called `answer`."""
    chosen = columns or {}
    response = chosen.get("response")
    if not response or "answer" in chosen or name_key(picked.get("answer")) != "answer":
        return False
    is_reply_like = _REPLY_LIKE.fullmatch(name_key(steps_of(response)[0]))
    return bool(is_reply_like) and (joins or "reference" in picked)


def _with_prompts(table: Table, transcripts: pl.Series) -> Table:
    """Add as `messages` each transcript up to its first tool call, or else up to its last message, the reply."""
    prompts = [list(takewhile(lambda each: not each["tool_calls"], chat[:-1])) for chat in transcripts.to_list()]
    frame = table.frame.with_columns(messages=transcripts)
    return dataclasses.replace(table, frame=frame, cells={**table.cells, "messages": prompts})


def _own_tasks(
    table: Table, picked: Mapping[str, str], env: Environment, reading: Reading, answers: pl.Series
) -> pl.DataFrame:
    if "reference" not in picked and not reading.open_ended:
        raise _lacking(table, picked, "reference", "no reference column, and no tasks= were given")
    if reading.options and "reference" in picked and _are_indexes(answers, table, picked):
        reading = dataclasses.replace(reading, options=False)
    return as_tasks(table, env, picked, answered=True, reading=reading)


def _are_indexes(answers: pl.Series, table: Table, picked: Mapping[str, str]) -> bool:
    """Return whether answers and references both number the options. Then 3 is not the option whose text is 3."""
    both = pl.concat([answers, table.text(picked["reference"])])
    if not answers.count() or not both.str.contains(r"^\d\d?$").all() or not (layout := find_layout(table, picked)):
        return False
    pairs = [(answer, row.texts) for answer, row in zip(answers, layout.rows, strict=True) if answer]
    are_in_range = all(int(answer) <= len(texts) for answer, texts in pairs)
    return are_in_range and any(answer not in texts for answer, texts in pairs)


def _joined_tasks(table: Table, rest: pl.DataFrame, picked: Mapping[str, str], tasks: pl.DataFrame) -> pl.DataFrame:
    """Return each row's task, followed by `rest`, the table's columns that are not about the run."""
    if "task_id" not in picked:
        raise _lacking(table, picked, "task_id", "no id to join the tasks on")
    rows = tasks_of_rows(tasks, table.text(picked["task_id"]).to_list(), table.where)
    for column in table.named(["question"]):
        asked = table.text(column)
        if len(others := ((asked != rows["question"]) & asked.is_in(tasks["question"].implode())).arg_true()):
            raise QakitError(
                f"{table.where(others[0])} has the id of one task and the question of another. Pass the tasks that "
                f"were answered. If the ids are right, remove `{column}`."
            )
    own = rest.drop(picked["task_id"], strict=False)
    return rows.with_columns(set_aside(own, {*RESERVED, *rows.columns}))


def _reply_like(table: Table, picked: Mapping[str, str]) -> list[str]:
    free = [name for name in table.frame.columns if name not in picked.values()]
    return [name for name in free if _REPLY_LIKE.fullmatch(name_key(name))]


def _letters_are_not_the_replies(answers: pl.Series, responses: pl.Series) -> bool:
    """Return whether the answers are all letters, and a fifth of the replies name other letters only."""
    if not answers.str.contains("^[A-J]$").all():
        return False
    letters = responses.str.extract_all(r"\b[A-J]\b")
    # "A" and "I" are words too, so they alone show no choice.
    has_chosen = responses.str.contains(r"\b[B-HJ]\b|^\W*A\W*$|\(A\)")
    differs = pl.select(pl.lit(has_chosen) & ~pl.lit(letters).list.contains(pl.lit(answers))).to_series()
    return differs.filter(answers.is_not_null()).sum() > len(answers) / 5


def _answers_are_references(runs: pl.DataFrame) -> bool:
    """Return whether every answer is its reference, in many rows or against what a reply says."""
    answer = pl.col("answer")
    equal = answer.str.to_lowercase().eq_missing(pl.col("reference").str.to_lowercase())
    if not runs.select(equal.all()).item():
        return False
    if runs.height >= _SUSPICIOUSLY_MANY:
        return True
    replied = with_answers(runs.with_columns(answer=None, stop=None))["answer"]
    not_in_reply = ~pl.col("response").str.contains(answer, literal=True)
    return bool(runs.select((not_in_reply & (answer != replied)).any()).item())


def _candidates(table: Table, ours: str, taken: Collection[str]) -> list[str]:
    return [name for name in table.frame.columns if name not in taken and re.search(_MAY_HOLD[ours], name.lower())]


def _lacking(table: Table, picked: Mapping[str, str], ours: str, lack: str) -> FixableError:
    names = _candidates(table, ours, picked.values())
    if ours == "response":  # `expected_output` is none
        names = [name for name in names if name not in _candidates(table, "reference", ())]
    or_none = " Map it to None if the tasks have none." if ours == "reference" else ""
    return FixableError(
        f"{table.name} has {lack} (found: {shorten(', '.join(table.frame.columns))}). "
        f"Name its {ours} in columns=.{or_none}",
        {f"for `{name}` as the {ours}": naming(**{ours: name}) for name in names},
        are_guesses=True,
    )


def _whose_answer(table: Table, picked: Mapping[str, str], finding: str) -> FixableError:
    column = picked["answer"]
    has_reference = "reference" in picked or "task_id" in picked
    as_reference = naming(answer=None) if has_reference else naming(reference=column)
    return FixableError(
        f"{table.name} {finding}. In qakit `answer` is the model's.",
        {"if it is the reference": as_reference, "if it is the model's here too": naming(answer=column)},
        are_guesses=True,
    )
