"""The criteria of generalized CCA (MV's Eq. 2, and Kettenring 1971), and MV's mean projector."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import top_eigen, top_singular
from subcca._spectral.ascent import NUCLEAR, SSQCOR, SUMCOR, cross_blocks
from subcca._spectral.search import Search, Stopping
from subcca._spectral.whitening import UNCONNECTED, BlockMatrix

ASCENT_CODES = {"nuclear": NUCLEAR, "sumcor": SUMCOR, "ssqcor": SSQCOR, "sabscor": NUCLEAR}
CRITERIA = (*ASCENT_CODES, "maxvar")
_LEAST_WEIGHT = 1e-5
Pairwise = dict[tuple[int, int], Array]


class CriterionResult(NamedTuple):
    directions: list[Array]  # one column for each component, in each view's whitened coordinates
    n_iter: int = 1
    converged: bool = True


class LocalOptimum(NamedTuple):
    """Another local optimum for these columns of a solution: all, or one deflation step's."""

    columns: slice
    bases: list[Array]
    complete: Callable[[], list[Array]]  # the solution that it would have led to


def pair_weights(view_weights: Array | None, design: Array | None, criterion: str) -> Array | None:
    """Return the factor for each ``R_ij``: for a pair's weight, times the product of its views'."""
    power, products = 0.5 if criterion in ("ssqcor", "maxvar") else 1, None
    if view_weights is not None and len(view_weights) > 2 and np.ptp(view_weights):
        scales = (view_weights / np.sort(view_weights)[-2]) ** power
        scales = np.maximum(scales, _LEAST_WEIGHT)  # a view of weight 0 still follows the others
        products = np.outer(scales, scales) / scales.max()
    if design is not None and (design + np.eye(len(design)) < 1).any():
        products = design**power * (1 if products is None else products)
        products = np.where(design > 0, products.clip(2 * UNCONNECTED), UNCONNECTED)
    if products is not None:
        np.fill_diagonal(products, 1)
    return products


def is_eigenproblem(blocks: BlockMatrix, k: int, criterion: str) -> bool:
    return criterion == "maxvar" or (len(blocks.sizes) == 2 and k <= min(blocks.sizes))


def solve(blocks: BlockMatrix, k: int, criterion: str, stopping: Stopping) -> CriterionResult:
    """Return the first ``k`` components under a criterion, aligned across views and ordered."""
    if len(blocks.sizes) == 2 and k <= min(blocks.sizes):
        left, _, right = top_singular(blocks[0, 1], k)
        return CriterionResult([left, right])
    if criterion == "maxvar":
        return CriterionResult(blocks.split(top_eigen(blocks.matrix, k)[1]))
    # The optimum that an ascent reaches can depend on which view moves first.
    order = blocks.strongest_first()
    if criterion == "nuclear":
        result = _nuclear(blocks.of(order), k, stopping)
    else:
        result = _by_deflation(blocks.of(order), k, ASCENT_CODES[criterion], stopping)
    return result._replace(directions=[result.directions[order.index(i)] for i in sorted(order)])


def local_optima(
    blocks: BlockMatrix, directions: list[Array], criterion: str
) -> Iterator[LocalOptimum]:
    """Yield the highest local optima besides the one that ``solve`` returned."""
    k, stopping = directions[0].shape[1], Stopping()
    if is_eigenproblem(blocks, k, criterion):
        return
    if criterion == "nuclear":
        for other in Search(blocks, k, NUCLEAR, stopping).local_optima(np.concatenate(directions)):
            complete = partial(_align, blocks, other.bases, other.objective, stopping)
            yield LocalOptimum(slice(0, k), blocks.split(other.bases), complete)
        return
    code, remaining = ASCENT_CODES[criterion], [*map(np.eye, blocks.sizes)]

    def finish(step: int, blocks: BlockMatrix, remaining: list[Array], start: Array) -> list[Array]:
        later = _by_deflation(blocks, k - step, code, stopping, start).directions
        return [np.hstack([w[:, :step], r @ x]) for w, r, x in zip(directions, remaining, later)]

    for step in range(k):
        component = [basis.T @ w[:, [step]] for basis, w in zip(remaining, directions)]
        for other in Search(blocks, 1, code, stopping).local_optima(np.concatenate(component)):
            bases = [basis @ x for basis, x in zip(remaining, blocks.split(other.bases))]
            complete = partial(finish, step, blocks, remaining, other.bases)
            yield LocalOptimum(slice(step, step + 1), bases, complete)
        if step + 1 < k:
            blocks, remaining = _deflate(blocks, remaining, component)


def _nuclear(blocks: BlockMatrix, k: int, stopping: Stopping) -> CriterionResult:
    """Maximize the sum of the nuclear norms of ``W_i' R_ij W_j``."""
    optimum = Search(blocks, k, NUCLEAR, stopping).best()
    bases = _align(blocks, optimum.bases, optimum.objective, stopping)
    return CriterionResult(bases, optimum.n_iter, optimum.converged)


def _by_deflation(
    blocks: BlockMatrix, k: int, criterion: int, stopping: Stopping, start: Array | None = None
) -> CriterionResult:
    """Maximize the sum of the correlations, their squares or their sizes, a component at a time.

    Each component is orthogonal to its view's earlier ones (Kettenring 1971).
    """
    remaining = [np.eye(size) for size in blocks.sizes]
    columns, n_iter, converged = [], 1, True
    for step in range(k):
        search = Search(blocks, 1, criterion, stopping)
        optimum = search.best() if step or start is None else search.ascend(start)
        n_iter, converged = max(n_iter, optimum.n_iter), converged and optimum.converged
        component = blocks.split(optimum.bases)
        if criterion != SUMCOR:  # the others leave each view's sign open
            ceiling = np.abs(cross_blocks(blocks.matrix, blocks.edges, optimum.bases)).sum()
            component = _align(blocks, optimum.bases, ceiling, stopping)
        columns.append([basis @ direction for basis, direction in zip(remaining, component)])
        if step + 1 < k:
            blocks, remaining = _deflate(blocks, remaining, component)
    return CriterionResult([np.hstack(view) for view in zip(*columns)], n_iter, converged)


def _deflate(
    blocks: BlockMatrix, bases: list[Array], w: list[Array]
) -> tuple[BlockMatrix, list[Array]]:
    """Return the blocks and bases orthogonal to each ``w``, by Householder reflections."""
    normals = [direction.copy() for direction in w]
    for normal in normals:
        normal[0] += np.copysign(1.0, normal[0])
        normal *= np.sqrt(2) / np.linalg.norm(normal)
    V = np.eye(len(normals)).repeat(blocks.sizes, axis=0) * np.concatenate(normals)
    matrix = blocks.matrix - V @ (V.T @ blocks.matrix)
    matrix -= (matrix @ V) @ V.T
    keep = np.ones(len(matrix), bool)
    keep[blocks.edges[:-1]] = False
    bases = [(basis - basis @ v @ v.T)[:, 1:] for basis, v in zip(bases, normals)]
    matrix = matrix.compress(keep, 0).compress(keep, 1)
    return BlockMatrix(matrix, [size - 1 for size in blocks.sizes], blocks.connected), bases


def _align(blocks: BlockMatrix, bases: Array, ceiling: float, stopping: Stopping) -> list[Array]:
    """Rotate each basis to maximize the sum of correlations, then order the components by it.

    ``ceiling`` is an upper bound on that sum.
    """
    m, k, parts = len(blocks.sizes), bases.shape[1], blocks.split(bases)
    small = blocks.within(parts)
    search = Search(small, k, SUMCOR, stopping)
    optimum = search.ascend(np.concatenate([np.eye(k)] * m))
    if optimum.objective < 0.99 * ceiling:  # no rotation suits every pair, so optima compete
        optimum = max(optimum, search.best(), key=lambda optimum: optimum.objective)
    common = np.linalg.eigh(optimum.bases.T @ small.matrix @ optimum.bases)[1][:, ::-1]
    return [part @ Q for part, Q in zip(parts, small.split(optimum.bases @ common))]


def pairwise_bases(blocks: BlockMatrix, ranks: Array) -> Pairwise:
    """Return, under ``(i, j)``, the leading ``ranks[i, j]`` left singular vectors of ``R_ij``."""
    bases = {}
    for i, j in combinations(range(len(ranks)), 2):
        left, _, right = top_singular(blocks[i, j], max(ranks[i, j], 1))
        bases[i, j], bases[j, i] = left[:, : ranks[i, j]], right[:, : ranks[i, j]]
    return bases


def averaged_projector(bases: Sequence[Array], weights: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of ``sum_j weights[j] U_j U_j'``, descending, and eigenvectors.

    The weights are scaled to sum to 1. There are no more vectors than the bases have columns.
    """
    shares = np.sqrt(weights / weights.sum())
    stacked = np.hstack([share * basis for share, basis in zip(shares, bases)])
    vectors, roots, _ = np.linalg.svd(stacked, full_matrices=False)
    return np.pad(np.minimum(roots**2, 1), (0, len(stacked) - len(roots))), vectors


def order_within(blocks: BlockMatrix, subspaces: list[Array], counts: list[int]) -> list[Array]:
    """Return ``counts[i]`` directions in each subspace; the first ``min(counts)`` are aligned.

    Eigenvalues near 1 leave their eigenvectors arbitrary, so the nuclear criterion chooses the
    columns. A view's further columns follow by how much of the other views they explain.
    """
    inner, k = blocks.within(subspaces), min(counts)
    rotations = [np.empty((size, 0)) for size in inner.sizes]
    if k:
        rotations = solve(inner, k, "nuclear", Stopping()).directions
    directions = []
    for subspace, Q, rows, count in zip(subspaces, rotations, blocks.split(blocks.matrix), counts):
        if count > k:
            complement = np.linalg.qr(Q, mode="complete")[0][:, k:]
            cross = (subspace @ complement).T @ rows
            Q = np.hstack([Q, complement @ top_eigen(cross @ cross.T, count - k)[1]])
        directions.append(subspace @ Q)
    return directions
