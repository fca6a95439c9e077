"""``LinearEstimator``: the public methods of every linear model, each a call into ``_model``."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from sklearn.utils import Tags

from subcca._base.kernels import Array
from subcca._base.threads import lock_of
from subcca._data.collect import collect
from subcca._data.options import Options
from subcca._estimators.transformer import MultiViewTransformer, fitted
from subcca._inference.certificate import Certificate
from subcca._inference.features import FeatureTest
from subcca._inference.intervals import Intervals
from subcca._inference.permutation import PermutationTest
from subcca._input.rows import RowArguments
from subcca._input.schema import Schema
from subcca._input.source import Source, open_source
from subcca._methods.protocol import Method
from subcca._model import error_bars, project, reconstruct, tables
from subcca._model.associate import associate
from subcca._model.certify import certify
from subcca._model.crossfit import N_SPLITS
from subcca._model.disclosure import for_file
from subcca._model.evidence import evidence_for
from subcca._model.features import feature_test
from subcca._model.fit import fit_linear, warn_all
from subcca._model.outliers import outliers
from subcca._model.replicate import Evaluation, evaluate
from subcca._model.result import FitResult
from subcca._model.stability import Stability, stability
from subcca._model.stream import Stream, add_batch, for_pickle
from subcca._model.summary import Summary, summarize
from subcca._moments.moments import Moments, from_accumulator
from subcca._planning.pilot import Plan
from subcca._planning.plan import Goal

if TYPE_CHECKING:
    import pandas as pd


class LinearEstimator(MultiViewTransformer):
    """A subclass gives ``__init__`` and ``_method``."""

    views: Any
    shrinkage: Any
    missing: str
    dependence: str
    robust: Any
    random_state: Any

    weights_ = fitted("_result.components.weights")
    loadings_ = fitted("_result.components.loadings")
    means_ = fitted("_result.means")
    shrinkage_ = fitted("_result.shrinkage")
    effective_n_ = fitted("_result.effective_n")
    dependence_ = fitted("_result.dependence")
    n_outliers_ = fitted("_result.n_outliers")
    n_samples_ = fitted("_fitted.n_samples")

    # A splitter's groups may be a few sites, so they come only on request.
    __metadata_request__fit: ClassVar = {"confounds": True, "groups": False}
    __metadata_request__partial_fit: ClassVar = {"confounds": True}
    __metadata_request__transform: ClassVar = {"confounds": True}
    __metadata_request__inverse_transform: ClassVar = {"confounds": True}
    __metadata_request__score: ClassVar = {"confounds": True}

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        confounds: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model. If the call fails, it stays as it was.

        Parameters
        ----------
        X : list or dict of views, Views, one table with ``views=``, or Moments
            A table may be a memory-mapped file, a Dask collection or a torch tensor.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            Whole numbers give the weights that repeated rows would. Ranks and error bars count
            each row once, and depend only on the weights' ratios.
        confounds : table, dict of columns or one column, optional
            Numbers, dates or labels, which are regressed out of every view.
        groups : array of shape (n_samples,), optional
            Rows with the same label, such as relatives, count as dependent in automatic ranks.
        """
        method, options = settings_of(self)
        arguments = RowArguments(sample_weight, confounds, groups)
        source = self._source(X, arguments, options)
        fit = partial(fit_linear, method=method, options=options)
        result = warn_all(collect(source, options.needs(method.needs), then=fit))
        with lock_of(self):
            self._state = result
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, confounds: Any = None
    ) -> Self:
        """Add a batch of any size to the rows so far. If the call fails, they stay as they were.

        The arguments are those of ``fit``; X may be the ``Moments`` of an earlier stream. The
        model is solved when a result is next asked for. Calls from several threads take turns.
        """
        (method, options), arguments = settings_of(self), RowArguments(sample_weight, confounds)
        with lock_of(self):
            source = self._source(X, arguments, options, self._state and self._state.schema)
            self._state = add_batch(self._state, source, method, options)
        return self

    @property
    def moments_(self) -> Moments:
        """The moments of all batches so far: to save, to pool, or to pass to ``certify``."""
        with lock_of(self):
            if not isinstance(self._state, Stream):
                raise AttributeError("Only partial_fit gives moments_. Use Moments.from_views(X).")
            accumulator = self._state.accumulator.copy()
        return from_accumulator(accumulator)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        confounds: Any = None,
        groups: Any = None,
    ) -> Any:
        """Fit, then transform the same rows."""
        project.refuse_moments(X)
        self.fit(X, y, sample_weight, confounds, groups)
        # A subclass's transform may take X alone.
        return self.transform(X) if confounds is None else self.transform(X, confounds)

    def transform(self, X: Any, confounds: Any = None) -> Any:
        """Each view's scores, in the form that X has.

        A list gives a list, a dict a dict, and one table or ``Views`` one table. A view that is
        None gives None. With ``output="consensus"`` the result is always one table. Unless
        ``missing="error"``, a row that lacks a whole view gets the scores that its others predict.
        """
        result, source = self._open(X, confounds=confounds)
        return project.transform(result, self._output(result), result.for_scores(source))

    def score(
        self, X: Any, y: Any = None, confounds: Any = None, sample_weight: Any = None
    ) -> float:
        """The sum over components of the signed squared correlation on X, averaged over pairs."""
        result, source = self._open(X, confounds=confounds)
        return project.score(result, result.for_scores(source), sample_weight)

    def impute(self, X: Any, confounds: Any = None) -> Any:
        """Every view, in the form that X has. The numbers that X has stay as they are.

        A view that is None or left out, or a row of it that is all missing, is its least-squares
        regression on the scores of the views that are present. Unless ``missing="error"``, other
        missing values are imputed from their own view.

        The result has the order of X's views, rows and columns, and its extra columns. Where
        that is not the fit's arrangement it keeps its labels too, as frames or ``Views``.
        """
        result, source = self._open(X, confounds=confounds)
        return reconstruct.impute(result, self._output(result), source)

    def inverse_transform(self, X: Any, confounds: Any = None) -> Any:
        """Each view's least-squares regression on its scores, or on the consensus.

        X is what ``transform`` gives, and the result has its form. None gives None.
        """
        result, source = self._open(X, confounds=confounds)
        return reconstruct.inverse_transform(result, self._output(result), source)

    def summary(
        self,
        X: Any = None,
        *,
        confounds: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        n_resamples: int = 999,
        n_jobs: int | None = None,
        random_state: Any = 0,
        cv: Any = N_SPLITS,
    ) -> Summary:
        """Ranks, shrinkage, and each correlation beside what noise would give.

        With the fitted rows as X, it adds cross-validated correlations, p-values and the
        certificate. ``cv`` is a number of folds, a label for each row such as its site, a
        scikit-learn splitter, or pairs of positions. The other parameters are those of ``certify``.
        """
        result, source = self._open(X, sample_weight, confounds, groups)
        return summarize(result, source, n_resamples, n_jobs, random_state, cv)

    def certify(
        self,
        X: Any,
        level: float = 0.95,
        *,
        method: str = "bootstrap",
        n_resamples: int = 999,
        groups: Any = None,
        confounds: Any = None,
        sample_weight: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> Certificate:
        """Bound each view's largest angle to the true subspace, with probability ``level``.

        The truth is this estimator on the population, at the fitted ranks and without shrinkage.
        Where the rows are too few for that, the angle is to everything that the view shares.

        Parameters
        ----------
        X : views or Moments
            The fitted rows. Other rows of the same population serve as held-out data.
        level : float, default 0.95
        method : {"bootstrap", "cross-fit", "gaussian", "wedin"}, default "bootstrap"
            "cross-fit" gives that weaker claim at any size. "gaussian" needs only moments, and
            assumes Gaussian rows. So does "wedin", a proven bound for two views or the filter.
        n_resamples : int, default 999
        groups : array of shape (n_samples,), optional
            Rows with the same label, such as relatives, are resampled together.
        confounds, sample_weight : optional
            As in ``fit``. Like ``groups``, each is required if the fit had it.
        n_jobs : int, optional
            Threads for the resamples: -1 for all cores, and by default as many as BLAS may use.
            The result does not depend on it.
        random_state : int, Generator, RandomState or None, default 0
        """
        result, source = self._open(X, sample_weight, confounds, groups)
        with evidence_for(result, source, n_resamples, n_jobs, random_state) as evidence:
            return certify(evidence, level, method)

    def permutation_test(
        self,
        X: Any,
        *,
        n_resamples: int = 999,
        groups: Any = None,
        confounds: Any = None,
        sample_weight: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> PermutationTest:
        """Test each component in turn, with control of the family-wise error.

        The null is zero correlation, not independence, so heavy tails do no harm. X must be the
        fitted rows. The other parameters are those of ``certify``.
        """
        result, source = self._open(X, sample_weight, confounds, groups)
        with evidence_for(result, source, n_resamples, n_jobs, random_state) as evidence:
            return evidence.test

    def confidence_intervals(
        self,
        X: Any,
        level: float = 0.95,
        *,
        n_resamples: int = 999,
        groups: Any = None,
        confounds: Any = None,
        sample_weight: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> Intervals:
        """An interval for each canonical correlation, loading and weight, corrected for bias.

        Each holds its population value, without shrinkage and with the model's signs, with
        probability ``level``. Where the rows are too few for that, there is one for the correlation
        of the fitted scores on new rows. X must be the fitted rows. The parameters are those of
        ``certify``.
        """
        result, source = self._open(X, sample_weight, confounds, groups)
        with evidence_for(result, source, n_resamples, n_jobs, random_state) as evidence:
            return error_bars.confidence_intervals(evidence, level)

    def feature_test(
        self,
        X: Any,
        component: int | None = None,
        *,
        n_resamples: int = 999,
        groups: Any = None,
        confounds: Any = None,
        sample_weight: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> FeatureTest:
        """Test each column for being related to what the other views share, by cross-fitting.

        ``component`` counts from 1; None is all significant ones together. X must be the fitted
        rows. The other parameters are those of ``certify``.
        """
        result, source = self._open(X, sample_weight, confounds, groups)
        with evidence_for(result, source, n_resamples, n_jobs, random_state) as evidence:
            return feature_test(evidence, component)

    def stability(
        self,
        X: Any,
        n_splits: int = 10,
        *,
        groups: Any = None,
        confounds: Any = None,
        sample_weight: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> Stability:
        """Fit on disjoint halves of the fitted rows, and compare the scores and the loadings.

        The other parameters are those of ``certify``.
        """
        result, source = self._open(X, sample_weight, confounds, groups)
        with evidence_for(result, source, 0, n_jobs, random_state) as evidence:
            return stability(evidence, n_splits)

    def evaluate(
        self,
        X: Any,
        level: float = 0.95,
        *,
        groups: Any = None,
        confounds: Any = None,
        sample_weight: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> Evaluation:
        """Replicate the fit: each component's correlation on new rows, an interval and a p-value.

        A view may be None. A site that the fit never saw gets its own mean, if it has five rows.
        The other parameters are those of ``certify``.
        """
        result, source = self._open(X, sample_weight, confounds, groups)
        return evaluate(result, result.for_scores(source), level, n_jobs, random_state)

    def sample_size(
        self,
        angle: float | None = None,
        level: float = 0.95,
        *,
        power: float | None = None,
        significance: float = 0.05,
        held_out: float | None = None,
        X: Any = None,
        groups: Any = None,
        confounds: Any = None,
        sample_weight: Any = None,
        random_state: Any = 0,
    ) -> Plan:
        """Plan a study with this fit as its pilot; the targets are those of ``subcca.sample_size``.

        Give the fitted rows as ``X``, and any ``groups``, to allow for heavy tails and clusters.
        Otherwise the rows are taken to be Gaussian, and those of each fitted group to be alike.
        A pilot with few rows for its columns needs ``X``, and plans for ``power`` and ``held_out``.
        """
        result, source = self._open(X, sample_weight, confounds, groups)
        goal = Goal.of(angle, level, power, significance, held_out)
        return error_bars.sample_size(result, source, goal, random_state)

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
        result, source = self._open(X, sample_weight, confounds, groups)
        return tables.sharing(result, source, max_angle, random_state)

    def associate(
        self,
        X: Any,
        metadata: Any,
        *,
        confounds: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> "pd.DataFrame":
        """Relate each component's consensus score to each column of metadata, numbers or labels.

        The columns are "component", "variable", "correlation" (for numbers), "R²", "p-value" and
        "q-value", which is adjusted over the whole table. X is the fitted rows, or others.
        """
        result, source = self._open(X, sample_weight, confounds, groups)
        with evidence_for(result, source, 0, None, 0) as evidence:
            return associate(evidence, metadata)

    def outliers(
        self, X: Any, *, confounds: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Array:
        """A boolean for each row. For the fitted rows, it marks those that ``fit`` set aside.

        Any other row is marked if it lies far from the fitted ones, in a view or in its scores.
        """
        return outliers(*self._open(X, sample_weight, confounds, groups))

    def loadings(self) -> "pd.DataFrame":
        """Each column's correlation with its own view's scores, indexed by view and feature."""
        return tables.loadings(self._result)

    def weights(self) -> "pd.DataFrame":
        """Under "raw", ``weights_``; under "standardized", those for columns of unit variance."""
        return tables.weights(self._result)

    def cross_loadings(self, view: Hashable | None = None) -> "pd.DataFrame":
        """Each column's correlation with the sum of the other views' scores, or with one view's."""
        return tables.cross_loadings(self._result, view)

    def explained_variance(self) -> "pd.DataFrame":
        """The share of each view's standardized variance that each of its own scores adds."""
        return tables.explained_variance(self._result, by_others=False)

    def redundancy(self) -> "pd.DataFrame":
        """The share of each view's standardized variance that the other views' scores add.

        With two views it is Stewart and Love's: explained variance times squared correlation.
        """
        return tables.explained_variance(self._result, by_others=True)

    def top_features(self, n: int = 10, test: FeatureTest | None = None) -> "pd.DataFrame":
        """The ``n`` largest loadings of each component and view, with any ``feature_test``."""
        return tables.top_features(self._result, n, test)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing in ("drop", "em")
        return tags

    def __getstate__(self) -> dict[str, Any]:
        with lock_of(self):
            return super().__getstate__() | {"_state": self._state and for_pickle(self._state)}

    def _method(self) -> Method:
        raise NotImplementedError

    @property
    def _result(self) -> FitResult:
        """A stream is solved now, under the lock that keeps other threads' batches out."""
        if isinstance(state := self._fitted, FitResult):
            return state
        with lock_of(self):
            if isinstance(state := self._state, Stream) and state.result is None:
                self._state = state = replace(state, result=state.solve())
            return state.solve() if isinstance(state, Stream) else state

    def _source(
        self, X: Any, arguments: RowArguments, options: Options, schema: Schema | None = None
    ) -> Source:
        """X as rows to fit, which may add levels to the schema of any earlier batches."""
        settings = self.views, options.missing, schema, None, type(self).__name__
        return open_source(X, arguments, *settings, new_levels=True, dependence=options.dependence)

    def _open(self, X: Any, *arguments: Any, **named: Any) -> tuple[FitResult, Source]:
        """One result for a whole call, and X as rows to be read as the fitted ones were."""
        result = self._result
        return result, result.open(X, RowArguments(*arguments, **named), type(self).__name__)

    def _for_file(self, sensitive: bool) -> tuple[dict[str, Any], Any]:
        with lock_of(self):
            return self.get_params(deep=False), self._state and for_file(self._state, sensitive)


def settings_of(model: LinearEstimator) -> tuple[Method, Options]:
    """Check a model's parameters, and return them as values that ``set_params`` cannot reach."""
    model._is_consensus()
    return model._method(), Options(
        copy.copy(model.shrinkage),
        model.missing,
        model.random_state,
        model.dependence,
        model.robust,
    )


def result_of(model: LinearEstimator) -> FitResult:
    return model._result
