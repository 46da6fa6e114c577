"""A table's rows as tasks, for `load_tasks` and `load_runs` alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from qakit.envs import Environment
from qakit.envs.definition import SHOWN
from qakit.envs.registry import remember
from qakit.errors import QakitError, warn
from qakit.frames import nested
from qakit.loading.task_files import cells
from qakit.loading.task_files.answer_keys import FINDERS
from qakit.loading.task_files.columns import require_columns
from qakit.loading.task_files.multiple_choice import Choice, answers_for, read_choices
from qakit.loading.task_files.option_layouts import Layout, find_layout
from qakit.loading.task_files.solutions import final_reference
from qakit.schema import RESERVED, TASK, set_aside
from qakit.tables.error_values import without_error_references
from qakit.tables.table import Table
from qakit.text import digest, shorten

TEXTS = pl.List(pl.String)


@dataclass(frozen=True)
class Reading:
    """How much is made of a table's references."""

    options: bool = True
    worked_solutions: bool = True
    reference_is: str | None = None

    @classmethod
    def of(cls, columns: Mapping[str, str | None] | None, reference_is: str | None, worked_solutions: bool) -> Self:
        """Take the user's arguments."""
        if reference_is not in (None, *FINDERS):
            raise QakitError(f"reference_is must be one of {', '.join(map(repr, FINDERS))}, not {reference_is!r}.")
        is_without_options = isinstance(columns, Mapping) and columns.get("options", "") is None
        return cls(not is_without_options, worked_solutions, reference_is)


AS_THEY_ARE = Reading(options=False, worked_solutions=False)


def as_tasks(
    table: Table, env: Environment, picked: Mapping[str, str], answered: bool = False, reading: Reading | None = None
) -> pl.DataFrame:
    """Give a table's rows as tasks, in order. `picked` maps qakit's names to its columns.

    Tasks that are `answered` already can do without the rest of their prompt.
    """
    remember(env)
    reading = (reading or Reading()) if env.any_layout else AS_THEY_ARE
    layout = find_layout(table, picked) if reading.options else None
    needed = ["question"] if env.prompt is None else []
    if not (layout and any(options.right for options in layout.rows)):
        needed.append("reference")
    require_columns(table, picked, needed)

    questions = _questions(table, env, picked)
    answers = _answers(table, picked, layout)
    references = _final_references(table, answers.texts) if reading.worked_solutions else answers.texts
    choices = layout and read_choices(table, layout, questions, references, reading.reference_is, answered)
    aliases = _aliases(table, picked)

    tasks = _frame(table, picked, questions, answers)
    tasks = _with_answers(tasks.with_columns(env=pl.lit(env.name)), answers.texts, aliases)
    if choices:
        tasks = _with_own(tasks, nested("options", (choice.options for choice in choices), TEXTS))
    if "context" in picked:
        tasks = _with_passages(tasks, table, env, picked["context"])
    # Without a question, only the environment's prompt can say what was asked.
    tasks = env.shape(tasks, table, answered and not tasks["question"].has_nulls())
    tasks = tasks.with_columns(_task_ids(_as_typed(tasks, table, picked, answers), env)).drop(SHOWN, strict=False)

    if choices:
        references = _chosen(tasks, choices, env, answered)
    if references != answers.texts:
        tasks = _with_own(tasks, pl.Series("source_reference", map(_joined, answers.texts), pl.String))
        tasks = _with_answers(tasks, references, aliases)
    if "reference" in picked:
        tasks = without_error_references(tasks, table, picked["reference"])
    if "context" in picked and env.any_layout and env.prompt is None:
        tasks = tasks.with_columns(prompt=pl.concat_str("context", "prompt", separator="\n\n", ignore_nulls=True))
    tasks = env.with_labelled_references(tasks, table).with_columns(
        pl.col("question").fill_null(pl.col("prompt")),
        pl.col("domain").fill_null("Other"),
        pl.col("cluster").fill_null(pl.col("task_id")),
    )
    return tasks.select(*TASK, pl.exclude(*TASK))


def _questions(table: Table, env: Environment, picked: Mapping[str, str]) -> list[str | None]:
    if "question" not in picked:
        return [None] * table.frame.height
    questions = cells.read_questions(table, picked["question"])
    if env.prompt is None and None in questions:
        raise QakitError(f"{table.where(questions.index(None))} has no question. Fill it in, or remove the row.")
    return questions


def _answers(table: Table, picked: Mapping[str, str], layout: Layout | None) -> cells.Answers:
    if "reference" not in picked:
        return cells.Answers([[] for _ in range(table.frame.height)], [None] * table.frame.height, nested=False)
    return cells.read_answers(table, picked["reference"], are_options=bool(layout and not layout.are_distractors))


def _aliases(table: Table, picked: Mapping[str, str]) -> list[list[str]]:
    if "aliases" not in picked:
        return [[] for _ in range(table.frame.height)]
    return cells.read_lists(table, picked["aliases"])


def _final_references(table: Table, answers: list[list[str]]) -> list[list[str]]:
    finals = [[final_reference(text) or text for text in texts] for texts in answers]
    if worked := [row for row, texts in enumerate(answers) if finals[row] != texts]:
        warn(
            f"{len(worked)} references in {table.name} are worked solutions, so their final answers were taken (first: "
            f"{shorten(finals[worked[0]][0], 40)!r}). The whole text is in `source_reference`. To grade against it, "
            "pass worked_solutions=False."
        )
    return finals


def _frame(
    table: Table, picked: Mapping[str, str], questions: list[str | None], answers: cells.Answers
) -> pl.DataFrame:
    """Give the columns of a task that need no reading, and after them the source's own."""
    plain = {name: table.text(picked[name]) for name in ("source_id", "domain", "cluster", "split") if name in picked}
    tasks = pl.DataFrame({"question": pl.Series(questions, dtype=pl.String), **plain})
    tasks = tasks.with_columns(pl.lit(None, kind).alias(name) for name, kind in TASK.items() if name not in tasks)
    taken = {theirs for ours, theirs in picked.items() if ours in TASK and not (ours == "reference" and answers.nested)}
    taken.discard("answer_aliases")  # the first release kept it as the source's own
    return tasks.with_columns(set_aside(table.frame.drop(taken, strict=False), RESERVED))


def _with_answers(tasks: pl.DataFrame, references: list[list[str]], aliases: list[list[str]]) -> pl.DataFrame:
    answers = nested("answers", (texts + others for texts, others in zip(references, aliases, strict=True)), TEXTS)
    return tasks.with_columns(reference=answers.list.first(), aliases=answers.list.slice(1))


def _with_own(tasks: pl.DataFrame, column: pl.Series) -> pl.DataFrame:
    """Add a column. The source's own of that name is kept as `source_<name>`, unless it says the same."""
    earlier = tasks.get_column(column.name, default=None)
    if earlier is not None and not (earlier.dtype == column.dtype and earlier.equals(column)):
        tasks = set_aside(tasks, [column.name])
    return tasks.with_columns(column)


def _with_passages(tasks: pl.DataFrame, table: Table, env: Environment, column: str) -> pl.DataFrame:
    if not env.any_layout and column in table.frame.columns:  # the environment reads its own kind of passage
        return _with_own(tasks, table.frame[column].alias("context"))
    return _with_own(tasks, pl.Series("context", cells.read_passages(table, column), pl.String))


def _chosen(tasks: pl.DataFrame, choices: list[Choice], env: Environment, answered: bool) -> list[list[str]]:
    """Give each row's reference and aliases. With fixed labels, that is whichever form of it is a label."""
    chosen = []
    for choice, question, prompt in zip(choices, tasks["question"], tasks["prompt"], strict=True):
        answers = answers_for(choice, question or "", prompt, answered)
        if env.labels:
            texts = [(choice.options or [])[at] for at in choice.right]
            answers = next((each for each in (answers, texts, choice.references) if _is_label(each, env)), answers)
        chosen.append(answers)
    return chosen


def _is_label(answers: list[str], env: Environment) -> bool:
    return bool(answers) and env.as_label(answers[0]) is not None


def _joined(texts: list[str]) -> str | None:
    return ", ".join(texts) or None


def _as_typed(tasks: pl.DataFrame, table: Table, picked: Mapping[str, str], answers: cells.Answers) -> pl.DataFrame:
    """Put back the text of cells that spell a list or an object. An id stays the same however they are read."""
    first = pl.Series([next(iter(texts), None) for texts in answers.texts], dtype=pl.String)
    typed = pl.Series(answers.typed, dtype=pl.String)
    tasks = tasks.with_columns(reference=pl.when(typed.ne_missing(first)).then(typed).otherwise("reference"))
    question = picked.get("question")
    is_verls = picked.get("reference", "").startswith("reward_model")  # its ids never came from such text
    if question in table.frame.columns and table.frame[question].dtype == pl.String and not is_verls:
        is_text = pl.Series([isinstance(cell, str) for cell in table.values(question)], dtype=pl.Boolean)
        tasks = tasks.with_columns(question=pl.when(is_text).then(table.frame[question]).otherwise("question"))
    return tasks


def _task_ids(tasks: pl.DataFrame, env: Environment) -> pl.Series:
    """Give `env:source_id:hash of the content`. Saved runs and labels hang on this, so it can never change."""
    ids = []
    for source_id, *content in tasks.select("source_id", "question", "reference", *env.content).iter_rows():
        texts = [" ".join((part or "").split()) for part in content]
        parts = [env.name, source_id, digest(texts, 12)]
        ids.append(":".join(part for part in parts if part))
    return pl.Series("task_id", ids, pl.String)
