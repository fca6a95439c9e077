"""A fit's answers as labelled pandas tables. Components are numbered from 1."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from subcca._estimators import parameters
from subcca._estimators.error_bars import ErrorBars
from subcca._inference.sharing import MOST_VIEWS, shared_parts
from subcca._runtime import arguments
from subcca._runtime.kernels import Array
from subcca._spectral.whitening import whiten
from subcca._views.cases import Extras
from subcca._views.layout import locate

if TYPE_CHECKING:
    import pandas as pd


class Tables(ErrorBars):
    """Mixed into the linear estimators."""

    loadings_: list[Array]
    significance: float

    def loadings(self) -> "pd.DataFrame":
        """Each column's correlation with its own view's scores, indexed by view and feature."""
        self._require_fitted()
        return self._by_feature(self.loadings_)

    def cross_loadings(self, view: Hashable | None = None) -> "pd.DataFrame":
        """Each column's correlation with the sum of the other views' scores, or with one view's."""
        self._require_fitted()
        structure = self._structure
        if view is None:
            mixtures = [structure.summed(others) for others in self._others()]
        else:
            mixtures = [structure.pick([self._view_number(view)])] * len(structure.counts)
        return self._by_feature([own @ mix for own, mix in zip(structure.columns, mixtures)])

    def explained_variance(self) -> "pd.DataFrame":
        """The share of each view's standardized variance that each of its own scores adds."""
        self._require_fitted()
        return self._by_view([self._structure.explained(i, [i]) for i in range(len(self.means_))])

    def redundancy(self) -> "pd.DataFrame":
        """The share of each view's standardized variance that the other views' scores add.

        With two views it is Stewart and Love's: explained variance times squared correlation.
        """
        self._require_fitted()
        return self._by_view(
            [self._structure.explained(*pair) for pair in enumerate(self._others())]
        )

    def top_features(self, n: int = 10) -> "pd.DataFrame":
        """The ``n`` largest loadings in size, for each component and view."""
        self._require_fitted()
        n, layout, rows = parameters.count("n", n), self._schema.layout, []
        for a in range(max(self._score_widths())):
            for i, (loadings, weights) in enumerate(zip(self.loadings_, self.weights_)):
                if a < loadings.shape[1]:
                    labels, order = (
                        layout.labels(i),
                        np.argsort(-np.abs(loadings[:, a]), stable=True),
                    )
                    rows += [
                        (a + 1, layout.names[i], labels[j], loadings[j, a], weights[j, a])
                        for j in order[:n]
                        if self._structure.scales[i][j]
                    ]
        return _pandas().DataFrame(
            rows, columns=["component", "view", "feature", "loading", "weight"]
        )

    def sharing(
        self,
        X: Any,
        *,
        max_angle: float | None = None,
        confounds: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        random_state: Any = 0,
    ) -> "pd.DataFrame":
        """Who shares what: each view's dimensions and variance, by the other views that have them.

        The columns are "view", "kind" (joint, partial or private), "shared_with", "dimensions"
        and "variance", whose shares of a view's standardized variance add up to 1. This tests the
        ranks afresh, whatever ``n_components`` is. ``max_angle`` is as in ``IntersectionFilter``.
        """
        self._require_fitted()
        angle = getattr(self, "max_angle", 15.0) if max_angle is None else max_angle
        angle, names = arguments.number("max_angle", angle, 0, 90), self._schema.layout.names
        if len(names) > MOST_VIEWS:
            raise ValueError(
                f"sharing tries every subset of at most {MOST_VIEWS} views. Fit fewer."
            )
        with self._given(X, Extras(sample_weight, confounds, groups), random_state) as data:
            whitening = whiten(data.evidence.moments, self.shrinkage_.tolist())
            parts = shared_parts(whitening, data.evidence, self.significance, angle)
        kinds = {len(names) - 1: "joint", 0: "private"}
        rows = [
            (names[i], kinds.get(len(others), "partial"), tuple(names[j] for j in others), *sizes)
            for i, others, *sizes in parts
        ]
        columns = ["view", "kind", "shared_with", "dimensions", "variance"]
        return _pandas().DataFrame(rows, columns=columns)

    def _view_number(self, view: Hashable) -> int:
        """By name, or else by position."""
        names = self._schema.layout.names
        if view not in names and isinstance(view, Integral) and 0 <= int(view) < len(names):
            return int(view)
        return locate([view], names, "The model", "view")[0]

    def _others(self) -> list[list[int]]:
        m = len(self.means_)
        return [[j for j in range(m) if j != i] for i in range(m)]

    def _by_feature(self, blocks: Sequence[Array]) -> "pd.DataFrame":
        layout = self._schema.layout
        pairs = [(name, label) for i, name in enumerate(layout.names) for label in layout.labels(i)]
        return _frame(blocks, _pandas().MultiIndex.from_tuples(pairs, names=["view", "feature"]))

    def _by_view(self, rows: Sequence[Array]) -> "pd.DataFrame":
        index = _pandas().Index(self._schema.layout.names, name="view", tupleize_cols=False)
        return _frame([row[None] for row in rows], index)


def _frame(blocks: Sequence[Array], index: Any) -> "pd.DataFrame":
    """A view with fewer components than another has NaN for the rest."""
    k, pandas = max(block.shape[1] for block in blocks), _pandas()
    padded = [np.pad(b, ((0, 0), (0, k - b.shape[1])), constant_values=np.nan) for b in blocks]
    return pandas.DataFrame(np.vstack(padded), index, pandas.RangeIndex(1, k + 1, name="component"))


def _pandas() -> Any:
    import pandas  # slow to import, and a fit on arrays does not need it

    return pandas
