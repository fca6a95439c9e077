"""How far a fit can be trusted: its intervals, and a plan from it."""

from dataclasses import replace
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.draws import Draws
from subcca._base.threads import blas_for
from subcca._data.prepare import Data
from subcca._data.resampling import MIN_UNSHRUNK_RATIO, SumResampler
from subcca._inference.features import squared_correlations
from subcca._inference.intervals import Intervals, intervals
from subcca._inference.linearization import too_few_rows, why_unidentified
from subcca._input.source import Source
from subcca._model.evidence import NOT_SIGNIFICANT, Evidence, evidence_for
from subcca._model.features import over_columns
from subcca._model.result import FitResult
from subcca._moments.moments import whitened_moments
from subcca._planning.pilot import Plan, no_plan, plan_from_pilot
from subcca._planning.plan import Goal
from subcca._planning.wide_pilot import plan_from_folds

_RESAMPLES = 999
_ALIKE = (
    "This allows for groups like the pilot's at their worst, with alike rows in each. Pass X= and "
    "groups= to measure how alike they are, which may take fewer rows."
)


def confidence_intervals(evidence: Evidence, level: float) -> Intervals:
    level = checks.number("level", level, 0, 1, ends="()")
    count = checks.resamples(evidence.n_resamples, (1 - level) / 2)
    solution, (data, directions, held_out) = evidence.result.solution, evidence.checked
    cross_fitted = why_unidentified(solution, data) and evidence.has_rows and solution.components.k
    if held_out or not cross_fitted:
        evidence.checked.require_fitted_rows("confidence_intervals")
    draws = Draws(count, checks.n_threads(evidence.n_jobs))
    found = intervals(solution, directions, data, level, draws)
    if not cross_fitted:
        return found
    limits = evidence.held_out_intervals(level)
    reasons = [
        reason.replace("no interval", "no interval for its loadings")
        if a < evidence.n_significant
        else NOT_SIGNIFICANT
        for a, reason in enumerate(found.reasons)
    ]
    return replace(
        found,
        correlations=np.where(np.isnan(limits), [-1.0, 1.0], limits),
        corrected=np.where(
            np.isnan(limits[:, 0]), np.nan, evidence.cross_fit.held_out.correlations
        ),
        reasons=tuple(reasons),
        target="fitted",
    )


def sample_size(result: FitResult, source: Source, goal: Goal, random_state: Any) -> Plan:
    """From the pilot's rows if the source has them, and otherwise from its whitened covariance."""
    solution, k, null = result.solution, result.components.k, result.null_model
    if solution.support:
        return no_plan(k, goal, "plans are for dense weights; fit GCCA on the pilot")
    if source.X is not None:
        with evidence_for(result, source, _RESAMPLES, None, random_state) as evidence:
            evidence.checked.require_fitted_rows("sample_size")
            data = evidence.checked.data
            wide = (
                result.shrinkage.any() and data.moments.samples_per_dimension < MIN_UNSHRUNK_RATIO
            )
            if goal.held_out or (goal.angle is None and (wide or why_unidentified(solution, data))):
                return _plan_with_shrinkage(evidence, goal)
            return plan_from_pilot(solution, k, data, goal)
    if names := source.arguments.names:
        raise ValueError(f"{names[0]} describes the pilot's rows. Pass those too, as X=.")
    if goal.held_out or (result.whitened is None and goal.angle is None):
        return no_plan(k, goal, "this one needs its rows to cross-validate; pass them as X=")
    if result.whitened is None:
        return no_plan(k, goal, too_few_rows(result.effective_n))
    moments = whitened_moments(result.whitened, null.ranks, result.n_samples, null.n)
    with blas_for(len(result.whitened)):
        plan = plan_from_pilot(
            solution, k, Data(SumResampler(moments, checks.seed(random_state))), goal
        )
    return replace(plan, notes=(_ALIKE,)) if "groups" in result.arguments else plan


def _plan_with_shrinkage(evidence: Evidence, goal: Goal) -> Plan:
    result, k = evidence.result, evidence.result.components.k
    if not evidence.has_rows:
        return no_plan(k, goal, "this one needs its rows to cross-validate; pass them as X=")
    if result.components.connected is not None:
        return no_plan(k, goal, "under shrinkage, plans need every pair of views to be connected")
    if not k or evidence.n_significant < k:
        return no_plan(k, goal, f"its weakest component {NOT_SIGNIFICANT}")
    held_out = evidence.cross_fit.held_out
    weakest = int(held_out.correlations.argmin())
    if not held_out.correlations[weakest] > 0:
        return no_plan(k, goal, f"component {weakest + 1} does not hold on held-out rows")
    correlations = np.append(
        held_out.correlations[weakest], held_out.intervals(0.95, 0)[weakest, ::-1]
    )
    squares = np.array([x.sum() for x in over_columns(evidence, [weakest], squared_correlations)])
    share, pairwise = held_out.training_share or 1, result.solution.pairwise_ranks is not None
    return plan_from_folds(evidence.checked.data, correlations, squares, share, goal, pairwise)
