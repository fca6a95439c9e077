"""One view against some others, and the sign flips that suit their shape."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from subcca._inference.evidence import Evidence
from subcca._inference.flips import Flips, GroupFlips, RowFlips, tame
from subcca._runtime.kernels import Array
from subcca._spectral.whitening import AMPLE_ROWS, Whitening, automatic_shrinkage, shrunk_whitener

# With fewer rows than this for each dimension, plain CCA has little power.
CROWDED_ROWS = 3


class Comparison:
    def __init__(
        self, whitening: Whitening, evidence: Evidence, view: int, others: Sequence[int]
    ) -> None:
        self.whitening, self.evidence, self.view, self.others = whitening, evidence, view, others
        self.plain, self.n = whitening.plain, whitening.moments.n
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
        crowding = self.n / (self.p + self.q)
        if not any(self.whitening.shrinkage[i] for i in (self.view, *self.others)):
            return len(self.others) > 1 and crowding < CROWDED_ROWS
        return crowding < rows_per_dimension

    def shrunk_flips(self) -> Flips:
        x, y = self._tamed_rows(shrunk=True)
        if len(self.others) > 1:
            _, shrinkage = automatic_shrinkage(self.n, [self.p, self.q], [self.p, self.q])
            y = y @ shrunk_whitener(y.T @ y / (self.n - 1), shrinkage)
        return RowFlips(x, y, self.evidence.families)

    def plain_flips(self, centred: bool) -> Flips:
        evidence = self.evidence
        ample = self.n >= AMPLE_ROWS * (self.p + self.q)
        if evidence.has_groups and (ample or evidence.views is None):
            return GroupFlips(evidence.groups, self.own, self.rest, self.joint, centred)
        x, y = self._tamed_rows(shrunk=False)
        return RowFlips(x, y @ self.joint, evidence.families)

    def _tamed_rows(self, shrunk: bool) -> tuple[Array, Array]:
        views = []
        for i in (self.view, *self.others):
            rows = self.evidence.rows[:, self.plain.spans[i]]
            rows = (
                rows @ self.whitening.maps[i]
                if shrunk and self.whitening.shrinkage[i]
                else rows.copy()
            )
            views.append(tame(rows, self.n, float(np.vdot(rows, rows)) / self.n))
        return views[0], np.hstack(views[1:])
