"""From whitened directions to what users see: weights, loadings and correlations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subcca._runtime.kernels import Array, kernel
from subcca._spectral.structure import Structure
from subcca._spectral.thin import transpose_times
from subcca._spectral.whitening import Blocks, Whitening


@dataclass(frozen=True)
class Components:
    """Components whose scores have unit variance, with the correlations of those in all views."""

    weights: list[Array]
    loadings: list[Array]
    pair_correlations: Array
    structure: Structure

    @classmethod
    def from_directions(cls, whitening: Whitening, directions: Sequence[Array]) -> "Components":
        factors = whitening.moments.factors
        units = [unit_scores(whitening, i, columns) for i, columns in enumerate(directions)]
        k = min(unit.shape[1] for unit in units)
        loadings = [factor.loadings(unit) for factor, unit in zip(factors, units)]
        common = _signs(np.concatenate([loading[:, :k] for loading in loadings]))
        for unit, loading in zip(units, loadings):
            signs = (
                common if unit.shape[1] == k else np.append(common, _signs(loading[:, k:].copy()))
            )
            unit *= signs
            loading *= signs
        correlations = score_covariances(whitening.plain, units)
        weights = [factor.weights(unit) for factor, unit in zip(factors, units)]
        return cls(weights, loadings, correlations, Structure.of(whitening.moments, units))


def unit_scores(whitening: Whitening, view: int, directions: Array) -> Array:
    """Shrunk directions as unit vectors in ``z``; zero where the view has no part in one."""
    unshrunk = whitening.maps[view] @ directions if whitening.shrinkage[view] else directions
    return unit_columns(np.ascontiguousarray(unshrunk))


def score_covariances(plain: Blocks, directions: Sequence[Array]) -> Array:
    """The covariances (m, m, k) of the scores that all views have, held to [-1, 1]."""
    k = min(columns.shape[1] for columns in directions)
    stacked = np.concatenate([columns[:, :k] for columns in directions])
    return _pair_correlations(plain.matrix, plain.edges, stacked)


def mean_over_pairs(values: Array) -> Array:
    """The mean of an (m, m, k) array off its diagonal."""
    m = len(values)
    return (values.sum(axis=(0, 1)) - values.trace()) / (m * (m - 1))


@kernel
def unit_columns(matrix: Array) -> Array:
    squares, result = np.zeros(matrix.shape[1]), np.zeros(matrix.shape)
    for row in matrix:
        for a in range(len(row)):
            squares[a] += row[a] * row[a]
    for i in range(len(matrix)):
        for a in range(len(squares)):
            if squares[a] > 1e-20:
                result[i, a] = matrix[i, a] / np.sqrt(squares[a])
    return result


@kernel
def _signs(loadings: Array) -> Array:
    """Make each column's largest loading positive; the first of them, where rounding ties two."""
    signs = np.ones(loadings.shape[1])
    for a in range(len(signs)):
        largest = 0.0
        for loading in loadings[:, a]:
            if abs(loading) > largest + 1e-5:
                largest, signs[a] = abs(loading), np.copysign(1.0, loading)
    return signs


@kernel
def _pair_correlations(R: Array, edges: Array, units: Array) -> Array:
    m, k = len(edges) - 1, units.shape[1]
    result, image = np.zeros((m, m, k)), np.empty((len(R), k))
    for j in range(m):
        transpose_times(R[edges[j] : edges[j + 1]], units[edges[j] : edges[j + 1]], image, edges[j])
        for i in range(j + 1):
            for a in range(k):
                total = 0.0
                for row in range(edges[i], edges[i + 1]):
                    total += units[row, a] * image[row, a]
                result[i, j, a] = result[j, i, a] = min(max(total, -1.0), 1.0)
    return result
