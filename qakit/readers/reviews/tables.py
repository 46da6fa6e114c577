"""Reviews in tables: one row for each review, with a list of exclusions, or one row for each excluded study."""

import json
import re
from collections.abc import Mapping
from typing import Any

from qakit.errors import QakitError, warn
from qakit.readers.reviews.review import Exclusion, NotAReview, Review, address_of, compose, find_doi, one_line
from qakit.readers.tables.delimited import key
from qakit.readers.tables.table import Table
from qakit.readers.tables.typed_values import as_text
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
_FIELD_OF = {key(name): ours for ours, usual in _NAMES.items() for name in (ours, *usual)}
_IDENTITY = ("url", "review_id", "review", "title", "objective")


def table_reviews(table: Table, columns: Mapping[str, str] | None) -> list[Review]:
    picked = table.pick(_NAMES, columns)
    texts = {name: table.text(column).fill_null("").to_list() for name, column in picked.items() if name != "excluded"}
    rows = [{name: values[at] for name, values in texts.items()} for at in range(table.frame.height)]
    if {"study", "reason"} <= picked.keys():
        if "title" not in (columns or {}) and key(picked.get("title")) == "title" and _titles_of_studies(rows):
            warn(
                f"{table.name} has another title in every row, so they were taken for the studies' own. "
                f'If they are reviews, pass columns={{"title": "{picked["title"]}"}}.'
            )
            rows = [{**row, "title": ""} for row in rows]
        return _by_study(table, rows)
    if {"study", "reason"} & picked.keys() or not {"excluded", "abstract", "text", "objective"} & picked.keys():
        missing = [name for name in ("study", "reason") if name not in picked]
        raise NotAReview(
            f"{table.name} has no {' or '.join(missing)} column (found: {shorten(', '.join(table.frame.columns))}). "
            f"Name yours, as in columns={json.dumps(dict.fromkeys(missing, '...'))}."
        )
    lists = table.values(picked["excluded"]) if "excluded" in picked else [None] * len(rows)
    reviews = []
    for at, (row, cell) in enumerate(zip(rows, lists, strict=True)):
        # With one row for each review, these columns are the review's own.
        row["url"] = row.get("url") or row.get("doi", "")
        reviews.append(_review(table.where(at), row, _listed(cell, table.where(at))))
    return reviews


def _titles_of_studies(rows: list[dict[str, str]]) -> bool:
    """Tell whether this is one review's screening sheet, in which nothing but the title would tell reviews apart."""
    distinct = {name: len({row.get(name) for row in rows}) for name in _IDENTITY}
    return distinct.pop("title") == len(rows) > 2 and all(row["title"] for row in rows) and max(distinct.values()) == 1


def _by_study(table: Table, rows: list[dict[str, str]]) -> list[Review]:
    given = [name for name in _IDENTITY if any(row.get(name) for row in rows)]
    throughout = [name for name in given if all(row[name] for row in rows)]
    groups: dict[str, list[int]] = {}
    for at, row in enumerate(rows):
        review = next((row[name] for name in throughout or given if row[name]), "")
        if given and not review:
            raise QakitError(f"{table.where(at)} does not say which review it is from. Fill in its {given[0]}.")
        groups.setdefault(one_line(review), []).append(at)
    reviews = []
    for members in groups.values():
        about = {name: next((rows[at][name] for at in members if rows[at][name]), "") for name in rows[0]}
        reviews.append(_review(table.where(members[0]), about, [_exclusion(rows[at]) for at in members]))
    return reviews


def _listed(cell: Any, where: str) -> list[Exclusion]:
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            raise QakitError(f"{where}: the list of excluded studies is not valid JSON. Mend it.") from None
    if cell and not (isinstance(cell, list) and all(isinstance(item, dict) for item in cell)):
        raise QakitError(f'{where}: the excluded studies must be a list like [{{"study": ..., "reason": ...}}].')
    named = (
        {_FIELD_OF.get(key(name), ""): as_text(value) or "" for name, value in item.items() if value is not None}
        for item in cell or []
    )
    return [_exclusion(item) for item in named]


def _exclusion(row: Mapping[str, str]) -> Exclusion:
    doi = find_doi(row.get("doi", "")) or find_doi(row.get("citation", ""))
    return Exclusion(one_line(row.get("study")), one_line(row.get("reason")), doi)


def _review(where: str, row: Mapping[str, str], excluded: list[Exclusion]) -> Review:
    about = {name: one_line(row.get(name)) for name in (*_IDENTITY, "domain", "license")}
    # A column called just "review" holds an address, a title or an id.
    name = address_of(about["review"])
    kind = "url" if re.match("https?://", name) else "title" if " " in name else "review_id"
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
