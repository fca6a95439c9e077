"""Generalized CCA: choose the rank, maximize a criterion, and differentiate the solution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from subcca._base import checks
from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._data.prepare import Data
from subcca._inference.linearization import IsInsignificant, Linearization, Perturb, Perturbation
from subcca._inference.ranks import shared_rank
from subcca._input.connection import connected_pairs, read_connection
from subcca._input.layout import Layout, for_each_view
from subcca._methods.protocol import (
    NOTHING_SHARED,
    TOO_FEW_DIMENSIONS,
    Method,
    Solution,
    check_components,
)
from subcca._moments.moments import Moments
from subcca._spectral.components import Components, unit_columns
from subcca._spectral.criteria import (
    CRITERIA,
    LocalOptimum,
    is_eigenproblem,
    local_optima,
    pair_weights,
    solve,
)
from subcca._spectral.derivatives import (
    as_rows,
    correlation_derivatives,
    criterion_values,
    jvp,
    lmul,
    next_component,
    objective_derivatives,
)
from subcca._spectral.search import Stopping
from subcca._spectral.whitening import BlockMatrix, Whitening, unshrunk_blocks


@saved_as("gcca_method", "n_components significance criterion view_weights tol max_iter connection")
@dataclass(frozen=True)
class GCCAMethod(Method):
    criterion: str
    view_weights: Any
    tol: float
    max_iter: int
    connection: Any = None

    def __post_init__(self) -> None:
        is_all = isinstance(self.n_components, str) and self.n_components == "all"
        Method.__post_init__(replace(self, n_components=1) if is_all else self)
        checks.choice("criterion", self.criterion, CRITERIA)
        checks.count("max_iter", self.max_iter)
        checks.number("tol", self.tol, 0, 1)

    def solve(self, whitening: Whitening, data: Data) -> Solution:
        """Find orthonormal ``W_i`` that maximize the criterion of the ``W_i' R_ij W_j``."""
        design = read_connection(self.connection, data.moments.layout)
        pairs = pair_weights(self._view_weights(data.moments.layout), design, self.criterion)
        k, rank = self._select(whitening, data, connected := connected_pairs(design))
        stopping = Stopping(float(self.tol), int(self.max_iter))
        W, n_iter, converged = solve(whitening.blocks.weighted(pairs), k, self.criterion, stopping)
        messages: list[Warning] = [UserWarning(NOTHING_SHARED)] if rank == 0 else []
        if not converged:
            message = f"The ascent had not converged after {self.max_iter} sweeps. Raise max_iter."
            messages.append(ConvergenceWarning(message))
        components = replace(Components.from_directions(whitening, W), connected=connected)
        return GCCASolution(
            components, rank, self.criterion, pairs, n_iter, converged, warnings=tuple(messages)
        )

    def _select(
        self, whitening: Whitening, data: Data, connected: Array | None
    ) -> tuple[int, int | None]:
        """The number of components, and the rank if that decided it."""
        moments = data.moments
        if checks.is_auto(self.n_components):
            rank = shared_rank(whitening, data.resampler, self.significance, connected)
            return min(max(rank, 1), *moments.ranks), rank
        if isinstance(self.n_components, str):
            return min(*moments.ranks, moments.n - 1), None
        k = int(self.n_components)
        if self.criterion != "maxvar":
            check_components(k, moments, ', or use criterion="maxvar"')
        elif k > (most := min(max(*moments.ranks, sum(moments.ranks) // 2), moments.n - 1)):
            raise ValueError(
                f"Views of ranks {moments.ranks} have room for {most} components, not {k}. "
                f"Ask for at most {most}."
            )
        return k, None

    def _view_weights(self, layout: Layout) -> Array | None:
        if self.view_weights is None:
            return None
        values = for_each_view("view_weights", self.view_weights, layout.names)
        weights = np.array([checks.number("Each of view_weights", w, 0, 1e15) for w in values])
        if np.count_nonzero(weights) < 2:
            raise ValueError(
                f"view_weights must be positive for two views at least; got {self.view_weights!r}."
            )
        return weights


@saved_as("gcca_solution", "components rank criterion pair_weights n_iter converged")
@dataclass(frozen=True)
class GCCASolution(Solution):
    criterion: str
    pair_weights: Array | None
    n_iter: int
    converged: bool

    @property
    def label(self) -> str:
        return f" ({self.criterion})" if len(self.components.weights) > 2 else ""

    def why_not_linearized(self, ranks: list[int]) -> str:
        most = sum(ranks) - 1 if self.criterion == "maxvar" else min(ranks)
        return "" if min(ranks) and self.components.k <= most else TOO_FEW_DIMENSIONS

    def linearize(self, moments: Moments, k: int | None = None) -> Linearization:
        R, k = unshrunk_blocks(moments), k or self.components.k
        W = solve(R.weighted(self.pair_weights), k, self.criterion, Stopping()).directions
        return GCCALinearization(R, W, self.criterion, self.pair_weights)


class GapTest:
    """Tests the gaps in the criterion between some views' components and the next one.

    ``W`` has each view's unit directions, with the next component's as the last column.
    """

    def __init__(
        self, blocks: BlockMatrix, views: Sequence[int], directions: list[Array], criterion: str
    ) -> None:
        self.views, self.criterion = views, criterion
        self.blocks, self.rows = blocks.of(views), blocks.positions(views)
        next_directions = next_component(self.blocks, directions, criterion)
        self.W = [unit_columns(np.hstack(pair)) for pair in zip(directions, next_directions)]

    def is_tied(
        self, perturb: Perturb, is_insignificant: IsInsignificant, per_component: bool
    ) -> Array:
        """Return which components are tied with any other, or else just with the next component."""
        DW = [perturb(j, w)[self.rows] for j, w in zip(self.views, self.W)]
        correlations = correlation_derivatives(self.blocks, self.W, DW)
        values, d_values = criterion_values(*correlations, self.criterion)
        k = len(values) - 1
        tied = is_insignificant(np.abs(values[:k, None] - values), d_values[:k, None] - d_values)
        tied[range(k), range(k)] = False
        tied[:, k] &= sum(w[:, k].any() for w in self.W) > 1
        return np.asarray(tied.any(axis=1) if per_component else tied[:, k])


class GCCALinearization:
    """An unshrunk GCCA solution, with its next component and other local optima."""

    def __init__(
        self,
        blocks: BlockMatrix,
        directions: list[Array],
        criterion: str,
        pair_weights: Array | None = None,
    ) -> None:
        self.blocks, self.directions, self.criterion = blocks, directions, criterion
        self._pair_weights, self._weighted = pair_weights, blocks.weighted(pair_weights)
        self._optima = list(local_optima(self._weighted, directions, criterion))
        self._gap_test = GapTest(self._weighted, range(len(blocks.sizes)), directions, criterion)
        self.next_directions = [w[:, -1:] for w in self._gap_test.W]
        solutions = [self._gap_test.W, *(optimum.bases for optimum in self._optima)]
        self.probes = [np.hstack(parts) for parts in zip(*solutions)]

    def is_tied(self, perturb: Perturb, is_insignificant: IsInsignificant) -> bool:
        return bool(self._gap_test.is_tied(self._scaled(perturb), is_insignificant, False).any())

    def _scaled(self, perturb: Perturb) -> Perturb:
        if self._pair_weights is None:
            return perturb
        return partial(_weighted, perturb, self._pair_weights.repeat(self.blocks.sizes, axis=1))

    def jvp(
        self, perturb: Perturb, is_insignificant: IsInsignificant, per_component: bool
    ) -> Perturbation:
        blocks, criterion, perturb = self._weighted, self.criterion, self._scaled(perturb)

        def perturbed(vectors: list[Array]) -> list[Array]:
            return list(starmap(perturb, enumerate(vectors)))

        def is_competitive(optimum: LocalOptimum) -> bool:
            W, V = [w[:, optimum.columns] for w in self.directions], optimum.bases
            best, d_best = objective_derivatives(blocks, W, criterion, perturbed(W))
            other, d_other = objective_derivatives(blocks, V, criterion, perturbed(V))
            return bool(is_insignificant(np.array(best - other), d_best - d_other))

        dW = jvp(blocks, self.directions, criterion, perturbed(self.directions), per_component)
        steps = []
        if criterion != "nuclear" and not is_eigenproblem(blocks, 1, criterion):
            # Each deflation step builds on the one before, so their order affects the span.
            rotations = [as_rows(lmul(w.T, d)) for w, d in zip(self.directions, dW)]
            steps.append(np.hstack(rotations) / np.sqrt(2 * len(rotations)))
        is_tied = [self._gap_test.is_tied(perturb, is_insignificant, per_component)] * len(dW)
        alternatives = [optimum.complete() for optimum in self._optima if is_competitive(optimum)]
        return Perturbation(dW, steps, is_tied, alternatives)


def _weighted(perturb: Perturb, scales: Array, view: int, vectors: Array) -> Array:
    return perturb(view, vectors) * scales[view][:, None, None]
