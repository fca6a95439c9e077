"""Rows whose signs can be flipped: independent units, with the mean and earlier scores gone."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from subcca._runtime.kernels import Array


@dataclass(frozen=True)
class Residuals:
    """``weighted`` rows lose their nuisance by weighted least squares, which suits wide ones.

    Otherwise a scale that both sides of a row share ties the rows together, and flips miss that.
    """

    values: Array
    units: Array  # the rows of one unit flip together
    heads: Array  # true for a lone row or a family's mean, false for a contrast within a family
    weighted: bool

    @classmethod
    def about_mean(
        cls,
        rows: Array,
        sizes: Array,
        families: Array | None,
        nuisance: Array | None,
        weighted: bool,
    ) -> "Residuals":
        """``sizes`` are as in ``without``, and any ``nuisance`` spans the constant too."""
        (n, width), several = rows.shape, nuisance is not None
        nuisance = np.ones((n, 1)) if nuisance is None else nuisance
        if families is None:
            whole = cls(rows, np.arange(n), np.ones(n, dtype=bool), weighted)
            return whole.without(nuisance, sizes, several)
        # Reflect each family's rows into its mean, which heads it, and contrasts among them.
        order, counts = np.argsort(families, kind="stable"), np.bincount(families)
        units, starts, roots = families[order], counts.cumsum() - counts, np.sqrt(counts)[:, None]
        rows, heads = np.hstack([rows, nuisance])[order], np.isin(np.arange(n), starts)
        means = np.add.reduceat(rows, starts) / roots
        rows -= ((means + rows[starts]) / (roots + 1))[units]
        rows[starts] = means
        sizes = (np.add.reduceat(sizes[order], starts) / counts[:, None])[units]
        return cls(rows[:, :width], units, heads, weighted).without(rows[:, width:], sizes, several)

    def without(self, nuisance: Array, sizes: Array, spread_out: bool = False) -> "Residuals":
        """Trade the nuisance directions for as many rows, and leave the others nearly alone.

        These are Theil's BLUS residuals. Flipping ordinary residuals would bring back the
        directions that the observed rows lack, and lower the null. ``sizes`` are the rows'
        squared lengths on each of two sides, and the smallest rows go. Means and contrasts differ
        in variance, so each kind is treated apart.
        """
        values, kept = self.values.copy(), np.ones(len(self.values), dtype=bool)
        for kind in map(np.flatnonzero, (self.heads, ~self.heads)):
            if np.sum(nuisance[kind] ** 2) <= 1e-20 * np.sum(nuisance**2):
                continue
            scales = _shared_scales(sizes[kind]) if self.weighted else 1.0
            basis, spreads, _ = np.linalg.svd(nuisance[kind] / scales, full_matrices=False)
            basis = basis[:, spreads > 1e-10 * spreads[0]]
            order = np.argsort(sizes[kind].prod(axis=1), kind="stable")
            gone = order[: basis.shape[1]]
            if spread_out:
                # Each site should give up one of its own rows, or all of them would be stirred.
                favoured = basis[order].T * np.linspace(1, 0.1, len(order))
                gone = order[linalg.qr(favoured, mode="r", pivoting=True)[1][: len(gone)]]
            left, cosines, right = np.linalg.svd(basis[gone])
            rows = values[kind] / scales
            rows -= basis @ (basis.T @ rows)
            rows -= basis @ (right.T / (1 + cosines) @ left.T @ rows[gone])
            values[kind], kept[kind[gone]] = rows * scales, False
        return Residuals(values[kept], self.units[kept], self.heads[kept], self.weighted)


def squared_lengths(*sides: Array) -> Array:
    """One column for each side."""
    return np.column_stack([np.einsum("ij,ij->i", side, side) for side in sides])


def _shared_scales(sizes: Array) -> Array:
    """Each row's scale, as far as its two sides agree on it. More would bias a skewed mean."""
    places = sizes.argsort(axis=0).argsort(axis=0) - (len(sizes) - 1) / 2
    agreement = max(float(places.prod(axis=1).sum() / (places[:, 0] @ places[:, 0] + 1e-9)), 0.0)
    floored = sizes + 1e-2 * sizes.mean(axis=0) + 1e-100
    return floored.prod(axis=1, keepdims=True) ** (agreement / (1 + agreement) / 2)
