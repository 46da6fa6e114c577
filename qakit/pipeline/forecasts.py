"""The statistics of `estimate_cost`, as functions of arrays with one element for each task or row."""

import numpy as np
from scipy.stats import mannwhitneyu, pearson3

from qakit.scores.formulas import TAIL, Array

_FALSE_REFUSALS = 0.001  # the share of random draws that may be taken for biased ones


def mean_of_next(costs: Array, count: int) -> tuple[float, float]:
    """Return a 95% interval for the mean of the next `count` costs, none of them negative.

    This is Gaffke's (2005) bound, which is Clopper and Pearson's for values that are not just 0 and 1: the mean under
    flat Dirichlet weights, with one more value for what the sample has not met. For the lower end that is 0. Costs
    have no ceiling, so for the upper end it is the cost to expect of one that is more expensive than all so far.
    """
    low = _quantile_of_mean(np.append(costs, 0.0), count, TAIL)
    high = _quantile_of_mean(np.append(costs, _beyond_the_largest(costs)), count, 1 - TAIL)
    return low, high


def _beyond_the_largest(costs: Array) -> float:
    """Fit an exponential tail to the largest sqrt(n) costs (Weissman, 1978), and return its mean beyond the largest."""
    tail = np.sort(costs)[-int(np.sqrt(len(costs))) - 1 :]
    mean_excess = (tail[1:] - tail[0]).mean()
    return float(tail[-1] + mean_excess)


def _quantile_of_mean(values: Array, count: int, level: float) -> float:
    """Return a quantile of the mean of `count` draws from a Polya urn that holds `values`, by three exact moments.

    With k values whose central moments are m2 and m3, and r = k / count:
    variance = m2 (1 + r) / (k + 1), and third moment = 2 m3 (1 + r) (1 + r / 2) / ((k + 1) (k + 2)).
    The quantile is that of the shifted gamma distribution with those moments (Pearson's type III).
    """
    size = len(values)
    mean = values.mean()
    few = size / count
    spread = np.sqrt(values.var() * (1 + few) / (size + 1))
    if spread == 0:
        return float(mean)
    third = 2 * np.mean((values - mean) ** 3) * (1 + few) * (1 + few / 2) / ((size + 1) * (size + 2))
    return float(mean + spread * pearson3.ppf(level, third / spread**3))


def could_be_drawn_from(sample: Array, population: Array) -> bool:
    """Return whether a sample could be a random draw. The test is on ranks, so one outlier does not decide it."""
    return bool(mannwhitneyu(sample, population).pvalue >= _FALSE_REFUSALS)


def tokens_per_byte(lengths: Array, tokens: Array) -> float:
    """Return the input tokens that one more byte of prompt adds: the least-squares slope, at most the plain ratio.

    The system message and the tools cost the same for any prompt, which the ratio alone would ignore.
    """
    if np.isnan(tokens).any():
        return 0.0
    ratio = tokens.sum() / lengths.sum()
    if lengths.std() < 0.05 * lengths.mean():  # too alike to show a slope
        return float(ratio)
    return float(np.clip(np.polyfit(lengths, tokens, 1)[0], 0, ratio))


def input_price(inputs: Array, outputs: Array, usd: Array) -> float:
    """Return the dollars for an input token, by least squares of the cost on both kinds of token."""
    if np.isnan(inputs + outputs + usd).any() or not inputs.any():
        return 0.0
    prices = np.linalg.lstsq(np.column_stack([inputs, outputs]), usd, rcond=None)[0]
    return float(np.clip(prices[0], 0, usd.sum() / inputs.sum()))
