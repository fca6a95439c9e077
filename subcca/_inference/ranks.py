"""Sequential tests of rank: Tracy-Widom screens, then sign flips (docs/inference.md, "Ranks")."""

import math
import sys
from itertools import combinations

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import singular_values, top_singular
from subcca._base.progress import report, reported
from subcca._data.resampling import Resampler
from subcca._data.sign_flips import Flips, Null
from subcca._inference.comparison import Comparison, Stage, stages_of
from subcca._inference.null import clear_margin, upper_quantile
from subcca._inference.screens import RidgeScreen, Screen
from subcca._input.connection import neighbours
from subcca._spectral.whitening import Whitening

# A close call is counted out if that is cheap, or if there are so few signs that draws repeat.
_COUNTING_OPERATIONS, _DRAW_OPERATIONS = 5e7, 50_000
_FIRST_FLIPS, _TAIL_FLIPS, _MOST_FLIPS = 8, 96, 10_000
_SCREENED_RATIO = 2.5


def shared_rank(
    whitening: Whitening, resampler: Resampler, significance: float, connected: Array | None = None
) -> int:
    """Return the most dimensions that one view shares with all its neighbours together."""
    sizes, stages = whitening.blocks.sizes, stages_of(whitening, resampler)
    order = sorted(whitening.blocks.strongest_first(), key=lambda i: -sizes[i])
    tested, rank = order if len(order) > 2 else order[:1], 0
    for view in reported("rank test", tested):
        if sizes[view] > rank:
            others = [j for j in order if j in neighbours(view, len(order), connected)]
            rank = _count(stages, view, others, significance / len(tested), known=rank)
    return rank


def pairwise_ranks(
    whitening: Whitening, resampler: Resampler, significance: float, at_least: int
) -> Array:
    """Return the dimensions that each pair of views shares, as a symmetric matrix."""
    order, stages = whitening.blocks.strongest_first(), stages_of(whitening, resampler)
    ranks = np.zeros((len(order), len(order)), dtype=int)
    pairs = list(combinations(order, 2))
    for i, j in reported("rank tests", pairs):
        ranks[i, j] = ranks[j, i] = _count(stages, i, [j], significance / len(pairs), at_least)
    return ranks


def _count(stages: list[Stage], view: int, others: list[int], level: float, known: int) -> int:
    """Return the number of shared dimensions, given that it is at least ``known``."""
    rank = sys.maxsize
    for stage in stages:
        if rank > (least := max(known, stage.first)):
            rank = min(rank, _test(Comparison(stage, view, others), level, least, rank))
    return rank


def _test(comparison: Comparison, level: float, known: int, most: int) -> int:
    """Test the canonical correlations between one view and some others, strongest first."""
    resampler, n = comparison.resampler, comparison.moments.effective_n
    ceiling = min(comparison.p, comparison.q, int(n) - 2, most)
    if known >= ceiling:
        return known
    if not (is_shrunk := comparison.needs_shrinkage(resampler.shrinks_below)):
        known, ceiling = Screen(comparison, level).limits(known, ceiling)
    elif (
        comparison.whitening.maps
        and n >= _SCREENED_RATIO * (comparison.p + comparison.q)
        and resampler.groups is None
        and resampler.present is None
        and resampler.complete_rows()
    ):
        known, ceiling = RidgeScreen(comparison, level).limits(known, ceiling)
    if known == ceiling:
        return known
    flips = comparison.ridge_flips() if is_shrunk else comparison.unshrunk_flips(centred=True)
    return _count_above_flips(flips, known, ceiling, level, resampler.rng)


def _count_above_flips(
    flips: Flips, known: int, ceiling: int, level: float, rng: np.random.Generator
) -> int:
    """Return the rank by step-down tests of the components after the first ``known``.

    Removing components only lowers the null, so one set of flips can pass several at once.
    """
    rank = passed = known
    while rank < ceiling:
        report("rank test", rank, ceiling)
        if passed:
            left, _, right = top_singular(flips.observed, passed)
            flips.remove(left, right)
        if not len(values := singular_values(flips.observed)):
            break
        # Strong components lift the null, so the first draws are only for clear cases.
        in_view = values if rank else values[:1]
        threshold, is_close = _critical_value(flips.flipped, flips, in_view, level, rng)
        if values[0] > threshold and (null := flips.second_null(is_close)):
            in_view = in_view[in_view > threshold]
            threshold = max(threshold, _critical_value(null, flips, in_view, level, rng)[0])
        if not (passed := int(np.sum(values > threshold))):
            break
        rank += passed
    return min(rank, ceiling)


def _critical_value(
    null: Null, flips: Flips, values: Array, level: float, rng: np.random.Generator
) -> tuple[float, bool]:
    """Return the critical value at ``level``, and whether it may pass one of these values closely.

    A gamma tail fitted to a few draws decides clear cases. A close call on the first value is
    decided by its rank among ``3 / level`` draws, or by that tail if those cost too much.
    """
    most = math.ceil(3 / level)
    is_cheap = most * (flips.cost + _DRAW_OPERATIONS) <= _COUNTING_OPERATIONS
    is_discrete = flips.is_discrete  # then a few draws may all be alike
    counting = most <= (_MOST_FLIPS if is_cheap or is_discrete else _TAIL_FLIPS)
    draws = null(min(_FIRST_FLIPS * (4 if is_cheap or is_discrete else 1), most), rng)
    while True:
        draws = np.sort(draws * (1 + 1e-5))  # a tie counts against the component
        count, mean, deviation = len(draws), draws.mean(), draws.std(ddof=1) + 1e-300
        clear = max(mean + deviation * clear_margin(level, count), draws[-1])
        if draws[-3] >= values[0] or (counting and count >= most):
            threshold = draws[-3]
            break
        if count >= _TAIL_FLIPS and not counting:
            tail = _tail_quantile((draws - mean) / deviation, level)
            threshold = max(mean + deviation * tail, draws[-2])
            # Many strong components press the null against its upper limit, and it has no tail.
            counting = draws[-1] < values[0] <= threshold and most <= _MOST_FLIPS
            if not counting:
                break
        hopeless = mean + deviation * upper_quantile(level, 0.3) * (1 - 3 / count**0.5)
        # More draws may also spare the later values a removal.
        in_doubt = (min(hopeless, draws[-1]) <= values) & (values <= clear)
        if not (in_doubt[0] or (in_doubt.sum() > 1 and count < _TAIL_FLIPS)):
            return float(clear), False
        more = min(3 * count, most - count) if counting else min(count, _TAIL_FLIPS - count)
        draws = np.append(draws, null(more, rng))
    return float(threshold), bool(np.any((threshold < values) & (values <= clear)))


def _tail_quantile(standardized: Array, level: float) -> float:
    """A gamma law's, at the draws' skewness, and widened as Student's is for a fitted mean."""
    quantile = upper_quantile(level, round(float(np.clip(np.mean(standardized**3), 0.4, 1.2)), 1))
    return quantile * (1 + (1 + 0.75 * quantile**2) / len(standardized) / 2)
