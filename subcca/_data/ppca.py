"""Fill a table's holes by their conditional means, given the rest of their row."""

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
_MOST_ROUNDS, _SETTLED = 12, 1e-2
# In standard errors of a correlation, which is also what one subject adds to it.
_STEP = 2.0


@saved_as("imputer", "scale shape")
@dataclass(frozen=True)
class Imputer:
    """A Gaussian model whose standardized precision is a multiple of ``I - shape @ shape.T``."""

    scale: Array
    shape: Array

    @classmethod
    def of(cls, factor: Factor, n: float, lone: Array | None = None) -> "Imputer":
        """The whole covariance where rows are ample, and otherwise probabilistic PCA.

        ``lone`` marks the columns through which an exact covariance would show a subject's row.
        """
        least = _LEAST_VARIANCE
        if lone is not None and lone.any():
            factor = _rounded(factor, lone, _STEP / np.sqrt(n))
            least += factor.rank * _STEP**2 / (12 * n)  # what the rounding adds
        width = int(np.count_nonzero(factor.scale))
        if not width:
            return cls(factor.scale, np.zeros((len(factor.scale), 0)))
        _, sizes, turn = np.linalg.svd(factor.root)
        variances = sizes**2
        if n >= TALL_RATIO * width:
            noise = max(variances[-1] * (factor.rank == width), least)
            kept = variances > noise
        else:
            # Gavish and Donoho's (2014) threshold for an unknown level of noise.
            aspect = min(n, width) / max(n, width)
            kept = sizes > np.polyval([0.56, -0.95, 1.82, 1.43], aspect) * np.median(sizes)
            noise = max(variances[~kept].sum() / (width - kept.sum()), least)
        shape = turn[kept].T * np.sqrt((1 - noise / variances[kept]).clip(0))
        shape = shape if factor.axes is None else factor.axes @ shape
        return cls(factor.scale, np.ascontiguousarray(shape))

    def __call__(self, centred: Array) -> Array:
        """The rows, with each NaN replaced by its conditional mean."""
        gone = np.isnan(centred)
        if not self.shape.size:
            return np.where(gone, 0, centred)
        rows = np.ascontiguousarray(centred * reciprocal(self.scale))
        _fill(rows, self.shape)
        return np.where(gone, rows * self.scale, centred)


def _rounded(factor: Factor, lone: Array, step: float) -> Factor:
    """Of the other columns, with the loadings of their principal components rounded.

    Leaving the lone ones out is not enough: the model's weights and loadings would put them back.
    """
    scale, loadings = factor.scale * ~lone, factor.loadings() * ~lone[:, None]
    rank = min(factor.rank, int(np.count_nonzero(scale)))
    loadings = loadings @ np.linalg.eigh(loadings.T @ loadings)[1][:, factor.rank - rank :]
    loadings = np.rint(loadings / step) * step
    variances, turn = np.linalg.eigh(loadings.T @ loadings)
    sizes = np.sqrt(variances.clip(_LEAST_VARIANCE))
    return Factor(scale, loadings @ turn / sizes, np.diag(sizes), np.diag(1 / sizes))


@kernel
def _fill(rows: Array, shape: Array) -> None:
    for i in range(len(rows)):
        row = rows[i]
        holes = np.flatnonzero(np.isnan(row))
        for j in holes:
            row[j] = 0.0
        if 0 < len(holes) < len(row):
            part, seen = shape[holes], row @ shape
            if len(holes) < shape.shape[1]:
                found = np.linalg.solve(np.eye(len(holes)) - part @ part.T, part @ seen)
            else:
                found = part @ np.linalg.solve(np.eye(len(seen)) - part.T @ part, seen)
            for at, j in enumerate(holes):
                row[j] = found[at]


def impute_table(rows: Array, regression: Regression) -> Array:
    """Alternate between the model and the holes, from the columns' means."""
    gone = np.isnan(rows)
    first = np.nan_to_num(rows[gone.argmin(axis=0), np.arange(rows.shape[1])])
    filled = np.where(gone, 0, rows - first)
    filled += gone * filled.sum(axis=0) / np.maximum(np.sum(~gone, axis=0), 1)
    present = int(np.sum(~gone.all(axis=1)))
    for _ in range(_MOST_ROUNDS * gone.any()):
        fitted = regression.fitted(filled)
        residuals = filled - fitted
        factor = measure(Views([residuals * regression.roots]))[0].factors[0]
        guess = Imputer.of(factor, present)(np.where(gone, np.nan, residuals))
        steps = np.where(gone, guess - residuals, 0)
        filled += steps
        if np.sum((steps * reciprocal(factor.scale)) ** 2) < _SETTLED**2 * gone.sum():
            break
    return filled + first
