"""The papers' chain of bounds, with the true gaps replaced by their proven lower limits."""

from itertools import starmap

import numpy as np

from subcca import bounds
from subcca._base.kernels import Array
from subcca._base.linalg import largest_angles
from subcca._inference.certificate import NOTHING_FOUND, Bound
from subcca._moments.moments import Moments
from subcca._spectral.criteria import averaged_projector, pairwise_bases
from subcca._spectral.whitening import unshrunk_blocks
from subcca.bounds._gaussian import distortion

_TOO_FEW = "the proven bound needs many more rows; the default method is far sharper"
_PAST_THE_PAIR = "there are more components than the other view has dimensions"
_INEXACT = "the proven bound needs an exact intersection, and these rows rule one out"


def proven_bounds(
    pairwise_ranks: Array | None, fitted: list[Array], moments: Moments, level: float
) -> list[Bound]:
    """Bound the paper's own estimator on these rows, and add the fitted subspace's angle to it."""
    blocks, n = unshrunk_blocks(moments), int(moments.effective_n)
    sizes, m = moments.ranks, len(fitted)
    ranks = np.full((2, 2), min(fitted[0].shape[1], *sizes))
    if m > 2 and pairwise_ranks is not None:
        ranks = pairwise_ranks
    bases, delta = pairwise_bases(blocks, ranks), 1 - level
    noise, eta = bounds.gaussian_concentration(n, sizes, delta), distortion(n, sizes, delta)

    def bound(i: int, W: Array) -> Bound:
        k, others = W.shape[1], [j for j in range(m) if j != i]
        if not k or k >= sizes[i]:
            return Bound.whole(0) if k else Bound.none(NOTHING_FOUND, 0)
        if k > ranks[i, others].min():
            return Bound.none(_PAST_THE_PAIR, 0)
        # Weyl's inequality limits how much smaller each true gap can be.
        gaps = np.array([_gap(np.linalg.svdvals(blocks[i, j]), ranks[i, j]) for j in others])
        gaps = (gaps - 2 * noise).clip(0, 1)
        values, vectors = averaged_projector([bases[i, j] for j in others], np.ones(m - 1))
        sines = bounds.wedin(noise, gaps)
        if 1 - values[k - 1] > np.mean(sines**2):
            return Bound.none(_INEXACT, 0)
        if m == 2:
            sine = bounds.gaussian_subspace(n, sizes, gaps[0], delta)
        else:
            eigengap = max(1 - values[k] - sines.mean(), 0)
            sine = bounds.gaussian_intersection(n, sizes, gaps, eigengap, delta)
        # These rows' covariance stretches no sine by more than this ratio.
        offset = np.sin(np.radians(largest_angles(vectors[:, :k], W)))
        sine += offset * (1 + eta) / max(1 - eta, 1e-9)
        angle = float(np.degrees(np.arcsin(min(sine, 1))))
        return Bound(angle, _TOO_FEW * (angle >= 90), np.empty(0))

    return list(starmap(bound, enumerate(fitted)))


def _gap(values: Array, rank: int) -> float:
    return float(values[rank - 1] - values[rank:].max(initial=0))
