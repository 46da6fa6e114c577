"""`exclusion_tasks`."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from qakit.documents.reviews.sources import read_reviews
from qakit.envs import source_quality
from qakit.envs.source_quality.exclusions import exclusion_rows
from qakit.errors import QakitError, check_count
from qakit.loading.load_tasks import load_tasks
from qakit.migrations.task_ids import strip_latex_preambles


def exclusion_tasks(
    reviews: Any,
    *,
    per_review: int | None = 10,
    seed: int = 0,
    objective: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> pl.DataFrame:
    """Make source_quality tasks from reviews' tables of excluded studies, each reference in the review's own words.

    `reviews` is a file or a folder of JSONL, tables with one row per excluded study, RevMan 5 files, saved PubMed
    Central pages or JATS XML; or such a table in memory. `per_review` studies are drawn from each (None keeps all).
    `objective` is the research question of a review that states neither one nor a title. `columns` maps `study`,
    `reason`, `title`, `objective` and `url` to a table's own names. `encoding` names that of text files.

    Returns the columns of `load_tasks`, with `review_url`, `excluded_study_ref`, `excluded_study_doi`,
    `research_question` and `review_license`.

    >>> tasks = qa.exclusion_tasks("reviews/")
    >>> qa.run_agent(tasks, "gpt-6-luna", search=qa.Library("reviews/"))
    """
    if per_review is not None:
        check_count("per_review", per_review)
    if objective is not None and not (isinstance(objective, str) and objective.strip()):
        raise QakitError(f"objective must be the review's research question as text, not {objective!r}.")
    read = read_reviews(reviews, columns, encoding)
    tasks = load_tasks(exclusion_rows(read, per_review, seed, objective), env=source_quality.ENV)
    return strip_latex_preambles(tasks, {whole: bare for review in read for whole, bare in review.formulas.items()})
