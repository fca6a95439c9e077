"""Which modes are strongest, and so which ones a representation of finite width takes."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import integer, quotient, spectrum, within
from subcca._base.kernels import Array

_MOST_MODES = 200_000


@dataclass(frozen=True)
class Modes:
    """Modes in order: a multi-index in each row of ``degrees``, and its correlation."""

    degrees: Array
    strengths: Array


def strongest_modes(correlations: ArrayLike, count: int) -> Modes:
    """The ``count`` strongest Hermite modes of a Gaussian pair, strongest first.

    Mode n has correlation ``prod(t_k^n_k)`` (MV, Lemma 2), and nonlinear CCA of width ``count``
    takes these (Corollary 1). The constant is left out, and a zero correlation has no modes. In a
    tie, the higher degree comes first. The work grows with ``count`` alone; at most 200,000.
    """
    t = spectrum(correlations, "[)")
    found = [mode for _, mode in islice(_in_order(t), integer("count", count, 0, _MOST_MODES))]
    degrees = np.zeros((len(found), len(t)), dtype=int)
    for row, mode in zip(degrees, found):
        for k, power in mode:
            row[k] = power
    return Modes(degrees, np.prod(t**degrees, axis=1))


def missed_linear_modes(correlations: ArrayLike, width: int) -> Array:
    """The positions of the positive correlations whose sources this width does not recover.

    Their linear modes are not among ``strongest_modes(correlations, width)``. One that only ties
    with the first mode past the cut is not identified, and is listed.
    """
    t = spectrum(correlations, "[)")
    cut = integer("width", width, 0)
    places = _linear_places(t, cut + 1)
    beyond = max((cost for place, cost in places.values() if place > cut), default=np.inf)
    taken = [k for k, (_, cost) in places.items() if cost < beyond]
    return np.setdiff1d(np.flatnonzero(t), taken).astype(int)


def width_needed(correlations: ArrayLike) -> int:
    """The least width that misses no linear mode: the count of modes down to the weakest one.

    It equals the number of positive correlations exactly when MV's Assumption 2 holds.
    """
    places = _linear_places(spectrum(correlations, "[)"), _MOST_MODES + 1)
    return max((place for place, _ in places.values()), default=0)


def lancaster_dominance(coefficients: ArrayLike) -> float:
    """The weakest linear mode over the strongest other one; MV's Eq. 38 holds above 1.

    ``coefficients`` has a row for each coordinate, with its Lancaster coefficients of degree 0,
    1, 2, ... as ``Prior.coefficients`` gives them. Degrees that are left out count as 0, and so
    do not compete. Coordinates with a zero linear coefficient are not among the linear modes.
    """
    table = np.abs(np.atleast_2d(within("coefficients", coefficients, -1 - 1e-9, 1 + 1e-9)))
    if table.ndim != 2 or table.shape[1] < 2 or not np.allclose(table[:, 0], 1):
        raise ValueError("coefficients needs rows that start at degree 0, such as [1, 0.8, 0.64].")
    if not table[:, 1].any():
        raise ValueError("coefficients has no linear mode: the second column is all 0.")
    linear = np.sort(table[table[:, 1] > 0, 1])
    mixed = linear[-1] * linear[-2] if len(linear) > 1 else 0
    return round(float(quotient(linear[0], table[:, 2:].max(initial=mixed))), 14)


def _linear_places(t: Array, width: int) -> dict[int, tuple[int, float]]:
    """The rank, from 1, and the cost of each linear mode among the first ``width``."""
    places: dict[int, tuple[int, float]] = {}
    total = np.count_nonzero(t)
    for place, (cost, mode) in enumerate(islice(_in_order(t), width), 1):
        if place > _MOST_MODES:
            raise ValueError(
                f"More than {_MOST_MODES:,} modes are stronger than the weakest correlation, "
                f"{t[t > 0].min():g}. No representation of practical width recovers it: drop it."
            )
        if len(mode) == 1 and mode[0][1] == 1:
            places[mode[0][0]] = place, cost
            if len(places) == total:
                break
    return places


def _in_order(t: Array) -> Iterator[tuple[float, list[tuple[int, int]]]]:
    """Every mode's cost, ``-log(strength)``, and (coordinate, power) pairs, best first.

    With coordinates sorted, a mode is a product that ends in its weakest factor. Its successors
    repeat that factor or exchange it for the next, so each mode is reached once.
    """
    order = [int(k) for k in np.argsort(-t, kind="stable") if t[k] > 0]
    costs = [-math.log(t[k]) for k in order]
    heap: list[tuple[float, int, tuple[tuple[int, int], ...]]] = []

    def push(*factors: tuple[int, int]) -> None:
        mode = tuple(factor for factor in factors if factor[1])
        cost = math.fsum(costs[at] * power for at, power in mode)
        heapq.heappush(heap, (float(f"{cost:.11e}"), -sum(power for _, power in mode), mode))

    if order:
        push((0, 1))
    while heap:
        cost, _, mode = heapq.heappop(heap)
        yield cost, [(order[at], power) for at, power in mode]
        *head, (last, power) = mode
        push(*head, (last, power + 1))
        if last + 1 < len(order):
            push(*head, (last, power - 1), (last + 1, 1))
