"""One pass over the rows: gather a cache-sized block, shift it, and let BLAS multiply it."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numba.extending import get_cython_function_address
from scipy.sparse import issparse

from subcca._base.kernels import Array, deferred_kernel, numpy_kernel
from subcca._base.linalg import spans
from subcca._base.progress import report
from subcca._base.threads import THREADED_BLAS_WIDTH, allowed_threads, in_threads
from subcca._input.blocks import Block, dense
from subcca._moments.gram_sparse import (
    add_sparse_products,
    cells_per_row,
    sparse_times,
    stays_sparse,
)

Result = TypeVar("Result")

_BLOCK_CELLS = 2**16
_FEWEST_BLOCK_ROWS = 384
SCALING_ROWS, _TILE = 64, 64
_CELLS_PER_THREAD = 2**18
# SciPy's Python wrapper of syrk holds the GIL, and NumPy's cannot add to its output. A cached
# kernel cannot keep an address, so it takes this as an argument.
SYRK = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(
    get_cython_function_address("scipy.linalg.cython_blas", "dsyrk")
)
# SciPy's BLAS takes integers of 32 bits or, in an ILP64 build, of 64. With the low bytes first,
# a pointer to 64 serves for both.
_INTEGER = np.int64 if sys.byteorder == "little" else np.int32


class Reader:
    """Reads views side by side as ``(x - shift) * inverse_scale``, times an optional matrix."""

    def __init__(
        self,
        blocks: Sequence[Block],
        shifts: Sequence[Array],
        inverse_scales: Sequence[Array],
        maps: Sequence[Array | None] | None = None,
    ) -> None:
        maps = maps or [None] * len(blocks)
        widths = [b.shape[1] if m is None else m.shape[1] for b, m in zip(blocks, maps)]
        self.spans = spans(widths)
        self.width = sum(widths)
        self.n_rows: int = blocks[0].shape[0]
        self._parts = list(zip(blocks, shifts, inverse_scales, maps, self.spans))
        self._cells_per_row = sum(
            b.shape[1] if m is None or not issparse(b) else int(cells_per_row(b)) + w + 1
            for b, m, w in zip(blocks, maps, widths)
        )

    def read(self, rows: slice, out: Array, sums: Array) -> None:
        """Fill ``out`` with these rows, and add its columns to ``sums``."""
        for block, shift, inverse_scale, matrix, span in self._parts:
            source = block[rows]
            if matrix is None:
                _gather(dense(source), shift, inverse_scale, out, span.start, sums)
            elif not isinstance(source, np.ndarray):
                with np.errstate(invalid="ignore", over="ignore"):
                    out[:, span] = sparse_times(source, shift, inverse_scale, matrix)
                    sums[span] += out[:, span].sum(axis=0)
            else:
                shifted, totals = np.empty(source.shape), np.zeros(len(shift))
                _gather(source, shift, inverse_scale, shifted, 0, totals)
                with np.errstate(invalid="ignore", over="ignore"):  # the caller finds the cell
                    np.matmul(shifted, matrix, out=out[:, span])
                    sums[span] += totals @ matrix

    def chunks(
        self, rows: range, size: int | None = None, sums: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Yield each chunk's place and rows, in a buffer that is reused."""
        sums = np.zeros(self.width) if sums is None else sums
        size = size or max(_BLOCK_CELLS // self._cells_per_row, _FEWEST_BLOCK_ROWS)
        buffer = np.empty((min(size, len(rows)), self.width))
        for start in range(rows.start, rows.stop, size):
            report("rows", start - rows.start, len(rows))
            place = slice(start, min(start + size, rows.stop))
            chunk = buffer[: place.stop - start]
            self.read(place, chunk, sums)
            yield place, chunk

    def in_parts(self, work: Callable[[range], Result], squares: int = 1) -> list[Result]:
        """Share the rows among threads, each of which keeps ``squares`` matrices of sums."""
        return in_parts(work, self.n_rows, self._cells_per_row, squares * self.width)

    def table(self, into: Array | None = None) -> Array:
        """All the rows."""
        out = np.empty((self.n_rows, self.width)) if into is None else into

        def fill(rows: range) -> None:
            size = max(_BLOCK_CELLS // self._cells_per_row, 32)
            for place, chunk in self.chunks(rows, size):
                out[place] = chunk

        self.in_parts(fill)
        return out

    def mean_and_covariance(self) -> tuple[Array, Array]:
        """The moments of the rows as read. NaN or infinity in a column shows in its variance."""
        (sums, products), *others = self._sparse_sums() or self.in_parts(self._accumulate)
        for other_sums, other_products in others:
            with np.errstate(invalid="ignore", over="ignore"):
                sums += other_sums
                products += other_products
        _centre_and_mirror(products, sums, self.n_rows)
        return sums / self.n_rows, products

    def _sparse_sums(self) -> list[tuple[Array, Array]]:
        blocks, shifts, inverse_scales, maps, _ = zip(*self._parts)
        if all(isinstance(block, np.ndarray) for block in blocks):
            return []
        shift, inverse_scale = np.concatenate(shifts), np.concatenate(inverse_scales)
        if any(m is not None for m in maps) or not stays_sparse(blocks, shift):
            return []
        out, labels = np.zeros((1, self.width + 1, self.width + 1)), np.zeros(self.n_rows, np.uint8)
        add_sparse_products(blocks, shift, inverse_scale, np.ones(self.n_rows), labels, out)
        return [(out[0, :-1, -1].copy(), out[0, :-1, :-1].copy())]

    def _accumulate(self, rows: range) -> tuple[Array, Array]:
        sums, products = np.zeros(self.width), np.zeros((self.width, self.width))
        for _, chunk in self.chunks(rows, sums=sums):
            add_gram(SYRK, chunk, products, 1.0)
        return sums, products


def in_parts(
    work: Callable[[range], Result], n_rows: int, cells: int, overhead: int
) -> list[Result]:
    """Share rows of this many cells among threads, if there are enough of them.

    Each thread's sums are as large as ``overhead`` rows, which should be few beside its share.
    """
    n_parts = n_rows * cells // _CELLS_PER_THREAD
    if n_parts < 2:
        return [work(range(n_rows))]
    n_parts = min(n_parts, allowed_threads(), max(2, n_rows // (20 * overhead + 1)))
    if n_parts < allowed_threads() and min(cells, overhead) > THREADED_BLAS_WIDTH:
        n_parts = 1  # BLAS's own threads share one square
    ends = [n_rows * part // n_parts for part in range(n_parts + 1)]
    return in_threads(work, [range(*ends[part : part + 2]) for part in range(n_parts)])


def initial_scaling(block: Block) -> tuple[Array, Array]:
    """A shift near each column's mean, and an inverse scale, from a few rows.

    Sums of products about this shift neither cancel nor overflow, whatever the offsets and units,
    and a constant column becomes exactly zero. A sparse column keeps its zeros.
    """
    step = max(1, block.shape[0] // SCALING_ROWS)
    sample = np.array(dense(block[::step]), dtype=np.float64, order="C")
    shift, inverse_scale = _initial_scaling(sample)
    if not isinstance(block, np.ndarray):
        shift[np.count_nonzero(sample, axis=0) <= len(sample) / 2] = 0
    return shift, inverse_scale


@deferred_kernel
def _initial_scaling(sample: Array) -> tuple[Array, Array]:
    n, width = sample.shape
    shift, largest, inverse_scale = np.zeros(width), np.zeros(width), np.empty(width)
    for i in range(n):
        for j in range(width):
            step = sample[i, j] - sample[0, j]
            shift[j] += step
            largest[j] = max(largest[j], abs(step))
    for j in range(width):
        shift[j] = sample[0, j] + shift[j] / n
        inverse_scale[j] = 1.0 / largest[j] if largest[j] > 1e-300 else 1.0
    return shift, inverse_scale


@deferred_kernel
def _gather(
    source: Array, shift: Array, inverse_scale: Array, out: Array, at: int, sums: Array
) -> None:
    # Unsigned indexes spare the short loop numba's test for negative ones.
    first, width = np.uint64(at), np.uint64(source.shape[1])
    if source.strides[0] >= source.strides[1]:
        for i in range(len(source)):
            for j in range(width):
                value = (source[i, j] - shift[j]) * inverse_scale[j]
                out[i, first + j] = value
                sums[first + j] += value
        return
    # Frames store columns. A tile keeps the rows that they are written to in the cache.
    for top in range(0, len(source), _TILE):
        tile, target = source[top : top + _TILE], out[top : top + _TILE]
        for j in range(width):
            centre, scale, total = shift[j], inverse_scale[j], 0.0
            for i in range(len(tile)):
                value = (tile[i, j] - centre) * scale
                target[i, first + j] = value
                total += value
            sums[first + j] += total


@deferred_kernel
def _centre_and_mirror(products: Array, sums: Array, n: int) -> None:
    """Turn the upper triangle of sums of products into a full covariance, tile by tile."""
    width, tile, per_row = len(sums), 32, 1.0 / max(n - 1, 1)
    for top in range(0, width, tile):
        for left in range(top, width, tile):
            for i in range(top, min(top + tile, width)):
                mean = sums[i] / n
                for j in range(max(i, left), min(left + tile, width)):
                    products[i, j] = products[j, i] = (products[i, j] - mean * sums[j]) * per_row


@numpy_kernel()
def add_gram(syrk: Any, rows: Array, out: Array, sign: float) -> None:
    """Add ``sign * rows.T @ rows`` to the upper triangle of ``out``. Both are in C order."""
    letters, sizes, factors = np.empty(2, np.uint8), np.empty(2, _INTEGER), np.ones(2)
    letters[0], letters[1], factors[0] = ord("L"), ord("N"), sign
    sizes[1], sizes[0] = rows.shape
    uplo, trans, p, k = letters.ctypes, letters[1:].ctypes, sizes.ctypes, sizes[1:].ctypes
    syrk(uplo, trans, p, k, factors.ctypes, rows.ctypes, p, factors[1:].ctypes, out.ctypes, p)
