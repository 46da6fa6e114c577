"""Replies that were made elsewhere, under a prompt that numbered the options where qakit's letters them."""

import polars as pl

from qakit.options import LETTERS

_NUMBER = r"^\D*(\d\d?)\D*$"  # the only one in an answer, as in "Option 2."
_CIRCLED = {str(number): mark for number, mark in enumerate("①②③④⑤⑥⑦⑧⑨⑩", 1)}


def with_option_numbers(runs: pl.DataFrame) -> pl.DataFrame:
    """Accept the right option's number, in each run whose answers mostly are such numbers.

    The answers show whether they count from 0 or from 1, or else the task file's own key does.
    """
    if runs.schema.get("options") != pl.List(pl.String):
        return runs
    count = pl.col("options").list.len()
    number = pl.coalesce("final_answer", "answer").str.normalize("NFKC").str.extract(_NUMBER).cast(pl.Int64)
    texts = pl.col("options").list.eval(pl.element().str.extract(_NUMBER).cast(pl.Int64))
    is_text = texts.list.contains(number, nulls_equal=False).fill_null(False)  # such a number shows nothing
    telling = pl.when(pl.col("answer").is_not_null(), count > 0, ~is_text)
    is_numbered = telling.then((number <= count).fill_null(False)).mean().over("run") > 0.5

    index = pl.col("reference").replace_strict(list(LETTERS), range(len(LETTERS)), default=None, return_dtype=pl.Int64)
    has_key = runs.schema.get("source_reference") == pl.String
    key = (pl.col("source_reference") if has_key else pl.repeat(None, pl.len())).cast(pl.Int64, strict=False)
    offset = pl.when(~texts.list.contains(key)).then(key - index)
    files_base = pl.when(offset.min() == offset.max(), offset.min().is_in([0, 1])).then(offset.min())
    lead = telling.then((number == count).cast(pl.Int64) - (number == 0).cast(pl.Int64)).sum().over("run")
    base = pl.when(lead > 0).then(1).when(lead < 0).then(0).otherwise(files_base)

    right = pl.when(is_numbered, count > 0).then(index + base).cast(pl.String)
    # Where options are such numbers themselves, the graders would take 2 for the option whose text is 2.
    clashes = right.is_not_null() & (texts.list.min() <= count)
    circled = pl.when(pl.col("answer").str.contains("[①-⑩]").any().over("run")).then(right.replace(_CIRCLED))
    aliases = pl.concat_list("aliases", right, circled).list.drop_nulls()
    return runs.with_columns(
        reference=pl.when(clashes).then(right).otherwise("reference"),
        options=pl.when(clashes).then(None).otherwise("options"),
        aliases=pl.when(right.is_null() | clashes).then("aliases").otherwise(aliases),
    )
