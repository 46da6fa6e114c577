"""The parts of a task id, `env:source_id:hash.variant-2`.

The stem, up to the hash, stands for a question and its reference. The variant tells apart tasks with one stem by
their options or their passage, and the number tells apart exact copies. Labels, folds and saved runs are keyed by ids,
so a change here needs a migration.
"""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from qakit.options import marks_in
from qakit.text import digest

_ID = re.compile(
    r"""
    (?P<stem> .* : [0-9a-f]{12} )    # general_reasoner:q7:ab1de29b36de
    (?P<variant> \. [0-9a-f]{12} )?  # .5e38d4863522
    (?P<rest> - .* )?                # -2
    """,
    re.VERBOSE | re.DOTALL,
)


def make_stem(env: str | None, source_id: str | None, content: Iterable[str | None]) -> str:
    """Return `env:source_id:hash`. `content` is the question, the reference and whatever else the environment shows."""
    texts = [" ".join((text or "").split()) for text in content]
    return ":".join(filter(None, (env, source_id, digest(texts, 12))))


def without_variant(task_id: str) -> str:
    found = _ID.fullmatch(task_id)
    return found["stem"] + (found["rest"] or "") if found else task_id


def with_variants(tasks: pl.DataFrame, passages: Sequence[str | None] | None = None) -> pl.DataFrame:
    """Add the variant to each `task_id` that needs one and lacks it. A task that was its own cluster stays so."""
    has_options = tasks.schema.get("options") == pl.List(pl.String)
    if not has_options and passages is None:
        return tasks
    nothing = [None] * tasks.height
    options = tasks["options"].to_list() if has_options else nothing
    new = pl.Series(
        map(_with_variant, tasks["task_id"], tasks["question"], options, passages or nothing), dtype=pl.String
    )
    cluster = pl.when(pl.col("cluster") == pl.col("task_id")).then(new).otherwise("cluster")
    return tasks.with_columns(task_id=new, cluster=cluster)


def _with_variant(task_id: str, question: str | None, options: list[str | None] | None, passage: str | None) -> str:
    found = _ID.fullmatch(task_id)
    if not found or found["variant"]:
        return task_id
    texts = [option or "" for option in options or ()]
    if marks_in(question or "", texts) is not None:
        texts = []  # the question lists them, so they are in the stem
    if not texts and not passage:
        return task_id
    variant = digest(["".join(text.split()) for text in (passage or "", *texts)], 12)
    return f"{found['stem']}.{variant}{found['rest'] or ''}"


def numbered(ids: pl.Series) -> pl.Series:
    """Append -2, -3... to repeated ids."""
    copy = pl.int_range(1, pl.len() + 1).over("id")
    return ids.to_frame("id").select(pl.when(copy > 1).then(pl.format("{}-{}", "id", copy)).otherwise("id")).to_series()
