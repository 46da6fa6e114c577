"""The documents in a file of text, Markdown, HTML or reviews."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from qakit.documents.reviews import sources as reviews
from qakit.documents.reviews.review import Review, with_bare_formulas
from qakit.tables.files import kind_of, read_text

_TEXTS = (".txt", ".text", ".md", ".markdown", ".rst", "")
KINDS = (*_TEXTS, *reviews.KINDS)
_FRONT_MATTER = re.compile(
    r"""
    \s* --- [ \t]* \n                      # ---
    ( [\w-]+ [ \t]* : .* \n                # title: Humming for asthma
      (?: .* \n )*? )                      # url: https://example.org/humming
    (?: --- | \.\.\. ) [ \t]* (?: \n | \Z )  # ---
    """,
    re.VERBOSE,
)
_QUOTED = re.compile(r"""^(["'])(.*)\1$""")
_TOP_HEADING = re.compile(r"^# +(\S.*)", re.MULTILINE)


class Document(NamedTuple):
    url: str
    title: str
    text: str


def of_review(review: Review) -> Document:
    title = with_bare_formulas(review.title, review.formulas)
    return Document(review.url, title or review.id or "Untitled review", review.text)


def read_documents(
    path: Path, relative: str, columns: Mapping[str, str] | None, encoding: str | None = None
) -> list[Document]:
    """Read one file. `relative` is its place in the library, which names a document that has no address."""
    url = "library://documents/" + quote(relative, errors="replace")
    stem = Path(relative.encode(errors="replace").decode()).stem
    if kind_of(path) in _TEXTS:
        fields, text = _split_front_matter(read_text(path, encoding))
        heading = _TOP_HEADING.search(text[:2000])
        title = fields.get("title") or (heading[1] if heading else stem)
        return [Document(fields.get("url") or url, title, text.strip())]
    found = reviews.read_file(path, columns, encoding)
    if kind_of(path) in reviews.PAGES and not found[0].excluded:
        page = found[0]
        return [Document(page.address or url, page.title or stem, page.text)]
    return [of_review(review) for review in found]


def _split_front_matter(text: str) -> tuple[dict[str, str], str]:
    front = _FRONT_MATTER.match(text)
    if not front:
        return {}, text
    fields = {}
    for line in front[1].splitlines():
        name, _, value = line.partition(":")
        fields[name.rstrip().lower()] = _QUOTED.sub(r"\2", value.strip())
    return fields, text[front.end() :]
