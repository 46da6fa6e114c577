"""The objective and the table of excluded studies, found in an article's HTML or JATS."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from qakit.documents.html_text import Element, Paragraph, cells_of, line_of
from qakit.documents.reviews.review import Exclusion, find_doi

_OBJECTIVE = re.compile(
    r"""
    (?: [\d.]+ [ ] )?                            # 1.2
    (?: objectives? | aims? )                    # Objectives
    (?: [ ]of[ ] (?: this | the ) [ ]review )?   # of this review
    (?: [:.]? [ ]? $ | :[ ] )                    # the end of a heading, or a colon before the text
    """,
    re.IGNORECASE | re.VERBOSE,
)
_STUDY_HEADER = re.compile(
    r"""
    ^ (?! .* (?: number | no\.[ ]of | design | type ) )      # not "Number of studies" or "Study design"
    .* (?: stud | author | trial | reference | citation )    # "Study", "First author, year"
    """,
    re.IGNORECASE | re.VERBOSE,
)
_EXCLUDED_TITLE = re.compile(
    r"""
      excluded [ ] (?: stud | trial | article | report )     # Characteristics of excluded studies
    | (?: studies | trials ) [ ] excluded                    # Trials excluded at full text
    """,
    re.IGNORECASE | re.VERBOSE,
)
_YEAR = re.compile(r"\d{4}")
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6", "title", "caption")


class _Layout(NamedTuple):
    first_row: int
    study_column: int
    reason_column: int


def find_objective(paragraphs: list[Paragraph]) -> str:
    """Return the first section headed Objectives, or the rest of a paragraph that starts with that word."""
    for at, (level, text) in enumerate(paragraphs):
        opening = _OBJECTIVE.match(text)
        if not opening:
            continue
        if level:
            objective = " ".join(_section(itertools.islice(paragraphs, at + 1, None), level))
        else:
            objective = text[opening.end() :]
        if objective:
            return objective
    return ""


def _section(following: Iterator[Paragraph], heading_level: int) -> Iterator[str]:
    for level, text in following:
        is_next_section = 0 < level <= heading_level
        # The table holds the answers, so no question may run on into it.
        is_table = " | " in text or (level > 0 and _EXCLUDED_TITLE.search(text))
        if is_next_section or is_table:
            return
        yield text


def find_exclusions(root: Element) -> list[Exclusion]:
    """Return the rows of every table of studies with reasons for exclusion."""
    targets = {each.get("id"): each for each in root.iterfind(".//*[@id]")}
    heading = ""
    excluded: list[Exclusion] = []
    for element in root.iter("table", *_HEADINGS):
        if element.tag == "table":
            title = line_of(element.find("caption")) or heading
            excluded += _table_exclusions(cells_of(element), title, targets)
        else:
            heading = line_of(element)
    return excluded


def _table_exclusions(rows: list[list[Element]], title: str, targets: dict[str, Element]) -> Iterator[Exclusion]:
    layout = _layout(rows, titled=bool(_EXCLUDED_TITLE.search(title)))
    if layout is None:
        return
    for row in rows[layout.first_row :]:
        study = row[layout.study_column] if len(row) > layout.study_column else None
        reason = row[layout.reason_column] if len(row) > layout.reason_column else None
        if study is not None and study is not reason:  # one cell across the table is a subheading
            yield Exclusion(line_of(study), line_of(reason), _linked_doi(study, targets))


def _layout(rows: list[list[Element]], titled: bool) -> _Layout | None:
    """Say where a table has its exclusions; None for any other table. `titled` if its title speaks of them."""
    for at, row in enumerate(rows[:3]):
        names = [line_of(cell).lower() for cell in row]
        reasons = [column for column, name in enumerate(names) if _is_reason_header(name, titled)]
        studies = [column for column, name in enumerate(names) if _STUDY_HEADER.match(name) and "reason" not in name]
        if reasons and studies:
            return _Layout(at + 1, studies[0], reasons[0])
    if titled and rows and all(len(row) == 2 for row in rows):
        study, reason = rows[0]
        if reason.tag == "td" and _YEAR.search(line_of(study)):  # no header: it starts with "Ash 2001"
            return _Layout(0, 0, 1)
    return None


def _is_reason_header(name: str, titled: bool) -> bool:
    return "reason" in name and len(name) < 60 and (titled or "exclu" in name)


def _linked_doi(cell: Element, targets: dict[str, Element]) -> str:
    """Return the DOI in the reference that a cell links to."""
    for link in cell.iter("a", "xref"):
        target = targets.get(link.get("rid") or link.get("href", "").rpartition("#")[2])
        if target is not None:
            addresses = target.xpath(".//@href[contains(., 'doi.org/')]")
            return find_doi(" ".join([*addresses, *target.itertext()]))
    return ""
