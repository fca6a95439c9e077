"""The scores of rows under given weights, their consensus and their correlations."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from subcca._base.kernels import Array, deferred_kernel
from subcca._base.linalg import reciprocal, spans
from subcca._input.blocks import Block, adjoined, is_tensor
from subcca._input.missing import refuse_missing
from subcca._input.rows import carry_weight
from subcca._input.views import Views
from subcca._moments.factor import standard_deviations
from subcca._moments.gram import Reader, in_parts

# For so few scores, BLAS would spend longer packing the rows than multiplying them.
_FEW_SCORES, _SMALL_CELLS = 8, 2**15
_CACHED_CELLS, _FEWEST_ROWS, _TILE, _TILE_CELLS = 2**18, 4096, 512, 4096
_MOST_QUICK_SCORES, FEWEST_ROWS = 128, 3


def project(
    views: Views,
    means: Sequence[Array],
    weights: Sequence[Array],
    nan_ok: bool = False,
    together: bool = False,
) -> list[Any]:
    """``(X_i - means[i]) @ weights[i]``; None for an absent view, NaN for an all-missing row.

    Scores that are ``together`` are parts of one table.
    """
    present = [i for i, block in enumerate(views.blocks) if block is not None]
    results, total = scores_of([(views.blocks[i], means[i], weights[i]) for i in present], together)
    if not math.isfinite(total):
        refuse_missing(views, nan_ok)
    scores = dict(zip(present, results))
    return [scores.get(i) for i in range(len(means))]


def scores_of(
    parts: Sequence[tuple[Block, Array, Array]], together: bool = False
) -> tuple[list[Array], float]:
    """Each ``(block - mean) @ matrix``, and a sum that is finite only if the blocks are."""
    n, widths = parts[0][0].shape[0], [matrix.shape[1] for _, _, matrix in parts]
    if together:
        table = np.empty((n, sum(widths)))
        scores = [table[:, span] for span in spans(widths)]
    else:
        scores = [np.empty((n, width)) for width in widths]
    jobs = [(block, [(mean, matrix)], out) for (block, mean, matrix), out in zip(parts, scores)]
    if together and n > _FEWEST_ROWS and max(widths) <= _FEW_SCORES:
        whole, *others = adjoined([block for block, _, _ in parts])
        if not others and _lines(whole):  # the views of one table are read in one pass
            jobs = [(whole, [part[1:] for part in parts], table)]
    quick, cells, total = [], 1, 0.0 if all(widths) else math.nan
    for block, own, out in jobs:
        mean, matrix = own[0]
        if matrix.shape[1] <= _FEW_SCORES and (lines := _lines(block)):
            quick.append(partial(lines[0], *lines[1:], *_for_kernels(own), out))
            cells += block.shape[1]
            continue
        with np.errstate(invalid="ignore", over="ignore"):
            if type(block) is np.ndarray and block.size <= _SMALL_CELLS:
                total += np.matmul(block - mean, matrix, out).sum()
                continue
            total += Reader([block], [mean], [np.ones(len(mean))], [matrix]).table(out).sum()
    size = max(_CACHED_CELLS // cells, _FEWEST_ROWS)

    def fill(rows: range) -> float:
        ends = [*range(rows.start, rows.stop, size), rows.stop]
        return sum(work(start, stop) for start, stop in pairwise(ends) for work in quick)

    return scores, total + sum(in_parts(fill, n, cells, 0))


def side_by_side(scores: list[Any]) -> Any:
    """One array or, of tensors, one tensor. Scores that are together already are not copied."""
    if is_tensor(scores[0]):
        return sys.modules["torch"].hstack(scores)
    table, *others = adjoined(scores)
    return table if table.flags.c_contiguous and not others else np.concatenate(scores, axis=1)


def _lines(block: Block) -> tuple[Callable, Array, int] | None:
    """A kernel, the cells that the block lies among, and the step from one line to the next.

    Only so does numba see that the rows, or columns, of part of a table are contiguous.
    """
    if type(block) is not np.ndarray or not block.size:
        return None
    for work, lines in ((_by_rows, block), (_by_columns, block.T)):
        if lines.flags.c_contiguous:
            return work, lines.reshape(-1), lines.shape[1]
        step, spare = divmod(lines.strides[0], lines.itemsize)
        if lines.strides[1] == lines.itemsize and step > 0 and not spare:
            length = (len(lines) - 1) * step + lines.shape[1]
            return work, np.lib.stride_tricks.as_strided(lines, (length,), lines.strides[1:]), step
    return None


def _for_kernels(views: Sequence[tuple[Array, Array]]) -> tuple[Array, Array, Array]:
    """The views' means, a line of weights for each component, and where the views start.

    A view's start is that of its columns, and that of its scores.
    """
    if len(views) == 1:
        return views[0][0], np.ascontiguousarray(views[0][1].T), _edges((views[0][1].shape,))
    edges = _edges(tuple(matrix.shape for _, matrix in views))
    weights = np.zeros((np.diff(edges[:, 1]).max(), edges[-1, 0]))
    for (_, matrix), start in zip(views, edges[:, 0]):
        weights[: matrix.shape[1], start : start + len(matrix)] = matrix.T
    return np.concatenate([mean for mean, _ in views]), weights, edges


@lru_cache(maxsize=256)
def _edges(shapes: tuple[tuple[int, ...], ...]) -> Array:
    return np.cumsum([(0, 0), *shapes], axis=0)


@deferred_kernel
def _by_rows(
    cells: Array,
    step: int,
    mean: Array,
    weights: Array,
    edges: Array,
    out: Array,
    start: int,
    stop: int,
) -> float:
    """Write the scores four at a time, and return a sum. The last score pads the last four."""
    total, tile = 0.0, max(_TILE_CELLS // len(mean), 8) if len(edges) > 2 else stop - start + 1
    are_narrow = len(edges) > 2 and len(mean) < 64 * (len(edges) - 1)
    for top in range(start, stop, tile):
        for i in range(top, min(top + tile, stop) if are_narrow else top):
            for j in range(0, len(mean), 8):  # memory is quick only when it is read in order
                total += cells[i * step + j]
        for view in range(len(edges) - 1):
            left, right, at = edges[view, 0], edges[view + 1, 0], edges[view, 1]
            last, centre = edges[view + 1, 1] - at - 1, mean[left:right]
            for a in range(0, last + 1, 4):
                b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
                wa, wb = weights[a, left:right], weights[b, left:right]
                wc, wd = weights[c, left:right], weights[d, left:right]
                oa, ob = np.uint64(at + a), np.uint64(at + b)
                oc, od = np.uint64(at + c), np.uint64(at + d)
                for i in range(np.uint64(top), np.uint64(min(top + tile, stop))):
                    first = np.uint64(i) * np.uint64(step) + np.uint64(left)
                    sa = sb = sc = sd = 0.0
                    for j in range(np.uint64(len(centre))):
                        cell = cells[first + j] - centre[j]
                        sa += cell * wa[j]
                        sb += cell * wb[j]
                        sc += cell * wc[j]
                        sd += cell * wd[j]
                    out[i, od], out[i, oc], out[i, ob], out[i, oa] = sd, sc, sb, sa
                    total += sa
    return total


@deferred_kernel
def _by_columns(
    cells: Array,
    step: int,
    mean: Array,
    weights: Array,
    edges: Array,
    out: Array,
    start: int,
    stop: int,
) -> float:
    """The same for columns, four at a time. The last column pads the last four, with weight 0."""
    sums, total = np.empty((len(weights), _TILE)), 0.0
    for top in range(start, stop, _TILE):
        first, count = np.uint64(top), np.uint64(min(_TILE, stop - top))
        for view in range(len(edges) - 1):
            last, at, k = (
                edges[view + 1, 0] - 1,
                edges[view, 1],
                edges[view + 1, 1] - edges[view, 1],
            )
            sums.fill(0.0)
            for j in range(edges[view, 0], last + 1, 4):
                j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
                x0, x1 = cells[j * step + top :], cells[j1 * step + top :]
                x2, x3 = cells[j2 * step + top :], cells[j3 * step + top :]
                m0, m1, m2, m3 = mean[j], mean[j1], mean[j2], mean[j3]
                for a in range(k):
                    w0, w1, line = weights[a, j], weights[a, j1] * (j1 > j), sums[a]
                    w2, w3 = weights[a, j2] * (j2 > j1), weights[a, j3] * (j3 > j2)
                    for i in range(count):
                        pair = (x0[i] - m0) * w0 + (x1[i] - m1) * w1
                        line[i] += pair + (x2[i] - m2) * w2 + (x3[i] - m3) * w3
            for a in range(k):
                line, place = sums[a], np.uint64(at + a)
                for i in range(count):
                    out[first + i, place] = line[i]
                for i in range(count):
                    total += line[i]
    return total


def consensus(scores: Sequence[Array | None], pair_correlations: Array) -> Array:
    """The sum of the views' scores that are present, scaled to unit variance on the fitted rows."""
    k = pair_correlations.shape[2]
    present = {i: values[:, :k] for i, values in enumerate(scores) if values is not None}
    variance = pair_correlations[list(present)][:, list(present)].sum(axis=(0, 1))
    total: Any = sum(present.values())
    sizes = deviations_or_ones(variance)
    return total / (total.new_tensor(sizes) if is_tensor(total) else sizes)


def deviations_or_ones(variances: Array) -> Array:
    """The standard deviations to divide sums of scores by; 1 for a sum that cancels."""
    return np.sqrt(np.where(variances > 1e-12, variances, 1.0))


def correlations(
    scores: Sequence[Array], weights: Array | None = None, centre: bool = True
) -> Array:
    """Pearson correlations (m, m, k) of the columns that all views have; 0 for a constant one.

    Each pair of views counts the rows that both have.
    """
    m, k = len(scores), min(values.shape[1] for values in scores)
    if not k:
        return np.zeros((m, m, 0))
    if weights is None and centre and m * k <= _MOST_QUICK_SCORES and len(scores[0]) >= FEWEST_ROWS:
        table = side_by_side([values[:, :k] for values in scores])
        mean, covariance = Reader([table], [table[0]], [np.ones(m * k)]).mean_and_covariance()
        # NaN, extreme sizes and a first row far from the rest need the careful way.
        variance, first = covariance.diagonal(), np.abs(table[0])
        least = 1e-3 * np.abs(mean) + 1e-10 * first + 1e-50
        if (variance < 1e100).all() and (np.sqrt(np.abs(variance)) > least).all():
            return of_each_component(covariance / np.sqrt(variance * variance[:, None]), m)
    stacked = np.stack([values[:, :k].T for values in scores], axis=1)
    absent = np.isnan(stacked[:1]).any(axis=0)
    if m > 2 and (absent != absent[0]).any():
        result = np.ones((m, m, k))
        for i, j in combinations(range(m), 2):
            result[i, j] = result[j, i] = correlations([scores[i], scores[j]], weights, centre)[
                0, 1
            ]
        return result
    if (incomplete := absent.any(axis=0)).any():
        stacked, weights = (
            stacked[:, :, ~incomplete],
            None if weights is None else weights[~incomplete],
        )
    n = stacked.shape[2] if weights is None else int(carry_weight(weights).sum())
    require_rows_to_correlate(n)
    stacked /= np.abs(stacked).max(axis=2, keepdims=True) + 1e-300  # squares must not overflow
    mean = np.average(stacked, axis=2, weights=weights, keepdims=True) * centre
    stacked -= mean
    if weights is not None:
        stacked *= np.sqrt(weights * n / weights.sum())
    covariance = stacked @ stacked.mT / n
    variance = covariance.diagonal(axis1=1, axis2=2).flatten()
    scale = reciprocal(standard_deviations(variance, np.ones(mean.size), mean.ravel())).reshape(
        mean.shape[:2]
    )
    return (covariance * scale[:, :, None] * scale[:, None, :]).transpose(1, 2, 0)


def require_rows_to_correlate(n: int) -> None:
    if n < FEWEST_ROWS:
        raise ValueError(
            f"A correlation needs at least {FEWEST_ROWS} rows, as that of two is always 1 or -1, "
            f"and X has {n} with a weight and numbers in both of two views. Use larger folds, or "
            "correlate all folds' scores together: cross_val_predict gives them, for a subclass "
            "whose predict returns self.transform(X)."
        )


def of_each_component(matrix: Array, m: int) -> Array:
    """Each component's (m, m) part of a matrix over all views' scores, as (m, m, k)."""
    return matrix.reshape(m, -1, m, len(matrix) // m).diagonal(axis1=1, axis2=3)
