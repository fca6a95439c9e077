"""Where to start the ascent, and when one start is not enough.

Every start is built from the blocks themselves, so none depends on the order of rows or views,
or on the coordinates of a view.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import top_eigen, top_singular
from subcca._base.threads import in_threads
from subcca._spectral.ascent import NUCLEAR, ascend, cross_blocks
from subcca._spectral.whitening import BlockMatrix

# Rival optima arise where some pair of views barely agrees on some direction. Above the first
# correlation none is sought; above the second, a few probes come before a full search.
_SEPARATED, _WORTH_A_PROBE = 0.4, 0.2
_SEARCH_OPERATIONS = 4e9
_ROUGH, _ROUGH_SWEEPS = 1e-3, 200
_MOST_RIVALS = 6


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
        self._no_turn = np.zeros((m, m, k, k))
        sweep = size**2 * k + 20 * size * k**2 + m**2 * (20 * k**3 + 2000)
        self._sweeps_left = _SEARCH_OPERATIONS / sweep

    def ascend(self, start: Array) -> Optimum:
        """The local optimum above one start."""
        return self._ascend(start, self._no_turn, self.stopping.tol, self.stopping.max_iter)

    def best(self) -> Optimum:
        """Climb from MAXVAR's solution, and from other starts unless that is clearly the best."""
        k, size = self.k, len(self.blocks.matrix)
        modes, next_component = self._modes()
        first = self.ascend(modes[:, :k])
        if k == max(self.blocks.sizes) and self.criterion == NUCLEAR:
            return first  # every basis of a whole view is as good as any other
        strengths = np.linalg.svd(self._crosses(first.bases), compute_uv=False)
        weakest, scale = strengths.min(), max(strengths.max(), 1.0)
        if weakest > _SEPARATED * scale or weakest > 1.5 * next_component > 0:
            return first
        if weakest > _WORTH_A_PROBE * scale:
            starts = [
                (np.delete(modes, k - 1, axis=1), self._no_turn),
                next(self._reflections(first)),
            ]
            probes = in_threads(lambda s: self._ascend(*s, 1e-2, 20), starts, 40 * size**2 * k)
            if not any(_beats(probe, first) for probe in probes):
                return first
        rival = self._thorough(first)[0]
        return self.ascend(rival.bases) if _beats(rival, first) else first

    def local_optima(self, bases: Array) -> list[Optimum]:
        """The highest few local optima besides this one, unless it is clearly separated."""
        if self.k == max(self.blocks.sizes):
            return []
        if np.linalg.svdvals(self._crosses(bases)).min() > 1.5 * self._modes()[1] > 0:
            return []
        known = [self.ascend(bases)]
        for rough in self._thorough(known[0])[:_MOST_RIVALS]:
            found = self.ascend(rough.bases)
            if all(self._distance(found.bases, other.bases) > 1e-4 for other in known):
                known.append(found)
        return known[1:]

    def _distance(self, bases: Array, others: Array) -> float:
        """The squared sines between two solutions, summed over views and dimensions."""
        pairs = zip(self.blocks.split(bases), self.blocks.split(others))
        return float(sum(self.k - np.sum((a.T @ b) ** 2) for a, b in pairs))

    def _modes(self) -> tuple[Array, float]:
        """MAXVAR's solution with one mode more, and that mode's mean correlation."""
        matrix = self.blocks.matrix
        values, modes = top_eigen(matrix, min(self.k + 1, len(matrix)), tolerance=2e-2)
        return modes, (values[-1] - 1) / (len(self.blocks.sizes) - 1)

    def _crosses(self, bases: Array) -> Array:
        """``W_i' R_ij W_j`` for each pair i < j."""
        return cross_blocks(self.blocks.matrix, self.blocks.edges, bases)

    def _thorough(self, first: Optimum) -> list[Optimum]:
        """The optima above many starts, highest first."""
        found = [self._reflect_to_the_top(first), first]
        found += self._explore((start, self._no_turn) for start in self._starts())
        leaders: list[Optimum] = []
        for optimum in sorted(found, key=lambda optimum: -optimum.objective):
            if not leaders or leaders[-1].objective - optimum.objective > 1e-4:
                leaders.append(optimum)
        done = found[:2]
        reflected = [
            self._reflect_to_the_top(x) for x in leaders[:4] if all(x is not d for d in done)
        ]
        return sorted([*leaders, *reflected], key=lambda optimum: -optimum.objective)

    def _reflect_to_the_top(self, optimum: Optimum) -> Optimum:
        while self.criterion == NUCLEAR:
            rivals = self._explore(self._reflections(optimum))
            rival = max(rivals, key=lambda rival: rival.objective, default=optimum)
            if not _beats(rival, optimum):
                break
            optimum = rival
        return optimum

    def _reflections(self, optimum: Optimum) -> Iterator[tuple[Array, Array]]:
        """Starts that reverse the weakest direction of one ``Q_ij``, weakest first."""
        left, strengths, right = np.linalg.svd(self._crosses(optimum.bases))
        pairs = list(combinations(range(len(self.blocks.sizes)), 2))
        for pair in np.argsort(strengths[:, -1])[:20]:
            (i, j), turn = pairs[pair], self._no_turn.copy()
            turn[i, j] = -2 * np.outer(left[pair, :, -1], right[pair, -1])
            turn[j, i] = turn[i, j].T
            yield optimum.bases, turn

    def _starts(self) -> Iterator[Array]:
        """What each view favours, MAXVAR with a mode swapped, and what each pair favours."""
        k, rows = self.k, self.blocks.split(self.blocks.matrix)
        for own in rows:
            yield own.T @ top_eigen(own @ own.T, k)[1]
        modes = top_eigen(self.blocks.matrix, min(k + 3, len(self.blocks.matrix)), 1e-6)[1]
        for extra in modes.T[k:]:
            for dropped in range(max(k - 2, 0), k):
                yield np.column_stack([np.delete(modes[:, :k], dropped, axis=1), extra])
        for i, j in islice(combinations(range(len(rows)), 2), 30):
            left, _, right = top_singular(self.blocks[i, j], k)
            yield rows[i].T @ left + rows[j].T @ right

    def _explore(self, starts: Iterable[tuple[Array, Array]]) -> list[Optimum]:
        found: list[Optimum] = []
        for start, turn in starts if self._sweeps_left > 0 else ():
            found.append(self._ascend(start, turn, _ROUGH, _ROUGH_SWEEPS))
            self._sweeps_left -= found[-1].n_iter
            if self._sweeps_left <= 0:
                break
        return found

    def _ascend(self, start: Array, turn: Array, tol: float, max_iter: int) -> Optimum:
        matrix, start = self.blocks.matrix, np.ascontiguousarray(start)
        return Optimum(
            *ascend(matrix, self.blocks.edges, start, self.criterion, turn, tol, max_iter)
        )


def _beats(rival: Optimum, holder: Optimum) -> bool:
    return rival.objective > holder.objective + 1e-9 * abs(holder.objective)
