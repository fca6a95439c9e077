"""``IntersectionFilter``: only what every view shares."""

import copy
from typing import Any

from subcca._estimators.linear import LinearEstimator
from subcca._estimators.transformer import fitted
from subcca._input.split import Split
from subcca._methods.intersection import FilterMethod
from subcca._methods.protocol import Method


class IntersectionFilter(LinearEstimator):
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
    shrinkage, significance, missing, dependence, robust, output, random_state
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

    ranks_ = fitted("_result.solution.ranks")
    pairwise_ranks_ = fitted("_result.solution.pairwise_ranks")
    eigenvalues_ = fitted("_result.solution.eigenvalues")
    eigengaps_ = fitted("_result.solution.eigengaps")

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
        dependence: str = "auto",
        robust: bool | str = "auto",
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
        self.dependence = dependence
        self.robust = robust
        self.output = output
        self.random_state = random_state

    def _method(self) -> Method:
        settings = copy.copy(self.pairwise_ranks), self.max_angle, self.weighting
        return FilterMethod(self.n_components, self.significance, *settings)
