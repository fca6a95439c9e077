"""Serial dependence between rows: a test for it, its length, and blocks that contain it."""

from bisect import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, sparse, special

from subcca._base.kernels import Array, deferred_kernel
from subcca._base.linalg import reciprocal
from subcca._input.blocks import Block, dense, take_rows

_LAGS, _CRITICAL_Z, _LEVEL = 4, 3.2, 0.002
# The test reads this many columns, in windows that hold a share of the rows, within limits.
_MOST_COLUMNS, _WINDOWS, _SHARE, _FEWEST_ROWS, _MOST_ROWS = 512, 8, 64, 1024, 8192
_MOST_CELLS = 2**22
# Fewer runs than this may as well be classes in a sorted file.
_FEWEST_RUNS, _SLOW_COSINES, _CHANGE_POINTS = 12, 8, 4
# Steps of this many rows leave this share of the autocovariance, and beat twice as many cosines.
_LONG_RUN, _MOST_LEFT, _SHARPER, _FEWEST_COLUMNS = 30, 0.04, 1.06, 16
# Of two groups' means, in standard deviations. Splitting a Gaussian gives 2.7, a uniform law 3.5.
_SEPARATION = 4
# The longest cycle of classes that take turns, and the z at which one is believed.
_MOST_TURNS, _CLEAR_Z = 12, 5.0
# A partial autocorrelation below this needs no further tap.
_NEGLIGIBLE = 0.03


class Memory(NamedTuple):
    """How far the dependence between rows reaches."""

    length: int  # twice the lag at which the autocorrelation has halved, less 1
    inflation: float  # of the variance of a cross-covariance (Bartlett 1935)
    is_short: bool
    is_serial: bool  # or else the rows are classes: in a few long runs, or taking turns


def are_autocorrelated(blocks: Sequence[Block], nuisance: Array | None = None) -> bool:
    """Whether two or more views are. One alone cannot change the variance of a cross-covariance.

    Residuals from the ``nuisance`` directions have an autocorrelation of their own, which is
    allowed for. The statistics are self-normalized, so heavy tails do no harm.
    """
    n, count = blocks[0].shape[0], 0
    bias = np.full(_LAGS, 1 / min(n - 1, _sample_size(n)) if n > 2 * _LAGS else np.nan)
    if nuisance is not None and 2 * _LAGS < n <= _FEWEST_ROWS:
        basis = linalg.orth(nuisance)
        bias = np.array([np.vdot(basis[lag:], basis[:-lag]) for lag in range(1, _LAGS + 1)])
        bias /= max(n - basis.shape[1], 1)
    for left, block in zip(range(len(blocks), 0, -1), blocks):
        if count + left < 2 or count == 2:
            break
        sample = sample_of(block, _MOST_COLUMNS)
        overall, largest = _lag_statistics(sample, bias)
        count += overall > _CRITICAL_Z or largest > -special.ndtri(_LEVEL / _LAGS / sample.shape[1])
    return count == 2


def sample_of(block: Block, most_columns: int | None = None) -> Array:
    """A float64 copy of some windows of adjacent rows, or of all rows if they are few."""
    n, width = block.shape
    if (size := _sample_size(n) // _WINDOWS) * _WINDOWS < n:
        starts = np.arange(_WINDOWS) * (n - size) // (_WINDOWS - 1)
        block = take_rows(block, np.add.outer(starts, np.arange(size)).ravel())
    if most_columns and width > most_columns:
        block = block[:, :: -(-width // most_columns)]
    return np.array(dense(block), np.float64, order="C")


def _sample_size(n: int) -> int:
    return min(max(n // _SHARE, _FEWEST_ROWS), _MOST_ROWS)


@deferred_kernel
def _lag_statistics(rows: Array, bias: Array) -> tuple[float, float]:
    """The largest z of a lag's products, summed over all columns and for any one column."""
    n, width = rows.shape
    means, squares = np.zeros(width), np.zeros(width)
    for t in range(n):
        for j in range(width):
            means[j] += (rows[t, j] - rows[0, j]) / n
    for j in range(width):
        means[j] += rows[0, j]
    for t in range(n):
        for j in range(width):
            rows[t, j] -= means[j]
            squares[j] += rows[t, j] ** 2
    varying = 0
    for j in range(width):
        varying += squares[j] > 0
        means[j] = 1 / np.sqrt(squares[j]) if squares[j] > 0 else 0.0
    for t in range(n):
        for j in range(width):
            rows[t, j] *= means[j]
    overall = largest = 0.0
    for lag in range(1, len(bias) + 1):
        sums, variances, total, variance = np.zeros(width), np.zeros(width), 0.0, 1e-300
        centre = bias[lag - 1] / (n - lag)
        for t in range(n - lag):
            inner = centre * varying
            for j in range(width):
                term = rows[t, j] * rows[t + lag, j]
                sums[j] += term
                variances[j] += term * term
                inner += term
            total += inner
            variance += inner * inner
        # Sparse rows that never meet have no products, but are as uncertain as any.
        overall = max(overall, abs(total) / np.sqrt(max(variance, varying / n)))
        for j in range(width):
            if squares[j] > 0:
                z = abs(sums[j] + bias[lag - 1]) / np.sqrt(max(variances[j], 1 / n))
                largest = max(largest, z)
    return overall, largest


def standardized(blocks: Sequence[Block]) -> list[Array]:
    """Some columns of each view, centred and scaled so that the rows have mean square 1."""
    n, views = blocks[0].shape[0], []
    most = min(_MOST_COLUMNS, max(_MOST_CELLS // n, 8))
    for block in blocks:
        rows = np.array(dense(block[:, :: -(-block.shape[1] // most)]), np.float64)
        rows -= rows[0]
        rows -= rows.mean(axis=0)
        rows *= reciprocal(np.linalg.norm(rows, axis=0))
        views.append(rows * (np.sqrt(n) / (np.linalg.norm(rows) + 1e-300)))
    return views


def memory_of(blocks: Sequence[Block]) -> Memory:
    """From the mean autocorrelation ``a(l)`` of each view's columns."""
    views, n = standardized(blocks), blocks[0].shape[0]
    size, lags = fft.next_fast_len(2 * n, real=True), max(n // 4, 2) + 1
    powers = [np.abs(fft.rfft(x, size, axis=0)) ** 2 for x in views]
    a = fft.irfft([power.sum(axis=1) for power in powers], size)[:, :lags] / n
    a = a[np.argsort(np.sum(a[:, 1 : _LAGS + 1] ** 2, axis=1))[-2:]]  # the most dependent views
    # The length is that of the columns that are autocorrelated, which may be few.
    firsts = [np.vecdot(x[1:].T, x[:-1].T) * reciprocal(np.vecdot(x.T, x.T)) for x in views]
    weights = [np.maximum(first**2, 9 / n) - 8.9 / n for first in firsts]
    weighted = np.sum([*map(np.matmul, powers, weights)], axis=0)
    slow = fft.irfft(weighted, size)[:lags]
    shape = slow[1:] / (slow[0] + 1e-300)
    length = int(2 * np.append(shape <= shape[0] / 2, True).argmax() + 1) if shape[0] > 0 else 1
    # A fit prefers the slowest columns, so theirs counts as much as that of all.
    inflation, is_short = max(1 + 2 * float(a[0, 1:] @ a[1, 1:]), 1.0), length * _FEWEST_RUNS <= n
    inflation = float(np.sqrt(inflation * max(inflation, 1 + 2 * shape @ shape)))
    turns = _turns(views)
    is_serial = not _lie_in_runs(views, is_short) and (
        turns is None or are_autocorrelated_within(views, turns)
    )
    return Memory(length, inflation, is_short, is_serial)


def _lie_in_runs(views: list[Array], is_short: bool) -> bool:
    """Whether the views jump where the others do, as classes would and drifts would not."""
    if _are_steps(views):
        return True
    left = are_autocorrelated_within(views, _few_runs(views))
    if left and is_short:
        return False
    jumps = 0
    for i, x in enumerate(views):
        others = views[:i] + views[i + 1 :]
        jumps += _jumps_at(x, _few_runs(others, 1)) or (
            not left and _steps_fit_better(x, _few_runs(others))
        )
    return jumps >= max(2, len(views) / 2)


def _are_steps(views: list[Array]) -> bool:
    """Whether up to 11 long runs explain the autocorrelation, and more than smooth curves do."""
    n, count, found = len(views[0]), _FEWEST_RUNS - 2, 0
    # Among few columns, a drift can pass for steps, and two adjacent runs for one.
    if n < _LONG_RUN * count or sum(rows.shape[1] for rows in views) < _FEWEST_COLUMNS:
        return False
    runs = _few_runs(views, count)
    for rows in views:
        residuals = rows - label_means(rows, runs)[runs]
        noise = np.vdot(residuals, residuals) / (n - count - 1)
        by_steps = np.vdot(rows, rows) - noise * (n - 1)
        cosines = fft.dct(rows, axis=0, norm="ortho")[1 : 2 * count + 1]
        left = np.vdot(residuals[1:], residuals[:-1]) + (count + 1) * noise
        by_cosines, lagged = (
            np.vdot(cosines, cosines) - 2 * count * noise,
            np.vdot(rows[1:], rows[:-1]),
        )
        is_slow = min(lagged, by_cosines) > 0  # as an oscillation is not
        found += bool(is_slow and left < _MOST_LEFT * lagged and by_steps > _SHARPER * by_cosines)
    return found >= max(2, len(views) / 2)


def are_autocorrelated_within(views: list[Array], labels: Array) -> bool:
    """Whether the rows still are, less the mean of each label."""
    members = np.eye(labels.max() + 1)[labels]
    return are_autocorrelated([x - label_means(x, labels)[labels] for x in views], members)


def label_means(rows: Block, labels: Array) -> Array:
    members = sparse.csc_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)))
    return np.asarray(dense(members @ rows) / np.bincount(labels)[:, None])


def _turns(views: list[Array]) -> Array | None:
    """Each row's place in a short cycle, such as case and control in turn, if one stands out."""
    rows, best, labels = np.hstack(views), _CLEAR_Z, None
    n, width = rows.shape
    for period in range(2, min(_MOST_TURNS, n // 4) + 1):
        places = np.arange(n) % period
        ratio = np.sum(label_means(rows, places) ** 2) * n / period / (period - 1) / len(views)
        if (z := (ratio - 1) * np.sqrt(width * (period - 1) / 2)) > best:
            best, labels = z, places
    return labels


def _few_runs(views: list[Array], count: int = _CHANGE_POINTS) -> Array:
    """Label the runs between the best few change points, by binary segmentation."""
    sums = np.pad(np.hstack(views).cumsum(axis=0), ((1, 0), (0, 0)))
    gains, cuts = np.full(len(sums), -1.0), [0, len(sums) - 1]

    def weigh(start: int, stop: int) -> None:
        shares = np.arange(1, stop - start) / (stop - start)
        steps = sums[start + 1 : stop] - sums[start] - np.outer(shares, sums[stop] - sums[start])
        gains[start + 1 : stop] = np.vecdot(steps, steps) / (shares * (1 - shares) * (stop - start))

    weigh(*cuts)
    for _ in range(min(count, len(sums) - 2)):
        at = bisect(cuts, cut := int(gains.argmax()))
        gains[cut] = -1
        weigh(cuts[at - 1], cut)
        weigh(cut, cuts[at])
        cuts.insert(at, cut)
    return np.arange(len(cuts) - 1).repeat(np.diff(cuts))


def _steps_fit_better(rows: Array, runs: Array) -> bool:
    """Whether the runs' means explain clearly more than the slowest cosines, beyond chance."""
    n, steps = len(rows), int(runs.max())
    by_steps = np.sum(label_means(rows, runs) ** 2, axis=1) @ np.bincount(runs)
    by_cosines = np.sum(fft.dct(rows, axis=0, norm="ortho")[1 : _SLOW_COSINES + 1] ** 2)
    noise = (np.vdot(rows, rows) - by_steps) / max(n - 1 - steps, 1)
    least = max(by_cosines - _SLOW_COSINES * noise, steps * noise)
    return bool(by_steps - steps * noise > least)


def _jumps_at(rows: Array, runs: Array) -> bool:
    """A step has a smooth part, on the slowest cosines, and a sharp rest.

    Along the direction that the smooth part gives, a true step has the same height in both parts.
    """
    n, step = len(rows), runs - runs.mean()
    smooth = fft.idct(fft.dct(step)[: min(_SLOW_COSINES, max(n // 8, 1)) + 1], n=n)
    sharp, z = step - smooth, rows @ (rows.T @ smooth)
    error = np.sqrt(np.mean(np.diff(z) ** 2) / 2 / (sharp @ sharp))
    return bool(sharp @ z / (sharp @ sharp) > max(smooth @ z / (smooth @ smooth) / 2, 1.5 * error))


def adjacent_repeats(blocks: Sequence[Block]) -> Array | None:
    """Label the runs of alike rows, if the steps between rows are clearly of two sizes."""
    steps = np.log(np.sum(np.diff(np.hstack(standardized(blocks)), axis=0) ** 2, axis=1) + 1e-9)
    ordered, small = np.sort(steps - steps.mean()), np.arange(1, len(steps))
    explained = ordered.cumsum()[:-1] ** 2 * len(steps) / (small * small[::-1])
    jumps = steps - steps.mean() > ordered[explained.argmax()]
    within = (ordered @ ordered - explained.max()) * jumps.var()
    is_clear = explained.max() > _SEPARATION**2 * within
    return np.append(0, jumps.cumsum()) if is_clear and jumps.sum() + 1 >= _FEWEST_RUNS else None


def contiguous_blocks(blocks: Sequence[Block], length: int) -> Array:
    """Label blocks of ``length`` to twice as many rows, cut where the least covariance is lost.

    So a subject's adjacent repeats stay in one block.
    """
    rows, half = np.hstack(standardized(blocks)), max(length // 4, 1)
    totals = np.pad(rows.cumsum(axis=0), ((1, 0), (0, 0)))
    windows = (totals[half:] - totals[:-half]) / half
    steps = np.pad(np.sum((windows[half:] - windows[:-half]) ** 2, axis=1), half)
    starts, at = np.zeros(len(rows), int), length
    while at + length <= len(rows):
        at += int(steps[at : at + length + 1].argmax())
        starts[min(at, len(rows) - 1)] = 1
        at += length
    return starts.cumsum()


def prediction_filter(segments: list[Array], most_lags: int) -> Array:
    """The taps of one autoregression for all columns, by Burg's (1968) method.

    The order grows until a few partial autocorrelations in a row are negligible. Removing the
    means biases those by O(1/n), which the half-panel jackknife (Dhaene and Jochmans 2015) undoes.
    """
    most_lags = min(most_lags, max(min(map(len, segments)) // 6, 1))
    halves = [half for rows in segments for half in np.array_split(rows, 2) if len(half)]
    panels = [[(rows - rows.mean(axis=0),) * 2 for rows in parts] for parts in (segments, halves)]
    least = max(_NEGLIGIBLE, 3 / np.sqrt(sum(rows.size for rows in segments)))
    taps = best = np.ones(1)
    for _ in range(most_lags):
        panels = [[(forward[1:], backward[:-1]) for forward, backward in p] for p in panels]
        whole, halved = (
            2
            * sum(np.vdot(f, b) for f, b in p)
            / sum(np.vdot(f, f) + np.vdot(b, b) + 1e-300 for f, b in p)
            for p in panels
        )
        k = np.clip(2 * whole - halved, -1, 1)
        panels = [[(f - k * b, b - k * f) for f, b in p] for p in panels]
        taps = np.append(taps, 0) - k * np.append(taps, 0)[::-1]
        if abs(k) > least:
            best = taps
        elif len(taps) > len(best) + 2:
            break
    return best
