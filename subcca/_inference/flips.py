"""Sign flips: cross-covariances that these rows could give if they were uncorrelated.

Flipping the sign of one side of a row removes correlation but keeps the row's size on both
sides, so heavy tails and a shared scale stay in the null distribution. Permuting loses them.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from subcca._inference.tracy_widom import upper_quantile
from subcca._runtime.batches import batch_sizes
from subcca._runtime.kernels import Array

# The largest singular value has skewness from 0.3 (Tracy-Widom) to 1 (one column on each side).
_SKEWNESS = 0.8
_FIRST_FLIPS, _FEW_FLIPS, _MOST_FLIPS = 8, 32, 10_000
_COUNTING_OPERATIONS = 1e9

# Draws the largest singular values of a given number of cross-products from a null.
Null = Callable[[int, np.random.Generator], Array]


class Flips(Protocol):
    @property
    def cost(self) -> int:
        """Roughly, the multiplications in one flip."""

    def observed(self) -> Array:
        """The cross-product as it is."""

    def nulls(self) -> list[Null]:
        """The null distributions that a component must stand out from."""

    def remove(self, left: Array, right: Array, count: int) -> None:
        """Take out the first ``count`` of these singular vectors, two square matrices."""


class RowFlips:
    """Flips rows or families, once the mean and earlier scores are rotated out of them."""

    def __init__(self, x: Array, y: Array, families: Array | None = None) -> None:
        self.x, self.y = x, y
        self.units = np.arange(len(x)) if families is None else families
        self._n_units = int(self.units.max()) + 1
        self._rotate_out(np.ones((len(x), 1)))

    @property
    def cost(self) -> int:
        return self.x.size * self.y.shape[1]

    def observed(self) -> Array:
        return self.x.T @ self.y

    def nulls(self) -> list[Null]:
        # Centred sparse counts are too skewed for flips alone, and permuting is exact for them.
        return [partial(self._draw, self._flipped), partial(self._draw, _permuted)]

    def _draw(self, scramble: Callable[..., Array], count: int, rng: np.random.Generator) -> Array:
        narrow, wide = sorted([self.x, self.y], key=lambda side: side.shape[1])
        batches = batch_sizes(count, narrow.size)
        return np.concatenate([_largest(scramble(narrow, size, rng).mT @ wide) for size in batches])

    def _flipped(self, rows: Array, count: int, rng: np.random.Generator) -> Array:
        return rows * _signs(count, self._n_units, rng)[:, self.units, None]

    def remove(self, left: Array, right: Array, count: int) -> None:
        scores = self.x @ left[:, :count] + self.y @ right[:, :count]
        self.x, self.y = self.x @ left[:, count:], self.y @ right[:, count:]
        self._rotate_out(scores)

    def _rotate_out(self, nuisance: Array) -> None:
        """Trade the nuisance directions for as many rows, and leave the others nearly alone.

        These are Theil's BLUS residuals. Flipping ordinary residuals would bring back the
        directions that the observed rows lack, and lower the null. The smallest rows go.
        """
        basis, count = np.linalg.qr(nuisance)[0], nuisance.shape[1]
        sizes = np.einsum("ij,ij->i", self.x, self.x) * np.einsum("ij,ij->i", self.y, self.y)
        order = np.argsort(sizes, kind="stable")
        gone, kept = order[:count], order[count:]
        left, cosines, right = np.linalg.svd(basis[gone])
        spill = basis[kept] @ (right.T / (1 + cosines)) @ left.T
        residuals = [side - basis @ (basis.T @ side) for side in (self.x, self.y)]
        self.units = self.units[kept]
        self.x, self.y = (side[kept] - spill @ side[gone] for side in residuals)


class GroupFlips:
    """Flips the cross-products of whole groups of rows: cheap on tall data.

    ``centred`` flips them about their mean, so that strong components do not lift the null. That
    is not exact, as flipping them whole is.
    """

    def __init__(self, groups: Array, own: slice, rest: Array, joint: Array, centred: bool) -> None:
        counts, means = groups[:, -1, -1], groups[:, -1].sum(axis=0) / groups[:, -1, -1].sum()
        shares = (counts / counts.sum())[:, None, None]
        products = groups[:, own][:, :, rest] - means[own, None] * groups[:, -1:, rest]
        products = products @ joint
        self.total = products.sum(axis=0)
        self.terms = (products - shares * self.total) / np.sqrt(1 - shares) if centred else products

    @property
    def cost(self) -> int:
        return self.total.size * (len(self.terms) + min(self.total.shape))

    def observed(self) -> Array:
        return self.total

    def nulls(self) -> list[Null]:
        return [self._draw]

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        signs = (_signs(size, len(self.terms), rng) for size in batch_sizes(count, self.total.size))
        return np.concatenate([_largest(np.tensordot(s, self.terms, axes=1)) for s in signs])

    def remove(self, left: Array, right: Array, count: int) -> None:
        self.total = left[:, count:].T @ self.total @ right[:, count:]
        self.terms = left[:, count:].T @ self.terms @ right[:, count:]


def tame(rows: Array, n: int, mean_square: float) -> Array:
    """Shorten, in place, any of a view's ``n`` whitened rows that alone could pass for signal.

    A flip cannot undo the correlation of a single row, so one outlier would lift the null above
    every real component. The limit grows with ``n``: in the end no row is touched.
    """
    limit = mean_square * max(2.0, 0.5 * np.sqrt(n / rows.shape[1]))
    squares = np.einsum("ij,ij->i", rows, rows)
    long = np.flatnonzero(squares > limit)
    rows[long] *= np.sqrt(limit / squares[long])[:, None]
    return rows


def count_above_flips(
    flips: Flips, known: int, ceiling: int, level: float, rng: np.random.Generator
) -> int:
    """Test the components after the first ``known`` in turn, each with the earlier ones removed.

    Removing components only lowers the null, so one set of flips can pass several at once.
    """
    rank = fresh = known
    while rank < ceiling:
        if fresh:
            left, _, right = np.linalg.svd(flips.observed())
            flips.remove(left, right.T, fresh)
        values = np.linalg.svd(flips.observed(), compute_uv=False)
        fresh = len(values)
        for null in flips.nulls():
            if fresh:
                threshold = _threshold(null, flips.cost, values[0], level, rng)
                fresh = min(fresh, int(np.sum(values > threshold)))
        if not fresh:
            break
        rank += fresh
    return min(rank, ceiling)


def _threshold(
    null: Null, cost: int, observed: float, level: float, rng: np.random.Generator
) -> float:
    """What noise exceeds with chance ``level``, from only as many draws as the call needs.

    A gamma tail fitted to the draws settles clear calls early. A close one is settled by the
    observed value's rank among ``3 / level`` draws, or by that tail if those cost too much.
    """
    quantile, most = upper_quantile(level, _SKEWNESS), math.ceil(3 / level)
    counting = most <= _MOST_FLIPS and most * cost <= _COUNTING_OPERATIONS
    most = most if counting else _FEW_FLIPS
    draws = null(min(_FIRST_FLIPS, most), rng)
    while True:
        draws = np.sort(draws * (1 + 1e-9))  # a tie counts against the component
        mean, deviation = draws.mean(), draws.std(ddof=1)
        error = np.sqrt((1 + 0.75 * quantile**2) / len(draws))  # of the quantile, in deviations
        if draws[-3] >= observed or (counting and len(draws) >= most):
            return float(draws[-3])
        margin = 1 if len(draws) >= most else 6
        tail = float(max(mean + deviation * (quantile + margin * error), draws[-1]))
        hopeless = not counting and observed < mean + deviation * (quantile - 1.5 * error)
        if observed > tail or hopeless or len(draws) >= most:
            return tail
        draws = np.append(draws, null(min(len(draws), most - len(draws)), rng))


def _permuted(rows: Array, count: int, rng: np.random.Generator) -> Array:
    return rows[rng.permuted(np.tile(np.arange(len(rows)), (count, 1)), axis=1)]


def _signs(count: int, size: int, rng: np.random.Generator) -> Array:
    return rng.integers(0, 2, (count, size)) * 2.0 - 1.0


def _largest(matrices: Array) -> Array:
    if matrices.shape[-2] > matrices.shape[-1]:
        matrices = matrices.mT
    return np.sqrt(np.linalg.eigvalsh(matrices @ matrices.mT)[..., -1])
