"""From scores back to columns, by regression: ``impute`` and ``inverse_transform``."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input.blocks import dense
from subcca._input.layout import Layout
from subcca._input.lineup import like_table, like_view
from subcca._input.missing import is_finite, refuse_missing
from subcca._input.pieces import tables_of
from subcca._input.schema import Schema, gives_one_table, is_one_table
from subcca._input.source import Source
from subcca._input.table import Table
from subcca._input.views import Views
from subcca._model.output import Output
from subcca._model.project import (
    adjusted,
    by_views_present,
    encoded_confounds,
    imputed,
    refuse_moments,
    view_scores,
)
from subcca._model.result import FitResult
from subcca._moments.scores import side_by_side


def impute(result: FitResult, output: Output, source: Source) -> Any:
    refuse_moments(source.X)
    passed = result.schema.cut(source.X, source.model)
    views = passed.arranged_as(result.schema.layout)
    confounds = encoded_confounds(result, source.arguments.confounds, views)
    complete = imputed(result, adjusted(result, views, confounds))
    scores = _scores_view_by_view(result, complete)
    present = [i for i, values in enumerate(scores) if values is not None]
    if all(is_finite(scores[i]) and scores[i].size for i in present):
        known = side_by_side([*(scores[i] for i in present), np.ones((len(views), 1))])
        blocks = [
            known @ _regression(result, i, present) if block is None else block
            for i, block in enumerate(complete.blocks)
        ]
    else:
        blocks = _with_absent_rows(result, complete, scores)
    blocks = _as_observed(result, blocks, confounds)
    for i in present:
        observed = np.array(dense(views.blocks[i]), dtype=np.float64)
        if blocks[i] is not views.blocks[i]:
            np.copyto(observed, dense(blocks[i]), where=np.isnan(observed))
        blocks[i] = observed
    if is_one_table(source.X):
        table = like_table(Table.read(source.X, "X"), blocks, result.schema, source.model)
        return output.tables_like(source.X, [table])[0]
    return _like_views(result.schema, output, source.X, passed, blocks)


def inverse_transform(result: FitResult, output: Output, source: Source) -> Any:
    structure, layout, X = result.components.structure, result.schema.layout, source.X
    everyone = range(len(layout.names))
    if output.is_consensus:
        views = Views([X])
        if views.shape[1] != result.components.k:
            raise ValueError(
                f"The consensus has {result.components.k} columns, and X {views.shape[1]}. "
                "Pass what transform gave."
            )
        parts = [(views.blocks[0], structure.summed(everyone))] * len(everyone)
    else:
        if 0 in structure.counts:
            raise ValueError(f"{layout.view(structure.counts.index(0))} has rank 0, and no scores.")
        names = tuple(map(tuple, output.score_names()))
        of_scores = Layout(layout.names, tuple(structure.counts), names, layout.named)
        views = Schema.side_by_side(of_scores).read(X, source.model)
        parts = [(views.blocks[i], structure.pick([i])) for i in everyone]
    refuse_missing(views, nan_ok=True)
    blocks = [
        None if scores is None else result.means[i] + scores @ structure.to_columns(i, mixture)
        for i, (scores, mixture) in enumerate(parts)
    ]
    blocks = _as_observed(
        result, blocks, encoded_confounds(result, source.arguments.confounds, views)
    )
    one_table = gives_one_table(X)
    labels = [
        layout.labels(i) if one_table or output.container != "default" else [] for i in everyone
    ]
    if one_table:
        order = np.concatenate([*result.schema.with_indicators()[1].values()]).argsort(stable=True)
        flat = [label for view in labels for label in view]
        return output.table(np.hstack(blocks)[:, order], [flat[at] for at in order], views.index)
    tables = [
        b if b is None else output.table(b, names, views.index) for b, names in zip(blocks, labels)
    ]
    return dict(zip(layout.names, tables)) if isinstance(X, Mapping) else tables


def _scores_view_by_view(result: FitResult, views: Views) -> list[Any]:
    """So that a row may lack one view, whatever ``missing`` is."""
    if sum(block is not None for block in views.blocks) > 1:
        with suppress(ValueError):
            return view_scores(result, views)
    scores = []
    for i, block in enumerate(views.blocks):
        alone = views.with_blocks([block if j == i else None for j in range(len(views.blocks))])
        scores.append(None if block is None else view_scores(result, alone)[i])
    return scores


def _with_absent_rows(result: FitResult, views: Views, scores: list[Any]) -> list[Array]:
    blocks = [
        np.full((len(views), width), np.nan) if block is None else dense(block).astype(np.float64)
        for block, width in zip(views.blocks, views.layout.widths)
    ]
    for rows, present, known in by_views_present(views, scores):
        known = np.column_stack([known, np.ones(len(known))])
        for i in set(range(len(blocks))) - set(present):
            blocks[i][rows] = known @ _regression(result, i, present)
    return blocks


def _regression(result: FitResult, view: int, present: list[int]) -> Array:
    """The matrix from those views' scores and a 1 to this view's columns."""
    structure = result.components.structure
    return np.concatenate(
        [structure.to_columns(view, structure.pick(present)), result.means[view][None]]
    )


def _as_observed(result: FitResult, blocks: list[Any], confounds: Array | None) -> list[Any]:
    """With the confounds' effects, and with NaN in each column that the fit never saw."""
    if result.confound_model and confounds is not None:
        blocks = result.confound_model.shifted(blocks, confounds, 1)
    if not (empty := result.components.structure.empty):
        return blocks
    widths = result.schema.layout.widths
    mask = np.isin(np.arange(sum(widths)), empty)
    return [
        b if b is None else np.where(mask[s], np.nan, dense(b))
        for b, s in zip(blocks, spans(widths))
    ]


def _like_views(schema: Schema, output: Output, X: Any, passed: Views, blocks: list[Array]) -> Any:
    """The blocks, with the order of X's views, rows and columns."""
    layout = schema.layout
    if isinstance(X, Views):
        tables = [b if b is None else Table(b, c) for b, c in zip(X.blocks, X.layout.columns)]
    else:
        tables = [t if t is None else Table.read(t, "X") for t in tables_of(X)]
    places = passed.view_order(layout)
    # The views that were passed take each other's places, and the others keep theirs.
    turns = (places.index(at) for at in range(len(tables)))
    order = [view if at is None else next(turns) for view, at in enumerate(places)]
    tables = [None if at is None else tables[at] for at in places]
    parts = [like_view(tables[i], blocks[i], passed.index, layout, i) for i in order]
    names = (
        [layout.names[i] for i in order]
        if layout.shares_names(passed.layout)
        else passed.layout.names
    )
    if not isinstance(X, Views):
        returned = output.tables_like(X, parts)
        return dict(zip(names, returned)) if isinstance(X, Mapping) else returned
    positions = list(schema.positions.values())
    moved = [at for i in order for at in positions[i]] != list(range(schema.width))
    if output.container == "default" and (moved or any(part.moved for part in parts)):
        tables = [
            Table(p.values, layout.columns[i] and tuple(p.labels), p.index)
            for i, p in zip(order, parts)
        ]
        return Views(dict(zip(names, tables)) if X.layout.named else tables, confounds=X.confounds)
    labels = [label for part in parts for label in part.labels]
    return output.table(np.hstack([part.values for part in parts]), labels, X.index)
