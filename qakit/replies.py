"""Reading a model's reply: its thinking, its boxes and the answer it states.

The functions read one text. The upper-case expressions read the `response` column of a frame.
"""

import functools
import re

import polars as pl

THINK_OPEN = "<think>"
THINK_CLOSE = "</think>"

_BRACE = re.compile(r"\\boxed\s*\{|[{}]")
# "42" in "The answer is **42", but nothing in "the answer is to wait".
_STATED = re.compile(
    r"""
    \banswer (?: [ ]is:? | : ) [\s*]*
    (?! [\s*] | to\b )
    (.+)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# What surrounds a label without changing it, as in `\text{**Yes**}`.
_DECORATION = re.compile(
    r"""
      \\(?:text|math)[a-z]*                          # \textbf, \mathrm
    | \\(?:boxed|operatorname|mbox|emph|bf|rm|it)
    | \\[ ,;!]                                       # LaTeX's spaces
    | [{}$*_`"'\s]
    """,
    re.VERBOSE,
)


def after_thinking(reply: str) -> str:
    """Give the text after the last `</think>`; nothing if a `<think>` never closes."""
    tail = reply.rpartition(THINK_CLOSE)[2]
    return "" if THINK_OPEN in tail else tail


def after_opening_thinking(reply: str) -> str:
    """Drop only the thinking that opens a reply, for text that may quote think tags further on."""
    if reply.lstrip().startswith(THINK_OPEN):
        return reply.partition(THINK_CLOSE)[2]
    return reply


def split_thinking(reply: str) -> tuple[str, str]:
    """Give a reply's thinking, without its outer tags, and the text after it."""
    text = after_thinking(reply)
    tagged = reply.removesuffix(text).strip()
    thinking = tagged.removeprefix(THINK_OPEN).removesuffix(THINK_CLOSE)
    return thinking.strip(), text


def last_box(text: str) -> str | None:
    r"""Give the content of the last complete `\boxed{}`."""
    start = text.find("\\boxed")
    if start < 0:
        return None
    found = None
    opened: list[int | None] = []  # where each open box's content starts; None for a plain brace
    for brace in _BRACE.finditer(text, start):
        if brace[0] == "{":
            opened.append(None)
        elif brace[0] != "}":
            opened.append(brace.end())
        elif opened:
            begin = opened.pop()
            if begin is not None:
                found = slice(begin, brace.start())
    return text[found] if found else None


def read_free_text(reply: str) -> str | None:
    """Read a reply that called no tool: its last box, or else its text after any thinking."""
    text = after_thinking(reply)
    box = last_box(text)
    answer = text if box is None else box
    return answer.strip() or None


def sole_answer(text: str) -> str | None:
    """Give the content of a text's only box, or else its only stated answer if that ends the text."""
    if text.count("\\boxed") == 1 and (box := last_box(text)):
        return box
    stated: list[str] = _STATED.findall(text)
    if len(stated) == 1 and text.rstrip().endswith(stated[0].rstrip()):
        return stated[0]
    return None


def read_label(reply: str, labels: tuple[str, ...]) -> str | None:
    """Read one of `labels`: the last box; without one, a last line that is just a label, or a statement."""
    text = after_thinking(reply).strip()
    box = last_box(text)
    if box is not None:
        return as_label(box, labels)
    last_line = text.rpartition("\n")[2]
    if "\\boxed" not in last_line and (label := as_label(last_line, labels)):
        return label
    stated = _statement(labels).findall(text)
    return as_label(stated[-1], labels) if stated else None


def as_label(text: str, labels: tuple[str, ...]) -> str | None:
    """Give the label that a text spells, whatever its case and markup."""
    if text.strip() in labels:
        return text.strip()
    return _by_bare_spelling(labels).get(_bare(text))


def _bare(text: str) -> str:
    return _DECORATION.sub("", text).lower().removesuffix(".")


@functools.cache
def _by_bare_spelling(labels: tuple[str, ...]) -> dict[str, str]:
    """Leave out labels that only their case or markup tells apart, such as "C" and "C*"."""
    spellings = [_bare(label) for label in labels]
    return {bare: label for bare, label in zip(spellings, labels, strict=True) if bare and spellings.count(bare) == 1}


@functools.cache
def _statement(labels: tuple[str, ...]) -> re.Pattern[str]:
    """Match "The answer is **yes**." or "Decision: no".

    The label must end its clause: "the answer is no longer clear" and "Answer: yes or no" state nothing.
    """
    any_label = "|".join(re.escape(label) for label in sorted(labels, key=len, reverse=True))
    return re.compile(
        rf"""
        \b(?:answer|decision) [*_ ]* (?: is[ *_]*:? | : )
        [\s*_`"'$]* ({any_label}) [*_`"'$]* [ \t]*
        (?: $
          | [!;(—–]
          | \. (?! (?<=\d\.) \d )                      # a full stop, not the point in "1.5"
          | [,-] (?! \s* (?:{any_label}|or) \b ) \s    # a comma that starts no list of labels
        )
        """,
        re.VERBOSE | re.IGNORECASE | re.MULTILINE,
    )


def _balanced_braces(depth: int) -> str:
    """A regular expression cannot count braces, so their depth is bounded."""
    pattern = r"[^{}]*"
    for _ in range(depth):
        pattern = rf"(?:[^{{}}]|\{{{pattern}\}})*"
    return pattern


BOX = rf"\\boxed\s*\{{{_balanced_braces(6)}\}}"
# A box that ends the reply, with its markup, as in `$\boxed{5}$.`
_MARKUP_BEFORE = r"(?:\$|\\\[|\\\(|\*)*"
_MARKUP_AFTER = r"(?:[\s$.*]|\\\]|\\\))*"
_CLOSING_BOX = rf"{_MARKUP_BEFORE}{BOX}{_MARKUP_AFTER}\z"

RESPONSE = pl.col("response")
OPENED = RESPONSE.str.contains(THINK_OPEN, literal=True)
CLOSED = RESPONSE.str.contains(THINK_CLOSE, literal=True)
TAIL = RESPONSE.str.split(THINK_CLOSE).list.last()
# The reply opens with its thinking, and has one pair of tags.
THINKS_ONCE = (
    RESPONSE.str.strip_chars_start().str.starts_with(THINK_OPEN)
    & (RESPONSE.str.count_matches(THINK_OPEN, literal=True) == 1)
    & (RESPONSE.str.count_matches(THINK_CLOSE, literal=True) == 1)
)

# The text before the last `</think>`; with no tags at all, the text before a box that ends the reply.
THINKING = (
    pl.when(CLOSED)
    .then(RESPONSE.str.strip_suffix(TAIL).str.strip_suffix(THINK_CLOSE).str.replace(THINK_OPEN, "", literal=True))
    .when(~OPENED & RESPONSE.str.contains(_CLOSING_BOX))
    .then(RESPONSE.str.replace(_CLOSING_BOX, ""))
    .str.strip_chars()
)
