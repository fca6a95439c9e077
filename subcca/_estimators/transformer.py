"""What every estimator has: scikit-learn's conventions for output, names and fitted attributes."""

import os
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from subcca._base import archive, checks
from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._model.output import Output
from subcca._moments.privacy import is_sensitive

_CONTAINERS = ("default", "pandas", "polars")


def fitted(path: str) -> Any:
    """A read-only fitted attribute at this path from the estimator; absent where it is None."""

    def read(model: Any) -> Any:
        try:
            value = attrgetter(path)(model)
        except ValueError as error:  # hasattr needs an AttributeError, and this is both
            raise NotFittedError(str(error)) from error
        if value is None:
            raise AttributeError(f"This {type(model).__name__} has no {path.split('.')[-1]}_.")
        return value

    return property(read)


class MultiViewTransformer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A fit replaces ``_state`` in one assignment, so nothing can leave parts of two fits."""

    output: str
    _state: Any = None  # it has a schema; and it, or the result that it gives, has components
    _container: str | None = None

    n_features_in_ = fitted("_fitted.schema.width")
    feature_names_in_ = fitted("_fitted.schema.feature_names_in")
    n_views_ = property(lambda self: len(self.view_names_))
    view_names_ = property(lambda self: list(self._fitted.schema.layout.names))
    pair_correlations_ = fitted("_result.components.pair_correlations")
    canonical_correlations_ = fitted("_result.components.correlations")

    def __init_subclass__(cls, **options: Any) -> None:
        """scikit-learn's own output wrapper would force a list of views into one frame."""
        super().__init_subclass__(**{"auto_wrap_output_keys": None} | options)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make ``transform`` give "pandas" or "polars" frames, or "default" arrays."""
        if transform is not None:
            self._container = checks.choice("transform", transform, _CONTAINERS)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns of one table of scores, such as ``gene__gcca0``."""
        names, width = self._output(self._result).score_names(), self.n_features_in_
        if input_features is not None:
            known = getattr(self, "feature_names_in_", input_features)
            if len(input_features) != width:
                raise ValueError(
                    "input_features should have length equal to the number of features "
                    f"({width}), got {len(input_features)}."
                )
            if list(known) != list(input_features):
                raise ValueError("input_features is not equal to feature_names_in_.")
        return np.array([name for view in names for name in view], dtype=object)

    def save(self, path: str | os.PathLike, sensitive: bool = False) -> None:
        """Write the model to one file, for ``subcca.load``. It holds no pickle and no rows.

        A linear model that would give a subject's row away is refused. ``sensitive=True`` keeps
        everything, a stream's latest rows included: it is for your own checkpoints.
        """
        if self._state is None:
            check_is_fitted(self)
        archive.write(to_saved(self, is_sensitive(sensitive)), path)

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=self._container)

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _fitted(self) -> Any:
        if self._state is None:
            check_is_fitted(self)
        return self._state

    @property
    def _result(self) -> Any:
        return self._fitted

    def _is_consensus(self) -> bool:
        return checks.choice("output", self.output, ("views", "consensus")) == "consensus"

    def _output(self, result: Any) -> Output:
        container, stem = (
            self._container or get_config()["transform_output"],
            type(self).__name__.lower(),
        )
        return Output(
            container, self._is_consensus(), stem, result.schema.layout, result.components
        )

    def _for_file(self, sensitive: bool) -> tuple[dict[str, Any], Any]:
        """The parameters and the state that a file is to hold."""
        raise NotImplementedError


@saved_as("estimator", "name params container state")
@dataclass(frozen=True)
class SavedEstimator:
    name: str
    params: dict[str, Any]
    container: str | None
    state: Any


def to_saved(model: Any, sensitive: bool) -> Any:
    """One of our estimators as a file has it. Anything else, a subclass too, stays as it is."""
    if not (
        isinstance(model, MultiViewTransformer) and type(model).__module__.startswith("subcca.")
    ):
        return model
    params, state = model._for_file(sensitive)
    params = {name: to_saved(value, sensitive) for name, value in params.items()}
    return SavedEstimator(type(model).__name__, params, model._container, state)


def with_state(model: MultiViewTransformer, state: Any) -> Any:
    model._state = state
    return model
