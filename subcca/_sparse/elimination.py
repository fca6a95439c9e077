"""Shrunk fits on some of the columns, and backward elimination by their weights."""

from collections.abc import Iterator, Sequence

import numpy as np

from subcca._base.kernels import Array
from subcca._input.views import Views
from subcca._moments.moments import measure
from subcca._spectral.components import unit_scores
from subcca._spectral.criteria import pair_weights, solve
from subcca._spectral.search import Stopping
from subcca._spectral.whitening import BlockMatrix, automatic_shrinkage, whiten


def fit_on(
    blocks: Sequence[Array], supports: Sequence[Array], earlier: Array, design: Array, k: int = 0
) -> list[Array]:
    """MAXVAR's first weights on these columns of centred rows, or a matrix of the first ``k``.

    Covariance along the ``earlier`` orthonormal scores does not count, but variance along them
    does. So the scores keep clear of those, without the columns that it would take to cancel them.
    """
    parts = [block[:, support] for block, support in zip(blocks, supports)]
    weights, moments = [np.zeros((x.shape[1], k or 1)) for x in blocks], measure(Views(parts))[0]
    shaped = weights if k else [W[:, 0] for W in weights]
    if not all(moments.ranks):
        return shaped
    factors, n = moments.factors, moments.n
    shrinkage = automatic_shrinkage(
        n, moments.ranks, [*map(len, supports)], [f.root for f in factors]
    )
    whitening = whiten(moments, shrinkage)
    R = whitening.blocks
    if earlier.size:
        along = [f.weights().T @ (x.T @ earlier) / np.sqrt(n - 1) for f, x in zip(factors, parts)]
        stacked = np.vstack([to_z.T @ x for to_z, x in zip(whitening.maps, along)] or along)
        overlap = stacked @ stacked.T
        for span in R.spans:
            overlap[span, span] = 0
        R = BlockMatrix(R.matrix - overlap, R.sizes)
    R, count = R.weighted(pair_weights(None, design, "maxvar")), min(k or 1, len(R.matrix))
    for i, W in enumerate(solve(R, count, "maxvar", Stopping()).directions):
        weights[i][supports[i], :count] = factors[i].weights(unit_scores(whitening, i, W))
    return shaped


def halving(
    blocks: Sequence[Array],
    supports: list[Array],
    earlier: Array,
    design: Array,
    least: Sequence[int],
    k: int = 0,
) -> Iterator[tuple[list[Array], list[Array]]]:
    """Yield supports and their weights, as the widest views lose half their columns in turn."""
    cap = 2 ** int(np.log2(max(map(len, supports)) - 0.5))
    while True:
        yield supports, (weights := fit_on(blocks, supports, earlier, design, k))
        if all(len(support) <= size for support, size in zip(supports, least)):
            return
        lengths = (np.linalg.norm(w.reshape(len(w), -1), axis=1) for w in weights)
        supports = [
            np.sort(support[np.argsort(-length[support], stable=True)[: max(cap, size)]])
            for support, length, size in zip(supports, lengths, least)
        ]
        cap //= 2
