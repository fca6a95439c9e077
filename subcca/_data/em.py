"""Gaussian maximum-likelihood moments of rows with missing values, and each fold's influence.

The confounds and the constant are complete columns, so one matrix ``A`` of second moments holds the
means, the effects and the covariance. EM maps it to the mean of ``E[x x' | observed]``.
"""

from functools import partial

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, gmres

from subcca._base.kernels import Array, kernel
from subcca._base.linalg import cholesky, reciprocal, spans, square_root
from subcca._base.progress import reported
from subcca._base.threads import in_threads
from subcca._data.regression import Regression
from subcca._input.layout import Layout
from subcca._input.views import Views
from subcca._moments.moments import Moments, from_root

_RIDGE, _TOLERANCE, _MOST_CYCLES = 1e-9, 1e-8, 80
# EM only approaches a linear dependence, so a direction with less variance than this is one.
_NO_VARIANCE = 1e-6
_DIFFERENCE, _GMRES_TOLERANCE, _MOST_PRODUCTS = 1e-3, 0.03, 25
_CHUNK_CELLS = 2**18


class Likelihood:
    """The EM estimate. About ``share`` of the rows inform the least informed covariance."""

    def __init__(self, rows: Array, regression: Regression, layout: Layout, share: float) -> None:
        n, mask = len(rows), np.isnan(rows)
        first = rows[mask.argmin(axis=0), np.arange(rows.shape[1])]
        self._centre = first + np.nanmean(rows - first, axis=0)
        self._scale = np.nanstd(rows - first, axis=0)
        standardized = (rows - self._centre) * reciprocal(self._scale) * regression.roots
        self._weights, self._known = regression.roots[:, 0] ** 2, regression.df + 1
        self._total = float(self._weights.sum())
        table = np.hstack([regression.basis * np.sqrt(self._total), standardized])
        # Rows with the same missing columns stand together, and share one inverse.
        self._order = np.argsort(mask @ np.random.default_rng(0).random(rows.shape[1]))
        self._rows, self._weights = table[self._order], self._weights[self._order]
        # An even sample of the rows tells how much information is missing.
        self._sample = slice(None, None, max(int(n * share / max(2000, 20 * table.shape[1])), 1))
        # With few complete rows the likelihood can grow without end. One row of prior stops that.
        for ridge in (_RIDGE, 1 / (n * share)):
            self._ridge = ridge
            self._second, self.converged = self._maximize()
            if self.converged:
                break
        self._regression, self._layout = regression, layout

    def estimates(self) -> tuple[Moments, list[Array]]:
        """The moments, and the confounds' effects on each view."""
        n, places, partial_out = len(self._rows), spans(self._layout.widths), self._partial_out()
        covariance = partial_out.T @ self._second @ partial_out
        varies = (covariance.diagonal() > _NO_VARIANCE) & (self._scale > 0)
        root = square_root(covariance) * varies
        for span in places:
            varying = span.start + np.flatnonzero(root[:, span].any(axis=0))
            values, axes = np.linalg.eigh(root[:, varying].T @ root[:, varying])
            null = axes[:, values < _NO_VARIANCE]
            root[:, varying] -= root[:, varying] @ null @ null.T
        slopes = -partial_out[: self._known] * self._scale * np.sqrt(self._total)
        means, effects = self._regression.coefficients(slopes)
        root = root * self._scale * np.sqrt(self._total / (n - 1))
        rows = np.vstack([self._centre + means, root])
        moments = from_root(Views([rows[:, span] for span in places]), n)
        return moments, [effects[:, span] for span in places]

    def folds(self, moments: Moments, labels: Array) -> Array:
        """Pseudo-values, which stand in for each fold's sums of ``[z, 1]' [z, 1]``.

        A fold's influence value ``D`` solves ``(I - J) D = U``. ``U`` is what the fold adds to one
        step of EM, and ``J`` the derivative of that step: the fraction of missing information.
        """
        n, second, labels = len(self._rows), self._second, labels[self._order]
        to_z = linalg.block_diag(*(factor.weights() for factor in moments.factors))
        to_z = self._partial_out() @ (self._scale[:, None] * to_z)
        precision, solve = self._precision(second), partial(self._influence, self._whitening())
        sums = np.zeros((labels.max() + 1, *np.add(moments.whitened.shape, 1)))

        def fill(fold: int) -> None:
            rows = labels == fold
            weight = self._weights[rows].sum()
            influence = solve(self._expected(precision, rows) - weight * second)
            sums[fold, :-1, :-1] = to_z.T @ (weight * second + influence) @ to_z
            sums[fold, -1, -1] = weight * n / self._total

        in_threads(fill, range(len(sums)), stage="missing data")
        return sums

    def _maximize(self) -> tuple[Array, bool]:
        """The estimate of ``A``, and whether EM converged. SQUAREM (Varadhan and Roland 2008)."""
        current = np.eye(self._rows.shape[1])
        current = self._step(current * np.append(np.ones(self._known), self._scale > 0))
        once = self._step(current)
        for _ in reported("EM", range(_MOST_CYCLES)):
            r = once - current
            if np.abs(r).max() < _TOLERANCE:
                return once, True
            twice = self._step(once)
            v = twice - once - r
            alpha = min(np.linalg.norm(r) / (np.linalg.norm(v) + 1e-300), 50.0)
            for length in (alpha, (1 + alpha) / 2, 1.0):
                extrapolated = current + 2 * length * r + length**2 * v
                if length <= 1 or self._roots(extrapolated):
                    break
            current = self._step(extrapolated) if length > 1 else twice
            once = self._step(current)
            if np.linalg.norm(once - current) > 2 * np.linalg.norm(r):
                current, once = twice, self._step(twice)
        return once, False

    def _step(self, second: Array, rows: slice = slice(None)) -> Array:
        return self._expected(self._precision(second), rows) / self._weights[rows].sum()

    def _expected(self, precision: Array, rows: slice | Array) -> Array:
        chosen, weights = np.ascontiguousarray(self._rows[rows]), self._weights[rows].copy()
        sums, size = np.zeros(precision.shape), max(_CHUNK_CELLS // len(precision), 256)
        for start in range(0, len(chosen), size):
            part = slice(start, start + size)
            imputed = _expect(chosen[part], weights[part], precision, sums)
            sums += imputed.T @ imputed
        return (sums + sums.T) / 2

    def _roots(self, second: Array) -> tuple[Array, Array] | None:
        on_views = np.arange(len(second)) >= self._known
        return cholesky(second + np.diag(self._ridge * on_views))

    def _precision(self, second: Array) -> Array:
        if roots := self._roots(second):
            return roots[1] @ roots[1].T
        values, axes = np.linalg.eigh(second)
        return (axes / np.maximum(values, self._ridge)) @ axes.T

    def _partial_out(self) -> Array:
        """The matrix that takes a row to its residuals."""
        known = self._known
        return np.vstack([-self._second[:known, known:], np.eye(len(self._scale))])

    def _whitening(self) -> tuple[Array, Array, Array]:
        """A root of ``A`` within its range, its inverse, and the sample's step from ``A``."""
        values, axes = np.linalg.eigh(self._second)
        axes, sizes = axes[:, values > _NO_VARIANCE], np.sqrt(values[values > _NO_VARIANCE])
        return (axes * sizes).T, axes / sizes, self._step(self._second, self._sample)

    def _influence(self, whitening: tuple[Array, Array, Array], U: Array) -> Array:
        """Solve ``(I - J) D = U`` by GMRES, with finite differences of the EM step for ``J``."""
        root, inverse, base = whitening
        size = len(root)

        def information(flat: Array) -> Array:
            h = _DIFFERENCE / (np.linalg.norm(flat) + 1e-300)
            change = root.T @ (h * flat.reshape(size, size)) @ root
            difference = self._step(self._second + change, self._sample) - base
            return flat - (inverse.T @ difference @ inverse).ravel() / h

        operator = LinearOperator((size**2, size**2), information, dtype=float)
        wanted = (inverse.T @ U @ inverse).ravel()
        D, _ = gmres(operator, wanted, rtol=_GMRES_TOLERANCE, restart=_MOST_PRODUCTS, maxiter=1)
        return root.T @ D.reshape(size, size) @ root


@kernel
def _expect(rows: Array, weights: Array, precision: Array, covariances: Array) -> Array:
    """The rows with conditional means imputed. Conditional covariances add to ``covariances``."""
    width = rows.shape[1]
    imputed, inverse = np.empty(rows.shape), np.empty((0, 0))
    missing, gradient = np.empty(width, np.int64), np.empty(width)
    for i in range(len(rows)):
        count, same, row = 0, True, imputed[i]
        for j in range(width):
            row[j] = rows[i, j]
            if np.isnan(row[j]):
                same = same and count < len(inverse) and missing[count] == j
                row[j], missing[count] = 0.0, j
                count += 1
        if count and not (same and count == len(inverse)):
            inverse = _inverse_within(precision, missing[:count])
        for a in range(count):
            line, total = precision[missing[a]], 0.0
            for j in range(width):
                total += line[j] * row[j]
            gradient[a] = total
        for a in range(count):
            total = 0.0
            for b in range(count):
                total -= inverse[a, b] * gradient[b]
                covariances[missing[a], missing[b]] += weights[i] * inverse[a, b]
            row[missing[a]] = total
    return imputed


@kernel
def _inverse_within(matrix: Array, places: Array) -> Array:
    """Invert a positive definite submatrix by Gauss-Jordan, as most are too small for LAPACK."""
    size = len(places)
    result, pivot = np.empty((size, size)), np.empty(size)
    for a in range(size):
        for b in range(size):
            result[a, b] = matrix[places[a], places[b]]
    for k in range(size):
        scale = 1.0 / result[k, k]
        result[k, k] = 1.0
        for b in range(size):
            pivot[b] = result[k, b] * scale
        for a in range(size):
            factor = result[a, k]
            result[a, k] = 0.0
            for b in range(size):
                result[a, b] -= factor * pivot[b]
        for b in range(size):
            result[k, b] = pivot[b]
    return result
