"""``fit_linear``: the whole of a linear fit, as a function from rows or sums to a result."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from subcca._base import checks
from subcca._base.linalg import TALL_RATIO, spans
from subcca._base.threads import blas_for_rows
from subcca._data.collect import Collected
from subcca._data.ppca import Imputer
from subcca._data.prepare import Data, prepare
from subcca._inference.null import NullModel
from subcca._input.layout import for_each_view
from subcca._input.schema import Schema, require_several
from subcca._methods.protocol import Method, Solution
from subcca._model.repeats import repeated_columns
from subcca._model.result import FitResult, Options
from subcca._moments.moments import Moments
from subcca._moments.scores import FEWEST_ROWS
from subcca._spectral.whitening import Whitening, automatic_shrinkage, whiten


def fit_linear(collected: Collected, method: Method, options: Options) -> FitResult:
    schema, seed = collected.schema, checks.seed(options.random_state)
    require_several(schema.layout)
    with blas_for_rows(collected.n, schema.layout.widths):
        data = prepare(collected, method.needs, options.missing, seed)
        check_support(data.moments)
        whitening = whiten(data.moments, choose_shrinkage(options.shrinkage, data))
        solution = method.solve(whitening, data)
        return _result(schema, method, options, data, whitening, solution)


def check_support(moments: Moments) -> None:
    layout = moments.layout
    if moments.n < FEWEST_ROWS:
        raise ValueError(
            f"{layout.view(0)} and the others have only {moments.n} sample(s), and any two rows "
            f"correlate perfectly. Pass at least {FEWEST_ROWS} rows."
        )
    if 0 in moments.ranks:
        view = moments.ranks.index(0)
        raise ValueError(
            f"{layout.column(view, 0)} is constant, or explained by the confounds, like every "
            "column there, so that view can share nothing. Leave the view out."
        )


def choose_shrinkage(value: Any, data: Data) -> list[float]:
    """The ``c`` of each view's metric ``(1 - c) S + c diag(S)``."""
    moments = data.moments
    if not checks.is_auto(value):
        values = for_each_view("shrinkage", value, moments.layout.names)
        return [checks.number("shrinkage, unless it is 'auto',", c, 0, 1) for c in values]
    varying = [int(np.count_nonzero(factor.scale)) for factor in moments.factors]
    n = data.diagnostics.n_counted or moments.n
    # Survey weights are whole numbers too, and no count of copies can make up for so few rows.
    if n > TALL_RATIO * moments.n and moments.is_degenerate:
        n = moments.effective_n
    return automatic_shrinkage(n, moments.ranks, varying, [f.root for f in moments.factors])


def warn_all(result: FitResult) -> FitResult:
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=3)
    return result


def _result(
    schema: Schema,
    method: Method,
    options: Options,
    data: Data,
    whitening: Whitening,
    solution: Solution,
) -> FitResult:
    moments, imputers = data.moments, None
    near_constant = moments.counted_values().near_constant
    if options.missing != "error":
        parts = zip(moments.factors, spans(moments.widths))
        imputers = [Imputer.of(f, moments.effective_n, near_constant[span]) for f, span in parts]
    places, can_plan = (
        near_constant.nonzero()[0].tolist(),
        not (moments.is_degenerate or data.diagnostics.low_rank_because),
    )
    raised = (*_warnings(whitening, data, checks.is_auto(options.shrinkage)), *solution.warnings)
    return FitResult(
        schema,
        method,
        options,
        solution,
        means=[mean.copy() for mean in moments.means],
        shrinkage=np.array(whitening.shrinkage),
        n_samples=moments.n,
        effective_n=float(moments.effective_n),
        arguments=data.diagnostics.arguments,
        confound_model=moments.confound_model,
        imputers=imputers,
        null_model=NullModel(
            data.resampler.independent_n, moments.ranks, whitening.maps, bool(places)
        ),
        whitened=moments.whitened if can_plan else None,
        near_constant=places,
        notes=[*_notes(data), *map(str, raised)],
        sums=data.sums,
        warnings=raised,
    )


def _warnings(whitening: Whitening, data: Data, automatic: bool) -> Iterator[Warning]:
    moments, layout, counted = data.moments, data.moments.layout, data.diagnostics.n_counted or 0
    for a, b in repeated_columns(moments):
        yield UserWarning(
            f"{layout.column(*a)} is the same as {layout.column(*b)}, up to units, so those views "
            "correlate perfectly. If it is a row id or was included twice, drop it."
        )
    unshrunk = sorted((r, i) for i, r in enumerate(moments.ranks) if not whitening.shrinkage[i])
    overcounted = automatic and counted > TALL_RATIO * moments.n
    if overcounted and moments.samples_per_dimension < TALL_RATIO and not moments.is_degenerate:
        yield UserWarning(
            f"The weights are whole numbers, so the automatic shrinkage counts {counted:,.0f} "
            f"rows, where there are {moments.n:,}. Unless they are counts, divide them by their "
            "sum."
        )
    elif len(unshrunk) > 1 and unshrunk[-1][0] + unshrunk[-2][0] >= moments.effective_n:
        yield UserWarning(
            f"{layout.view(unshrunk[-2][1])} and {layout.view(unshrunk[-1][1])} have too many "
            f"columns for {moments.effective_n:.0f} rows: without shrinkage, even noise correlates "
            "perfectly. Use shrinkage='auto'."
        )
    if data.resampler.assumed_gaussian:
        yield UserWarning(
            "These moments have no rows to resample, so the ranks assume Gaussian rows, and heavy "
            "tails would inflate them. Fit on the rows, or give the ranks as integers."
        )
    if not data.diagnostics.em_converged:
        yield ConvergenceWarning(
            "EM had not converged, so too much is missing. Drop the emptiest columns."
        )


def _notes(data: Data) -> Iterator[str]:
    """What a summary should say of the rows."""
    moments, diagnostics = data.moments, data.diagnostics
    if diagnostics.n_dropped:
        yield f"{diagnostics.n_dropped:,} rows were left out, as incomplete or of weight 0."
    if model := moments.confound_model:
        df = moments.confound_df
        yield f"The confounds were regressed out, and took {df} of the degrees of freedom."
        for j in model.encoding.curved:
            yield (
                f"A line does not fit the effects of {model.encoding.where(j)}, so each of its "
                f"{len(model.encoding.levels[j] or ())} common values has its own, as labels would."
            )
    if diagnostics.missing_fraction:
        how = "and EM used every row"
        if diagnostics.low_rank_because:
            how = f"and were imputed from a low-rank model: {diagnostics.low_rank_because}"
        yield f"{diagnostics.missing_fraction:.1%} of the cells were missing, {how}."
    if "groups" in diagnostics.arguments:
        yield "The noise level allows for the groups at their worst, with alike rows in each."
    if diagnostics.n_counted is not None:
        scale = ", whatever the scale of the weights" * ("sample_weight" in diagnostics.arguments)
        yield f"The effective sample size is {moments.effective_n:,.0f}{scale}."
