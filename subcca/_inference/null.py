"""What unrelated Gaussian views produce: Tracy and Widom's law, and its simulated kin."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._spectral.ascent import SUMCOR
from subcca._spectral.components import mean_over_pairs, score_covariances, unit_columns
from subcca._spectral.criteria import solve
from subcca._spectral.search import Search, Stopping
from subcca._spectral.whitening import BlockMatrix

# The mean, standard deviation and skewness of the Tracy-Widom law for real matrices.
_MEAN, _DEVIATION, _SKEWNESS = -1.2065335745820, 1.2679830576869, 0.2934645240
LEVEL = 0.95
_OPERATIONS, _FEWEST_DRAWS, _MOST_DRAWS = 1e9, 8, 200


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


@saved_as("null_model", "n ranks maps rough")
@dataclass(frozen=True)
class NullModel:
    """Views with the fitted ones' own covariances, turned at random against each other."""

    n: float
    ranks: list[int]
    maps: list[Array]  # as in ``Whitening``
    rough: bool = False  # whether the maps are to be used only as ``for_sharing`` gives them

    def for_sharing(self) -> "NullModel":
        """The maps show the views' covariances, of which the ceiling needs only rough spectra."""
        if not self.rough:
            return self
        spectra = (np.linalg.svd(own, compute_uv=False).clip(1e-12) for own in self.maps)
        maps = [np.diag(2 ** (np.rint(8 * np.log2(own)) / 8)) for own in spectra]
        return replace(self, maps=maps, rough=False)

    def ceiling(self, k: int) -> float:
        """What the largest of k mean correlations stays below, with chance ``LEVEL``."""
        if self.rough:
            return self.for_sharing().ceiling(k)
        if len(self.ranks) == 2 and not self.maps:
            return float(noise_threshold(self.n, self.ranks[0], self.ranks[1], 1 - LEVEL))
        count = int(np.clip(_OPERATIONS / sum(self.ranks) ** 3, _FEWEST_DRAWS, _MOST_DRAWS))
        rng = np.random.default_rng(0)
        k = min(max(k, 1), *self.ranks) if self.maps else 1  # shrinkage can reorder correlations
        draws = np.arctanh(np.minimum([self._draw(k, rng) for _ in range(count)], 1 - 1e-12))
        reach = special.stdtrit(count - 1, LEVEL) * draws.std(ddof=1) * np.sqrt(1 + 1 / count)
        return float(np.tanh(max(draws.mean() + reach, np.quantile(draws, LEVEL))))

    def _draw(self, k: int, rng: np.random.Generator) -> float:
        size, freedom = sum(self.ranks), max(self.n - 1, *self.ranks)
        height = min(int(freedom), size)
        # Bartlett's triangle has the products of that many Gaussian rows.
        rows = np.triu(rng.standard_normal((height, size)))
        rows[range(height), range(height)] = np.sqrt(rng.chisquare(freedom - np.arange(height)))
        white = np.hstack([np.linalg.qr(rows[:, span])[0] for span in spans(self.ranks)])
        plain = BlockMatrix(white.T @ white, self.ranks)
        blocks = plain.within(self.maps) if self.maps else plain
        found = np.vstack(solve(blocks, k, "maxvar", Stopping()).directions)
        if len(self.ranks) > 2:
            search = Search(blocks, 1, SUMCOR, Stopping(1e-3, 30))
            found[:, :1] = search.ascend(found[:, :1].copy()).bases
        directions = blocks.split(found)
        if self.maps:
            directions = [to_z @ own for to_z, own in zip(self.maps, directions)]
        units = [unit_columns(np.ascontiguousarray(own)) for own in directions]
        return float(mean_over_pairs(score_covariances(plain, units)).max())
