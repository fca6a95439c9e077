"""From scores back to columns, by regression."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from subcca._estimators.scoring import LinearScores, by_views_present
from subcca._runtime.kernels import Array
from subcca._views import holes, inputs
from subcca._views.container import Views
from subcca._views.inputs import Schema
from subcca._views.layout import Layout
from subcca._views.table import dense


class Reconstruction(LinearScores, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Mixed into the linear estimators."""

    __metadata_request__inverse_transform: ClassVar = {"confounds": True}

    def impute(self, X: Any, confounds: Any = None) -> Any:
        """Every view, in the form that X has. The numbers that X has stay as they are.

        A view that is None or left out, or a row of it that is all missing, is its least-squares
        regression on the scores of the views that are present. Unless ``missing="error"``, other
        holes are filled from their own view.
        """
        views = self._read(X)
        design = self._design(confounds, views)
        completed = self._completed(self._adjusted(views, design))
        blocks, scores = [], []
        for i, block in enumerate(completed.blocks):
            absent = np.full((len(views), views.layout.widths[i]), np.nan)
            blocks.append(absent if block is None else dense(block).astype(np.float64))
            alone = [block if j == i else None for j in range(len(completed.blocks))]
            scores.append(
                None if block is None else self._own_scores(completed.with_blocks(alone))[i]
            )
        for rows, present, known in by_views_present(scores):
            mixture = self._structure.pick(present)
            for i in set(range(len(blocks))) - set(present):
                blocks[i][rows] = self.means_[i] + known @ self._structure.to_columns(i, mixture)
        blocks = [
            ours if given is None else np.where(np.isnan(dense(given)), ours, dense(given))
            for ours, given in zip(self._unadjusted(blocks, design), views.blocks)
        ]
        return self._columns_like(X, blocks, views.index)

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
        blocks = self._unadjusted(blocks, self._design(confounds, views))
        return self._columns_like(X, blocks, views.index)

    def _read_scores(self, X: Any) -> Views:
        layout, names = self._schema.layout, map(tuple, self._score_names())
        of_scores = Layout(layout.names, tuple(self._score_widths()), tuple(names), layout.named)
        if 0 in of_scores.widths:
            raise ValueError(f"{layout.view(of_scores.widths.index(0))} has rank 0, and no scores.")
        return Schema.side_by_side(of_scores).read(X, type(self).__name__)

    def _unadjusted(self, blocks: list[Any], design: Array | None) -> list[Any]:
        if self._adjustment is None or design is None:
            return blocks
        return self._adjustment.shifted(blocks, design, 1)

    def _columns_like(self, X: Any, blocks: list[Any], index: Any) -> Any:
        layout = self._schema.layout
        labels = [layout.labels(i) for i in range(len(blocks))]
        if inputs.is_one_table(X) or isinstance(X, Views):
            places = np.concatenate([list(own) for own in self._schema.positions.values()])
            flat = [label for own in labels for label in own]
            order = places.argsort(stable=True) if len(places) == len(flat) else range(len(flat))
            whole = np.hstack(blocks)[:, order]
            return self._contain(whole, [flat[at] for at in order], index)
        tables = [
            b if b is None else self._contain(b, own, index) for b, own in zip(blocks, labels)
        ]
        return dict(zip(layout.names, tables)) if isinstance(X, Mapping) else tables
