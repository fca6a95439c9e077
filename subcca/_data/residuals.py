"""Theil's BLUS residuals: rows that stay uncorrelated when nuisance directions are removed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from subcca._base.kernels import Array

_LONG = 1.5  # a squared length, over the mean one


@dataclass(frozen=True)
class Residuals:
    """Blocks of the same rows, in a form whose signs can be flipped.

    BLUS residuals give up one row for each direction that is removed. Ordinary residuals are
    dependent, and flipping them would make the null too low (Winkler et al. 2020).
    """

    blocks: list[Array]
    units: Array  # each row's resampling unit, which flips as a whole
    is_mean: Array  # true for a cluster's mean or a single row, false for a contrast
    n_units: int

    @classmethod
    def of(cls, blocks: list[Array], groups: Array | None) -> "Residuals":
        """Return the rows, with each cluster reflected into its mean and then contrasts."""
        n = len(blocks[0])
        if groups is None:
            return cls(blocks, np.arange(n), np.ones(n, dtype=bool), n)
        order, counts = _cluster_order(blocks, groups), np.bincount(groups)
        units, starts, roots = groups[order], counts.cumsum() - counts, np.sqrt(counts)[:, None]

        def reflected(block: Array) -> Array:
            rows = block[order]
            means = np.add.reduceat(rows, starts) / roots
            rows -= ((means + rows[starts]) / (roots + 1))[units]
            rows[starts] = means
            return rows

        return cls([*map(reflected, blocks)], units, np.isin(np.arange(n), starts), len(counts))

    @property
    def kinds(self) -> list[Array]:
        """The positions of the means, and of any contrasts. The two differ in variance."""
        return [rows for rows in map(np.flatnonzero, (self.is_mean, ~self.is_mean)) if len(rows)]

    def without(
        self, nuisance: Array, lengths: Array, weighted: bool, pivoted: bool = False
    ) -> "Residuals":
        """Return the residuals of every block on the same nuisance, less the shortest rows.

        ``lengths`` are the rows' squared lengths on two sides. If those share a scale, the
        regression must be ``weighted`` by it, or a large row leaks into the others. ``pivoted``
        drops rows that span the nuisance, such as one from each site.
        """
        blocks, kept = [block.copy() for block in self.blocks], np.ones(len(self.units), bool)
        for kind in self.kinds:
            scales = _shared_scales(lengths[kind]) if weighted else 1.0
            basis = np.linalg.qr(orthonormal(nuisance, kind) / scales)[0]
            order = np.argsort(lengths[kind].prod(axis=1), kind="stable")
            dropped = order[: basis.shape[1]]
            if pivoted:
                dropped = order[_pivots(basis[order], np.linspace(1, 0.1, len(order)))]
            for block in blocks:
                block[kind] = _blus(block[kind] / scales, basis, dropped) * scales
            kept[kind[dropped]] = False
        return self._select(blocks, kept)

    def each_without(self, nuisances: Sequence[Array]) -> "Residuals":
        """Return the residuals of each block on its nuisance. All drop the same rows."""
        blocks, kept = [block.copy() for block in self.blocks], np.ones(len(self.units), bool)
        for kind in self.kinds:
            bases = [orthonormal(nuisance, kind) for nuisance in nuisances]
            # A dropped row must have some leverage on the nuisance of every block.
            norms = np.sqrt(squared_lengths(*bases)) + 1e-6
            preference = np.min(norms / norms.max(axis=0), axis=1)
            # It is spread over the other rows, where flips lose it, so it must not be a long one.
            lengths = squared_lengths(*blocks)[kind]
            excess = (lengths / (_LONG * lengths.mean(axis=0) + 1e-150)).max(axis=1).clip(1)
            dropped = _pivots(max(bases, key=np.size), preference / excess**2)
            for block, basis in zip(blocks, bases):
                block[kind] = _blus(block[kind], basis, dropped)
            kept[kind[dropped]] = False
        return self._select(blocks, kept)

    def _select(self, blocks: list[Array], kept: Array) -> "Residuals":
        blocks = [block[kept] for block in blocks]
        return Residuals(blocks, self.units[kept], self.is_mean[kept], self.n_units)


def squared_lengths(*sides: Array) -> Array:
    """Return the squared length of each row, in one column for each side."""
    return np.column_stack([np.einsum("ij,ij->i", side, side) for side in sides])


def orthonormal(nuisance: Array, rows: Array | slice = slice(None)) -> Array:
    """Return an orthonormal basis of the numerical range of ``nuisance[rows]``."""
    basis, singular_values, _ = np.linalg.svd(nuisance[rows], full_matrices=False)
    return basis[:, singular_values > 1e-10 * np.linalg.norm(nuisance)]


def _pivots(basis: Array, preference: Array) -> Array:
    """Return one row to drop for each direction, by pivoted QR, so that sites are not mixed."""
    if not basis.size:
        return np.zeros(0, int)
    return linalg.qr(basis.T * preference, mode="r", pivoting=True)[1][: basis.shape[1]]


def _blus(rows: Array, basis: Array, dropped: Array) -> Array:
    """Return the residuals on ``basis``, after the least rotation of it onto the dropped rows."""
    left, cosines, right = np.linalg.svd(basis[dropped], full_matrices=False)
    rows -= basis @ (basis.T @ rows)
    rows -= basis @ (right.T / (1 + cosines) @ left.T @ rows[dropped])
    return rows


def _cluster_order(blocks: list[Array], groups: Array) -> Array:
    """Return an order by cluster and then by content, so that the given order does not matter."""
    lengths = squared_lengths(*blocks).sum(axis=1)
    ties = np.sum([block @ np.cos(np.arange(block.shape[1])) for block in blocks], axis=0)
    return np.lexsort((ties, np.round(lengths / lengths.mean(), 8), groups))


def _shared_scales(lengths: Array) -> Array:
    """Return each row's scale, as far as Spearman's rho says that the two sides share it.

    Stronger weights would bias the mean of skewed rows.
    """
    ranks = lengths.argsort(axis=0).argsort(axis=0) - (len(lengths) - 1) / 2
    rho = max(float(ranks.prod(axis=1).sum() / (ranks[:, 0] @ ranks[:, 0] + 1e-9)), 0.0)
    floored = lengths + 1e-2 * lengths.mean(axis=0) + 1e-100
    return floored.prod(axis=1, keepdims=True) ** (rho / (1 + rho) / 2)
