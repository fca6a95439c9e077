"""Which directions of a view lie in all its pairwise subspaces, given their sampling error."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from subcca._base.kernels import Array
from subcca._base.linalg import TALL_RATIO, top_singular
from subcca._data.resampling import Resampler
from subcca._spectral.components import unit_scores
from subcca._spectral.criteria import Pairwise, averaged_projector, pairwise_bases
from subcca._spectral.whitening import Whitening, shrunk_whitener

_HALF_WAY = 0.5  # the squared sine of 45 degrees
_FOLDS = 5


def intersections(
    whitening: Whitening, resampler: Resampler, pair_ranks: Array
) -> list["Intersection"]:
    """Return each view's pairwise subspaces, at these ranks."""
    bases, m = pairwise_bases(whitening.blocks, pair_ranks), len(pair_ranks)
    t = cross_validated_correlations(whitening, resampler, bases)
    pairs = [[(i, j) for j in range(m) if j != i] for i in range(m)]
    n = resampler.independent_n
    return [Intersection([bases[p] for p in row], [t[p] for p in row], n) for row in pairs]


class Intersection:
    """One view's pairwise subspaces ``U_j``, with the correlations along their columns."""

    def __init__(self, bases: Sequence[Array], correlations: Sequence[Array], n: float) -> None:
        self.bases, self._correlations, self.n = bases, correlations, n
        # A column's error towards any one outside direction has variance (1 - t^2) / (n t^2).
        squares = [np.clip(np.maximum(t, 0) ** 2, 1 / n, 1 - 1e-6) for t in correlations]
        self.variances = [(1 - square) / (n * square) for square in squares]
        self.eigenvalues, self.vectors = averaged_projector(bases, np.ones(len(bases)))

    def of(self, subset: Sequence[int]) -> "Intersection":
        """Return the intersection of only some of the subspaces."""
        bases = [self.bases[j] for j in subset]
        return Intersection(bases, [self._correlations[j] for j in subset], self.n)

    def rank(self, max_angle: float, level: float) -> int:
        """How many leading eigenvectors are within ``max_angle`` and noise of every subspace."""
        vectors = self.vectors[:, : min(basis.shape[1] for basis in self.bases)]
        inside, variances = self._coordinates(vectors)
        outside = np.array([len(basis) - basis.shape[1] for basis in self.bases])
        quantiles = np.where(outside > 0, special.chdtri(np.maximum(outside, 1), level), 0)
        allowed = np.sin(np.radians(max_angle)) ** 2 + 1e-12
        near = 1 - inside.mean(axis=0) <= allowed + quantiles @ variances / len(self.bases)
        # Among many views, the mean would forgive one that lacks the direction altogether.
        everywhere = (1 - inside <= max(allowed, _HALF_WAY)).all(axis=0)
        return int(np.logical_and.accumulate(near & everywhere).sum())

    def nearest_angle(self) -> float:
        """The least ``max_angle`` that would keep the first eigenvector, were there no noise."""
        if not all(basis.size for basis in self.bases):
            return 90.0
        outside = (1 - self._coordinates(self.vectors[:, :1])[0]).clip(0, 1)
        square = outside.max() if outside.max() > _HALF_WAY else outside.mean()
        return float(np.degrees(np.arcsin(np.sqrt(square))))

    def subspace(self, rank: int, by_precision: bool) -> Array:
        """The top eigenspace, solved once more with weights ``1 / v_j`` if ``by_precision``."""
        if not rank or not by_precision:
            return self.vectors[:, :rank]
        return averaged_projector(self.bases, self.weights(rank, by_precision))[1][:, :rank]

    def weights(self, rank: int, by_precision: bool) -> Array:
        """Each pairwise subspace's share in ``subspace``."""
        if not rank or not by_precision:
            return np.full(len(self.bases), 1 / len(self.bases))
        precisions = 1 / self._coordinates(self.vectors[:, :rank])[1].mean(axis=1)
        return precisions / precisions.sum()

    def _coordinates(self, vectors: Array) -> tuple[Array, Array]:
        """For each subspace and vector: the squared length inside, and the variance ``v_j``."""
        squares = [(basis.T @ vectors) ** 2 + 1e-30 for basis in self.bases]
        inside = np.array([square.sum(axis=0) for square in squares])
        return inside, np.array([v @ square for v, square in zip(self.variances, squares)]) / inside


def cross_validated_correlations(
    whitening: Whitening, resampler: Resampler, bases: Pairwise
) -> Pairwise:
    """Return each pairwise component's correlation: held out, if the fit is shrunk and wide."""
    W = {(i, j): unit_scores(whitening, i, basis) for (i, j), basis in bases.items()}
    R, moments = whitening.unshrunk, whitening.moments
    pairs = [(i, j) for i, j in bases if i < j]
    few = moments.effective_n >= 2 * _FOLDS and moments.samples_per_dimension < TALL_RATIO
    is_needed = len(pairs) > 1 and any(whitening.shrinkage)  # one subspace is its own intersection
    if is_needed and few and (split := resampler.kfold(_FOLDS)):
        t = _cross_validated(whitening, resampler.rows, *split, W, pairs)
    else:
        t = {(i, j): np.sum(W[i, j] * (R[i, j] @ W[j, i]), 0) for i, j in pairs}
    return t | {(j, i): values for (i, j), values in t.items()}


def _cross_validated(
    whitening: Whitening,
    rows: Array,
    standardized: list[Array],
    folds: Array,
    W: Pairwise,
    pairs: list[tuple[int, int]],
) -> Pairwise:
    views = [rows[:, span] for span in whitening.unshrunk.spans]
    scores = {pair: np.zeros((len(rows), w.shape[1])) for pair, w in W.items()}
    for fold in range(_FOLDS):
        train = folds != fold
        refitted = [_whitened_on(x, train, c) for x, c in zip(standardized, whitening.shrinkage)]
        for i, j in pairs:
            if count := W[i, j].shape[1]:
                left, _, right = top_singular(refitted[i][train].T @ refitted[j][train], count)
                u, v = refitted[i] @ left, refitted[j] @ right
                whole = views[i] @ W[i, j] + views[j] @ W[j, i]
                # Close components swap and mix between folds: rotate them onto the whole fit's.
                a, _, b = np.linalg.svd((u + v)[train].T @ whole[train])
                scores[i, j][~train], scores[j, i][~train] = u[~train] @ a @ b, v[~train] @ a @ b
    norms = {pair: np.linalg.norm(values, axis=0) + 1e-150 for pair, values in scores.items()}
    return {
        (i, j): np.sum(scores[i, j] * scores[j, i], axis=0) / (norms[i, j] * norms[j, i])
        for i, j in pairs
    }


def _whitened_on(x: Array, train: Array, shrinkage: float) -> Array:
    centred = x - x[train].mean(axis=0)
    covariance = centred[train].T @ centred[train] / (train.sum() - 1)
    return centred @ shrunk_whitener(covariance, shrinkage)
