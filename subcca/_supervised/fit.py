"""``fit_outcome``: components by cross-validation, and a head on their out-of-fold scores."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from subcca._base import checks
from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.progress import reported, reporting
from subcca._base.threads import blas_for_rows
from subcca._data.dependence import REPORTED, allow_for_order
from subcca._data.options import Options
from subcca._data.prepare import Data, choose_encoding, prepare
from subcca._input.missing import is_finite
from subcca._input.rows import Rows
from subcca._input.schema import Schema
from subcca._methods.outcome import OutcomeMethod
from subcca._methods.sparse import column_counts
from subcca._model.crossfit import scores_of
from subcca._model.fit import check_support, choose_shrinkage, fit_linear
from subcca._model.notes import outlier_warnings
from subcca._model.result import FitResult
from subcca._supervised.head import ClassHead, Head, ResponseHead
from subcca._supervised.outcome import Outcome, with_outcome
from subcca._supervised.tuning import stratified_folds, tuned_shrinkage

_AUTOMATIC_SIZES = (8, 32, 128)


@saved_as("outcome_settings", "n_components n_features connection options")
@dataclass(frozen=True)
class Settings:
    n_components: Any
    n_features: Any
    connection: Any
    options: Options


@saved_as("outcome_fit", "schema settings joint head classes is_vector products")
@dataclass(frozen=True)
class OutcomeFit:
    schema: Schema  # of X
    settings: Settings
    joint: FitResult  # with the outcome as its last view
    head: Head
    classes: Array | None
    is_vector: bool
    products: Array  # to know the fitted rows by

    @cached_property
    def predictors(self) -> FitResult:
        """The joint fit without the outcome, to score new rows."""
        joint, m = self.joint, len(self.schema.layout.names)
        model = joint.confound_model
        return replace(
            joint,
            schema=self.schema,
            solution=replace(joint.solution, components=joint.components.first_views(m)),
            means=joint.means[:m],
            shrinkage=joint.shrinkage[:m],
            confound_model=model and replace(model, effects=model.effects[:m]),
            imputers=joint.imputers and joint.imputers[:m],
        )


class Labelled(NamedTuple):
    """Rows without outliers, and what they show of their dependence."""

    rows: Rows
    outcome: Outcome
    data: Data

    @classmethod
    def of(cls, rows: Rows, outcome: Outcome, options: Options) -> "Labelled":
        rows, seed = choose_encoding(rows)[0], checks.seed(options.random_state)
        data = prepare(rows, "rows", options, seed)
        check_support(data.moments)
        positions = rows.input_positions
        far, values = np.isin(positions, data.diagnostics.outliers), outcome.values
        if outcome.classes is not None and (2 * (far @ values) > values.sum(axis=0)).any():
            return cls.of(rows, outcome, replace(options, robust=False))  # a rare class is no error
        if far.any():
            rows, outcome = rows[np.flatnonzero(~far)], outcome._replace(values=values[~far])
        return cls(rows, outcome, allow_for_order(data, options.dependence))

    @property
    def weights(self) -> Array:
        return self.rows.relative_weights

    @property
    def independent_n(self) -> float:
        return float(self.data.resampler.independent_n)

    def products(self, fit: FitResult) -> Array:
        """The mean products of a fit's scores and the outcome, which other rows would not give."""
        scores = np.nan_to_num(scores_of(fit, self.rows))
        return np.asarray(scores.mT * self.weights @ self.outcome.values / self.weights.sum())

    @property
    def folds(self) -> Array:
        return stratified_folds(self.data, self.outcome.values, self.outcome.classes is not None)


def fit_outcome(rows: Rows, outcome: Outcome, settings: Settings) -> OutcomeFit:
    with reporting("fit"), blas_for_rows(rows.n, rows.schema.layout.widths):
        labelled = Labelled.of(rows, outcome, settings.options)
        values, weights, folds = labelled.outcome.values, labelled.weights, labelled.folds
        joint = replace(with_outcome(labelled.rows, values), groups=None)
        plain = replace(settings.options, dependence="none", robust=False)
        candidates = _candidates(settings, labelled.data, joint, folds, plain)
        fits = [fit_linear(joint, *candidate) for candidate in candidates]
        scores = out_of_fold(fits, joint, folds)
        kind = ResponseHead if outcome.classes is None else ClassHead
        heads = [kind.fit(own, values, weights, labelled.independent_n) for own in scores]
        losses = np.array([_losses(*pair, values) for pair in zip(heads, scores)])
        head = heads[best := _choose(losses, weights, [fit.method for fit in fits])]
        if isinstance(head, ClassHead):
            head = head.calibrated(scores[best], values, weights, folds)
    diagnostics, fit = labelled.data.diagnostics, fits[best]
    raised = (*outlier_warnings(diagnostics, settings.options), *fit.warnings)
    fit = replace(
        fit,
        dependence=REPORTED.get(diagnostics.dependence, "none"),
        arguments=rows.arguments,
        n_outliers=len(diagnostics.outliers),
        notes=list(dict.fromkeys([*fit.notes, *map(str, raised)])),
        sums=None,
        whitened=None,
        warnings=raised,
    )
    found = OutcomeFit(
        rows.schema, settings, fit, head, outcome.classes, outcome.is_vector, np.zeros(0)
    )
    return replace(found, products=labelled.products(found.predictors))


def _candidates(
    settings: Settings, data: Data, joint: Rows, folds: Array, options: Options
) -> Iterator[tuple[OutcomeMethod, Options]]:
    """Views that follow the outcome alone get a tuned shrinkage, and linked ones the automatic."""
    moments, both = data.moments, prepare(joint, "rows", options)
    if not both.moments.ranks[-1]:
        raise ValueError("y is constant, or explained by the confounds. Check y and confounds=.")
    k = checks.count_or_auto("n_components", settings.n_components) or both.moments.ranks[-1]
    if k > (most := max(both.moments.ranks)):
        raise ValueError(f"These views cannot give {k} components. Ask for at most {most}.")
    links = [0.0, 1.0][(k > both.moments.ranks[-1]) :] if len(moments.ranks) > 1 else [0.0]
    if not checks.is_auto(settings.connection):
        links = [checks.number("connection, unless it is 'auto',", settings.connection, 0, 1)]
    if k > both.moments.ranks[-1] and not (links[0] and len(moments.ranks) > 1):
        raise ValueError(
            f"The outcome gives only {both.moments.ranks[-1]} component(s), and more need views "
            "that are connected to each other. Ask for fewer, or raise connection."
        )
    counts, widths = column_counts(settings.n_features, moments), column_counts(None, moments)
    choices = [
        [c or min(s, w) for c, w in zip(counts, widths)] for s in (*_AUTOMATIC_SIZES, max(widths))
    ]
    for sizes in (x for a, x in enumerate(choices) if x not in choices[:a]):
        for link in links:
            shrinkage = choose_shrinkage(options.shrinkage, data)
            if checks.is_auto(options.shrinkage) and not link and sizes == widths:
                shrinkage = tuned_shrinkage(both.rows, folds)
            method = OutcomeMethod(k, 0.01, link, None if sizes == widths else sizes)
            yield method, replace(options, shrinkage=[*shrinkage, 0.0])


def out_of_fold(fits: list[FitResult], rows: Rows, folds: Array) -> list[Array]:
    """Each fit's scores as (views, rows, components), from refits that never saw the row."""
    full = [scores_of(fit, rows)[:-1] for fit in fits]
    found = [np.full(scores.shape, np.nan) for scores in full]
    missing = "error" if all(map(is_finite, rows.views.blocks)) else fits[0].options.missing
    for test in (folds == fold for fold in reported("refits", np.unique(folds))):
        train = rows[np.flatnonzero(~test)]
        with suppress(ValueError):  # too few rows, or a view that is constant in them
            moments = prepare(train, "moments", replace(fits[0].options, missing=missing)).moments
            for fit, wanted, out in zip(fits, full, found):
                given = train if fit.method.needs == "rows" else moments
                refit = fit_linear(given, fit.method, replace(fit.options, missing=missing))
                for i, own in enumerate(scores_of(refit, rows)[:-1]):
                    out[i, test] = aligned(own, wanted[i], ~test, rows.weights)[test]
    for i in np.flatnonzero(np.sum(~np.isnan(found[0][..., 0]), axis=1) < 2)[:1]:
        raise ValueError(
            f"{rows.views.layout.view(i)} has too few distinct sample(s) or groups to "
            "cross-validate. Pass more rows, or leave it out."
        )
    return found


def aligned(scores: Array, wanted: Array, train: Array, weights: Array | None) -> Array:
    """A refit's scores in the full fit's coordinates, by regression on the training rows."""
    design = np.column_stack([np.ones(len(scores)), scores])
    used = train & ~np.isnan(scores[:, 0])
    roots = 1 if weights is None else np.sqrt(weights[used, None] / weights.max())
    return np.asarray(design @ np.linalg.lstsq(design[used] * roots, wanted[used] * roots, 1e-7)[0])


def only(scores: Array, views: Any) -> Array:
    """The scores with NaN for all other views."""
    return np.where(np.isin(np.arange(len(scores)), views)[:, None, None], scores, np.nan)


def _losses(head: Head, scores: Array, outcome: Array) -> Array:
    """Each row's loss from all views, plus its mean loss from each alone."""
    alone = [head.losses(head.predict(only(scores, i)), outcome) for i in range(len(scores))]
    return np.asarray(head.losses(head.predict(scores), outcome) + np.mean(alone, axis=0))


def _choose(losses: Array, weights: Array, methods: list[Any]) -> int:
    """The least loss, among the fewest columns that come within a standard error of the best."""
    shares = weights / weights.sum()
    excess = losses - losses[np.argmin((losses @ shares).round(9))]
    means = excess @ shares
    errors = np.sqrt((excess - means[:, None]) ** 2 @ shares**2)
    columns = [sum(method.sizes or [np.inf]) for method in methods]
    return int(np.lexsort((means.round(9), columns, means > errors + 1e-9))[0])
