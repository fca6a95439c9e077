"""One view against some others, and the sign flips that suit their shape."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from subcca._inference.evidence import Evidence
from subcca._inference.flips import Flips, GroupFlips, RowFlips, tame
from subcca._inference.residuals import Residuals, squared_lengths
from subcca._moments.count import AMPLE_ROWS
from subcca._runtime.kernels import Array
from subcca._spectral.whitening import Whitening, automatic_shrinkage, shrunk_whitener
from subcca._views.layout import spans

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
        """Whitened only after centring, which must not tie rows of unequal size to one another."""
        views, moments = (self.view, *self.others), self.whitening.moments
        standardized, odds = [], []
        for i, z in zip(views, self._rows()):
            c = self.whitening.shrinkage[i]
            standardized.append(z @ moments.factors[i].root if c else z)
            shrunk = z @ self.whitening.maps[i] if c else z
            squares = np.einsum("ij,ij->i", shrunk, shrunk)
            odds.append(squares / (1 - squares * (1 - c) / (self.n - 1)))  # with the row left out
        sizes = np.column_stack([odds[0], sum(odds[1:])])
        rows = self._residuals(np.hstack(standardized), sizes, weighted=True)
        places = spans(self.plain.sizes[i] for i in views)
        x, *rest = (
            self._tamed(self._whitened(rows.values[:, place], self.whitening.shrinkage[i]))
            for i, place in zip(views, places)
        )
        y = np.hstack(rest)
        if len(self.others) > 1:
            y = self._whitened(
                y, automatic_shrinkage(self.n, [self.p, self.q], [self.p, self.q])[1]
            )
        return RowFlips(replace(rows, values=np.hstack([x, y])), self.p)

    def plain_flips(self, centred: bool) -> Flips:
        evidence = self.evidence
        ample = self.n >= AMPLE_ROWS * (self.p + self.q)
        if evidence.has_groups and (ample or evidence.views is None):
            flips = GroupFlips(evidence.groups, self.own, self.rest, self.joint, centred)
            flips.terms /= np.sqrt(1 - evidence.study.spent / self.n)  # residuals are too small
            return flips
        x, *rest = (self._tamed(z.copy()) for z in self._rows())
        y = np.hstack(rest) @ self.joint
        rows, sizes = np.hstack([x, y]), squared_lengths(x, y)
        crowded = min(evidence.n_units, self.effective_n) < CROWDED_ROWS * (self.p + self.q)
        return RowFlips(self._residuals(rows, sizes, crowded), self.p)

    def _residuals(self, rows: Array, sizes: Array, weighted: bool) -> Residuals:
        families, nuisance = self.evidence.families, self.evidence.study.nuisance
        if families is None and weighted:
            families = _copies(rows, max(self.plain.sizes))
        # Fitting confounds or a weighted mean spreads a large row over the others.
        weighted |= nuisance is not None
        return Residuals.about_mean(rows, sizes, families, nuisance, weighted)

    def _rows(self) -> list[Array]:
        return [self.evidence.rows[:, self.plain.spans[i]] for i in (self.view, *self.others)]

    def _whitened(self, rows: Array, shrinkage: float) -> Array:
        return rows @ shrunk_whitener(rows.T @ rows / (self.n - 1), shrinkage)

    def _tamed(self, rows: Array) -> Array:
        return tame(rows, self.n, float(np.vdot(rows, rows)) / self.n)


def _copies(rows: Array, rank: int) -> Array | None:
    """Number equal rows alike, if they are so few that one view has a dimension for each.

    Then they are copies, and not chance meetings of discrete values, and no new evidence.
    """
    if len(rows) <= rank + 1:
        return None
    prints = rows @ np.random.default_rng(0).standard_normal(rows.shape[1])
    order = prints.argsort()
    numbers = np.cumsum(np.diff(prints[order], prepend=prints.min()) > 1e-9 * prints.std())
    return numbers[order.argsort()] if numbers[-1] <= rank else None
