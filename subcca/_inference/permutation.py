"""A p-value for each component in turn, from sign flips with the earlier components removed."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from subcca._base.draws import Draws
from subcca._base.kernels import Array
from subcca._base.linalg import singular_values, top_singular
from subcca._base.progress import reported
from subcca._base.text import table
from subcca._data.resampling import MIN_UNSHRUNK_RATIO, Resampler
from subcca._data.sign_flips import Flips, Null
from subcca._inference.comparison import Comparison, stages_of
from subcca._inference.null import clear_margin
from subcca._input.connection import neighbours
from subcca._moments.folds import N_FOLDS
from subcca._spectral.components import Components
from subcca._spectral.whitening import Whitening

_MOST_FOLDS, _FOLD_CELLS = 256, 2**23
# Draws stop once this many have reached the statistic, or once it is far beyond their tail.
_FIRST_DRAWS, _EXCEEDANCES = 32, 50
# Past this p-value, the later steps keep the same draws.
_FAILED = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class PermutationTest:
    """Which components can be told from noise.

    Attributes
    ----------
    pvalues : array of shape (n_components,)
        Adjusted, so that reading off all those below a level errs with at most that chance.
    statistics : array of shape (n_components,)
        Each step's largest correlation, in standard deviations above the mean of its null.
    distribution : array of shape (n_resamples, n_components)
        The null draws that decided each step, on that scale. Where fewer settled it, they repeat.
    correlations : array of shape (n_components,)
        The model's ``canonical_correlations_``.
    null : str
        What step k tests.
    """

    pvalues: Array
    statistics: Array
    distribution: Array
    correlations: Array
    null: str

    def __repr__(self) -> str:
        rows = [
            (a + 1, f"{correlation:.3f}", f"{p:.3g}")
            for a, (correlation, p) in enumerate(zip(self.correlations, self.pvalues))
        ]
        return table(
            f"Stepwise test, {len(self.distribution)} resamples",
            ("component", "correlation", "p-value"),
            rows,
            [f"The null at component k: {self.null}."],
        )


def stepwise_test(
    whitening: Whitening, resampler: Resampler, components: Components, pairwise: bool, draws: Draws
) -> PermutationTest:
    """Return step-down p-values. Any one view can reject, but if ``pairwise`` every pair must."""
    m, k, correlations = len(whitening.shrinkage), components.k, components.correlations
    if pairwise or m == 2:
        sets = [[(i, [j])] for i, j in combinations(range(m), 2)]
        null = (
            f"{'some pair of views shares' if m > 2 else 'the views share'} fewer than k dimensions"
        )
    else:
        order = whitening.blocks.strongest_first()
        sets = [[(i, neighbours(i, m, components.connected)) for i in order]]
        null = "no view shares k dimensions with the others" + " that it is connected to" * (
            components.connected is not None
        )
    stages = [stage for stage in stages_of(whitening, resampler) if stage.first < k]
    outcomes: list[list[_Outcome]] = [[] for _ in range(k)]
    for stage, members in product(stages, sets):
        max_test = _MaxTest([Comparison(stage, *pair) for pair in members], draws)
        for step in reported("p-values", range(stage.first, k)):
            outcomes[step].append(max_test.test(step, stage.resampler.new_seed()))
    worst = [
        max(step, key=lambda outcome: (outcome.pvalue, -outcome.statistic)) for step in outcomes
    ]
    statistics = np.array([step.statistic for step in worst])
    nulls = [np.resize(step.null, draws.count) for step in worst]
    distribution = np.reshape(nulls, (k, draws.count)).T
    pvalues = (1 + np.sum(distribution >= statistics, axis=0)) / (1 + draws.count)
    return PermutationTest(
        np.maximum.accumulate(pvalues), statistics, distribution, correlations.copy(), null
    )


class _Outcome(NamedTuple):
    pvalue: float
    statistic: float
    null: Array


class _Side:
    """One comparison's flips, which are made, and lose components, only when they are needed."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.removed = comparison, 0

    @cached_property
    def flips(self) -> Flips:
        c = self.comparison
        if c.needs_shrinkage(MIN_UNSHRUNK_RATIO):
            return c.ridge_flips()
        n_folds = np.clip(_FOLD_CELLS // c.moments.whitened.size, N_FOLDS, _MOST_FOLDS)
        return c.unshrunk_flips(False, int(n_folds))

    @cached_property
    def values(self) -> Array:
        """The statistic of each step from ``removed`` on."""
        return singular_values(self.flips.observed)

    def advance(self, step: int) -> bool:
        """Remove the components before this step, if there is one at it."""
        if len(self.values) <= (ahead := step - self.removed):
            return False
        if ahead:
            left, _, right = top_singular(self.flips.observed, ahead)
            self.flips.remove(left, right)
            self.removed = step
            del self.values
        return bool(len(self.values))


class _MaxTest:
    """A test of several comparisons by the maximum of their standardized statistics."""

    def __init__(self, comparisons: list[Comparison], draws: Draws) -> None:
        self.sides, self.draws = [*map(_Side, comparisons)], draws
        self.n = comparisons[0].moments.effective_n
        self.drawn: list[_Side] = []
        self.nulls: list[Array] = []  # for each kind, a row of draws for each side that was drawn
        self.level = 1 / (draws.count + 1) / len(self.sides)
        self._is_complete = self._has_failed = False

    def test(self, step: int, seed: int) -> _Outcome:
        # Removing components only lowers the null, so earlier draws can settle a clear case.
        if self.nulls:
            outcome = self._judge(step)
            beats_all = outcome.pvalue * (self.draws.count + 1) < 1.5
            needs_more = len(self.nulls) < 2 and not self._is_clear(outcome) and self._permutes
            if (beats_all and not needs_more) or self._has_failed:
                return outcome
        # One view that stands out clearly settles the maximum too.
        for sides in [self.sides[:1], self.sides][len(self.sides) == 1 :]:
            self.drawn, self.nulls = [s for s in sides if step < self.n - 2 and s.advance(step)], []
            if self.drawn:
                self._is_complete = len(sides) == len(self.sides)
                self._draw(step, seed)
                if (outcome := self._judge(step)).pvalue * (self.draws.count + 1) < 1.5:
                    break
        if not self.drawn:
            return _Outcome(1.0, 0.0, np.zeros(1))
        self._has_failed = outcome.pvalue > _FAILED
        return outcome

    @property
    def _permutes(self) -> bool:
        return any(side.flips.second_null(is_close=True) for side in self.drawn)

    def _draw(self, step: int, seed: int) -> None:
        flips = [side.flips for side in self.drawn]
        self.nulls = [self._until_settled([own.flipped for own in flips], step, seed)]
        is_clear = self._is_clear(outcome := self._outcome(self.nulls[0], step))
        if outcome.pvalue <= _FAILED and (self._is_complete or is_clear):
            seconds = [own.second_null(not is_clear) for own in flips]
            if any(seconds):
                nulls = [second or own.flipped for second, own in zip(seconds, flips)]
                self.nulls.append(self._until_settled(nulls, step, seed))

    def _until_settled(self, nulls: list[Null], step: int, seed: int) -> Array:
        """Draw every side's null with the same signs, which keeps their dependence."""
        found, count = np.zeros((len(nulls), 0)), min(_FIRST_DRAWS, self.draws.count)
        while count:
            draws, start = replace(self.draws, count=count), found.shape[1]
            found = np.hstack([found, [draws.draw(null, seed + start) for null in nulls]])
            if not self._is_complete or self._is_settled(self._outcome(found, step)):
                break
            count = min(3 * found.shape[1], self.draws.count - found.shape[1])
        return found

    def _is_settled(self, outcome: _Outcome) -> bool:
        """Whether more draws could hardly move the p-value (Besag and Clifford 1991)."""
        count = len(outcome.null)
        return self._is_clear(outcome) or outcome.pvalue * (count + 1) > _EXCEEDANCES

    def _is_clear(self, outcome: _Outcome) -> bool:
        margin = max(clear_margin(self.level, len(outcome.null)), outcome.null.max())
        return outcome.statistic > margin and not any(s.flips.is_discrete for s in self.drawn)

    def _judge(self, step: int) -> _Outcome:
        """Return the outcome of the sign flips, or of any permutations if their p is larger."""
        outcomes = [self._outcome(null, step) for null in self.nulls]
        for at, outcome in enumerate(outcomes):
            if self._is_clear(outcome):
                outcomes[at] = outcome._replace(pvalue=1 / (self.draws.count + 1))
            elif not self._is_complete:
                outcomes[at] = outcome._replace(pvalue=1.0)
        return max(outcomes, key=lambda outcome: outcome.pvalue)

    def _outcome(self, nulls: Array, step: int) -> _Outcome:
        observed = np.array([side.values[step - side.removed :][:1].sum() for side in self.drawn])
        # A tie, to rounding, counts against the component.
        rounding = 1e-9 * self.n
        centres, scales = nulls.mean(axis=1), nulls.std(axis=1) + 1e3 * rounding
        largest = ((nulls.T - centres) / scales).max(axis=1)
        if len(nulls) > 1 and (count := len(largest)) > 2:
            # The statistic has no part in its mean and scale, so a draw must have none in its own.
            largest *= np.sqrt(count / np.maximum(count - 1 - largest**2, 1e-6))
        statistic = float(((observed * (1 - 1e-5) - rounding - centres) / scales).max())
        return _Outcome((1 + np.sum(largest >= statistic)) / (1 + len(largest)), statistic, largest)
