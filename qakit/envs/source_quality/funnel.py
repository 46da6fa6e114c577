"""How far a search agent got towards the reason for an exclusion, read from its transcript."""

import re
from urllib.parse import unquote

import polars as pl

from qakit.agent.steps import IS_WORK, among, paired_calls
from qakit.messages import ROW
from qakit.schema import MESSAGE
from qakit.text import fold

# Each names the first step that was missed. An agent that missed none saw the reason: `misread`, if it was wrong.
STEPS = ("never_searched", "review_not_found", "review_not_opened", "reason_not_reached", "misread")
# The line "URL: https://..." of a tool's result.
_URL_LINE = r"(?m)^\W{0,6}URL: *(.+)"
# "pmc1234567" or "cd001234".
_REVIEW_ID = re.compile(r"(?<![a-z0-9]) (?: pmc /? \d{4,} | cd \d{6} )", re.VERBOSE)
# All but "10.1002/x" in "https://dx.doi.org/10.1002/x#tables".
_NOT_THE_PAGE = re.compile(
    r"""
    ^ (?: \w+:// )? (?: www\. )? (?: (?: dx\. )? doi\.org/ | doi: )?
    | \# .*
    """,
    re.VERBOSE,
)
# "?report=classic" shows the same page.
_VIEW_OPTION = re.compile(r"[?&] (?: utm_\w+ | report | page | format | lang ) = [^&]*", re.VERBOSE)
# In a review's list of references, a study's label is followed by this and then by a title, not by the reason.
_CITATION = re.compile(r"\W*(?:un)?published (?:and unpublished )?data")
# What follows a study's label in a row of a Markdown table: "](#ref) | Not randomised |".
_TABLE_CELL = re.compile(
    r"""
    [^\w|]* (?: \( \S* \) [^\w|]* )?   # the rest of a link
    \| \s* \w [^|]* \|                 # the next cell
    """,
    re.VERBOSE,
)
_HEAD = 1500  # characters at the top of a page, in which a review gives its own number
_SLACK = 300  # characters that may stand between a study's label and its reason


def steps_taken(rows: pl.DataFrame) -> pl.DataFrame:
    """Say whether each episode `searched`, `found` the review, `opened` it and `saw` the reason.

    Each is judged alone, since a snippet or a mirror may show the reason to an agent that never opens the review.
    All are null where there is no transcript to read.
    """
    kinds: dict[str, pl.DataType] = {"messages": pl.List(MESSAGE), "turns": pl.Int64()}
    kinds |= {"review_url": pl.String(), "excluded_study_ref": pl.String()}
    rows = rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in kinds.items() if name not in rows.columns)
    texts = pl.col("review_url", "excluded_study_ref", "reference").cast(pl.String).fill_null("")
    tasks = rows.select(texts).with_row_index(ROW)
    tasks = tasks.with_columns(review=_addresses(tasks["review_url"]))
    rows = rows.cast({"messages": kinds["messages"]})
    calls = paired_calls(rows)
    results = _placed(_results(calls).join(tasks, on=ROW, maintain_order="left"))
    steps = pl.DataFrame(
        {
            "searched": among(rows, results),
            "found": among(rows, results.filter("found")),
            "opened": among(rows, results.filter("opened")),
            "saw": among(rows, _showing_reason(results.filter(~pl.col("failed")))),
        }
    )
    # Answers loaded from a file have no count of turns, and their messages are no record of a search.
    known = (rows["turns"].is_not_null() & (rows["messages"].list.len() > 0)) | among(rows, calls.drop_nulls("result"))
    return steps.select(pl.when(known).then(pl.all()))


def first_missed(steps: pl.DataFrame) -> pl.Series:
    """Return one of STEPS for each row of `steps_taken`."""
    missed = [pl.when(~pl.col(step)).then(pl.lit(mode)) for step, mode in zip(steps.columns, STEPS, strict=False)]
    return steps.select(pl.coalesce(*missed, pl.when("saw").then(pl.lit(STEPS[-1])))).to_series()


def address(url: str) -> str:
    """Return the form that all addresses of one review share: its PMC or Cochrane number, or else the bare address."""
    url = unquote(url).strip().lower()
    if found := _REVIEW_ID.search(url):
        return found[0].replace("/", "")
    return _VIEW_OPTION.sub("", _NOT_THE_PAGE.sub("", url)).rstrip("/")


def _addresses(urls: pl.Series) -> pl.Series:
    distinct = urls.drop_nulls().unique()
    bare = pl.Series([address(url) for url in distinct], dtype=pl.String)
    return urls.replace_strict(distinct, bare, default=None, return_dtype=pl.String)


def _results(calls: pl.DataFrame) -> pl.DataFrame:
    """Return each call's `tool`, the address for which it `asked`, what it was to `find`, and its result's `text`."""
    arguments = pl.col("arguments").str
    return calls.filter(IS_WORK).select(
        ROW,
        pl.col("tool").fill_null(""),
        pl.col("failed").fill_null(True),  # a call without a result showed nothing
        asked=arguments.json_path_match("$.url"),
        find=arguments.json_path_match("$.find").fill_null(""),
        text=pl.col("result").fill_null(""),
    )


def _placed(results: pl.DataFrame) -> pl.DataFrame:
    """Add whether each result `found` the review, and whether it is a page of it, `opened`."""
    text, review = pl.col("text"), pl.col("review")
    is_fetch = pl.col("tool") == "fetch_url"
    results = results.with_row_index("result").with_columns(content=text.hash())
    # Samples see the same pages, so each is read once.
    pages = results.unique(["content", "tool"]).select("content", "tool", "text")
    lines = text.str.extract_all(_URL_LINE)
    links = pages.select("content", "tool", url=pl.when(is_fetch).then(lines.list.head(1)).otherwise(lines))
    links = links.explode("url").with_columns(pl.col("url").str.extract(_URL_LINE))
    heads = pages.filter(is_fetch).select("content", "tool", head=text.str.head(_HEAD).str.to_lowercase())
    numbers = pl.Series([_REVIEW_ID.findall(head) for head in heads["head"]], dtype=pl.List(pl.String))
    named = pl.concat(
        [
            links.select("content", "tool", review=_addresses(links["url"])),
            heads.select("content", "tool", review=numbers).explode("review"),
        ]
    )
    naming = results.join(named, on=["content", "tool", "review"], how="semi")["result"]
    ours = pl.col("result").is_in(naming.implode()) | review.eq_missing(_addresses(results["asked"]))
    found = ours | ((review == "") & ~pl.col("failed"))
    return results.with_columns(found=found, opened=found & is_fetch & ~pl.col("failed"))


def _showing_reason(results: pl.DataFrame) -> pl.DataFrame:
    """Keep the episodes whose results show the reason. Episodes that saw the same are read once."""
    task = ["excluded_study_ref", "reference", "opened"]
    # A label's year is the one part that is written the same everywhere.
    year = pl.col("excluded_study_ref").str.extract(r"([0-9]{4})").fill_null("")
    results = results.with_columns(mentions=pl.col("text").str.contains(year, literal=True))
    # A reason may run on into the next page.
    after_mention = pl.col("mentions").shift(1).over(ROW, "opened")
    results = results.filter(pl.col("mentions") | (pl.col("opened") & after_mention))
    seen = results.group_by(ROW, *task).agg("text", "find", "content")
    seen = seen.with_columns(case=pl.struct(*task, pl.col("content").hash(), pl.col("find").hash()).hash())
    showing = []
    for case, texts, finds, label, reason, opened in (
        seen.unique("case").select("case", "text", "find", *task).iter_rows()
    ):
        # A result quotes what the agent looked for, which is no sight of the document.
        shown = [text.replace(repr(find.strip()), "", 1) for text, find in zip(texts, finds, strict=True)]
        if _shows(shown, fold(label), _words(fold(reason)), reworded=opened):
            showing.append(case)
    return seen.filter(pl.col("case").is_in(pl.Series(showing, dtype=pl.UInt64).implode()))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def _shows(texts: list[str], label: str, reason: list[str], reworded: bool) -> bool:
    """Return whether the reason follows the study's label. Elsewhere the same words are another study's reason.

    Published references are a model's wording. On the review's own pages most of their words are enough, and so is
    the study's whole row of a table.
    """
    if not texts or not reason:
        return False
    text, exact = fold(" ".join(texts)), f" {' '.join(reason)} "
    if not (parts := _words(label)):
        return exact in f" {' '.join(_words(text))} "
    for mention in re.finditer(r"[\W_]{0,3}".join(map(re.escape, parts)) + r"(?![^\W_])", text):
        after = text[mention.end() : mention.end() + 2 * len(exact) + _SLACK]
        if text[mention.start() - 1 : mention.start()].isalnum() or _CITATION.match(after):
            continue
        near = _words(after)
        if exact in f" {' '.join(near)} ":
            return True
        if reworded and (_TABLE_CELL.match(after) or _mostly(reason, near)):
            return True
    return False


def _mostly(reason: list[str], near: list[str]) -> bool:
    # Six letters make "randomised" and "randomized" one word. Short words are everywhere.
    stems = {word[:6] for word in reason if len(word) > 3}
    return len(stems) > 1 and len(stems & {word[:6] for word in near}) >= 0.7 * len(stems)
