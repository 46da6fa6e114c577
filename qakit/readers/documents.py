"""The documents in a file of text, Markdown, HTML or reviews."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from qakit.readers.files import kind_of, read_text
from qakit.readers.reviews import sources as reviews
from qakit.readers.reviews.review import Review

_TEXTS = (".txt", ".text", ".md", ".markdown", ".rst", "")
KINDS = (*_TEXTS, *reviews.KINDS)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n((?:[\w-]+[ \t]*:.*\n)(?:.*\n)*?)(?:---|\.\.\.)[ \t]*(?:\n|\Z)")


class Document(NamedTuple):
    url: str
    title: str
    text: str


def of_review(review: Review) -> Document:
    return Document(review.url, review.title or review.id or "Untitled review", review.text)


def read_documents(path: Path, relative: str, columns: Mapping[str, str] | None) -> list[Document]:
    """Read one file. `relative` is its place in the library, which names a document that has no address."""
    url = "library://documents/" + quote(relative, errors="replace")
    stem = Path(relative.encode(errors="replace").decode()).stem
    if kind_of(path) not in _TEXTS:
        found = reviews.read_file(path, columns)
        if kind_of(path) in reviews.PAGES and not found[0].excluded:
            return [Document(found[0].address or url, found[0].title or stem, found[0].text)]
        return [of_review(review) for review in found]
    text, fields = read_text(path), {}
    if front := _FRONT_MATTER.match(text):
        lines = (line.partition(":") for line in front[1].splitlines())
        fields = {
            name.rstrip().lower(): re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip()) for name, _, value in lines
        }
        text = text[front.end() :]
    heading = re.search(r"^# +(\S.*)", text[:2000], re.MULTILINE)
    return [Document(fields.get("url") or url, fields.get("title") or (heading[1] if heading else stem), text.strip())]
