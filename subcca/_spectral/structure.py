"""How every column correlates with every score, and the regressions that follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subcca._moments.factor import cholesky
from subcca._moments.moments import Moments
from subcca._moments.scores import deviations_or_ones
from subcca._runtime.kernels import Array
from subcca._views.layout import spans

_NO_VARIANCE = 1e-10


@dataclass(frozen=True)
class Structure:
    """The scores of all views stand side by side, ``counts[i]`` of them for view i."""

    scales: list[Array]  # each column's standard deviation; 0 for a constant or empty one
    columns: list[Array]  # the correlations of each view's columns with all scores
    scores: Array  # their covariance
    counts: list[int]
    empty: tuple[int, ...] = ()  # the columns, counted through all views, that had no number

    @classmethod
    def of(cls, moments: Moments, units: Sequence[Array]) -> "Structure":
        places = spans(moments.ranks)
        image = np.concatenate([moments.whitened[:, s] @ unit for s, unit in zip(places, units)], 1)
        return cls(
            [factor.scale for factor in moments.factors],
            [factor.loadings(image[span]) for factor, span in zip(moments.factors, places)],
            np.concatenate([unit.T @ image[span] for span, unit in zip(places, units)]),
            [unit.shape[1] for unit in units],
            moments.layout.empty,
        )

    def pick(self, views: Sequence[int]) -> Array:
        """The matrix that selects these views' scores."""
        identity, places = np.eye(len(self.scores)), spans(self.counts)
        return np.concatenate([identity[:, places[i]] for i in views], axis=1)

    def summed(self, views: Sequence[int]) -> Array:
        """The matrix that adds these views' scores, and gives the sums unit variance."""
        total = sum(self.pick([i])[:, : min(self.counts)] for i in views)
        variances = np.sum(total * (self.scores @ total), axis=0)
        return total / deviations_or_ones(variances)

    def precision(self, mixture: Array) -> Array:
        """The pseudo-inverse of the covariance of ``scores @ mixture``."""
        covariance = mixture.T @ self.scores @ mixture
        if (roots := cholesky(covariance)) and np.vdot(roots[1], roots[1]) < 1e6:
            return roots[1] @ roots[1].T
        return np.linalg.pinv(covariance, _NO_VARIANCE, hermitian=True)

    def to_columns(self, view: int, mixture: Array) -> Array:
        """Least squares: the matrix that takes ``scores @ mixture`` to a view's centred columns."""
        return self.precision(mixture) @ (self.columns[view] @ mixture).T * self.scales[view]

    def to_scores(self, view: int, mixture: Array) -> Array:
        """Least squares: the matrix that takes ``scores @ mixture`` to a view's scores."""
        return self.precision(mixture) @ mixture.T @ self.scores @ self.pick([view])

    def explained(self, view: int, by: Sequence[int]) -> Array:
        """The share of a view's standardized variance that each component of some views adds."""
        chosen, totals = self.pick(by), []
        components = np.concatenate([np.arange(self.counts[i]) for i in by])
        for count in range(max(self.counts[i] for i in by) + 1):
            mixture = chosen[:, components < count]
            cross = self.columns[view] @ mixture
            totals.append(np.sum((cross @ self.precision(mixture)) * cross))
        return np.diff(totals).clip(0) / np.count_nonzero(self.scales[view])
