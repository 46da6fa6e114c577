"""`tune`."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl

from qakit.engine.failures import Kind, kind_of
from qakit.engine.folders import cache_folder
from qakit.engine.progress import Tally
from qakit.envs import default_environment, environment
from qakit.errors import QakitError, check_count, quietly
from qakit.graders.judge import Judge, placeholders
from qakit.graders.protocol import OneGrader
from qakit.models.backend import as_backend, name_of
from qakit.pipeline.grade import grade, graders_for
from qakit.pipeline.label_store import store_path
from qakit.pipeline.probe_grader import probe_grader
from qakit.schema import GRADE, require, require_unique_rows
from qakit.text import digest
from qakit.views.html import escape
from qakit.views.versions import SCORES, Version, history_html, results_html
from qakit.views.widgets import Panel, controls, counted, heading, line, menu, note, shown, ui, with_saved_labels, write

_TYPING_PAUSE = 0.4


class _Stopped(Exception):
    """Ends a background job that is no longer wanted."""


def tune(
    frame: pl.DataFrame,
    judge: Judge | Sequence[OneGrader] | None = None,
    *,
    probes: int = 20,
    labels: str | os.PathLike[str] | None = None,
    concurrency: int = 32,
    cache_dir: str | os.PathLike[str] | None = None,
    budget_usd: float | None = None,
) -> "Tuner":
    """Return a widget in which to edit a judge's prompt, grade with it, and see what changed. It calls only on a click.

    Reads the columns added by `run_agent`, `label`, and the labels saved by `explore` (in `labels`, if not in the usual
    place). `judge` is a `Judge`, or a list of graders that holds one. Each grading also probes the judge on `probes`
    tasks; `budget_usd` caps each grading. `.judge` is the result, ready for `grade`; `.versions` has all those tried.

    >>> tuner = qa.tune(graded, [qa.Rules(), qa.Judge()])
    >>> tuner
    """
    require(frame, ["task_id", "env", "question", "reference", "answer", "stop"], "tune")
    require_unique_rows(frame, "tune")
    check_count("probes", probes, 0)
    check_count("concurrency", concurrency)
    execution = {"concurrency": concurrency, "cache_dir": cache_folder(cache_dir), "budget_usd": budget_usd}
    return Tuner(frame, Judge() if judge is None else judge, probes, labels, execution)


class Tuner(Panel):
    """The widget that `tune` returns. Read `.judge` and `.versions`."""

    def __init__(self, frame: pl.DataFrame, judge: Any, probes: int, labels: Any, execution: dict[str, Any]) -> None:
        super().__init__(self._summary)
        listed = judge if isinstance(judge, list | tuple) else [judge]
        if not (judges := [each for each in listed if isinstance(each, Judge)]):
            raise QakitError(f"tune edits a judge's prompt, and {judge!r} has none. Pass Judge(), or a list with one.")
        graders_for(default_environment(), judge)
        # A judge always decides, so in a list only the first is ever asked.
        self._given, self._first, self._execution = judge, judges[0], execution
        self._frame, self._store = frame, store_path(labels).absolute()
        self._rows = with_saved_labels(frame, self._store)
        self._probed = _some_tasks(frame, probes)
        envs = frame["env"].value_counts().sort("count", "env", descending=True)["env"].to_list()
        envs = envs or [default_environment().name]
        prompt = self._first.prompt or environment(envs[0]).judge_prompt
        self._versions = [Version(prompt, self._rows if set(GRADE) <= set(frame.columns) else None)]
        self._stop_counting, self._stop_grading = threading.Event(), threading.Event()
        self._build(prompt, envs)
        with self._reporting():
            self._list(0)
        self._recount()

    @property
    def judge(self) -> Any:
        """The judge with the prompt as it stands in the box; if a list of graders was given, that list."""
        return self._graders(self._prompt.value)

    @property
    def versions(self) -> pl.DataFrame:
        """Each prompt tried, with its agreement on the `tune` and `held_out` labels. Version 0 is what was given."""
        rows = [{"version": at, "prompt": each.prompt, **each.scores()} for at, each in enumerate(self._versions)]
        return pl.DataFrame(rows, schema={"version": pl.Int64, "prompt": pl.String, **SCORES})

    def close(self) -> None:
        for stop in ("_stop_counting", "_stop_grading"):
            getattr(self, stop, threading.Event()).set()  # ipywidgets also closes a widget whose making failed
        super().close()

    def _build(self, prompt: str, envs: list[str]) -> None:
        about = (
            f"The prompt of {name_of(self._first.model)}. {{question}}, {{reference}} and {{answer}} are filled in, "
        )
        about += "or added if you leave them out."
        if self._first.prompt is None and len(envs) > 1:
            about += f" This one is {envs[0]}'s; once edited, it is used for every environment."
        title, self._calls, self._status, self._history, self._results = (ui.HTML() for _ in range(5))
        write(title, note(about))
        self._prompt = ui.Textarea(
            prompt,
            rows=min(max(prompt.count("\n") + 3, 8), 20),
            placeholder="The environment's own prompt",
            layout={"width": "auto"},
        )
        self._start = ui.Button(description="Grade", icon="play", button_style="primary", disabled=not len(self._frame))
        self._cancel = ui.Button(description="Cancel", icon="stop", disabled=True)
        self._bar = shown(ui.IntProgress(layout={"width": "12em"}), False)
        self._chosen, self._against = menu("Show version", []), menu("Flips since", [])
        restore = ui.Button(description="Restore", icon="undo", tooltip="Put this version's prompt in the box")
        self._on(self._prompt, self._recount)
        self._on(self._start, self._begin)
        self._on(self._cancel, lambda: self._stop_grading.set())
        self._on(self._chosen, lambda: self._list(self._chosen.value))
        self._on(self._against, self._draw)
        self._on(restore, self._restore)
        box = controls(title, self._prompt, line(self._start, self._cancel, self._calls), line(self._bar, self._status))
        self._hold(box, self._problem, self._history, line(self._chosen, restore, self._against), self._results)

    def _graders(self, prompt: str) -> Any:
        if prompt == self._versions[0].prompt:
            return self._given
        edited = Judge(self._first.model, prompt=prompt if prompt.strip() else None, votes=self._first.votes)
        return edited if self._given is self._first else [edited if g is self._first else g for g in self._given]

    def _in_background(self, job: Callable[[], None]) -> None:
        def work() -> None:
            # The widget itself says which rows have no verdict.
            with self._reporting(), contextlib.suppress(_Stopped), quietly():
                job()

        threading.Thread(target=work, name="qakit-tuner", daemon=True).start()

    def _recount(self) -> None:
        self._stop_counting.set()
        self._stop_counting = threading.Event()
        write(self._calls, note("Counting calls…"))
        self._in_background(partial(self._count, self._prompt.value, self._stop_counting))

    def _count(self, prompt: str, stop: threading.Event) -> None:
        """Grade from the cache alone, to see what is missing from it."""

        def check(_: object = None) -> None:
            if stop.is_set():
                raise _Stopped

        stop.wait(_TYPING_PAUSE)
        check()
        graders = self._graders(prompt)
        dry = {"cache": "only", "cache_dir": self._execution["cache_dir"], "progress": check}
        missing = grade(self._frame, graders, **dry).filter(kind_of("grade_error") == Kind.NOT_CACHED.value)
        # Equal requests are sent once, but only through the cache, which a Python function never uses.
        read = {"env", "question", "reference", "aliases", "answer", *placeholders(prompt, missing.columns)}
        cached = as_backend(self._first.model).is_cached
        rows = missing.select(read & set(missing.columns)).n_unique() if cached and len(missing) else len(missing)
        probes = int(probe_grader(self._probed, graders, **dry)["ungraded"].sum()) if len(self._probed) else 0
        rows, probes = rows * self._first.votes, probes * self._first.votes
        said = f"Up to {counted(rows + probes, 'call')}: {rows:,} for {counted(len(self._frame), 'row')}"
        check()
        write(self._calls, note(f"{said}, {probes:,} for the probes." if rows + probes else "No calls needed."))

    def _keep(self, prompt: str) -> int:
        """Give the number of the version with this prompt, adding it if it is new."""
        if prompt not in (tried := [version.prompt for version in self._versions[1:]]):
            self._versions.append(Version(prompt))
        return [*tried, prompt].index(prompt) + 1

    def _begin(self) -> None:
        if self._start.disabled:  # a double click arrives before the browser hears that the button is off
            return
        self._rows = with_saved_labels(self._frame, self._store)
        for version in self._versions:  # labels added since then count for every version
            if version.graded is not None:
                version.graded = version.graded.with_columns(self._rows["label"])
        self._stop_counting.set()
        self._stop_grading = threading.Event()
        self._running(True)
        self._in_background(partial(self._grade, self._keep(self._prompt.value)))

    def _running(self, running: bool) -> None:
        shown(self._bar, running)
        self._cancel.disabled, self._start.disabled = not running, running

    def _grade(self, number: int) -> None:
        version, execution, spent = self._versions[number], dict(self._execution), {}

        def tick(stage: str, tally: Tally) -> None:
            spent[stage] = tally
            self._bar.max, self._bar.value = max(tally.total, 1), tally.done
            write(self._status, note(f"{stage} {tally.done:,} of {tally.total:,}; {tally}"))
            if self._stop_grading.is_set():
                raise _Stopped

        outcome = "Stopped. Calls that finished are in the cache."
        try:
            graders = self._graders(version.prompt)
            version.graded = grade(self._rows, graders, progress=partial(tick, "Grading"), **execution)
            if execution["budget_usd"]:
                execution["budget_usd"] = max(execution["budget_usd"] - sum(t.usd for t in spent.values()), 0)
            if len(self._probed):
                version.probes = probe_grader(self._probed, graders, progress=partial(tick, "Probing"), **execution)
            outcome = f"Version {number} is graded."
        finally:
            usd, unpriced = sum(t.usd for t in spent.values()), sum(t.unpriced for t in spent.values())
            cost = f"Spent ${usd:.4f}" + f", and {counted(unpriced, 'call')} of unknown price" * bool(unpriced)
            write(self._status, note(f"{outcome} {cost}."))
            with self._reporting():
                self._list(number if version.graded is not None else self._chosen.value)
                self._recount()
            self._running(False)

    def _restore(self) -> None:
        if self._prompt.value.strip() and all(self._prompt.value != each.prompt for each in self._versions):
            self._keep(self._prompt.value)  # an edit that was never graded would otherwise be lost
        self._prompt.value = self._versions[self._chosen.value].prompt
        self._list(self._chosen.value)
        self._recount()

    def _list(self, number: int) -> None:
        """Show the versions, and this one against the graded one before it."""
        graded = [at for at, version in enumerate(self._versions) if version.graded is not None]
        self._chosen.options = [(str(at), at) for at in range(len(self._versions))]
        self._against.options = [(f"version {at}", at) for at in graded]
        self._against.value = max((at for at in graded if at < number), default=None)
        self._chosen.value = number
        shown(self._against, len(graded) > 1)
        write(self._history, history_html(self.versions))
        self._draw()

    def _draw(self) -> None:
        write(self._results, results_html(self._versions, self._chosen.value or 0, self._against.value))

    def _summary(self) -> str:
        prompt = heading(f"The prompt of {name_of(self._first.model)}") + f"<pre>{escape(self._prompt.value)}</pre>"
        return prompt + self._history.value + self._results.value


def _some_tasks(frame: pl.DataFrame, count: int) -> pl.DataFrame:
    """Pick tasks to probe by their ids alone, so that the cache serves them whatever the order of the rows."""
    usable = frame["task_id"].is_first_distinct() & (frame["reference"].cast(pl.String).str.strip_chars() != "")
    picked = sorted(frame["task_id"].filter(usable), key=digest)[:count]
    return frame.filter(usable & frame["task_id"].is_in(picked))
