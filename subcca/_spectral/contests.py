"""The kept components against the best one that was left out.

On skewed rows the order of two components can be wrong although neither direction is in doubt.
"""

from itertools import combinations

import numpy as np
from scipy.linalg import block_diag

from subcca._runtime.kernels import Array
from subcca._spectral.criteria import ASCENT_CODES
from subcca._spectral.eigen import top_eigen
from subcca._spectral.search import Search, Stopping
from subcca._spectral.whitening import Blocks


def runner_up(blocks: Blocks, directions: list[Array], criterion: str) -> list[Array]:
    """The next component, as one column for each view; 0 in a view that has no room for it."""
    k = directions[0].shape[1]
    if criterion == "maxvar" and len(directions) > 2:
        return blocks.split(
            top_eigen(blocks.matrix, min(k + 1, len(blocks.matrix)), 1e-6)[1][:, -1:]
        )
    kept = block_diag(*(np.linalg.qr(columns)[0] for columns in directions))
    matrix = blocks.matrix - kept @ (kept.T @ blocks.matrix)
    matrix -= (matrix @ kept) @ kept.T
    found = top_eigen(matrix, 1, 1e-4)[1]
    if len(directions) > 2:
        rest = Blocks(matrix + kept @ kept.T, blocks.sizes)
        found = Search(rest, 1, ASCENT_CODES[criterion], Stopping(1e-3, 50)).climb(found).bases
    return blocks.split(found - kept @ (kept.T @ found))


def correlation_moves(
    blocks: Blocks, units: list[Array], change: list[Array]
) -> tuple[Array, Array]:
    """Each column's correlation between views, (k, m, m), and its moves, (G, k, m, m).

    The columns are held: they have length 1 or 0, and only the covariance moves.
    """
    m, (_, count, k) = len(units), change[0].shape
    values, moves = np.zeros((k, m, m)), np.zeros((count, k, m, m))
    variances = [np.einsum("ia,iga->ga", u, c[s]) for u, c, s in zip(units, change, blocks.spans)]
    for i, j in combinations(range(m), 2):
        value = np.einsum("ia,ia->a", units[i], blocks[i, j] @ units[j])
        moved = np.einsum("ia,iga->ga", units[i], change[j][blocks.spans[i]])
        values[:, i, j] = values[:, j, i] = value
        moves[..., i, j] = moves[..., j, i] = moved - value * (variances[i] + variances[j]) / 2
    return values, moves


def strengths(correlations: Array, moves: Array, criterion: str) -> tuple[Array, Array]:
    """What each column earns under a criterion, (k,), and the moves of that, (k, G)."""
    slopes = np.sign(correlations) if criterion == "nuclear" else np.ones(correlations.shape)
    if criterion == "ssqcor":
        slopes, moves = correlations, 2 * moves
    if criterion == "maxvar":
        top = np.linalg.eigh(correlations)[1][..., -1:]
        slopes = top * top.mT
    return np.einsum("aij,aij->a", slopes, correlations), np.einsum("aij,gaij->ag", slopes, moves)
