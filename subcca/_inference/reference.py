"""A solution without shrinkage: how it moves, and what else it could have been."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple, Protocol

import numpy as np

from subcca._runtime.kernels import Array
from subcca._spectral import criteria
from subcca._spectral.components import unit_columns
from subcca._spectral.contests import correlation_moves, runner_up, strengths
from subcca._spectral.response import as_rows, objective_response, respond, times
from subcca._spectral.whitening import Blocks

# ``D[:, view] @ vectors``, for perturbations ``D`` of the whitened covariance.
Perturb = Callable[[int, Array], Array]
# Whether each lead could be due to chance, given the units' pulls on it.
Doubtful = Callable[[Array, Array], Array]


class Response(NamedTuple):
    """What sampling error can do to a solution."""

    moves: list[Array]  # of each view's directions
    steps: list[Array]  # turns at earlier steps, a row for each unit: a tie can hide among them
    swappable: list[Array]  # the columns that may belong outside the span, or elsewhere within it
    alternatives: list[list[Array]]  # other optima that could be the population's highest
    smaller: list[int] | None = None  # the filter's intersections, if they could be smaller


class Reference(Protocol):
    """``probes[j]`` span every vector of view j that ``respond`` perturbs."""

    blocks: Blocks
    directions: list[Array]
    following: list[Array]  # the best component that was left out; 0 where there is none
    probes: list[Array]

    def respond(self, perturb: Perturb, doubtful: Doubtful, columns: bool) -> Response:
        """For each column if ``columns``, or else for their span alone."""


class Contest:
    """Some views' components in their order, followed by the runner-up."""

    def __init__(
        self, blocks: Blocks, views: Sequence[int], directions: list[Array], criterion: str
    ) -> None:
        self.views, self.criterion = views, criterion
        self.blocks, self.rows = blocks.of(views), blocks.positions(views)
        following = runner_up(self.blocks, directions, criterion)
        self.units = [unit_columns(np.hstack(pair)) for pair in zip(directions, following)]

    def swappable(self, perturb: Perturb, doubtful: Doubtful, columns: bool) -> Array:
        change = [perturb(j, unit)[self.rows] for j, unit in zip(self.views, self.units)]
        found = correlation_moves(self.blocks, self.units, change)
        values, moves = strengths(*found, self.criterion)
        k = len(values) - 1
        close = doubtful(np.abs(values[:k, None] - values), moves[:k, None] - moves)
        close[range(k), range(k)] = False
        close[:, k] &= sum(unit[:, k].any() for unit in self.units) > 1
        return np.asarray(close.any(axis=1) if columns else close[:, k])


class GccaReference:
    def __init__(
        self,
        blocks: Blocks,
        directions: list[Array],
        criterion: str,
        pair_weights: Array | None = None,
    ) -> None:
        self.blocks, self.directions, self.criterion = blocks, directions, criterion
        self._pair_weights, self._weighted = pair_weights, blocks.weighted(pair_weights)
        self._rivals = list(criteria.rivals(self._weighted, directions, criterion))
        self._contest = Contest(self._weighted, range(len(blocks.sizes)), directions, criterion)
        self.following = [unit[:, -1:] for unit in self._contest.units]
        solutions = [self._contest.units, *(rival.bases for rival in self._rivals)]
        self.probes = [np.hstack(parts) for parts in zip(*solutions)]

    def respond(self, perturb: Perturb, doubtful: Doubtful, columns: bool) -> Response:
        blocks, criterion = self._weighted, self.criterion
        if self._pair_weights is not None:
            perturb = partial(_weighted, perturb, self._pair_weights.repeat(blocks.sizes, axis=1))

        def change(vectors: list[Array]) -> list[Array]:
            return list(starmap(perturb, enumerate(vectors)))

        def is_close(rival: criteria.Rival) -> bool:
            holder = [w[:, rival.columns] for w in self.directions]
            ours, our_moves = objective_response(blocks, holder, criterion, change(holder))
            theirs, moves = objective_response(blocks, rival.bases, criterion, change(rival.bases))
            return bool(doubtful(np.array(ours - theirs), our_moves - moves))

        moves = respond(blocks, self.directions, criterion, change(self.directions), columns)
        steps = []
        if criterion != "nuclear" and not criteria.is_eigenproblem(blocks, 1, criterion):
            # Each stage builds on the one before, so their order shapes the span.
            turns = [as_rows(times(w.T, move)) for w, move in zip(self.directions, moves)]
            steps.append(np.hstack(turns) / np.sqrt(2 * len(turns)))
        swappable = [self._contest.swappable(perturb, doubtful, columns)] * len(moves)
        alternatives = [rival.complete() for rival in self._rivals if is_close(rival)]
        return Response(moves, steps, swappable, alternatives)


def _weighted(perturb: Perturb, scales: Array, view: int, vectors: Array) -> Array:
    return perturb(view, vectors) * scales[view][:, None, None]
