"""MV's finite-sample theorem and its dominance condition."""

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import Values, broadcasting, integers, quotient, within
from subcca._base.kernels import Array
from subcca.bounds._perturbation import wedin

# The sub-Gaussian norm of a standard normal, and a constant that is proven with it.
GAUSSIAN_KAPPA = float(np.sqrt(8 / 3))
CONSTANT = 4.1


@broadcasting
def concentration(
    n: ArrayLike,
    width: ArrayLike,
    n_views: ArrayLike = 2,
    delta: ArrayLike = 0.05,
    *,
    kappa: ArrayLike = GAUSSIAN_KAPPA,
    constant: ArrayLike = CONSTANT,
    size_constant: ArrayLike = 1.0,
) -> Values:
    """Bound ``|R_hat_ij - R_ij|`` for all pairs at once, with probability ``1 - delta``.

    Returns ``constant * kappa^2 * sqrt((width + log(n_views / delta)) / n)`` (MV, Theorem 5.3),
    for independent rows whose whitened views have sub-Gaussian norm ``kappa``, in coordinates
    where each view's true covariance is the identity. It is the trivial 2 unless ``n`` is at least
    ``size_constant * kappa^4 * (width + log(n_views / delta))``. The default constants are proven
    for Gaussian rows only.

    ``width`` is that of the widest view. ``kappa`` is the least K with ``E exp(z^2 / K^2) <= 2``
    for every unit-variance score z; under no usual convention can it be below ``sqrt(1/2)``.
    """
    rows, complexity = within("n", n, 1), _complexity(width, n_views, delta, kappa)
    bound = within("constant", constant, ends="()") * np.sqrt(complexity / rows)
    enough = rows >= within("size_constant", size_constant) * complexity
    return np.minimum(np.where(enough, bound, 2), 2)


@broadcasting
def subspace(
    n: ArrayLike,
    width: ArrayLike,
    gap: ArrayLike,
    n_views: ArrayLike = 2,
    delta: ArrayLike = 0.05,
    **constants: ArrayLike,
) -> Values:
    """Bound the largest sine between the singular subspaces of ``R_hat_ij`` and ``R_ij``.

    Returns ``wedin(concentration(...), gap)`` (MV, Eq. 10), and takes the constants of
    ``concentration``. This angle is between differently whitened coordinates, not between scores.
    """
    return wedin(concentration(n, width, n_views, delta, **constants), within("gap", gap, -1, 1))


@broadcasting
def subspace_sample_size(
    sine: ArrayLike,
    width: ArrayLike,
    gap: ArrayLike,
    n_views: ArrayLike = 2,
    delta: ArrayLike = 0.05,
    *,
    kappa: ArrayLike = GAUSSIAN_KAPPA,
    constant: ArrayLike = CONSTANT,
    size_constant: ArrayLike = 1.0,
) -> Values:
    """The least ``n`` at which ``subspace`` is at most ``sine``; infinite without a gap.

    Returns ``(2 constant / (gap sine))^2 kappa^4 (width + log(n_views / delta))`` (MV, Remark 4),
    or the theorem's own least ``n`` if that is more, rounded up.
    """
    target = within("sine", sine, 0, 1) * within("gap", gap, -1, 1)
    factor = quotient(2 * within("constant", constant, ends="()"), target) ** 2
    least = within("size_constant", size_constant)
    return np.ceil(np.maximum(factor, least) * _complexity(width, n_views, delta, kappa))


def dominance_ratio(correlations: ArrayLike) -> Values:
    """``t_r / t_1^2`` of the positive correlations along the last axis (MV, Assumption 2).

    Above 1, every linear mode of a Gaussian pair is stronger than every nonlinear one.
    """
    weakest, strongest = _extremes(correlations)
    return np.round(
        np.minimum(weakest / strongest, 1e290 * strongest) / strongest, 14
    )  # a tie such as (0.7, 0.49) must not pass


def dominance_gap(correlations: ArrayLike) -> Values:
    """``t_r - t_1^2``, the gap between linear and nonlinear modes (MV, section 5.3).

    It is negative where dominance fails, and the bounds that take a gap are then trivial.
    """
    weakest, strongest = _extremes(correlations)
    return np.round(weakest - strongest**2, 15)


def signal_to_noise(correlations: ArrayLike) -> Values:
    """``t^2 / (1 - t^2)`` for each mode (MV, Remark 1)."""
    squares = within("correlations", correlations, -1, 1) ** 2
    return quotient(squares, 1 - squares)[()]


def _complexity(width: ArrayLike, n_views: ArrayLike, delta: ArrayLike, kappa: ArrayLike) -> Array:
    log = np.log(integers("n_views", n_views, 2) / within("delta", delta, 0, 1, "()"))
    return within("kappa", kappa, 0.5**0.5, ends="[)") ** 4 * (integers("width", width) + log)


def _extremes(correlations: ArrayLike) -> tuple[Array, Array]:
    t = np.atleast_1d(within("correlations", correlations, 0, 1))
    if not t.any(axis=-1).all():
        raise ValueError("correlations has no positive value, so there is no mode to dominate.")
    return np.where(t > 0, t, 1).min(axis=-1), t.max(axis=-1)
