"""Where a change began.

Curves that are flat until some step, and then jump, climb or both, are fitted to the steps' means. Each start is
weighted by the likelihood of its curves. The onset is the median of those weights, and its range holds 95% of them.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import special

from qakit.failures.phrases import Indices
from qakit.scores.formulas import Array
from qakit.training.trend.changes import Cells

_JUMPS = (0, 0.08, 0.16, 0.3, 0.55)  # the share of the change that comes at once
_SPANS = (1, 0.7, 0.45, 0.25, 0.1)  # the share of the remaining run that the climb takes
_POWERS = (1, 1.6)  # a straight climb, and one that gathers speed
_SHAPES = np.array([*itertools.product(_JUMPS, _SPANS, _POWERS), (1, 1, 1)])
_PLAIN_JUMP = 0.25  # the prior weight of the last shape
_STARTS_AT_ONCE = 48
_LEAST_TASK_SHARE = 0.2  # of the variance, below which allowing for tasks adds more noise than it removes
_POOR_FIT = 1.5
_FEWEST_LATER, _MOST_LATER = 4, 40  # steps after the start
_PLAIN = 5  # standard errors


@dataclass(frozen=True)
class Onset:
    """The first step that differs, and its range."""

    step: int
    low: int
    high: int


def find_onset(cells: Cells, means: Array, times: Array, direction: float) -> Onset:
    """Date a change in the cells' `means`. `times` places every step of the run on its axis."""
    if len(cells.steps) == 2:
        return Onset(*[int(cells.steps[1])] * 3)
    curve = _Curve(cells, means, times[cells.steps], direction)
    places = _locate(curve)
    if curve.fits_poorly() and curve.stop_at_turn(places[0]):
        places = _locate(curve)
    # A long run takes turns that no simple curve follows, and its far end must not decide where the change began.
    while curve.is_too_long(places[0]) and curve.shorten(places[0]):
        places = _locate(curve)
    return Onset(*cells.steps[places].tolist())


def find_end(levels: Array, sizes: Indices, variance: float, start: int, direction: float) -> int:
    """Give the place after the last step of a change: the end of the run, unless over half of it was plainly undone.

    `levels` are the steps' means of `sizes` values each, and `variance` is that of one value within its step.
    """
    gains = direction * (levels[start:] - np.average(levels[:start], weights=sizes[:start]))
    sizes = sizes[start:]
    # The change lasted for the stretch of steps that differs most clearly from those before.
    turn = int(np.argmax(np.cumsum(gains * sizes) / np.sqrt(np.cumsum(sizes)))) + 1
    stretches = last_quarter(0, turn), last_quarter(0, len(gains))
    at_turn, at_end = (np.average(gains[each], weights=sizes[each]) for each in stretches)
    error = np.sqrt(variance * sum(1 / sizes[each].sum() for each in stretches))
    return start + turn if at_turn - at_end > max(at_turn / 2, _PLAIN * error) else len(levels)


def last_quarter(start: int, end: int) -> slice:
    return slice(start + (end - start) * 3 // 4, end)


def _locate(curve: "_Curve") -> Indices:
    """Give the median start and the ends of its range. Many starts are tried coarsely at first, and then closer."""
    starts = np.arange(1, len(curve.levels))
    while True:
        tried = starts[np.unique(np.linspace(0, len(starts) - 1, _STARTS_AT_ONCE).round().astype(int))]
        places = np.searchsorted(np.cumsum(curve.weights(tried)), [0.5, 0.025, 0.975, 0.001, 0.999])
        first, last = tried[max(places[3] - 1, 0)], tried[min(places[4] + 1, len(tried) - 1)]
        if len(tried) == len(starts) or last - first > len(starts) / 2:
            return tried[places[:3]]
        starts = np.arange(first, last + 1)


class _Curve:
    def __init__(self, cells: Cells, means: Array, times: Array, direction: float) -> None:
        self.times = times
        self.direction = direction
        self.sizes = cells.per_step
        self.is_share = bool(means.min() >= 0 and means.max() <= 1)
        means = means - _unit_effects(cells, means)
        levels = cells.step_means(means)
        squares = ((means - levels[cells.step]) ** 2).sum()
        self.levels = np.clip(levels, 0, 1) if self.is_share else levels
        scale = self.levels * (1 - self.levels) if self.is_share else 1
        self.variance = squares / max((self.sizes - 1).sum(), 1)
        self.dispersion = squares / max(((self.sizes - 1) * scale).sum(), 1e-9)
        self.edge = 0.01 / self.sizes.mean()  # how near a fitted share may come to 0 or 1
        self.misfit = 0.0  # the dispersion that the best curve so far would need

    def fits_poorly(self) -> bool:
        return self.misfit > _POOR_FIT * self.dispersion

    def is_too_long(self, start: int) -> bool:
        return len(self.levels) - start > _MOST_LATER or self.fits_poorly()

    def stop_at_turn(self, start: int) -> bool:
        """Drop the steps at which a change is undone, since no curve turns back. Tell whether there were any."""
        end = find_end(self.levels, self.sizes, self.variance, start, self.direction)
        is_undone = end < len(self.levels)
        self._keep(end)
        return is_undone

    def shorten(self, start: int) -> bool:
        """Drop the later half of the steps from `start` on, unless the change would not be plain in the rest."""
        end = (start + len(self.levels)) // 2
        if end - start < _FEWEST_LATER:
            return False
        base = np.average(self.levels[:start], weights=self.sizes[:start])
        last = slice((start + end) // 2, end)
        level = np.average(self.levels[last], weights=self.sizes[last])
        middle = (base + level) / 2
        variance = max(self.misfit, self.dispersion) * (middle * (1 - middle) if self.is_share else 1)
        error = np.sqrt(variance * (1 / self.sizes[:start].sum() + 1 / self.sizes[last].sum()))
        if (level - base) * self.direction <= _PLAIN * error:
            return False
        self._keep(end)
        return True

    def _keep(self, end: int) -> None:
        self.levels, self.sizes, self.times = self.levels[:end], self.sizes[:end], self.times[:end]

    def weights(self, starts: Indices) -> Array:
        deviances = np.array([self._deviances(start) for start in starts])
        self.misfit = deviances.min() / max(len(self.levels) - 3, 1)
        dispersion = max(self.dispersion, self.misfit, 1e-12 * deviances.max(), 1e-300)
        prior = np.append(np.full(len(_SHAPES) - 1, (1 - _PLAIN_JUMP) / (len(_SHAPES) - 1)), _PLAIN_JUMP)
        weights = (np.exp((deviances.min() - deviances) / (2 * dispersion)) * prior).sum(axis=1)
        return weights / weights.sum()

    def _deviances(self, start: int) -> Array:
        """Give each shape's misfit. That of a share is binomial, so a first use after none counts for much."""
        jump, span, power = _SHAPES.T[:, :, None]
        elapsed = np.maximum(self.times - self.times[start - 1], 0)
        shapes = (jump + (1 - jump) * np.minimum(elapsed / (span * elapsed[-1]), 1) ** power) * (elapsed > 0)
        base = np.average(self.levels[:start], weights=self.sizes[:start])
        rise = (shapes * self.sizes * (self.levels - base)).sum(axis=1) / (shapes**2 * self.sizes).sum(axis=1)
        fitted = base + shapes * np.where(rise * self.direction > 0, rise, 0)[:, None]
        if not self.is_share:
            return (self.sizes * (self.levels - fitted) ** 2).sum(axis=1)
        fitted = np.clip(fitted, self.edge, 1 - self.edge)
        entropy = special.rel_entr(self.levels, fitted) + special.rel_entr(1 - self.levels, 1 - fitted)
        return 2 * (self.sizes * entropy).sum(axis=1)


def _unit_effects(cells: Cells, means: Array) -> Array:
    """Give what each cell owes to its task, shrunk by how little is known of it (the best linear predictor)."""
    rest = means - cells.step_means(means)[cells.step]
    sums = np.bincount(cells.unit, rest)
    pairs = (cells.per_unit * (cells.per_unit - 1)).sum()
    if pairs < len(means) / 4 or not rest.any():
        return np.zeros(len(means))
    correlation = min(((sums**2).sum() - (rest**2).sum()) / pairs / np.mean(rest**2), 0.99)
    if correlation < _LEAST_TASK_SHARE:
        return np.zeros(len(means))
    return (sums / (cells.per_unit + (1 - correlation) / correlation))[cells.unit]
