"""Sign flips in the ridge metric, for views with many columns for their rows (docs/inference.md).

A wide view's rows are nearly orthogonal, so its ridge hat matrix is nearly diagonal. Flips leave
a diagonal alone, and take any other pattern that two views have in common for signal. Removing
the mean or a score from rows of unequal size leaves such a pattern. So each side's rows are
reweighted to one size before that side's nuisance directions are removed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import split_off
from subcca._base.threads import in_threads
from subcca._data.residuals import Residuals, orthonormal, squared_lengths
from subcca._data.sign_flips import Null, RowFlips, winsorize_rows
from subcca._spectral.whitening import shrunk_whitener

_TINY = 1e-9
# From 1 to 8 the power hardly changes.
BULK_WIDTHS = 3

# Maps rows and a ridge to (L, f). A cluster's weight is f of its diagonal block of L L'.
_Weighing = Callable[[Array, float], tuple[Array, Callable[[Array], Array]]]


class Side(NamedTuple):
    """One side of a test: a view, or several together."""

    rows: Array  # standardized or whitened, in any orthonormal coordinates
    nuisance: Array  # the directions among the rows that are to be removed
    width: float  # how many columns vary


def in_ridge_metric(view: Side, shrinkage: float, units: Array) -> Side:
    """Return a root of the view's ridge hat matrix, with rows reweighted to equal leverage."""
    rows, nuisance = _equalized(view, units, _by_leverage)
    return Side(_whitened(rows, shrinkage), nuisance, view.width)


class RidgeFlips(RowFlips):
    """Sign flips of one view against the sum of the others' hat matrices.

    ``layout`` has no blocks, and gives each row's cluster.
    """

    def __init__(self, view: Side, others: Sequence[Side], layout: Residuals) -> None:
        y, n = np.hstack([other.rows for other in others]), len(view.rows)
        if y.shape[1] > n:
            y = np.transpose(np.linalg.qr(y.T, mode="r"))
        elif len(others) > 1:
            # What narrow views share among themselves must not hide what one shares with this view.
            y = _whitened(y, y.shape[1] / n)
        nuisance = np.mean([other.nuisance for other in others], axis=0)
        width = len(others) / sum(1 / other.width for other in others)
        self._sides, self._layout = [view, Side(y, nuisance, width)], layout
        super().__init__(self._residuals(), weighted=False)

    def second_null(self, is_close: bool) -> Null | None:
        """Reweighting leaves the flips only approximate, so a close call is permuted too."""
        return self._permuted if is_close else super().second_null(is_close)

    def remove(self, left: Array, right: Array) -> None:
        for at, (axes, to_side) in enumerate(zip((left, right), self._maps)):
            rows, nuisance, width = self._sides[at]
            scores, rest = split_off(rows, axes if to_side is None else to_side @ axes)
            self._sides[at] = Side(rest, np.hstack([nuisance, scores]), width)
        self._set(self._residuals())

    def _residuals(self) -> Residuals:
        """Return both sides' residuals, reweighted at each step as earlier scores hid the noise."""
        units = self._layout.units
        cost = 20 * sum(side.rows.size * side.nuisance.shape[1] for side in self._sides)
        equalize = partial(_equalized, units=units, weighing=_by_length)
        blocks, nuisances = zip(*in_threads(equalize, self._sides, cost))
        rows = replace(self._layout, blocks=list(blocks)).each_without(nuisances)
        self._maps = in_threads(_flattening_map, rows.blocks, 40 * len(units) ** 3)
        sides = [x if to is None else x @ to for x, to in zip(rows.blocks, self._maps)]
        return replace(
            rows,
            blocks=[
                winsorize_rows(x, len(x), np.vdot(x, x) / len(x)) if x.size else x for x in sides
            ],
        )


def _equalized(side: Side, units: Array, weighing: _Weighing) -> tuple[Array, Array]:
    """Return the reweighted residuals and nuisance.

    A cluster's weight is a matrix, which also decorrelates its rows. The ridge is ``n / p`` times
    a row's squared length, so the weights of a narrow view hardly vary.
    """
    rows, nuisance, counts = side.rows, side.nuisance, np.bincount(units)
    by_size = [np.flatnonzero(counts[units] == c).reshape(-1, c) for c in np.unique(counts)]
    for rounds_left in range(2 if side.width > len(rows) else 1, -1, -1):
        nuisance = nuisance / (np.linalg.norm(nuisance, axis=0) + 1e-150)
        basis = orthonormal(nuisance)
        rows = rows - basis @ (basis.T @ rows)
        if not rounds_left or not rows.any():
            break
        root, weight = weighing(rows / np.linalg.norm(rows), 1 / side.width)
        if counts.max() == 1:  # as below, without the stacks of 1 by 1 matrices
            lengths, leverage = squared_lengths(root, basis).T
            weights = weight(lengths / ((1 - leverage).clip(0) + 1e-6))[:, None]
            rows, nuisance = rows * weights, nuisance * weights
            continue
        for members in by_size:
            # Residuals are too small by their leverage on the nuisance.
            residual_maker = np.eye(members.shape[1]) - basis[members] @ basis[members].mT
            L = _matrix_function(residual_maker, lambda x: (x + 1e-6) ** -0.5) @ root[members]
            weights = _matrix_function(L @ L.mT, weight)
            rows[members], nuisance[members] = weights @ rows[members], weights @ nuisance[members]
    return rows * (np.linalg.norm(side.rows) / (np.linalg.norm(rows) + 1e-150)), nuisance


def _by_leverage(rows: Array, ridge: float) -> tuple[Array, Callable[[Array], Array]]:
    """Weigh by ``sqrt(1 - h)``, as a row's leave-one-out variance goes as ``1 / (1 - h)``."""
    root = rows @ shrunk_whitener(rows.T @ rows / ridge, 0.5) / np.sqrt(2 * ridge)
    return root, lambda leverage: np.sqrt(np.maximum(1 - leverage, _TINY))


def _by_length(rows: Array, ridge: float) -> tuple[Array, Callable[[Array], Array]]:
    return rows, lambda square: (square + ridge) ** -0.5


def _flattening_map(rows: Array) -> Array | None:
    """Return the map of columns that flattens the eigenvalues of ``rows @ rows.T``, if none is 0.

    An eigenvalue ``a`` becomes ``e / (e + 3 median(e))``, where ``e = a - min(a)``. Otherwise a
    private factor times the other side's noise would lift the null above a weaker shared one.
    """
    lengths = squared_lengths(rows)
    count = np.count_nonzero(lengths > 1e-6 * lengths.max(initial=0))  # absent rows are 0
    if not 2 < count <= rows.shape[1]:
        return None
    values, axes = np.linalg.eigh(rows.T @ rows)
    values = values.clip(max(values[-count], _TINY * values[-1]))
    excess = values - values[0]
    ridge = BULK_WIDTHS * np.median(excess[-count:]) + 1e-6 * values[-1]
    return axes * np.sqrt(len(rows) * excess / (excess + ridge) / values)


def _matrix_function(matrices: Array, function: Callable[[Array], Array]) -> Array:
    """Apply a function to each of a stack of positive semidefinite matrices."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values.clip(0))[:, None]) @ vectors.mT


def _whitened(rows: Array, shrinkage: float) -> Array:
    return rows @ shrunk_whitener(rows.T @ rows / (len(rows) - 1), shrinkage)
