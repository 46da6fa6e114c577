"""Making tasks from systematic reviews' tables of excluded studies."""

import polars as pl

from qakit.documents.reviews.review import Exclusion, Review, one_line
from qakit.documents.reviews.sources import some
from qakit.envs.medical_domains import DOMAINS, medical_domain
from qakit.errors import QakitError, warn
from qakit.text import digest, fold, shorten

_QUESTION = 'Why was the study "{study}" excluded from the systematic review with this research question? {objective}'


def exclusion_rows(reviews: list[Review], per_review: int | None, seed: int, objective: str | None) -> pl.DataFrame:
    """Return a row for each study that is drawn, with the fields of the published tasks."""
    found = _with_tables(reviews)
    rows = []
    for review, question, studies in zip(found, _questions(found, objective), _studies(found), strict=True):
        url, domain = review.url, _domain(review, question)
        # Ranked by a hash, so that a smaller draw is part of a larger one and other reviews do not affect it.
        drawn = set(sorted(studies, key=lambda label: digest([str(seed), url, label]))[:per_review])
        rows += [
            {
                "id": f"{digest(url, 8)}_{entries[0].study}",
                "question": _QUESTION.format(study=entries[0].study, objective=question),
                "answer": list(dict.fromkeys(entry.reason for entry in entries)),
                "review_url": url,
                "excluded_study_ref": entries[0].study,
                "excluded_study_doi": entries[0].doi,
                "research_question": question,
                "exclusion_domain": domain,
                "review_license": review.license or None,
            }
            for label, entries in studies.items()
            if label in drawn
        ]
    return pl.DataFrame(rows, schema_overrides={"review_license": pl.String})


def _name(review: Review) -> str:
    return f"{review.where} ({shorten(review.title or review.id, 80)})".removesuffix(" ()")


def _with_tables(reviews: list[Review]) -> list[Review]:
    usable = [any(row.study and row.reason for row in review.excluded) for review in reviews]
    without = some([_name(review) for review, has in zip(reviews, usable, strict=True) if not has])
    if not any(usable):
        where = f" in {without}" if without else ""
        raise QakitError(
            f"No table of excluded studies was found{where}. Pass whole reviews (JSONL, RevMan "
            "5, saved PubMed Central pages, JATS XML), or a table with the columns study, reason and title."
        )
    if without:
        warn(f"These reviews have no table of excluded studies and give no tasks: {without}.")
    return [review for review, has in zip(reviews, usable, strict=True) if has]


def _questions(reviews: list[Review], objective: str | None) -> list[str]:
    if objective and len(reviews) == 1:
        return [one_line(objective)]
    lacking = [review.where for review in reviews if not (review.objective or review.title)]
    if lacking and not objective:
        raise QakitError(
            f"Neither an objective nor a title is stated in {some(lacking)}, so a question could not say which review "
            'it means. Pass objective="To assess ..."; or, if a column holds the titles of reviews, name it, as in '
            'columns={"title": "Title"}.'
        )
    if len(lacking) > 1:
        raise QakitError(
            f"objective= is for one review, and several state neither an objective nor a title: {some(lacking)}. "
            "Give each its own, or pass them one at a time."
        )
    return [review.objective or review.title or one_line(objective) for review in reviews]


def _studies(reviews: list[Review]) -> list[dict[str, list[Exclusion]]]:
    """Group each review's exclusions by study. One met again joins its first entry, even from another file."""
    grouped = []
    seen: dict[tuple[str, str], list[Exclusion]] = {}
    blank = []
    for review in reviews:
        url, studies = review.url, {}
        for row in review.excluded:
            label = fold(row.study)
            if not (row.study and row.reason):
                blank.append(f"{row.study or shorten(row.reason, 40) or 'an entry'} in {review.where}")
            elif (url, label) in seen:
                seen[url, label].append(row)
            else:
                studies[label] = seen[url, label] = [row]
        grouped.append(studies)
    if blank:
        warn(f"These exclusions lack a study or a reason and give no task: {some(blank)}.")
    return grouped


def _domain(review: Review, question: str) -> str:
    stated = next((domain for domain in DOMAINS if fold(domain) == fold(review.domain)), None)
    return stated or medical_domain([*review.terms, *filter(None, [review.domain])], f"{review.title} {question}")
