"""The tuner's side in the kernel. static/tuner.js is its side in the browser."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
import traitlets

from qakit.engine.calls import Execution
from qakit.engine.folders import cache_folder
from qakit.errors import check_count, quietly
from qakit.graders.judge import Judge
from qakit.graders.protocol import OneGrader
from qakit.labels.leaks import label_leak, refuse_leaking_prompt
from qakit.labels.tuning.session import Tuning
from qakit.labels.tuning.versions import OWN_LABEL, PLACE, flips_between, versions_table
from qakit.schema import require, require_unique_rows
from qakit.text import clean
from qakit.views.panel import Panel, error_text
from qakit.views.rendering import counted, render, row_html
from qakit.views.tuner.diffs import difference, edit_name
from qakit.views.tuner.jobs import JOBS, Job, Stopped

_TYPING_PAUSE = 0.4  # seconds
_PAGE = 20  # rows
_OPEN: "weakref.WeakSet[Tuner]" = weakref.WeakSet()
# Held by an action, and by background work while it updates the tuners.
_LOCK = threading.RLock()


def tune(
    frame: pl.DataFrame,
    judge: Judge | Sequence[OneGrader] | None = None,
    *,
    probes: int = 20,
    labels: str | os.PathLike[str] | None = None,
    annotator: str | None = None,
    prompts: str | os.PathLike[str] | None = None,
    concurrency: int = 32,
    cache_dir: str | os.PathLike[str] | None = None,
    budget_usd: float | None = None,
) -> "Tuner":
    """Return a widget in which to edit a judge's prompt, grade with it, and see what changed. It calls only on a click.

    Reads the columns added by `run_agent`, `label`, and the labels saved by `explore` (in `labels`, if not in the usual
    place). `judge` is a `Judge`, or a list of graders that holds one. Each grading also probes the judge on `probes`
    tasks; `budget_usd` caps each click. `.judge` is the result, ready for `grade`; `.versions` has all those tried.
    The draft, the versions and their verdicts are saved in the folder `prompts` (default: one for this environment and
    model in labels/prompts/), and come back when `tune` is called again.

    Labels given here are saved as `annotator`'s (default: your login name). Scores use the majority, without ties.

    >>> tuner = qa.tune(graded, [qa.Rules(), qa.Judge()])
    >>> tuner
    """
    require(frame, ["task_id", "env", "question", "reference", "answer", "stop"], "tune")
    require_unique_rows(frame, "tune")
    check_count("probes", probes, 0)
    Execution(concurrency, budget_usd=budget_usd)  # refuses a bad argument now, not at the first click
    execution = {"concurrency": concurrency, "cache_dir": cache_folder(cache_dir), "budget_usd": budget_usd}
    with _LOCK:  # a job that ends now must find the new tuner open
        return Tuner(Tuning(frame, Judge() if judge is None else judge, probes, labels, annotator, prompts, execution))


class Tuner(Panel):
    """The widget that `tune` returns. Read `.judge` and `.versions`."""

    script = "tuner.js"
    styles = ("tuner.css",)

    shell = traitlets.Unicode().tag(sync=True)
    draft = traitlets.Dict().tag(sync=True)  # the prompt, and the last edit in the browser that it includes
    calls = traitlets.Unicode().tag(sync=True)  # what Grade would take
    suggest_calls = traitlets.Unicode().tag(sync=True)
    jobs: "traitlets.List[dict[str, Any]]" = traitlets.List().tag(sync=True)  # traitlets 5.7 has no generics
    can_start = traitlets.Bool().tag(sync=True)
    results = traitlets.Unicode().tag(sync=True)

    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self._tuning = tuning
        self._edit = ""
        self._listed = _PAGE
        self._stop_counting = threading.Event()
        self.shell = render("tuner.html", tuning=tuning)
        graded = [number for number, version in enumerate(tuning.versions) if version.graded is not None]
        self._choose(max(graded, default=0))
        self._show_draft()
        self._show_jobs()
        self._show_results()
        self._recount()
        _OPEN.add(self)

    @property
    def judge(self) -> Any:
        """The judge with the prompt as it stands in the box; if a list of graders was given, that list."""
        return self._tuning.graders(self._tuning.draft)

    @property
    def versions(self) -> pl.DataFrame:
        """Each prompt tried, with its `state` and its agreement on the `tune` and `held_out` labels. 0 is as given."""
        with _LOCK:
            if self._tuning.read_labels():
                self._reload()
            return versions_table(self._tuning.versions)

    def close(self) -> None:
        with _LOCK:
            if self in _OPEN:  # ipywidgets also closes a widget whose making failed
                _OPEN.discard(self)
                self._stop_counting.set()
                if not _OPEN:  # nothing is left that could show or cancel them
                    for job in JOBS.values():
                        if job.is_running:
                            job.cancel()
        super().close()

    def static_html(self) -> str:
        return render("tuner_static.html", tuning=self._tuning, results=self._results_html(live=False))

    def act(self, action: dict[str, Any]) -> None:
        """Do what the browser asks. An action carries the box's `prompt`, so it applies to what was on screen."""
        handlers = {
            "draft": lambda: None,
            "grade": self._grade,
            "suggest": self._suggest,
            "cancel": lambda: self._cancel(action["job"]),
            "abandon": lambda: self._cancel(action["job"], abandon=True),
            "show": lambda: self._choose(int(action["version"])),
            "compare": lambda: self._compare(int(action["version"])),
            "more": self._list_more,
            "restore": lambda: self._tuning.replace_draft(self._tuning.versions[int(action["version"])].prompt),
            "accept": lambda: self._take_suggestion(as_version=True),
            "edit": lambda: self._take_suggestion(as_version=False),
            "dismiss": lambda: self._tuning.store.remove(self._tuning.suggestion_name),
            "label": lambda: self._tuning.relabel(int(action["row"]), action["label"] == "right"),
        }
        with _LOCK:
            before = self._tuning.draft
            self._edit = action.get("edit", self._edit)
            try:
                # Spending must stop even if the disk is full.
                if "prompt" in action and action["type"] not in ("cancel", "abandon"):
                    self._tuning.save_draft(clean(action["prompt"]))
                handlers[action["type"]]()
            finally:
                self._show_draft()
                if self._tuning.draft != before:
                    self._recount()
            if action["type"] not in ("draft", "cancel", "abandon", "suggest"):
                self._reload()

    def _grade(self) -> None:
        if self.can_start:  # a double click arrives before the browser hears that the button is off
            refuse_leaking_prompt(self._tuning.draft)
            self._tuning.store.keep_version(self._tuning.draft)
            job = Job(self._tuning, _tell_tuners)
            job.start(job.grade)

    def _suggest(self) -> None:
        if self.can_start:
            refuse_leaking_prompt(self._tuning.draft)
            self._tuning.read_labels()
            job = Job(self._tuning, _tell_tuners)
            job.start(job.suggest)

    def _cancel(self, job_id: str, *, abandon: bool = False) -> None:
        for job in JOBS.values():
            if job.id == job_id and job.is_running:
                job.cancel(abandon=abandon)

    def _take_suggestion(self, *, as_version: bool) -> None:
        store = self._tuning.store
        suggestion = store.read(self._tuning.suggestion_name)
        if suggestion is None:
            return
        self._tuning.replace_draft(suggestion["prompt"])
        if as_version:
            store.keep_version(suggestion["prompt"])
        store.remove(self._tuning.suggestion_name)

    def _choose(self, number: int) -> None:
        """Show this version, against the graded one before it."""
        earlier = [at for at, version in enumerate(self._tuning.versions[:number]) if version.graded is not None]
        self._shown = number
        self._compare(max(earlier, default=number))

    def _compare(self, number: int) -> None:
        self._against = number
        self._listed = _PAGE
        self._tuning.read_labels(reorder=True)

    def _list_more(self) -> None:
        self._listed += _PAGE

    def _reload(self) -> None:
        self._tuning.read_labels()
        self._tuning.read_versions()
        self._show_results()
        if not self._tuning.labelled["label"].equals(self._counted_labels):
            self._recount()

    def _follow(self, job: Job) -> None:
        if job.tuning.store.folder == self._tuning.store.folder:
            if job.is_running:
                self._stop_counting.set()
                self.calls = self.suggest_calls = ""
            else:
                self._show_outcome(job)
        self._show_jobs()

    def _show_outcome(self, job: Job) -> None:
        with self.reporting():
            self._tuning.read_labels(reorder=True)
            self._tuning.read_versions()
            if job.graded is not None:
                self._choose(job.graded)
            self._show_results()
        self._recount()

    def _show_draft(self) -> None:
        tuning = self._tuning
        self.draft = {"text": tuning.draft, "edit": self._edit, "saved": tuning.is_saved, "warnings": tuning.warnings()}

    def _show_jobs(self) -> None:
        """Show this store's latest job, and any other that is still spending."""
        own = JOBS.get(self._tuning.store.folder)
        views = [own.view()] if own else []
        for job in JOBS.values():
            if job is not own and job.is_running:
                view = job.view()
                views.append(view | {"text": f"Another tuner's job, with {job.tuning.backend.name}. {view['text']}"})
        self.jobs = views
        self.can_start = not self._tuning.frame.is_empty() and not (own and own.is_running)

    def _show_results(self) -> None:
        self.results = self._results_html(live=True)

    def _results_html(self, *, live: bool) -> str:
        tuning = self._tuning
        versions = tuning.versions
        shown, against = (min(number, len(versions) - 1) for number in (self._shown, self._against))
        return render(
            "tuner_results.html",
            live=live,
            versions=versions,
            shown=shown,
            against=against,
            flips=flips_between(versions[against], versions[shown]),
            suggestion=tuning.store.read(tuning.suggestion_name),
            damaged=sorted(tuning.store.damaged),
            listed=self._listed,
            place=PLACE,
            own_label=OWN_LABEL,
            difference=difference,
            edit_name=edit_name,
            row_html=row_html,
        )

    def _recount(self) -> None:
        self._counted_labels = self._tuning.labelled["label"]
        self._stop_counting.set()
        own = JOBS.get(self._tuning.store.folder)
        if own and own.is_running:  # the count would be out of date at once
            return
        self._stop_counting = threading.Event()
        if label_leak(self._tuning.draft):
            self.calls = self.suggest_calls = ""
            return
        self.calls = self.suggest_calls = "Counting calls…"
        arguments = [self._tuning.draft, self._stop_counting]
        threading.Thread(target=self._count, args=arguments, name="qakit-tuner", daemon=True).start()

    def _count(self, prompt: str, stop: threading.Event) -> None:
        def check(_: object) -> None:
            if stop.is_set():
                raise Stopped

        def to_suggest() -> str:
            return f"Up to {counted(self._tuning.most_calls_to_suggest(prompt), 'call')} to suggest rules."

        def to_grade() -> str:
            count = self._tuning.count_calls(prompt, check)
            total = count.rows + count.probes
            parts = f"{count.rows:,} for {counted(self._tuning.frame.height, 'row')}, {count.probes:,} for the probes"
            return f"Up to {counted(total, 'call')} to grade: {parts}." if total else "No calls needed to grade."

        if stop.wait(_TYPING_PAUSE):
            return
        for trait, describe in (("suggest_calls", to_suggest), ("calls", to_grade)):
            said = _text_or_error(describe)
            with _LOCK:
                if stop.is_set():
                    return
                setattr(self, trait, said)


def _text_or_error(describe: Callable[[], str]) -> str:
    try:
        with quietly():
            return describe()
    except Exception as error:
        return error_text(error)


def _tell_tuners(job: Job) -> None:
    with _LOCK:
        for tuner in list(_OPEN):
            tuner._follow(job)
