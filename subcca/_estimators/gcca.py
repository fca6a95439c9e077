"""``GCCA``: generalized canonical correlation analysis."""

import copy
from typing import Any

from subcca._estimators.linear import LinearEstimator
from subcca._estimators.transformer import fitted
from subcca._input.split import Split
from subcca._methods.gcca import GCCAMethod
from subcca._methods.protocol import Method
from subcca._spectral.search import Stopping


class GCCA(LinearEstimator):
    """Find the directions in each view that correlate most with the other views.

    With two views, every criterion is plain CCA.

    Parameters
    ----------
    n_components : int, "auto" or "all", default "auto"
        "all" is the smallest view's rank. "auto" follows ``rank_``, from 1 up to that.
    views : int, tuple of widths, dict of name to columns, or "prefix", optional
        How to split X when it is one table.
    criterion : {"nuclear", "sumcor", "ssqcor", "sabscor", "maxvar"}, default "nuclear"
        "nuclear" maximizes the sum of all pairs' canonical correlations within the chosen
        subspaces. The others are Kettenring's (1971).
    shrinkage : "auto", float, or one float for each view, default "auto"
        Whiten with ``(1 - c) S + c diag(S)``. "auto" is 0 when rows are ample.
    significance : float, default 0.01
        The chance that ``rank_`` counts a dimension of pure noise.
    missing : {"error", "drop", "em"}, default "error"
        What to do with missing cells: refuse them, use the complete rows, or use every row.
    dependence : {"auto", "serial", "none"}, default "auto"
        Whether tests and error bars allow for time order, adjacent repeats and copies of rows.
        "auto" looks for them, and "serial" declares an order. The weights do not depend on it.
    robust : "auto" or bool, default "auto"
        "auto" sets aside the few rows that alone would make a component, and warns. True
        withstands a fifth of bad rows. False keeps every row.
    view_weights : one number for each view, optional
        A pair of views counts in the criterion for the product of their weights.
    connection : matrix, list of pairs of views, or dict from pairs to weights, optional
        Which pairs count, and how much. By default all count alike.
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
        Their mean over the connected pairs.
    rank_ : int
        Only with "auto": the most dimensions that one view shares with the others. May be 0.
    shrinkage_ : array of shape (n_views,)
    n_components_, n_views_, n_iter_, n_samples_, n_features_in_ : int
    effective_n_ : float
        The effective sample size, after weights, missing values and confounds.
    dependence_ : {"none", "serial", "copies"}
        What was seen of the rows.
    n_outliers_ : int
        The rows that were set aside, which ``n_samples_`` does not count.
    converged_ : bool
    view_names_ : list
    feature_names_in_ : array
        Only where the columns have string names.
    """

    rank_ = fitted("_result.solution.rank")
    n_components_ = fitted("_result.components.k")
    n_iter_ = fitted("_result.solution.n_iter")
    converged_ = fitted("_result.solution.converged")

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        views: Split = None,
        criterion: str = "nuclear",
        shrinkage: Any = "auto",
        significance: float = 0.01,
        missing: str = "error",
        dependence: str = "auto",
        robust: bool | str = "auto",
        view_weights: Any = None,
        connection: Any = None,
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
        self.dependence = dependence
        self.robust = robust
        self.view_weights = view_weights
        self.connection = connection
        self.output = output
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _method(self) -> Method:
        settings = self.criterion, copy.copy(self.view_weights), self.tol, self.max_iter
        return GCCAMethod(
            self.n_components, self.significance, *settings, copy.deepcopy(self.connection)
        )
