"""Errors whose advice has been tried on the input: a reader proposes arguments, and the loader runs them."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from qakit.errors import QakitError, quietly

P = ParamSpec("P")
T = TypeVar("T")
Arguments = Mapping[str, Any]

_ADVISED = ("rows", "columns", "reference_is")
_MOST_TRIALS = 12  # each reads the input again


class FixableError(QakitError):
    """An error that other arguments may settle. `fixes` maps a purpose, such as "to show it", to those arguments.

    The message holds no code. `are_guesses` says that a fix which fails was wrong, and so reveals no further fault.
    """

    def __init__(self, message: str, fixes: Mapping[str, Arguments] | None = None, are_guesses: bool = False) -> None:
        super().__init__(message)
        self.fixes = fixes or {}
        self.are_guesses = are_guesses


def naming(**columns: str | None) -> Arguments:
    return {"columns": columns}


def with_tried_advice(load: Callable[P, T]) -> Callable[P, T]:
    """Make a loader add to each `FixableError` the fixes with which the same input loads."""

    @functools.wraps(load)
    def advising(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return load(*args, **kwargs)
        except FixableError as error:
            trials = _Trials(functools.partial(load, *args))
            advice = [
                f"{purpose[0].upper()}{purpose[1:]}, pass {_as_code(arguments)}."
                for purpose, arguments in trials.working_fixes(error, kwargs)
            ]
            if not advice and trials.further_fault:
                advice = [f"`columns=` or `rows=` can settle that after this is mended: {trials.further_fault}"]
            raise QakitError(" ".join([str(error), *advice])) from None

    return advising


class _Trials:
    def __init__(self, load: Callable[..., Any]) -> None:
        self.load = load
        self.count = 0
        self.further_fault: QakitError | None = None

    def working_fixes(self, error: FixableError, given: Arguments) -> Iterator[tuple[str, Arguments]]:
        """Yield each purpose with arguments that load. A fix that meets another error is joined with that one's."""
        for purpose, fix in error.fixes.items():
            arguments = {**given, **fix, "columns": {**(given.get("columns") or {}), **fix.get("columns", {})}}
            if self.count == _MOST_TRIALS:
                return
            self.count += 1
            try:
                with quietly():
                    self.load(**arguments)
            except FixableError as following:
                yield from ((f"{purpose}, and {then}", both) for then, both in self.working_fixes(following, arguments))
            except QakitError as following:
                if not error.are_guesses:
                    self.further_fault = self.further_fault or following
            else:
                yield purpose, arguments


def _as_code(arguments: Arguments) -> str:
    return ", ".join(f"{name}={_literal(arguments[name])}" for name in _ADVISED if arguments.get(name))


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
