"""TRL's `reward_weights`, which its dumps leave out, from the advantages that they hold.

An advantage is a rollout's total reward less its group's mean. Unless `scale_rewards` is off, that is divided by the
standard deviation of the group or the step, plus 0.0001.
"""

from collections.abc import Iterator

import polars as pl

_EPSILON = 1e-4
_TOLERANCE = 2e-5  # above the error of 32-bit floats, and below what a wrong scale does through _EPSILON
_MOST_ROWS = 20_000
_ENOUGH = 0.9  # of the rows, since a prompt that is drawn twice running looks like one group
_GROUP = "group"


def reward_weights(rewards: pl.DataFrame, advantages: pl.Series | None, keys: pl.DataFrame) -> dict[str, float] | None:
    """Return the functions' weights; None if the rows do not show them. `keys` is each row's step and question."""
    unrevealed = dict.fromkeys(rewards.columns, 1.0) if rewards.width < 2 else None  # a lone score is the reward
    if advantages is None or not rewards.width:
        return unrevealed
    rows = keys.select("step", pl.struct(pl.all()).rle_id().alias(_GROUP)).with_columns(
        *(column.alias(f"r_{column.name}") for column in rewards), advantage=advantages.cast(pl.Float64)
    )
    rows = rows.filter(pl.any_horizontal(column.is_not_null() for column in rewards)).fill_null(0)
    rows = rows.filter(pl.len().over(_GROUP) > 1, (pl.col("advantage") != 0).any().over("step"))
    rows = rows.filter(pl.col("step").is_in(rows["step"].head(_MOST_ROWS).implode()))
    candidates = () if rows.is_empty() else _candidates(rows, rewards.columns)
    return next((weights for weights in candidates if _reproduces_advantages(rows, weights)), unrevealed)


def _candidates(rows: pl.DataFrame, names: list[str]) -> Iterator[dict[str, float]]:
    """Try TRL's default, also without the last columns, which may be logged numbers. Then solve for the weights."""
    import numpy

    for count in range(len(names), 0, -1):
        yield dict.fromkeys(names[:count], 1.0)
    centred = rows.select(_centred(pl.col(f"r_{name}")) for name in names).to_numpy()
    varies = abs(centred).max(axis=0) > 1e-9
    pays = numpy.array([(rows[f"r_{name}"] != 0).any() for name in names])
    if numpy.linalg.matrix_rank(centred) < pays.sum():  # one is flat within groups or follows another: any weight fits
        return
    advantage = pl.col("advantage")
    # Scaled advantages have the spread s / (s + _EPSILON), which gives back the rewards' own spread s.
    by_group = advantage * _EPSILON / (1 - advantage.std().over(_GROUP))
    for unscaled in (advantage, by_group):
        wanted = rows.select(unscaled).to_series().to_numpy()
        usable = numpy.isfinite(wanted)
        solved = numpy.where(varies, numpy.linalg.lstsq(centred[usable], wanted[usable])[0], 1.0)
        for digits in (1, 2, 3, 4):
            yield {name: weight + 0.0 for name, weight in zip(names, solved.round(digits).tolist(), strict=True)}


def _centred(value: pl.Expr) -> pl.Expr:
    return value - value.mean().over(_GROUP)


def _reproduces_advantages(rows: pl.DataFrame, weights: dict[str, float]) -> bool:
    rows = rows.with_columns(total=pl.sum_horizontal(pl.col(f"r_{name}") * weight for name, weight in weights.items()))
    total = pl.col("total")
    scales = [pl.lit(1.0), total.std().over(_GROUP) + _EPSILON, total.std().over("step") + _EPSILON]
    errors = [(_centred(total) / scale - pl.col("advantage")).abs() for scale in scales]
    has_signal = (pl.col("advantage").abs().max().over(_GROUP) > 0.01) | (total.std().over(_GROUP) > 1e-6)
    return any(rows.select((error < _TOLERANCE).filter(has_signal).mean() >= _ENOUGH).item() for error in errors)
