"""One pass over the rows: gather a cache-sized block, shift it, and let BLAS multiply it."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numba.extending import get_cython_function_address

from subcca._runtime.kernels import Array, kernel
from subcca._runtime.threads import THREADED_BLAS_WIDTH, allowed_threads, in_threads
from subcca._views.layout import spans
from subcca._views.table import Block, dense

Result = TypeVar("Result")

_BLOCK_CELLS = 2**16
_FEWEST_BLOCK_ROWS = 384
_ANCHOR_ROWS = 64
_CELLS_PER_THREAD = 2**18

# SciPy's Python wrapper of syrk holds the GIL, and NumPy's cannot add to its output.
_dsyrk = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(
    get_cython_function_address("scipy.linalg.cython_blas", "dsyrk")
)


class Reader:
    """Reads views side by side as ``(x - shift) * gain``, each through an optional matrix."""

    def __init__(
        self,
        blocks: Sequence[Block],
        shifts: Sequence[Array],
        gains: Sequence[Array],
        maps: Sequence[Array | None] | None = None,
    ) -> None:
        maps = maps or [None] * len(blocks)
        widths = [b.shape[1] if m is None else m.shape[1] for b, m in zip(blocks, maps)]
        self.spans = spans(widths)
        self.width = sum(widths)
        self.n_rows: int = blocks[0].shape[0]
        self._parts = list(zip(blocks, shifts, gains, maps, self.spans))
        self._cells_per_row = sum(block.shape[1] for block in blocks)

    def read(self, rows: slice, out: Array, sums: Array) -> None:
        """Fill ``out`` with these rows, and add its columns to ``sums``."""
        for block, shift, gain, matrix, span in self._parts:
            source = dense(block[rows])
            if matrix is None:
                _gather(source, shift, gain, out, span.start, sums)
            else:
                shifted, totals = np.empty(source.shape), np.zeros(len(shift))
                _gather(source, shift, gain, shifted, 0, totals)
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
            place = slice(start, min(start + size, rows.stop))
            chunk = buffer[: place.stop - start]
            self.read(place, chunk, sums)
            yield place, chunk

    def in_parts(self, work: Callable[[range], Result], squares: int = 1) -> list[Result]:
        """Share the rows among threads, where there are enough of them."""
        n_parts = self.n_rows * self._cells_per_row // _CELLS_PER_THREAD
        if n_parts < 2:
            return [work(range(self.n_rows))]
        # Each part holds some squares of the width, which should be small beside its rows.
        n_parts = min(
            n_parts, allowed_threads(), max(2, self.n_rows // (20 * squares * self.width + 1))
        )
        if n_parts < allowed_threads() and self.width > THREADED_BLAS_WIDTH:
            n_parts = 1  # BLAS's own threads share one square
        ends = [self.n_rows * part // n_parts for part in range(n_parts + 1)]
        return in_threads(work, [range(*ends[part : part + 2]) for part in range(n_parts)])

    def table(self) -> Array:
        """All the rows."""
        out = np.empty((self.n_rows, self.width))

        def fill(rows: range) -> None:
            size = max(_BLOCK_CELLS // self._cells_per_row, 32)
            for place, chunk in self.chunks(rows, size):
                out[place] = chunk

        self.in_parts(fill)
        return out

    def mean_and_covariance(self) -> tuple[Array, Array]:
        """Of the rows as they are read. NaN or infinity in a column shows in its variance."""
        (sums, products), *others = self.in_parts(self._accumulate)
        for other_sums, other_products in others:
            with np.errstate(invalid="ignore", over="ignore"):
                sums += other_sums
                products += other_products
        _centre_and_mirror(products, sums, self.n_rows)
        return sums / self.n_rows, products

    def _accumulate(self, rows: range) -> tuple[Array, Array]:
        sums, products = np.zeros(self.width), np.zeros((self.width, self.width))
        width, one = ctypes.byref(ctypes.c_int(self.width)), ctypes.byref(ctypes.c_double(1.0))
        target = products.ctypes.data
        for _, chunk in self.chunks(rows, sums=sums):
            count = ctypes.byref(ctypes.c_int(len(chunk)))
            _dsyrk(b"L", b"N", width, count, one, chunk.ctypes.data, width, one, target, width)
        return sums, products


def anchor(block: Block) -> tuple[Array, Array]:
    """A shift near each column's mean and a gain near one over its spread, from a few rows.

    Sums of products about this shift neither cancel nor overflow, whatever the offsets and
    units, and a constant column becomes exactly zero.
    """
    step = max(1, block.shape[0] // _ANCHOR_ROWS)
    return _anchor(np.array(dense(block[::step]), dtype=np.float64, order="C"))


@kernel
def _anchor(sample: Array) -> tuple[Array, Array]:
    n, width = sample.shape
    shift, gain = np.zeros(width), np.zeros(width)
    for i in range(n):
        for j in range(width):
            step = sample[i, j] - sample[0, j]
            shift[j] += step
            gain[j] = max(gain[j], abs(step))
    for j in range(width):
        shift[j] = sample[0, j] + shift[j] / n
        gain[j] = 1.0 / gain[j] if gain[j] > 1e-300 else 1.0
    return shift, gain


@kernel
def _gather(source: Array, shift: Array, gain: Array, out: Array, at: int, sums: Array) -> None:
    n, width = source.shape
    totals = sums[at : at + width]
    for i in range(n):
        row = out[i, at : at + width]
        for j in range(width):
            value = (source[i, j] - shift[j]) * gain[j]
            row[j] = value
            totals[j] += value


@kernel
def _centre_and_mirror(products: Array, sums: Array, n: int) -> None:
    """Turn the upper triangle of sums of products into a full covariance, tile by tile."""
    width, tile, per_row = len(sums), 32, 1.0 / max(n - 1, 1)
    for top in range(0, width, tile):
        for left in range(top, width, tile):
            for i in range(top, min(top + tile, width)):
                mean = sums[i] / n
                for j in range(max(i, left), min(left + tile, width)):
                    products[i, j] = products[j, i] = (products[i, j] - mean * sums[j]) * per_row
