"""MV's chain of bounds for Gaussian rows, with proven constants (docs/theory.md)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import Values, broadcasting, integers, quotient, within
from subcca._base.kernels import Array
from subcca.bounds._perturbation import intersection, wedin


@broadcasting
def gaussian_concentration(
    n: ArrayLike, widths: Sequence[ArrayLike], delta: ArrayLike = 0.05
) -> Values:
    """Bound ``|R_hat_ij - R_ij|`` for all pairs of Gaussian views, with probability ``1 - delta``.

    With ``eta = (sqrt(d) + sqrt(2 log(2 pairs / delta))) / sqrt(n - 1)``, ``d`` the two largest
    widths together and ``e = 2 eta / (1 + eta^2)``, it returns
    ``e + (1 - sqrt(1 - e)) (1 + sqrt(1 + e))``, or the trivial 2. The coordinates are those in
    which each view's true covariance is the identity.
    """
    return _concentration(distortion(n, widths, delta))


@broadcasting
def gaussian_subspace(
    n: ArrayLike, widths: Sequence[ArrayLike], gap: ArrayLike, delta: ArrayLike = 0.05
) -> Values:
    """Bound the largest sine between fitted and true *scores* of unshrunk pairwise CCA.

    Returns ``wedin(gaussian_concentration(...), gap) + eta``, at most 1. ``gap`` is the true gap
    between canonical correlations at the cut. It holds for all pairs of Gaussian views at once,
    with probability ``1 - delta``.
    """
    eta = distortion(n, widths, delta)
    return np.minimum(wedin(_concentration(eta), within("gap", gap, -1, 1)) + eta, 1)


@broadcasting
def gaussian_intersection(
    n: ArrayLike,
    widths: Sequence[ArrayLike],
    gaps: ArrayLike,
    eigengap: ArrayLike,
    delta: ArrayLike = 0.05,
) -> Values:
    """Bound the largest sine between one view's fitted and true joint *scores*.

    Returns ``intersection(wedin(gaussian_concentration(...), gaps), eigengap) + eta``, at most 1.
    ``gaps`` has the view's true pairwise gaps along its last axis; one number stands for all. It
    holds for the unshrunk filter with uniform weights and true ranks, on Gaussian rows, for all
    views at once with probability ``1 - delta``.
    """
    eta, each = distortion(n, widths, delta), np.atleast_1d(within("gaps", gaps, -1, 1))
    if each.shape[-1] not in (1, len(widths) - 1):
        raise ValueError(f"gaps needs one value for each of the {len(widths) - 1} other views.")
    sines = wedin(np.expand_dims(_concentration(eta), -1), each)
    return np.minimum(intersection(sines, eigengap) + eta, 1)


def distortion(n: ArrayLike, widths: Sequence[ArrayLike], delta: ArrayLike) -> Array:
    """``eta``: each pair's whitened rows stretch no direction by more than ``1 +- eta``."""
    if not np.iterable(widths) or len(widths) < 2:
        raise ValueError(f"widths needs one width for each of at least two views; got {widths!r}.")
    ordered = np.sort(np.broadcast_arrays(*(integers("widths", width) for width in widths)), axis=0)
    tails = len(widths) * (len(widths) - 1) / within("delta", delta, 0, 1, "()")
    spread = np.sqrt(ordered[-1] + ordered[-2]) + np.sqrt(2 * np.log(tails))
    return np.minimum(quotient(spread, np.sqrt(within("n", n, 1) - 1)), 1)


def _concentration(eta: Array) -> Values:
    relative = np.minimum(2 * eta / (1 + eta**2), 1)
    return np.minimum(relative + (1 - np.sqrt(1 - relative)) * (1 + np.sqrt(1 + relative)), 2)
