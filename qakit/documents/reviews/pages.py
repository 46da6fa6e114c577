"""Reviews in markup: RevMan 5, JATS, and saved pages of PubMed Central."""

import re
from pathlib import Path

from qakit.documents.html_text import Element, Paragraph, as_document, line_of, paragraphs, parse
from qakit.documents.reviews.review import (
    Exclusion,
    NotAReview,
    Review,
    address_of,
    compose,
    find_doi,
    one_line,
    with_bare_formulas,
)
from qakit.documents.reviews.sections import find_exclusions, find_objective

_REVMAN_PARTS = {
    "Abstract": "main_text/abstract",
    "Plain language summary": "main_text/summary",
    "Background": "main_text/body/background",
    "Objectives": "main_text/body/objectives",
    "Methods": "main_text/body/methods",
    "Results": "main_text/body/results",
    "Discussion": "main_text/body/discussion",
    "Conclusions": "main_text/body/conclusions",
}
_LATEX_BODY = re.compile(r"\\begin\{document\}(.*)\\end\{document\}")  # $$x^2$$, out of a whole LaTeX file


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
        objective=find_objective(found),
        address=address or address_of(find_doi(meta.get("citation_doi", ""))),
        text=as_document(found),
        excluded=find_exclusions(root),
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
    if len(articles) == 1:
        return [_jats(articles[0], path.name)]
    return [_jats(article, f"{path.name}, line {article.sourceline}") for article in articles]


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
    found = []
    for part in article.xpath("front//abstract | body | back | floats-group"):
        if part.tag == "abstract":
            found.append(Paragraph(2, "Abstract"))
        found += paragraphs(part)
    formulas = _formulas(article)
    return Review(
        where=where,
        title=title,
        objective=find_objective(found),
        address=f"https://pmc.ncbi.nlm.nih.gov/articles/PMC{number}/" if number else address_of(ids.get("doi", "")),
        text=with_bare_formulas(compose(title, [as_document(found)], []), formulas),
        excluded=find_exclusions(article),
        terms=[line_of(each) for each in article.iterfind("front//kwd")],
        license=line_of(article.find("front//license")),
        formulas=formulas,
    )


def _formulas(article: Element) -> dict[str, str]:
    """Map the text of each formula that has a LaTeX preamble, and perhaps a copy in MathML, to the formula alone."""
    formulas = {}
    for tex in article.iter("tex-math"):
        if body := _LATEX_BODY.search(line_of(tex)):
            whole = tex.getparent() if tex.getparent().tag == "alternatives" else tex
            formulas[line_of(whole)] = body[1].strip()
    return formulas
