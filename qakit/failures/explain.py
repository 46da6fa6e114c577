"""Why one run is worse than another: the gap in accuracy, split by kind of failure."""

import json

import polars as pl

from qakit.errors import QakitError
from qakit.failures.modes import failure_modes
from qakit.schema import require
from qakit.scores.comparison import either_way, gaps, paired
from qakit.scores.intervals import GROUP, UNIT, VALUE, By, arrays, grouped, key_columns, with_figures
from qakit.scores.pairing import HIGH, IS_PAIRED, LOW, task_means, task_pairs, two_runs
from qakit.scores.undecided import UNDECIDED, warn_of_ranges

_UNREAD, _OPEN, _NONE, _OTHERS = "(unread)", "(undecided)", "(none)", "(others)"
_FIGURES = ("share_a", "share_b", "points", "low", "high", "p_value", "p_unadjusted")
_COLUMNS = ("kind", *_FIGURES, "examples", "n", "run_a", "run_b", "kind_name")
_MOST_KINDS, _MOST_NUMBERS, _EXAMPLES = 40, 12, 5
_ROW, _CELL = "_row", "_cell"  # a row's place in its frame; a kind within a GROUP
_KIND, _PART, _PLACE = pl.col("kind"), pl.col("part"), pl.int_range(pl.len()).alias(_ROW)


def explain(a: pl.DataFrame, b: pl.DataFrame, by: By = None, *, column: str = "failure_mode") -> pl.DataFrame:
    """Split the difference in accuracy between two runs into points by kind of failure, without a model call.

    Reads the columns added by `grade`, and pairs the runs as `compare` does. A task that a gets right and b wrong is
    charged to b's kind, and the reverse is credited to a's. Returns the `by` columns and a row for each `kind`, the
    costliest first: `share_a` and `share_b` (the share of tasks that each run fails in this way), `points` (they sum to
    `compare`'s `difference`), `low`, `high` (95%), `p_value` (corrected for the number of rows), `p_unadjusted`,
    `examples` (task ids), `n` (tasks), `run_a`, `run_b` and `kind_name` (the `column`).

    `column` holds the kinds: `failure_mode` or `symptoms`, which are found if they are missing, `cause`, or a tag. A
    `cause` is weighted to stand for the rows that `diagnose` did not read. Otherwise a wrong row without a kind is
    `(unread)`. The intervals and tests hold whatever the unread and `(undecided)` rows are.

    >>> qa.explain(before, after)
    >>> qa.explain(before, after, by="domain", column="cause")
    """
    from qakit.scores import formulas

    if not isinstance(column, str):
        raise QakitError(f"explain takes one column's name as column=, not {column!r}.")
    keys = key_columns(a, by, "explain", (*_COLUMNS, "difference"))
    key_columns(b, by, "explain")
    rows, keys = two_runs(a.with_columns(_PLACE), b.with_columns(_PLACE), keys, "correct", "explain", [_ROW])
    groups, pairs = grouped(task_pairs(task_means(rows, keys, "explain")[0], keys, "explain"), keys)
    totals = gaps(pairs, "correct", "explain")
    warn_of_ranges(totals.rename({"difference": "points"}), "points", [a, b])

    pairs = pairs.filter(IS_PAIRED).select("task_id", GROUP, UNIT, pl.col(f"^({VALUE}|{LOW}|{HIGH}|{UNDECIDED})_[ab]$"))
    wrong = _wrong_rows(rows, pairs).join(_kinds(a, b, column), on=["run", _ROW], maintain_order="left")
    parts = _by_kind(_weighted(wrong) if column == "cause" else wrong.with_columns(move=1.0))
    found = _with_undecided(_figures(parts, pairs), totals).join(totals.select(GROUP, "n", "difference"), on=GROUP)
    found = found.sort(_KIND.is_in([_UNREAD, _OPEN]), pl.col("points").round(12), "kind")
    result = groups.join(found, on=GROUP, maintain_order="left_right").with_columns(
        pl.col("n").cast(pl.Int64),
        points=pl.when(pl.col("difference").is_not_null()).then("points"),
        run_a=pl.lit(a["run"][0]),
        run_b=pl.lit(b["run"][0]),
        kind_name=pl.lit(column),
    )
    return with_figures(result, p_value=formulas.holm(*arrays(result, "p_unadjusted"))).select(*keys, *_COLUMNS)


def _kinds(a: pl.DataFrame, b: pl.DataFrame, column: str) -> pl.DataFrame:
    """Return each wrong row's `run`, _ROW, `example` (its task), `weight`, and `kind` as a list of texts or null."""
    sides = []
    for side, frame in (("a", a), ("b", b)):
        if column in ("failure_mode", "symptoms") and (column not in frame.columns or frame[column].has_nulls()):
            frame = failure_modes(frame)
        require(frame, [column], "explain")
        weight = pl.col("cause_weight") if column == "cause" and "cause_weight" in frame.columns else pl.lit(None)
        rows = frame.select(_PLACE, run=pl.lit(side), example="task_id", kind=column, weight=weight.cast(pl.Float64))
        sides.append(rows.filter(~frame["correct"].cast(pl.Boolean)))
    if column == "cause":
        _require_same_causes(a, b)
    try:
        return pl.concat(sides, how="vertical_relaxed").pipe(_as_texts).cast({"example": pl.String})
    except pl.exceptions.PolarsError:
        raise QakitError(
            f"explain needs texts, numbers, true and false, or lists of them in {column}, alike in both runs. "
            f"It got {sides[0].schema['kind']} and {sides[1].schema['kind']}."
        ) from None


def _as_texts(rows: pl.DataFrame) -> pl.DataFrame:
    kinds = rows["kind"]
    if kinds.dtype == pl.List:
        texts = kinds.cast(pl.List(pl.String)).list.drop_nulls().list.unique(maintain_order=True)
        return rows.with_columns(kind=pl.when(texts.list.len() == 0).then([_NONE]).otherwise(texts))
    if kinds.dtype.is_float():
        kinds = kinds.fill_nan(None)
    if kinds.dtype.is_numeric() and kinds.n_unique() > _MOST_NUMBERS:
        quarter = (_KIND.rank("min") - 1) * 4 // _KIND.count()
        least, most = (end.over(quarter).round_sig_figs(6) for end in (_KIND.min(), _KIND.max()))
        kinds = kinds.to_frame().select(pl.format("{} to {}", least, most)).to_series()
    text = pl.lit(kinds.cast(pl.String))
    return rows.with_columns(kind=pl.when(text.is_not_null()).then(pl.concat_list(text)))


def _require_same_causes(a: pl.DataFrame, b: pl.DataFrame) -> None:
    if not all("cause_list" in frame.columns and frame["cause_list"].count() for frame in (a, b)):
        return
    used = [set(frame["cause"].drop_nulls()) for frame in (a, b)]
    listed = [set().union(*map(json.loads, frame["cause_list"].drop_nulls().unique())) for frame in (a, b)]
    if used[0] - used[1] - listed[1] or used[1] - used[0] - listed[0]:
        raise QakitError(
            "explain got runs that were diagnosed with different lists of causes, so one cause may have two names. "
            "Give b the causes of a: b = qa.diagnose(b, causes=a)."
        )


def _wrong_rows(rows: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the wrong rows of paired tasks, each with its `part` of its task's graded samples.

    Its `stake` is that part times the other run's score: the share of pairs of samples in which it loses.
    """
    part = 1 / pl.col(VALUE).count().over("run", "task_id")
    wrong = rows.select("run", "task_id", _ROW, part=part).filter(rows[VALUE] == 0)
    other = pl.when(run="a").then(f"{VALUE}_b").otherwise(f"{VALUE}_a").fill_null(0)
    wrong = wrong.join(pairs, on="task_id", maintain_order="left")
    return wrong.select("run", "task_id", _ROW, GROUP, "part", stake=_PART * other)


def _weighted(wrong: pl.DataFrame) -> pl.DataFrame:
    """Let the rows that were read stand for all of their run and GROUP, if any that bears on the gap was read.

    Weights are scaled to the known totals, so that points still sum to the gap. `move` is a typical weighted stake.
    """
    side, stake = ("run", GROUP), pl.col("stake")
    weight = pl.when(_KIND.is_not_null()).then("weight").fill_null(0)
    is_sampled = ((weight * stake).sum() > 0).over(side)
    scaled = [
        pl.when(is_sampled).then(size * weight * (size.sum() / (size * weight).sum()).over(side)).otherwise(size)
        for size in (_PART, stake)
    ]
    move = ((stake**2).sum() / stake.sum()).over(side).fill_nan(1.0).clip(lower_bound=1)
    return wrong.with_columns(scaled).filter(_PART > 0).with_columns(move=move.max().over(GROUP))


def _by_kind(wrong: pl.DataFrame) -> pl.DataFrame:
    """Return each run's part and stake by task and kind, and their `change`. A row's kinds share it equally."""
    count = _KIND.list.len().fill_null(1)
    parts = wrong.with_columns(pl.col("part", "stake") / count).explode("kind").with_columns(_KIND.fill_null(_UNREAD))
    common = parts.group_by("kind").len().sort(_KIND != _UNREAD, -pl.col("len").cast(pl.Int64), "kind")["kind"]
    in_a = pl.col("run") == "a"
    return (
        parts.with_columns(
            kind=pl.when(_KIND.is_in(common.head(_MOST_KINDS).implode())).then("kind").otherwise(pl.lit(_OTHERS)),
            part_a=_PART * in_a,
            part_b=_PART * ~in_a,
            stake_a=pl.col("stake") * in_a,
            stake_b=pl.col("stake") * ~in_a,
        )
        .group_by(GROUP, "kind", "task_id", maintain_order=True)
        .agg(pl.first("example", "move"), pl.sum("part_a", "part_b", "stake_a", "stake_b"))
        .with_columns(change=(pl.col("stake_a") - pl.col("stake_b")).round(12))
    )


def _figures(parts: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each GROUP and kind, with its shares, points, interval, uncorrected test and examples."""
    change = pl.col("change")
    leaning = change * change.sum().sign().replace(0, -1)
    examples = pl.col("example").filter(leaning > 0).sort_by(-leaning.filter(leaning > 0), maintain_order=True)
    cells = parts.group_by(GROUP, "kind").agg(
        pl.sum("part_a", "part_b", "change"), pl.first("move"), examples=examples.head(_EXAMPLES)
    )
    cells = cells.with_row_index(_CELL).join(pairs.group_by(GROUP).len(), on=GROUP)
    tests = _tests(cells.filter(_KIND != _UNREAD), parts, pairs)
    return cells.join(tests, on=_CELL, how="left").select(
        GROUP,
        "kind",
        "examples",
        (pl.col("low", "high") * pl.col("move")).clip(-1, 1),
        share_a=pl.col("part_a") / pl.col("len"),
        share_b=pl.col("part_b") / pl.col("len"),
        points=change / pl.col("len"),
        p_unadjusted="p_value",
    )


def _tests(cells: pl.DataFrame, parts: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return each _CELL's interval, in units of its `move`, and test, whatever the unread and undecided rows are."""
    unread = parts.filter(kind=_UNREAD).select("task_id", unread_a="stake_a", unread_b="stake_b")
    open_a, open_b = (pl.col(f"{HIGH}_{side}") - pl.col(f"{LOW}_{side}") for side in "ab")
    settled = (1 - open_a) * (1 - open_b)  # the share of pairs of samples that have both verdicts
    # At worst for b, this kind takes its unread rows, and every pair with an undecided row that b may have lost.
    tasks = pairs.join(unread, on="task_id", how="left").select(
        "task_id",
        GROUP,
        UNIT,
        settled=settled,
        worse=settled * pl.col("unread_b").fill_null(0)
        + open_b * pl.col(f"{HIGH}_a")
        + open_a * (1 - pl.col(f"{HIGH}_b")),
        better=settled * pl.col("unread_a").fill_null(0)
        + open_a * pl.col(f"{HIGH}_b")
        + open_b * (1 - pl.col(f"{HIGH}_a")),
    )
    own = parts.join(cells.select(GROUP, "kind", _CELL), on=[GROUP, "kind"]).select(_CELL, "task_id", "change")
    rows = cells.select(GROUP, _CELL, "move").join(tasks, on=GROUP).join(own, on=[_CELL, "task_id"], how="left")
    rows = rows.with_columns(pl.col(_CELL).alias(GROUP), change=pl.col("change").fill_null(0) * pl.col("settled"))
    worst, best = (
        paired(rows, (pl.col("change") + doubt) / pl.col("move"), weighted=(cells["move"] > 1).any())
        for doubt in (-pl.col("worse"), pl.col("better"))
    )
    return either_way(worst, best).rename({GROUP: _CELL})


def _with_undecided(found: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    """Add what is left of each GROUP's gap: a task that is undecided in one run still counts in the other's."""
    explained = found.group_by(GROUP).agg(pl.sum("points"))
    rest = totals.filter(pl.col("undecided") > 0).join(explained, on=GROUP, how="left")
    rest = rest.select(
        GROUP,
        kind=pl.lit(_OPEN),
        examples=pl.lit([], pl.List(pl.String)),
        points=pl.col("difference") - pl.col("points").fill_null(0),
    )
    return pl.concat([found, rest], how="diagonal")
