"""Which sections a frame gets, and writing them as one file."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from qakit.engine.atomic import replacing, writing
from qakit.errors import QakitError, QakitWarning
from qakit.failures.modes import failure_modes
from qakit.schema import require_frame, step_key
from qakit.scores.summary import require_graded
from qakit.views.rendering import render, stylesheet
from qakit.views.reporting import failures, grading, rewards, scores, training
from qakit.views.reporting.blocks import Block, Blocks, listed, note

Writer = Callable[[pl.DataFrame], Blocks]

_TRAINING_SECTIONS: dict[str, Writer] = {
    "Trends": training.changes,
    "Paid against true": training.paid,
    "Training signal by step": training.signal_by_step,
}
_SECTIONS: dict[str, Writer] = {
    "Accuracy": scores.accuracy,
    "Leaderboard": scores.ranking,
    "Domains": scores.domains,
    "Paired differences": scores.differences,
    "Several samples": scores.samples,
    "Failure modes": failures.modes,
    "Causes": failures.causes,
    "Symptoms": failures.symptoms,
    "Patterns": failures.phrases,
    "Reward": rewards.rubrics,
    "Training signal": rewards.signal,
    "Grading": grading.graders,
    "Agreement with labels": grading.labels,
    "References that may be wrong": grading.suspects,
    "Sample failures": failures.examples,
}
# Few rows are diagnosed or labelled, and they may come from any step.
_ON_ALL_STEPS = (failures.causes, grading.labels)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Part:
    """One environment's sections."""

    env: str
    scope: str
    sections: list[Section]


def report(frame: pl.DataFrame, path: str | os.PathLike[str]) -> Path:
    """Write a frame's findings and their evidence as one HTML page that needs no other file, and return its path.

    Reads the columns of `grade`, and those of rewards, causes, topics and labels where they are there. A training run
    need not be graded. The labels saved by `explore` are joined. No model is called.

    An earlier report at `path` is replaced. Another web page is first copied into the folder `.replaced` beside it, and
    any other file is refused.

    >>> qa.report(graded, "report.html")
    """
    target = check_target(path)
    if is_training(require_frame(frame, "The report")) and "correct" not in frame.columns:
        frame = frame.with_columns(correct=pl.lit(None, pl.Boolean))
    require_graded(frame, "The report", "env", "domain", "question", "reference", "answer")
    if frame.is_empty():
        raise QakitError("The report needs at least one row, and the runs have none.")
    page = render(
        "report.html",
        style=stylesheet("qakit.css", "report.css"),
        runs=frame["run"].n_unique(),
        tasks=frame["task_id"].n_unique(),
        rows=frame.height,
        parts=[_part(rows) for rows in frame.partition_by("env", maintain_order=True)],
    )
    with replacing(target, "file", backup=not _is_report(target)) as draft:
        draft.write_text(page, encoding="utf-8")
    return target


def check_target(path: str | os.PathLike[str]) -> Path:
    """Refuse to write over anything but a page, since a mistyped name could cost a run."""
    if not isinstance(path, str | os.PathLike):
        raise QakitError(
            f'The report needs a file name, such as "report.html", and got a {type(path).__name__}. '
            'For several runs, pass one frame: pl.concat(runs, how="diagonal").'
        )
    target = Path(path).expanduser()
    is_free = target.suffix.lower() != ".parquet" and not (target.is_file() and target.stat().st_size)
    if not (target.suffix.lower() in (".html", ".htm") or is_free or _is_report(target)):
        raise QakitError(f"The report is a web page, and {target} is not. Name another file, such as report.html.")
    return target


def _is_report(file: Path) -> bool:
    if not file.is_file():
        return False
    with writing(file, "file"), file.open("rb") as content:
        return b"<title>qakit report</title>" in content.read(1000)


def is_training(frame: pl.DataFrame) -> bool:
    return bool(step_key(frame)) and frame["step"].count() > 0


def _part(rows: pl.DataFrame) -> Part:
    latest, scope = rows, ""
    if is_training(rows):
        latest = rows.filter(pl.col("step").eq_missing(pl.col("step").max().over("run")))
    if latest.height < rows.height:
        steps = listed([str(step) for step in latest["step"].drop_nulls().unique().sort()])
        scope = f"What is not shown by step takes each run at its last step ({steps}), except causes and labels."
    return Part(rows["env"][0], scope, [section for section in _sections(rows, latest) if section.blocks])


def _sections(rows: pl.DataFrame, latest: pl.DataFrame) -> Iterator[Section]:
    writers = dict(_SECTIONS)
    if is_training(rows):
        for title, write in _TRAINING_SECTIONS.items():
            yield _section(title, write, rows.drop_nulls("step"))
        del writers["Training signal"]
        if not latest["correct"].count():
            yield _section("Symptoms", failures.symptom_shares, latest)
            yield _section("Grading", grading.graders, latest)
            return
    # Saved modes will not do: whether a reference is suspect depends on the runs that stand together here.
    latest = failure_modes(latest)
    for title, write in writers.items():
        yield _section(title, write, rows if write in _ON_ALL_STEPS else latest)


def _section(title: str, write: Writer, rows: pl.DataFrame) -> Section:
    """Collect a section's blocks. Warnings go on the page, whose reader never saw the terminal."""
    blocks = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", QakitWarning)
        try:
            for block in write(rows):
                blocks.append(block)
        except QakitError as error:
            blocks.append(note(f"Not shown: {error}"))
    said = dict.fromkeys(
        "The figure's font lacks some characters; the table has them." if "missing from font" in text else text
        for text in (str(warning.message) for warning in caught)
    )
    return Section(title, [*blocks, *map(note, said)])
