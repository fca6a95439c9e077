"""Sign flips: cross-covariances that these rows could give if they were uncorrelated.

Flipping the sign of one side of a row removes correlation but keeps the row's size on both
sides, so heavy tails and a shared scale stay in the null distribution. Permuting loses them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy import special

from subcca._base.draws import batch_sizes
from subcca._base.kernels import Array, kernel
from subcca._base.linalg import largest_eigenvalues
from subcca._data.residuals import Residuals, squared_lengths

FEW_FLIPS = 32
_TERM_CELLS = 2**22
# Past this width, Lanczos's method is quicker than forming each draw's matrix.
_LANCZOS_WIDTH = 64

# Draws the largest singular values of a given number of cross-products from a null.
Null = Callable[[int, np.random.Generator], Array]


class Flips(Protocol):
    """The cross-product ``X'Y`` of two sides, and its null distributions."""

    @property
    def cost(self) -> int:
        """Roughly, the multiplications in one flip."""

    def observed(self) -> Array:
        """Return ``X'Y``."""

    def nulls(self) -> list[Null]:
        """Return the null distributions, all of which a component must exceed."""

    def remove(self, left: Array, right: Array, count: int) -> None:
        """Remove the first ``count`` components, given the full singular vectors of ``X'Y``."""


class RowFlips:
    """Sign flips and permutations of rows or clusters, from the residuals of two blocks."""

    def __init__(self, rows: Residuals, weighted: bool) -> None:
        self._n_units, self._weighted = rows.n_units, weighted
        self._set(rows)

    @property
    def cost(self) -> int:
        return self.x.size * self.y.shape[1]

    def observed(self) -> Array:
        return self.x.T @ self.y

    def nulls(self) -> list[Null]:
        # Centred sparse counts are too skewed for flips alone, and permuting is exact for them.
        return [self._flipped, self._permuted]

    def remove(self, left: Array, right: Array, count: int) -> None:
        scores = self.x @ left[:, :count] + self.y @ right[:, :count]
        rest = replace(self.rows, blocks=[self.x @ left[:, count:], self.y @ right[:, count:]])
        self._set(rest.without(scores, squared_lengths(*rest.blocks), self._weighted))

    def _set(self, rows: Residuals) -> None:
        self.rows, (self.x, self.y) = rows, rows.blocks
        vars(self).pop("_terms", None)

    def _flipped(self, count: int, rng: np.random.Generator) -> Array:
        cells = self.x.shape[1] * self.y.shape[1]
        if count > FEW_FLIPS and self._n_units * cells <= _TERM_CELLS and not self._is_large:
            return _flipped_terms(self._terms, count, rng)
        signs = (_signs(size, self._n_units, rng) for size in self._batches(count))
        return np.concatenate([self._largest(s[:, self.rows.units]) for s in signs])

    def _permuted(self, count: int, rng: np.random.Generator) -> Array:
        """Draw by permuting means among means, and contrasts among contrasts.

        A contrast's sign is arbitrary, so it is drawn too. Those of large clusters are left out.
        """
        is_mean, draws = self.rows.is_mean, []
        for size in self._batches(count):
            orders, signs = np.empty((size, len(is_mean)), int), np.ones((size, len(is_mean)))
            for kind in self.rows.kinds:
                orders[:, kind] = rng.permuted(np.tile(kind, (size, 1)), axis=1)
            small_clusters = len(is_mean) <= 4 * self._n_units
            signs[:, ~is_mean] = _signs(size, int(np.sum(~is_mean)), rng) if small_clusters else 0
            draws.append(self._largest(signs, orders))
        return np.concatenate(draws)

    @property
    def _is_large(self) -> bool:
        return min(*self.x.shape, self.y.shape[1]) > _LANCZOS_WIDTH

    def _batches(self, count: int) -> list[int]:
        width = 8 if self._is_large else min(self.x.shape[1], self.y.shape[1])
        return batch_sizes(count, len(self.x) * width)

    def _largest(self, signs: Array, orders: Array | None = None) -> Array:
        """Return the top singular value of ``X'Y`` with one side signed and reordered."""
        narrow, wide = sorted([self.x, self.y], key=lambda side: side.shape[1])
        if not self._is_large:
            permuted = narrow if orders is None else narrow[orders]
            return _largest((permuted * signs[..., None]).mT @ wide)

        # Single precision is twice as quick, and its error is far below the null's spread.
        narrow, wide, signs = (x.astype(np.float32) for x in (narrow, wide, signs))

        def times_gram(vectors: Array) -> Array:
            scores = vectors.astype(np.float32) @ narrow.T
            if orders is None:
                return ((scores * signs) @ wide @ wide.T * signs) @ narrow
            back = (np.take_along_axis(scores, orders, 1) * signs) @ wide @ wide.T * signs
            np.put_along_axis(scores, orders, back, 1)
            return scores @ narrow

        return np.sqrt(largest_eigenvalues(times_gram, len(signs), narrow.shape[1]))

    @cached_property
    def _terms(self) -> Array:
        """Each unit's cross-product, so that many flips are one matrix product."""
        terms = np.zeros((self._n_units, self.x.shape[1], self.y.shape[1]))
        _add_outer_products(self.x, self.y, self.rows.units, terms)
        return terms


@kernel
def _add_outer_products(x: Array, y: Array, units: Array, terms: Array) -> None:
    for row, unit in enumerate(units):
        for a in range(x.shape[1]):
            for b in range(y.shape[1]):
                terms[unit, a, b] += x[row, a] * y[row, b]


class FoldFlips:
    """Sign flips of the cross-products of whole folds, which is cheap on tall data.

    ``centred`` flips their deviations from the mean. The test is then not exact, but strong
    components do not raise the null.
    """

    def __init__(self, folds: Array, x: slice, y: Array, whitener: Array, centred: bool) -> None:
        counts, means = folds[:, -1, -1], folds[:, -1].sum(axis=0) / folds[:, -1, -1].sum()
        shares = (counts / counts.sum())[:, None, None]
        products = (folds[:, x][:, :, y] - means[x, None] * folds[:, -1:, y]) @ whitener
        self.total = products.sum(axis=0)
        self.terms = (products - shares * self.total) / np.sqrt(1 - shares) if centred else products

    @property
    def cost(self) -> int:
        return self.total.size * (len(self.terms) + min(self.total.shape))

    def observed(self) -> Array:
        return self.total

    def nulls(self) -> list[Null]:
        return [partial(_flipped_terms, self.terms)]

    def remove(self, left: Array, right: Array, count: int) -> None:
        self.total = left[:, count:].T @ self.total @ right[:, count:]
        self.terms = left[:, count:].T @ self.terms @ right[:, count:]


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


def _flipped_terms(terms: Array, count: int, rng: np.random.Generator) -> Array:
    signs = (
        _signs(size, len(terms), rng) for size in batch_sizes(count, terms[0].size + len(terms))
    )
    return np.concatenate([_largest(np.tensordot(s, terms, axes=1)) for s in signs])


def _signs(count: int, size: int, rng: np.random.Generator) -> Array:
    return rng.integers(0, 2, (count, size)) * 2.0 - 1.0


def _largest(matrices: Array) -> Array:
    if matrices.shape[-2] > matrices.shape[-1]:
        matrices = matrices.mT
    return np.sqrt(np.linalg.eigvalsh(matrices @ matrices.mT)[..., -1])
