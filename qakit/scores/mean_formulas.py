"""The statistics of a mean that is not a rate, as functions of arrays with one element for each group.

The method is Gaffke's (2005), which is Clopper and Pearson's for values that are not just 0 and 1. Each end of the
interval is a quantile of the mean under flat Dirichlet weights, with one more value for what the sample has not seen.
The quantile is that of Pearson's type III distribution with the same three moments.
Student's t interval alone is too short for long tails, such as costs and lengths have.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.stats import pearson3

from qakit.scores.formulas import POWER, TAIL, Array, t_quantile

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

    def unseen_maximum(self) -> Array:
        """Guess a value not yet seen: the largest for a symmetric sample, and about twice a lone outlier."""
        deviation = np.sqrt(self.second)
        skew = np.maximum(self.third, 0) / np.maximum(deviation, _TINY) ** 3
        # The samples that miss a long tail also look less skewed than it is, so a mild skew counts three times.
        return self.most + deviation * np.minimum(3 * skew, skew + 3)


def mean_interval(sample: Sample, least_row: Array, most_row: Array) -> tuple[Array, Array]:
    """Return a 95% interval for the mean. The rows' extremes tell which bounds the value is likely to have."""
    return -_upper_end(sample.mirrored(), -most_row, -least_row), _upper_end(sample, least_row, most_row)


def _upper_end(sample: Sample, least_row: Array, most_row: Array) -> Array:
    unseen = sample.unseen_maximum()
    is_score = _is_score(least_row, most_row)
    # A score can reach 1 even if no row did. Values that lean towards more than that may be dollars after all.
    unseen = np.where(is_score, np.maximum(unseen, 1), unseen)
    stays_below_zero = (most_row <= 0) & (least_row < 0)
    unseen = np.where(stays_below_zero, 0, unseen)
    end = _upper_bound(sample, unseen)
    return np.select([is_score, stays_below_zero], [np.minimum(end, 1), np.minimum(end, 0)], end)


def _is_score(least: Array, most: Array) -> NDArray[np.bool_]:
    """Return whether values look like scores out of 1. Smaller numbers are more likely dollars."""
    return (least >= -1) & (most >= _LEAST_SCORE) & (most <= 1)


def possible_change(span: Array, deviation: Array, tied: Array) -> Array:
    """Return how far a task might move though none did, from the values' range and standard deviation.

    It is that deviation. Where most tasks are `tied`, the few others say little about the next one, and it grows to
    the whole range.
    """
    return np.maximum(deviation, span * tied)


def mean_change(changes: Sample, unseen_change: Array) -> tuple[Array, Array, Array, Array]:
    """Return a mean change's 95% interval, the p-value that inverts it, and the change detectable with 80% power.

    A change of `unseen_change`, up or down, is held possible even if none was seen.
    """
    ends = []
    tails = []
    for side in (changes.mirrored(), changes):
        unseen = np.maximum(side.unseen_maximum(), unseen_change)
        ends.append(_upper_bound(side, unseen))
        tails.append(_tail_above_zero(side, unseen))
    low, high = -ends[0], ends[1]
    p_value = np.where(changes.units > 1, np.minimum(2 * np.minimum(*tails), 1), 1.0)
    detectable = (high - low) / 2 * (1 + special.ndtri(POWER) / t_quantile(changes.units))
    return low, high, p_value, detectable


def _upper_bound(sample: Sample, unseen: Array) -> Array:
    """Return Gaffke's upper bound, or Student's where that is higher, as it is for a handful of units."""
    mean, spread, skew = _weighted_mean(sample, unseen)
    gaffke = mean + spread * pearson3.ppf(1 - TAIL, skew)
    student = sample.mean + t_quantile(sample.units) * sample.standard_error()
    return np.maximum(gaffke, student)


def _tail_above_zero(sample: Sample, unseen: Array) -> Array:
    """Return the one-sided level at which `_upper_bound` is 0."""
    mean, spread, skew = _weighted_mean(sample, unseen)
    gaffke = pearson3.sf(-mean / np.maximum(spread, _TINY), skew)
    student = special.stdtr(np.maximum(sample.units - 1, 1), sample.mean / np.maximum(sample.standard_error(), _TINY))
    return np.maximum(gaffke, student)


def _weighted_mean(sample: Sample, unseen: Array) -> tuple[Array, Array, Array]:
    """Return the mean, standard deviation and skew of a flat Dirichlet mean of the sample and one more value.

    With k values whose central moments are m2 and m3: variance = m2 / (k + 1), third = 2 m3 / ((k + 1) (k + 2)).
    """
    size = sample.units + 1
    shift = (unseen - sample.mean) / size
    far = unseen - sample.mean - shift
    second = (sample.units * (sample.second + shift**2) + far**2) / size
    third = (sample.units * (sample.third - 3 * shift * sample.second - shift**3) + far**3) / size
    spread = np.sqrt(second / (size + 1))
    skew = 2 * third / ((size + 1) * (size + 2)) / np.maximum(spread, _TINY) ** 3
    return sample.mean + shift, spread, skew
