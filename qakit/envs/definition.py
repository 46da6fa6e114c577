"""`Environment`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from qakit.agent.ending import AnswerFormat, UserReader
from qakit.envs import arguments, dry_run, prompts
from qakit.envs.arguments import Rubric, expect
from qakit.envs.row_values import RowValue, columns_read, is_row_value, matching
from qakit.errors import QakitError, check_count
from qakit.replies import as_label, read_free_text, read_label
from qakit.schema import NEED_REFERENCE
from qakit.search.tavily import Tavily
from qakit.tables.table import Table

ACCURACY = pl.col("correct").cast(pl.Float64)
# Holds the cells that went into a user's prompt, until they have gone into the task's id.
SHOWN = "_qakit_shown"
# Even without tools there are spare turns, in which a model can mend a broken tool call.
_TURNS, _TURNS_WITH_TOOLS, _TURNS_WITH_SEARCH = 3, 10, 20
# Sites that republish tasks with their answers.
_BLOCKED = (
    "openreward.ai",
    "huggingface.co",
    "hf.co",
    "hf-mirror.com",
    "modelscope.cn",
    "kaggle.com",
    "github.com",
    "githubusercontent.com",
    "futurehouse.org",
)

# Every environment of this process, by name.
BUILT_IN: dict[str, "Environment"] = {}
USER_DEFINED: dict[str, "Environment"] = {}


class Environment:
    """An environment of your own: how its tasks are asked, answered, graded, rewarded and sorted into failure modes.

    It goes wherever an environment's name goes. Frames carry only `name`, which stands for the latest one made.

    - `system`: the system message; by default one that asks for a boxed answer, and lists the `labels`. There is none
      where a judge scores the reply and no expression in `rubrics` reads the verdict.
    - `prompt`: a polars expression or a function of a row, on any column, that returns text or a list of messages; by
      default the question with its options.
    - `read_answer`: from a reply's text after its thinking to the answer or None; by default the last box is read.
    - `labels`: fixed answers, in any case. They bring exact-match grading, macro-F1 and the confusion matrix.
    - `tools`: typed functions. `search=True` adds `web_search` and `fetch_url`, on `run_agent`'s `search=`.
    - `blocked`: sites that those two keep from the agent; by default, those that republish tasks with their answers.
    - `max_turns`: by default 3; 10 with tools; 20 with search.
    - `grader`, `judge_prompt`: what `grade` and `Judge` use when they are given none.
    - `rubrics`: `{"name": {"component": (weight, expression or function of a row)}}`. The first is the default.
    - `failure_modes`: `{"name": expression or function of a row}`, tried in order on wrong rows.

    >>> spam = qa.Environment("spam", prompt=pl.format("Is this spam? {}", "text"), labels=["spam", "ham"])
    >>> qa.grade(qa.run_agent(qa.load_tasks("mail.csv", env=spam), "gpt-6-luna"))
    """

    built_in = False
    any_layout = True  # its tasks may have options, worked solutions and a passage
    splits: Sequence[str] = ()  # of its published tasks; the first is the default
    usual_names: Mapping[str, Sequence[str]] = {}  # of the source's columns, beyond those of every environment
    content: Sequence[str] = (SHOWN,)  # columns that make a task what it is, beside its question and reference
    blocked_advice = "Use another source."  # what the agent is told on opening a blocked site
    search_steps: tuple[str, ...] = ()  # of the search funnel
    exports: Mapping[str, Callable[[pl.DataFrame], Any]] = {}  # format: from runs to JSON data

    def __init__(
        self,
        name: str,
        *,
        system: str | None = None,
        prompt: RowValue | None = None,
        read_answer: Callable[[str], Any] | None = None,
        labels: Sequence[str] = (),
        tools: Sequence[Callable[..., Any]] = (),
        search: bool = False,
        blocked: Sequence[str] = _BLOCKED,
        max_turns: int | None = None,
        grader: Any = None,
        judge_prompt: str | None = None,
        rubrics: Mapping[str, Rubric] | None = None,
        failure_modes: Mapping[str, RowValue] | None = None,
    ) -> None:
        try:
            self.name = arguments.name(name)
            if name in BUILT_IN:
                raise QakitError("that name belongs to a built-in environment. Choose another.")
            expect(isinstance(system, str | None), "system", "text", system)
            example = f'{arguments.ROW_VALUE}, such as pl.format("Solve: {{}}", "question")'
            expect(prompt is None or is_row_value(prompt), "prompt", example, prompt)
            expect(read_answer is None or callable(read_answer), "read_answer", "a function of text", read_answer)
            expect(isinstance(search, bool), "search", "True or False (run_agent takes the back end)", search)
            has_text = isinstance(judge_prompt, str) and judge_prompt.strip()
            expect(judge_prompt is None or has_text, "judge_prompt", "text", judge_prompt)
            are_sites = isinstance(blocked, list | tuple) and all(isinstance(site, str) and site for site in blocked)
            expect(are_sites, "blocked", 'a list of sites, such as ["example.org"]', blocked)
            if max_turns is not None:
                check_count("max_turns", max_turns)
            self.labels = arguments.labels(labels)
            self.tools = arguments.tools(tools, search)
            self.judge_prompt = judge_prompt or prompts.JUDGE_PROMPT
            self.grader = arguments.grader(grader, self.judge_prompt)
            self.rubrics = arguments.rubrics(
                {"accuracy": {"accuracy": (1.0, ACCURACY)}} if rubrics is None else rubrics
            )
            self.failure_modes = arguments.failure_modes({} if failure_modes is None else failure_modes)
        except QakitError as error:
            raise QakitError(f"Environment {name!r}: {error}") from None
        self.prompt = prompt
        self.search = search
        self.blocked = tuple(blocked)
        self.max_turns = self._usual_turns() if max_turns is None else int(max_turns)
        values = [value for rubric in self.rubrics.values() for _, value in rubric.values()]
        is_judged = any(not is_row_value(value) for value in values)
        read = {column for value in values if isinstance(value, pl.Expr) for column in columns_read(value) or ()}
        scores_whole_reply = is_judged and not (self.labels or grader or read.intersection(NEED_REFERENCE))
        # What a function reads is not known until it runs.
        self.may_read_reference = not scores_whole_reply or any(map(callable, values))
        if system is None:
            system = "" if scores_whole_reply else prompts.default_system(self.labels, read_answer is not None, search)
        self.system = system
        self.answer_format = self._answer_format(read_answer)
        self.register()

    def register(self) -> None:
        """Make this the environment that its name stands for. The latest wins, so that a cell can be run again."""
        if not self.built_in:
            USER_DEFINED[self.name] = self

    def _usual_turns(self) -> int:
        if self.search:
            return _TURNS_WITH_SEARCH
        return _TURNS_WITH_TOOLS if self.tools else _TURNS

    def _answer_format(self, read_answer: Callable[[str], Any] | None) -> AnswerFormat:
        if read_answer is not None:
            return AnswerFormat(functools.partial(_read_as_label, UserReader(self.name, read_answer), self.labels))
        if self.labels:
            return AnswerFormat(functools.partial(read_label, labels=self.labels))
        return AnswerFormat(read_free_text)

    def __repr__(self) -> str:
        return f"Environment({self.name!r})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Be found by name in the process that unpickles this, such as a Dask worker."""
        self.__dict__.update(state)
        self.register()

    def about(self, argument: str, *keys: str) -> str:
        """Name a part of the definition, to open an error: `Environment 'quiz': rubrics['main']['short']`."""
        return f"Environment {self.name!r}: {argument}" + "".join(f"[{key!r}]" for key in keys)

    # Tasks

    def load(self, split: str) -> Table:
        """Return the rows of a published split."""
        raise QakitError(f"{self!r} has no tasks of its own. Pass yours, as in load_tasks(file, env=...).")

    def shape(self, tasks: pl.DataFrame, source: Table, answered: bool = False) -> pl.DataFrame:
        """Add `prompt`, its `earlier_turns` and the `content` columns to a frame with qakit's names for the source's.

        Tasks that are `answered` already may lack what the prompt reads. Their prompt is then the question.
        """
        # The prompt may call a column by qakit's name or by the source's.
        rows = tasks.drop("task_id", "prompt")
        rows = rows.with_columns(source.frame.drop(rows.columns, strict=False))
        prompt = prompts.default_prompt if self.prompt is None else self.prompt
        try:
            made, shown = prompts.make_prompts(self.about("prompt"), prompt, rows, source)
        except QakitError:
            if not answered:
                raise
            return tasks.with_columns(pl.lit("{}").alias(SHOWN), prompt="question")
        if not answered:
            prompts.check_answer_is_hidden(self.about("prompt"), prompt, rows, tasks.columns)
        return tasks.with_columns(shown.alias(SHOWN), *made)

    def with_labelled_references(self, tasks: pl.DataFrame, source: Table) -> pl.DataFrame:
        """Normalise each reference and alias to one of `labels`, and refuse a reference that is not among them."""
        if not self.labels:
            return tasks
        references = tasks["reference"]
        labels = {text: self.as_label(text) for text in references.drop_nulls().unique()}
        if unknown := [text for text, label in labels.items() if label is None]:
            row = references.is_in(unknown).arg_true()[0]
            raise QakitError(
                f"{self.about('labels')} are {', '.join(self.labels)}, but {source.where(row)} has the reference "
                f"{references[row]!r}. Correct it, or add it to labels."
            )
        aliases = {text: self.as_label(text) or text for listed in tasks["aliases"].to_list() for text in listed or ()}
        return tasks.with_columns(
            references.replace(labels), pl.col("aliases").list.eval(pl.element().replace(aliases))
        )

    def as_label(self, text: str) -> str | None:
        """Return the label that a text is, as written in `labels`."""
        return as_label(text, self.labels)

    # Running

    def check(self, tasks: pl.DataFrame) -> None:
        """Try the reader, the rubrics and the failure modes on a made-up answer to one of these tasks."""
        self.answer_format.read(dry_run.REPLY)
        row = scored = dry_run.wrong_row(tasks)
        if row.is_empty():
            return
        for rubric, components in self.rubrics.items():
            about = functools.partial(self.about, "rubrics", rubric)
            scored = scored.with_columns(dry_run.check_rubric(about, components, tasks, row))
        for mode, test in self.failure_modes.items():
            dry_run.check_value(self.about("failure_modes", mode), test, scored)

    def default_search(self, split: str | None) -> Any:
        """Return the search back end for a run that names none."""
        return Tavily()

    # Failure modes

    @property
    def mode_names(self) -> tuple[str, ...]:
        return tuple(self.failure_modes)

    def find_modes(self, rows: pl.DataFrame, modes: pl.Series) -> pl.Series:
        """Fill in `modes`, which is null for each wrong row that no general mode explains."""
        for mode, test in self.failure_modes.items():
            found = matching(self.about("failure_modes", mode), test, rows, modes.is_null().arg_true())
            modes = modes.scatter(found, mode)
        return modes

    def steps_taken(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a column for each step of the search funnel: whether the episode took it, or null if not known."""
        return pl.DataFrame()

    # Training

    @property
    def package_name(self) -> str:
        """The name of the verifiers package that `qakit scaffold` writes."""
        return f"qakit_{self.name}".replace(".", "_")

    def training_splits(self, split: str | None, train_split: str | None) -> tuple[str | None, str | None]:
        """Fill in the split that is evaluated and the one that is trained on."""
        return split, train_split


def _read_as_label(read: UserReader, labels: tuple[str, ...], reply: str) -> str | None:
    """Read a reply by the user's function, and normalise an answer that is one of the labels."""
    answer = read(reply)
    if answer is None or not labels:
        return answer
    return as_label(answer, labels) or answer
