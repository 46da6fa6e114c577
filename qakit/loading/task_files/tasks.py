"""A table's rows as tasks, for `load_tasks` and `load_runs` alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import polars as pl

from qakit.conversations import EARLIER, earlier_column, with_last_questions
from qakit.envs import Environment
from qakit.envs.definition import SHOWN
from qakit.errors import QakitError
from qakit.frames import nested
from qakit.loading.task_files import cells
from qakit.loading.task_files.answer_keys import FINDERS
from qakit.loading.task_files.columns import require_columns
from qakit.loading.task_files.multiple_choice import Choice, answers_for, read_choices
from qakit.loading.task_files.open_ended import criteria_column, read_criteria
from qakit.loading.task_files.option_layouts import find_layout
from qakit.loading.task_files.references import SHAPES, Answers, read_answers, unanswerable_rows
from qakit.loading.task_files.solutions import final_reference
from qakit.messages import Json
from qakit.migrations.task_ids import as_released
from qakit.references import parts_of
from qakit.replies.declining import UNANSWERABLE
from qakit.schema import RESERVED, TASK, set_aside
from qakit.tables.table import Table
from qakit.task_ids import make_stem, with_variants

TEXTS = pl.List(pl.String)
_REFERENCE_KINDS = tuple({**FINDERS, **SHAPES})


@dataclass(frozen=True)
class Reading:
    """Whether a table's options and worked solutions are parsed, and how its references name an option."""

    options: bool = True
    worked_solutions: bool = True
    reference_is: str | None = None
    open_ended: bool = False  # the table has no references

    @classmethod
    def of(cls, columns: Mapping[str, str | None] | None, reference_is: str | None, worked_solutions: bool) -> Self:
        """Validate the arguments of `load_tasks` or `load_runs`."""
        if reference_is not in (None, *_REFERENCE_KINDS):
            kinds = ", ".join(map(repr, _REFERENCE_KINDS))
            raise QakitError(f"reference_is must be one of {kinds}, not {reference_is!r}.")
        is_without_options = isinstance(columns, Mapping) and columns.get("options", "") is None
        return cls(not is_without_options, worked_solutions, reference_is)


AS_THEY_ARE = Reading(options=False, worked_solutions=False, reference_is="aliases")


class _Columns(NamedTuple):
    """What a table's cells say, row by row."""

    questions: list[str | None]
    earlier: list[list[Json]]  # the turns before each question
    passages: list[str | None] | None
    answers: Answers  # as the file has them
    references: list[list[str]]  # in their shapes, with final answers in place of worked solutions
    aliases: list[list[str]]
    choices: list[Choice] | None


def as_tasks(
    table: Table,
    env: Environment,
    picked: Mapping[str, str],
    answered: bool = False,
    reading: Reading | None = None,
    ids: pl.Series | None = None,
) -> pl.DataFrame:
    """Return a table's rows as tasks, in order. `picked` maps qakit's names to its columns.

    Tasks that are `answered` already can do without the rest of their prompt. `ids` replace the usual stems.
    """
    env.register()
    reading = reading or Reading()
    if not env.any_layout:
        reading = replace(reading, options=False, worked_solutions=False)
    read = _read_columns(table, env, picked, answered, reading)
    tasks = _frame(table, env, picked, read)

    # The prompt, then the id. Without a question, only the environment's prompt can say what was asked.
    tasks = env.shape(tasks, table, answered and None not in read.questions)
    hashed = tasks if reading.open_ended else as_released(tasks, table, picked, read.answers.texts)
    if any(read.earlier):
        hashed = hashed.with_columns(question=_conversations(read, reading).fill_null(hashed["question"]))
    if ids is None:
        parts = hashed.select("source_id", "question", "reference", *env.content).iter_rows()
        ids = pl.Series([make_stem(env.name, source_id, content) for source_id, *content in parts], dtype=pl.String)
    tasks = tasks.with_columns(task_id=ids).drop(SHOWN, strict=False)

    # The reference comes last, since it is a letter only if the prompt letters the options.
    references = _chosen(tasks, read.choices, env, answered) if read.choices else read.references
    aliases = read.aliases
    if not env.labels and (marked := unanswerable_rows(table, picked.get("reference"), read.answers)):
        references = [[UNANSWERABLE] if row in marked else texts for row, texts in enumerate(references)]
        aliases = [[] if row in marked else texts for row, texts in enumerate(aliases)]
    if references != read.answers.texts:
        originals = (", ".join(texts) or None for texts in read.answers.texts)
        tasks = _with_own(tasks, pl.Series("source_reference", originals, pl.String))
        tasks = _with_answers(tasks, references, aliases)
    if reading.reference_is != "text":
        tasks = tasks.with_columns(reference=pl.when(~pl.col("reference").is_in(cells.ERRORS)).then("reference"))

    passages = None
    if read.passages and env.prompt is None:
        # A source's id tells its tasks apart already, and then runs with and without the passage can be compared.
        passages = [None if given else text for given, text in zip(tasks["source_id"], read.passages, strict=True)]
        tasks = tasks.with_columns(prompt=pl.concat_str("context", "prompt", separator="\n\n", ignore_nulls=True))
    tasks = env.with_labelled_references(tasks, table).with_columns(
        pl.col("question").fill_null(pl.col("prompt")),
        pl.col("domain").fill_null("Other"),
        pl.col("cluster").fill_null(pl.col("task_id")),
    )
    return with_follow_ups(with_variants(tasks, passages), env).select(*TASK, pl.exclude(*TASK))


def with_follow_ups(tasks: pl.DataFrame, env: Environment) -> pl.DataFrame:
    """Where an environment's conversation goes on after the file's question, that becomes `source_question`."""
    if env.prompt is None or EARLIER not in tasks.columns:
        return tasks
    asked = with_last_questions(tasks, pl.col(EARLIER).is_not_null())
    if asked["question"].equals(tasks["question"]):
        return tasks
    return _with_own(asked, tasks["question"].alias("source_question"))


def _conversations(read: _Columns, reading: Reading) -> pl.Series:
    """Return the text that stands for each conversation in its id, and null for a plain question.

    Beside a reference, a lone system message is no part of the id: labels are stored under ids made without it.
    """
    texts = [
        " ".join([*(f"[{each['role']}] {each['content']}" for each in turns), f"[user] {question}"])
        if any(reading.open_ended or each["role"] != "system" for each in turns)
        else None
        for turns, question in zip(read.earlier, read.questions, strict=True)
    ]
    return pl.Series(texts, dtype=pl.String)


def _read_columns(
    table: Table, env: Environment, picked: Mapping[str, str], answered: bool, reading: Reading
) -> _Columns:
    layout = find_layout(table, picked) if reading.options else None
    needed = ["question"] if env.prompt is None else []
    if not reading.open_ended and not (layout and any(options.right for options in layout.rows)):
        needed.append("reference")
    require_columns(table, picked, needed)

    questions: list[str | None] = [None] * table.frame.height
    earlier: list[list[Json]] = [[] for _ in questions]
    if "question" in picked:
        questions, earlier = cells.read_prompts(table, picked["question"])
    if not any(earlier):
        earlier = cells.read_earlier_turns(table) or earlier
    passages = cells.read_passages(table, picked["context"]) if "context" in picked and env.any_layout else None
    for row, question in enumerate(questions if "question" in needed else ()):
        if question is None and passages and passages[row] and table.named(["instruction"]):
            questions[row], passages[row] = passages[row], None  # Alpaca leaves `input` blank in most rows
        elif question is None:
            raise QakitError(f"{table.where(row)} has no question. Fill it in, or remove the row.")
    empty: list[list[str]] = [[] for _ in questions]
    answers = Answers(empty, empty, nested=False)
    if "reference" in picked:
        are_options = bool(layout and not layout.are_distractors)
        answers = read_answers(table, picked["reference"], are_options, reading.reference_is)
    aliases = cells.read_lists(table, picked["aliases"]) if "aliases" in picked else empty
    references = answers.references
    if reading.worked_solutions:
        references = [
            [text if parts_of(text) else final_reference(text) or text for text in texts] for texts in references
        ]
    kind = reading.reference_is if reading.reference_is in FINDERS else None
    choices = layout and read_choices(table, layout, questions, references, kind, answered)
    return _Columns(questions, earlier, passages, answers, references, aliases, choices)


def _frame(table: Table, env: Environment, picked: Mapping[str, str], read: _Columns) -> pl.DataFrame:
    """Return the task columns that a prompt may read, and after them the source's own."""
    plain = {name: table.text(picked[name]) for name in ("source_id", "domain", "cluster", "split") if name in picked}
    tasks = pl.DataFrame({"question": pl.Series(read.questions, dtype=pl.String), **plain})
    tasks = tasks.with_columns(pl.lit(None, kind).alias(name) for name, kind in TASK.items() if name not in tasks)
    used = [picked[name] for name in TASK if name in picked and not (name == "reference" and read.answers.nested)]
    tasks = tasks.with_columns(set_aside(table.frame.drop(set(used), strict=False), RESERVED))
    tasks = _with_answers(tasks.with_columns(env=pl.lit(env.name)), read.answers.texts, read.aliases)
    if cells.read_earlier_turns(table) is None:
        tasks = set_aside(tasks, [EARLIER])
    tasks = tasks.with_columns(earlier_column(read.earlier)) if any(read.earlier) else tasks.drop(EARLIER, strict=False)
    if listed := criteria_column(table):
        criteria = read_criteria(table, listed)
        tasks = tasks.with_columns(criteria) if listed == criteria.name else _with_own(tasks, criteria)
    if read.choices:
        tasks = _with_own(tasks, nested("options", (choice.options for choice in read.choices), TEXTS))
    if read.passages is not None:
        return _with_own(tasks, pl.Series("context", read.passages, pl.String))
    if "context" in picked:  # the environment reads its own kind of passage
        return _with_own(tasks, table.frame[picked["context"]].alias("context"))
    return tasks


def _with_answers(tasks: pl.DataFrame, references: list[list[str]], aliases: list[list[str]]) -> pl.DataFrame:
    answers = nested("answers", (texts + others for texts, others in zip(references, aliases, strict=True)), TEXTS)
    return tasks.with_columns(reference=answers.list.first(), aliases=answers.list.slice(1))


def _with_own(tasks: pl.DataFrame, column: pl.Series) -> pl.DataFrame:
    """Add a column. The source's own of that name is kept as `source_<name>`, unless it says the same."""
    earlier = tasks.get_column(column.name, default=None)
    if earlier is not None and not (earlier.dtype == column.dtype and earlier.equals(column)):
        tasks = set_aside(tasks, [column.name])
    return tasks.with_columns(column)


def _chosen(tasks: pl.DataFrame, choices: list[Choice], env: Environment, answered: bool) -> list[list[str]]:
    """Return each row's reference and aliases. With fixed labels, that is whichever form of it is a label."""
    chosen = []
    for choice, question, prompt in zip(choices, tasks["question"], tasks["prompt"], strict=True):
        answers = answers_for(choice, question or "", prompt, answered)
        if env.labels:
            texts = [(choice.options or [])[at] for at in choice.right]
            forms = (answers, texts, choice.references)
            answers = next((form for form in forms if form and env.as_label(form[0]) is not None), answers)
        chosen.append(answers)
    return chosen
