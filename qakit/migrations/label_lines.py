"""Lines of labels in format 1, which have no author, and whose time is in whole seconds."""

from typing import Any


def upgrade_line(line: dict[str, Any], number: int) -> list[dict[str, Any]]:
    """Return the lines of today's format that say the same. Within one second, their order in the file decides."""
    line = line | {"annotator": None, "saved": f"{line.get('saved', '')} {number:012}"}
    if line.get("only"):
        return [line]
    # It sets the label, and a note for every transcript with this answer.
    return [line | {"only": "label"}, line | {"only": "note", "transcript": None}]
