"""The power of the largest-root test for Gaussian rows, from its exact bidiagonal model."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from subcca._planning.search import fewest_rows
from subcca._runtime.kernels import Array, kernel

_DRAWS = 4000
_LEVELS = (np.arange(_DRAWS) + 0.5) / _DRAWS


def rows_for_power(
    widths: Array, correlation: float, earlier: int, power: float, significance: float
) -> float:
    """To find a source that every pair sees at this correlation, after some stronger ones."""
    if correlation <= 0:
        return math.inf
    m, widths = len(widths), widths - earlier
    # Each view is tested against the others together, and any one test may find the source.
    square = (m - 1) * correlation**2 / (1 + (m - 2) * correlation)
    # Flips keep the source's own variance in the null. This much less matches them in simulation.
    square /= 1 + square * (1 / 3 + 1 / (widths.min() * (widths.sum() - widths.min())))
    tested, repeats = (widths[:1], [1]) if m == 2 else _representatives(widths)
    dependence = 1 / (m - 1) if m > 2 else 0  # two views' tests have one pair of m - 1 in common
    nodes, weights = special.roots_hermitenorm(30)

    def any_of(chances: Sequence[float]) -> float:
        shifted = special.ndtri(chances) - np.sqrt(dependence) * nodes[:, None]
        missed = np.prod(special.ndtr(-shifted / np.sqrt(1 - dependence)) ** repeats, axis=1)
        return float(1 - missed @ weights / weights.sum())

    each = optimize.brentq(lambda x: any_of([x] * len(tested)) - significance, 1e-12, 0.9)

    def enough(n: float) -> bool:
        freedom = n - 1 - earlier
        return any_of([_power(freedom, p, widths.sum() - p, square, each) for p in tested]) >= power

    guess = (8 + 2 * np.sqrt(tested[0] * (widths.sum() - tested[0]))) / square
    return fewest_rows(enough, int(widths.sum()) + m * earlier + 3, guess)


def _representatives(widths: Array) -> tuple[Array, list[int]]:
    """A few widths that stand for all, and how many each stands for. The narrowest matter most."""
    parts = [part for part in np.split(np.sort(widths), [1, 2, 4, 8]) if len(part)]
    counts = Counter(int(np.median(part)) for part in parts for _ in part)
    return np.array(list(counts)), list(counts.values())


def _power(freedom: float, p: int, q: int, square: float, level: float) -> float:
    """Only the first entry of the bidiagonal matrix feels the source (Edelman and Sutton 2008).

    So each draw of the other entries gives a limit on that one, whose own law is known.
    """
    p, q = sorted((int(p), int(q)))
    rng, steps = np.random.default_rng(0), np.arange(1, min(p, int(8 + 5 * np.cbrt(p))))
    shape = (_DRAWS // max(len(steps) // 10, 1) if p > 1 else 1, len(steps))
    across = rng.beta((p - steps) / 2, (freedom - p - steps + 1) / 2, shape)
    along = rng.beta((q - steps) / 2, (freedom - q - steps) / 2, shape)

    def limits_at(log_threshold: float) -> Array:
        return np.sort(_first_entry_limits(across, along, np.exp(log_threshold)))

    def excess(log_threshold: float) -> float:
        some = limits_at(log_threshold)[(_LEVELS[10::20] * shape[0]).astype(int)]
        return float(np.mean(1 - special.betainc(q / 2, (freedom - q) / 2, some)) - level)

    limits = limits_at(optimize.brentq(excess, np.log(0.1 * q / freedom), 0, xtol=1e-5))
    signal = np.sqrt(square / (1 - square) * rng.chisquare(freedom, _DRAWS))
    explained = (signal + special.ndtri(_LEVELS)) ** 2 + rng.gamma((q - 1) / 2, 2, _DRAWS)
    first = explained / (explained + rng.chisquare(freedom - q, _DRAWS))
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
            pivot = (
                1 - (1 - across[draw, i]) * along[draw, i] / (threshold * pivot) if pivot > 0 else 0
            )
            rest = across[draw, i] / pivot if pivot > 0 else np.inf
        if rest < threshold:
            limits[draw] = (threshold - rest) / (1 - rest)
    return limits
