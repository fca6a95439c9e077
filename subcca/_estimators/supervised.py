"""``GCCAClassifier`` and ``GCCARegressor``: predict an outcome from any of the views."""

import copy
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from subcca._base.kernels import Array
from subcca._data.options import Options
from subcca._estimators.transformer import MultiViewTransformer, fitted
from subcca._inference.features import FeatureTest
from subcca._input.rows import RowArguments, read_weights
from subcca._input.source import Source, open_source
from subcca._input.split import Split
from subcca._model import project, tables
from subcca._model.disclosure import for_file
from subcca._model.fit import warn_all
from subcca._model.result import FitResult
from subcca._supervised.fit import Labelled, Settings, fit_outcome
from subcca._supervised.outcome import Outcome, labelled_rows, read_outcome
from subcca._supervised.report import PredictionSummary, feature_test, summarize

if TYPE_CHECKING:
    import pandas as pd


class OutcomeEstimator(MultiViewTransformer):
    """What the classifier and the regressor have in common."""

    weights_ = fitted("_result.components.weights")
    loadings_ = fitted("_result.components.loadings")
    support_ = fitted("_result.solution.support")
    shrinkage_ = fitted("_result.shrinkage")
    connection_ = fitted("_result.method.connection")
    n_components_ = fitted("_result.components.k")
    dependence_ = fitted("_result.dependence")
    n_outliers_ = fitted("_result.n_outliers")
    pair_correlations_ = fitted("_fitted.joint.components.pair_correlations")
    canonical_correlations_ = fitted("_fitted.joint.components.correlations")

    __metadata_request__fit: ClassVar = {"confounds": True, "groups": False}
    __metadata_request__predict: ClassVar = {"confounds": True}
    __metadata_request__transform: ClassVar = {"confounds": True}
    __metadata_request__score: ClassVar = {"confounds": True}

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        views: Split = None,
        n_features: Any = None,
        connection: float | str = "auto",
        shrinkage: Any = "auto",
        missing: str = "em",
        dependence: str = "auto",
        robust: bool | str = "auto",
        output: str = "views",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.n_features = n_features
        self.connection = connection
        self.shrinkage = shrinkage
        self.missing = missing
        self.dependence = dependence
        self.robust = robust
        self.output = output
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, confounds: Any = None, groups: Any = None
    ) -> Self:
        """Fit on rows in memory. ``y`` is matched by index; the rest is as in ``GCCA.fit``."""
        self._is_consensus()
        options = Options(
            self.shrinkage, self.missing, self.random_state, self.dependence, self.robust
        )
        settings = copy.deepcopy(
            Settings(self.n_components, self.n_features, self.connection, options)
        )
        arguments = RowArguments(sample_weight, confounds, groups)
        source = open_source(X, arguments, self.views, self.missing, model=type(self).__name__)
        fit = fit_outcome(*labelled_rows(source, y, is_classifier(self)), settings)
        warn_all(fit.joint)
        self._state = fit
        return self

    def transform(self, X: Any, confounds: Any = None) -> Any:
        """Each view's scores, as in ``GCCA``. Those of the fitted rows have seen their outcome."""
        result, source = self._open(X, confounds=confounds)
        return project.transform(result, self._output(result), result.for_scores(source))

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        confounds: Any = None,
        groups: Any = None,
    ) -> Any:
        """Fit, then transform the same rows."""
        return self.fit(X, y, sample_weight, confounds, groups).transform(X, confounds)

    def summary(
        self,
        X: Any = None,
        y: Any = None,
        *,
        confounds: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> PredictionSummary:
        """The fit's choices and, given its rows, a cross-validation of the whole procedure."""
        given = None if X is None else labelled(self, X, y, sample_weight, confounds, groups)
        return summarize(self._fitted, given, type(self).__name__)

    def feature_test(
        self,
        X: Any,
        y: Any,
        *,
        confounds: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> FeatureTest:
        """Test each column for being related to the outcome, given any confounds."""
        return feature_test(self._fitted, labelled(self, X, y, sample_weight, confounds, groups))

    def loadings(self) -> "pd.DataFrame":
        """Each column's correlation with its own view's scores, indexed by view and feature."""
        return tables.loadings(self._result)

    def weights(self) -> "pd.DataFrame":
        """The raw and the standardized weights, as in ``GCCA``."""
        return tables.weights(self._result)

    def top_features(self, n: int = 10, test: FeatureTest | None = None) -> "pd.DataFrame":
        """The ``n`` largest loadings of each component and view, with any ``feature_test``."""
        return tables.top_features(self._result, n, test)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    @property
    def _result(self) -> FitResult:
        return self._fitted.predictors

    def _open(self, X: Any, *arguments: Any, **named: Any) -> tuple[FitResult, Source]:
        result = self._result
        return result, result.open(X, RowArguments(*arguments, **named), type(self).__name__)

    def _predicted(self, X: Any, confounds: Any) -> Array:
        return self._fitted.head.predict(project.own_scores(*self._open(X, confounds=confounds))[1])

    def _to_score(
        self, X: Any, y: Any, sample_weight: Any, confounds: Any
    ) -> tuple[Outcome, Array, Array | None]:
        """The outcome, the predictions and the weights of the rows that have an outcome."""
        views, scores = project.own_scores(*self._open(X, confounds=confounds))
        outcome = read_outcome(y, views, is_classifier(self))
        used = np.flatnonzero(~np.isnan(outcome.values).any(axis=1))
        weights = None if sample_weight is None else read_weights(sample_weight, views, used)
        predicted = self._fitted.head.predict(scores[:, used])
        return outcome._replace(values=outcome.values[used]), predicted, weights

    def _for_file(self, sensitive: bool) -> tuple[dict[str, Any], Any]:
        state = self._state
        return self.get_params(deep=False), state and replace(
            state, joint=for_file(state.joint, sensitive)
        )


class GCCAClassifier(ClassifierMixin, OutcomeEstimator):
    """Predict a class from any subset of the views, by components that they share with it.

    Parameters
    ----------
    n_components : int or "auto", default "auto"
        "auto" is one less than the number of classes.
    n_features : None, int, "auto", or one of those for each view, default None
        How many columns a view keeps, for all components together. None keeps all.
    connection : float from 0 to 1, or "auto", default "auto"
        The weight of each pair of views, beside 1 for each view with the outcome. "auto" chooses
        between 0 and 1 by cross-validation.
    shrinkage : "auto", float, or a float for each view, default "auto"
        As in ``GCCA``, but "auto" cross-validates it for unconnected views.
    views, missing, dependence, robust, output, random_state
        As in ``GCCA``, but ``missing`` is "em" by default.

    Attributes
    ----------
    classes_ : array
    connection_, shrinkage_, n_components_, weights_, loadings_, support_
        What was chosen and fitted. Only a fit that chose columns has ``support_``.
    pair_correlations_, canonical_correlations_
        On the fitted rows, with the outcome as the last view. They are no evidence of accuracy.
    """

    classes_ = fitted("_fitted.classes")
    __metadata_request__predict_proba: ClassVar = {"confounds": True}

    def predict_proba(self, X: Any, confounds: Any = None) -> Array:
        """Each class's probability, from the views that the row has; from none, its prevalence."""
        return self._predicted(X, confounds)

    def predict(self, X: Any, confounds: Any = None) -> Array:
        """The most probable class."""
        return self.classes_[self._predicted(X, confounds).argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, confounds: Any = None) -> float:
        """The accuracy."""
        outcome, predicted, weights = self._to_score(X, y, sample_weight, confounds)
        true = np.asarray(outcome.classes)[outcome.values.argmax(axis=1)]
        if not {*true.tolist()} & {*self.classes_.tolist()}:
            warnings.warn(
                f"No label of y is among {self.classes_.tolist()}. Spell them alike.", stacklevel=2
            )
        return float(
            accuracy_score(true, self.classes_[predicted.argmax(axis=1)], sample_weight=weights)
        )


class GCCARegressor(RegressorMixin, OutcomeEstimator):
    """Predict one response or several from any subset of the views.

    The parameters and attributes are those of ``GCCAClassifier``. ``n_components="auto"`` is the
    number of responses.
    """

    def predict(self, X: Any, confounds: Any = None) -> Array:
        """The expected responses, given the views that the row has; given none, their means."""
        predicted = self._predicted(X, confounds)
        return predicted[:, 0] if self._fitted.is_vector else predicted

    def score(self, X: Any, y: Any, sample_weight: Any = None, confounds: Any = None) -> float:
        """R², as a mean over the responses."""
        outcome, predicted, weights = self._to_score(X, y, sample_weight, confounds)
        return float(r2_score(outcome.values, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def labelled(model: OutcomeEstimator, X: Any, y: Any, *arguments: Any) -> Labelled:
    """Rows with their outcome, read as the fitted ones were."""
    result, source = model._open(X, *arguments)
    result.require_arguments(source.arguments.names, among=["confounds", "groups"])
    return Labelled.of(
        *labelled_rows(source, y, is_classifier(model)), model._fitted.settings.options
    )


def state_of(model: OutcomeEstimator) -> Any:
    return model._fitted
