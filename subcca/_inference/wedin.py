"""The papers' chain of bounds, with the true gaps replaced by their proven lower limits."""

import numpy as np

from subcca import bounds
from subcca._inference.certificate import NOTHING_FOUND, Bound, largest_angles
from subcca._inference.targets import FilterTarget, Target
from subcca._moments.moments import Moments
from subcca._runtime.kernels import Array
from subcca._spectral.projectors import averaged_projector, pairwise_bases
from subcca._spectral.whitening import plain
from subcca.bounds._gaussian import distortion

_TOO_FEW = "the proven bound needs many more rows; the default method is far sharper"


def proven_bounds(
    target: Target, fitted: list[Array], moments: Moments, level: float
) -> list[Bound]:
    """Bound the paper's own estimator on these rows, and add the fitted subspace's angle to it."""
    blocks, n, sizes, m = (
        plain(moments),
        moments.n,
        moments.ranks,
        len(fitted),
    )
    ranks = target.pair_ranks if isinstance(target, FilterTarget) else np.full((2, 2), target.k)
    ranks = np.minimum(ranks, np.minimum.outer(sizes, sizes))
    bases, delta = pairwise_bases(blocks, ranks), 1 - level
    noise = bounds.gaussian_concentration(n, sizes, delta)

    eta = float(distortion(n, sizes, delta))
    found = []
    for i, own in enumerate(fitted):
        k, others = own.shape[1], [j for j in range(m) if j != i]
        if not k or k >= sizes[i]:
            found.append(Bound(0.0, "", np.empty(0)) if k else Bound.none(NOTHING_FOUND, 0))
            continue
        gaps = np.array([_gap(np.linalg.svdvals(blocks[i, j]), ranks[i, j]) for j in others])
        gaps = (gaps - 2 * noise).clip(0, 1)  # Weyl
        values, vectors = averaged_projector([bases[i, j] for j in others], np.ones(m - 1))
        if m == 2:
            sine = bounds.gaussian_subspace(n, sizes, gaps[0] * (k == ranks[0, 1]), delta)
        else:
            eigengap = max(1 - values[k] - bounds.wedin(noise, gaps).mean(), 0)  # Weyl again
            sine = bounds.gaussian_intersection(n, sizes, gaps, eigengap, delta)
        offset = np.sin(np.radians(largest_angles(vectors[:, :k], own)))
        sine += offset * (1 + eta) / max(1 - eta, 1e-9)
        angle = float(np.degrees(np.arcsin(min(sine, 1))))
        found.append(Bound(angle, _TOO_FEW * (angle >= 90), np.empty(0)))
    return found


def _gap(values: Array, rank: int) -> float:
    return float(values[rank - 1] - values[rank:].max(initial=0))
