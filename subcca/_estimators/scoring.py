"""A linear model's scores of new rows, with their confounds removed and their holes filled."""

from typing import Any, ClassVar

import numpy as np

from subcca._estimators.transformer import ViewTransformer
from subcca._moments.scores import project
from subcca._runtime.kernels import Array
from subcca._spectral.structure import Structure
from subcca._study.cases import Extras
from subcca._study.completion import Completer
from subcca._study.regression import Adjustment
from subcca._views import holes
from subcca._views.container import Views
from subcca._views.table import dense

_WHY = {
    "confounds": (
        "so these rows must be adjusted too. Pass confounds=. In a pipeline or cross-validation, "
        "give them with the rows, as Views(..., confounds=...)."
    ),
    "sample_weight": "so its error bars need them too. Pass sample_weight=; 1 weighs rows alike.",
    "groups": "so its error bars need them too. Pass groups=; unrelated rows each have their own.",
}


class LinearScores(ViewTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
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
        views = self._read(X)
        return self._in_form_of(X, self._adjusted(views, self._design(confounds, views)))

    def score(
        self, X: Any, y: Any = None, confounds: Any = None, sample_weight: Any = None
    ) -> float:
        """The sum over components of the signed squared correlation on X, averaged over pairs."""
        views = self._read(X)
        adjusted = self._adjusted(views, self._design(confounds, views))
        return self._score(views, self._own_scores(adjusted), sample_weight)

    def _require_as_fitted(self, extras: Extras, names: tuple[str, ...] = Extras._fields) -> None:
        for name in names:
            if name in self._fitted_with and name not in extras.given:
                raise ValueError(f"The model was fitted with {name}, {_WHY[name]}")
        if extras.confounds is not None and self._adjustment is None:
            raise ValueError("The model was fitted without confounds. Pass them to fit too.")

    def _design(self, confounds: Any, views: Views) -> Array | None:
        extras = Extras(confounds=confounds).beside(views)
        self._require_as_fitted(extras, ("confounds",))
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
        if self._completers is None and all(scale.all() for scale in scales):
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

    def _own_scores(self, views: Views) -> list[Any]:
        """Each from its own view alone, so that their correlations are honest."""
        nan_ok = self._completers is not None
        return project(self._completed(views), self.means_, self.weights_, nan_ok)

    def _project(self, views: Views) -> list[Any]:
        scores = self._own_scores(views)
        if self._completers is not None:
            for rows, present, known in by_views_present(scores):
                mixture = self._structure.pick(present)
                for i, own in enumerate(scores):
                    if own is not None and i not in present:
                        own[rows] = known @ self._structure.to_scores(i, mixture)
        return scores

    def _score_widths(self) -> list[int]:
        return [weights.shape[1] for weights in self.weights_]


def by_views_present(scores: list[Any]) -> list[tuple[Array, list[int], Array]]:
    """The rows that lack some views but not all: which they have, and those views' scores."""
    n = next(len(own) for own in scores if own is not None)
    has = np.array([np.zeros(n, bool) if s is None else ~np.isnan(s).any(axis=1) for s in scores])
    partial, found = np.flatnonzero(has.any(axis=0) & ~has.all(axis=0)), []
    while len(partial):
        alike = (has[:, partial] == has[:, partial[:1]]).all(axis=0)
        rows, present = partial[alike], np.flatnonzero(has[:, partial[0]]).tolist()
        found.append((rows, present, np.hstack([scores[i][rows] for i in present])))
        partial = partial[~alike]
    return found
