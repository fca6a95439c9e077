"""The limit of GCCA on one source as rows and columns grow in proportion (docs/inference.md).

``correlations`` are (..., m, m): those of the views' true scores. ``shares`` are each view's noise
dimensions over the rows. With two views this is ``bounds.limiting_angle``.
"""

from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array

_STEPS = 60


class Limit(NamedTuple):
    cotangents: Array  # squared, of each view's angle on new rows; 0 where noise hides the source
    correlations: Array  # of the fitted scores


def limit(correlations: Array, shares: Array) -> Limit:
    rho = np.zeros(correlations.shape[:-1])  # how much of any fixed score a view's noise explains
    for _ in range(_STEPS):
        roots = np.sqrt(1 - rho)
        values, vectors = np.linalg.eigh(roots[..., None] * correlations * roots[..., None, :])
        g, before = 1 / values[..., -1:], rho
        rho = ((np.sqrt((1 - g) ** 2 + 4 * g * shares) - (1 - g)) / (2 * g)).clip(1e-300, 0.999)
        if np.abs(rho / np.maximum(before, 1e-300) - 1).max() < 1e-6:
            break
    signal = (vectors[..., -1] / roots) ** 2 / g  # each true score's part in the consensus
    gains = rho * (1 - rho) / (1 - g + 2 * g * rho)
    slack = 1 - g**2 * gains.sum(axis=-1, keepdims=True)
    noise = g**2 * np.sum(gains * (1 - signal), axis=-1, keepdims=True) / slack.clip(1e-12)
    x = gains * (1 - signal + noise)
    errors = (rho * (1 - signal + noise) + g * x) / (1 - shares)
    kept, lengths = (1 - rho) * np.sqrt(signal), np.sqrt(signal + errors * (1 - shares))
    mixed = ((1 - rho) * signal + g * x)[..., None] * rho[..., None, :]
    covariances = (
        _outer(kept) * correlations + _outer(rho) * (1 + noise[..., None]) + mixed + mixed.mT
    )
    fitted = np.where(np.eye(len(shares), dtype=bool), 1, covariances / _outer(lengths))
    return Limit((slack > 0) * signal / errors.clip(1e-300), fitted)


def debiased(fitted: Array, shares: Array) -> Array:
    """Return the true correlations that give these fitted ones; 0 where noise alone would."""
    true, identity = fitted, np.eye(len(shares))
    for _ in range(_STEPS):
        cotangents, expected = limit(true, shares)
        visible = cotangents.max(axis=-1)[..., None, None] > 0
        true, before = np.where(visible, (true + fitted - expected).clip(0, 1), identity), true
        if np.abs(true - before).max() < 1e-5:
            break
    return true


def _outer(vectors: Array) -> Array:
    return vectors[..., None] * vectors[..., None, :]
