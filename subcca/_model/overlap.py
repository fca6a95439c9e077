"""Whether supposedly new rows are mostly the fitted ones. A model keeps no rows to compare with."""

from contextlib import suppress

import numpy as np
from scipy import special

from subcca._base.kernels import Array
from subcca._base.linalg import TALL_RATIO, reciprocal
from subcca._input.blocks import dense
from subcca._input.source import Source
from subcca._input.views import Views
from subcca._model.project import adjusted, encoded_confounds
from subcca._model.result import FitResult
from subcca._model.validate import fitted_data
from subcca._moments.scores import correlations

_LEVEL, _MOST_COLUMNS = 1e-3, 2000


def refuse_fitted_rows(result: FitResult, source: Source, views: Views, scores: list) -> None:
    is_whole = all(values is not None for values in scores)
    if (is_whole and fitted_data(result, source, len(views))) or _seem_fitted(
        result, source, views, scores
    ):
        raise ValueError(
            "These are the fitted rows, or most of them are, and on those even noise correlates. "
            "Pass only new rows, or exactly the fitted ones to summary, which cross-validates."
        )


def _seem_fitted(result: FitResult, source: Source, views: Views, scores: list) -> bool:
    """Some of the fitted rows have nearly their correlations, and means too close for new rows.

    Either alone can be innocent: in a strong component, or in cohorts that were harmonized.
    """
    present = [i for i, values in enumerate(scores) if values is not None]
    n, k = len(views), result.components.k
    tolerance = 0.1 / np.sqrt(n)
    if result.effective_n < TALL_RATIO * sum(sorted(result.null_model.ranks)[-2:]):
        tolerance += 4 * np.sqrt(abs(1 / n - 1 / result.n_samples))  # else little is overfitted
    with suppress(ValueError):  # a new site, or too few rows, which is for the caller to say
        own = [scores[i][:, :k] for i in present]
        both = correlations(own), result.components.pair_correlations[np.ix_(present, present)]
        gaps = np.subtract(*np.arctanh(np.clip(both, -0.9999, 0.9999)))
        sizes = np.log(np.nanstd(own, axis=1, ddof=1) + 1e-300)
        if max(np.abs(gaps).max(), np.abs(sizes).max()) <= tolerance:
            confounds = encoded_confounds(result, source.arguments.confounds, views)
            return _pvalue_of_means(result, adjusted(result, views, confounds), present) < _LEVEL
    return False


def _pvalue_of_means(result: FitResult, views: Views, present: list[int]) -> float:
    """The chance that new rows' means lie this close to the fitted ones (Satterthwaite)."""
    parts: list[Array] = []
    for i in present:
        # Columns without a weight need not have been given.
        some = np.flatnonzero(result.components.weights[i].any(axis=1))
        some = some[:: len(some) // _MOST_COLUMNS + 1]
        gains = reciprocal(result.components.structure.scales[i][some])
        parts.append((dense(views.blocks[i][:, some]) - result.means[i][some]) * gains)
    rows = np.nan_to_num(np.hstack(parts))
    n, mean = len(rows), rows.mean(axis=0)
    rows -= mean
    gram = (rows @ rows.T if n < len(mean) else rows.T @ rows) / (n - 1)
    total = gram.trace() + 1e-300
    df = total**2 / max(np.vdot(gram, gram) - total**2 / (n - 1), total**2 / len(mean))
    return float(special.chdtr(df, df * (mean @ mean) / (total * (1 / n + 1 / result.n_samples))))
