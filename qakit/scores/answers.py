"""Answers in one spelling, for whatever counts them: votes, suspect references, the commonest answer."""

import polars as pl

# The second option of a question that lists its own: "B. ", "(b) " or "B、"
_LISTS_OPTIONS = r"(?:^|\s)[(（]?[bB][).:）．、：]"


def canonical_answers(frame: pl.DataFrame, column: str = "answer") -> pl.Series:
    """Give each row's final answer in a spelling that equal answers share, or null where there is none.

    Reads `column`, and `question` and `options` if they are there. A choice is its letters ("B", "A, C") whether the
    letter or the text was given, 1/2 is "0.5", and words lose their case. Each distinct answer is read once.
    """
    # The graders' patterns would slow every import.
    from qakit.graders.canonical import canonical_choice, canonical_value
    from qakit.graders.choices import options_of
    from qakit.graders.conclusions import final_text

    written = frame[column].cast(pl.String)
    finals = written.replace_strict({text: final_text(text) for text in written.drop_nulls().unique()}, default=None)
    rows = frame.select(_question(frame), _options(frame)).with_columns(final=finals.cast(pl.String))
    rows = rows.with_row_index().drop_nulls("final")
    has_options = (pl.col("options").list.len() > 0) | pl.col("question").str.contains(_LISTS_OPTIONS)
    task = pl.when(has_options).then(pl.struct("question", "options").hash())
    rows = rows.with_columns(task=task)

    cases = rows.drop("index").unique(["task", "final"]).sort("task")
    values: dict[str, str] = {}
    spellings = []
    for question, options, final, key in cases.iter_rows():
        choice = None if key is None else canonical_choice(final, options_of(question or "", options))
        if choice is None and final not in values:
            values[final] = canonical_value(final)
        spellings.append(choice or values[final] or None)
    spelt = cases.select("task", "final", spelling=pl.Series(spellings, dtype=pl.String))
    joined = rows.select("task", "final").join(
        spelt, on=["task", "final"], how="left", nulls_equal=True, maintain_order="left"
    )
    nothing = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
    return nothing.scatter(rows["index"], joined["spelling"]).alias(column)


def _question(frame: pl.DataFrame) -> pl.Expr:
    question = pl.col("question") if "question" in frame.columns else pl.repeat(None, frame.height)
    return question.cast(pl.String).alias("question")


def _options(frame: pl.DataFrame) -> pl.Expr:
    is_list = isinstance(frame.schema.get("options"), pl.List)
    options = pl.col("options") if is_list else pl.lit(None)
    return options.cast(pl.List(pl.String)).alias("options")
