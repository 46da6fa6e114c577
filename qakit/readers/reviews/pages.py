"""Reviews in markup: RevMan 5, JATS, and saved pages of PubMed Central."""

import re
from collections.abc import Iterator
from pathlib import Path

from qakit.readers.html_text import Element, as_document, cells_of, line_of, paragraphs, parse
from qakit.readers.reviews.review import Exclusion, NotAReview, Review, address_of, compose, find_doi, one_line

_OBJECTIVE = re.compile(r"(?:[\d.]+ )?(?:objectives?|aims?)(?: of (?:this|the) review)?(?:[:.]? ?$|: )", re.IGNORECASE)
_STUDY = re.compile(r"^(?!.*(?:number|no\. of|design|type)).*(?:stud|author|trial|reference|citation)", re.IGNORECASE)
_EXCLUDED = re.compile(r"excluded (?:stud|trial|article|report)|(?:studies|trials) excluded", re.IGNORECASE)
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6", "title", "caption")
_REVMAN_PARTS = {
    "Abstract": "main_text/abstract",
    "Plain language summary": "main_text/summary",
    **{part.title(): f"main_text/body/{part}" for part in ("background", "objectives", "methods", "results")},
    "Discussion": "main_text/body/discussion",
    "Conclusions": "main_text/body/conclusions",
}


def read_page(path: Path, encoding: str | None = None) -> Review:
    root = parse(path, as_html=True, encoding=encoding)
    meta = {
        (tag.get("name") or tag.get("property") or "").lower(): one_line(tag.get("content"))
        for tag in root.iter("meta")
    }
    links = [*root.xpath("//link[@rel='canonical']/@href"), meta.get("og:url"), meta.get("citation_fulltext_html_url")]
    address = next((str(link).strip() for link in links if link and re.match(r"\s*https?://", link)), "")
    found = paragraphs(root)
    return Review(
        where=path.name,
        title=meta.get("citation_title") or line_of(root.find(".//h1")) or line_of(root.find("head/title")),
        objective=_objective(found),
        address=address or address_of(find_doi(meta.get("citation_doi", ""))),
        text=as_document(found),
        excluded=list(_exclusions(root)),
    )


def read_xml(path: Path, encoding: str | None = None) -> list[Review]:
    root = parse(path, as_html=False, encoding=encoding)
    if root.tag == "cochrane_review":
        return [_revman(root, path.name)]
    if root.tag == "html":
        return [read_page(path, encoding)]
    articles = list(root.iter("article"))
    if not articles:
        raise NotAReview(f"{path.name} is XML, but neither a RevMan 5 review nor a JATS article.")
    several = len(articles) > 1
    return [_jats(each, f"{path.name}, line {each.sourceline}" if several else path.name) for each in articles]


def _revman(root: Element, where: str) -> Review:
    studies = {study.get("ID"): study for study in root.iter("study")}
    names = {key: one_line(study.get("NAME")) for key, study in studies.items()}
    excluded = []
    for row in root.iter("excluded_char"):
        key = row.get("STUDY_ID")
        dois = studies[key].xpath(".//identifier[@TYPE='DOI']/@VALUE") if key in studies else []
        excluded.append(Exclusion(names.get(key, ""), line_of(row), find_doi(" ".join(dois))))
    parts = []
    for heading, place in _REVMAN_PARTS.items():
        if (part := root.find(place)) is not None:
            parts += [f"## {heading}", as_document(paragraphs(part))]
    included = [f"{names.get(row.get('STUDY_ID'), '')} | {line_of(row)}" for row in root.iter("included_char")]
    if included:
        parts += ["## Characteristics of included studies", *included]
    title = line_of(root.find("cover_sheet/title"))
    return Review(
        where=where,
        title=title,
        objective=line_of(root.find(".//abs_objectives")) or line_of(root.find(".//objectives")),
        address=address_of(find_doi(root.get("DOI", ""))),
        text=compose(title, parts, excluded),
        excluded=excluded,
    )


def _jats(article: Element, where: str) -> Review:
    ids = {each.get("pub-id-type"): line_of(each) for each in article.iterfind("front//article-id")}
    number = (ids.get("pmcid") or ids.get("pmc") or "").removeprefix("PMC")
    title = line_of(article.find("front//article-title"))
    parts = article.xpath("front//abstract | body | back | floats-group")
    found = [each for part in parts for each in [(2, part.tag.title() * (part.tag == "abstract")), *paragraphs(part)]]
    return Review(
        where=where,
        title=title,
        objective=_objective(found),
        address=f"https://pmc.ncbi.nlm.nih.gov/articles/PMC{number}/" if number else address_of(ids.get("doi", "")),
        text=compose(title, [as_document([each for each in found if each[1]])], []),
        excluded=list(_exclusions(article)),
        terms=[line_of(each) for each in article.iterfind("front//kwd")],
        license=line_of(article.find("front//license")),
    )


def _objective(found: list[tuple[int, str]]) -> str:
    """Give the first section headed Objectives, or the rest of a paragraph that starts with that word."""
    for at, (level, text) in enumerate(found):
        if (heading := _OBJECTIVE.match(text)) and (level or heading.end() < len(text)):
            if not level:
                return text[heading.end() :]
            ends = (index for index in range(at + 1, len(found)) if _ends_section(*found[index], level))
            if section := found[at + 1 : next(ends, len(found))]:
                return " ".join(text for _, text in section)
    return ""


def _ends_section(level: int, text: str, within: int) -> bool:
    # The table holds the answers, so no question may run on into it.
    return 0 < level <= within or " | " in text or bool(level and _EXCLUDED.search(text))


def _exclusions(root: Element) -> Iterator[Exclusion]:
    targets = {each.get("id"): each for each in root.iterfind(".//*[@id]")}
    heading = ""
    for element in root.iter("table", *_HEADINGS):
        if element.tag != "table":
            heading = line_of(element)
        elif rows := cells_of(element):
            titled = bool(_EXCLUDED.search(line_of(element.find("caption")) or heading))
            start, study, reason = _layout(rows, titled)
            for row in rows[start:]:
                # One cell across the table is a subheading.
                if len(row) > study and (len(row) <= reason or row[study] is not row[reason]):
                    why = line_of(row[reason]) if len(row) > reason else ""
                    yield Exclusion(line_of(row[study]), why, _linked_doi(row[study], targets))


def _layout(rows: list[list[Element]], titled: bool) -> tuple[int, int, int]:
    """Give the first row of exclusions, and the columns of study and reason. Another table has no such row."""
    for at, row in enumerate(rows[:3]):
        names = [line_of(cell).lower() for cell in row]
        why = (i for i, name in enumerate(names) if "reason" in name and len(name) < 60 and (titled or "exclu" in name))
        reason = next(why, None)
        study = next((i for i, name in enumerate(names) if _STUDY.match(name) and "reason" not in name), None)
        if reason is not None and study is not None:
            return at + 1, study, reason
    headless = (
        all(len(row) == 2 for row in rows) and rows[0][1].tag == "td" and re.search(r"\d{4}", line_of(rows[0][0]))
    )
    return 0 if titled and headless else len(rows), 0, 1


def _linked_doi(cell: Element, targets: dict[str, Element]) -> str:
    for link in cell.iter("a", "xref"):
        target = targets.get(link.get("rid") or link.get("href", "").rpartition("#")[2])
        if target is not None:
            return find_doi(" ".join([*target.xpath(".//@href[contains(., 'doi.org/')]"), *target.itertext()]))
    return ""
