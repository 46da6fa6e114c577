"""Counting a run, and showing the count in a terminal or a notebook."""

import contextlib
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from qakit.engine.budget import Budget
from qakit.text import printable

_LEAST_FOR_A_PACE = 4  # rows
_BAR = {"qakit": "progress"}  # by which a tool that tidies notebooks can know the output


@dataclass
class Tally:
    """Rows so far, and the money newly spent. `done` includes the cached and the failed."""

    total: int
    done: int = 0
    cached: int = 0
    failed: int = 0
    resumed: int = 0  # taken from saved parts, and so not in the total
    budget: Budget = field(default_factory=Budget)

    @property
    def usd(self) -> float:
        return self.budget.spent

    def __str__(self) -> str:
        spent = f"${self.usd:.4f}"
        if self.budget.unpriced:
            spent += f" and {self.budget.unpriced} unpriced calls"
        return f"cached {self.cached}, failed {self.failed}, spent {spent}"


# A function in place of True is called from the waiting thread, and cancels the run by raising.
Progress = bool | Callable[[Tally], None]


def seconds_left(tally: Tally, elapsed: float, concurrency: int) -> float | None:
    """Estimate the time to go from the pace of the rows that made calls, or return None while that would be a guess.

    The first rows to finish are the quickest of those that started together, so two rounds of them must be in.
    """
    worked = tally.done - tally.cached - tally.failed
    if worked < max(_LEAST_FOR_A_PACE, 2 * concurrency) or tally.total - tally.done < concurrency:
        return None  # the last round takes as long as its slowest row
    return elapsed / worked * (tally.total - tally.done)


def _in_notebook() -> bool:
    if "IPython" not in sys.modules:
        return False
    return getattr(sys.modules["IPython"].get_ipython(), "kernel", None) is not None


class _NotebookOutput:
    """A file for tqdm, whose latest line is a cell's output. Unlike a widget, that can be read without the kernel."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._id = uuid.uuid4().hex
        self._is_shown = False

    def write(self, text: str) -> None:
        from IPython.display import display

        if line := text.strip():
            display({"text/plain": line}, raw=True, metadata=_BAR, display_id=self._id, update=self._is_shown)
            self._is_shown = True

    def flush(self) -> None:
        """Every line is sent at once."""


@contextlib.contextmanager
def showing(tally: Tally, title: str, progress: Progress, concurrency: int) -> Iterator[Callable[[], None]]:
    """Return a function that shows the tally as it stands."""
    if callable(progress):
        yield lambda: progress(tally)
        progress(tally)
        return
    if not progress or not tally.total:
        yield lambda: None
        return
    from tqdm import tqdm

    output = _NotebookOutput() if _in_notebook() else None
    live = output or sys.stderr.isatty()
    interval = 0.2 if live else 15  # a log file gets a line now and then
    layout = "{desc} {bar} {n_fmt}/{total_fmt} done{postfix} [{elapsed}]"
    with tqdm(
        total=tally.total, desc=printable(title), file=output, bar_format=layout, mininterval=interval, miniters=0
    ) as bar:

        def tick() -> None:
            left = seconds_left(tally, bar.format_dict["elapsed"], concurrency)
            estimate = "" if left is None else f", about {tqdm.format_interval(max(left, 1))} left"
            bar.set_postfix_str(f"{tally}{estimate}", refresh=False)
            bar.update(tally.done - bar.n)

        try:
            yield tick
        finally:
            tick()
