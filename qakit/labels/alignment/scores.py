"""Gradings of one fold, measured against its labels and against each other."""

from collections.abc import Sequence

import polars as pl

from qakit.engine.calls import Json
from qakit.labels.agreement import agreement
from qakit.scores.intervals import UNIT, grouped

_DRAWS = 4000
_PRIOR = 0.5
_KAPPAS = [f"kappa_{when}{end}" for when in ("before", "after") for end in ("", "_low", "_high")]
_HELD_OUT = {
    **dict.fromkeys(["n", "ungraded", "compared", "fixed", "broken"], pl.Int64),
    **dict.fromkeys([*_KAPPAS, "gain", "gain_low", "gain_high", "accuracy_before", "accuracy_after"], pl.Float64),
    "cost_usd": pl.Float64,
}
_SUSPECT = ("task_id", "fold", "question", "reference", "answer", "label", "label_note", "verdict", "rationale")


def side_by_side(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """Return both verdicts of the rows that have both, so that failing on hard rows gains nothing."""
    units = [name for name in ("task_id", "cluster") if name in before.columns]
    pairs = before.select(*units, "label", before="correct").with_columns(after=after["correct"])
    return pairs.drop_nulls(["before", "after"])


def paired_scores(pairs: pl.DataFrame) -> Json:
    """Measure both sides of `side_by_side`. An unknown figure is None."""
    flipped = pairs.filter(pl.col("before") != pl.col("after"))
    fixed = flipped.filter(pl.col("after") == pl.col("label")).height
    scores: Json = {"compared": pairs.height, "fixed": fixed, "broken": flipped.height - fixed}
    stacked = pl.concat(pairs.with_columns(correct=when, side=pl.lit(when)) for when in ("before", "after"))
    sides = {row["side"]: row for row in agreement(stacked, by="side").to_dicts()} if pairs.height else {}
    for when in ("before", "after"):
        found = sides.get(when, {})
        scores[f"accuracy_{when}"] = found.get("accuracy")
        scores |= {f"kappa_{when}{end}": found.get(f"kappa{end}") for end in ("", "_low", "_high")}
    return scores


def held_out_result(gradings: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Compare the first prompt with the last. One grading stands for a prompt that did not change."""
    pairs = side_by_side(gradings[0], gradings[-1])
    result = paired_scores(pairs)
    result["n"] = gradings[0].height
    result["ungraded"] = gradings[0].height - pairs.height
    result["cost_usd"] = total([cost for graded in gradings for cost in graded["grade_cost_usd"]])
    if result["kappa_before"] is not None and result["kappa_after"] is not None:
        result["gain"] = result["kappa_after"] - result["kappa_before"]
        result["gain_low"], result["gain_high"] = kappa_gain_interval(pairs) if len(gradings) > 1 else (0.0, 0.0)
    return pl.DataFrame([result], schema=_HELD_OUT)


def kappa_gain_interval(rows: pl.DataFrame) -> tuple[float, float]:
    """Return a paired 95% interval for kappa(`after`, `label`) - kappa(`before`, `label`).

    It is a seeded Bayesian bootstrap (Rubin, 1981) over tasks, or clusters of them. Half a row is added for each way
    in which a verdict can flip, as in Bonett and Price's interval, so that a few flips one way prove nothing.
    """
    import numpy as np

    from qakit.scores import formulas

    _, rows = grouped(rows, [])
    cell = 4 * pl.col("label").cast(pl.Int8) + 2 * pl.col("before").cast(pl.Int8) + pl.col("after").cast(pl.Int8)
    units = rows.group_by(UNIT, maintain_order=True).agg((cell == at).sum().alias(str(at)) for at in range(8))
    counts = units.drop(UNIT).to_numpy()
    random = np.random.default_rng(0)
    tables = (random.exponential(size=(_DRAWS, len(counts))) @ counts).reshape(_DRAWS, 2, 2, 2)  # label, before, after
    for before, after in ((0, 1), (1, 0)):
        tables[:, :, before, after] += random.gamma(_PRIOR, size=(_DRAWS, 2))
    tables /= tables.sum(axis=(1, 2, 3), keepdims=True)

    kappas = []
    for shares in (tables.sum(axis=3), tables.sum(axis=2)):
        accuracy = shares[:, 0, 0] + shares[:, 1, 1]
        chance = (shares.sum(axis=1) * shares.sum(axis=2)).sum(axis=1)
        kappas.append(formulas.kappa(accuracy, chance))
    low, high = np.nanquantile(kappas[1] - kappas[0], [formulas.TAIL, 1 - formulas.TAIL])
    return float(low), float(high)


def always_contradicted(gradings: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return the rows whose label every grading contradicts, with the last one's reasons. "Unsure" contradicts none."""
    opposite = pl.when("label").then(pl.lit("incorrect")).otherwise(pl.lit("correct"))
    contradicts = [graded.select(pl.col("verdict") == opposite).to_series() for graded in gradings]
    return gradings[-1].filter(*contradicts).select(_SUSPECT)


def total(costs: Sequence[float | None]) -> float | None:
    """Add costs up. One unknown cost makes the total unknown."""
    known = [cost for cost in costs if cost is not None]
    return sum(known, 0.0) if len(known) == len(costs) else None
