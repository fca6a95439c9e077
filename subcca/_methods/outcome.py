"""MAXVAR with an outcome as the last view, on all columns or on a number of them."""

from dataclasses import dataclass, replace

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.linalg import reciprocal
from subcca._data.prepare import Data
from subcca._input.connection import connected_pairs
from subcca._input.source import Needs
from subcca._methods.gcca import GCCAMethod
from subcca._methods.protocol import Method, Solution
from subcca._methods.sparse import SparseSolution
from subcca._sparse.elimination import halving
from subcca._sparse.selection import Selector
from subcca._spectral.components import Components
from subcca._spectral.whitening import Whitening


@saved_as("outcome_method", "n_components significance connection sizes")
@dataclass(frozen=True)
class OutcomeMethod(Method):
    """A view's weight is 1 with the outcome, and ``connection`` with each other view."""

    connection: float
    sizes: list[int] | None  # the columns that each view keeps

    @property
    def needs(self) -> Needs:
        return "rows" if self.sizes else "moments"

    def solve(self, whitening: Whitening, data: Data) -> Solution:
        moments, m = data.moments, len(data.moments.ranks)
        most = max(moments.ranks) if self.connection else moments.ranks[-1]
        k = min(self.n_components, most)  # a fold may lack a class
        design = np.full((m, m), self.connection)
        design[-1] = design[:, -1] = 1
        np.fill_diagonal(design, 0)
        if not self.sizes:
            return GCCAMethod(k, 0.01, "maxvar", None, 0.0, 1, design).solve(whitening, data)
        selector, sizes = Selector.of(data, design), [*self.sizes, moments.widths[-1]]
        varying = [np.flatnonzero(factor.scale) for factor in moments.factors]
        *_, (_, weights) = halving(selector.blocks, varying, selector.earlier, design, sizes, k)
        gains = (reciprocal(factor.scale)[:, None] for factor in moments.factors)
        components = Components.from_weights(moments, [*map(np.multiply, weights, gains)])
        return SparseSolution(
            replace(components, connected=connected_pairs(design)), None, np.ones(k)
        )
