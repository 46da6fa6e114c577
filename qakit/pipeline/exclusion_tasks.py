"""Source-quality tasks made from systematic reviews."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.envs.medical_domains import DOMAINS, medical_domain
from qakit.errors import QakitError, check_count, warn
from qakit.pipeline.load_tasks import load_tasks
from qakit.readers.reviews.review import Exclusion, Review, one_line
from qakit.readers.reviews.sources import read_reviews, some
from qakit.text import digest, fold, shorten

_QUESTION = 'Why was the study "{study}" excluded from the systematic review with this research question? {objective}'


def exclusion_tasks(
    reviews: Any,
    *,
    per_review: int | None = 10,
    seed: int = 0,
    objective: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> pl.DataFrame:
    """Make source_quality tasks from reviews' tables of excluded studies, each reference in the review's own words.

    `reviews` is a file or a folder of JSONL, tables with one row per excluded study, RevMan 5 files, saved PubMed
    Central pages or JATS XML; or such a table in memory. `per_review` studies are drawn from each (None keeps all).
    `objective` is the research question of a review that states neither one nor a title. `columns` maps `study`,
    `reason`, `title`, `objective` and `url` to a table's own names.

    Gives the columns of `load_tasks`, with `review_url`, `excluded_study_ref`, `excluded_study_doi`,
    `research_question` and `review_license`.

    >>> tasks = qa.exclusion_tasks("reviews/")
    >>> qa.run_agent(tasks, "gpt-6-luna", search=qa.Library("reviews/"))
    """
    if per_review is not None:
        check_count("per_review", per_review)
    if objective is not None and not (isinstance(objective, str) and objective.strip()):
        raise QakitError(f"objective must be the review's research question as text, not {objective!r}.")
    found = _with_tables(read_reviews(reviews, columns))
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
    return load_tasks(pl.DataFrame(rows, schema_overrides={"review_license": pl.String}), env="source_quality")


def _name(review: Review) -> str:
    return f"{review.where} ({shorten(review.title or review.id, 80)})".removesuffix(" ()")


def _with_tables(reviews: list[Review]) -> list[Review]:
    usable = [any(row.study and row.reason for row in review.excluded) for review in reviews]
    without = some([_name(review) for review, has in zip(reviews, usable, strict=True) if not has])
    if not any(usable):
        raise QakitError(
            f"No table of excluded studies was found{without and f' in {without}'}. Pass whole reviews (JSONL, RevMan "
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
            'it means. Pass objective="To assess ...".'
        )
    if objective and len(lacking) != 1:
        warn(f"objective= is for one review with no objective or title of its own. It was used for {len(lacking)}.")
    return [review.objective or review.title or one_line(objective) for review in reviews]


def _studies(reviews: list[Review]) -> list[dict[str, list[Exclusion]]]:
    """Group each review's exclusions by study. One met again joins its first entry, even from another file."""
    grouped, seen = [], dict[tuple[str, str], list[Exclusion]]()
    blank, repeated = [], []
    for review in reviews:
        url, studies = review.url, {}
        for row in review.excluded:
            label, place = fold(row.study), f"{row.study or shorten(row.reason, 40) or 'an entry'} in {review.where}"
            if not (row.study and row.reason):
                blank.append(place)
            elif (url, label) in seen:
                seen[url, label].append(row)
                repeated.append(place)
            else:
                studies[label] = seen[url, label] = [row]
        grouped.append(studies)
    if blank:
        warn(f"These exclusions lack a study or a reason and give no task: {some(blank)}.")
    if repeated:
        warn(f"These studies are listed again and give one task each, other reasons being aliases: {some(repeated)}.")
    return grouped


def _domain(review: Review, question: str) -> str:
    stated = next((domain for domain in DOMAINS if fold(domain) == fold(review.domain)), None)
    return stated or medical_domain([*review.terms, *filter(None, [review.domain])], f"{review.title} {question}")
