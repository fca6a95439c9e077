"""The scores of new rows, with their confounds removed and their missing values imputed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from subcca._base.kernels import Array
from subcca._input.align import require_one_order
from subcca._input.blocks import Block, dense
from subcca._input.confounds import FEWEST_FOR_A_MEAN, Confounds
from subcca._input.missing import all_missing_rows, is_finite, missing_counts, refuse_missing
from subcca._input.pieces import located
from subcca._input.rows import RowArguments, read_weights
from subcca._input.schema import gives_one_table, require_all
from subcca._input.source import DaskSource, Source, TensorSource, open_source
from subcca._input.views import Views
from subcca._model.output import Output
from subcca._model.result import FitResult
from subcca._moments.accumulator import accumulate
from subcca._moments.moments import Moments, from_accumulator
from subcca._moments.scores import (
    correlations,
    of_each_component,
    project,
    require_rows_to_correlate,
    side_by_side,
)
from subcca._spectral.components import mean_over_pairs


def transform(result: FitResult, output: Output, source: Source) -> Any:
    if isinstance(source, DaskSource):
        if output.container == "polars":
            raise ValueError("Dask has no polars frames. Use set_output(transform='pandas').")
        separable = not (result.imputers or result.confound_model or output.is_consensus)
        return source.map(partial(transform, _for_workers(result), output), separable)
    own = partial(view_scores, result, together=gives_one_table(source.X))
    if source.is_on_host:
        views, scores = _scores(result, source, own)
        scores = _with_predicted(result, views, scores)
    else:  # only the rows with missing values come to the host
        views, scores = _scores(result, source, lambda x: _with_predicted(result, x, own(x)))
    present = [i for i, values in enumerate(scores) if values is not None]
    if isinstance(source.X, Views) and len(present) < len(scores) and not output.is_consensus:
        # The next step of a pipeline needs every column.
        structure, known = result.components.structure, np.hstack([scores[i] for i in present])
        for i in set(range(len(scores))) - set(present):
            scores[i] = known @ structure.to_scores(i, structure.pick(present))
    return output.scores_like(source.X, views, scores)


def own_scores(result: FitResult, source: Source) -> tuple[Views, Array]:
    """Each view's scores from itself, as (views, rows, components), with NaN where it is absent."""
    views = read_views(result.for_scores(source))
    confounds = encoded_confounds(result, source.arguments.confounds, views)
    scores = scores_of_views(result, views, confounds, partial(view_scores, result))
    absent = np.full((len(views), k := result.components.k), np.nan)
    return views, np.array([absent if x is None else x[:, :k] for x in scores])


def score(result: FitResult, source: Source, sample_weight: Any) -> float:
    """The sum over components of the signed squared correlation, averaged over pairs of views."""
    if source.is_on_host:
        views, scores = new_scores(result, source, sample_weight)
        if (confounds := source.arguments.confounds) is not None and sample_weight is not None:
            require_one_order(
                RowArguments(sample_weight, confounds)._asdict(), len(views), views.index
            )
        return score_of(views, scores, sample_weight, result.components.connected)
    work, m = partial(_table_of_scores, _for_workers(result)), len(result.means)
    table = source.map(work) if isinstance(source, DaskSource) else work(source)
    if not result.components.k:
        return 0.0
    source = open_source(table, RowArguments(sample_weight), m, "drop", dependence="none")
    sums = accumulate(source, with_folds=False, buffered=False)
    require_rows_to_correlate(sums.n)
    moments = from_accumulator(sums)
    loadings = block_diag(*(factor.loadings() for factor in moments.factors))
    return _signed_squares(
        of_each_component(loadings @ moments.whitened @ loadings.T, m), result.components.connected
    )


def new_scores(result: FitResult, source: Source, sample_weight: Any) -> tuple[Views, list[Any]]:
    """Each view's own scores, to correlate. A site that the fit never saw gets its own mean."""
    scoring = partial(view_scores, result, together=True)
    if not (model := result.confound_model) or source.arguments.confounds is None:
        return _scores(result, source, scoring)
    views = read_views(source)
    confounds = Confounds.read(source.arguments.confounds, len(views), views.index)
    confounds, unseen = model.encoding.with_unseen(confounds)
    scores = scores_of_views(
        result, views, model.encode(confounds, views, _optional(result, views)), scoring
    )
    weights = np.ones(len(views))
    if sample_weight is not None:
        used = np.flatnonzero((unseen >= 0) & ~all_missing_rows(views))
        weights[used] = read_weights(sample_weight, views, used, is_batch=True)
    return views, less_own_means(scores, unseen, weights)


def less_own_means(scores: Iterable[Any], labels: Array, weights: Array) -> list[Any]:
    """Centre the rows of each label but -1, in place. Too few for a mean become NaN."""
    scores = list(scores)
    for label, values in product(np.unique(labels[labels >= 0]), scores):
        if values is not None:
            rows = np.flatnonzero((labels == label) & ~np.isnan(values).any(axis=1))
            enough = np.count_nonzero(weights[rows]) >= FEWEST_FOR_A_MEAN
            values[rows] -= np.average(values[rows], 0, weights[rows]) if enough else np.nan
    return scores


def score_of(
    views: Views, scores: list[Any], sample_weight: Any = None, connected: Array | None = None
) -> float:
    require_all(views, "score compares every view.")
    weights = None
    if sample_weight is not None:
        used = np.flatnonzero(~all_missing_rows(views))
        scores, weights = [x[used] for x in scores], read_weights(sample_weight, views, used)
    return _signed_squares(correlations(scores, weights), connected)


def read_views(source: Source) -> Views:
    """New rows in memory, arranged as the fitted ones were."""
    refuse_moments(source.X)
    return source.parse(source.X)[1]


def refuse_moments(X: Any) -> None:
    if isinstance(X, Moments):
        raise TypeError("Moments have no rows to score. Fit on them, then pass rows.")


def encoded_confounds(result: FitResult, confounds: Any, views: Views) -> Array | None:
    if result.confound_model is None and confounds is None and views.confounds is None:
        return None
    arguments = RowArguments(confounds=confounds).with_confounds_of(views)
    result.require_arguments(arguments.names, among=["confounds"])
    model = result.confound_model
    return model.encode(arguments.confounds, views, _optional(result, views)) if model else None


def _optional(result: FitResult, views: Views) -> Array:
    """Mark the rows that may lack a confound."""
    return all_missing_rows(views) | (result.imputers is not None)


def adjusted(result: FitResult, views: Views, confounds: Array | None) -> Views:
    """The views less the effects of their encoded confounds."""
    if result.confound_model is None or confounds is None:
        return views
    return views.with_blocks(result.confound_model.shifted(views.blocks, confounds, -1))


def imputed(result: FitResult, views: Views) -> Views:
    """With each view's missing values imputed from that view alone. An absent row stays so."""
    scales, means = result.components.structure.scales, result.means
    if result.imputers is None and all(np.count_nonzero(s) == len(s) for s in scales):
        return views
    if result.imputers is not None:
        refuse_missing(views, nan_ok=True)
    blocks = list(views.blocks)
    for i in (i for i, block in enumerate(views.blocks) if _has_holes(block)):
        blocks[i] = rows = dense(blocks[i]).astype(np.float64)
        mask = np.isnan(rows)
        mask[mask.all(axis=1)] = False
        if result.imputers is None:  # only a column without weight may be missing
            np.copyto(rows, means[i], where=mask & (scales[i] == 0))
        else:
            some = mask.any(axis=1)
            rows[mask] = (result.imputers[i](rows[some] - means[i]) + means[i])[mask[some]]
    return views.with_blocks(blocks)


def _has_holes(block: Block) -> bool:
    """A sparse view that lacks only whole rows has none, and need not be made dense."""
    if is_finite(block) or not sparse.issparse(block):
        return not is_finite(block)
    return bool(np.any(missing_counts(Views([block])) % block.shape[1]))


def view_scores(result: FitResult, views: Views, together: bool = False) -> list[Any]:
    """Each view's scores from that view alone, so that their correlations are not inflated."""
    nan_ok = result.imputers is not None
    return project(
        imputed(result, views), result.means, result.components.weights, nan_ok, together
    )


def _with_predicted(result: FitResult, views: Views, scores: list[Any]) -> list[Any]:
    """Also for a row that lacks a view: the scores that its other views predict."""
    structure = result.components.structure
    for rows, present, known in by_views_present(views, scores) if result.imputers else ():
        for i, values in enumerate(scores):
            if values is not None and i not in present:
                values[rows] = known @ structure.to_scores(i, structure.pick(present))
    return scores


def by_views_present(views: Views, scores: list[Any]) -> list[tuple[Array, list[int], Array]]:
    """The rows that lack some views but not all: which they have, and those views' scores."""
    has = np.zeros((len(scores), len(views)), bool)
    for i, (block, own) in enumerate(zip(views.blocks, scores)):
        if own is not None:  # a view of rank 0 has no score to show that a row lacks it
            has[i] = ~np.isnan(own if own.shape[1] else dense(block)).all(axis=1)
    return [
        (rows, present, np.hstack([scores[i][rows] for i in present]))
        for present, rows in rows_by_views(has, np.flatnonzero(has.any(axis=0) & ~has.all(axis=0)))
    ]


def rows_by_views(has: Array, rows: Array) -> Iterator[tuple[list[int], Array]]:
    """Each set of views that some of these rows have, in a (views, rows) mask; and those rows."""
    while len(rows):
        alike = (has.take(rows, axis=1) == has[:, rows[:1]]).all(axis=0)
        yield np.flatnonzero(has[:, rows[0]]).tolist(), rows[alike]
        rows = rows[~alike]


def _scores(
    result: FitResult, source: Source, scoring: Callable[[Views], list[Any]]
) -> tuple[Views, list[Any]]:
    """The views, or for tensors their outline; and what ``scoring`` makes of the adjusted rows."""
    if not isinstance(source, TensorSource):
        views = read_views(source)
        confounds = encoded_confounds(result, source.arguments.confounds, views)
        return views, scores_of_views(result, views, confounds, scoring)
    from subcca._input.torch import to_host

    tensors = source.tensors()[1]
    outline, scores = tensors.outline(), tensors.project(result.means, result.components.weights)
    confounds = encoded_confounds(result, to_host(source.arguments.confounds), outline)
    scores = _less_effects(result, scores, confounds, tensors.send)
    rows = np.flatnonzero(sum(np.diff(b.indptr) for b in outline.blocks if b is not None))
    if len(rows):
        with located(f"the {len(rows)} rows with missing values, the first at position {rows[0]}"):
            views = adjusted(
                result, tensors.on_host(rows), None if confounds is None else confounds[rows]
            )
            for values, part in zip(scores, scoring(views)):
                if values is not None:
                    values[tensors.send(rows)] = tensors.send(part)
    return outline, scores


def scores_of_views(
    result: FitResult, views: Views, confounds: Array | None, scoring: Callable[[Views], list[Any]]
) -> list[Any]:
    if confounds is None or not any(map(_has_holes, views.blocks)):
        return _less_effects(result, scoring(views), confounds, np.asarray)
    return scoring(adjusted(result, views, confounds))


def _less_effects(
    result: FitResult, scores: list[Any], confounds: Array | None, send: Callable
) -> list[Any]:
    """Adjusting the scores, and not the columns, takes no copy of those."""
    if (model := result.confound_model) and confounds is not None:
        steps = send(confounds - model.centre)
        for values, effects, weights in zip(scores, model.effects, result.components.weights):
            if values is not None:
                values -= steps @ send(effects @ weights)
    return scores


def _table_of_scores(result: FitResult, source: Source) -> Any:
    views, scores = _scores(result, source, partial(view_scores, result))
    require_all(views, "score compares every view.")
    return side_by_side([values[:, : result.components.k] for values in scores])


def _for_workers(result: FitResult) -> FitResult:
    return replace(result, sums=None, whitened=None)


def _signed_squares(pair_correlations: Array, connected: Array | None) -> float:
    return float(mean_over_pairs(pair_correlations * np.abs(pair_correlations), connected).sum())
