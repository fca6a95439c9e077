"""``evaluate``: does a fit hold on new rows?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.text import percent, some, table
from subcca._data.clustered import VarianceTerms
from subcca._data.dependence import REPORTED, allow_for_order
from subcca._data.prepare import Data, prepare
from subcca._inference.held_out import FEWEST_HELD_OUT, HeldOutScores, centred
from subcca._input.align import require_one_order
from subcca._input.rows import Rows, carry_weight, read_groups, read_weights
from subcca._input.schema import Schema, require_all
from subcca._input.source import Source
from subcca._input.views import Views
from subcca._model.overlap import refuse_fitted_rows
from subcca._model.project import new_scores
from subcca._model.result import FitResult


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """How the fitted components do on new rows.

    Attributes
    ----------
    correlations : array of shape (n_components,)
        Of the scores on those rows, as a mean over the pairs of views.
    intervals : array of shape (n_components, 2)
        Each holds that correlation in the rows' population with probability ``level``.
    pvalues : array of shape (n_components,)
        One-sided, for a correlation of 0. They are not adjusted for their number.
    n_samples : int
    level : float
    notes : tuple of str
    """

    correlations: Array
    intervals: Array
    pvalues: Array
    n_samples: int
    level: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        rows = [
            (a + 1, *(f"{x:.3f}" for x in (correlation, *ends)), f"{p:.3g}")
            for a, (correlation, ends, p) in enumerate(
                zip(self.correlations, self.intervals, self.pvalues)
            )
        ]
        return table(
            f"Correlations on {self.n_samples:,} new rows, at {percent(self.level)}",
            ("component", "correlation", "lower", "upper", "p-value"),
            rows,
            self.notes,
        )


def evaluate(
    result: FitResult, source: Source, level: float, n_jobs: int | None, random_state: Any
) -> Evaluation:
    checks.n_threads(n_jobs)  # there is too little work to share
    level = checks.number("level", level, 0, 1, ends="()")
    result.require_arguments(source.arguments.names)
    if not result.components.k:
        raise ValueError("The fit has no component that all views share, so none to evaluate.")
    held_out, notes = on_new_rows(result, source, checks.seed(random_state))
    statistics = held_out.correlations, held_out.intervals(level), held_out.pvalues()
    return Evaluation(*statistics, len(held_out.weights), level, notes)


def on_new_rows(
    result: FitResult, source: Source, seed: checks.Seed
) -> tuple[HeldOutScores, tuple[str, ...]]:
    """The scores of the views that are there. Order, copies and outliers are sought among them."""
    views, scores = new_scores(result, source, source.arguments.sample_weight)
    present = [i for i, values in enumerate(scores) if values is not None]
    if len(present) < 2:
        require_all(views, "A correlation needs two views.")
    if (connected := result.components.connected) is not None and not (
        connected := connected[np.ix_(present, present)]
    ).any():
        require_all(views, "No two of the others are connected.")
    table = np.array([scores[i][:, : result.components.k] for i in present])
    rows = _rows_of(table, source, views)
    for i in (i for i, x in zip(present, rows.views.blocks) if not np.ptp(x, axis=0).any()):
        raise ValueError(
            f"{views.layout.view(i)} is constant or empty in these rows. Pass None for it."
        )
    refuse_fitted_rows(result, source, views, scores)
    options = replace(result.options, missing="error")
    data = allow_for_order(prepare(rows, "moments", options, seed), options.dependence)
    kept = ~np.isin(np.asarray(rows.positions), data.diagnostics.outliers)
    table = table[:, np.asarray(rows.positions)[kept]]
    weights = (
        np.ones(kept.sum()) if rows.weights is None else rows.weights[kept] / rows.weights.max()
    )
    table = centred(table, weights)
    terms = VarianceTerms.of(data, np.arange(len(weights)), table)
    names = [views.layout.names[i] for i in present]
    notes = [f"Only the views {some(names)} were compared."] * (len(names) < len(scores))
    return HeldOutScores(table, weights, terms, None, connected), (*notes, *_notes(data))


def _rows_of(table: Array, source: Source, views: Views) -> Rows:
    """The scores as views of their own, in the rows that have two, with 0 for what they lack."""
    sample_weight, _, labels = source.arguments
    if len(source.arguments.names) > 1:
        require_one_order(source.arguments._asdict(), len(views), views.index)
    used = np.flatnonzero(np.sum(~np.isnan(table[..., 0]), axis=0) >= 2)
    weights = None
    if sample_weight is not None:
        weights = read_weights(sample_weight, views, used)
        used, weights = used[positive := carry_weight(weights)], weights[positive]
    if len(used) < FEWEST_HELD_OUT:
        raise ValueError(
            f"Only {len(used)} rows have two views and a weight. Pass at least {FEWEST_HELD_OUT}."
        )
    groups = None if labels is None else read_groups(labels, views, used)
    scores = Views(list(np.nan_to_num(table[:, used])))
    return Rows(Schema.side_by_side(scores.layout), scores, weights, groups=groups, positions=used)


def _notes(data: Data) -> list[str]:
    diagnostics, notes = data.diagnostics, []
    if diagnostics.dependence in REPORTED:
        notes.append(f"This allows for dependence between the rows ({diagnostics.dependence}).")
    if diagnostics.outliers:
        notes.append(
            f"The rows at positions {some(diagnostics.outliers)} were set aside as outliers."
        )
    return notes
