"""Confidence intervals for correlations, loadings and weights, from the linearized bootstrap.

A linearized resample stays beside the fit, so it can neither flip a sign nor swap two components.
Where the population could, the component is not identified, and its intervals are wide.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import special

from subcca._base.draws import Draws
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._base.text import percent, table
from subcca._data.prepare import Data
from subcca._data.resampling import Resampler
from subcca._inference.bootstrap import LinearizedBootstrap, satterthwaite_df, two_sided
from subcca._inference.component_errors import ComponentErrors, Estimate
from subcca._inference.linearization import Estimand, Linearization, why_unidentified
from subcca._inference.ranks import pairwise_ranks
from subcca._input.connection import pairs_of
from subcca._moments.moments import Moments
from subcca._spectral.components import Components, score_covariances
from subcca._spectral.whitening import unshrunk_blocks, whiten

# The corrections for bias are themselves estimates, and may be off by this share.
_BIAS_MARGIN = 0.15
# Tied components push their correlations apart, by more than the correction can see.
_TIED_WIDENING = 1.5
# Room for the error of the weights' own limit, which follows from the covariance.
_WEIGHT_MARGIN = 1.5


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
    target : {"leading", "fitted"}
        What ``correlations`` are for: the true components or, where the rows are too few to
        estimate those, the fitted scores on new rows. ``corrected`` is then cross-validated.
    """

    correlations: Array
    corrected: Array
    loadings: list[Array]
    weights: list[Array]
    identified: list[Array]
    reasons: tuple[str, ...]
    level: float
    _fit: Array  # a signature of the fit that these belong to
    target: str = "leading"

    def __repr__(self) -> str:
        rows = []
        for a, (centre, ends) in enumerate(zip(self.corrected, self.correlations)):
            clear = [(limits[:, a].prod(axis=1) > 0).sum() for limits in self.loadings]
            total = sum(map(len, self.loadings))
            rows.append((a + 1, *(f"{x:.3f}" for x in (centre, *ends)), f"{sum(clear)} of {total}"))
        notes = [f"Component {a + 1} {why}." for a, why in enumerate(self.reasons) if why]
        if self.target == "fitted":
            return table(
                f"Correlations of the fitted scores on new rows, at {percent(self.level)}",
                ("component", "held out", "lower", "upper"),
                [row[:-1] for row in rows],
                [
                    *(note for note, x in zip(notes, self.corrected) if np.isnan(x)),
                    "Loadings and weights have no intervals here. Use feature_test.",
                ],
            )
        return table(
            f"Canonical correlations, corrected for bias, at {percent(self.level)}",
            ("component", "corrected", "lower", "upper", "loadings clear of 0"),
            rows,
            notes,
        )


def intervals(
    estimand: Estimand, fitted: list[Array], data: Data, level: float, draws: Draws
) -> Intervals:
    """Return intervals around the unshrunk solution, with the signs of the ``fitted`` one."""
    if (reason := why_unidentified(estimand, data)) or not any(W.size for W in fitted):
        return _unidentified(data.moments, fitted, reason, level)
    linearization = estimand.linearize(data.moments)
    resamplers = data.resampler.for_bootstrap
    return reduce(
        _hull,
        (_intervals(linearization, estimand, fitted, r, level, draws) for r in resamplers),
    )


def _intervals(
    linearization: Linearization,
    estimand: Estimand,
    fitted: list[Array],
    resampler: Resampler,
    level: float,
    draws: Draws,
) -> Intervals:
    fit = LinearizedBootstrap(linearization, resampler, level, per_component=True)
    if fit.outlier:
        return _unidentified(resampler.moments, fitted, fit.outlier, level)
    errors = ComponentErrors(fit, fitted, estimand.is_significant)
    # Sparse columns that are never nonzero together have little influence, but are as uncertain.
    gaussian = LinearizedBootstrap(
        linearization, resampler, level, per_component=True, gaussian=True
    )
    floors = ComponentErrors(gaussian, fitted, estimand.is_significant)
    variances = fit.influence.on_variances()
    bootstrap = _BootstrapT(variances[0].shape[1], level, draws, resampler.rng)
    loadings, weights = [], []
    for i, raw in enumerate(resampler.moments.factors):
        factor = replace(raw, scale=np.sign(raw.scale))  # the squares of some scales would overflow
        estimates = errors.loadings_and_weights(i, factor, variances[i])
        loading, weight = map(bootstrap.limits, estimates, floors.least_variances(i, factor))
        # These are the most that any score of unit variance can have.
        largest = _WEIGHT_MARGIN * np.linalg.norm(factor.weights(), axis=1)
        for limits, most in ((loading, factor.scale), (weight, largest)):
            limits[:, ~errors.identified[i]] = np.outer(most, [-1, 1])[:, None]
        loadings.append(loading.clip(-1, 1))
        weights.append(weight * reciprocal(raw.scale)[:, None, None])
    correlations = _correlation_limits(errors, bootstrap, resampler, estimand.connected)
    signature = _signature(resampler.moments, fitted)
    result = Intervals(
        *correlations, loadings, weights, errors.identified, errors.reasons, level, signature
    )
    if fit.variant is None:
        return result
    return _hull(result, _intervals(fit.variant, estimand, fitted, resampler, level, draws))


def _signature(moments: Moments, fitted: list[Array]) -> Array:
    loadings = [factor.loadings(W) for factor, W in zip(moments.factors, fitted)]
    return _joined(loadings, score_covariances(unshrunk_blocks(moments), fitted), moments.n)


def _joined(loadings: list[Array], pair_correlations: Array, n: int) -> Array:
    return np.concatenate([*loadings, pair_correlations, n], axis=None)


class _BootstrapT:
    """The bootstrap-t of a sum of influence values, which follows their skewness and tails."""

    def __init__(self, n_folds: int, level: float, draws: Draws, rng: np.random.Generator):
        self.level, self.draws = level, draws
        self.counts = rng.multinomial(n_folds, np.full(n_folds, 1 / n_folds), draws.count) * 1.0

    def limits(
        self, estimate: Estimate, least: Array | float = 0.0, widening: Array | float = 1.0
    ) -> Array:
        values, influence, bias, bias_variance = estimate
        rows = influence.reshape(-1, influence.shape[-1])
        quantiles = self.draws.share(self._quantiles, rows).reshape(*bias.shape, 2)
        se = widening * np.sqrt(np.sum(influence**2, axis=-1) + bias_variance.clip(0))
        student = special.stdtrit(satterthwaite_df(influence**2), (1 + self.level) / 2)
        margin = np.maximum(quantiles * [1, -1], student[..., None]) * se[..., None]
        margin = np.maximum(margin, np.asarray(two_sided(self.level) * np.sqrt(least))[..., None])
        margin += _BIAS_MARGIN * np.abs(bias)[..., None]
        ends = np.stack([values.min(axis=0), values.max(axis=0)], axis=-1)
        return ends - bias[..., None] + margin * [-1, 1]

    def _quantiles(self, influence: Array) -> Array:
        """Return the upper and the lower quantile of each row's studentized sum."""
        influence = influence - influence.mean(axis=1, keepdims=True)
        sums = influence @ self.counts.T
        variances = influence**2 @ self.counts.T - sums**2 / influence.shape[1]
        shares = [(1 + self.level) / 2, (1 - self.level) / 2]
        return np.quantile(sums / np.sqrt(variances.clip(1e-300)), shares, axis=1).T


def _correlation_limits(
    errors: ComponentErrors, bootstrap: _BootstrapT, resampler: Resampler, connected: Array | None
) -> tuple[Array, Array]:
    """Return the limits of the correlations, and their bias-corrected estimates."""
    estimate, m, blocks = errors.correlations(connected), len(errors.W), errors.fit.blocks
    all_identified = np.logical_and.reduce([flags[: errors.k] for flags in errors.identified])
    limits = bootstrap.limits(estimate, widening=np.where(all_identified, 1, _TIED_WIDENING))
    corrected = estimate.values[0] - estimate.bias
    # A correlation's error shrinks towards 1, so the limits are set on Fisher's scale.
    centres = corrected.clip(1e-9 - 1, 1 - 1e-9)[:, None]
    limits = np.tanh(np.arctanh(centres) + (limits - centres) / (1 - centres**2))
    limits[:, 1] = np.maximum(limits[:, 1], corrected)
    if not all_identified.all():
        # A pair's correlation that noise could give may be 0, whatever its estimated bias.
        level = (1 - bootstrap.level) / 2
        ranks = pairwise_ranks(whiten(resampler.moments, [0.0] * m), resampler, level, 0)
        values, noise = score_covariances(blocks, errors.W), []
        for i, j in pairs_of(m, connected):
            ceiling = np.linalg.svdvals(blocks[i, j])[ranks[i, j] :].max(initial=0) + 1e-9
            noise.append(values[i, j] * (np.abs(values[i, j]) <= ceiling) * ~all_identified)
        lowest = estimate.values[0] - np.mean(np.maximum(noise, 0), axis=0)
        highest = estimate.values[0] - np.mean(np.minimum(noise, 0), axis=0)
        noisy, margin = np.any(noise, axis=0), np.diff(limits)[:, 0] / 2
        limits[noisy, 0] = np.minimum(limits[:, 0], lowest - margin)[noisy]
        limits[noisy, 1] = np.maximum(limits[:, 1], highest)[noisy]
        corrected[np.all(noise, axis=0)] = np.nan
    limits = limits.clip(0 if m == 2 else -1, 1)
    return limits, corrected.clip(*limits.T)


def _unidentified(moments: Moments, fitted: list[Array], reason: str, level: float) -> Intervals:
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


def _hull(first: Intervals, second: Intervals) -> Intervals:
    def hull(a: Array, b: Array) -> Array:
        return np.stack([np.minimum(a, b)[..., 0], np.maximum(a, b)[..., 1]], axis=-1)

    return replace(
        first,
        correlations=hull(first.correlations, second.correlations),
        loadings=list(map(hull, first.loadings, second.loadings)),
        weights=list(map(hull, first.weights, second.weights)),
        identified=list(map(np.logical_and, first.identified, second.identified)),
        reasons=tuple(a or b for a, b in zip(first.reasons, second.reasons)),
    )


def belong_to(intervals: Intervals, components: Components, n: int) -> bool:
    """Whether these are the intervals of the fit that has these components."""
    shapes = [x.shape[:2] for x in intervals.loadings] == [x.shape for x in components.loadings]
    numbers = _joined(components.loadings, components.pair_correlations, n)
    return shapes and np.allclose(intervals._fit, numbers, 0, 1e-4)
