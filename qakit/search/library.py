"""Search over the user's own documents."""

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from qakit.documents.reading import KINDS, Document, of_review, read_documents
from qakit.documents.reviews.review import NotAReview
from qakit.documents.reviews.sources import list_files, read_reviews, some
from qakit.engine.atomic import replacing
from qakit.engine.folders import cache_folder
from qakit.errors import QakitError, check_count, warn
from qakit.search import index
from qakit.search.backend import PythonSearch
from qakit.tables.files import kind_of
from qakit.tables.json_records import InvalidJson
from qakit.text import digest, shorten

_DAY = 24 * 3600
_UNREAD_DOCUMENTS = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".epub")


class Library:
    """Free, offline, repeatable search over review files, or any folder of text, Markdown and HTML.

    `source` is a file or a folder, or anything else that `exclusion_tasks` reads, with the same `columns` and
    `encoding`. A search returns up to `results` documents, ranked by BM25, and the agent sees them all. The index is
    kept in the cache folder until the source changes.

    >>> library = qa.Library("reviews/")
    >>> library.search("antibiotics for sore throat")[0]["url"]
    >>> qa.run_agent(qa.exclusion_tasks("reviews/"), "gpt-6-luna", search=library)
    """

    def __init__(
        self, source: Any, *, results: int = 5, columns: Mapping[str, str] | None = None, encoding: str | None = None
    ) -> None:
        check_count("results", results)
        self._results = int(results)
        self._columns = columns
        self._encoding = encoding
        self._source: Path | list[Document]
        if isinstance(source, str | os.PathLike):
            self._source = Path(source).expanduser().absolute()
        else:
            self._source = [of_review(review) for review in read_reviews(source, columns, encoding)]
        self._lock = threading.Lock()
        self._path = self._index_path()
        self._db: sqlite3.Connection | None
        self._db, self._about = self._open()
        self.cache_key = "library:" + digest([index.VERSION, self._about["content"], self._results], 32)
        if self._about["notes"]:
            warn(f"Library: {some(self._about['notes'], ' ')}")

    def search(self, query: str) -> list[dict[str, str]]:
        """Return the best matches for any text, each with `title`, `url` and `snippet`."""
        words = index.words_of(str(query))
        with self._lock:
            found = index.ranked(self._connection(), words, self._results)
        return [{"title": title, "url": url, "snippet": index.snippet(text, words)} for title, url, text in found]

    def fetch(self, url: str) -> str:
        """Return the text of one of the library's documents. Any other address raises LookupError."""
        with self._lock:
            text = index.text_at(self._connection(), str(url))
        if text is None:
            raise LookupError(f"The library has no document at {shorten(str(url))!r}. Use a URL from a search result.")
        return text

    def __repr__(self) -> str:
        count = self._about["count"]
        return "Library(1 document)" if count == 1 else f"Library({count:,} documents)"

    def _search_backend(self) -> PythonSearch:
        return PythonSearch(self, self._results)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_db": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())

    def _connection(self) -> sqlite3.Connection:
        if self._db is None:
            if not self._path.exists():  # a copy on another machine, or after the cache was emptied
                self._path = self._index_path()
            db, about = self._open()
            # Otherwise new results would be cached under the old fingerprint.
            if about["content"] != self._about["content"]:
                raise QakitError("The library's documents have changed since it was made. Call Library(...) again.")
            self._db = db
        return self._db

    def _index_path(self) -> Path:
        """Name the index after its source and that source's state, so that no file is read to reuse it."""
        if isinstance(self._source, list):
            origin = [digest(self._source), repr(self._columns)]
            state = []
        else:
            origin = [str(self._source), repr(self._columns)]
            state = [_file_state(path) for path in list_files(self._source)]
            if any(kind_of(path) in (".xml", ".nxml") for path in list_files(self._source)):
                # How XML is read is versioned apart, since raising index.VERSION loses every library's cached calls.
                state.append(["bare formulas"])
        if self._encoding is not None:
            origin.append(self._encoding)
        name = f"{digest(origin, 16)}-v{index.VERSION}-{digest(state, 16)}.sqlite"
        return cache_folder() / "library" / name

    def _open(self) -> tuple[sqlite3.Connection, dict[str, Any]]:
        # The connection stays open, so it outlives the file when another kernel replaces a stale index.
        opened = index.connect(self._path)
        if opened is None:
            self._build()
            opened = index.connect(self._path)
        if opened is None:
            raise QakitError("The library's documents changed while they were indexed. Call Library(...) again.")
        weakref.finalize(self, opened[0].close)
        return opened

    def _build(self) -> None:
        notes: list[str] = []
        try:
            with replacing(self._path, "folder as QAKIT_CACHE") as draft:
                index.build(draft, self._documents(notes), notes)
        except QakitError:
            # Windows does not replace a file that another kernel has just built and opened.
            if not (os.name == "nt" and self._path.exists()):
                raise
        self._remove_stale()

    def _remove_stale(self) -> None:
        """Remove this source's older indexes, and drafts so old that no kernel can still be writing them."""
        folder, origin = self._path.parent, self._path.name.partition("-")[0]
        for old in [*folder.glob(f"{origin}-*"), *folder.glob(".*.tmp")]:
            with contextlib.suppress(OSError):
                is_stale = old.suffix == ".sqlite" or old.stat().st_mtime < time.time() - _DAY
                if is_stale and old != self._path:
                    old.unlink()

    def _documents(self, notes: list[str]) -> Iterator[Document]:
        source = self._source
        documents = source if isinstance(source, list) else self._read(source, notes)
        empty = True
        for document in documents:
            if document.text:
                empty = False
                yield document
            else:
                notes.append(f"{document.url} has no text.")
        if empty:
            raise QakitError(
                f"There is nothing to search in {'the reviews' if isinstance(source, list) else source}. A library is "
                f"made of text, Markdown, HTML or review files. {some(notes, ' ')}".strip()
            )

    def _read(self, root: Path, notes: list[str]) -> Iterator[Document]:
        if not root.is_dir():
            yield from read_documents(root, root.name, self._columns, self._encoding)
            return
        inside = root.resolve()
        paths = list_files(root)
        unread = [path.name for path in paths if kind_of(path) in _UNREAD_DOCUMENTS]
        if len(unread) > sum(kind_of(path) in KINDS for path in paths):
            raise QakitError(
                f"There is little or nothing to search in {root}: qakit cannot read {some(unread, most=3)}. "
                "Save them as text, Markdown or HTML, or move them."
            )
        for path in paths:
            relative = path.relative_to(root).as_posix()
            if kind_of(path) not in KINDS:
                notes.append(f"{relative} was left out: it is not text, Markdown, HTML or a review file.")
            elif not Path(os.path.realpath(path)).is_relative_to(inside):
                notes.append(f"{relative} was left out: it is a link that leads outside the folder.")
            else:
                try:
                    yield from read_documents(path, relative, self._columns, self._encoding)
                except QakitError as error:
                    if _is_damaged(path, error):
                        raise QakitError(f"{relative} cannot be searched. Mend it, or move it. {error}") from None
                    notes.append(f"{relative} was left out: {error}")


def _is_damaged(path: Path, error: QakitError) -> bool:
    """Return whether an error shows a fault in a document, and not just that a file holds other data."""
    if isinstance(error, NotAReview) or not path.is_file() or not path.stat().st_size:
        return False
    return kind_of(path) not in ("", ".json") or isinstance(error, InvalidJson)  # settings are often JSON, of any shape


def _file_state(path: Path) -> list[Any]:
    status = path.stat() if path.exists() else path.lstat()
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
