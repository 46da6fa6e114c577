"""What a grader returns."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Row = Mapping[str, Any]


class Decision(NamedTuple):
    verdict: Literal["correct", "incorrect", "unsure"]
    rationale: str


def references(row: Row) -> list[str]:
    """List every answer that counts as right for a row."""
    return [text for text in (row["reference"], *(row.get("aliases") or ())) if text]
