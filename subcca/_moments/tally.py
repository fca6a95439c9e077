"""``Tally``: sums of products that merge, and that stay accurate in any order of merging."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from subcca._moments import groups
from subcca._moments.census import Census
from subcca._moments.dealing import HostRows, squares
from subcca._moments.factor import EPSILON, reciprocal
from subcca._moments.frame import Frame, Spread, row_basis, suited_frame
from subcca._runtime.kernels import Array, kernel
from subcca._views.blocks import Block

# A shift this many variances from the mean has cost four digits.
_FURTHEST_SHIFT = 1e4
LARGEST = 1e300


class Rows(Protocol):
    """A batch, wherever it is stored."""

    n_rows: int
    width: int

    def anchor(self) -> Frame:
        """A shift and a scale from a few rows."""

    def extremes(self) -> Array:
        """Each column's least and greatest value, as two rows."""

    def table(self) -> Array:
        """All rows. Asked for only where they are fewer than the columns."""

    def products(self, frame: Frame, n_groups: int) -> Array:
        """As in ``Tally``."""


class Recoding(NamedTuple):
    """From the confounds' columns in one tally to those in another."""

    matrix: Array  # takes the old columns, and a 1, to the new ones
    sources: Array  # the old column that each new one copies, or -1
    derived: Census  # of the new columns that copy none

    def census(self, old: Census, with_derived: bool = True) -> Census:
        derived = self.derived if with_derived else Census.empty(len(self.sources))
        if not len(old.values):
            return derived
        copied = Census(old.values[self.sources], old.counts[self.sources])
        return copied.where(self.sources >= 0, derived)


@dataclass(frozen=True)
class Tally:
    """``products[g]`` is the upper triangle of the weighted sum of ``[u, 1]' [u, 1]`` in group g.

    Group 0 has the rows that were not dealt at random; ``undealt`` is their census, and ``dealt``
    that of the others. ``room`` is how large each coordinate's sum of squares may become in this
    frame, or None if the frame cannot take more rows.
    """

    frame: Frame
    products: Array
    undealt: Census
    dealt: Census
    room: Array | None = None

    @classmethod
    def of(cls, rows: Rows, grouped: bool, census: Census) -> "Tally":
        """One pass; or two, if the first shows that its frame lost digits."""
        frame = rows.anchor()
        if not (np.maximum(np.abs(frame.shift), frame.scale) < LARGEST).all():
            raise FloatingPointError
        if rows.n_rows + 1 < rows.width:
            with np.errstate(invalid="ignore", over="ignore"):
                standardized = (rows.table() - frame.shift) / frame.scale
            if not np.isfinite(standardized).all():
                raise FloatingPointError
            basis = row_basis(standardized)
            frame = replace(frame, root=basis.T, inverse=basis)
        n_groups = groups.affordable_count(frame.size) * grouped
        nobody = Census.empty(rows.width)
        parts = (nobody, census) if n_groups else (census, nobody)
        first = cls(frame, rows.products(frame, n_groups), *parts)
        if not squares(first.products).max() < LARGEST:  # an outlier that the anchor did not see
            low, high = rows.extremes()
            if not np.abs([low, high]).max() < LARGEST or frame.root is not None:
                raise FloatingPointError
            frame = Frame(frame.shift, np.where(high > low, high - low, 1.0))
            first = cls(frame, rows.products(frame, n_groups), *parts)
        spread = first.spread()
        better, growth = suited_frame([spread])
        near = spread.mean**2 <= _FURTHEST_SHIFT * spread.covariance.diagonal()
        if better.root is None and frame.root is None and near.all():
            return first._with_room(growth)
        return cls(better, rows.products(better, n_groups), *parts)._with_room(growth)

    @classmethod
    def of_root(cls, mean: Array, root: Array, weight: float, census: Census) -> "Tally":
        """Of rows whose weighted scatter about their mean is ``root.T @ root``."""
        products = np.eye(len(root) + 1)
        products[-1, -1] = weight
        scale = np.abs(root).max(axis=0, initial=0)
        frame = Frame(mean, scale, root * reciprocal(scale))
        return cls(frame, products[None], census, Census.empty(len(mean)))

    @classmethod
    def pooled(cls, parts: Sequence["Tally"]) -> "Tally":
        """Carry each part's sums to a frame that suits them all, and add its groups to any."""
        frame, growth = suited_frame([part.spread() for part in parts])
        n_groups = groups.affordable_count(frame.size) * any(len(p.products) > 1 for p in parts)
        products = np.zeros((1 + n_groups, frame.size + 1, frame.size + 1))
        for part in parts:
            sources = np.flatnonzero(part.products[:, -1, -1])
            targets = groups.targets(products[:, -1, -1], sources)
            if frame.root is None and part.frame.root is None:
                ratio = np.where(squares(part.products) > 0, part.frame.scale, 0) / frame.scale
                step = (part.frame.shift - frame.shift) / frame.scale
                _add_rescaled(part.products, sources, ratio, step, targets, products)
                continue
            matrix = part.frame.map_to(frame)
            matrix[:-1][squares(part.products) == 0] = 0
            for source, target in zip(sources, targets):
                products[target] += np.triu(matrix.T @ mirrored(part.products[source]) @ matrix)
        undealt = reduce(operator.add, (part.undealt for part in parts))
        dealt = reduce(operator.add, (part.dealt for part in parts))
        if not n_groups:
            undealt, dealt = undealt + dealt, Census.empty(len(frame.scale))
        return cls(frame, products, undealt, dealt)._with_room(growth)

    @property
    def census(self) -> Census:
        return self.undealt + self.dealt

    def absorb(self, rows: HostRows) -> "Tally | None":
        """With more rows, if the frame suits them. They are added in place: this one is spent."""
        if self.room is None or not self.products.flags.carray:  # as joblib may map it
            return None
        grown = self._counting(rows.blocks)
        fits = rows.add_to(self.products, self.frame, self.room - squares(self.products))
        return grown if fits else None

    def spread(self) -> Spread:
        return self.spread_of(self.frame, self.products.sum(axis=0))

    @staticmethod
    def spread_of(frame: Frame, upper: Array) -> Spread:
        total = mirrored(upper)
        weight = float(total[-1, -1])
        total /= weight
        mean = total[-1, :-1]
        return Spread(frame, weight, mean, total[:-1, :-1] - np.outer(mean, mean))

    def mean_and_root(self) -> tuple[Array, Array]:
        """Of the columns: ``root.T @ root`` is their covariance, with the weight as divisor."""
        frame, _, mean, covariance = self.spread()
        sizes = np.sqrt(covariance.diagonal().clip(0))
        if frame.root is not None:  # here a small variance is rounding, and must stay small
            sizes = (sizes > 0) * sizes.max(initial=0)
        inverse = reciprocal(sizes)
        root = np.zeros((0, frame.size))
        if sizes.any():
            scaled = covariance * inverse * inverse[:, None]
            upper, pivots, rank, _ = lapack.dpstrf(scaled, tol=4 * len(sizes) * EPSILON)
            root = np.triu(upper[:rank])[:, pivots.argsort()] * sizes
        return frame.shift + frame.in_columns(mean), frame.in_columns(root)

    def groups_of(self, matrix: Array) -> Array:
        """The sums of ``[z, 1]' [z, 1]`` in every group, where ``z = (x - mean) @ matrix``."""
        frame = self.frame
        linear = matrix * frame.scale[:, None]
        linear = linear if frame.root is None else frame.root @ linear
        totals = self.products[:, :, -1].sum(axis=0)
        affine = np.block(
            [[linear, np.zeros((len(linear), 1))], [-totals[:-1] / totals[-1] @ linear, 1.0]]
        )
        found = np.zeros((len(self.products), affine.shape[1], affine.shape[1]))
        for group in np.flatnonzero(self.products[:, -1, -1]):
            found[group] = affine.T @ mirrored(self.products[group]) @ affine
        return found

    def recoded(self, order: Array, confounds: Recoding | None) -> "Tally":
        """With the views' columns in this order, where -1 is a column of zeros; and the rest."""
        frame, known = self.frame, order >= 0
        root = np.eye(frame.size) if frame.root is None else frame.root
        shift, scale = frame.shift[order] * known, np.where(known, frame.scale[order], 1.0)
        found, parts = root[:, order] * known, (self.undealt, self.dealt)
        undealt, dealt = (own.recoded(order) for own in parts)
        if confounds:
            matrix, sources = confounds.matrix, confounds.sources
            rest = slice(len(frame.scale) + 1 - len(matrix), None)
            scales = np.append(frame.scale[rest], 1.0)[sources]
            mixed = root[:, rest] @ (matrix[:-1] * frame.scale[rest, None] / scales)
            shift = np.append(shift, np.append(frame.shift[rest], 1) @ matrix)
            scale, found = np.append(scale, scales), np.hstack([found, mixed])
            is_dealt = bool(self.products[1:, -1, -1].any())  # a subject must count only once
            undealt = Census.side_by_side([undealt, confounds.census(parts[0][rest], not is_dealt)])
            dealt = Census.side_by_side([dealt, confounds.census(parts[1][rest], is_dealt)])
        return Tally(Frame(shift, scale, found), self.products, undealt, dealt)

    def ungrouped(self) -> "Tally":
        products = self.products.sum(axis=0, keepdims=True)
        return Tally(self.frame, products, self.census, Census.empty(len(self.frame.scale)))

    def _counting(self, blocks: Sequence[Block]) -> "Tally":
        if len(self.products) > 1:
            return Tally(
                self.frame, self.products, self.undealt, self.dealt.plus(blocks), self.room
            )
        return replace(self, undealt=self.undealt.plus(blocks))

    def _with_room(self, growth: float) -> "Tally":
        if not growth:
            return self
        found = squares(self.products)
        if self.frame.root is not None:
            found = np.maximum(found, self.products[:, -1, -1].sum())
        return replace(self, room=growth * found)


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
