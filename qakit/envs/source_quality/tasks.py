"""SourceQuality's tasks: the published thousand, or any rows with the same fields."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine import loop
from qakit.engine.atomic import replacing
from qakit.engine.folders import cache_folder
from qakit.errors import QakitError, import_extra
from qakit.tables.downloads import local_copy
from qakit.tables.table import Table, read_table
from qakit.text import explain, shorten

LIBRARY = Path(__file__).parent / "library"
_PUBLISHED = "GeneralReasoning/SourceQualityTrain"
_COPY = "source_quality/train.jsonl"
_CONTACT_SECONDS, _LISTING_SECONDS = 8.0, 660.0  # a hosted environment that is asleep may take ten minutes to start
_OWN = ("review_url", "excluded_study_ref", "excluded_study_doi", "research_question")
_WAYS = (
    f"Set OPENREWARD_API_KEY; or put the tasks in $QAKIT_DATA/{_COPY}; or make your own with exclusion_tasks; "
    'or try split="starter", which needs no download.'
)
# The published references were extracted by a model, which sometimes took a caption for a study or reported failure.
# These are polars patterns, in which even a space inside brackets needs its backslash.
_NOT_A_STUDY = r"""(?ix)
    # a caption: "Supplementary Table S2"
    ^ \s* (?: (?: supplementary | additional ) \s+ )?
    (?: table | figure | fig\. | appendix | file | supplement\w* ) (?: \s* S? \d+ \w? )? \b \W* $
    # an anchor in a bibliography: "B7-journal-11-00042", "CD000001-bbs2-0012", "pone.0000001.ref007", "CR12"
    | ^ \s* \#? (?: [a-z]+ \d+ - [a-z]+ - \d+ - \d+ | (?: \S+ [-.] )? (?: bib | bbs\d | ref | cr ) [-_]? \d+ ) \s* $
    # a blank or a placeholder: "N/A", "excluded studies"
    | ^ \s* (?: n/?a | none | unknown
              | not\ (?: available | specified | provided | applicable )
              | (?: excluded\ )? stud(?: y | ies ) )? \W* $
"""
_NOT_A_REASON = r"""(?ix)
    # a blank or a placeholder: "Reason not stated"
    ^ \W* (?: n/?a | none | unknown
            | (?: reasons?\ )? not\ (?: available | specified | provided | stated | given ) )? \W* $
    # "The table of excluded studies was truncated"
    | \b (?: table | excluded\ studies | reasons?\ for\ exclusion | exclusion\ reasons? | supplement\w* ) \b [^.;]{0,60}
      \b (?: unavailable | inaccessible | truncated
           | not\ (?: be\ )? (?: available | accessible | provided | found | shown | extracted ) )
    # "Not in the provided text"
    | \b (?: not | unable\ to | no ) \b [^.;]{0,60}
      \b (?: provided\ (?: text | content | excerpt ) | excluded\ studies\ table )
"""


def load() -> Table:
    return read_table(local_copy(_COPY) or _download())


def _download() -> Path:
    key = os.environ.get("OPENREWARD_API_KEY", "").strip()
    if not key:
        raise QakitError(f"The published source_quality tasks are on OpenReward, which needs a key. {_WAYS}")
    os.environ.setdefault("OPENREWARD_DISABLE_UPDATE_CHECK", "1")
    openreward = import_extra("openreward", "openreward")
    copy = cache_folder() / "downloads" / _COPY
    try:
        specs = loop.run(_listing(openreward.AsyncOpenReward(api_key=key)))
        if not specs or not all("question" in spec and "answer" in spec for spec in specs):
            raise ValueError("the listing has no questions with answers")
    except Exception as error:  # the client has no common exception
        said = shorten(explain(error, [key]), 200)
        if isinstance(error, TimeoutError):
            said = "no answer in time"
        elif type(error).__name__ == "AuthenticationError":  # its own message is a coloured banner
            said = "it refused the key"
        raise QakitError(f"Could not get {_PUBLISHED} from OpenReward ({said}). {_WAYS}") from None
    with replacing(copy, "cache folder with QAKIT_CACHE") as draft:
        draft.write_text("".join(json.dumps(spec) + "\n" for spec in specs))
    return copy


async def _listing(client: Any) -> list[Any]:
    import aiohttp

    # The client would wait minutes for a dead server. Any reply to this shows that one is there.
    timeout = aiohttp.ClientTimeout(_CONTACT_SECONDS)
    async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as http:
        (await http.get(f"{client.session_base_url.rstrip('/')}/health", allow_redirects=False)).close()
    async with asyncio.timeout(_LISTING_SECONDS), client.environments as environments:
        return [task.task_spec for task in await environments.get(_PUBLISHED).list_tasks("train")]


def shape(tasks: pl.DataFrame) -> pl.DataFrame:
    tasks = tasks.with_columns(
        pl.col(name).cast(pl.String) if name in tasks.columns else pl.lit(None, pl.String).alias(name) for name in _OWN
    )
    junk = pl.col("excluded_study_ref").str.contains(_NOT_A_STUDY) | pl.col("reference").str.contains(_NOT_A_REASON)
    return tasks.with_columns(
        prompt="question",
        cluster=pl.coalesce("cluster", pl.col("review_url").replace("", None)),
        exclusion_domain="domain",
        junk_reference=junk.fill_null(pl.col("reference").is_null()),
    )
