"""How each criterion's solution moves when the covariance does, to first order.

Many perturbations ``D`` of the whitened covariance are handled at once, along the middle axis
of every array. They enter only as ``change[j] = D[:, view j] @ W_j``. See docs/inference.md.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, permutations

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.linalg import LinearOperator, cg

from subcca._base.kernels import Array
from subcca._base.linalg import top_eigen
from subcca._spectral.criteria import ASCENT_CODES, is_eigenproblem
from subcca._spectral.search import Search, Stopping
from subcca._spectral.whitening import BlockMatrix

Pairs = dict[tuple[int, int], Array]

# Stands in for a gap of 0, so that a tie gives a huge response and no error.
TIE = 1e-13
_DIRECT_UNKNOWNS = 1500


def jvp(
    blocks: BlockMatrix, directions: list[Array], criterion: str, change: list[Array], columns: bool
) -> list[Array]:
    """The moves of ``solve``'s directions: of each column if ``columns``, or else of their span."""
    k = directions[0].shape[1]
    if is_eigenproblem(blocks, k, criterion):
        return blocks.split(_eigenvectors(blocks, directions, change))
    if criterion == "nuclear":
        ascent = _Ascent(blocks, directions, criterion)
        moves = ascent.moves(change)
        return ascent.realigned(moves, change) if columns else moves
    moves = [np.empty((size, change[0].shape[1], k)) for size in blocks.sizes]
    for a in range(k):
        stage = _Ascent(blocks, [w[:, : a + 1] for w in directions], criterion, settled=a)
        found = stage.moves([c[..., : a + 1] for c in change], [d[..., :a] for d in moves])
        for move, column in zip(moves, found):
            move[..., a : a + 1] = column
    return moves


def objective_derivatives(
    blocks: BlockMatrix, directions: list[Array], criterion: str, change: list[Array]
) -> tuple[float, Array]:
    """An ascent's objective at an optimum, and its moves, to which the bases' own add nothing."""
    ascent = _Ascent(blocks, directions, criterion)
    moved = ascent.cross_moves(normalizing(blocks, directions, change), change)
    height = sum(np.vdot(ascent.Q[pair], ascent.crosses[pair]) for pair in moved)
    moves = sum(np.einsum("ab,agb->g", ascent.Q[pair], d) for pair, d in moved.items())
    return float(height), np.asarray(moves * (2 if criterion == "ssqcor" else 1))


def normalizing(
    blocks: BlockMatrix, directions: Sequence[Array], change: list[Array]
) -> list[Array]:
    """The moves that keep each view's orthonormal scores so."""
    return [inside(w, c[span]) / -2 for w, c, span in zip(directions, change, blocks.spans)]


def times(matrix: Array, stack: Array) -> Array:
    """``matrix @ stack[:, g]`` for every g."""
    height, count, width = stack.shape
    return (matrix @ stack.reshape(height, count * width)).reshape(len(matrix), count, width)


def by(stack: Array, matrix: Array) -> Array:
    """``stack[:, g] @ matrix`` for every g."""
    height, count, width = stack.shape
    return (stack.reshape(height * count, width) @ matrix).reshape(height, count, matrix.shape[1])


def inside(basis: Array, stack: Array) -> Array:
    """The part of a stack in the span of an orthonormal basis."""
    return times(basis, times(basis.T, stack))


def as_rows(stack: Array) -> Array:
    """One flat row for each perturbation."""
    height, count, width = stack.shape
    return stack.swapaxes(0, 1).reshape(count, height * width)


def per_gap(pulls: Array, kept: Array, values: Array) -> Array:
    """``pulls[b, :, a] / (kept[a] - values[b])``: how far eigenvector a turns towards b."""
    gaps = kept - values[:, None]
    return pulls / np.where(np.abs(gaps) < TIE, TIE, gaps)[:, None]


def _eigenvectors(blocks: BlockMatrix, directions: list[Array], change: list[Array]) -> Array:
    """For ``C w = value * diag(C_ii) w``, which is MAXVAR and, with two views, plain CCA."""
    top = np.concatenate(directions)
    k, lengths = top.shape[1], np.linalg.norm(top, axis=0)
    vectors = np.hstack([top / lengths, np.linalg.eigh(blocks.matrix)[1][:, -k - 1 :: -1]])
    values = np.einsum("ia,ia->a", vectors, blocks.matrix @ vectors)
    own = np.concatenate([c[span] for c, span in zip(change, blocks.spans)])
    turns = per_gap(times(vectors.T, sum(change) - own * values[:k]), values[:k], values)
    turns[range(k), :, range(k)] = np.einsum("ia,iga->ag", vectors[:, :k], own) / -2
    return times(vectors, turns)


class _Ascent:
    """The optimum's condition, ``sum_j C_ij W_j Q_ij' = C_ii W_i M_i``, differentiated.

    The first ``settled`` columns are earlier stages, to which the others stay orthogonal.
    """

    def __init__(self, blocks: BlockMatrix, bases: list[Array], criterion: str, settled: int = 0):
        self.blocks, self.bases, self.criterion, self.settled = blocks, bases, criterion, settled
        self.free = [basis[:, settled:] for basis in bases]
        self.pairs = list(combinations(range(len(bases)), 2))
        self.images = {
            (i, j): blocks[i, j] @ self.free[j] for i, j in permutations(range(len(bases)), 2)
        }
        self.crosses = {(i, j): self.free[i].T @ image for (i, j), image in self.images.items()}
        self.svds = {pair: np.linalg.svd(cross) for pair, cross in self.crosses.items()}
        self.Q = {pair: self._aligner(pair) for pair in self.crosses}
        self.multipliers = [np.zeros((b.shape[1], b.shape[1] - settled)) for b in bases]
        for (i, j), image in self.images.items():
            self.multipliers[i] += bases[i].T @ image @ self.Q[j, i]

    def moves(self, change: list[Array], earlier: Sequence[Array] = ()) -> list[Array]:
        """The moves of the free columns, given those of the earlier ones."""
        s, spans = self.settled, self.blocks.spans
        own = [c[span] for c, span in zip(change, spans)]
        fresh = [c[..., s:] for c in change]
        known = normalizing(self.blocks, self.free, fresh)
        drag = [by(d, m) for d, m in zip(own, self.multipliers)]
        for i, before in enumerate(earlier):
            settled = self.bases[i][:, :s]
            overlap = times(settled.T, own[i][..., s:]) + times(self.free[i].T, before).T
            known[i] -= times(settled, overlap)
            drag[i] += by(before, self.multipliers[i][:s])
        pulls = self._pulls(known, fresh) - np.concatenate(drag)

        def curvature(stack: Array) -> Array:
            outside = self._outside(stack)
            return stack - outside - self._outside(self._pulls(self.blocks.split(outside)))

        found = _solve(curvature, self._outside(pulls))
        return [a + b for a, b in zip(known, self.blocks.split(found))]

    def cross_moves(self, moves: Sequence[Array], change: list[Array] | None = None) -> Pairs:
        """The moves of ``W_i' C_ij W_j``, for i < j."""
        found = {}
        for i, j in self.pairs:
            moved = times(self.images[j, i].T, moves[j]) + times(self.images[i, j].T, moves[i]).T
            if change:
                moved += times(self.free[i].T, change[j][self.blocks.spans[i]])
            found[i, j] = moved
        return found

    def realigned(self, moves: list[Array], change: list[Array]) -> list[Array]:
        """Add the turns that keep each ``sum_j C_ij`` symmetric, and their total diagonal."""
        m, k, moved = len(moves), self.free[0].shape[1], self.cross_moves(moves, change)

        def sums(turns: Array, given: Pairs | None = None) -> Array:
            turns = turns.reshape(m, k, -1, k)
            totals = np.zeros(turns.shape)
            for i, j in self.pairs:
                term = by(turns[i].T, self.crosses[i, j]) + times(self.crosses[i, j], turns[j])
                term += given[i, j] if given else 0
                totals[i] += term
                totals[j] += term.T
            return totals

        def skew(stacks: Array) -> Array:
            stacks = stacks.reshape(m, k, -1, k)
            return (stacks - stacks.swapaxes(1, 3)) / 2

        def curvature(stack: Array) -> Array:
            turns = skew(stack)
            # Only the views' turns against one another are at stake. The rest gets the identity.
            turns -= turns.mean(axis=0)
            return stack - (turns + skew(sums(turns))).reshape(stack.shape)

        still = np.zeros((m * k, *moves[0].shape[1:]))
        turns = skew(_solve(curvature, skew(sums(still, moved)).reshape(still.shape)))
        totals = np.diagonal(sum(self.crosses.values(), np.zeros((k, k))))
        common = per_gap(sums(turns, moved).sum(axis=0), totals, totals)
        common[range(k), :, range(k)] = 0
        return [d + times(w, turn + common) for d, w, turn in zip(moves, self.free, turns)]

    def _aligner(self, pair: tuple[int, int]) -> Array:
        left, _, right = self.svds[pair]
        return {"nuclear": left @ right, "sumcor": np.eye(len(left))}.get(
            self.criterion, self.crosses[pair]
        )

    def _aligner_moves(self, moves: Sequence[Array], change: list[Array] | None) -> Pairs:
        if self.criterion == "ssqcor":
            return self.cross_moves(moves, change)
        if self.free[0].shape[1] == 1:
            return {}
        found = self.cross_moves(moves, change)
        for pair, moved in found.items():
            left, sizes, right = self.svds[pair]
            inner = by(times(left.T, moved), right.T)
            found[pair] = by(times(left, per_gap(inner - inner.T, sizes, -sizes)), right)
        return found

    def _pulls(self, moves: Sequence[Array], change: list[Array] | None = None) -> Array:
        """The moves of ``sum_j C_ij W_j Q_ij' - W_i M_i``, with ``M_i`` held."""
        pulls = [by(d, -m[self.settled :]) for d, m in zip(moves, self.multipliers)]
        for i, j in self.images:
            image = times(self.blocks[i, j], moves[j])
            if change:
                image += change[j][self.blocks.spans[i]]
            pulls[i] += by(image, self.Q[j, i])
        for (i, j), turn in self._aligner_moves(moves, change).items():
            pulls[i] += times(self.images[i, j], turn.T)
            pulls[j] += times(self.images[j, i], turn)
        return np.concatenate(pulls)

    def _outside(self, stack: Array) -> Array:
        parts = self.blocks.split(stack)
        return stack - np.concatenate([inside(w, part) for w, part in zip(self.bases, parts)])


def _solve(operator: Callable[[Array], Array], right: Array) -> Array:
    """Invert a positive definite map of matrices: as a table, or by conjugate gradients."""
    height, count, width = right.shape
    size = height * width
    if size > _DIRECT_UNKNOWNS:
        flat = LinearOperator(
            (right.size, right.size), lambda x: operator(x.reshape(right.shape)), dtype=float
        )
        return cg(flat, right.ravel(), rtol=1e-4, maxiter=size)[0].reshape(right.shape)
    images = operator(np.eye(size).reshape(size, height, width).swapaxes(0, 1).copy())
    table = images.swapaxes(1, 2).reshape(size, size) + TIE * np.eye(size)
    found = np.linalg.solve(table, right.swapaxes(1, 2).reshape(size, count))
    return np.ascontiguousarray(found.reshape(height, width, count).swapaxes(1, 2))


def next_component(blocks: BlockMatrix, directions: list[Array], criterion: str) -> list[Array]:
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
        rest = BlockMatrix(matrix + kept @ kept.T, blocks.sizes)
        found = Search(rest, 1, ASCENT_CODES[criterion], Stopping(1e-3, 50)).ascend(found).bases
    return blocks.split(found - kept @ (kept.T @ found))


def correlation_derivatives(
    blocks: BlockMatrix, units: list[Array], change: list[Array]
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
