"""PubMedQA's tasks, from the authors' files or the hub. Both layouts give one frame."""

import ast
import contextlib
import json
import math
from typing import Any

import polars as pl

from qakit.envs.medical_domains import medical_domain
from qakit.envs.pubmedqa.labels import LABELS
from qakit.errors import QakitError
from qakit.frames import nested
from qakit.replies import as_label
from qakit.tables import downloads
from qakit.tables.table import Table, read_table

SPLITS = ("test", "dev", "labeled", "train", "unlabeled", "holdout_train", "holdout_eval", "clean_train")
_REPOSITORY = "qiaojin/PubMedQA"
_LABELED, _TEST_IDS = "pubmedqa/ori_pqal.json", "pubmedqa/test_ground_truth.json"
_WHOLE = {"labeled": "pqa_labeled", "train": "pqa_artificial", "unlabeled": "pqa_unlabeled"}
_CONTEXT_KEYS = ("contexts", "context", "passages", "evidence", "abstract")
_EXPERTS = ("reasoning_required_pred", "reasoning_free_pred")
_NEVER_SHOWN = (*_EXPERTS, "long_answer", "final_decision", "answer", "label", "labels", "meshes", "conclusion")


def load(split: str, config_name: str | None, holdout: float) -> Table:
    if config_name not in (None, *_WHOLE.values()):
        raise QakitError(f"pubmedqa has no config {config_name!r}. Choose from: {', '.join(_WHOLE.values())}.")
    own = _WHOLE.get(split, "pqa_labeled")
    is_from_holdout = split in ("holdout_train", "holdout_eval", "clean_train")
    if config_name not in (None, own) and not is_from_holdout:
        whole = next(name for name, config in _WHOLE.items() if config == config_name)
        raise QakitError(f'{config_name} has no split {split!r}. Use split="{whole}", "clean_train" or "holdout_eval".')
    rows = _rows(config_name or own)
    if is_from_holdout:
        trained_on, held_out = _holdout(rows.height, holdout)
        rows = rows[held_out if split == "holdout_eval" else trained_on]
    if split in ("test", "dev", "clean_train"):
        test_ids = read_table(downloads.fetch(_TEST_IDS)).text("id")
        official = pl.col("pubid").cast(pl.String).is_in(test_ids.implode())
        rows = rows.filter(official if split == "test" else ~official)
    if "final_decision" not in rows.columns:
        rows = rows.with_columns(final_decision=pl.lit(None, pl.String))
    return Table(rows, _REPOSITORY)


def _holdout(size: int, holdout: float) -> tuple[Any, Any]:
    """The rows of datasets' `train_test_split(seed=42)`, in its order."""
    import numpy

    if not isinstance(holdout, int | float) or not 0 < holdout < size:
        raise QakitError(f"holdout must be a share such as 0.2, or a number of rows below {size}, not {holdout!r}.")
    held = math.ceil(holdout * size) if holdout < 1 else int(holdout)
    order = numpy.random.default_rng(42).permutation(size)
    return order[held:], order[:held]


def _rows(config: str) -> pl.DataFrame:
    pattern = f"{config}/*.parquet"
    problem = ""
    if config == "pqa_labeled" and (downloads.local_copy(_LABELED) or not downloads.hub_copy("pubmedqa", pattern)):
        try:
            return read_table(downloads.fetch(_LABELED)).frame.rename({"id": "pubid"})
        except downloads.Unavailable as error:
            problem = f"{error} "
    try:
        return downloads.from_hub(_REPOSITORY, "pubmedqa", pattern)
    except downloads.Unavailable as error:
        raise downloads.Unavailable(f"{problem}{error}") from None


def _parsed(cell: Any) -> Any:
    """Parse a nested value that was saved as text, so that the experts' answers in it can be left out."""
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return parse(cell)
    return cell


def _flatten(context: Any) -> str:
    if isinstance(context, dict):
        context = {str(key).lower(): value for key, value in context.items() if value is not None}
        preferred = [context[key] for key in _CONTEXT_KEYS if key in context]
        context = preferred[:1] or [value for key, value in context.items() if key not in _NEVER_SHOWN]
    if isinstance(context, list):
        return "\n".join(filter(None, map(_flatten, context)))
    return "" if context is None else str(context).strip()


def _as_list(cell: Any) -> list[str]:
    if isinstance(cell, list):
        return [str(item) for item in cell]
    return [str(cell)] if cell else []


def shape(tasks: pl.DataFrame, source: Table) -> pl.DataFrame:
    known = (*_CONTEXT_KEYS, *_EXPERTS, "long_answer", "labels", "meshes", "year")
    tasks = tasks.rename({name: name.lower() for name in tasks.columns if name.lower() in known})
    named = [name for name in _CONTEXT_KEYS if name in tasks.columns]
    held_in = max(named, key=lambda name: tasks[name].count() > 0, default=None)
    if held_in is None:
        raise QakitError(f"{source.name} has no abstract for pubmedqa's prompt. Name its column `context`.")
    contexts = [_parsed(cell) for cell in tasks[held_in].to_list()]

    def beside(name: str) -> list[Any]:
        """A column of the authors' files, which the hub keeps inside `context`."""
        if name in tasks.columns:
            return [_parsed(cell) for cell in tasks[name].to_list()]
        return [context.get(name) if isinstance(context, dict) else None for context in contexts]

    def texts(name: str) -> pl.Series:  # the hub stores an expert's answer as a list of letters
        cells = ["".join(cell) if isinstance(cell, list) else cell for cell in beside(name)]
        return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)

    def lists(name: str) -> list[list[str]]:
        return [_as_list(cell) for cell in beside(name)]

    flat = pl.Series("context", [_flatten(context) for context in contexts], pl.String)
    if len(leaks := flat.str.contains_any(list(_EXPERTS)).arg_true()):
        raise QakitError(
            f"{source.where(leaks[0])}: the context holds the experts' answers as text. Keep only the abstract."
        )
    labels = {text: as_label(text, LABELS) for text in tasks["reference"].drop_nulls().unique()}
    if odd := [text for text, label in labels.items() if label is None]:
        row = tasks["reference"].is_in(odd).arg_true()[0]
        raise QakitError(f"{source.where(row)}: the answer is {tasks['reference'][row]!r}. Make it yes, no or maybe.")
    meshes = lists("meshes")
    domains = pl.Series(
        [medical_domain(*each) for each in zip(meshes, tasks["question"], strict=True)], dtype=pl.String
    )
    own = [
        flat,
        nested("labels", lists("labels"), pl.List(pl.String)),
        nested("meshes", meshes, pl.List(pl.String)),
        texts("year").cast(pl.Int64, strict=False),
        *map(texts, ("long_answer", *_EXPERTS)),
    ]
    return (
        tasks.drop(held_in, *(series.name for series in own), strict=False)
        .with_columns(*own, pl.col("domain").fill_null(domains), pl.col("reference").replace(labels))
        .with_columns(prompt=pl.format("Abstract:\n{}\n\nQuestion: {}", "context", "question"))
    )
