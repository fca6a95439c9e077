"""A solution as users see it: weights, loadings, correlations, and regressions on the scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.kernels import Array, deferred_kernel, numpy_kernel
from subcca._base.linalg import cholesky, reciprocal, spans
from subcca._base.thin import transpose_times
from subcca._moments.moments import Moments
from subcca._moments.scores import deviations_or_ones
from subcca._spectral.whitening import BlockMatrix, Whitening, unshrunk_blocks

_NO_VARIANCE = 1e-10


@saved_as("structure", "scales columns scores counts empty")
@dataclass(frozen=True)
class Structure:
    """The covariances of all views' scores with each other and with the columns.

    The scores stand side by side, ``counts[i]`` of them for view i.
    """

    scales: list[Array]  # each column's standard deviation; 0 for a constant or empty one
    columns: list[Array]  # the correlations of each view's columns with all scores
    scores: Array  # their covariance
    counts: list[int]
    empty: tuple[int, ...] = ()  # the columns, counted through all views, with only missing values

    @classmethod
    def of(cls, moments: Moments, directions: Sequence[Array]) -> "Structure":
        places = spans(moments.ranks)
        image = np.concatenate([moments.whitened[:, s] @ W for s, W in zip(places, directions)], 1)
        return cls(
            [factor.scale for factor in moments.factors],
            [factor.loadings(image[span]) for factor, span in zip(moments.factors, places)],
            np.concatenate([W.T @ image[span] for span, W in zip(places, directions)]),
            [W.shape[1] for W in directions],
            moments.layout.empty,
        )

    def pick(self, views: Sequence[int]) -> Array:
        """The matrix that selects these views' scores."""
        identity, places = np.eye(len(self.scores)), spans(self.counts)
        return np.concatenate([identity[:, places[i]] for i in views], axis=1)

    def summed(self, views: Sequence[int]) -> Array:
        """The matrix that adds these views' scores, and gives the sums unit variance."""
        total = sum(self.pick([i])[:, : min(self.counts)] for i in views)
        variances = np.sum(total * (self.scores @ total), axis=0)
        return total / deviations_or_ones(variances)

    def precision(self, mixture: Array) -> Array:
        """The pseudo-inverse of the covariance of ``scores @ mixture``."""
        covariance = mixture.T @ self.scores @ mixture
        if (roots := cholesky(covariance)) and np.vdot(roots[1], roots[1]) < 1e6:
            return roots[1] @ roots[1].T
        return np.linalg.pinv(covariance, _NO_VARIANCE, hermitian=True)

    def to_columns(self, view: int, mixture: Array) -> Array:
        """Least squares: the matrix that takes ``scores @ mixture`` to a view's centred columns."""
        return self.precision(mixture) @ (self.columns[view] @ mixture).T * self.scales[view]

    def to_scores(self, view: int, mixture: Array) -> Array:
        """Least squares: the matrix that takes ``scores @ mixture`` to a view's scores."""
        return self.precision(mixture) @ mixture.T @ self.scores @ self.pick([view])

    def explained(self, view: int, by: Sequence[int]) -> Array:
        """The share of a view's standardized variance that each component of some views adds."""
        chosen, totals = self.pick(by), []
        components = np.concatenate([np.arange(self.counts[i]) for i in by])
        for count in range(max(self.counts[i] for i in by) + 1):
            mixture = chosen[:, components < count]
            cross = self.columns[view] @ mixture
            totals.append(np.sum((cross @ self.precision(mixture)) * cross))
        return np.diff(totals).clip(0) / np.count_nonzero(self.scales[view])


@saved_as("components", "weights loadings pair_correlations structure connected")
@dataclass(frozen=True)
class Components:
    """Components whose scores have unit variance, with the correlations of those in all views."""

    weights: list[Array]
    loadings: list[Array]
    pair_correlations: Array
    structure: Structure
    connected: Array | None = None  # the pairs of views that count, unless all do

    @classmethod
    def from_directions(cls, whitening: Whitening, W: Sequence[Array]) -> "Components":
        """From directions in the whitened coordinates, where the blocks ``R_ij`` are."""
        return cls._of(whitening.moments, [unit_scores(whitening, *pair) for pair in enumerate(W)])

    @classmethod
    def from_weights(cls, moments: Moments, weights: Sequence[Array]) -> "Components":
        """From weights on the columns. They are only rescaled, so zeros stay exact."""
        unscaled = [factor.directions(w) for factor, w in zip(moments.factors, weights)]
        gains = [reciprocal(np.linalg.norm(W, axis=0)) for W in unscaled]
        directions = [*map(np.multiply, unscaled, gains)]
        components = cls._of(moments, directions)  # which sets their signs in place
        signs = [np.sign(np.sum(W * V, axis=0)) for W, V in zip(directions, unscaled)]
        return replace(components, weights=[w * a * b for w, a, b in zip(weights, gains, signs)])

    def first_views(self, m: int) -> "Components":
        """Without the views after the first ``m``."""
        old = self.structure
        end, width = sum(old.counts[:m]), sum(map(len, old.scales[:m]))
        columns, empty = (
            [x[:, :end] for x in old.columns[:m]],
            tuple(j for j in old.empty if j < width),
        )
        structure = Structure(
            old.scales[:m], columns, old.scores[:end, :end], old.counts[:m], empty
        )
        return Components(
            self.weights[:m], self.loadings[:m], self.pair_correlations[:m, :m], structure
        )

    @property
    def k(self) -> int:
        """The number of components that all views have."""
        return int(self.pair_correlations.shape[2])

    @property
    def correlations(self) -> Array:
        """Each component's mean correlation over the pairs of views that count."""
        return mean_over_pairs(self.pair_correlations, self.connected)

    @classmethod
    def _of(cls, moments: Moments, directions: list[Array]) -> "Components":
        factors, k = moments.factors, min(W.shape[1] for W in directions)
        loadings = [factor.loadings(W) for factor, W in zip(factors, directions)]
        shared = _signs(np.concatenate([loading[:, :k] for loading in loadings]))
        for W, loading in zip(directions, loadings):
            signs = shared if W.shape[1] == k else np.append(shared, _signs(loading[:, k:].copy()))
            W *= signs
            loading *= signs
        correlations = score_covariances(unshrunk_blocks(moments), directions)
        weights = [factor.weights(W) for factor, W in zip(factors, directions)]
        return cls(weights, loadings, correlations, Structure.of(moments, directions))


def unit_scores(whitening: Whitening, view: int, directions: Array) -> Array:
    """Return shrunk directions as unit vectors in ``z``; 0 where the view has no part in one."""
    unshrunk = whitening.maps[view] @ directions if whitening.shrinkage[view] else directions
    return unit_columns(np.ascontiguousarray(unshrunk))


def score_covariances(R: BlockMatrix, directions: Sequence[Array]) -> Array:
    """The covariances (m, m, k) of the scores that all views have, held to [-1, 1]."""
    k = min(columns.shape[1] for columns in directions)
    stacked = np.concatenate([columns[:, :k] for columns in directions])
    return _pair_correlations(R.matrix, R.edges, stacked)


def mean_over_pairs(values: Array, connected: Array | None = None) -> Array:
    """The mean of an (m, m, k) array off its diagonal, or over the ``connected`` pairs."""
    if connected is not None:
        return np.asarray(values[connected].mean(axis=0))
    m = len(values)
    return (values.sum(axis=(0, 1)) - values.trace()) / (m * (m - 1))


@deferred_kernel
def unit_columns(matrix: Array) -> Array:
    """Return the columns scaled to length 1, or 0 where they are negligible."""
    squares, result = np.zeros(matrix.shape[1]), np.zeros(matrix.shape)
    for row in matrix:
        for a in range(len(row)):
            squares[a] += row[a] * row[a]
    for i in range(len(matrix)):
        for a in range(len(squares)):
            if squares[a] > 1e-20:
                result[i, a] = matrix[i, a] / np.sqrt(squares[a])
    return result


@deferred_kernel
def _signs(loadings: Array) -> Array:
    """Return the signs that make each column's largest loading positive; the first, in a tie."""
    signs = np.ones(loadings.shape[1])
    for a in range(len(signs)):
        largest = 0.0
        for loading in loadings[:, a]:
            if abs(loading) > largest + 1e-5:
                largest, signs[a] = abs(loading), np.copysign(1.0, loading)
    return signs


@numpy_kernel()
def _pair_correlations(R: Array, edges: Array, W: Array) -> Array:
    m, k = len(edges) - 1, W.shape[1]
    result, image = np.zeros((m, m, k)), np.empty((len(R), k))
    for j in range(m):
        transpose_times(R[edges[j] : edges[j + 1]], W[edges[j] : edges[j + 1]], image, edges[j])
        for i in range(j + 1):
            for a in range(k):
                total = 0.0
                for row in range(edges[i], edges[i + 1]):
                    total += W[row, a] * image[row, a]
                result[i, j, a] = result[j, i, a] = min(max(total, -1.0), 1.0)
    return result
