"""The statistics, as functions of arrays with one element for each group. NaN stands for "unknown".

A unit is what is sampled independently: a cluster of tasks, or else a task with all its samples.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special  # scipy.stats would take a second to import

Array = NDArray[np.float64]
LEVEL = 0.05  # of significance
TAIL = LEVEL / 2  # on each side of a 95% interval
POWER = 0.8
# A sign test needs six moves one way. With this many expected, a Poisson count reaches six four times in five.
_LEAST_MOVES = 7.91


def t_quantile(units: Array) -> Array:
    """Return the critical value of a 95% confidence interval: Student's t with units - 1 degrees of freedom."""
    return special.stdtrit(np.maximum(units - 1, 1), 1 - TAIL)


def clopper_pearson(rate: Array, size: Array) -> tuple[Array, Array]:
    """Return the exact binomial interval (Clopper and Pearson, 1934), for a size that need not be whole.

    low = Beta(hits, misses + 1) at 2.5%, and high = Beta(hits + 1, misses) at 97.5%.
    """
    hits = rate * size
    misses = (1 - rate) * size
    low = np.where(rate <= 0, 0.0, special.betaincinv(hits, misses + 1, TAIL))
    high = np.where(rate >= 1, 1.0, special.betaincinv(hits + 1, misses, 1 - TAIL))
    return low, high


def effective_size(rate: Array, n: Array, units: Array, spread: Array, unit_size: Array) -> Array:
    """Return the effective sample size of `n` clustered rows (Korn and Graubard, 1998).

    size = n / design effect * (t(n) / t(units))², where the design effect is the clustered variance over the binomial
    one. `spread` is the sum of squares of the units' totals about their expectation, and `unit_size` the size of the
    average row's unit.
    """
    clustered = spread * units / np.maximum(units - 1, 1)
    binomial = n * rate * (1 - rate)
    # Near 0% and 100% both variances vanish. The added terms shrink the design effect towards its worst case,
    # `unit_size`, which decides there and fades elsewhere.
    design_effect = (clustered + unit_size) / (binomial + 1)
    size = n / design_effect * (t_quantile(n) / t_quantile(units)) ** 2
    return np.where(units > 1, np.clip(size, n / unit_size, n), 1.0)


def sign_test(gained: Array, size: Array) -> Array:
    """Return the two-sided p-value of a sign test: twice the binomial tail of the rarer direction.

    `gained` is the share of all movement that went up, and `size` the effective number of units that moved. With one
    row for each unit this is McNemar's exact test.
    """
    fewer = size * np.minimum(gained, 1 - gained)
    p_value = np.where(size > 0, 2 * special.betainc(size - fewer, fewer + 1, 0.5), 1.0)
    return np.clip(p_value, 0, 1)


def bonett_price(difference: Array, n: Array, units: Array, spread: Array) -> tuple[Array, Array]:
    """Return the adjusted Wald interval for paired proportions (Bonett and Price, 2012), with a clustered variance.

    One gain and one loss are added to the data, which keeps the interval open when nothing changed:
    (n * difference ± t * sqrt(variance of the total + 2 * n / units)) / (n + 2).
    """
    centre = difference * n / (n + 2)
    variance = spread * units / np.maximum(units - 1, 1) + 2 * n / units
    margin = np.where(units > 1, t_quantile(units) * np.sqrt(variance) / (n + 2), 2.0)
    return centre - margin, centre + margin


def paired_interval(
    difference: Array, n: Array, units: Array, spread: Array, moved: Array, gained: Array, size: Array
) -> tuple[Array, Array]:
    """Return Bonett and Price's interval, widened to cover the sign test's, so that it excludes 0 only if that does."""
    low, high = bonett_price(difference, n, units, spread)
    least_gained, most_gained = clopper_pearson(gained, size)
    low = np.fmin(low, (2 * least_gained - 1) * moved / n)
    high = np.fmax(high, (2 * most_gained - 1) * moved / n)
    return np.clip(low, -1, 1), np.clip(high, -1, 1)


def detectable(n: Array, units: Array, spread: Array, moved: Array, size: Array) -> Array:
    """Return the difference in a rate that the sign test detects with 80% power, or NaN if it is over 100 points.

    It is (t + z) * standard error, plus one unit's move as a continuity correction, and at least `_LEAST_MOVES` moves.
    """
    move = np.where(size > 0, _ratio(moved, size, 0.0), n / units)
    error = np.sqrt(spread * units / np.maximum(units - 1, 1))
    total = (t_quantile(units) + special.ndtri(POWER)) * error + move
    difference = np.maximum(total, _LEAST_MOVES * move) / n
    return np.where((difference <= 1) & (units >= 6), difference, np.nan)


def higher_rate(rate: Array, size: Array, other: Array, other_size: Array) -> Array:
    """Return the one-sided p-value that `rate` is above `other`, for sizes that need not be whole.

    It is the likelihood-ratio test of a two-by-two table with Yates's correction, close to Fisher's exact test.
    """
    pooled = (rate * size + other * other_size) / (size + other_size)
    excess = np.maximum(size * (rate - pooled) - 0.5, 0)
    deviance = np.zeros_like(rate)
    for n, more in ((size, excess), (other_size, -excess)):
        deviance += special.kl_div(n * pooled + more, n * pooled)
        deviance += special.kl_div(n * (1 - pooled) - more, n * (1 - pooled))
    return special.ndtr(-np.sqrt(2 * np.maximum(deviance, 0)))


def holm(p_values: Array) -> Array:
    """Correct p-values for their number (Holm, 1979): the i-th smallest of m is multiplied by m - i + 1."""
    known = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:known]  # NaN sorts last
    stepped = p_values[order] * (known - np.arange(known))
    corrected = np.full_like(p_values, np.nan)
    corrected[order] = np.minimum(np.maximum.accumulate(stepped), 1)
    return corrected


def pass_at_k(n: Array, wrong: Array, k: int) -> Array:
    """Return the unbiased estimate 1 - C(wrong, k) / C(n, k) (Chen and others, 2021), for tasks with n >= k."""
    # In logarithms, so that thousands of samples do not overflow.
    log_all_wrong = special.betaln(n - k + 1, k) - special.betaln(np.maximum(wrong - k, 0) + 1, k)
    return np.where(wrong < k, 1.0, 1 - np.exp(log_all_wrong))


def majority_at_k(n: int, votes: Sequence[int], credits: Sequence[float]) -> list[float]:
    """Return the expected credit of the commonest answer among k of a task's n samples, for k from 0 to n.

    Each distinct answer has its `votes` and its credit. The other samples cast no vote, and tied answers share.
    """

    @functools.cache
    def subsets(size: int) -> NDArray[Any]:
        # Above a thousand samples the counts overflow a float.
        return np.array([math.comb(size, k) for k in range(size + 1)], dtype=float if n <= 1000 else object)

    wins = np.zeros(n + 1)
    for place, (own, credit) in enumerate(zip(votes, credits, strict=True)):
        for drawn in range(1, own + 1) if credit else ():
            rivals = [count for other, count in enumerate(votes) if other != place and count >= drawn]
            # ways[t, j]: the ways to draw j other samples so that t answers tie with this one, and none beats it.
            ways = np.zeros((len(rivals) + 1, n - drawn + 1), dtype=subsets(0).dtype)
            harmless = subsets(n - own - sum(rivals))
            ways[0, : len(harmless)] = harmless
            for count in rivals:
                before = ways.copy()
                for fewer in range(1, drawn):
                    ways[:, fewer:] += before[:, :-fewer] * subsets(count)[fewer]
                ways[1:, drawn:] += before[:-1, :-drawn] * subsets(count)[drawn]
            chances = (ways * subsets(own)[drawn] / subsets(n)[drawn:]).astype(float)
            wins[drawn:] += credit * (1 / np.arange(1, len(ways) + 1)) @ chances
    return list(wins.clip(0, 1).round(12).tolist())


def kappa(accuracy: Array, chance: Array) -> Array:
    """Return Cohen's (1960) kappa, (accuracy - chance) / (1 - chance). It is unknown if chance explains everything."""
    return np.clip(_ratio(accuracy - chance, 1 - chance, np.nan), -1, 1)


def prediction_powered_size(
    accuracy: Array, variance: Array, weight: Array, n: Array, labelled: Array, units: Array, labels_size: Array
) -> Array:
    """Return the number of independent labels that a PPI++ estimate (Angelopoulos and others, 2023) is worth.

    size = accuracy * (1 - accuracy) / variance * (t(n) / t(units))², between what the labels are worth alone and `n`.
    `weight` is the grader's weight in the estimate, the paper's lambda.
    """
    # A few labels may happen to show no mistake by the grader, so the variance of one mistake is added.
    variance = variance + (weight / labelled) ** 2 * (1 - labelled / n)
    size = _ratio(accuracy * (1 - accuracy), variance, 0.0) * (t_quantile(n) / t_quantile(units)) ** 2
    grader_helps = (units > 1) & (weight > 0) & (labelled < n)
    return np.where(grader_helps, np.clip(size, labels_size, n), labels_size)


def _ratio(numerator: Array, denominator: Array, otherwise: ArrayLike) -> Array:
    return np.divide(numerator, denominator, out=np.full_like(numerator, otherwise), where=denominator > 0)
