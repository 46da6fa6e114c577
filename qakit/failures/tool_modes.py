"""How far an agent with any tools got: it never looked, never saw the reference, or saw it and still missed."""

import re

import polars as pl

from qakit.agent.steps import IS_WORK
from qakit.failures.tool_steps import read_steps
from qakit.messages import ROW
from qakit.replies import stated_answers
from qakit.schema import TYPES
from qakit.text import fold

TOOL_MODES = ("never_looked", "never_saw", "saw_and_missed")
_MOST_WORDS = 6  # a page may well say the same as a longer reference in other words


def tool_modes(rows: pl.DataFrame, symptoms: pl.Series) -> pl.Series:
    """Return one of TOOL_MODES for each wrong row, or null where it had no tools or what it saw is not known."""
    never_looked, never_saw, saw_and_missed = TOOL_MODES
    modes = pl.select(pl.when(symptoms.list.contains("no_tool_use")).then(pl.lit(never_looked))).to_series()
    if rows.schema.get("messages") != TYPES["messages"]:
        return modes
    saw = read_steps(rows).filter(IS_WORK).group_by(ROW).agg(saw=pl.col("holds_reference").any(ignore_nulls=False))
    known = saw.hstack(rows.select(pl.col("answer", "reference").cast(pl.String))[saw[ROW]]).drop_nulls()
    known = known.filter(pl.col("saw") | (pl.col("reference").str.count_matches(r"\S+") <= _MOST_WORDS))
    # An answer that holds the reference did not miss it. More often the grader or the reference is at fault.
    missed = known.filter(
        pl.Series([not _gives(*pair) for pair in known["answer", "reference"].rows()], dtype=pl.Boolean)
    )
    names = missed["saw"].replace_strict({True: saw_and_missed, False: never_saw}, return_dtype=pl.String)
    return modes.scatter(missed[ROW], names)


def _gives(answer: str, reference: str) -> bool:
    """Return whether the reference is in the last statement of an answer or, if there is none, anywhere in it."""
    stated = [each.text for each in stated_answers(answer) if each.kind != "closing"]
    pattern = rf"(?<![a-z0-9]){re.escape(fold(reference).strip(' .'))}(?![a-z0-9]|\.[0-9])"
    return bool(re.search(pattern, fold(stated[-1] if stated else answer)))
