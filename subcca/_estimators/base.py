"""What both linear estimators do: read views, fit weights, and score new rows."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from subcca._estimators import parameters
from subcca._estimators.error_bars import ErrorBars
from subcca._estimators.output import FrameOutput
from subcca._inference.evidence import Evidence
from subcca._inference.targets import is_saturated
from subcca._moments.moments import Moments, measure
from subcca._moments.repeats import repeated_columns
from subcca._moments.scores import consensus, correlations, project
from subcca._runtime.kernels import Array
from subcca._runtime.threads import blas_for
from subcca._spectral.components import Components, mean_over_pairs
from subcca._spectral.whitening import Whitening, whiten
from subcca._views import inputs
from subcca._views.container import Views
from subcca._views.inputs import Schema
from subcca._views.layout import Layout

_FEWEST_ROWS = 3


class Fit(NamedTuple):
    """What one estimator adds to the common fit."""

    directions: list[Array]
    attributes: dict[str, Any]
    cautions: list[Warning]


class LinearEstimator(ErrorBars, TransformerMixin, FrameOutput, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Base class. A subclass gives ``_check_parameters`` and ``_solve``."""

    n_components: Any
    views: Any
    shrinkage: Any
    significance: float
    output: str
    random_state: Any

    set_output = FrameOutput.set_output

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on a list or dict of views, ``Views``, one table with ``views=``, or ``Moments``.

        ``y`` is ignored. If the call fails, the model stays as it was.
        """
        self._check_parameters()
        views, schema = self._read_for_fit(X)
        n_rows = X.n if views is None else len(views)
        with blas_for(sum(min(width, n_rows) for width in schema.layout.widths)):
            moments, views = (X, None) if views is None else measure(views)
            _check_support(moments)
            whitening = whiten(moments, parameters.shrinkage(self.shrinkage, moments))
            evidence = Evidence(moments, views, parameters.seed(self.random_state))
            fit = self._solve(whitening, evidence)
            components = Components.from_directions(whitening, fit.directions)
            cautions = _cautions(whitening, evidence) + fit.cautions
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        self._replace_fit(schema, whitening, components, fit.attributes)
        return self

    def transform(self, X: Any) -> Any:
        """Each view's scores ``(X_i - means_[i]) @ weights_[i]``, in the form that X has.

        A list gives a list, a dict a dict, and one table or ``Views`` one table. A view that is
        None gives None. With ``output="consensus"`` the result is always one table.
        """
        views = self._read(X)
        scores = project(views, self.means_, self.weights_)
        names = self._score_names()
        if self._is_consensus():
            return self._contain(consensus(scores, self.pair_correlations_), names[0], views.index)
        if inputs.is_one_table(X) or isinstance(X, Views):
            inputs.require_all(views, "Pass a list or dict to leave a view out.")
            return self._contain(
                np.hstack(scores), [n for view in names for n in view], views.index
            )
        tables = [
            None if values is None else self._contain(values, labels, views.index)
            for values, labels in zip(scores, names)
        ]
        if not isinstance(X, Mapping):
            return tables
        known = views.layout.names
        keys = known if views.layout.named or set(X) <= set(known) else X
        return dict(zip(keys, tables))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, then transform the same rows."""
        _refuse_moments(X)
        return self.fit(X, y).transform(X)

    def score(self, X: Any, y: Any = None) -> float:
        """The sum over components of the signed squared correlation on X, averaged over pairs."""
        views = self._read(X)
        inputs.require_all(views, "score compares every view.")
        found = correlations(project(views, self.means_, self.weights_))
        return float(mean_over_pairs(found * np.abs(found)).sum())

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns of one table of scores, such as ``gene__gcca0``."""
        check_is_fitted(self)
        if input_features is not None:
            known = getattr(self, "feature_names_in_", input_features)
            if len(input_features) != self._schema.width:
                raise ValueError(
                    "input_features should have length equal to the number of features "
                    f"({self._schema.width}), got {len(input_features)}."
                )
            if list(known) != list(input_features):
                raise ValueError("input_features is not equal to feature_names_in_.")
        return np.array([name for view in self._score_names() for name in view], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        parameters.count_or_auto("n_components", self.n_components)
        parameters.number("significance", self.significance, 0, 1, ends=False)
        self._is_consensus()

    def _solve(self, whitening: Whitening, evidence: Evidence) -> Fit:
        raise NotImplementedError

    def _is_consensus(self) -> bool:
        return parameters.choice("output", self.output, ("views", "consensus")) == "consensus"

    def _read_for_fit(self, X: Any) -> tuple[Views | None, Schema]:
        views: Views | None = None
        if isinstance(X, Moments):
            inputs.check_split(X.layout, self.views)
            schema = Schema.side_by_side(X.layout)
        else:
            views, schema = inputs.read_for_fit(X, self.views)
        inputs.require_several(schema.layout)
        return views, schema

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _read(self, X: Any) -> Views:
        self._require_fitted()
        _refuse_moments(X)
        return self._schema.read(X, type(self).__name__)

    def _replace_fit(
        self, schema: Schema, whitening: Whitening, components: Components, extra: dict[str, Any]
    ) -> None:
        fitted = {
            "_schema": schema,
            "n_features_in_": schema.width,
            "_pilot": None if is_saturated(whitening.moments) else whitening.plain,
            "n_samples_": whitening.moments.n,
            "n_views_": len(schema.layout.names),
            "view_names_": list(schema.layout.names),
            "means_": [mean.copy() for mean in whitening.moments.means],
            "shrinkage_": np.array(whitening.shrinkage),
            "weights_": components.weights,
            "loadings_": components.loadings,
            "pair_correlations_": components.pair_correlations,
            "canonical_correlations_": mean_over_pairs(components.pair_correlations),
        }
        if schema.columns and all(isinstance(label, str) for label in schema.columns):
            fitted["feature_names_in_"] = np.array(schema.columns, dtype=object)
        # One assignment, so that an interruption cannot leave parts of two fits.
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | fitted | extra

    def _score_names(self) -> list[list[str]]:
        layout, stem = self._schema.layout, type(self).__name__.lower()
        if self._is_consensus():
            return [[f"{stem}{a}" for a in range(self.pair_correlations_.shape[2])]]
        views = [f"view{name}" if isinstance(name, int) else name for name in layout.names]
        return [
            [f"{view}__{stem}{a}" for a in range(weights.shape[1])]
            for view, weights in zip(views, self.weights_)
        ]


def check_components(k: int, layout: Layout, ranks: list[int], alternative: str = "") -> None:
    """Refuse more components than the narrowest view has dimensions."""
    if k > (least := min(ranks)):
        raise ValueError(
            f"{layout.view(ranks.index(least))} has rank {least}, so it cannot give {k} "
            f"components. Ask for at most {least}{alternative}."
        )


def _refuse_moments(X: Any) -> None:
    if isinstance(X, Moments):
        raise TypeError("Moments have no rows to score. Fit on them, then pass rows.")


def _check_support(moments: Moments) -> None:
    layout = moments.layout
    if moments.n < _FEWEST_ROWS:
        raise ValueError(
            f"{layout.view(0)} and the others have only {moments.n} sample(s), and any two rows "
            f"correlate perfectly. Pass at least {_FEWEST_ROWS} rows."
        )
    if 0 in moments.ranks:
        view = moments.ranks.index(0)
        raise ValueError(
            f"{layout.column(view, 0)} is constant, like every column there, so that view can "
            "share nothing. Leave the view out."
        )


def _cautions(whitening: Whitening, evidence: Evidence) -> list[Warning]:
    moments, layout = whitening.moments, whitening.moments.layout
    messages = [
        f"{layout.column(*a)} is the same as {layout.column(*b)}, up to units, so those views "
        "correlate perfectly. If it is a row id or was included twice, drop it."
        for a, b in repeated_columns(moments)
    ]
    unshrunk = sorted((r, i) for i, r in enumerate(moments.ranks) if not whitening.shrinkage[i])
    if len(unshrunk) > 1 and unshrunk[-1][0] + unshrunk[-2][0] >= moments.n:
        messages.append(
            f"{layout.view(unshrunk[-2][1])} and {layout.view(unshrunk[-1][1])} have too many "
            f"columns for {moments.n} rows: without shrinkage, even noise correlates perfectly. "
            "Use shrinkage='auto'."
        )
    if evidence.assumed_gaussian:
        messages.append(
            "These moments have no rows to resample, so the ranks assume Gaussian rows, and heavy "
            "tails would inflate them. Fit on the rows, or give the ranks as integers."
        )
    return [UserWarning(message) for message in messages]
