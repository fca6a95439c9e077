"""What an outcome model can show: held-out predictions, and the columns that go with y."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from subcca._base.kernels import Array
from subcca._data.clustered import VarianceTerms
from subcca._inference.features import FeatureTest, qvalues
from subcca._input.rows import FEWEST_GROUPS, Rows
from subcca._model.associate import related_to
from subcca._model.crossfit import scores_of
from subcca._model.summary import Report, Table, shown_shrinkage
from subcca._supervised.fit import Labelled, OutcomeFit, aligned, fit_outcome, only
from subcca._supervised.head import Head


@dataclass(frozen=True, eq=False, repr=False)
class PredictionSummary(Report):
    """Print it, or show it in a notebook.

    Attributes
    ----------
    held_out : dict
        For "all views", each view alone and "no view": each measure, by name. Empty without rows.
    notes : tuple of str
    title, views
        The first line, and a column of the table of views under each heading.
    """

    title: str
    views: dict[str, list[str]]
    held_out: dict[str, dict[str, float]]
    notes: tuple[str, ...]

    def _tables(self) -> list[Table]:
        tables = [(list(self.views), list(zip(*self.views.values())))]
        if lines := self.held_out:
            cells = [(name, *(f"{x:#.3g}" for x in line.values())) for name, line in lines.items()]
            tables.append((["predicted from", *lines["all views"]], cells))
        return tables


def summarize(fit: OutcomeFit, labelled: Labelled | None, model: str) -> PredictionSummary:
    result, layout = fit.predictors, fit.schema.layout
    views = {"view": [*map(str, layout.names)], "columns": [*map(str, layout.widths)]}
    if support := result.solution.support:
        views["kept"] = [str(used.any(axis=1).sum()) for used in support]
    else:
        views["shrinkage"] = [*map(shown_shrinkage, result.shrinkage)]
    title = f"{model} on {result.n_samples:,} distinct rows: {result.components.k} component(s)"
    link = getattr(result.method, "connection", 0)
    notes = [*result.notes, f"The views are connected to each other with weight {link:g}."]
    held_out = {}
    if labelled is None:
        notes.append("Pass X and y to summary for held-out predictions.")
    else:
        held_out = dict(_held_out(fit, labelled))
        notes.append(
            "Each row is predicted by a model that was tuned and fitted without it, in five folds. "
            "A view alone is judged on the rows that have it."
        )
        if count := len(labelled.data.diagnostics.outliers):
            notes.append(f"{count:,} outlying row(s) were set aside, and are not in these figures.")
    return PredictionSummary(title, views, held_out, tuple(notes))


def refits(fit: OutcomeFit, labelled: Labelled) -> Iterator[tuple[Array, Head, Array]]:
    """Each fold's rows; and a whole new fit's head, and its scores for all rows."""
    own = labelled.products(fit.predictors)
    if (
        own.shape != fit.products.shape
        or np.abs(own - fit.products).max() > 1e-5 * np.abs(own).max()
    ):
        raise ValueError(
            "These are not the rows, y and weights that the model was fitted on, so refits on them "
            "would say nothing of it. Pass those, or judge it on new rows with score."
        )
    rows, outcome, folds = labelled.rows, labelled.outcome, labelled.folds
    settings = replace(fit.settings, options=replace(fit.settings.options, robust=False))
    for test in (folds == fold for fold in np.unique(folds)):
        train = _with_groups_kept(rows[np.flatnonzero(~test)])
        refit = fit_outcome(train, outcome._replace(values=outcome.values[~test]), settings)
        yield test, refit.head, scores_of(refit.predictors, rows)


def held_out_scores(fit: OutcomeFit, labelled: Labelled) -> Array:
    """In the fit's coordinates, as (views, rows, components)."""
    full = scores_of(fit.predictors, labelled.rows)
    found = np.empty(full.shape)
    for test, _, scores in refits(fit, labelled):
        found[:, test] = [
            aligned(*pair, ~test, labelled.weights)[test] for pair in zip(scores, full)
        ]
    return found


def _with_groups_kept(rows: Rows) -> Rows:
    """A fold may have too few groups to resample, which only costs its inner tuning a little."""
    return (
        rows
        if rows.groups is None or rows.groups.max() >= FEWEST_GROUPS
        else replace(rows, groups=None)
    )


def _held_out(fit: OutcomeFit, labelled: Labelled) -> Iterator[tuple[str, dict[str, float]]]:
    names, values = fit.schema.layout.names, labelled.outcome.values
    subsets = {"all views": list(range(len(names)))}
    subsets |= {f"{name} alone": [i] for i, name in enumerate(names) if len(names) > 1}
    subsets["no view"] = []
    predicted, present = (
        np.zeros((len(subsets), *values.shape)),
        np.ones((len(subsets), len(values))),
    )
    for test, head, scores in refits(fit, labelled):
        for s, views in enumerate(subsets.values()):
            predicted[s, test] = head.predict(only(scores[:, test], views))
            present[s, test] = not views or ~np.isnan(scores[views][:, test, 0]).all(axis=0)
    for name, guesses, weights in zip(subsets, predicted, present * labelled.weights):
        yield name, _measures(fit, guesses, values, weights / weights.sum())


def _measures(fit: OutcomeFit, predicted: Array, values: Array, shares: Array) -> dict[str, float]:
    if fit.classes is None:
        errors, spread = (shares @ (values - x) ** 2 for x in (predicted, shares @ values))
        found = {"R²": 1 - np.mean(errors[spread > 0] / spread[spread > 0])}
        found["root mean squared error"] = np.sqrt(errors.mean())
    else:
        right, sizes = shares * (predicted.argmax(axis=1) == values.argmax(axis=1)), shares @ values
        found = {
            "accuracy": right.sum(),
            "balanced accuracy": np.mean((right @ values)[sizes > 0] / sizes[sizes > 0]),
            "log loss": shares @ fit.head.losses(predicted, values),
        }
    return {name: float(value) for name, value in found.items()}


def feature_test(fit: OutcomeFit, labelled: Labelled) -> FeatureTest:
    """The outcome is no fitted score, so its test needs no refits."""
    rows, values = labelled.rows, labelled.outcome.values
    terms = VarianceTerms.of(labelled.data, np.arange(rows.n), scores_of(fit.predictors, rows))
    pvalues = [
        np.nan_to_num(related_to(values, x, rows, terms)[2], nan=1) for x in rows.views.blocks
    ]
    own = fit.predictors.components.pair_correlations.copy()
    return FeatureTest(pvalues, qvalues(pvalues), None, (), fit.schema.layout, own, "the outcome")
