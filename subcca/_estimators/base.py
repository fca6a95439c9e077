"""What both linear estimators do: read views, measure them, and fit weights."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from subcca._estimators import parameters
from subcca._estimators.error_bars import ErrorBars
from subcca._estimators.transformer import ViewTransformer
from subcca._inference.evidence import Evidence
from subcca._inference.targets import is_saturated
from subcca._moments.moments import Moments, measure
from subcca._moments.repeats import repeated_columns
from subcca._moments.scores import project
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


class LinearEstimator(ViewTransformer, ErrorBars, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Base class. A subclass gives ``_check_parameters`` and ``_solve``."""

    n_components: Any
    views: Any
    shrinkage: Any
    significance: float
    random_state: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on a list or dict of views, ``Views``, one table with ``views=``, or ``Moments``.

        ``y`` is ignored. If the call fails, the model stays as it was.
        """
        self._check_parameters()
        views, schema = self._read_for_fit(X)
        n_rows = X.n if views is None else len(views)
        with blas_for(sum(min(width, n_rows) for width in schema.layout.widths)):
            moments, views = (X, None) if views is None else measure(views)
            check_support(moments)
            whitening = whiten(moments, parameters.shrinkage(self.shrinkage, moments))
            evidence = Evidence(moments, views, parameters.seed(self.random_state))
            fit = self._solve(whitening, evidence)
            components = Components.from_directions(whitening, fit.directions)
            cautions = _cautions(whitening, evidence) + fit.cautions
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        self._replace_fit(schema, whitening, components, fit.attributes)
        return self

    def _check_parameters(self) -> None:
        parameters.count_or_auto("n_components", self.n_components)
        parameters.number("significance", self.significance, 0, 1, ends=False)
        self._is_consensus()

    def _solve(self, whitening: Whitening, evidence: Evidence) -> Fit:
        raise NotImplementedError

    def _read_for_fit(self, X: Any) -> tuple[Views | None, Schema]:
        views: Views | None = None
        if isinstance(X, Moments):
            inputs.check_split(X.layout, self.views)
            schema = Schema.side_by_side(X.layout)
        else:
            views, schema = inputs.read_for_fit(X, self.views)
        inputs.require_several(schema.layout)
        return views, schema

    def _replace_fit(
        self, schema: Schema, whitening: Whitening, components: Components, extra: dict[str, Any]
    ) -> None:
        fitted = {
            "_pilot": None if is_saturated(whitening.moments) else whitening.plain,
            "n_samples_": whitening.moments.n,
            "means_": [mean.copy() for mean in whitening.moments.means],
            "shrinkage_": np.array(whitening.shrinkage),
            "weights_": components.weights,
            "loadings_": components.loadings,
            "pair_correlations_": components.pair_correlations,
            "canonical_correlations_": mean_over_pairs(components.pair_correlations),
        }
        self._set_fitted(schema, fitted | extra)

    def _project(self, views: Views) -> list[Any]:
        return project(views, self.means_, self.weights_)

    def _score_widths(self) -> list[int]:
        return [weights.shape[1] for weights in self.weights_]


def check_components(k: int, layout: Layout, ranks: list[int], alternative: str = "") -> None:
    """Refuse more components than the narrowest view has dimensions."""
    if k > (least := min(ranks)):
        raise ValueError(
            f"{layout.view(ranks.index(least))} has rank {least}, so it cannot give {k} "
            f"components. Ask for at most {least}{alternative}."
        )


def check_support(moments: Moments) -> None:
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
