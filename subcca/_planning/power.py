"""The power of the largest-root test for Gaussian rows, from its exact bidiagonal model."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from subcca._base.kernels import Array, kernel
from subcca._input.connection import neighbours
from subcca._planning.search import fewest_rows

_DRAWS = 4000
_LEVELS = (np.arange(_DRAWS) + 0.5) / _DRAWS


class _Test(NamedTuple):
    p: int
    q: int
    square: float  # the squared correlation that it has to find


def rows_for_power(
    widths: Array,
    sources: Array,
    pairwise: bool,
    power: float,
    significance: float,
    connected: Array | None,
) -> float:
    """Return the least n to detect all (k, m, m) sources: in any view, or else in every pair."""
    curve = power_curve(widths, sources, pairwise, significance, connected)
    if math.isinf(curve.guess):
        return math.inf
    return fewest_rows(lambda n: curve.at(n) >= power, curve.least, curve.guess)


class PowerCurve(NamedTuple):
    at: Callable[[float], float]  # the power on this many rows
    least: int  # the fewest rows that the test can use
    guess: float  # at which the power is near a half


def power_curve(
    widths: Array,
    sources: Array,
    pairwise: bool,
    significance: float,
    connected: Array | None = None,
) -> PowerCurve:
    m, earlier = len(widths), len(sources) - 1
    pairwise, widths = pairwise or m == 2, widths - earlier
    if pairwise:
        pairs = combinations(range(m), 2)
        tests = [_Test(widths[i], widths[j], sources[:, i, j].min() ** 2) for i, j in pairs]
        dependence = sources[-1, 0, 1:].mean() / 2 * (m > 2)  # through the view that pairs share
    else:
        sets = [[i, *neighbours(i, m, connected)] for i in range(m)]
        squares = np.transpose(
            [1 - 1 / np.linalg.inv(sources[:, x][:, :, x])[:, 0, 0] for x in sets]
        )
        tests = [
            _Test(widths[x[0]], widths[x[1:]].sum(), s) for x, s in zip(sets, squares.min(axis=0))
        ]
        # The tests of the two strongest views have one pair in common.
        (a, b), links = np.argsort(squares[-1])[-2:], sources[-1] ** 2 - np.eye(m)
        dependence = min(links[a, b] / np.sqrt(links[a].sum() * links[b].sum() + 1e-300), 0.95)
    # The weakest pair decides, or else the strongest view. A few can stand for the rest.
    tests.sort(key=lambda test: test.square / np.sqrt(test.p * test.q), reverse=not pairwise)
    least = max(test.p + test.q for test in tests) + m * earlier + 3
    if tests[0].square < 1e-14:
        return PowerCurve(lambda n: 0.0, least, math.inf)
    parts = (tests[start:stop] for start, stop in ((0, 1), (1, 2), (2, 5), (5, None)))
    counts = Counter(part[len(part) // 2] for part in parts for _ in part)
    nodes, weights = special.roots_hermitenorm(30)

    def all_of(chances: Array, dependence: float = dependence) -> float:
        shifted = special.ndtri(chances) - np.sqrt(dependence) * nodes[:, None]
        each = special.ndtr(shifted / np.sqrt(1 - dependence)) ** list(counts.values())
        return float(each.prod(axis=1) @ weights / weights.sum())

    def excess(level: float) -> float:
        return 1 - all_of(np.full(len(counts), 1 - level), 1 / (m - 1)) - significance

    level = significance if pairwise else optimize.brentq(excess, 1e-12, 0.9)

    def power(n: float) -> float:
        if n < least:
            return 0.0
        powers = np.array([_power(n - 1 - earlier, *test, level) for test in counts])
        return all_of(powers) if pairwise else 1 - all_of(1 - powers)

    guess = (8 + 2 * np.sqrt(tests[0].p * tests[0].q)) / tests[0].square
    return PowerCurve(power, least, guess)


def _power(df: float, p: int, q: int, square: float, level: float) -> float:
    """Return the power of Roy's test, from the bidiagonal model of Edelman and Sutton (2008).

    Only its first entry depends on the source. So each draw of the other entries gives a critical
    value for that one, whose distribution is known.
    """
    p, q = sorted((int(p), int(q)))
    # Flips keep the source's own variance in the null. This much less matches them in simulation.
    square = max(square, 0) / (1 + square * (1 / 3 + 1 / (p * q)))
    rng, steps = np.random.default_rng(0), np.arange(1, min(p, int(8 + 5 * np.cbrt(p))))
    shape = (_DRAWS // max(len(steps) // 10, 1) if p > 1 else 1, len(steps))
    across = rng.beta((p - steps) / 2, (df - p - steps + 1) / 2, shape)
    along = rng.beta((q - steps) / 2, (df - q - steps) / 2, shape)

    def limits_at(log_threshold: float) -> Array:
        return np.sort(_first_entry_limits(across, along, np.exp(log_threshold)))

    def excess(log_threshold: float) -> float:
        some = limits_at(log_threshold)[(_LEVELS[10::20] * shape[0]).astype(int)]
        return float(np.mean(1 - special.betainc(q / 2, (df - q) / 2, some)) - level)

    limits = limits_at(optimize.brentq(excess, np.log(0.1 * q / df), 0, xtol=1e-5))
    signal = np.sqrt(square / (1 - square) * rng.chisquare(df, _DRAWS))
    explained = (signal + special.ndtri(_LEVELS)) ** 2 + rng.gamma((q - 1) / 2, 2, _DRAWS)
    first = explained / (explained + rng.chisquare(df - q, _DRAWS))
    return float(np.searchsorted(limits, first).mean() / len(limits))


@kernel
def _first_entry_limits(across: Array, along: Array, threshold: float) -> Array:
    """The least first entry, squared, that lifts the largest squared root over the threshold."""
    limits = np.zeros(len(across))
    for draw in range(len(across)):
        # The continued fraction of Sturm's sequence, from the last entry up.
        rest = 0.0
        for i in range(across.shape[1] - 1, -1, -1):
            pivot = 1 - rest * (1 - along[draw, i]) / threshold
            if pivot > 0:
                pivot = 1 - (1 - across[draw, i]) * along[draw, i] / (threshold * pivot)
            rest = across[draw, i] / pivot if pivot > 0 else np.inf
        if rest < threshold:
            limits[draw] = (threshold - rest) / (1 - rest)
    return limits
