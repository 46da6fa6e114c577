"""References of several parts, written so that a person, a judge and the keyless graders all read the same thing.

    All of: "humerus"; "radius"; "ulna" or "elbow bone"
    In this order: "egg"; "larva"; "pupa"

The shape is in the text, so it stays with the reference in any file, trainer's dataset and judge's prompt.
"""

import json
import re
from typing import NamedTuple

_OPENINGS = {False: "All of: ", True: "In this order: "}
_QUOTED = r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-f]{4})*+"'  # a JSON string
_PART = re.compile(rf"{_QUOTED}(?: or {_QUOTED})*")
_PARTS = re.compile(rf"{_PART.pattern}(?:; {_PART.pattern})*")


class Parts(NamedTuple):
    """Parts that are all needed."""

    names: list[list[str]]  # each part's synonyms
    is_ordered: bool

    def as_reference(self) -> str:
        parts = (" or ".join(json.dumps(name, ensure_ascii=False) for name in names) for names in self.names)
        return _OPENINGS[self.is_ordered] + "; ".join(parts)


def parts_of(reference: str) -> Parts | None:
    """Return the parts of a reference that `Parts.as_reference` could have written."""
    for is_ordered, opening in _OPENINGS.items():
        if reference.startswith(opening) and _PARTS.fullmatch(reference, len(opening)):
            quoted = (re.findall(_QUOTED, part) for part in _PART.findall(reference))
            return Parts([[json.loads(name, strict=False) for name in names] for names in quoted], is_ordered)
    return None
