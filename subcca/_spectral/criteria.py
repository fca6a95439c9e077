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
from subcca._spectral.whitening import BlockMatrix

ASCENT_CODES = {"nuclear": NUCLEAR, "sumcor": SUMCOR, "ssqcor": SSQCOR}
_PASSIVE = 1e-5
Pairwise = dict[tuple[int, int], Array]


class CriterionResult(NamedTuple):
    directions: list[Array]  # one column for each component, in each view's whitened coordinates
    n_iter: int = 1
    converged: bool = True


class LocalOptimum(NamedTuple):
    """Another local optimum of the stage that gave these columns of a solution."""

    columns: slice
    bases: list[Array]
    complete: Callable[[], list[Array]]  # the solution that it would have led to


def pair_weights(view_weights: Array | None, criterion: str) -> Array | None:
    """What to multiply each ``R_ij`` by, so that a pair counts for the product of its weights."""
    if view_weights is None or len(view_weights) == 2 or not np.ptp(view_weights):
        return None
    second = np.sort(view_weights)[-2]
    sizes = (view_weights / second) ** (0.5 if criterion in ("ssqcor", "maxvar") else 1)
    sizes = np.maximum(sizes, _PASSIVE)  # a view of weight 0 still follows the others
    products = np.outer(sizes, sizes) / sizes.max()
    np.fill_diagonal(products, 1)
    return products


def is_eigenproblem(blocks: BlockMatrix, k: int, criterion: str) -> bool:
    return criterion == "maxvar" or (len(blocks.sizes) == 2 and k <= min(blocks.sizes))


def solve(blocks: BlockMatrix, k: int, criterion: str, stopping: Stopping) -> CriterionResult:
    """The first ``k`` components under a criterion, aligned across views and in its order."""
    if len(blocks.sizes) == 2 and k <= min(blocks.sizes):
        left, _, right = top_singular(blocks[0, 1], k)
        return CriterionResult([left, right])
    if criterion == "maxvar":
        return CriterionResult(blocks.split(top_eigen(blocks.matrix, k)[1]))
    # The optimum that an ascent reaches can depend on which view moves first.
    order = blocks.strongest_first()
    solution = _ASCENTS[criterion](blocks.of(order), k, stopping)
    return solution._replace(
        directions=[solution.directions[order.index(i)] for i in sorted(order)]
    )


def local_optima(
    blocks: BlockMatrix, directions: list[Array], criterion: str
) -> Iterator[LocalOptimum]:
    """The highest local optima that ``solve`` passed over."""
    k, stopping = directions[0].shape[1], Stopping()
    if is_eigenproblem(blocks, k, criterion):
        return
    if criterion == "nuclear":
        for other in Search(blocks, k, NUCLEAR, stopping).local_optima(np.concatenate(directions)):
            complete = partial(_align, blocks, other.bases, other.objective, stopping)
            yield LocalOptimum(slice(0, k), blocks.split(other.bases), complete)
        return
    code, remaining = ASCENT_CODES[criterion], [*map(np.eye, blocks.sizes)]

    def finish(
        stage: int, blocks: BlockMatrix, remaining: list[Array], start: Array
    ) -> list[Array]:
        later = _in_stages(blocks, k - stage, code, stopping, start).directions
        return [np.hstack([w[:, :stage], r @ x]) for w, r, x in zip(directions, remaining, later)]

    for stage in range(k):
        found = [basis.T @ w[:, [stage]] for basis, w in zip(remaining, directions)]
        for other in Search(blocks, 1, code, stopping).local_optima(np.concatenate(found)):
            bases = [basis @ x for basis, x in zip(remaining, blocks.split(other.bases))]
            complete = partial(finish, stage, blocks, remaining, other.bases)
            yield LocalOptimum(slice(stage, stage + 1), bases, complete)
        if stage + 1 < k:
            blocks, remaining = _deflate(blocks, remaining, found)


def _nuclear(blocks: BlockMatrix, k: int, stopping: Stopping) -> CriterionResult:
    """Maximize the sum of the nuclear norms of ``W_i' R_ij W_j``."""
    optimum = Search(blocks, k, NUCLEAR, stopping).best()
    bases = _align(blocks, optimum.bases, optimum.objective, stopping)
    return CriterionResult(bases, optimum.n_iter, optimum.converged)


def _sumcor(blocks: BlockMatrix, k: int, stopping: Stopping) -> CriterionResult:
    """Maximize the sum of the correlations, one component after another."""
    return _in_stages(blocks, k, SUMCOR, stopping)


def _ssqcor(blocks: BlockMatrix, k: int, stopping: Stopping) -> CriterionResult:
    """Maximize the sum of the squared correlations, one component after another."""
    return _in_stages(blocks, k, SSQCOR, stopping)


def _in_stages(
    blocks: BlockMatrix, k: int, criterion: int, stopping: Stopping, start: Array | None = None
) -> CriterionResult:
    """Kettenring's higher stages: each component is orthogonal to its view's earlier ones."""
    remaining = [np.eye(size) for size in blocks.sizes]
    columns, n_iter, converged = [], 1, True
    for stage in range(k):
        search = Search(blocks, 1, criterion, stopping)
        optimum = search.best() if stage or start is None else search.ascend(start)
        n_iter, converged = max(n_iter, optimum.n_iter), converged and optimum.converged
        found = blocks.split(optimum.bases)
        if criterion == SSQCOR:  # it leaves each view's sign open
            found = _align(blocks, optimum.bases, _agreement(blocks, optimum.bases), stopping)
        columns.append([basis @ direction for basis, direction in zip(remaining, found)])
        if stage + 1 < k:
            blocks, remaining = _deflate(blocks, remaining, found)
    return CriterionResult([np.hstack(view) for view in zip(*columns)], n_iter, converged)


def _agreement(blocks: BlockMatrix, bases: Array) -> float:
    """The sum of one component's correlations, were every pair's sign right."""
    return float(np.abs(cross_blocks(blocks.matrix, blocks.edges, bases)).sum())


def _deflate(
    blocks: BlockMatrix, bases: list[Array], found: list[Array]
) -> tuple[BlockMatrix, list[Array]]:
    """Reflect each found direction onto its view's first axis, then drop that axis."""
    normals = [direction.copy() for direction in found]
    for normal in normals:
        normal[0] += np.copysign(1.0, normal[0])
        normal *= np.sqrt(2) / np.linalg.norm(normal)
    mirrors = np.eye(len(normals)).repeat(blocks.sizes, axis=0) * np.concatenate(normals)
    matrix = blocks.matrix - mirrors @ (mirrors.T @ blocks.matrix)
    matrix -= (matrix @ mirrors) @ mirrors.T
    keep = np.ones(len(matrix), bool)
    keep[blocks.edges[:-1]] = False
    return (
        BlockMatrix(
            matrix.compress(keep, 0).compress(keep, 1), [size - 1 for size in blocks.sizes]
        ),
        [(basis - basis @ normal @ normal.T)[:, 1:] for basis, normal in zip(bases, normals)],
    )


def _align(blocks: BlockMatrix, bases: Array, ceiling: float, stopping: Stopping) -> list[Array]:
    """Rotate each basis to agree with the others, then all alike to order them by agreement.

    ``ceiling`` is a sum of correlations that no rotation can pass.
    """
    m, k, parts = len(blocks.sizes), bases.shape[1], blocks.split(bases)
    small = blocks.within(parts)
    search = Search(small, k, SUMCOR, stopping)
    optimum = search.ascend(np.concatenate([np.eye(k)] * m))
    if (
        optimum.objective < 0.99 * ceiling
    ):  # no rotation suits every pair, so local_optima may exist
        optimum = max(optimum, search.best(), key=lambda optimum: optimum.objective)
    common = np.linalg.eigh(optimum.bases.T @ small.matrix @ optimum.bases)[1][:, ::-1]
    return [part @ turn for part, turn in zip(parts, small.split(optimum.bases @ common))]


_ASCENTS: dict[str, Callable[[BlockMatrix, int, Stopping], CriterionResult]] = {
    "nuclear": _nuclear,
    "sumcor": _sumcor,
    "ssqcor": _ssqcor,
}
CRITERIA = (*_ASCENTS, "maxvar")


def pairwise_bases(blocks: BlockMatrix, ranks: Array) -> Pairwise:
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


def order_within(blocks: BlockMatrix, subspaces: list[Array], counts: list[int]) -> list[Array]:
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
