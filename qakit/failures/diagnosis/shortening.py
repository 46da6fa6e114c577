"""Fitting a transcript into `diagnose`'s prompt. The judge sees each gap, and the user sees `cause_shortened`."""

import re

from qakit.engine.calls import Json
from qakit.graders.transcripts import transcript_text

_INPUT_LIMITS = (10_000, 4_000, 1_500, 500)  # characters for each message that the model did not write
_AROUND_REFERENCE = 200
_SHORTEST_REFERENCE = 4  # a shorter one, such as "B" or "12", occurs in any page by chance


def shortened(row: Json, limit: int) -> str:
    """Return a transcript in about `limit` characters. Prompts and tool results are shortened first."""
    messages = row["messages"] or []
    for input_limit in _INPUT_LIMITS:
        cut = [_shortened_input(message, input_limit, row["reference"]) for message in messages]
        text = transcript_text(row | {"messages": cut})
        if len(text) <= limit:
            break
    return without_middle(text, limit)


def _shortened_input(message: Json, limit: int, reference: str | None) -> Json:
    if message["role"] == "assistant":
        return message
    return message | {"content": without_middle(message["content"] or "", limit, keep=reference)}


def without_middle(text: str, limit: int, keep: str | None = None) -> str:
    """Keep the start, where the first mistake tends to be, and the end, which holds the answer.

    The passage around `keep` stays too: whether a page held the reference tells bad reading from bad searching.
    """
    if len(text) <= limit:
        return text
    start = text[: limit * 2 // 3]
    end = text[-(limit // 3) :]
    middle = text[len(start) : -len(end)]
    found = re.search(re.escape(keep), middle, re.IGNORECASE) if keep and len(keep) >= _SHORTEST_REFERENCE else None
    if not found:
        return start + _gap(len(middle)) + end
    first = max(found.start() - _AROUND_REFERENCE, 0)
    passage = middle[first : found.start() + 2 * _AROUND_REFERENCE]
    return start + _gap(first) + passage + _gap(len(middle) - first - len(passage)) + end


def _gap(characters: int) -> str:
    return f"\n[{characters:,} characters are not shown here]\n" if characters else ""
