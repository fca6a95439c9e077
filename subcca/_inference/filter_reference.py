"""How the filter moves: pairwise subspaces, their intersections, then the columns within those."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from subcca._inference.joint import Intersection
from subcca._inference.moved_intersection import MovedIntersection, MovedPair
from subcca._inference.reference import Contest, Doubtful, GccaReference, Perturb, Response
from subcca._runtime.kernels import Array
from subcca._spectral.contests import correlation_moves
from subcca._spectral.response import as_rows, by, inside, respond, times
from subcca._spectral.whitening import Blocks


class FilterReference:
    def __init__(
        self,
        blocks: Blocks,
        views: list[Intersection],
        subspaces: list[Array],
        directions: list[Array],
        by_precision: bool,
        max_angle: float,
    ) -> None:
        self.blocks, self.directions = blocks, directions
        self._views, self._subspaces = views, subspaces
        self._by_precision, self._max_angle = by_precision, max_angle
        self._joint, self._ranks = ([x.shape[1] for x in each] for each in (subspaces, directions))
        self._k = min(self._ranks)
        self._contests = {
            (i, j): Contest(self.blocks, (i, j), [self._basis(i, j), self._basis(j, i)], "sumcor")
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
            self._inner = GccaReference(self.blocks.within(self._subspaces), turns, "nuclear")
            self.following = [*map(np.matmul, subspaces, self._inner.following)]
            if len(views) == 2:  # nothing is filtered out, so it may lie past the pair's cut
                self.following = GccaReference(blocks, directions, "nuclear").following

    def respond(self, perturb: Perturb, doubtful: Doubtful, columns: bool) -> Response:
        pairs, steps = self._pairwise_moves(perturb, doubtful)
        drifts, swappable, sure = [], [], []
        for i, (view, rank, w) in enumerate(zip(self._views, self._joint, self.directions)):
            metric = partial(_own_block, perturb, i, self.blocks.spans[i])
            moved = MovedIntersection(view, pairs[i], rank, self._by_precision, metric)
            drifts.append(moved.drift)
            swappable.append(moved.swappable(w, doubtful))
            sure.append(max(moved.surely_within(self._max_angle, doubtful), w.shape[1]))
        moves = [by(d, v.T @ w) for d, v, w in zip(drifts, self._subspaces, self.directions)]
        alternatives, k = [], self._k
        if k and (columns or self._joint != self._ranks):
            inner = self._inner.respond(self._within(perturb, drifts), doubtful, columns)
            for i, subspace in enumerate(self._subspaces):
                moves[i][..., :k] += times(subspace, inner.moves[i])
                swappable[i][:k] |= inner.swappable[i]
            alternatives = [[*map(np.matmul, self._subspaces, x)] for x in inner.alternatives]
        return Response(
            moves, steps, swappable, alternatives, sure if sure != self._joint else None
        )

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
        self, perturb: Perturb, doubtful: Doubtful
    ) -> tuple[list[list[MovedPair]], list[Array]]:
        found: list[list[MovedPair]] = [[] for _ in self._views]
        steps = []
        for (i, j), contest in self._contests.items():
            bases = [self._basis(i, j), self._basis(j, i)]
            change = [perturb(i, bases[0])[contest.rows], perturb(j, bases[1])[contest.rows]]
            moves = respond(contest.blocks, bases, "maxvar", change, columns=True)
            values, shifts = correlation_moves(contest.blocks, bases, change)
            turns = [move - inside(basis, move) for basis, move in zip(bases, moves)]
            close = contest.swappable(perturb, doubtful, columns=False)
            for view, move, turn in zip((i, j), moves, turns):
                found[view].append(MovedPair(move, turn, values[:, 0, 1], shifts[..., 0, 1], close))
            steps.append(np.hstack([as_rows(turn) for turn in turns]) / np.sqrt(2))
        return found, steps


def _own_block(perturb: Perturb, view: int, span: slice, vectors: Array) -> Array:
    return perturb(view, vectors)[span]
