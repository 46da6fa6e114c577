"""Finding review files, and choosing the reader for each."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qakit.documents.reviews.pages import read_page, read_xml
from qakit.documents.reviews.review import NotAReview, Review
from qakit.documents.reviews.tables import table_reviews
from qakit.engine.folders import cache_folder
from qakit.errors import QakitError, warn
from qakit.tables.files import kind_of
from qakit.tables.table import read_table

PAGES = (".html", ".htm", ".xhtml")
_XML = (".rm5", ".xml", ".nxml")
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
KINDS = (*PAGES, *_XML, *_TABLES)
_IGNORED_FOLDERS = {"__MACOSX", "__pycache__"}
_OFFICE_LOCK = "~$"


def list_files(source: Path) -> list[Path]:
    """Return a file itself, or the files under a folder, without those that programs leave there."""
    if not source.is_dir():
        if not source.is_file():
            raise QakitError(
                f"{source} is not a file or a folder (the current folder is {Path.cwd()}). "
                "qakit reads reviews that you have saved, and downloads none."
            )
        return [source]
    found = []
    cache = cache_folder().resolve()
    for folder, inner, names in os.walk(source, onerror=lambda error: warn(f"A folder was not read: {error}")):
        # A browser saves the images and frames of page.html in page_files.
        ignored = _IGNORED_FOLDERS | {f"{Path(name).stem}_files" for name in names if name.endswith(PAGES)}
        visible = [name for name in inner if not name.startswith(".") and name not in ignored]
        inner[:] = [name for name in visible if Path(folder, name).resolve() != cache]
        found += [Path(folder, name) for name in names if not name.startswith((".", _OFFICE_LOCK))]
    return sorted(found)


def read_file(path: Path, columns: Mapping[str, str] | None, encoding: str | None = None) -> list[Review]:
    kind = kind_of(path)
    if kind in PAGES:
        return [read_page(path, encoding)]
    if kind in _XML:
        return read_xml(path, encoding)
    if kind in _TABLES:
        return table_reviews(read_table(path, encoding, columns), columns)
    raise NotAReview(f"{path.name} is not of a kind that reviews are read from ({' '.join(KINDS)}).")


def read_reviews(source: Any, columns: Mapping[str, str] | None, encoding: str | None = None) -> list[Review]:
    """Read a file, a folder, a list of those, or a table in memory."""
    if isinstance(source, list | tuple) and source and all(isinstance(each, str | os.PathLike) for each in source):
        return [review for each in source for review in read_reviews(each, columns, encoding)]
    if not isinstance(source, str | os.PathLike):
        return table_reviews(read_table(source, columns=columns), columns)
    root = Path(source).expanduser()
    reviews = []
    skipped = []
    for path in list_files(root):
        try:
            reviews += read_file(path, columns, encoding)
        except NotAReview as error:
            if path == root:
                raise
            skipped.append(str(error) if kind_of(path) in KINDS else f"{path.name} is not a review format.")
    if skipped:
        warn(f"Files were passed over in {root.name or root}: {some(skipped, ' ')}")
    return reviews


def some(names: list[str], between: str = "; ", most: int = 20) -> str:
    """List names for a message."""
    shown = names[:most]
    if len(names) > most:
        shown.append(f"and {len(names) - most:,} more")
    return between.join(shown)
