"""The search of one run: test every measure, date those that changed, and put them in order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from qakit.failures.phrases import Indices
from qakit.scores.formulas import LEVEL, Array
from qakit.scores.intervals import GROUP, UNIT, means
from qakit.scores.undecided import MOST_UNDECIDED, UNDECIDED, Scale, bounded
from qakit.training.trend.changes import Cells
from qakit.training.trend.measures import Measure, fixed_measures, read_rows
from qakit.training.trend.onsets import Onset, find_end, find_onset, last_quarter
from qakit.training.trend.wording import changing_phrases, rising_answers

_FAMILIES = 3  # the fixed measures, the phrases and the answers share the false-positive rate
_CAUSES = ("variety", "phrase", "length")  # what the model does, from which symptoms and scores follow
_ALWAYS_DRAWN = ("reward", "accuracy", "length")


@dataclass(eq=False)
class Finding:
    measure: Measure
    strength: float = 0.0
    p_value: float | None = None
    onset: Onset | None = None
    direction: float = 0.0  # of the change at the onset


def search(frame: pl.DataFrame, steps: pl.Series, groups: int) -> list[dict[str, Any]]:
    """Return the rows of `trends` for one of several `groups`. `steps` holds the group's steps in order."""
    rows = read_rows(frame, steps)
    if len(steps) == 2:
        paired = _paired(rows)
        frame, rows = frame.filter(paired), rows.filter(paired)
    searches = groups * _FAMILIES
    fixed = fixed_measures(frame, rows)
    measures = [*fixed, *rising_answers(rows, searches), *changing_phrases(rows, searches)]
    run = _Run(rows, steps)
    findings = [run.examine(measure, searches * (measure.tests or len(fixed))) for measure in measures]
    findings = [each for each in findings if each.onset or each.measure.tests is None]
    _share_onsets(findings)
    return [run.describe(finding) for finding in _in_order(findings)]


def _paired(rows: pl.DataFrame) -> pl.Series:
    """Keep the tasks that two checkpoints share, unless those are under half of the smaller one's."""
    shared = rows.select(pl.col("step").n_unique().over("task") == 2).to_series()
    fewest = min(part["task"].n_unique() for part in rows.select("step", "task").partition_by("step"))
    return shared | (2 * rows["task"].filter(shared).n_unique() < fewest)


class _Run:
    def __init__(self, rows: pl.DataFrame, steps: pl.Series) -> None:
        self.step, self.unit = rows["step"].to_numpy(), rows["unit"].to_numpy()
        self.steps = steps
        has_distances = steps.dtype.is_numeric() or steps.dtype.is_temporal()
        self.times = steps.to_physical().cast(pl.Float64).to_numpy() if has_distances else np.arange(float(len(steps)))
        self.all_cells = Cells(self.step, self.unit)

    def examine(self, measure: Measure, tests: int) -> Finding:
        """Test each transform of a measure. The strongest decides, and a more precise one may narrow its onset."""
        transforms = measure.transforms or (measure.filled(0.5),)
        findings = [self._follow(measure, _numbers(values), tests * len(transforms)) for values in transforms]
        best = max(findings, key=lambda each: each.strength)
        if interval := best.onset:
            onsets = [
                each.onset for each in findings if each.onset and interval.low <= each.onset.step <= interval.high
            ]
            best.onset = min(onsets, key=lambda onset: onset.high - onset.low)
        return best

    def _follow(self, measure: Measure, values: Array, tests: int) -> Finding:
        """Test for a change and date it. If the steps before that onset hold a change too, date that one."""
        known = ~np.isnan(values)
        finding = Finding(measure)
        while True:
            cells = self.all_cells if known.all() else Cells(self.step[known], self.unit[known])
            if len(cells.steps) < 2:
                return finding
            cell_means = cells.means(values[known])
            change = cells.test_one(cell_means)
            strength = float(change.strength[0]) / measure.design_effect**0.5
            direction = change.direction[0]
            onset = None
            if cells.p_value(strength, tests) <= LEVEL:
                onset = find_onset(cells, cell_means, self.times, direction)
            if onset and measure.is_open().any():
                # The change must hold even if every undecided row counts against it.
                least, most = _numbers(measure.filled(0)), _numbers(measure.filled(1))
                against = np.where((self.step >= onset.step) == (direction > 0), least, most)
                worst = cells.test_one(cells.means(against[known]))
                strength = min(strength, float(worst.strength[0])) if worst.direction[0] == direction else 0.0
            p_value = float(cells.p_value(strength, tests))
            if finding.p_value is None:
                finding.strength, finding.p_value = strength, p_value
            if not onset or p_value > LEVEL:
                return finding
            finding.direction, finding.onset = direction, onset
            known &= self.step < onset.step

    def describe(self, finding: Finding) -> dict[str, Any]:
        measure, onset = finding.measure, finding.onset
        before, after = self._levels(finding)
        return {
            "measure": measure.name,
            "kind": measure.kind,
            "before": before,
            "after": after,
            "onset": self.steps[onset.step] if onset else None,
            "p_value": finding.p_value,
            "onset_low": self.steps[onset.low] if onset else None,
            "onset_high": self.steps[onset.high] if onset else None,
            "undecided": measure.is_open().sum(),
            "over": self.steps.name,
            "regex": measure.regex,
            "curve": self._curve(measure) if onset or measure.kind in _ALWAYS_DRAWN else None,
        }

    def _levels(self, finding: Finding) -> tuple[float | None, float | None]:
        """Return a measure's mean before its change, and where the change has led."""
        values = _numbers(finding.measure.values)
        known = ~np.isnan(values)
        sizes = np.bincount(self.step[known | finding.measure.is_open().to_numpy()])
        totals = np.bincount(self.step[known], values[known], len(sizes))
        counts = np.bincount(self.step[known], minlength=len(sizes))
        seen = np.flatnonzero(sizes)

        def level(steps: Indices) -> float | None:
            size, count = sizes[steps].sum(), counts[steps].sum()
            return float(totals[steps].sum() / count) if count and size - count <= MOST_UNDECIDED * size else None

        if not finding.onset:
            first_half, second_half = np.array_split(seen, 2)
            return level(first_half), level(second_half)
        start, end = int(np.searchsorted(seen, finding.onset.step)), len(seen)
        if 0 < start < end:
            levels = totals / np.maximum(counts, 1)
            variance = float(np.var(values[known] - levels[self.step[known]]))
            end = find_end(levels[seen], sizes[seen], variance, start, finding.direction)
        return level(seen[:start]), level(seen[last_quarter(start, end)])

    def _curve(self, measure: Measure) -> list[dict[str, Any]]:
        rows = pl.DataFrame({GROUP: self.step, UNIT: self.unit, "value": measure.values, UNDECIDED: measure.is_open()})
        curve = bounded(means, rows, pl.col("value"), "mean", "", Scale.of(measure.values)).sort(GROUP)
        if measure.design_effect != 1:
            margin = (pl.col("low", "high") - pl.col("mean")) * measure.design_effect**0.5
            curve = curve.with_columns((margin + pl.col("mean")).clip(0, 1))
        return curve.select("mean", "low", "high", at=self.steps.gather(curve[GROUP])).to_dicts()


def _numbers(values: pl.Series) -> Array:
    return values.cast(pl.Float64).to_numpy()


def _share_onsets(findings: list[Finding]) -> None:
    """One change moves several measures, so each onset takes the step of the most precise one within its interval."""
    narrowest_first = sorted((each.onset for each in findings if each.onset), key=lambda onset: onset.high - onset.low)
    for finding in findings:
        if own := finding.onset:
            step = next(other.step for other in narrowest_first if own.low <= other.step <= own.high)
            finding.onset = Onset(step, own.low, own.high)


def _in_order(findings: list[Finding]) -> list[Finding]:
    """Sort by strength, but put a change in what the model writes before the changes that it may have caused."""
    findings = sorted(findings, key=lambda each: (each.p_value is None, each.p_value, -each.strength))
    leaders = {each.measure.kind: each for each in reversed(findings) if each.measure.kind in _CAUSES}.values()

    def place(finding: Finding) -> tuple[int, bool]:
        causes = [] if finding in leaders else [leader for leader in leaders if _may_cause(leader, finding)]
        last = max([finding, *causes], key=findings.index)
        return findings.index(last), last is not finding

    return sorted(findings, key=place)


def _may_cause(leader: Finding, other: Finding) -> bool:
    if not (leader.onset and other.onset):
        return False
    together = leader.onset.low <= other.onset.high and other.onset.low <= leader.onset.high
    return together and leader.strength >= other.strength / 2
