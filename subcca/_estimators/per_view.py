"""``PerView``: a scikit-learn transformer for each view."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from subcca._base.kernels import Array
from subcca._input.align import row_order, with_absent_rows
from subcca._input.blocks import Block
from subcca._input.confounds import Encoding
from subcca._input.layout import Layout
from subcca._input.missing import all_missing_rows
from subcca._input.schema import read_for_fit
from subcca._input.split import Split
from subcca._input.table import Table
from subcca._input.views import Views
from subcca._model import tables
from subcca._model.features import in_chunks, standardized
from subcca._model.project import own_scores

if TYPE_CHECKING:
    import pandas as pd


class PerView(BaseEstimator):
    """Transform each view on its own, as a step of a pipeline. It gives ``Views``.

    Names, the index and confounds pass through. So do absent views, and rows that lack a view.

    Parameters
    ----------
    transformer : transformer, or dict from views to transformers
        One is cloned for every view. A view that a dict leaves out stays as it is, and the others'
        parameters are called ``view__parameter``.
    views : optional
        How to split one table, as in ``GCCA``.

    Attributes
    ----------
    transformers_ : dict
        The fitted transformer of each view that has one.
    """

    def __init__(self, transformer: Any, *, views: Split = None) -> None:
        self.transformer = transformer
        self.views = views

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit each transformer on the rows that have its view."""
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Views:
        """Fit, then transform the same rows."""
        views, schema = read_for_fit(X, self.views)
        layout, given = views.layout, self.transformer
        if isinstance(given, Mapping):
            chosen = {layout.position(name): clone(own) for name, own in given.items()}
        else:
            chosen = {i: clone(given) for i in range(len(layout.names))}
        if y is not None:
            y = np.asarray(y)[row_order("y", y, len(y), len(views), views.index)]
        result = _applied(views, chosen, y, is_fit=True)
        self.transformers_ = {layout.names[i]: own for i, own in chosen.items()}
        self._schema, self._layout = schema, result.layout
        return result

    def transform(self, X: Any) -> Views:
        """The transformed views."""
        check_is_fitted(self)
        views = self._schema.read(X, "PerView")
        chosen = {views.layout.position(name): own for name, own in self.transformers_.items()}
        return _applied(views, chosen, None, is_fit=False, known=self._layout)

    def loadings(self, model: Any, X: Any) -> "pd.DataFrame":
        """Each original column's correlation, on X, with its view's scores in the next step.

        ``model`` is that step. Both sides are adjusted for any confounds that X carries.
        """
        views, found = self._schema.read(X, "PerView"), []
        if not hasattr(model, "_open"):
            raise TypeError("model must be the linear estimator after this step, as pipeline[-1].")
        scores, weights = own_scores(*model._open(self.transform(views)))[1], np.ones(len(views))
        confounds = Encoding.learn(given).encode(given) if (given := views.confounds) else None
        for i, (block, own) in enumerate(zip(views.blocks, scores)):
            if block is None:
                raise ValueError(f"{views.layout.view(i)} is absent. Pass every view.")
            unit = standardized(own, own, weights, confounds)[0]
            parts = (
                standardized(x, own, weights, confounds)[0] for _, x in in_chunks(block, len(own))
            )
            found.append(np.vstack([columns.T @ unit for columns in parts]))
        return tables.by_component(found, views.layout.feature_index())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With a dict, each view's transformer and its parameters too."""
        params = super().get_params(deep)
        for name, own in self._by_name().items() if deep else ():
            params |= {name: own} | {f"{name}__{k}": v for k, v in own.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """With a dict, ``view=`` replaces a transformer, and ``view__parameter=`` changes it."""
        self.transformer = params.pop("transformer", self.transformer)
        if names := self._by_name().keys() & params:
            self.transformer = {
                k: params.pop(str(k)) if str(k) in names else v for k, v in self.transformer.items()
            }
        return super().set_params(**params)

    def set_output(self, *, transform: str | None = None) -> Self:
        """The result stays ``Views``, whatever a pipeline asks of its steps."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _by_name(self) -> dict[str, Any]:
        given = self.transformer
        return {str(name): own for name, own in given.items()} if isinstance(given, Mapping) else {}


def _applied(
    views: Views, chosen: dict[int, Any], y: Array | None, is_fit: bool, known: Layout | None = None
) -> Views:
    old = views.layout
    blocks, widths, columns = (
        list(views.blocks),
        list((known or old).widths),
        list((known or old).columns),
    )
    for i, transformer in chosen.items():
        if blocks[i] is None:
            continue
        rows = np.flatnonzero(~all_missing_rows(Views([blocks[i]])))
        if not (len(rows) or is_fit):
            blocks[i] = np.full((len(views), widths[i]), np.nan)
            continue
        labels = old.labels(i) if old.columns[i] else None
        given = _framed(blocks[i] if len(rows) == len(views) else blocks[i][rows], labels)
        out = (
            transformer.fit_transform(given, y if y is None else y[rows])
            if is_fit
            else transformer.transform(given)
        )
        block = Table.read(out, old.view(i)).numbers(old.view(i))
        places = np.full(len(views), -1)
        places[rows] = np.arange(len(rows))
        blocks[i] = block if len(rows) == len(views) else with_absent_rows(block, places)
        if is_fit:
            widths[i], columns[i] = block.shape[1], _names_out(transformer, labels)
    return views.with_blocks(blocks, Layout(old.names, tuple(widths), tuple(columns), old.named))


def _framed(block: Block, labels: list[Hashable] | None) -> Any:
    """A frame, if scikit-learn would take its names."""
    if sparse.issparse(block) or not _are_names(labels):
        return block
    import pandas as pd

    return pd.DataFrame(block, columns=labels, copy=False)


def _are_names(labels: list[Hashable] | None) -> bool:
    return bool(
        labels and all(isinstance(x, str) for x in labels) and len(set(labels)) == len(labels)
    )


def _names_out(transformer: Any, labels: list[Hashable] | None) -> tuple | None:
    try:
        return tuple(transformer.get_feature_names_out(labels if _are_names(labels) else None))
    except AttributeError:  # it, or a step of it, has no names
        return None
