"""Wedin's theorem in residual form, for Gaussian rows (docs/theory.md, "The residual bound")."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from subcca._base.checks import integer, integers, number, spectrum


def gaussian_residual(
    n: int,
    widths: Sequence[int],
    correlations: ArrayLike,
    n_components: int = 1,
    delta: float = 0.05,
) -> float:
    """Bound the largest sine between the first view's fitted and true scores in unshrunk CCA.

    ``correlations`` are the *sample* canonical correlations of the two views, up to the first that
    is left out. The bound is about ``sqrt(1 - rho^2) (rho s_p + r s_q) / ((rho^2 - r^2) sqrt(n))``,
    where ``rho`` is a lower limit for the last true correlation that is kept, ``r`` is the next
    sample one, and ``s_p`` is near ``sqrt(p) + sqrt(k)``. It holds with probability ``1 - delta``.
    """
    return gaussian_residual_intersection(n, widths, [correlations], [n_components], 1.0, delta)


def gaussian_residual_intersection(
    n: int,
    widths: Sequence[int],
    correlations: Sequence[ArrayLike],
    ranks: Sequence[int],
    eigengap: float,
    delta: float = 0.05,
) -> float:
    """Bound the largest sine from the first view's true joint scores to the unshrunk filter's.

    ``correlations`` and ``ranks`` have an entry for each other view: the pair's sample canonical
    correlations, and how many it keeps. ``eigengap`` is 1 less the first eigenvalue of the sample's
    averaged projector that is left out. Returns ``sqrt(mean(sines^2) / eigengap)``, of the pairs'
    ``gaussian_residual`` at ``7 delta / (5 pairs + 2)``, and at most 1. If the true pairwise
    subspaces meet exactly, it holds with probability ``1 - delta``.
    """
    limits = residual_limits(n, widths, correlations, ranks, delta)
    return limits.sine(number("eigengap", eigengap, 0, 1))


class ResidualLimits(NamedTuple):
    """What holds on one event of probability ``1 - delta``."""

    pairwise: float  # the root mean square of the pairs' sines
    stretch: float  # the most by which a sine on the rows understates that in the population

    def sine(self, eigengap: float, offset: float = 0.0) -> float:
        """``offset`` is the sine, on the rows, from the unshrunk fit to the one to be bounded."""
        if not (eigengap > 0 and np.isfinite(self.pairwise)):
            return 1.0
        return float(min(self.pairwise / np.sqrt(eigengap) + self.stretch * offset, 1))


def residual_limits(
    n: int,
    widths: Sequence[int],
    correlations: Sequence[ArrayLike],
    ranks: Sequence[int],
    delta: float,
) -> ResidualLimits:
    df, sizes = integer("n", n, 2) - 1, integers("widths", widths)
    are_lists = sizes.ndim == 1 and np.iterable(correlations) and np.iterable(ranks)
    if not (are_lists and 0 < len(sizes) - 1 == len(correlations) == len(ranks)):
        raise ValueError(
            "Give one width for each view, and correlations and a rank for each but the first; "
            f"got the widths {widths!r}."
        )
    p, *others = sizes.tolist()
    counts = [integer("The number of components", k, 1, min(p, q)) for k, q in zip(ranks, others)]
    tail = number("delta", delta, 0, 1, "()") / (5 * len(others) + 2)
    distances = [_distance(df, p, *pair, tail) for pair in zip(others, counts, correlations)]
    if (least := least_singular_value(df, p, tail)) <= 0:
        return ResidualLimits(np.inf, np.inf)
    stretch = largest_singular_value(df, min(counts), tail) / least
    return ResidualLimits(float(np.sqrt(np.mean(np.square(distances)))) / least, stretch)


def largest_singular_value(rows: int, columns: int, tail: float) -> float:
    """What that of a standard Gaussian matrix exceeds with a chance of at most ``tail``.

    The smaller of Davidson and Szarek's (2001) limit, and of that from Edelman's (1988) bound on
    the density, which is exact for one column.
    """
    df, sizes = rows + columns - 1, np.array([rows, columns])
    log_factor = np.log(np.pi) / 2 + special.gammaln(df / 2) - special.gammaln(sizes / 2).sum()
    by_density = np.sqrt(special.chdtri(df, tail * np.exp(-log_factor)))
    return float(min(np.sqrt(sizes).sum() + np.sqrt(-2 * np.log(tail)), by_density))


def least_singular_value(rows: int, columns: int, tail: float) -> float:
    """What that of a tall standard Gaussian matrix is below with a chance of at most ``tail``."""
    return float(np.sqrt(max(rows, 0)) - np.sqrt(columns) - np.sqrt(-2 * np.log(tail)))


def _distance(df: int, p: int, q: int, k: int, correlations: ArrayLike, tail: float) -> float:
    """A limit for the norm of the true scores' part outside the fitted ones, on the rows."""
    values = np.sort(spectrum(correlations))[::-1]
    if len(values) < min(k + 1, p, q):
        raise ValueError(
            f"correlations needs at least {min(k + 1, p, q)} values: those that are kept, and the "
            "next one."
        )
    rho, r = _least_correlation(df, p, q, k, values[k - 1], tail), values[k:].max(initial=0)
    if rho <= r:
        return np.inf
    residuals = rho * largest_singular_value(p, k, tail) + r * largest_singular_value(q, k, tail)
    return float(np.sqrt(1 - rho**2) * residuals / (rho**2 - r**2))


def _least_correlation(df: int, p: int, q: int, k: int, observed: float, tail: float) -> float:
    """A lower limit for the k-th true correlation, by Courant and Fischer's principle."""
    wide, d = max(p, q), min(p, q) - k + 1
    cotangent = observed / np.sqrt(max(1 - observed**2, 1e-16))
    excess = cotangent * least_singular_value(df - wide, d, tail) - largest_singular_value(
        wide, d, tail
    )
    least = max(excess, 0) / largest_singular_value(df, d, tail)
    return float(least / np.hypot(1, least))
