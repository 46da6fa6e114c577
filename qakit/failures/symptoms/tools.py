"""Symptoms in an agent's calls and their results, whatever the tools are called."""

import itertools
import re

import polars as pl

from qakit.agent.steps import IS_WORK, among, own_messages
from qakit.envs import find_environment
from qakit.failures.tool_steps import COMMON_ANSWER, SHORT_ANSWER, lower_case, part_names, read_steps
from qakit.messages import ROW
from qakit.text import CHINESE_JAPANESE, fold

_RESULT, _WANTED = pl.col("result"), pl.col("wanted")
_SHORTEST_QUESTION = 4  # words
_NEAR = 300  # characters from a question to its answer
_ECHO = re.compile(r"(?:results? for|query|searched for|searching for|search) $")
_PLAIN_WORDS = rf"((?:[a-z0-9]+ ){{3,6}}[a-z0-9]+|[{CHINESE_JAPANESE}]{{6}})"  # "what is the capital of"
_LONGEST_WORKING = 120  # bytes of a call that holds only an answer


def tool_symptoms(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the five symptoms of agents, with `ends_in_call` and `worked_elsewhere` for those that read the reply.

    `looked` and `saw` are the steps of any agent's search. Both are null for an episode without tools, and `saw` is
    null too where a result may or may not have held the reference.
    """
    steps = read_steps(rows)
    work = steps.filter(IS_WORK)
    pages = lower_case(work.filter(~pl.col("failed")).select(ROW, "result"))
    replies = own_messages(rows).filter(role="assistant")
    is_last = pl.col(ROW).is_last_distinct()
    wrote_earlier = among(rows, replies.filter(~is_last, pl.col("content").str.len_bytes() > _LONGEST_WORKING))
    explained = among(rows, steps.filter(pl.col("arguments").str.len_bytes() > _LONGEST_WORKING))
    used = among(rows, work)
    unused = _had_tools(rows) & among(rows, replies) & ~used
    saw = among(rows, work.filter("holds_reference"))
    is_known = saw | ~among(rows, work.filter(pl.col("holds_reference").is_null()))
    return rows.with_columns(used=used).select(
        no_tool_use=unused,
        repeated_call=among(rows, work.filter("repeated")),
        tool_error=among(rows, work.filter("failed")),
        saw_answer=saw,
        leaked_answer=among(rows, _with_question_and_answer(rows, pages)),
        ends_in_call=among(rows, replies.filter(is_last, pl.col("tool_calls").list.len() > 0)),
        worked_elsewhere=used | wrote_earlier | explained,
        looked=pl.when(unused | used).then(used),
        saw=pl.when(unused | used, is_known).then(saw),
    )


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


def _with_question_and_answer(rows: pl.DataFrame, pages: pl.DataFrame) -> pl.DataFrame:
    """Keep the results that hold the question word for word, and then its answer."""
    if pages.is_empty():
        return pages
    tasks = rows.select("question", "reference", "options").with_row_index(ROW).join(pages, on=ROW, how="semi")
    # Punctuation is often retyped, so the first look is for a few plain words.
    words = pl.col("question").str.to_lowercase().str.extract(_PLAIN_WORDS)
    tasks = tasks.drop_nulls(["question", "reference"]).with_columns(wanted=words.fill_null(""))
    hits = pages.join(tasks.select(ROW, "wanted"), on=ROW).filter(_RESULT.str.contains(_WANTED, literal=True))
    hits = hits.join(tasks.drop("wanted"), on=ROW)
    last_words = pl.col("question").str.to_lowercase().str.extract(r"((?:[a-z0-9]+ ){0,3}[a-z0-9]+)\W*$").fill_null("")
    hits = hits.filter(_RESULT.str.contains(last_words, literal=True))
    hits = hits.with_columns(case=pl.struct("result", "question", "reference").hash())
    cases = hits.unique("case").select("case", "result", "question", "reference", "options")
    leaks = [case for case, *texts in cases.iter_rows() if _leaks(*texts)]
    return hits.filter(pl.col("case").is_in(pl.Series(leaks, dtype=pl.UInt64).implode()))


def _leaks(result: str, question: str, reference: str, options: list[str] | None) -> bool:
    asked, answer = _words(question), _words(reference)
    if not answer or (asked.isascii() and len(asked.split()) < _SHORTEST_QUESTION):
        return False
    # A result in JSON escapes its line breaks.
    pieces = _words(result.replace("\\n", " ")).split(asked)
    reach = _NEAR + len(answer) + sum(len(option or "") for option in options or ())
    names = [(part, _words(name)) for part, name in part_names(reference)]
    needs_cue = bool(options) or len(answer) <= SHORT_ANSWER or re.match(COMMON_ANSWER, answer)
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
