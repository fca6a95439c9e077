"""Impute missing values by their conditional means, given the rest of their row."""

from dataclasses import dataclass

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.kernels import Array, kernel
from subcca._base.linalg import TALL_RATIO, reciprocal
from subcca._data.regression import Regression
from subcca._input.views import Views
from subcca._moments.factor import Factor
from subcca._moments.moments import measure

_LEAST_VARIANCE = 1e-6
_MOST_ROUNDS, _TOLERANCE = 12, 1e-2
# In standard errors of a correlation, which is also what one subject adds to it.
_STEP = 2.0


@saved_as("imputer", "scale shape")
@dataclass(frozen=True)
class Imputer:
    """A Gaussian model whose standardized precision is a multiple of ``I - W @ W.T``."""

    scale: Array
    W: Array

    @classmethod
    def of(cls, factor: Factor, n: float, near_constant: Array | None = None) -> "Imputer":
        """The full covariance with ``TALL_RATIO`` samples a column, and else probabilistic PCA.

        An exact covariance would show a subject's row through the ``near_constant`` columns.
        """
        least = _LEAST_VARIANCE
        if near_constant is not None and near_constant.any():
            factor = _rounded(factor, near_constant, _STEP / np.sqrt(n))
            least += factor.rank * _STEP**2 / (12 * n)  # what the rounding adds
        width = int(np.count_nonzero(factor.scale))
        if not width:
            return cls(factor.scale, np.zeros((len(factor.scale), 0)))
        _, sizes, rotation = np.linalg.svd(factor.root)
        variances = sizes**2
        if n >= TALL_RATIO * width:
            noise = max(variances[-1] * (factor.rank == width), least)
            kept = variances > noise
        else:
            # Gavish and Donoho's (2014) threshold for an unknown level of noise.
            aspect = min(n, width) / max(n, width)
            kept = sizes > np.polyval([0.56, -0.95, 1.82, 1.43], aspect) * np.median(sizes)
            noise = max(variances[~kept].sum() / (width - kept.sum()), least)
        W = rotation[kept].T * np.sqrt((1 - noise / variances[kept]).clip(0))
        W = W if factor.axes is None else factor.axes @ W
        return cls(factor.scale, np.ascontiguousarray(W))

    def __call__(self, centred: Array) -> Array:
        """The rows, with each NaN replaced by its conditional mean."""
        mask = np.isnan(centred)
        if not self.W.size:
            return np.where(mask, 0, centred)
        rows = np.ascontiguousarray(centred * reciprocal(self.scale))
        _impute_rows(rows, self.W)
        return np.where(mask, rows * self.scale, centred)


def _rounded(factor: Factor, near_constant: Array, step: float) -> Factor:
    """The factor of the other columns, with its principal components' loadings rounded.

    Leaving the near-constant ones out is not enough: the model's weights would put them back.
    """
    scale, loadings = factor.scale * ~near_constant, factor.loadings() * ~near_constant[:, None]
    rank = min(factor.rank, int(np.count_nonzero(scale)))
    loadings = loadings @ np.linalg.eigh(loadings.T @ loadings)[1][:, factor.rank - rank :]
    loadings = np.rint(loadings / step) * step
    variances, rotation = np.linalg.eigh(loadings.T @ loadings)
    sizes = np.sqrt(variances.clip(_LEAST_VARIANCE))
    return Factor(scale, loadings @ rotation / sizes, np.diag(sizes), np.diag(1 / sizes))


@kernel
def _impute_rows(rows: Array, W: Array) -> None:
    for i in range(len(rows)):
        row = rows[i]
        missing = np.flatnonzero(np.isnan(row))
        for j in missing:
            row[j] = 0.0
        if 0 < len(missing) < len(row):
            part, seen = W[missing], row @ W
            if len(missing) < W.shape[1]:
                means = np.linalg.solve(np.eye(len(missing)) - part @ part.T, part @ seen)
            else:
                means = part @ np.linalg.solve(np.eye(len(seen)) - part.T @ part, seen)
            for at, j in enumerate(missing):
                row[j] = means[at]


def impute_table(rows: Array, regression: Regression) -> Array:
    """The rows imputed, by alternating between the model and its conditional means."""
    mask = np.isnan(rows)
    first = np.nan_to_num(rows[mask.argmin(axis=0), np.arange(rows.shape[1])])
    imputed = np.where(mask, 0, rows - first)
    imputed += mask * imputed.sum(axis=0) / np.maximum(np.sum(~mask, axis=0), 1)
    present = int(np.sum(~mask.all(axis=1)))
    for _ in range(_MOST_ROUNDS * mask.any()):
        fitted = regression.fitted(imputed)
        residuals = imputed - fitted
        factor = measure(Views([residuals * regression.roots]))[0].factors[0]
        guess = Imputer.of(factor, present)(np.where(mask, np.nan, residuals))
        steps = np.where(mask, guess - residuals, 0)
        imputed += steps
        if np.sum((steps * reciprocal(factor.scale)) ** 2) < _TOLERANCE**2 * mask.sum():
            break
    return imputed + first
