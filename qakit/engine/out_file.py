"""`out=` as one Parquet file, and what it has in common with a folder: saving never loses an earlier result."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from qakit.conversations import EARLIER, whole_prompt
from qakit.engine.atomic import writing
from qakit.engine.saved_files import OUT, read_file, read_metadata, write_file
from qakit.engine.saved_runs import POSITION, differing, error_column
from qakit.errors import QakitError, warn
from qakit.migrations.saved_runs import upgrade_rows
from qakit.migrations.variants import upgrade_ids
from qakit.schema import FAILED_STOPS, ROW_KEY

_NO_RESULTS = (POSITION, "seconds")  # they differ between equal calls


def make_folder(folder: Path) -> None:
    """Make a folder to save in, so that a read-only one is found before the calls are paid for."""
    with writing(folder, OUT):
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise OSError("it is read-only")


@dataclass
class Destination:
    """Where one stage saves its rows.

    `uses` names the models and functions that make the rows. `reads` are the columns on which the results depend
    (by default all), and `adds` the results' own.
    """

    path: Path
    stage: str
    settings: Mapping[str, Any]
    uses: Mapping[str, Any] = field(default_factory=dict)
    reads: Sequence[str] | None = None
    adds: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.settings = json.loads(json.dumps(dict(self.settings)))  # as they are read back
        self._error = error_column(self.adds)

    def _other_settings(self, then: Mapping[str, Any]) -> list[str]:
        """List the settings that were recorded with another value."""
        return [name for name, now in self.settings.items() if then.get(name, now) != now]

    def _changes(self, saved: pl.DataFrame, frame: pl.DataFrame, columns: Iterable[str]) -> bool:
        """Return whether `frame` lacks a saved row that had not failed, or has other values in these columns."""
        if "stop" in saved.columns:
            saved = saved.filter(~pl.col("stop").is_in(FAILED_STOPS).fill_null(False))
        now = saved.select(ROW_KEY).join(frame, on=ROW_KEY, maintain_order="left")
        if now.height != saved.height:
            return True
        failed = saved.get_column(self._error or "", default=pl.repeat(None, now.height, eager=True)).is_not_null()
        for name in set(columns) - set(_NO_RESULTS):
            lost = differing(now, saved, [name]) & saved[name].is_not_null()
            if (lost & ~failed if name in (self.adds or ()) else lost).any():
                return True
        return False

    def _is_setback(self, saved: pl.DataFrame, frame: pl.DataFrame) -> bool:
        """Return whether the same call on the same rows has failed on more of them than before, and warn if so."""
        if not self._error or self._error not in saved.columns or saved.height != frame.height:
            return False
        inputs = [name for name in frame.columns if name in saved.columns and name not in (self.adds or ())]
        if frame[self._error].count() <= saved[self._error].count() or self._changes(saved, frame, inputs):
            return False
        warn(f"{self.path} is left as it was, since more rows of {self.stage} have failed this time.")
        return True


class OutFile(Destination):
    """A file, which takes the same run again, with more rows or at another stage."""

    @contextlib.contextmanager
    def claimed(self, rows: pl.DataFrame, *, makes_calls: bool = True) -> Iterator[None]:
        """Refuse a file that holds anything but these rows' runs."""
        if self.path.is_dir():
            raise QakitError(f"{self.path} is a folder with a file's name. Choose another `out`.")
        make_folder(self.path.parent)
        if self._has_content() and (other := self._other_content(rows)):
            raise QakitError(f"{self.path} holds {other}. Choose another `out`, or delete that file first.")
        yield

    def _has_content(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def _other_content(self, rows: pl.DataFrame) -> str | None:
        read_metadata(self.path)
        saved = read_file(self.path, [*ROW_KEY, "config", "prompt", EARLIER])
        if not set(ROW_KEY) <= set(saved.columns):
            return "tasks or other data, and no run"
        identity = [name for name in ("run", "config", "prompt") if name in saved.columns and name in rows.columns]
        then, now = (
            frame.select(whole_prompt(frame) if name == "prompt" else name for name in identity).cast(pl.String)
            for frame in (saved, rows)
        )
        repeated = then.join(now, on=identity, how="semi", nulls_equal=True)
        if others := set(then["run"]) - set(repeated["run"]):
            return f"another run ({others.pop()!r}, with another name, other settings or other prompts)"
        return f"{saved.height} rows, where this call has {rows.height}" if saved.height > rows.height else None

    def replace(self, frame: pl.DataFrame) -> None:
        """Save the rows. Other stages' columns stay if no result has changed; otherwise the earlier file is kept."""
        stages, backup = {}, False
        if self._has_content():
            metadata = read_metadata(self.path)
            saved = upgrade_rows(upgrade_ids(read_file(self.path)), metadata.get("format", 1))
            then = metadata.get("stages", {}).get(self.stage)
            if then is not None and not self._other_settings(then) and self._is_setback(saved, frame):
                return
            shared = [name for name in saved.columns if name in frame.columns]
            backup = not set(ROW_KEY) <= set(shared) or self._changes(saved, frame, shared)
            if not backup:
                stages = metadata.get("stages", {})
                frame = _with_other_columns(frame, saved, shared)
        stages[self.stage] = self.settings
        write_file(frame, self.path, backup=backup, stage=self.stage, settings=self.settings, stages=stages)


def _with_other_columns(frame: pl.DataFrame, saved: pl.DataFrame, shared: Sequence[str]) -> pl.DataFrame:
    """Add the saved columns that `frame` lacks, for the rows that are as they were."""
    then = frame.select(ROW_KEY).join(saved.unique(ROW_KEY), on=ROW_KEY, how="left", maintain_order="left")
    is_same = ~differing(frame, then, set(shared) - set(_NO_RESULTS))
    return frame.with_columns(
        pl.when(is_same).then(then[name]).alias(name) for name in saved.columns if name not in shared
    )
