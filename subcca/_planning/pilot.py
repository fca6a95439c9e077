"""The rows that a study needs, from a pilot fit whose correlations are too high."""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from subcca._base.kernels import Array
from subcca._base.text import percent, table
from subcca._data.prepare import Data
from subcca._data.resampling import Resampler
from subcca._inference.bootstrap import (
    Estimand,
    Influence,
    Linearization,
    LinearizedBootstrap,
    dominant_row,
    two_sided,
    why_unidentified,
)
from subcca._inference.ranks import pairwise_ranks, shared_rank
from subcca._planning.angles import typical_tangent
from subcca._planning.limit import deflated
from subcca._planning.plan import Goal
from subcca._spectral.components import mean_over_pairs, score_covariances, unit_columns
from subcca._spectral.derivatives import inside
from subcca._spectral.whitening import BlockMatrix, whiten

_RANGE, _SIGNIFICANCE, _DRAWS = 0.95, 0.01, 1000


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The rows that a study like the pilot needs. Each count is an int, or ``math.inf``.

    Attributes
    ----------
    n : int or inf
        At the pilot's correlations, corrected for their upward bias.
    low, high : int or inf
        At the ends of their 95% intervals.
    correlations : array of shape (n_components,)
        The corrected ones, as means over the pairs of views. NaN if there is no plan.
    reason : str
        Why ``n`` or ``high`` is infinite or trivial, or "".
    design_effect : float or None
        How many of the pilot's rows are worth one Gaussian row. None if it was not measured.
    goal : the angle, level, power and significance that were asked for
    notes : tuple of str
        What else the counts assume.
    """

    n: float
    low: float
    high: float
    correlations: Array
    reason: str
    design_effect: float | None
    goal: Goal
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        goal, aims = self.goal, []
        if goal.angle is not None:
            aims.append(f"every view within {goal.angle:g} degrees, at {percent(goal.level)}")
        if goal.power is not None:
            aims.append(f"{percent(goal.power)} power, at significance {goal.significance:g}")
        rows = "This assumes Gaussian rows. Pass the pilot's rows to allow for their tails."
        if self.design_effect is not None:
            rows = f"{self.design_effect:.2f} of the pilot's rows are worth one Gaussian row."
        counts = [
            f"{n:,}" if math.isfinite(n) else "no limit" for n in (self.n, self.low, self.high)
        ]
        return table(
            f"Rows needed, without shrinkage, for {' and '.join(aims)}",
            ("", "best guess", "at the least", "at the most"),
            [("rows", *counts)],
            [self.reason, rows * math.isfinite(self.n), *self.notes],
        )


def no_plan(k: int, goal: Goal, reason: str) -> Plan:
    reason = f"The pilot supports no plan: {reason}."
    return Plan(math.inf, math.inf, math.inf, np.full(k, np.nan), reason, None, goal)


def plan_from_pilot(estimand: Estimand, k: int, data: Data, goal: Goal) -> Plan:
    """Plan for the ``k`` components that all views have."""
    moments, resampler, filtered = data.moments, data.resampler, estimand.pairwise_ranks is not None
    if reason := why_unidentified(estimand, data):
        return no_plan(k, goal, reason)
    whitening, widths = whiten(moments, [0.0] * len(moments.ranks)), np.array(moments.ranks)
    linearization, m = estimand.linearize(moments), len(widths)
    if filtered:
        found = pairwise_ranks(whitening, resampler, _SIGNIFICANCE, 0)[np.triu_indices(m, 1)].min()
    else:
        found = shared_rank(whitening, resampler, _SIGNIFICANCE)
    if not estimand.is_significant or not 0 < k <= found:
        return no_plan(k, goal, "its weakest component cannot be told from noise")
    if k > widths.min():
        return no_plan(k, goal, "a view has fewer dimensions than there are components")
    if reason := dominant_row(resampler, linearization.directions):
        return no_plan(k, goal, reason)
    units = [unit_columns(own[:, :k].copy()) for own in linearization.directions]
    scores = [np.hstack(pair) for pair in zip(units, linearization.following)]
    seen = np.abs(score_covariances(whitening.blocks, scores)).T
    effect = _design_effect(resampler, whitening.blocks, units) if resampler.can_bootstrap else None
    rows = max(moments.effective_n / (effect or 1), widths.max() + 4)
    cost = (effect or 1) * moments.n / moments.effective_n  # of one plain Gaussian row

    def scenario(luck: float) -> Array:
        """Were the kept components this many errors stronger, and the next as much weaker."""
        steps = np.where(np.arange(len(seen)) < k, luck, -luck) / np.sqrt(rows - 3)
        shifted = np.tanh(np.arctanh(seen.clip(0, 1 - 1e-12)) + steps[:, None, None]).clip(0)
        sources = deflated(np.where(np.eye(m), 1, shifted), np.maximum(widths - 1, 0) / rows)
        sources = np.where(np.eye(m), 1, sources.clip(0, 1 - 1e-9))
        return sources[: k + int(mean_over_pairs(sources.T)[k] > 0)]

    scenarios = [scenario(luck * two_sided(_RANGE)) for luck in (0, 1, -1)]
    # Further components, which the scenarios leave out, show in how soft the pilot's own fit is.
    excess = max(
        _typical_tangent(linearization, resampler) / typical_tangent(widths, scenarios[0], k, rows),
        1,
    )
    needs = (goal.rows(widths, x, k, filtered, excess) * cost for x in scenarios)
    n, low, high = (x if math.isinf(x) else math.ceil(x) for x in needs)
    if math.isinf(high):
        reason = "The weakest component may be noise in some view, or tied with the next one."
    elif goal.angle and (widths <= k).all():
        reason = "Every view has as many components as dimensions, and so no error. Try fewer."
    means = mean_over_pairs(scenarios[0].T)[:k]
    return Plan(n, min(low, n), max(high, n), means, reason, effect and cost, goal)


def _typical_tangent(linearization: Linearization, resampler: Resampler) -> float:
    """The median squared tangent of the pilot's largest angle, to first order for Gaussian rows."""
    fit = LinearizedBootstrap(linearization, resampler, _RANGE, gaussian=True)
    bases, turns = fit.span_turns()
    multipliers = resampler.rng.standard_normal((_DRAWS, len(turns[0]))) @ fit.damping(turns)
    draws = [
        stretch * np.linalg.norm((multipliers @ own).reshape(_DRAWS, *basis.shape), 2, (1, 2))
        for basis, own, stretch in zip(bases, turns, fit.influence.stretch)
    ]
    return float(np.median(np.max(draws, axis=0)) ** 2)


def _design_effect(resampler: Resampler, blocks: BlockMatrix, units: list[Array]) -> float:
    """The variance of the pull on each view's weights, over that for Gaussian rows."""
    correlations, variances = score_covariances(blocks, units), []
    for gaussian in (False, True):
        influence, total = Influence(resampler, units, gaussian), 1e-18
        change = [influence(i, unit) for i, unit in enumerate(units)]
        for i, j in permutations(range(len(units)), 2):
            pull = (change[j] - change[i] * correlations[i, j])[blocks.spans[i]]
            total += np.sum((pull - inside(np.linalg.qr(units[i])[0], pull)) ** 2)
        variances.append(total)
    return max(float(variances[0] / variances[1]), 1.0)
