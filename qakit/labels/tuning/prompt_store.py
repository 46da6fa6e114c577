"""The folder in which `tune` keeps prompts, as JSON files, and the verdicts that they gave, as Parquet files."""

import json
import os
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import polars as pl

from qakit.engine.atomic import replacing
from qakit.engine.folders import project_root
from qakit.errors import QakitError
from qakit.text import digest

# Every file holds its format's version under this key.
_MARK = "qakit_prompts"
_VERSION = 1


def prompts_folder(given: str | os.PathLike[str] | None, envs: Sequence[str], model: str) -> Path:
    """Return the folder for one judge's prompts. It is outside the cache, because nobody can compute a prompt again."""
    if given:
        return Path(given).expanduser().absolute()
    names = [*sorted(envs), model]
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", " ".join(names))[:60]
    return project_root() / "labels" / "prompts" / f"{readable}-{digest(names, 6)}"


class PromptStore:
    """Each thing is a file of its own, written whole or not at all, so that two kernels can share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged: set[str] = set()  # the names of files that were skipped

    def prompts(self, kind: str) -> list[str]:
        """List the prompts of one kind, `version` or `draft`, oldest first."""
        records = [self.read(file.stem) for file in sorted(self.folder.glob(f"{kind}-*.json"))]
        return [record["prompt"] for record in sorted(filter(None, records), key=lambda record: record["saved"])]

    def keep_version(self, prompt: str) -> None:
        name = f"version-{digest(prompt, 12)}"
        if self.read(name) is None:
            self.write(name, prompt)

    def read(self, name: str) -> dict[str, Any] | None:
        """Return a saved `prompt`, with what was saved beside it."""
        file = self.folder / f"{name}.json"
        if not file.is_file():
            return None
        try:
            record: dict[str, Any] = json.loads(file.read_bytes())
            _refuse_newer(file, record[_MARK])
            if isinstance(record["prompt"], str) and isinstance(record["saved"], str):
                return record
        except (OSError, ValueError, KeyError, TypeError):
            pass
        self.damaged.add(file.name)
        return None

    def write(self, name: str, prompt: str, **beside: str) -> None:
        record = {_MARK: _VERSION, "saved": datetime.now(UTC).isoformat(), "prompt": prompt, **beside}
        text = json.dumps(record, ensure_ascii=False, indent=1) + "\n"
        self._replace(f"{name}.json", lambda file: file.write(text.encode()))

    def remove(self, name: str) -> None:
        file = self.folder / f"{name}.json"
        if file.is_file():
            file.unlink(missing_ok=True)

    def read_table(self, name: str) -> pl.DataFrame | None:
        file = self.folder / f"{name}.parquet"
        if not file.is_file():
            return None
        try:
            _refuse_newer(file, int(pl.read_parquet_metadata(file)[_MARK]))
            return pl.read_parquet(file, glob=False)
        except (OSError, ValueError, KeyError, pl.exceptions.PolarsError):
            self.damaged.add(file.name)
            return None

    def write_table(self, name: str, table: pl.DataFrame) -> None:
        self._replace(f"{name}.parquet", lambda file: table.write_parquet(file, metadata={_MARK: str(_VERSION)}))

    def _replace(self, name: str, fill: Callable[[IO[bytes]], object]) -> None:
        try:
            with replacing(self.folder / name, "folder as prompts=") as draft, draft.open("wb") as file:
                fill(file)
        except QakitError as error:
            raise QakitError(f"The tuner's work was not saved. {error}") from None
        self.damaged.discard(name)


def _refuse_newer(file: Path, version: int) -> None:
    if version > _VERSION:
        raise QakitError(f"{file} was saved by a newer qakit. Upgrade qakit, or pass another folder as prompts=.")
