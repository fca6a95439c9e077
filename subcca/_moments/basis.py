"""Coordinates in which sums of products lose no digits, whatever the offsets and conditioning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.linalg import cholesky
from subcca._moments.factor import preconditioner

# Past the first condition number, rows are preconditioned. Later rows may raise it to the second.
_GOOD_CONDITION, _WORST_CONDITION = 1e6, 1e8
_MOST_GROWTH = 1e3
# The scale of a constant column, so that any change in it exceeds the limit on its sum of squares.
_NO_SCALE = 2.0**-500


@saved_as("basis", "shift scale root inverse")
@dataclass(frozen=True)
class Basis:
    """``x - shift = (u @ root) * scale``. Without a root, ``u`` is the standardized row.

    ``inverse`` takes standardized rows to ``u``.
    """

    shift: Array
    scale: Array
    root: Array | None = None
    inverse: Array | None = None

    @property
    def size(self) -> int:
        return len(self.scale if self.root is None else self.root)

    @property
    def colouring(self) -> Array:
        """The matrix that takes ``u`` to shifted columns."""
        return np.diag(self.scale) if self.root is None else self.root * self.scale

    def in_columns(self, coordinates: Array) -> Array:
        return (coordinates if self.root is None else coordinates @ self.root) * self.scale

    def map_to(self, other: "Basis") -> Array:
        """The matrix that takes ``[u, 1]`` in this basis to the other's."""
        matrix = np.vstack([self.colouring, self.shift - other.shift]) / other.scale
        matrix = matrix if other.inverse is None else matrix @ other.inverse
        return np.column_stack([matrix, np.arange(len(matrix)) == self.size])


class MeanAndCovariance(NamedTuple):
    """Some rows' total weight, and their mean and covariance in the coordinates ``u``."""

    basis: Basis
    weight: float
    mean: Array
    covariance: Array

    @property
    def column_means(self) -> Array:
        return self.basis.shift + self.basis.in_columns(self.mean)

    @property
    def deviations(self) -> Array:
        """The columns' standard deviations."""
        root, covariance = self.basis.root, self.covariance
        squares = covariance.diagonal() if root is None else np.sum(covariance @ root * root, 0)
        return np.sqrt(squares.clip(0)) * self.basis.scale


def suited_basis(parts: Sequence[MeanAndCovariance]) -> tuple[Basis, float]:
    """A basis for all these rows, and the factor by which sums of squares may grow in it.

    A rough covariance is enough to find a preconditioner, so no part needs reading again.
    """
    shares = np.array([part.weight for part in parts])
    shares /= shares.sum()
    origin = parts[0].basis.shift
    steps = np.array([p.basis.shift - origin + p.basis.in_columns(p.mean) for p in parts])
    offset = shares @ steps
    steps = (steps - offset) * np.sqrt(shares)[:, None]
    within = np.array([part.deviations for part in parts]) * np.sqrt(shares)[:, None]
    scale = np.hypot.reduce(np.vstack([steps, within]))
    varying, mean = scale > 0, origin + offset
    scale[~varying] = _NO_SCALE
    shift = mean * (np.abs(mean) > scale * varying)  # sparse rows stay sparse
    steps /= scale

    axes = None
    if sum(part.basis.size + 1 for part in parts) < len(scale):
        shift = mean
        axes = row_basis(np.vstack([steps, *(p.basis.colouring / scale for p in parts)]))
        steps = steps @ axes
    correlation = steps.T @ steps
    for share, (basis, _, _, covariance) in zip(shares, parts):
        if basis.root is None and axes is None:
            ratio = basis.scale * varying / scale * np.sqrt(share)
            correlation += covariance * ratio * ratio[:, None]
        else:
            matrix = basis.colouring * varying / scale
            matrix = matrix if axes is None else matrix @ axes
            correlation += share * (matrix.T @ covariance @ matrix)

    if axes is not None:
        root, inverse = preconditioner(correlation + 1e-30 * np.eye(len(correlation)))
        return Basis(shift, scale, root @ axes.T, axes @ inverse), 0.0
    inside = np.ix_(varying, varying)
    correlation = correlation if varying.all() else correlation[inside]
    roots = cholesky(correlation)
    if roots and (condition := float(np.vdot(roots[1], roots[1]))) < _GOOD_CONDITION:
        return Basis(shift, scale), min(_WORST_CONDITION / max(condition, 1), _MOST_GROWTH)
    root, inverse = np.eye(len(scale)), np.eye(len(scale))
    root[inside], inverse[inside] = preconditioner(correlation)
    return Basis(mean, scale, root, inverse), _MOST_GROWTH


def row_basis(rows: Array) -> Array:
    """Orthonormal columns that span a few wide rows, and are exactly 0 where all of those are."""
    rows, used = rows[rows.any(axis=1)], np.asarray(rows.any(axis=0))
    axes = np.zeros((len(used), max(min(len(rows), used.sum()), 1)))
    if used.any():
        axes[used] = np.linalg.qr(rows[:, used].T)[0]
    return axes
