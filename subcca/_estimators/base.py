"""What both linear estimators do: read views, measure them, and fit weights."""

import warnings
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags

from subcca._estimators import parameters
from subcca._estimators.disclosure import refuse_own_effects, refuse_telling_scores, turned
from subcca._estimators.given import refuse_extras
from subcca._estimators.reconstruction import Reconstruction
from subcca._estimators.remarks import (
    cautions_about,
    check_support,
    remarks_about,
)
from subcca._estimators.reports import Reports
from subcca._estimators.transformer import refuse_moments
from subcca._inference.evidence import Evidence
from subcca._inference.noise import Noise
from subcca._inference.targets import is_saturated
from subcca._moments import routes
from subcca._moments.checkpoint import packed
from subcca._moments.groups import WIDEST
from subcca._moments.intake import Intake
from subcca._moments.moments import Moments
from subcca._moments.pool import Policy, Pool
from subcca._moments.privacy import require_crowd
from subcca._runtime import arguments
from subcca._runtime.kernels import Array
from subcca._runtime.threads import blas_for, blas_for_rows
from subcca._spectral.components import Components, mean_over_pairs
from subcca._spectral.whitening import Whitening, whiten
from subcca._study.completion import Completer
from subcca._study.study import Study
from subcca._views import holes, inputs
from subcca._views.cases import MISSING, Extras
from subcca._views.inputs import Schema
from subcca._views.layout import spans


class Fit(NamedTuple):
    """What one estimator adds to the common fit."""

    directions: list[Array]
    attributes: dict[str, Any]
    cautions: list[Warning]


class Solution(NamedTuple):
    """A fit's whole state, before a model takes it on."""

    schema: Schema
    attributes: dict[str, Any]
    cautions: list[Warning]


class LinearEstimator(Reconstruction, Reports):
    """Base class. A subclass gives ``_check_parameters`` and ``_solve``."""

    n_components: Any
    views: Any
    shrinkage: Any
    missing: str
    random_state: Any
    _stream: Pool | None = None  # what partial_fit has been given
    _sums: Moments | Pool | None = None  # what fit was given, if partial_fit can add to it
    _lone: list[int]  # the columns in which only one subject or two differ, through all views

    # A splitter's groups may be a few sites, so they come only on request.
    __metadata_request__fit: ClassVar = {"confounds": True, "groups": False}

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
            Rows with the same label, such as a family's, count as dependent in automatic ranks.
        """
        self._check_parameters()
        extras = Extras(sample_weight, confounds, groups)
        if isinstance(X, Moments):
            schema = self._schema_of_moments(X, extras)
            with blas_for(len(X.whitened)):
                solution = self._solution(Study.of_moments(X), schema, X.given, sums=X)
        elif routes.needs_pool(X, self.missing, extras):
            intake = Intake(self.views, self.missing, Policy(grouped=self._tests_ranks()))
            solver = clone(self) if routes.is_dask(X) else self  # which goes to a worker
            solution = routes.pooled(X, extras, intake, solver._solve_all)
        else:
            solution = self._solve_in_memory(X, extras)
        self._adopt(solution, _stream=None)
        return self

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        confounds: Any = None,
        groups: Any = None,
    ) -> Any:
        """Fit, then transform the same rows."""
        refuse_moments(X)
        self.fit(X, y, sample_weight, confounds, groups)
        # A subclass's transform may take X alone.
        return self.transform(X) if confounds is None else self.transform(X, confounds)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing in ("drop", "em")
        return tags

    def _adopt(self, solution: Solution, **state: Any) -> None:
        for caution in solution.cautions:
            warnings.warn(caution, stacklevel=3)
        self._set_fitted(solution.schema, solution.attributes | state)

    def _fit(self, study: Study, schema: Schema) -> None:
        self._adopt(self._solution(study, schema, ())._replace(cautions=[]))

    def _solve_in_memory(self, X: Any, extras: Extras) -> Solution:
        views, schema = inputs.read_for_fit(X, self.views, confounds_ok=True)
        inputs.require_several(schema.layout)
        extras = extras.beside(views)
        given = extras.given
        if (
            given
            and not self._tests_ranks()
            and routes.is_quicker_pooled(views, self.missing, extras)
        ):
            intake = Intake(None, self.missing, Policy(grouped=False), schema=schema, fixed=True)
            return self._solve_all(intake.pool(views, extras))
        with blas_for_rows(len(views), schema.layout.widths):
            study = Study.read(views, self.missing, extras)
            plain = not (given or study.missing_share or is_saturated(study.moments))
            if plain and study.moments.ranks != list(schema.layout.widths):
                # An empty column counts as 0 here, which later rows must not be added to.
                plain = not any(map(holes.has_empty_column, views.blocks))
            return self._solution(study, schema, given, study.moments if plain else None)

    def _solve_pool(self, pool: Pool, sums: Pool | None = None) -> Solution:
        inputs.require_several(pool.schema.layout)
        if pool.tally and pool.width > WIDEST and not pool.is_crowded and self._tests_ranks():
            raise ValueError(
                f"Automatic ranks need the rows of more than {WIDEST:,} columns in memory, without "
                f"a copy for weights or confounds, and these have {pool.width:,}. Give the ranks "
                "as integers, such as those of a fit on a sample of the rows."
            )
        with blas_for(min(pool.count.n, pool.width)):
            return self._solution(Study.of_pool(pool), pool.schema, pool.given, sums)

    def _solve_all(self, pool: Pool) -> Solution:
        """Also keeps the sums, for ``partial_fit``, unless they would be much like the rows."""
        with blas_for(min(pool.count.n, pool.width)):
            pool = pool.tallied(self._tests_ranks()) if pool.tally else pool
            sums = pool.ungrouped() if pool.count.n > pool.width else None
        return self._solve_pool(pool, sums)

    def _solution(
        self, study: Study, schema: Schema, given: tuple[str, ...], sums: Any = None
    ) -> Solution:
        moments = study.moments
        check_support(moments)
        whitening = whiten(moments, parameters.shrinkage(self.shrinkage, study))
        evidence = Evidence(study, arguments.seed(self.random_state))
        fit = self._solve(whitening, evidence)
        components = Components.from_directions(whitening, fit.directions)
        cautions = (
            cautions_about(whitening, evidence, parameters.is_auto(self.shrinkage)) + fit.cautions
        )
        completers, lone = None, moments.lone
        places = lone.nonzero()[0].tolist()
        if self.missing != "error":
            parts = zip(moments.factors, spans(moments.widths))
            completers = [Completer.of(own, moments.effective_n, lone[span]) for own, span in parts]
        fitted = {
            "_pilot": None if is_saturated(moments) or study.low_rank_because else moments.whitened,
            "_noise": Noise(study.independent_n, moments.ranks, whitening.maps, bool(places)),
            "_lone": places,
            "_structure": components.structure,
            "_adjustment": study.adjustment,
            "_completers": completers,
            "_missing": self.missing,
            "_fitted_with": given,
            "_sums": sums,
            "_pending": None,
            "_tested": parameters.is_auto(self.n_components),
            "_remarks": [*remarks_about(study, given), *map(str, cautions)],
            "n_samples_": moments.n,
            "effective_n_": float(moments.effective_n),
            "means_": [mean.copy() for mean in moments.means],
            "shrinkage_": np.array(whitening.shrinkage),
            "weights_": components.weights,
            "loadings_": components.loadings,
            "pair_correlations_": components.pair_correlations,
            "canonical_correlations_": mean_over_pairs(components.pair_correlations),
        }
        return Solution(schema, fitted | fit.attributes, cautions)

    def _check_parameters(self) -> None:
        parameters.count_or_auto("n_components", self.n_components)
        arguments.number("significance", self.significance, 0, 1, ends="()")
        arguments.choice("missing", self.missing, MISSING)
        self._is_consensus()

    def _solve(self, whitening: Whitening, evidence: Evidence) -> Fit:
        raise NotImplementedError

    def _tests_ranks(self) -> bool:
        return parameters.is_auto(self.n_components)

    def _schema_of_moments(self, moments: Moments, extras: Extras) -> Schema:
        refuse_extras(extras)
        inputs.check_split(moments.layout, self.views, pooled=bool(moments.pool))
        inputs.require_several(moments.layout)
        return moments.pool.schema if moments.pool else Schema.side_by_side(moments.layout)

    def _for_file(self, sensitive: bool) -> Self:
        if sensitive and self._sums is not None:
            sums = self._sums if isinstance(self._sums, Pool) else self._sums.as_pool()
            return self._twin(_sums=packed(sums))
        self._require_fitted()
        if sensitive:
            return self._twin()
        require_crowd(self.n_samples_, self.effective_n_)
        refuse_own_effects(self._adjustment)
        pilot, ranks = self._pilot, self._noise.ranks
        if self._lone:
            refuse_telling_scores(self._structure, np.array(self._lone), ranks, self._schema.layout)
            pilot = None if pilot is None else turned(pilot, ranks)
        return self._twin(_sums=None, _pilot=pilot, _noise=self._noise.for_sharing())
