"""The options of a multiple-choice task: their letters, and how a question shows them."""

import re
import string
from collections.abc import Sequence

from qakit.text import fold

LETTERS = string.ascii_uppercase
# The letter of "B", "(B)", "(B) Paris" or "B. Paris", for polars and for `re`. "A cat" and "(A) or (B)" have none.
LEADING_LETTER = r"^\(?([A-Z])(?:[).}]?$|[).:][^()]*$|\) [^()]{8}|\. )"

# What stands just before an option in a folded question.
_MARK = re.compile(
    r"""
    (?<![a-z0-9])
    (?P<mark>[a-z]|\d{1,3}) [ ]? (?: [).:\]、]+ | [ ]- )    # "b. ", "(b) ", "2) ", "b - "
    [ *]* $
    """,
    re.VERBOSE,
)
_MARK_WIDTH = 10
_BULLETS = "-*• "


def marks_for(options: Sequence[str]) -> list[str]:
    """Give A, B, C..., or numbers where there are more options than letters."""
    if len(options) <= len(LETTERS):
        return list(LETTERS[: len(options)])
    return [str(number) for number in range(1, len(options) + 1)]


def marks_in(question: str, options: Sequence[str]) -> list[str] | None:
    """Give the letter or number under which a question lists each option, or None if it does not list them all.

    Options that stand on lines of their own with no such mark each get "".
    """
    if options and question.endswith(options[-1]) and question.endswith("\n" + _listed(options)):
        return marks_for(options)
    folded = fold(question)
    if not all(fold(option) in folded for option in options):
        return None
    marks: list[str] = []
    for option in options:
        mark = _mark_of(fold(option), folded, marks)
        if mark is None:
            break
        marks.append(mark)
    else:
        return marks
    lines = {fold(line).lstrip(_BULLETS) for line in question.splitlines()}
    return [""] * len(options) if all(fold(option).lstrip(_BULLETS) in lines for option in options) else None


def _mark_of(option: str, question: str, taken: Sequence[str]) -> str | None:
    """Find an option after a mark. "1" also starts the option "1.5", so the mark that is due is preferred."""
    found = []
    start = question.find(option) if option else -1
    while start >= 0:
        before = _MARK.search(question, max(start - _MARK_WIDTH, 0), start)
        after = question[start + len(option) : start + len(option) + 1]
        if before and not (after.isascii() and after.isalnum()):
            found.append(before["mark"].upper())
        start = question.find(option, start + 1)
    free = [mark for mark in found if mark not in taken]
    due = LETTERS[len(taken) : len(taken) + 1]
    return due if due in free else next(reversed(free), None)


def question_with_options(question: str, options: object) -> str:
    """Give a question followed by its lettered options, unless it lists them already or they are no list."""
    if not isinstance(options, list) or not options:
        return question
    texts = [str(option) for option in options]
    if marks_in(question, texts) is not None:
        return question
    return f"{question}\n\n{_listed(texts)}"


def _listed(options: Sequence[str]) -> str:
    return "\n".join([f"{mark}. {text}" for mark, text in zip(marks_for(options), options, strict=True)])
