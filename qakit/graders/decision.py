"""What a grader is given, and what it returns."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Row = Mapping[str, Any]
Verdict = Literal["correct", "incorrect", "unsure"]


class Decision(NamedTuple):
    verdict: Verdict
    rationale: str


def references(row: Row) -> list[str]:
    """List every answer that counts as right for a row."""
    aliases = row.get("aliases") or ()
    return [text for text in (row["reference"], *aliases) if text]
