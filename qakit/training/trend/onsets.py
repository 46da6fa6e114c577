"""Where a change began, by least squares on a hinge: a curve that is flat, and then jumps, climbs or both."""

from dataclasses import dataclass

import numpy as np

from qakit.failures.phrases import Indices
from qakit.scores.formulas import Array
from qakit.training.trend.changes import Cells

_JUMPS = np.linspace(0, 1, 21)[:, None]  # the share of the change that comes at once
_CRITICAL_RATIO = 7.35  # the 95% point of the likelihood ratio for a change point (Hansen, 2000)
_CLEAR_REVERSAL = 5  # standard errors
_LEAST_CORRELATION = 0.2  # within tasks, below which allowing for them adds more noise than it removes
_BACKFITS = 10


@dataclass(frozen=True)
class Onset:
    """The first step that differs, and its confidence interval."""

    step: int
    low: int
    high: int


def find_onset(cells: Cells, means: Array, times: Array, direction: float) -> Onset:
    """Date a change in the cells' `means`. `times` places every step of the run on its axis."""
    means = _without_task_effects(cells, means)
    levels, sizes, times = cells.step_means(means), cells.per_step, times[cells.steps]
    variance = float(np.var(means - levels[cells.step]))
    errors = _squared_errors(times, direction * levels, sizes)
    # A hinge cannot turn back, so a change that was undone is fitted up to its turn.
    end = find_end(levels, sizes, variance, int(errors.argmin()) + 1, direction)
    errors = _squared_errors(times[:end], direction * levels[:end], sizes[:end])
    # The residuals of a few steps say little about the noise, so the variance within steps counts as one more.
    noise = (max(errors.min(), 0) + variance) / max(end - 3, 1)
    starts = cells.steps[1:end]
    plausible = starts[errors <= errors.min() + _CRITICAL_RATIO * noise]
    return Onset(int(starts[errors.argmin()]), int(plausible[0]), int(plausible[-1]))


def _without_task_effects(cells: Cells, means: Array) -> Array:
    """Subtract each task's random effect, so that a step with easier tasks does not look like the onset.

    Step means and task effects (best linear unbiased predictors) are fitted in turn.
    """
    residuals = means - cells.step_means(means)[cells.step]
    pairs = (cells.per_unit * (cells.per_unit - 1)).sum()
    if pairs < len(means) / 4 or not residuals.any():  # too few tasks come back
        return means
    covariance = ((np.bincount(cells.unit, residuals) ** 2).sum() - (residuals**2).sum()) / pairs
    correlation = min(covariance / np.mean(residuals**2), 0.99)
    if correlation < _LEAST_CORRELATION:
        return means
    for _ in range(_BACKFITS):
        effects = np.bincount(cells.unit, residuals) / (cells.per_unit + (1 - correlation) / correlation)
        adjusted = means - effects[cells.unit]
        residuals = means - cells.step_means(adjusted)[cells.step]
    return adjusted


def _squared_errors(times: Array, levels: Array, weights: Indices) -> Array:
    """Return the weighted sum of squared errors of the best rising hinge that starts at each step but the first.

    The hinge x is 0 before its start and 1 + slope * t from there on, where t is the time up to the last step. A
    regression on it explains cov(x, y)² / var(x). Its sums are cumulative, so all starts take one pass.
    """

    def from_start(values: Array) -> Array:
        return np.cumsum((weights * values)[::-1])[::-1][1:]

    t = times - times[-1]
    y = levels - np.average(levels, weights=weights)
    slope = (_JUMPS - 1) / t[:-1]
    count = from_start(np.ones_like(t))
    sum_x = count + slope * from_start(t)
    sum_xx = count + 2 * slope * from_start(t) + slope**2 * from_start(t**2)
    sum_xy = from_start(y) + slope * from_start(t * y)
    explained = np.maximum(sum_xy, 0) ** 2 / (sum_xx - sum_x**2 / weights.sum())
    return (weights * y**2).sum() - explained.max(axis=0)


def find_end(levels: Array, sizes: Indices, variance: float, start: int, direction: float) -> int:
    """Return the index after the last step of a change: the end of the run, unless over half of it was undone.

    `levels` are the steps' means of `sizes` values each, and `variance` is that of one value within its step.
    """
    gains = direction * (levels[start:] - np.average(levels[:start], weights=sizes[:start]))
    sizes = sizes[start:]
    # The change lasted for the stretch of steps that differs most clearly from those before.
    turn = int(np.argmax(np.cumsum(gains * sizes) / np.sqrt(np.cumsum(sizes)))) + 1
    stretches = last_quarter(0, turn), last_quarter(0, len(gains))
    at_turn, at_end = (np.average(gains[each], weights=sizes[each]) for each in stretches)
    error = np.sqrt(variance * sum(1 / sizes[each].sum() for each in stretches))
    return start + turn if at_turn - at_end > max(at_turn / 2, _CLEAR_REVERSAL * error) else len(levels)


def last_quarter(start: int, end: int) -> slice:
    return slice(start + (end - start) * 3 // 4, end)
