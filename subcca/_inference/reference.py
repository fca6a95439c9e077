"""What a model estimates, solved without shrinkage, and how that solution moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, starmap
from typing import Protocol

import numpy as np

from subcca._inference.evidence import Evidence
from subcca._inference.joint import intersections
from subcca._runtime.kernels import Array
from subcca._spectral import criteria
from subcca._spectral.components import unit_columns
from subcca._spectral.contests import correlation_moves, runner_up, strengths
from subcca._spectral.projectors import Pairwise, order_within
from subcca._spectral.response import by, inside, per_gap, respond, times
from subcca._spectral.search import Stopping
from subcca._spectral.whitening import Blocks, whiten


@dataclass(frozen=True)
class GccaTarget:
    criterion: str
    k: int
    found: bool  # False where the fit found rank 0, and its one component is a placeholder


@dataclass(frozen=True)
class FilterTarget:
    pair_ranks: Array
    joint: list[int]  # each view's whole intersection,
    ranks: list[int]  # and how much of it the model keeps
    by_precision: bool


Target = GccaTarget | FilterTarget


# ``D[:, view] @ vectors``, for perturbations ``D`` of the whitened covariance.
Perturb = Callable[[int, Array], Array]
# Whether each lead could be due to chance, given the units' pulls on it.
Doubtful = Callable[[Array, Array], Array]


class Reference(Protocol):
    """``probes[j]`` span every vector of view j that the methods perturb."""

    blocks: Blocks
    criterion: str
    directions: list[Array]
    probes: list[Array]
    rivals: list[criteria.Rival]

    def moves(self, perturb: Perturb, columns: bool) -> list[Array]:
        """The moves of the directions: of each column if ``columns``, or else of their span."""

    def swappable(self, perturb: Perturb, doubtful: Doubtful, columns: bool) -> list[Array]:
        """For each view, the columns that may belong outside the span, or elsewhere within it."""


class _Contest:
    """Some views' components in their order, followed by the runner-up."""

    def __init__(
        self, blocks: Blocks, views: Sequence[int], directions: list[Array], criterion: str
    ) -> None:
        self.views, self.criterion = views, criterion
        self.blocks, self.rows = blocks.of(views), blocks.positions(views)
        self.next = runner_up(self.blocks, directions, criterion)
        self.units = [unit_columns(np.hstack(pair)) for pair in zip(directions, self.next)]

    def swappable(self, perturb: Perturb, doubtful: Doubtful, columns: bool) -> Array:
        change = [perturb(j, unit)[self.rows] for j, unit in zip(self.views, self.units)]
        found = correlation_moves(self.blocks, self.units, change)
        values, moves = strengths(*found, self.criterion)
        k = len(values) - 1
        close = doubtful(np.abs(values[:k, None] - values), moves[:k, None] - moves)
        close[range(k), range(k)] = False
        close[:, k] &= sum(unit[:, k].any() for unit in self.units) > 1
        return np.asarray(close.any(axis=1) if columns else close[:, k])


def obstacle(target: Target, evidence: Evidence) -> str:
    """Why these rows can give no unshrunk reference, if they cannot."""
    n, ranks = evidence.moments.n, evidence.moments.ranks
    if (largest := sum(sorted(ranks)[-2:])) >= n - 1:
        return f"{n} rows are too few for two views of {largest} dimensions in all"
    if isinstance(target, FilterTarget):
        enough = (target.pair_ranks.max(axis=1) <= ranks).all()
    else:
        enough = target.k <= (sum(ranks) if target.criterion == "maxvar" else min(ranks))
    return "" if enough and min(ranks) else "these rows vary in too few dimensions"


def solve_reference(target: Target, evidence: Evidence) -> Reference:
    if isinstance(target, FilterTarget):
        return FilterReference(target, evidence)
    return GccaReference(target, Blocks(evidence.moments.whitened, evidence.moments.ranks))


class GccaReference:
    def __init__(self, target: GccaTarget, blocks: Blocks) -> None:
        self.blocks, self.criterion = blocks, target.criterion
        solution = criteria.solve(blocks, target.k, target.criterion, Stopping())
        self.directions = solution.directions
        self.rivals = list(criteria.rivals(blocks, self.directions, self.criterion))
        self._contest = _Contest(blocks, range(len(blocks.sizes)), self.directions, self.criterion)
        self.probes = _side_by_side(self._contest.units, *(rival.bases for rival in self.rivals))

    def moves(self, perturb: Perturb, columns: bool) -> list[Array]:
        change = list(starmap(perturb, enumerate(self.directions)))
        return respond(self.blocks, self.directions, self.criterion, change, columns)

    def swappable(self, perturb: Perturb, doubtful: Doubtful, columns: bool) -> list[Array]:
        return [self._contest.swappable(perturb, doubtful, columns)] * len(self.directions)


class FilterReference:
    """Pairwise subspaces move, then their intersection, then the columns within it."""

    criterion = "nuclear"

    def __init__(self, target: FilterTarget, evidence: Evidence) -> None:
        whitening = whiten(evidence.moments, [0.0] * len(target.ranks))
        self.target, self.blocks, m = target, whitening.blocks, len(target.ranks)
        views = intersections(whitening, evidence, target.pair_ranks)
        self._bases: Pairwise = {}
        self._shares: dict[tuple[int, int], float] = {}
        self._subspaces, self._spectra = [], []
        for i, (view, rank) in enumerate(zip(views, target.joint)):
            pairs = [(i, j) for j in range(m) if j != i]
            shares = view.weights(rank, target.by_precision)
            self._bases.update(zip(pairs, view.bases))
            self._shares.update(zip(pairs, shares))
            values, vectors = np.linalg.eigh(sum(s * u @ u.T for s, u in zip(shares, view.bases)))
            self._spectra.append((values[::-1], vectors[:, ::-1]))
            self._subspaces.append(view.subspace(rank, target.by_precision))
        self.directions = order_within(self.blocks, self._subspaces, target.ranks)
        self._contests = {
            (i, j): _Contest(self.blocks, (i, j), [self._bases[i, j], self._bases[j, i]], "sumcor")
            for i, j in combinations(range(m), 2)
            if target.pair_ranks[i, j]
        }
        parts = [[subspace] for subspace in self._subspaces]
        for pair, contest in self._contests.items():
            for i, unit in zip(pair, contest.units):
                parts[i].append(unit)
        self.probes = [np.hstack(part) for part in parts]
        self._inner, self._k = self.blocks.within(self._subspaces), min(target.ranks)
        self._turns = [v.T @ w[:, : self._k] for v, w in zip(self._subspaces, self.directions)]
        self.rivals = []
        if target.joint != target.ranks:
            found = criteria.rivals(self._inner, self._turns, self.criterion)
            self.rivals = [self._lifted_rival(rival) for rival in found]

    def moves(self, perturb: Perturb, columns: bool) -> list[Array]:
        drifts, k = self._subspace_moves(perturb), self._k
        moves = [by(d, v.T @ w) for d, v, w in zip(drifts, self._subspaces, self.directions)]
        if not k or (not columns and self.target.joint == self.target.ranks):
            return moves
        change = []
        for j, span in enumerate(self.blocks.spans):
            cross, own = self.blocks.matrix[:, span], self.directions[j][:, :k]
            images = self.blocks.split(perturb(j, own) + times(cross, moves[j][..., :k]))
            parts = zip(self._subspaces, images, drifts, self.blocks.split(cross @ own))
            change.append(np.concatenate([times(v.T, a) + times(b.T, d).T for v, a, d, b in parts]))
        within = respond(self._inner, self._turns, self.criterion, change, columns)
        for move, subspace, turn in zip(moves, self._subspaces, within):
            move[..., :k] += times(subspace, turn)
        return moves

    def swappable(self, perturb: Perturb, doubtful: Doubtful, columns: bool) -> list[Array]:
        """A swap at a pair's cut takes that pair's share from a direction, and gives it away."""
        at_risk = [np.zeros(w.shape[1]) for w in self.directions]
        for pair, contest in self._contests.items():
            close = contest.swappable(perturb, doubtful, columns=False)
            for end in (pair, pair[::-1]):
                overlaps = self._bases[end][:, close].T @ self.directions[end[0]]
                at_risk[end[0]] += self._shares[end] * np.sum(overlaps**2, axis=0)
        found = []
        for risk, w, rank, (values, vectors) in zip(
            at_risk, self.directions, self.target.joint, self._spectra
        ):
            lead = values @ (vectors.T @ w) ** 2 - values[rank:].max(initial=0)
            found.append(2 * risk > 0.9 * lead)
        if self._k and (columns or self.target.joint != self.target.ranks):

            def within(j: int, turns: Array) -> Array:
                parts = self.blocks.split(perturb(j, self._subspaces[j] @ turns))
                return np.concatenate([times(v.T, part) for v, part in zip(self._subspaces, parts)])

            contest = _Contest(self._inner, range(len(found)), self._turns, self.criterion)
            close = contest.swappable(within, doubtful, columns)
            for flags in found:
                flags[: self._k] |= close
        return found

    def _lifted_rival(self, rival: criteria.Rival) -> criteria.Rival:
        def lifted(turns: list[Array]) -> list[Array]:
            return [subspace @ turn for subspace, turn in zip(self._subspaces, turns)]

        return criteria.Rival(rival.columns, lifted(rival.bases), lambda: lifted(rival.complete()))

    def _subspace_moves(self, perturb: Perturb) -> list[Array]:
        """How the top eigenspace of ``sum_j share_j U_j U_j' C_ii`` leaves itself, shares held."""
        spans = self.blocks.spans
        metrics = [perturb(i, v)[spans[i]] for i, v in enumerate(self._subspaces)]
        pulls = [np.zeros(metric.shape) for metric in metrics]
        for pair, contest in self._contests.items():
            ends = (pair, pair[::-1])
            bases = [self._bases[end] for end in ends]
            change = [perturb(i, basis) for i, basis in zip(pair, bases)]
            given = [c[contest.rows] for c in change]
            moves = respond(contest.blocks, bases, "maxvar", given, columns=False)
            for i, end, basis, own, move in zip(pair, ends, bases, change, moves):
                move, inner = move - inside(basis, move), basis.T @ self._subspaces[i]
                along = times(basis.T, metrics[i] - by(own[spans[i]], inner))
                along += times(self._subspaces[i].T, move).T
                pulls[i] += self._shares[end] * (by(move, inner) + times(basis, along))
        drifts = []
        for pull, rank, (values, vectors) in zip(pulls, self.target.joint, self._spectra):
            rest = vectors[:, rank:]
            drifts.append(times(rest, per_gap(times(rest.T, pull), values[:rank], values[rank:])))
        return drifts


def _side_by_side(*solutions: list[Array]) -> list[Array]:
    return [np.hstack(parts) for parts in zip(*solutions)]
