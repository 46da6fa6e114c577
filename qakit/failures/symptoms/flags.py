"""All the symptoms of each row."""

import polars as pl

from qakit.conversations import EARLIER
from qakit.failures.symptoms import answers, tools, wording
from qakit.replies import FINAL_ANSWER, with_current_finals
from qakit.replies.loops import looping
from qakit.schema import TYPES

SYMPTOMS = (
    "loop",
    "cut_off",
    "no_working",
    "changed_answer",
    "answer_contradicts_working",
    "not_an_option",
    "refusal",
    "language_switch",
    "no_tool_use",
    "repeated_call",
    "tool_error",
    "saw_answer",
    "leaked_answer",
)
_READ = {
    **{name: TYPES[name] for name in ("env", "run", "task_id", "question", "reference", "aliases", "messages")},
    **{name: TYPES[name] for name in ("response", "answer", "stop", "turns", "tool_calls", "output_tokens")},
    "options": pl.List(pl.String),
    EARLIER: TYPES["messages"],
}


def symptom_flags(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a column of true or false for each of SYMPTOMS, and a row for each of the frame's.

    No column is required: the rows may be ungraded and without references. What cannot be read is false.
    """
    return _with_flags(frame).select(SYMPTOMS)


def _with_flags(frame: pl.DataFrame) -> pl.DataFrame:
    rows = _readable(with_current_finals(frame))
    rows = rows.hstack(tools.tool_symptoms(rows))
    rows = rows.with_columns(loop=looping(rows["text"]))
    rows = rows.with_columns(
        cut_off=wording.cut_off().fill_null(False),
        no_working=wording.no_working(rows),
        refusal=wording.refusal(),
        language_switch=wording.language_switch(rows),
    )
    rows = rows.with_columns(
        changed_answer=answers.changed_answer(rows),
        answer_contradicts_working=answers.contradicts_working(rows),
        not_an_option=answers.not_an_option(rows),
    )
    return rows.with_columns(pl.col(SYMPTOMS).fill_null(False))


def symptom_lists(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the names of each row's `symptoms`, beside its `search_progress`."""
    names = pl.concat_list(pl.when(name).then(pl.lit(name)) for name in SYMPTOMS).list.drop_nulls()
    return _with_flags(frame).select("looked", "saw", symptoms=names)


def search_progress(frame: pl.DataFrame) -> pl.DataFrame:
    """Return whether each episode `looked` with a tool and `saw` the reference, or null where that is not known."""
    return tools.tool_symptoms(_readable(frame)).select("looked", "saw")


def _readable(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the columns that symptoms read. One that is absent, or is the user's own of another shape, is null."""
    columns = []
    for name, dtype in _READ.items():
        found = frame.schema.get(name, pl.Null())
        fits = name in frame.columns and found.is_nested() == dtype.is_nested()
        if fits and dtype != TYPES["messages"]:
            fits = not getattr(found, "inner", found).is_nested()
        values = frame[name].cast(dtype, strict=False) if fits else pl.repeat(None, frame.height, eager=True)
        columns.append(values.cast(dtype).alias(name))
    rows = pl.DataFrame(columns)
    final = frame["final_answer"] if frame.schema.get("final_answer") == pl.String else FINAL_ANSWER
    return rows.with_columns(text=pl.col("response").fill_null("").str.strip_chars(), final=final).rechunk()
