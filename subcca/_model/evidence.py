"""``Evidence``: a fit with some rows, and the tests and refits that its error bars share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.draws import Draws
from subcca._base.kernels import Array
from subcca._data.prepare import choose_encoding
from subcca._inference.permutation import PermutationTest, stepwise_test
from subcca._input.rows import Rows
from subcca._input.source import Source
from subcca._model.crossfit import N_SPLITS, CrossFit, cross_fit, splits_of
from subcca._model.project import read_views, refuse_moments
from subcca._model.result import FitResult
from subcca._model.validate import Checked, data_for, without_outliers
from subcca._moments.moments import Moments
from subcca._spectral.whitening import whiten

SIGNIFICANCE = 0.05
NOT_SIGNIFICANT = "cannot be told from noise"
NO_REFIT = "the rows of some fold cannot give this many components"


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each part is computed when it is first asked for."""

    result: FitResult
    source: Source
    checked: Checked
    n_resamples: int
    n_jobs: int | None
    cv: Any

    @property
    def has_rows(self) -> bool:
        """Whether there are rows to refit on, and not only their sums."""
        in_memory = self.source.is_on_host and not isinstance(self.source.X, Moments)
        return in_memory and self.checked.data.diagnostics.dependence != "long"

    @cached_property
    def rows(self) -> Rows:
        """In memory, and without those that the fit set aside."""
        refuse_moments(self.source.X)
        return without_outliers(choose_encoding(self.source.read(check=True))[0], self.checked.data)

    @cached_property
    def test(self) -> PermutationTest:
        result, data = self.result, self.checked.data
        count = checks.resamples(self.n_resamples, 0.5)
        draws = Draws(count, checks.n_threads(self.n_jobs))
        self.checked.require_fitted_rows("permutation_test")
        whitening = whiten(data.moments, result.shrinkage.tolist())
        resampler = replace(data.resampler)  # which starts from the seed again
        pairwise = result.solution.pairwise_ranks is not None
        test = stepwise_test(whitening, resampler, result.components, pairwise, draws)
        return replace(test, pvalues=result.solution.pvalues(test.pvalues))

    @cached_property
    def n_significant(self) -> int:
        """The components that passed the fit's own test of rank, or else the permutation test."""
        if checks.is_auto(self.result.method.n_components):
            return self.result.components.k * self.result.solution.is_significant
        return int(np.sum(self.test.pvalues <= SIGNIFICANCE))

    @cached_property
    def cross_fit(self) -> CrossFit:
        rows, data = self.rows, self.checked.data
        splits = splits_of(self.cv, read_views(self.source), rows, data)
        return cross_fit(self.result, rows, data, splits, self.n_jobs)

    def held_out_intervals(self, level: float) -> Array:
        """NaN for what may be noise, whose out-of-fold correlation varies more than it seems."""
        limits = self.cross_fit.intervals(level, self.result.components.correlations)
        limits[self.n_significant :] = np.nan
        return limits


@contextmanager
def evidence_for(
    result: FitResult,
    source: Source,
    n_resamples: int,
    n_jobs: int | None,
    random_state: Any,
    cv: Any = N_SPLITS,
) -> Iterator[Evidence]:
    checks.n_threads(n_jobs)
    with data_for(result, source, random_state) as checked:
        yield Evidence(result, source, checked, n_resamples, n_jobs, cv)
