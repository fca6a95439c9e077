"""How far a fit can be trusted: its certificate, p-values and intervals, and a plan from it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.draws import drawing
from subcca._base.threads import blas_for
from subcca._data.dependence import REPORTED
from subcca._data.prepare import Data
from subcca._data.resampling import SumResampler
from subcca._inference.certificate import NOTHING_FOUND, Bound, Certificate, resampled_bounds
from subcca._inference.intervals import Intervals, intervals
from subcca._inference.linearization import too_few_rows, why_unidentified
from subcca._inference.permutation import PermutationTest, stepwise_test
from subcca._inference.wedin import proven_bounds
from subcca._input.source import Source
from subcca._model.result import FitResult
from subcca._model.validate import Checked, data_for
from subcca._moments.moments import whitened_moments
from subcca._planning.pilot import Plan, no_plan, plan_from_pilot
from subcca._planning.plan import Goal
from subcca._spectral.whitening import whiten

_ALIKE = (
    "This allows for groups like the pilot's at their worst, with alike rows in each. Pass X= and "
    "groups= to measure how alike they are, which may take fewer rows."
)


def certify(
    result: FitResult,
    checked: Checked,
    level: float,
    method: str,
    n_resamples: int,
    n_jobs: int | None,
) -> Certificate:
    level = checks.number("level", level, 0, 1, ends="()")
    checks.choice("method", method, ("bootstrap", "gaussian", "wedin"))
    count = checks.resamples(n_resamples, 1 - level) * (method != "wedin")
    (data, directions, held_out), solution, m = checked, result.solution, len(result.means)
    weighted_or_grouped = {"sample_weight", "groups"} & set(data.diagnostics.arguments)
    dependent = data.diagnostics.dependence in REPORTED
    if method != "bootstrap" and (
        data.diagnostics.missing_fraction or weighted_or_grouped or dependent
    ):
        raise ValueError(
            f"method={method!r} assumes independent rows, complete and of equal weight. "
            "Use the default."
        )
    if method == "wedin" and solution.pairwise_ranks is None and m > 2:
        raise ValueError(
            "The papers prove no bound for GCCA on more than two views. "
            "Use the default method, or IntersectionFilter."
        )
    if method == "bootstrap" and not data.resampler.can_bootstrap:
        raise ValueError(
            "These moments have no rows to resample. Pass the rows, or, if they are Gaussian, "
            "method='gaussian'."
        )
    if (reason := why_unidentified(solution, data)) or not solution.is_significant:
        bounds = [Bound.none(reason or NOTHING_FOUND, count)] * m
    elif method == "wedin":
        bounds = proven_bounds(solution.pairwise_ranks, directions, data.moments, level)
    else:
        linearization, gaussian = solution.linearize(data.moments), method == "gaussian"
        with drawing("certify", count, n_jobs, steps=m) as draws:
            each = [
                resampled_bounds(linearization, directions, resampler, level, gaussian, draws)
                for resampler in data.resampler.for_bootstrap
            ]
        bounds = [max(view, key=lambda bound: bound.angle) for view in zip(*each)]
    angles, reasons, sampled, _ = zip(*bounds)
    names, notes = result.schema.layout.names, tuple(_notes(result, checked, bounds, method))
    return Certificate(
        np.array(angles), reasons, np.column_stack(sampled), level, method, held_out, names, notes
    )


def permutation_test(
    result: FitResult, checked: Checked, n_resamples: int, n_jobs: int | None
) -> PermutationTest:
    with drawing("permutation_test", checks.resamples(n_resamples, 0.5), n_jobs) as draws:
        checked.require_fitted_rows("permutation_test")
        whitening, resampler = (
            whiten(checked.data.moments, result.shrinkage.tolist()),
            checked.data.resampler,
        )
        pairwise = result.solution.pairwise_ranks is not None
        return stepwise_test(whitening, resampler, result.components.correlations, pairwise, draws)


def confidence_intervals(
    result: FitResult, checked: Checked, level: float, n_resamples: int, n_jobs: int | None
) -> Intervals:
    level = checks.number("level", level, 0, 1, ends="()")
    with drawing("intervals", checks.resamples(n_resamples, (1 - level) / 2), n_jobs) as draws:
        checked.require_fitted_rows("confidence_intervals")
        return intervals(result.solution, checked.directions, checked.data, level, draws)


def sample_size(result: FitResult, source: Source, goal: Goal, random_state: Any) -> Plan:
    """From the pilot's rows if the source has them, and otherwise from its whitened covariance."""
    solution, k, null = result.solution, result.components.k, result.null_model
    if source.X is not None:
        with data_for(result, source, random_state) as checked:
            checked.require_fitted_rows("sample_size")
            return plan_from_pilot(solution, k, checked.data, goal)
    if names := source.arguments.names:
        raise ValueError(f"{names[0]} describes the pilot's rows. Pass those too, as X=.")
    if result.whitened is None:
        return no_plan(k, goal, too_few_rows(result.effective_n))
    moments = whitened_moments(result.whitened, null.ranks, result.n_samples, null.n)
    with blas_for(len(result.whitened)):
        plan = plan_from_pilot(
            solution, k, Data(SumResampler(moments, checks.seed(random_state))), goal
        )
    return replace(plan, notes=(_ALIKE,)) if "groups" in result.arguments else plan


def _notes(result: FitResult, checked: Checked, bounds: list[Bound], method: str) -> Iterator[str]:
    diagnostics, factors = checked.data.diagnostics, checked.data.moments.factors
    if method != "bootstrap":
        yield "This assumes Gaussian rows."
    if diagnostics.missing_fraction and not diagnostics.low_rank_because:
        yield (
            "This assumes values that are missing by chance, or depending on observed values of "
            "columns that are not strongly skewed."
        )
    if any(bound.angle == 0 for bound in bounds):
        yield "A view with as many components as dimensions has no error. Try fewer."
    if not checked.held_out:
        if any(bound.offset > 0.7 * bound.angle for bound in bounds):
            yield "Most of this is the effect of shrinkage. Compare a fit with shrinkage=0."
        return
    yield "These rows are not the fitted ones, and served as held-out data."
    for i, (factor, weights) in enumerate(zip(factors, result.components.weights)):
        for j in np.flatnonzero((factor.scale == 0) & weights.any(axis=1))[:1]:
            yield f"In them {result.schema.layout.column(i, j)} is constant, and goes unchecked."
