"""`trends`: its arguments, the groups that are searched apart, and its table."""

import polars as pl

from qakit.errors import QakitError, warn
from qakit.schema import require, require_frame
from qakit.scores.intervals import By, key_columns
from qakit.scores.undecided import how_to_decide

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"


def trends(scored: pl.DataFrame, over: str = "step", by: By = None) -> pl.DataFrame:
    """Find what changed over the steps of a training run, and where each change began, with no model.

    Reads `over` and whichever it finds of the rewards, their components, `correct`, `response` and the answers, so the
    rows may be ungraded. Each run, and each group of `by`, is searched apart. Returns a row for each measure, strongest
    change first: `measure` (for a phrase, its words), `kind`, the levels `before` and `after`, the `onset` (null with
    no real change) and its range (`onset_low`, `onset_high`), a `p_value` corrected for the whole search, a `regex`
    that selects a phrase's replies, and the `curve` that `plots.trends` draws. A score changes only if it does whatever
    its `undecided` rows hold, and has no level where they are over a tenth of the rows.

    >>> qa.trends(qa.load_example("reasoning_gym")).filter(pl.col("onset").is_not_null())
    """
    from qakit.training.trend.search import search

    require_frame(scored, "trends")
    rows = _rows_with_steps(scored, over)
    columns = _columns(rows.schema[over])
    keys = key_columns(rows, by, "trends", taken=columns)
    if over in keys:
        raise QakitError(f'trends already follows {over}. Pass another column as by=, such as "domain".')
    if "run" in rows.columns and over != "run" and not _runs_are_checkpoints(rows, over):
        keys = list(dict.fromkeys(["run", *keys]))

    steps = _in_order(rows[over].unique(maintain_order=True))
    groups = rows.partition_by(keys, as_dict=True) if keys else {(): rows}
    table = []
    for values, group in groups.items():
        if group.height:
            found = search(group, steps.filter(steps.is_in(group[over].unique().implode())), len(groups))
            table += [dict(zip(keys, values, strict=True)) | finding for finding in found]
    schema = {**{key: rows.schema[key] for key in keys}, **columns}
    # The running maximum interleaves the groups by strength, and keeps each group's own order.
    order = pl.col("p_value").cum_max().over(keys or pl.lit(0))
    result = pl.DataFrame(table, schema=schema).sort(order, nulls_last=True, maintain_order=True)
    if result.filter(pl.col("undecided") > 0, pl.col("before").is_null() | pl.col("after").is_null()).height:
        warn(f"Too many rows are undecided for trends to give a score; `curve` has its range. {how_to_decide(rows)}")
    return result


def _in_order(steps: pl.Series) -> pl.Series:
    """Sort numbers, dates, and names that differ only in a number. Other names stay in the order they came in."""
    if steps.dtype not in (pl.String, pl.Categorical):
        return steps.sort()
    names = steps.cast(pl.String)
    if names.str.replace_all(_NUMBER, "0").n_unique() > 1:
        return steps
    # Files come in the order of their names, in which "step-1000" stands before "step-200".
    return steps.gather(names.str.extract_all(_NUMBER).cast(pl.List(pl.Float64)).arg_sort())


def _columns(step: pl.DataType) -> dict[str, pl.DataType]:
    text, number = pl.String(), pl.Float64()
    return {
        "measure": text,
        "kind": text,
        "before": number,
        "after": number,
        "onset": step,
        "p_value": number,
        "onset_low": step,
        "onset_high": step,
        "undecided": pl.Int64(),
        "over": text,
        "regex": text,
        "curve": pl.List(pl.Struct({"at": step, "mean": number, "low": number, "high": number})),
    }


def _rows_with_steps(scored: pl.DataFrame, over: str) -> pl.DataFrame:
    if not isinstance(over, str):
        raise QakitError(f'trends takes the name of one column as over=, such as "step", not {over!r}.')
    if over == "step" and over not in scored.columns:
        raise QakitError(
            "trends needs the column step. Open a trainer's folder with load_runs, or name the column that orders "
            'your checkpoints, such as over="run".'
        )
    require(scored, [over], "trends")
    if scored.schema[over].is_nested():
        raise QakitError(f"trends needs numbers, dates or names in {over}, not {scored.schema[over]}.")
    known = scored[over].is_finite().fill_null(False) if scored.schema[over].is_float() else scored[over].is_not_null()
    if known.all():
        return scored
    if not known.any():
        raise QakitError(f"trends found no value in {over}. Pass the column that orders your checkpoints as over=.")
    warn(f"trends left out {(~known).sum():,} rows that have no {over}.")
    return scored.filter(known)


def _runs_are_checkpoints(rows: pl.DataFrame, over: str) -> bool:
    """Return whether each checkpoint was evaluated as a run of its own."""
    return 1 < rows["run"].n_unique() == rows[over].n_unique() == rows.select("run", over).n_unique()
