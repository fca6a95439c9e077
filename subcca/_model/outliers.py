"""Which rows are outliers to a fitted model."""

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._input.blocks import dense
from subcca._input.source import Source
from subcca._input.views import Views
from subcca._model.project import adjusted, encoded_confounds, read_views, view_scores
from subcca._model.result import FitResult
from subcca._model.validate import fitted_data

# A new row is one if a score is this far out, or if its cells' mean square is about this large.
_FAR, _LONG = 4.5, 3


def outliers(result: FitResult, source: Source) -> Array:
    """Mark the rows that the fit set aside or, among other rows, those far from the fitted ones."""
    views = read_views(source)
    if len(views) == result.n_samples + result.n_outliers:
        result.require_arguments(source.arguments.names)
    if data := fitted_data(result, source, len(views)):
        return np.isin(np.arange(len(views)), data.diagnostics.outliers)
    views = adjusted(result, views, encoded_confounds(result, source.arguments.confounds, views))
    limits = _LONG + _FAR**2 / np.array(views.layout.widths)
    flagged = (limits < mean_squares(result, views).T).any(axis=1)
    for scores in view_scores(result, views):
        flagged |= scores is not None and (np.abs(scores) > _FAR).any(axis=1)
    return np.asarray(flagged)


def mean_squares(result: FitResult, views: Views) -> Array:
    """The mean square of each row's standardized cells, as (views, rows); 0 where it has none."""
    squares = np.zeros((len(views.blocks), len(views)))
    for i, (block, scale) in enumerate(zip(views.blocks, result.components.structure.scales)):
        if block is not None:
            cells = (dense(block) - result.means[i]) * reciprocal(scale)
            squares[i] = np.nansum(cells**2, axis=1) / np.count_nonzero(scale)
    return squares
