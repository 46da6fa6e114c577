"""The tuner without its controls: a frame, a judge, the labels, and the saved versions of the prompt."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from qakit.engine.failures import NOT_CACHED
from qakit.engine.progress import Progress, Tally
from qakit.envs import default_environment, environment
from qakit.errors import QakitError
from qakit.graders.judge import Judge, placeholders, prompt_warnings
from qakit.graders.protocol import Grader
from qakit.labels.alignment.align_judge import align_judge
from qakit.labels.labelled_rows import LabelledRows
from qakit.labels.leaks import label_leak, refuse_leaked_verdicts, refuse_leaking_prompt
from qakit.labels.probe_grader import probe_grader
from qakit.labels.queues import INFORMATIVE
from qakit.labels.tuning.prompt_store import PromptStore, prompts_folder
from qakit.labels.tuning.versions import FIRST_LABEL, OWN_LABEL, PLACE, Version
from qakit.migrations.judge_prompts import released_prompt
from qakit.migrations.variants import released_ids, released_keys
from qakit.models.backend import as_backend
from qakit.pipeline.grade import columns_read, grade, graders_for
from qakit.schema import FOLDS, GRADE, ROW_KEY, drop_from
from qakit.text import digest

Location = str | os.PathLike[str] | None
_SEEN = "seen"  # a digest of a row's key and of all that the judge is shown of it


class _Announced(Exception):
    """Ends `align_judge` once it has reported the most calls that it may make."""


@dataclass
class CallCount:
    rows: int
    probes: int


class Tuning:
    """The store is the one record of versions and verdicts, so every tuner on it shows the same."""

    def __init__(
        self,
        frame: pl.DataFrame,
        judge: Any,
        probes: int,
        labels: Location,
        annotator: str | None,
        prompts: Location,
        execution: dict[str, Any],
    ) -> None:
        listed = judge if isinstance(judge, list | tuple) else [judge]
        judges = [each for each in listed if isinstance(each, Judge)]
        if not judges:
            raise QakitError(f"tune edits a judge's prompt, and {judge!r} has none. Pass Judge(), or a list with one.")
        graders_for(default_environment(), judge)
        self._given = judge
        self.judge = judges[0]  # a judge always decides, so in a list only the first is ever asked
        self.backend = as_backend(self.judge.model)
        self.frame = frame
        self.execution = execution
        self.probed = _some_tasks(frame, probes)
        commonest_first = frame["env"].value_counts().sort("count", "env", descending=True)["env"].to_list()
        self.envs: list[str] = commonest_first or [default_environment().name]
        self.given_prompt = self.judge.prompt or environment(self.envs[0]).judge_prompt
        refuse_leaking_prompt(self.given_prompt)
        refuse_leaked_verdicts(frame)
        self.store = PromptStore(prompts_folder(prompts, self.envs, self.backend.name))
        self._labels = LabelledRows(frame, labels, annotator)
        self.annotator = self._labels.annotator
        self._folds = self._labels.folds()
        own_folds = frame["fold"] if "fold" in frame.columns else pl.Series()
        self.has_other_folds = not {str(fold) for fold in own_folds.drop_nulls().unique()} <= set(FOLDS)
        if own_folds.count() and not self.has_other_folds:
            self._folds = own_folds.cast(pl.String).fill_null(self._folds)
        self._columns = drop_from(frame, "grade").columns
        self._digests: dict[tuple[str, ...], pl.Series] = {}
        self.versions: list[Version] = []

        # A draft must not take the place of another starting prompt, or of the prompt for other tasks.
        is_default = self.given_prompt == default_environment().judge_prompt
        start = released_prompt(self.given_prompt) if is_default else self.given_prompt
        scope = digest([start, released_ids(frame["task_id"]).cast(pl.String).unique().sort().to_list()], 12)
        self._draft_name = f"draft-{scope}"
        self.suggestion_name = f"suggestion-{scope}"
        self.browser_key = f"qakit-draft-{digest([str(self.store.folder), scope], 12)}"
        self.draft = self._last_saved = self._saved_draft()
        for other in self.store.prompts("draft"):
            if other != self.draft:
                self._keep_if_new(other)
        self.read_labels(reorder=True)
        self.read_versions()

    @property
    def labelled(self) -> pl.DataFrame:
        return self._labels.frame.with_columns(fold=self._folds)

    def graders(self, prompt: str) -> Any:
        """Return what was passed as the judge, with this prompt."""
        if prompt == self.given_prompt:
            return self._given
        edited = Judge(self.judge.model, prompt=prompt if prompt.strip() else None, votes=self.judge.votes)
        if self._given is self.judge:
            return edited
        return [edited if each is self.judge else each for each in self._given]

    def warnings(self) -> list[str]:
        if leak := label_leak(self.draft):
            return [leak]
        return prompt_warnings(self.draft, self._columns) if self.draft.strip() else []

    def save_draft(self, prompt: str) -> None:
        self.draft = prompt
        on_disk = self._saved_draft()
        if on_disk not in (self._last_saved, prompt):  # another tuner has written since
            self._keep_if_new(on_disk)
        if prompt == self.given_prompt:
            self.store.remove(self._draft_name)
        elif prompt != on_disk:
            self.store.write(self._draft_name, prompt)
        self._last_saved = prompt

    @property
    def is_saved(self) -> bool:
        return self.draft == self._last_saved

    def replace_draft(self, prompt: str) -> None:
        """Put another prompt in the box. An edit that was never graded becomes a version, or it would be lost."""
        self._keep_if_new(self.draft)
        self.save_draft(prompt)

    def _saved_draft(self) -> str:
        record = self.store.read(self._draft_name)
        return self.given_prompt if record is None else str(record["prompt"])

    def _keep_if_new(self, prompt: str) -> None:
        if prompt.strip() and prompt != self.given_prompt:
            self.store.keep_version(prompt)

    def number_of(self, prompt: str) -> int:
        """Return the number of the saved version with this prompt."""
        return self.store.prompts("version").index(prompt) + 1

    def read_labels(self, *, reorder: bool = False) -> bool:
        """Catch up with the label store, which only ever grows, and return whether it had grown.

        Rows are listed by the labels that they had at the last `reorder`, so that a relabelled one stays in place.
        """
        has_grown = self._labels.catch_up()
        if reorder:
            self._first_labels = self.labelled["label"].alias(FIRST_LABEL)
        return has_grown

    def relabel(self, place: int, label: bool) -> None:
        self.read_labels()
        row = self.labelled.row(place, named=True)
        # A row that is first labelled because it flipped is no random draw.
        queue = INFORMATIVE if row["label"] is None and not row.get("label_votes") else None
        self._labels.save_label(row, label, queue)

    def read_versions(self) -> None:
        rows = self.labelled.drop("prompt", "messages", "response", strict=False)  # rows are listed by their answers
        rows = rows.with_columns(self._first_labels, self._labels.own.alias(OWN_LABEL)).with_row_index(PLACE)
        versions = [self._as_given(rows)]
        for prompt in self.store.prompts("version"):
            saved = self.store.read_table(self._verdicts_name(prompt))
            graded = None
            if saved is not None and not label_leak(prompt):
                saved = self._upgraded(saved, prompt)
                verdicts = self._seen(prompt).to_frame().join(saved, on=_SEEN, how="left", maintain_order="left")
                if verdicts["correct"].count() or verdicts["grade_error"].count():
                    graded = rows.with_columns(verdicts.drop(_SEEN))
            probes = self.store.read_table(self._probes_name(prompt))
            versions.append(Version(prompt, graded, probes, wants_probes=not self.probed.is_empty()))
        self.versions = versions

    def _as_given(self, rows: pl.DataFrame) -> Version:
        if not set(GRADE) <= set(rows.columns):
            return Version(self.given_prompt)
        own = {"no_answer", *(each.name for each in self._resolved(self.given_prompt))}
        deciders = rows.filter(pl.col("correct").is_not_null())["grader"].fill_null("an unnamed grader")
        return Version(self.given_prompt, rows, other_graders=sorted(set(deciders.unique()) - own))

    def save_verdicts(self, prompt: str, graded: pl.DataFrame) -> None:
        """Add to a version's verdicts. Those of other rows stay, and a failure never replaces a verdict."""
        name = self._verdicts_name(prompt)
        verdicts = graded.select(self._seen(prompt), *GRADE)
        earlier = self.store.read_table(name)
        if earlier is not None:
            both = pl.concat([verdicts, earlier]).sort(pl.col("correct").is_null(), maintain_order=True)
            verdicts = both.unique(_SEEN, keep="first")
        self.store.write_table(name, verdicts)

    def save_probes(self, prompt: str, probes: pl.DataFrame) -> None:
        name = self._probes_name(prompt)
        earlier = self.store.read_table(name)
        if earlier is None or probes["ungraded"].sum() <= earlier["ungraded"].sum():
            self.store.write_table(name, probes)

    def _resolved(self, prompt: str) -> list[Grader]:
        return [each for env in sorted(self.envs) for each in graders_for(env, self.graders(prompt))]

    def _verdicts_name(self, prompt: str) -> str:
        return f"verdicts-{digest([each.settings() for each in self._resolved(prompt)], 12)}"

    def _probes_name(self, prompt: str) -> str:
        tasks = sorted(self.probed.select(released_ids(self.probed["task_id"]), "reference").cast(pl.String).rows())
        return f"probes-{digest([self._verdicts_name(prompt), tasks], 12)}"

    def _seen(self, prompt: str) -> pl.Series:
        """Identify rows by their content too, since a run that is made again keeps its keys."""
        columns = self._columns_seen(prompt)
        if columns not in self._digests:
            self._digests[columns] = _digests(self.frame.select(columns))
        return self._digests[columns]

    def _columns_seen(self, prompt: str) -> tuple[str, ...]:
        read = {*ROW_KEY, *columns_read([], ()), *placeholders(prompt, self._columns)}
        return tuple(sorted(read & set(self._columns)))

    def _upgraded(self, saved: pl.DataFrame, prompt: str) -> pl.DataFrame:
        """Find verdicts that were saved under other ids. A digest covers the options, so none goes to another task."""
        if not saved[_SEEN].is_in(self._seen(prompt).implode()).all():
            for rows in released_keys(self.frame.select(self._columns_seen(prompt))):
                today = dict(zip(_digests(rows), self._seen(prompt), strict=True))
                renamed = saved.with_columns(pl.col(_SEEN).replace(today))
                saved = pl.concat([saved, renamed]).unique(_SEEN, keep="first", maintain_order=True)
        return saved

    def _dry_run(self, progress: Progress) -> dict[str, Any]:
        return {"cache": "only", "cache_dir": self.execution["cache_dir"], "progress": progress}

    def cached_verdicts(self, prompt: str, reason: str) -> pl.DataFrame:
        """Grade without a call. `reason` is the error of the rows that would need one."""
        graded = grade(self.frame, self.graders(prompt), **self._dry_run(False))
        return graded.with_columns(pl.col("grade_error").replace(NOT_CACHED, reason))

    def most_calls_to_suggest(self, prompt: str) -> int:
        def announce(tally: Tally) -> None:
            raise _Announced(tally.total)

        try:
            align_judge(self.labelled, self.graders(prompt), **self._dry_run(announce))
        except _Announced as announced:
            return int(announced.args[0])
        raise AssertionError("align_judge did not report its calls")

    def count_calls(self, prompt: str, progress: Callable[[Tally], None]) -> CallCount:
        """Grade from the cache alone, to see what is missing from it."""
        graders = self.graders(prompt)
        dry = self._dry_run(progress)
        missing = grade(self.frame, graders, **dry).filter(grade_error=NOT_CACHED)
        rows = missing.height
        if rows and self.backend.is_cached:  # equal requests are sent once, but only through the cache
            read = {"env", "question", "options", "reference", "aliases", "answer"}
            read.update(placeholders(prompt, self._columns))
            rows = missing.select(read & set(missing.columns)).n_unique()
        probes = 0 if self.probed.is_empty() else int(probe_grader(self.probed, graders, **dry)["ungraded"].sum())
        return CallCount(rows * self.judge.votes, probes * self.judge.votes)


def _digests(rows: pl.DataFrame) -> pl.Series:
    return pl.Series(_SEEN, [digest(_as_text(row), 16) for row in rows.iter_rows()], dtype=pl.String)


def _as_text(row: tuple[Any, ...]) -> list[str]:
    """Leave out empty cells, so that a new, empty column does not detach the verdicts."""
    return [str(cell) for cell in row if cell is not None]


def _some_tasks(frame: pl.DataFrame, count: int) -> pl.DataFrame:
    """Pick tasks to probe by their ids alone, so that the cache serves them whatever the order of the rows."""
    usable = frame["task_id"].is_first_distinct() & (frame["reference"].cast(pl.String).str.strip_chars() != "")
    ids = released_ids(frame["task_id"])
    return frame.filter(usable & ids.is_in(sorted(ids.filter(usable), key=digest)[:count]))
