"""The rows that a study needs, from a pilot fit whose correlations are too high."""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from subcca._base.kernels import Array
from subcca._base.text import percent, table
from subcca._data.prepare import Data
from subcca._data.resampling import Resampler
from subcca._inference.bootstrap import Influence, LinearizedBootstrap, dominant_row, two_sided
from subcca._inference.linearization import Estimand, Linearization, why_unidentified
from subcca._inference.ranks import pairwise_ranks, shared_rank
from subcca._planning.angles import typical_tangent
from subcca._planning.limit import debiased
from subcca._planning.plan import Goal
from subcca._spectral.components import mean_over_pairs, score_covariances, unit_columns
from subcca._spectral.derivatives import project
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
        The variance of the pilot's fit over that for as many Gaussian rows. None if not measured.
    goal : the targets that were asked for
    notes : tuple of str
        What else the counts assume.
    shrunk : bool
        Whether the plan is for the default fit. ``correlations`` then has only the weakest.
    """

    n: float
    low: float
    high: float
    correlations: Array
    reason: str
    design_effect: float | None
    goal: Goal
    notes: tuple[str, ...] = ()
    shrunk: bool = False

    def __repr__(self) -> str:
        goal, aims = self.goal, []
        if goal.angle is not None:
            aims.append(f"every view within {goal.angle:g} degrees, at {percent(goal.level)}")
        if goal.power is not None:
            aims.append(f"{percent(goal.power)} power, at significance {goal.significance:g}")
        if goal.held_out is not None:
            aims.append(f"a held-out correlation of {goal.held_out:g}")
        if math.isinf(self.low):
            return f"No plan for {' and '.join(aims)}\n{self.reason}"
        rows = "This assumes Gaussian rows. Pass the pilot's rows to allow for their tails."
        if self.design_effect is not None:
            rows = f"The design effect, relative to Gaussian rows, is {self.design_effect:.2f}."
        needs = (self.n, self.low, self.high)
        counts = [f"{n:,}" if math.isfinite(n) else "no plan" for n in needs]
        fit = "with shrinkage" if self.shrunk else "without shrinkage"
        return table(
            f"Rows needed, {fit}, for {' and '.join(aims)}",
            ("", "best guess", "at the least", "at the most"),
            [("rows", *counts)],
            [self.reason, rows * (math.isfinite(self.n) and not self.shrunk), *self.notes],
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
        rank = pairwise_ranks(whitening, resampler, _SIGNIFICANCE, 0)[np.triu_indices(m, 1)].min()
    else:
        rank = shared_rank(whitening, resampler, _SIGNIFICANCE, estimand.connected)
    if not estimand.is_significant or not 0 < k <= rank:
        return no_plan(k, goal, "its weakest component cannot be told from noise")
    if k > widths.min():
        return no_plan(k, goal, "a view has fewer dimensions than there are components")
    if reason := dominant_row(resampler, linearization.directions):
        return no_plan(k, goal, reason)
    W = [unit_columns(w[:, :k].copy()) for w in linearization.directions]
    scores = [np.hstack(pair) for pair in zip(W, linearization.next_directions)]
    fitted = np.abs(score_covariances(whitening.blocks, scores)).T
    effects = (_design_effect(r, whitening.blocks, W) for r in resampler.for_bootstrap)
    effect = max(effects) if resampler.can_bootstrap else None
    rows = max(moments.effective_n / (effect or 1), widths.max() + 4)
    cost = (effect or 1) * moments.n / moments.effective_n  # in rows, of one Gaussian row

    def scenario(z: float) -> Array:
        """Return the true correlations, with kept ones z standard errors up and the next down."""
        steps = np.where(np.arange(len(fitted)) < k, z, -z) / np.sqrt(rows - 3)
        shifted = np.tanh(np.arctanh(fitted.clip(0, 1 - 1e-12)) + steps[:, None, None]).clip(0)
        sources = debiased(np.where(np.eye(m), 1, shifted), np.maximum(widths - 1, 0) / rows)
        sources = np.where(np.eye(m), 1, sources.clip(0, 1 - 1e-9))
        return sources[: k + int(mean_over_pairs(sources.T, estimand.connected)[k] > 0)]

    scenarios = [scenario(z * two_sided(_RANGE)) for z in (0, 1, -1)]
    # Further components, which the scenarios leave out, show in the pilot's linearized error.
    observed = _typical_tangent(linearization, resampler)
    excess = max(observed / typical_tangent(widths, scenarios[0], k, rows), 1)
    needs = (
        goal.rows(widths, x, k, filtered, excess, estimand.connected) * cost for x in scenarios
    )
    n, low, high = (x if math.isinf(x) else math.ceil(x) for x in needs)
    if math.isinf(high):
        reason = "The weakest component may be noise in some view, or tied with the next one."
    elif goal.angle and (widths <= k).all():
        reason = "Every view has as many components as dimensions, and so no error. Try fewer."
    means = mean_over_pairs(scenarios[0].T, estimand.connected)[:k]
    return Plan(n, min(low, n), max(high, n), means, reason, effect and cost, goal)


def _typical_tangent(linearization: Linearization, resampler: Resampler) -> float:
    """The median squared tangent of the pilot's largest angle, to first order for Gaussian rows."""
    fit = LinearizedBootstrap(linearization, resampler, _RANGE, gaussian=True)
    bases, errors = fit.subspace_errors()
    multipliers = resampler.rng.standard_normal((_DRAWS, len(errors[0]))) @ fit.damping(errors)
    draws = [
        tau * np.linalg.norm((multipliers @ E).reshape(_DRAWS, *basis.shape), 2, (1, 2))
        for basis, E, tau in zip(bases, errors, fit.influence.tau)
    ]
    return float(np.median(np.max(draws, axis=0)) ** 2)


def _design_effect(resampler: Resampler, blocks: BlockMatrix, W: list[Array]) -> float:
    """Return the variance of the weights' influence values, over that for Gaussian rows."""
    correlations, variances = score_covariances(blocks, W), []
    for gaussian in (False, True):
        influence, total = Influence(resampler, W, gaussian), 1e-18
        DW = [influence(i, w) for i, w in enumerate(W)]
        for i, j in permutations(range(len(W)), 2):
            gradient = (DW[j] - DW[i] * correlations[i, j])[blocks.spans[i]]
            total += np.sum((gradient - project(np.linalg.qr(W[i])[0], gradient)) ** 2)
        variances.append(total)
    return max(float(variances[0] / variances[1]), 1.0)
