"""The largest correlation of independent Gaussian views: by Tracy-Widom, or by simulation."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._spectral.ascent import SUMCOR
from subcca._spectral.components import mean_over_pairs, score_covariances, unit_columns
from subcca._spectral.criteria import pair_weights, solve
from subcca._spectral.search import Search, Stopping
from subcca._spectral.whitening import BlockMatrix

# The mean, standard deviation and skewness of the Tracy-Widom law for real matrices.
_MEAN, _DEVIATION, _SKEWNESS = -1.2065335745820, 1.2679830576869, 0.2934645240
LEVEL, _CLEAR_ERRORS = 0.95, 5
_OPERATIONS, _FEWEST_DRAWS, _MOST_DRAWS = 1e8, 8, 40


@lru_cache(maxsize=256)
def upper_quantile(level: float, skewness: float) -> float:
    """The point that a standardized gamma variable of this skewness exceeds with this chance."""
    shape = 4 / skewness**2
    return float((special.gammainccinv(shape, level) - shape) / np.sqrt(shape))


def clear_margin(level: float, count: int) -> float:
    """The standard deviations above ``count`` draws of a top singular value that settle a test.

    Its skewness is from 0.3 (Tracy-Widom) to 1 (one column on each side).
    """
    quantile = upper_quantile(level, 0.8)
    return quantile + _CLEAR_ERRORS * np.sqrt((1 + 0.75 * quantile**2) / count)


def noise_threshold(n: ArrayLike, p: ArrayLike, q: ArrayLike, level: float) -> Array:
    """The first correlation that ``n`` uncorrelated Gaussian rows exceed with chance ``level``.

    It is infinite where the widths leave no degrees of freedom.
    """
    centre, spread, valid = _logit_law(n, p, q)
    quantile = _MEAN + _DEVIATION * upper_quantile(level, _SKEWNESS)
    return np.where(valid, np.sqrt(special.expit(centre + spread * quantile)), np.inf)


@lru_cache(maxsize=256)
def noise_thresholds(n: float, p: int, q: int, level: float) -> Array:
    """The same for each correlation, once the stronger ones are removed."""
    steps = np.arange(min(p, q))
    return noise_threshold(n - steps, p - steps, q - steps, level)


def noise_pvalue(n: ArrayLike, p: ArrayLike, q: ArrayLike, correlation: Array) -> Array:
    """The inverse of ``noise_threshold``: the chance that noise exceeds a correlation."""
    centre, spread, valid = _logit_law(n, p, q)
    standard = ((special.logit(correlation**2) - centre) / spread - _MEAN) / _DEVIATION
    shape = 4 / _SKEWNESS**2
    tail = special.gammaincc(shape, np.maximum(shape + standard * shape**0.5, 0))
    return np.where(valid, tail, 1)


def wishart_roots(df: float, size: int, count: int, rng: np.random.Generator) -> Array:
    """Draw triangular ``T`` with ``T'T`` Wishart, by Bartlett's decomposition; of any rank."""
    steps = np.arange(min(int(df), size))
    roots = np.triu(rng.standard_normal((count, len(steps), size)))
    roots[:, steps, steps] = np.sqrt(rng.chisquare(df - steps, (count, len(steps))))
    return roots


def _logit_law(n: ArrayLike, p: ArrayLike, q: ArrayLike) -> tuple[Array, Array, Array]:
    """The centre and spread of the logit of the first squared correlation, and where they hold.

    That logit is nearly Tracy-Widom (Johnstone 2008, Theorem 1), and that law is nearly a shifted
    gamma (Chiani 2014).
    """
    df = np.asarray(n, dtype=float) - 2
    valid = df > np.add(p, q) - 1
    df = np.where(valid, df, np.add(p, q))
    gamma = 2 * np.arcsin(np.sqrt((np.minimum(p, q) - 0.5) / df))
    phi = 2 * np.arcsin(np.sqrt((np.maximum(p, q) - 0.5) / df))
    centre = 2 * np.log(np.tan((phi + gamma) / 2))
    spread = np.cbrt(16 / df**2 / (np.sin(phi + gamma) ** 2 * np.sin(phi) * np.sin(gamma)))
    return centre, spread, valid


@saved_as("null_model", "n ranks maps rough")
@dataclass(frozen=True)
class NullModel:
    """Independent Gaussian views that have the fitted views' covariances."""

    n: float
    ranks: list[int]
    maps: list[Array]  # as in ``Whitening``
    rough: bool = False  # whether the maps are to be used only as ``for_sharing`` gives them

    def for_sharing(self) -> "NullModel":
        """Return a copy whose maps keep only their rounded spectra, to hide the covariances."""
        if not self.rough:
            return self
        spectra = (np.linalg.svdvals(to_z).clip(1e-12) for to_z in self.maps)
        maps = [np.diag(2 ** (np.rint(8 * np.log2(s)) / 8)) for s in spectra]
        return replace(self, maps=maps, rough=False)

    def ceiling(self, k: int, connected: Array | None = None) -> float:
        """Return the ``LEVEL`` quantile of the largest of k mean correlations."""
        if self.rough:
            return self.for_sharing().ceiling(k, connected)
        if len(self.ranks) == 2 and not self.maps:
            return min(float(noise_threshold(self.n, self.ranks[0], self.ranks[1], 1 - LEVEL)), 1)
        cost = sum(self.ranks) ** 3 + 10_000 * len(self.ranks) ** 2
        count = int(np.clip(_OPERATIONS / cost, _FEWEST_DRAWS, _MOST_DRAWS))
        rng = np.random.default_rng(0)
        k = min(max(k, 1), *self.ranks) if self.maps else 1  # shrinkage can reorder correlations
        draws = np.arctanh(
            np.minimum([self._draw(k, connected, rng) for _ in range(count)], 1 - 1e-12)
        )
        margin = special.stdtrit(count - 1, LEVEL) * draws.std(ddof=1) * np.sqrt(1 + 1 / count)
        return float(np.tanh(max(draws.mean() + margin, np.quantile(draws, LEVEL))))

    def _draw(self, k: int, connected: Array | None, rng: np.random.Generator) -> float:
        rows = wishart_roots(max(self.n - 1, *self.ranks), sum(self.ranks), 1, rng)[0]
        white = np.hstack([np.linalg.qr(rows[:, span])[0] for span in spans(self.ranks)])
        unshrunk = BlockMatrix(white.T @ white, self.ranks)
        blocks = unshrunk.within(self.maps) if self.maps else unshrunk
        blocks = blocks.weighted(
            pair_weights(None, None if connected is None else connected * 1.0, "sumcor")
        )
        stacked = np.vstack(solve(blocks, k, "maxvar", Stopping()).directions)
        if len(self.ranks) > 2:
            search = Search(blocks, 1, SUMCOR, Stopping(1e-3, 30))
            stacked[:, :1] = search.ascend(stacked[:, :1].copy()).bases
        directions = blocks.split(stacked)
        if self.maps:
            directions = [to_z @ W for to_z, W in zip(self.maps, directions)]
        normalized = [unit_columns(np.ascontiguousarray(W)) for W in directions]
        return float(mean_over_pairs(score_covariances(unshrunk, normalized), connected).max())
