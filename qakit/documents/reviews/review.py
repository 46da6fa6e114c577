"""A systematic review, whatever file it came from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from qakit.errors import QakitError
from qakit.text import digest, fold

# 10.1002/14651858.CD000001, anywhere in a text, or at its start with or without "doi:".
_DOI = re.compile(r"\b10\.\d{4,9}/[^\s\]\"]+")
_BARE_DOI = re.compile(r"(doi:\s*)?10\.\d{4,9}/\S", re.IGNORECASE)


class NotAReview(QakitError):
    """A readable file that holds something else. In a folder, it is passed over with a warning."""


class Exclusion(NamedTuple):
    study: str
    reason: str
    doi: str = ""


@dataclass
class Review:
    where: str
    title: str = ""
    objective: str = ""
    address: str = ""
    id: str = ""
    # The full text, including the table of excluded studies.
    text: str = ""
    excluded: list[Exclusion] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)
    domain: str = ""
    license: str = ""
    # Maps each formula with a LaTeX preamble, as the fields above have it, to the formula alone.
    formulas: dict[str, str] = field(default_factory=dict)

    @property
    def url(self) -> str:
        """Return the review's address, or one made from its content, so that moving its file changes nothing."""
        if self.address:
            return self.address
        content = [self.id, self.title, self.objective, *(row.study for row in self.excluded)]
        return "library://reviews/" + digest([fold(text) for text in content], 12)


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def with_bare_formulas(text: str, formulas: Mapping[str, str]) -> str:
    for whole in sorted(formulas, key=len, reverse=True):  # one may be a part of another
        text = text.replace(whole, formulas[whole])
    return text


def find_doi(text: str) -> str:
    found = _DOI.search(text)
    if not found:
        return ""
    # Publishers typeset the hyphens of a DOI, which then leads nowhere.
    doi = unquote(found[0]).replace("\u2010", "-").rstrip(".,;")
    if doi.count(")") > doi.count("("):  # the DOI stood in brackets
        return doi.removesuffix(")")
    return doi


def address_of(text: str) -> str:
    """Return an address as it is, and a bare DOI as its address."""
    return f"https://doi.org/{find_doi(text)}" if _BARE_DOI.match(text) else text


def compose(title: str, parts: list[str], excluded: list[Exclusion]) -> str:
    """Lay out a review that has no page of its own."""
    blocks = [f"# {title}"] if title else []
    blocks += [part for part in parts if part]
    if excluded:
        blocks += ["## Characteristics of excluded studies", "Study | Reason for exclusion"]
        blocks += [f"{row.study} | {row.reason}" for row in excluded]
    return "\n\n".join(blocks)
