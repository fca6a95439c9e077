"""Who shares what: each view's directions, sorted by which other views have them too."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._data.resampling import Resampler
from subcca._inference.joint_rank import intersections
from subcca._inference.ranks import pairwise_ranks
from subcca._moments.factor import Factor
from subcca._spectral.components import unit_scores
from subcca._spectral.whitening import Whitening

MOST_VIEWS = 10
# A direction is new if this sine, at the least, parts it from those that more views share.
_LEAST_SINE = 0.2


class Part(NamedTuple):
    view: int
    others: tuple[int, ...]  # empty for the private part
    dimensions: int
    variance: float


def shared_parts(
    whitening: Whitening, resampler: Resampler, significance: float, max_angle: float
) -> list[Part]:
    """From the most widely shared to the private. The joint and private parts are always there."""
    m, parts = len(whitening.shrinkage), []
    pair_ranks = pairwise_ranks(whitening, resampler, significance, at_least=0)
    for i, whole in enumerate(intersections(whitening, resampler, pair_ranks)):
        others, factor = [j for j in range(m) if j != i], whitening.moments.factors[i]
        taken, counts = np.zeros((factor.rank, 0)), dict[tuple[int, ...], int]()
        for size in range(m - 1, 0, -1):
            found = {}
            for subset in combinations(range(m - 1), size):
                within = whole.of(subset)
                rank = within.rank(max_angle, significance / m)
                wider = sum(n for key, n in counts.items() if set(subset) < set(key))
                if rank > wider:
                    directions = unit_scores(whitening, i, within.subspace(rank, True))
                    found[subset] = _beyond(taken, directions, rank - wider)
            for subset, basis in _made_orthogonal(found, factor.rank - taken.shape[1]).items():
                counts[subset], taken = basis.shape[1], np.hstack([taken, basis])
                named = tuple(others[j] for j in subset)
                parts.append(Part(i, named, basis.shape[1], _share(factor, basis)))
            if not counts and size == m - 1:
                parts.append(Part(i, tuple(others), 0, 0.0))
        parts.append(Part(i, (), factor.rank - taken.shape[1], max(1 - _share(factor, taken), 0)))
    return parts


def _beyond(taken: Array, directions: Array, most: int) -> Array:
    basis = np.linalg.qr(directions)[0]
    left, sines, _ = np.linalg.svd(basis - taken @ (taken.T @ basis), full_matrices=False)
    return left[:, : min(most, int(np.sum(sines > _LEAST_SINE)))]


def _made_orthogonal(
    bases: dict[tuple[int, ...], Array], room: int
) -> dict[tuple[int, ...], Array]:
    """Löwdin's orthogonalization, which favours none. What overlaps the most yields if need be."""
    keys = [key for key, basis in bases.items() for _ in basis.T]
    if not keys:
        return {}
    stacked = np.hstack(list(bases.values()))
    while keys:
        left, sizes, right = np.linalg.svd(stacked)
        if len(keys) <= room and sizes[-1] > 1e-6:
            even = left[:, : len(keys)] @ right
            return {key: even[:, [k == key for k in keys]] for key in dict.fromkeys(keys)}
        worst = int(np.sum(right[min(room, len(keys) - 1) :] ** 2, axis=0).argmax())
        stacked = np.delete(stacked, worst, axis=1)
        del keys[worst]
    return {}


def _share(factor: Factor, basis: Array) -> float:
    """Of the standardized columns' variance."""
    return float(np.sum((factor.root.T @ basis) ** 2) / np.sum(factor.root**2))
