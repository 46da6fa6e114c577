"""What a grader is given, and what it returns."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from qakit.options import question_with_options
from qakit.replies.declining import declines

Row = Mapping[str, Any]
Verdict = Literal["correct", "incorrect", "unsure"]
DECLINED = "The reply declines to answer."
_LISTED_OPTION = re.compile(r"(?<!\S)\(?[A-Za-z][).:] ([^\n]+)")  # "(C) Cannot be determined"
_may_decline = functools.lru_cache(maxsize=64)(declines)  # each grader in a list asks again


class Decision(NamedTuple):
    verdict: Verdict
    rationale: str


class KeylessGrader(ABC):
    """`Rules` and `Overlap`. Through this the protocol knows them without compiling their many patterns."""

    @abstractmethod
    def _decision(self, row: Row) -> Decision | None:
        """Decide one row, or pass it on."""


def references(row: Row) -> list[str]:
    """List every answer that counts as right for a row."""
    aliases = row.get("aliases") or ()
    return [text for text in (row["reference"], *aliases) if text]


def has_declined(row: Row) -> bool:
    """Return whether a row's answer declines, and is not just the wording of a reference or an option."""
    answer = row["answer"] or ""
    if not _may_decline(answer):
        return False
    question = question_with_options(row.get("question") or "", row.get("options"))
    return declines(answer, [*references(row), *_LISTED_OPTION.findall(question)])
