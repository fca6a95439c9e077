"""Sparse GCCA: one component after another, each on a few columns of every view."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._data.prepare import Data
from subcca._inference.ranks import shared_rank
from subcca._input.layout import Layout, for_each_view
from subcca._input.source import Needs
from subcca._methods.protocol import NOTHING_SHARED, Method, Solution, check_components
from subcca._moments.moments import Moments
from subcca._sparse.selection import Selector
from subcca._spectral.components import Components
from subcca._spectral.criteria import solve
from subcca._spectral.search import Stopping
from subcca._spectral.whitening import Whitening


@saved_as("sparse_method", "n_components significance n_features")
@dataclass(frozen=True)
class SparseMethod(Method):
    n_features: Any

    @property
    def needs(self) -> Needs:
        return "rows"

    def solve(self, whitening: Whitening, data: Data) -> Solution:
        """A component counts if the dense test or the sparse one passes it, at half the level."""
        moments, level = data.moments, self.significance / 2
        sizes, k = self._sizes(moments), checks.count_or_auto("n_components", self.n_components)
        check_components(k or 1, moments)
        selector, dense_rank = Selector.of(data), shared_rank(whitening, data.resampler, level)
        weights, pvalues, rank = list[list[Array]](), list[float](), dense_rank
        for a in range(k or min(moments.ranks)):
            if a == dense_rank > 0:  # what the sparse scores left of those is no further component
                selector = selector.after(_dense_weights(whitening, a))
            pvalues.append(selector.pvalue())
            rank += a == rank and pvalues[-1] <= level
            if not k and a >= max(rank, 1):
                break
            weights.append(selector.weights(sizes, has_dense_signal=a < dense_rank))
            if not (k or rank):
                break
            selector = selector.after(weights[-1])
        gains = (reciprocal(factor.scale)[:, None] for factor in moments.factors)
        components = Components.from_weights(
            moments, [np.column_stack(own) * gain for own, gain in zip(zip(*weights), gains)]
        )
        warnings = (UserWarning(NOTHING_SHARED),) * (not (k or rank))
        found = None if k else rank, np.array(pvalues[: components.k])
        return SparseSolution(components, *found, warnings=warnings)

    def _sizes(self, moments: Moments) -> list[int]:
        """How many columns each view keeps, or 0 if that is to be chosen."""
        layout, sizes = moments.layout, []
        for i, value in enumerate(for_each_view("n_features", self.n_features, layout.names)):
            most = int(np.count_nonzero(moments.factors[i].scale))
            if value is None or checks.is_auto(value):
                sizes.append(most if value is None else 0)
            elif checks.count("n_features", value, also="'auto', None or ") > most:
                raise ValueError(
                    f"{layout.view(i)} has {most} columns that vary, so it cannot keep {value}. "
                    "Give n_features for each view, with None for one that keeps all."
                )
            else:
                sizes.append(int(value))
        return sizes


def _dense_weights(whitening: Whitening, k: int) -> list[Array]:
    """On the standardized columns."""
    moments = whitening.moments
    directions = solve(whitening.blocks, k, "maxvar", Stopping()).directions
    weights = Components.from_directions(whitening, directions).weights
    return [W * factor.scale[:, None] for W, factor in zip(weights, moments.factors)]


@saved_as("sparse_solution", "components rank selection_pvalues")
@dataclass(frozen=True)
class SparseSolution(Solution):
    selection_pvalues: Array  # of the search for each component

    @property
    def support(self) -> list[Array]:
        return [weights != 0 for weights in self.components.weights]

    def pvalues(self, dense: Array) -> Array:
        return np.maximum.accumulate(np.minimum(2 * np.minimum(dense, self.selection_pvalues), 1))

    def why_not_linearized(self, ranks: list[int]) -> str:
        return "a choice of columns has no derivative to resample"

    def notes(self, layout: Layout, ranks: list[int]) -> Iterator[str]:
        kept = (
            f"{used.any(axis=1).sum()} of {layout.view(i)}" for i, used in enumerate(self.support)
        )
        yield (
            f"The columns that are kept: {', '.join(kept)}. The shrinkage and the noise level are "
            "those of a dense fit, with which a sparse one need not compete."
        )
        yield from super().notes(layout, ranks)
