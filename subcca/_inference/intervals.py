"""Confidence intervals for correlations, loadings and weights, from the linearized bootstrap.

A linearized resample stays beside the fit, so it can neither flip a sign nor swap two components.
Where the population could, the component is not identified, and its intervals are wide.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from subcca._inference.evidence import Evidence
from subcca._inference.linearized import Linearized, freedom
from subcca._inference.ranks import pairwise_ranks
from subcca._inference.tables import percent, table
from subcca._inference.targets import Target, obstacle
from subcca._moments.factor import Factor
from subcca._runtime.batches import Resampler
from subcca._runtime.kernels import Array
from subcca._spectral.components import mean_over_pairs, score_covariances, unit_columns
from subcca._spectral.contests import correlation_moves
from subcca._spectral.response import times
from subcca._spectral.whitening import whiten

_TIED = "is too close to another component, or to noise"
_UNPAIRED = "is not in every view, so only the span of such columns is estimated"
_RIVAL = "differs in another solution that fits almost as well"
# The corrections for bias are themselves estimates, and may be off by this share.
_BIAS_DOUBT = 0.15
# A tie of many components shifts each correlation by up to about two standard errors.
_TIED_WIDENING = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class Intervals:
    """Lower and upper limits, along the last axis of each array.

    Attributes
    ----------
    correlations : array of shape (n_components, 2)
        For ``canonical_correlations_``.
    corrected : array of shape (n_components,)
        Those correlations without their upward bias; NaN where that is unknown.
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
    target: Target, fitted: list[Array], evidence: Evidence, level: float, resampler: Resampler
) -> Intervals:
    """Around the unshrunk fit, with the signs of the ``fitted`` directions."""
    factors, ranks = evidence.moments.factors, [own.shape[1] for own in fitted]
    if (reason := obstacle(target, evidence)) or not any(ranks):
        return _unknown(factors, ranks, f"has no interval: {reason}", level)
    fit = Linearized(target, evidence, level, columns=True)
    columns = _Columns(fit, fitted, target.found)
    views = [
        _view_limits(columns, i, factor, variances, resampler, evidence.new_seed())
        for i, (factor, variances) in enumerate(zip(factors, fit.influence.on_variances()))
    ]
    limits, corrected = _correlation_limits(columns, evidence, resampler)
    loadings, weights = (list(each) for each in zip(*views))
    found = Intervals(limits, corrected, loadings, weights, columns.firm, columns.reasons, level)
    if fit.variant is None:
        return found
    return _either(found, intervals(fit.variant, fitted, evidence, level, resampler))


class _Columns:
    """The reference's columns at unit length, with the units' pulls on each."""

    def __init__(self, fit: Linearized, fitted: list[Array], found: bool) -> None:
        self.fit, self.k = fit, min(own.shape[1] for own in fitted)
        self.units, self.turns = [], []
        for directions, moves, own in zip(fit.directions, fit.moves, fitted):
            signs = np.where(np.sum(directions * own, axis=0) < 0, -1.0, 1.0)
            unit = unit_columns(directions * signs)
            moves = moves * signs / np.linalg.norm(directions, axis=0).clip(1e-12)
            self.units.append(unit)
            self.turns.append(moves - unit[:, None] * np.einsum("ia,iga->ga", unit, moves))
        self.change = [fit.influence(i, unit) for i, unit in enumerate(self.units)]
        self.others = [[*map(_turned_to, other, self.units)] for other in fit.alternatives]
        self.firm = [~swappable & found for swappable in fit.swappable]
        reasons = [""] * max(len(flags) for flags in self.firm)
        for a in range(len(reasons)):
            reasons[a] = self._settle(a) if a < self.k else _UNPAIRED
        for flags in self.firm:
            flags[self.k :] = False
        self.reasons = tuple(reasons)

    def _settle(self, a: int) -> str:
        """Carry one component's turns past first order, and say why it is in doubt, if it is."""
        mixings, loose = self.fit.past_first_order([turn[..., a].T for turn in self.turns])
        reason = ""
        for i, (turn, mixing) in enumerate(zip(self.turns, mixings)):
            turn[..., a] = turn[..., a] @ mixing.T
            if loose[i] or not self.firm[i][a]:
                self.firm[i][a], reason = False, _TIED
            elif any(other[i][:, a] @ self.units[i][:, a] < 0.7 for other in self.others):
                self.firm[i][a], reason = False, reason or _RIVAL
        return reason


def _turned_to(directions: Array, units: Array) -> Array:
    k = directions.shape[1]
    signs = np.where(np.sum(directions * units[:, :k], axis=0) < 0, -1.0, 1.0)
    return np.hstack([unit_columns(directions * signs), units[:, k:]])


def _view_limits(
    columns: _Columns, view: int, factor: Factor, variances: Array, resampler: Resampler, seed: int
) -> tuple[Array, Array]:
    """Of the loadings and of the weights."""
    unit, turns, level = columns.units[view], columns.turns[view], columns.fit.level
    own = columns.change[view][columns.fit.blocks.spans[view]]
    moves = turns - unit[:, None] * np.einsum("ia,iga->ga", unit, own) / 2
    # The error dilutes the true direction, by the cosine of its angle.
    dilutions = _dilutions(turns, resampler, seed)
    found = []
    for to_columns, widest in zip(
        (factor.loadings, factor.weights), _widest(factor, columns, view)
    ):
        values = to_columns(unit)
        if to_columns == factor.loadings:
            pulls = (
                _in_columns(to_columns, moves + own) - variances[..., None] * values[:, None] / 2
            )
        else:
            pulls = _in_columns(to_columns, moves)
        squares = np.moveaxis(pulls, 1, -1) ** 2
        shifts = values * dilutions.mean(axis=0)
        spread = squares.sum(axis=-1) + values**2 * dilutions.var(axis=0)
        reach = special.stdtrit(freedom(squares), (1 + level) / 2) * np.sqrt(spread)
        reach += _BIAS_DOUBT * np.abs(shifts)
        centres = [
            to_columns(x) + shifts for x in (unit, *(other[view] for other in columns.others))
        ]
        limits = np.stack([np.min(centres, axis=0) - reach, np.max(centres, axis=0) + reach], -1)
        limits[:, ~columns.firm[view]] = (widest[:, None] * [-1, 1])[:, None]
        found.append(limits)
    return _within_one(found[0]), found[1]


def _within_one(limits: Array) -> Array:
    return limits.clip(-1, 1)


def _in_columns(to_columns, stack: Array) -> Array:  # type: ignore[no-untyped-def]
    height, count, width = stack.shape
    found = to_columns(stack.reshape(height, count * width))
    return found.reshape(len(found), count, width)


def _dilutions(turns: Array, resampler: Resampler, seed: int) -> Array:
    """Draws of ``1 / cos(angle) - 1`` for each column."""

    def draw(count: int, rng: np.random.Generator) -> Array:
        errors = np.tensordot(rng.standard_normal((count, turns.shape[1])), turns, (1, 1))
        return np.sqrt(1 + np.sum(errors**2, axis=1)) - 1

    return resampler.draw(draw, seed, turns[:, 0].size)


def _widest(factor: Factor, columns: _Columns, view: int) -> tuple[Array, Array]:
    """The largest loading and weight that any score of unit variance can have."""
    return (factor.scale > 0) * 1.0, 1.5 * np.linalg.norm(factor.weights(), axis=1)


def _correlation_limits(
    columns: _Columns, evidence: Evidence, resampler: Resampler
) -> tuple[Array, Array]:
    """From draws of the true scores' correlation: lower than the fit's, to second order."""
    blocks, k, level = columns.fit.blocks, columns.k, columns.fit.level
    units, turns, change = (
        [x[..., :k] for x in each] for each in (columns.units, columns.turns, columns.change)
    )
    values, moves = correlation_moves(blocks, units, change)
    pairs = list(combinations(range(len(units)), 2))
    held = mean_over_pairs(values.T)
    pulls = mean_over_pairs(moves.T.swapaxes(2, 3))
    curvature = np.zeros((k, len(pulls), len(pulls)))
    for i, j in pairs:
        pulls += np.einsum("iga,ia->ga", turns[i], blocks[i, j] @ units[j]) / len(pairs)
        pulls += np.einsum("iga,ia->ga", turns[j], blocks[j, i] @ units[i]) / len(pairs)
        value, (a, b) = values[:, i, j, None, None], (turns[x].transpose(2, 1, 0) for x in (i, j))
        curvature += value * (a @ a.mT + b @ b.mT) / 2 - a @ times(
            blocks[i, j], turns[j]
        ).transpose(2, 0, 1)
    curvature /= len(pairs)
    bias = np.trace(curvature, axis1=1, axis2=2)
    symmetric = (curvature + curvature.mT) / 2
    wobble = 2 * (
        np.sum(symmetric**2, axis=(1, 2)) - np.sum(np.diagonal(symmetric, 0, 1, 2) ** 2, axis=1)
    )
    squares = pulls.T**2
    reach = special.stdtrit(freedom(squares), (1 + level) / 2) * np.sqrt(
        squares.sum(axis=1) + wobble
    )
    firm = np.logical_and.reduce([flags[:k] for flags in columns.firm])
    reach = reach * np.where(firm, 1, _TIED_WIDENING) + _BIAS_DOUBT * np.abs(bias)
    centres = np.array(
        [held, *(mean_over_pairs(score_covariances(blocks, x)) for x in columns.others)]
    )
    low, high = centres.min(axis=0) - bias - reach, centres.max(axis=0) - bias + reach
    if not firm.all():
        # A pair's correlation that noise could give may be 0, whatever its estimated bias.
        ranks = pairwise_ranks(
            whiten(evidence.moments, [0.0] * len(units)), evidence, (1 - level) / 2, 0
        )
        noise = np.zeros((len(pairs), k))
        for at, (i, j) in enumerate(pairs):
            ceiling = np.linalg.svdvals(blocks[i, j])[ranks[i, j] :].max(initial=0)
            noise[at] = np.where(np.abs(values[:, i, j]) <= ceiling + 1e-9, values[:, i, j], 0)
        low = np.where(firm, low, np.minimum(low, held - noise.clip(0).mean(axis=0) - reach))
        high = np.where(firm, high, np.maximum(high, held - noise.clip(max=0).mean(axis=0) + reach))
    limits = np.stack([low, high], axis=1).clip(0 if len(units) == 2 else -1, 1)
    return limits, np.where(firm, (held - bias).clip(*limits.T), np.nan)


def _unknown(factors: list[Factor], ranks: list[int], reason: str, level: float) -> Intervals:
    def anything(shape: tuple[int, ...], size: float) -> Array:
        return np.ones((*shape, 1)) * [-size, size]

    shapes, k = [(len(f.scale), rank) for f, rank in zip(factors, ranks)], min(ranks)
    return Intervals(
        anything((k,), 1).clip(0 if len(ranks) == 2 else -1),
        np.full(k, np.nan),
        [anything(shape, 1) for shape in shapes],
        [anything(shape, np.inf) for shape in shapes],
        [np.zeros(rank, dtype=bool) for rank in ranks],
        (reason,) * max(ranks),
        level,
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
    )
