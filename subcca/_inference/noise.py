"""The fitted correlation that unrelated Gaussian views would reach, at this size and shrinkage."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from subcca._inference.tracy_widom import noise_threshold
from subcca._runtime.kernels import Array
from subcca._spectral.ascent import SUMCOR
from subcca._spectral.components import mean_over_pairs, score_covariances, unit_columns
from subcca._spectral.criteria import solve
from subcca._spectral.search import Search, Stopping
from subcca._spectral.whitening import Blocks
from subcca._views.layout import spans

LEVEL = 0.95
_OPERATIONS, _FEWEST_DRAWS, _MOST_DRAWS = 1e9, 8, 200


@dataclass(frozen=True)
class Noise:
    """Views with the fitted ones' own covariances, turned at random against each other."""

    n: float
    ranks: list[int]
    maps: list[Array]  # as in ``Whitening``
    rough: bool = False  # whether the maps are to be used only as ``for_sharing`` gives them

    def for_sharing(self) -> "Noise":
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
        plain = Blocks(white.T @ white, self.ranks)
        blocks = plain.within(self.maps) if self.maps else plain
        found = np.vstack(solve(blocks, k, "maxvar", Stopping()).directions)
        if len(self.ranks) > 2:
            search = Search(blocks, 1, SUMCOR, Stopping(1e-3, 30))
            found[:, :1] = search.climb(found[:, :1].copy()).bases
        directions = blocks.split(found)
        if self.maps:
            directions = [to_z @ own for to_z, own in zip(self.maps, directions)]
        units = [unit_columns(np.ascontiguousarray(own)) for own in directions]
        return float(mean_over_pairs(score_covariances(plain, units)).max())
