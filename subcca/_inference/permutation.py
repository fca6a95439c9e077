"""A p-value for each component in turn, from sign flips with the earlier components removed."""

from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from subcca._base.draws import Draws
from subcca._base.kernels import Array
from subcca._base.text import table
from subcca._data.resampling import MIN_UNSHRUNK_RATIO, Resampler
from subcca._inference.comparison import Comparison, stages_of
from subcca._input.connection import neighbours
from subcca._moments.folds import N_FOLDS
from subcca._spectral.components import Components
from subcca._spectral.whitening import Whitening

_MOST_FOLDS, _FOLD_CELLS = 256, 2**23
# Permutations stop after a few draws if the statistic is this many standard deviations above them.
_FEW_PERMUTATIONS, _CLEAR_MARGIN = 32, 8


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
        The null draws that decided each step, on that scale.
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
        sets = [[(i, neighbours(i, m, components.connected)) for i in range(m)]]
        null = "no view shares k dimensions with the others" + " that it is connected to" * (
            components.connected is not None
        )
    stages = [(first, stage) for stage, first in stages_of(whitening, resampler) if first < k]
    outcomes: list[list[_Outcome]] = [[] for _ in range(k)]
    draws.bar.total = sum(max(k - first, 0) for first, _ in stages) * len(sets)
    for (first, stage), members in product(stages, sets):
        max_test = _MaxTest([Comparison(*stage, *pair) for pair in members], draws)
        for step in range(first, k):
            outcomes[step].append(max_test.test(step, stage[1].new_seed()))
    worst = [
        max(step, key=lambda outcome: (outcome.pvalue, -outcome.statistic)) for step in outcomes
    ]
    pvalues, statistics, nulls = (np.array([step[part] for step in worst]) for part in range(3))
    distribution = nulls.reshape(k, draws.count).T
    return PermutationTest(
        np.maximum.accumulate(pvalues), statistics, distribution, correlations.copy(), null
    )


class _Outcome(NamedTuple):
    pvalue: float
    statistic: float
    null: Array


class _MaxTest:
    """A test of several comparisons by the maximum of their standardized statistics."""

    def __init__(self, comparisons: list[Comparison], draws: Draws) -> None:
        moments = comparisons[0].moments
        n_folds = int(np.clip(_FOLD_CELLS // moments.whitened.size, N_FOLDS, _MOST_FOLDS))
        self.flips = [
            c.ridge_flips()
            if c.needs_shrinkage(MIN_UNSHRUNK_RATIO)
            else c.unshrunk_flips(False, n_folds)
            for c in comparisons
        ]
        self.draws, self.n = draws, moments.effective_n
        self.removed, self.nulls = 0, list[Array]()
        self._decompose()

    def test(self, step: int, seed: int) -> _Outcome:
        self.draws.bar.update()
        # Removing components only lowers the null, so a step that beats every draw needs no more.
        if self.nulls and (outcome := self._judge(step)).pvalue * (self.draws.count + 1) < 1.5:
            return outcome
        ahead = step - self.removed
        kept = [pair for pair in zip(self.flips, self.svds) if len(pair[1].S) > ahead]
        if not kept or step >= self.n - 2:
            self.nulls = []
            return _Outcome(1.0, 0.0, np.zeros(self.draws.count))
        self.flips, self.removed = [flips for flips, _ in kept], step
        for flips, svd in kept if ahead else ():
            flips.remove(svd.U, svd.Vh.T, ahead)
        self._decompose()
        self.nulls = [self._draw(0, seed, self.draws)]
        if all(len(flips.nulls()) > 1 for flips in self.flips):
            few = replace(self.draws, count=min(_FEW_PERMUTATIONS, self.draws.count))
            self.nulls.append(self._draw(1, seed, few))
            if self._outcome(self.nulls[1], step).statistic < _CLEAR_MARGIN:
                self.nulls[1] = self._draw(1, seed, self.draws)
        return self._judge(step)

    def _decompose(self) -> None:
        self.svds = [np.linalg.svd(flips.observed()) for flips in self.flips]

    def _draw(self, kind: int, seed: int, draws: Draws) -> Array:
        """Draw every comparison's null with the same signs, which keeps their dependence."""
        return np.array([draws.draw(flips.nulls()[kind], seed) for flips in self.flips])

    def _judge(self, step: int) -> _Outcome:
        """Return the outcome of the sign flips, or of any permutations if their p is larger."""
        flipped, *others = (self._outcome(null, step) for null in self.nulls)
        for permuted in others:
            if len(permuted.null) < self.draws.count and permuted.statistic < _CLEAR_MARGIN:
                return permuted._replace(pvalue=1.0)  # too few draws to say
            if len(permuted.null) == self.draws.count and permuted.pvalue > flipped.pvalue:
                return permuted
        return flipped

    def _outcome(self, nulls: Array, step: int) -> _Outcome:
        at = step - self.removed
        observed = np.array([svd.S[at] if at < len(svd.S) else 0.0 for svd in self.svds])
        # A tie, to rounding, counts against the component.
        rounding = 1e-9 * self.n
        centres, scales = nulls.mean(axis=1), nulls.std(axis=1) + 1e3 * rounding
        largest = ((nulls.T - centres) / scales).max(axis=1)
        statistic = float(((observed - rounding - centres) / scales).max())
        return _Outcome((1 + np.sum(largest >= statistic)) / (1 + len(largest)), statistic, largest)
