"""The moments of a few dozen groups of rows: what can be resampled when the rows are gone."""

from collections.abc import Callable, Sequence

import numpy as np

from subcca._moments.scatter import Reader
from subcca._runtime.kernels import Array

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
    products = np.zeros((count, width + 1, width + 1))
    for _, chunk in reader.chunks(range(reader.n_rows), size=count * 128):
        if prepare:
            prepare(chunk)
        for group, total in enumerate(products):
            rows = np.ones((len(chunk[group::count]), width + 1))
            rows[:, :width] = chunk[group::count]
            total += rows.T @ rows
    return products


def merge_groups(parts: Sequence[Array], maps: Sequence[Array]) -> Array:
    """Carry each part's groups through its affine map, then pool the smallest until they fit."""
    groups = [group for part, matrix in zip(parts, maps) for group in matrix.T @ part @ matrix]
    while len(groups) > N_GROUPS:
        groups.sort(key=lambda group: -group[-1, -1])
        groups.append(groups.pop() + groups.pop())
    return np.array(groups)
