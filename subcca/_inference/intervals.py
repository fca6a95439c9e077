"""Confidence intervals for correlations, loadings and weights, from the linearized bootstrap.

A linearized resample stays beside the fit, so it can neither flip a sign nor swap two components.
Where the population could, the component is not identified, and its intervals are wide.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import special

from subcca._base.draws import Draws
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._base.text import percent, table
from subcca._data.prepare import Data
from subcca._data.resampling import Resampler
from subcca._inference.bootstrap import (
    Estimand,
    Linearization,
    LinearizedBootstrap,
    freedom,
    two_sided,
    why_unidentified,
)
from subcca._inference.columns import Columns, Estimate
from subcca._inference.ranks import pairwise_ranks
from subcca._moments.moments import Moments
from subcca._spectral.components import Components, score_covariances
from subcca._spectral.whitening import unshrunk_blocks, whiten

# The corrections for bias are themselves estimates, and may be off by this share.
_BIAS_DOUBT = 0.15
# Tied components push their correlations apart, by more than the correction can see.
_TIED_WIDENING = 1.5
# Room for the error of the weights' own limit, which follows from the covariance.
_WEIGHT_ROOM = 1.5


@dataclass(frozen=True, eq=False, repr=False)
class Intervals:
    """Lower and upper limits, along the last axis of each array.

    Attributes
    ----------
    correlations : array of shape (n_components, 2)
        For ``canonical_correlations_``.
    corrected : array of shape (n_components,)
        Those correlations without their upward bias; NaN for what may be pure noise.
    loadings, weights : list of arrays of shape (n_columns, n_components, 2)
        One for each view.
    identified : list of arrays of shape (n_components,)
        For each view, whether the data determines each component. If not, its loadings may be
        anything from -1 to 1, and its weights anything that gives unit variance.
    reasons : tuple of str
        For each component, why some view does not identify it, or "".
    level : float
    """

    correlations: Array
    corrected: Array
    loadings: list[Array]
    weights: list[Array]
    identified: list[Array]
    reasons: tuple[str, ...]
    level: float
    _fit: Array  # what tells the fit that these belong to from any other

    def __repr__(self) -> str:
        rows = []
        for a, (centre, ends) in enumerate(zip(self.corrected, self.correlations)):
            clear = [(own[:, a].prod(axis=1) > 0).sum() for own in self.loadings]
            total = sum(map(len, self.loadings))
            rows.append((a + 1, *(f"{x:.3f}" for x in (centre, *ends)), f"{sum(clear)} of {total}"))
        return table(
            f"Canonical correlations, corrected for bias, at {percent(self.level)}",
            ("component", "corrected", "lower", "upper", "loadings clear of 0"),
            rows,
            [f"Component {a + 1} {why}." for a, why in enumerate(self.reasons) if why],
        )


def intervals(
    estimand: Estimand, fitted: list[Array], data: Data, level: float, draws: Draws
) -> Intervals:
    """Around the solution without shrinkage, with the signs of the ``fitted`` directions."""
    if (reason := why_unidentified(estimand, data)) or not any(W.size for W in fitted):
        return _unknown(data.moments, fitted, reason, level)
    linearization = estimand.linearize(data.moments)
    return _intervals(linearization, estimand.is_significant, fitted, data.resampler, level, draws)


def _intervals(
    linearization: Linearization,
    significant: bool,
    fitted: list[Array],
    resampler: Resampler,
    level: float,
    draws: Draws,
) -> Intervals:
    fit, factors = (
        LinearizedBootstrap(linearization, resampler, level, columns=True),
        resampler.moments.factors,
    )
    if fit.outlier:
        return _unknown(resampler.moments, fitted, fit.outlier, level)
    columns = Columns(fit, fitted, significant)
    # Sparse columns that happen never to meet have almost no pull, yet are as uncertain as any.
    gaussian = LinearizedBootstrap(linearization, resampler, level, columns=True, gaussian=True)
    floors = Columns(gaussian, fitted, significant)
    variances = fit.influence.on_variances()
    bootstrap = _Bootstrap(variances[0].shape[1], level, draws, resampler.rng)
    draws.bar.total = len(factors)
    loadings, weights = [], []
    for i, own in enumerate(factors):
        factor = replace(own, scale=np.sign(own.scale))  # the squares of some units would overflow
        estimates = columns.loadings_and_weights(i, factor, variances[i])
        loading, weight = map(bootstrap.limits, estimates, floors.least_variances(i, factor))
        # These are the most that any score of unit variance can have.
        heaviest = _WEIGHT_ROOM * np.linalg.norm(factor.weights(), axis=1)
        for limits, most in ((loading, factor.scale), (weight, heaviest)):
            limits[:, ~columns.identified[i]] = np.outer(most, [-1, 1])[:, None]
        loadings.append(loading.clip(-1, 1))
        weights.append(weight * reciprocal(own.scale)[:, None, None])
        draws.bar.update()
    correlations = _correlation_limits(columns, bootstrap, resampler)
    found = Intervals(
        *correlations,
        loadings,
        weights,
        columns.identified,
        columns.reasons,
        level,
        _signature(resampler.moments, fitted),
    )
    if fit.variant is None:
        return found
    return _either(found, _intervals(fit.variant, significant, fitted, resampler, level, draws))


def _signature(moments: Moments, fitted: list[Array]) -> Array:
    loadings = [factor.loadings(W) for factor, W in zip(moments.factors, fitted)]
    return _joined(loadings, score_covariances(unshrunk_blocks(moments), fitted), moments.n)


def _joined(loadings: list[Array], pair_correlations: Array, n: int) -> Array:
    return np.concatenate([*loadings, pair_correlations, n], axis=None)


class _Bootstrap:
    """The bootstrap-t of a sum of pulls, which follows their skewness and their tails."""

    def __init__(self, units: int, level: float, draws: Draws, rng: np.random.Generator):
        self.level, self.draws = level, draws
        self.counts = rng.multinomial(units, np.full(units, 1 / units), draws.count) * 1.0

    def limits(
        self, estimate: Estimate, least: Array | float = 0.0, widening: Array | float = 1.0
    ) -> Array:
        values, pulls, bias, bias_variance = estimate
        rows = pulls.reshape(-1, pulls.shape[-1])
        quantiles = self.draws.share(self._quantiles, rows).reshape(*bias.shape, 2)
        errors = widening * np.sqrt(np.sum(pulls**2, axis=-1) + bias_variance.clip(0))
        student = special.stdtrit(freedom(pulls**2), (1 + self.level) / 2)
        reach = np.maximum(quantiles * [1, -1], student[..., None]) * errors[..., None]
        reach = np.maximum(reach, np.asarray(two_sided(self.level) * np.sqrt(least))[..., None])
        reach += _BIAS_DOUBT * np.abs(bias)[..., None]
        ends = np.stack([values.min(axis=0), values.max(axis=0)], axis=-1)
        return ends - bias[..., None] + reach * [-1, 1]

    def _quantiles(self, pulls: Array) -> Array:
        """The upper and the lower one of each row's studentized sum."""
        pulls = pulls - pulls.mean(axis=1, keepdims=True)
        sums = pulls @ self.counts.T
        variances = pulls**2 @ self.counts.T - sums**2 / pulls.shape[1]
        shares = [(1 + self.level) / 2, (1 - self.level) / 2]
        return np.quantile(sums / np.sqrt(variances.clip(1e-300)), shares, axis=1).T


def _correlation_limits(
    columns: Columns, bootstrap: _Bootstrap, resampler: Resampler
) -> tuple[Array, Array]:
    """The limits, and the corrected estimates."""
    estimate, m, blocks = columns.correlations(), len(columns.units), columns.fit.blocks
    firm = np.logical_and.reduce([flags[: columns.k] for flags in columns.identified])
    limits = bootstrap.limits(estimate, widening=np.where(firm, 1, _TIED_WIDENING))
    corrected = estimate.values[0] - estimate.bias
    # A correlation's error shrinks towards 1, so the limits are laid off on Fisher's scale.
    centres = corrected.clip(1e-9 - 1, 1 - 1e-9)[:, None]
    limits = np.tanh(np.arctanh(centres) + (limits - centres) / (1 - centres**2))
    limits[:, 1] = np.maximum(limits[:, 1], corrected)
    if not firm.all():
        # A pair's correlation that noise could give may be 0, whatever its estimated bias.
        level = (1 - bootstrap.level) / 2
        ranks = pairwise_ranks(whiten(resampler.moments, [0.0] * m), resampler, level, 0)
        values, noise = score_covariances(blocks, columns.units), []
        for i, j in combinations(range(m), 2):
            ceiling = np.linalg.svdvals(blocks[i, j])[ranks[i, j] :].max(initial=0) + 1e-9
            noise.append(values[i, j] * (np.abs(values[i, j]) <= ceiling) * ~firm)
        lowest = estimate.values[0] - np.mean(np.maximum(noise, 0), axis=0)
        highest = estimate.values[0] - np.mean(np.minimum(noise, 0), axis=0)
        noisy, reach = np.any(noise, axis=0), np.diff(limits)[:, 0] / 2
        limits[noisy, 0] = np.minimum(limits[:, 0], lowest - reach)[noisy]
        limits[noisy, 1] = np.maximum(limits[:, 1], highest)[noisy]
        corrected[np.all(noise, axis=0)] = np.nan
    limits = limits.clip(0 if m == 2 else -1, 1)
    return limits, corrected.clip(*limits.T)


def _unknown(moments: Moments, fitted: list[Array], reason: str, level: float) -> Intervals:
    factors, ranks = moments.factors, [W.shape[1] for W in fitted]

    def anything(shape: tuple[int, ...], size: float) -> Array:
        return np.ones((*shape, 1)) * [-size, size]

    shapes, k = [(len(f.scale), rank) for f, rank in zip(factors, ranks)], min(ranks)
    return Intervals(
        anything((k,), 1).clip(0 if len(ranks) == 2 else -1),
        np.full(k, np.nan),
        [anything(shape, 1) for shape in shapes],
        [anything(shape, np.inf) for shape in shapes],
        [np.zeros(rank, dtype=bool) for rank in ranks],
        (f"has no interval: {reason}",) * max(ranks),
        level,
        _signature(moments, fitted),
    )


def _either(first: Intervals, second: Intervals) -> Intervals:
    def hull(a: Array, b: Array) -> Array:
        return np.stack([np.minimum(a, b)[..., 0], np.maximum(a, b)[..., 1]], axis=-1)

    return Intervals(
        hull(first.correlations, second.correlations),
        first.corrected,
        list(map(hull, first.loadings, second.loadings)),
        list(map(hull, first.weights, second.weights)),
        list(map(np.logical_and, first.identified, second.identified)),
        tuple(a or b for a, b in zip(first.reasons, second.reasons)),
        first.level,
        first._fit,
    )


def belong_to(intervals: Intervals, components: Components, n: int) -> bool:
    """Whether these are the intervals of the fit that has these components."""
    shapes = [x.shape[:2] for x in intervals.loadings] == [x.shape for x in components.loadings]
    numbers = _joined(components.loadings, components.pair_correlations, n)
    return shapes and np.allclose(intervals._fit, numbers, 0, 1e-4)
