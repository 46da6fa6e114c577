"""TRL with `log_completions=True`: `<output_dir>/completions/completions_<step>.parquet`."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from qakit.errors import QakitError, warn
from qakit.loading.logs.chat_templates import read_prompt
from qakit.loading.logs.collect import EXTRA, QUESTION, extras_of
from qakit.loading.logs.log import DOMAIN_KEYS, Log, Question, Reader, Rollout, StepFile
from qakit.loading.logs.trl_weights import reward_weights
from qakit.loading.logs.values import NO_SCORE, references_in
from qakit.messages import Json, read_messages
from qakit.tables.json_records import check_limits
from qakit.tables.parquet import read_parquet
from qakit.tables.typed_values import as_text

_FILE_NAME = re.compile(r"completions_(\d+)\.parquet")
# What a reward function may have logged about the task.
_REFERENCES = ("reference", "ground_truth", "golden_answer", "gold_answer", "solution")
_ABOUT_THE_TASK = ("task_id", "question", *DOMAIN_KEYS)
_RECORD = "/qakit"  # ends the name of the column in which qakit's reward function logs the task, verdict and weights


def _locate(path: Path) -> StepFile | None:
    named = _FILE_NAME.fullmatch(path.name)
    run = path.parent.parent if path.parent.name == "completions" else path.parent
    return StepFile(int(named[1]), path, run) if named else None


def _has_completions(path: Path) -> bool:
    try:
        return {"prompt", "completion"} <= read_parquet(path).schema.keys()
    except QakitError:
        return True  # by its name it is TRL's, and reading it says what is wrong


def _read(path: Path, encoding: str | None, log: Log) -> Iterator[Rollout]:
    table = read_parquet(path)
    records = [name for name in table.columns if name.endswith(_RECORD)]
    reference = [name for name in _REFERENCES if name in table.columns][:1]
    about = [name for name in _ABOUT_THE_TASK if name in table.columns]
    extras = table.drop("step", "prompt", "completion", *reference, *about, strict=False).columns
    table = table.with_columns(_plain(table[name]) for name in extras)
    for number, row in enumerate(table.iter_rows(named=True), 1):
        found: list[Json] = [json.loads(row[name]) for name in records if row[name]]
        record = next(iter(found), {})
        task = record.get("task") or {name: row[name] for name in about}
        if reference and not record:
            task["reference"] = row[reference[0]]
        key = repr([row["prompt"], task])
        if key not in log.seen:
            check_limits(task, f"{path.name}, row {number}")
            log.seen[key] = _question(row["prompt"], task, f"{path.name}, row {number}")
        yield Rollout(
            log.seen[key],
            _messages(row["completion"], "assistant"),
            correct=record["verdict"] == "correct" if record.get("verdict") else None,
            extras={name: row[name] for name in extras},
        )


def _plain(column: pl.Series) -> pl.Series:
    """Objects become text, since their fields may differ from step to step. NaN keeps an empty column a float one."""
    if column.dtype.is_float():
        return column.cast(pl.Float64).fill_null(math.nan)
    if column.dtype.is_integer() or column.dtype in (pl.String, pl.Boolean, pl.Null):
        return column
    return pl.Series(column.name, [as_text(cell) for cell in column.to_list()], pl.String)


def _messages(cell: Any, role: str) -> list[Json]:
    """Read text, messages, or messages as JSON texts, which is how TRL saves those whose keys differ."""
    if isinstance(cell, list):
        cell = [json.loads(each) if isinstance(each, str | bytes) else each for each in cell]
    return read_messages(cell, role)


def _question(prompt: Any, task: Json, place: str) -> Question:
    messages = read_prompt(prompt)[0] if isinstance(prompt, str) else _messages(prompt, "user")
    info = dict(task)
    references = references_in(info.pop("reference", None))
    options = info.pop("options", None)
    if "answer_type" in info:
        info["columns"] = {"answer_type": info.pop("answer_type")}
    return Question(messages, references, info, options=options, environment=info.get("env"), place=place)


def _finish(log: Log) -> None:
    """Find the reward functions among the extra columns, and their weights. NaN is a reward of None."""
    log.rows = log.rows.fill_nan(None)
    extras = extras_of(log.rows)
    functions = _reward_functions(extras)
    rewards = extras.select(pl.col(functions).cast(pl.Float64))
    weights = reward_weights(rewards, extras.get_column("advantage", default=None), log.rows.select("step", QUESTION))
    paid = pl.lit(None, pl.Float64)
    if weights is None:
        warn(
            "TRL stores no reward weights, and these advantages do not reveal them, so `paid_reward` is null. "
            f"To have it, add up the `r_` columns with the reward_weights of {', '.join(functions)}."
        )
        weights = dict.fromkeys(functions, 0.0)
    elif weights:
        total = pl.sum_horizontal(rewards[name] * weight for name, weight in weights.items())
        paid = pl.when(pl.any_horizontal(rewards[name].is_not_null() for name in weights)).then(total)

    components = _components(extras, weights)
    for environment in log.score_names:  # they share the one reward
        log.score_names[environment] = dict.fromkeys(components)
        log.weights[environment] = {name: weight for name, (_, weight) in components.items()}
    values = [extras[column].cast(pl.Float64).alias(f"r_{name}") for name, (column, _) in components.items()]
    read = {*weights, *(column for column, _ in components.values())}
    used = [EXTRA + name for name in extras.columns if name in read or name.endswith(_RECORD)]
    log.rows = log.rows.drop(used).with_columns(*values, reward=paid)


def _reward_functions(extras: pl.DataFrame) -> list[str]:
    """Return the columns that may be rewards. TRL writes those first, and after them what the functions logged."""
    logged = tuple(name.removesuffix("qakit") for name in extras.columns if name.endswith(_RECORD))
    columns = [name for name in extras.columns if name != "advantage" and not name.startswith(logged)]
    floats = [name for name in columns if extras.schema[name] == pl.Float64 and not NO_SCORE.fullmatch(name)]
    leading = [name for name, column in zip(floats, extras.columns, strict=False) if name == column]
    return leading or floats or [name for name in columns if extras.schema[name].is_integer()][:1]


def _components(extras: pl.DataFrame, weights: dict[str, float]) -> dict[str, tuple[str, float]]:
    """Return each component's column and weight. qakit's reward function is replaced by its own components."""
    components: dict[str, tuple[str, float]] = {}
    for function, weight in weights.items():
        records = extras.get_column(function + _RECORD, default=pl.Series()).drop_nulls()
        if records.is_empty():
            components[function] = (function, weight)
            continue
        for name, own_weight in json.loads(records[-1])["weights"].items():
            is_taken = name in weights or name in components
            components[f"{function}_{name}" if is_taken else name] = (f"{function}/{name}", weight * own_weight)
    return components


STEPS = Reader("TRL", _has_completions, _read, locate=_locate, finish=_finish, has_rubric=False)
