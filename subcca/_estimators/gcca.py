"""``GCCA``: generalized canonical correlation analysis."""

from typing import Any

from sklearn.exceptions import ConvergenceWarning

from subcca._estimators import parameters
from subcca._estimators.base import Fit
from subcca._estimators.remarks import check_components
from subcca._estimators.streaming import Streaming
from subcca._inference.evidence import Evidence
from subcca._inference.ranks import shared_rank
from subcca._inference.targets import GccaTarget
from subcca._moments.moments import Moments
from subcca._runtime import arguments
from subcca._spectral.criteria import CRITERIA, pair_weights, solve
from subcca._spectral.search import Stopping
from subcca._spectral.whitening import Whitening
from subcca._views.split import Split


class GCCA(Streaming):
    """Find the directions in each view that correlate most with the other views.

    With two views, every criterion is plain CCA.

    Parameters
    ----------
    n_components : int or "auto", default "auto"
        "auto" follows ``rank_``, but is at least 1 and at most the smallest view's rank.
    views : int, tuple of widths, dict of name to columns, or "prefix", optional
        How to split X when it is one table.
    criterion : {"nuclear", "sumcor", "ssqcor", "maxvar"}, default "nuclear"
        "nuclear" maximizes the sum of all pairs' canonical correlations within the chosen
        subspaces. The others are Kettenring's (1971).
    shrinkage : "auto", float, or one float for each view, default "auto"
        Whiten with ``(1 - c) S + c diag(S)``. "auto" is 0 when rows are ample.
    significance : float, default 0.01
        The chance that ``rank_`` counts a dimension of pure noise.
    missing : {"error", "drop", "em"}, default "error"
        What to do with missing cells: refuse them, use the complete rows, or use every row.
    view_weights : one number for each view, optional
        A pair of views counts in the criterion for the product of their weights.
    output : {"views", "consensus"}, default "views"
        Whether ``transform`` gives each view's scores, or one set for all.
    max_iter : int, default 2000
        The most sweeps of one ascent.
    tol : float, default 1e-9
        The ascent stops when a sweep moves the directions by less.
    random_state : int, Generator, RandomState or None, default 0
        Seeds the sign flips that decide close calls of ``rank_``.

    Attributes
    ----------
    weights_, means_ : list of arrays
        View i's scores are ``(X_i - means_[i]) @ weights_[i]``, and have unit variance.
    loadings_ : list of arrays
        The correlations of each view's columns with its scores.
    pair_correlations_ : array of shape (n_views, n_views, n_components)
        Pearson correlations of the scores on the fitted rows.
    canonical_correlations_ : array of shape (n_components,)
        Their mean over pairs.
    rank_ : int
        Only with "auto": the most dimensions that one view shares with the others. May be 0.
    shrinkage_ : array of shape (n_views,)
    n_components_, n_views_, n_iter_, n_samples_, n_features_in_ : int
    effective_n_ : float
        How many plain rows the fitted ones are worth, after weights, holes and confounds.
    converged_ : bool
    view_names_ : list
    feature_names_in_ : array
        Only where the columns have string names.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        views: Split = None,
        criterion: str = "nuclear",
        shrinkage: Any = "auto",
        significance: float = 0.01,
        missing: str = "error",
        view_weights: Any = None,
        output: str = "views",
        max_iter: int = Stopping.max_iter,
        tol: float = Stopping.tol,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.criterion = criterion
        self.shrinkage = shrinkage
        self.significance = significance
        self.missing = missing
        self.view_weights = view_weights
        self.output = output
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        arguments.choice("criterion", self.criterion, CRITERIA)
        parameters.count("max_iter", self.max_iter)
        arguments.number("tol", self.tol, 0, 1)

    def _solve(self, whitening: Whitening, evidence: Evidence) -> Fit:
        attributes: dict[str, Any] = {}
        cautions: list[Warning] = []
        weights = parameters.view_weights(self.view_weights, whitening.moments.layout.names)
        pairs = pair_weights(weights, self.criterion)
        if parameters.is_auto(self.n_components):
            attributes["rank_"] = rank = shared_rank(whitening, evidence, self.significance)
            k = min(max(rank, 1), *whitening.moments.ranks)
            if rank == 0:
                cautions.append(UserWarning(_NOTHING_SHARED))
        else:
            k = int(self.n_components)
            self._check_components(k, whitening.moments)
        stopping = Stopping(float(self.tol), int(self.max_iter))
        solution = solve(whitening.blocks.weighted(pairs), k, self.criterion, stopping)
        if not solution.converged:
            message = f"The ascent had not converged after {self.max_iter} sweeps. Raise max_iter."
            cautions.append(ConvergenceWarning(message))
        attributes.update(n_components_=k, n_iter_=solution.n_iter, converged_=solution.converged)
        attributes["_target"] = GccaTarget(self.criterion, k, attributes.get("rank_") != 0, pairs)
        return Fit(solution.directions, attributes, cautions)

    def _check_components(self, k: int, moments: Moments) -> None:
        if self.criterion != "maxvar":
            check_components(k, moments.layout, moments.ranks, ', or use criterion="maxvar"')
        elif k > (most := min(max(*moments.ranks, sum(moments.ranks) // 2), moments.n - 1)):
            raise ValueError(
                f"Views of ranks {moments.ranks} have room for {most} components, not {k}. "
                f"Ask for at most {most}."
            )


_NOTHING_SHARED = (
    "The views share nothing that can be told from noise (rank_ is 0). "
    "The one component that was fitted should not be interpreted."
)
