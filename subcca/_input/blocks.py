"""One view's numbers, and how to take parts of them without needless copies."""

import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from subcca._base.kernels import Array
from subcca._base.linalg import TALL_RATIO

# A 2-D array of float64, float32, integers or booleans in any memory order, or a CSR matrix.
Block: TypeAlias = Any

N_PRINCIPAL, _MOST_EXACT_COLUMNS, _MOST_DENSE_CELLS = 128, 4096, 2**26


def is_lazy(data: object) -> bool:
    """Whether this is a Dask collection."""
    return hasattr(type(data), "to_delayed")


def is_tensor(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_anndata(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("anndata"), "AnnData", ())) and not is_mudata(
        data
    )


def is_mudata(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("mudata"), "MuData", ()))


def is_too_large_to_factor(block: Block | None) -> bool:
    """Whether a sparse view is to be fitted within its leading principal components."""
    if not sparse.issparse(block) or block is None or block.ndim != 2:
        return False
    n, width = block.shape
    widest = _MOST_EXACT_COLUMNS * (2 if n >= TALL_RATIO * width else 1)
    return bool(n >= TALL_RATIO * N_PRINCIPAL and width > widest and n * width > _MOST_DENSE_CELLS)


def take_rows(block: Block, rows: Any) -> Block:
    """``block[rows]``, which NumPy's ``take`` does quicker."""
    quick = type(block) is type(rows) is np.ndarray and block.flags.c_contiguous
    return block.take(rows, axis=0) if quick and rows.dtype.kind == "i" else block[rows]


def take_columns(data: Any, positions: Sequence[int]) -> Any:
    """Columns of a block or frame by position, without a copy where they are adjacent."""
    first = positions[0] if len(positions) else 0
    stop = first + len(positions)
    if list(positions) != list(range(first, stop)):
        return data[:, list(positions)]
    return data if len(positions) == data.shape[1] else data[:, first:stop]


def adjoined(blocks: Sequence[Block]) -> list[Block]:
    """The blocks, with adjacent slices of one array merged, as one block is quicker to read."""
    merged = list(blocks[:1])
    for last, block in pairwise(blocks):
        if (
            type(last) is type(block) is np.ndarray
            and last.base is block.base is not None
            and (last.dtype, last.strides) == (block.dtype, block.strides)
            and block.ctypes.data - last.ctypes.data == last.shape[1] * last.strides[1]
        ):
            shape = (len(last), merged[-1].shape[1] + block.shape[1])
            merged[-1] = np.lib.stride_tricks.as_strided(merged[-1], shape, block.strides)
        else:
            merged.append(block)
    return merged


def dense(block: Block) -> Array:
    """The block itself, or a dense copy of a sparse one."""
    return block if isinstance(block, np.ndarray) else block.toarray()
