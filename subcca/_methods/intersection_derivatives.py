"""The derivatives of the intersection filter, by the chain rule (docs/inference.md)."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._inference.joint_rank import Intersection
from subcca._inference.linearization import IsInsignificant, Perturb, Perturbation
from subcca._methods.gcca import GapTest, GCCALinearization
from subcca._spectral.criteria import order_within
from subcca._spectral.derivatives import (
    as_rows,
    correlation_derivatives,
    jvp,
    lmul,
    per_gap,
    project,
    rmul,
)
from subcca._spectral.whitening import BlockMatrix


class _PairDerivatives(NamedTuple):
    """The first-order changes of one view's basis ``U`` of a pairwise subspace."""

    dU: Array
    E: Array  # the part of dU that is orthogonal to the subspace
    correlations: Array
    d_correlations: Array
    is_tied: Array  # the columns that may belong beyond the pair's cut


class _ProjectorDerivatives:
    """Differentiates ``S = sum_j share_j U_j U_j' C``. ``metric`` returns ``D_ii @ vectors``."""

    def __init__(
        self,
        view: Intersection,
        pairs: list[_PairDerivatives],
        rank: int,
        by_precision: bool,
        metric: Callable[[Array], Array],
    ) -> None:
        self.view, self.pairs, self.rank, self.metric = view, pairs, rank, metric
        self.shares = view.weights(rank, by_precision)
        self.spectrum = self.uniform = self._spectrum(False, np.zeros((len(pairs), 1)))
        if by_precision:
            vectors = self.uniform.vectors
            d_CV = metric(vectors[:, :rank]) + self.uniform.dV
            parts = zip(view.bases, view.variances, pairs)
            d_log_v = [_d_log_variance(*part, vectors[:, :rank], d_CV, view.n) for part in parts]
            self.spectrum = self._spectrum(True, self.shares @ d_log_v - d_log_v)

    def is_tied(self, directions: Array, is_insignificant: IsInsignificant) -> Array:
        """Return which of these directions may belong outside the top eigenspace."""
        values, vectors, sines, d_sines, _ = self.spectrum
        rank, parts = self.rank, (vectors[:, : self.rank].T @ directions) ** 2
        # A swap at a pair's cut moves that pair's share from a direction to another.
        risk = sum(
            share * np.sum((basis[:, pair.is_tied].T @ directions) ** 2, axis=0)
            for share, basis, pair in zip(self.shares, self.view.bases, self.pairs)
        )
        tied = 2 * risk > 0.9 * (values[:rank] @ parts - values[rank:].max(initial=0))
        if rank < len(values):
            close = is_insignificant(sines[rank] - sines[:rank], d_sines[rank] - d_sines[:rank])
            tied |= close @ parts > 0.2
        return np.asarray(tied)

    def least_rank(self, max_angle: float, is_insignificant: IsInsignificant) -> int:
        """Return how many eigenvectors are significantly within ``max_angle`` of the subspaces."""
        margins = np.sin(np.radians(max_angle)) + 1e-5 - self.uniform.sines
        within = ~is_insignificant(margins, self.uniform.d_sines)
        return int(np.logical_and.accumulate(within[: self.rank]).sum())

    def _spectrum(self, by_precision: bool, d_log_shares: Array) -> "_Spectrum":
        """Return the eigendecomposition of ``S`` and its derivatives, as the shares change too."""
        rank, bases = self.rank, self.view.bases
        shares = self.view.weights(rank, by_precision)
        values, vectors = np.linalg.eigh(sum(s * u @ u.T for s, u in zip(shares, bases)))
        values, vectors = values[::-1], vectors[:, ::-1]
        vectors[:, :rank] = self.view.subspace(rank, by_precision)  # with the caller's signs
        top, terms = vectors[:, : rank + 1], []
        for basis, pair, d_log_share in zip(bases, self.pairs, d_log_shares):
            inner = basis.T @ top
            along = lmul(basis.T, self.metric(top - basis @ inner)) + lmul(top.T, pair.E).T
            terms.append(
                rmul(pair.E, inner) + lmul(basis, along + inner[:, None] * d_log_share[:, None])
            )
        dS = lmul(vectors.T, np.tensordot(shares, terms, 1))
        rotations = per_gap(dS[rank:, :, :rank], values[:rank], values[rank:])
        sines = np.sqrt((1 - values[: rank + 1]).clip(1e-12))
        d_sines = np.diagonal(dS, axis1=0, axis2=2).T / (-2 * sines[:, None])
        return _Spectrum(values, vectors, sines, d_sines, lmul(vectors[:, rank:], rotations))


class _Spectrum(NamedTuple):
    values: Array
    vectors: Array
    sines: Array  # sqrt(1 - value), up to the first vector left out: nearer normal than the value
    d_sines: Array
    dV: Array  # the change of the top eigenvectors, orthogonal to their span


def _d_log_variance(
    basis: Array, variances: Array, pair: _PairDerivatives, vectors: Array, d_CV: Array, n: float
) -> Array:
    """Return the derivatives of ``log v_j``, given those of ``C @ vectors``."""
    inner = basis.T @ vectors
    squares = inner**2 + 1e-30
    weights = squares / squares.sum(axis=0)
    each = variances @ weights
    slopes = 2 * inner * (variances[:, None] - each) / squares.sum(axis=0)
    d_inner = lmul(vectors.T, pair.dU).T + lmul(basis.T, d_CV)
    d_variances = -2 * pair.d_correlations / (n * np.maximum(pair.correlations, n**-0.5) ** 3)
    total = np.einsum("ba,bga->g", slopes, d_inner) + d_variances @ weights.sum(axis=1)
    return np.asarray(total / each.sum())


class FilterLinearization:
    """The unshrunk filter, with a gap test at the cut of each pairwise subspace."""

    def __init__(
        self,
        blocks: BlockMatrix,
        views: list[Intersection],
        joint_ranks: list[int],
        ranks: list[int],
        by_precision: bool,
        max_angle: float,
    ) -> None:
        subspaces = [view.subspace(rank, by_precision) for view, rank in zip(views, joint_ranks)]
        self.blocks, self.directions = blocks, order_within(blocks, subspaces, ranks)
        self._views, self._subspaces = views, subspaces
        self._by_precision, self._max_angle = by_precision, max_angle
        self._joint, self._ranks, self._k = joint_ranks, ranks, min(ranks)
        self._gap_tests = {
            (i, j): GapTest(self.blocks, (i, j), [self._basis(i, j), self._basis(j, i)], "sumcor")
            for i, j in combinations(range(len(views)), 2)
            if self._basis(i, j).size
        }
        parts = [[subspace] for subspace in self._subspaces]
        for pair, test in self._gap_tests.items():
            for i, w in zip(pair, test.W):
                parts[i].append(w)
        self.probes = [np.hstack(part) for part in parts]
        self.next_directions = [np.zeros((size, 1)) for size in blocks.sizes]
        if self._k:
            Q = [v.T @ w[:, : self._k] for v, w in zip(self._subspaces, self.directions)]
            self._inner = GCCALinearization(self.blocks.within(self._subspaces), Q, "nuclear")
            self.next_directions = [*map(np.matmul, subspaces, self._inner.next_directions)]
            if len(views) == 2:  # nothing is filtered out, so the next may lie past the cut
                cca = GCCALinearization(blocks, self.directions, "nuclear")
                self.next_directions = cca.next_directions

    def is_tied(self, perturb: Perturb, is_insignificant: IsInsignificant) -> bool:
        return False  # each view has a gap of its own, which takes the derivatives

    def jvp(
        self, perturb: Perturb, is_insignificant: IsInsignificant, per_component: bool
    ) -> Perturbation:
        pairs, steps = self._pairwise_jvp(perturb, is_insignificant)
        dV, is_tied, least = [], [], [0] * len(self._views)
        for i, (view, rank, w) in enumerate(zip(self._views, self._joint, self.directions)):
            metric = partial(_diagonal_block, perturb, i, self.blocks.spans[i])
            if not rank:
                dV.append(metric(w))
                is_tied.append(np.zeros(0, dtype=bool))
                continue
            projector = _ProjectorDerivatives(view, pairs[i], rank, self._by_precision, metric)
            dV.append(projector.spectrum.dV)
            is_tied.append(projector.is_tied(w, is_insignificant))
            least[i] = max(projector.least_rank(self._max_angle, is_insignificant), w.shape[1])
        dW = [rmul(d, v.T @ w) for d, v, w in zip(dV, self._subspaces, self.directions)]
        alternatives, k = [], self._k
        if k and (per_component or self._joint != self._ranks):
            inner = self._inner.jvp(self._within(perturb, dV), is_insignificant, per_component)
            for i, subspace in enumerate(self._subspaces):
                dW[i][..., :k] += lmul(subspace, inner.dW[i])
                is_tied[i][:k] |= inner.is_tied[i]
            alternatives = [[*map(np.matmul, self._subspaces, x)] for x in inner.alternatives]
        variant = None
        if least != self._joint:  # the population's intersections could be smaller
            settings = self._ranks, self._by_precision, self._max_angle
            variant = FilterLinearization(self.blocks, self._views, least, *settings)
        return Perturbation(dW, steps, is_tied, alternatives, variant)

    def _basis(self, view: int, other: int) -> Array:
        return self._views[view].bases[other - (other > view)]

    def _within(self, perturb: Perturb, dV: Sequence[Array]) -> Perturb:
        """Return the perturbation of the covariance within bases that change by ``dV``."""

        def inner(j: int, Q: Array) -> Array:
            cross, vectors = self.blocks.matrix[:, self.blocks.spans[j]], self._subspaces[j] @ Q
            images = self.blocks.split(perturb(j, vectors) + lmul(cross, rmul(dV[j], Q)))
            parts = zip(self._subspaces, images, dV, self.blocks.split(cross @ vectors))
            return np.concatenate([lmul(v.T, a) + lmul(b.T, d).T for v, a, d, b in parts])

        return inner

    def _pairwise_jvp(
        self, perturb: Perturb, is_insignificant: IsInsignificant
    ) -> tuple[list[list[_PairDerivatives]], list[Array]]:
        pairs: list[list[_PairDerivatives]] = [[] for _ in self._views]
        steps = []
        for (i, j), test in self._gap_tests.items():
            bases = [self._basis(i, j), self._basis(j, i)]
            DW = [perturb(i, bases[0])[test.rows], perturb(j, bases[1])[test.rows]]
            dW = jvp(test.blocks, bases, "maxvar", DW, per_component=True)
            t, dt = correlation_derivatives(test.blocks, bases, DW)
            errors = [dU - project(U, dU) for U, dU in zip(bases, dW)]
            tied = test.is_tied(perturb, is_insignificant, per_component=False)
            for view, dU, E in zip((i, j), dW, errors):
                pairs[view].append(_PairDerivatives(dU, E, t[:, 0, 1], dt[..., 0, 1], tied))
            steps.append(np.hstack([as_rows(E) for E in errors]) / np.sqrt(2))
        return pairs, steps


def _diagonal_block(perturb: Perturb, view: int, span: slice, vectors: Array) -> Array:
    return perturb(view, vectors)[span]
