"""The test of whether a measure changed: a score test at several cuts, each between earlier and later steps.

A unit is a task, or a cluster of tasks, and a cell is a unit's rows at one step. The evidence has two parts,
weighted by their precision as in a random-effects model: how units differ from themselves across the cut, and how units
that came later differ from those that came earlier. With the same tasks at every step only the first is left, which is
a paired test. With new tasks at every step only the second is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from qakit.failures.phrases import Indices
from qakit.scores.formulas import Array

_EVEN_CUTS = 16
_STEPS_FOR_JITTER = 10
_PRIOR_REPEATS = 5  # a few chance repeats of a task say little about its variance
_TINY = 1e-30


@dataclass(frozen=True)
class Changes:
    """For each column tested: its `strength` as a z-score, its best `cut`, and its `direction` there."""

    strength: Array
    cut: Indices
    direction: Array
    units: Indices  # in how many it is not zero


class Cells:
    """The cells of some rows, sorted by unit. `steps` lists the steps seen, and `step` holds indices into that list."""

    def __init__(self, steps: Indices, units: Indices) -> None:
        self.steps, places = np.unique(steps, return_inverse=True)
        keys, self.of_row, self.sizes = np.unique(
            units * len(self.steps) + places, return_inverse=True, return_counts=True
        )
        self.step = keys % len(self.steps)
        self.unit = np.unique(keys // len(self.steps), return_inverse=True)[1]
        self.per_step = np.bincount(self.step)
        self.per_unit = np.bincount(self.unit)
        self.cuts = _cuts(len(self.steps))

    def means(self, values: Array) -> Array:
        return np.bincount(self.of_row, values) / self.sizes

    def step_means(self, means: Array) -> Array:
        return np.bincount(self.step, means) / self.per_step

    def shares(self, marks: Any) -> Any:
        """Turn a sparse array of rows by columns into one of cells by columns."""
        return self._averager @ marks

    def p_value(self, strength: Any, tests: int) -> Any:
        """Correct for both directions, the cuts and the other `tests` (Bonferroni)."""
        return np.minimum(special.ndtr(-strength) * 2 * len(self.cuts) * tests, 1)

    def test_one(self, means: Array) -> Changes:
        centred = means - np.median(means)
        centred[np.abs(centred) <= 1e-9 * np.abs(means).max()] = 0  # rounding is no change
        return self.test(sparse.csc_array(centred[:, None] / max(np.abs(centred).max(), _TINY)))

    def test(self, matrix: Any) -> Changes:
        """Test each column of a sparse array of cells by columns."""
        unit_means, within, between = self._moments(matrix)
        later_in_unit, cut_within, cut_between = self._contrasts
        cells, units = len(self.step), len(self.per_unit)
        repeated = self.per_unit[self.per_unit > 1].sum()

        overall = (within[0] + between[0]) / (cells - 1) + _TINY
        prior = _PRIOR_REPEATS * (1 - repeated / cells)
        variance_within = np.maximum((within[0] + prior * overall) / (cells - units + prior), 1e-9 * overall)
        variance_between = np.maximum(between[0] / max(units - 1, 1), variance_within)

        step_sums = (matrix.T @ self._by_step).toarray()
        from_step_on = np.cumsum(step_sums[:, ::-1], axis=1)[:, ::-1]
        expected = unit_means @ later_in_unit
        score = (from_step_on[:, self.cuts] - expected) / variance_within
        score += (expected - from_step_on[:, :1] * later_in_unit.sum(axis=0) / cells) / variance_between
        information_within = cut_within[0] / variance_within
        information = information_within + cut_between[0] / variance_between
        z = np.abs(score) / np.sqrt(information * self._unevenness * self._jitter(step_sums, overall))

        share = information_within / information
        skew = share**1.5 * _worst_skew(within, cut_within, repeated, cells - units)
        skew += (1 - share) ** 1.5 * _worst_skew(between, cut_between, units, units)
        strengths = _as_normal(z, skew)
        columns, best = np.arange(len(z)), strengths.argmax(axis=1)
        direction = np.sign(score[columns, best])
        return Changes(strengths[columns, best], self.cuts[best], direction, np.diff(unit_means.indptr))

    def _moments(self, matrix: Any) -> tuple[Any, Array, Array]:
        """Return each column's unit means, and its sums of squares and of fourth powers within and between units."""
        matrix = matrix.tocsc()
        matrix.sort_indices()
        width = matrix.shape[1]
        column = np.repeat(np.arange(width), np.diff(matrix.indptr))
        unit = self.unit[matrix.indices]
        # A column's entries for one unit lie together.
        starts = np.flatnonzero(np.diff(column * len(self.per_unit) + unit, prepend=-1))
        entries = np.diff(starts, append=len(unit))
        size, owner = self.per_unit[unit[starts]], column[starts]
        means = np.add.reduceat(matrix.data, starts) / size
        grand = np.bincount(column, matrix.data, width) / len(self.step)

        of_entries = (matrix.data - np.repeat(means, entries)) ** 2
        of_zeros = means**2
        of_units = size * (means - grand[owner]) ** 2
        within, between = [], []
        for power in (1, 2):
            zeros = np.bincount(owner, (size - entries) * of_zeros**power, width)
            within.append(np.bincount(column, of_entries**power, width) + zeros)
            empty_units = (self.per_unit**power).sum() - np.bincount(owner, size**power, width)
            between.append(np.bincount(owner, of_units**power, width) + empty_units * grand ** (2 * power))
        ends = np.searchsorted(owner, np.arange(width + 1))
        unit_means = sparse.csr_array((means, unit[starts], ends), shape=(width, len(self.per_unit)))
        return unit_means, np.array(within)[:, :, None], np.array(between)[:, :, None]

    @cached_property
    def _contrasts(self) -> tuple[Indices, Array, Array]:
        """Return each unit's number of cells after each cut, and the same sums as `_moments` for being after it."""
        later = np.column_stack([np.bincount(self.unit, self.step >= cut) for cut in self.cuts])
        size = self.per_unit[:, None]
        share = later / size
        spread = share * (1 - share)
        apart = size * (share - later.sum(axis=0) / len(self.step)) ** 2
        within = np.array([(size * spread).sum(axis=0), (size * spread * (1 - 3 * spread)).sum(axis=0)])
        return later, within, np.array([apart.sum(axis=0), (apart**2).sum(axis=0)])

    @cached_property
    def _unevenness(self) -> Array:
        """Return the design effect of a cut whose smaller side has fewer samples of each task, and so noisier cells."""
        sides = (self.step >= cut for cut in self.cuts)
        noise = np.array([np.average(1 / self.sizes, weights=(side - side.mean()) ** 2) for side in sides])
        return np.maximum(noise / np.mean(1 / self.sizes), 1)

    def _jitter(self, step_sums: Array, variance: Array) -> Array:
        """Return the design effect of steps that differ from their neighbours by more than their tasks explain."""
        if len(self.steps) < _STEPS_FOR_JITTER:
            return np.ones_like(variance)
        noise = np.convolve(1 / self.per_step, [1, 4, 1], "valid")
        bends = np.diff(step_sums / self.per_step, n=2, axis=1) ** 2 / noise
        calm = np.partition(bends, -2, axis=1)[:, :-2]  # a jump bends the curve twice
        return np.maximum(calm.mean(axis=1, keepdims=True) / variance, 1)

    @cached_property
    def _by_step(self) -> Any:
        return sparse.csr_array((np.ones(len(self.step)), (np.arange(len(self.step)), self.step)))

    @cached_property
    def _averager(self) -> Any:
        return sparse.csc_array((1 / self.sizes[self.of_row], (self.of_row, np.arange(len(self.of_row)))))


def _cuts(steps: int) -> Indices:
    """Return the first step after each cut: evenly spread, and closer towards both ends."""
    even = np.linspace(0, steps, _EVEN_CUTS + 1).round().astype(int)
    near = 2 ** np.arange(max(steps // _EVEN_CUTS, 1).bit_length())
    cuts = np.unique(np.concatenate([even, near, steps - near]))
    return cuts[(cuts > 0) & (cuts < steps)]


def _worst_skew(values: Array, contrast: Array, count: int, freedom: int) -> Array:
    """Bound the skew of a sum of products. A squared skew is at most the kurtosis less one (Pearson, 1916)."""
    bounds = [np.maximum(count * fourth / (second**2 + _TINY) - 1, 0) for second, fourth in (values, contrast)]
    return np.sqrt(bounds[0] * bounds[1] / max(freedom, 1))


def _as_normal(z: Array, skew: Array) -> Array:
    """Return the z-score that is as rare as `z` is in a gamma distribution of this skew: its root deviance.

    Without this, a few uses of a rare phrase in the last step would look like a sure change.
    """
    skew = np.maximum(skew, 1e-3)
    excess = z * skew / 2
    return np.sqrt(8 * np.maximum(excess - np.log1p(excess), 0)) / skew
