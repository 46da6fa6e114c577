"""Parsing a tool call's arguments, and repairing them where a model wrote something close to JSON."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

# LaTeX whose first letter makes it a valid JSON escape, as in "\frac" or "\times".
_LATEX = re.compile(
    r"""
    (?<!\\) \\
    (?: [fb][a-z]{2}                                   # no text holds a form feed or a backspace
      | times|text|theta|tilde|triangle|right|rangle|nabla|notin
      | (?:tau|tanh?|to|rho|rm|nu|neq) (?![a-z])       # not the start of a line such as "number"
    )
    """,
    re.VERBOSE,
)
# A backslash, with the rest of its escape if LaTeX cannot have meant it, as in `\"` or `\u00e9`.
_BACKSLASH_IN_LATEX = re.compile(r"""\\ ( ["\\/] | u[0-9a-fA-F]{4} )?""", re.VERBOSE)
# A backslash, with the rest of its escape if that is a line break, a tab or one of the above. `\d` has none.
_BACKSLASH_IN_CODE = re.compile(r"""\\ ( ["\\/nrt] | u[0-9a-fA-F]{4} )?""", re.VERBOSE)
_TRAILING_COMMA = re.compile(r",\s*+\}$")


def parse(text: str, *, is_answer: bool, **numbers: Any) -> Any:
    r"""Parse a tool call's arguments, or return None. `numbers` are `json.loads`' hooks for numbers.

    Valid JSON is read as it stands, except in an answer, where "\times" is LaTeX and not a tab before "imes".
    """
    text = text.strip().removeprefix("```json").strip("`").strip() or "{}"
    for candidate in _candidates(text, is_answer):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(candidate, strict=False, **numbers)
            encoded_twice = candidate.startswith('"')
            return parse(value, is_answer=is_answer, **numbers) if encoded_twice else value
    return _python_literal(_escape_backslashes(text, is_answer))


def _candidates(text: str, is_answer: bool) -> Iterator[str]:
    """Yield the texts to try parsing, the likeliest first."""
    for candidate in dict.fromkeys([text, _TRAILING_COMMA.sub("}", text)]):
        if not (is_answer and _LATEX.search(candidate)):
            yield candidate
        yield _escape_backslashes(candidate, is_answer)


def _escape_backslashes(text: str, is_answer: bool) -> str:
    """Double each backslash that the model meant as itself."""
    backslash = _BACKSLASH_IN_LATEX if is_answer or _LATEX.search(text) else _BACKSLASH_IN_CODE
    return backslash.sub(lambda match: match[0] if match[1] else "\\\\", text)


def _python_literal(text: str) -> Any:
    """Read a dict in single quotes. This reads literals and runs nothing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
