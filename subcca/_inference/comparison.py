"""The two sides of a test, one view and some others, and the sign flips that suit their shape."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import cholesky
from subcca._data.resampling import MIN_UNSHRUNK_RATIO, Resampler
from subcca._data.residuals import Residuals, squared_lengths
from subcca._data.ridge_flips import RidgeFlips, Side, in_ridge_metric
from subcca._data.sign_flips import Flips, FoldFlips, RowFlips, winsorize_rows
from subcca._moments.folds import N_FOLDS
from subcca._spectral.whitening import Whitening, shrunk_whitener, whiten


@dataclass(eq=False)
class Stage:
    """Rows that a component must convince from step ``first`` on, and what their tests share."""

    whitening: Whitening
    resampler: Resampler
    first: int
    # The last set of views in the ridge metric.
    ridge: dict[tuple[int, ...], tuple[dict[int, Side], Residuals]] = field(default_factory=dict)

    @cached_property
    def precision(self) -> Array | None:
        """The inverse of all views' whitened covariance, if that is well conditioned."""
        roots = cholesky(self.whitening.moments.whitened)
        return roots[1] @ roots[1].T if roots and np.abs(roots[1]).max() < 1e3 else None


class Comparison:
    """One view, of rank ``p``, against some others, of total rank ``q``."""

    def __init__(self, stage: Stage, view: int, others: Sequence[int]) -> None:
        self.stage, self.view, self.others = stage, view, others
        self.whitening, self.resampler = stage.whitening, stage.resampler
        self.R = self.whitening.unshrunk
        self.moments, self.span = self.whitening.moments, self.R.spans[view]
        self.p, self.q = self.R.sizes[view], sum(self.R.sizes[j] for j in others)

    @cached_property
    def rest(self) -> Array:
        return self.R.positions(self.others)

    @cached_property
    def whitener(self) -> Array:
        """The matrix that whitens the other views together."""
        if len(self.others) == 1:
            return np.eye(self.q)
        whitener = shrunk_whitener(self.R.of(self.others).matrix, 0.0)
        return whitener[:, whitener.any(axis=0)]

    def needs_shrinkage(self, below: int) -> bool:
        """Whether to test in the ridge metric, as shrunk fits do below this ratio of n to p + q."""
        ratio = self.moments.effective_n / (self.p + self.q)
        if not any(self.whitening.shrinkage[i] for i in (self.view, *self.others)):
            return len(self.others) > 1 and ratio < MIN_UNSHRUNK_RATIO
        return ratio < below

    def ridge_flips(self) -> Flips:
        views = tuple(sorted((self.view, *self.others)))
        if views not in self.stage.ridge:
            self.stage.ridge = {views: self._in_ridge_metric(views)}
        sides, layout = self.stage.ridge[views]
        return RidgeFlips(sides[self.view], [sides[j] for j in self.others], layout)

    def unshrunk_flips(self, centred: bool, n_folds: int = N_FOLDS) -> Flips:
        resampler, n, dimensions = self.resampler, self.moments.n, self.p + self.q
        if (folds := resampler.folds_to_flip(dimensions, n_folds)) is not None:
            flips = FoldFlips(folds, self.span, self.rest, self.whitener, centred)
            flips.terms /= np.sqrt(1 - self.moments.confound_df / n)  # residuals are too small
            return flips
        blocks = (self._rows(i).copy() for i in (self.view, *self.others))
        x, *rest = (winsorize_rows(z, n, float(np.vdot(z, z)) / n) for z in blocks)
        y = np.hstack(rest) @ self.whitener if len(rest) > 1 else rest[0]
        few = min(resampler.n_units, self.moments.effective_n) < MIN_UNSHRUNK_RATIO * dimensions
        groups = resampler.groups
        rows, lengths = Residuals.of([x, y, self._nuisance], groups), squared_lengths(x, y)
        if groups is not None:
            totals = np.column_stack([np.bincount(groups, side) for side in lengths.T])
            lengths = (totals / np.bincount(groups)[:, None])[rows.units]
        # Fitting confounds or a weighted mean spreads a large row over the others.
        adjusted = resampler.nuisance is not None
        *sides, nuisance = rows.blocks
        rows = replace(rows, blocks=sides).without(nuisance, lengths, few or adjusted, adjusted)
        return RowFlips(rows, few or adjusted)

    def _in_ridge_metric(self, views: Sequence[int]) -> tuple[dict[int, Side], Residuals]:
        factors, shrinkage = self.moments.factors, self.whitening.shrinkage
        blocks = [self._rows(i) @ factors[i].root if shrinkage[i] else self._rows(i) for i in views]
        groups = self.resampler.groups
        blocks += [self._nuisance] * len(views)
        if (present := self.resampler.present) is not None:
            blocks = [block * present[:, [i]] for block, i in zip(blocks, [*views, *views])]
        rows, sides = Residuals.of(blocks, groups), {}
        for i, block, nuisance in zip(views, rows.blocks, rows.blocks[len(views) :]):
            side = Side(block, nuisance, int(np.count_nonzero(factors[i].scale)))
            sides[i] = in_ridge_metric(side, shrinkage[i], rows.units)
        return sides, replace(rows, blocks=[])

    @property
    def _nuisance(self) -> Array:
        nuisance = self.resampler.nuisance
        return np.ones((self.moments.n, 1)) if nuisance is None else nuisance

    def _rows(self, view: int) -> Array:
        return self.resampler.rows[:, self.R.spans[view]]


def stages_of(whitening: Whitening, resampler: Resampler) -> list[Stage]:
    """Return the stages of a test, with the fit's shrinkage."""
    return [
        Stage(whitening if s is resampler else whiten(s.moments, whitening.shrinkage), s, first)
        for s, first in resampler.stages
    ]
