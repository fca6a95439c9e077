"""Dependence within one batch or chunk. Rows that depend on each other then share a fold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._input.blocks import Block
from subcca._moments.copies import FEW_COPIES, find_copies
from subcca._moments.serial import are_autocorrelated, memory_of

# From the least to the most that a summary has to say.
_KINDS = ("none", "runs", "copies", "serial", "long", "unchecked")
# A block is this many times the memory, if that leaves a piece this many blocks.
_BLOCK_MEMORIES, _FEWEST_BLOCKS = 8, 32


@saved_as("dependence", "kind inflation")
@dataclass(frozen=True)
class Seen:
    """What the pieces so far showed. "long" is a memory too long for a piece's blocks."""

    kind: str = "none"
    inflation: float = 1.0

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(
            max(self.kind, other.kind, key=_KINDS.index), max(self.inflation, other.inflation)
        )


def fold_keys(blocks: Sequence[Block], position: int, dependence: str) -> tuple[Array, Seen]:
    """A key for each row: its position in the stream, or that of its block or its first copy."""
    n = blocks[0].shape[0]
    keys = np.arange(position, position + n)
    if dependence == "none" or n < _FEWEST_BLOCKS:
        return keys, Seen()
    if dependence == "auto" and (copies := find_copies(blocks)) is not None:
        firsts, sizes = np.unique(copies, return_index=True, return_counts=True)[1:]
        if len(firsts) <= FEW_COPIES * n or not are_autocorrelated(blocks):
            return keys[firsts[copies]], Seen("copies", float(sizes @ sizes / n))
    if dependence == "auto" and not are_autocorrelated(blocks):
        return keys, Seen()
    memory = memory_of(blocks)
    if dependence == "auto" and not memory.is_serial:
        return keys, Seen("runs")
    reach = max(memory.length, math.ceil(memory.inflation))
    length = min(_BLOCK_MEMORIES * reach, n // _FEWEST_BLOCKS)
    kind = "serial" if length >= 3 * reach else "long"
    return keys - (keys - position) % length, Seen(kind, memory.inflation)
