"""The one protocol that graders follow, and how a user's argument becomes a list of them."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol

from qakit.engine.calls import Calls, RowUsage
from qakit.engine.failures import RowFailed
from qakit.errors import QakitError
from qakit.graders.decision import Decision, KeylessGrader, Row
from qakit.graders.judge import Judge, ask_verdict, placeholders, prompt_warnings
from qakit.models.backend import Backend, as_backend, name_of
from qakit.text import digest, explain, shorten

OneGrader = Judge | KeylessGrader | Callable[[Row], Any]
GraderArgument = OneGrader | Sequence[OneGrader] | None


class Grader(Protocol):
    """What `grade` and the adapters know of a grader. It pickles, so that it can go to a Dask worker."""

    @property
    def name(self) -> str:
        """The value of the `grader` column."""

    @property
    def backends(self) -> Sequence[Backend]:
        """The models that it asks."""

    @property
    def keyless(self) -> Callable[[Row], Decision | None] | None:
        """For `Rules` and `Overlap`, which wait for nothing: what `decide` does, with no engine."""

    def settings(self) -> list[Any]:
        """Give what a saved run records of it. Folders are resumed by this, so it can never change."""

    def reads(self, columns: Collection[str]) -> list[str]:
        """List which of these columns it needs, beyond the question, the references and the answer."""

    def warnings(self, columns: Collection[str]) -> list[str]:
        """Say what looks like a mistake in it, for rows with these columns."""

    def with_key(self, key: str | None) -> "Grader":
        """Give a copy whose models use this API key."""

    async def decide(self, row: Row, calls: Calls, usage: RowUsage) -> Decision | None:
        """Give a decision, or None to pass the row to the next grader. A failure raises RowFailed."""


@dataclass(frozen=True)
class _ModelGrader:
    """A `Judge`, with its prompt settled."""

    backend: Backend
    prompt: str
    votes: int
    keyless = None

    @functools.cached_property
    def name(self) -> str:
        name = f"judge {self.backend.name} #{digest(self.prompt, 8)}"
        return f"{name} x{self.votes}" if self.votes > 1 else name

    @property
    def backends(self) -> Sequence[Backend]:
        return [self.backend]

    def settings(self) -> list[Any]:
        return [self.name, self.backend.describe()]

    def reads(self, columns: Collection[str]) -> list[str]:
        return placeholders(self.prompt, columns)

    def warnings(self, columns: Collection[str]) -> list[str]:
        return prompt_warnings(self.prompt, columns)

    def with_key(self, key: str | None) -> Grader:
        return replace(self, backend=self.backend.with_key(key))

    async def decide(self, row: Row, calls: Calls, usage: RowUsage) -> Decision | None:
        return await ask_verdict(self.backend, self.prompt, row, calls, usage, votes=self.votes)


@dataclass(frozen=True)
class _CodeGrader:
    """`Rules`, `Overlap` or a user's function."""

    name: str
    function: Callable[[Row], Any]
    description: str | None = None  # of qakit's own graders, which read no column beyond the usual ones

    @property
    def backends(self) -> Sequence[Backend]:
        return []

    @property
    def keyless(self) -> Callable[[Row], Decision | None] | None:
        return self._decide_here if self.description else None

    def _decide_here(self, row: Row) -> Decision | None:
        try:
            decision: Decision | None = self.function(row)
        except Exception as error:
            self._fail(error)
        return decision

    def _fail(self, error: Exception) -> NoReturn:
        """A QakitError stops the run; any other error fails only the row."""
        if isinstance(error, QakitError):
            raise error
        raise RowFailed(f"{self.name} raised {explain(error)}") from None

    def settings(self) -> list[Any]:
        return [self.name, self.description] if self.description else [self.name]

    def reads(self, columns: Collection[str]) -> list[str]:
        return [] if self.description else list(columns)

    def warnings(self, columns: Collection[str]) -> list[str]:
        return []

    def with_key(self, key: str | None) -> Grader:
        return self

    async def decide(self, row: Row, calls: Calls, usage: RowUsage) -> Decision | None:
        try:
            returned = await calls.python(self.function, row)
        except Exception as error:
            self._fail(error)
        if returned is None or isinstance(returned, Decision):
            return returned
        # The length is asked for first, since an array cannot be compared with True.
        if hasattr(returned, "__len__") or returned not in (True, False):
            raise RowFailed(f"{self.name} returned {shorten(repr(returned), 80)}. Return True, False or None.")
        return Decision("correct" if returned else "incorrect", f"{self.name} returned {bool(returned)}.")


def as_graders(argument: object, judge_prompt: str) -> list[Grader]:
    """Resolve a grader or a list of them. `judge_prompt` is for a `Judge` that has no prompt of its own."""
    given = _as_list(argument)
    if not given:
        raise _not_a_grader(given)
    return [_as_grader(each, judge_prompt) for each in given]


def needs_judge_prompt(argument: object) -> bool:
    """Tell whether an argument holds a `Judge` that has no prompt of its own."""
    return any(isinstance(each, Judge) and not each.prompt for each in _as_list(argument))


def _as_list(argument: object) -> list[object]:
    return list(argument) if isinstance(argument, list | tuple) else [argument]


def _as_grader(given: object, judge_prompt: str) -> Grader:
    if isinstance(given, Judge):
        return _ModelGrader(as_backend(given.model), given.prompt or judge_prompt, given.votes)
    if isinstance(given, KeylessGrader):
        return _CodeGrader(name_of(given).lower(), given._decision, repr(given))
    if callable(given) and not isinstance(given, type):  # `Rules` without its brackets is callable too
        return _CodeGrader(name_of(given), given)
    raise _not_a_grader(given)


def _not_a_grader(given: object) -> QakitError:
    return QakitError(
        f"{shorten(repr(given), 80)} is not a grader. "
        "Use Judge(model), Rules(), Overlap(), a function of a row, or a list of these."
    )
