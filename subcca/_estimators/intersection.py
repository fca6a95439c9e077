"""``IntersectionFilter``: only what every view shares."""

from itertools import combinations
from typing import Any

import numpy as np

from subcca._estimators import parameters
from subcca._estimators.base import Fit
from subcca._estimators.remarks import check_components
from subcca._estimators.streaming import Streaming
from subcca._inference.evidence import Evidence
from subcca._inference.joint import Intersection, intersections
from subcca._inference.ranks import pairwise_ranks
from subcca._inference.targets import FilterTarget
from subcca._moments.moments import Moments
from subcca._runtime import arguments
from subcca._runtime.kernels import Array
from subcca._spectral.projectors import order_within
from subcca._spectral.whitening import Whitening
from subcca._views.layout import Layout, by_label
from subcca._views.split import Split


class IntersectionFilter(Streaming):
    """Find the directions that each view shares with every other view.

    ``GCCA`` returns the strongest correlations, even those that only two views have. The filter
    finds each pair's correlated subspace and keeps, in each view, their intersection.

    Parameters
    ----------
    n_components : int or "auto", default "auto"
        "auto" estimates each view's joint rank, which may be 0. An integer below that rank
        gives the most correlated joint directions.
    views : int, tuple of widths, dict of name to columns, or "prefix", optional
        How to split X when it is one table.
    pairwise_ranks : "auto", int or symmetric matrix, default "auto"
        The dimensions that each pair shares. The diagonal is ignored.
    max_angle : float, default 15.0
        How far, in degrees and beyond sampling error, a joint direction may lie from the
        pairwise subspaces. 0 asks for an exact intersection.
    weighting : {"precision", "uniform"}, default "precision"
        "precision" trusts strongly correlated pairs more. Ranks are chosen with uniform weights.
    shrinkage, significance, missing, output, random_state
        As in ``GCCA``.

    Attributes
    ----------
    ranks_ : array of shape (n_views,)
        Each view's number of components. Views are compared on the first ``min(ranks_)``.
    pairwise_ranks_ : array of shape (n_views, n_views)
        Zero on the diagonal.
    eigenvalues_ : list of arrays
        The spectrum of each view's mean projector; 1 means a direction in every subspace.
    eigengaps_ : array of shape (n_views,)
        One minus the first eigenvalue that was left out.
    weights_, means_, loadings_, pair_correlations_, canonical_correlations_, shrinkage_
        As in ``GCCA``, like the counts of views and rows, and the names of views and features.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        views: Split = None,
        pairwise_ranks: Any = "auto",
        max_angle: float = 15.0,
        weighting: str = "precision",
        shrinkage: Any = "auto",
        significance: float = 0.01,
        missing: str = "error",
        output: str = "views",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.pairwise_ranks = pairwise_ranks
        self.max_angle = max_angle
        self.weighting = weighting
        self.shrinkage = shrinkage
        self.significance = significance
        self.missing = missing
        self.output = output
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        arguments.choice("weighting", self.weighting, ("precision", "uniform"))
        arguments.number("max_angle", self.max_angle, 0, 90)

    def _tests_ranks(self) -> bool:
        return parameters.is_auto(self.pairwise_ranks)

    def _solve(self, whitening: Whitening, evidence: Evidence) -> Fit:
        moments, m = whitening.moments, len(whitening.shrinkage)
        k = parameters.count_or_auto("n_components", self.n_components) or 0
        check_components(k, moments.layout, moments.ranks)
        if parameters.is_auto(self.pairwise_ranks):
            pair_ranks = pairwise_ranks(whitening, evidence, self.significance, at_least=k)
        else:
            pair_ranks = self._given_pairwise_ranks(moments, k)
        views = intersections(whitening, evidence, pair_ranks)
        # Eigenvalues near 1 are ties, so fewer components are chosen within the whole intersection.
        joint = [max(view.rank(self.max_angle, self.significance / m), k) for view in views]
        by_precision = self.weighting == "precision"
        subspaces = [view.subspace(rank, by_precision) for view, rank in zip(views, joint)]
        ranks = [k] * m if k else joint
        spectra = [view.eigenvalues for view in views]
        attributes = {
            "_target": FilterTarget(
                pair_ranks.copy(), joint, ranks, by_precision, float(self.max_angle)
            ),
            "ranks_": np.array(ranks),
            "pairwise_ranks_": pair_ranks,
            "eigenvalues_": spectra,
            "eigengaps_": np.array([1 - s[r:].max(initial=0) for s, r in zip(spectra, ranks)]),
        }
        directions = order_within(whitening.blocks, subspaces, ranks)
        return Fit(directions, attributes, _cautions(moments.layout, views, ranks, pair_ranks))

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
        if (
            given.dtype.kind not in "iu"
            or given.shape not in ((), (m, m))
            or (given != given.T).any()
        ):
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


def _cautions(
    layout: Layout, views: list[Intersection], ranks: list[int], pair_ranks: Array
) -> list[Warning]:
    nearest = [
        f"{layout.view(i)} (nearest direction: {view.nearest_angle():.0f} degrees)"
        for i, view in enumerate(views)
        if ranks[i] == 0
    ]
    if not nearest:
        return []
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
    return [UserWarning(f"No direction is shared with all other views in {where}. {remedy}")]
