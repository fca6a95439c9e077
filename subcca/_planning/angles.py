"""The law of the largest angle for Gaussian rows, drawn at a cost that is free of n and widths."""

import math

import numpy as np

from subcca._base.kernels import Array
from subcca._planning.limit import limit
from subcca._planning.search import fewest_rows

_MOST_DRAWS, _FEWEST_DRAWS, _DRAW_CELLS = 20_000, 200, 500_000
# Standard errors at which a source's strength in the sample is tabulated.
_KNOTS = np.array([-12, -6, -4, -2, -1, 0, 1, 2, 4, 12])


def rows_for_angle(widths: Array, sources: Array, k: int, angle: float, level: float) -> float:
    """``sources`` are (r, m, m) correlations of true scores, and the first ``k`` are wanted."""
    least = int(np.sort(widths)[-2:].sum()) + 2
    if (widths <= k).all():
        return least
    if not _separated(sources, k):
        return math.inf
    law, allowed = _Law(widths, sources, k), np.tan(np.radians(angle)) ** 2
    guess = 1e8 * np.quantile(law.tangents(1e8), level) / allowed
    return fewest_rows(lambda n: np.mean(law.tangents(n) <= allowed) >= level, least, guess)


def typical_tangent(widths: Array, sources: Array, k: int, n: float) -> float:
    """The median squared tangent of the largest angle in any view."""
    if not _separated(sources, k) or (widths <= k).all():
        return math.inf
    return float(np.median(_Law(widths, sources, k).tangents(n)))


def _separated(sources: Array, k: int) -> bool:
    values = np.linalg.eigvalsh(sources)[:, -1]
    return bool(values[:k].min() > values[k:].max(initial=1) + 1e-12)


class _Law:
    """The fitted scores leave the true ones towards noise columns and towards dropped sources."""

    def __init__(self, widths: Array, sources: Array, k: int) -> None:
        rng, (r, m, _) = np.random.default_rng(0), sources.shape
        count = int(
            np.clip(_DRAW_CELLS // (m * (k + m // 4) * (r + 2)), _FEWEST_DRAWS, _MOST_DRAWS)
        )
        self.widths, self.sources, self.k = widths, sources, k
        values, vectors = np.linalg.eigh(sources)
        self.tops, self.modes = values[:, -1], vectors[..., -1]
        roots = vectors * np.sqrt(values.clip(0))[:, None]
        # How much stronger each source is in the sample, as each view sees it, times sqrt(n).
        errors = roots @ rng.standard_normal((count, r, m, m)) @ roots.mT
        errors = (errors + errors.mT) / np.sqrt(2)
        own = np.diagonal(errors, 0, 2, 3)
        errors -= sources * (own[..., None] + own[..., None, :]) / 2
        gains = np.sum(errors * self.modes[:, None], axis=-1)
        self.shifts = np.sum(gains * self.modes, axis=-1)
        self.spreads = self.shifts.std(axis=0) + 1e-15
        luck = (gains / np.where(self.modes, self.modes, 1) / self.spreads[:, None])[:, :k]
        self.places = np.interp(luck, _KNOTS, np.arange(len(_KNOTS)) * (1 - 1e-9))
        self.noise = np.stack([_wishart(max(p - r, 0), k, count, rng) for p in widths], axis=1)
        # First-order turns of each kept source a towards each dropped b, times sqrt(n).
        draws = roots[k:] @ rng.standard_normal((count, k, r - k, m, m)) @ roots[:k, None].mT
        mode, top = self.modes[:k, None], self.tops[:k, None, None]
        pulls = np.sum(draws * mode[:, :, None], -1) - top * mode * np.diagonal(draws, 0, 3, 4)
        self.turns = np.einsum("bij,gabi->gabj", vectors[k:], pulls) / (top - values[k:])
        self.axes = vectors[k:]

    def tangents(self, n: float) -> Array:
        """Draws of the squared tangent of the largest angle in any view."""
        variances = self._variances(n)
        scales = np.sqrt(variances)
        squares = self.noise * scales[..., None] * scales[..., None, :]
        if len(self.sources) > self.k:
            # Noise draws close components together, as if they had fewer rows.
            blur = 1 + np.median(variances[..., -1] @ (self.modes[self.k - 1] ** 2 * self.widths))
            turns = self._turns(n / blur)
            squares += turns @ turns.mT
        squares = squares[:, self.widths > self.k]
        return np.asarray(np.linalg.eigvalsh(squares)[..., -1].max(axis=1))

    def _variances(self, n: float) -> Array:
        """Along each noise column, (draws, m, k), given each source's strength in the sample."""
        k, dimensions = self.k, np.maximum(self.widths - 1, 1e-3)
        kept = self.sources[:k].clip(0, 1 - 1e-12)
        steps = (self.spreads[:k] / (self.tops[:k] - 1))[:, None, None] * kept / (1 - kept**2)
        seen = np.tanh(np.arctanh(kept) + np.multiply.outer(_KNOTS, steps) / np.sqrt(n))
        table = limit(np.where(np.eye(len(dimensions)), 1, seen.clip(0)), dimensions / n).cotangents
        below, beyond, roots = self.places.astype(int), self.places % 1, np.sqrt(table)
        where = np.arange(k)[:, None], np.arange(len(dimensions))
        found = roots[below, *where] * (1 - beyond) + roots[below + 1, *where] * beyond
        return 1 / (found**2 * dimensions).clip(1e-12).mT

    def _turns(self, n: float) -> Array:
        """Towards the dropped sources, (draws, m, k, r - k): exact for a lone close pair."""
        k, turns = self.k, self.turns / np.sqrt(n)
        tops = self.tops + self.shifts / np.sqrt(n)
        gaps = (tops[:, :k, None] - tops[:, None, k:]) / (self.tops[:k, None] - self.tops[k:])
        turns[..., -1] = np.tan(np.arctan2(2 * turns[..., -1], gaps) / 2)
        found = np.einsum("bij,gabj->giab", self.axes, turns)
        return np.asarray(found / np.abs(self.modes[:k].T[..., None]).clip(1e-9))


def _wishart(freedom: int, size: int, count: int, rng: np.random.Generator) -> Array:
    """By Bartlett's decomposition, which also serves where the freedom is below the size."""
    rank = min(freedom, size)
    roots = np.triu(rng.standard_normal((count, rank, size)), 1)
    roots[:, range(rank), range(rank)] = np.sqrt(
        rng.chisquare(freedom - np.arange(rank), (count, rank))
    )
    return roots.mT @ roots
