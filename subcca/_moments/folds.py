"""Sums of products in random folds of the rows, which can be resampled without the rows."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from subcca._base.kernels import Array, kernel
from subcca._base.progress import reported
from subcca._base.thin import add_scaled
from subcca._base.threads import allowed_threads, in_threads
from subcca._input.blocks import Block, adjoined, dense
from subcca._input.source import MOST_FOLD_COLUMNS
from subcca._moments.basis import Basis
from subcca._moments.gram import SYRK, Reader, add_gram, in_parts, initial_scaling
from subcca._moments.gram_sparse import add_sparse_products, stays_sparse

N_FOLDS, FEWEST_FOLDS = 61, 20
# Four folds are too few for error bars, but can test a rank among thousands of dimensions.
QUARTERS, MOST_RANKED_COLUMNS = 4, 8192
_USUAL_CELLS = 2**25
_FOLD_CHUNK_CELLS = 2**19
_WINDOW_CELLS, WINDOW_ROWS_PER_FOLD = 2**18, 192
_MOST_CELLS_AT_ONCE = 2**24
# Assigning a row to its fold costs about as much as reading this many of its cells.
_ROW_COST = 48


def affordable(rank: int) -> bool:
    """Whether all the folds of whitened views this wide fit in their budget of 256 MiB."""
    return affordable_count(rank) == N_FOLDS


def affordable_count(rank: int) -> int:
    """How many folds to keep of views this wide: fewer past 256 MiB, and at most 2 GiB."""
    count = min(max(_USUAL_CELLS // (rank + 1) ** 2, FEWEST_FOLDS), N_FOLDS)
    return count if rank <= MOST_FOLD_COLUMNS else QUARTERS * (rank <= MOST_RANKED_COLUMNS)


def fold_products(
    reader: Reader,
    labels: Array,
    prepare: Callable[[slice, Array], object] | None = None,
    right: Array | None = None,
) -> Array:
    """Sums of ``[z, 1]' [z, 1]``, or of ``[z, 1]' z @ right``, over the rows of each label.

    ``prepare`` may first change each chunk of rows in place.
    """
    count, width = int(labels.max()) + 1, reader.width
    matrix = np.empty((0, 0)) if right is None else np.vstack([right, np.zeros(right.shape[1])])
    size = max(_FOLD_CHUNK_CELLS // (width + 1), 32 * count)

    def accumulate(part: range) -> Array:
        products = np.zeros((count, width + 1, matrix.shape[1] or width + 1))
        for place, chunk in reader.chunks(part, size):
            if prepare:
                prepare(place, chunk)
            order = np.argsort(labels[place].astype(np.uint16), kind="stable")
            ends = np.bincount(labels[place], minlength=count).cumsum()
            _add_products(chunk, order, ends, matrix, products)
        return products

    return reduce(operator.iadd, reader.in_parts(accumulate, squares=2 * count))


@kernel
def _add_products(chunk: Array, order: Array, ends: Array, right: Array, products: Array) -> None:
    start, term = 0, np.empty(products[0].shape)
    for fold, end in enumerate(ends):
        if end > start:
            rows = np.ones((end - start, chunk.shape[1] + 1))
            for i in range(len(rows)):
                source = chunk[order[start + i]]
                for j in range(len(source)):
                    rows[i, j] = source[j]
            np.dot(rows.T, rows @ right if right.size else rows, term)
            add_scaled(products[fold], 1.0, term)
        start = end


def merged_folds(sizes: Array, sources: Array) -> Array:
    """The folds, of these sizes, that another part's folds join: empty ones first, then any.

    Slot 0 is for rows that are in no fold, and joins slot 0.
    """
    if len(sizes) == 1:
        return np.zeros_like(sources)
    order = np.random.default_rng(int(sizes.sum().view(np.uint64))).permutation(len(sizes) - 1) + 1
    order = order[np.argsort(sizes[order] > 0, stable=True)]
    return np.where(sources > 0, order[(np.cumsum(sources > 0) - 1) % len(order)], 0)


def folds_for_resampling(folds: Array, n: int) -> Array | None:
    """Return the sums of the folds, rescaled to represent all n rows, if they have enough.

    Rows that were summed without folds are in slot 0. If the folds hold a fraction f of the
    weight, their deviations from the mean are divided by sqrt(f), for the full sample's variance.
    """
    used = folds[1:, -1, -1] > 0
    assigned = folds[1:] if used.all() else folds[1:][used]
    if not folds[0, -1, -1] or not len(assigned):
        return assigned if len(assigned) else None
    sizes, total = assigned[:, -1, -1], folds.sum(axis=0)
    share = sizes.sum() / total[-1, -1]
    if share < 0.5 and share * n < max(10 * len(total), 1000):
        return None
    shares = (sizes / sizes.sum())[:, None, None]
    return shares * total + (assigned - shares * assigned.sum(axis=0)) / np.sqrt(share)


class HostRows:
    """Blocks side by side. Rows with the same key share a fold."""

    def __init__(self, blocks: Sequence[Block], weights: Array | None, keys: Array) -> None:
        self.blocks, self.weights, self.keys = adjoined(blocks), weights, keys
        self.n_rows, self.width = blocks[0].shape[0], sum(block.shape[1] for block in blocks)

    def initial_basis(self) -> Basis:
        shift, inverse_scale = map(np.concatenate, zip(*map(initial_scaling, self.blocks)))
        with np.errstate(divide="ignore"):  # the sums will show an infinity
            return Basis(shift, 1 / inverse_scale)

    def extremes(self) -> Array:
        ends = [(dense(block.min(axis=0)), dense(block.max(axis=0))) for block in self.blocks]
        return np.hstack([np.vstack(pair) for pair in ends]).astype(np.float64)

    def table(self) -> Array:
        return np.hstack([dense(block) for block in self.blocks])

    def products(self, basis: Basis, n_folds: int) -> Array:
        """Upper triangles of the weighted sums of ``[u, 1]' [u, 1]``, as in ``FoldSums``."""
        shape = (1 + n_folds, basis.size + 1, basis.size + 1)
        if basis.root is None and stays_sparse(self.blocks, basis.shift):
            out, labels = np.zeros(shape), _labels(self.keys, n_folds)
            weights = np.ones(self.n_rows) if self.weights is None else self.weights
            add_sparse_products(self.blocks, basis.shift, 1 / basis.scale, weights, labels, out)
            return out
        if n_folds and self._has_large_sums(math.prod(shape)):
            self._add_sorted(out := np.zeros(shape), basis)
            return out
        size = max(_WINDOW_CELLS // self.width, WINDOW_ROWS_PER_FOLD * max(n_folds, 2))

        def accumulate(part: range) -> Array:
            out, buffer = np.zeros(shape), np.empty((min(size, len(part)), self.width + 1))
            for start in reported("rows", range(part.start, part.stop, size)):
                rows = range(start, min(start + size, part.stop))
                places, edges = sort_by_fold(self.keys[start : rows.stop], n_folds)
                window = buffer[: len(rows)]
                self._read(basis, rows, places, window)
                _add_folds(SYRK, _mapped(window, basis), edges, out, np.ones(len(out), bool))
            return out

        parts = self._in_parts(accumulate, shape[0] * shape[1])
        with np.errstate(invalid="ignore", over="ignore"):
            return reduce(operator.iadd, parts)

    def add_to(self, products: Array, basis: Basis, max_squares: Array) -> bool:
        """Add in place, unless the squares of some ``u`` would exceed its limit, or be NaN."""
        if self._has_large_sums(products.size) and not stays_sparse(self.blocks, basis.shift):
            return self._add_sorted(products, basis, max_squares)
        batch = self.products(basis, len(products) - 1)
        if fits := bool((squares(batch) <= max_squares).all()):
            products += batch
        return fits

    def _has_large_sums(self, size: int) -> bool:
        """Whether a set of sums for each thread would cost more than the batch's products do."""
        return self.n_rows * self.width <= min(4 * size, _MOST_CELLS_AT_ONCE)

    def _add_sorted(self, products: Array, basis: Basis, max_squares: Array | None = None) -> bool:
        """Sort all rows by fold, and give each thread some of the folds."""
        places, edges = sort_by_fold(self.keys, len(products) - 1)
        read = np.empty((self.n_rows, self.width + 1))
        self._in_parts(lambda rows: self._read(basis, rows, places[rows.start : rows.stop], read))
        window, threads = _mapped(read, basis), range(allowed_threads())

        def sums_of_squares(rows: range) -> Array:
            part = window[rows.start : rows.stop]
            return np.einsum("ij,ij->j", part, part)[:-1]

        if max_squares is not None and not np.all(
            sum(self._in_parts(sums_of_squares)) <= max_squares
        ):
            return False
        due = [np.arange(len(products)) % len(threads) == thread for thread in threads]
        add = partial(_add_folds, SYRK, window, edges, products)
        try:
            in_threads(add, due, self.n_rows * self.width**2)
        except KeyboardInterrupt:  # take the batch out again
            add(~np.any(due, axis=0), -1.0)
            raise
        return True

    def _in_parts(self, work: Callable[[range], Any], overhead: int = 0) -> list[Any]:
        return in_parts(work, self.n_rows, self.width + _ROW_COST, overhead)

    def _read(self, basis: Basis, rows: range, places: Array, window: Array) -> None:
        """Put each row's ``[standardized, 1] * sqrt(weight)`` in its place."""
        taken, at, inverse_scale = slice(rows.start, rows.stop), 0, 1 / basis.scale
        roots = np.ones(len(rows)) if self.weights is None else np.sqrt(self.weights[taken])
        for block in self.blocks:
            _place(dense(block[taken]), basis.shift, inverse_scale, roots, places, window, at)
            at += block.shape[1]


def squares(products: Array) -> Array:
    """Each coordinate's sum of squares, over all folds."""
    with np.errstate(invalid="ignore", over="ignore"):
        return products.diagonal(axis1=1, axis2=2).sum(axis=0)[:-1]


def _mapped(window: Array, basis: Basis) -> Array:
    if basis.inverse is None:
        return window
    mapped = np.empty((len(window), basis.size + 1))
    with np.errstate(invalid="ignore", over="ignore"):
        np.matmul(window[:, :-1], basis.inverse, out=mapped[:, :-1])
    mapped[:, -1] = window[:, -1]
    return mapped


@kernel
def _labels(keys: Array, n_folds: int) -> Array:
    """Each row's fold, from 1, or all 0 without folds: SplitMix64 of its key.

    The hash is Steele, Lea and Flood's. Its labels are independent, so the folds show the full
    variance of a sorted table too.
    """
    labels = np.zeros(len(keys), np.uint8)
    for i in range(len(keys) if n_folds else 0):
        z = np.uint64(keys[i] + 1) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        labels[i] = np.uint64(1) + (((z >> np.uint64(32)) * np.uint64(n_folds)) >> np.uint64(32))
    return labels


@kernel
def sort_by_fold(keys: Array, n_folds: int) -> tuple[Array, Array]:
    """Each row's place once the rows are sorted by fold, and where the folds start and end."""
    labels, edges = _labels(keys, n_folds), np.zeros(n_folds + 2, np.int64)
    count, places = len(keys), np.empty(len(keys), np.int64)
    for i in range(count):
        places[i] = edges[labels[i] + 1]
        edges[labels[i] + 1] += 1
    for fold in range(n_folds + 1):
        edges[fold + 1] += edges[fold]
    for i in range(count):
        places[i] += edges[labels[i]]
    return places, edges


@kernel
def _place(
    x: Array, shift: Array, inverse_scale: Array, roots: Array, places: Array, out: Array, at: int
) -> None:
    # Unsigned indexes spare the short loop numba's test for negative ones.
    first, width = np.uint64(at), np.uint64(x.shape[1])
    for i in range(len(x)):
        root, place = roots[i], np.uint64(places[i])
        out[place, -1] = root
        for j in range(width):
            out[place, first + j] = (x[i, j] - shift[first + j]) * inverse_scale[first + j] * root


@kernel
def _add_folds(
    syrk: Any, rows: Array, edges: Array, out: Array, due: Array, sign: float = 1.0
) -> None:
    """Add the products of the folds that are ``due``, and clear their flags."""
    for fold in range(len(out)):
        if due[fold] and edges[fold + 1] > edges[fold]:
            add_gram(syrk, rows[edges[fold] : edges[fold + 1]], out[fold], sign)
        due[fold] = False
