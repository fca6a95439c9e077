"""The exact law of the canonical correlations of independent Gaussian views (Jacobi's ensemble).

The views have widths ``p >= q``, and ``df = n - 1 - p - q`` need not be whole.
"""

import numpy as np
from scipy import optimize, special

from subcca._base.draws import batch_sizes
from subcca._base.kernels import Array, kernel

DRAWS = 49_999
_PILLAI, _HOTELLING_LAWLEY, _ROY = range(3)
_CODES = {"pillai": _PILLAI, "hotelling-lawley": _HOTELLING_LAWLEY, "roy": _ROY}


def wilks_pvalue(minus_log: float, df: float, p: int, q: int) -> float:
    """The chance that ``-log(Lambda)`` is at least this large.

    Lambda is a product of ``q`` independent ``Beta((df + k) / 2, p / 2)``. Its cumulants give
    the tail at the saddlepoint, by Barndorff-Nielsen's ``r*``.
    """
    if not 1e-8 < minus_log < np.inf:
        return float(minus_log < 1)
    a, b = (df + np.arange(1, q + 1)) / 2, p / 2

    def derivative(order: int, t: float) -> float:
        terms = special.polygamma(order - 1, [a - t, a - t + b])
        return float((-1) ** order * np.sum(terms[0] - terms[1]))

    ends = a[0] - 2 * q * (b + 1) / minus_log, a[0] - 0.5 / minus_log
    t = optimize.brentq(lambda t: derivative(1, t) - minus_log, *ends)
    u = t * np.sqrt(derivative(2, t))
    if abs(u) < 0.02:  # at the mean, r* is 0 / 0
        return float(special.ndtr(-u - derivative(3, t) / derivative(2, t) ** 1.5 / 6))
    cumulant = np.sum(special.betaln(a - t, b) - special.betaln(a, b))
    w = np.sign(t) * np.sqrt(2 * (t * minus_log - cumulant))
    return float(special.ndtr(-w - np.log(u / w) / w))


def pillai_pvalue(trace: Array, df: Array, p: Array, q: Array) -> Array:
    """From the beta law on ``(0, q)`` that has the trace's exact mean and variance."""
    total = df + p + q
    size = q * (total - 1) * (total + 2) / (2 * (total - q)) - 1
    return special.betaincc(size * p / total, size * (1 - p / total), np.minimum(trace / q, 1))


def drawn_pvalues(name: str, observed: Array, df: float, p: int, q: int) -> Array:
    """From fixed draws. Entry j is for ``p - j`` and ``q - j`` columns on ``n - j`` rows."""
    k = np.arange(1, q + 1)
    shapes = np.array([p - q + k, df + k, k, p - q + df + 1 + k]) / 2
    rng, counts = np.random.default_rng(0), np.zeros(len(observed))
    for size in batch_sizes(DRAWS, shapes.size):
        _count(_CODES[name], rng.standard_gamma(shapes, (size, 4, q)), observed, counts)
    return (counts + 1) / (DRAWS + 1)


@kernel
def _count(statistic: int, gammas: Array, observed: Array, counts: Array) -> None:
    """Add the draws whose statistic reaches the observed one, at each step.

    The correlations are the singular values of a bidiagonal matrix of roots of beta variables
    (Edelman and Sutton 2008). One pass along it gives each statistic, with no decomposition.
    """
    for g in gammas:
        for step in range(len(observed)):
            cut, total, pivot, inverse = observed[step], 0.0, 1.0, 0.0
            c, s, coupling, diagonal = 0.0, 0.0, 0.0, 0.0
            for k in range(g.shape[1] - step - 1, -1, -1):
                above, mirrored, before = s * coupling, c * coupling, diagonal
                scale = 1 / (g[0, k] + g[1, k + step])
                c, s = g[0, k] * scale, g[1, k + step] * scale
                diagonal = c * (1 - coupling)
                if statistic == _PILLAI:
                    total += diagonal + above
                elif statistic == _HOTELLING_LAWLEY:  # the sum of 1 / (1 - r^2), less q
                    inverse = (1 + mirrored * inverse) / (s * (1 - coupling))
                    total += inverse - 1
                else:  # Sturm's test for a root above the cut
                    pivot = cut - diagonal - above - before * above / pivot
                    if pivot <= 0:
                        total = cut
                        break
                if k:
                    coupling = g[2, k - 1] / (g[2, k - 1] + g[3, k - 1 + step])
            counts[step] += total >= cut
