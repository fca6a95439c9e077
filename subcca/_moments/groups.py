"""The moments of a few dozen groups of rows: what can be resampled when the rows are gone."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from subcca._moments.scatter import Reader
from subcca._runtime.kernels import Array, kernel

# A prime, so that no period in the rows' order is likely to fall in step with the groups.
N_GROUPS = 61
FEWEST_ROWS = 5
_MOST_CELLS = 2**25


def affordable(rank: int) -> bool:
    """Whether the groups of whitened views this wide fit in their budget of 256 MiB."""
    return N_GROUPS * (rank + 1) ** 2 <= _MOST_CELLS


def group_products(reader: Reader, prepare: Callable[[Array], object] | None = None) -> Array:
    """Sums of ``[z, 1]' [z, 1]`` over groups of rows, dealt like cards; one square each.

    ``prepare`` may change each chunk of rows in place first.
    """
    count = max(1, min(N_GROUPS, reader.n_rows // FEWEST_ROWS))
    width = reader.width

    def accumulate(part: range) -> Array:
        depth = min(max(128, 2**12 // (width + 1)), -(-len(part) // count))
        products, hands = (
            np.zeros((count, width + 1, width + 1)),
            np.empty((count, depth, width + 1)),
        )
        for place, chunk in reader.chunks(part, size=count * depth):
            if prepare:
                prepare(chunk)
            _deal(chunk, place.start, hands)
            products += hands.mT @ hands
        return products

    return reduce(operator.iadd, reader.in_parts(accumulate, squares=2 * count))


@kernel
def _deal(chunk: Array, first: int, hands: Array) -> None:
    """Give row ``first + i``, and a 1, to the group of that number; zeros fill what is left."""
    count, depth, _ = hands.shape
    for i in range(count * depth):
        card = hands[(first + i) % count, i // count]
        if i < len(chunk):
            for j in range(chunk.shape[1]):
                card[j] = chunk[i, j]
            card[-1] = 1.0
        else:
            card[:] = 0.0


def merge_groups(parts: Sequence[Array], maps: Sequence[Array]) -> Array:
    """Carry each part's groups through its affine map, then pool the smallest until they fit."""
    groups = [group for part, matrix in zip(parts, maps) for group in matrix.T @ part @ matrix]
    while len(groups) > N_GROUPS:
        groups.sort(key=lambda group: -group[-1, -1])
        groups.append(groups.pop() + groups.pop())
    return np.array(groups)
