"""The proven bound for Gaussian rows, from a fit's own correlations."""

from itertools import starmap

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import largest_angles
from subcca._inference.certificate import NOTHING_FOUND, Bound
from subcca._moments.moments import Moments
from subcca._spectral.criteria import averaged_projector, pairwise_bases
from subcca._spectral.whitening import unshrunk_blocks
from subcca.bounds._residual import residual_limits

_TOO_FEW = (
    "the proven bound needs more rows, or a cut at a wider gap; the default method is sharper"
)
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
    bases = pairwise_bases(blocks, ranks)

    def bound(i: int, W: Array) -> Bound:
        k, others = W.shape[1], [j for j in range(m) if j != i]
        if not k or k >= sizes[i]:
            return Bound.whole(0) if k else Bound.none(NOTHING_FOUND, 0)
        if k > ranks[i, others].min():
            return Bound.none(_PAST_THE_PAIR, 0)
        spectra = [np.linalg.svdvals(blocks[i, j]).clip(0, 1) for j in others]
        widths = [sizes[j] for j in (i, *others)]
        limits = residual_limits(n, widths, spectra, ranks[i, others].tolist(), 1 - level)
        values, vectors = averaged_projector([bases[i, j] for j in others], np.ones(m - 1))
        if 1 - values[k - 1] > limits.pairwise**2 + 1e-12:
            return Bound.none(_INEXACT, 0)
        offset = np.sin(np.radians(largest_angles(vectors[:, :k], W)))
        angle = float(np.degrees(np.arcsin(limits.sine(float(1 - values[k]), float(offset)))))
        return Bound(angle, _TOO_FEW * (angle >= 90), np.empty(0))

    return list(starmap(bound, enumerate(fitted)))
