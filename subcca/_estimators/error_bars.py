"""The methods that say how far a fit can be trusted."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from subcca._estimators import parameters
from subcca._estimators.given import Data, Given, require_fitted_rows
from subcca._inference.certificate import NOTHING_FOUND, Bound, Certificate, resampled_bounds
from subcca._inference.evidence import Evidence
from subcca._inference.intervals import Intervals, intervals
from subcca._inference.noise import Noise
from subcca._inference.permutation import PermutationTest, stepwise_test
from subcca._inference.targets import GccaTarget, Target, obstacle, too_few_rows
from subcca._inference.wedin import proven_bounds
from subcca._moments.moments import whitened_moments
from subcca._planning.pilot import Plan, no_plan, plan_from_pilot
from subcca._planning.plan import Goal
from subcca._runtime import arguments
from subcca._runtime.batches import Resampler, progress
from subcca._runtime.kernels import Array
from subcca._runtime.threads import blas_for
from subcca._spectral.whitening import whiten
from subcca._study.study import Study
from subcca._views.cases import Extras

_ALIKE = (
    "This allows for groups like the pilot's at their worst, with alike rows in each. Pass X= and "
    "groups= to measure how alike they are, which may take fewer rows."
)


class ErrorBars(Given):
    """Mixed into the linear estimators."""

    shrinkage_: Array
    canonical_correlations_: Array
    effective_n_: float
    _noise: Noise
    _target: Target
    _pilot: Array | None  # the whitened covariance, where rows are enough to plan from it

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

        Parameters
        ----------
        X : views or Moments
            The fitted rows. Other rows of the same population serve as held-out data.
        level : float, default 0.95
        method : {"bootstrap", "gaussian", "wedin"}, default "bootstrap"
            "gaussian" needs only moments, and assumes Gaussian rows. So does "wedin", the papers'
            proven and far wider bound, for two views or the filter.
        n_resamples : int, default 999
        groups : array of shape (n_samples,), optional
            Rows with the same label, such as a family's, are resampled together.
        confounds, sample_weight : optional
            As in ``fit``. Like ``groups``, each is required if the fit had it.
        n_jobs : int, optional
            Threads for the resamples: -1 for all cores, and by default as many as BLAS may use.
            The result does not depend on it.
        random_state : int, Generator, RandomState or None, default 0
        """
        level = arguments.number("level", level, 0, 1, ends="()")
        arguments.choice("method", method, ("bootstrap", "gaussian", "wedin"))
        count = parameters.resamples(n_resamples, 1 - level) * (method != "wedin")
        extras = Extras(sample_weight, confounds, groups)
        with self._given(X, extras, random_state) as data:
            evidence, m = data.evidence, len(self.weights_)
            moments = evidence.moments
            plain_rows = groups is None and "sample_weight" not in (*extras.given, *moments.given)
            if method != "bootstrap" and (evidence.study.missing_share or not plain_rows):
                raise ValueError(
                    f"method={method!r} assumes independent rows, complete and of equal weight. "
                    "Use the default."
                )
            gcca = isinstance(self._target, GccaTarget)
            if method == "wedin" and gcca and m > 2:
                raise ValueError(
                    "The papers prove no bound for GCCA on more than two views. "
                    "Use the default method, or IntersectionFilter."
                )
            if method == "bootstrap" and evidence.views is None and not evidence.has_groups:
                raise ValueError(
                    "These moments have no rows to resample. Pass the rows, or, if they are "
                    "Gaussian, method='gaussian'."
                )
            reason = obstacle(self._target, evidence)
            if reason or not self._target.found:
                found = [Bound.none(reason or NOTHING_FOUND, count)] * m
            elif method == "wedin":
                found = proven_bounds(self._target, data.directions, evidence.moments, level)
            else:
                with progress("certify", m) as bar:
                    resampler = Resampler(count, parameters.threads(n_jobs), bar)
                    gaussian = method == "gaussian"
                    found = resampled_bounds(
                        self._target, data.directions, evidence, level, gaussian, resampler
                    )
        angles, reasons, draws, _ = zip(*found)
        return Certificate(
            np.array(angles),
            reasons,
            np.column_stack(draws),
            level,
            method,
            data.held_out,
            self._schema.layout.names,
            tuple(self._notes(data, found, method)),
        )

    def _notes(self, data: Data, bounds: list[Bound], method: str) -> Iterator[str]:
        if method != "bootstrap":
            yield "This assumes Gaussian rows."
        if data.evidence.study.regroup:
            yield (
                "This assumes holes that fall by chance, or that depend on observed values of "
                "columns that are not strongly skewed."
            )
        if any(bound.angle == 0 for bound in bounds):
            yield "A view with as many components as dimensions has no error. Try fewer."
        if not data.held_out:
            if any(bound.offset > 0.7 * bound.angle for bound in bounds):
                yield "Most of this is the effect of shrinkage. Compare a fit with shrinkage=0."
            return
        yield "These rows are not the fitted ones, and served as held-out data."
        for i, (factor, weights) in enumerate(zip(data.evidence.moments.factors, self.weights_)):
            for j in np.flatnonzero((factor.scale == 0) & weights.any(axis=1))[:1]:
                yield f"In them {self._schema.layout.column(i, j)} is constant, and goes unchecked."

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
        count, threads = parameters.resamples(n_resamples, 0.5), parameters.threads(n_jobs)
        extras = Extras(sample_weight, confounds, groups)
        with self._given(X, extras, random_state) as data, progress("permutation_test", 1) as bar:
            require_fitted_rows(data, "permutation_test")
            return stepwise_test(
                whiten(data.evidence.moments, self.shrinkage_.tolist()),
                data.evidence,
                self.canonical_correlations_,
                not isinstance(self._target, GccaTarget),
                Resampler(count, threads, bar),
            )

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
        probability ``level``. X must be the fitted rows. The parameters are those of ``certify``.
        """
        level = arguments.number("level", level, 0, 1, ends="()")
        count = parameters.resamples(n_resamples, (1 - level) / 2)
        extras = Extras(sample_weight, confounds, groups)
        with self._given(X, extras, random_state) as data, progress("intervals", 1) as bar:
            require_fitted_rows(data, "confidence_intervals")
            resampler = Resampler(count, parameters.threads(n_jobs), bar)
            return intervals(self._target, data.directions, data.evidence, level, resampler)

    def sample_size(
        self,
        angle: float | None = None,
        level: float = 0.95,
        *,
        power: float | None = None,
        significance: float = 0.05,
        X: Any = None,
        groups: Any = None,
        confounds: Any = None,
        sample_weight: Any = None,
        random_state: Any = 0,
    ) -> Plan:
        """Plan a study with this fit as its pilot; the targets are those of ``subcca.sample_size``.

        Give the fitted rows as ``X``, and any ``groups``, to allow for heavy tails and families.
        Otherwise the rows are taken to be Gaussian, and those of each fitted group to be alike.
        """
        self._require_fitted()
        goal = Goal.of(angle, level, power, significance)
        extras = Extras(sample_weight, confounds, groups)
        if X is not None:
            with self._given(X, extras, random_state) as data:
                require_fitted_rows(data, "sample_size")
                return plan_from_pilot(self._target, data.evidence, goal)
        if extras.given:
            raise ValueError(
                f"{extras.given[0]} describes the pilot's rows. Pass those too, as X=."
            )
        if self._pilot is None:
            return no_plan(self._target, goal, too_few_rows(self.effective_n_))
        seed = arguments.seed(random_state)
        with blas_for(len(self._pilot)):
            moments = whitened_moments(self._pilot, self._noise.ranks, self.n_samples_)
            evidence = Evidence(Study(replace(moments, worth=self._noise.n)), seed)
            plan = plan_from_pilot(self._target, evidence, goal)
        return replace(plan, notes=(_ALIKE,)) if "groups" in self._fitted_with else plan
