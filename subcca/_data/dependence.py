"""Let a resampler allow for rows that depend on each other. The moments stay as they are."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg, ndimage

from subcca._base.kernels import Array
from subcca._base.linalg import TALL_RATIO
from subcca._data.prepare import Data, regress
from subcca._data.regression import Regression
from subcca._data.resampling import MOST_COPIED_CELLS, FrequencyResampler, Resampler
from subcca._input.blocks import dense
from subcca._input.views import Views, views_of
from subcca._moments.moments import Moments
from subcca._moments.serial import (
    adjacent_repeats,
    are_autocorrelated,
    contiguous_blocks,
    label_means,
    memory_of,
    prediction_filter,
    sample_of,
    standardized,
)

# A frequency with less than this share of the median power holds mostly leakage from the others.
_LEAST_POWER, _SMOOTHING = 0.4, 9
_MOST_LAGS, _SLOW_SHARE = 24, 10
# What ``dependence_`` says of each kind that was seen.
REPORTED = {"copies": "copies", "serial": "serial", "long": "serial"}
_CYCLE_SHARE = 0.3


def allow_for_order(data: Data, dependence: str, weights: list[Array] | None = None) -> Data:
    """Return the data with resamplers for serial dependence, if that is declared or seen.

    It is sought in the columns or, given a fit's ``weights``, in its scores.
    """
    resampler, runs, groups = data.resampler, data.diagnostics.runs, data.resampler.groups
    if dependence == "none" or data.diagnostics.dependence != "none":
        return data
    if (views := resampler.complete_rows()) is None:
        return data
    blocks, nuisance = views.blocks, resampler.nuisance
    moments = data.moments.reduced or data.moments
    if weights is not None:
        if (
            groups is not None
            or data.moments.reduced
            or data.moments.samples_per_dimension < TALL_RATIO
        ):
            return data  # many columns show a drift together
        blocks = [sample_of(block) @ W for block, W in zip(blocks, weights) if W.size]
    if groups is not None:  # they allow for any order inside, but not for one between them
        blocks, nuisance = [label_means(block, groups) for block in blocks], None
    declared = (dependence == "serial" and groups is None) or runs is not None
    if not (declared or (len(blocks) > 1 and are_autocorrelated(blocks, nuisance))):
        return data
    order = None if runs is None else np.argsort(runs, stable=True)
    units = blocks if groups is not None else (views if order is None else views[order]).blocks
    memory = memory_of(units)
    # Blocks of the memory's length would be too few, but the subjects may not be.
    labels = None if memory.is_short else adjacent_repeats(units)
    if not (declared or memory.is_serial or labels is not None):
        return replace(data, diagnostics=replace(data.diagnostics, dependence="runs"))
    inflation = memory.inflation * data.moments.effective_n / resampler.independent_n
    if memory.is_short and memory.length > 1:
        labels = contiguous_blocks(units, memory.length)
    if labels is not None:
        labels = labels if order is None else labels[order.argsort()]
        groups = labels if groups is None else labels[groups]
    resampler = replace(resampler, groups=groups, inflation=inflation)
    if math.prod(views.shape) <= MOST_COPIED_CELLS:  # else the blocks must do
        segments = (
            [np.arange(len(views))]
            if order is None or runs is None
            else np.split(order, np.bincount(runs).cumsum()[:-1])
        )
        resampler.filtered = partial(_filtered, views, resampler.nuisance, segments, moments)
        if not data.diagnostics.missing_fraction:  # imputed rows do not have EM's moments
            resampler.spectral = partial(_spectral, views, segments, moments)
    return replace(
        data, resampler=resampler, diagnostics=replace(data.diagnostics, dependence="serial")
    )


def _spectral(views: Views, segments: list[Array], moments: Moments) -> Resampler:
    """The cosine transform of the rows. It keeps their moments, and nearly decorrelates them."""
    blocks = [
        np.vstack([fft.dct(dense(block[s]) - mean, axis=0, norm="ortho") for s in segments]) + mean
        for block, mean in zip(views.blocks, moments.means)
    ]
    return FrequencyResampler(moments, views=views_of(views.layout, blocks))


def _filtered(
    views: Views, nuisance: Array | None, segments: list[Array], moments: Moments
) -> list[Resampler]:
    """The innovations of one autoregression for all columns, as frequencies and as rows.

    One filter keeps the canonical directions, and restores the power that slow drifts would take.
    Flips of frequencies allow for what it leaves, and flips of rows for bursts of variance.
    """
    scaled = np.hstack(standardized(views.blocks))
    taps = prediction_filter([scaled[s] for s in segments], _MOST_LAGS)

    def innovations(rows: Array) -> list[Array]:
        rows = np.asarray(rows, np.float64)
        return [sliding_window_view(rows[s], len(taps), axis=0) @ taps[::-1] for s in segments]

    reference = innovations(scaled)
    transforms = [_decorrelating_transform(rows) for rows in reference]

    def frequencies(parts: list[Array]) -> Array:
        return np.concatenate([transform(rows) for transform, rows in zip(transforms, parts)])

    power = np.sum(frequencies(reference) ** 2, axis=1)
    kept = ndimage.uniform_filter1d(power, _SMOOTHING) > _LEAST_POWER * np.median(power)
    columns = [innovations(dense(block) - dense(block[:1])) for block in views.blocks]
    columns += [
        innovations(np.zeros((len(views), 1)) if nuisance is None else nuisance - nuisance[0])
    ]
    stages = [[frequencies(parts)[kept] for parts in columns]]
    *blocks, confounds = map(np.concatenate, columns)
    # Many columns would show any error of the filter, which lies mostly in the slowest cosines.
    n = len(confounds)
    slowest = np.arange(1, n // _SLOW_SHARE * (n <= scaled.shape[1]))
    cosines = np.cos(np.outer(np.arange(n) + 0.5, slowest) * np.pi / n)
    stages.append([*blocks, np.hstack([confounds, cosines])])
    return [_stage(blocks, confounds, moments) for *blocks, confounds in stages]


def _decorrelating_transform(rows: Array) -> Callable[[Array], Array]:
    """A rotation of the rows, less their mean, after which stationary ones are uncorrelated.

    The cosine transform errs a little at the ends, which many columns would show. They also
    estimate the autocovariance well, whose eigenvectors have no such error.
    """
    n = len(rows)
    if n > rows.shape[1] or n < 3:
        return lambda x: fft.dct(x, axis=0, norm="ortho")[1:]
    centred = rows - rows.mean(axis=0)
    gram = centred @ centred.T
    steps = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
    variogram = linalg.toeplitz([steps.diagonal(lag).mean() for lag in range(n)])
    contrasts = linalg.helmert(n)
    rotation = np.linalg.eigh(-contrasts @ variogram @ contrasts.T)[1].T @ contrasts
    return partial(np.matmul, rotation)


def _stage(blocks: list[Array], confounds: Array, moments: Moments) -> Resampler:
    n, share = len(confounds), (moments.effective_n + moments.confound_df) / moments.n
    confounds = confounds[:, np.ptp(confounds, axis=0) > 1e-10]
    regression = Regression(confounds if confounds.size else None, np.ones(n))
    stage = regress(views_of(moments.layout, blocks), regression, moments.epsilons)[0]
    counted = replace(
        stage.moments, effective_n=n * share - regression.df, confound_df=regression.df
    )
    return replace(stage, moments=counted)


def shared_cycle(data: Data, weights: list[Array]) -> str:
    """Name the cycle or trend that makes up much of the first component, if one does."""
    views = data.resampler.complete_rows()
    if data.diagnostics.dependence != "serial" or views is None or not all(W.size for W in weights):
        return ""
    if reduced := data.moments.reduced:
        parts = zip(reduced.factors, data.moments.factors, weights)
        weights = [held.weights(factor.directions(W)) for held, factor, W in parts]
    scores = np.sum([block @ W[:, 0] for block, W in zip(views.blocks, weights)], axis=0)
    power = np.abs(fft.rfft(scores - scores.mean())) ** 2
    peak = int(power.argmax())
    if power[max(peak - 1, 0) : peak + 2].sum() < _CYCLE_SHARE * power.sum():
        return ""
    return "a slow trend" if peak <= 2 else f"a cycle of about {len(scores) / peak:.3g} rows"
