"""First-order derivatives of each criterion's solution (docs/inference.md, "Derivatives").

Many perturbations ``D`` of the whitened covariance are handled at once, along the middle axis of
each array, which is called a stack. They enter only as ``DW[j] = D[:, view j] @ W_j``, and ``dW``
is the change of the directions that results.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, permutations

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.linalg import LinearOperator, cg

from subcca._base.kernels import Array
from subcca._base.linalg import top_eigen, top_singular
from subcca._spectral.criteria import ASCENT_CODES, is_eigenproblem
from subcca._spectral.search import Search, Stopping
from subcca._spectral.whitening import BlockMatrix

Pairs = dict[tuple[int, int], Array]

# Stands in for a gap of 0, so that a tie gives a huge derivative and no error.
TIE = 1e-13
_DIRECT_UNKNOWNS = 1500


def jvp(
    blocks: BlockMatrix,
    directions: list[Array],
    criterion: str,
    DW: list[Array],
    per_component: bool,
) -> list[Array]:
    """Return ``dW`` for ``solve``'s directions: for each component, or else only for their span."""
    k = directions[0].shape[1]
    if is_eigenproblem(blocks, k, criterion):
        return blocks.split(_eigenvectors(blocks, directions, DW))
    if criterion == "nuclear":
        condition = _Stationarity(blocks, directions, criterion)
        dW = condition.d_bases(DW)
        return condition.realigned(dW, DW) if per_component else dW
    dW = [np.empty((size, DW[0].shape[1], k)) for size in blocks.sizes]
    for a in range(k):
        step = _Stationarity(blocks, [w[:, : a + 1] for w in directions], criterion, fixed=a)
        d_step = step.d_bases([c[..., : a + 1] for c in DW], [d[..., :a] for d in dW])
        for d, column in zip(dW, d_step):
            d[..., a : a + 1] = column
    return dW


def objective_derivatives(
    blocks: BlockMatrix, directions: list[Array], criterion: str, DW: list[Array]
) -> tuple[float, Array]:
    """Return the objective at an optimum, and its derivatives by the envelope theorem."""
    condition = _Stationarity(blocks, directions, criterion)
    d_crosses = condition.d_crosses(_renormalization(blocks, directions, DW), DW)
    objective = sum(np.vdot(condition.Q[pair], condition.crosses[pair]) for pair in d_crosses)
    d_objective = sum(np.einsum("ab,agb->g", condition.Q[pair], d) for pair, d in d_crosses.items())
    return float(objective), np.asarray(d_objective * (2 if criterion == "ssqcor" else 1))


def _renormalization(
    blocks: BlockMatrix, directions: Sequence[Array], DW: list[Array]
) -> list[Array]:
    """Return ``-W_i W_i' D_ii W_i / 2``, the ``dW`` that keeps the scores orthonormal."""
    return [project(w, c[span]) / -2 for w, c, span in zip(directions, DW, blocks.spans)]


def lmul(matrix: Array, stack: Array) -> Array:
    """``matrix @ stack[:, g]`` for every g."""
    rows, count, width = stack.shape
    return (matrix @ stack.reshape(rows, count * width)).reshape(len(matrix), count, width)


def rmul(stack: Array, matrix: Array) -> Array:
    """``stack[:, g] @ matrix`` for every g."""
    rows, count, width = stack.shape
    return (stack.reshape(rows * count, width) @ matrix).reshape(rows, count, matrix.shape[1])


def project(basis: Array, stack: Array) -> Array:
    """Project a stack onto the span of an orthonormal basis."""
    return lmul(basis, lmul(basis.T, stack))


def as_rows(stack: Array) -> Array:
    """One flat row for each perturbation."""
    rows, count, width = stack.shape
    return stack.swapaxes(0, 1).reshape(count, rows * width)


def per_gap(stack: Array, kept: Array, values: Array) -> Array:
    """Return ``stack[b, :, a] / (kept[a] - values[b])``: eigenvector a's rotation towards b."""
    gaps = kept - values[:, None]
    return stack / np.where(np.abs(gaps) < TIE, TIE, gaps)[:, None]


def _eigenvectors(blocks: BlockMatrix, directions: list[Array], DW: list[Array]) -> Array:
    """Differentiate ``C w = λ diag(C_ii) w``, which is MAXVAR and, with two views, CCA."""
    top = np.concatenate(directions)
    k, lengths = top.shape[1], np.linalg.norm(top, axis=0)
    vectors = np.hstack([top / lengths, blocks.eigenvectors[:, -k - 1 :: -1]])
    values = np.einsum("ia,ia->a", vectors, blocks.matrix @ vectors)
    D_ii = np.concatenate([c[span] for c, span in zip(DW, blocks.spans)])
    rotations = per_gap(lmul(vectors.T, sum(DW) - D_ii * values[:k]), values[:k], values)
    rotations[range(k), :, range(k)] = np.einsum("ia,iga->ag", vectors[:, :k], D_ii) / -2
    return lmul(vectors, rotations)


class _Stationarity:
    """The stationarity condition ``sum_j C_ij W_j Q_ij' = C_ii W_i M_i``, differentiated.

    The first ``fixed`` columns are earlier deflation steps, to which the others stay orthogonal.
    """

    def __init__(self, blocks: BlockMatrix, bases: list[Array], criterion: str, fixed: int = 0):
        self.blocks, self.bases, self.criterion, self.fixed = blocks, bases, criterion, fixed
        self.free = [basis[:, fixed:] for basis in bases]
        self.pairs = list(combinations(range(len(bases)), 2))
        self.images = {
            (i, j): blocks[i, j] @ self.free[j] for i, j in permutations(range(len(bases)), 2)
        }
        self.crosses = {(i, j): self.free[i].T @ image for (i, j), image in self.images.items()}
        self.svds = {pair: np.linalg.svd(cross) for pair, cross in self.crosses.items()}
        self.Q = {pair: self._Q(pair) for pair in self.crosses}
        self.multipliers = [np.zeros((b.shape[1], b.shape[1] - fixed)) for b in bases]
        for (i, j), image in self.images.items():
            self.multipliers[i] += bases[i].T @ image @ self.Q[j, i]

    def d_bases(self, DW: list[Array], earlier: Sequence[Array] = ()) -> list[Array]:
        """Return ``dW`` for the free columns, given that of the earlier ones."""
        s, spans = self.fixed, self.blocks.spans
        D_ii = [c[span] for c, span in zip(DW, spans)]
        DW_free = [c[..., s:] for c in DW]
        constrained = _renormalization(self.blocks, self.free, DW_free)
        d_right = [rmul(d, m) for d, m in zip(D_ii, self.multipliers)]
        for i, d_earlier in enumerate(earlier):
            fixed = self.bases[i][:, :s]
            overlap = lmul(fixed.T, D_ii[i][..., s:]) + lmul(self.free[i].T, d_earlier).T
            constrained[i] -= lmul(fixed, overlap)
            d_right[i] += rmul(d_earlier, self.multipliers[i][:s])
        residual = self._d_gradient(constrained, DW_free) - np.concatenate(d_right)

        def hessian(stack: Array) -> Array:
            outside = self._outside(stack)
            return stack - outside - self._outside(self._d_gradient(self.blocks.split(outside)))

        outside_part = _solve(hessian, self._outside(residual))
        return [a + b for a, b in zip(constrained, self.blocks.split(outside_part))]

    def d_crosses(self, dW: Sequence[Array], DW: list[Array] | None = None) -> Pairs:
        """Return the derivatives of ``W_i' C_ij W_j``, for i < j."""
        d_crosses = {}
        for i, j in self.pairs:
            d = lmul(self.images[j, i].T, dW[j]) + lmul(self.images[i, j].T, dW[i]).T
            if DW:
                d += lmul(self.free[i].T, DW[j][self.blocks.spans[i]])
            d_crosses[i, j] = d
        return d_crosses

    def realigned(self, dW: list[Array], DW: list[Array]) -> list[Array]:
        """Add the rotations that keep each ``sum_j C_ij`` symmetric, and their total diagonal."""
        m, k, d_crosses = len(dW), self.free[0].shape[1], self.d_crosses(dW, DW)

        def sums(A: Array, given: Pairs | None = None) -> Array:
            A = A.reshape(m, k, -1, k)
            totals = np.zeros(A.shape)
            for i, j in self.pairs:
                term = rmul(A[i].T, self.crosses[i, j]) + lmul(self.crosses[i, j], A[j])
                term += given[i, j] if given else 0
                totals[i] += term
                totals[j] += term.T
            return totals

        def skew(stacks: Array) -> Array:
            stacks = stacks.reshape(m, k, -1, k)
            return (stacks - stacks.swapaxes(1, 3)) / 2

        def hessian(stack: Array) -> Array:
            A = skew(stack)
            # Only the views' relative rotations are unknown. On the rest, this is the identity.
            A -= A.mean(axis=0)
            return stack - (A + skew(sums(A))).reshape(stack.shape)

        zeros = np.zeros((m * k, *dW[0].shape[1:]))
        A = skew(_solve(hessian, skew(sums(zeros, d_crosses)).reshape(zeros.shape)))
        totals = np.diagonal(sum(self.crosses.values(), np.zeros((k, k))))
        common = per_gap(sums(A, d_crosses).sum(axis=0), totals, totals)
        common[range(k), :, range(k)] = 0
        return [d + lmul(w, a + common) for d, w, a in zip(dW, self.free, A)]

    def _Q(self, pair: tuple[int, int]) -> Array:
        left, _, right = self.svds[pair]
        Q = {"sumcor": np.eye(len(left)), "ssqcor": self.crosses[pair]}
        return Q.get(self.criterion, left @ right)

    def _dQ(self, dW: Sequence[Array], DW: list[Array] | None) -> Pairs:
        if self.criterion == "ssqcor":
            return self.d_crosses(dW, DW)
        if self.free[0].shape[1] == 1:
            return {}
        dQ = self.d_crosses(dW, DW)
        for pair, d_cross in dQ.items():
            left, values, right = self.svds[pair]
            inner = rmul(lmul(left.T, d_cross), right.T)
            dQ[pair] = rmul(lmul(left, per_gap(inner - inner.T, values, -values)), right)
        return dQ

    def _d_gradient(self, dW: Sequence[Array], DW: list[Array] | None = None) -> Array:
        """Return the derivatives of ``sum_j C_ij W_j Q_ij' - W_i M_i``, at fixed ``M_i``."""
        d_gradient = [rmul(d, -m[self.fixed :]) for d, m in zip(dW, self.multipliers)]
        for i, j in self.images:
            image = lmul(self.blocks[i, j], dW[j])
            if DW:
                image += DW[j][self.blocks.spans[i]]
            d_gradient[i] += rmul(image, self.Q[j, i])
        for (i, j), dQ in self._dQ(dW, DW).items():
            d_gradient[i] += lmul(self.images[i, j], dQ.T)
            d_gradient[j] += lmul(self.images[j, i], dQ)
        return np.concatenate(d_gradient)

    def _outside(self, stack: Array) -> Array:
        parts = self.blocks.split(stack)
        return stack - np.concatenate([project(w, part) for w, part in zip(self.bases, parts)])


def _solve(operator: Callable[[Array], Array], right: Array) -> Array:
    """Solve a positive definite system of matrices: directly, or by conjugate gradients."""
    rows, count, width = right.shape
    size = rows * width
    if size > _DIRECT_UNKNOWNS:
        shape = (right.size, right.size)
        flat = LinearOperator(shape, lambda x: operator(x.reshape(right.shape)), dtype=float)
        return cg(flat, right.ravel(), rtol=1e-4, maxiter=size)[0].reshape(right.shape)
    images = operator(np.eye(size).reshape(size, rows, width).swapaxes(0, 1).copy())
    matrix = images.swapaxes(1, 2).reshape(size, size) + TIE * np.eye(size)
    solution = np.linalg.solve(matrix, right.swapaxes(1, 2).reshape(size, count))
    return np.ascontiguousarray(solution.reshape(rows, width, count).swapaxes(1, 2))


def next_component(blocks: BlockMatrix, directions: list[Array], criterion: str) -> list[Array]:
    """Return the best component left out, a column for each view; 0 where a view has no room."""
    k = directions[0].shape[1]
    if len(directions) == 2 and k < min(blocks.sizes):
        return [vectors[:, -1:] for vectors in top_singular(blocks[0, 1], k + 1)[::2]]
    if criterion == "maxvar" and len(directions) > 2:
        return blocks.split(blocks.eigenvectors[:, [-min(k + 1, len(blocks.matrix))]])
    kept = block_diag(*(np.linalg.qr(W)[0] for W in directions))
    matrix = blocks.matrix - kept @ (kept.T @ blocks.matrix)
    matrix -= (matrix @ kept) @ kept.T
    w = top_eigen(matrix, 1, 1e-4)[1]
    if len(directions) > 2:
        rest = BlockMatrix(matrix + kept @ kept.T, blocks.sizes)
        w = Search(rest, 1, ASCENT_CODES[criterion], Stopping(1e-3, 50)).ascend(w).bases
    return blocks.split(w - kept @ (kept.T @ w))


def correlation_derivatives(
    blocks: BlockMatrix, W: list[Array], DW: list[Array]
) -> tuple[Array, Array]:
    """Return each component's correlations, (k, m, m), and their derivatives, (G, k, m, m).

    The columns of ``W`` are fixed, with length 1 or 0. Only the covariance changes.
    """
    m, (_, count, k) = len(W), DW[0].shape
    values, d_values = np.zeros((k, m, m)), np.zeros((count, k, m, m))
    variances = [np.einsum("ia,iga->ga", u, c[s]) for u, c, s in zip(W, DW, blocks.spans)]
    for i, j in combinations(range(m), 2):
        value = np.einsum("ia,ia->a", W[i], blocks[i, j] @ W[j])
        d_cov = np.einsum("ia,iga->ga", W[i], DW[j][blocks.spans[i]])
        values[:, i, j] = values[:, j, i] = value
        d_value = d_cov - value * (variances[i] + variances[j]) / 2
        d_values[..., i, j] = d_values[..., j, i] = d_value
    return values, d_values


def criterion_values(
    correlations: Array, derivatives: Array, criterion: str
) -> tuple[Array, Array]:
    """Return each component's value of the criterion, (k,), and its derivatives, (k, G)."""
    slopes = (
        np.sign(correlations)
        if criterion in ("nuclear", "sabscor")
        else np.ones(correlations.shape)
    )
    if criterion == "ssqcor":
        slopes, derivatives = correlations, 2 * derivatives
    if criterion == "maxvar":
        top = np.linalg.eigh(correlations)[1][..., -1:]
        slopes = top * top.mT
    values = np.einsum("aij,aij->a", slopes, correlations)
    return values, np.einsum("aij,gaij->ag", slopes, derivatives)
