"""Rules that set outlying rows aside. Each depends on the rows alone, so error bars replay it."""

import math

import numpy as np
from scipy import sparse

from subcca._base.checks import require_memory
from subcca._base.kernels import Array, deferred_kernel
from subcca._base.linalg import TALL_RATIO, reciprocal, top_eigen, top_singular
from subcca._input.blocks import Block, dense
from subcca._input.views import Views, views_of
from subcca._moments.gram import in_parts
from subcca._moments.moments import Moments, measure
from subcca._moments.serial import sample_of
from subcca._spectral.components import unit_scores
from subcca._spectral.whitening import automatic_shrinkage, whiten

# For a gap below the 1, 2 or 3 longest rows: the chance that a smooth tail leaves one as wide.
_GAP_LEVELS = (0.004, 0.001, 0.001)
_TAIL_ROWS, _LEAST_SPACING = 30, 0.1
# A row's squared length, over the mean one, below which it cannot turn a component.
_LEAST_RATIO, _MOSTLY, _WIDE = 2.5, 0.9, 1.5
_WHITENING_OPERATIONS, _SCREENED_ROWS = 1e8, 5000
# robust=True: the cut in robust standard deviations, and the components and rounds that it tries.
_CUT, _COMPONENTS, _ROUNDS, _LEAST_KEPT = 3.8, 5, 10, 0.55
_FEW_ROWS, _GROSS = 10, 50


def may_have_extreme_rows(views: Views) -> bool:
    """A quick screen of tall rows. An extreme row is long in two views, so one need not be read."""
    n = len(views)
    for block in sorted(views.blocks, key=lambda block: block.shape[1])[:-1]:
        sample = sample_of(block)
        if sparse.issparse(block):
            return True
        centre = np.median(sample[::32], axis=0)
        scale = np.minimum(sample[::8].std(axis=0), sample[1::8].std(axis=0))  # one may hold it
        lengths = _lengths(block, centre, reciprocal(scale) + (scale == 0))
        if lengths.max() >= np.sqrt(n * block.shape[1]) / 4:
            return True
    return False


def extreme_rows(views: Views, moments: Moments, weights: Array | None) -> Array:
    """Return the one to three rows that are far longer than all others in two views at once.

    The spacings ``j log(s_j / s_(j+1))`` of the largest lengths are nearly independent and
    exponential, for any smooth tail. So a gap is judged against the next ones, whatever the tail.
    """
    n, nobody = moments.n, np.zeros(0, int)
    if n < 12 or (n > _SCREENED_ROWS and not may_have_extreme_rows(views)):
        return nobody
    distances, long, whitened = np.empty((len(views.blocks), n)), np.zeros(n, int), []
    shares = np.ones(1) if weights is None else weights / weights.max()  # rows carry their roots
    shares /= shares.mean()
    for i, (block, mean, factor) in enumerate(zip(views.blocks, moments.means, moments.factors)):
        rank, small = max(factor.rank, 1), n * factor.rank**2 <= _WHITENING_OPERATIONS
        if n >= TALL_RATIO * rank and small and not sparse.issparse(block):
            z = (block - mean) @ factor.weights()
            distances[i] = np.einsum("ij,ij->i", z, z)
            whitened.append(i)
        else:
            distances[i] = _lengths(block, mean, reciprocal(factor.scale))
        least = max(_LEAST_RATIO, math.sqrt(n / rank) / 2) * (distances[i].sum() + 1e-300) / n
        long += distances[i] >= least * shares
        if long.max() + len(distances) - 1 - i < 2:
            return nobody
    matter = long >= 2
    distances[whitened] /= np.maximum(1 - distances[whitened] * n / (n - 1) ** 2, 1e-12)
    found = _beyond_a_gap(distances / shares, moments.widths, matter)
    wide = [i for i, width in enumerate(moments.widths) if _WIDE * n <= width and moments.ranks[i]]
    if wide and not len(found):  # strong sources give the lengths a long tail, which hides a gap
        for i in wide:
            factor = moments.factors[i]
            duals = (dense(views.blocks[i]) - moments.means[i]) @ factor.weights(
                factor.inverse_root.T
            )
            distances[i] = reciprocal(np.einsum("ij,ij->i", duals, duals))  # from the others' span
        found = _beyond_a_gap(distances / shares, moments.widths, matter, each_matters=True)
    return np.array([i for i in found if not _is_only_rare(views, moments, i)], int)


def _beyond_a_gap(
    distances: Array, widths: tuple[int, ...], matter: Array, each_matters: bool = False
) -> Array:
    distances /= np.median(distances, axis=1, keepdims=True) + 1e-300
    # Many columns give every row about the same length of noise, which hides the tail's shape.
    distances -= (1 - 3 * np.sqrt(2 / np.array(widths))).clip(0)[:, None]
    lengths, count = np.sort(distances, axis=0)[-2].clip(1e-9), min(_TAIL_ROWS, len(matter) // 2)
    order = np.argsort(-lengths, stable=True)[: count + len(_GAP_LEVELS) + 1]
    spacings = -np.diff(np.log(lengths[order])) * np.arange(1, len(order))
    for j in range(len(_GAP_LEVELS), 0, -1):
        rest = max(spacings[j : j + count].sum(), count * _LEAST_SPACING)
        enough = matter[order[:j]].sum() >= (j if each_matters else 1)
        if enough and (1 + spacings[j - 1] / rest) ** -count < _GAP_LEVELS[j - 1]:
            return np.sort(order[:j])
    return order[:0]


def _is_only_rare(views: Views, moments: Moments, row: int) -> bool:
    """Whether a row is long for its values in columns that are mostly 0, such as rare counts.

    Those are no sign of an error, and turn no other component.
    """
    rare = 0
    for block, mean, factor in zip(views.blocks, moments.means, moments.factors):
        sample = sample_of(block)
        is_sparse = np.mean(sample == np.median(sample, axis=0), axis=0) > _MOSTLY
        squares = ((dense(block[row : row + 1])[0] - mean) * reciprocal(factor.scale)) ** 2
        rare += squares[is_sparse].sum() > squares.sum() / 2 and not is_sparse.all()
    return rare >= min(2, len(views.blocks) - 1)


def robust_outliers(views: Views, weights: Array | None) -> Array:
    """Return the rows of extreme length, and those far out along a leading score or its residual.

    The scores are fitted again without them, until no more rows stand out.
    """
    n, blocks = len(views), _unweighted(views, weights)
    cut = _CUT * (1 + _FEW_ROWS / n)  # the scale of few rows is uncertain
    lengths = np.cbrt(_robust_lengths(blocks))  # which is nearly normal
    kept, flagged = np.arange(n), (_robust_z(lengths) > cut).any(axis=0)
    for round_ in range(_ROUNDS):
        if (round_ and not flagged.any()) or len(kept) - flagged.sum() < max(_LEAST_KEPT * n, 8):
            break
        kept = kept[~flagged]
        rows = views_of(views.layout, [block[kept] for block in blocks])
        flagged = (np.abs(_robust_z(_telling_scores(rows))) > cut).any(axis=0)
    return np.setdiff1d(np.arange(n), kept)


def gross_rows(views: Views, weights: Array | None) -> Array:
    """Return the longest rows of any view in which they are many times as long as the median."""
    lengths = _robust_lengths(_unweighted(views, weights))
    gross = lengths > _GROSS * (1 + np.median(lengths, axis=1, keepdims=True))
    rows = np.flatnonzero((gross & (lengths > lengths.max(axis=1, keepdims=True) / 4)).any(axis=0))
    return rows if len(rows) < len(views) / 4 else rows[:0]


def _unweighted(views: Views, weights: Array | None) -> list[Array]:
    require_memory(3 * math.prod(views.shape), "robust=True", "Use robust='auto'.")
    blocks = [np.asarray(dense(block), np.float64) for block in views.blocks]
    if weights is None:
        return blocks
    return [(x - x.mean(axis=0)) / np.sqrt(weights / weights.max())[:, None] for x in blocks]


def _robust_lengths(blocks: list[Array]) -> Array:
    """Each view's squared lengths in median deviations. A mostly constant column counts for 0."""
    centres = [np.median(block, axis=0) for block in blocks]
    gains = [reciprocal(np.median(np.abs(x - c), axis=0)) for x, c in zip(blocks, centres)]
    return np.array([*map(_lengths, blocks, centres, gains)])


def cluster_size(scores: list[Array]) -> int:
    """How many far rows carry a component, by giving most of its covariance; or 0."""
    table = np.array(scores)
    total = table.sum(axis=0)
    far, products = np.abs(_robust_z(total[None])[0]) > _CUT, total**2 - np.sum(table**2, axis=0)
    return int(far.sum()) * bool(far.mean() <= 0.25 and products[far].sum() > 0.6 * products.sum())


def _telling_scores(views: Views) -> Array:
    """MAXVAR's consensus, each view's difference from it, and each view's principal components."""
    moments = measure(views)[0]
    if not all(moments.ranks):
        return np.zeros((1, len(views)))
    varying = [int(np.count_nonzero(factor.scale)) for factor in moments.factors]
    whitening = whiten(moments, automatic_shrinkage(moments.n, moments.ranks, varying))
    R, k = whitening.blocks, min(_COMPONENTS, *moments.ranks)
    directions = [
        np.hstack([unit_scores(whitening, i, W), top_singular(factor.root, min(2, k))[0]])
        for i, (W, factor) in enumerate(
            zip(R.split(top_eigen(R.matrix, k, 1e-4)[1]), moments.factors)
        )
    ]
    z = (
        moments.whitening_reader(views, directions)
        .table()
        .T.reshape(len(directions), -1, len(views))
    )
    consensus = z[:, :k].mean(axis=0)
    return np.vstack([consensus, *(z[:, :k] - consensus), *z[:, k:]])


def _robust_z(values: Array) -> Array:
    """Standardize each line by its shortest half (Rousseeuw 1984), then by the values near it."""
    ordered, half = np.sort(values, axis=1), values.shape[1] // 2
    widths = ordered[:, half:] - ordered[:, : values.shape[1] - half]
    lines, start = np.arange(len(values)), widths.argmin(axis=1)
    scale = widths[lines, start, None] / 1.349
    centre = ordered[lines, start, None] + scale * (1.349 / 2)
    for _ in range(3):
        near = np.abs(values - centre) <= 3 * scale + 1e-12 * np.abs(centre)
        centre = np.mean(values, axis=1, keepdims=True, where=near)
        scale = np.std(values, axis=1, keepdims=True, where=near) / 0.987  # for the cut tails
    # A line that is mostly one value has no scale to judge by.
    return (values - centre) / np.where(scale > 1e-9 * np.abs(centre), scale, np.inf)


def _lengths(block: Block, centre: Array, gain: Array) -> Array:
    """Each row's squared length, once it is standardized."""
    if sparse.issparse(block):
        weights = gain**2
        return (
            block.multiply(block) @ weights - 2 * (block @ (centre * weights)) + centre**2 @ weights
        )
    lengths = np.empty(len(block))

    def fill(rows: range) -> None:
        _add_squares(block[rows.start : rows.stop], centre, gain, lengths[rows.start : rows.stop])

    in_parts(fill, len(block), block.shape[1], 0)
    return lengths


@deferred_kernel
def _add_squares(block: Array, centre: Array, gain: Array, out: Array) -> None:
    for i in range(len(block)):
        total = 0.0
        for j in range(len(centre)):
            value = (block[i, j] - centre[j]) * gain[j]
            total += value * value
        out[i] = total
