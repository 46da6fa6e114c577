"""The parts of a question that a file keeps in other columns: an instruction, a passage, a story."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from qakit.loading.task_files.cells import read_passages, read_prompts
from qakit.schema import set_aside
from qakit.tables.advice import FixableError, naming
from qakit.tables.headers import match_columns
from qakit.tables.table import Table

# In the order in which they are shown. `body`, `premise` and `input` are half the question in SVAMP, COPA and Alpaca.
_SHOWN = (
    *("instruction", "context", "passage", "passages", "paragraph", "paragraphs", "article", "story", "narrative"),
    *("background", "situation", "scenario", "flores_passage", "body", "premise", "premises", "input"),
)
# Some files mean these to be read, and others keep the answer's source or explanation there, as SciQ does.
_IN_DOUBT = ("support", "contexts", "document", "text", "table")


def with_passage(table: Table, picked: Mapping[str, str]) -> tuple[Table, dict[str, str]]:
    """Gather what the question lacks in one column, and add that to `picked` as `context`."""
    taken = {*picked.values(), *(table.roots.get(name) for name in picked.values())}
    free = [name for name in table.frame.columns if name not in taken and not table.frame[name].dtype.is_numeric()]
    if "question" not in picked or not match_columns(free, *_SHOWN, *_IN_DOUBT):
        return table, dict(picked)
    questions, _ = read_prompts(table, picked["question"])
    for name in match_columns(free, *_IN_DOUBT):
        if any(_unasked(table.text(name).to_list(), questions)):
            raise _may_give_away(table, name)
    parts = {name: _unasked(read_passages(table, name), questions) for name in match_columns(free, *_SHOWN)}
    parts = {name: texts for name, texts in parts.items() if any(texts)}
    if not parts:
        return table, dict(picked)
    for name, texts in parts.items():
        if "reference" in picked and _states_answer(texts, table.text(picked["reference"])):
            raise _may_give_away(table, name)
    joined = ["\n\n".join(filter(None, texts)) or None for texts in zip(*parts.values(), strict=True)]
    frame = table.frame if list(parts) == ["context"] else set_aside(table.frame, ["context"])
    frame = frame.with_columns(pl.Series("context", joined, pl.String))
    cells = {name: values for name, values in table.cells.items() if name != "context"}
    return replace(table, frame=frame, cells=cells), {**picked, "context": "context"}


def _unasked(passages: list[str | None], questions: list[str | None]) -> list[str | None]:
    return [
        text if text and text not in (asked or "") else None for text, asked in zip(passages, questions, strict=True)
    ]


def _states_answer(passages: list[str | None], references: pl.Series) -> bool:
    """Return whether most passages are their reference, or say "the answer is" it. To mention it is a passage's job."""
    rows = pl.DataFrame({"text": pl.Series(passages, dtype=pl.String), "reference": references})
    text, reference = pl.col("text").str.to_lowercase(), pl.col("reference").str.to_lowercase()
    stated = text.str.replace(r"(?s)^.*\banswer(?: is:?|:)\s*", "")
    states = (text == reference) | ((stated != text) & stated.str.starts_with(reference))
    return (rows.select(states.mean()).item() or 0) >= 0.5


def _may_give_away(table: Table, column: str) -> FixableError:
    return FixableError(
        f"{table.name}'s `{column}` may be part of the question, or may give the answer away.",
        {"to show it before the question": naming(context=column), "to ask without it": naming(context=None)},
    )
