"""Sequential tests of rank: Tracy-Widom screens, then sign flips (docs/inference.md, "Ranks")."""

import math
import sys
from functools import reduce
from itertools import combinations

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import spans, top_singular
from subcca._data.resampling import MOST_COPIED_CELLS, Resampler
from subcca._data.residuals import squared_lengths
from subcca._data.sign_flips import FEW_FLIPS, Flips, Null
from subcca._inference.comparison import Comparison, Stage, stages_of
from subcca._inference.null import noise_threshold, upper_quantile
from subcca._input.connection import neighbours
from subcca._spectral.whitening import Whitening

_TALL_ROWS = 30_000
# The largest singular value has skewness from 0.3 (Tracy-Widom) to 1 (one column on each side).
_SKEWNESS = 0.8
_COUNTING_OPERATIONS = 1e9
_FIRST_FLIPS, _MOST_FLIPS = 8, 10_000


def shared_rank(
    whitening: Whitening, resampler: Resampler, significance: float, connected: Array | None = None
) -> int:
    """Return the most dimensions that one view shares with all its neighbours together."""
    sizes, stages = whitening.blocks.sizes, stages_of(whitening, resampler)
    order = sorted(whitening.blocks.strongest_first(), key=lambda i: -sizes[i])
    tested, rank = order if len(order) > 2 else order[:1], 0
    for view in tested:
        if sizes[view] > rank:
            others = [j for j in order if j in neighbours(view, len(order), connected)]
            rank = _count(stages, view, others, significance / len(tested), known=rank)
    return rank


def pairwise_ranks(
    whitening: Whitening, resampler: Resampler, significance: float, at_least: int
) -> Array:
    """Return the dimensions that each pair of views shares, as a symmetric matrix."""
    order, stages = whitening.blocks.strongest_first(), stages_of(whitening, resampler)
    ranks = np.zeros((len(order), len(order)), dtype=int)
    pairs = list(combinations(order, 2))
    for i, j in pairs:
        ranks[i, j] = ranks[j, i] = _count(stages, i, [j], significance / len(pairs), at_least)
    return ranks


def _count(
    stages: list[tuple[Stage, int]], view: int, others: list[int], level: float, known: int
) -> int:
    """Return the number of shared dimensions, given that it is at least ``known``."""
    rank = sys.maxsize
    for stage, first in stages:
        if rank > max(known, first):
            rank = min(rank, _RankTest(*stage, view, others).count(level, max(known, first), rank))
    return rank


class _RankTest(Comparison):
    """Tests the canonical correlations between one view and some others, strongest first."""

    def count(self, level: float, known: int, most: int) -> int:
        ceiling = min(self.p, self.q, int(self.moments.effective_n) - 2, most)
        if known >= ceiling:
            return known
        if self.needs_shrinkage(self.resampler.shrinks_below):
            return count_above_flips(self.ridge_flips(), known, ceiling, level, self.resampler.rng)
        cross = self.R.matrix[self.span][:, self.rest] @ self.whitener
        p, q = cross.shape
        gram = cross @ cross.T if p <= q else cross.T @ cross
        correlations = np.sqrt(np.linalg.eigvalsh(gram)[::-1].clip(0, 1))
        step = np.arange(len(correlations))
        thresholds = noise_threshold(self.moments.effective_n - step, p - step, q - step, level)
        ceiling = known + _leading_passes((correlations > thresholds)[known:most])
        if ceiling == known or self.resampler.assume_gaussian(p + q):
            return ceiling
        known += _leading_passes(self._passes_strict_test(cross, ceiling, level)[known:])
        if ceiling == known or self._explained_by_tails(cross, known, level):
            return known
        flips = self.unshrunk_flips(centred=True)
        return count_above_flips(flips, known, ceiling, level, self.resampler.rng)

    def _passes_strict_test(self, cross: Array, count: int, level: float) -> Array:
        """Return which components pass at ``level / 10`` on a subsample, with n divided by 2κ.

        The scores' cross-kurtosis, ``κ = mean(u² v²) / (1 + 2 r²)``, is 1 for Gaussian rows and
        large where a few rows make the correlation.
        """
        left, _, right = top_singular(cross, count)
        if not (scores := self._scores(left, right, max(4000, 40 * (self.p + self.q)))):
            return np.zeros(count, bool)
        # Scores have variance 1 overall. Less means that the subsample missed their largest rows.
        u, v = scores
        variances = np.maximum(_means(u, u), 1) * np.maximum(_means(v, v), 1)
        correlations, products = (_means(u, v) / np.sqrt(variances)).clip(-1, 1), u * v
        kurtosis = np.maximum(_means(products, products) / variances / (1 + 2 * correlations**2), 1)
        effective_n = len(u) * self.moments.effective_n / self.moments.n / (2 * kurtosis)
        return correlations > noise_threshold(effective_n, self.p, self.q, level / 10)

    def _explained_by_tails(self, cross: Array, known: int, level: float) -> bool:
        """Whether the next component fails with n divided by the cross-kurtosis.

        This spares tall, heavy-tailed data a second pass. It errs low, towards resampling.
        """
        if not _TALL_ROWS <= (n := self.moments.n) <= 16 * MOST_COPIED_CELLS / sum(cross.shape):
            return False
        left, correlations, right = np.linalg.svd(cross)
        if not (scores := self._scores(left[:, known:], right[known:].T, n // 16)):
            return False
        sizes, (p, q) = squared_lengths(*scores).prod(axis=1), (x.shape[1] for x in scores)
        kurtosis = np.median([sizes[part::3].mean() for part in range(3)]) / (p * q)
        return bool(correlations[known] < noise_threshold(n / max(kurtosis, 1), p, q, level))

    def _scores(self, left: Array, right: Array, count: int) -> tuple[Array, Array] | None:
        """Return both sides' scores on these singular vectors, for about ``count`` rows."""
        right, places = self.whitener @ right, spans(self.R.sizes[j] for j in self.others)
        directions = {self.view: left} | {j: right[span] for j, span in zip(self.others, places)}
        scores = self.resampler.row_scores(directions, count)
        return (scores[0], reduce(np.add, scores[1:])) if scores else None


def _means(a: Array, b: Array) -> Array:
    """Return the mean of each column of ``a * b``."""
    return np.vecdot(a.T, b.T) / len(a)


def _leading_passes(passed: Array) -> int:
    """How many tests pass before the first that fails."""
    return int(np.logical_and.accumulate(passed).sum())


def count_above_flips(
    flips: Flips, known: int, ceiling: int, level: float, rng: np.random.Generator
) -> int:
    """Return the rank by step-down tests of the components after the first ``known``.

    Removing components only lowers the null, so one set of flips can pass several at once.
    """
    rank = passed = known
    while rank < ceiling:
        if passed:
            left, _, right = np.linalg.svd(flips.observed())
            flips.remove(left, right.T, passed)
        values = np.linalg.svd(flips.observed(), compute_uv=False)
        passed = len(values)
        for null in flips.nulls():
            if passed:
                threshold = _critical_value(null, flips.cost, values[0], level, rng)
                passed = min(passed, int(np.sum(values > threshold)))
        if not passed:
            break
        rank += passed
    return min(rank, ceiling)


def _critical_value(
    null: Null, cost: int, observed: float, level: float, rng: np.random.Generator
) -> float:
    """Return the critical value at ``level``, from only as many draws as the decision needs.

    A gamma tail fitted to the draws decides clear cases early. A close one is decided by the
    observed value's rank among ``3 / level`` draws, or by that tail if those cost too much.
    """
    quantile, most = upper_quantile(level, _SKEWNESS), math.ceil(3 / level)
    counting = most <= _MOST_FLIPS and most * cost <= _COUNTING_OPERATIONS
    most = most if counting else FEW_FLIPS
    draws = null(min(_FIRST_FLIPS, most), rng)
    while True:
        draws = np.sort(draws * (1 + 1e-9))  # a tie counts against the component
        mean, deviation = draws.mean(), draws.std(ddof=1)
        error = np.sqrt((1 + 0.75 * quantile**2) / len(draws))  # of the quantile, in deviations
        if draws[-3] >= observed or (counting and len(draws) >= most):
            return float(draws[-3])
        margin = 1 if len(draws) >= most else 6
        tail = float(max(mean + deviation * (quantile + margin * error), draws[-1]))
        clearly_below = not counting and observed < mean + deviation * (quantile - 1.5 * error)
        if observed > tail or clearly_below or len(draws) >= most:
            return tail
        draws = np.append(draws, null(min(len(draws), most - len(draws)), rng))
