"""Runs from several files as one frame, in which no two runs have one name."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from qakit.errors import QakitError, warn
from qakit.loading.logs.log import Reader
from qakit.schema import ROW_KEY
from qakit.tables.files import stem_of

_RECORDED = (*ROW_KEY, "step", "response", "answer", "seconds", "correct", "reward")


@dataclass(eq=False)
class Loaded:
    """The runs in one file or folder. The fields after `runs` are those of its `Log`, if it is one."""

    path: Path
    runs: pl.DataFrame
    reader: Reader | None = None
    task: str = ""
    time: str | None = None
    folder: Path | None = None


def joined(loaded: Sequence[Loaded]) -> pl.DataFrame:
    try:
        return pl.concat([each.runs for each in loaded], how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise QakitError(
            f"These runs have a column of one name and different types ({str(error).splitlines()[0]}). "
            "Load them one at a time, drop or rename that column, and join them with pl.concat."
        ) from None


def told_apart(found: Sequence[Loaded], name: str | None) -> list[Loaded]:
    """Leave out copies, and add a label to each name that stands for more than one run."""
    loaded: list[Loaded] = []
    for each in found:
        if first := next((earlier for earlier in loaded if _is_copy(earlier, each)), None):
            warn(f"{each.path} holds the same run as {first.path}, so it is loaded once.")
        else:
            loaded.append(each)
    while _label_a_shared_name(loaded):  # a new name may be taken too
        pass
    keys = pl.concat([each.runs.select(ROW_KEY) for each in loaded], how="vertical_relaxed")
    if name and keys["run"].n_unique() > 1:
        raise QakitError("The source holds several runs, which one name= would merge. Leave it out.")
    # The files of one run each count a task's samples from 0.
    repeats = pl.struct(ROW_KEY).is_duplicated().any().over("run")
    sample = pl.when(repeats).then(pl.int_range(pl.len()).over("run", "task_id")).otherwise("sample")
    keys = keys.select(sample=sample, run=pl.lit(name) if name else "run")
    for each in loaded:
        each.runs, keys = each.runs.with_columns(keys[: each.runs.height]), keys[each.runs.height :]
    return loaded


def _is_copy(one: Loaded, other: Loaded) -> bool:
    """Equal replies alone show no copy, since a model may repeat itself. Its timings do not repeat."""
    if one.runs.height != other.runs.height or (one.time and other.time and one.time != other.time):
        return False
    first, second = (each.runs.select(name for name in _RECORDED if name in each.runs) for each in (one, other))
    return bool((one.time and other.time) or first["seconds"].count()) and first.equals(second)


def _label_a_shared_name(loaded: Sequence[Loaded]) -> bool:
    """Rename the runs of one name by the first kind of label that tells them apart. Return whether there were any."""
    holders: dict[str, list[Loaded]] = {}
    for each in loaded:
        for run in each.runs["run"].unique(maintain_order=True):
            holders.setdefault(run, []).append(each)
    for run, group in holders.items():
        rivals = [pair for pair in itertools.combinations(group, 2) if _are_two_runs(run, *pair)]
        if not rivals:
            continue
        candidates = (dict(zip(group, labels, strict=True)) for labels in _labels(group))
        label = next(label for label in candidates if all(label[one] != label[other] for one, other in rivals))
        for each in group:
            each.runs = each.runs.with_columns(pl.col("run").replace(run, f"{run} ({label[each]})"))
        return True
    return False


def _are_two_runs(run: str, one: Loaded, other: Loaded) -> bool:
    """Return whether two sources' rows of one name are different runs, and not one model's answers to other tasks."""
    if one.folder or other.folder:
        return one.folder != other.folder
    if one.reader and one.reader is other.reader and one.task and other.task:
        if one.task == other.task:
            return True
        if one.reader.has_file_per_task:
            return False
    if run == stem_of(one.path) == stem_of(other.path):  # a file's name says nothing of who answered
        return True
    first, second = (each.runs.select(ROW_KEY).filter(run=run) for each in (one, other))
    return not first.join(second, on=ROW_KEY, how="semi").is_empty()


def _labels(group: Sequence[Loaded]) -> Iterator[list[str]]:
    """Yield ways to label some sources, the most useful first. The last always tells them apart."""
    times = [each.time.replace("T", " ") for each in group if each.time]
    if len(times) == len(group):
        yield [time[: len("2026-05-01 10:00")] for time in times]
        yield [time[: len("2026-05-01 10:00:00")] for time in times]
    paths = [each.path.resolve() for each in group]
    for places in ([each.folder or path.parent for each, path in zip(group, paths, strict=True)], paths):
        common = Path(os.path.commonpath(places))
        start = common.parent if common in places else common
        relative = [place.relative_to(start) for place in places]
        yield [place.parts[0] for place in relative]
        yield [place.as_posix() for place in relative]
