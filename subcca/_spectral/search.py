"""A multistart search for the best optimum of the block ascent.

Every start is built from the blocks themselves, so none depends on the order of rows or views, or
on the coordinates of a view.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, compress, islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import top_eigen, top_singular
from subcca._base.progress import report
from subcca._base.threads import in_threads
from subcca._spectral.ascent import NUCLEAR, ascend, cross_blocks
from subcca._spectral.whitening import BlockMatrix

# Local optima arise where some pair of views barely correlates in some direction. Above the first
# correlation none is sought; above the second, a few probes come before a full search.
_SEPARATED, _PROBE_FIRST = 0.4, 0.2
_SEARCH_OPERATIONS = 4e9
_ROUGH, _ROUGH_SWEEPS = 1e-3, 200
_MOST_OPTIMA, _MANY_VIEWS = 6, 10
_objective = attrgetter("objective")


@dataclass(frozen=True)
class Stopping:
    """Stop when a sweep moves the bases by less than ``tol``, or after ``max_iter`` sweeps."""

    tol: float = 1e-9
    max_iter: int = 2000


class Optimum(NamedTuple):
    bases: Array  # the W_i, stacked
    objective: float
    n_iter: int
    converged: bool


class Search:
    """Maximizes one criterion over ``k`` orthonormal directions in each view."""

    def __init__(self, blocks: BlockMatrix, k: int, criterion: int, stopping: Stopping) -> None:
        self.blocks, self.k, self.criterion, self.stopping = blocks, k, criterion, stopping
        m, size = len(blocks.sizes), len(blocks.matrix)
        self._no_offset = np.zeros((m, m, k, k))
        sweep = size**2 * k + 20 * size * k**2 + m**2 * (20 * k**3 + 2000)
        self._sweeps = self._sweeps_left = _SEARCH_OPERATIONS / sweep

    def ascend(self, start: Array) -> Optimum:
        """Return the local optimum that the ascent reaches from one start."""
        return self._ascend(start, self._no_offset, self.stopping.tol, self.stopping.max_iter)

    def best(self) -> Optimum:
        """Return the best optimum: from MAXVAR's solution and, if in doubt, from other starts."""
        k, size = self.k, len(self.blocks.matrix)
        vectors, next_correlation = self._maxvar()
        first = self.ascend(vectors[:, :k])
        if k == max(self.blocks.sizes) and self.criterion == NUCLEAR:
            return first  # every basis of a whole view is as good as any other
        correlations = np.linalg.svd(self._crosses(first.bases), compute_uv=False)
        weakest, scale = self._weakest(correlations), max(correlations.max(), 1.0)
        if weakest > _SEPARATED * scale or weakest > 1.5 * next_correlation > 0:
            return first
        if weakest > _PROBE_FIRST * scale:
            swapped = np.delete(vectors, k - 1, axis=1)
            starts = [(swapped, self._no_offset), next(self._reflections(first))]
            probes = in_threads(lambda s: self._ascend(*s, 1e-2, 20), starts, 40 * size**2 * k)
            if not any(_beats(probe, first) for probe in probes):
                return first
        other = self._multistart(first)[0]
        return self.ascend(other.bases) if _beats(other, first) else first

    def local_optima(self, bases: Array) -> list[Optimum]:
        """Return the highest few other local optima; none if this one is clearly separated."""
        if self.k == max(self.blocks.sizes):
            return []
        if self._weakest(np.linalg.svdvals(self._crosses(bases))) > 1.5 * self._maxvar()[1] > 0:
            return []
        known = [self.ascend(bases)]
        for rough in self._multistart(known[0])[:_MOST_OPTIMA]:
            optimum = self.ascend(rough.bases)
            if all(self._distance(optimum.bases, other.bases) > 1e-4 for other in known):
                known.append(optimum)
        return known[1:]

    def _weakest(self, correlations: Array) -> float:
        """Of any pair; or, among many views, which one pair hardly moves, of any view's median."""
        if (m := len(self.blocks.sizes)) < _MANY_VIEWS or self.blocks.connected is not None:
            return float(correlations.min())
        pairs = np.zeros((m, m))
        pairs[np.triu_indices(m, 1)] = correlations[:, -1]
        return float(np.median(pairs + pairs.T, axis=1).min())

    def _distance(self, bases: Array, others: Array) -> float:
        """The squared sines between two solutions, summed over views and dimensions."""
        pairs = zip(self.blocks.split(bases), self.blocks.split(others))
        return float(sum(self.k - np.sum((a.T @ b) ** 2) for a, b in pairs))

    def _maxvar(self) -> tuple[Array, float]:
        """Return MAXVAR's first ``k + 1`` eigenvectors, and the last one's mean correlation."""
        matrix = self.blocks.matrix
        values, vectors = top_eigen(matrix, min(self.k + 1, len(matrix)), tolerance=2e-2)
        return vectors, (values[-1] - 1) * len(self.blocks.sizes) / (2 * self._linked.sum())

    def _crosses(self, bases: Array) -> Array:
        """``W_i' R_ij W_j`` for each connected pair i < j."""
        return cross_blocks(self.blocks.matrix, self.blocks.edges, bases)[self._linked]

    @cached_property
    def _linked(self) -> Array:
        """Mark the pairs that count."""
        m, connected = len(self.blocks.sizes), self.blocks.connected
        return (
            np.ones(m * (m - 1) // 2, bool)
            if connected is None
            else connected[np.triu_indices(m, 1)]
        )

    def _multistart(self, first: Optimum) -> list[Optimum]:
        """Return the distinct optima from many starts, highest first."""
        optima = [self._best_reflection(first), first]
        optima += self._explore((start, self._no_offset) for start in self._starts())
        distinct: list[Optimum] = []
        for optimum in sorted(optima, key=_objective, reverse=True):
            if not distinct or distinct[-1].objective - optimum.objective > 1e-4:
                distinct.append(optimum)
        done = optima[:2]
        reflected = [
            self._best_reflection(x) for x in distinct[:4] if all(x is not d for d in done)
        ]
        return sorted([*distinct, *reflected], key=_objective, reverse=True)

    def _best_reflection(self, optimum: Optimum) -> Optimum:
        while self.criterion == NUCLEAR:
            other = max(self._explore(self._reflections(optimum)), key=_objective, default=optimum)
            if not _beats(other, optimum):
                break
            optimum = other
        return optimum

    def _reflections(self, optimum: Optimum) -> Iterator[tuple[Array, Array]]:
        """Starts that reverse the weakest direction of one ``Q_ij``, weakest first."""
        left, correlations, right = np.linalg.svd(self._crosses(optimum.bases))
        pairs = list(compress(combinations(range(len(self.blocks.sizes)), 2), self._linked))
        for pair in np.argsort(correlations[:, -1])[:20]:
            (i, j), Q_offset = pairs[pair], self._no_offset.copy()
            Q_offset[i, j] = -2 * np.outer(left[pair, :, -1], right[pair, -1])
            Q_offset[j, i] = Q_offset[i, j].T
            yield optimum.bases, Q_offset

    def _starts(self) -> Iterator[Array]:
        """Yield each view's best directions, MAXVAR's with one swapped, and each pair's CCA."""
        k, rows = self.k, self.blocks.split(self.blocks.matrix)
        for R_i in rows:
            yield R_i.T @ top_eigen(R_i @ R_i.T, k)[1]
        vectors = top_eigen(self.blocks.matrix, min(k + 3, len(self.blocks.matrix)), 1e-6)[1]
        for extra in vectors.T[k:]:
            for dropped in range(max(k - 2, 0), k):
                yield np.column_stack([np.delete(vectors[:, :k], dropped, axis=1), extra])
        for i, j in islice(combinations(range(len(rows)), 2), 30):
            left, _, right = top_singular(self.blocks[i, j], k)
            yield rows[i].T @ left + rows[j].T @ right

    def _explore(self, starts: Iterable[tuple[Array, Array]]) -> list[Optimum]:
        optima: list[Optimum] = []
        for start, Q_offset in starts if self._sweeps_left > 0 else ():
            report("local optima", int(self._sweeps - self._sweeps_left), int(self._sweeps))
            optima.append(self._ascend(start, Q_offset, _ROUGH, _ROUGH_SWEEPS))
            self._sweeps_left -= optima[-1].n_iter
            if self._sweeps_left <= 0:
                break
        return optima

    def _ascend(self, start: Array, Q_offset: Array, tol: float, max_iter: int) -> Optimum:
        R, start = self.blocks, np.ascontiguousarray(start)
        return Optimum(*ascend(R.matrix, R.edges, start, self.criterion, Q_offset, tol, max_iter))


def _beats(optimum: Optimum, other: Optimum) -> bool:
    return optimum.objective > other.objective + 1e-9 * abs(other.objective)
