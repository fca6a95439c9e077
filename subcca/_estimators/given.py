"""Rows or moments that are passed to a fitted model, for it to be judged on."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from subcca._estimators.scoring import LinearScores
from subcca._inference.comparison import CROWDED_ROWS
from subcca._inference.evidence import Evidence
from subcca._moments import routes
from subcca._moments.intake import Intake
from subcca._moments.moments import Moments, from_pool
from subcca._moments.pool import Policy
from subcca._runtime import arguments
from subcca._runtime.kernels import Array
from subcca._runtime.threads import blas_for_rows
from subcca._spectral.components import score_covariances
from subcca._spectral.whitening import plain
from subcca._study.study import Study
from subcca._views import inputs
from subcca._views.cases import Extras
from subcca._views.pooling import pooled_layout


class Data(NamedTuple):
    """Rows that were passed to a fitted model."""

    evidence: Evidence
    directions: list[Array]  # the model's, in these rows' whitened coordinates
    held_out: bool


class Given(LinearScores):
    """Mixed into the linear estimators."""

    n_samples_: int
    _missing: str

    @contextmanager
    def _given(self, X: Any, extras: Extras, random_state: Any) -> Iterator[Data]:
        """Read rows or moments, and hold BLAS's threads while they are worked on."""
        self._require_fitted()
        seed, layout = arguments.seed(random_state), self._schema.layout
        encoding = self._adjustment.encoding if self._adjustment else None
        if isinstance(X, Moments):
            refuse_extras(extras)
            self._require_as_fitted(X.given)
            if (shared := pooled_layout(layout, X.layout)).widths != layout.widths:
                raise ValueError("These moments have levels that fit never saw. Fit on them.")
            if X.pool and (pool := X.pool.coded_like(encoding)) is not X.pool:
                X = from_pool(pool)
            study, n = partial(Study.of_moments, X.arranged_as(shared)), X.n
        elif routes.needs_pool(X, self._missing, extras):
            self._require_as_fitted(extras.beside(X).given)
            policy = Policy(holds_rows=not routes.is_dask(X))
            intake = Intake(None, self._missing, policy, type(self).__name__, self._schema, True)
            pool = routes.pooled(X, extras, intake).coded_like(encoding)
            study, n = partial(Study.of_pool, pool), pool.count.n
        else:
            self._require_as_fitted((extras := extras.beside(X)).given)
            rows = self._read(X)
            inputs.require_all(rows, "Error bars need every view.")
            study, n = partial(Study.read, rows, self._missing, extras, encoding), len(rows)
        with blas_for_rows(n, layout.widths):
            evidence = Evidence(study(), seed)
            factors = evidence.moments.factors
            directions = [factor.directions(w) for factor, w in zip(factors, self.weights_)]
            yield Data(evidence, directions, not self._was_fitted_on(evidence.moments, directions))

    def _was_fitted_on(self, moments: Moments, directions: list[Array]) -> bool:
        """Other rows would not give the same count, means and covariances of the scores."""
        if moments.n != self.n_samples_:
            return False
        for mean, fitted, factor in zip(moments.means, self.means_, moments.factors):
            if (np.abs(mean - fitted) > 1e-5 * factor.scale + 1e-6 * np.abs(fitted)).any():
                return False
        found = score_covariances(plain(moments), directions)
        return bool(np.allclose(found, self.pair_correlations_, rtol=0, atol=1e-5))


def refuse_extras(extras: Extras) -> None:
    if extras.given:
        raise ValueError(
            f"Moments have no rows to apply {extras.given[0]} to. Pass the rows, or give weights "
            "and confounds to Moments.from_views."
        )


def require_fitted_rows(data: Data, method: str) -> None:
    evidence = data.evidence
    ample = evidence.moments.effective_n >= CROWDED_ROWS * len(evidence.moments.whitened)
    if not (evidence.is_from_rows or (ample and evidence.has_groups)):
        raise ValueError(
            f"{method} resamples rows, and these moments have too few groups of them, or too few "
            "rows for their columns. Pass the fitted rows in memory, or use certify or "
            "classical_test."
        )
    if data.held_out:
        raise ValueError(
            f"These are not the rows that the model was fitted on, and {method} is about that fit. "
            "Pass the fitted rows and weights, or fit on these. certify takes held-out rows."
        )
