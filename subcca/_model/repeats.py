"""Columns that stand in two views, where they fake a perfect correlation."""

from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._moments.moments import Moments

Column = tuple[int, int]  # a view, and a column in it

# Up to this rank it is quicker to see that no direction at all is in two views.
_QUICK_RANK = 80


def repeated_columns(moments: Moments, most: int = 5) -> list[tuple[Column, Column]]:
    """Pairs of columns in different views that are equal up to offset and units.

    Such columns have the same correlation with any score, so sorting by one finds them, and a
    second weeds out chance.
    """
    if len(moments.whitened) <= _QUICK_RANK:
        root, singular = lapack.dpotrf(moments.whitened)
        if not singular and root.diagonal().min() > 1e-3:
            return []
    score = moments.whitened @ _probe(len(moments.whitened))
    prints = [f.loadings(score[span]) for f, span in zip(moments.factors, spans(moments.ranks))]
    sizes = np.abs(np.concatenate(prints))
    order = sizes[:, 0].argsort()
    ranked = sizes[order]
    steps = np.abs(ranked[1:] - ranked[:-1])
    tolerance = max(1e-10, *moments.epsilons)
    close = np.flatnonzero((steps[:, 0] + steps[:, 1] < tolerance) & (ranked[1:, 0] > 0))
    if not len(close):
        return []
    columns = [(i, j) for i, width in enumerate(moments.widths) for j in range(width)]
    pairs = (sorted([columns[order[at]], columns[order[at + 1]]]) for at in close)
    across = sorted((a, b) for a, b in pairs if a[0] != b[0])[: 4 * most]
    return [(a, b) for a, b in across if abs(_correlation(moments, a, b)) > 1 - 1e-10][:most]


@lru_cache(maxsize=16)
def _probe(size: int) -> Array:
    return np.random.default_rng(0).standard_normal((size, 2)) / np.sqrt(size)


def _correlation(moments: Moments, a: Column, b: Column) -> float:
    places = spans(moments.ranks)
    left, right = (moments.factors[view].loadings()[column] for view, column in (a, b))
    return float(left @ moments.whitened[places[a[0]], places[b[0]]] @ right)
