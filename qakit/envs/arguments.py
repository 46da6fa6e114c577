"""Checking the arguments of `Environment`. Each function returns its argument in the form in which it is kept."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

from qakit.agent.tools import from_function
from qakit.envs.row_values import RowValue, is_row_value
from qakit.errors import QakitError
from qakit.graders.components import Checklist, judged_among
from qakit.graders.judge import Judge
from qakit.graders.protocol import as_graders
from qakit.text import fold, shorten

Component = RowValue | Judge | Checklist
Rubric = Mapping[str, tuple[float, Component]]  # component: (weight, value)

# Given by `failure_modes` in every environment.
GENERAL_MODES = ("correct", "error", "ungraded", "truncated", "max_turns", "no_answer", "unsure")
OTHER_MODE = "wrong_answer"

ROW_VALUE = "a polars expression or a function of a row"
_COMPONENT = f"{ROW_VALUE}, a Judge with scores, or a Checklist()"
_NAME = re.compile(r"\w[\w.-]*")
_RUBRICS = 'a dict such as {"default": {"accuracy": (1.0, pl.col("correct"))}}'


def expect(holds: object, argument: str, wanted: str, given: object) -> None:
    if not holds:
        raise QakitError(f"{argument} must be {wanted}, not {shorten(repr(given), 80)}.")


def name(given: Any) -> str:
    # It starts every task id, where a colon ends it, and names packages and routes.
    is_plain = isinstance(given, str) and _NAME.fullmatch(given)
    expect(is_plain, "name", 'letters, digits, "_", "-" and ".", such as "my_quiz"', given)
    return str(given)


def labels(given: Any) -> tuple[str, ...]:
    wanted = 'a list of answers, such as ["yes", "no"]'
    if given is None:
        return ()
    expect(isinstance(given, Iterable) and not isinstance(given, str | bytes), "labels", wanted, given)
    listed = sorted(given, key=str) if isinstance(given, set | frozenset) else list(given)
    expect(all(isinstance(label, str | Real) and str(label).strip() for label in listed), "labels", wanted, listed)
    texts = tuple(str(label).strip() for label in listed)
    expect(len(set(map(fold, texts))) == len(texts), "labels", "different from one another, whatever their case", texts)
    return texts


def tools(given: Any, search: bool) -> tuple[Callable[..., Any], ...]:
    listed = [given] if callable(given) else given or ()
    expect(isinstance(listed, list | tuple), "tools", "a list of typed functions", given)
    names = ["web_search", "fetch_url"] if search else []
    for function in listed:
        try:
            tool = from_function(function)
        except QakitError as error:
            raise QakitError(f"tools: {error}") from None
        if tool.name in names:
            raise QakitError(f"tools: two are named {tool.name!r}. Rename yours.")
        names.append(tool.name)
    return tuple(listed)


def rubrics(given: Any) -> dict[str, Rubric]:
    expect(_is_named(given) and given, "rubrics", _RUBRICS, given)
    for rubric, components in given.items():
        expect(_is_named(components) and components, "rubrics", _RUBRICS, given)
        for component, part in components.items():
            argument = f"rubrics[{rubric!r}][{component!r}]"
            is_pair = isinstance(part, tuple | list) and len(part) == 2
            expect(is_pair, argument, f"a pair of a weight and {_COMPONENT}", part)
            weight, value = part
            is_number = isinstance(weight, Real) and math.isfinite(weight)
            expect(is_number, f"The weight, which comes first in {argument},", "a finite number", weight)
            check_component(f"The value in {argument}", component, value)
    return {rubric: dict(components) for rubric, components in given.items()}


def check_column_name(argument: str, given: Any) -> None:
    """Refuse what cannot name a column. polars reads "*" and "^...$" as patterns of names."""
    is_name = isinstance(given, str) and given.strip() and given != "*" and not given.startswith("^")
    expect(is_name, argument, 'a name for a new column, such as "logic"', given)


def check_component(what: str, name: str, given: Any) -> None:
    check_column_name("A component's name", name)
    # `Checklist` without its brackets is callable too.
    is_function = is_row_value(given) and given is not Checklist and given is not Judge
    expect(is_function or judged_among({name: given}), what, _COMPONENT, given)


def failure_modes(given: Any) -> dict[str, RowValue]:
    expect(_is_named(given), "failure_modes", 'a dict such as {"long": pl.col("output_tokens") > 500}', given)
    for mode, test in given.items():
        if mode in (*GENERAL_MODES, OTHER_MODE):
            raise QakitError(f"failure_modes has {mode!r}, which every environment has already. Rename yours.")
        expect(is_row_value(test), f"failure_modes[{mode!r}]", ROW_VALUE, test)
    return dict(given)


def _is_named(given: Any) -> bool:
    return isinstance(given, Mapping) and all(isinstance(key, str) and key for key in given)


def grader(given: Any, judge_prompt: str) -> Any:
    if given is not None:
        try:
            as_graders(given, judge_prompt)
        except QakitError as error:
            raise QakitError(f"grader: {error}") from None
    return given
