"""`Judge`: a model decides."""

import difflib
import json
import math
import os
import re
from collections.abc import Collection, Mapping
from numbers import Real
from typing import get_args

from qakit.engine.calls import Calls, RowUsage
from qakit.errors import QakitError, check_count
from qakit.graders.asking import ask_judge, fence
from qakit.graders.decision import Decision, Row, Verdict, references
from qakit.messages import read_messages, turns_as_text
from qakit.models.backend import AnyModel, Backend, as_backend
from qakit.models.model import Model
from qakit.options import question_with_options
from qakit.text import fold, shorten

DEFAULT_MODEL = "gpt-6.1-terra"
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
# Written by the model under test, so they are fenced off.
_UNTRUSTED = ("answer", "final_answer", "response", "thinking", "messages")
_ONLY_ASKS = ("question", "options", "prompt")  # any other column may be the user's own reference
_LATEX_COMMAND = re.compile(r"\\[A-Za-z]+\{[^{}]*\}")  # \boxed{Answer}
_NEAR_MISS = 0.8  # difflib's ratio
_HEADINGS = {"question": "Question", "reference": "Reference answer", "answer": "Answer to grade"}


def default_model() -> str:
    return os.environ.get("QAKIT_JUDGE") or DEFAULT_MODEL


class DefaultModel(Model):
    """A judge's model that nobody has named, to which the command line sends no private task."""


class Judge:
    """A grader that asks a model whether the answer is correct, incorrect or unsure (it declines).

    `model` is a name, a `Model` or a function (default: QAKIT_JUDGE, or gpt-6.1-terra). `prompt` says what counts as
    correct (default: the environment's). In it `{question}`, `{reference}`, `{answer}` and any other column are filled
    in, and other braces stay as typed; without placeholders it gets those three added. `votes` takes a majority.

    With `scores` it is a reward component instead: the judge reads the conversation and the reply, answers `prompt`
    with one of the keys, and the row gets that key's value.

    >>> qa.grade(runs, qa.Judge("gpt-6-luna", prompt="Accept rounding to two significant figures."))
    >>> tone = qa.Judge(prompt="Is the reply kind?", scores={"kind": 1, "curt": 0.25, "rude": 0})
    """

    def __init__(
        self,
        model: str | AnyModel | None = None,
        *,
        prompt: str | None = None,
        votes: int = 1,
        scores: Mapping[str, float] | None = None,
    ) -> None:
        check_count("votes", votes)
        if prompt is not None and not (isinstance(prompt, str) and prompt.strip()):
            raise QakitError("A judge's prompt must be text. Leave it out for the environment's own.")
        self.model = as_backend(model or DefaultModel(default_model())).model
        self.prompt = prompt
        self.votes = votes
        self.scores = None if scores is None else _checked_scores(scores)

    def __repr__(self) -> str:
        prompt = f", prompt={shorten(self.prompt, 60)!r}" if self.prompt else ""
        scores = f", scores={self.scores}" if self.scores else ""
        return f"Judge({as_backend(self.model).name!r}{prompt}, votes={self.votes}{scores})"


def _checked_scores(scores: object) -> dict[str, float]:
    """Return the scores by the text of their keys, which may be numbers, as on a scale from 1 to 5."""
    given = scores if isinstance(scores, Mapping) else {}
    keys = {fold(str(key)).strip() for key in given if isinstance(key, str | Real)} - {""}
    are_numbers = all(isinstance(value, Real) and math.isfinite(value) for value in given.values())
    if len(keys) < max(2, len(given)) or not are_numbers:
        raise QakitError(
            'scores must give a number to each of two or more different verdicts, such as {"kind": 1, "rude": 0}, '
            f"not {shorten(repr(scores), 80)}."
        )
    return {str(key): float(value) for key, value in given.items()}


def as_judge(judge: Judge | str | AnyModel | None) -> Judge:
    """Read the `judge=` of a function that also takes a model in its place."""
    return judge if isinstance(judge, Judge) else Judge(judge)


def placeholders(prompt: str, columns: Collection[str]) -> list[str]:
    """List the columns that a prompt names in braces."""
    return [name for name in _PLACEHOLDER.findall(prompt) if name in columns]


def _misspellings(prompt: str, columns: Collection[str]) -> list[str]:
    messages = []
    for name in dict.fromkeys(_PLACEHOLDER.findall(_LATEX_COMMAND.sub("", prompt))):
        if name in columns or '"' in name:
            continue
        if near := difflib.get_close_matches(name.strip().lower(), list(columns), n=1, cutoff=_NEAR_MISS):
            messages.append(
                f"The judge's prompt has {{{name}}}, which is no column. Did you mean {{{near[0]}}}? "
                "If it is meant as text, write it without the braces."
            )
    return messages


def check_placeholders(prompt: str, columns: Collection[str]) -> None:
    """Refuse a misspelt column, since the judge would decide without it."""
    if messages := _misspellings(prompt, columns):
        raise QakitError(messages[0])


def prompt_warnings(prompt: str, columns: Collection[str]) -> list[str]:
    """Say where a draft shows the judge less than its author probably meant: a misspelt column, or no reference."""
    messages = _misspellings(prompt, columns)
    used = placeholders(_with_missing_sections(prompt, columns), columns)
    if all(name in _UNTRUSTED or name in _ONLY_ASKS for name in used):
        messages.append(
            "The judge's prompt has no {reference}, so the judge is not shown the right answer. "
            "Add it, unless the judge is meant to decide without one."
        )
    return messages


def fill_columns(prompt: str, row: Row) -> str:
    """Fill in columns in one pass, so that braces inside the values stay as they are."""
    named = placeholders(prompt, row)
    earlier = _earlier_turns(row)
    shows_earlier = next((name for name in ("earlier_turns", "question", "prompt") if name in named), None)

    def value(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name not in row:
            return placeholder[0]
        if name == "reference" and "{aliases}" not in prompt:
            return "\nAlso right: ".join(references(row))
        if name == "earlier_turns":
            return earlier
        text = _cell_text(row[name])
        if name == "question" and "{options}" not in prompt:
            text = question_with_options(text, row.get("options"))
        if earlier and name == shows_earlier:
            return f"Earlier turns:\n{earlier}\n\nLast turn:\n{text}"
        return fence(text) if name in _UNTRUSTED else text

    return _PLACEHOLDER.sub(value, prompt)


def _earlier_turns(row: Row) -> str:
    turns = row.get("earlier_turns")
    return fence(turns if isinstance(turns, str) else turns_as_text(read_messages(turns))) if turns else ""


def _cell_text(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None else str(cell)


def _with_missing_sections(prompt: str, columns: Collection[str]) -> str:
    """Add what is left out if the judge would have nothing to grade, or nothing to grade it against."""
    used = placeholders(prompt, columns)
    shows_work = any(name in _UNTRUSTED for name in used)
    shows_task = any(name not in _UNTRUSTED for name in used)
    if shows_work and shows_task:
        return prompt
    sections = [f"{heading}:\n{{{name}}}" for name, heading in _HEADINGS.items() if name not in used]
    return "\n\n".join([prompt, *sections])


async def ask_verdict(
    backend: Backend, prompt: str, row: Row, calls: Calls, usage: RowUsage, *, votes: int
) -> Decision:
    """Have a model grade one row. Votes without a majority are "unsure"."""
    check_placeholders(prompt, row)  # the training adapters see their columns only here
    filled = fill_columns(_with_missing_sections(prompt, row), row)
    finding = await ask_judge(backend, filled, get_args(Verdict), calls, usage, votes=votes)
    return Decision(finding.value or "unsure", finding.reasoning or "")
