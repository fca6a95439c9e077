"""Stepwise regression on a pool of columns, by the sweep operator (Goodnight 1979)."""

import numpy as np

from subcca._base.kernels import Array, kernel

POOL, MOST_COLUMNS = 64, 40
_NEW_COLUMNS, _COLLINEAR = 24, 1e-4


@kernel
def regress_each(
    columns: Array,
    targets: Array,
    gradients: Array,
    cost: float,
    most: int,
    supports: Array,
    weights: Array,
    scores: Array,
) -> None:
    """Regress each target on its support and the columns of largest gradient, in place.

    Columns and targets are lines of length 1, and so are the scores. A support ends in -1. A
    column must lower the log of the residual sum of squares by ``cost``.
    """
    for s in range(len(targets)):
        pool = _pool(gradients[s], supports[s])
        size, lines = len(pool), np.empty((len(pool) + 1, columns.shape[1]), columns.dtype)
        for j in range(size):
            lines[j] = columns[pool[j]]
        lines[size] = targets[s]
        table = (lines @ lines.T).astype(np.float64)
        if table[size, size] < 0.5:  # there is no target yet
            continue
        kept, count, fitted = _select(table, cost, most), 0, np.zeros(columns.shape[1])
        supports[s] = -1
        for j in range(size):
            if kept[j]:
                supports[s, count], weights[s, count] = pool[j], table[j, size]
                count += 1
                for t in range(len(fitted)):
                    fitted[t] += table[j, size] * lines[j, t]
        gain = 1 / (np.sqrt(np.sum(fitted * fitted)) + 1e-30)
        for t in range(len(fitted)):
            scores[s, t] = fitted[t] * gain
        for j in range(count):
            weights[s, j] *= gain


@kernel
def _pool(gradient: Array, support: Array) -> Array:
    pool, sizes, count = np.empty(POOL, np.int64), np.full(_NEW_COLUMNS, -1.0), 0
    while count < len(support) and support[count] >= 0:
        pool[count], gradient[support[count]] = support[count], 0
        count += 1
    found = 0
    for j in range(len(gradient)):
        size = abs(gradient[j])
        if size > sizes[-1] and size > 0:
            at = min(found, _NEW_COLUMNS - 1)
            while at and sizes[at - 1] < size:
                sizes[at], pool[count + at] = sizes[at - 1], pool[count + at - 1]
                at -= 1
            sizes[at], pool[count + at], found = size, j, min(found + 1, _NEW_COLUMNS)
    return pool[: count + found]


@kernel
def _select(table: Array, cost: float, most: int) -> Array:
    """Add, drop or exchange columns until nothing gains. The last line is the target's."""
    y = len(table) - 1
    kept, count = np.zeros(y, np.bool_), 0
    for _ in range(3 * most):
        best, gain, residual = -1, 1e-9 if count else -np.inf, max(table[y, y], 1e-7)
        for j in range(y):
            if kept[j] and count > 1:
                change = cost - np.log1p(table[j, y] ** 2 / abs(table[j, j]) / residual)
            elif not kept[j] and count < most and table[j, j] > _COLLINEAR:
                left = max(residual - table[j, y] ** 2 / table[j, j], 1e-7)
                change = np.log(residual / left) - cost
            else:
                continue
            if change > gain:
                best, gain = j, change
        if best < 0:
            if not _exchange(table, kept):
                break
            continue
        _sweep(table, best, -1.0 if kept[best] else 1.0)
        kept[best], count = not kept[best], count + (-1 if kept[best] else 1)
    return kept


@kernel
def _exchange(table: Array, kept: Array) -> bool:
    """Make the best exchange of a kept column for another, such as its neighbour, if one helps."""
    y, out, into = len(table) - 1, -1, -1
    least = table[y, y] * (1 - 1e-6)
    for i in range(y):
        if kept[i]:
            for j in range(y):
                variance = table[j, j] - table[j, i] ** 2 / table[i, i]
                if not kept[j] and variance > _COLLINEAR:
                    covariance = table[j, y] - table[j, i] * table[i, y] / table[i, i]
                    left = table[y, y] - table[i, y] ** 2 / table[i, i] - covariance**2 / variance
                    if 1e-7 < left < least:
                        least, out, into = left, i, j
    if out >= 0:
        _sweep(table, out, -1.0)
        _sweep(table, into, 1.0)
        kept[out], kept[into] = False, True
    return out >= 0


@kernel
def _sweep(table: Array, k: int, sign: float) -> None:
    """Bring a column into the regression or, with sign -1, take it out again."""
    line, pivot = table[k].copy(), table[k, k]
    for i in range(len(table)):
        factor = line[i] / pivot
        for j in range(len(table)):
            table[i, j] -= factor * line[j]
    for i in range(len(table)):
        table[i, k] = table[k, i] = sign * line[i] / pivot
    table[k, k] = -1 / pivot
