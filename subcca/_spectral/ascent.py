"""Block ascent over orthonormal bases ``W_i``, for every criterion that needs iteration.

With ``C_ij = W_i' R_ij W_j``, each criterion is ``sum over i < j of trace(Q_ij' C_ij)``, and
each step is ``W_i = polar(sum_j R_ij W_j Q_ij')``. Only ``Q_ij`` differs.
"""

import numpy as np

from subcca._base.kernels import Array, numpy_kernel
from subcca._base.thin import add_scaled, assign, dot, polar, transpose_times

NUCLEAR = 0  # Q = polar(C)
SUMCOR = 1  # Q = I
SSQCOR = 2  # Q = C

_MEMORY = 6


@numpy_kernel()
def _set_basis(R: Array, edges: Array, state: Array, view: int, basis: Array) -> None:
    """Set ``W_j``. ``state[j]`` stacks ``R_ij W_j`` over i, so it holds ``W_j`` itself too."""
    transpose_times(R[edges[view] : edges[view + 1]], basis, state[view], edges[view])


@numpy_kernel()
def _update_Q(edges: Array, state: Array, criterion: int, Q: Array) -> float:
    """Set every ``Q_ij`` to its maximizer, and return the objective."""
    objective, Q_ij = 0.0, np.eye(state.shape[2])
    C_ij = np.empty(Q_ij.shape)
    for i in range(len(state)):
        rows = slice(edges[i], edges[i + 1])
        for j in range(i):
            np.dot(state[i, rows].T, state[j, rows], C_ij)
            if criterion != SUMCOR:
                Q_ij = polar(C_ij) if criterion == NUCLEAR else C_ij
            objective += dot(Q_ij.reshape(-1), C_ij.reshape(-1))
            for a in range(len(Q_ij)):
                for b in range(len(Q_ij)):
                    Q[i, j, a, b] = Q[j, i, b, a] = Q_ij[a, b]
    return objective


@numpy_kernel()
def _sweep(R: Array, edges: Array, state: Array, Q: Array) -> None:
    for i in range(len(state)):
        rows = slice(edges[i], edges[i + 1])
        gradient, term = np.zeros(state[i, rows].shape), np.empty(state[i, rows].shape)
        # A little of the present basis keeps the directions in which the gradient is 0.
        add_scaled(gradient, 1e-5, state[i, rows])
        for j in range(len(state)):
            if j != i:
                add_scaled(gradient, 1.0, np.dot(state[j, rows], Q[j, i], term))
        _set_basis(R, edges, state, i, polar(gradient))


@numpy_kernel()
def _bases(edges: Array, state: Array) -> Array:
    stacked = np.zeros(state.shape[1:])
    for i in range(len(state)):
        add_scaled(stacked[edges[i] : edges[i + 1]], 1.0, state[i, edges[i] : edges[i + 1]])
    return stacked


@numpy_kernel()
def _anderson_weights(steps: Array, count: int) -> Array:
    """Return the weights, summing to 1, that make the mixture of past steps shortest."""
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


@numpy_kernel()
def ascend(
    R: Array, edges: Array, start: Array, criterion: int, Q_offset: Array, tol: float, max_iter: int
) -> tuple[Array, float, int, bool]:
    """Return the stacked bases, objective, number of sweeps and convergence of one ascent.

    ``Q_offset[i, j]`` is added to ``Q_ij`` in the first sweep, to leave a local optimum. Anderson
    extrapolation speeds the ascent, and is undone whenever it lowers the objective.
    """
    m, k = len(edges) - 1, start.shape[1]
    # One vector holds all that a sweep reads, so that mixing past vectors costs no product with R.
    point = np.zeros(m * k * (len(R) + m * k))
    state = point[: m * len(R) * k].reshape(m, len(R), k)
    Q = point[state.size :].reshape(m, m, k, k)
    for i in range(m):
        _set_basis(R, edges, state, i, polar(start[edges[i] : edges[i + 1]]))
    _update_Q(edges, state, criterion, Q)
    add_scaled(Q, 1.0, Q_offset)
    past, steps = np.empty((_MEMORY, len(point))), np.empty((_MEMORY, start.size))
    bases, best, kept, wait, slot = _bases(edges, state), -np.inf, 0, 2, 0
    for sweep in range(1, max_iter + 1):
        step = _bases(edges, state)
        _sweep(R, edges, state, Q)
        objective = _update_Q(edges, state, criterion, Q)
        if kept > 1 and not objective >= best - 1e-14 * abs(best):
            assign(point, past[slot])
            kept, wait = 0, 2
            continue
        bases, best = _bases(edges, state), objective
        add_scaled(step, -1.0, bases)
        if dot(step.reshape(-1), step.reshape(-1)) <= tol * tol * m * k:
            return bases, best, sweep, True
        if (wait := wait - 1) >= 0:
            continue
        slot = kept % _MEMORY
        assign(past[slot], point)
        assign(steps[slot], step.reshape(-1))
        kept += 1
        weights = _anderson_weights(steps, min(kept, _MEMORY))
        if kept > 1 and np.isfinite(dot(weights, weights)):
            np.dot(weights, past[: len(weights)], point)
    return bases, best, max_iter, False


@numpy_kernel()
def cross_blocks(R: Array, edges: Array, bases: Array) -> Array:
    """Return ``C_ij`` for each pair i < j, from the stacked bases."""
    m, k = len(edges) - 1, bases.shape[1]
    state, crosses = np.empty((m, len(R), k)), np.empty((m * (m - 1) // 2, k, k))
    for j in range(1, m):
        _set_basis(R, edges, state, j, bases[edges[j] : edges[j + 1]])
    pair = 0
    for i in range(m):
        rows = slice(edges[i], edges[i + 1])
        for j in range(i + 1, m):
            np.dot(bases[rows].T, state[j, rows], crosses[pair])
            pair += 1
    return crosses
