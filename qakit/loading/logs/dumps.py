"""Finding and reading a trainer's dump, which has a file of rollouts for each step or is a stream in chunks."""

import operator
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from qakit.errors import QakitError, warn
from qakit.loading.logs.collect import IS_EVALUATION, collect, finish
from qakit.loading.logs.formats import READERS, UNKNOWN_LAYOUT
from qakit.loading.logs.log import Log, Reader, StepFile
from qakit.tables import parquet

Steps = int | Iterable[int] | None


def read_dump(path: Path, steps: Steps = None, encoding: str | None = None) -> Log | None:
    """Read the dump below a folder, or one of its files. None if there is none."""
    runs = _find_runs(path.resolve() if path.is_dir() else path.absolute())
    if not runs:
        return None
    if len(runs) > 1:
        raise QakitError(f"{path} is a run with others inside it. Move those out, or pass one of them.")
    reader, files = runs[0]
    dump = Log(reader, files[0].run.name or reader.tool, steps=_wanted(steps), folder=files[0].run)
    if reader.is_stream:
        batches = [rows for file in files for rows in _read_file(file.path, encoding, dump)]
    else:
        batches = _read_steps(files, encoding, dump)
    if not batches and dump.steps is not None:
        span = "" if reader.is_stream else f"Its steps run from {files[0].step} to {files[-1].step}. "
        raise QakitError(f"{path} has finished none of those steps. {span}Change steps=, or leave it out.")
    if not batches:
        raise QakitError(f"{path} holds no finished step yet. Try again when {reader.tool} has written one.")
    finish(dump, batches)
    if reader.is_stream:  # it is in the order in which episodes ended
        dump.rows = dump.rows.sort("step", maintain_order=True, nulls_last=True)
    return dump


def is_dump(path: Path) -> bool:
    """Return whether a path is a trainer's folder or a part of one. A folder above it is not."""
    path = path.resolve()
    return any(path.is_relative_to(files[0].run) for _, files in _find_runs(path))


def _find_runs(path: Path) -> list[tuple[Reader, list[StepFile]]]:
    paths = sorted(path.rglob("*.*")) if path.is_dir() else [path]
    runs = []
    for reader in READERS:
        if not reader.locate:
            continue
        by_run: dict[Path, dict[tuple[int, bool], StepFile]] = {}
        for file in (found for each in paths if (found := reader.locate(each)) and each.is_file()):
            # Of two files for a step the first counts: prime-rl's `all`, of which `effective` repeats a part, and
            # its plain chunk, of which the compressed copy may be unfinished.
            by_run.setdefault(file.run, {}).setdefault((file.step, file.split != "train"), file)
        for by_step in by_run.values():
            files = [by_step[key] for key in sorted(by_step)]
            if any(reader.recognises(file.path) for file in files):
                runs.append((reader, files))
    return runs


def _wanted(steps: Steps) -> range | set[int] | None:
    if steps is None or isinstance(steps, range):
        return steps
    try:
        return set(map(operator.index, steps if isinstance(steps, Iterable) else [steps]))
    except TypeError:
        raise QakitError(f"steps must be a whole number or several, as in range(0, 500, 10), not {steps!r}.") from None


def _read_steps(files: list[StepFile], encoding: str | None, dump: Log) -> list[pl.DataFrame]:
    newest = {file.split: file for file in files}.values() if len(files) > 1 else ()
    batches = []
    for file in files:
        if dump.steps is not None and file.step not in dump.steps:
            continue
        try:
            if not file.path.stat().st_size and file.split == "train":
                raise QakitError(f"{file.path.name} is empty.")
            for rows in _read_file(file.path, encoding, dump):
                place = {"step": file.step, IS_EVALUATION: file.split != "train"}
                batches.append(rows.hstack([pl.Series(name, [value] * rows.height) for name, value in place.items()]))
        except QakitError as error:
            if file not in newest or _ends_whole(file.path):
                raise QakitError(f"Step {file.step}: {error} To leave that step out, pass steps=.") from None
            warn(f"Step {file.step} is left out, since {dump.reader.tool} may still be writing {file.path}. ({error})")
    return batches


def _ends_whole(path: Path) -> bool:
    """Return whether a file ends as finished lines or Parquet do. A fault in it is then damage, not a live end."""
    with path.open("rb") as file:
        file.seek(max(len(parquet.MAGIC), path.stat().st_size - len(parquet.MAGIC)))
        return file.read().endswith((b"\n", parquet.MAGIC))


def _read_file(path: Path, encoding: str | None, dump: Log) -> list[pl.DataFrame]:
    try:
        return collect(dump.reader.read(path, encoding, dump) or (), dump)
    except UNKNOWN_LAYOUT as error:
        tool = dump.reader.tool
        raise QakitError(f"{path.name} is not as the {tool} that qakit knows writes it ({error!r}).") from None
