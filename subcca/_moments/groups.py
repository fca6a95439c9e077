"""The moments of a few dozen groups of rows: what can be resampled when the rows are gone."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from subcca._moments.scatter import Reader
from subcca._runtime.kernels import Array, kernel

N_GROUPS, FEWEST_GROUPS = 61, 20
_USUAL_CELLS, _MOST_CELLS = 2**25, 2**28
WIDEST = math.isqrt(_MOST_CELLS // FEWEST_GROUPS) - 1
_CHUNK_CELLS = 2**19


def affordable(rank: int) -> bool:
    """Whether all the groups of whitened views this wide fit in their budget of 256 MiB."""
    return affordable_count(rank) == N_GROUPS


def affordable_count(rank: int) -> int:
    """The groups to keep where rows cannot be: fewer past 256 MiB, and none past 2 GiB."""
    return min(max(_USUAL_CELLS // (rank + 1) ** 2, FEWEST_GROUPS), N_GROUPS) * (rank <= WIDEST)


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


def targets(sizes: Array, sources: Array) -> Array:
    """Which groups of these sizes another part's groups join: empty ones first, then any.

    Group 0 is for rows that were not dealt at random, and joins its like.
    """
    if len(sizes) == 1:
        return np.zeros_like(sources)
    order = np.random.default_rng(int(sizes.sum().view(np.uint64))).permutation(len(sizes) - 1) + 1
    order = order[np.argsort(sizes[order] > 0, stable=True)]
    return np.where(sources > 0, order[(np.cumsum(sources > 0) - 1) % len(order)], 0)


def standing_for_all(groups: Array, n: int) -> Array | None:
    """The dealt groups; stretched about their mean, if they must speak for group 0's rows too."""
    used = groups[1:, -1, -1] > 0
    dealt = groups[1:] if used.all() else groups[1:][used]
    if not groups[0, -1, -1] or not len(dealt):
        return dealt if len(dealt) else None
    sizes, total = dealt[:, -1, -1], groups.sum(axis=0)
    share = sizes.sum() / total[-1, -1]
    if share < 0.5 and share * n < max(10 * len(total), 1000):
        return None
    shares = (sizes / sizes.sum())[:, None, None]
    return shares * total + (dealt - shares * dealt.sum(axis=0)) / np.sqrt(share)
