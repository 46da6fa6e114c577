"""Task ids that both releases made from the first user message of a vf-eval, Inspect or prime-rl log.

In a prompt with worked examples that was an example's question, so tasks with one reference shared an id, and a label.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import polars as pl

from qakit.schema import RUN
from qakit.task_ids import make_stem

Line = dict[str, Any]  # of the label store

_READ = ("task_id", "env", "source_id", "reference", "run", "sample", "earlier_turns")
# What else was hashed: by an environment with the default prompt, by pubmedqa, and by the other built-in ones.
_CONTENTS = (("{}",), ("",), ())


def absent_tasks(lines: Sequence[Line], frame: pl.DataFrame) -> set[str]:
    """Return the ids in lines of labels that the frame does not have."""
    labelled, ids = {str(line["task_id"]) for line in lines}, frame["task_id"].cast(pl.String)
    return labelled - set(ids.filter(ids.is_in(labelled)))


def follow_questions(lines: Sequence[Line], frame: pl.DataFrame) -> list[Line]:
    """Return lines of labels under the id of each task that theirs stood for. A note follows its own transcript."""
    if not set(_READ) <= set(frame.columns) or frame.schema.get("messages") != RUN["messages"]:
        return list(lines)
    first = pl.col("messages").list.eval(pl.element().filter(pl.element().struct["role"] == "user")).list.first()
    rows = frame.drop_nulls("earlier_turns").select(*_READ, pl.col("^source_reference$"), first=first.struct["content"])
    gone = absent_tasks(lines, frame)
    tasks: dict[str, dict[str, None]] = defaultdict(dict)
    transcripts: dict[tuple[str, ...], dict[str, Any]] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for row in rows.iter_rows(named=True) if gone else ():
        for old in _released_ids(row) & gone:
            tasks[old][row["task_id"]] = None
            transcripts[old, row["run"], str(counts[old, row["run"]])] = row
            counts[old, row["run"]] += 1
    followed: list[Line] = []
    for line in lines:
        old = line["task_id"]
        moved = [line | {"task_id": task, "released_id": old} for task in tasks.get(old, ())]
        if line.get("transcript") and (own := transcripts.get((old, *map(str, line["transcript"])))):
            moved = [moved[0] | {"task_id": own["task_id"], "transcript": (own["run"], str(own["sample"]))}]
        followed += moved or [line]
    return followed


def _released_ids(row: dict[str, Any]) -> set[str]:
    texts = row["first"], row.get("source_reference") or row["reference"]
    return {make_stem(row["env"], each, texts + more) for each in (row["source_id"], None) for more in _CONTENTS}
