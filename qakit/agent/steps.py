"""The tool calls in transcripts, each paired with its result."""

import json

import polars as pl

from qakit.agent.tools import ANSWER_TOOLS
from qakit.conversations import EARLIER, has_earlier_turns
from qakit.messages import ROW, flat_messages

IS_WORK = ~pl.col("tool").is_in(ANSWER_TOOLS).fill_null(False)
# How a failed call's result opens: "Error: ...", "KeyError: ...", '{"error": "..."}', "Section not found: x".
_FAILED_RESULT = r"""(?xi)
    ^[[:punct:][:space:]]{0,3}
    (?: (?:tool\s|an\s)?error (?:\s?[:(\n]|$|\s(?:\d|occurred|while|in\s|[a-z]+ing\s))
      | [a-z]+(?:error|exception): | error["']:\s*(?:["'][^"']|\{|true) | traceback\s\(
      | failed\sto | unable\sto | could\snot | (?:invalid|unknown)\s[a-z_\x20]+[:.'"]
      | (?:[a-z]+\s){0,3}(?:not\sfound|timed\sout)(?:[:.]|$)
      | (?:http\s)?[45]\d\d\s(?:bad|forbidden|unauth|internal|service|too\smany) )
"""
# What a call shares with its result, surest first. Some servers use one id again and again, and some logs keep none.
_PAIRED_BY = (("turn", "id"), ("id",), ("turn", "tool"), ("turn",))


def paired_calls(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the model's own calls in order: ROW, `turn`, `tool`, `arguments`, `result`, `failed` and `repeated`.

    `called_at` and `answered_at` are indices in the row's `messages`. A result without a recorded call has a row.
    """
    messages = own_messages(rows)
    calls = messages.filter(role="assistant").select(ROW, "turn", "tool_calls", called_at="at")
    calls = calls.explode("tool_calls").drop_nulls("tool_calls").unnest("tool_calls").rename({"name": "tool"})
    calls = calls.with_row_index("call")
    results = messages.filter(role="tool").select(
        ROW, "turn", id="tool_call_id", tool="name", result=pl.col("content").fill_null(""), answered_at="at"
    )
    steps = []
    for shared in _PAIRED_BY:
        key = pl.when(pl.col(shared[-1]).is_not_null()).then(pl.struct(ROW, *shared).hash())
        # The nth call with a key gets the nth result with it. Ranks count that much faster than a window does.
        keys = {"key": key, "nth": key.rank("ordinal") - key.rank("min")}
        pairs = calls.with_columns(**keys).join(results.select("result", "answered_at", **keys), on=list(keys))
        pairs = pairs.filter(pl.col("called_at") < pl.col("answered_at")).drop(*keys)
        steps.append(pairs)
        calls = calls.join(pairs, on="call", how="anti", maintain_order="left")
        results = results.join(pairs, on=[ROW, "answered_at"], how="anti", maintain_order="left")
        if calls.is_empty() or results.is_empty():
            break
    found = pl.concat([*steps, calls, results], how="diagonal").sort(
        ROW, "turn", "call", "answered_at", nulls_last=True
    )
    failed = pl.col("result").str.head(80).str.contains(_FAILED_RESULT)
    return found.drop("call", "id").with_columns(failed=failed, repeated=_repeated(found))


def own_messages(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each message from the model's first reply on, with its index `at` and its `turn`, which counts from 1."""
    given = pl.lit(0)
    if has_earlier_turns(rows):
        replies = rows[EARLIER].list.eval(pl.element().struct["role"] == "assistant").list.sum()
        given = pl.lit(replies.fill_null(0)).gather(pl.col(ROW))
    replies_so_far = pl.col("role").eq_missing("assistant").cum_sum().over(ROW).cast(pl.Int64)
    messages = flat_messages(rows["messages"])
    messages = messages.with_columns(at=pl.int_range(pl.len()).over(ROW), turn=replies_so_far - given)
    return messages.filter(pl.col("turn") > 0)


def _repeated(steps: pl.DataFrame) -> pl.Series:
    """Flag the calls that their episode has made before. Only those of equal length, spaces aside, are parsed."""
    arguments = pl.col("arguments")
    length = arguments.str.replace_all(r"\s", "").str.len_bytes()
    alike = steps.filter(pl.struct(ROW, "tool", length).is_duplicated())["arguments"].drop_nulls().unique()
    canonical = arguments.replace(alike, pl.Series(map(_canonical, alike), dtype=pl.String))
    return steps.select(arguments.is_not_null() & ~pl.struct(ROW, "tool", canonical).is_first_distinct()).to_series()


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def among(rows: pl.DataFrame, found: pl.DataFrame) -> pl.Series:
    """Flag the rows whose position is a ROW of `found`."""
    return pl.repeat(False, rows.height, eager=True).scatter(found[ROW].unique(), True)
