"""Square roots of covariance matrices, and the checks on one that a user typed."""

from typing import Any

import numpy as np

from subcca._moments.factor import EPSILON, reciprocal
from subcca._runtime.kernels import Array
from subcca._views.table import Table


def square_root(covariance: Array) -> Array:
    """As few rows as the rank, with ``rows.T @ rows = covariance``; the diagonal should be 1."""
    values, vectors = np.linalg.eigh(covariance)
    keep = values > 4 * len(values) * EPSILON * values.max(initial=0)
    return (vectors[:, keep] * np.sqrt(values[keep])).T


def covariance_root(matrix: Any) -> Array:
    """``square_root`` of a user's matrix in any units, once it is known to be a covariance."""
    table = Table.read(matrix, "The covariance matrix")
    covariance = np.asarray(table.numbers("the covariance matrix"), dtype=np.float64)
    if covariance.shape[0] != covariance.shape[1]:
        raise ValueError(
            f"The covariance matrix has shape {covariance.shape}, and must be square. "
            "If these are rows of data, pass their covariance."
        )
    labels = table.columns or range(table.width)
    if table.index is not None and table.index.is_unique and set(table.index) == set(labels):
        covariance = covariance[table.index.get_indexer(list(labels))]
    scale = np.sqrt(np.abs(covariance.diagonal()))
    inverse = reciprocal(scale) + (scale == 0)
    with np.errstate(invalid="ignore"):
        correlation = covariance * inverse * inverse[:, None]
        uneven = ~(np.abs(correlation - correlation.T) < 1e-6)
    if uneven.any():
        i, j = np.argwhere(uneven)[0]
        raise ValueError(
            f"The covariance matrix must be finite and symmetric, but columns {labels[i]!r} and "
            f"{labels[j]!r} have {covariance[i, j]} and {covariance[j, i]}. Fill in both triangles."
        )
    if (lowest := np.linalg.eigvalsh(correlation)[0]) < -1e-8 * len(scale):
        raise ValueError(
            f"No data has this covariance matrix: scaled to correlations, it has the eigenvalue "
            f"{lowest:.2g}. Look for a typing error, or use more digits, or drop a column that "
            "the others determine."
        )
    return square_root(correlation) * scale
