"""Cached calls of release 31aa79b, whose keys included the service tier.

A key is a hash, so these entries cannot be moved when the cache is opened. They are looked for when a request misses.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qakit.text import digest

_TIERS = ("flex", "priority", "default", "auto")
_MARKER = "current-keys-only"  # an empty file, which spares a newer cache the extra look-ups


def may_hold_old_keys(database_folder: Path) -> bool:
    """Return whether a cache that is about to be opened may be that old. A new one is created with the marker."""
    if not database_folder.exists():
        database_folder.mkdir(parents=True, exist_ok=True)
        (database_folder / _MARKER).touch()
    return not (database_folder / _MARKER).exists()


def find_under_old_key(get: Callable[[str], Any], kind: str, identity: Any) -> dict[str, Any] | None:
    """Return the reply to a hosted model's request, if it was cached with any service tier."""
    match kind, identity:
        case "model" | "judge", [endpoint, dict(body), number]:
            for tier in _TIERS:
                reply = get(digest([kind, [endpoint, {**body, "service_tier": tier}, number]]))
                if reply is not None:
                    return {"service_tier": tier, **reply}
    return None
