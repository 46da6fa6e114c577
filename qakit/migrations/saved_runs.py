"""Saved runs of formats 1 and 2, upgraded in memory as each file is opened. The files are never rewritten.

Format 1 had no checksum and no plans, and its metadata held only `stage` and `settings`. Format 2 hashed a user's
functions in another way, so rows that depend on one are made again on resuming.
"""

from collections.abc import Callable
from typing import Any

import polars as pl

from qakit.replies import FINAL_ANSWER
from qakit.schema import GRADE, READING, REWARD, components_of, set_aside, tag_columns


def has_checksum(version: int) -> bool:
    return version > 1


def upgrade_metadata(metadata: dict[str, Any], read_rows: Callable[[], pl.DataFrame]) -> dict[str, Any]:
    """Return a part's or a plan's metadata as today's format has it."""
    metadata = {"format": 1, **metadata}
    if metadata["format"] == 1:
        metadata["settings"] = _without_tier(metadata["settings"])
        metadata["adds"] = _added_columns(metadata["stage"], read_rows)
    if metadata["format"] <= 2:
        metadata["code_is_known"] = False
        metadata["code"] = {role: ["unknown"] for role in metadata.get("code", ())}
    return metadata


def upgrade_rows(rows: pl.DataFrame, version: int) -> pl.DataFrame:
    """Return a part's rows with the columns that today's parts have."""
    if version > 1 or "answer" not in rows.columns:
        return rows
    return set_aside(rows, READING).with_columns(final_answer=FINAL_ANSWER)


def _without_tier(setting: Any, name: str = "") -> Any:
    """Remove the service tier from models' parameters. It changes the price, not the replies."""
    if isinstance(setting, list):
        return [_without_tier(each) for each in setting]
    if not isinstance(setting, dict):
        return setting
    if name.startswith("params"):
        return {key: value for key, value in setting.items() if key != "service_tier"}
    return {key: _without_tier(value, key) for key, value in setting.items()}


def _added_columns(stage: str, read_rows: Callable[[], pl.DataFrame]) -> list[str]:
    if stage == "grade":
        return list(GRADE)
    if stage == "reward_breakdown":
        return [*(f"r_{name}" for name in components_of(read_rows())), *REWARD]
    return list(tag_columns(stage.removeprefix("tag ")).columns) if stage.startswith("tag ") else []
