"""One view's numbers, and how to take parts of them without needless copies."""

import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from subcca._base.kernels import Array

# A 2-D array of float64, float32, integers or booleans in any memory order, or a CSR matrix.
Block: TypeAlias = Any


def is_lazy(data: object) -> bool:
    """Whether this is a Dask collection."""
    return hasattr(type(data), "to_delayed")


def is_tensor(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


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
