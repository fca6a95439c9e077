"""Rows whose signs can be flipped: independent units, with the mean and earlier scores gone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from subcca._base.kernels import Array


@dataclass(frozen=True)
class Residuals:
    """Several blocks of the same rows. Nuisance directions leave as Theil's BLUS residuals.

    Those trade each direction for one row, and leave the others nearly alone. Flipping ordinary
    residuals would bring back the directions that the observed rows lack, and lower the null.
    """

    blocks: list[Array]
    units: Array  # the rows of one unit flip together
    heads: Array  # true for a lone row or a family's mean, false for a contrast within a family
    n_units: int

    @classmethod
    def of(cls, blocks: list[Array], groups: Array | None) -> "Residuals":
        """Reflect each family's rows into its mean, which heads it, and contrasts among them."""
        n = len(blocks[0])
        if groups is None:
            return cls(blocks, np.arange(n), np.ones(n, dtype=bool), n)
        order, counts = _by_family(blocks, groups), np.bincount(groups)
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
        """The rows of the means, and any of the contrasts. They differ in variance."""
        return [rows for rows in map(np.flatnonzero, (self.heads, ~self.heads)) if len(rows)]

    def without(
        self, nuisance: Array, sizes: Array, weighted: bool, spread_out: bool = False
    ) -> "Residuals":
        """Take the same directions from every block; the rows of the smallest ``sizes`` go.

        ``sizes`` are squared lengths on each of two sides. A scale that both sides share ties the
        rows together, unless the least squares are ``weighted`` by it.
        """
        blocks, kept = [block.copy() for block in self.blocks], np.ones(len(self.units), bool)
        for kind in self.kinds:
            scales = _shared_scales(sizes[kind]) if weighted else 1.0
            basis = np.linalg.qr(orthonormal(nuisance, kind) / scales)[0]
            order = np.argsort(sizes[kind].prod(axis=1), kind="stable")
            gone = order[: basis.shape[1]]
            if spread_out and len(gone):
                gone = order[_pivots(basis[order], np.linspace(1, 0.1, len(order)))]
            for block in blocks:
                block[kind] = _blus(block[kind] / scales, basis, gone) * scales
            kept[kind[gone]] = False
        return replace(self, blocks=blocks)._only(kept)

    def each_without(self, nuisances: Sequence[Array]) -> "Residuals":
        """Take its own directions from each block. All lose the same rows, and so stay paired."""
        blocks, kept = [block.copy() for block in self.blocks], np.ones(len(self.units), bool)
        for kind in self.kinds:
            bases = [orthonormal(nuisance, kind) for nuisance in nuisances]
            # A row can stand in for a direction only where it has a part in it.
            parts = np.sqrt(squared_lengths(*bases)) + 1e-6
            gone = _pivots(max(bases, key=np.size), np.min(parts / parts.max(axis=0), axis=1))
            for block, basis in zip(blocks, bases):
                block[kind] = _blus(block[kind], basis, gone)
            kept[kind[gone]] = False
        return replace(self, blocks=blocks)._only(kept)

    def _only(self, kept: Array) -> "Residuals":
        blocks = [block[kept] for block in self.blocks]
        return Residuals(blocks, self.units[kept], self.heads[kept], self.n_units)


def squared_lengths(*sides: Array) -> Array:
    """One column for each side."""
    return np.column_stack([np.einsum("ij,ij->i", side, side) for side in sides])


def orthonormal(nuisance: Array, rows: Array | slice = slice(None)) -> Array:
    """A basis of the span of these rows of the nuisance, without what is only rounding."""
    basis, sizes, _ = np.linalg.svd(nuisance[rows], full_matrices=False)
    return basis[:, sizes > 1e-10 * np.linalg.norm(nuisance)]


def _pivots(basis: Array, preference: Array) -> Array:
    """A row for each direction. Each site gives up one of its own, or all would be stirred."""
    if not basis.size:
        return np.zeros(0, int)
    return linalg.qr(basis.T * preference, mode="r", pivoting=True)[1][: basis.shape[1]]


def _blus(rows: Array, basis: Array, gone: Array) -> Array:
    """The residuals from ``basis``, after the least rotation that takes it onto the rows gone."""
    left, cosines, right = np.linalg.svd(basis[gone], full_matrices=False)
    rows -= basis @ (basis.T @ rows)
    rows -= basis @ (right.T / (1 + cosines) @ left.T @ rows[gone])
    return rows


def _by_family(blocks: list[Array], groups: Array) -> Array:
    """An order by family and then by content, so that the order within a family changes nothing."""
    lengths = squared_lengths(*blocks).sum(axis=1)
    ties = np.sum([block @ np.cos(np.arange(block.shape[1])) for block in blocks], axis=0)
    return np.lexsort((ties, np.round(lengths / lengths.mean(), 8), groups))


def _shared_scales(sizes: Array) -> Array:
    """Each row's scale, as far as its two sides agree on it. More would bias a skewed mean."""
    places = sizes.argsort(axis=0).argsort(axis=0) - (len(sizes) - 1) / 2
    agreement = max(float(places.prod(axis=1).sum() / (places[:, 0] @ places[:, 0] + 1e-9)), 0.0)
    floored = sizes + 1e-2 * sizes.mean(axis=0) + 1e-100
    return floored.prod(axis=1, keepdims=True) ** (agreement / (1 + agreement) / 2)
