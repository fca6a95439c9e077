"""A fit's true error: its angle to the same estimator on the population covariance."""

import warnings

import numpy as np
from scipy import linalg

from subcca import GCCA, IntersectionFilter, Moments


class Truth:
    def __init__(self, covariance, widths):
        self.moments = Moments.from_covariance(covariance, widths, 10**15)
        self.colourings = [factor.colouring() for factor in self.moments.factors]
        self._fits = {}

    def fit(self, model, view=0):
        """Without shrinkage and at the model's ranks, which for the filter differ by view."""
        if isinstance(model, GCCA):
            options = {"criterion": model.criterion, "connection": model.connection}
            twin = GCCA(model.n_components_, shrinkage=0, **options)
            key = twin.n_components
        else:
            k = int(model.ranks_[view])
            pairs = np.maximum(model.pairwise_ranks_, k)  # raises only pairs without this view
            twin, key = IntersectionFilter(k, pairwise_ranks=pairs, shrinkage=0), (k, *pairs.flat)
        if key not in self._fits:
            with warnings.catch_warnings(action="ignore"):
                self._fits[key] = twin.fit(self.moments)
        return self._fits[key]

    def errors(self, model):
        """Each view's largest angle in degrees; 90 where the model has no column."""
        return np.array(
            [
                angle(root @ weights, root @ self.fit(model, i).weights_[i]) if weights.size else 90
                for i, (root, weights) in enumerate(zip(self.colourings, model.weights_))
            ]
        )


def angle(a, b):
    """The largest angle from the span of ``b`` to that of ``a``."""
    a, b = linalg.orth(a), linalg.orth(b)
    return np.degrees(np.arcsin(min(np.linalg.norm(b - a @ (a.T @ b), 2), 1))) if b.size else 0.0
