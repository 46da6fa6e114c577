"""Which sections a frame gets, its summary, and writing them as one file."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from qakit.engine.atomic import replacing, writing
from qakit.envs import default_environment
from qakit.errors import QakitError, QakitWarning
from qakit.failures.modes import failure_modes
from qakit.schema import require_frame, step_key
from qakit.scores.summary import require_graded
from qakit.views.rendering import counted, render, stylesheet
from qakit.views.reporting import changes, failures, grading, rewards, scores, training, weak_spots
from qakit.views.reporting.blocks import Advice, Block, Blocks, Text, listed, note

Writer = Callable[[pl.DataFrame], Blocks]

# Each question of the summary, with the sections that answer it.
_QUESTIONS: dict[str, dict[str, Writer]] = {
    "What changed in training?": {
        "Paid against true": training.paid,
        "Changes": changes.changes,
        "Signal by step": training.signal_by_step,
    },
    "How good?": {"Accuracy": scores.accuracy, "Several samples": scores.samples},
    "Why do the runs differ?": {"Differences": scores.differences},
    "Where is it weak?": {"Domains": weak_spots.domains, "Topics": weak_spots.topics},
    "How does it fail?": {
        "Failure modes": failures.modes,
        "Causes": failures.causes,
        "Symptoms": failures.symptoms,
        "Phrases": failures.phrases,
        "Sample failures": failures.examples,
    },
    "What does the reward pay for?": {"Reward": rewards.rubrics, "Training signal": rewards.signal},
    "Can the grades be trusted?": {
        "Grading": grading.graders,
        "Labels": grading.labels,
        "Suspect references": grading.suspects,
    },
}
_OVER_STEPS = (training.paid, changes.changes, training.signal_by_step)
# Few rows are diagnosed or labelled, and they may come from any step.
_ON_ALL_ROWS = (failures.causes, grading.graders, grading.labels)
_NEXT_STEPS = 2


@dataclass(frozen=True)
class Section:
    question: str
    title: str
    blocks: list[Block]
    scope: str  # which rows it takes, if not all


@dataclass(frozen=True)
class Part:
    """One environment's sections."""

    title: str
    sections: list[Section]

    def summary(self) -> dict[str, list[tuple[Text | Advice, Section]]]:
        """Return each question's sentences, with the section that holds the evidence for each."""
        answers: dict[str, list[tuple[Text | Advice, Section]]] = {}
        advice: dict[int, tuple[Text | Advice, Section]] = {}
        for section in self.sections:
            for block in section.blocks:
                if isinstance(block, Text) and block.kind == "finding":
                    question = f"{section.question} {section.scope}".strip()
                    answers.setdefault(question, []).append((block, section))
                elif isinstance(block, Advice):
                    advice.setdefault(block.need, (block, section))
        if advice:
            answers["What next?"] = [advice[need] for need in sorted(advice)[:_NEXT_STEPS]]
        return answers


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
    frame = frame.cast({"correct": pl.Boolean})
    parts = frame.partition_by("env", maintain_order=True)
    page = render(
        "report.html",
        style=stylesheet("qakit.css", "report.css"),
        subject=frame["run"][0] if frame["run"].n_unique() == 1 else counted(frame["run"].n_unique(), "run"),
        size=_size(frame),
        parts=[Part(_title(rows) if len(parts) > 1 else "", list(_sections(rows))) for rows in parts],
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


def _size(frame: pl.DataFrame) -> str:
    size = f"{counted(frame.height, 'answer')} to {counted(frame['task_id'].n_unique(), 'task')}"
    if count := scores.sources(frame):
        size += f" from {count:,} sources"
    return f"{size}, over {counted(frame['step'].drop_nulls().n_unique(), 'step')}" if is_training(frame) else size


def _title(rows: pl.DataFrame) -> str:
    """Name a part by its environment. Anyone's file borrows the default one, whose name would mislead."""
    return "General questions" if rows["env"][0] in (None, default_environment().name) else str(rows["env"][0])


def _sections(rows: pl.DataFrame) -> Iterator[Section]:
    latest, stepped, scope = rows, rows.clear(), ""
    if is_training(rows):
        stepped = rows.drop_nulls("step")
        latest = rows.filter(pl.col("step").eq_missing(pl.col("step").max().over("run")))
    if latest.height < rows.height:
        steps = listed([str(step) for step in latest["step"].drop_nulls().unique().sort()])
        scope = f"(At the last step, {steps}.)"
    # Saved modes will not do: whether a reference is suspect depends on the runs that stand together here.
    latest = latest.clear() if stepped.height and not latest["correct"].count() else failure_modes(latest)
    for question, writers in _QUESTIONS.items():
        for title, write in writers.items():
            taken = stepped if write in _OVER_STEPS else rows if write in _ON_ALL_ROWS else latest
            if taken.height and (blocks := _blocks(write, taken)):
                yield Section(question, title, blocks, scope if taken is latest else "")


def _blocks(write: Writer, rows: pl.DataFrame) -> list[Block]:
    """Collect a section's blocks. Warnings go on the page, whose reader never saw the terminal."""
    blocks = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", QakitWarning)
        try:
            for block in filter(None, write(rows)):
                blocks.append(block)
        except QakitError as error:
            blocks.append(note(f"Not shown: {error}"))
    said = dict.fromkeys(
        "The figure's font lacks some characters; the table has them." if "missing from font" in text else text
        for text in (str(warning.message) for warning in caught)
    )
    return [*blocks, *map(note, said)] if blocks else []
