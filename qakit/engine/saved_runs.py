"""Saved runs: one Parquet file, or a folder of parts that is written while a run goes."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from qakit.errors import QakitError
from qakit.schema import ROW_KEY

FORMAT = 1
POSITION = "_qakit_position"  # a row's place in the frame of its run. Parts hold it, since rows finish in any order
_PART = re.compile(r"part-(\d+)-[0-9a-f]+\.parquet")  # part-000012-9f3c01ab.parquet


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        raise QakitError(f"Cannot write {path} ({error}). Free space, or choose another `out`.") from None


def write_file(frame: pl.DataFrame, path: Path, **about: Any) -> None:
    """Write a frame whole or not at all."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                frame.write_parquet(file, metadata={"qakit": json.dumps({"format": FORMAT, **about})})
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def about_file(path: Path) -> dict[str, Any]:
    """Read what qakit noted in a Parquet file; nothing, for another's file."""
    try:
        with path.open("rb") as file:
            about: dict[str, Any] = json.loads(pl.read_parquet_metadata(file).get("qakit", "{}"))
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        raise QakitError(f"{path} is not a readable Parquet file ({error}). Restore it, or move it away.") from None
    if about.get("format", FORMAT) > FORMAT:
        raise QakitError(f"{path} was saved by a newer qakit (format {about['format']}). Upgrade qakit to open it.")
    return about


def list_parts(folder: Path) -> list[Path]:
    """List a folder's parts, oldest first."""
    return sorted(path for path in folder.glob("part-*.parquet") if _PART.fullmatch(path.name))


def read_parts(parts: list[Path]) -> pl.DataFrame:
    """Join parts. A row that was written again, after a failure or by a later stage, counts as last written."""
    for part in parts:
        about_file(part)
    frame = pl.concat([pl.read_parquet(part, glob=False) for part in parts], how="diagonal_relaxed", rechunk=False)
    latest = frame.select(pl.struct(ROW_KEY).is_last_distinct()).to_series()
    return frame.filter(latest).sort(POSITION, maintain_order=True).drop(POSITION)


class Destination:
    """Where one stage saves its rows. A folder takes only rows made with the settings it started with."""

    def __init__(self, path: str | os.PathLike[str], stage: str, settings: Any) -> None:
        self.path = Path(path).expanduser()
        self.is_folder = self.path.suffix.lower() != ".parquet"
        self._about = {"stage": stage, "settings": json.loads(json.dumps(settings))}
        # Found out now, before the calls are paid for.
        with _writing(self.path):
            folder = self.path if self.is_folder else self.path.parent
            folder.mkdir(parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK) or self.path.is_dir() != self.is_folder:
                raise OSError("it is read-only, or a folder with a file's name")
        parts = list_parts(self.path) if self.is_folder else []
        self.earlier = [part for part in parts if self._is_mine(about_file(part))]

    def _is_mine(self, about: dict[str, Any]) -> bool:
        if about.get("stage") != self._about["stage"]:
            return False
        then = about["settings"]
        changed = [name for name, now in self._about["settings"].items() if name in then and then[name] != now]
        if changed:
            raise self.refusal(", ".join(changed))
        return True

    def refusal(self, changed: str) -> QakitError:
        return QakitError(
            f"{self.path} was made with other settings (what differs: {changed}). "
            "Choose another `out`, or repeat the first call to resume it."
        )

    def write(self, frame: pl.DataFrame) -> None:
        if not self.is_folder:
            write_file(frame, self.path, **self._about)
            return
        numbers = [int(part.name.split("-")[1]) for part in list_parts(self.path)]
        number = max(numbers, default=0) + 1
        name = f"part-{number:06}-{uuid.uuid4().hex[:8]}.parquet"
        write_file(frame, self.path / name, **self._about)

    def replace(self, frame: pl.DataFrame) -> None:
        """Write a stage that is done in one go, and remove its earlier parts that this makes redundant."""
        self.write(frame.with_row_index(POSITION) if self.is_folder else frame)
        for part in self.earlier:
            if _keys([part]).join(frame.select(ROW_KEY), on=ROW_KEY, how="anti").is_empty():
                part.unlink()

    def overridden(self) -> pl.DataFrame:
        """Give the keys of rows that `run_agent` has written again since this stage saved them."""
        stages = {part: about_file(part)["stage"] for part in list_parts(self.path)}
        parts = [part for part, stage in stages.items() if stage in ("run_agent", self._about["stage"])]
        latest = _keys(parts).unique(ROW_KEY, keep="last")
        return latest.filter(~pl.col("part").is_in([part.name for part in self.earlier])).select(ROW_KEY)


def _keys(parts: list[Path]) -> pl.DataFrame:
    """Give the row keys in some parts, each with the name of its `part`."""
    keys = []
    for part in parts:
        keys.append(pl.read_parquet(part, columns=ROW_KEY, glob=False).with_columns(part=pl.lit(part.name)))
    return pl.concat(keys)
