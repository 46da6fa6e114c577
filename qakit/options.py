"""The one parser and formatter of multiple-choice options, for task files, prompts and graders.

A marker is the letter or number in front of an option, as in "B. Paris" or "(2) Paris".
"""

import re
import string
from collections.abc import Sequence

from qakit.text import fold

LETTERS = string.ascii_uppercase
# The letter of "B", "(B)", "(B) Paris" or "B. Paris", for polars and for `re`. "A cat" and "(A) or (B)" have none.
LEADING_LETTER = r"^\(?([A-Z])(?:[).}]?$|[).:][^()]*$|\) [^()]{8}|\. )"

# A marker in text that is known to hold options and nothing else.
_MARKER = r"""
    \(? (?P<letter>[A-Za-z]) [ ]?
    (?: \)[.:]? | [:、] | \.(?=\s|\d|[^\x00-\x7f]) )    # "A)21", "a ) 38", "(b) x", "C. x", but not "A.D."
"""
_LEADING_MARKER = re.compile(rf"{_MARKER} \s*", re.VERBOSE)
_MARKER_IN_CELL = re.compile(rf"(?<![^\s,;|]) (?![A-Za-z][.:]\S) {_MARKER}", re.VERBOSE)  # not the ratio "b:c"
# Stricter, since a question also has formulas such as "(x - a)(x - b)".
_MARKER_IN_QUESTION = re.compile(
    r"""
    (?<!\S) [(（]? (?P<letter>[A-Za-z])
    (?: [).:]\s | [）．、：] | [).](?=[^\x00-\x7f]) )    # "(b) ", "B. ", "B、"
    """,
    re.VERBOSE,
)
_ANSWER_KEY = re.compile(
    r"""
    (?: (?:option|choice|answer)[ _:]* )?
    [(\[]? (?P<letter>[a-z]) (?: [)\].:]* | [ ]?[).:\]-]+ [ ]? (?P<text>.+) )    # "b", "(b)", "option b", "b) paris"
    """,
    re.VERBOSE,
)
# The marker just before an option whose text is known, in a normalised question.
_MARKER_BEFORE = re.compile(
    r"""
    (?<![a-z0-9])
    (?P<mark>[a-z]|\d{1,3}) [ ]? (?: [).:\]、]+ | [ ]- )    # "b. ", "(b) ", "2) ", "b - "
    [ *]* $
    """,
    re.VERBOSE,
)
_MARKER_WIDTH = 10
_BULLETS = "-*• "


def options_in_question(question: str) -> list[str]:
    """Return the options that a question lists as A, B, C..., each up to the end of its line."""
    markers = list(_MARKER_IN_QUESTION.finditer(question))
    # The stem may have an "A." of its own, so the list starts at the A that is nearest to the first B.
    start = re.search("A[^AB]*B", "".join(marker["letter"] for marker in markers).upper())
    texts = _split_at(question, markers[start.start() :])[1:] if start else []
    return [text.strip().partition("\n")[0].rstrip(",;") for text in texts]


def options_in_cell(cell: str) -> list[str]:
    """Return the options in a text such as "A) red, B) blue", or none if it starts with anything else."""
    before, *texts = _split_at(cell, list(_MARKER_IN_CELL.finditer(cell)))
    return [] if before.strip(" \t\n,;|") or len(texts) < 2 else [text.strip(" \n,;|") for text in texts]


def _split_at(text: str, markers: Sequence[re.Match[str]]) -> list[str]:
    """Split a text at those of the markers that count A, B, C..."""
    parts: list[str] = []
    end = 0
    for marker in markers:
        if marker["letter"].upper() == _letter_at(len(parts)):
            parts.append(text[end : marker.start()])
            end = marker.end()
    return [*parts, text[end:]]


def strip_markers(texts: list[str | None]) -> list[str | None]:
    """Remove the markers from ["A)21", "B)22"], if every option has its own. None is a gap."""
    stripped = list(texts)
    for at, text in enumerate(texts):
        if text is None:
            continue
        marker = _LEADING_MARKER.match(text)
        if not marker or marker["letter"].upper() != _letter_at(at) or marker.end() == len(text):
            return texts
        stripped[at] = text[marker.end() :]
    return stripped


def split_answer_key(key: str) -> tuple[str, str | None] | None:
    """Return the letter of a reference such as "(B)" or "B) Paris", and the text after it, both normalised."""
    found = _ANSWER_KEY.fullmatch(fold(key))
    return (found["letter"], found["text"]) if found else None


def _letter_at(position: int) -> str:
    return LETTERS[position : position + 1]


def marks_for(options: Sequence[str]) -> list[str]:
    """Return A, B, C..., or numbers where there are more options than letters."""
    if len(options) <= len(LETTERS):
        return list(LETTERS[: len(options)])
    return [str(number) for number in range(1, len(options) + 1)]


def marks_in(question: str, options: Sequence[str]) -> list[str] | None:
    """Return the letter or number under which a question lists each option, or None if it does not list them all.

    Options that stand on lines of their own with no marker each get "".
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
    """Return the marker before an option. "1" also starts the option "1.5", so the next letter is preferred."""
    found = []
    start = question.find(option) if option else -1
    while start >= 0:
        before = _MARKER_BEFORE.search(question, max(start - _MARKER_WIDTH, 0), start)
        after = question[start + len(option) : start + len(option) + 1]
        if before and not (after.isascii() and after.isalnum()):
            found.append(before["mark"].upper())
        start = question.find(option, start + 1)
    free = [mark for mark in found if mark not in taken]
    due = _letter_at(len(taken))
    return due if due in free else next(reversed(free), None)


def question_with_options(question: str, options: object) -> str:
    """Return a question followed by its lettered options, unless it lists them already or they are no list."""
    if not isinstance(options, list) or not options:
        return question
    texts = [str(option) for option in options]
    if marks_in(question, texts) is not None:
        return question
    return f"{question}\n\n{_listed(texts)}"


def _listed(options: Sequence[str]) -> str:
    return "\n".join([f"{mark}. {text}" for mark, text in zip(marks_for(options), options, strict=True)])
