"""Reading a folder of saved runs.

Each call on a folder first writes a plan, which lists the rows that it means to save, and then parts, which hold
whole rows. Both carry the stage's metadata.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.saved_files import read_file, read_metadata
from qakit.errors import QakitError, warn
from qakit.migrations.saved_runs import upgrade_metadata, upgrade_rows
from qakit.schema import ROW_KEY, STAGES

POSITION = "_qakit_position"  # a row's place in the frame of its run. Parts hold it, since rows finish in any order
PART = "_qakit_part"  # the place, among those being read, of the part that a row came from
_PART_NAME = re.compile(r"part-(\d+)-[0-9a-f]+\.parquet")  # part-000012-9f3c01ab.parquet


@dataclass(frozen=True)
class Saved:
    """A part or a plan, with its metadata."""

    path: Path
    stage: str
    settings: dict[str, Any]
    format: int
    reads: Sequence[str] | None = None  # the columns that the stage's results depend on; None for all
    adds: Sequence[str] | None = None
    # By role, the fingerprints of the user's functions: at the start of the call and, in a plan, also at its end.
    code: dict[str, list[str | None]] = field(default_factory=dict)
    edition: int = 0  # counts how often the stage has started afresh with other code

    @classmethod
    def open(cls, path: Path) -> "Saved":
        metadata = read_metadata(path)
        if "stage" not in metadata or "settings" not in metadata:
            raise QakitError(f"{path} is damaged, or was not saved by qakit. Restore it, or move it away.")
        metadata = upgrade_metadata(metadata, lambda: read_file(path))
        return cls(path, **{name: metadata[name] for name in cls.__annotations__ if name in metadata})

    def rows(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        rows = read_file(self.path, columns)
        if not set(ROW_KEY) <= set(rows.columns):
            raise QakitError(f"{self.path} is damaged: it lacks its rows' names. Restore it, or move it away.")
        return upgrade_rows(rows, self.format) if columns is None else rows


def list_parts(folder: Path) -> list[Path]:
    """List a folder's parts, oldest first."""
    return sorted(path for path in folder.glob("part-*.parquet") if _PART_NAME.fullmatch(path.name))


def list_plans(folder: Path) -> list[Path]:
    """List a folder's plans. They are Parquet too, under a suffix that keeps them out of `*.parquet`."""
    return sorted(folder.glob("plan-*.keys"))


def latest_rows(parts: Sequence[Saved], columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Join parts, with each row as it was last written and the PART that it is from."""
    frames = [part.rows(columns).with_columns(pl.lit(place).alias(PART)) for place, part in enumerate(parts)]
    rows = pl.concat(frames, how="diagonal_relaxed", rechunk=False)
    return rows.filter(pl.struct(ROW_KEY).is_last_distinct())


def keys_in(files: Iterable[Saved]) -> pl.DataFrame:
    keys = [file.rows(ROW_KEY) for file in files]
    return pl.concat(keys, how="vertical_relaxed").unique()


def read_parts(paths: list[Path]) -> pl.DataFrame:
    """Return a folder's rows with the results of all its stages, and warn if some are missing or out of date."""
    parts = [Saved.open(path) for path in paths]
    plans = [Saved.open(path) for path in list_plans(paths[0].parent)]
    rows = latest_rows(parts)
    stages = sorted(dict.fromkeys(file.stage for file in [*parts, *plans]), key=_order)
    for stage in stages:
        if stage != "run_agent":
            rows = _with_results_of(stage, parts, rows)
        _warn_if_incomplete(stage, parts, plans)
    return rows.sort(POSITION, maintain_order=True).drop(POSITION, PART)


def _order(stage: str) -> int:
    """Put a stage after those whose columns it may read."""
    return STAGES.index(stage) if stage in STAGES else len(STAGES)


def _with_results_of(stage: str, parts: Sequence[Saved], rows: pl.DataFrame) -> pl.DataFrame:
    """Restore a stage's results to the rows that another stage wrote later without them, if they still hold."""
    own = [part for part in parts if part.stage == stage]
    others = [place for place, part in enumerate(parts) if part.stage != stage]
    if not own or not rows[PART].is_in(others).any():
        return rows
    saved = latest_rows(own).drop(POSITION, PART)
    adds = [name for name in own[-1].adds or () if name in saved.columns]
    if not adds:
        return rows
    then = rows.select(ROW_KEY).join(saved, on=ROW_KEY, how="left", maintain_order="left")
    reads = [name for name in own[-1].reads or saved.columns if name in rows.columns and name not in adds]
    if "answer" in rows.columns:
        reads.append("answer")
    rows = rows.with_columns(pl.lit(None, then[name].dtype).alias(name) for name in adds if name not in rows.columns)
    lacks_them = pl.all_horizontal(pl.col(name).is_null() for name in adds)
    restored = rows.select(lacks_them & ~differing(rows, then, reads)).to_series()
    return rows.with_columns(pl.when(restored).then(then[name]).otherwise(rows[name]).alias(name) for name in adds)


def differing(now: pl.DataFrame, then: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    """Mark the rows in which two aligned frames differ in any of these columns. An absent column counts as null."""
    differs = pl.repeat(False, now.height, eager=True)
    for name in columns:
        cells = [frame[name] for frame in (now, then) if name in frame.columns]
        if len(cells) == 2 and cells[0].dtype == cells[1].dtype:
            differs |= cells[0].ne_missing(cells[1])
            continue
        for column in cells:
            differs |= column.is_not_null()
    return differs


def _warn_if_incomplete(stage: str, parts: Sequence[Saved], plans: Sequence[Saved]) -> None:
    folder = parts[0].path.parent
    parts = [part for part in parts if part.stage == stage]
    plans = [plan for plan in plans if plan.stage == stage]
    if not plans:
        return
    total = keys_in([*parts, *plans]).height
    saved = keys_in(parts).height if parts else 0
    if saved < total:
        warn(
            f"{folder} is missing {total - saved} of the {total} rows of {stage}: the call is still running, or was "
            "stopped, or a part was removed. Quick rows finish first, so a score of the others can be far off. "
            "Repeat the call to finish it."
        )
    edition = max(file.edition for file in [*parts, *plans])
    current = [part for part in parts if part.edition == edition]
    outdated = saved - (keys_in(current).height if current else 0)
    if outdated:
        warn(
            f"In {folder}, {outdated} of the {total} rows of {stage} were made by an earlier version of your "
            "function. Repeat the call on all rows to make them again."
        )
