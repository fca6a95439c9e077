"""MV's intersection filter (section 5.3): the top eigenspace of averaged projectors."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from subcca._runtime.kernels import Array
from subcca._spectral.criteria import solve
from subcca._spectral.eigen import top_eigen, top_singular
from subcca._spectral.search import Stopping
from subcca._spectral.whitening import Blocks

Pairwise = dict[tuple[int, int], Array]


def pairwise_bases(blocks: Blocks, ranks: Array) -> Pairwise:
    """Under ``(i, j)``, the leading ``ranks[i, j]`` left singular vectors of ``R_ij``."""
    bases = {}
    for i, j in combinations(range(len(ranks)), 2):
        left, _, right = top_singular(blocks[i, j], max(ranks[i, j], 1))
        bases[i, j], bases[j, i] = left[:, : ranks[i, j]], right[:, : ranks[i, j]]
    return bases


def averaged_projector(bases: Sequence[Array], weights: Array) -> tuple[Array, Array]:
    """The eigenvalues of ``S = sum_j weights[j] U_j U_j'``, descending, and its leading vectors.

    The weights are scaled to sum to 1. Vectors are given as far as the bases reach.
    """
    shares = np.sqrt(weights / weights.sum())
    stacked = np.hstack([share * basis for share, basis in zip(shares, bases)])
    vectors, sizes, _ = np.linalg.svd(stacked, full_matrices=False)
    return np.pad(np.minimum(sizes**2, 1), (0, len(stacked) - len(sizes))), vectors


def order_within(blocks: Blocks, subspaces: list[Array], counts: list[int]) -> list[Array]:
    """``counts[i]`` directions in each subspace; those that all views have are aligned.

    Eigenvalues near 1 leave their eigenvectors arbitrary, so the nuclear criterion chooses the
    columns. A view's further columns follow by how much of the other views they explain.
    """
    inner, k = blocks.within(subspaces), min(counts)
    turns = [np.empty((size, 0)) for size in inner.sizes]
    if k:
        turns = solve(inner, k, "nuclear", Stopping()).directions
    directions = []
    for subspace, turn, rows, count in zip(subspaces, turns, blocks.split(blocks.matrix), counts):
        if count > k:
            spare = np.linalg.qr(turn, mode="complete")[0][:, k:]
            reach = (subspace @ spare).T @ rows
            turn = np.hstack([turn, spare @ top_eigen(reach @ reach.T, count - k)[1]])
        directions.append(subspace @ turn)
    return directions
