"""Sign flips in the ridge metric, for views with many columns for their rows (docs/inference.md).

A wide view's rows are nearly orthogonal, so its ridge hat matrix is nearly diagonal. Flips leave
a diagonal alone, and take any other pattern that two views have in common for signal. Removing
the mean or a score from rows of unequal size leaves such a pattern. So each side's rows are first
brought to one size, and it then loses its own directions.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._data.residuals import Residuals, orthonormal, squared_lengths
from subcca._data.sign_flips import RowFlips, winsorize_rows
from subcca._spectral.whitening import shrunk_whitener

_TINY = 1e-9
# From 1 to 8 the power hardly changes.
_BULK_WIDTHS = 3

# From rows and a ridge: a root of the matrix whose diagonal blocks measure each unit, and the
# function that takes such a measure to the unit's weight.
_Weighing = Callable[[Array, float], tuple[Array, Callable[[Array], Array]]]


class Side(NamedTuple):
    rows: Array  # standardized or whitened, in any orthonormal coordinates
    nuisance: Array  # the directions among the rows that are to be removed
    width: float  # how many columns vary


def in_ridge_metric(view: Side, shrinkage: float, units: Array) -> Side:
    """A root of the view's ridge hat matrix, once its units have about the same leverage."""
    rows, nuisance = _equalized(view, units, _by_leverage)
    return Side(_whitened(rows, shrinkage), nuisance, view.width)


class RidgeFlips(RowFlips):
    """One view against others, whose hat matrices add. ``layout`` gives the rows' units."""

    def __init__(self, view: Side, others: Sequence[Side], layout: Residuals) -> None:
        y, n = np.hstack([other.rows for other in others]), len(view.rows)
        if y.shape[1] > n:
            y = np.transpose(np.linalg.qr(y.T, mode="r"))
        elif len(others) > 1:
            # What narrow views share among themselves must not hide what one shares with ours.
            y = _whitened(y, y.shape[1] / n)
        nuisance = np.mean([other.nuisance for other in others], axis=0)
        width = len(others) / sum(1 / other.width for other in others)
        self._sides, self._layout = [view, Side(y, nuisance, width)], layout
        super().__init__(self._residuals(), weighted=False)

    def remove(self, left: Array, right: Array, count: int) -> None:
        for at, (axes, to_side) in enumerate(zip((left, right), self._maps)):
            rows, nuisance, width = self._sides[at]
            if to_side is not None:
                axes = np.linalg.qr(to_side @ axes[:, :count], mode="complete")[0]
            scores, rest = np.hsplit(rows @ axes, [count])
            self._sides[at] = Side(rest, np.hstack([nuisance, scores]), width)
        self._set(self._residuals())

    def _residuals(self) -> Residuals:
        """Afresh at each step: a row's size is that of its noise, which earlier scores hid."""
        units = self._layout.units
        blocks, nuisances = zip(*(_equalized(side, units, _by_length) for side in self._sides))
        rows = replace(self._layout, blocks=list(blocks)).each_without(nuisances)
        self._maps = [*map(_above_the_bulk, rows.blocks)]
        sides = [x if to is None else x @ to for x, to in zip(rows.blocks, self._maps)]
        return replace(
            rows,
            blocks=[
                winsorize_rows(x, len(x), np.vdot(x, x) / len(x)) if x.size else x for x in sides
            ],
        )


def _equalized(side: Side, units: Array, weighing: _Weighing) -> tuple[Array, Array]:
    """The weighted residuals and nuisance. A family's weight is a matrix, which decorrelates it.

    The ridge is ``n / p`` of a row's squared length, so a narrow view's rows change little.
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
        for members in by_size:
            # Residuals are too small by their leverage on the nuisance.
            left = np.eye(members.shape[1]) - basis[members] @ basis[members].mT
            own = _of_eigenvalues(left, lambda x: (x + 1e-6) ** -0.5) @ root[members]
            weights = _of_eigenvalues(own @ own.mT, weight)
            rows[members], nuisance[members] = weights @ rows[members], weights @ nuisance[members]
    return rows * (np.linalg.norm(side.rows) / (np.linalg.norm(rows) + 1e-150)), nuisance


def _by_leverage(rows: Array, ridge: float) -> tuple[Array, Callable[[Array], Array]]:
    """``1 - h`` is the inverse of what the other rows leave unexplained: of the noise."""
    root = rows @ shrunk_whitener(rows.T @ rows / ridge, 0.5) / np.sqrt(2 * ridge)
    return root, lambda leverage: np.sqrt(np.maximum(1 - leverage, _TINY))


def _by_length(rows: Array, ridge: float) -> tuple[Array, Callable[[Array], Array]]:
    return rows, lambda square: (square + ridge) ** -0.5


def _above_the_bulk(rows: Array) -> Array | None:
    """A map that spreads the eigenvalues of ``rows @ rows.T`` over 0 to 1, if none of them is 0.

    As they are, they start near one half and reach 1 only for the strongest factors. A private
    factor times the other side's noise would then lift the null above a weaker shared one.
    """
    lengths = squared_lengths(rows)
    count = np.count_nonzero(lengths > 1e-6 * lengths.max(initial=0))  # absent rows are 0
    if not 2 < count <= rows.shape[1]:
        return None
    values, axes = np.linalg.eigh(rows.T @ rows)
    values = values.clip(max(values[-count], _TINY * values[-1]))
    excess = values - values[0]
    ridge = _BULK_WIDTHS * np.median(excess[-count:]) + 1e-6 * values[-1]
    return axes * np.sqrt(len(rows) * excess / (excess + ridge) / values)


def _of_eigenvalues(matrices: Array, function: Callable[[Array], Array]) -> Array:
    """Apply a function to each of a stack of positive semidefinite matrices."""
    if matrices.shape[-1] == 1:
        return function(matrices.clip(0))
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values.clip(0))[:, None]) @ vectors.mT


def _whitened(rows: Array, shrinkage: float) -> Array:
    return rows @ shrunk_whitener(rows.T @ rows / (len(rows) - 1), shrinkage)
