"""The normalized cross-covariances in the columns' own coordinates."""

from collections.abc import Hashable
from itertools import permutations
from typing import Any

import numpy as np

from subcca._base.checks import require_memory
from subcca._base.kernels import Array
from subcca._data.prepare import moments_of
from subcca._input.rows import RowArguments
from subcca._input.schema import refuse_confounds
from subcca._input.source import open_source
from subcca._input.split import Split
from subcca._spectral.whitening import BlockMatrix


def normalized_cross_covariances(
    X: Any, views: Split = None
) -> dict[tuple[Hashable, Hashable], Array]:
    """``R[i, j] = S_ii^(-1/2) S_ij S_jj^(-1/2)`` for each ordered pair of views (MV, Eq. 8).

    X is anything that ``fit`` takes, and the keys are pairs of view names or numbers. The roots
    are symmetric, and pseudo-inverses where a view is singular. The singular values of
    ``R[i, j]`` are that pair's canonical correlations.
    """
    refuse_confounds(X)
    moments = moments_of(open_source(X, RowArguments(), views, dependence="none"))
    width, names = sum(moments.widths), moments.layout.names
    require_memory(width**2, f"A cross-covariance of {width:,} columns", "Select fewer columns.")
    turns = []
    for factor in moments.factors:
        left, _, right = np.linalg.svd(factor.colouring(), full_matrices=False)
        turns.append(left @ right)
    blocks = BlockMatrix(moments.whitened, moments.ranks).within(turns)
    return {(names[i], names[j]): blocks[i, j] for i, j in permutations(range(len(names)), 2)}
