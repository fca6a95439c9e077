"""One view's covariance in square-root form, which keeps its rank and its weak directions."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from subcca._base.kernels import Array, deferred_kernel
from subcca._base.linalg import EPSILON, cholesky, reciprocal
from subcca._input.views import Views

_SINGLE_EPSILON = float(np.finfo(np.float32).eps)
# A covariance loses about eps times its condition number. Past this, go back to the rows.
WORST_CONDITION = 1e7
# A combination of standardized columns that varies less than this is a linear dependence.
_LEAST_DEVIATION = 1e-11


@dataclass(frozen=True)
class Factor:
    """``x - mean = (z @ root @ axes.T) * scale``, where ``z`` has identity covariance.

    ``axes`` is an orthonormal basis of the standardized rows, or None where they fill the
    space. ``root`` is square, of the view's rank. A constant column has scale 0.
    """

    scale: Array
    axes: Array | None
    root: Array
    inverse_root: Array

    @property
    def rank(self) -> int:
        return len(self.root)

    def weights(self, directions: Array | None = None) -> Array:
        """The weights on centred columns that give the scores ``z @ directions``, or ``z``."""
        coordinates = self.inverse_root if directions is None else self.inverse_root @ directions
        if (
            directions is None
            and self.axes is not None
            and np.count_nonzero(self.root) == self.rank
        ):
            standardized = self.axes * coordinates.diagonal()  # as the root is diagonal
        else:
            standardized = self._in_columns(coordinates)
        return np.multiply(standardized, reciprocal(self.scale)[:, None], order="C")

    def directions(self, weights: Array) -> Array:
        """The inverse of ``weights``: the directions in ``z`` that give the same scores."""
        standardized = weights * self.scale[:, None]
        return self.root @ (standardized if self.axes is None else self.axes.T @ standardized)

    def loadings(self, directions: Array | None = None) -> Array:
        """The covariances of the standardized columns with ``z @ directions``, or with ``z``."""
        return self._in_columns(self.root.T if directions is None else self.root.T @ directions)

    def colouring(self) -> Array:
        """The matrix that takes ``z`` back to centred columns."""
        return self.loadings().T * self.scale

    def _in_columns(self, coordinates: Array) -> Array:
        return coordinates if self.axes is None else self.axes @ coordinates


@deferred_kernel
def standard_deviations(variance: Array, inverse_scale: Array, mean: Array) -> Array:
    """The unscaled columns' standard deviations; 0 for one that varies only in its last bits."""
    result = np.zeros(len(mean))
    for j in range(len(mean)):
        deviation = np.sqrt(max(variance[j], 0.0)) / inverse_scale[j]
        if deviation > 2 * EPSILON * abs(mean[j]):
            result[j] = deviation
    return result


def epsilons_of(views: Views) -> tuple[float, ...]:
    """Each view's relative rounding."""
    return tuple(_SINGLE_EPSILON if b.dtype == np.float32 else EPSILON for b in views.blocks)


def regression_rounding(size: Array, offset: Array, epsilon: Array | float) -> Array:
    """The largest residual that a column which confounds explain in full may be left with."""
    return np.maximum(_LEAST_DEVIATION, 4 * epsilon) * size + 4 * epsilon * np.abs(offset)


def rounding(scale: Array, mean: Array, epsilon: float) -> Array:
    """The most that rounding the input can have added to each standardized column's deviation."""
    return np.minimum(epsilon * (1 + np.abs(mean) * reciprocal(scale)), 1e-4)


def exceeds_rounding(deviations: Array, directions: Array, noise: Array) -> Array:
    """Which unit combinations of standardized columns vary by more than their rounding."""
    return deviations > np.maximum(np.sqrt(noise**2 @ directions**2), _LEAST_DEVIATION)


def factor_directly(
    correlation: Array, scale: Array, worst_condition: float, axes: Array | None = None
) -> Factor | None:
    """Factor a correlation matrix within ``axes``, or give None if it is ill-conditioned there."""
    roots = cholesky(correlation if axes is None else axes.T @ correlation @ axes)
    if roots is None:
        return None
    entries = roots[1].ravel("K")
    return Factor(scale, axes, *roots) if entries @ entries < worst_condition else None


def suspected_dependences(correlation: Array, scale: Array) -> tuple[Array, Array]:
    """Orthonormal bases of the directions that seem to have no variance, and of the others."""
    varying = np.flatnonzero(scale)
    bases = np.zeros((len(scale), len(varying)))
    count = 0
    if len(varying):
        within = correlation[np.ix_(varying, varying)]
        root, pivots, rank, _ = lapack.dpstrf(within, tol=1e3 * len(varying) * EPSILON)
        count = len(varying) - rank
        null = np.eye(len(varying), count, -rank)
        if count:
            null[:rank] = -lapack.dtrtrs(root[:rank, :rank], root[:rank, rank:])[0]
        bases[varying[pivots - 1]] = np.linalg.qr(null, mode="complete")[0]
    return bases[:, :count], bases[:, count:]


def preconditioner(correlation: Array) -> tuple[Array, Array]:
    """A root of the correlation matrix and its inverse, shifted so that both exist.

    Rows multiplied by the inverse are well enough conditioned for a second covariance: the
    shifted Cholesky QR of Fukaya et al. (2020), with a symmetric eigensolver for the root.
    """
    values, vectors = np.linalg.eigh(correlation)
    sizes = np.sqrt(np.maximum(values, 0) + 1e3 * EPSILON * values[-1])
    return (vectors * sizes).T, vectors / sizes


def factor_preconditioned(
    covariance: Array, first_root: Array, scale: Array, noise: Array
) -> tuple[Factor, Array]:
    """Factor a view from the covariance of its preconditioned rows; also whiten those rows."""
    values, vectors = np.linalg.eigh(covariance)
    sizes = np.sqrt(np.maximum(values, EPSILON))
    left, deviations, right = np.linalg.svd((vectors * sizes).T @ first_root)
    keep = exceeds_rounding(deviations, right.T, noise)
    return _diagonal(scale, right[keep].T, deviations[keep]), (vectors / sizes) @ left[:, keep]


def factor_wide(standardized: Array, scale: Array, noise: Array) -> tuple[Factor, Array]:
    """Factor a view with no more rows than columns in its row space; also give its rows ``z``."""
    root_n = np.sqrt(max(len(standardized) - 1, 1))
    values, left = np.linalg.eigh(standardized @ standardized.T)
    # Centring empties one direction. Any other weak one needs the rows, not their products.
    if len(values) > 1 and values[1] * WORST_CONDITION > values[-1]:
        left, sizes = left[:, 1:], np.sqrt(values[1:])
        axes = standardized.T @ (left / sizes)
    else:
        axes, sizes, left = np.linalg.svd(standardized.T, full_matrices=False)
        keep = exceeds_rounding(sizes / root_n, axes, noise)
        axes, sizes, left = axes[:, keep], sizes[keep], left[keep].T
    return _diagonal(scale, axes, sizes / root_n), left * root_n


def _diagonal(scale: Array, axes: Array, deviations: Array) -> Factor:
    axes[scale == 0] = 0
    return Factor(scale, axes, np.diag(deviations), np.diag(1 / deviations))
