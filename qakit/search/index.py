"""A library's index: one SQLite file with its documents and their FTS5 table."""

import hashlib
import itertools
import json
import re
import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from qakit.documents.reading import Document
from qakit.text import CHINESE_JAPANESE, INVISIBLE, clean, digest, plain

# Raise this when the tables, the ranking or the text made from a file changes.
VERSION = 1

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE about (json TEXT);
    CREATE TABLE documents (id INTEGER PRIMARY KEY, url TEXT UNIQUE, loose TEXT, title TEXT, text TEXT);
    CREATE INDEX by_loose_url ON documents (loose);
    CREATE VIRTUAL TABLE words USING fts5(title, text, content='', tokenize='porter unicode61 remove_diacritics 2');
    -- Merging the index as it grows would write each word again and again.
    INSERT INTO words (words, rank) VALUES ('hashsize', 16000000), ('automerge', 0), ('crisismerge', 200);
"""
_SEARCH = """
    SELECT title, url, text FROM documents JOIN (
        SELECT rowid, bm25(words, 5.0, 1.0) AS score FROM words WHERE words MATCH ? ORDER BY score, rowid LIMIT ?
    ) AS best ON id = best.rowid ORDER BY score, id
"""
# In nearly every document, these decide nothing and take most of a query's time.
_COMMON = re.compile(
    "a|an|and|are|as|at|be|by|did|do|does|for|from|how|in|is|it|of|on|or|s|that|the|this|to|was|were|what|which|why|with"
)
_UNSPACED = re.compile(f"[{CHINESE_JAPANESE}]")
_INVISIBLE = re.compile(f"[{INVISIBLE}]")
_WORD = re.compile(r"[^\s!-/:-@\[-`{-~]+")  # anything but spaces and ASCII punctuation
_CONTROL = re.compile(r"[\0-\x1f]")
_YEAR = re.compile(r"\d{4}[a-z]?")  # as in "Smith 2004b"
_LONGEST_QUERY = 10_000
_MOST_WORDS = 100
_SNIPPET = 320
_LONGEST_WORD = 30


def build(path: Path, documents: Iterable[Document], notes: list[str]) -> None:
    """Write an index. `notes` is what the user is told whenever it is opened; reading `documents` adds to it."""
    content = hashlib.sha256()
    with closing(sqlite3.connect(path)) as db:
        db.executescript(_TABLES)
        for url, title, text in documents:
            content.update(digest([url, title, text]).encode())
            earlier = db.execute("SELECT text FROM documents WHERE url = ?", [url]).fetchone()
            if earlier is None:
                db.execute("INSERT INTO documents VALUES (NULL, ?, ?, ?, ?)", [url, _loose_url(url), title, text])
            elif text not in earlier[0]:
                notes.append(f"Several documents have the address {url}, and are served as one.")
                db.execute("UPDATE documents SET text = ? WHERE url = ?", [f"{earlier[0]}\n\n{text}", url])
        for number, title, text in db.execute("SELECT id, title, text FROM documents"):
            db.execute(
                "INSERT INTO words (rowid, title, text) VALUES (?, ?, ?)", [number, _normalise(title), _normalise(text)]
            )
        count = db.execute("SELECT count(*) FROM documents").fetchone()[0]
        facts = {"version": VERSION, "content": content.hexdigest(), "count": count, "notes": notes}
        db.execute("INSERT INTO about VALUES (?)", [json.dumps(facts)])
        db.commit()


def connect(path: Path) -> tuple[sqlite3.Connection, dict[str, Any]] | None:
    """Open an index and return it with its metadata, or None if it is missing or damaged."""
    db = None
    try:
        db = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False)
        return db, json.loads(db.execute("SELECT json FROM about").fetchone()[0])
    except (sqlite3.Error, TypeError, ValueError):
        if db:
            db.close()
        return None


def _normalise(text: str) -> str:
    """Return text as it is indexed and searched. Chinese and Japanese have no spaces, so each character is a word."""
    if text.isascii():
        return text
    return _UNSPACED.sub(r" \g<0> ", _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)))


def _loose_url(url: str) -> str:
    return re.sub(r"^https?://(www\.)?", "", url.strip().partition("#")[0].rstrip("/").lower())


def text_at(db: sqlite3.Connection, url: str) -> str | None:
    """Return a document by its address, forgiving a changed scheme, case or ending where only one can be meant."""
    url = clean(url)
    found = db.execute("SELECT text FROM documents WHERE url = ?", [url]).fetchall()
    found = found or db.execute("SELECT text FROM documents WHERE loose = ? LIMIT 2", [_loose_url(url)]).fetchall()
    return found[0][0] if len(found) == 1 else None


def words_of(query: str) -> list[str]:
    """Return the words of a query that are worth searching for."""
    printable = _CONTROL.sub(" ", clean(query[:_LONGEST_QUERY]))
    words = _WORD.findall(plain(_normalise(printable)).lower())
    return [word for word in words if not _COMMON.fullmatch(word)] or words


def ranked(db: sqlite3.Connection, words: list[str], count: int) -> list[tuple[str, str, str]]:
    """Return the title, address and text of the best matches for any of the words."""
    # A name and a year label a study, and say far more together than apart.
    labels = [f"{name} {year}" for name, year in itertools.pairwise(words) if _YEAR.fullmatch(year)]
    terms = list(dict.fromkeys(labels + words))[:_MOST_WORDS]
    if not terms:
        return []
    query = " OR ".join(f'"{term}"' for term in terms)  # quoted, a word is never read as an operator
    return db.execute(_SEARCH, [query, count]).fetchall()


def snippet(text: str, words: list[str]) -> str:
    """Return the passage with most of the words, rare ones counting more.

    FTS5's own snippet() needs a second copy of the text, and takes seconds on a long review.
    """
    lower = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    starts: dict[int, float] = defaultdict(float)
    step = _SNIPPET // 2
    for word in list(dict.fromkeys(words))[:_MOST_WORDS]:
        stem = word[: max(5, len(word) - 3)]
        hits = (match.start() for match in re.finditer(re.escape(stem), lower))
        spots = {at // step for at in hits if not (at and stem.isascii() and lower[at - 1].isalnum())}
        for spot in sorted(spots | {spot - 1 for spot in spots if spot}):
            starts[spot] += len(spots) ** -0.5
    start = step * max(sorted(starts), key=starts.__getitem__, default=0)
    return _whole_words(text, start, start + _SNIPPET)


def _whole_words(text: str, start: int, end: int) -> str:
    """Return a passage widened to whole words, with an ellipsis wherever the text goes on."""
    start -= len(re.split(r"\s", text[max(0, start - _LONGEST_WORD) : start])[-1])
    end += len(re.split(r"\s", text[end : end + _LONGEST_WORD])[0])
    before = "… " if start > 0 else ""
    after = " …" if end < len(text) else ""
    return before + " ".join(text[start:end].split()) + after
