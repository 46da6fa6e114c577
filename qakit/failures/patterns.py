"""The phrases that go with a lower or a higher value."""

import polars as pl

from qakit.errors import QakitError, check_count
from qakit.schema import require, require_frame
from qakit.scores.intervals import By, Value, key_columns, read_value, value_name
from qakit.scores.undecided import MOST_UNDECIDED, how_to_decide, undecided

_COLUMNS = {
    "phrase": pl.String,
    "n": pl.Int64,
    "tasks": pl.Int64,
    "effect": pl.Float64,
    "low": pl.Float64,
    "high": pl.Float64,
    "p_value": pl.Float64,
    "mean_with": pl.Float64,
    "mean_without": pl.Float64,
    "text": pl.String,
    "value": pl.String,
    "regex": pl.String,
}


def patterns(
    frame: pl.DataFrame,
    text: str = "response",
    *,
    value: Value = "correct",
    within: By = "domain",
    top: int = 20,
) -> pl.DataFrame:
    """Find the phrases in a `text` column that go with a lower or higher `value`, with no model.

    Reads the columns named by `text`, `value` and `within`. Rows are compared with others of the same run, step,
    `within` group and length; those with a null text or value are left out. Returns a row for each finding, strongest
    first: `phrase`, the `n` rows and the `tasks` that hold it, its `effect` on the value with a 95% interval (`low`,
    `high`), a `p_value` corrected for the whole search, the `mean_with` it and the `mean_without` it in rows of the
    same groups, the names of the `text` and `value`, and a `regex` that selects its rows.

    >>> found = qa.patterns(graded, "question")
    >>> graded.filter(pl.col("question").str.contains(found["regex"][0]))
    """
    from qakit.failures.phrase_effects import find_effects
    from qakit.failures.phrases import count_phrases

    require_frame(frame, "patterns")
    check_count("top=", top)
    values = read_value(frame, value, "patterns")
    texts = read_texts(frame, text, "patterns", f' To explain {text}, pass value="{text}".')
    rows = pl.DataFrame({"text": texts, "value": values})
    _require_decided(frame.filter(rows["text"].is_not_null()), values.filter(rows["text"].is_not_null()))
    rows = rows.hstack(_groups(frame, values, within))
    rows = rows.filter(pl.col("text").is_not_null(), pl.col("value").is_not_null())
    rows = rows.with_columns(pl.col("stratum", "task", "unit").rank("dense").cast(pl.Int64) - 1)
    if rows["value"].n_unique() < 2:
        return pl.DataFrame(schema=_COLUMNS)

    phrases = count_phrases(rows["text"])
    numbers, strata, tasks, units = (rows[name].to_numpy() for name in ("value", "stratum", "task", "unit"))
    table = []
    for phrase, found in find_effects(phrases, numbers, strata, tasks, units, top).items():
        holding = rows.drop("text")[phrases.rows(phrase)]
        table.append(
            {
                "phrase": phrases.words(phrase),
                "n": holding.height,
                "tasks": holding["task"].n_unique(),
                "effect": found.effect,
                "low": found.low,
                "high": found.high,
                "p_value": found.p_value,
                "mean_with": found.mean_with,
                "mean_without": found.mean_without,
                "text": text,
                "value": value_name(value),
                "regex": phrases.regex(phrase),
            }
        )
    return pl.DataFrame(table, schema=_COLUMNS)


def read_texts(frame: pl.DataFrame, text: str, caller: str, advice: str = "") -> pl.Series:
    """Read a `text` argument. `advice` ends the error for a column of another type."""
    if not isinstance(text, str):
        raise QakitError(f'{caller} takes the name of one column as text=, such as "question", not {text!r}.')
    require(frame, [text], caller)
    if frame.schema[text] not in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        raise QakitError(
            f"{caller} reads text, and {text} holds {frame.schema[text]}. "
            f'Name a text column, such as "question".{advice}'
        )
    return frame[text].cast(pl.String)


def _require_decided(frame: pl.DataFrame, values: pl.Series) -> None:
    """Refuse to explain the decided rows alone, since which rows were decided goes with their wording."""
    lacking = frame.filter(undecided(frame) & values.is_null())
    if lacking.height > MOST_UNDECIDED * frame.height:
        raise QakitError(
            f"patterns cannot tell what goes with the score while {lacking.height:,} of {frame.height:,} rows are "
            f"undecided. {how_to_decide(lacking)}"
        )


def _groups(frame: pl.DataFrame, values: pl.Series, within: By) -> pl.DataFrame:
    """Return each row's `stratum`, in which it is compared, its `task`, and its independent `unit`, as hashes."""
    is_default = isinstance(within, str) and within == "domain"
    # A weak model's style, or an early checkpoint's, would otherwise look like a cause of failure.
    usual = [name for name in ("run", "step", *["domain"] * is_default) if name in frame.columns]
    known = frame.select(*usual, values).drop_nulls(values.name)

    def settle_value(keys: list[str]) -> bool:
        return bool(keys) and known.n_unique([*keys, values.name]) == known.n_unique(keys)

    if settle_value(usual):  # the value asks how these groups differ, as pl.col("run") == "b" does
        usual = [name for name in usual if not settle_value([name])]
        usual = [] if settle_value(usual) else usual
    named = key_columns(frame, None if is_default else within, "patterns", argument="within")
    keys = list(dict.fromkeys([*usual, *named]))
    row = pl.int_range(pl.len())

    def first_known(*sources: str) -> pl.Expr:
        known = [name + pl.col(name).cast(pl.String) for name in sources if name in frame.columns]
        return pl.coalesce(*known, row.cast(pl.String)).hash()

    return frame.select(
        stratum=pl.struct(keys).hash() if keys else row * 0,
        task=first_known("task_id"),
        unit=first_known("cluster", "task_id"),
    )
