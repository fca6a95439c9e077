"""The distribution of the largest angle for Gaussian rows, at a cost free of n and widths."""

import math

import numpy as np

from subcca._base.kernels import Array
from subcca._inference.null import wishart_roots
from subcca._planning.limit import limit
from subcca._planning.search import fewest_rows

_MOST_DRAWS, _FEWEST_DRAWS, _DRAW_CELLS = 20_000, 200, 500_000
# Standard errors at which a source's strength in the sample is tabulated.
_KNOTS = np.array([-12, -6, -4, -2, -1, 0, 1, 2, 4, 12])


def rows_for_angle(widths: Array, sources: Array, k: int, angle: float, level: float) -> float:
    """Return the least n for the first ``k`` of (r, m, m) correlations of true scores."""
    least = int(np.sort(widths)[-2:].sum()) + 2
    if (widths <= k).all():
        return least
    if not _separated(sources, k):
        return math.inf
    errors, allowed = _AngleDistribution(widths, sources, k), np.tan(np.radians(angle)) ** 2
    guess = 1e8 * np.quantile(errors.tangents(1e8), level) / allowed
    return fewest_rows(lambda n: np.mean(errors.tangents(n) <= allowed) >= level, least, guess)


def typical_tangent(widths: Array, sources: Array, k: int, n: float) -> float:
    """The median squared tangent of the largest angle in any view."""
    if not _separated(sources, k) or (widths <= k).all():
        return math.inf
    return float(np.median(_AngleDistribution(widths, sources, k).tangents(n)))


def _separated(sources: Array, k: int) -> bool:
    values = np.linalg.eigvalsh(sources)[:, -1]
    return bool(values[:k].min() > values[k:].max(initial=1) + 1e-12)


class _AngleDistribution:
    """Draws the error of the fitted scores, towards noise columns and towards dropped sources."""

    def __init__(self, widths: Array, sources: Array, k: int) -> None:
        rng, (r, m, _) = np.random.default_rng(0), sources.shape
        cells = m * (k + m // 4) * (r + 2)
        count = int(np.clip(_DRAW_CELLS // cells, _FEWEST_DRAWS, _MOST_DRAWS))
        self.widths, self.sources, self.k = widths, sources, k
        values, vectors = np.linalg.eigh(sources)
        self.tops, self.modes = values[:, -1], vectors[..., -1]
        roots = vectors * np.sqrt(values.clip(0))[:, None]
        # How much stronger each source is in the sample, as each view sees it, times sqrt(n).
        errors = roots @ rng.standard_normal((count, r, m, m)) @ roots.mT
        errors = (errors + errors.mT) / np.sqrt(2)
        diagonal = np.diagonal(errors, 0, 2, 3)
        errors -= sources * (diagonal[..., None] + diagonal[..., None, :]) / 2
        gains = np.sum(errors * self.modes[:, None], axis=-1)
        self.shifts = np.sum(gains * self.modes, axis=-1)
        self.spreads = self.shifts.std(axis=0) + 1e-15
        z = (gains / np.where(self.modes, self.modes, 1) / self.spreads[:, None])[:, :k]
        self.places = np.interp(z, _KNOTS, np.arange(len(_KNOTS)) * (1 - 1e-9))
        factors = (wishart_roots(max(p - r, 0), k, count, rng) for p in widths)
        self.noise = np.stack([T.mT @ T for T in factors], axis=1)
        # First-order rotations of each kept source a towards each dropped b, times sqrt(n).
        draws = roots[k:] @ rng.standard_normal((count, k, r - k, m, m)) @ roots[:k, None].mT
        mode, top = self.modes[:k, None], self.tops[:k, None, None]
        couplings = np.sum(draws * mode[:, :, None], -1) - top * mode * np.diagonal(draws, 0, 3, 4)
        self.rotations = np.einsum("bij,gabi->gabj", vectors[k:], couplings) / (top - values[k:])
        self.axes = vectors[k:]

    def tangents(self, n: float) -> Array:
        """Draws of the squared tangent of the largest angle in any view."""
        variances = self._variances(n)
        scales = np.sqrt(variances)
        squares = self.noise * scales[..., None] * scales[..., None, :]
        if len(self.sources) > self.k:
            # Noise draws close components together, as if they had fewer rows.
            error = np.median(variances[..., -1] @ (self.modes[self.k - 1] ** 2 * self.widths))
            rotations = self._rotations(n / (1 + error))
            squares += rotations @ rotations.mT
        squares = squares[:, self.widths > self.k]
        return np.asarray(np.linalg.eigvalsh(squares)[..., -1].max(axis=1))

    def _variances(self, n: float) -> Array:
        """Return the error variance along each noise column, (draws, m, k), at drawn strengths."""
        k, dimensions = self.k, np.maximum(self.widths - 1, 1e-3)
        kept = self.sources[:k].clip(0, 1 - 1e-12)
        steps = (self.spreads[:k] / (self.tops[:k] - 1))[:, None, None] * kept / (1 - kept**2)
        sampled = np.tanh(np.arctanh(kept) + np.multiply.outer(_KNOTS, steps) / np.sqrt(n))
        sampled = np.where(np.eye(len(dimensions)), 1, sampled.clip(0))
        roots = np.sqrt(limit(sampled, dimensions / n).cotangents)
        below, beyond = self.places.astype(int), self.places % 1
        where = np.arange(k)[:, None], np.arange(len(dimensions))
        cotangents = roots[below, *where] * (1 - beyond) + roots[below + 1, *where] * beyond
        return 1 / (cotangents**2 * dimensions).clip(1e-12).mT

    def _rotations(self, n: float) -> Array:
        """Return the rotations towards dropped sources, (draws, m, k, r - k): exact for a pair."""
        k, rotations = self.k, self.rotations / np.sqrt(n)
        tops = self.tops + self.shifts / np.sqrt(n)
        gaps = (tops[:, :k, None] - tops[:, None, k:]) / (self.tops[:k, None] - self.tops[k:])
        rotations[..., -1] = np.tan(np.arctan2(2 * rotations[..., -1], gaps) / 2)
        tangents = np.einsum("bij,gabj->giab", self.axes, rotations)
        return np.asarray(tangents / np.abs(self.modes[:k].T[..., None]).clip(1e-9))
