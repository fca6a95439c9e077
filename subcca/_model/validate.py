"""Rows that are passed to a fitted model: are they the fitted ones?"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.progress import reporting
from subcca._base.threads import blas_for_rows
from subcca._data.collect import collect
from subcca._data.dependence import allow_for_order
from subcca._data.prepare import Data, prepare
from subcca._inference.linearization import LONG_MEMORY
from subcca._input.rows import Rows
from subcca._input.source import Source
from subcca._model.result import FitResult
from subcca._moments.moments import Moments
from subcca._spectral.components import score_covariances
from subcca._spectral.whitening import unshrunk_blocks


class Checked(NamedTuple):
    """Data to judge a fit on."""

    data: Data
    directions: list[Array]  # the fit's, in this data's whitened coordinates
    held_out: bool

    def require_fitted_rows(self, call: str) -> None:
        if not self.data.resampler.can_permute:
            raise ValueError(
                f"{call} resamples rows, and these moments have too few folds of them, or too few "
                "rows for their columns. Pass the fitted rows in memory, or use certify or "
                "classical_test."
            )
        if self.data.diagnostics.dependence == "long":
            raise ValueError(f"{call} would be too optimistic: {LONG_MEMORY}.")
        if self.held_out:
            raise ValueError(
                f"These are not the rows that the model was fitted on, and {call} is about that "
                "fit. Pass the fitted rows and weights, or fit on these. Outliers can be set aside "
                "only from rows in memory. evaluate and certify take other rows."
            )


@contextmanager
def data_for(result: FitResult, source: Source, random_state: Any) -> Iterator[Checked]:
    """Read rows or moments as the fit did, and hold BLAS's threads while they are worked on."""
    seed, X = checks.seed(random_state), source.X
    summed_with = X.given if isinstance(X, Moments) else ()
    result.require_arguments(source.arguments.names + summed_with)
    collected = collect(source, result.options.needs("resampling"))
    with reporting("error bars"), blas_for_rows(collected.n, result.schema.layout.widths):
        data = prepare(collected, "moments", result.options, seed)
        dependence = "serial" if result.dependence == "serial" else result.options.dependence
        data = allow_for_order(
            allow_for_order(data, dependence), dependence, result.components.weights
        )
        directions = [
            f.directions(w) for f, w in zip(data.moments.factors, result.components.weights)
        ]
        held_out = not _was_fitted_on(result, data.moments, directions)
        regrouped = "groups" in source.arguments.names and "groups" not in result.arguments
        if result.dependence == "serial" and not (held_out or regrouped):
            _require_order(result, data)
        yield Checked(data, directions, held_out)


def _require_order(result: FitResult, data: Data) -> None:
    """Shuffled rows have the fitted moments, but have lost their autocorrelation."""
    fitted, now = (
        result.effective_n / n - 1 for n in (result.null_model.n, data.resampler.independent_n)
    )
    if fitted > 0.1 and now < fitted / 4:
        raise ValueError(
            "The fitted rows depended on their neighbours, and here they no longer show it. Pass "
            "them in their fitted order, and not as tensors."
        )


def fitted_data(result: FitResult, source: Source, n: int) -> Data | None:
    """The data of these n rows, if they are the fitted ones."""
    if n >= result.n_samples + result.n_outliers:
        with suppress(ValueError), data_for(result, source, 0) as (data, _, held_out):
            return None if held_out else data
    return None


def without_outliers(rows: Rows, data: Data) -> Rows:
    if not data.diagnostics.outliers:
        return rows
    positions = rows.input_positions
    return rows[np.flatnonzero(~np.isin(positions, data.diagnostics.outliers))]


def _was_fitted_on(result: FitResult, moments: Moments, directions: list[Array]) -> bool:
    """Other rows would not give the same count, means and covariances of the scores."""
    if moments.n != result.n_samples:
        return False
    for mean, fitted, factor in zip(moments.means, result.means, moments.factors):
        if (np.abs(mean - fitted) > 1e-5 * factor.scale + 1e-6 * np.abs(fitted)).any():
            return False
    covariances = score_covariances(unshrunk_blocks(moments), directions)
    return bool(np.allclose(covariances, result.components.pair_correlations, rtol=0, atol=1e-5))
