"""Reading `run_agent`'s columns from a user's table."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from qakit.envs import Environment
from qakit.errors import warn
from qakit.frames import nested
from qakit.loading.logs.reply_objects import Reply, read_reply
from qakit.loading.runs.rows import read_transcript
from qakit.messages import Json
from qakit.models.turn import finish_of
from qakit.schema import RUN, STOPS
from qakit.tables.advice import FixableError, naming
from qakit.tables.nested_fields import field_names
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text
from qakit.text import shorten

_BLANKS = ["none", "null", "nan", "n/a", "#n/a", "na", "<na>", "nil", "-", "--", "–", "—"]
_NO_ERROR = [*_BLANKS, "false", "0", "0.0", "no", "{}", "[]", "ok", "success", "no error"]
_VERDICTS = {
    **dict.fromkeys(["true", "yes", "y", "correct", "right", "pass"], "1"),
    **dict.fromkeys(["false", "no", "n", "incorrect", "wrong", "fail"], "0"),
}
STOP_NAMES = ("finish_reason", "finish_reasons", "stop_reason", "done_reason")
_ERROR_NOTES = ("error_message", "error_msg", "exception")
_STOPS = {**{stop: stop for stop in STOPS}, "fault": "error", "refusal": "refused", "safety": "refused"}
_FAILURE = r"time.?d?.?out|error|fail|abort|cancel|exception|rate.?limit|overload"  # timed_out, api_error
_DECIMAL_COMMA = r"^(?:(0),(\d+)|(\d+),(\d\d?|\d{4,}))$"  # 0,125 and 1,25, but not 1,250
_TEXTS = ("answer", "response", "stop", "error")
_COUNTS = ("turns", "tool_calls", "input_tokens", "output_tokens")


def run_columns(table: Table, picked: Mapping[str, str], env: Environment) -> tuple[dict[str, pl.Series], set[str]]:
    """Return those of `run_agent`'s columns that the table has, and the table's columns that they replace.

    A column that means something else, or that could be read only in part, stays the user's own.
    """
    given = {}
    replaced = {picked[ours] for ours in _TEXTS if ours in picked}
    for ours, theirs in picked.items():
        if ours in RUN and ours not in _TEXTS and (series := _typed(table, ours, theirs)) is not None:
            given[ours] = series
            if series.dtype.is_nested() or series.count() == table.text(theirs).count():
                replaced.add(theirs)
    texts = pl.DataFrame({ours: _text(table, ours, picked.get(ours)) for ours in _TEXTS})
    if (texts["error"].cast(pl.Float64, strict=False) % 1).sum():  # fractions are a measure, not a failure
        texts = texts.with_columns(error=pl.lit(None, pl.String))
        replaced.remove(picked["error"])
    for ours in ("response", "answer"):
        if ours in picked:
            texts = _with_objects_read(texts, table, ours, picked[ours], env)
            texts = _with_error_values_failed(texts, table, ours, picked[ours])
            texts = _with_failures_around(texts, table, picked[ours])
    if "messages" in picked:
        texts = _with_transcripts(texts, table.values(picked["messages"]), env)
        if texts["messages"].count() == table.text(picked["messages"]).count():
            replaced.add(picked["messages"])
    for name in given.keys() & texts.columns:
        given[name] = given[name].fill_null(texts[name])
    if "answer" not in picked:
        texts = texts.with_columns(pl.col("response").fill_null(""))  # the model said nothing
    return {**_with_stops(texts, table).to_dict(), **given}, replaced


def verdicts_in(table: Table, column: str) -> pl.Series | None:
    """Return a column of verdicts as true and false, with null for partial credit. None if it holds anything else."""
    words = table.text(column).str.to_lowercase().replace(_BLANKS, None)
    scores = words.replace(_VERDICTS).cast(pl.Float64, strict=False)
    if scores.count() < words.count() or not scores.is_between(0, 1).all():
        return None
    return (scores == 1).set(scores.is_between(0, 1, closed="none").fill_null(False), None)


def _text(table: Table, ours: str, theirs: str | None) -> pl.Series:
    if theirs is None:
        return pl.repeat(None, table.frame.height, dtype=pl.String, eager=True)
    text = table.text(theirs, strip=ours != "response")
    if ours == "error":
        return text.set(text.str.to_lowercase().is_in(_NO_ERROR).fill_null(False), None)
    return text


def _typed(table: Table, ours: str, theirs: str) -> pl.Series | None:
    series = table.frame[theirs]
    if series.dtype.is_nested() or RUN[ours].is_nested():
        return series if series.dtype == RUN[ours] else None
    text = table.text(theirs)
    if RUN[ours] == pl.String:
        return text
    typed = _numbers(text, RUN[ours])
    if ours == "sample":  # it identifies a row, so a part of it is of no use
        return typed if typed.count() == text.count() else None
    odd = (typed.is_null() & ~text.str.to_lowercase().is_in(_BLANKS)).arg_true()
    if len(odd) > typed.count() and ours != "cost_usd":  # that name can mean nothing else
        return None
    if len(odd):
        warn(
            f"{table.where(odd[0])} has {shorten(text[odd[0]], 40)!r} in `{theirs}`, which cannot be read as `{ours}` "
            f"({len(odd)} such in all). It is null in those rows."
        )
    return typed


def _numbers(text: pl.Series, kind: pl.DataType) -> pl.Series:
    """Read numbers as they are saved: $0.25, 0,25, or 3.0 for a count in a pandas column with a gap."""
    plain = text.str.strip_prefix("$").str.replace(_DECIMAL_COMMA, "$1$3.$2$4").str.strip_suffix(".0")
    numbers = plain.cast(kind, strict=False)
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def _with_stops(texts: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Normalise `stop` to qakit's values. A row with nothing said, and a stop such as "timeout", is a failure."""
    others = [table.text(column) for column in table.named(STOP_NAMES)]
    said = [pl.lit(each).str.to_lowercase() for each in (texts["stop"], *others)]
    reasons = pl.concat([texts["stop"], *others]).drop_nulls().str.to_lowercase().unique()
    stops = {reason: _stop_of(reason) for reason in reasons}
    known = pl.coalesce(each.replace_strict(stops, default=None, return_dtype=pl.String) for each in said)
    failure = pl.coalesce(pl.when(each.str.contains(_FAILURE)).then(each) for each in said)
    # Beside a reply, such a note may be about the model's own code.
    failure = pl.coalesce(failure, *(_text(table, "error", column) for column in table.named(_ERROR_NOTES)))
    is_silent = pl.col("answer").is_null() & (pl.col("response").fill_null("") == "")
    has_failed = (is_silent & failure.is_not_null()) | known.eq_missing("error")
    reason = pl.coalesce(failure, *said)
    return texts.with_columns(
        stop=pl.when(has_failed).then(pl.lit("error")).otherwise(known),
        error=pl.coalesce("error", pl.when(has_failed).then(pl.format("The reply ended with: {}", reason))),
    )


def _stop_of(reason: str) -> str | None:
    """Read a finish reason as a live run does. An ordinary ending is None."""
    return _STOPS.get(reason) or _STOPS.get(finish_of(reason))


def _with_error_values_failed(texts: pl.DataFrame, table: Table, ours: str, theirs: str) -> pl.DataFrame:
    """A workbook's #NAME? is not what the model said."""
    lost = table.error_values(theirs)
    if not lost.any():
        return texts
    warn(f"{table.where(lost.arg_true()[0])} has a spreadsheet error in `{theirs}` ({lost.sum()} such in all).")
    return texts.with_columns(
        pl.when(~lost).then(ours).alias(ours),
        error=pl.coalesce("error", pl.when(lost).then(pl.format("The workbook holds {}", ours))),
    )


def _with_failures_around(texts: pl.DataFrame, table: Table, theirs: str) -> pl.DataFrame:
    """A field such as `result.message` is missing where the request failed, and the object around it says so."""
    if theirs not in table.roots:
        return texts
    pairs = zip(table.values(theirs), table.values(table.roots[theirs]), strict=True)
    replies = (read_reply(around) if value is None else None for value, around in pairs)
    errors = pl.Series([reply.error if reply else None for reply in replies], dtype=pl.String)
    return texts.with_columns(pl.col("error").fill_null(errors))


def _with_objects_read(texts: pl.DataFrame, table: Table, ours: str, theirs: str, env: Environment) -> pl.DataFrame:
    """Read the cells of `answer` or `response` that hold messages or an API's reply, and refuse other objects."""
    bracketed = texts[ours].str.contains(r"^\s*[\[{]").arg_true()
    if not len(bracketed):
        return texts
    values = table.values(theirs)
    rows = texts.to_dicts()
    for at in bracketed:
        value = values[at]
        if reply := read_reply(value):
            rows[at] = _filled({**rows[at], ours: None}, reply, env)
        elif isinstance(value, str):
            continue
        elif ours == "answer" and _is_plain_list(value) and not any(isinstance(item, str) for item in value):
            continue  # [1, 2] is plainly one answer
        else:
            rows[at][ours] = _only_text(value, table.where(at), ours, theirs)
    return _frame(rows)


def _with_transcripts(texts: pl.DataFrame, cells: Sequence[Any], env: Environment) -> pl.DataFrame:
    """Read a column of chats. One that neither calls a tool nor ends with the row's reply is only its prompt."""
    rows = texts.to_dicts()
    for at, cell in enumerate(cells):
        if (reply := read_reply(cell)) and reply.messages:
            last, response = reply.messages[-1], (rows[at]["response"] or "").strip()
            is_played = last["role"] == "assistant" and response in last["content"]
            if is_played or any(message["tool_calls"] for message in reply.messages):
                rows[at] = _filled(rows[at], reply, env)
    return _frame(rows)


def _frame(rows: list[Json]) -> pl.DataFrame:
    plain = [pl.Series(name, [row.get(name) for row in rows], RUN[name]) for name in (*_TEXTS, *_COUNTS)]
    return pl.DataFrame([*plain, nested("messages", (row.get("messages") for row in rows), RUN["messages"])])


def _filled(row: Json, reply: Reply, env: Environment) -> Json:
    """Fill in what a row lacks from a reply or a transcript."""
    spoken = [message for message in reply.messages if message["role"] == "assistant"]
    found: Json = {"stop": reply.finish_reason, "error": reply.error}
    found |= {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    if any(message["tool_calls"] for message in spoken):
        is_cut_off = _stop_of((row["stop"] or reply.finish_reason or "").lower()) == "max_tokens"
        found |= read_transcript(env, reply.messages, is_cut_off)
    elif spoken:
        found["response"] = spoken[-1]["content"]
    if len(reply.messages) > 1:
        found = {"messages": reply.messages, "turns": len(spoken), "tool_calls": 0, **found}
    else:
        found["messages"] = None
    if row["answer"] is not None or row["error"] is not None:  # the table has said how the episode ended
        found["stop"] = reply.finish_reason
    return row | {name: value for name, value in found.items() if row.get(name) in (None, "")}


def _is_plain_list(value: Any) -> bool:
    return isinstance(value, list) and all(_is_plain_list(item) for item in value if isinstance(item, list | dict))


def _only_text(value: Any, where: str, ours: str, theirs: str) -> str | None:
    """Return the text of ["Paris"] or [["Paris"]]. Where there is more to choose from, ask."""
    inner = value
    while isinstance(inner, list) and len(inner) <= 1:
        inner = inner[0] if inner else None
    if inner == {}:
        return None
    if not isinstance(inner, list | dict):
        return as_text(inner)
    # Without its indexes, a name reaches into every item of a list, so no sample is lost.
    names = [name.replace(".0", "") for name in field_names(theirs, value)]
    likely = [name for name in names if re.search("answer|text|content|response|output", name.rpartition(".")[2])]
    if isinstance(inner, dict):
        fault = f"holds an object, not a text (found: {shorten(', '.join(names))}). Name its {ours} in columns=."
        fixes = {f"to read `{name}`": naming(**{ours: name}) for name in likely or names[:3]}
    else:
        fault = "holds several values, not a text. If they are one answer, join them."
        fixes = {f"for a sample of each `{name}`": naming(response=name, answer=None) for name in likely or names[:3]}
    raise FixableError(f"{where}: `{theirs}` {fault}", fixes, are_guesses=True)
