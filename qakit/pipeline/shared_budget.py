"""One budget over several stages that run one after another."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from qakit.engine.batch import Execution
from qakit.engine.progress import Ledger, Progress, Tally


class SharedBudget:
    """Gives each step what the earlier ones left of the budget."""

    def __init__(self, how: Execution) -> None:
        self._how = how
        self._spent = 0.0

    @contextlib.contextmanager
    def step(self, share: float = 1.0) -> Iterator[Execution]:
        """Give the arguments for one step, which stops when `share` of the whole budget has been spent."""
        budget = self._how.budget_usd
        if budget is not None:
            budget = max(budget * share - self._spent, 0.0)
        ledger = Ledger()
        try:
            yield replace(self._how, budget_usd=budget, out=None, progress=self._progress(ledger))
        finally:
            self._spent += ledger.tally.usd

    def _progress(self, ledger: Ledger) -> Progress:
        """Show progress as the user asked, and keep the step's tally in `ledger`."""
        asked = self._how.progress
        if asked and not callable(asked):
            return ledger

        def keep(tally: Tally) -> None:
            ledger.tally = tally
            if callable(asked):
                asked(replace(tally, usd=self._spent + tally.usd))

        return keep
