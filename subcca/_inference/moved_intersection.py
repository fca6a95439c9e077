"""How one view's averaged projector moves with its pairwise subspaces, to first order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from subcca._inference.joint import Intersection
from subcca._inference.reference import Doubtful
from subcca._runtime.kernels import Array
from subcca._spectral.response import by, per_gap, times


class MovedPair(NamedTuple):
    """What happens to one view's basis of a pairwise subspace."""

    move: Array
    turn: Array  # the part of that move which leaves the subspace
    correlations: Array
    shifts: Array  # the moves of the correlations
    swappable: Array  # the columns that may belong beyond the pair's cut


class MovedIntersection:
    """Perturbs ``S = sum_j share_j U_j U_j' C``; ``metric`` gives the moves of ``C @ vectors``."""

    def __init__(
        self,
        view: Intersection,
        pairs: list[MovedPair],
        rank: int,
        by_precision: bool,
        metric: Callable[[Array], Array],
    ) -> None:
        self.view, self.pairs, self.rank, self.metric = view, pairs, rank, metric
        if not rank:
            self.drift = metric(view.vectors[:, :0])
            return
        self.shares = view.weights(rank, by_precision)
        self.spectrum = self.uniform = self._spectrum(False, np.zeros((len(pairs), 1)))
        if by_precision:
            vectors = self.uniform.vectors
            moved = metric(vectors[:, :rank]) + self.uniform.drift
            parts = zip(view.bases, view.variances, pairs)
            slips = [_variance_move(*part, vectors[:, :rank], moved, view.n) for part in parts]
            self.spectrum = self._spectrum(True, self.shares @ slips - slips)
        self.drift = self.spectrum.drift

    def swappable(self, directions: Array, doubtful: Doubtful) -> Array:
        """Which of these directions may belong outside the top eigenspace."""
        if not self.rank:
            return np.zeros(0, dtype=bool)
        values, vectors, sines, moves, _ = self.spectrum
        rank, parts = self.rank, (vectors[:, : self.rank].T @ directions) ** 2
        # A swap at a pair's cut takes that pair's share from a direction, and gives it away.
        risk = sum(
            share * np.sum((basis[:, pair.swappable].T @ directions) ** 2, axis=0)
            for share, basis, pair in zip(self.shares, self.view.bases, self.pairs)
        )
        found = 2 * risk > 0.9 * (values[:rank] @ parts - values[rank:].max(initial=0))
        if rank < len(values):
            found |= doubtful(sines[rank] - sines[:rank], moves[rank] - moves[:rank]) @ parts > 0.2
        return np.asarray(found)

    def surely_within(self, max_angle: float, doubtful: Doubtful) -> int:
        """How many eigenvectors are within ``max_angle`` of the subspaces in the population too."""
        if not self.rank:
            return 0
        leads = np.sin(np.radians(max_angle)) + 1e-5 - self.uniform.sines
        return int(
            np.logical_and.accumulate(~doubtful(leads, self.uniform.moves))[: self.rank].sum()
        )

    def _spectrum(self, by_precision: bool, reweighting: Array) -> "_Spectrum":
        """``reweighting`` has the relative moves of the shares."""
        rank, bases = self.rank, self.view.bases
        shares = self.view.weights(rank, by_precision)
        values, vectors = np.linalg.eigh(sum(s * u @ u.T for s, u in zip(shares, bases)))
        values, vectors = values[::-1], vectors[:, ::-1]
        vectors[:, :rank] = self.view.subspace(rank, by_precision)  # with the caller's signs
        top, terms = vectors[:, : rank + 1], []
        for basis, pair, gain in zip(bases, self.pairs, reweighting):
            inner = basis.T @ top
            along = times(basis.T, self.metric(top - basis @ inner)) + times(top.T, pair.turn).T
            terms.append(
                by(pair.turn, inner) + times(basis, along + inner[:, None] * gain[:, None])
            )
        pulls = times(vectors.T, np.tensordot(shares, terms, 1))
        turns = per_gap(pulls[rank:, :, :rank], values[:rank], values[rank:])
        sines = np.sqrt((1 - values[: rank + 1]).clip(1e-12))
        moves = np.diagonal(pulls, axis1=0, axis2=2).T / (-2 * sines[:, None])
        return _Spectrum(values, vectors, sines, moves, times(vectors[:, rank:], turns))


class _Spectrum(NamedTuple):
    values: Array
    vectors: Array
    sines: Array  # sqrt(1 - value), up to the first vector left out: nearer normal than the value
    moves: Array  # of the sines
    drift: Array  # how the top eigenspace leaves itself


def _variance_move(
    basis: Array, variances: Array, pair: MovedPair, vectors: Array, moved: Array, n: float
) -> Array:
    """The relative move of ``v_j``; ``moved`` is that of the covariance times the vectors."""
    inner = basis.T @ vectors
    squares = inner**2 + 1e-30
    weights = squares / squares.sum(axis=0)
    each = variances @ weights
    slopes = 2 * inner * (variances[:, None] - each) / squares.sum(axis=0)
    inner_moves = times(vectors.T, pair.move).T + times(basis.T, moved)
    variance_moves = -2 * pair.shifts / (n * np.maximum(pair.correlations, n**-0.5) ** 3)
    total = np.einsum("ba,bga->g", slopes, inner_moves) + variance_moves @ weights.sum(axis=1)
    return np.asarray(total / each.sum())
