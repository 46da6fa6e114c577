"""Cleaning, comparing, shortening, redacting and hashing text."""

import functools
import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

HYPHENS = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff"
# Ranges to put inside a character class, in `re` or in polars. Library indexes are split by the first.
CHINESE_JAPANESE = "\u3040-\u30ff\u3400-\u9fff"  # kana and Chinese characters
KOREAN = "\uac00-\ud7af"
# Scripts with no spaces between words: Thai and Lao, Burmese, Khmer, the signs 々 and 〇, Chinese and Japanese.
UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3007{CHINESE_JAPANESE}"
_PLAIN = dict.fromkeys(HYPHENS, "-") | dict.fromkeys(INVISIBLE, "") | dict(zip("‘’“”", "''\"\"", strict=True))
_VARIANTS = {" ": r"\s+", "-": f"[{HYPHENS}]", "'": "['‘’]", '"': '["“”]'}
_NOT_WITHIN_NUMBER = r"(?!(?<=\d)[.,]?\d|(?<=\d[.,])\d)"  # any place but those inside 125 or 3.5
_CANONICAL_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
HIDDEN = "[hidden]"
_KEY = re.compile(r"\b(sk|tvly)-[\w*-]{6,}")  # "sk-proj-abc123", also where a server has starred a part out
_WORD_BREAK = re.compile(r"[^A-Za-z]+|(?<=[a-z])(?=[A-Z])")
_SECRET_WORD = re.compile(r"\b(key|pass|pat|auth|authorization|cookie|sig|signature|credentials?)\b")
_SECRET_ENDING = re.compile(r"((api|access|secret) ?keys?|token|secret|password|passwd|passphrase)\b")
# As in eos_token, prompt_cache_key and API_KEY_FILE.
_ONLY_LOOKS_SECRET = re.compile(r"\b((eos|bos|pad|unk|stop) token|cache key|(file|path|dir|sock|env|var|type)$)")
_NAMED_VALUE = re.compile(
    r"""
    (?P<in_query> [?&] )?                                        # ?appid=abc123
    (?<![\w-]) (?P<name> [\w-]{1,64} ) (?: =["']? | ["']:\s*["'] )   # password=abc123, "api_key": "abc123"
    (?P<value> [^\s?&#"'<>,;()]+ )
    """,
    re.VERBOSE,
)
_KEYS_IN_QUERIES = ("appid", "app_id", "code")  # OpenWeather's and Azure's names for a key
_LOGIN = re.compile(r"(?<=://)[^\s/]+(?=@)|(?<=Bearer )[\w.~+/=-]{8,}")  # https://me:abc123@host, Bearer abc12345
_HEADER = re.compile(
    r"""
    ( authorization ["']? :\s* ["']? \w+ [ ]               # Authorization: Basic bWU6YWJj
    | \b (?: api-key | x-[\w-]{0,32}(?:key|token) ) :[ ] )  # api-key: abc123
    [\w.~+/=-]{6,}
    """,
    re.VERBOSE | re.IGNORECASE,
)
_URL_PATH = re.compile(r"""(?:\w://|url: /)[^\s"']+""")  # requests leaves the host out: "with url: /v1/..."
_RANDOM = re.compile(r"\b(?=[A-Za-z_]*\d)(?=[\d_]*[A-Za-z])\w{20,}", re.ASCII)  # 9f86d081884c7d659a2f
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


def literal_pattern(typed: str) -> str:
    """Match text with any kind of hyphen, quote or space: pages are typeset, and searches are typed."""
    return "".join(_VARIANTS.get(character) or re.escape(character) for character in plain(typed))


def not_within_number(pattern: str) -> str:
    """Keep a match from starting or ending inside a number: "is 12" is not in "is 125" or "is 12.5"."""
    return f"{_NOT_WITHIN_NUMBER}{pattern}{_NOT_WITHIN_NUMBER}"


def shorten(text: str, limit: int = 300) -> str:
    """Return one line of at most `limit` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def printable(text: str) -> str:
    """Escape control codes, as in \\x1b[2J, so that a terminal shows them as text."""
    return _CONTROL.sub(lambda code: code[0].encode("unicode_escape").decode(), text)


@functools.lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Return whether a variable, header or parameter is named like a key: HF_TOKEN or apiKey, but not max_tokens."""
    words = _WORD_BREAK.sub(" ", name).lower().strip()
    return bool(_SECRET_WORD.search(words) or _SECRET_ENDING.search(words)) and not _ONLY_LOOKS_SECRET.search(words)


def _keys_in_variables() -> list[str]:
    return [os.environ.get(name, "").strip() for name in os.environ if is_secret_name(name)]


def _hide(text: str, secrets: Iterable[str | None]) -> str:
    """Replace secrets, also as a URL encodes them. A very short one is a placeholder."""
    for secret in sorted((each for each in secrets if each and len(each) > 5), key=len, reverse=True):
        for form in (secret, quote(clean(secret)), quote_plus(clean(secret))):
            text = text.replace(form, HIDDEN)
    return text


def without_keys(text: str) -> str:
    """Hide the values of environment variables that are named like keys, in text that must otherwise stay as it is.

    A value that could be an ordinary word or number, as in POSTGRES_PASSWORD=postgres, stays.
    """
    return _hide(text, (key for key in _keys_in_variables() if len(key) > 12 or not (key.isalpha() or key.isdigit())))


def redact(text: str, secrets: Iterable[str | None] = ()) -> str:
    """Hide whatever may be a key in an error: known secrets, and values that a name, a URL or their form marks."""
    text = _HEADER.sub(rf"\1{HIDDEN}", _hide(text, (*secrets, *_keys_in_variables())))
    text = _NAMED_VALUE.sub(_hide_if_secret, _LOGIN.sub(HIDDEN, _KEY.sub(HIDDEN, text)))
    return _URL_PATH.sub(lambda url: _RANDOM.sub(HIDDEN, url[0]), text)


def _hide_if_secret(pair: re.Match[str]) -> str:
    name = pair["name"]
    if pair["value"] == "...":  # advice, such as Model(api_key=...)
        return pair[0]
    if pair["in_query"]:
        is_secret = is_secret_name(name) or name.lower() in _KEYS_IN_QUERIES
    else:  # a bare "key" is usually a dict's
        is_secret = is_secret_name(name) and name.lower() != "key"
    return pair[0].removesuffix(pair["value"]) + HIDDEN if is_secret else pair[0]


def explain(error: BaseException, secrets: Iterable[str | None] = ()) -> str:
    """Return an exception as one line that is safe to store."""
    return shorten(redact(f"{type(error).__name__}: {error}", secrets), 500)


def digest(value: Any, length: int = 64) -> str:
    """Hash JSON data. Ids and cache keys are made of this, so it can never change."""
    return hashlib.sha256(_CANONICAL_JSON.encode(value).encode()).hexdigest()[:length]
