"""A row's transcript as a judge reads it, and where a judge's quote is in it."""

import re
from collections.abc import Iterator

from qakit.engine.calls import Json
from qakit.graders.decision import Row
from qakit.messages import read_messages, turns_as_text
from qakit.text import INVISIBLE, literal_pattern, not_within_number

_WRAPPING = " \n\"'“”‘’`…."
# JSON reads the start of an unescaped \frac, \times, \boxed or \rho as a control character.
_LATEX_RESTORED = str.maketrans({"\f": r"\f", "\t": r"\t", "\b": r"\b", "\r": r"\r"})


def transcript_text(row: Row) -> str:
    """Return the whole conversation. Nothing is cut: a judge that cannot take it all fails the row."""
    return turns_as_text(_conversation(row))


def _conversation(row: Row) -> list[Json]:
    """Return a row's messages. A row without any is shown as its earlier turns, its question and its reply."""
    if row.get("messages"):
        return list(row["messages"])
    asked = {"role": "user", "content": row.get("question")}
    replied = {"role": "assistant", "content": row.get("response") or row.get("answer") or ""}
    return [*read_messages(row.get("earlier_turns")), *read_messages([asked, replied])]


def find_quote(quote: str, row: Row) -> tuple[str | None, int | None]:
    """Return a quote as the transcript has it, and its index in `messages`; or None for both, if it is not there.

    Case, spacing, the kind of hyphen or quotation mark, and marks around the whole quote may differ. No word may.
    Of several messages that hold it, the assistant's first is taken, since its work is what is judged.
    """
    if not quote.strip(_WRAPPING + INVISIBLE):
        return None, None
    messages = sorted(enumerate(_conversation(row)), key=lambda each: each[1]["role"] != "assistant")
    texts = [(index, text) for index, message in messages for text in _written(message)]
    for pattern in _patterns(quote):
        for index, text in texts:
            if found := pattern.search(text):
                return found[0], index if row.get("messages") else None
    return None, None


def _patterns(quote: str) -> Iterator[re.Pattern[str]]:
    """Yield the ways in which a quote may be written, the most exact first."""
    restored = quote.translate(_LATEX_RESTORED)
    for variant in dict.fromkeys([quote.strip(), restored.strip(), quote.strip(_WRAPPING), restored.strip(_WRAPPING)]):
        if variant.strip(_WRAPPING + INVISIBLE):
            yield re.compile(not_within_number(re.escape(variant)))
            yield re.compile(not_within_number(literal_pattern(variant)), re.IGNORECASE)


def _written(message: Json) -> Iterator[str]:
    """Yield what was written in a message, without the heading that a judge is shown."""
    yield message["content"] or ""
    for call in message["tool_calls"] or ():
        yield f"{call['name']}({call['arguments']})"
