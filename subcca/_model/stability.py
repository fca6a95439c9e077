"""``stability``: how far fits on disjoint halves of the rows agree."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._base.text import table
from subcca._base.threads import in_threads
from subcca._model.crossfit import folds_of, refit, scores_of
from subcca._model.evidence import Evidence
from subcca._model.result import FitResult


@dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """Means over random splits of the rows into halves. 1 is full agreement, and 0 none.

    Attributes
    ----------
    scores : array of shape (n_components, n_views)
        The correlation between the scores that the two fits give the same rows.
    loadings : array of shape (n_components, n_views)
        Tucker's congruence of their loadings, which is the cosine between them.
    agreement : array of shape (n_components,)
        The mean of ``scores`` over the views.
    frequencies : list of arrays of shape (n_columns, n_components), or None
        For a sparse model: the share of the halves' fits that keep each column.
    view_names : tuple
    """

    scores: Array
    loadings: Array
    view_names: tuple[object, ...]
    frequencies: list[Array] | None = None

    @property
    def agreement(self) -> Array:
        return self.scores.mean(axis=1)

    def __repr__(self) -> str:
        rows = [
            (a + 1, name, f"{self.scores[a, i]:.2f}", f"{self.loadings[a, i]:.2f}")
            for a in range(len(self.scores))
            for i, name in enumerate(self.view_names)
        ]
        header = ("component", "view", "scores", "loadings")
        return table("Agreement between fits on disjoint halves of the rows", header, rows)


def stability(evidence: Evidence, n_splits: int) -> Stability:
    n_splits = checks.count("n_splits", n_splits)
    evidence.checked.require_fitted_rows("stability")
    result, rows, data = evidence.result, evidence.rows, evidence.checked.data
    names, rng = result.schema.layout.names, data.resampler.rng
    if not result.components.k:
        return Stability(np.zeros((0, len(names))), np.zeros((0, len(names))), names)
    roots = (
        np.ones((rows.n, 1))
        if rows.weights is None
        else np.sqrt(rows.weights / rows.weights.max())[:, None]
    )
    full = np.nan_to_num(scores_of(result, rows)) * roots

    def matched(half: Array) -> tuple[Array, list[Array], Array]:
        """A half's scores for all rows, loadings and support, in the full fit's order and signs."""
        fit = refit(result, rows[np.flatnonzero(half)])
        scores = np.nan_to_num(scores_of(fit, rows)) * roots
        matching = _matching(np.sum(scores[:, half].mT @ full[:, half], axis=0))
        support = np.vstack(fit.solution.support or [np.zeros((0, len(matching)))])
        return scores @ matching, [x @ matching for x in _loadings(fit)], support @ np.abs(matching)

    def agreement(first: Array) -> tuple[Array, Array, Array]:
        (a, of_a, in_a), (b, of_b, in_b) = matched(first), matched(~first)
        # A fit's scores are larger on its own rows, so each half is scaled alone.
        scores = np.mean([_cosines(a[:, half], b[:, half]) for half in (first, ~first)], axis=0)
        return scores.T, np.transpose([*map(_cosines, of_a, of_b)]), (in_a + in_b) / 2

    halves = [folds_of(data, 2, rng, split / n_splits / 2) == 0 for split in range(n_splits)]
    try:
        threads = checks.n_threads(evidence.n_jobs)
        found = in_threads(agreement, halves, threads=threads, stage="refits")
    except ValueError as error:
        raise ValueError(f"Half of these rows are too few for this fit. {error}") from error
    scores, loadings, kept = (np.mean(part, axis=0) for part in zip(*found))
    frequencies = [kept[span] for span in spans(result.schema.layout.widths)] if len(kept) else None
    return Stability(scores, loadings, names, frequencies)


def _loadings(fit: FitResult) -> list[Array]:
    return [loadings[:, : fit.components.k] for loadings in fit.components.loadings]


def _matching(covariances: Array) -> Array:
    """The signed permutation that pairs two sets of components best. It does not mix them."""
    pairs, matrix = linear_sum_assignment(-np.abs(covariances)), np.zeros(covariances.shape)
    matrix[pairs] = np.copysign(1, covariances[pairs])
    return matrix


def _cosines(a: Array, b: Array) -> Array:
    sizes = np.linalg.norm(a, axis=-2) * np.linalg.norm(b, axis=-2)
    return np.asarray(np.sum(a * b, axis=-2) / (sizes + 1e-300))
