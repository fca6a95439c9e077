"""What every fitted estimator does: read new rows, and give their scores in the same form."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from subcca._estimators.output import FrameOutput
from subcca._moments.moments import Moments
from subcca._moments.privacy import is_sensitive
from subcca._moments.projection import side_by_side
from subcca._moments.scores import consensus, correlations
from subcca._runtime import arguments
from subcca._runtime.kernels import Array
from subcca._spectral.components import mean_over_pairs
from subcca._storage import archive
from subcca._views import holes, inputs
from subcca._views.alongside import read_weights
from subcca._views.container import Views
from subcca._views.inputs import Schema


class ViewTransformer(FrameOutput):
    """Base class. A subclass gives ``fit``, ``_project`` and ``_score_widths``."""

    output: str
    pair_correlations_: Array
    _schema: Schema

    def fit(self, X: Any, y: Any = None) -> Self:
        raise NotImplementedError

    def transform(self, X: Any) -> Any:
        """Each view's scores, in the form that X has.

        A list gives a list, a dict a dict, and one table or ``Views`` one table. A view that is
        None gives None. With ``output="consensus"`` the result is always one table.
        """
        views = self._read(X)
        return self._in_form_of(X, views, self._project(views))

    def _in_form_of(self, X: Any, views: Views, scores: list[Any]) -> Any:
        framed = self._container_in_use != "default"
        names = self._score_names() if framed else [[] for _ in scores]
        if self._is_consensus():
            return self._contain(consensus(scores, self.pair_correlations_), names[0], views.index)
        if inputs.gives_one_table(X):
            inputs.require_all(views, "Pass a list or dict to leave a view out.")
            return self._contain(
                side_by_side(scores), [n for view in names for n in view], views.index
            )
        tables = [
            values if values is None or not framed else self._contain(values, labels, views.index)
            for values, labels in zip(scores, names)
        ]
        if not isinstance(X, Mapping):
            return tables
        known = views.layout.names
        keys = known if views.layout.named or set(X) <= set(known) else X
        return dict(zip(keys, tables))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, then transform the same rows."""
        refuse_moments(X)
        return self.fit(X, y).transform(X)

    def score(self, X: Any, y: Any = None) -> float:
        """The sum over components of the signed squared correlation on X, averaged over pairs."""
        views = self._read(X)
        return self._score(views, self._project(views), None)

    @staticmethod
    def _score(views: Views, scores: list[Any], sample_weight: Any) -> float:
        inputs.require_all(views, "score compares every view.")
        weights = None
        if sample_weight is not None:
            used = np.flatnonzero(~holes.blank_rows(views))
            scores, weights = (
                [own[used] for own in scores],
                read_weights(sample_weight, views, used),
            )
        return signed_squares(correlations(scores, weights))

    def save(self, path: str | os.PathLike, sensitive: bool = False) -> None:
        """Write the model to one file, for ``subcca.load``. It holds no pickle and no rows.

        A linear model that would give a subject's row away is refused. ``sensitive=True`` keeps
        everything, a stream's latest rows included: it is for your own checkpoints.
        """
        archive.write(self._for_file(is_sensitive(sensitive)), path)

    def _for_file(self, sensitive: bool) -> Self:
        """The model that a file is to hold, and so too any inside it, such as a neural head."""
        self._require_fitted()
        inner = {
            name: own._for_file(sensitive)
            for name, own in vars(self).items()
            if isinstance(own, ViewTransformer) and own.__sklearn_is_fitted__()
        }
        return self._twin(**inner)

    def _saved_state(self) -> dict[str, Any]:
        """Without routing requests and scikit-learn's other notes, which belong to a program."""
        foreign = ("_metadata_request", "_sklearn", "_skl_", "_parent_")
        return {name: value for name, value in vars(self).items() if not name.startswith(foreign)}

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns of one table of scores, such as ``gene__gcca0``."""
        self._require_fitted()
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
        return hasattr(self, "pair_correlations_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _project(self, views: Views) -> list[Any]:
        """Each view's scores; None for an absent view, and NaN for a blank row."""
        raise NotImplementedError

    def _score_widths(self) -> list[int]:
        raise NotImplementedError

    def _is_consensus(self) -> bool:
        return arguments.choice("output", self.output, ("views", "consensus")) == "consensus"

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _read(self, X: Any) -> Views:
        self._require_fitted()
        refuse_moments(X)
        return self._schema.read(X, type(self).__name__)

    def _set_fitted(self, schema: Schema, attributes: dict[str, Any]) -> None:
        fitted = {
            "_schema": schema,
            "n_features_in_": schema.width,
            "n_views_": len(schema.layout.names),
            "view_names_": list(schema.layout.names),
        }
        if schema.columns and all(isinstance(label, str) for label in schema.columns):
            fitted["feature_names_in_"] = np.array(schema.columns, dtype=object)
        # One assignment, so that an interruption cannot leave parts of two fits.
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | fitted | attributes

    def _twin(self, **changes: Any) -> Self:
        """A shallow copy, with some attributes changed."""
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self) | changes
        return twin

    def _score_names(self) -> list[list[str]]:
        layout, stem = self._schema.layout, type(self).__name__.lower()
        if self._is_consensus():
            return [[f"{stem}{a}" for a in range(self.pair_correlations_.shape[2])]]
        views = [f"view{name}" if isinstance(name, int) else name for name in layout.names]
        return [
            [f"{view}__{stem}{a}" for a in range(width)]
            for view, width in zip(views, self._score_widths())
        ]


def signed_squares(pair_correlations: Array) -> float:
    return float(mean_over_pairs(pair_correlations * np.abs(pair_correlations)).sum())


def refuse_moments(X: Any) -> None:
    if isinstance(X, Moments):
        raise TypeError("Moments have no rows to score. Fit on them, then pass rows.")
