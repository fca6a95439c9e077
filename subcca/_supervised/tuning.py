"""Folds that are balanced in the outcome, and each view's shrinkage by cross-validation."""

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal, square_root
from subcca._data.prepare import Data
from subcca._input.blocks import dense
from subcca._input.views import Views
from subcca._model.crossfit import N_SPLITS

_RIDGES = np.logspace(-3, 3.5, 14)


def stratified_folds(data: Data, outcome: Array, is_classes: bool) -> Array:
    """Groups stay whole. A time series is cut into stretches; other rows' order has no effect."""
    resampler, n = data.resampler, len(outcome)
    strata = outcome.argmax(axis=1) if is_classes else outcome[:, 0]
    if data.diagnostics.dependence == "serial":
        runs = np.zeros(n) if data.diagnostics.runs is None else data.diagnostics.runs
        folds = np.argsort(runs, stable=True).argsort() * N_SPLITS // n
        if not is_classes or (np.eye(N_SPLITS)[folds].T @ outcome <= 0.7 * outcome.sum(0)).all():
            return folds
        # Some class lies mostly in one stretch, so each class is cut on its own.
        places, counts = np.lexsort((runs, strata)).argsort(), np.bincount(strata)
        within = (places - (counts.cumsum() - counts)[strata]) * N_SPLITS // counts[strata]
        return (within + strata * (counts[strata] < N_SPLITS)) % N_SPLITS
    groups = np.arange(n) if resampler.groups is None else resampler.groups
    lengths = sum(np.einsum("ij,ij->i", x, x) / x.shape[1] for x in _standardized(data.rows))
    keys = [np.bincount(groups, key) / np.bincount(groups) for key in (lengths, strata)]
    return (np.lexsort((keys[0].round(8), keys[1])).argsort() % N_SPLITS)[groups]


def tuned_shrinkage(views: Views | None, folds: Array) -> list[float]:
    """For each view, that whose ridge regression correlates best with the last view, held out."""
    *blocks, outcome = _standardized(views)
    left, sizes, _ = np.linalg.svd(outcome, full_matrices=False)
    target, best = left[:, sizes > 1e-8 * sizes[0]], []
    for x in blocks:
        x = square_root(x @ x.T).T if x.shape[1] > len(x) else x
        gram, total, products, squares = x.T @ x, x.sum(axis=0), 0.0, 1e-300
        for test in (folds == fold for fold in np.unique(folds)):
            count = max(np.sum(~test), 1)
            mean, level = (total - x[test].sum(axis=0)) / count, target[~test].sum(axis=0) / count
            own = gram - x[test].T @ x[test] - count * np.outer(mean, mean)
            values, vectors = np.linalg.eigh(own)
            cross = vectors.T @ (x[~test].T @ (target[~test] - level))
            slopes = cross / (values.clip(0) + count * _RIDGES[:, None])[..., None]
            predicted = (x[test] - mean) @ vectors @ slopes
            products += np.sum(predicted * (target[test] - level), axis=(1, 2))
            squares += np.sum(predicted**2, axis=(1, 2))
        ridge = _RIDGES[np.argmax(np.round(products / np.sqrt(squares), 8))]
        best.append(float(ridge / (1 + ridge)))
    return best


def _standardized(views: Views | None) -> list[Array]:
    blocks = []
    for block in views.blocks if views else ():
        x = np.array(dense(block), np.float64)
        x -= x[0].copy()
        x -= x.mean(axis=0)
        x *= reciprocal(x.std(axis=0))
        blocks.append(x)
    return blocks
