"""Refit on some of the rows, and score the rest: the evidence that needs no unshrunk fit."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.threads import in_threads
from subcca._data.clustered import VarianceTerms
from subcca._data.prepare import Data
from subcca._inference.held_out import HeldOutScores, centred
from subcca._input.rows import Rows, one_column
from subcca._input.views import Views
from subcca._model.fit import fit_linear
from subcca._model.project import less_own_means, scores_of_views, view_scores
from subcca._model.result import FitResult

N_SPLITS = 5
Split = tuple[Array, Array]


class CrossFit(NamedTuple):
    """Out-of-fold scores. They are all NaN if the rows of some fold cannot give the components.

    Each refit's own components may be in another order than the full fit's. Aligning them mends
    that, but lets the full fit choose among close ones. So an error bar takes the worse of the two.
    """

    held_out: HeldOutScores  # aligned
    unaligned: HeldOutScores
    uncentred: HeldOutScores  # aligned, and with the folds' means: a shift cannot mislead a column
    rotations: Array  # (splits, k, k): from each refit's components to the full fit's

    def intervals(self, level: float, fitted: Array) -> Array:
        both = np.array([x.intervals(level, fitted) for x in (self.held_out, self.unaligned)])
        return np.column_stack([both[..., 0].min(axis=0), both[..., 1].max(axis=0)])


def cross_fit(
    result: FitResult, rows: Rows, data: Data, splits: list[Split], n_jobs: int | None
) -> CrossFit:
    """Pool the refits' scores, as they are and rotated onto the full fit's on the training rows."""
    k, full = result.components.k, np.nan_to_num(scores_of(result, rows))
    weights = rows.relative_weights

    def score_split(split: Split) -> tuple[Array, Array]:
        train, test = split
        scores = scores_of(refit(result, rows[train]), rows)
        # One rotation for all views, so that it cannot make them agree.
        fitted = np.nan_to_num(scores[:, train]) * weights[train, None]
        rotation = linalg.orthogonal_procrustes(
            fitted.reshape(-1, k), full[:, train].reshape(-1, k)
        )[0]
        unseen = np.array(
            less_own_means(scores[:, test], _unseen_levels(rows, train)[test], weights[test])
        )
        # A large training row shifts all new rows' scores, in every view alike.
        own = centred(unseen, weights[test]) if len(test) > 1 else unseen
        return np.array([own @ rotation, own, unseen @ rotation]), rotation

    tested, threads = np.concatenate([test for _, test in splits]), checks.n_threads(n_jobs)
    try:
        parts, rotations = zip(*in_threads(score_split, splits, threads=threads, stage="refits"))
        scores = np.concatenate(parts, axis=2)
    except ValueError:
        scores, rotations = np.full((3, len(full), len(tested), k), np.nan), (np.eye(k),)
    order = np.argsort(tested, stable=True)
    scores, tested = scores[:, :, order], tested[order]
    share = float(np.mean([len(train) for train, _ in splits])) / rows.n
    terms = VarianceTerms.of(data, tested, scores[0])
    aligned, own, uncentred = (
        HeldOutScores(x, weights[tested], terms, share, result.components.connected) for x in scores
    )
    return CrossFit(aligned, own, uncentred, np.array(rotations))


def refit(result: FitResult, rows: Rows) -> FitResult:
    """The same method and number of components, on other rows that have no outliers."""
    method = replace(result.method, n_components=result.components.k)
    options = replace(copy.deepcopy(result.options), robust=False)
    if method.needs == "moments":
        rows, options = replace(rows, groups=None), replace(options, dependence="none")
    return fit_linear(rows, method, options)


def scores_of(result: FitResult, rows: Rows) -> Array:
    """The scores that all views have, as (views, rows, components)."""
    model = result.confound_model
    confounds = rows.encoded_as(model.encoding).confounds if model else None
    scores = scores_of_views(result, rows.views, confounds, partial(view_scores, result))
    return np.array([values[:, : result.components.k] for values in scores])


def folds_of(data: Data, count: int, rng: np.random.Generator, offset: float = 0.0) -> Array:
    """A fold for each row. Clusters stay whole, and a time series is cut into stretches."""
    resampler, size = data.resampler, data.resampler.n_units
    units = np.arange(size) if resampler.groups is None else resampler.groups
    if data.diagnostics.dependence != "serial":
        return (rng.permutation(size) % count)[units]
    if resampler.groups is None and (runs := data.diagnostics.runs) is not None:
        units = np.argsort(runs, stable=True).argsort()
    return (units + int(offset * size)) % size * count // size


def splits_of(cv: Any, views: Views, rows: Rows, data: Data) -> list[Split]:
    """Training and test positions among ``rows``, from a ``cv`` for all the rows of ``views``."""
    if isinstance(cv, str) or not (np.iterable(cv) or hasattr(cv, "get_n_splits")):
        count = checks.count("cv, as a number of folds,", cv)
        return _by_label(folds_of(data, count, np.random.default_rng(data.resampler.seed)))
    splits = _given_splits(cv, views, rows)
    for train, test in splits:
        _refuse_leaks(train, test, rows, data)
    return splits


def _refuse_leaks(train: Array, test: Array, rows: Rows, data: Data) -> None:
    is_serial, groups = data.diagnostics.dependence == "serial", data.resampler.groups
    if is_serial:
        groups = rows.groups if data.diagnostics.runs is None else None
    if groups is not None and np.isin(groups[test], groups[train]).any():
        raise ValueError(
            "cv puts rows of one group, or copies of a row, on both sides of a split, which would "
            "flatter the fit. Give a number of folds, or GroupKFold."
        )
    if is_serial and data.diagnostics.runs is None and np.isin(test + 1, train).mean() > 0.3:
        raise ValueError(
            "The rows depend on their neighbours, and cv holds out single rows among them, which "
            "would flatter the fit. Give a number of folds, or KFold without shuffling."
        )


def _given_splits(cv: Any, views: Views, rows: Rows) -> list[Split]:
    used = rows.input_positions
    if hasattr(cv, "get_n_splits"):
        return _among(used, _split(cv, len(views), used, rows.groups))
    if hasattr(cv, "shape") or all(map(np.isscalar, cv := list(cv))):
        return _by_label(one_column("cv", cv, np.asarray(cv), views)[used].astype(str))
    return _among(used, cv)


def _by_label(labels: Array) -> list[Split]:
    if len(distinct := np.unique(labels)) < 2:
        raise ValueError("cv has only one fold. Give at least two.")
    return [(np.flatnonzero(labels != x), np.flatnonzero(labels == x)) for x in distinct]


def _split(splitter: Any, n: int, used: Array, groups: Array | None) -> list[Split]:
    labels = None
    if groups is not None and "groups" in splitter.get_metadata_routing().consumes(
        "split", ["groups"]
    ):
        labels = np.zeros(n, int)
        labels[used] = groups
    try:
        return list(splitter.split(np.zeros(n), groups=labels))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"cv could not split the rows: {error} To leave out each site in turn, pass the sites "
            "themselves as cv. For any other splitter, pass list(splitter.split(...))."
        ) from error


def _among(used: Array, splits: Iterable[Split]) -> list[Split]:
    """The splits as positions among the rows that are used."""
    found = [
        (np.flatnonzero(np.isin(used, a)), np.flatnonzero(np.isin(used, b))) for a, b in splits
    ]
    found = [(train, test) for train, test in found if len(test)]
    if not found or any(not len(train) or np.isin(test, train).any() for train, test in found):
        raise ValueError(
            "cv must give pairs of training and test positions, with no row on both sides."
        )
    return found


def _unseen_levels(rows: Rows, train: Array) -> Array:
    """Label the rows whose confounds' effects the training rows do not determine; others get -1."""
    if rows.confounds is None:
        return np.full(rows.n, -1)
    steps = rows.confounds - rows.confounds[train].mean(axis=0)
    steps /= np.abs(steps).max(axis=0) + 1e-300
    seen = linalg.orth(steps[train].T, 1e-8)
    outside = (steps - steps @ seen @ seen.T).round(5) + 0.0
    return np.where(
        outside.any(axis=1), np.unique(outside, axis=0, return_inverse=True)[1].ravel(), -1
    )
