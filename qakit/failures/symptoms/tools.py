"""Symptoms in an agent's calls and their results, whatever the tools are called."""

import itertools
import re

import polars as pl

from qakit.agent.tools import ANSWER_TOOLS
from qakit.envs import find_environment
from qakit.messages import ROW, flat_messages
from qakit.references import parts_of
from qakit.text import CHINESE_JAPANESE, fold

_CONTENT, _NAME, _WANTED = pl.col("content"), pl.col("name"), pl.col("wanted")
# How a failed call's result opens: "Error: ...", "KeyError: ...", '{"error": "..."}', "Section not found: x".
FAILED_RESULT = r"""(?xi)
    ^[[:punct:][:space:]]{0,3}
    (?: (?:tool\s|an\s)?error (?:\s?[:(\n]|$|\s(?:\d|occurred|while|in\s|[a-z]+ing\s))
      | [a-z]+(?:error|exception): | error["']:\s*(?:["'][^"']|\{|true) | traceback\s\(
      | failed\sto | unable\sto | could\snot | (?:invalid|unknown)\s[a-z_\x20]+[:.'"]
      | (?:[a-z]+\s){0,3}(?:not\sfound|timed\sout)(?:[:.]|$)
      | (?:http\s)?[45]\d\d\s(?:bad|forbidden|unauth|internal|service|too\smany) )
"""
# These occur in any text by chance.
COMMON_ANSWER = r"^(?:\(?[a-z]\)?|yes|no|maybe|true|false)?$"
_SHORT_ANSWER, _SHORT_RESULT = 2, 100  # a number of two digits counts only in a result as short as a calculator's
_SHORTEST_QUESTION = 4  # words
_NEAR = 300  # characters from a question to its answer
_ECHO = re.compile(r"(?:results? for|query|searched for|searching for|search) $")
_PLAIN_WORDS = rf"((?:[a-z0-9]+ ){{3,6}}[a-z0-9]+|[{CHINESE_JAPANESE}]{{6}})"  # "what is the capital of"
_PARTS = pl.Schema({"text": pl.String, "part": pl.Int64, "wanted": pl.String})
_LONGEST_WORKING = 120  # bytes of a call that holds only an answer


def tool_symptoms(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the five symptoms of agents, with `ends_in_call` and `worked_elsewhere` for those that read the reply."""
    messages = flat_messages(rows["messages"])
    replies = messages.filter(role="assistant")
    calls = replies.select(ROW, "tool_calls").explode("tool_calls").drop_nulls().unnest("tool_calls")
    work = calls.filter(~_NAME.is_in(ANSWER_TOOLS))
    results = messages.filter(pl.col("role") == "tool", ~_NAME.fill_null("").is_in(ANSWER_TOOLS))
    results = results.select(ROW, "content", failed=_CONTENT.str.head(80).str.contains(FAILED_RESULT))
    pages = results.filter(~pl.col("failed")).select(ROW, "content")
    pages = pages.with_columns(_lower_case(pages["content"]))
    arguments = (
        pl.col("arguments").str.replace_all('": ', '":', literal=True).str.replace_all(', "', ',"', literal=True)
    )

    def among(found: pl.DataFrame) -> pl.Series:
        return pl.repeat(False, rows.height, eager=True).scatter(found[ROW].unique(), True)

    is_last = pl.col(ROW).is_last_distinct()
    used = among(work) | among(results)
    wrote_earlier = among(replies.filter(~is_last, _CONTENT.str.len_bytes() > _LONGEST_WORKING))
    explained = among(calls.filter(pl.col("arguments").str.len_bytes() > _LONGEST_WORKING))
    return rows.with_columns(used=used).select(
        no_tool_use=_had_tools(rows) & among(replies) & ~used,
        repeated_call=among(work.filter(~pl.struct(ROW, "name", arguments).hash().is_first_distinct())),
        tool_error=among(results.filter("failed")),
        saw_answer=among(_with_reference(rows, pages)),
        leaked_answer=among(_with_question_and_answer(rows, pages)),
        ends_in_call=among(replies.filter(is_last, pl.col("tool_calls").list.len() > 0)),
        worked_elsewhere=used | wrote_earlier | explained,
    )


def _lower_case(texts: pl.Series) -> pl.Series:
    """Lower each distinct page once, since samples see the same ones."""
    pages = texts.to_frame("content").with_columns(page=_CONTENT.hash())
    distinct = pages.unique("page").with_columns(_CONTENT.str.to_lowercase())
    return pages.select("page").join(distinct, on="page", how="left", maintain_order="left")["content"]


def _had_tools(rows: pl.DataFrame) -> pl.Expr:
    """A log does not say which tools were on offer, but the other episodes of its run or its task show it."""
    envs = filter(None, map(find_environment, rows["env"].drop_nulls().unique()))
    with_tools = [env.name for env in envs if env.search or env.tools]
    # Answers loaded from a file have no count of turns, and their messages are no record of an episode.
    played = pl.col("turns").is_not_null()
    offered = played & pl.col("env").is_in(with_tools)
    on_this_task = played & pl.col("task_id").is_not_null() & pl.col("used").any().over("task_id")
    finished = ~pl.col("stop").is_in(["error", "skipped"]).fill_null(False)
    return finished & (offered | on_this_task | pl.col("used").any().over("run", "env"))


def _with_reference(rows: pl.DataFrame, pages: pl.DataFrame) -> pl.DataFrame:
    """Keep the results in which the reference or an alias occurs as whole words. Parts may be in several results."""
    if pages.is_empty():
        return pages
    accepted = pl.concat_list("reference", pl.col("aliases").fill_null([]))
    texts = rows.select(text=accepted).with_row_index(ROW).explode("text").drop_nulls()
    parts = [(text, part, name) for text in texts["text"].unique() for part, name in _names(text)]
    wanted = texts.join(pl.DataFrame(parts, _PARTS, orient="row"), on="text")
    wanted = wanted.with_columns(needed=pl.n_unique("part").over(ROW, "text"))
    wanted = wanted.with_columns(_WANTED.str.to_lowercase().str.strip_chars(" .\n"))
    wanted = wanted.filter(~_WANTED.str.contains(COMMON_ANSWER))
    is_distinctive = (_WANTED.str.len_bytes() > _SHORT_ANSWER) | (_CONTENT.str.len_bytes() <= _SHORT_RESULT)
    hits = pages.join(wanted, on=ROW).filter(is_distinctive, _CONTENT.str.contains(_WANTED, literal=True))
    # Each occurrence lies between two neighbouring pieces.
    pieces = hits.select(ROW, "text", "part", "needed", piece=_CONTENT.str.split(_WANTED))
    pieces = pieces.with_row_index("hit").explode("piece")
    before, after = pl.col("piece").str.tail(2), pl.col("piece").str.head(2).shift(-1)
    inside_word = before.str.contains(r"(?:[\p{Latin}\d]|\d\.)$") | after.str.contains(r"^(?:[\p{Latin}\d]|\.[1-9])")
    found = pieces.filter(pl.col("hit") == pl.col("hit").shift(-1), ~inside_word)
    return found.filter(pl.n_unique("part").over(ROW, "text") == pl.col("needed"))


def _names(reference: str) -> list[tuple[int, str]]:
    """List the names of a reference's parts, each with its part's number. A plain reference is its only part."""
    parts = parts_of(reference)
    return [(part, name) for part, names in enumerate(parts.names if parts else [[reference]]) for name in names]


def _with_question_and_answer(rows: pl.DataFrame, pages: pl.DataFrame) -> pl.DataFrame:
    """Keep the results that hold the question word for word, and then its answer."""
    if pages.is_empty():
        return pages
    tasks = rows.select("question", "reference", "options").with_row_index(ROW).join(pages, on=ROW, how="semi")
    # Punctuation is often retyped, so the first look is for a few plain words.
    words = pl.col("question").str.to_lowercase().str.extract(_PLAIN_WORDS)
    tasks = tasks.drop_nulls(["question", "reference"]).with_columns(wanted=words.fill_null(""))
    hits = pages.join(tasks.select(ROW, "wanted"), on=ROW).filter(_CONTENT.str.contains(_WANTED, literal=True))
    hits = hits.join(tasks.drop("wanted"), on=ROW)
    last_words = pl.col("question").str.to_lowercase().str.extract(r"((?:[a-z0-9]+ ){0,3}[a-z0-9]+)\W*$").fill_null("")
    hits = hits.filter(_CONTENT.str.contains(last_words, literal=True))
    hits = hits.with_columns(case=pl.struct("content", "question", "reference").hash())
    cases = hits.unique("case").select("case", "content", "question", "reference", "options")
    leaks = [case for case, *texts in cases.iter_rows() if _leaks(*texts)]
    return hits.filter(pl.col("case").is_in(pl.Series(leaks, dtype=pl.UInt64).implode()))


def _leaks(result: str, question: str, reference: str, options: list[str] | None) -> bool:
    asked, answer = _words(question), _words(reference)
    if not answer or (asked.isascii() and len(asked.split()) < _SHORTEST_QUESTION):
        return False
    # A result in JSON escapes its line breaks.
    pieces = _words(result.replace("\\n", " ")).split(asked)
    reach = _NEAR + len(answer) + sum(len(option or "") for option in options or ())
    names = [(part, _words(name)) for part, name in _names(reference)]
    needs_cue = bool(options) or len(answer) <= _SHORT_ANSWER or re.match(COMMON_ANSWER, answer)
    for before, after in itertools.pairwise(pieces):
        near = f" {after[:reach]} "
        if _ECHO.search(before[-20:]):  # the tool only repeats what it was asked
            continue
        if re.search(rf" (?:answer|solution|correct)(?: is)? {re.escape(answer)} ", near):
            return True
        if not needs_cue and {part for part, name in names if f" {name} " in near} == set(dict(names)):
            return True
    return False


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", fold(text)))
