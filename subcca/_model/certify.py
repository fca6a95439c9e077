"""``certify``: the most that can be said of the angle between a fit and the truth."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from subcca._base import checks
from subcca._base.draws import Draws
from subcca._base.kernels import Array
from subcca._base.progress import reported
from subcca._data.dependence import REPORTED
from subcca._inference.bootstrap import Influence, count_folds, probes_of
from subcca._inference.certificate import NOTHING_FOUND, Bound, Certificate, resampled_bounds
from subcca._inference.held_out import HeldOutScores
from subcca._inference.linearization import why_unidentified
from subcca._inference.wedin import proven_bounds
from subcca._input.schema import require_all
from subcca._model.evidence import NO_REFIT, NOT_SIGNIFICANT, Evidence
from subcca._model.project import read_views, refuse_moments
from subcca._model.replicate import on_new_rows

_METHODS = ("bootstrap", "cross-fit", "gaussian", "wedin")
# Each leading subspace takes a bootstrap. Past the first few, only the widest gaps get one.
_FIRST_CUTS, _WIDEST_GAPS = 10, 3
# Those take a quarter of the draws, as long as this many lie beyond the quantile.
_FEWEST_IN_TAIL = 10
_NO_REPLICATION = "some mixture of these components may not correlate on new rows"
_UNPAIRED = "this view has components that another lacks"

# The bounds for this many leading components or, given None, for all that each view has.
_Bounding = Callable[[int | None], list[Bound]]


def certify(evidence: Evidence, level: float, method: str) -> Certificate:
    level = checks.number("level", level, 0, 1, ends="()")
    _check_method(evidence, checks.choice("method", method, _METHODS))
    count = checks.resamples(evidence.n_resamples, 1 - level) * (method != "wedin")
    result, (data, _, held_out) = evidence.result, evidence.checked
    m, k, reason = len(result.means), result.components.k, why_unidentified(result.solution, data)
    if method == "bootstrap" and reason and evidence.has_rows and k:
        method = "cross-fit"
    cuts = (
        range(1, k + 1)
        if method in ("cross-fit", "wedin")
        else _cuts(result.components.correlations)
    )
    draws = Draws(count, checks.n_threads(evidence.n_jobs))
    if not result.solution.is_significant or (reason and method != "cross-fit"):
        bounding: _Bounding = partial(_no_bounds, reason or NOTHING_FOUND, m, count)
    elif method == "cross-fit":
        bounding = _cross_fitted(evidence, level)
    elif method == "wedin":
        bounding = partial(_proven, evidence, level)
    else:
        bounding = _bootstrapped(evidence, level, method == "gaussian", draws, cuts)
    bounds, by_components = bounding(None), np.full((k, m), 90.0)
    for j in reported("bounds", cuts):
        is_all = j == max(result.components.structure.counts)
        by_components[j - 1] = [bound.angle for bound in (bounds if is_all else bounding(j))]
    angles, reasons, sampled, _ = zip(*bounds)
    names, notes = (
        result.schema.layout.names,
        tuple(_notes(evidence, bounds, method, by_components)),
    )
    settings = level, method, held_out, names, notes
    return Certificate(
        np.array(angles), reasons, np.column_stack(sampled), *settings, by_components
    )


def _check_method(evidence: Evidence, method: str) -> None:
    data, result = evidence.checked.data, evidence.result
    weighted_or_grouped = {"sample_weight", "groups"} & set(data.diagnostics.arguments)
    dependent = data.diagnostics.dependence in REPORTED
    if method in ("gaussian", "wedin") and (
        data.diagnostics.missing_fraction or weighted_or_grouped or dependent
    ):
        raise ValueError(
            f"method={method!r} assumes independent rows, complete and of equal weight. "
            "Use the default."
        )
    if method == "wedin" and result.solution.pairwise_ranks is None and len(result.means) > 2:
        raise ValueError(
            "The papers prove no bound for GCCA on more than two views. "
            "Use the default method, or IntersectionFilter."
        )
    if method == "bootstrap" and not data.resampler.can_bootstrap:
        raise ValueError(
            "These moments have no rows to resample. Pass the rows, or, if they are Gaussian, "
            "method='gaussian'."
        )
    if method == "cross-fit":
        refuse_moments(evidence.source.X)


def _cuts(correlations: Array) -> list[int]:
    """The numbers of leading components that get a bound of their own."""
    k, gaps = len(correlations), -np.diff(np.arctanh(correlations.clip(-0.999, 0.999)))
    widest = _FIRST_CUTS + 1 + np.argsort(-gaps[_FIRST_CUTS:], stable=True)[:_WIDEST_GAPS]
    return sorted({*range(1, min(k, _FIRST_CUTS) + 1), *widest.tolist(), k} - {0})


def _no_bounds(reason: str, m: int, count: int, k: int | None) -> list[Bound]:
    return [Bound.none(reason, count)] * m


def _proven(evidence: Evidence, level: float, k: int | None) -> list[Bound]:
    solution, (data, directions, _) = evidence.result.solution, evidence.checked
    directions = [W[:, :k] for W in directions]
    return proven_bounds(solution.pairwise_ranks, directions, data.moments, level)


def _bootstrapped(
    evidence: Evidence, level: float, gaussian: bool, draws: Draws, cuts: Sequence[int]
) -> _Bounding:
    """All leading subspaces share one pass over the rows, unless that would cost folds."""
    solution, (data, directions, _) = evidence.result.solution, evidence.checked
    most = max(W.shape[1] for W in directions)
    fits = {k: solution.linearize(data.moments, k) for k in (None, *cuts) if k != most}
    probes = probes_of([*fits.values()], directions)
    is_shared = count_folds(probes) >= 0.75 * count_folds(probes_of([fits[None]], directions))
    resamplers = data.resampler.for_bootstrap
    influences = [Influence(r, probes, gaussian) if is_shared else None for r in resamplers]
    fewer = min(max(draws.count // 4, int(_FEWEST_IN_TAIL / (1 - level))), draws.count)

    def bounding(k: int | None) -> list[Bound]:
        fitted, own = [W[:, :k] for W in directions], replace(draws, count=fewer) if k else draws
        each = [
            resampled_bounds(fits[k], fitted, resampler, level, gaussian, own, influence)
            for resampler, influence in zip(resamplers, influences)
        ]
        return [max(view, key=lambda bound: bound.angle) for view in zip(*each)]

    return bounding


def _cross_fitted(evidence: Evidence, level: float) -> _Bounding:
    result, source = evidence.result, evidence.source
    counts = result.components.structure.counts
    if evidence.checked.held_out:
        require_all(read_views(source), "certify compares every view.")
        held_out = on_new_rows(result, source, evidence.checked.data.resampler.seed)[0]
        return partial(_shared_bounds, [held_out], min(counts), counts, level)
    if not evidence.n_significant:
        return partial(_no_bounds, f"component 1 {NOT_SIGNIFICANT}", len(counts), 0)
    return partial(_shared_bounds, evidence.cross_fit[:2], evidence.n_significant, counts, level)


def _shared_bounds(
    held_out: Sequence[HeldOutScores],
    n_significant: int,
    counts: list[int],
    level: float,
    k: int | None,
) -> list[Bound]:
    def bound(view: int, count: int) -> Bound:
        if count > min(counts):
            return Bound.none(_UNPAIRED, 0)
        if count > n_significant:
            return Bound.none(f"component {n_significant + 1} {NOT_SIGNIFICANT}", 0)
        if np.isnan(held_out[0].scores).all():
            return Bound.none(NO_REFIT, 0)
        angle = max(scores.angle(view, count, level) for scores in held_out)
        return Bound(angle, _NO_REPLICATION * (angle >= 90), np.empty(0))

    return [bound(view, k or count) for view, count in enumerate(counts)]


def _notes(
    evidence: Evidence, bounds: list[Bound], method: str, by_components: Array
) -> Iterator[str]:
    result, checked = evidence.result, evidence.checked
    diagnostics, factors = checked.data.diagnostics, checked.data.moments.factors
    if method in ("gaussian", "wedin"):
        yield "This assumes Gaussian rows."
    if method == "wedin" and len(factors) > 2:
        yield "It also assumes that the true pairwise subspaces meet exactly."
    if method == "wedin" and result.method.needs == "resampling":
        yield "It is proven for ranks that are fixed in advance, and the fit chose its own."
    bounded = (by_components < 90).all(axis=1).any()
    if (
        method == "bootstrap"
        and not bounded
        and result.solution.is_significant
        and evidence.has_rows
    ):
        yield "certify(X, method='cross-fit') bounds the angle to everything that a view shares."
    if method == "cross-fit" and bounded:
        yield ("What the scores are close to need not be the strongest thing that is shared.")
    if diagnostics.missing_fraction and method == "cross-fit":
        yield "This assumes values that are missing by chance."
    elif diagnostics.missing_fraction and not diagnostics.low_rank_because:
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
