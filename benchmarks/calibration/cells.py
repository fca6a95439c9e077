"""The grid of problems on which certificates are calibrated, and rows for each problem."""

import csv
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import integrate, linalg, stats

from benchmarks import real_data
from benchmarks.simulate import uncorrelated
from subcca import GCCA, IntersectionFilter

LEVELS = {
    "method": ("nuclear", "sumcor", "ssqcor", "maxvar", "filter"),
    "views": (2, 3, 4, 5),
    "n": (100, 300, 1000, 3000, 10_000, 100_000),
    "rows_per_column": (2, 5, 20, 100, 1000),
    "columns": ("independent", "correlated"),
    "k": (1, 2, 3),
    "correlation": (0.2, 0.4, 0.6, 0.8, 0.95, 0.99),  # of the weakest component that is kept
    "gap": (0.02, 0.05, 0.2, 1.0),  # to the next one, which is 0 at the least
    "sharing": ("even", "uneven", "pair"),
    "kind": ("gaussian", "t6", "lognormal", "ordinal"),
    "ranks": ("given", "auto"),
    "shrinkage": ("0", "auto", "0.2"),
}
_CUTS = stats.norm.ppf([0.1, 0.25, 0.5, 0.8])


class Cell(NamedTuple):
    method: str
    views: int
    n: int
    rows_per_column: int
    columns: str
    k: int
    correlation: float
    gap: float
    sharing: str
    kind: str
    ranks: str
    shrinkage: str

    @property
    def widths(self):
        """The first view is the widest, by what is left once the others have an equal share."""
        total = self.n // self.rows_per_column
        other = max(total // (self.views + 1), min(self.k + 2, total // self.views))
        return (total - other * (self.views - 1), *[other] * (self.views - 1))

    @property
    def feasible(self):
        return sum(self.widths) <= 200 and min(self.widths) >= self.k + 2

    def model(self):
        given = self.ranks == "given"
        k = self.k if given else "auto"
        shrinkage = self.shrinkage if self.shrinkage == "auto" else float(self.shrinkage)
        if self.method != "filter":
            return GCCA(k, criterion=self.method, shrinkage=shrinkage)
        pairs = np.full((self.views, self.views), self.k)
        pairs[0, 1] = pairs[1, 0] = self.k + (self.sharing == "pair" and self.views > 2)
        return IntersectionFilter(k, pairwise_ranks=pairs if given else "auto", shrinkage=shrinkage)


def grid():
    """The fixed cells. ``paired_cells(72, 0)`` made them, before any method was tried."""
    types = [type(levels[0]) for levels in LEVELS.values()]
    with open(Path(__file__).with_name("grid.csv")) as file:
        return [Cell(*(t(x) for t, x in zip(types, row))) for row in list(csv.reader(file))[1:]]


def random_cells(count, seed):
    rng, cells = np.random.default_rng(seed), []
    while len(cells) < count:
        cell = Cell(*(levels[rng.integers(len(levels))] for levels in LEVELS.values()))
        cells += [cell] * cell.feasible
    return cells


def paired_cells(count, seed):
    """Greedily, the cells whose pairs of levels have been seen least."""
    pool, seen, cells = random_cells(6000, seed), {}, []
    for _ in range(count):
        pairs = (combinations(enumerate(cell), 2) for cell in pool)
        cells.append(pool.pop(np.argmax([sum(0.2 ** seen.get(p, 0) for p in c) for c in pairs])))
        for pair in combinations(enumerate(cells[-1]), 2):
            seen[pair] = seen.get(pair, 0) + 1
    return sorted(cells, key=lambda cell: (cell.n, cell.rows_per_column, cell))


class Synthetic:
    """A cell's population: sources and noise, turned at random and then given its columns."""

    def __init__(self, cell, rng):
        self.cell, self.n, self.widths = cell, cell.n, cell.widths
        m, k, weakest = cell.views, cell.k, cell.correlation
        spectrum = [*np.linspace(weakest, min(weakest + 0.15, 0.99), k)[::-1]]
        gains = np.sqrt([[*spectrum, max(weakest - cell.gap, 0), 0]] * m)
        if cell.sharing == "uneven":
            gains **= np.linspace(0.6, 1.4, m)[:, None]
        if cell.sharing == "pair" and m > 2:
            gains[:2, -1] = np.sqrt(min(weakest + 0.1, 0.99))
        shared, private = [], []
        for own, width in zip(gains, self.widths):
            own = np.pad(own, (0, width - len(own)))
            mixing = stats.ortho_group.rvs(width, random_state=rng)
            if cell.columns == "correlated":
                mixing = mixing @ linalg.cholesky(linalg.toeplitz(0.8 ** np.arange(width)))
            shared.append((own[:, None] * mixing)[: k + 2])
            private.append(np.sqrt(1 - own**2)[:, None] * mixing)
        self._loadings = np.vstack([np.hstack(shared), linalg.block_diag(*private)])

    @cached_property
    def covariance(self):
        latent = self._loadings.T @ self._loadings
        return _ordinal_covariance(latent) if self.cell.kind == "ordinal" else latent

    def sample(self, rng):
        rows = uncorrelated(rng, self.n, len(self._loadings), self.cell.kind) @ self._loadings
        if self.cell.kind == "ordinal":
            rows = sum((rows > cut).view(np.int8) for cut in _CUTS) + 1.0
        return np.split(rows, np.cumsum(self.widths[:-1]), axis=1)


def _ordinal_covariance(correlation):
    """Of standard normals cut into five points, by Plackett's identity."""
    angles = np.linspace(-np.pi / 2, np.pi / 2, 40_001) * (1 - 1e-7)
    slopes = sum(
        np.exp(-(a * a + b * b - 2 * a * b * np.sin(angles)) / (2 * np.cos(angles) ** 2))
        for a in _CUTS
        for b in _CUTS
    )
    curve = integrate.cumulative_trapezoid(slopes / (2 * np.pi), angles, initial=0)
    return np.interp(np.arcsin(correlation.clip(-1, 1)), angles, curve - curve[20_000])


class RealCell(NamedTuple):
    name: str
    views: tuple[str, ...] | None
    n: int
    method: str
    k: int | str

    def model(self):
        """The rows are drawn with replacement, so their copies are independent draws."""
        if self.method == "filter":
            return IntersectionFilter(self.k, dependence="none")
        return GCCA(self.k, criterion=self.method, dependence="none")


_DIGITS = ("fou", "kar", "zer")
REAL_CELLS = [
    RealCell("bfi", None, 500, "nuclear", 1),
    RealCell("bfi", None, 2436, "nuclear", 1),
    RealCell("bfi", None, 2436, "nuclear", "auto"),
    RealCell("bfi", None, 2436, "maxvar", 2),
    RealCell("bfi", None, 2436, "filter", 1),
    RealCell("bfi", None, 20_000, "ssqcor", 2),
    RealCell("bfi", None, 20_000, "filter", "auto"),
    RealCell("mfeat", _DIGITS, 1000, "nuclear", 1),
    RealCell("mfeat", _DIGITS, 2000, "nuclear", 2),
    RealCell("mfeat", _DIGITS, 2000, "sumcor", 3),
    RealCell("mfeat", _DIGITS, 2000, "filter", 2),
    RealCell("mfeat", _DIGITS, 10_000, "maxvar", 5),
]


class Real:
    """A data set as the population, sampled with replacement."""

    def __init__(self, cell):
        views = real_data.read(cell.name, cell.views)
        self.cell, self.rows, self.widths = cell, np.hstack(views), [v.shape[1] for v in views]
        self.covariance = np.cov(self.rows.T, ddof=0)

    def sample(self, rng):
        rows = self.rows[rng.integers(len(self.rows), size=self.cell.n)]
        return np.split(rows, np.cumsum(self.widths[:-1]), axis=1)
