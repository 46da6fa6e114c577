"""How far a search agent got towards the reason for an exclusion, read from its transcript."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import polars as pl

from qakit.text import fold

# Each names the first step that was missed. An agent that missed none saw the reason: `misread`, if it was wrong.
STEPS = ("never_searched", "review_not_found", "review_not_opened", "reason_not_reached", "misread")
_READ = ("messages", "review_url", "excluded_study_ref", "reference")
# The line "URL: https://..." of a tool's result.
_URL_LINE = re.compile(r"^\W{0,6}URL: *(.+)", re.MULTILINE)
# "pmc1234567" or "cd001234".
_REVIEW_ID = re.compile(r"(?<![a-z0-9]) (?: pmc /? \d{4,} | cd \d{6} )", re.VERBOSE)
# All but "10.1002/x" in "https://dx.doi.org/10.1002/x#tables".
_NOT_THE_PAGE = re.compile(
    r"""
    ^ (?: \w+:// )? (?: www\. )? (?: (?: dx\. )? doi\.org/ | doi: )?
    | \# .*
    """,
    re.VERBOSE,
)
# "?report=classic" shows the same page.
_VIEW_OPTION = re.compile(r"[?&] (?: utm_\w+ | report | page | format | lang ) = [^&]*", re.VERBOSE)
# In a review's list of references, a study's label is followed by this and then by a title, not by the reason.
_CITATION = re.compile(r"\W*(?:un)?published (?:and unpublished )?data")
# What follows a study's label in a row of a Markdown table: "](#ref) | Not randomised |".
_TABLE_CELL = re.compile(
    r"""
    [^\w|]* (?: \( \S* \) [^\w|]* )?   # the rest of a link
    \| \s* \w [^|]* \|                 # the next cell
    """,
    re.VERBOSE,
)
_HEAD = 1500  # characters at the top of a page, in which a review gives its own number
_SLACK = 300  # characters that may stand between a study's label and its reason


def missed_steps(rows: pl.DataFrame) -> pl.Series:
    """Give one of STEPS for each row, or null where there is no transcript to read."""
    if "messages" not in rows.columns:
        return pl.Series([None] * rows.height, dtype=pl.String)
    # Answers loaded from a file have no count of turns, and their messages are no record of a search.
    recorded = pl.col("turns").is_not_null() if "turns" in rows.columns else pl.lit(True)
    searched = pl.col("messages").list.eval(pl.element().struct["role"] == "tool").list.any()
    rows = rows.select(*(name for name in _READ if name in rows.columns), known=recorded | searched)
    steps = [_missed_step(row) if row["known"] and row["messages"] else None for row in rows.iter_rows(named=True)]
    return pl.Series(steps, dtype=pl.String)


def address(url: str) -> str:
    """Give the form that all addresses of one review share: its PMC or Cochrane number, or else the bare address."""
    url = unquote(url).strip().lower()
    if found := _REVIEW_ID.search(url):
        return found[0].replace("/", "")
    return _VIEW_OPTION.sub("", _NOT_THE_PAGE.sub("", url)).rstrip("/")


def _missed_step(row: Mapping[str, Any]) -> str:
    review = address(row.get("review_url") or "")
    found, pages, others = False, [], []
    results = list(_results(row["messages"]))
    for tool, asked, text in results:
        urls = _URL_LINE.findall(text)
        ours = review in {address(url) for url in [asked, *(urls[:1] if tool == "fetch_url" else urls)] if url}
        if text.startswith("Error:"):
            found |= ours
        elif tool == "fetch_url" and (ours or not review or review in _REVIEW_ID.findall(text[:_HEAD].lower())):
            pages.append(text)
        else:
            found |= ours or not review
            others.append(text)
    label, reason = fold(row.get("excluded_study_ref") or ""), _words(fold(row["reference"] or ""))
    # The furthest step counts: a snippet or a mirror may show the reason without the review being opened.
    if _shows(pages, label, reason, reworded=True) or _shows(others, label, reason, reworded=False):
        return "misread"
    if pages:
        return "reason_not_reached"
    if found:
        return "review_not_opened"
    return "review_not_found" if results else "never_searched"


def _results(messages: list[dict[str, Any]]) -> Iterator[tuple[str, str, str]]:
    """Give each tool result's tool, the address it was asked for, and its text."""
    calls: dict[str, Any] = {}
    for message in messages:
        calls.update((call["id"], call) for call in message["tool_calls"] or ())
        if message["role"] != "tool":
            continue
        call = calls.get(message["tool_call_id"], {})
        if (tool := message["name"] or call.get("name", "")) != "submit_answer":
            try:
                arguments = dict(json.loads(call["arguments"]))
            except (ValueError, KeyError, TypeError):
                arguments = {}
            # A result quotes what the agent looked for, which is no sight of the document.
            echo = repr(str(arguments.get("find", "")).strip())
            yield tool, str(arguments.get("url", "")), (message["content"] or "").replace(echo, "", 1)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def _shows(texts: list[str], label: str, reason: list[str], reworded: bool) -> bool:
    """Tell whether the reason follows the study's label. Elsewhere the same words are another study's reason.

    Published references are a model's wording. On the review's own pages most of their words are enough, and so is
    the study's whole row of a table.
    """
    if not texts or not reason:
        return False
    text, exact = fold(" ".join(texts)), f" {' '.join(reason)} "
    if not (parts := _words(label)):
        return exact in f" {' '.join(_words(text))} "
    for mention in re.finditer(r"[\W_]{0,3}".join(map(re.escape, parts)) + r"(?![^\W_])", text):
        after = text[mention.end() : mention.end() + 2 * len(exact) + _SLACK]
        if text[mention.start() - 1 : mention.start()].isalnum() or _CITATION.match(after):
            continue
        near = _words(after)
        if exact in f" {' '.join(near)} ":
            return True
        if reworded and (_TABLE_CELL.match(after) or _mostly(reason, near)):
            return True
    return False


def _mostly(reason: list[str], near: list[str]) -> bool:
    # Six letters make "randomised" and "randomized" one word. Short words are everywhere.
    stems = {word[:6] for word in reason if len(word) > 3}
    return len(stems) > 1 and len(stems & {word[:6] for word in near}) >= 0.7 * len(stems)
