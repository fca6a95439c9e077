"""What scores show on rows that their weights never saw (docs/inference.md, "Cross-fitting")."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import linalg, special

from subcca._base.kernels import Array
from subcca._data.clustered import VarianceTerms
from subcca._inference.bootstrap import satterthwaite_df

# Folds share their training rows, which can double the variance of their pooled correlation.
_FOLD_INFLATION = 2.0
_ROWS_PER_REGRESSOR, FEWEST_HELD_OUT = 5, 5
_NEARLY_ONE = 1 - 1e-12


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """Centred scores of shape (views, rows, components), with NaN where a row lacks a view."""

    scores: Array
    weights: Array
    terms: VarianceTerms
    training_share: float | None = None  # of the rows, if the scores are from refits on folds

    @cached_property
    def correlations(self) -> Array:
        """Each component's mean over the pairs of views."""
        return self._jackknife[0]

    def intervals(self, level: float) -> Array:
        """Limits for the correlations that the full fit's scores have in the population."""
        estimate, left_out = self._jackknife
        m = len(self.scores)
        least = 2 / (m * (m - 1)) / max(self._effective_n(self._weighted.any(axis=(0, 2))) - 3, 1)
        margin = self._margin(_fisher(left_out), least, (1 + level) / 2)
        lower, upper = np.tanh(_fisher(estimate) - margin), np.tanh(_fisher(estimate) + margin)
        return np.column_stack([lower, self._with_all_rows(upper)])

    def pvalues(self) -> Array:
        """One-sided, for a mean correlation of 0: the larger of a robust and a Gaussian test."""
        u, df = self._weighted, self.terms.df
        u = u / (np.linalg.norm(u, axis=1, keepdims=True) + 1e-150)
        products = (u.sum(axis=0) ** 2 - np.sum(u**2, axis=0)) / 2
        total, variance = products.sum(axis=0), np.sum(self.terms(products) ** 2, axis=0)
        robust = special.stdtr(df, -total / np.sqrt(variance + 1e-300))
        pairs, n = len(u) * (len(u) - 1) / 2, np.count_nonzero(u.any(axis=(0, 2)))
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
        errors, squares = np.zeros((2, len(used), 1))
        errors[used, 0], squares[used, 0] = (residuals @ worst) ** 2, (own @ worst) ** 2
        cosine = np.sqrt(max(1 - errors.sum(), 0))
        left_out = np.sqrt((1 - (errors.sum() - errors) / (1 - squares).clip(1e-12)).clip(0))
        lower = np.tanh(_fisher(cosine) - self._margin(_fisher(left_out), 1 / (n - 3), level))
        return float(np.degrees(np.arccos(max(lower[0], 0))))

    def others(self, view: int) -> Array:
        """The other views' scores. Where a row lacks one, the mean of the rest stands in."""
        others = np.delete(self.scores, view, axis=0)
        present = ~np.isnan(others)
        counts = np.where(present.any(axis=0), present.sum(axis=0), np.nan)
        return np.where(present, others, np.nansum(others, axis=0) / counts)

    @cached_property
    def _weighted(self) -> Array:
        return np.nan_to_num(self.scores) * np.sqrt(self.weights)[:, None]

    @cached_property
    def _jackknife(self) -> tuple[Array, Array]:
        """The mean correlations, and those without each row."""
        u, present = self._weighted, ~np.isnan(self.scores)
        pairs = list(combinations(range(len(u)), 2))
        whole, left_out = np.zeros(u.shape[2]), np.zeros(u.shape[1:])
        for i, j in pairs:
            both = present[i] & present[j]
            products = np.array([u[i] * u[j], u[i] ** 2, u[j] ** 2]) * both
            sums = products.sum(axis=1)
            whole += np.where(both.sum(axis=0) > 2, _ratio(sums), np.nan)
            left_out += _ratio(sums[:, None] - products)
        return whole / len(pairs), left_out / len(pairs)

    def _effective_n(self, used: Array) -> float:
        weights = self.weights[used]
        return float(weights.sum() ** 2 / (weights @ weights + 1e-300))

    def _margin(self, left_out: Array, least: float, level: float) -> Array:
        """Student's margin from the jackknife, and at least that for Gaussian rows."""
        squares = self.terms(left_out).T ** 2
        df = np.minimum(satterthwaite_df(squares), self.terms.df)
        margin = np.maximum(
            special.stdtrit(df, level) * np.sqrt(squares.sum(axis=1)),
            special.ndtri(level) * np.sqrt(least),
        )
        return np.asarray(margin * np.sqrt(_FOLD_INFLATION if self.training_share else 1))

    def _with_all_rows(self, correlations: Array) -> Array:
        """The most that the rest of the rows could add, if all that is lacking is their noise."""
        gain = 1 / (self.training_share or 1)
        return np.where(
            correlations > 0,
            gain * correlations / (1 + (gain - 1) * np.abs(correlations)),
            correlations,
        )


def _fisher(correlations: Array | float) -> Array:
    return np.arctanh(np.clip(correlations, -_NEARLY_ONE, _NEARLY_ONE))


def _ratio(sums: Array) -> Array:
    """The correlation from the sums of ``u v``, ``u²`` and ``v²``."""
    return np.asarray(sums[0] / np.sqrt((sums[1] * sums[2]).clip(1e-300))).clip(-1, 1)
