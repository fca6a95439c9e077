"""What scores show on rows that their weights never saw (docs/inference.md, "Cross-fitting")."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from subcca._base.kernels import Array
from subcca._data.clustered import VarianceTerms
from subcca._inference.bootstrap import satterthwaite_df
from subcca._input.connection import neighbours, pairs_of

# Folds share their training rows, which can double the variance of their pooled correlation.
_FOLD_INFLATION = 2.0
# Fisher's z is taken to grow at most as this multiple of the log of the training rows.
_STEEPEST = 1.75
_ROWS_PER_REGRESSOR, FEWEST_HELD_OUT, _FEWEST_DF = 5, 5, 8
_NEARLY_ONE = 1 - 1e-12


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """Centred scores of shape (views, rows, components), with NaN where a row lacks a view."""

    scores: Array
    weights: Array
    terms: VarianceTerms
    training_share: float | None = None  # of the rows, if the scores are from refits on folds
    connected: Array | None = None  # the pairs of views that count, unless all do

    @cached_property
    def correlations(self) -> Array:
        """Each component's mean over the pairs of views."""
        return self._linearized[0]

    def intervals(self, level: float, fitted: Array | float = 1.0) -> Array:
        """Limits for the correlations that the full fit's scores have in the population.

        That fit had more rows than a refit, and may do better, but not beyond its ``fitted`` ones.
        """
        estimate, influence = self._linearized
        n, z = self._effective_n(np.asarray(self._weighted.any(axis=(0, 2)))), _fisher(estimate)
        least = 1 / len(self._pairs) / max(n - 3, 1)
        margin = self._margin(influence / (1 - np.tanh(z) ** 2), least, (1 + level) / 2)
        gain = np.clip(_fisher(fitted) - z, 0, -_STEEPEST * np.log(self.training_share or 1))
        return np.tanh(np.column_stack([z - margin, z + margin + gain]))

    def pvalues(self) -> Array:
        """One-sided, for a mean correlation of 0: the larger of a robust and a Gaussian test."""
        u, df = self._weighted, self.terms.df
        u = u / (np.linalg.norm(u, axis=1, keepdims=True) + 1e-150)
        products = np.sum([u[i] * u[j] for i, j in self._pairs], axis=0)
        total, variance = products.sum(axis=0), np.sum(self.terms(products) ** 2, axis=0)
        robust = special.stdtr(df, -total / np.sqrt(variance + 1e-300))
        pairs, n = len(self._pairs), int(np.count_nonzero(u.any(axis=(0, 2))))
        z = _fisher(total / pairs) * np.sqrt(pairs * max(n - 3, 1))
        return np.maximum(robust, special.ndtr(-z))

    def angle(self, view: int, count: int, level: float) -> float:
        """An upper limit for the angle from a view's first scores to the span of the others'."""
        others = self.others(view)[..., :count]
        used = ~np.isnan(self.scores[view, :, 0] + others[0, :, 0])
        roots, n = np.sqrt(self.weights[used])[:, None], self._effective_n(used)
        if n < count + FEWEST_HELD_OUT:
            return 90.0
        few = others[:, 0].size * _ROWS_PER_REGRESSOR <= n
        basis = linalg.orth((np.hstack([*others]) if few else others.sum(axis=0))[used] * roots)
        own = linalg.orth(self.scores[view, used, :count] * roots)
        if own.shape[1] < count:
            return 90.0
        leverage = np.sum(basis**2, axis=1, keepdims=True).clip(0, _NEARLY_ONE)
        residuals = (own - basis @ (basis.T @ own)) / np.sqrt(1 - leverage)
        worst = np.linalg.eigh(residuals.T @ residuals)[1][:, -1]
        errors, squares = (residuals @ worst) ** 2, (own @ worst) ** 2
        if (cosine := np.sqrt(max(1 - errors.sum(), 0))) == 0:
            return 90.0
        influence = np.zeros((len(used), 1))
        influence[used, 0] = (squares - errors / (errors.sum() + 1e-300)) / (2 * cosine)
        lower = np.tanh(_fisher(cosine) - self._margin(influence, 1 / (n - 3), level))
        return float(np.degrees(np.arccos(max(lower[0], 0))))

    def predicted(self, view: int) -> Array:
        """The other views' scores, each weighted by how well it predicts this view's; or NaN."""
        own, others = self.scores[view], self.others(view)
        table = np.nan_to_num(np.concatenate([others, own[None]]) + 0 * own).transpose(2, 0, 1)
        products = table * self.weights @ table.mT
        slopes = np.linalg.pinv(products[:, :-1, :-1], hermitian=True) @ products[:, :-1, -1:]
        slopes = slopes[..., 0].clip(1e-9)
        shares = slopes / slopes.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("ai,ina->na", shares, others) + 0 * own)

    def others(self, view: int) -> Array:
        """The other views' scores. Where a row lacks one, the mean of the rest stands in."""
        others = self.scores[neighbours(view, len(self.scores), self.connected)]
        present = ~np.isnan(others)
        counts = np.where(present.any(axis=0), present.sum(axis=0), np.nan)
        return np.where(present, others, np.nansum(others, axis=0) / counts)

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return pairs_of(len(self.scores), self.connected)

    @cached_property
    def _weighted(self) -> Array:
        return np.nan_to_num(self.scores) * np.sqrt(self.weights)[:, None]

    @cached_property
    def _linearized(self) -> tuple[Array, Array]:
        """The mean correlations, and each row's influence on them."""
        z, present = self._weighted, ~np.isnan(self.scores)
        pairs = self._pairs
        total, influence = np.zeros(z.shape[2]), np.zeros(z.shape[1:])
        for i, j in pairs:
            both = present[i] & present[j]
            u, v = (x / (np.linalg.norm(x, axis=0) + 1e-150) for x in (z[i] * both, z[j] * both))
            r = np.sum(u * v, axis=0)
            total += np.where(both.sum(axis=0) > 2, r, np.nan)
            influence += u * v - r * (u**2 + v**2) / 2
        return total / len(pairs), influence / len(pairs)

    def _effective_n(self, used: Array) -> float:
        weights = self.weights[used]
        return float(weights.sum() ** 2 / (weights @ weights + 1e-300))

    def _margin(self, influence: Array, least: float, level: float) -> Array:
        """Student's margin from the sandwich variance, and at least that for Gaussian rows."""
        squares = self.terms(influence).T ** 2
        df = np.minimum(satterthwaite_df(squares).clip(_FEWEST_DF), max(self.terms.df, 1))
        margin = np.maximum(
            special.stdtrit(df, level) * np.sqrt(squares.sum(axis=1)),
            special.ndtri(level) * np.sqrt(least),
        )
        return np.asarray(margin * np.sqrt(_FOLD_INFLATION if self.training_share else 1))


def centred(values: Array, weights: Array) -> Array:
    """Less the weighted means of the rows that are not NaN. The rows are the last axis but one."""
    sums, totals = weights @ np.nan_to_num(values), weights @ ~np.isnan(values)
    return np.asarray(values - (sums / (totals + 1e-300))[..., None, :])


def _fisher(correlations: Array | float) -> Array:
    return np.arctanh(np.clip(correlations, -_NEARLY_ONE, _NEARLY_ONE))
