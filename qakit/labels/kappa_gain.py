"""The change in kappa between two gradings of the same labelled rows."""

import polars as pl

from qakit.scores.intervals import UNIT, grouped

_DRAWS = 4000
_PRIOR = 0.5


def kappa_gain_interval(rows: pl.DataFrame) -> tuple[float, float]:
    """Give a paired 95% interval for kappa(`after`, `label`) - kappa(`before`, `label`).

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
