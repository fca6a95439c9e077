"""A linear model's scores of new rows, with their confounds removed and their holes filled."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import block_diag

from subcca._estimators.transformer import ViewTransformer, signed_squares
from subcca._moments import routes
from subcca._moments.intake import Intake
from subcca._moments.moments import from_pool
from subcca._moments.pool import Policy
from subcca._moments.projection import project, side_by_side
from subcca._moments.scores import of_each_component, require_rows_to_correlate
from subcca._runtime.kernels import Array
from subcca._spectral.structure import Structure
from subcca._study.completion import Completer
from subcca._study.regression import Adjustment
from subcca._views import holes, inputs
from subcca._views.alongside import require_one_order
from subcca._views.blocks import dense
from subcca._views.bundle import located
from subcca._views.cases import Extras
from subcca._views.container import Views

_WHY = {
    "confounds": (
        "so these rows must be adjusted too. Pass confounds=. In a pipeline or cross-validation, "
        "give them with the rows, as Views(..., confounds=...)."
    ),
    "sample_weight": "so its error bars need them too. Pass sample_weight=; 1 weighs rows alike.",
    "groups": "so its error bars need them too. Pass groups=; unrelated rows each have their own.",
}


class LinearScores(ViewTransformer):
    """The first of the linear estimators' base classes."""

    weights_: list[Array]
    means_: list[Array]
    _structure: Structure
    _adjustment: Adjustment | None
    _completers: list[Completer] | None
    _fitted_with: tuple[str, ...]

    __metadata_request__transform: ClassVar = {"confounds": True}
    __metadata_request__score: ClassVar = {"confounds": True}

    def transform(self, X: Any, confounds: Any = None) -> Any:
        """Each view's scores, in the form that X has.

        A list gives a list, a dict a dict, and one table or ``Views`` one table. A view that is
        None gives None. With ``output="consensus"`` the result is always one table. Unless
        ``missing="error"``, a row that lacks a whole view gets the scores that its others predict.
        """
        self._require_fitted()
        if routes.is_dask(X):
            alone = not (self._completers or self._adjustment or self._is_consensus())
            return self._lazily(LinearScores._transform_piece, X, confounds, alone)
        project = partial(self._project, together=inputs.gives_one_table(X))
        return self._in_form_of(X, *self._scores(X, confounds, project))

    def score(
        self, X: Any, y: Any = None, confounds: Any = None, sample_weight: Any = None
    ) -> float:
        """The sum over components of the signed squared correlation on X, averaged over pairs."""
        self._require_fitted()
        if not routes.is_elsewhere(X):
            project = partial(self._own_scores, together=True)
            views, scores = self._scores(X, confounds, project)
            if confounds is not None and sample_weight is not None:
                require_one_order(Extras(sample_weight, confounds)._asdict(), views)
            return self._score(views, scores, sample_weight)
        m, _, k = self.pair_correlations_.shape
        if routes.is_dask(X):
            table = self._lazily(LinearScores._compared_scores, X, confounds)
        else:
            table = self._compared_scores(X, Extras(confounds=confounds))
        if not k:
            return 0.0
        intake = Intake(m, "drop", Policy(grouped=False, holds_rows=False))
        pool = routes.pooled(table, Extras(sample_weight), intake)
        require_rows_to_correlate(pool.count.n)
        moments = from_pool(pool)
        loadings = block_diag(*(factor.loadings() for factor in moments.factors))
        return signed_squares(of_each_component(loadings @ moments.whitened @ loadings.T, m))

    def _scores(
        self, X: Any, confounds: Any, project: Callable[[Views], list[Any]]
    ) -> tuple[Views, list[Any]]:
        """The views, or for tensors their outline, and what ``project`` makes of them."""
        if not routes.is_elsewhere(X):
            views = self._read(X)
            design = self._design(confounds, views)
            if design is None or all(map(holes.is_finite, views.blocks)):
                return views, self._less_effects(project(views), design, np.asarray)
            return views, project(self._adjusted(views, design))
        from subcca._moments.device import DeviceViews, to_host

        rows = DeviceViews(X)
        rows.arrange(self._read(rows.header))
        outline, scores = rows.outline(), rows.project(self.means_, self.weights_)
        design = self._design(to_host(confounds), outline)
        scores = self._less_effects(scores, design, rows.send)
        holey = np.flatnonzero(sum(np.diff(b.indptr) for b in outline.blocks if b is not None))
        if len(holey):
            with located(f"the {len(holey)} rows with holes, the first at position {holey[0]}"):
                own = None if design is None else design[holey]
                for whole, part in zip(scores, project(self._adjusted(rows.on_host(holey), own))):
                    if whole is not None:
                        whole[rows.send(holey)] = rows.send(part)
        return outline, scores

    def _less_effects(self, scores: list[Any], design: Array | None, send: Callable) -> list[Any]:
        """Adjusting the scores, and not the columns, takes no copy of those."""
        if self._adjustment is None or design is None:
            return scores
        steps = send(design - self._adjustment.centre)
        effects = map(np.matmul, self._adjustment.effects, self.weights_)
        for own, effect in zip(scores, effects):
            if own is not None:
                own -= steps @ send(effect)
        return scores

    def _lazily(self, method: Callable, X: Any, confounds: Any, separable: bool = False) -> Any:
        from subcca._views import chunks

        if self._container_in_use == "polars":
            raise ValueError("Dask has no polars frames. Use set_output(transform='pandas').")
        # Workers do not share scikit-learn's settings, and a later fit must not change the result.
        model = self._twin(_container=self._container_in_use, _stream=None, _sums=None, _pilot=None)
        return chunks.mapped(X, Extras(confounds=confounds), partial(method, model), separable)

    def _transform_piece(self, X: Any, extras: Extras) -> Any:
        """A subclass's ``transform`` gets the whole result, and must not see each piece too."""
        return LinearScores.transform(self, X, extras.confounds)

    def _compared_scores(self, X: Any, extras: Extras) -> Any:
        views, scores = self._scores(X, extras.confounds, self._own_scores)
        inputs.require_all(views, "score compares every view.")
        return side_by_side([own[:, : self.pair_correlations_.shape[2]] for own in scores])

    def _require_as_fitted(
        self, given: tuple[str, ...], names: tuple[str, ...] = Extras._fields
    ) -> None:
        for name in names:
            if name in self._fitted_with and name not in given:
                raise ValueError(f"The model was fitted with {name}, {_WHY[name]}")
        if "confounds" in given and self._adjustment is None:
            raise ValueError("The model was fitted without confounds. Pass them to fit too.")

    def _design(self, confounds: Any, views: Views) -> Array | None:
        if self._adjustment is None and confounds is None and views.confounds is None:
            return None
        extras = Extras(confounds=confounds).beside(views)
        self._require_as_fitted(extras.given, ("confounds",))
        if self._adjustment is None:
            return None
        optional = holes.blank_rows(views) | (self._completers is not None)
        return self._adjustment.design(extras.confounds, views, optional)

    def _adjusted(self, views: Views, design: Array | None) -> Views:
        if self._adjustment is None or design is None:
            return views
        return views.with_blocks(self._adjustment.shifted(views.blocks, design, -1))

    def _completed(self, views: Views) -> Views:
        """Each view's holes filled from that view alone. A row that lacks it all stays so."""
        scales = self._structure.scales
        if self._completers is None and all(np.count_nonzero(s) == len(s) for s in scales):
            return views
        if self._completers is not None:
            holes.refuse_holes(views, nan_ok=True)
        blocks = list(views.blocks)
        for i, block in enumerate(blocks):
            if holes.is_finite(block):
                continue
            rows = dense(block).astype(np.float64)
            gone = np.isnan(rows)
            gone[gone.all(axis=1)] = False
            if self._completers is None:
                blocks[i] = np.where(gone & (scales[i] == 0), self.means_[i], rows)
                continue
            some = gone.any(axis=1)
            guess = self._completers[i](rows[some] - self.means_[i]) + self.means_[i]
            rows[gone] = guess[gone[some]]
            blocks[i] = rows
        return views.with_blocks(blocks)

    def _own_scores(self, views: Views, together: bool = False) -> list[Any]:
        """Each from its own view alone, so that their correlations are honest."""
        nan_ok = self._completers is not None
        return project(self._completed(views), self.means_, self.weights_, nan_ok, together)

    def _project(self, views: Views, together: bool = False) -> list[Any]:
        scores = self._own_scores(views, together)
        if self._completers is not None:
            for rows, present, known in by_views_present(views, scores):
                mixture = self._structure.pick(present)
                for i, own in enumerate(scores):
                    if own is not None and i not in present:
                        own[rows] = known @ self._structure.to_scores(i, mixture)
        return scores

    def _score_widths(self) -> list[int]:
        return [weights.shape[1] for weights in self.weights_]


def by_views_present(views: Views, scores: list[Any]) -> list[tuple[Array, list[int], Array]]:
    """The rows that lack some views but not all: which they have, and those views' scores."""
    has = np.zeros((len(scores), len(views)), bool)
    for i, (block, own) in enumerate(zip(views.blocks, scores)):
        if own is not None:  # a view of rank 0 has no score to show that a row lacks it
            has[i] = ~np.isnan(own if own.shape[1] else dense(block)).all(axis=1)
    left, found = np.flatnonzero(has.any(axis=0) & ~has.all(axis=0)), []
    while len(left):
        alike = (has[:, left] == has[:, left[:1]]).all(axis=0)
        rows, present = left[alike], np.flatnonzero(has[:, left[0]]).tolist()
        found.append((rows, present, np.hstack([scores[i][rows] for i in present])))
        left = left[~alike]
    return found
