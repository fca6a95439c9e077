"""From scores back to columns, by regression."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from subcca._estimators.scoring import LinearScores, by_views_present
from subcca._estimators.transformer import refuse_moments
from subcca._moments.projection import side_by_side
from subcca._runtime.kernels import Array
from subcca._views import holes, inputs
from subcca._views.blocks import dense
from subcca._views.bundle import tables_of
from subcca._views.container import Views
from subcca._views.inputs import Schema
from subcca._views.layout import Layout, spans
from subcca._views.lineup import LinedUp, like_table, like_view
from subcca._views.table import Table


class Reconstruction(LinearScores):
    """Mixed into the linear estimators."""

    __metadata_request__inverse_transform: ClassVar = {"confounds": True}

    def impute(self, X: Any, confounds: Any = None) -> Any:
        """Every view, in the form that X has. The numbers that X has stay as they are.

        A view that is None or left out, or a row of it that is all missing, is its least-squares
        regression on the scores of the views that are present. Unless ``missing="error"``, other
        holes are filled from their own view.

        The result has the order of X's views, rows and columns, and its extra columns. Where
        that is not the fit's arrangement it keeps its labels too, as frames or ``Views``.
        """
        self._require_fitted()
        refuse_moments(X)
        passed = self._schema.cut(X, type(self).__name__)
        views = passed.arranged_as(self._schema.layout)
        design = self._design(confounds, views)
        completed = self._completed(self._adjusted(views, design))
        scores = self._scores_view_by_view(completed)
        present = [i for i, own in enumerate(scores) if own is not None]
        if all(holes.is_finite(own) and own.size for own in scores if own is not None):
            known = side_by_side([*(scores[i] for i in present), np.ones((len(views), 1))])
            blocks = [
                known @ self._regression(i, present) if block is None else block
                for i, block in enumerate(completed.blocks)
            ]
        else:
            blocks = self._with_absent_rows(completed, scores)
        blocks = self._as_observed(blocks, design)
        for i in present:
            given = np.array(dense(views.blocks[i]), dtype=np.float64)
            if blocks[i] is not views.blocks[i]:
                np.copyto(given, dense(blocks[i]), where=np.isnan(given))
            blocks[i] = given
        return self._lined_up(X, passed, blocks)

    def _lined_up(self, X: Any, passed: Views, blocks: list[Array]) -> Any:
        layout = self._schema.layout
        if inputs.is_one_table(X):
            whole = like_table(Table.read(X, "X"), blocks, self._schema, type(self).__name__)
            return self._give_back([whole], X)[0]
        if isinstance(X, Views):
            given = [b if b is None else Table(b, c) for b, c in zip(X.blocks, X.layout.columns)]
        else:
            given = [t if t is None else Table.read(t, "X") for t in tables_of(X)]
        places = passed.view_order(layout)
        # The views that were passed take each other's places, and the others keep theirs.
        turns = (places.index(at) for at in range(len(given)))
        order = [view if at is None else next(turns) for view, at in enumerate(places)]
        tables = [None if at is None else given[at] for at in places]
        parts = [like_view(tables[i], blocks[i], passed.index, layout, i) for i in order]
        by_name = layout.shares_names(passed.layout)
        names = [layout.names[i] for i in order] if by_name else passed.layout.names
        if isinstance(X, Views):
            return self._side_by_side(X, dict(zip(names, parts)), order)
        found = self._give_back(parts, X)
        return dict(zip(names, found)) if isinstance(X, Mapping) else found

    def _side_by_side(self, X: Views, parts: dict[Any, LinedUp], order: list[int]) -> Any:
        positions = list(self._schema.positions.values())
        places = [at for i in order for at in positions[i]]
        moved = places != list(range(self._schema.width)) or any(p.moved for p in parts.values())
        if moved and self._container_in_use == "default":
            named = dict(zip(parts, (self._schema.layout.columns[i] for i in order)))
            tables = {
                name: Table(part.values, named[name] and tuple(part.labels), part.index)
                for name, part in parts.items()
            }
            return Views(tables if X.layout.named else [*tables.values()], confounds=X.confounds)
        labels = [label for part in parts.values() for label in part.labels]
        return self._contain(np.hstack([part.values for part in parts.values()]), labels, X.index)

    def _scores_view_by_view(self, views: Views) -> list[Any]:
        """So that a row may lack one view, whatever ``missing`` is."""
        if sum(block is not None for block in views.blocks) > 1:
            with suppress(ValueError):
                return self._own_scores(views)
        scores = []
        for i, block in enumerate(views.blocks):
            alone = [block if j == i else None for j in range(len(views.blocks))]
            scores.append(None if block is None else self._own_scores(views.with_blocks(alone))[i])
        return scores

    def _with_absent_rows(self, views: Views, scores: list[Any]) -> list[Array]:
        blocks = [
            np.full((len(views), width), np.nan) if own is None else dense(own).astype(np.float64)
            for own, width in zip(views.blocks, views.layout.widths)
        ]
        for rows, present, known in by_views_present(views, scores):
            known = np.column_stack([known, np.ones(len(known))])
            for i in set(range(len(blocks))) - set(present):
                blocks[i][rows] = known @ self._regression(i, present)
        return blocks

    def _regression(self, view: int, present: list[int]) -> Array:
        """From those views' scores and a 1, to this view's columns."""
        slopes = self._structure.to_columns(view, self._structure.pick(present))
        return np.concatenate([slopes, self.means_[view][None]])

    def inverse_transform(self, X: Any, confounds: Any = None) -> Any:
        """Each view's least-squares regression on its scores, or on the consensus.

        X is what ``transform`` gives, and the result has its form. None gives None.
        """
        self._require_fitted()
        structure, layout = self._structure, self._schema.layout
        everyone = range(len(layout.names))
        if self._is_consensus():
            views = Views([X])
            if views.shape[1] != min(structure.counts):
                raise ValueError(
                    f"The consensus has {min(structure.counts)} columns, and X {views.shape[1]}. "
                    "Pass what transform gave."
                )
            scores, mixtures = [views.blocks[0] for _ in everyone], None
        else:
            views = self._read_scores(X)
            scores, mixtures = views.blocks, [structure.pick([i]) for i in everyone]
        holes.refuse_holes(views, nan_ok=True)
        blocks = []
        for i, own in enumerate(scores):
            mixture = mixtures[i] if mixtures else structure.summed(everyone)
            blocks.append(
                None if own is None else self.means_[i] + own @ structure.to_columns(i, mixture)
            )
        blocks = self._as_observed(blocks, self._design(confounds, views))
        return self._columns_like(X, blocks, views.index)

    def _read_scores(self, X: Any) -> Views:
        layout, names = self._schema.layout, map(tuple, self._score_names())
        of_scores = Layout(layout.names, tuple(self._score_widths()), tuple(names), layout.named)
        if 0 in of_scores.widths:
            raise ValueError(f"{layout.view(of_scores.widths.index(0))} has rank 0, and no scores.")
        return Schema.side_by_side(of_scores).read(X, type(self).__name__)

    def _as_observed(self, blocks: list[Any], design: Array | None) -> list[Any]:
        """With the confounds' effects, and with NaN in each column that the fit never saw."""
        if self._adjustment is not None and design is not None:
            blocks = self._adjustment.shifted(blocks, design, 1)
        if not self._structure.empty:
            return blocks
        widths = self._schema.layout.widths
        empty = np.isin(np.arange(sum(widths)), self._structure.empty)
        return [
            None if block is None else np.where(empty[span], np.nan, dense(block))
            for block, span in zip(blocks, spans(widths))
        ]

    def _columns_like(self, X: Any, blocks: list[Any], index: Any) -> Any:
        layout = self._schema.layout
        one_table = inputs.gives_one_table(X)
        named = one_table or self._container_in_use != "default"
        labels = [layout.labels(i) if named else [] for i in range(len(blocks))]
        if one_table:
            places = np.concatenate([*self._schema.with_indicators()[1].values()])
            flat, order = [label for own in labels for label in own], places.argsort(stable=True)
            whole = np.hstack(blocks)[:, order]
            return self._contain(whole, [flat[at] for at in order], index)
        tables = [
            b if b is None else self._contain(b, own, index) for b, own in zip(blocks, labels)
        ]
        return dict(zip(layout.names, tables)) if isinstance(X, Mapping) else tables
