"""Several graders or annotators of the same rows, against labels or against each other."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from qakit.errors import QakitError, warn
from qakit.labels.leaks import refuse_leaked_verdicts
from qakit.labels.measures import (
    ANNOTATOR,
    LABEL,
    ROW,
    SAID,
    VOTE,
    accuracy_and_kappa,
    between_people,
    counts,
    labelled_groups,
    measures,
    votes,
)
from qakit.labels.values import read_labels
from qakit.schema import ROW_KEY, require, require_unique_rows
from qakit.scores.comparison import paired
from qakit.scores.intervals import GROUP, UNIT, arrays, table, with_figures

Gradings = Mapping[str, pl.DataFrame] | Sequence[pl.DataFrame]
JUDGE = "judge"
_BOARD = "_board"  # the graders that are compared: those within one group of the other keys
_FIRST, _SECOND = "_first", "_second"


def stacked(gradings: Gradings, column: str, label: str | None, keys: list[str]) -> pl.DataFrame:
    """Put several gradings in one frame, told apart by JUDGE, with the rows that they all have."""
    frames = list(gradings.values() if isinstance(gradings, Mapping) else gradings)
    if not frames:
        raise QakitError('agreement got no frames. Pass gradings of the same runs, as in {"small": a, "large": b}.')
    for frame in frames:
        require(frame, [*ROW_KEY, column], "agreement")
        require_unique_rows(frame, "agreement")
        if label is not None and column == "correct":
            refuse_leaked_verdicts(frame, label)
    names = _distinct([str(name) for name in gradings] if isinstance(gradings, Mapping) else map(_name, frames))
    kept = dict.fromkeys([*ROW_KEY, "cluster", "answer", column, _cost(column), label, f"{label}_votes", *keys])
    parts = []
    for name, frame in zip(names, frames, strict=True):
        part = frame.select(each for each in kept if each in frame.columns).cast({"task_id": pl.String})
        if column == "correct" and label is not None and label in part.columns:
            part = part.with_columns(read_labels(part, label))
        parts.append(part.with_columns(pl.lit(name, pl.Enum(names)).alias(JUDGE)))
    rows = pl.concat(parts, how="diagonal_relaxed")

    shared = rows.filter(pl.len().over(ROW_KEY) == len(frames))
    if rows.height and shared.is_empty():
        raise QakitError("agreement found no run, task_id and sample that all frames have. Grade the same runs.")
    if changed := _differing(shared, "answer"):
        raise QakitError(
            f"agreement needs gradings of the same answers, but {changed:,} differ. To compare runs, call compare."
        )
    if label is not None and (changed := _differing(shared, label)):
        raise QakitError(f"The frames' labels differ on {changed:,} rows. Join the same labels to each, or to one.")
    if shared.height < rows.height:
        warn(
            f"agreement uses the {shared.n_unique(ROW_KEY):,} of {rows.n_unique(ROW_KEY):,} rows that all frames have."
        )
    # Labels, and the folds that come with them, may have been joined to only one of the frames.
    lent = [
        name
        for name in dict.fromkeys([label, f"{label}_votes", *keys])
        if name in shared.columns and name not in ROW_KEY
    ]
    lent = [name for name in lent if name == label or any(name not in frame.columns for frame in frames)]
    return shared.with_columns(pl.col(name).drop_nulls().first().over(ROW_KEY) for name in lent if name)


def grader_keys(frame: pl.DataFrame, keys: list[str]) -> list[str]:
    """List the keys that tell gradings of the same answers apart, if the frame holds several."""
    if not keys or not set(ROW_KEY) <= set(frame.columns) or frame.n_unique(ROW_KEY) == frame.height:
        return []
    if _differing(frame, "answer"):
        return []
    return [key for key in keys if frame.n_unique(list({*ROW_KEY, key})) > frame.n_unique(ROW_KEY)]


def against_labels(
    frame: pl.DataFrame, label: str, keys: list[str], graders: list[str], column: str, only_shared: bool
) -> pl.DataFrame:
    """Return `agreement`'s table with costs and paired tests. With `only_shared`, all figures use the tests' rows."""
    groups, rows = _rows(frame, label, keys, graders, column)
    # A grader that has no verdict at all is not waited for.
    working = pl.col(GROUP).filter(SAID.is_not_null()).n_unique().over(_BOARD)
    all_said = SAID.count().over(_BOARD, ROW) == working
    shared = rows.filter(all_said)
    sizes = counts(rows)
    if only_shared:
        if left_out := rows.filter(~all_said, SAID.is_not_null(), LABEL.is_not_null())[ROW].n_unique():
            warn(f"agreement leaves out {left_out:,} labelled rows on which not every grader has a verdict.")
        compared = counts(shared).select(GROUP, "compared")
        sizes = sizes.drop("compared").join(compared, on=GROUP, how="left").fill_null(0)
    figures = [*measures(shared if only_shared else rows), *between_people(frame, rows, label)]
    return table(groups, sizes, *figures, _costs(rows), _against_best(shared))


def against_each_other(frame: pl.DataFrame, keys: list[str], graders: list[str], column: str) -> pl.DataFrame:
    """Return a row for each pair of graders, in which the second one's verdicts stand for the labels."""
    groups, rows = _rows(frame, None, keys, graders, column)
    names, pairs = _pairs(rows, SAID)
    pairs = pairs.with_columns(_said="_a", _label="_b")
    sizes = pairs.group_by(GROUP).agg(
        n=pl.len(), ungraded=(SAID == LABEL).null_count(), compared=(SAID == LABEL).count()
    )
    places = groups.with_row_index("_place")
    first = places.rename({GROUP: _FIRST})
    second = places.select(pl.col(GROUP).alias(_SECOND), pl.col("_place", *graders).name.prefix("other_"))
    names = names.join(first, on=_FIRST).join(second, on=_SECOND).sort("_place", "other__place")
    names = names.select(GROUP, *keys, *(f"other_{key}" for key in graders))
    return table(names, sizes, accuracy_and_kappa(pairs))


def annotators(frame: pl.DataFrame, label: str, keys: list[str]) -> pl.DataFrame:
    """Return a row for each pair of people, from the rows that both labelled."""
    given = votes(frame, label)
    if given[ROW].is_unique().all():
        people = ", ".join(given[ANNOTATOR].unique().sort().head(5))
        found = f"none among the labels by {people}" if people else f"no named person's label in {label}_votes"
        raise QakitError(
            f'agreement(label="annotators") needs rows that two people labelled, and found {found}. '
            "Call with_labels on everyone's files, or on a table with an `annotator` column."
        )
    kept = [name for name in dict.fromkeys([*ROW_KEY, "cluster", *keys]) if name in frame.columns]
    require(frame, ROW_KEY, "agreement")
    rows = frame.select(kept)[given[ROW]].hstack(given.select(ANNOTATOR, VOTE)).sort(ANNOTATOR)
    return against_each_other(rows, [*keys, ANNOTATOR], [ANNOTATOR], VOTE).drop("ungraded")


def _rows(
    frame: pl.DataFrame, label: str | None, keys: list[str], graders: list[str], column: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    groups, rows = labelled_groups(frame, label, keys, "agreement", column)
    others = [key for key in keys if key not in graders]
    cost = pl.col(_cost(column)) if _cost(column) in frame.columns else pl.lit(None)
    added = frame.with_columns(
        pl.struct(ROW_KEY).hash().alias(ROW),
        (pl.struct(others).hash() if others else pl.lit(0)).alias(_BOARD),
        _cost=cost.cast(pl.Float64),
    )
    return groups, rows.hstack(added.select(ROW, _BOARD, "_cost"))


def _costs(rows: pl.DataFrame) -> pl.DataFrame:
    """Return what each grader cost, in all and for a thousand verdicts. One unpriced verdict makes it unknown."""
    cost = pl.col("_cost")
    is_known = (cost.is_not_null() | SAID.is_null()).all() & (SAID.count() > 0)
    total = pl.when(is_known).then(cost.sum())
    return rows.group_by(GROUP).agg(cost_usd=total, usd_per_1000=1000 * total / SAID.count())


def _against_best(rows: pl.DataFrame) -> pl.DataFrame:
    """Mark the grader with the highest kappa, and test each other one's accuracy against its."""
    from qakit.scores import formulas

    ranked = rows.select(GROUP, _BOARD).unique().join(accuracy_and_kappa(rows), on=GROUP)
    ranked = ranked.join(_costs(rows), on=GROUP).sort(
        "kappa", "accuracy", "cost_usd", GROUP, descending=[True, True, False, False], nulls_last=True
    )
    ranked = ranked.select(GROUP, pl.col(GROUP).first().over(_BOARD).alias("_best"))
    names, pairs = _pairs(rows, (SAID == LABEL).cast(pl.Int8))
    tests = names.join(paired(pairs, pl.col("_b") - pl.col("_a")), on=GROUP)
    # The best is picked after the fact, so any pair might have been tested, and all of them count.
    tests = with_figures(tests, p_value=formulas.holm(*arrays(tests, "p_value")))
    first, second = pl.col(_FIRST), pl.col(_SECOND)
    difference, low, high = pl.col("difference"), pl.col("low"), pl.col("high")
    figures = {"difference": difference, "difference_low": low, "difference_high": high}
    turned = {"difference": -difference, "difference_low": -high, "difference_high": -low}
    both_ways = pl.concat(
        [
            tests.select(second.alias(GROUP), _best=first, **figures, p_value="p_value"),
            tests.select(first.alias(GROUP), _best=second, **turned, p_value="p_value"),
        ]
    )
    ranked = ranked.with_columns(best=pl.col(GROUP) == pl.col("_best"))
    return ranked.join(both_ways, on=[GROUP, "_best"], how="left").drop("_best")


def _pairs(rows: pl.DataFrame, value: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each pair of graders as a GROUP, and each row's value under the first (`_a`) and the second (`_b`)."""
    first = rows.select(_BOARD, ROW, UNIT, pl.col(GROUP).alias(_FIRST), _a=value)
    second = rows.select(_BOARD, ROW, pl.col(GROUP).alias(_SECOND), _b=value)
    pairs = first.join(second, on=[_BOARD, ROW]).filter(pl.col(_FIRST) < pl.col(_SECOND))
    names = pairs.select(_FIRST, _SECOND).unique().sort(_FIRST, _SECOND).with_row_index(GROUP)
    return names, pairs.join(names, on=[_FIRST, _SECOND])


def _cost(column: str) -> str:
    return "grade_cost_usd" if column == "correct" else f"{column}_cost_usd"


def _differing(rows: pl.DataFrame, column: str) -> int:
    """Count the rollouts for which the gradings hold different values."""
    if column not in rows.columns:
        return 0
    values = rows.group_by(ROW_KEY).agg(_values=pl.col(column).drop_nulls().n_unique())
    return values.filter(pl.col("_values") > 1).height


def _name(frame: pl.DataFrame) -> str:
    if frame.schema.get("grader") != pl.String:
        return JUDGE
    return " + ".join(frame["grader"].drop_nulls().unique().sort()) or JUDGE


def _distinct(names: Iterable[str]) -> list[str]:
    """Add its place to a name that stands more than once."""
    listed = list(names)
    times = Counter(listed)
    return [f"{name} ({place})" if times[name] > 1 else name for place, name in enumerate(listed, 1)]
