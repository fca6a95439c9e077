"""Rows that are passed to a fitted model: are they the fitted ones, and how does it do on folds?"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.threads import blas_for_rows
from subcca._data.collect import collect
from subcca._data.dependence import allow_for_order
from subcca._data.prepare import Data, choose_encoding, prepare
from subcca._inference.linearization import LONG_MEMORY
from subcca._input.rows import Rows
from subcca._input.source import Source
from subcca._model.fit import fit_linear
from subcca._model.project import adjusted, view_scores
from subcca._model.result import FitResult
from subcca._moments.moments import Moments
from subcca._moments.scores import correlations
from subcca._spectral.components import mean_over_pairs, score_covariances
from subcca._spectral.whitening import unshrunk_blocks

N_SPLITS = 5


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
                "fit. Pass the fitted rows and weights, or fit on these. certify takes held-out "
                "rows."
            )


@contextmanager
def data_for(result: FitResult, source: Source, random_state: Any) -> Iterator[Checked]:
    """Read rows or moments as the fit did, and hold BLAS's threads while they are worked on."""
    seed, X = checks.seed(random_state), source.X
    summed_with = X.given if isinstance(X, Moments) else ()
    result.require_arguments(source.arguments.names + summed_with)
    collected = collect(source, result.options.needs("resampling"))
    with blas_for_rows(collected.n, result.schema.layout.widths):
        data = prepare(collected, "moments", result.options, seed)
        dependence = "serial" if result.dependence == "serial" else result.options.dependence
        data = allow_for_order(
            allow_for_order(data, dependence), dependence, result.components.weights
        )
        directions = [
            f.directions(w) for f, w in zip(data.moments.factors, result.components.weights)
        ]
        yield Checked(data, directions, not _was_fitted_on(result, data.moments, directions))


def cross_validate(result: FitResult, rows: Rows, data: Data) -> Array:
    """The correlations of out-of-fold scores, from products that no fold's signs can change."""
    if not (k := result.components.k):
        return np.zeros(0)
    rows, method = choose_encoding(rows)[0], replace(result.method, n_components=k)
    rows, folds = without_outliers(rows, data), _folds(data)
    options = replace(copy.deepcopy(result.options), robust=False)
    scores = np.empty((len(result.means), rows.n, k))
    try:
        for fold in range(min(N_SPLITS, rows.n)):
            train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            refit, unseen = (
                fit_linear(rows[train], method, options),
                rows[test],
            )
            scores[:, test] = view_scores(refit, adjusted(refit, unseen.views, unseen.confounds))
            scores[:, test[~_adjustable(rows, train)[test]]] = np.nan
        return mean_over_pairs(correlations(list(scores), rows.weights, centre=False))
    except ValueError:  # what is left of the rows cannot give k components
        return np.full(k, np.nan)


def without_outliers(rows: Rows, data: Data) -> Rows:
    if not data.diagnostics.outliers:
        return rows
    positions = np.arange(rows.n) if rows.positions is None else rows.positions
    return rows[np.flatnonzero(~np.isin(positions, data.diagnostics.outliers))]


def _folds(data: Data) -> Array:
    """Clusters stay whole. A time series is cut into stretches, as neighbours would leak."""
    resampler, count = data.resampler, data.resampler.n_units
    units = np.arange(count) if resampler.groups is None else resampler.groups
    if data.diagnostics.dependence == "serial":
        return units * N_SPLITS // count
    return (np.random.default_rng(0).permutation(count) % N_SPLITS)[units]


def _adjustable(rows: Rows, train: Array) -> Array:
    """Mark the rows whose confounds' effects the training rows determine."""
    if rows.confounds is None:
        return np.ones(rows.n, bool)
    centred = rows.confounds - rows.confounds[train].mean(axis=0)
    centred /= np.abs(centred).max(axis=0) + 1e-300
    seen = linalg.orth(centred[train].T, 1e-8)
    return np.asarray(np.abs(centred - centred @ seen @ seen.T).max(axis=1) < 1e-5)


def _was_fitted_on(result: FitResult, moments: Moments, directions: list[Array]) -> bool:
    """Other rows would not give the same count, means and covariances of the scores."""
    if moments.n != result.n_samples:
        return False
    for mean, fitted, factor in zip(moments.means, result.means, moments.factors):
        if (np.abs(mean - fitted) > 1e-5 * factor.scale + 1e-6 * np.abs(fitted)).any():
            return False
    covariances = score_covariances(unshrunk_blocks(moments), directions)
    return bool(np.allclose(covariances, result.components.pair_correlations, rtol=0, atol=1e-5))
