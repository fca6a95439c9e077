"""A Gaussian model of the scores given the outcome. Leaving a view out gives its marginal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import linalg, optimize, special

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._model.project import rows_by_views

_MOST_VIEWS_FOR_ALL_SUBSETS, _MOST_CALIBRATING_ROWS = 6, 2000
Subset = tuple[int, ...]


@dataclass(frozen=True)
class Head:
    """``scores = design @ coefficients + noise``, with all views' scores side by side."""

    coefficients: Array
    covariance: Array  # of the noise

    def predict(self, scores: Array) -> Array:
        """From scores of shape (views, rows, components), with NaN where a row lacks a view."""
        order, parts = [np.zeros(0, int)], [self._predict(scores[:, :0], ())]
        for subset, rows in _by_subset(scores):
            order.append(rows)
            parts.append(self._predict(scores[:, rows], subset))
        return np.concatenate(parts)[np.concatenate(order).argsort()]

    def losses(self, predictions: Array, outcome: Array) -> Array:
        raise NotImplementedError

    def _predict(self, scores: Array, subset: Subset) -> Array:
        raise NotImplementedError

    def _marginal(self, scores: Array, subset: Subset) -> tuple[Array, Array, Array]:
        """These views' scores and coefficients, and their noise's covariance."""
        _, n, k = scores.shape
        at = (np.array(subset, int)[:, None] * k + np.arange(k)).ravel()
        table = scores[list(subset)].transpose(1, 0, 2).reshape(n, len(at))
        return table, self.coefficients[:, at], self.covariance[np.ix_(at, at)]


@saved_as("class_head", "coefficients covariance counts df exponents")
@dataclass(frozen=True)
class ClassHead(Head):
    """Discriminant analysis with Geisser's (1964) predictive densities, which are Student's t."""

    counts: Array  # each class's effective rows
    df: float
    exponents: dict[Subset, float]  # of the likelihood, which temper it for each subset of views

    @classmethod
    def fit(cls, scores: Array, outcome: Array, weights: Array, n: float) -> "ClassHead":
        coefficients, covariance, df = _regress(scores, outcome, weights, n)
        return cls(coefficients, covariance, n * (weights @ outcome) / weights.sum(), df, {})

    def calibrated(
        self, scores: Array, outcome: Array, weights: Array, folds: Array
    ) -> "ClassHead":
        """Flatten densities that are too sure of rows which they were not fitted to."""
        m, present, exponents, heads = len(scores), ~np.isnan(scores[..., 0]), {}, {}
        for fold in np.unique(folds):
            train, heads[fold] = folds != fold, self
            if present[:, train].any(axis=1).all():
                n = self.counts.sum() * train.mean()
                heads[fold] = self.fit(scores[:, train], outcome[train], weights[train], n)
        for size in range(1, m + 1):
            few = m <= _MOST_VIEWS_FOR_ALL_SUBSETS or size == 1
            for subset in combinations(range(m if few else size), size):
                rows = np.flatnonzero(present[list(subset)].all(axis=0))
                rows = rows[:: len(rows) // _MOST_CALIBRATING_ROWS + 1]
                logs = np.empty(outcome[rows].shape)
                for fold, head in heads.items():
                    test = folds[rows] == fold
                    logs[test] = head._log_densities(scores[:, rows[test]], subset)
                exponents[subset] = self._best_exponent(logs, outcome[rows] * weights[rows, None])
        return replace(self, exponents=exponents)

    def losses(self, predictions: Array, outcome: Array) -> Array:
        return np.asarray(-np.log(np.vecdot(predictions, outcome).clip(1e-15)))

    def _predict(self, scores: Array, subset: Subset) -> Array:
        exponent = self.exponents.get(subset) or self.exponents.get(tuple(range(len(subset))), 1)
        return self._probabilities(exponent * self._log_densities(scores, subset))

    def _probabilities(self, logs: Array) -> Array:
        return np.asarray(special.softmax(logs + np.log(self.counts.clip(1e-300)), axis=1))

    def _log_densities(self, scores: Array, subset: Subset) -> Array:
        table, means, covariance = self._marginal(scores, subset)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
        z, spread = table @ whitener, 1 + 1 / self.counts.clip(0.5)
        squares = np.column_stack([np.sum((z - mean) ** 2, axis=1) for mean in means @ whitener])
        tails = (self.df + z.shape[1]) * np.log1p(squares / spread / self.df)
        return np.asarray(-(tails + z.shape[1] * np.log(spread)) / 2)

    def _best_exponent(self, logs: Array, counted: Array) -> float:
        def slope(exponent: float) -> float:
            expected = self._probabilities(exponent * logs) * counted.sum(axis=1, keepdims=True)
            return float(np.sum((expected - counted) * logs))

        if slope(1) <= 0 or slope(1e-3) >= 0:
            return 1.0 if slope(1) <= 0 else 1e-3
        return float(optimize.brentq(slope, 1e-3, 1))


@saved_as("response_head", "coefficients covariance means scales correlations")
@dataclass(frozen=True)
class ResponseHead(Head):
    """The responses' conditional mean. The design is 1, and the standardized responses."""

    means: Array
    scales: Array
    correlations: Array

    @classmethod
    def fit(cls, scores: Array, outcome: Array, weights: Array, n: float) -> "ResponseHead":
        means = np.average(outcome, 0, weights)
        scales = np.sqrt(np.average((outcome - means) ** 2, 0, weights)) + 1e-300
        z = (outcome - means) / scales * (np.ptp(outcome, axis=0) > 0)
        fitted = _regress(scores, np.column_stack([np.ones(len(z)), z]), weights, n)
        return cls(*fitted[:2], means, scales, z.T * weights @ z / weights.sum())

    def losses(self, predictions: Array, outcome: Array) -> Array:
        errors = (predictions - outcome) / self.scales * (self.correlations.diagonal() > 0)
        return np.asarray(np.mean(errors**2, axis=1))

    def _predict(self, scores: Array, subset: Subset) -> Array:
        table, coefficients, covariance = self._marginal(scores, subset)
        cross = self.correlations @ coefficients[1:]
        slopes = np.linalg.solve(coefficients[1:].T @ cross + covariance, cross.T)
        return np.asarray(self.means + (table - coefficients[0]) @ slopes * self.scales)


def _regress(scores: Array, design: Array, weights: Array, n: float) -> tuple[Array, Array, float]:
    """Each view on the rows that have it; and the noise's df, from ``n`` independent rows."""
    coefficients, residuals, roots = [], [], np.sqrt(weights / weights.sum())[:, None]
    for own in scores:
        present = ~np.isnan(own[:, 0])
        mean = np.average(own[present], 0, weights[present])
        centred = (own[present] - mean) * roots[present]
        slopes = np.linalg.lstsq(design[present] * roots[present], centred, rcond=1e-10)[0]
        # A class that this view never saw has the view's mean.
        coefficients.append(slopes + np.outer(_intercept(design), mean))
        residuals.append(np.nan_to_num(own - design @ coefficients[-1]) * roots)
    table, seen = np.hstack(residuals), np.hstack([*~np.isnan(scores)]) * roots
    size, df = table.shape[1], max(n - design.shape[1], 1)
    covariance = table.T @ table / (seen.T @ seen + 1e-300) * max(n / df, 1)
    # A prior of independent noise, worth half a row for each score, keeps it well conditioned.
    share = size / (size + 2 * df)
    values, vectors = linalg.eigh((1 - share) * covariance + share * np.diag(covariance.diagonal()))
    return np.hstack(coefficients), vectors * np.abs(values).clip(1e-8) @ vectors.T, df


def _intercept(design: Array) -> Array:
    """The coefficients that give a column of ones: of all classes, or of the first column."""
    return np.eye(design.shape[1])[0] if (design[:, 0] == 1).all() else np.ones(design.shape[1])


def _by_subset(scores: Array) -> Iterator[tuple[Subset, Array]]:
    for pattern, rows in rows_by_views(~np.isnan(scores[..., 0]), np.arange(scores.shape[1])):
        yield tuple(pattern), rows
