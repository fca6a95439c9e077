"""``FoldSums``: sums of products that merge, and that stay accurate in any order of merging."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from subcca._base.archive import saved_as
from subcca._base.checks import require_memory
from subcca._base.kernels import Array, kernel
from subcca._base.linalg import EPSILON, reciprocal
from subcca._input.blocks import Block
from subcca._moments.basis import Basis, MeanAndCovariance, row_basis, suited_basis
from subcca._moments.folds import HostRows, affordable_count, merged_folds, squares
from subcca._moments.value_counts import ValueCounts

# A shift this many variances from the mean has cost four digits.
_FURTHEST_SHIFT = 1e4
LARGEST = 1e300
TOO_LARGE = "holds numbers too large to square. Rescale or correct it."


class Summable(Protocol):
    """A batch, wherever it is stored."""

    n_rows: int
    width: int

    def anchor(self) -> Basis:
        """A shift and a scale from a few rows."""

    def extremes(self) -> Array:
        """Each column's least and greatest value, as two rows."""

    def table(self) -> Array:
        """All rows. Asked for only where they are fewer than the columns."""

    def products(self, basis: Basis, n_folds: int) -> Array:
        """As in ``FoldSums``."""


class Recoding(NamedTuple):
    """From the confounds' columns in one sums to those in another."""

    matrix: Array  # takes the old columns, and a 1, to the new ones
    sources: Array  # the old column that each new one copies, or -1
    derived: ValueCounts  # of the new columns that copy none

    def value_counts(self, old: ValueCounts, with_derived: bool = True) -> ValueCounts:
        derived = self.derived if with_derived else ValueCounts.empty(len(self.sources))
        if not len(old.values):
            return derived
        copied = ValueCounts(old.values[self.sources], old.counts[self.sources])
        return copied.where(self.sources >= 0, derived)


@saved_as("fold_sums", "basis products unassigned assigned max_squares")
@dataclass(frozen=True)
class FoldSums:
    """``products[g]`` is the upper triangle of the weighted sum of ``[u, 1]' [u, 1]`` in group g.

    Slot 0 has the rows that are in no fold. ``unassigned`` has their value counts, and ``assigned``
    those of the others. ``max_squares`` is how large each coordinate's sum of squares may become in
    this basis, or None if the basis cannot take more rows.
    """

    basis: Basis
    products: Array
    unassigned: ValueCounts
    assigned: ValueCounts
    max_squares: Array | None = None

    @classmethod
    def of(cls, rows: Summable, with_folds: bool, value_counts: ValueCounts) -> "FoldSums":
        """One pass; or two, if the first shows that its basis lost digits."""
        size = min(rows.n_rows, rows.width) + 1
        cells = (6 + 3 * affordable_count(size) * with_folds) * size**2 + 4 * size * rows.width
        require_memory(cells, f"The covariance of {rows.width:,} columns", "Select fewer columns.")
        basis = rows.anchor()
        if not (np.maximum(np.abs(basis.shift), basis.scale) < LARGEST).all():
            raise FloatingPointError
        if rows.n_rows + 1 < rows.width:
            with np.errstate(invalid="ignore", over="ignore"):
                standardized = (rows.table() - basis.shift) / basis.scale
            if not np.isfinite(standardized).all():
                raise FloatingPointError
            axes = row_basis(standardized)
            basis = replace(basis, root=axes.T, inverse=axes)
        n_folds = affordable_count(basis.size) * with_folds
        nobody = ValueCounts.empty(rows.width)
        parts = (nobody, value_counts) if n_folds else (value_counts, nobody)
        first = cls(basis, rows.products(basis, n_folds), *parts)
        if not squares(first.products).max() < LARGEST:  # an outlier that the anchor did not see
            low, high = rows.extremes()
            if not np.abs([low, high]).max() < LARGEST or basis.root is not None:
                raise FloatingPointError
            basis = Basis(basis.shift, np.where(high > low, high - low, 1.0))
            first = cls(basis, rows.products(basis, n_folds), *parts)
        spread = first.spread()
        better, growth = suited_basis([spread])
        near = spread.mean**2 <= _FURTHEST_SHIFT * spread.covariance.diagonal()
        if better.root is None and basis.root is None and near.all():
            return first._with_limits(growth)
        return cls(better, rows.products(better, n_folds), *parts)._with_limits(growth)

    @classmethod
    def of_root(
        cls, mean: Array, root: Array, weight: float, value_counts: ValueCounts
    ) -> "FoldSums":
        """Of rows whose weighted scatter about their mean is ``root.T @ root``."""
        products = np.eye(len(root) + 1)
        products[-1, -1] = weight
        scale = np.abs(root).max(axis=0, initial=0)
        basis = Basis(mean, scale, root * reciprocal(scale))
        return cls(basis, products[None], value_counts, ValueCounts.empty(len(mean)))

    @classmethod
    def merge(cls, parts: Sequence["FoldSums"]) -> "FoldSums":
        """Carry each part's sums to a basis that suits them all, and add its groups to any."""
        basis, growth = suited_basis([part.spread() for part in parts])
        n_folds = affordable_count(basis.size) * any(len(p.products) > 1 for p in parts)
        products = np.zeros((1 + n_folds, basis.size + 1, basis.size + 1))
        for part in parts:
            sources = np.flatnonzero(part.products[:, -1, -1])
            targets = merged_folds(products[:, -1, -1], sources)
            if basis.root is None and part.basis.root is None:
                ratio = np.where(squares(part.products) > 0, part.basis.scale, 0) / basis.scale
                step = (part.basis.shift - basis.shift) / basis.scale
                _add_rescaled(part.products, sources, ratio, step, targets, products)
                continue
            matrix = part.basis.map_to(basis)
            matrix[:-1][squares(part.products) == 0] = 0
            for source, target in zip(sources, targets):
                products[target] += np.triu(matrix.T @ mirrored(part.products[source]) @ matrix)
        unassigned = reduce(operator.add, (part.unassigned for part in parts))
        assigned = reduce(operator.add, (part.assigned for part in parts))
        if not n_folds:
            unassigned, assigned = unassigned + assigned, ValueCounts.empty(len(basis.scale))
        return cls(basis, products, unassigned, assigned)._with_limits(growth)

    @property
    def value_counts(self) -> ValueCounts:
        return self.unassigned + self.assigned

    def absorb(self, rows: HostRows) -> "FoldSums | None":
        """With more rows, if the basis suits them. They are added in place: this one is spent."""
        if self.max_squares is None or not self.products.flags.carray:  # as joblib may map it
            return None
        grown = self._counting(rows.blocks)
        fits = rows.add_to(self.products, self.basis, self.max_squares - squares(self.products))
        return grown if fits else None

    def spread(self) -> MeanAndCovariance:
        return self.spread_of(self.basis, self.products.sum(axis=0))

    @staticmethod
    def spread_of(basis: Basis, upper: Array) -> MeanAndCovariance:
        total = mirrored(upper)
        weight = float(total[-1, -1])
        total /= weight
        mean = total[-1, :-1]
        return MeanAndCovariance(basis, weight, mean, total[:-1, :-1] - np.outer(mean, mean))

    def mean_and_root(self) -> tuple[Array, Array]:
        """Of the columns: ``root.T @ root`` is their covariance, with the weight as divisor."""
        basis, _, mean, covariance = self.spread()
        sizes = np.sqrt(covariance.diagonal().clip(0))
        if basis.root is not None:  # here a small variance is rounding, and must stay small
            sizes = (sizes > 0) * sizes.max(initial=0)
        inverse = reciprocal(sizes)
        root = np.zeros((0, basis.size))
        if sizes.any():
            scaled = covariance * inverse * inverse[:, None]
            upper, pivots, rank, _ = lapack.dpstrf(scaled, tol=4 * len(sizes) * EPSILON)
            root = np.triu(upper[:rank])[:, pivots.argsort()] * sizes
        return basis.shift + basis.in_columns(mean), basis.in_columns(root)

    def folds_of(self, matrix: Array) -> Array:
        """The sums of ``[z, 1]' [z, 1]`` in every group, where ``z = (x - mean) @ matrix``."""
        basis = self.basis
        linear = matrix * basis.scale[:, None]
        linear = linear if basis.root is None else basis.root @ linear
        totals = self.products[:, :, -1].sum(axis=0)
        affine = np.block(
            [[linear, np.zeros((len(linear), 1))], [-totals[:-1] / totals[-1] @ linear, 1.0]]
        )
        found = np.zeros((len(self.products), affine.shape[1], affine.shape[1]))
        for group in np.flatnonzero(self.products[:, -1, -1]):
            found[group] = affine.T @ mirrored(self.products[group]) @ affine
        return found

    def recoded(self, order: Array, confounds: Recoding | None) -> "FoldSums":
        """With the views' columns in this order, where -1 is a column of zeros; and the rest."""
        basis, known = self.basis, order >= 0
        root = np.eye(basis.size) if basis.root is None else basis.root
        shift, scale = basis.shift[order] * known, np.where(known, basis.scale[order], 1.0)
        found, parts = root[:, order] * known, (self.unassigned, self.assigned)
        unassigned, assigned = (own.recoded(order) for own in parts)
        if confounds:
            matrix, sources = confounds.matrix, confounds.sources
            rest = slice(len(basis.scale) + 1 - len(matrix), None)
            scales = np.append(basis.scale[rest], 1.0)[sources]
            mixed = root[:, rest] @ (matrix[:-1] * basis.scale[rest, None] / scales)
            shift = np.append(shift, np.append(basis.shift[rest], 1) @ matrix)
            scale, found = np.append(scale, scales), np.hstack([found, mixed])
            is_dealt = bool(self.products[1:, -1, -1].any())  # a subject must count only once
            unassigned = ValueCounts.side_by_side(
                [unassigned, confounds.value_counts(parts[0][rest], not is_dealt)]
            )
            assigned = ValueCounts.side_by_side(
                [assigned, confounds.value_counts(parts[1][rest], is_dealt)]
            )
        return FoldSums(Basis(shift, scale, found), self.products, unassigned, assigned)

    def without_folds(self) -> "FoldSums":
        products = self.products.sum(axis=0, keepdims=True)
        return FoldSums(
            self.basis, products, self.value_counts, ValueCounts.empty(len(self.basis.scale))
        )

    def _counting(self, blocks: Sequence[Block]) -> "FoldSums":
        if len(self.products) > 1:
            return FoldSums(
                self.basis,
                self.products,
                self.unassigned,
                self.assigned.plus(blocks),
                self.max_squares,
            )
        return replace(self, unassigned=self.unassigned.plus(blocks))

    def _with_limits(self, growth: float) -> "FoldSums":
        if not growth:
            return self
        found = squares(self.products)
        if self.basis.root is not None:
            found = np.maximum(found, self.products[:, -1, -1].sum())
        return replace(self, max_squares=growth * found)


def mirrored(upper: Array) -> Array:
    return upper + np.triu(upper, 1).T


@kernel
def _add_rescaled(
    products: Array, sources: Array, ratio: Array, step: Array, targets: Array, out: Array
) -> None:
    """Add the products of ``u * ratio + step``, which takes no matrix product."""
    width = len(ratio)
    before, after = np.empty(width), np.empty(width)
    for at in range(len(sources)):
        source, target = products[sources[at]], out[targets[at]]
        for i in range(width):
            before[i] = source[i, width] * ratio[i]
            after[i] = before[i] + source[width, width] * step[i]
            target[i, width] += after[i]
        target[width, width] += source[width, width]
        for i in range(width):
            for j in range(i, width):
                shifted = before[i] * step[j] + step[i] * after[j]
                target[i, j] += source[i, j] * ratio[i] * ratio[j] + shifted
