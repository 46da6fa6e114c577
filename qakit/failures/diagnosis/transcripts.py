"""Fitting a transcript into a prompt, and finding a judge's quote in it."""

import re
from collections.abc import Iterator

from qakit.engine.calls import Json
from qakit.messages import as_text
from qakit.text import HYPHENS, INVISIBLE, plain

_INPUT_LIMITS = (10_000, 4_000, 1_500, 500)  # characters for each message that the model did not write
_AROUND_REFERENCE = 200
_SHORTEST_REFERENCE = 4  # a shorter one, such as "B" or "12", occurs in any page by chance

_WRAPPING = " \n\"'“”‘’`…."
# JSON reads the start of an unescaped \frac, \times, \boxed or \rho as a control character.
_LATEX_RESTORED = str.maketrans({"\f": r"\f", "\t": r"\t", "\b": r"\b", "\r": r"\r"})
_VARIANTS = {" ": r"\s+", "-": f"[{HYPHENS}]", "'": "['‘’]", '"': '["“”]'}


def shortened(row: Json, limit: int) -> str:
    """Return a transcript in about `limit` characters. Prompts and tool results are shortened first."""
    messages = row["messages"] or []
    for input_limit in _INPUT_LIMITS:
        cut = [_shortened_input(message, input_limit, row["reference"]) for message in messages]
        text = as_text(row | {"messages": cut})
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


def find_quote(quote: str, row: Json) -> str | None:
    """Return a quote as it is written in the transcript, or None if it is not there.

    Case, spacing, the kind of hyphen or quotation mark, and marks around the whole quote may differ. No word may.
    """
    if not quote.strip(_WRAPPING + INVISIBLE):
        return None
    restored = quote.translate(_LATEX_RESTORED)
    for variant in dict.fromkeys([quote, restored, quote.strip(_WRAPPING), restored.strip(_WRAPPING)]):
        pattern = "".join(_VARIANTS.get(character) or re.escape(character) for character in plain(variant))
        for text in _texts(row):
            if variant.strip() in text:
                return variant.strip()
            if found := re.search(pattern, text, re.IGNORECASE):
                return found[0]
    return None


def _texts(row: Json) -> Iterator[str]:
    """Yield what was written in a transcript, without the headings that `as_text` adds."""
    if not row["messages"]:
        yield row["response"] or row["answer"] or ""
        yield row["question"] or ""
    for message in row["messages"] or ():
        yield message["content"] or ""
        for call in message["tool_calls"] or ():
            yield f"{call['name']}({call['arguments']})"
