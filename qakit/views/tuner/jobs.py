"""The tuner's paid work. It belongs to the kernel, not to a widget, so a cell that is run again still shows it."""

import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.budget import Budget
from qakit.engine.failures import CANCELLED
from qakit.engine.progress import Tally
from qakit.errors import quietly
from qakit.labels.alignment.align_judge import align_judge
from qakit.labels.probe_grader import probe_grader
from qakit.labels.tuning.session import Tuning
from qakit.pipeline.grade import grade
from qakit.views.panel import error_text
from qakit.views.rendering import counted

JOBS: dict[Path, "Job"] = {}  # the latest on each store of prompts


class Stopped(Exception):
    """Ends background work that is no longer wanted."""


class Job:
    """One click's work, in a thread of its own. `changed` is called as it goes on, and when it has ended."""

    def __init__(self, tuning: Tuning, changed: Callable[["Job"], None]) -> None:
        self.id = uuid.uuid4().hex
        self.tuning = tuning
        self.prompt = tuning.draft
        self.graded: int | None = None  # the version to show afterwards
        self.is_running = True
        self._changed = changed
        self._budget = Budget(tuning.execution["budget_usd"])
        self._stage = "Starting"
        self._tally = Tally(0)
        self._is_abandoned = False
        self._dropped_calls = 0
        self._outcome = ""
        self._has_failed = False

    def start(self, work: Callable[[], str]) -> None:
        JOBS[self.tuning.store.folder] = self
        self._changed(self)
        threading.Thread(target=self._run, args=[work], name="qakit-tuner", daemon=True).start()

    def cancel(self, *, abandon: bool = False) -> None:
        """Start no other call. Those in flight land, unless they are abandoned."""
        self._is_abandoned |= abandon
        self._budget.cancelled = True
        self._changed(self)

    def grade(self) -> str:
        tuning = self.tuning
        number = tuning.number_of(self.prompt)
        graders = tuning.graders(self.prompt)
        self._stage = f"Grading version {number}"
        try:
            graded = grade(tuning.frame, graders, **self._execution())
        except Exception as error:  # the verdicts that were paid for are in the cache
            reason = CANCELLED if isinstance(error, Stopped) else error_text(error)
            if (graded := tuning.cached_verdicts(self.prompt, reason))["correct"].count():
                self._keep(graded, number)
            raise
        self._keep(graded, number)
        said = f"Version {number} got verdicts for {graded['correct'].count():,} of {counted(graded.height, 'row')}"
        if not tuning.probed.is_empty() and not self._budget.cancelled:
            self._stage = f"Probing version {number}"
            probes = probe_grader(tuning.probed, graders, **self._execution())
            tuning.save_probes(self.prompt, probes)
            total = int(probes["n"].sum())
            said += f" and {total - int(probes['ungraded'].sum()):,} of {counted(total, 'probe')}"
        return f"Cancelled. {said}. {self._what_is_cached()}" if self._budget.cancelled else f"{said}."

    def _keep(self, graded: pl.DataFrame, number: int) -> None:
        self.tuning.save_verdicts(self.prompt, graded)
        self.graded = number

    def suggest(self) -> str:
        tuning = self.tuning

        def tick(tally: Tally) -> None:
            if self._stage == "Starting":  # align_judge first reports the most calls that it may make
                self._stage = f"Looking for better rules, in up to {counted(tally.total, 'call')}. This step"
                return
            self._tick(tally)
            if self._budget.cancelled and not self._budget.in_flight:
                raise Stopped

        execution: dict[str, Any] = self._execution() | {"progress": tick}
        aligned = align_judge(tuning.labelled, tuning.graders(self.prompt), **execution)
        if self._budget.cancelled:
            raise Stopped
        first = aligned.history["prompt"][0]
        errors = aligned.history["error"].drop_nulls()
        summary = aligned.summary + (f" A round failed: {errors[-1]}" if errors.len() else "")
        if aligned.prompt in (None, first):
            self._has_failed = errors.len() > 0
            dropped = aligned.history.filter(kept=False)["reason"]
            return summary if self._has_failed or dropped.is_empty() else f"{summary} The first proposal: {dropped[0]}"
        tuning.store.write(tuning.suggestion_name, str(aligned.prompt), before=first, summary=summary)
        return "A suggestion is ready."

    def view(self) -> dict[str, Any]:
        """Return its state, for the browser."""
        button = None
        if not self.is_running:
            text = self._outcome
        elif self._budget.cancelled:
            text = f"Cancelling: waiting for {counted(self._budget.in_flight, 'call')} in flight."
            button = "Abandon"
        else:
            tally = self._tally
            text = (
                f"{self._stage}: {tally.done:,} of {tally.total:,}, {tally.cached:,} cached, {tally.failed:,} failed."
            )
            button = "Cancel"
        return {
            "id": self.id,
            "text": f"{text} {self._spending()}",
            "share": self._tally.done / max(self._tally.total, 1),
            "button": button,
            "failed": self._has_failed,
        }

    def _execution(self) -> dict[str, Any]:
        """One budget covers all the stages of a click."""
        return self.tuning.execution | {"budget_usd": self._budget, "progress": self._tick}

    def _tick(self, tally: Tally) -> None:
        self._tally = tally
        self._changed(self)
        if self._is_abandoned and tally.done < tally.total:
            self._dropped_calls = self._budget.in_flight
            raise Stopped

    def _run(self, work: Callable[[], str]) -> None:
        try:
            with quietly():  # the widget itself says which rows have no verdict
                self._outcome = work()
        except Stopped:
            self._outcome = f"{self._how_it_stopped()} {self._what_is_cached()}"
        except Exception as error:
            self._has_failed = True
            self._outcome = f"Stopped: {error_text(error)} {self._what_is_cached()}"
        finally:
            self.is_running = False
            self._changed(self)

    def _how_it_stopped(self) -> str:
        if not self._dropped_calls:
            return "Cancelled."
        dropped = f"Abandoned {counted(self._dropped_calls, 'call')} in flight"
        if self.tuning.backend.is_cached:
            return f"{dropped}, which may be billed beyond what is counted here."
        return f"{dropped}, which will run to their end unseen."

    def _what_is_cached(self) -> str:
        if not self._budget.answered:
            return ""
        if self.tuning.backend.is_cached:
            return "Finished calls are in the cache."
        return "A function's replies are not cached, so another try asks it everything again."

    def _spending(self) -> str:
        if self._budget.unpriced and self._budget.unpriced == self._budget.answered:
            return f"Made {counted(self._budget.answered, 'call')} of unknown price."
        spent = f"Spent ${self._budget.spent:.4f} on {counted(self._budget.answered, 'call')}"
        if self._budget.unpriced:
            return f"{spent}, not counting {self._budget.unpriced:,} of unknown price."
        return f"{spent}."
