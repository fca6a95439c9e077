"""Block ascent over orthonormal bases ``W_i``, for every criterion that needs iteration.

With ``C_ij = W_i' R_ij W_j``, each criterion is ``sum over i < j of trace(Q_ij' C_ij)``, and
each step is ``W_i = polar(sum_j R_ij W_j Q_ij')``. Only ``Q_ij`` differs.
"""

import numpy as np

from subcca._runtime.kernels import Array, kernel

NUCLEAR = 0  # Q = polar(C)
SUMCOR = 1  # Q = I
SSQCOR = 2  # Q = C

_FEW_COLUMNS = 12
_MEMORY = 6


@kernel
def polar(matrix: Array) -> Array:
    """The nearest matrix with orthonormal columns: ``U V'`` of the SVD."""
    if matrix.shape[1] <= _FEW_COLUMNS:
        result, full_rank = _jacobi_polar(matrix)
        if full_rank:
            return result
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


@kernel
def _jacobi_polar(matrix: Array) -> tuple[Array, bool]:
    """One-sided Jacobi rotations, several times quicker than LAPACK for a few columns."""
    height, width = matrix.shape
    # Each row holds a column of the matrix, then the same column of V.
    work = np.zeros((width, height + width))
    for a in range(width):
        work[a, height + a] = 1.0
        for i in range(height):
            work[a, i] = matrix[i, a]
    for _ in range(30):
        worst = 0.0
        for a in range(width):
            for b in range(a):
                worst = max(worst, _make_orthogonal(work[a], work[b], height))
        if worst < 1e-15:  # squared cosines, and the sweep that saw them squared them again
            break
    result = np.zeros((height, width))
    least, most = np.inf, 0.0
    for a in range(width):
        norm = np.sqrt(_dot(work[a, :height], work[a, :height]))
        least, most = min(least, norm), max(most, norm)
        for i in range(height):
            unit = work[a, i] / norm
            for b in range(width):
                result[i, b] += unit * work[a, height + b]
    return result, least > 1e-12 * most


@kernel
def _make_orthogonal(x: Array, y: Array, height: int) -> float:
    """Rotate two vectors until their heads are orthogonal; return the squared cosine they had."""
    xx = yy = xy = 0.0
    for i in range(height):
        xx += x[i] * x[i]
        yy += y[i] * y[i]
        xy += x[i] * y[i]
    if xy * xy <= 1e-31 * xx * yy:
        return 0.0
    half = (yy - xx) / 2
    tangent = xy / (half + np.copysign(np.sqrt(half * half + xy * xy), half))
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    sine = cosine * tangent
    for i in range(len(x)):
        x[i], y[i] = cosine * x[i] - sine * y[i], sine * x[i] + cosine * y[i]
    return xy * xy / (xx * yy)


@kernel
def _dot(x: Array, y: Array) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@kernel
def _add_scaled(target: Array, scale: float, source: Array) -> None:
    flat_target, flat_source = target.reshape(-1), source.reshape(-1)
    for i in range(len(flat_target)):
        flat_target[i] += scale * flat_source[i]


@kernel
def _place(R: Array, edges: Array, state: Array, view: int, basis: Array) -> None:
    """Set ``W_j``. ``state[j]`` stacks ``R_ij W_j`` over i, so it holds ``W_j`` itself too."""
    rows = R[edges[view] : edges[view + 1]]
    height, k = basis.shape
    if k > _FEW_COLUMNS:
        np.dot(rows.T, basis, state[view])
        return
    # BLAS would spend longer packing R than multiplying it. Four rows at a time save stores.
    image = np.zeros((k, len(R)))
    for i in range(0, height, 4):
        at = (i, min(i + 1, height - 1), min(i + 2, height - 1), min(i + 3, height - 1))
        r0, r1, r2, r3 = rows[at[0]], rows[at[1]], rows[at[2]], rows[at[3]]
        for a in range(k):
            w0, w1 = basis[at[0], a], basis[at[1], a] * (i + 1 < height)
            w2, w3 = basis[at[2], a] * (i + 2 < height), basis[at[3], a] * (i + 3 < height)
            total = image[a]
            for j in range(len(total)):
                total[j] += w0 * r0[j] + w1 * r1[j] + w2 * r2[j] + w3 * r3[j]
    for j in range(len(R)):
        for a in range(k):
            state[view, j, a] = image[a, j]


@kernel
def _align(edges: Array, state: Array, criterion: int, aligners: Array) -> float:
    """Set every ``Q_ij`` to its best, and return the objective."""
    objective = 0.0
    for i in range(len(state)):
        own = slice(edges[i], edges[i + 1])
        for j in range(i):
            cross = state[i, own].T @ state[j, own]
            if criterion == SUMCOR:
                best = np.eye(len(cross))
            else:
                best = polar(cross) if criterion == NUCLEAR else cross
            objective += _dot(best.reshape(-1), cross.reshape(-1))
            for a in range(len(best)):
                for b in range(len(best)):
                    aligners[i, j, a, b] = aligners[j, i, b, a] = best[a, b]
    return objective


@kernel
def _sweep(R: Array, edges: Array, state: Array, aligners: Array) -> None:
    for i in range(len(state)):
        own = slice(edges[i], edges[i + 1])
        pull = np.zeros(state[i, own].shape)
        # A trace of the present basis keeps the directions that nothing pulls on.
        _add_scaled(pull, 1e-5, state[i, own])
        for j in range(len(state)):
            if j != i:
                _add_scaled(pull, 1.0, state[j, own] @ aligners[j, i])
        _place(R, edges, state, i, polar(pull))


@kernel
def _bases(edges: Array, state: Array) -> Array:
    stacked = np.zeros(state.shape[1:])
    for i in range(len(state)):
        _add_scaled(stacked[edges[i] : edges[i + 1]], 1.0, state[i, edges[i] : edges[i + 1]])
    return stacked


@kernel
def _mixture(steps: Array, count: int) -> Array:
    """Anderson's weights: they sum to 1, and make the mixture of past steps shortest."""
    system = np.ones((count, count + 1))
    for a in range(count):
        for b in range(a + 1):
            system[a, b] = system[b, a] = _dot(steps[a], steps[b])
        system[a, a] *= 1 + 1e-10
    for a in range(count):
        for b in range(count):
            if b != a:
                _add_scaled(system[b], -system[b, a] / system[a, a], system[a])
    weights, total = np.empty(count), 0.0
    for a in range(count):
        weights[a] = system[a, count] / system[a, a]
        total += weights[a]
    for a in range(count):
        weights[a] /= total
    return weights


@kernel
def ascend(
    R: Array, edges: Array, start: Array, criterion: int, turn: Array, tol: float, max_iter: int
) -> tuple[Array, float, int, bool]:
    """Climb from ``start``; return the stacked bases, objective, sweeps and whether it converged.

    ``turn[i, j]`` is added to ``Q_ij`` in the first sweep, to leave a local optimum. Anderson
    extrapolation speeds the climb, and is undone whenever it loses height.
    """
    m, k = len(edges) - 1, start.shape[1]
    state, aligners = np.empty((m, len(R), k)), np.zeros((m, m, k, k))
    for i in range(m):
        _place(R, edges, state, i, polar(start[edges[i] : edges[i + 1]]))
    _align(edges, state, criterion, aligners)
    _add_scaled(aligners, 1.0, turn)
    past, steps = np.zeros((_MEMORY, m, len(R), k)), np.zeros((_MEMORY, start.size))
    best, height, kept, wait = state.copy(), -np.inf, 0, 2
    for sweep in range(1, max_iter + 1):
        step = _bases(edges, state).reshape(-1)
        _sweep(R, edges, state, aligners)
        objective = _align(edges, state, criterion, aligners)
        if kept > 1 and not objective >= height - 1e-14 * abs(height):
            state, kept, wait = best.copy(), 0, 2
            _align(edges, state, criterion, aligners)
            continue
        best, height = state.copy(), objective
        _add_scaled(step, -1.0, _bases(edges, state).reshape(-1))
        if _dot(step, step) <= tol * tol * m * k:
            return _bases(edges, best), height, sweep, True
        if (wait := wait - 1) >= 0:
            continue
        slot = kept % _MEMORY
        past[slot], steps[slot] = 0.0, 0.0
        _add_scaled(past[slot], 1.0, state)
        _add_scaled(steps[slot], 1.0, step)
        kept += 1
        if kept > 1:
            weights = _mixture(steps, min(kept, _MEMORY))
            if np.isfinite(_dot(weights, weights)):
                state[:] = 0.0
                for a in range(len(weights)):
                    _add_scaled(state, weights[a], past[a])
                _align(edges, state, criterion, aligners)
    return _bases(edges, best), height, max_iter, False


@kernel
def cross_blocks(R: Array, edges: Array, bases: Array) -> Array:
    """``C_ij`` for each pair i < j, from the stacked bases."""
    m, k = len(edges) - 1, bases.shape[1]
    state, crosses = np.empty((m, len(R), k)), np.empty((m * (m - 1) // 2, k, k))
    for j in range(1, m):
        _place(R, edges, state, j, bases[edges[j] : edges[j + 1]])
    pair = 0
    for i in range(m):
        own = slice(edges[i], edges[i + 1])
        for j in range(i + 1, m):
            np.dot(bases[own].T, state[j, own], crosses[pair])
            pair += 1
    return crosses
