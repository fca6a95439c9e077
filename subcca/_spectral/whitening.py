"""Whitening with shrinkage, and the normalized cross-covariances ``R_ij`` that result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from subcca._base.kernels import Array
from subcca._base.linalg import TALL_RATIO, cholesky, spans
from subcca._base.threads import in_threads
from subcca._moments.decompose import transform_blocks
from subcca._moments.moments import Moments

LEAST_NOISE = 0.1
# The weight of a pair that a design leaves out. It is not 0, so that its block has a polar factor.
UNCONNECTED = 1e-13


class BlockMatrix:
    """A symmetric matrix with the blocks ``R_ij``, and identities on its diagonal.

    If a design leaves out some pairs, ``connected`` marks the others.
    """

    def __init__(self, matrix: Array, sizes: list[int], connected: Array | None = None) -> None:
        self.connected = connected
        self.matrix, self.sizes, self.spans = matrix, sizes, spans(sizes)
        self.edges = np.array([0, *accumulate(sizes)])

    def __getitem__(self, pair: tuple[int, int]) -> Array:
        return self.matrix[self.spans[pair[0]], self.spans[pair[1]]]

    @cached_property
    def eigenvectors(self) -> Array:
        """In the order of rising eigenvalues."""
        return np.linalg.eigh(self.matrix)[1]

    def within(self, bases: Sequence[Array]) -> "BlockMatrix":
        """The blocks ``bases[i].T @ R_ij @ bases[j]``."""
        return BlockMatrix(
            transform_blocks(self.matrix, bases), [b.shape[1] for b in bases], self.connected
        )

    def weighted(self, pair_weights: Array | None) -> "BlockMatrix":
        """Each ``R_ij`` times an entry of an m by m matrix, whose diagonal is 1."""
        if pair_weights is None:
            return self
        scales = pair_weights.repeat(self.sizes, axis=0).repeat(self.sizes, axis=1)
        connected = pair_weights > UNCONNECTED
        return BlockMatrix(self.matrix * scales, self.sizes, None if connected.all() else connected)

    def positions(self, views: Sequence[int]) -> Array:
        """The rows of the matrix that belong to these views."""
        every = np.arange(len(self.matrix))
        return np.concatenate([every[self.spans[i]] for i in views])

    def of(self, views: Sequence[int]) -> "BlockMatrix":
        """The blocks of these views, in this order."""
        if list(views) == list(range(len(self.sizes))):
            return self
        rows = np.concatenate([self.matrix[self.spans[i]] for i in views])
        matrix = np.concatenate([rows[:, self.spans[i]] for i in views], axis=1)
        connected = None if self.connected is None else self.connected[np.ix_(views, views)]
        return BlockMatrix(np.ascontiguousarray(matrix), [self.sizes[i] for i in views], connected)

    def strongest_first(self) -> list[int]:
        """The views in order of their squared correlations with the others."""
        squares = [np.vdot(rows, rows) - len(rows) for rows in self.split(self.matrix)]
        return sorted(range(len(squares)), key=lambda i: -squares[i])

    def split(self, stacked: Array) -> list[Array]:
        """One block of rows for each view."""
        return [stacked[span] for span in self.spans]


@dataclass(frozen=True)
class Whitening:
    """The views in the metric ``(1 - c) S + c diag(S)``, with one ``c`` for each view.

    ``maps[i]`` takes a direction in these coordinates to one in the unshrunk ``z``. Without
    any shrinkage there are none.
    """

    moments: Moments
    shrinkage: list[float]
    maps: list[Array]
    blocks: BlockMatrix

    @property
    def unshrunk(self) -> BlockMatrix:
        """The blocks without shrinkage, whose singular values are canonical correlations."""
        return unshrunk_blocks(self.moments)


# One object for each set of moments, so that its eigenvectors are found once.
_unshrunk: WeakKeyDictionary[Moments, BlockMatrix] = WeakKeyDictionary()


def unshrunk_blocks(moments: Moments) -> BlockMatrix:
    return _unshrunk.get(moments) or _unshrunk.setdefault(
        moments, BlockMatrix(moments.whitened, moments.ranks)
    )


def whiten(moments: Moments, shrinkage: Sequence[float]) -> Whitening:
    """Form ``R_ij = M_i^(-1/2) S_ij M_j^(-1/2)`` (MV, Eq. 8), up to a rotation of each view."""
    blocks = unshrunk_blocks(moments)
    if not any(shrinkage):
        return Whitening(moments, list(shrinkage), [], blocks)

    def shrunk_map(view: int) -> Array:
        root, c = moments.factors[view].root, shrinkage[view]
        return root @ shrunk_whitener(root.T @ root, c) if c else np.eye(len(root))

    maps = in_threads(shrunk_map, range(len(shrinkage)), sum(size**3 for size in blocks.sizes))
    return Whitening(moments, list(shrinkage), maps, blocks.within(maps))


def shrunk_whitener(covariance: Array, shrinkage: float) -> Array:
    """A matrix ``T`` with ``T' ((1 - c) S + c I) T = I``, on the range of that metric."""
    metric = (1 - shrinkage) * covariance
    metric.flat[:: len(metric) + 1] += shrinkage
    roots = cholesky(metric)
    if roots and (shrinkage or np.abs(roots[1]).max(initial=0) < 1e5):
        return roots[1]
    values, vectors = np.linalg.eigh(metric)
    if shrinkage:
        return vectors / np.sqrt(np.maximum(values, shrinkage))
    return vectors * ((values > 1e-10) / np.sqrt(np.maximum(values, 1e-10)))


def automatic_shrinkage(
    n: float, ranks: Sequence[int], widths: Sequence[float], roots: Sequence[Array] = ()
) -> list[float]:
    """Return ``s p / (s p + n)`` for each view, faded linearly to 0 at ten samples per dimension.

    ``p / n`` is the best ridge for predicting a score that the view half explains, with no
    standardized direction favoured in advance. ``s`` lowers it for a view with little noise.
    """
    samples_per_dimension = n / max(sum(sorted(ranks)[-2:]), 1)
    fade = min(max((TALL_RATIO - samples_per_dimension) / (TALL_RATIO - 1), 0.0), 1.0)
    sizes = widths
    if fade and roots:
        sizes = [width * _noise_share(root, n, width) for root, width in zip(roots, widths)]
    return [fade * size / (size + n) for size in sizes]


def _noise_share(root: Array, n: float, width: float) -> float:
    """The geometric mean of a correlation matrix's eigenvalues, over that of independent columns.

    Smooth curves have almost none, yet overfit in their many middling directions: hence the floor.
    """
    halves = (max(n - 1, width) - np.arange(len(root))) / 2
    excess = np.log(root.diagonal() ** 2 * ((n - 1) / 2)) - special.digamma(halves)
    return min(max(math.exp(excess.sum() / len(root)), LEAST_NOISE), 1.0)
