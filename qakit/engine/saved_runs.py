"""Reading a folder of saved runs.

Each call on a folder first writes a plan, which lists the rows that it means to save, and then parts, which hold
whole rows. Both carry the stage's metadata. Until its call ends, a plan also holds the other columns of the rows that
no part has yet, so that they are not missing after a crash.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.failures import UNFINISHED
from qakit.engine.saved_files import read_file, read_metadata, verify_checksum
from qakit.errors import QakitError
from qakit.migrations.saved_runs import upgrade_metadata, upgrade_rows
from qakit.migrations.variants import upgrade_folder_ids
from qakit.schema import ROW_KEY, RUN, STAGES, TASK, TYPES, drop_from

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
    code_is_known: bool = True  # if not, `code` only tells which roles had functions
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
        rows = upgrade_folder_ids(rows, self.path, self.format)
        return upgrade_rows(rows, self.format) if columns is None else rows


def list_parts(folder: Path) -> list[Path]:
    """List a folder's parts, oldest first."""
    return sorted(path for path in folder.glob("part-*.parquet") if _PART_NAME.fullmatch(path.name))


def list_plans(folder: Path) -> list[Path]:
    """List a folder's plans. They are Parquet too, under a suffix that keeps them out of `*.parquet`."""
    return sorted(folder.glob("plan-*.keys"))


def holds_parts(folder: Path) -> bool:
    """Return whether a call has saved to this folder, or has begun to."""
    return os.path.isdir(folder) and bool(list_parts(folder) or list_plans(folder))


def read_saved(path: Path) -> pl.DataFrame | None:
    """Return the rows of a folder or a file that qakit saved, free of the limits on other files; otherwise None."""
    if holds_parts(path):
        return read_parts(path)
    is_parquet = path.suffix.lower() == ".parquet" and os.path.isfile(path)
    if not (is_parquet and path.stat().st_size and verify_checksum(path)):
        return None
    read_metadata(path)  # refuses a file of a later format
    return read_file(path)


def error_column(adds: Sequence[str] | None) -> str | None:
    """Return the one of a stage's columns that says why a row has no result."""
    return next((name for name in reversed(adds or ()) if name == "error" or name.endswith("_error")), None)


def latest_rows(parts: Sequence[Saved], columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Join parts, with each row as it was last written and the PART that it is from."""
    frames = [part.rows(columns).with_columns(pl.lit(place).alias(PART)) for place, part in enumerate(parts)]
    rows = pl.concat(frames, how="diagonal_relaxed", rechunk=False)
    return rows.filter(pl.struct(ROW_KEY).is_last_distinct())


def keys_in(files: Iterable[Saved]) -> pl.DataFrame:
    keys = [file.rows(ROW_KEY) for file in files]
    return pl.concat(keys, how="vertical_relaxed").unique()


def read_parts(folder: Path) -> pl.DataFrame:
    """Return a folder's rows with the results of all its stages.

    Quick rows finish first, so a score of the finished ones can be far off. The others are there too, with no result.
    """
    plans = [Saved.open(path) for path in list_plans(folder)]
    parts = [Saved.open(path) for path in list_parts(folder)]
    rows = _with_planned(latest_rows(parts) if parts else None, plans)
    for stage in sorted(dict.fromkeys(file.stage for file in [*parts, *plans]), key=_order):
        if stage != "run_agent":
            rows = _with_results_of(stage, parts, rows)
        rows = _mark_unfinished(rows, *([file for file in files if file.stage == stage] for files in (parts, plans)))
    return rows.sort(POSITION, maintain_order=True, nulls_last=True).drop(POSITION, PART)


def with_null_columns(rows: pl.DataFrame, types: Mapping[str, Any]) -> pl.DataFrame:
    """Add those of these columns that the rows lack."""
    return rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in types.items() if name not in rows.columns)


def _with_planned(rows: pl.DataFrame | None, plans: Sequence[Saved]) -> pl.DataFrame:
    """Add the rows that only a plan has."""
    for plan in plans:
        if rows is None:
            rows = plan.rows().with_columns(pl.lit(None, pl.Int32).alias(PART))
        elif keys_in([plan]).join(rows, on=ROW_KEY, how="anti").height:
            rows = pl.concat([rows, plan.rows().join(rows, on=ROW_KEY, how="anti")], how="diagonal_relaxed")
    assert rows is not None
    if not rows[PART].has_nulls():
        return rows
    # Where a part was removed, the plan has only the rows' keys. Another sample may still have their task.
    rows = with_null_columns(rows, {**TASK, **RUN, POSITION: pl.UInt32()})
    is_bare = pl.col(PART).is_null() & pl.col("env").is_null()
    task_id = pl.col("task_id")
    known = {name: pl.col(name).first().over(task_id) for name in TASK if name != "task_id"}
    known["env"] = known["env"].fill_null(task_id.str.split(":").list.first())
    known["cluster"] = known["cluster"].fill_null(task_id)
    known["stop"] = pl.lit("skipped")
    return rows.with_columns(pl.when(is_bare).then(value).otherwise(name).alias(name) for name, value in known.items())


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
    rows = with_null_columns(rows, then.select(adds).schema)
    lacks_them = pl.all_horizontal(pl.col(name).is_null() for name in adds if name != error_column(adds))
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


def _mark_unfinished(rows: pl.DataFrame, parts: Sequence[Saved], plans: Sequence[Saved]) -> pl.DataFrame:
    """Say which rows one stage has not done, and clear the results that an earlier version of its code left there."""
    files = [*plans, *parts]
    adds = files[-1].adds or ()
    error = error_column(adds)
    if error is None:
        return rows
    missing = keys_in(files)
    if parts:
        edition = max(part.edition for part in parts)
        missing = missing.join(keys_in(part for part in parts if part.edition == edition), on=ROW_KEY, how="anti")
    if missing.is_empty():
        return rows
    keys = rows.select(ROW_KEY)
    is_missing = keys.to_struct().is_in(missing.cast(keys.schema).to_struct().implode())
    rows = with_null_columns(rows, {name: TYPES.get(name, pl.Null) for name in adds})
    values: dict[str, str | None] = {name: None for name in adds if name not in ("model", "config")} if parts else {}
    values[error] = UNFINISHED
    if files[-1].stage == "run_agent":
        values = dict.fromkeys(set(rows.columns) - set(drop_from(rows, "grade").columns)) | values | {"stop": "skipped"}
    return rows.with_columns(
        pl.when(is_missing).then(pl.lit(value)).otherwise(name).alias(name) for name, value in values.items()
    )
