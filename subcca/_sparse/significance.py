"""A p-value for the best of all supports, by a union bound (docs/sparse.md)."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from subcca._base.kernels import Array


def log_pvalues(
    scores: Array,
    deflated: Array,
    sizes: Array,
    widths: Sequence[int],
    n: Array | float,
    design: Array,
    least_log_tail: float = -np.inf,
) -> Array:
    """For scores of shape (views, solutions, rows), on ``sizes`` columns. It may be above 0.

    Each view is tested against the sum of its neighbours. ``deflated`` are the scores less their
    parts along earlier components.
    """
    lengths = np.linalg.norm([scores, np.tensordot(design, scores, 1)], axis=-1).prod(axis=0)
    r = (np.vecdot(deflated, np.tensordot(design, deflated, 1)) / (lengths + 1e-300)).clip(
        0, 1 - 1e-9
    )
    a, b = sizes.clip(1), ((design > 0) @ sizes).clip(1)
    p = np.array(widths)[:, None]
    choices = -special.betaln(sizes + 1, p - sizes + 1) - np.log(p + 1) + np.log(a * (a + 1))
    tail = np.maximum(_log_tail(r**2, a, b, n).min(axis=0), least_log_tail)
    return np.asarray(choices.sum(axis=0) + np.log(len(p)) + tail)


def _log_tail(square: Array, a: Array, b: Array, n: Array | float) -> Array:
    """That of the largest squared correlation between ``a`` and ``b`` columns of Gaussian noise.

    It is near a constant times the tail of a beta variable, for which this has Chernoff's bound.
    """
    df = a + b - 1
    constant = (
        np.log(np.pi) / 2 + special.gammaln(df / 2) - special.gammaln([a / 2, b / 2]).sum(axis=0)
    )
    mean = np.minimum(df / np.maximum(n - 1, 1), 1 - 1e-9)
    square = np.maximum(square, mean)
    divergence = special.rel_entr(mean, square) + special.rel_entr(1 - mean, 1 - square)
    return np.asarray(constant - (n - 1) / 2 * divergence)
