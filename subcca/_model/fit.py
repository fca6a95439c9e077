"""``fit_linear``: the whole of a linear fit, as a function from rows or sums to a result."""

import warnings
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.linalg import TALL_RATIO, spans
from subcca._base.progress import reporting
from subcca._base.threads import blas_for_rows
from subcca._data.collect import Collected
from subcca._data.dependence import REPORTED, allow_for_order
from subcca._data.options import Options
from subcca._data.ppca import Imputer
from subcca._data.prepare import Data, prepare
from subcca._inference.null import NullModel
from subcca._input.layout import for_each_view
from subcca._input.schema import Schema, require_several
from subcca._methods.protocol import Method, Solution
from subcca._model.notes import notes_about, warnings_about
from subcca._model.result import FitResult
from subcca._moments.moments import Moments
from subcca._moments.scores import FEWEST_ROWS
from subcca._spectral.whitening import Whitening, automatic_shrinkage, whiten


def fit_linear(collected: Collected, method: Method, options: Options) -> FitResult:
    schema, seed = collected.schema, checks.seed(options.random_state)
    require_several(schema.layout)
    with reporting("fit"), blas_for_rows(collected.n, schema.layout.widths):
        data = prepare(collected, method.needs, options, seed)
        check_support(data.moments)
        data = allow_for_order(data, options.dependence)
        whitening = whiten(data.moments, choose_shrinkage(options.shrinkage, data))
        solution = method.solve(whitening, data)
        # A drift that is faint in every column can still make a component, and shows in its scores.
        seen, data = data, allow_for_order(data, options.dependence, solution.components.weights)
        if data is not seen and method.needs != "moments":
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
        not (moments.is_degenerate or moments.reduced or data.diagnostics.low_rank_because),
    )
    raised = (*warnings_about(whitening, data, method, options), *solution.warnings)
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
        notes=[*notes_about(data, options, solution), *map(str, raised)],
        sums=data.sums,
        dependence=REPORTED.get(data.diagnostics.dependence, "none"),
        n_outliers=len(data.diagnostics.outliers),
        warnings=raised,
    )
