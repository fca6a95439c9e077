"""A component on a few columns, by alternating stepwise regressions from many starts.

It needs no extra variance along the signal, which any start from a dense fit does.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subcca._base.kernels import Array, kernel
from subcca._base.linalg import reciprocal, spans, square_root
from subcca._base.threads import in_threads
from subcca._sparse.significance import log_pvalues
from subcca._sparse.stepwise import MOST_COLUMNS, regress_each

# The starts that are kept, their rounds, and the share of the full penalty that a column costs.
_SCHEDULE = ((512, 3, 0.7), (128, 3, 0.7), (32, 3, 0.75), (8, 5, 0.92))
# The share of the fit that leaves the gradient. The rest brings in the kept columns' neighbours.
_REMOVED = 0.6
_TILE = 1024
# The screen's alternative: this many columns of a view covary with a start, at this z.
_ACTIVE, _EFFECT, _LEAST_Z = 5, 2.5, 2.3


@dataclass(frozen=True)
class Candidates:
    """Solutions from several starts, best first. The arrays have one line for each."""

    supports: list[Array]  # each view's columns, followed by -1
    weights: list[Array]
    scores: list[Array]

    def __getitem__(self, chosen: Array) -> "Candidates":
        return Candidates(*([x[chosen] for x in part] for part in vars(self).values()))

    def best(self, widths: Sequence[int]) -> list[Array]:
        """The first one's weights on all columns."""
        dense = [np.zeros(width) for width in widths]
        for out, support, weights in zip(dense, self.supports, self.weights):
            out[support[0, support[0] >= 0]] = weights[0, support[0] >= 0]
        return dense


class Search:
    """Over centred rows, for a component besides the ``earlier`` orthonormal scores."""

    def __init__(self, blocks: Sequence[Array], earlier: Array, n: float, design: Array) -> None:
        self.design = design.astype(np.float32)
        blocks = [x * reciprocal(np.linalg.norm(x, axis=0)) for x in blocks]
        self.widths, self.n = [x.shape[1] for x in blocks], max(n - earlier.shape[1], 4)
        if len(earlier) > 2 * sum(self.widths):  # any root of the covariance serves as well
            table = np.hstack([*blocks, earlier])
            *blocks, earlier = np.hsplit(square_root(table.T @ table), np.cumsum(self.widths))
        self.lines = [np.ascontiguousarray(x.T, np.float32) for x in blocks]
        self.earlier = earlier.astype(np.float32)

    def from_screen(self) -> Candidates:
        order = np.argsort(-np.hstack(self._screen()), stable=True)[: _SCHEDULE[0][0]]
        supports = [np.full((len(order), MOST_COLUMNS), -1) for _ in self.widths]
        for support, span in zip(supports, spans(self.widths)):
            own = (span.start <= order) & (order < span.stop)
            support[own, 0] = order[own] - span.start
        return self._ascend(supports, [np.ones(x.shape) for x in supports], _SCHEDULE)

    def from_supports(self, found: Candidates) -> Candidates:
        """Start from each view's largest weight alone, so that little is kept from other rows."""
        supports, weights = [np.full(x.shape, -1) for x in found.supports], []
        for new, old, w in zip(supports, found.supports, found.weights):
            largest = np.abs(w * (old >= 0)).argmax(axis=1, keepdims=True)
            new[:, :1] = np.take_along_axis(old, largest, 1)
            weights.append(np.sign(np.take_along_axis(w, largest, 1)) * np.ones(w.shape))
        return self._ascend(supports, weights, _SCHEDULE[-2:])

    def _ascend(
        self, supports: list[Array], weights: list[Array], schedule: Sequence
    ) -> Candidates:
        scores = [
            np.einsum("sj,sjt->st", (w * (s >= 0))[:, :used], lines[s[:, :used]]).astype(np.float32)
            for lines, s, w in zip(self.lines, supports, weights)
            for used in [(s >= 0).sum(axis=1).max()]
        ]
        found = Candidates(supports, weights, scores)
        for count, rounds, share in schedule:
            found = found[np.arange(min(count, len(found.scores[0])))]
            for view in list(range(len(self.lines))) * rounds:
                self._regress(found, view, share)
            # Starts that have met have one value.
            found = found[np.unique(self._log_pvalues(found).round(2), return_index=True)[1]]
        return found

    def _regress(self, found: Candidates, view: int, share: float) -> None:
        lines, own = self.lines[view], found.scores[view]
        targets = self._deflated(
            np.sum([c * x for c, x in zip(self.design[view], found.scores) if c], axis=0)
        )
        targets *= reciprocal(np.linalg.norm(targets, axis=1).astype(float))[:, None]
        cost = share * 2 * np.log(max(len(lines), 3)) / self.n
        most = int(np.clip(self.n / 4 / len(self.lines), 1, MOST_COLUMNS))

        def work(some: slice) -> None:
            residuals = (
                targets[some] - _REMOVED * np.vecdot(targets[some], own[some])[:, None] * own[some]
            )
            parts = found.supports[view][some], found.weights[view][some], own[some]
            regress_each(lines, targets[some], residuals @ lines.T, cost, most, *parts)

        halves = slice(len(own) // 2), slice(len(own) // 2, None)
        in_threads(work, halves, 2 * own.size * (len(lines) + 2000))

    def _log_pvalues(self, found: Candidates) -> Array:
        scores = np.array(found.scores, float)
        sizes = np.array([(support >= 0).sum(axis=1) for support in found.supports])
        return log_pvalues(scores, self._deflated(scores), sizes, self.widths, self.n, self.design)

    def _deflated(self, lines: Array) -> Array:
        return np.asarray(lines - lines @ self.earlier @ self.earlier.T)

    def _screen(self) -> list[Array]:
        """Each column's evidence of covarying with a few of another view's, one tile at a time."""
        lines = [*map(self._deflated, self.lines)] if self.earlier.size else self.lines

        def work(task: tuple[int, int, int]) -> list[Array]:
            i, j, top = task
            sums = [np.zeros(width) for width in self.widths]
            odds = _ACTIVE / 2 / max(self.widths[j], 10), _ACTIVE / 2 / max(self.widths[i], 10)
            for left in range(0, self.widths[j], _TILE):
                tile = lines[i][top : top + _TILE] @ lines[j][left : left + _TILE].T
                _add_evidence(tile, np.sqrt(self.n), *odds, sums[i][top:], sums[j][left:])
            return sums

        pairs = np.argwhere(np.triu(self.design)).tolist()
        tasks = [(i, j, top) for i, j in pairs for top in range(0, self.widths[i], _TILE)]
        operations = lines[0].shape[1] * sum(self.widths) ** 2 / 4
        return [
            np.sum(parts, axis=0)
            for parts in zip(*in_threads(work, tasks, operations, stage="columns"))
        ]


@kernel
def _add_evidence(
    tile: Array, root_n: float, row_odds: float, column_odds: float, rows: Array, columns: Array
) -> None:
    """Add the log likelihood ratio of each correlation to its row's and its column's sum."""
    least = _LEAST_Z / root_n
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            if abs(tile[i, j]) > least:
                z = min(abs(tile[i, j]) * root_n, 100.0)
                ratio = np.exp(_EFFECT * (z - _EFFECT / 2))
                rows[i] += np.log1p(row_odds * ratio)
                columns[j] += np.log1p(column_odds * ratio)
