"""Sums of products of sparse rows, at a cost that follows their stored cells."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from subcca._base.kernels import Array, kernel
from subcca._input.blocks import Block

# BLAS does about this many products, squared, in the time of one scattered update.
_DENSE_ADVANTAGE = 12
_CHUNK_CELLS = 2**20


def cells_per_row(block: Block) -> float:
    return block.nnz / max(block.shape[0], 1) if sparse.issparse(block) else block.shape[1]


def stays_sparse(blocks: Sequence[Block], shift: Array) -> bool:
    """Whether the rows have few cells that are not 0, even after this shift."""
    if not any(map(sparse.issparse, blocks)):
        return False
    return _DENSE_ADVANTAGE * max(sum(map(cells_per_row, blocks)), np.sum(shift != 0)) < len(shift)


def add_sparse_products(
    blocks: Sequence[Block],
    shift: Array,
    inverse_scale: Array,
    weights: Array,
    labels: Array,
    out: Array,
) -> None:
    """Add each row's weighted ``[u, 1]' [u, 1]`` to the upper triangle of ``out[label]``.

    ``u`` is ``(x - shift) * inverse_scale``, with the blocks side by side.
    """
    size = int(_CHUNK_CELLS / (1 + sum(map(cells_per_row, blocks)))) + 1
    for start in range(0, len(weights), size):
        rows = slice(start, start + size)
        table = sparse.hstack([sparse.csr_array(b[rows], dtype=np.float64) for b in blocks], "csr")
        table = _standardized(table, shift, inverse_scale)
        _add_rows(table.indptr, table.indices, table.data, weights[rows], labels[rows], out)


def sparse_times(block: Block, shift: Array, inverse_scale: Array, matrix: Array) -> Array:
    """``((block - shift) * inverse_scale) @ matrix``.

    A column that is mostly 0 is no further from its mean than it varies, so its shift can wait.
    """
    full = np.bincount(block.indices, minlength=len(shift)) > block.shape[0] / 2
    rows = _standardized(block, shift * full, inverse_scale)
    return rows @ matrix - (shift * ~full * inverse_scale) @ matrix


def _standardized(block: Block, shift: Array, inverse_scale: Array) -> sparse.csr_array:
    rows = sparse.csr_array(block, dtype=np.float64, copy=True)
    if shift.any():
        rows -= sparse.csr_array(np.ones((rows.shape[0], 1))) @ sparse.csr_array(shift[None])
    with np.errstate(invalid="ignore", over="ignore"):  # the caller finds the cell
        rows.data *= inverse_scale[rows.indices]
    return rows


@kernel
def _add_rows(
    starts: Array, columns: Array, values: Array, weights: Array, labels: Array, out: Array
) -> None:
    for row, label in enumerate(labels):
        square = out[label]
        square[-1, -1] += weights[row]
        for a in range(starts[row], starts[row + 1]):
            line, value = square[columns[a]], values[a] * weights[row]
            line[-1] += value
            for b in range(starts[row], starts[row + 1]):
                if columns[b] >= columns[a]:
                    line[columns[b]] += value * values[b]
