"""How the intersection filter changes with the covariance, to first order."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._inference.bootstrap import IsInsignificant, Perturb, Perturbation
from subcca._inference.joint_rank import Intersection
from subcca._methods.gcca import GapTest, GCCALinearization
from subcca._spectral.criteria import order_within
from subcca._spectral.derivatives import (
    as_rows,
    by,
    correlation_derivatives,
    inside,
    jvp,
    per_gap,
    times,
)
from subcca._spectral.whitening import BlockMatrix


class MovedPair(NamedTuple):
    """What happens to one view's basis of a pairwise subspace."""

    move: Array
    turn: Array  # the part of that move which leaves the subspace
    correlations: Array
    shifts: Array  # the moves of the correlations
    is_tied: Array  # the columns that may belong beyond the pair's cut


class MovedIntersection:
    """Perturbs ``S = sum_j share_j U_j U_j' C``; ``metric`` gives the moves of ``C @ vectors``."""

    def __init__(
        self,
        view: Intersection,
        pairs: list[MovedPair],
        rank: int,
        by_precision: bool,
        metric: Callable[[Array], Array],
    ) -> None:
        self.view, self.pairs, self.rank, self.metric = view, pairs, rank, metric
        if not rank:
            self.drift = metric(view.vectors[:, :0])
            return
        self.shares = view.weights(rank, by_precision)
        self.spectrum = self.uniform = self._spectrum(False, np.zeros((len(pairs), 1)))
        if by_precision:
            vectors = self.uniform.vectors
            moved = metric(vectors[:, :rank]) + self.uniform.drift
            parts = zip(view.bases, view.variances, pairs)
            slips = [_variance_move(*part, vectors[:, :rank], moved, view.n) for part in parts]
            self.spectrum = self._spectrum(True, self.shares @ slips - slips)
        self.drift = self.spectrum.drift

    def is_tied(self, directions: Array, is_insignificant: IsInsignificant) -> Array:
        """Which of these directions may belong outside the top eigenspace."""
        if not self.rank:
            return np.zeros(0, dtype=bool)
        values, vectors, sines, moves, _ = self.spectrum
        rank, parts = self.rank, (vectors[:, : self.rank].T @ directions) ** 2
        # A swap at a pair's cut takes that pair's share from a direction, and gives it away.
        risk = sum(
            share * np.sum((basis[:, pair.is_tied].T @ directions) ** 2, axis=0)
            for share, basis, pair in zip(self.shares, self.view.bases, self.pairs)
        )
        found = 2 * risk > 0.9 * (values[:rank] @ parts - values[rank:].max(initial=0))
        if rank < len(values):
            found |= (
                is_insignificant(sines[rank] - sines[:rank], moves[rank] - moves[:rank]) @ parts
                > 0.2
            )
        return np.asarray(found)

    def surely_within(self, max_angle: float, is_insignificant: IsInsignificant) -> int:
        """How many eigenvectors are within ``max_angle`` of the subspaces in the population too."""
        if not self.rank:
            return 0
        leads = np.sin(np.radians(max_angle)) + 1e-5 - self.uniform.sines
        return int(
            np.logical_and.accumulate(~is_insignificant(leads, self.uniform.moves))[
                : self.rank
            ].sum()
        )

    def _spectrum(self, by_precision: bool, reweighting: Array) -> "_Spectrum":
        """``reweighting`` has the relative moves of the shares."""
        rank, bases = self.rank, self.view.bases
        shares = self.view.weights(rank, by_precision)
        values, vectors = np.linalg.eigh(sum(s * u @ u.T for s, u in zip(shares, bases)))
        values, vectors = values[::-1], vectors[:, ::-1]
        vectors[:, :rank] = self.view.subspace(rank, by_precision)  # with the caller's signs
        top, terms = vectors[:, : rank + 1], []
        for basis, pair, gain in zip(bases, self.pairs, reweighting):
            inner = basis.T @ top
            along = times(basis.T, self.metric(top - basis @ inner)) + times(top.T, pair.turn).T
            terms.append(
                by(pair.turn, inner) + times(basis, along + inner[:, None] * gain[:, None])
            )
        pulls = times(vectors.T, np.tensordot(shares, terms, 1))
        turns = per_gap(pulls[rank:, :, :rank], values[:rank], values[rank:])
        sines = np.sqrt((1 - values[: rank + 1]).clip(1e-12))
        moves = np.diagonal(pulls, axis1=0, axis2=2).T / (-2 * sines[:, None])
        return _Spectrum(values, vectors, sines, moves, times(vectors[:, rank:], turns))


class _Spectrum(NamedTuple):
    values: Array
    vectors: Array
    sines: Array  # sqrt(1 - value), up to the first vector left out: nearer normal than the value
    moves: Array  # of the sines
    drift: Array  # how the top eigenspace leaves itself


def _variance_move(
    basis: Array, variances: Array, pair: MovedPair, vectors: Array, moved: Array, n: float
) -> Array:
    """The relative move of ``v_j``; ``moved`` is that of the covariance times the vectors."""
    inner = basis.T @ vectors
    squares = inner**2 + 1e-30
    weights = squares / squares.sum(axis=0)
    each = variances @ weights
    slopes = 2 * inner * (variances[:, None] - each) / squares.sum(axis=0)
    inner_moves = times(vectors.T, pair.move).T + times(basis.T, moved)
    variance_moves = -2 * pair.shifts / (n * np.maximum(pair.correlations, n**-0.5) ** 3)
    total = np.einsum("ba,bga->g", slopes, inner_moves) + variance_moves @ weights.sum(axis=1)
    return np.asarray(total / each.sum())


class FilterLinearization:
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
        directions = order_within(blocks, subspaces, ranks)
        self.blocks, self.directions = blocks, directions
        self._views, self._subspaces = views, subspaces
        self._by_precision, self._max_angle = by_precision, max_angle
        self._joint, self._ranks, self._k = joint_ranks, ranks, min(ranks)
        self._contests = {
            (i, j): GapTest(self.blocks, (i, j), [self._basis(i, j), self._basis(j, i)], "sumcor")
            for i, j in combinations(range(len(views)), 2)
            if self._basis(i, j).size
        }
        parts = [[subspace] for subspace in self._subspaces]
        for pair, contest in self._contests.items():
            for i, unit in zip(pair, contest.units):
                parts[i].append(unit)
        self.probes = [np.hstack(part) for part in parts]
        self.following = [np.zeros((size, 1)) for size in blocks.sizes]
        if self._k:
            turns = [v.T @ w[:, : self._k] for v, w in zip(self._subspaces, self.directions)]
            self._inner = GCCALinearization(self.blocks.within(self._subspaces), turns, "nuclear")
            self.following = [*map(np.matmul, subspaces, self._inner.following)]
            if len(views) == 2:  # nothing is filtered out, so it may lie past the pair's cut
                self.following = GCCALinearization(blocks, directions, "nuclear").following

    def jvp(
        self, perturb: Perturb, is_insignificant: IsInsignificant, columns: bool
    ) -> Perturbation:
        pairs, steps = self._pairwise_moves(perturb, is_insignificant)
        drifts, is_tied, sure = [], [], []
        for i, (view, rank, w) in enumerate(zip(self._views, self._joint, self.directions)):
            metric = partial(_own_block, perturb, i, self.blocks.spans[i])
            moved = MovedIntersection(view, pairs[i], rank, self._by_precision, metric)
            drifts.append(moved.drift)
            is_tied.append(moved.is_tied(w, is_insignificant))
            sure.append(max(moved.surely_within(self._max_angle, is_insignificant), w.shape[1]))
        moves = [by(d, v.T @ w) for d, v, w in zip(drifts, self._subspaces, self.directions)]
        alternatives, k = [], self._k
        if k and (columns or self._joint != self._ranks):
            inner = self._inner.jvp(self._within(perturb, drifts), is_insignificant, columns)
            for i, subspace in enumerate(self._subspaces):
                moves[i][..., :k] += times(subspace, inner.moves[i])
                is_tied[i][:k] |= inner.is_tied[i]
            alternatives = [[*map(np.matmul, self._subspaces, x)] for x in inner.alternatives]
        variant = None
        if sure != self._joint:  # the population's intersections could be smaller
            settings = self._ranks, self._by_precision, self._max_angle
            variant = FilterLinearization(self.blocks, self._views, sure, *settings)
        return Perturbation(moves, steps, is_tied, alternatives, variant)

    def _basis(self, view: int, other: int) -> Array:
        return self._views[view].bases[other - (other > view)]

    def _within(self, perturb: Perturb, drifts: Sequence[Array]) -> Perturb:
        """The perturbation of the covariance of the intersections, which drift themselves."""

        def inner(j: int, turns: Array) -> Array:
            cross, vectors = self.blocks.matrix[:, self.blocks.spans[j]], self._subspaces[j] @ turns
            images = self.blocks.split(perturb(j, vectors) + times(cross, by(drifts[j], turns)))
            parts = zip(self._subspaces, images, drifts, self.blocks.split(cross @ vectors))
            return np.concatenate([times(v.T, a) + times(b.T, d).T for v, a, d, b in parts])

        return inner

    def _pairwise_moves(
        self, perturb: Perturb, is_insignificant: IsInsignificant
    ) -> tuple[list[list[MovedPair]], list[Array]]:
        found: list[list[MovedPair]] = [[] for _ in self._views]
        steps = []
        for (i, j), contest in self._contests.items():
            bases = [self._basis(i, j), self._basis(j, i)]
            change = [perturb(i, bases[0])[contest.rows], perturb(j, bases[1])[contest.rows]]
            moves = jvp(contest.blocks, bases, "maxvar", change, columns=True)
            values, shifts = correlation_derivatives(contest.blocks, bases, change)
            turns = [move - inside(basis, move) for basis, move in zip(bases, moves)]
            close = contest.is_tied(perturb, is_insignificant, columns=False)
            for view, move, turn in zip((i, j), moves, turns):
                found[view].append(MovedPair(move, turn, values[:, 0, 1], shifts[..., 0, 1], close))
            steps.append(np.hstack([as_rows(turn) for turn in turns]) / np.sqrt(2))
        return found, steps


def _own_block(perturb: Perturb, view: int, span: slice, vectors: Array) -> Array:
    return perturb(view, vectors)[span]
