"""ML's upper and lower bounds on the expected loss of the first of two Gaussian views.

With ``P`` the projector onto the first ``k`` true scores, the loss is ``|P_hat - P|^2``, the
largest squared sine, or ``|P_hat - P|_F^2 / k``, twice the mean squared sine. Below,
``rate = (1 - l_k^2) (1 - l_(k+1)^2) / (n gap^2)``.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import Values, broadcasting, quotient, within
from subcca._base.kernels import Array
from subcca.bounds._perturbation import is_frobenius
from subcca.bounds._problem import Problem

_SIZE_CONSTANT = 5.0


@broadcasting
def minimax_upper(
    n: ArrayLike,
    widths: Sequence[ArrayLike],
    correlations: ArrayLike,
    n_components: ArrayLike,
    *,
    norm: str = "operator",
    first_constant: ArrayLike = 2.5,
    second_constant: ArrayLike = 1.0,
    size_constant: ArrayLike = _SIZE_CONSTANT,
) -> Values:
    """Bound the expected loss of sample CCA on Gaussian rows (ML's upper bound theorem).

    Returns ``first_constant * rate * p + second_constant * ((p1 + p2) / (n gap^2))^2``, where
    ``rate = (1 - l_k^2) (1 - l_(k+1)^2) / (n gap^2)``. In the operator norm the loss is the largest
    squared sine and ``p = p1``; in the Frobenius norm it is twice the mean squared sine and
    ``p = p1 - k``. Unless ``n >= size_constant * (p1 + p2)`` and ``k < min(p1, p2)``, it is the
    largest possible loss. The default constants are fitted, not proven.
    """
    problem, rows = Problem.of(widths, correlations, n_components), within("n", n, 1, ends="[)")
    p1, p2, k, _ = problem
    size, trivial = p1, np.minimum(problem.free_angles, 1)
    if is_frobenius(norm):
        size, trivial = p1 - k, 2 * problem.free_angles / k
    signal = rows * problem.gap**2
    first = quotient(within("first_constant", first_constant) * problem.noise * size, signal)
    root = quotient(np.sqrt(within("second_constant", second_constant)) * (p1 + p2), signal)
    holds = _has_cut(problem) & (rows >= within("size_constant", size_constant) * (p1 + p2))
    return np.minimum(np.where(holds, first + np.minimum(root, 2) ** 2, np.inf), trivial)


@broadcasting
def minimax_lower(
    n: ArrayLike,
    widths: Sequence[ArrayLike],
    correlations: ArrayLike,
    n_components: ArrayLike,
    *,
    norm: str = "operator",
    constant: ArrayLike = 0.3,
) -> Values:
    """Bound from below the worst expected loss of any estimator (ML's lower bound theorem).

    Returns ``constant^2 * min(rate * (p1 - k), 1, (p1 - k) / k)`` in either norm, with the rate
    and losses of ``minimax_upper``. The worst case is over all Gaussian populations with this
    ``l_k`` and ``l_(k+1)``; one given population may be easier. Without a gap, or unless
    ``k < min(p1, p2)``, it is the trivial 0. The default constant is fitted, not proven.

    ML's proof needs ``p1 <= p2``. Otherwise only ``p2 - k`` directions can have a positive
    ``l_(k+1)``, and the other ``p1 - p2`` count with ``l_(k+1) = 0``.
    """
    is_frobenius(norm)
    problem = Problem.of(widths, correlations, n_components)
    p1, p2, k, spectrum = problem
    rows, strong, narrower = within("n", n, 1, ends="[)"), spectrum[k - 1] ** 2, np.minimum(p1, p2)
    near = quotient(problem.noise * (narrower - k), rows * problem.gap**2)
    far = quotient((1 - strong) * (p1 - narrower), rows * strong)
    rate = np.minimum(near, (narrower - k) / k) + np.minimum(far, (p1 - narrower) / k)
    bound = within("constant", constant) ** 2 * np.minimum(rate, 1)
    return bound * _has_cut(problem)


@broadcasting
def minimax_sample_size(
    widths: Sequence[ArrayLike],
    correlations: ArrayLike,
    n_components: ArrayLike,
    *,
    constant: ArrayLike = 1.0,
    size_constant: ArrayLike = _SIZE_CONSTANT,
) -> Values:
    """The least ``n`` from which ML's upper and lower bounds have the same rate (its corollary).

    Returns ``(p1 + p2) (1 + p2 / p1) / (constant gap^2 (1 - l_k^2) (1 - l_(k+1)^2))``, rounded up.
    It is infinite unless ``p1 >= 2 k``, ``k < p2`` and there is a gap. At the default constant,
    which is a convention, the upper bound's two terms are equal but for their own constants.
    It is at least the upper bound's own ``size_constant * (p1 + p2)``. The bounds never match, and
    it is infinite too, if ``p1 > p2`` and ``l_(k+1) > 0``.
    """
    problem = Problem.of(widths, correlations, n_components)
    p1, p2, k, spectrum = problem
    room = within("constant", constant, ends="()") * problem.gap**2 * problem.noise
    holds = _has_cut(problem) & (p1 >= 2 * k) & ((p1 <= p2) | (spectrum[k] == 0))
    return np.ceil(
        (p1 + p2)
        * np.maximum(quotient(1 + p2 / p1, room * holds), within("size_constant", size_constant))
    )


@broadcasting
def kl_divergence(n: ArrayLike, strong: ArrayLike, weak: ArrayLike, distance: ArrayLike) -> Values:
    """The Kullback-Leibler divergence between ``n`` rows of two of ML's hardest populations.

    Both are Gaussian with ``R = strong U V' + weak W Z'``, and share ``U V' + W Z'`` and their
    views' covariances. ``distance`` is the Frobenius norm of the difference between their
    ``U V'``. Returns ``n (a - b)^2 (1 + a b) distance^2 / (2 (1 - a^2) (1 - b^2))``, with
    ``a = strong`` and ``b = weak`` (the lemma behind ML's lower bound).
    """
    a, b = within("strong", strong, 0, 1, "[)"), within("weak", weak, 0, 1, "[)")
    per_row = (a - b) ** 2 * (1 + a * b) / (2 * (1 - a**2) * (1 - b**2))
    return within("n", n, 1, ends="[)") * per_row * within("distance", distance, 0, 1e100) ** 2


def _has_cut(problem: Problem) -> Array:
    return (problem.gap > 0) & (problem.k < np.minimum(problem.p1, problem.p2))
