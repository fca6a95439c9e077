"""The largest canonical correlation that uncorrelated Gaussian views produce."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from subcca._runtime.kernels import Array

# The mean, standard deviation and skewness of the Tracy-Widom law for real matrices.
_MEAN, _DEVIATION, _SKEWNESS = -1.2065335745820, 1.2679830576869, 0.2934645240


def upper_quantile(level: float, skewness: float) -> float:
    """The point that a standardized gamma variable of this skewness exceeds with this chance."""
    shape = 4 / skewness**2
    return float((special.gammainccinv(shape, level) - shape) / np.sqrt(shape))


def noise_threshold(n: ArrayLike, p: ArrayLike, q: ArrayLike, level: float) -> Array:
    """The first correlation that ``n`` uncorrelated Gaussian rows exceed with chance ``level``.

    It is 1 where the widths leave no freedom.
    """
    centre, spread, roomy = _logit_law(n, p, q)
    quantile = _MEAN + _DEVIATION * upper_quantile(level, _SKEWNESS)
    return np.where(roomy, np.sqrt(special.expit(centre + spread * quantile)), 1.0)


def noise_pvalue(n: ArrayLike, p: ArrayLike, q: ArrayLike, correlation: Array) -> Array:
    """The inverse of ``noise_threshold``: the chance that noise exceeds a correlation."""
    centre, spread, roomy = _logit_law(n, p, q)
    standard = ((special.logit(correlation**2) - centre) / spread - _MEAN) / _DEVIATION
    shape = 4 / _SKEWNESS**2
    return np.where(
        roomy, special.gammaincc(shape, np.maximum(shape + standard * shape**0.5, 0)), 1
    )


def _logit_law(n: ArrayLike, p: ArrayLike, q: ArrayLike) -> tuple[Array, Array, Array]:
    """The centre and spread of the logit of the first squared correlation, and where they hold.

    That logit is nearly Tracy-Widom (Johnstone 2008, Theorem 1), and that law is nearly a shifted
    gamma (Chiani 2014).
    """
    freedom = np.asarray(n, dtype=float) - 2
    roomy = freedom > np.add(p, q) - 1
    freedom = np.where(roomy, freedom, np.add(p, q))
    gamma = 2 * np.arcsin(np.sqrt((np.minimum(p, q) - 0.5) / freedom))
    phi = 2 * np.arcsin(np.sqrt((np.maximum(p, q) - 0.5) / freedom))
    centre = 2 * np.log(np.tan((phi + gamma) / 2))
    spread = np.cbrt(16 / freedom**2 / (np.sin(phi + gamma) ** 2 * np.sin(phi) * np.sin(gamma)))
    return centre, spread, roomy
