"""Sparse GCCA: one component after another, each on a few columns of every view."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._base.progress import reported
from subcca._data.prepare import Data
from subcca._inference.ranks import shared_rank
from subcca._input.connection import connected_pairs, read_connection
from subcca._input.layout import Layout, for_each_view
from subcca._input.source import Needs
from subcca._methods.protocol import NOTHING_SHARED, Method, Solution, check_components
from subcca._moments.moments import Moments
from subcca._sparse.selection import Selector
from subcca._spectral.components import Components
from subcca._spectral.criteria import solve
from subcca._spectral.search import Stopping
from subcca._spectral.whitening import Whitening

_MOST_REPEATED = 0.25  # of a score's variance, by the same view's earlier scores


@saved_as("sparse_method", "n_components significance n_features connection")
@dataclass(frozen=True)
class SparseMethod(Method):
    n_features: Any
    connection: Any

    @property
    def needs(self) -> Needs:
        return "rows"

    def solve(self, whitening: Whitening, data: Data) -> Solution:
        """A component counts if the dense test or the sparse one passes it, at half the level."""
        moments, level = data.moments, self.significance / 2
        sizes, k = (
            column_counts(self.n_features, moments),
            checks.count_or_auto("n_components", self.n_components),
        )
        check_components(k or 1, moments)
        design = read_connection(self.connection, moments.layout)
        selector, connected = Selector.of(data, design), connected_pairs(design)
        dense_rank = shared_rank(whitening, data.resampler, level, connected)
        is_dense = sizes == [np.count_nonzero(factor.scale) for factor in moments.factors]
        dense = _dense_weights(whitening, dense_rank) if dense_rank else []
        weights, pvalues, rank, dense_left = list[list[Array]](), list[float](), 0, dense_rank
        warnings: list[Warning] = []
        for a in reported("components", range(k or min(moments.ranks))):
            pvalues.append(1.0 if is_dense else selector.pvalue())
            rank += a == rank and (dense_left > 0 or pvalues[-1] <= level)
            if not k and a >= max(rank, 1):
                break
            new = selector.weights(sizes, has_dense_signal=dense_left > 0)
            if weights:
                new = _clear_of(selector, new, weights, sizes, warnings)
            weights.append(new)
            if not (k or rank):
                break
            is_found = pvalues[-1] <= level
            if not dense_left and is_found:  # other columns than the search's may not use it up
                selector = selector.after(new, selector.searched)
            elif dense_left and not (
                is_found and selector.shared_variance(new, dense).max() < 0.25
            ):
                dense_left -= 1  # what the sparse scores leave of the dense ones is no component
                selector = selector.after(new, *[dense] * (not dense_left))
            else:
                selector = selector.after(new)
        gains = (reciprocal(factor.scale)[:, None] for factor in moments.factors)
        components = Components.from_weights(
            moments, [np.column_stack(own) * gain for own, gain in zip(zip(*weights), gains)]
        )
        warnings += [UserWarning(NOTHING_SHARED)] * (not (k or rank))
        found = None if k else rank, np.array(pvalues[: components.k])
        return SparseSolution(
            replace(components, connected=connected), *found, warnings=tuple(warnings)
        )


def column_counts(n_features: Any, moments: Moments) -> list[int]:
    """How many columns each view keeps, or 0 if that is to be chosen."""
    layout, sizes = moments.layout, []
    for i, value in enumerate(for_each_view("n_features", n_features, layout.names)):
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


def _clear_of(
    selector: Selector,
    new: list[Array],
    earlier: list[list[Array]],
    sizes: list[int],
    warnings: list[Warning],
) -> list[Array]:
    """Take the earlier components out of a score that repeats them, if it may use their columns."""
    others, new = [np.column_stack(own) for own in zip(*earlier)], list(new)
    for i in np.flatnonzero(selector.shared_variance(new, others) > _MOST_REPEATED).tolist():
        x, kept = selector.blocks[i], np.count_nonzero(new[i])
        rest = new[i] - others[i] @ np.linalg.lstsq(x @ others[i], x @ new[i])[0]
        if not sizes[i] or np.count_nonzero(rest) == kept:
            new[i] = rest
        else:
            view = selector.data.moments.layout.view(i)
            warnings.append(
                UserWarning(
                    f"In {view}, component {len(earlier) + 1} partly repeats the earlier ones, and "
                    "so does its correlation. Ask for fewer components, or for n_features='auto'."
                )
            )
    scores = np.array([*map(np.matmul, selector.blocks, new)])
    signs = np.linalg.eigh(selector.design * (scores @ scores.T))[1][:, -1]
    return [-w if sign * signs[0] < 0 else w for w, sign in zip(new, signs)]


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
        return (
            "a choice of columns has no derivative to resample"
            if self.is_significant
            else "it cannot be told from noise"
        )

    def notes(self, layout: Layout, ranks: list[int]) -> Iterator[str]:
        kept = (
            f"{used.any(axis=1).sum()} of {layout.view(i)}" for i, used in enumerate(self.support)
        )
        yield (
            f"The columns that are kept: {', '.join(kept)}. The shrinkage and the noise level are "
            "those of a dense fit, with which a sparse one need not compete."
        )
        yield from super().notes(layout, ranks)
