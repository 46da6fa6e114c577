"""What a grader is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Row = Mapping[str, Any]
Verdict = Literal["correct", "incorrect", "unsure"]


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
