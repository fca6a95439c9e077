"""Sign flips: cross-covariances that these rows could give if they were uncorrelated.

Flipping the sign of one side of a row removes correlation but keeps the row's size on both
sides, so heavy tails and a shared scale stay in the null distribution. Permuting loses them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special

from subcca._base.draws import batch_sizes
from subcca._base.kernels import Array
from subcca._base.linalg import MOST_SQUARED, largest_eigenvalues, spectral_norms, split_off
from subcca._data.residuals import Residuals, squared_lengths

# Units past the first many share their signs, so that a draw's cost does not grow with the rows.
_MOST_SIGNS, _FEWEST_SIGNS, _TERM_CELLS = 128, 40, 2**25
_LANCZOS_PRODUCTS, _FEW_DRAWS = 48, 8
# A smooth null takes this many signs, and this effective number of them by their terms' sizes.
_SMOOTH_SIGNS, _SMOOTH_TERMS = 30, 10
# The product of the two sides' skewnesses, below which flips need no permutations beside them.
_SYMMETRIC, _SKEWNESS_ROWS = 0.1, 96

# Draws the largest singular values of a given number of cross-products from a null.
Null = Callable[[int, np.random.Generator], Array]


class Flips(Protocol):
    """The cross-product ``X'Y`` of two sides, and its null distributions."""

    @property
    def is_discrete(self) -> bool:
        """Whether so few signs matter that the null has no smooth tail."""

    @property
    def cost(self) -> int:
        """Roughly, the multiplications in one flip."""

    @property
    def observed(self) -> Array:
        """``X'Y``."""

    def flipped(self, count: int, rng: np.random.Generator) -> Array:
        """Draw from the null distribution."""

    def second_null(self, is_close: bool) -> Null | None:
        """Return any other that a component must exceed, if it passed the flips closely or not."""

    def remove(self, left: Array, right: Array) -> None:
        """Remove the components that have these singular vectors of ``X'Y``."""


class RowFlips:
    """Sign flips and permutations of rows or clusters, from the residuals of two blocks."""

    def __init__(self, rows: Residuals, weighted: bool) -> None:
        self._weighted = weighted
        self._set(rows)
        affordable = _TERM_CELLS // max(self.observed.size, 1)
        self.n_signs = min(rows.n_units, _MOST_SIGNS, max(affordable, _FEWEST_SIGNS))

    @cached_property
    def is_discrete(self) -> bool:
        sizes = squared_lengths(self.x, self.y).prod(axis=1)
        return _are_few(np.bincount(self.rows.units, sizes, self.rows.n_units))

    @property
    def cost(self) -> int:
        return min(_cost_of_terms(self.n_signs, self.observed.size), self._cost_of_rows)

    @cached_property
    def observed(self) -> Array:
        return self.x.T @ self.y

    def second_null(self, is_close: bool) -> Null | None:
        # Centred sparse counts are too skewed for flips alone, and permuting is exact for them.
        return None if self._is_symmetric else self._permuted

    def remove(self, left: Array, right: Array) -> None:
        rest = replace(self.rows, blocks=[split_off(self.x, left)[1], split_off(self.y, right)[1]])
        scores = self.x @ left + self.y @ right
        self._set(rest.without(scores, squared_lengths(*rest.blocks), self._weighted))

    def _set(self, rows: Residuals) -> None:
        self.rows, (self.x, self.y) = rows, rows.blocks
        for name in ("observed", "_terms", "_single", "_is_symmetric", "is_discrete"):
            vars(self).pop(name, None)

    @cached_property
    def _is_symmetric(self) -> bool:
        """A contrast's sign is arbitrary, so clusters would hide their skewness."""
        return bool(self.rows.is_mean.all()) and _skewness(self.x) * _skewness(self.y) < _SYMMETRIC

    @property
    def _cost_of_rows(self) -> int:
        p, q = sorted([self.x.shape[1], self.y.shape[1]])
        return len(self.x) * (_LANCZOS_PRODUCTS * (p + q) if p > MOST_SQUARED else p * (q + 16))

    def flipped(self, count: int, rng: np.random.Generator) -> Array:
        fits = self.n_signs * self.observed.size <= _TERM_CELLS
        if fits and self.cost < self._cost_of_rows and count > _FEW_DRAWS:
            return _flipped_terms(self._terms, count, rng)
        signs = (_signs(size, self.n_signs, rng) for size in self._batches(count))
        return np.concatenate([self._largest(s[:, self.rows.units % self.n_signs]) for s in signs])

    def _permuted(self, count: int, rng: np.random.Generator) -> Array:
        """Draw by permuting means among means, and contrasts among contrasts.

        A contrast's sign is arbitrary, so it is drawn too. Those of large clusters are left out.
        """
        is_mean, draws = self.rows.is_mean, []
        for size in self._batches(count):
            orders = np.empty((size, len(is_mean)), int)
            for kind in self.rows.kinds:
                orders[:, kind] = rng.permuted(np.tile(kind, (size, 1)), axis=1)
            signs = None
            if not is_mean.all():
                small_clusters = len(is_mean) <= 4 * self.rows.n_units
                signs = np.where(is_mean, 1, _signs(size, len(is_mean), rng) * small_clusters)
            draws.append(self._largest(signs, orders))
        return np.concatenate(draws)

    def _batches(self, count: int) -> list[int]:
        width = min(self.observed.shape)
        return batch_sizes(count, len(self.x) * (4 if width > MOST_SQUARED else 2 * width))

    def _largest(self, signs: Array | None, orders: Array | None = None) -> Array:
        """Return the top singular value of ``X'Y`` with one side signed and reordered."""
        narrow, wide = self._single
        if narrow.shape[1] <= MOST_SQUARED:
            moved = narrow if orders is None else narrow.take(orders, axis=0)
            moved = moved if signs is None else moved * signs[..., None]
            return spectral_norms(moved.mT @ wide)
        count, n = (signs if orders is None else orders).shape  # type: ignore[union-attr]
        places = None if orders is None else orders + n * np.arange(count)[:, None]
        factors = (
            [wide @ wide.T] if 2 * wide.shape[1] > n and count > _FEW_DRAWS else [wide, wide.T]
        )

        def times_gram(vectors: Array) -> Array:
            scores = vectors @ narrow.T
            moved = scores if places is None else scores.take(places)
            moved = moved if signs is None else moved * signs
            for factor in factors:
                moved = moved @ factor
            moved = moved if signs is None else moved * signs
            if places is None:
                return moved @ narrow
            scores.put(places, moved)
            return scores @ narrow

        return np.sqrt(largest_eigenvalues(times_gram, count, narrow.shape[1]))

    @cached_property
    def _single(self) -> list[Array]:
        """The narrow side and the wide one. Single precision errs far below the null's spread."""
        return [x.astype(np.float32) for x in sorted([self.x, self.y], key=lambda x: x.shape[1])]

    @cached_property
    def _terms(self) -> Array:
        """The cross-product for each sign, so that many flips are one matrix product."""
        labels = self.rows.units % self.n_signs
        order, ends = labels.argsort(), np.bincount(labels, minlength=self.n_signs).cumsum()
        narrow, wide = (x[order] for x in self._single)
        terms = np.empty((self.n_signs, narrow.shape[1], wide.shape[1]), np.float32)
        for term, start, end in zip(terms, [0, *ends.tolist()], ends.tolist()):
            np.dot(narrow[start:end].T, wide[start:end], term)
        return terms


def _are_few(variances: Array) -> bool:
    few_matter = variances.sum() ** 2 <= _SMOOTH_TERMS * (variances @ variances)
    return bool(len(variances) < _SMOOTH_SIGNS or few_matter)


def _skewness(rows: Array) -> float:
    """Of the products between some of the rows, which is Mardia's (1970) measure, standardized."""
    some = rows[:: max(len(rows) // _SKEWNESS_ROWS, 1)]
    products = some @ some.T
    np.fill_diagonal(products, 0)
    squares = products * products
    return abs(np.vdot(squares, products)) * len(some) / (squares.sum() + 1e-100) ** 1.5


class FoldFlips:
    """Sign flips of the cross-products of whole folds, which is cheap on tall data.

    ``centred`` flips their deviations from the mean. The test is then not exact, but strong
    components do not raise the null.
    """

    def __init__(self, folds: Array, x: slice, y: Array, whitener: Array, centred: bool) -> None:
        counts, means = folds[:, -1, -1], folds[:, -1].sum(axis=0) / folds[:, -1, -1].sum()
        shares = (counts / counts.sum())[:, None, None]
        products = (folds[:, x][:, :, y] - means[x, None] * folds[:, -1:, y]) @ whitener
        self.observed = products.sum(axis=0)
        if centred:
            products = (products - shares * self.observed) / np.sqrt(1 - shares)
        self.terms = products.astype(np.float32)

    @property
    def is_discrete(self) -> bool:
        return _are_few(np.einsum("gij,gij->g", self.terms, self.terms).astype(np.float64))

    @property
    def cost(self) -> int:
        return _cost_of_terms(len(self.terms), self.observed.size)

    def flipped(self, count: int, rng: np.random.Generator) -> Array:
        return _flipped_terms(self.terms, count, rng)

    def second_null(self, is_close: bool) -> None:
        return None

    def remove(self, left: Array, right: Array) -> None:
        left, right = (split_off(np.eye(len(axes)), axes)[1] for axes in (left, right))
        self.observed = left.T @ self.observed @ right
        self.terms = left.T.astype(np.float32) @ self.terms @ right.astype(np.float32)


def winsorize_rows(rows: Array, n: int, mean_square: float) -> Array:
    """Cap the squared lengths of a view's whitened rows, in place. The view has ``n`` in all.

    A flip cannot undo the correlation of a single row, so one outlier would lift the null above
    every real component. The cap grows with ``n``, so asymptotically no row is changed.
    """
    width = rows.shape[1]
    gaussian = special.chdtri(width, 0.5 / n) / width  # which about one Gaussian row would reach
    limit = mean_square * max(2.0, gaussian, 0.5 * np.sqrt(n / width))
    squares = np.einsum("ij,ij->i", rows, rows)
    long = np.flatnonzero(squares > limit)
    rows[long] *= np.sqrt(limit / squares[long])[:, None]
    return rows


def _cost_of_terms(count: int, cells: int) -> int:
    """Of one draw: adding up the terms, and finding the top singular value."""
    return cells * (count + 4 * _LANCZOS_PRODUCTS)


def _flipped_terms(terms: Array, count: int, rng: np.random.Generator) -> Array:
    flat, draws = terms.reshape(len(terms), -1), list[Array]()
    # Each batch reads all the terms, so even large ones take several draws at a time.
    for size in batch_sizes(count, min(terms[0].size + len(terms), 2**15)):
        sums = (_signs(size, len(terms), rng) @ flat).reshape(size, *terms.shape[1:])
        ends = np.cumsum(batch_sizes(size, 4 * terms[0].size))[:-1]
        draws += map(spectral_norms, np.split(sums, ends))
    return np.concatenate(draws)


def _signs(count: int, size: int, rng: np.random.Generator) -> Array:
    bits = np.unpackbits(rng.integers(256, size=(count, -(-size // 8)), dtype=np.uint8), 1, size)
    return bits * np.float32(2) - np.float32(1)
