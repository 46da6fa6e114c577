"""The statistics of a mean that is not a rate, as functions of arrays with one element for each group.

The method is Gaffke's (2005), which is Clopper and Pearson's for values that are not just 0 and 1. Each end of the
interval is a quantile of the mean under flat Dirichlet weights, with one more value for what the sample has not met.
Student's t interval alone is too short for long tails, such as costs and lengths have.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from qakit.scores.formulas import POWER, TAIL, Array, t_quantile

_LEAST_SKEW = 1e-3
_TINY = 1e-100
_LEAST_SCORE = 0.1


@dataclass(frozen=True)
class Sample:
    """The units' values in each group: their number, mean, second and third central moments, and extremes."""

    units: Array
    mean: Array
    second: Array
    third: Array
    least: Array
    most: Array

    def mirrored(self) -> "Sample":
        """Negate every value, which turns the lower end of an interval into the upper."""
        return Sample(self.units, -self.mean, self.second, -self.third, -self.most, -self.least)

    def standard_error(self) -> Array:
        return np.where(self.units > 1, np.sqrt(self.second / np.maximum(self.units - 1, 1)), np.nan)

    def beyond_the_largest(self) -> Array:
        """Guess a value not yet met: the largest for a symmetric sample, and about twice a lone outlier."""
        deviation = np.sqrt(self.second)
        skew = np.maximum(self.third, 0) / np.maximum(deviation, _TINY) ** 3
        # The samples that miss a long tail also look less skewed than it is, so a mild skew counts three times.
        return self.most + deviation * np.minimum(3 * skew, skew + 3)


def mean_interval(sample: Sample, least_row: Array, most_row: Array) -> tuple[Array, Array]:
    """Give a 95% interval for the mean. The rows' extremes tell which bounds the value is likely to have."""
    return -_upper_end(sample.mirrored(), -most_row, -least_row), _upper_end(sample, least_row, most_row)


def _upper_end(sample: Sample, least_row: Array, most_row: Array) -> Array:
    unmet = sample.beyond_the_largest()
    is_score = _is_score(least_row, most_row)
    # A score can reach 1 even if no row did. Values that lean towards more than that may be dollars after all.
    unmet = np.where(is_score, np.maximum(unmet, 1), unmet)
    stays_below_zero = (most_row <= 0) & (least_row < 0)
    unmet = np.where(stays_below_zero, 0, unmet)
    end = _upper_bound(sample, unmet)
    return np.select([is_score, stays_below_zero], [np.minimum(end, 1), np.minimum(end, 0)], end)


def _is_score(least: Array, most: Array) -> NDArray[np.bool_]:
    """Tell whether values look like scores out of 1. Smaller numbers are more likely dollars."""
    return (least >= -1) & (most >= _LEAST_SCORE) & (most <= 1)


def possible_change(least: Array, most: Array, deviation: Array, unchanged: Array) -> Array:
    """Give how far a task might move though none did, from the values' extremes and standard deviation.

    It is that deviation, or the largest that a score can have. Where most tasks are `unchanged`, the few moves say
    little about the next one, and it grows to the values' whole range.
    """
    is_score = _is_score(least, most)
    span = np.where(is_score, 1 - np.minimum(least, 0), most - least)
    return np.maximum(np.where(is_score, 0.5, deviation), span * unchanged)


def mean_change(changes: Sample, reach: Array) -> tuple[Array, Array, Array, Array]:
    """Give a mean change's 95% interval, the p-value that inverts it, and the change found four times in five.

    A change of `reach`, up or down, is held possible even if none was met.
    """
    ends = []
    tails = []
    for side in (changes.mirrored(), changes):
        unmet = np.maximum(side.beyond_the_largest(), reach)
        ends.append(_upper_bound(side, unmet))
        tails.append(_chance_above_zero(side, unmet))
    low, high = -ends[0], ends[1]
    p_value = np.where(changes.units > 1, np.minimum(2 * np.minimum(*tails), 1), 1.0)
    detectable = (high - low) / 2 * (1 + special.ndtri(POWER) / t_quantile(changes.units))
    return low, high, p_value, detectable


def _upper_bound(sample: Sample, unmet: Array) -> Array:
    """Give Gaffke's upper bound, or Student's where that is higher, as it is for a handful of units."""
    mean, spread, skew = _weighted_mean(sample, unmet)
    gaffke = mean + spread * skewed_quantile(skew, 1 - TAIL)
    student = sample.mean + t_quantile(sample.units) * sample.standard_error()
    return np.maximum(gaffke, student)


def _chance_above_zero(sample: Sample, unmet: Array) -> Array:
    """Give the one-sided level at which `_upper_bound` is 0."""
    mean, spread, skew = _weighted_mean(sample, unmet)
    gaffke = _skewed_tail(skew, -mean / np.maximum(spread, _TINY))
    student = special.stdtr(np.maximum(sample.units - 1, 1), sample.mean / np.maximum(sample.standard_error(), _TINY))
    return np.maximum(gaffke, student)


def _weighted_mean(sample: Sample, unmet: Array) -> tuple[Array, Array, Array]:
    """Give the mean, standard deviation and skew of a flat Dirichlet mean of the sample and one more value.

    With k values whose central moments are m2 and m3: variance = m2 / (k + 1), third = 2 m3 / ((k + 1) (k + 2)).
    """
    size = sample.units + 1
    shift = (unmet - sample.mean) / size
    far = unmet - sample.mean - shift
    second = (sample.units * (sample.second + shift**2) + far**2) / size
    third = (sample.units * (sample.third - 3 * shift * sample.second - shift**3) + far**3) / size
    spread = np.sqrt(second / (size + 1))
    skew = 2 * third / ((size + 1) * (size + 2)) / np.maximum(spread, _TINY) ** 3
    return sample.mean + shift, spread, skew


def skewed_quantile(skew: Array, level: float) -> Array:
    """Give a quantile of the shifted gamma distribution (Pearson's type III) with mean 0, variance 1 and this skew."""
    skew = _away_from_zero(skew)
    shape = 4 / skew**2
    gamma = special.gammaincinv(shape, np.where(skew > 0, level, 1 - level))
    return (gamma - shape) * skew / 2


def _skewed_tail(skew: Array, point: Array) -> Array:
    """Give the chance that this distribution exceeds `point`."""
    skew = _away_from_zero(skew)
    shape = 4 / skew**2
    gamma = np.maximum(shape + 2 * point / skew, 0)
    return np.where(skew > 0, special.gammaincc(shape, gamma), special.gammainc(shape, gamma))


def _away_from_zero(skew: Array) -> Array:
    return np.where(np.abs(skew) < _LEAST_SKEW, _LEAST_SKEW, skew)
