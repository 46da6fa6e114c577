"""The interface of a grader, and how a user's argument becomes a list of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, cast, get_args

from qakit.engine.calls import Calls, RowUsage
from qakit.engine.failures import RowFailed
from qakit.errors import QakitError
from qakit.graders.decision import DECLINED, Decision, KeylessGrader, Row, Verdict, has_declined
from qakit.graders.judge import Judge, ask_verdict, check_placeholders, placeholders, prompt_warnings
from qakit.models.backend import Backend, as_backend, name_of
from qakit.replies.declining import UNANSWERABLE
from qakit.text import digest, explain, shorten

OneGrader = Judge | KeylessGrader | Callable[[Row], Any]
GraderArgument = OneGrader | Sequence[OneGrader] | None


class Grader(ABC):
    """What `grade` and the adapters know of a grader. It pickles, so that it can go to a Dask worker."""

    name: str  # the value of the `grader` column
    backends: Sequence[Backend] = ()  # the models that it asks
    keyless = False  # True for `Rules` and `Overlap`, which await nothing and so need no engine

    @abstractmethod
    def settings(self) -> list[Any]:
        """Return what a saved run records of it. Folders are resumed by this, so it can never change."""

    @abstractmethod
    def reads(self, columns: Collection[str]) -> list[str]:
        """List which of these columns it needs, beyond the question, the references and the answer."""

    @abstractmethod
    async def decide(self, row: Row, calls: Calls | None, usage: RowUsage) -> Decision | None:
        """Return a decision, or None to pass the row to the next grader. A failure raises RowFailed.

        Without `calls`, a keyless grader decides in the caller's thread.
        """

    def warnings(self, columns: Collection[str]) -> list[str]:
        """List what looks like a mistake in it, and refuse what is one, for rows with these columns."""
        return []

    def with_key(self, key: str | None) -> "Grader":
        """Return a copy whose models use this API key."""
        return self


class _ModelGrader(Grader):
    """A `Judge`, with its prompt chosen."""

    def __init__(self, backend: Backend, prompt: str, votes: int) -> None:
        self.backend = backend
        self.prompt = prompt
        self.votes = votes
        self.backends = [backend]
        self.name = f"judge {backend.name} #{digest(prompt, 8)}" + (f" x{votes}" if votes > 1 else "")

    def settings(self) -> list[Any]:
        return [self.name, self.backend.describe()]

    def reads(self, columns: Collection[str]) -> list[str]:
        return placeholders(self.prompt, columns)

    def warnings(self, columns: Collection[str]) -> list[str]:
        check_placeholders(self.prompt, columns)
        return prompt_warnings(self.prompt, columns)

    def with_key(self, key: str | None) -> Grader:
        return _ModelGrader(self.backend.with_key(key), self.prompt, self.votes)

    async def decide(self, row: Row, calls: Calls | None, usage: RowUsage) -> Decision | None:
        assert calls is not None
        return await ask_verdict(self.backend, self.prompt, row, calls, usage, votes=self.votes)


class _CodeGrader(Grader):
    """A user's function or, with the `description` of its settings, `Rules` or `Overlap`."""

    def __init__(self, name: str, function: Callable[[Row], Any], description: str | None = None) -> None:
        self.name = name
        self.function = function
        self.description = description
        self.keyless = description is not None

    def settings(self) -> list[Any]:
        return [self.name, self.description] if self.keyless else [self.name]

    def reads(self, columns: Collection[str]) -> list[str]:
        return [] if self.keyless else list(columns)

    async def decide(self, row: Row, calls: Calls | None, usage: RowUsage) -> Decision | None:
        if self.keyless and has_declined(row):
            return Decision("unsure", DECLINED)
        try:
            returned = self.function(row) if calls is None else await calls.python(self.function, row)
        except QakitError:  # stops the run, where any other error fails only the row
            raise
        except Exception as error:
            raise RowFailed(f"{self.name} raised {explain(error)}") from None
        if returned is None or isinstance(returned, Decision):
            return returned
        if isinstance(returned, str) and returned in get_args(Verdict):
            rightly_declined = returned == "unsure" and str(row["reference"]).lower() == UNANSWERABLE
            verdict = cast(Verdict, "correct" if rightly_declined else returned)
            return Decision(verdict, f"{self.name} returned {returned}.")
        # The length is asked for first, since an array cannot be compared with True.
        if hasattr(returned, "__len__") or returned not in (True, False):
            shown = shorten(repr(returned), 80)
            raise RowFailed(f'{self.name} returned {shown}. Return True, False or None, or "unsure".')
        return Decision("correct" if returned else "incorrect", f"{self.name} returned {bool(returned)}.")


def as_graders(argument: object, judge_prompt: str) -> list[Grader]:
    """Resolve a grader or a list of them. `judge_prompt` is for a `Judge` that has no prompt of its own."""
    given = _as_list(argument)
    if not given:
        raise _not_a_grader(given)
    return [_as_grader(each, judge_prompt) for each in given]


def needs_judge_prompt(argument: object) -> bool:
    """Return whether an argument holds a `Judge` that has no prompt of its own."""
    return any(isinstance(each, Judge) and not each.prompt for each in _as_list(argument))


def _as_list(argument: object) -> list[object]:
    return list(argument) if isinstance(argument, list | tuple) else [argument]


def _as_grader(given: object, judge_prompt: str) -> Grader:
    if isinstance(given, Judge) and given.scores:
        raise QakitError("A Judge with scores gives a reward, not a grade. Pass it in reward_breakdown's components=.")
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
