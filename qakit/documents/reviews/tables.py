"""Reviews in tables: one row for each review, with a list of exclusions, or one row for each excluded study."""

import json
from collections.abc import Mapping
from typing import Any

from qakit.documents.reviews.review import Exclusion, NotAReview, Review, address_of, compose, find_doi, one_line
from qakit.errors import QakitError
from qakit.tables.headers import name_key
from qakit.tables.literals import unpacked
from qakit.tables.table import Table
from qakit.tables.typed_values import as_text
from qakit.text import shorten

_NAMES = {
    "study": ("study id", "study name", "study label", "excluded study", "excluded study ref", "author year"),
    "reason": ("reasons", "reason for exclusion", "reasons for exclusion", "exclusion reason", "reason excluded"),
    "doi": ("study doi", "excluded study doi"),
    "citation": ("citations",),
    "excluded": ("excluded studies", "exclusions"),
    "url": ("review url", "review doi", "link"),
    "review_id": (),
    "review": (),
    "title": ("review title",),
    "objective": ("objectives", "review objective", "research question"),
    "abstract": (),
    "text": ("full text",),
    "domain": ("exclusion domain",),
    "license": ("licence",),
}
_FIELD_OF = {name_key(name): ours for ours, usual in _NAMES.items() for name in (ours, *usual)}
# What tells one review from another, surest first.
_IDENTITY = ("url", "review_id", "review", "title", "objective")

Row = dict[str, str]  # by qakit's names; a blank cell is ""


def table_reviews(table: Table, columns: Mapping[str, str] | None) -> list[Review]:
    picked = table.pick(_NAMES, columns)
    texts = {name: table.text(column).fill_null("").to_list() for name, column in picked.items() if name != "excluded"}
    rows = [{name: values[at] for name, values in texts.items()} for at in range(table.frame.height)]
    missing = [name for name in ("study", "reason") if name not in picked]
    if not missing:
        title_is_unclear = "title" not in (columns or {}) and name_key(picked.get("title")) == "title"
        if title_is_unclear and _titles_are_of_studies(rows):
            rows = [{**row, "title": ""} for row in rows]
        return _from_rows_of_studies(table, rows)
    describes_reviews = any(name in picked for name in ("excluded", "abstract", "text", "objective"))
    if len(missing) == 1 or not describes_reviews:
        raise NotAReview(
            f"{table.name} has no {' or '.join(missing)} column (found: {shorten(', '.join(table.frame.columns))}). "
            f"Name yours, as in columns={json.dumps(dict.fromkeys(missing, '...'))}."
        )
    return _from_rows_of_reviews(table, rows, picked.get("excluded"))


def _titles_are_of_studies(rows: list[Row]) -> bool:
    """Return whether this is one review's screening sheet, in which nothing but the title would tell reviews apart."""
    if len(rows) < 3 or not all(row["title"] for row in rows):
        return False
    distinct = {name: len({row.get(name) for row in rows}) for name in _IDENTITY}
    titles = distinct.pop("title")
    return titles == len(rows) and max(distinct.values()) == 1


def _from_rows_of_reviews(table: Table, rows: list[Row], excluded_column: str | None) -> list[Review]:
    lists = table.values(excluded_column) if excluded_column is not None else [None] * len(rows)
    reviews = []
    for at, (row, cell) in enumerate(zip(rows, lists, strict=True)):
        row["url"] = row.get("url") or row.get("doi", "")  # here the DOI is the review's own
        reviews.append(_review(table.where(at), row, _listed(cell, table.where(at))))
    return reviews


def _from_rows_of_studies(table: Table, rows: list[Row]) -> list[Review]:
    given = [name for name in _IDENTITY if any(row.get(name) for row in rows)]
    throughout = [name for name in given if all(row[name] for row in rows)]
    groups: dict[str, list[int]] = {}
    for at, row in enumerate(rows):
        review = next(filter(None, (row[name] for name in throughout or given)), "")
        if given and not review:
            raise QakitError(f"{table.where(at)} does not say which review it is from. Fill in its {given[0]}.")
        groups.setdefault(one_line(review), []).append(at)
    reviews = []
    for places in groups.values():
        members = [rows[at] for at in places]
        about = {name: next((row[name] for row in members if row[name]), "") for name in members[0]}
        reviews.append(_review(table.where(places[0]), about, [_exclusion(row) for row in members]))
    return reviews


def _listed(cell: Any, where: str) -> list[Exclusion]:
    cell = unpacked(cell)
    if cell and not (isinstance(cell, list) and all(isinstance(item, dict) for item in cell)):
        raise QakitError(f'{where}: the excluded studies must be a list like [{{"study": ..., "reason": ...}}].')
    excluded = []
    for item in cell or []:
        row = {}
        for name, value in item.items():
            if value is not None and (ours := _FIELD_OF.get(name_key(name))):
                row[ours] = as_text(value) or ""
        excluded.append(_exclusion(row))
    return excluded


def _exclusion(row: Mapping[str, str]) -> Exclusion:
    doi = find_doi(row.get("doi", "")) or find_doi(row.get("citation", ""))
    return Exclusion(one_line(row.get("study")), one_line(row.get("reason")), doi)


def _kind_of_name(name: str) -> str:
    """A column called just "review" holds an address, a title or an id."""
    if name.startswith(("http://", "https://")):
        return "url"
    return "title" if " " in name else "review_id"


def _review(where: str, row: Mapping[str, str], excluded: list[Exclusion]) -> Review:
    about = {name: one_line(row.get(name)) for name in (*_IDENTITY, "domain", "license")}
    name = address_of(about["review"])
    kind = _kind_of_name(name)
    about[kind] = about[kind] or name
    sections = {"Objectives": about["objective"], "Abstract": row.get("abstract")}
    parts = [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]
    return Review(
        where=where,
        title=about["title"],
        objective=about["objective"],
        address=address_of(about["url"]),
        id=about["review_id"],
        text=compose(about["title"], [*parts, row.get("text", "")], excluded),
        excluded=excluded,
        domain=about["domain"],
        license=about["license"],
    )
