"""Text cleaning, and the parts of a model's reply."""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

HYPHENS = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff"
_PLAIN = dict.fromkeys(HYPHENS, "-") | dict.fromkeys(INVISIBLE, "") | dict(zip("‘’“”", "''\"\"", strict=True))
_BRACES = re.compile(r"\\boxed\s*\{|[{}]")


def clean(value: Any) -> Any:
    """Replace half surrogate pairs, which neither UTF-8 nor polars can hold, in a string or in nested JSON."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {clean(key): clean(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean(item) for item in value]
    return value


def plain(text: str) -> str:
    """Give one kind of hyphen, quote and space, and no invisible characters."""
    if not text.isascii():
        for odd, usual in _PLAIN.items():  # many times faster than str.translate on whole pages
            text = text.replace(odd, usual)
    return " ".join(text.split())


def fold(text: str) -> str:
    """Give the form in which two texts are compared: `plain`, and without case."""
    return plain(unicodedata.normalize("NFKC", text)).casefold()


def shorten(text: str, limit: int = 300) -> str:
    """Give one line of at most `limit` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def redact(text: str, secrets: Iterable[str | None] = ()) -> str:
    """Hide keys, which servers like to quote in their errors. A very short one is a placeholder, not a secret."""
    for secret in (*secrets, *(os.environ.get(f"{service}_API_KEY") for service in ("OPENAI", "TAVILY", "OPENREWARD"))):
        if secret and len(secret) > 5:
            text = text.replace(secret, "[hidden]")
    return re.sub(r"\b(sk|tvly)-[\w*-]{6,}", "[hidden]", text)


def explain(error: BaseException, secrets: Iterable[str | None] = ()) -> str:
    """Give an exception as one line that is safe to store."""
    return shorten(redact(f"{type(error).__name__}: {error}", secrets), 500)


def digest(value: Any, length: int = 64) -> str:
    """Hash JSON data. Ids and cache keys are made of this, so it can never change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:length]


def after_thinking(reply: str) -> str:
    """Give the text after the last `</think>`; nothing if a `<think>` never closes."""
    tail = reply.rpartition("</think>")[2]
    return "" if "<think>" in tail else tail


def last_box(text: str) -> str | None:
    r"""Give the content of the last complete `\boxed{}`."""
    start = text.find("\\boxed")
    if start < 0:
        return None
    found = None
    opened: list[int | None] = []
    for match in _BRACES.finditer(text, start):
        if match[0] != "}":
            opened.append(None if match[0] == "{" else match.end())
        elif opened and (begin := opened.pop()) is not None:
            found = slice(begin, match.start())
    return text[found] if found else None
