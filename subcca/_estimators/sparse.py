"""``SparseGCCA``: generalized CCA on a few columns of each view."""

import copy
from typing import Any

from sklearn.utils.metaestimators import available_if

from subcca._estimators.linear import LinearEstimator
from subcca._estimators.transformer import fitted
from subcca._input.split import Split
from subcca._methods.protocol import Method
from subcca._methods.sparse import SparseMethod


class SparseGCCA(LinearEstimator):
    """Find components that each use only a few columns of every view. It needs no tuning.

    The rows must be in memory. The other parameters, attributes and methods are those of ``GCCA``.

    Parameters
    ----------
    n_components : int or "auto", default "auto"
        "auto" follows ``rank_``, which also counts a signal that only a sparse fit can see.
    n_features : "auto", int, None, or one of those for each view, default "auto"
        How many columns each component keeps in a view. None keeps all.

    Attributes
    ----------
    support_ : list of boolean arrays of shape (n_columns, n_components)
        The columns that are kept; ``weights_`` are exactly 0 elsewhere. ``transform``, ``score``
        and ``evaluate`` take frames that have only these.
    """

    shrinkage = "auto"
    # Sums of batches are not enough to choose columns, and scikit-learn must see that.
    partial_fit = available_if(lambda _: False)(LinearEstimator.partial_fit)

    support_ = fitted("_result.solution.support")
    rank_ = fitted("_result.solution.rank")
    n_components_ = fitted("_result.components.k")

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        n_features: Any = "auto",
        views: Split = None,
        significance: float = 0.01,
        missing: str = "error",
        dependence: str = "auto",
        robust: bool | str = "auto",
        connection: Any = None,
        output: str = "views",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_features = n_features
        self.views = views
        self.significance = significance
        self.missing = missing
        self.dependence = dependence
        self.robust = robust
        self.connection = connection
        self.output = output
        self.random_state = random_state

    def _method(self) -> Method:
        return SparseMethod(
            self.n_components, self.significance, *copy.deepcopy((self.n_features, self.connection))
        )
