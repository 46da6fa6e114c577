"""What all the runs together say about each task, and about its reference."""

import polars as pl

from qakit.replies import with_current_finals
from qakit.replies.declining import declining
from qakit.scores.answers import canonical_answers, final_texts
from qakit.scores.summary import comparable, require_graded, score_columns
from qakit.scores.undecided import UNDECIDED, mostly_decided, undecided

_CORRECT = pl.col("correct")
_LONG, _ESSAY = 40, 300  # bytes
_BARE_LETTER = r"^\s*\(?([A-Z])\)?\.?\s*$"  # "B", "(B)" or "B."
_LETTERS = r"^[A-Z](, [A-Z])*$"  # a choice as `canonical_answers` writes it: "B" or "A, C"


def summarize_tasks(graded: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each task over all runs, with the references that are likeliest to be wrong first.

    Reads the columns added by `grade`. Returns `task_id`, `domain`, `question`, `reference`, `runs`, `n` (rows),
    `ungraded`, `undecided` (as in `summarize`), `solve_rate`, `signal` (solved `always`, `sometimes` or `never`),
    `suspicion` and `proposed_reference`. `suspicion` is the weight of the two or more runs that agree on one other
    answer, minus that of the runs that were or may be right; an accurate run weighs more. Where it is above 0, that
    answer is the `proposed_reference`.

    >>> qa.summarize_tasks(graded).head(20)
    """
    require_graded(graded, "summarize_tasks", "question", "reference", "answer")
    rows = _rows(graded, "run", "domain", "question", "reference")
    tasks = rows.group_by("task_id", maintain_order=True).agg(
        pl.col("domain", "question", "reference").first(),
        runs=pl.col("run").n_unique(),
        n=pl.len(),
        ungraded=_CORRECT.null_count(),
        undecided=pl.sum(UNDECIDED),
        solve_rate=_CORRECT.mean(),
    )
    rate, is_whole = pl.col("solve_rate"), pl.col("undecided") == 0
    kinds = {
        "sometimes": rate.is_between(0, 1, "none"),
        "always": is_whole & (rate == 1),
        "never": is_whole & (rate == 0),
    }
    tasks = tasks.with_columns(
        pl.when(mostly_decided(pl.col("undecided") / pl.col("n"))).then(rate),
        signal=pl.coalesce(pl.when(test).then(pl.lit(kind)) for kind, test in kinds.items()),
    )
    votes = reference_votes(graded).select("task_id", "suspicion", "proposed_reference")
    tasks = tasks.join(votes, on="task_id", how="left", maintain_order="left").cast({pl.UInt32: pl.Int64})
    tasks = tasks.with_columns(final_texts(tasks["proposed_reference"]))
    return tasks.sort("suspicion", descending=True, nulls_last=True, maintain_order=True)


def _rows(graded: pl.DataFrame, *columns: str) -> pl.DataFrame:
    return score_columns(graded.with_columns(undecided(graded).alias(UNDECIDED)), [UNDECIDED], columns)


def reference_votes(graded: pl.DataFrame) -> pl.DataFrame:
    """Let the runs vote on each graded task's reference.

    Returns `task_id`, `suspicion`, `proposed_reference`, `voters` (the runs that had no outage) and `agreement` (the
    share of them that give the leading other answer).
    """
    rows = _rows(graded, "run", "env", "reference", "verdict", "stop").with_columns(answer=_short_answers(graded))
    rows = rows.with_columns(vote=_wrong_answers(rows, graded))
    # The reference's own words, marked wrong, speak against the grader and not against the reference.
    differs = comparable("vote").ne_missing(comparable("reference"))
    declines = declining(pl.when(~_CORRECT).then("answer")) & ~pl.col("vote").str.contains(_LETTERS)
    declines |= pl.col("verdict").eq_missing("unsure") | pl.col("stop").eq_missing("refused")
    votes = _weighted_votes(rows.with_columns(vote=pl.when(differs & ~declines).then("vote")))
    support = pl.col("weight").filter(_CORRECT.fill_null(True)).sum()
    tasks = votes.group_by("task_id").agg(support=support, voters=pl.n_unique("run"))
    # Rounded, so that equal votes tie in whatever order they were added up.
    suspicion = (pl.col("against").fill_null(0) - pl.col("support")).round(9)
    return tasks.join(_rivals(votes), on="task_id", how="left").select(
        "task_id",
        "voters",
        suspicion=suspicion,
        proposed_reference=pl.when(suspicion > 0).then("rival"),
        agreement=(pl.col("share") / pl.col("voters")).round(9),
    )


def _wrong_answers(rows: pl.DataFrame, graded: pl.DataFrame) -> pl.Series:
    """Normalise the wrong answers. Reading them is most of the work, so a bare letter is taken as it is."""
    wrong = pl.when(~_CORRECT).then("answer")
    letter = pl.when(pl.col("reference").str.contains(_LETTERS)).then(wrong.str.extract(_BARE_LETTER))
    answers = rows.select(letter=letter, answer=pl.when(letter.is_null()).then(wrong))
    read = canonical_answers(answers.hstack(graded.select(pl.col("^(question|options)$"))))
    return answers["letter"].fill_null(read)


def _short_answers(graded: pl.DataFrame) -> pl.Series:
    """Return `final_answer` in place of a whole reply, which spares reading the reply again."""
    answer = pl.col("answer").cast(pl.String)
    if graded.schema.get("final_answer") == pl.String:
        graded = with_current_finals(graded)
        is_reply = (answer.str.len_bytes() > _LONG) & pl.col("final_answer").is_not_null()
        answer = pl.when(is_reply).then("final_answer").otherwise(answer)
        concludes_nothing = pl.col("final_answer").is_null() & (answer.str.len_bytes() > _ESSAY)
        answer = pl.when(~concludes_nothing).then(answer)
    return graded.select(answer).to_series()


def _weighted_votes(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the graded and undecided rows, each with the `weight` of its answer as evidence.

    A run has one vote, split among its samples. It is taken to know the answer with a probability equal to its
    accuracy, and otherwise to guess, picking any one distractor as often as two wrong answers coincide. The likelihood
    ratio of its answer is then 1 + odds / coincidence, and the weight is the logarithm (after Dawid and Skene, 1979).
    """
    votes = rows.filter(_CORRECT.is_not_null() | pl.col(UNDECIDED)).with_columns(
        share=1 / pl.len().over("run", "task_id")
    )
    share = pl.col("share")
    # One right and one wrong answer are added, which keeps the odds finite.
    odds = ((share * _CORRECT).sum() + 1) / ((share * ~_CORRECT).sum() + 1)
    same = pl.len().over("task_id", "vote") - 1
    others = pl.col("vote").count().over("task_id").cast(pl.Int64) - 1
    is_rival = pl.col("vote").is_not_null()
    votes = votes.with_columns(same=pl.when(is_rival).then(same), others=pl.when(is_rival).then(others))
    coincidence = (pl.col("same").sum() + 1) / (pl.col("others").sum() + 2)
    return votes.with_columns(weight=share * (odds.over("run", "env") / coincidence.over("env")).log1p())


def _rivals(votes: pl.DataFrame) -> pl.DataFrame:
    """Return each task's leading other answer that runs share (`rival`), in its shortest words, and its weight."""
    wrong = votes.drop_nulls("vote").filter(pl.col("run").n_unique().over("task_id", "vote") > 1)
    wrong = wrong.sort(pl.col("answer").str.len_chars(), "answer")
    answers = wrong.group_by("task_id", "vote").agg(pl.first("answer"), pl.sum("share"), against=pl.sum("weight"))
    best = answers.sort(pl.col("against").round(9), "vote", descending=[True, False]).unique("task_id", keep="first")
    rival = pl.when(pl.col("vote").str.contains(_LETTERS)).then("vote").otherwise("answer")
    return best.select("task_id", "against", "share", rival=rival)
