"""Task ids of both releases, which had no variant.

Tasks that differed only in their options or their passage were twins: `load_tasks` numbered them in the order of their
file, and `load_runs` took them for samples of one task. That order may have changed since, so it never decides alone
where a label goes. `load_runs` also left the source's id out where tasks were worded alike.
"""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from qakit.migrations.first_questions import absent_tasks, follow_questions
from qakit.options import question_with_options
from qakit.schema import ROW_KEY, TASK
from qakit.task_ids import make_stem, numbered, with_variants, without_variant
from qakit.text import digest

_NUMBER = re.compile(r"(?<=[0-9a-f]{12})-(\d{1,5})$")  # the -2 of a twin or a copy
_HAS_VARIANT = pl.col("task_id").cast(pl.String).str.contains(r"\.[0-9a-f]{12}")
_READ = {**TASK, "options": pl.List(pl.String), "context": pl.String, "source_reference": pl.String}
_OLD_KEY = [f"old_{name}" for name in ROW_KEY]

Line = dict[str, Any]  # of the label store


def _unnumbered(task_id: str) -> str:
    return _NUMBER.sub("", task_id)


def stem_of(task_id: str) -> str:
    return _unnumbered(without_variant(task_id))


def released_ids(ids: pl.Series) -> pl.Series:
    """Return the ids that `load_tasks` gave these tasks, if they are a whole file in its old order."""
    if ids.dtype != pl.String:
        return ids
    varied = [task for task in ids.drop_nulls().unique(maintain_order=True) if without_variant(task) != task]
    return ids.replace(varied, numbered(pl.Series(map(stem_of, varied), dtype=pl.String))) if varied else ids


def released_keys(frame: pl.DataFrame) -> list[pl.DataFrame]:
    """Return the frame with its rows named as `run_agent` named them, and as `load_runs` did; or none if unchanged."""
    ids = released_ids(frame["task_id"])
    if ids.equals(frame["task_id"]):
        return []
    as_samples = frame.with_columns(task_id=pl.Series(map(_unnumbered, ids)))
    if "run" in frame.columns:
        as_samples = as_samples.with_columns(sample=pl.int_range(pl.len()).over("run", "task_id"))
    return [frame.with_columns(task_id=ids), as_samples]


def places_by_released_id(ids: pl.Series) -> dict[str | None, int | None]:
    """Map each released id to its task's place among distinct `ids`, or to None where twins share it."""
    variants = defaultdict(set)
    for task in ids:
        variants[stem_of(task)].add(_unnumbered(task))
    return {old: at if len(variants[stem_of(old)]) == 1 else None for at, old in enumerate(released_ids(ids))}


# Saved runs


def upgrade_ids(rows: pl.DataFrame) -> pl.DataFrame:
    """Return saved tasks or runs under today's ids. Each row holds its own options, so none is in doubt."""
    read = [name for name, kind in _READ.items() if rows.schema.get(name) == kind]
    if not {"options", "context"} & set(read) or not set(TASK) <= set(read):
        return rows
    has_passages = "context" in read and rows.select(pl.col("prompt").str.starts_with(pl.col("context")).any()).item()
    if not (has_passages or "options" in read) or rows.select(_HAS_VARIANT.all()).item():
        return rows
    old = rows.select(read).with_columns(old_id="task_id")
    passages = list(map(_shown_passage, old.iter_rows(named=True))) if has_passages else None
    new = with_variants(old, passages)
    changed = new.filter(pl.col("task_id") != pl.col("old_id")).select("old_id", "task_id").unique()
    if changed.is_empty():
        return rows
    # Twins lose their numbers, and copies are numbered among themselves.
    changed = changed.sort(pl.col("old_id").str.len_bytes(), "old_id")
    changed = changed.with_columns(renumbered=numbered(pl.Series(map(_unnumbered, changed["task_id"]))))
    is_own_cluster = old["cluster"].is_in(changed["old_id"].implode())
    own = pl.Series(map(_unnumbered, new["task_id"]))
    rows = rows.with_columns(
        task_id=new["task_id"].replace(changed["task_id"], changed["renumbered"]),
        cluster=pl.when(is_own_cluster).then(own).otherwise("cluster"),
    )
    if not set(ROW_KEY) <= set(rows.columns):
        return rows
    were_samples = pl.col("task_id").n_unique().over("run", old["task_id"]) > 1
    place = pl.col("sample").rank("dense").over("run", "task_id") - 1
    return rows.with_columns(sample=pl.when(were_samples).then(place).otherwise("sample").cast(rows.schema["sample"]))


def _shown_passage(row: Mapping[str, Any]) -> str | None:
    """Return the passage that was put before the question. An environment's own prompt has it in the stem."""
    passage, question = row["context"], row["question"] or ""
    if row["source_id"] or not passage or not (row["prompt"] or "").startswith(f"{passage}\n\n{question}"):
        return None
    shown = json.dumps({"options": row["options"]} if row.get("options") else {})
    is_default = stem_of(row["task_id"]) == _stem(row, row.get("source_reference") or row["reference"], shown)
    return passage if is_default or row["env"] == "general_reasoner" else None


def _stem(row: Mapping[str, Any], *content: str | None) -> str:
    return make_stem(row.get("env"), row.get("source_id"), (row["question"], *content))


def upgrade_folder_ids(rows: pl.DataFrame, file: Path, version: int) -> pl.DataFrame:
    """Return the rows of an old part or plan under today's ids. A plan has only keys, so the parts are asked."""
    if version > 2:
        return rows
    parts = tuple((path, path.stat().st_mtime_ns) for path in sorted(file.parent.absolute().glob("part-*.parquet")))
    if (changes := _changed_keys(parts)) is not None:
        found = rows.select(ROW_KEY).join(
            changes, left_on=ROW_KEY, right_on=_OLD_KEY, how="left", maintain_order="left"
        )
        names = [name for name in ("task_id", "sample", "cluster") if name in rows.columns]
        # A sample that was never saved goes with the others of its task.
        tasks = changes.unique(["old_task_id", "new_task_id"]).filter(pl.col("old_task_id").is_unique())
        rows = rows.with_columns(pl.col("task_id").replace(tasks["old_task_id"], tasks["new_task_id"]))
        rows = rows.with_columns(found[f"new_{name}"].fill_null(rows[name]).alias(name) for name in names)
    return _not_planned_again(rows, file.parent) if file.suffix == ".keys" else rows


def _not_planned_again(planned: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """Leave out the rows that kept a released id, as no part had their options, and that a later plan has."""
    keys = pl.concat(
        (pl.scan_parquet(plan, glob=False).select(ROW_KEY).collect() for plan in folder.glob("plan-*.keys")),
        how="vertical_relaxed",
    )
    later = keys.filter(_HAS_VARIANT)
    if later.is_empty():
        return planned
    stems = (pl.Series(map(stem_of, frame["task_id"]), dtype=pl.String) for frame in (planned, later))
    then, now = (pl.struct("run", "sample", stem=stem) for stem in stems)
    return planned.filter(_HAS_VARIANT | ~then.is_in(later.select(now).to_series().implode()))


@functools.lru_cache(maxsize=1)
def _changed_keys(parts: tuple[tuple[Path, int], ...]) -> pl.DataFrame | None:
    frames = []
    for path, _ in parts:
        saved = pl.scan_parquet(path, glob=False)
        schema = saved.collect_schema()
        if "options" in schema or "context" in schema:
            frames.append(saved.select(name for name in {*_READ, *ROW_KEY} if name in schema).collect())
    if not frames:
        return None
    old = pl.concat(frames, how="diagonal_relaxed").unique(ROW_KEY, keep="last", maintain_order=True)
    new = upgrade_ids(old)
    if new is old:
        return None
    keys = old.select(pl.col(ROW_KEY).name.prefix("old_"))
    return keys.hstack(new.select(pl.col("task_id", "sample", "cluster").name.prefix("new_")))


# Labels


class _Task(NamedTuple):
    """One of today's tasks that a released id may stand for."""

    id: str
    prompts: set[str]  # digests of the prompts that show what makes it this variant
    questions: set[str]  # and of those that do not
    asked: set[str | None]  # the prompts that its rows were given
    shares_labels: bool  # with other tasks of the same wording, from which only its source's id sets it apart


def upgrade_lines(lines: Sequence[Line], frame: pl.DataFrame) -> list[Line]:
    """Return lines of labels under the ids of the frame's tasks. One whose task is in doubt keeps its old id."""
    lines = follow_questions(lines, frame)
    old_ids = {task for task in absent_tasks(lines, frame) if without_variant(task) == task}
    if not old_ids or frame.schema["task_id"] != pl.String:
        return list(lines)
    tasks = _tasks_by_stem(frame, {stem_of(task) for task in old_ids})
    had_twins = {stem_of(task) for task in old_ids if task != stem_of(task)}
    samples = functools.cache(lambda: _samples_of_twins(frame))
    upgraded = []
    for line in lines:
        old_id = str(line["task_id"])
        stem = stem_of(old_id)
        found = _tasks_of(line, tasks[stem], stem in had_twins) if old_id in old_ids and stem in tasks else []
        upgraded += [_moved(line, task, samples) for task in found] or [line]
    return upgraded


def _tasks_by_stem(frame: pl.DataFrame, wanted: set[str]) -> dict[str, list[_Task]]:
    rows = frame.select(name for name, kind in _READ.items() if frame.schema.get(name) == kind)
    rows = rows.drop("split", "domain", "reference", "aliases", "source_reference", strict=False)
    varied = [task for task in rows["task_id"].drop_nulls().unique() if without_variant(task) != task]
    is_apart = pl.lit(False)
    if {"env", "source_id", "cluster"} <= set(rows.columns):
        is_apart = pl.col("task_id") == pl.format(
            "{}:{}:{}", "env", "source_id", pl.col("cluster").str.extract(":(.*)")
        )
    rows = rows.with_columns(is_apart=is_apart).filter(pl.col("task_id").is_in(varied) | pl.col("is_apart"))
    found: dict[str, dict[str, _Task]] = defaultdict(dict)
    for row in rows.unique(maintain_order=True).iter_rows(named=True):
        question, options = row.setdefault("question", "") or "", row.get("options")
        stems = {stem_of(row["cluster" if row["is_apart"] else "task_id"])}
        if options:  # options under `answers` were read as a reference and its aliases
            stems.add(_stem(row, options[0]))
        for stem in stems & wanted:
            task = found[stem].setdefault(row["task_id"], _Task(row["task_id"], set(), set(), set(), row["is_apart"]))
            task.asked.add(row.get("prompt"))
            asked = question_with_options(question, options)
            whole = "\n\n".join(filter(None, (row.get("context"), asked)))
            task.prompts.update(digest(text, 12) for text in {whole, row.get("prompt")} - {question})
            task.questions.update(digest(text, 12) for text in (question, asked))
    return {stem: list(tasks.values()) for stem, tasks in found.items()}


def _tasks_of(line: Line, tasks: list[_Task], had_twins: bool) -> list[str]:
    """Choose a line's task by the digest of its prompt. Without one that tells, the stem must have only one task."""
    prompt = str(list(line["wording"])[1]) if line.get("wording") else None
    matches = [task.id for task in tasks if prompt in task.prompts]
    if not matches:
        matches = [task.id for task in tasks if prompt is None or prompt in task.questions]
        if had_twins and len(matches) == 1:  # the frame lacks the other twin, whose label this may be
            return []
    # 31aa79b showed no options, so in its runs nothing tells twins apart, and one's label holds for any.
    asked = [each for task in tasks for each in task.asked]
    look_alike = prompt is None and all(asked) and len(set(asked)) == 1
    if not look_alike and len({_unnumbered(task).rpartition(":")[2] for task in matches}) != 1:
        return []
    if tasks[0].shares_labels or (look_alike and not had_twins):
        return matches
    number = _NUMBER.search(str(line["task_id"]))
    by_order = [task.id for task in tasks][int(number[1]) - 1 if number else 0 :]
    return by_order[:1] if by_order and by_order[0] in matches else matches[:1]


def _samples_of_twins(frame: pl.DataFrame) -> dict[tuple[str, ...], str]:
    """Map today's id, a run and the sample that `load_runs` gave a row to its sample today."""
    if not set(ROW_KEY) <= set(frame.columns):
        return {}
    stems = pl.Series(map(_shared_stem, frame["task_id"].fill_null("")), dtype=pl.String)
    rows = (
        frame.select(ROW_KEY).with_columns(then=pl.int_range(pl.len()).over("run", stems)).cast(pl.String).iter_rows()
    )
    return {(task, run, old): sample for run, task, sample, old in rows}


def _shared_stem(task_id: str) -> str:
    """Return the id that `load_runs` gave a task: without its variant, and without its source's id."""
    parts = stem_of(task_id).split(":")
    return f"{parts[0]}:{parts[-1]}"


def _moved(line: Line, task: str, samples: Callable[[], Mapping[tuple[str, ...], str]]) -> Line:
    moved = line | {"task_id": task, "released_id": line["task_id"]}
    if line.get("transcript") and line["task_id"] == _shared_stem(task):
        run, sample = map(str, line["transcript"])
        moved["transcript"] = run, samples().get((task, run, sample), sample)
    return moved


def queue_ids(ids: pl.Series) -> pl.Series:
    """Return the ids by which a queue is ordered, so that a draw goes on where it stopped. Twins are drawn apart."""
    tasks = ids.unique()
    stems = pl.Series(map(stem_of, tasks), dtype=pl.String)
    alone = tasks.filter(stems.is_unique())
    return ids.replace(alone, pl.Series(map(without_variant, alone), dtype=pl.String))


def fold_ids(lines: Iterable[Line]) -> dict[str, str]:
    """Map each task with an upgraded label to the id that gave it its fold, which for a twin had a number."""
    return {line["task_id"]: line["released_id"] for line in lines if "released_id" in line}
