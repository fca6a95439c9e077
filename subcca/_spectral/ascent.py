"""Block ascent over orthonormal bases ``W_i``, for every criterion that needs iteration.

With ``C_ij = W_i' R_ij W_j``, each criterion is ``sum over i < j of trace(Q_ij' C_ij)``, and
each step is ``W_i = polar(sum_j R_ij W_j Q_ij')``. Only ``Q_ij`` differs.
"""

import numpy as np

from subcca._base.kernels import Array, kernel
from subcca._base.thin import add_scaled, assign, dot, polar, transpose_times

NUCLEAR = 0  # Q = polar(C)
SUMCOR = 1  # Q = I
SSQCOR = 2  # Q = C

_MEMORY = 6


@kernel
def _place(R: Array, edges: Array, state: Array, view: int, basis: Array) -> None:
    """Set ``W_j``. ``state[j]`` stacks ``R_ij W_j`` over i, so it holds ``W_j`` itself too."""
    transpose_times(R[edges[view] : edges[view + 1]], basis, state[view], edges[view])


@kernel
def _align(edges: Array, state: Array, criterion: int, Q: Array) -> float:
    """Set every ``Q_ij`` to its best, and return the objective."""
    objective, best = 0.0, np.eye(state.shape[2])
    cross = np.empty(best.shape)
    for i in range(len(state)):
        own = slice(edges[i], edges[i + 1])
        for j in range(i):
            np.dot(state[i, own].T, state[j, own], cross)
            if criterion != SUMCOR:
                best = polar(cross) if criterion == NUCLEAR else cross
            objective += dot(best.reshape(-1), cross.reshape(-1))
            for a in range(len(best)):
                for b in range(len(best)):
                    Q[i, j, a, b] = Q[j, i, b, a] = best[a, b]
    return objective


@kernel
def _sweep(R: Array, edges: Array, state: Array, Q: Array) -> None:
    for i in range(len(state)):
        own = slice(edges[i], edges[i + 1])
        pull, term = np.zeros(state[i, own].shape), np.empty(state[i, own].shape)
        # A trace of the present basis keeps the directions that nothing pulls on.
        add_scaled(pull, 1e-5, state[i, own])
        for j in range(len(state)):
            if j != i:
                add_scaled(pull, 1.0, np.dot(state[j, own], Q[j, i], term))
        _place(R, edges, state, i, polar(pull))


@kernel
def _bases(edges: Array, state: Array) -> Array:
    stacked = np.zeros(state.shape[1:])
    for i in range(len(state)):
        add_scaled(stacked[edges[i] : edges[i + 1]], 1.0, state[i, edges[i] : edges[i + 1]])
    return stacked


@kernel
def _mixture(steps: Array, count: int) -> Array:
    """Anderson's weights: they sum to 1, and make the mixture of past steps shortest."""
    system = np.ones((count, count + 1))
    for a in range(count):
        for b in range(a + 1):
            system[a, b] = system[b, a] = dot(steps[a], steps[b])
        system[a, a] *= 1 + 1e-10
    for a in range(count):
        for b in range(count):
            if b != a:
                add_scaled(system[b], -system[b, a] / system[a, a], system[a])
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
    extrapolation speeds the ascend, and is undone whenever it loses height.
    """
    m, k = len(edges) - 1, start.shape[1]
    # One vector holds all that a sweep reads, so that mixing past vectors costs no product with R.
    point = np.zeros(m * k * (len(R) + m * k))
    state = point[: m * len(R) * k].reshape(m, len(R), k)
    Q = point[state.size :].reshape(m, m, k, k)
    for i in range(m):
        _place(R, edges, state, i, polar(start[edges[i] : edges[i + 1]]))
    _align(edges, state, criterion, Q)
    add_scaled(Q, 1.0, turn)
    past, steps = np.empty((_MEMORY, len(point))), np.empty((_MEMORY, start.size))
    bases, height, kept, wait, slot = _bases(edges, state), -np.inf, 0, 2, 0
    for sweep in range(1, max_iter + 1):
        step = _bases(edges, state)
        _sweep(R, edges, state, Q)
        objective = _align(edges, state, criterion, Q)
        if kept > 1 and not objective >= height - 1e-14 * abs(height):
            assign(point, past[slot])
            kept, wait = 0, 2
            continue
        bases, height = _bases(edges, state), objective
        add_scaled(step, -1.0, bases)
        if dot(step.reshape(-1), step.reshape(-1)) <= tol * tol * m * k:
            return bases, height, sweep, True
        if (wait := wait - 1) >= 0:
            continue
        slot = kept % _MEMORY
        assign(past[slot], point)
        assign(steps[slot], step.reshape(-1))
        kept += 1
        weights = _mixture(steps, min(kept, _MEMORY))
        if kept > 1 and np.isfinite(dot(weights, weights)):
            np.dot(weights, past[: len(weights)], point)
    return bases, height, max_iter, False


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
