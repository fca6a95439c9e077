"""What several views' scores give together: a consensus, and their correlations."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from subcca._moments.factor import reciprocal, spread
from subcca._moments.projection import side_by_side
from subcca._moments.scatter import Reader
from subcca._runtime.kernels import Array
from subcca._views.blocks import is_tensor
from subcca._views.cases import carry_weight

_FEW_SCORES, _FEWEST_ROWS = 128, 3


def consensus(scores: Sequence[Array | None], pair_correlations: Array) -> Array:
    """The sum of the views' scores that are present, scaled to unit variance on the fitted rows."""
    k = pair_correlations.shape[2]
    present = {i: values[:, :k] for i, values in enumerate(scores) if values is not None}
    variance = pair_correlations[list(present)][:, list(present)].sum(axis=(0, 1))
    total: Any = sum(present.values())
    sizes = deviations_or_ones(variance)
    return total / (total.new_tensor(sizes) if is_tensor(total) else sizes)


def deviations_or_ones(variances: Array) -> Array:
    """What to divide sums of scores by; one that cancels stays 0."""
    return np.sqrt(np.where(variances > 1e-12, variances, 1.0))


def correlations(
    scores: Sequence[Array], weights: Array | None = None, centre: bool = True
) -> Array:
    """Pearson correlations (m, m, k) of the columns that all views have; 0 for a constant one.

    Each pair of views counts the rows that both have.
    """
    m, k = len(scores), min(values.shape[1] for values in scores)
    if not k:
        return np.zeros((m, m, 0))
    if weights is None and centre and m * k <= _FEW_SCORES and len(scores[0]) >= _FEWEST_ROWS:
        table = side_by_side([values[:, :k] for values in scores])
        mean, covariance = Reader([table], [table[0]], [np.ones(m * k)]).mean_and_covariance()
        # Holes, extreme sizes and a first row far from the rest need the careful way.
        variance, first = covariance.diagonal(), np.abs(table[0])
        least = 1e-3 * np.abs(mean) + 1e-10 * first + 1e-50
        if (variance < 1e100).all() and (np.sqrt(np.abs(variance)) > least).all():
            return of_each_component(covariance / np.sqrt(variance * variance[:, None]), m)
    stacked = np.stack([values[:, :k].T for values in scores], axis=1)
    absent = np.isnan(stacked[:1]).any(axis=0)
    if m > 2 and (absent != absent[0]).any():
        found = np.ones((m, m, k))
        for i, j in combinations(range(m), 2):
            found[i, j] = found[j, i] = correlations([scores[i], scores[j]], weights, centre)[0, 1]
        return found
    if (blank := absent.any(axis=0)).any():
        stacked, weights = stacked[:, :, ~blank], None if weights is None else weights[~blank]
    n = stacked.shape[2] if weights is None else int(carry_weight(weights).sum())
    require_rows_to_correlate(n)
    stacked /= np.abs(stacked).max(axis=2, keepdims=True) + 1e-300  # squares must not overflow
    mean = np.average(stacked, axis=2, weights=weights, keepdims=True) * centre
    stacked -= mean
    if weights is not None:
        stacked *= np.sqrt(weights * n / weights.sum())
    covariance = stacked @ stacked.mT / n
    variance = covariance.diagonal(axis1=1, axis2=2).flatten()
    scale = reciprocal(spread(variance, np.ones(mean.size), mean.ravel())).reshape(mean.shape[:2])
    return (covariance * scale[:, :, None] * scale[:, None, :]).transpose(1, 2, 0)


def require_rows_to_correlate(n: int) -> None:
    if n < _FEWEST_ROWS:
        raise ValueError(
            f"A correlation needs at least {_FEWEST_ROWS} rows, as that of two is always 1 or -1, "
            f"and X has {n} with a weight and numbers in both of two views. Use larger folds, or "
            "correlate all folds' scores together: cross_val_predict gives them, for a subclass "
            "whose predict returns self.transform(X)."
        )


def of_each_component(matrix: Array, m: int) -> Array:
    """From a matrix over all views' scores to one over views for each component, (m, m, k)."""
    return matrix.reshape(m, -1, m, len(matrix) // m).diagonal(axis1=1, axis2=3)
