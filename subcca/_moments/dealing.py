"""Rows in host memory, dealt at random into groups whose sums of products are kept."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from subcca._moments.frame import Frame
from subcca._moments.gram import SYRK, add_gram
from subcca._moments.scatter import anchor, in_parts
from subcca._moments.sparse import add_sparse_products, stays_sparse
from subcca._runtime.kernels import Array, kernel
from subcca._runtime.threads import allowed_threads, in_threads
from subcca._views.blocks import Block, adjoined, dense

_WINDOW_CELLS, _WINDOW_ROWS_PER_GROUP = 2**18, 192
_MOST_CELLS_AT_ONCE = 2**24
# Dealing a row costs about as much as reading this many of its cells.
_ROW_COST = 48


class HostRows:
    """Blocks side by side. ``position`` counts the rows that came before, and seeds the deal."""

    def __init__(self, blocks: Sequence[Block], weights: Array | None, position: int) -> None:
        self.blocks, self.weights, self.position = adjoined(blocks), weights, position
        self.n_rows, self.width = blocks[0].shape[0], sum(block.shape[1] for block in blocks)

    def anchor(self) -> Frame:
        shift, gain = map(np.concatenate, zip(*map(anchor, self.blocks)))
        with np.errstate(divide="ignore"):  # the sums will show an infinity
            return Frame(shift, 1 / gain)

    def extremes(self) -> Array:
        ends = [(dense(block.min(axis=0)), dense(block.max(axis=0))) for block in self.blocks]
        return np.hstack([np.vstack(pair) for pair in ends]).astype(np.float64)

    def table(self) -> Array:
        return np.hstack([dense(block) for block in self.blocks])

    def products(self, frame: Frame, n_groups: int) -> Array:
        """Upper triangles of the weighted sums of ``[u, 1]' [u, 1]``, laid out as in ``Tally``."""
        shape = (1 + n_groups, frame.size + 1, frame.size + 1)
        if frame.root is None and stays_sparse(self.blocks, frame.shift):
            out, labels = np.zeros(shape), _labels(self.position, self.n_rows, n_groups)
            weights = np.ones(self.n_rows) if self.weights is None else self.weights
            add_sparse_products(self.blocks, frame.shift, 1 / frame.scale, weights, labels, out)
            return out
        size = max(_WINDOW_CELLS // self.width, _WINDOW_ROWS_PER_GROUP * max(n_groups, 2))

        def accumulate(part: range) -> Array:
            out, buffer = np.zeros(shape), np.empty((min(size, len(part)), self.width + 1))
            for start in range(part.start, part.stop, size):
                rows = range(start, min(start + size, part.stop))
                places, edges = deal(self.position + start, len(rows), n_groups)
                window = buffer[: len(rows)]
                self._read(frame, rows, places, window)
                _add_groups(SYRK, _mapped(window, frame), edges, np.ones(len(out), bool), out)
            return out

        parts = self._shared(accumulate, held=shape[0] * shape[1])
        with np.errstate(invalid="ignore", over="ignore"):
            return reduce(operator.iadd, parts)

    def add_to(self, products: Array, frame: Frame, room: Array) -> bool:
        """Add in place, unless the squares of some ``u`` would exceed its room, or be NaN."""
        n_groups, cells = len(products) - 1, self.n_rows * self.width
        few_sums = products.size < cells / 4 or cells > _MOST_CELLS_AT_ONCE
        if few_sums or stays_sparse(self.blocks, frame.shift):
            found = self.products(frame, n_groups)
            if fits := bool((squares(found) <= room).all()):
                products += found
            return fits
        # New squares for every group would cost more than a batch's products do.
        places, edges = deal(self.position, self.n_rows, n_groups)
        read = np.empty((self.n_rows, self.width + 1))
        self._shared(lambda rows: self._read(frame, rows, places[rows.start : rows.stop], read))
        window, threads = _mapped(read, frame), range(allowed_threads())
        sums = self._shared(lambda rows: _squares(window[rows.start : rows.stop]))
        if not np.all(sum(sums) <= room):
            return False
        due = [np.arange(len(products)) % len(threads) == thread for thread in threads]
        try:
            in_threads(
                lambda own: _add_groups(SYRK, window, edges, own, products),
                due,
                cells * self.width,
            )
        except KeyboardInterrupt:  # take the batch out again
            _add_groups(SYRK, window, edges, ~np.any(due, axis=0), products, -1.0)
            raise
        return True

    def _shared(self, work: Callable[[range], Any], held: int = 0) -> list[Any]:
        return in_parts(work, self.n_rows, self.width + _ROW_COST, held)

    def _read(self, frame: Frame, rows: range, places: Array, window: Array) -> None:
        """Put each row's ``[standardized, 1] * sqrt(weight)`` in its place."""
        taken, at, gain = slice(rows.start, rows.stop), 0, 1 / frame.scale
        roots = np.ones(len(rows)) if self.weights is None else np.sqrt(self.weights[taken])
        for block in self.blocks:
            _place(dense(block[taken]), frame.shift, gain, roots, places, window, at)
            at += block.shape[1]


def squares(products: Array) -> Array:
    """Each coordinate's sum of squares, over all groups."""
    with np.errstate(invalid="ignore", over="ignore"):
        return products.diagonal(axis1=1, axis2=2).sum(axis=0)[:-1]


def _mapped(window: Array, frame: Frame) -> Array:
    if frame.inverse is None:
        return window
    mapped = np.empty((len(window), frame.size + 1))
    with np.errstate(invalid="ignore", over="ignore"):
        np.matmul(window[:, :-1], frame.inverse, out=mapped[:, :-1])
    mapped[:, -1] = window[:, -1]
    return mapped


@kernel
def _squares(rows: Array) -> Array:
    sums = np.zeros(rows.shape[1] - 1)
    for row in rows:
        for j in range(len(sums)):
            sums[j] += row[j] * row[j]
    return sums


@kernel
def _labels(position: int, count: int, n_groups: int) -> Array:
    """From 1, or all 0 without groups. Steele, Lea and Flood's SplitMix64 of each position.

    The labels are independent, so the groups show the full variance of a sorted table too.
    """
    labels = np.zeros(count, np.uint8)
    for i in range(count if n_groups else 0):
        z = np.uint64(position + i + 1) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        labels[i] = np.uint64(1) + (((z >> np.uint64(32)) * np.uint64(n_groups)) >> np.uint64(32))
    return labels


@kernel
def deal(position: int, count: int, n_groups: int) -> tuple[Array, Array]:
    """Each row's place once the rows are sorted by group, and where the groups start and end."""
    labels, edges = _labels(position, count, n_groups), np.zeros(n_groups + 2, np.int64)
    places = np.empty(count, np.int64)
    for i in range(count):
        places[i] = edges[labels[i] + 1]
        edges[labels[i] + 1] += 1
    for group in range(n_groups + 1):
        edges[group + 1] += edges[group]
    for i in range(count):
        places[i] += edges[labels[i]]
    return places, edges


@kernel
def _place(
    source: Array, shift: Array, gain: Array, roots: Array, places: Array, out: Array, at: int
) -> None:
    # Unsigned indexes spare the short loop numba's test for negative ones.
    first, width = np.uint64(at), np.uint64(source.shape[1])
    for i in range(len(source)):
        root, place = roots[i], np.uint64(places[i])
        out[place, -1] = root
        for j in range(width):
            out[place, first + j] = (source[i, j] - shift[first + j]) * gain[first + j] * root


@kernel
def _add_groups(
    syrk: Any, rows: Array, edges: Array, due: Array, out: Array, sign: float = 1.0
) -> None:
    """Add the products of the groups that are due, and strike them off."""
    for group in range(len(out)):
        if due[group] and edges[group + 1] > edges[group]:
            add_gram(syrk, rows[edges[group] : edges[group + 1]], out[group], sign)
        due[group] = False
