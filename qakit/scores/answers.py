"""Normalised answers, for whatever counts them: votes, suspect references, the commonest answer."""

import functools

import polars as pl

# The second option of a question that lists its own: "B. ", "(b) " or "B、"
_LISTS_OPTIONS = r"(?:^|\s)[(（]?[bB][).:）．、：]"


def canonical_answers(frame: pl.DataFrame) -> pl.Series:
    """Return each row's final answer, normalised so that equal answers match, or null where there is none.

    Reads `answer`, and `question` and `options` if they are there. A choice is its letters ("B", "A, C") whether the
    letter or the text was given, 1/2 is "0.5", and words lose their case. Each distinct answer is read once.
    """
    # The graders' patterns would slow every import.
    from qakit.graders.canonical import canonical_choice, canonical_value
    from qakit.graders.choices import options_of

    question = pl.col("question") if "question" in frame.columns else pl.lit(None)
    options = pl.col("options") if isinstance(frame.schema.get("options"), pl.List) else pl.lit(None)
    rows = frame.select(
        final=final_texts(frame["answer"]), question=question.cast(pl.String), options=options.cast(pl.List(pl.String))
    )
    has_options = (pl.col("options").list.len() > 0) | pl.col("question").str.contains(_LISTS_OPTIONS)
    rows = rows.with_columns(task=pl.when(has_options).then(pl.struct("question", "options").hash()))
    # Sorted by task, since the options of the last few tasks are cached.
    cases = rows.drop_nulls("final").unique(["task", "final"]).sort("task")
    value_of = functools.cache(canonical_value)
    answers = []
    for final, asked, listed, task in cases.iter_rows():
        choice = None if task is None else canonical_choice(final, options_of(asked or "", listed))
        answers.append(choice or value_of(final) or None)
    cases = cases.select("task", "final", answer=pl.Series(answers, dtype=pl.String))
    return rows.join(cases, on=["task", "final"], how="left", nulls_equal=True, maintain_order="left")["answer"]


def final_texts(answers: pl.Series) -> pl.Series:
    """Cut each answer that is a whole reply down to its final answer."""
    from qakit.graders.conclusions import final_text

    answers = answers.cast(pl.String)
    finals = {text: final_text(text) for text in answers.drop_nulls().unique()}
    return answers.replace_strict(finals, default=None, return_dtype=pl.String)
