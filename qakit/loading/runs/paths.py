"""The files and folders that a list, a glob or a parent folder stands for."""

import glob
import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

from qakit.engine.saved_runs import holds_parts
from qakit.errors import QakitError
from qakit.loading.logs.dumps import is_dump
from qakit.loading.logs.formats import reader_for
from qakit.tables.files import kind_of, read_bytes

_KINDS = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".ndjson", ".eval")
_HIDDEN = (".", "~$", "__MACOSX")  # `~$` begins the lock file of an open workbook


def find_paths(source: Any) -> dict[Path, bool] | None:
    """Return each file, saved folder and trainer's folder once, and whether the user named it. None for a table."""
    if isinstance(source, set):
        source = sorted(source, key=str)
    given = source if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        return None
    paths: dict[Path, Path] = {}  # by where they really are
    named = set()
    for path in (Path(each).expanduser() for each in given):
        found = _expanded(path)
        if found == [path]:
            named.add(path.resolve())
        for each in found:
            paths.setdefault(each.resolve(), each)
    return {
        path: real in named
        for real, path in paths.items()
        if not any(parent in paths and is_dump(parent) and is_dump(real) for parent in real.parents)
    }


def _expanded(path: Path) -> list[Path]:
    if os.path.isdir(path):
        found = _runs_among(_walk([path], set()))
        if not found:
            raise QakitError(f"{path} holds no saved rows. Pass a folder given as out=, another tool's run, or a file.")
        return found
    if os.path.exists(path):  # even if its name has brackets
        return [path]
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)))
    found = _runs_among(_walk(matches, set()), (*_KINDS, kind_of(path)) if kind_of(path) else _KINDS)
    if not found and (matches or "*" in str(path)):
        raise QakitError(f"{path} matches no run. Check the pattern, which starts from {Path.cwd()}.")
    if not found:
        read_bytes(path, 0)  # raises the usual error for a missing file
    return found


def _walk(paths: Iterable[Path], seen: set[Path]) -> Iterator[Path]:
    """Yield the files at or below these paths. A folder that is one run is not entered."""
    for path in paths:
        if path.match("part-*.parquet") and holds_parts(path.parent):  # a part means nothing without the others
            path = path.parent
        if (real := path.resolve()) in seen:
            continue
        seen.add(real)
        if not path.is_dir() or holds_parts(path) or is_dump(path):
            yield path
        else:
            yield from _walk(sorted(each for each in path.iterdir() if not each.name.startswith(_HIDDEN)), seen)


def _runs_among(paths: Iterable[Path], kinds: Container[str] = _KINDS) -> list[Path]:
    """Leave out the files that cannot hold answers, and those that a tool writes beside its log."""
    paths = [path for path in paths if path.is_dir() or (path.is_file() and kind_of(path) in kinds)]
    readers = {path: reader for path in paths if path.is_file() and (reader := reader_for(path))}
    companions = {each for log, reader in readers.items() for name in reader.beside for each in log.parent.glob(name)}
    return [path for path in paths if path in readers or path not in companions]
