"""Weighted least squares on the confounds, with residuals that need no weights."""

from functools import cached_property

import numpy as np
from scipy import linalg

from subcca._base.kernels import Array, kernel
from subcca._input.blocks import Block, dense
from subcca._input.views import Views
from subcca._moments.factor import regression_rounding
from subcca._moments.moments import measure


class Regression:
    """``basis`` is an orthonormal basis of ``[1, confounds] * roots``, the weights' roots."""

    def __init__(self, confounds: Array | None, weights: Array) -> None:
        self.roots, n = np.sqrt(weights)[:, None], len(weights)
        self.is_weighted, self._largest_root = bool(np.ptp(weights)), float(self.roots.max())
        if confounds is None:
            size = float(np.linalg.norm(self.roots))
            self.centre, self.basis = np.zeros(0), self.roots / size
            self._whitener, self._inverse = np.zeros((0, 0)), np.array([[1 / size]])
            return
        # This drops redundant columns, whatever their offsets and units.
        whitener = measure(Views([confounds]))[0].factors[0].weights()
        self.centre = confounds[0] + weights @ (confounds - confounds[0]) / weights.sum()
        columns = np.hstack([np.ones((n, 1)), (confounds - self.centre) @ whitener])
        self.basis, triangle = np.linalg.qr(columns * self.roots)
        self._whitener, self._inverse = whitener, np.linalg.inv(triangle)

    @property
    def df(self) -> int:
        """The degrees of freedom that the confounds take."""
        return self.basis.shape[1] - 1

    @property
    def fits_a_row(self) -> bool:
        return bool(np.einsum("ij,ij->i", self.basis, self.basis).max() > 1 - 1e-6)

    def coefficients(self, coordinates: Array) -> tuple[Array, Array]:
        """The means and the confounds' effects, from coordinates in ``basis``."""
        beta = self._inverse @ coordinates
        return beta[0], self._whitener @ beta[1:]

    def fitted(self, rows: Array) -> Array:
        return self.basis @ (self.basis.T @ (rows * self.roots)) / self.roots

    @cached_property
    def _reflection(self) -> tuple[Array, Array]:
        """The basis beside the Householder vector that ``remove`` uses; and the basis's sums."""
        unit_roots, even = np.abs(self.basis[:, :1]), len(self.basis) ** -0.5
        normal = (unit_roots + even) / (1 / even + unit_roots.sum())
        return np.concatenate([self.basis, normal], axis=1), np.ones(len(unit_roots)) @ self.basis

    @np.errstate(invalid="ignore", over="ignore")  # measuring the result names a huge column
    def remove(self, block: Block, epsilon: float) -> tuple[Array, Array]:
        """Rows with the weighted mean and the residuals' weighted scatter; and the effects.

        Weighted residuals are orthogonal to the roots. Reflecting those onto the constant changes
        each row by little, and leaves rows that any unweighted method can take.
        """
        block, rows = dense(block), np.empty(block.shape)
        first = block[0].astype(np.float64)
        sizes = _weighted_steps(block, first, self.roots, rows)
        rounding = regression_rounding(sizes, first * self._largest_root, epsilon)
        coordinates = self.basis.T @ rows
        left, right = self.basis, coordinates
        if self.is_weighted:
            left, sums = self._reflection
            right = np.concatenate([right, [np.ones(len(rows)) @ rows - sums @ coordinates]])
        _subtract_product(rows, left, right)
        means, effects = self.coefficients(coordinates)
        explained = _largest_before_adding(rows, first + means) <= rounding
        if explained.any():
            rows[:, explained] = (first + means)[explained]
        return rows, effects


@kernel
def _weighted_steps(block: Array, first: Array, roots: Array, out: Array) -> Array:
    """Fill ``out`` with ``(block - first) * roots``, and return each column's largest size."""
    largest = np.zeros(len(first))
    for i in range(len(block)):
        row, root = out[i], roots[i, 0]
        for j in range(len(first)):
            row[j] = (block[i, j] - first[j]) * root
            largest[j] = max(largest[j], abs(row[j]))
    return largest


@kernel
def _largest_before_adding(rows: Array, offsets: Array) -> Array:
    """Add the offsets in place, and return each column's largest size before that."""
    largest = np.zeros(len(offsets))
    for i in range(len(rows)):
        row = rows[i]
        for j in range(len(offsets)):
            largest[j] = max(largest[j], abs(row[j]))
            row[j] += offsets[j]
    return largest


def _subtract_product(rows: Array, left: Array, right: Array) -> None:
    """Subtract ``left @ right`` in place, without a temporary as large as the rows."""
    linalg.blas.dgemm(-1.0, right.T, left.T, 1.0, rows.T, overwrite_c=True)
