"""The moments of a few dozen groups of rows: what can be resampled when the rows are gone."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from subcca._moments.scatter import Reader
from subcca._runtime.kernels import Array, kernel

N_GROUPS = 61
FEWEST_ROWS = 5
_MOST_CELLS = 2**25
_CHUNK_CELLS = 2**19


def affordable(rank: int) -> bool:
    """Whether the groups of whitened views this wide fit in their budget of 256 MiB."""
    return N_GROUPS * (rank + 1) ** 2 <= _MOST_CELLS


def deal(count: int, n_groups: int, rng: np.random.Generator) -> Array:
    """A group for each of ``count`` things, evenly and at random.

    Dealing in turn would balance the groups of a sorted table, and hide part of its variance.
    """
    return rng.permutation(count) % n_groups


def group_products(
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
    size = max(_CHUNK_CELLS // (width + 1), 32 * count)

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
    for group, end in enumerate(ends):
        if end > start:
            rows = np.ones((end - start, chunk.shape[1] + 1))
            for i in range(len(rows)):
                source = chunk[order[start + i]]
                for j in range(len(source)):
                    rows[i, j] = source[j]
            np.dot(rows.T, rows @ right if right.size else rows, term)
            total, flat = products[group].reshape(-1), term.reshape(-1)
            for i in range(len(total)):
                total[i] += flat[i]
        start = end


def merge_groups(parts: Sequence[Array], maps: Sequence[Array]) -> Array:
    """Carry each part's groups through its affine map, then pool the smallest until they fit."""
    groups = [group for part, matrix in zip(parts, maps) for group in matrix.T @ part @ matrix]
    while len(groups) > N_GROUPS:
        groups.sort(key=lambda group: -group[-1, -1])
        groups.append(groups.pop() + groups.pop())
    return np.array(groups)
