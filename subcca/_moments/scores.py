"""Rows through given weights, and the correlations of the scores that result."""

import sys
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from subcca._moments.factor import reciprocal, spread
from subcca._moments.scatter import Reader
from subcca._runtime.kernels import Array
from subcca._views.container import Views
from subcca._views.holes import refuse_holes
from subcca._views.table import is_tensor


def project(
    views: Views, means: Sequence[Array], weights: Sequence[Array], nan_ok: bool = False
) -> list[Any]:
    """``(X_i - means[i]) @ weights[i]``; None for an absent view, and NaN for a blank row."""
    with np.errstate(invalid="ignore", over="ignore"):
        scores = [
            None if block is None else Reader([block], [mean], [np.ones(len(mean))], [w]).table()
            for block, mean, w in zip(views.blocks, means, weights)
        ]
        if not all(s is None or (s.size and np.isfinite(s.sum())) for s in scores):
            refuse_holes(views, nan_ok)
    return scores


def consensus(scores: Sequence[Array | None], pair_correlations: Array) -> Array:
    """The sum of the views' scores that are present, scaled to unit variance on the fitted rows."""
    k = pair_correlations.shape[2]
    present = {i: values[:, :k] for i, values in enumerate(scores) if values is not None}
    variance = pair_correlations[list(present)][:, list(present)].sum(axis=(0, 1))
    total: Any = sum(present.values())
    sizes = np.sqrt(np.where(variance > 1e-12, variance, 1.0))
    return total / (total.new_tensor(sizes) if is_tensor(total) else sizes)


def side_by_side(scores: list[Any]) -> Any:
    """One array or, of tensors, one tensor."""
    return (sys.modules["torch"] if is_tensor(scores[0]) else np).hstack(scores)


def correlations(
    scores: Sequence[Array], weights: Array | None = None, centre: bool = True
) -> Array:
    """Pearson correlations (m, m, k) of the columns that all views have; 0 for a constant one.

    Each pair of views counts the rows that both have.
    """
    m, k = len(scores), min(values.shape[1] for values in scores)
    if not k:
        return np.zeros((m, m, 0))
    stacked = np.stack([values[:, :k].T for values in scores], axis=1)
    absent = np.isnan(stacked[:1]).any(axis=0)
    if m > 2 and (absent != absent[0]).any():
        found = np.ones((m, m, k))
        for i, j in combinations(range(m), 2):
            found[i, j] = found[j, i] = correlations([scores[i], scores[j]], weights, centre)[0, 1]
        return found
    if (blank := absent.any(axis=0)).any():
        stacked, weights = stacked[:, :, ~blank], None if weights is None else weights[~blank]
    if (n := stacked.shape[2] if weights is None else np.count_nonzero(weights)) < 2:
        raise ValueError(f"A correlation needs at least 2 rows, and X has {n}. Pass more rows.")
    stacked /= np.abs(stacked).max(axis=2, keepdims=True) + 1e-300  # squares must not overflow
    mean = np.average(stacked, axis=2, weights=weights, keepdims=True) * centre
    stacked -= mean
    if weights is not None:
        stacked *= np.sqrt(weights * n / weights.sum())
    covariance = stacked @ stacked.mT / n
    variance = covariance.diagonal(axis1=1, axis2=2).flatten()
    scale = reciprocal(spread(variance, np.ones(mean.size), mean.ravel())).reshape(mean.shape[:2])
    return (covariance * scale[:, :, None] * scale[:, None, :]).transpose(1, 2, 0)
