"""The intersection filter (MV, section 5.3): the intersection of a view's pairwise subspaces."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._data.prepare import Data
from subcca._data.resampling import SumResampler
from subcca._inference.joint_rank import Intersection, intersections
from subcca._inference.linearization import Linearization
from subcca._inference.ranks import pairwise_ranks
from subcca._input.layout import Layout, by_label
from subcca._input.source import Needs
from subcca._methods.intersection_derivatives import FilterLinearization
from subcca._methods.protocol import TOO_FEW_DIMENSIONS, Method, Solution, check_components
from subcca._moments.moments import Moments
from subcca._spectral.components import Components
from subcca._spectral.criteria import order_within
from subcca._spectral.whitening import Whitening, whiten


@saved_as("filter_method", "n_components significance pairwise_ranks max_angle weighting")
@dataclass(frozen=True)
class FilterMethod(Method):
    pairwise_ranks: Any
    max_angle: float
    weighting: str

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("weighting", self.weighting, ("precision", "uniform"))
        checks.number("max_angle", self.max_angle, 0, 90)

    @property
    def needs(self) -> Needs:
        return "resampling" if checks.is_auto(self.pairwise_ranks) else "moments"

    def solve(self, whitening: Whitening, data: Data) -> Solution:
        moments, m = data.moments, len(whitening.shrinkage)
        k = checks.count_or_auto("n_components", self.n_components) or 0
        check_components(k, moments)
        if checks.is_auto(self.pairwise_ranks):
            pair_ranks = pairwise_ranks(whitening, data.resampler, self.significance, at_least=k)
        else:
            pair_ranks = self._given_pairwise_ranks(moments, k)
        views = intersections(whitening, data.resampler, pair_ranks)
        # Eigenvalues near 1 are ties, so fewer components are chosen within the whole intersection.
        joint = [max(view.rank(self.max_angle, self.significance / m), k) for view in views]
        ranks, by_precision = [k] * m if k else joint, self.weighting == "precision"
        subspaces = [view.subspace(rank, by_precision) for view, rank in zip(views, joint)]
        components = Components.from_directions(
            whitening, order_within(whitening.blocks, subspaces, ranks)
        )
        eigenvalues, angle = [view.eigenvalues for view in views], float(self.max_angle)
        warnings = _warnings(moments.layout, views, ranks, pair_ranks)
        return FilterSolution(
            components, None, pair_ranks, joint, eigenvalues, by_precision, angle, warnings=warnings
        )

    def _given_pairwise_ranks(self, moments: Moments, k: int) -> Array:
        m, layout = len(moments.ranks), moments.layout
        given = self.pairwise_ranks
        if hasattr(given, "items") and layout.named:  # a frame, labelled by view both ways
            given = by_label(given, layout.names, "pairwise_ranks", "view")
            given = [by_label(row, layout.names, "pairwise_ranks", "view") for row in given]
        try:
            given = np.asarray(given)
        except ValueError:  # its rows are of unequal length
            given = np.array(None)
        is_integer = given.dtype.kind in "iu"
        if not is_integer or given.shape not in ((), (m, m)) or (given != given.T).any():
            raise ValueError(
                f"pairwise_ranks must be 'auto', an integer, or a symmetric {m} by {m} matrix of "
                f"integers; got {self.pairwise_ranks!r}."
            )
        ranks = given.astype(int) * (1 - np.eye(m, dtype=int))
        for i, j in combinations(range(m), 2):
            most = min(moments.ranks[i], moments.ranks[j])
            if not k <= ranks[i, j] <= most:
                raise ValueError(
                    f"The pairwise rank of {layout.view(i)} and {layout.view(j)} cannot be "
                    f"{ranks[i, j]}. Give one from {k} (n_components) to {most} (their rank)."
                )
        return ranks


@saved_as(
    "filter_solution",
    "components rank pairwise_ranks joint_ranks eigenvalues by_precision max_angle",
)
@dataclass(frozen=True)
class FilterSolution(Solution):
    pair_ranks: Array
    joint_ranks: list[int]  # of each view's whole intersection, of which it may keep a part
    eigenvalues: list[Array]
    by_precision: bool
    max_angle: float

    @property
    def ranks(self) -> Array:
        return np.array(self.components.structure.counts)

    @property
    def eigengaps(self) -> Array:
        return np.array([1 - s[r:].max(initial=0) for s, r in zip(self.eigenvalues, self.ranks)])

    @property
    def is_significant(self) -> bool:
        return bool(self.ranks.any())

    @property
    def pairwise_ranks(self) -> Array:
        return self.pair_ranks.copy()

    def why_not_linearized(self, ranks: list[int]) -> str:
        enough = min(ranks) and (self.pair_ranks.max(axis=1) <= ranks).all()
        return "" if enough else TOO_FEW_DIMENSIONS

    def linearize(self, moments: Moments, k: int | None = None) -> Linearization:
        whitening = whiten(moments, [0.0] * len(moments.ranks))
        views = intersections(whitening, SumResampler(moments), self.pair_ranks)
        ranks = self.joint_ranks, [k] * len(views) if k else self.ranks.tolist()
        return FilterLinearization(
            whitening.blocks, views, *ranks, self.by_precision, self.max_angle
        )

    def notes(self, layout: Layout, ranks: list[int]) -> Iterator[str]:
        for i, rank in enumerate(ranks if len(ranks) > 2 else ()):
            if (forced := self.pair_ranks[i].sum() - (len(ranks) - 2) * rank) > 0:
                yield (
                    f"The pairwise subspaces nearly fill {layout.view(i)}, so {forced} of its "
                    "dimensions would look joint whatever the sources are."
                )


def _warnings(
    layout: Layout, views: list[Intersection], ranks: list[int], pair_ranks: Array
) -> tuple[Warning, ...]:
    nearest = [
        f"{layout.view(i)} (nearest direction: {view.nearest_angle():.0f} degrees)"
        for i, view in enumerate(views)
        if ranks[i] == 0
    ]
    if not nearest:
        return ()
    remedy = "A max_angle above that would accept the direction."
    apart = pair_ranks + np.eye(len(ranks)) == 0
    if apart.any():
        i = int(apart.sum(axis=1).argmax())
        remedy = (
            f"Nothing significant links {layout.view(i)} with {layout.view(int(apart[i].argmax()))}"
            " (see pairwise_ranks_). Leave a view out, or give pairwise_ranks."
        )
    more = f" and {len(nearest) - 3} more" if len(nearest) > 3 else ""
    where = ", ".join(nearest[:3]) + more
    return (UserWarning(f"No direction is shared with all other views in {where}. {remedy}"),)
