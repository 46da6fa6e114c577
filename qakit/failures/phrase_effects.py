"""The statistics of `patterns`: what a phrase adds to a value, beyond the row's stratum and its length.

The value and the phrase are both regressed on stratum and length, and then one's residuals on the other's
(Frisch, Waugh and Lovell). A task's rows share a weight of one. A unit is a cluster of tasks, or else a task.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special
from scipy.stats import pearson3

from qakit.failures.phrases import LEAST_UNITS, Indices, Phrases, merge_overlapping
from qakit.scores.formulas import LEVEL, Array, t_quantile

_ROWS_FOR_A_SLOPE = 25
_KNOTS = (0.5, 0.8, 0.2, 0.95, 0.05, 0.65, 0.35)  # quantiles of length; a small stratum takes only the first ones
_ROUNDING = 1e-12  # a smaller share of a sum of squares is rounding error
_NO_INFORMATION = 1e-6  # in tasks
_SHORTLIST = 5000  # phrases that a rough test passes on
_ROUGHNESS = 0.7  # the share of the needed z that the rough test must show
_MOST_MISSES = 150  # full tests that may fail before the search ends
_CONFOUNDED_SOUGHT = 3  # among so many of the strongest phrases
_COLLINEAR = 0.75  # the share of a phrase's variance that length explains, from which the two are confounded


@dataclass(frozen=True)
class Effect:
    effect: float
    low: float
    high: float
    p_value: float
    z: float
    mean_with: float = np.nan
    mean_without: float = np.nan


def find_effects(
    phrases: Phrases, values: Array, strata: Indices, tasks: Indices, units: Indices, top: int
) -> dict[int, Effect]:
    """Return at most `top` phrases with their effects, strongest first."""
    search = Search(phrases, values, strata, tasks, units)
    plain = Search(phrases, values, strata, tasks, units, by_length=False)
    effects = {}
    noise = 2 * values.std() / np.sqrt(units.max() + 1)  # in the mean without a phrase
    for phrase, found in (search.confounded_with_length(plain) | search.pick(top)).items():
        with_it, without = _means(values, strata, phrases.rows(phrase))
        gap = with_it - without
        if 0 < gap / found.effect < 1:
            # Length may explain a gap away, but never enlarges it: a straight line can lead beyond 0% or 100%.
            margin = plain.margin(phrase)
            least, most = values.min() - without - noise, values.max() - without + noise
            found = replace(found, effect=gap, low=max(gap - margin, least), high=min(gap + margin, most))
        if gap * found.effect > 0 and found.low * found.high > 0:
            low, high = np.clip([found.low, found.high], -np.ptp(values), np.ptp(values))
            effects[phrase] = replace(found, low=low, high=high, mean_with=with_it, mean_without=without)
    ranked = sorted(effects, key=lambda phrase: (effects[phrase].p_value, -effects[phrase].z))
    return {phrase: effects[phrase] for phrase in list(merge_overlapping(phrases, ranked))[:top]}


def _means(values: Array, strata: Indices, holding: Indices) -> tuple[float, float]:
    """Return the mean of the rows that hold a phrase, and the mean that the others of their strata would give them."""
    lacks = np.ones(len(values))
    lacks[holding] = 0
    counts, totals = np.bincount(strata, lacks), np.bincount(strata, lacks * values)
    holding = holding[counts[strata[holding]] > 0]
    return float(values[holding].mean()), float(np.mean(totals[strata[holding]] / counts[strata[holding]]))


class Baseline:
    """What strata and length explain: a level for each stratum, and after `add_length` a linear spline in length."""

    def __init__(self, strata: Indices, weights: Array) -> None:
        self.weights = weights
        sizes = np.bincount(strata)[strata]
        # Small strata share one line.
        self.groups = np.unique(np.where(sizes >= 2 * _ROWS_FOR_A_SLOPE, strata, -1), return_inverse=True)[1]
        self.basis = sparse.csr_array((len(strata), 0))
        self._add(np.ones(len(strata)), strata)

    def add_length(self, characters: Indices, tokens: Indices) -> None:
        counts = np.bincount(self.groups)
        in_order = characters[np.lexsort((characters, self.groups))]
        knots = [in_order[np.cumsum(counts) - counts + (counts * share).astype(int)] for share in _KNOTS]
        terms = [characters, tokens, *(np.maximum(characters - knot[self.groups], 0) for knot in knots)]
        for number, term in enumerate(terms):
            self._add(np.where(counts[self.groups] >= number * _ROWS_FOR_A_SLOPE, term, 0.0), self.groups)

    def _add(self, term: Array, groups: Indices) -> None:
        """Add a column for each group, orthonormal under the weights to those before (Gram and Schmidt)."""
        rest = self.residual(term)
        squares = np.bincount(groups, self.weights * rest**2)
        is_new = squares > _ROUNDING * np.bincount(groups, self.weights * term**2)
        scaled = rest / np.sqrt(np.where(is_new, squares, np.inf))[groups]
        columns = sparse.csr_array((scaled, (np.arange(len(term)), groups)))
        self.basis = sparse.hstack([self.basis, columns], format="csr")

    def residual(self, values: Array) -> Array:
        return values - self.basis @ ((self.weights * values) @ self.basis)

    def leverage(self) -> Array:
        return self.weights * self.basis.power(2).sum(axis=1)


class Search:
    """Test the phrases of one text column against a value. `strata`, `tasks` and `units` number each row's own."""

    def __init__(
        self, phrases: Phrases, values: Array, strata: Indices, tasks: Indices, units: Indices, by_length: bool = True
    ) -> None:
        self.phrases = phrases
        self.units = units
        self.weights = 1 / np.bincount(tasks)[tasks]
        self.baseline = Baseline(strata, self.weights)
        if by_length:
            self.baseline.add_length(phrases.texts.str.len_chars().to_numpy().astype(np.int64), phrases.lengths)
        centred = values - np.median(values)
        self.residuals = self.baseline.residual(centred)
        self.is_explained = _dot(self.residuals, self.residuals) <= _ROUNDING * _dot(centred, centred)

        # The noise is wider and less skewed at 50% accuracy than at 95%, and may differ by stratum.
        freedom = np.maximum(1 - self.baseline.leverage(), 0)
        fitted = np.round(centred - self.residuals, 12)
        cuts = np.quantile(fitted, np.linspace(0, 1, min(len(values) // 200, 10) + 1)[1:-1])
        classes = (np.searchsorted(cuts, fitted), self.baseline.groups)
        self.variance = np.maximum(*(_ratio_by(each, self.residuals**2, freedom) for each in classes))
        self.third_moments = [_ratio_by(each, self.residuals**3, freedom) for each in classes]
        self.correlation = self._correlation_within_units()

    def confounded_with_length(self, plain: "Search") -> dict[int, Effect]:
        """Return the findings of `plain`, a search that ignores length, that cannot be told from length.

        Allowing for length hides a phrase that marks the same rows, however great its effect: a stock refusal is also
        the shortest reply. But where the few rows that separate the two rule that effect out, it was length's.
        """
        confounded = {}
        for phrase, found in plain.pick(_CONFOUNDED_SOUGHT).items():
            presence = self._presence(phrase)
            if self._squares(presence) > (1 - _COLLINEAR) * self._squares(plain._presence(phrase)):
                continue
            beside = self._test(presence, self.residuals, 1)
            is_ruled_out = beside.high < found.effect if found.effect > 0 else beside.low > found.effect
            if self._squares(presence) < _NO_INFORMATION or not is_ruled_out:
                confounded[phrase] = found
        return confounded

    def margin(self, phrase: int) -> float:
        """Return half the width of a phrase's interval."""
        found = self._test(self._presence(phrase), self.residuals, 1)
        return found.high - found.effect

    def _squares(self, values: Array) -> float:
        return _dot(self.weights * values, values)

    def pick(self, top: int) -> dict[int, Effect]:
        """Pick phrases one by one. Each must pass the corrected test both alone and beside those picked before."""
        if self.is_explained:
            return {}
        shortlist, errors, tests = self._screen()
        matrix = self.phrases.matrix[:, shortlist].T.astype(np.float32)
        found: dict[int, Effect] = {}
        picked: list[Array] = []
        unexplained = self.residuals
        untried = np.ones(len(shortlist), bool)
        misses = 0
        least_strength = _ROUGHNESS * -special.ndtri(LEVEL / 2 / max(tests, 1))
        while len(found) < top:
            strength = np.abs(matrix @ (self.weights * unexplained).astype(np.float32)) / errors * untried
            for place in np.argsort(-strength, kind="stable"):
                if strength[place] < least_strength or misses > _MOST_MISSES:
                    return found
                untried[place] = False
                phrase = int(shortlist[place])
                if any(self.phrases.overlap(phrase, earlier) for earlier in found):
                    continue
                presence = self._presence(phrase)
                alone = self._test(presence, self.residuals, tests)
                if alone.p_value <= LEVEL:
                    for earlier in picked:
                        presence = self._without(presence, earlier)
                    beside = self._test(presence, unexplained, tests)
                    if beside.p_value <= LEVEL and beside.effect * alone.effect > 0:
                        found[phrase] = alone
                        picked.append(presence)
                        unexplained = self._without(unexplained, presence)
                        break
                misses += 1
            else:
                break
        return found

    def _screen(self) -> tuple[Indices, Array, int]:
        """Return the phrases worth a full test with their rough standard errors, and the number of phrases searched."""
        rows = np.arange(len(self.units), dtype=np.int32)
        by_unit = sparse.csr_array((self.weights.astype(np.float32), (rows, self.units.astype(np.int32))))
        terms = np.column_stack([self.weights * self.residuals, self.weights**2, self.weights])
        sums = [np.empty((0, 5))]
        for start in range(0, self.phrases.matrix.shape[1], _SHORTLIST):  # in blocks, to spare memory
            block = self.phrases.matrix[:, start : start + _SHORTLIST].T
            shares = block @ by_unit
            shares.data **= 2
            sums.append(np.column_stack([block @ terms, shares.sum(axis=1), np.diff(shares.indptr)]))
        score, row_squares, weight, unit_squares, units = np.concatenate(sums).T
        absent = 1 - weight / self.weights.sum()
        searched = np.flatnonzero((units >= LEAST_UNITS) & (absent > 1e-9))
        squares = self.correlation * unit_squares + (1 - self.correlation) * row_squares
        errors = np.sqrt((squares * absent)[searched] * self.variance.mean())
        best = np.argsort(-np.abs(score[searched]) / errors, kind="stable")[:_SHORTLIST]
        return searched[best], errors[best], len(searched)

    def _presence(self, phrase: int) -> Array:
        holds = np.zeros(len(self.units))
        holds[self.phrases.rows(phrase)] = 1
        return self.baseline.residual(holds)

    def _without(self, values: Array, other: Array) -> Array:
        weighted = self.weights * other
        return values - other * _dot(weighted, values) / _dot(weighted, other)

    def _test(self, presence: Array, residuals: Array, tests: int) -> Effect:
        """Return a phrase's slope, with a score test that is corrected for the number of `tests` (Bonferroni).

        The variance is the larger of two: that of equally correlated rows in a unit, which holds for rare phrases,
        and the cluster-robust one (Liang and Zeger, 1986), which holds for any correlation.
        """
        weighted = self.weights * presence
        information = _dot(weighted, presence)
        if information < _NO_INFORMATION:  # the phrase only marks a stratum, or a length
            return Effect(0, 0, 0, 1, 0)
        score = _dot(weighted, residuals)
        effect = score / information

        noise = weighted * np.sqrt(self.variance)
        shared = np.bincount(self.units, noise)
        by_unit = self.correlation * shared**2 + (1 - self.correlation) * np.bincount(self.units, noise**2)
        unit_scores = np.bincount(self.units, weighted * (residuals - effect * presence)).astype(float)
        if not by_unit.any():
            return Effect(0, 0, 0, 1, 0)
        error = np.sqrt(max(by_unit.sum(), _dot(unit_scores, unit_scores)))

        # Each unit is given the skew of a single row, which is the worst case.
        unit_skews = (self._unit_skews(noise, third) for third in self.third_moments)
        cubes = by_unit * np.sqrt(by_unit)
        skew = max(np.sign(score) * _dot(cubes, each) for each in unit_skews) / by_unit.sum() ** 1.5
        z = abs(score) / error
        units = by_unit.sum() ** 2 / _dot(by_unit, by_unit)  # Kish's effective number
        margin = float(t_quantile(units) * error / information)
        return Effect(effect, effect - margin, effect + margin, min(2 * tests * skewed_tail(z, skew), 1.0), z)

    def _unit_skews(self, noise: Array, third_moment: Array) -> Array:
        row_skews = third_moment / np.maximum(self.variance * np.sqrt(self.variance), 1e-300)
        squares = noise**2
        totals = np.bincount(self.units, squares * np.sign(noise) * row_skews)
        return totals / np.maximum(np.bincount(self.units, squares), 1e-300)

    def _correlation_within_units(self) -> float:
        weighted = self.weights * self.residuals
        products = np.bincount(self.units, weighted) ** 2 - np.bincount(self.units, weighted**2)
        pairs = np.bincount(self.units, self.weights) ** 2 - np.bincount(self.units, self.weights**2)
        most = pairs.sum() * np.average(self.residuals**2, weights=self.weights)
        return float(np.clip(products.sum() / most, 0, 1)) if most > 0 else 1.0


def skewed_tail(z: float, skew: float) -> float:
    """Return the probability of `z` standard errors or more under Pearson's type III distribution.

    Its long tail is heavier than a binomial's of the same skew, whereas the normal's is far too light. On the short
    side the normal is the safe one.
    """
    return float(pearson3.sf(z, max(skew, 0)))


def _ratio_by(classes: Indices, above: Array, below: Array) -> Array:
    """Return for each row its class's ratio of sums, shrunk towards the overall ratio as if by five more rows."""
    overall = above.sum() / max(below.sum(), 1)
    return ((np.bincount(classes, above) + 5 * overall) / (np.bincount(classes, below) + 5))[classes]


def _dot(one: Array, other: Array) -> float:
    return float(np.einsum("i,i", one, other))  # BLAS would start threads, which cost more than they save
