"""Finding and reading a trainer's dump. Another trainer joins with a file of its own and an entry in `READERS`."""

import operator
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from qakit.errors import QakitError, warn
from qakit.loading.logs import prime_rl, trl, verl
from qakit.loading.logs.dump import Dump, DumpReader, StepFile

READERS = [verl.STEPS, trl.STEPS, prime_rl.STEPS]

Steps = int | Iterable[int] | None


def read_dump(path: Path, steps: Steps = None, encoding: str | None = None) -> Dump | None:
    """Read the dump below a folder, or one of its files. None if there is none."""
    runs = _find_runs(path.resolve() if path.is_dir() else path.absolute())
    if not runs:
        return None
    if len(runs) > 1:
        raise QakitError(f"{path} holds {len(runs)} runs. Pass one of them, such as {runs[0][1][0].run}.")
    reader, files = runs[0]
    dump = Dump(reader.tool, files[0].run.name or reader.tool)
    newest = {file.split: file for file in files}.values() if len(files) > 1 else ()
    frames = []
    for file in _chosen(files, steps, path):
        known = len(dump.questions)
        try:
            frames.append(_read_file(reader, file, encoding, dump))
        except QakitError as error:
            if file not in newest:
                raise QakitError(f"Step {file.step}: {error} To leave that step out, pass steps=.") from None
            del dump.questions[known:], dump.places[known:]
            dump.numbers = {key: number for key, number in dump.numbers.items() if number < known}
            warn(f"Step {file.step} is left out, since {reader.tool} may still be writing {file.path}. ({error})")
    if not any(frame.height for frame in frames):
        raise QakitError(f"{path} holds no finished step yet. Try again when {reader.tool} has written one.")
    dump.rows = pl.concat(frames, how="diagonal_relaxed", rechunk=True)
    reader.finish(dump)
    return dump


def holds_dump(folder: Path) -> bool:
    return bool(_find_runs(folder.resolve()))


def _find_runs(path: Path) -> list[tuple[DumpReader, list[StepFile]]]:
    runs = []
    for reader in READERS:
        paths = sorted(path.rglob(reader.pattern)) if path.is_dir() else [path]
        by_run: dict[Path, dict[tuple[int, bool], StepFile]] = {}
        for file in filter(None, map(reader.locate, filter(Path.is_file, paths))):
            # Of two files for a step the first counts: prime-rl's `all`, of which `effective` repeats a part.
            by_run.setdefault(file.run, {}).setdefault((file.step, file.split != "train"), file)
        for by_step in by_run.values():
            files = [by_step[key] for key in sorted(by_step)]
            if any(reader.recognises(file.path) for file in files):
                runs.append((reader, files))
    return runs


def _chosen(files: list[StepFile], steps: Steps, path: Path) -> list[StepFile]:
    if steps is None:
        return files
    wanted: range | set[int]
    try:
        listed = steps if isinstance(steps, Iterable) else [steps]
        wanted = steps if isinstance(steps, range) else set(map(operator.index, listed))
    except TypeError:
        raise QakitError(f"steps must be a whole number or several, as in range(0, 500, 10), not {steps!r}.") from None
    chosen = [file for file in files if file.step in wanted]
    if not chosen:
        raise QakitError(f"{path} has none of those steps. Its steps run from {files[0].step} to {files[-1].step}.")
    return chosen


def _read_file(reader: DumpReader, file: StepFile, encoding: str | None, dump: Dump) -> pl.DataFrame:
    if not file.path.stat().st_size and file.split == "train":
        raise QakitError(f"{file.path.name} is empty.")
    try:
        return reader.read(file, encoding, dump)
    except (AttributeError, LookupError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise QakitError(
            f"{file.path.name} is not as the {reader.tool} that qakit knows writes it ({error!r})."
        ) from None
