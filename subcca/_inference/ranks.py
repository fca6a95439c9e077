"""How many dimensions views share: screen with a formula, and resample the close calls."""

from functools import reduce
from itertools import combinations

import numpy as np

from subcca._inference.comparison import CROWDED_ROWS, Comparison
from subcca._inference.evidence import MOST_COPIED_CELLS, Evidence
from subcca._inference.flips import count_above_flips
from subcca._inference.tracy_widom import noise_threshold
from subcca._moments.count import AMPLE_ROWS
from subcca._runtime.kernels import Array
from subcca._spectral.eigen import top_singular
from subcca._spectral.whitening import Whitening, whiten
from subcca._views.layout import spans

_TALL_ROWS = 30_000


def shared_rank(whitening: Whitening, evidence: Evidence, significance: float) -> int:
    """The most dimensions that one view shares with all the others together."""
    sizes = whitening.blocks.sizes
    order = sorted(whitening.blocks.strongest_first(), key=lambda i: -sizes[i])
    tested = order if len(order) > 2 else order[:1]
    rank = 0
    for view in tested:
        if sizes[view] > rank:
            test = _Test(whitening, evidence, view, [j for j in order if j != view])
            rank = test.count(significance / len(tested), known=rank)
    return rank


def pairwise_ranks(
    whitening: Whitening, evidence: Evidence, significance: float, at_least: int
) -> Array:
    """The dimensions that each pair of views shares, as a symmetric matrix."""
    order = whitening.blocks.strongest_first()
    ranks = np.zeros((len(order), len(order)), dtype=int)
    pairs = list(combinations(order, 2))
    for i, j in pairs:
        test = _Test(whitening, evidence, i, [j])
        ranks[i, j] = ranks[j, i] = test.count(significance / len(pairs), known=at_least)
    return ranks


class _Test(Comparison):
    """Tests the canonical correlations between one view and some others, strongest first."""

    def count(self, level: float, known: int) -> int:
        """The number of shared dimensions, given that it is at least ``known``."""
        ceiling = min(self.p, self.q, int(self.effective_n) - 2)
        if known >= ceiling:
            return known
        if filled := self.evidence.filled:
            whitening = whiten(filled.moments, self.whitening.shrinkage)
            most = min(
                _Test(whitening, filled, self.view, self.others).count(level, known), ceiling
            )
            known = max(known, 1)
            if most <= known or not self.evidence.study.regroup:
                return most
            return min(most, self._count_unshrunk(level, known))
        # Groups are the only real rows that moments have, and they suit plain CCA alone.
        only_groups = self.evidence.views is None and self.evidence.has_groups
        if self.needs_shrinkage(CROWDED_ROWS if only_groups else AMPLE_ROWS):
            return count_above_flips(self.shrunk_flips(), known, ceiling, level, self.evidence.rng)
        return self._count_unshrunk(level, known)

    def _count_unshrunk(self, level: float, known: int) -> int:
        evidence, joint = self.evidence, self.joint
        cross = self.plain.matrix[self.own][:, self.rest] @ joint
        p, q = cross.shape
        gram = cross @ cross.T if p <= q else cross.T @ cross
        correlations = np.sqrt(np.linalg.eigvalsh(gram)[::-1].clip(0, 1))
        step = np.arange(len(correlations))
        above = correlations > noise_threshold(self.effective_n - step, p - step, q - step, level)
        ceiling = known + _leading(above[known:])
        if ceiling == known:
            return known
        if evidence.views is not None and evidence.families is None:
            left, _, right = top_singular(cross, ceiling)
            known += _leading(self._beyond_doubt(left, joint @ right, level)[known:])
            tall = known < ceiling and _TALL_ROWS <= self.n <= 16 * MOST_COPIED_CELLS / (p + q)
            if tall and self._explained_by_tails(cross, joint, known, level):
                return known
        elif evidence.views is None and not (
            evidence.has_groups and self.n >= CROWDED_ROWS * (p + q)
        ):
            evidence.assumed_gaussian = True
            return ceiling
        if ceiling == known:
            return known
        return count_above_flips(
            self.plain_flips(centred=True), known, ceiling, level, evidence.rng
        )

    def _beyond_doubt(self, left: Array, right: Array, level: float) -> Array:
        """Which components would pass on a few of the rows, even if they counted for far less.

        The rows are discounted by the scores' own cross-kurtosis, which is large exactly when a
        few rows carry the correlation, and then by half again.
        """
        u, v = self._some_scores(left, right, max(4000, 40 * (self.p + self.q)))
        # Scores have variance 1 overall. Less means that the rows that carry them were skipped.
        variances = np.maximum(_means(u, u), 1) * np.maximum(_means(v, v), 1)
        correlations = (_means(u, v) / np.sqrt(variances)).clip(-1, 1)
        products = u * v
        kurtosis = np.maximum(_means(products, products) / variances / (1 + 2 * correlations**2), 1)
        worth = len(u) * self.effective_n / self.n / (2 * kurtosis)
        return correlations > noise_threshold(worth, self.p, self.q, level / 10)

    def _explained_by_tails(self, cross: Array, joint: Array, known: int, level: float) -> bool:
        """Whether the next component fails once the rows count for their cross-kurtosis less.

        This spares tall, heavy-tailed data a second pass. It errs low, towards resampling.
        """
        left, correlations, right = np.linalg.svd(cross)
        u, v = self._some_scores(left[:, known:], joint @ right[known:].T, self.n // 16)
        sizes = np.einsum("ij,ij->i", u, u) * np.einsum("ij,ij->i", v, v)
        p, q = u.shape[1], v.shape[1]
        kurtosis = np.median([sizes[part::3].mean() for part in range(3)]) / (p * q)
        return bool(correlations[known] < noise_threshold(self.n / max(kurtosis, 1), p, q, level))

    def _some_scores(self, left: Array, right: Array, count: int) -> tuple[Array, Array]:
        """The scores of these directions in the view and in the others, on some of the rows."""
        places = spans(self.plain.sizes[j] for j in self.others)
        directions = {self.view: left} | {j: right[span] for j, span in zip(self.others, places)}
        own, *others = self.evidence.some_scores(directions, count)
        return own, reduce(np.add, others)


def _means(a: Array, b: Array) -> Array:
    """Of each column of ``a * b``."""
    return np.vecdot(a.T, b.T) / len(a)


def _leading(passed: Array) -> int:
    """How many tests pass before the first that fails."""
    return int(np.logical_and.accumulate(passed).sum())
