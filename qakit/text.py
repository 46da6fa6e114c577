"""Cleaning, comparing, shortening and hashing text."""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

HYPHENS = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff"
# Ranges to put inside a character class, in `re` or in polars. Library indexes are split by the first.
CHINESE_JAPANESE = "\u3040-\u30ff\u3400-\u9fff"  # kana and Chinese characters
KOREAN = "\uac00-\ud7af"
# Scripts with no spaces between words: Thai and Lao, Burmese, Khmer, the signs 々 and 〇, Chinese and Japanese.
UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3007{CHINESE_JAPANESE}"
_PLAIN = dict.fromkeys(HYPHENS, "-") | dict.fromkeys(INVISIBLE, "") | dict(zip("‘’“”", "''\"\"", strict=True))
_CANONICAL_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_KEY_VARIABLES = ("OPENAI_API_KEY", "TAVILY_API_KEY", "OPENREWARD_API_KEY")
_KEY = re.compile(r"\b(sk|tvly)-[\w*-]{6,}")  # "sk-proj-abc123", also where a server has starred a part out
# What a terminal obeys instead of showing: control codes but tab and line feed, and overrides of the text's direction.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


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
    """Normalise hyphens, quotes and spaces, and drop invisible characters."""
    if not text.isascii():
        for odd, usual in _PLAIN.items():  # many times faster than str.translate on whole pages
            text = text.replace(odd, usual)
    return " ".join(text.split())


def fold(text: str) -> str:
    """Return the form in which two texts are compared: `plain`, and without case."""
    return plain(unicodedata.normalize("NFKC", text)).casefold()


def shorten(text: str, limit: int = 300) -> str:
    """Return one line of at most `limit` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def printable(text: str) -> str:
    """Escape control codes, as in \\x1b[2J, so that a terminal shows them as text."""
    return _CONTROL.sub(lambda code: code[0].encode("unicode_escape").decode(), text)


def redact(text: str, secrets: Iterable[str | None] = ()) -> str:
    """Hide keys, which servers like to quote in their errors. A very short one is a placeholder, not a secret."""
    for secret in (*secrets, *map(os.environ.get, _KEY_VARIABLES)):
        if secret and len(secret) > 5:
            text = text.replace(secret, "[hidden]")
    return _KEY.sub("[hidden]", text)


def explain(error: BaseException, secrets: Iterable[str | None] = ()) -> str:
    """Return an exception as one line that is safe to store."""
    return shorten(redact(f"{type(error).__name__}: {error}", secrets), 500)


def digest(value: Any, length: int = 64) -> str:
    """Hash JSON data. Ids and cache keys are made of this, so it can never change."""
    return hashlib.sha256(_CANONICAL_JSON.encode(value).encode()).hexdigest()[:length]
