"""Rows and tables as HTML. Whatever a task, a model or a web page wrote is escaped here, and nowhere else."""

import html
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from qakit.replies import split_thinking
from qakit.text import clean, shorten

# Text takes the page's own colour and backgrounds are translucent, so one sheet serves light and dark themes.
STYLE = """
.qk { line-height: 1.45; color: var(--jp-content-font-color1, inherit); text-align: left; }
.qk a { color: var(--jp-content-link-color, #0072b2); text-decoration: underline; }
.qk .qk-text { white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: plaintext; }
.qk .qk-note, .qk .qk-name { opacity: 0.75; font-size: 0.9em; }
.qk .qk-field { display: grid; grid-template-columns: 6.5em minmax(0, 1fr); gap: 0.75em; margin: 0.45em 0; }
.qk .qk-name { font-weight: 600; padding-top: 0.1em; }
.qk .qk-tag { display: inline-block; padding: 0 0.5em; margin: 0 0.4em 0.2em 0; border-radius: 0.3em;
  background: #8882; overflow-wrap: anywhere; }
.qk .qk-right { background: #0072b240; font-weight: 600; }
.qk .qk-wrong { background: #d55e0050; font-weight: 600; }
.qk .qk-call { font-family: var(--jp-code-font-family, monospace); font-size: 0.92em; }
.qk summary { cursor: pointer; display: list-item; opacity: 0.8; overflow-wrap: anywhere; }
.qk details > .qk-text { max-height: 24em; overflow-y: auto; margin: 0.3em 0; padding: 0.5em 0.7em;
  background: #8881; border-left: 3px solid #8886; }
.qk .qk-scroll { overflow-x: auto; }
.qk table { border-collapse: collapse; margin: 0; font-size: 0.92em; table-layout: auto; color: inherit; }
.qk th, .qk td { padding: 0.2em 0.7em; text-align: left; vertical-align: top; border-bottom: 1px solid #8883; }
.qk th { border-bottom-color: #888; }
.qk .qk-short { white-space: nowrap; }
.qk .qk-number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
"""
_LINK = re.compile(r"""\bhttps?://[^\s<>"'`\\]*[^\s<>"'`\\.,;:!?)\]}]""", re.IGNORECASE)
# Control characters do not survive HTML, and direction overrides make an address read as another one.
_HIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]")
_LONGEST = 30_000


def escape(value: object) -> str:
    """Give any value as text that is safe between tags and in a quoted attribute."""
    return html.escape(_HIDDEN.sub("\ufffd", str(value)))


def text_html(value: object) -> str:
    """Give a block of text with its line breaks and http(s) links. A very long one loses its middle, and says so."""
    text = str(value)
    if len(text) > _LONGEST:
        half = _LONGEST // 2
        text = f"{text[:half]}\n[… {len(text) - 2 * half:,} characters not shown …]\n{text[-half:]}"
    parts, done = [], 0
    for match in _LINK.finditer(text):
        url = escape(match[0])
        parts += [escape(text[done : match.start()]), f'<a href="{url}" target="_blank" rel="noreferrer">{url}</a>']
        done = match.end()
    return f'<div class="qk-text">{"".join(parts)}{escape(text[done:])}</div>'


def table_html(frame: pl.DataFrame, limit: int = 50) -> str:
    """Give the first `limit` rows of a frame as a table, and say how many there are if that is not all. Needs STYLE."""
    kinds = [_kind(column) for column in frame.head(limit)]
    head = "".join(f"<th{kind}>{escape(name)}</th>" for kind, name in zip(kinds, frame.columns, strict=True))
    body = "".join(
        f"<tr>{''.join(f'<td{kind}>{escape(_cell(cell))}</td>' for kind, cell in zip(kinds, row, strict=True))}</tr>"
        for row in frame.head(limit).iter_rows()
    )
    note = "No rows." if frame.is_empty() else f"The first {limit:,} of {frame.height:,} rows." * (frame.height > limit)
    table = f'<div class="qk-scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    return scoped(table + (f'<div class="qk-note">{note}</div>' if note else ""))


def row_html(row: Mapping[str, Any]) -> str:
    """Lay out one row of a tasks, runs, graded or scored frame for reading. Needs STYLE."""
    fields = [
        *_plain(row, Question="question", Reference="reference"),
        *(("Or", text_html(alias)) for alias in row.get("aliases") or []),
        *_transcript(row),
        *([("Answer", text_html(row["answer"]) if row["answer"] else _note("none"))] if "answer" in row else []),
        *_plain(row, Error="error", Grader="grader", Rationale="rationale", **{"Grading error": "grade_error"}),
        *_reward(row),
    ]
    body = "".join(
        f'<div class="qk-field"><div class="qk-name"><b>{name}</b></div><div>{it}</div></div>' for name, it in fields
    )
    return scoped(f"<div>{_tags(row)}</div>{body}")


def scoped(body: str) -> str:
    # Without the last two classes Jupyter would typeset whatever lies between two dollar signs.
    return f'<div class="qk tex2jax_ignore mathjax_ignore">{body}</div>'


def _kind(column: pl.Series) -> str:
    if column.dtype.is_numeric():
        return ' class="qk-number"'
    return ' class="qk-short"' * all(len(_cell(cell)) <= 40 for cell in column.to_list())


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.0005 else f"{value:,.3f}"
    return shorten(str(value), 200)


def _note(text: str) -> str:
    return f'<span class="qk-note">{escape(text)}</span>'


def _folded(summary: str, text: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{text_html(text)}</details>"


def _preview(text: str) -> str:
    return _folded(f"{shorten(text[:400], 70)} ({len(text):,} characters)", text)


def _plain(row: Mapping[str, Any], **columns: str) -> list[tuple[str, str]]:
    return [(name, text_html(row[column])) for name, column in columns.items() if row.get(column)]


def _tags(row: Mapping[str, Any]) -> str:
    """The spaces between tags are for viewers that drop style sheets."""
    tags = []
    if "verdict" in row:
        kind = {True: " qk-right", False: " qk-wrong"}.get(row.get("correct"), "")  # type: ignore[arg-type]
        tags.append((kind, row["verdict"] or "ungraded"))
    known = {tag for _, tag in tags} | {None, "answered"}
    sample = None if row.get("sample") is None else f"sample {row['sample']}"
    suspect = "reference may be wrong" if row.get("suspect_reference") else None
    others = [row.get("failure_mode"), row.get("stop"), suspect, row.get("run"), row.get("domain"), sample]
    tags += [("", tag) for tag in dict.fromkeys(others) if tag not in known]
    return "".join(f'<span class="qk-tag{kind}">{escape(tag)}</span> ' for kind, tag in tags) + _note(
        row.get("task_id") or ""
    )


def _transcript(row: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    messages = list(row.get("messages") or [])
    if not any(message["role"] == "user" for message in messages) and row.get("prompt") not in (
        None,
        row.get("question"),
    ):
        yield "Prompt", _preview(row["prompt"])
    if not any(message["role"] == "assistant" for message in messages):
        messages.append({"role": "assistant", "content": row.get("response")})
    shown: set[int | None] = set()
    for place, message in enumerate(messages):
        role, content = message["role"], message.get("content") or ""
        if role != "assistant":
            if place not in shown and content and content != row.get("question"):
                yield {"system": "System", "tool": "Result"}.get(role, "Prompt"), _preview(content)
            continue
        thinking, reply = split_thinking(content)
        if thinking:
            yield "Thinking", _preview(thinking)
        if reply.strip():
            yield "Reply", text_html(reply.strip())
        for call in message.get("tool_calls") or []:
            found = _result_of(call, messages, place, shown)
            result = "" if found is None else _preview(messages[found].get("content") or "")
            shown.add(found)
            yield "Tool call", f'<div class="qk-call">{text_html(_spelled(call))}</div>{result}'


def _result_of(call: Mapping[str, Any], messages: list[Any], place: int, shown: set[int | None]) -> int | None:
    """Find a call's result within its own turn, since some servers use one id again and again."""
    for later in range(place + 1, len(messages)):
        if messages[later]["role"] != "tool":
            break
        if later not in shown and messages[later].get("tool_call_id") == call.get("id"):
            return later
    return None


def _spelled(call: Mapping[str, Any]) -> str:
    try:
        given = json.loads(call["arguments"])
        arguments = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items())
    except (ValueError, TypeError, AttributeError, RecursionError):
        arguments = call.get("arguments") or ""
    return clean(f"{call['name']}({arguments})")


def _reward(row: Mapping[str, Any]) -> list[tuple[str, str]]:
    if not (row.get("rubric") and row.get("weights")):
        return []
    parts = [(name, row.get(f"r_{name}"), weight) for name, weight in json.loads(row["weights"]).items()]
    rows = [(name, value, weight, None if value is None else value * weight) for name, value, weight in parts]
    schema = {"component": pl.String, "value": pl.Float64, "weight": pl.Float64, "weighted": pl.Float64}
    table = table_html(pl.DataFrame(rows, schema=schema, orient="row"))
    return [("Reward", f"<b>{_cell(row.get('reward'))}</b> {_note('rubric ' + row['rubric'])}{table}")]
