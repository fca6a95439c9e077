"""One view against some others, and the sign flips that suit their shape."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from subcca._inference.evidence import Evidence
from subcca._inference.flips import Flips, GroupFlips, RowFlips, tame
from subcca._inference.residuals import Residuals, squared_lengths
from subcca._inference.shrunk_flips import ShrunkFlips, Side, in_ridge_metric
from subcca._moments.count import AMPLE_ROWS
from subcca._runtime.kernels import Array
from subcca._spectral.whitening import Whitening, shrunk_whitener

# With fewer rows than this for each dimension, plain CCA has little power.
CROWDED_ROWS = 3


class Comparison:
    def __init__(
        self, whitening: Whitening, evidence: Evidence, view: int, others: Sequence[int]
    ) -> None:
        self.whitening, self.evidence, self.view, self.others = whitening, evidence, view, others
        self.plain, self.n = whitening.plain, whitening.moments.n
        self.effective_n = whitening.moments.effective_n
        self.own, self.rest = self.plain.spans[view], self.plain.positions(others)
        self.p, self.q = self.plain.sizes[view], len(self.rest)

    @cached_property
    def joint(self) -> Array:
        """What whitens the other views together."""
        if len(self.others) == 1:
            return np.eye(self.q)
        joint = shrunk_whitener(self.plain.of(self.others).matrix, 0.0)
        return joint[:, joint.any(axis=0)]

    def needs_shrinkage(self, rows_per_dimension: int) -> bool:
        """Whether to test in the shrunk metric, as a shrunk fit does with fewer rows than this."""
        crowding = self.effective_n / (self.p + self.q)
        if not any(self.whitening.shrinkage[i] for i in (self.view, *self.others)):
            return len(self.others) > 1 and crowding < CROWDED_ROWS
        return crowding < rows_per_dimension

    def shrunk_flips(self) -> Flips:
        views = sorted((self.view, *self.others))
        key = tuple((i, self.whitening.shrinkage[i]) for i in views)
        if key != self.evidence.shrunk_rows[0]:  # each view in turn meets the same others
            self.evidence.shrunk_rows = key, self._in_ridge_metric(views)
        sides, layout = self.evidence.shrunk_rows[1]
        return ShrunkFlips(sides[self.view], [sides[j] for j in self.others], layout)

    def _in_ridge_metric(self, views: list[int]) -> tuple[dict[int, Side], Residuals]:
        factors, shrinkage = self.whitening.moments.factors, self.whitening.shrinkage
        blocks = [self._rows(i) @ factors[i].root if shrinkage[i] else self._rows(i) for i in views]
        families = self._families(blocks)
        blocks += [self._nuisance] * len(views)
        if (present := self.evidence.study.present) is not None:
            blocks = [block * present[:, [i]] for block, i in zip(blocks, views * 2)]
        rows, sides = Residuals.of(blocks, families), {}
        for i, own, nuisance in zip(views, rows.blocks, rows.blocks[len(views) :]):
            view = Side(own, nuisance, int(np.count_nonzero(factors[i].scale)))
            sides[i] = in_ridge_metric(view, shrinkage[i], rows.units)
        return sides, replace(rows, blocks=[])

    def plain_flips(self, centred: bool) -> Flips:
        evidence = self.evidence
        ample = self.n >= AMPLE_ROWS * (self.p + self.q)
        if evidence.has_groups and (ample or evidence.views is None):
            flips = GroupFlips(evidence.groups, self.own, self.rest, self.joint, centred)
            flips.terms /= np.sqrt(1 - evidence.study.spent / self.n)  # residuals are too small
            return flips
        x, *rest = (self._tamed(self._rows(i).copy()) for i in (self.view, *self.others))
        y = np.hstack(rest) @ self.joint
        crowded = min(evidence.n_units, self.effective_n) < CROWDED_ROWS * (self.p + self.q)
        families = self._families([x, y]) if crowded else evidence.families
        rows, sizes = Residuals.of([x, y, self._nuisance], families), squared_lengths(x, y)
        if families is not None:
            totals = np.column_stack([np.bincount(families, side) for side in sizes.T])
            sizes = (totals / np.bincount(families)[:, None])[rows.units]
        # Fitting confounds or a weighted mean spreads a large row over the others.
        several = evidence.study.nuisance is not None
        *sides, nuisance = rows.blocks
        rows = replace(rows, blocks=sides).without(nuisance, sizes, crowded or several, several)
        return RowFlips(rows, crowded or several)

    @property
    def _nuisance(self) -> Array:
        nuisance = self.evidence.study.nuisance
        return np.ones((self.n, 1)) if nuisance is None else nuisance

    def _families(self, blocks: list[Array]) -> Array | None:
        families, rank = self.evidence.families, max(self.plain.sizes) + self.evidence.study.spent
        return _copies(np.hstack(blocks), rank) if families is None else families

    def _rows(self, view: int) -> Array:
        return self.evidence.rows[:, self.plain.spans[view]]

    def _tamed(self, rows: Array) -> Array:
        return tame(rows, self.n, float(np.vdot(rows, rows)) / self.n)


def _copies(rows: Array, rank: int) -> Array | None:
    """Number equal rows alike, if they are so few that a view and the confounds span them all.

    Then they are copies, and not chance meetings of discrete values, and no new evidence.
    """
    if len(rows) <= rank + 1:
        return None
    prints = rows @ np.random.default_rng(0).standard_normal(rows.shape[1])
    order = prints.argsort()
    numbers = np.cumsum(np.diff(prints[order], prepend=prints.min()) > 1e-9 * prints.std())
    return numbers[order.argsort()] if numbers[-1] <= rank else None
