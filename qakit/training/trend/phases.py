"""A measure's rises and falls in order, where `trends` dates only its first change."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from qakit.scores.formulas import LEVEL, Array
from qakit.scores.undecided import MOST_UNDECIDED
from qakit.training.trend.changes import Cells
from qakit.training.trend.onsets import Onset, find_onset

_WINDOWS = 10  # a level is the mean over a tenth of the steps
_SEARCHES = 4  # accuracy, the reward, pay for wrong answers and missing answers share the false-positive rate
_ROUNDING = 1e-9
RISE, FALL = 1, -1


@dataclass(frozen=True)
class Level:
    """A mean over the steps `first` to `last`, or None if over a tenth of their rows are undecided."""

    first: int
    last: int
    mean: float | None
    low: float  # with each undecided row at its least
    high: float


@dataclass(frozen=True)
class Phase:
    direction: int
    onset: int
    earliest: int  # the 95% interval of the onset
    latest: int
    previous: int  # the step before `earliest`
    before: Level
    after: Level

    def is_plain(self) -> bool:
        """Return whether the two levels themselves show the move."""
        return self.after.low > self.before.high if self.direction == RISE else self.after.high < self.before.low


def phases(
    rows: pl.DataFrame, direction: int, value: pl.Expr, ends: tuple[pl.Expr, pl.Expr] | None = None
) -> list[Phase]:
    """Return one run's largest real move in `direction`, between any moves the other way before and after it.

    `ends` holds the least and the most that an undecided row's `value` could be. A move must hold at either.
    """
    low, high = (value.fill_null(end) for end in ends) if ends else (value, value)
    has_sources = "cluster" in rows.columns and rows["cluster"].n_unique() > 1
    unit = pl.coalesce("cluster", "task_id") if has_sources else pl.col("task_id")
    table = rows.select("step", unit=unit.rank("dense"), value=value, low=low, high=high)
    table = table.filter(pl.col("low").is_not_null() | pl.col("high").is_not_null())
    return _Curve(table).phases(direction) if table["step"].n_unique() > 1 else []


class _Curve:
    """Steps are named by their index here, and a window by the index of its first step."""

    def __init__(self, table: pl.DataFrame) -> None:
        self.steps, self.step = np.unique(table["step"].to_numpy(), return_inverse=True)
        self.unit = table["unit"].cast(pl.Int64).to_numpy()
        self.value, self.low, self.high = (table[name].cast(pl.Float64).to_numpy() for name in ("value", "low", "high"))
        self.width = max(1, len(self.steps) // _WINDOWS)
        # How far up, and how far down, each window is sure to lie, whatever its undecided rows hold.
        low, high = self._windows(self.low), self._windows(self.high)
        self.reach = {RISE: np.where(np.isnan(low), -np.inf, low), FALL: np.where(np.isnan(high), -np.inf, -high)}

    def _windows(self, values: Array) -> Array:
        totals, sizes = (
            np.convolve(np.bincount(self.step, each), np.ones(self.width), "valid")
            for each in (np.nan_to_num(values), ~np.isnan(values))
        )
        means: Array = totals / np.where(sizes > 0, sizes, np.nan)
        return means

    def phases(self, direction: int) -> list[Phase]:
        end = len(self.steps)
        if main := self._largest(direction, 0, end):
            moves = [self._largest(-direction, 0, main[1].step), main, self._largest(-direction, main[2], end)]
        else:
            moves = [self._largest(-direction, 0, end)]
        real = [move for move in moves if move]
        stops = [*(onset.step for _, onset, _ in real[1:]), end]
        found = [self._phase(*move, stop) for move, stop in zip(real, stops, strict=False)]
        return [phase for phase in found if phase.is_plain()]

    def _largest(self, direction: int, start: int, stop: int) -> tuple[int, Onset, int] | None:
        """Test the largest move between two windows in these steps. Return its direction, onset and furthest window."""
        places = slice(start, max(start, stop - self.width + 1))
        ends, starts = self.reach[direction][places], self.reach[-direction][places]
        gains = ends + np.maximum.accumulate(starts)
        if not (gains > _ROUNDING).any():
            return None
        # Of equal windows the outermost are taken, so that a flat stretch counts as evidence.
        top = len(gains) - 1 - int(gains[::-1].argmax())
        first, last = start + int(starts[:top].argmax()), start + top
        # The two windows were picked for their difference, so every pair of them counts as a test.
        count = -(-len(self.steps) // self.width)
        tests = _SEARCHES * count * (count - 1) // 2
        # Their neighbours are tested with them, since a lucky stretch of steps seldom has a lucky neighbour.
        inside = (self.step >= max(start, first - self.width)) & (self.step < min(stop, last + 2 * self.width))
        if not self._holds(np.where(inside, self.value, np.nan), direction, tests):
            return None
        known = inside & (self.step < last + self.width) & ~np.isnan(self.value)
        onset = self._onset(known, direction)
        # A move that starts small and soon levels off is dated late, and then the steps before it still hold a move.
        while self._holds(np.where(known := known & (self.step < onset.step), self.value, np.nan), direction, tests):
            onset = self._onset(known, direction)
        against = np.where((self.step >= onset.step) == (direction == RISE), self.low, self.high)
        return (direction, onset, last) if self._holds(np.where(inside, against, np.nan), direction, tests) else None

    def _onset(self, known: Any, direction: int) -> Onset:
        cells = Cells(self.step[known], self.unit[known])
        return find_onset(cells, cells.means(self.value[known]), self.steps.astype(float), direction)

    def _holds(self, values: Array, direction: int, tests: int) -> bool:
        known = ~np.isnan(values)
        if len(np.unique(self.step[known])) < 2:
            return False
        cells = Cells(self.step[known], self.unit[known])
        change = cells.test_one(cells.means(values[known]))
        return bool(change.direction[0] == direction and cells.p_value(change.strength[0], tests) <= LEVEL)

    def _phase(self, direction: int, onset: Onset, furthest: int, stop: int) -> Phase:
        """Describe a move by the steps just before it, and by the last before `stop` unless half of it was undone."""
        last = max(stop - self.width, 0)
        gains = self.reach[direction] + self.reach[-direction][max(onset.step - self.width, 0)]
        if gains[last] < gains[furthest] / 2:
            last = furthest
        dates = (self.steps[place].item() for place in (onset.step, onset.low, onset.high, onset.low - 1))
        before = self._level(max(onset.step - self.width, 0), onset.step)
        at, earliest, latest, previous = dates
        after = self._level(max(last, onset.step), max(last + self.width, onset.step + 1))
        return Phase(direction, at, earliest, latest, previous, before, after)

    def _level(self, start: int, stop: int) -> Level:
        inside = (self.step >= start) & (self.step < stop)
        value, low, high = (pl.Series(each[inside]).fill_nan(None) for each in (self.value, self.low, self.high))
        is_known = value.null_count() <= MOST_UNDECIDED * len(value)
        means = pl.DataFrame({"mean": value, "low": low, "high": high}).mean().row(0)
        first, last = self.steps[start].item(), self.steps[stop - 1].item()
        return Level(
            first, last, means[0] if is_known else None, means[1] or 0.0, 1.0 if means[2] is None else means[2]
        )
