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
    """Return each view's parts, most widely shared first; always the joint and private ones."""
    m, parts = len(whitening.shrinkage), []
    pair_ranks = pairwise_ranks(whitening, resampler, significance, at_least=0)
    for i, whole in enumerate(intersections(whitening, resampler, pair_ranks)):
        others, factor = [j for j in range(m) if j != i], whitening.moments.factors[i]
        assigned, counts = np.zeros((factor.rank, 0)), dict[tuple[int, ...], int]()
        for size in range(m - 1, 0, -1):
            bases = {}
            for subset in combinations(range(m - 1), size):
                within = whole.of(subset)
                rank = within.rank(max_angle, significance / m)
                wider = sum(n for key, n in counts.items() if set(subset) < set(key))
                if rank > wider:
                    directions = unit_scores(whitening, i, within.subspace(rank, True))
                    bases[subset] = _new_directions(assigned, directions, rank - wider)
            for subset, basis in _made_orthogonal(bases, factor.rank - assigned.shape[1]).items():
                counts[subset], assigned = basis.shape[1], np.hstack([assigned, basis])
                named = tuple(others[j] for j in subset)
                parts.append(Part(i, named, basis.shape[1], _variance_share(factor, basis)))
            if not counts and size == m - 1:
                parts.append(Part(i, tuple(others), 0, 0.0))
        private = max(1 - _variance_share(factor, assigned), 0)
        parts.append(Part(i, (), factor.rank - assigned.shape[1], private))
    return parts


def _new_directions(assigned: Array, directions: Array, most: int) -> Array:
    """Return an orthonormal basis of what the directions add to the ``assigned`` ones."""
    basis = np.linalg.qr(directions)[0]
    left, sines, _ = np.linalg.svd(basis - assigned @ (assigned.T @ basis), full_matrices=False)
    return left[:, : min(most, int(np.sum(sines > _LEAST_SINE)))]


def _made_orthogonal(
    bases: dict[tuple[int, ...], Array], room: int
) -> dict[tuple[int, ...], Array]:
    """Orthogonalize the bases symmetrically (Löwdin), dropping dependent columns first."""
    keys = [key for key, basis in bases.items() for _ in basis.T]
    if not keys:
        return {}
    stacked = np.hstack(list(bases.values()))
    while keys:
        left, sizes, right = np.linalg.svd(stacked)
        if len(keys) <= room and sizes[-1] > 1e-6:
            orthogonal = left[:, : len(keys)] @ right
            return {key: orthogonal[:, [k == key for k in keys]] for key in dict.fromkeys(keys)}
        worst = int(np.sum(right[min(room, len(keys) - 1) :] ** 2, axis=0).argmax())
        stacked = np.delete(stacked, worst, axis=1)
        del keys[worst]
    return {}


def _variance_share(factor: Factor, basis: Array) -> float:
    """Return the share of the standardized columns' variance that these directions explain."""
    return float(np.sum((factor.root.T @ basis) ** 2) / np.sum(factor.root**2))
