"""Exact copies of rows, as a join or a bootstrap leaves them. They are no new evidence."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from subcca._base.kernels import Array, deferred_kernel
from subcca._input.blocks import Block, dense, take_rows
from subcca._input.rows import FEWEST_GROUPS
from subcca._moments.serial import sample_of

# Among c sqrt(n) random rows, copies of a share f of all rows give about c^2 f / 2 equal pairs.
_SAMPLE = 12
# Chance explains equal rows unless they are this share of those that agree in half their columns.
_LEAST_SHARE = 0.9
_MOST_COLUMNS, _MOST_COPIES = 256, 20
# If more than this share of the rows are distinct, as with a stuck sensor, order matters more.
FEW_COPIES = 0.9


def find_copies(blocks: Sequence[Block]) -> Array | None:
    """Return a cluster for each row, if some rows are equal and chance cannot explain that.

    Discrete rows that meet by chance agree far more often in half their columns than in all.
    """
    n = blocks[0].shape[0]
    # One view is enough to rule copies out.
    first = np.sort(_hashes(blocks[:1], _first_searched(n)).sum(axis=1))
    if (first[1:] != first[:-1]).all():
        return None
    halves = _hashes(blocks, None)
    _, starts, labels, sizes = np.unique(halves.sum(axis=1), True, True, True)
    # A very common row, such as one of zeros, is a value that many subjects have.
    common = (sizes > max(n / FEWEST_GROUPS, _MOST_COPIES))[labels]
    pairs = _equal_pairs(labels[~common])
    by_half = min(_equal_pairs(half[~common]) for half in halves.T)
    by_chance = np.prod([_equal_pairs(x) / math.comb(len(x), 2) for x in _columns(blocks)])
    if not pairs or pairs < _LEAST_SHARE * by_half or pairs < 20 * by_chance * math.comb(n, 2):
        return None
    return np.unique(np.where(common, np.arange(n), starts[labels]), return_inverse=True)[1]


@lru_cache(maxsize=4)  # the batches of a stream have one length
def _first_searched(n: int) -> Array | None:
    if (size := int(_SAMPLE * math.sqrt(n))) >= n // 2:
        return None
    return np.sort(np.random.default_rng(0).choice(n, size, replace=False, shuffle=False))


def equal_rows(blocks: Sequence[Block]) -> tuple[Array, Array]:
    """The first position of each distinct row, in order; and which of those each row equals."""
    _, firsts, labels = np.unique(_hashes(blocks, None).sum(axis=1), True, True)
    order = firsts.argsort()
    return firsts[order], order.argsort()[labels]


def _hashes(blocks: Sequence[Block], rows: Array | None) -> Array:
    """Two for each row: of its even columns, and of its odd ones."""
    hashes, offset = np.zeros((blocks[0].shape[0] if rows is None else len(rows), 2), np.uint64), 0
    for block in blocks:
        block = block if rows is None else take_rows(block, rows)
        size = max(2**20 // block.shape[1], 1)
        for start in range(0, len(hashes), size):
            cells = np.array(dense(block[start : start + size]), np.float64, order="C")
            _add_hashes(cells, offset, hashes[start : start + size])
        offset += block.shape[1]
    return hashes


@deferred_kernel
def _add_hashes(cells: Array, offset: int, hashes: Array) -> None:
    bits = cells.view(np.uint64)
    for i in range(len(cells)):
        for j in range(cells.shape[1]):
            if cells[i, j] != 0:  # which is also -0
                z = np.uint64(1) if np.isnan(cells[i, j]) else bits[i, j]
                z = (z ^ (z >> np.uint64(31))) + np.uint64(offset + j) * np.uint64(
                    0x9E3779B97F4A7C15
                )
                z = (z ^ (z >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
                hashes[i, (offset + j) % 2] += z ^ (z >> np.uint64(32))


def _columns(blocks: Sequence[Block]) -> Iterator[Array]:
    for block in blocks:
        yield from sample_of(block, _MOST_COLUMNS).T


def _equal_pairs(values: Array) -> float:
    sizes = np.unique(values, return_counts=True)[1]
    return float(sizes @ (sizes - 1.0)) / 2
