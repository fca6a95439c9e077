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
from subcca._base.progress import reported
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

    def initial_basis(self) -> Basis:
        """A shift and a scale from a few rows."""

    def extremes(self) -> Array:
        """Each column's least and greatest value, as two rows."""

    def table(self) -> Array:
        """All rows. Asked for only where they are fewer than the columns."""

    def products(self, basis: Basis, n_folds: int) -> Array:
        """The upper triangles of the weighted sums of ``[u, 1]' [u, 1]``, by fold."""


class Recoding(NamedTuple):
    """A map from the confounds' columns in one ``FoldSums`` to those in another."""

    matrix: Array  # takes the old columns, and a 1, to the new ones
    sources: Array  # the old column that each new one copies, or -1
    derived: ValueCounts  # of the new columns that copy none

    def value_counts(self, old: ValueCounts, with_derived: bool = True) -> ValueCounts:
        derived = self.derived if with_derived else ValueCounts.empty(len(self.sources))
        if not len(old.values):
            return derived
        return old[self.sources].where(self.sources >= 0, derived)


@saved_as("fold_sums", "basis products unassigned assigned max_squares")
@dataclass(frozen=True)
class FoldSums:
    """``products[g]`` is the upper triangle of the weighted sum of ``[u, 1]' [u, 1]`` in fold g.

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
        """The sums of a batch: one pass, or two if the first shows that its basis lost digits."""
        size = min(rows.n_rows, rows.width) + 1
        cells = (6 + 3 * affordable_count(size) * with_folds) * size**2 + 4 * size * rows.width
        require_memory(cells, f"The covariance of {rows.width:,} columns", "Select fewer columns.")
        basis = rows.initial_basis()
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
        no_rows = ValueCounts.empty(rows.width)
        parts = (no_rows, value_counts) if n_folds else (value_counts, no_rows)
        first = cls(basis, rows.products(basis, n_folds), *parts)
        if not squares(first.products).max() < LARGEST:  # an outlier that the first few rows missed
            low, high = rows.extremes()
            if not np.abs([low, high]).max() < LARGEST or basis.root is not None:
                raise FloatingPointError
            basis = Basis(basis.shift, np.where(high > low, high - low, 1.0))
            first = cls(basis, rows.products(basis, n_folds), *parts)
        moments = first.mean_and_covariance()
        better, growth = suited_basis([moments])
        near = moments.mean**2 <= _FURTHEST_SHIFT * moments.covariance.diagonal()
        if better.root is None and basis.root is None and near.all():
            return first._with_limits(growth)
        return cls(better, rows.products(better, n_folds), *parts)._with_limits(growth)

    @classmethod
    def of_root(
        cls, mean: Array, root: Array, weight: float, value_counts: ValueCounts
    ) -> "FoldSums":
        """The sums of rows whose weighted scatter about their mean is ``root.T @ root``."""
        products = np.eye(len(root) + 1)
        products[-1, -1] = weight
        scale = np.abs(root).max(axis=0, initial=0)
        basis = Basis(mean, scale, root * reciprocal(scale))
        return cls(basis, products[None], value_counts, ValueCounts.empty(len(mean)))

    @classmethod
    def merge(cls, parts: Sequence["FoldSums"]) -> "FoldSums":
        """The total of several sums, in a basis that suits all, with folds paired at random."""
        basis, growth = suited_basis([part.mean_and_covariance() for part in parts])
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
        """Add rows in place and return the new sums, or None if the basis does not suit them."""
        if self.max_squares is None or not self.products.flags.carray:  # as joblib may map it
            return None
        if len(self.products) > 1:
            grown = replace(self, assigned=self.assigned.plus(rows.blocks))
        else:
            grown = replace(self, unassigned=self.unassigned.plus(rows.blocks))
        fits = rows.add_to(self.products, self.basis, self.max_squares - squares(self.products))
        return grown if fits else None

    def mean_and_covariance(self) -> MeanAndCovariance:
        return moments_in(self.basis, self.products.sum(axis=0))

    def mean_and_root(self) -> tuple[Array, Array]:
        """The columns' means, and a root of their covariance with the weight as divisor."""
        basis, _, mean, covariance = self.mean_and_covariance()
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
        """The sums of ``[z, 1]' [z, 1]`` in every fold, where ``z = (x - mean) @ matrix``."""
        basis = self.basis
        linear = matrix * basis.scale[:, None]
        linear = linear if basis.root is None else basis.root @ linear
        totals = self.products[:, :, -1].sum(axis=0)
        affine = np.block(
            [[linear, np.zeros((len(linear), 1))], [-totals[:-1] / totals[-1] @ linear, 1.0]]
        )
        folds = np.zeros((len(self.products), affine.shape[1], affine.shape[1]))
        for fold in reported("folds", np.flatnonzero(self.products[:, -1, -1])):
            folds[fold] = affine.T @ mirrored(self.products[fold]) @ affine
        return folds

    def recoded(self, order: Array, confounds: Recoding | None) -> "FoldSums":
        """The sums with the views' columns in this order (-1 for zeros), and recoded confounds."""
        basis, known = self.basis, order >= 0
        root = np.eye(basis.size) if basis.root is None else basis.root
        shift, scale = basis.shift[order] * known, np.where(known, basis.scale[order], 1.0)
        new_root, parts = root[:, order] * known, (self.unassigned, self.assigned)
        unassigned, assigned = (counts.recoded(order) for counts in parts)
        if confounds:
            matrix, sources = confounds.matrix, confounds.sources
            rest = slice(len(basis.scale) + 1 - len(matrix), None)
            scales = np.append(basis.scale[rest], 1.0)[sources]
            mixed = root[:, rest] @ (matrix[:-1] * basis.scale[rest, None] / scales)
            shift = np.append(shift, np.append(basis.shift[rest], 1) @ matrix)
            scale, new_root = np.append(scale, scales), np.hstack([new_root, mixed])
            has_folds = bool(self.products[1:, -1, -1].any())  # a subject must count only once
            unassigned = unassigned.beside(confounds.value_counts(parts[0][rest], not has_folds))
            assigned = assigned.beside(confounds.value_counts(parts[1][rest], has_folds))
        return FoldSums(Basis(shift, scale, new_root), self.products, unassigned, assigned)

    def without_folds(self) -> "FoldSums":
        products = self.products.sum(axis=0, keepdims=True)
        no_rows = ValueCounts.empty(len(self.basis.scale))
        return FoldSums(self.basis, products, self.value_counts, no_rows)

    def _with_limits(self, growth: float) -> "FoldSums":
        if not growth:
            return self
        totals = squares(self.products)
        if self.basis.root is not None:
            totals = np.maximum(totals, self.products[:, -1, -1].sum())
        return replace(self, max_squares=growth * totals)


def moments_in(basis: Basis, upper: Array) -> MeanAndCovariance:
    """The moments in the upper triangle of a sum of ``[u, 1]' [u, 1]``."""
    total = mirrored(upper)
    weight = float(total[-1, -1])
    total /= weight
    mean = total[-1, :-1]
    return MeanAndCovariance(basis, weight, mean, total[:-1, :-1] - np.outer(mean, mean))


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
