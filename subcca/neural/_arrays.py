"""Views whose rows may be images or tensors. They are flattened, so that every check applies."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from torch import Tensor

from subcca._base.kernels import Array
from subcca._input.layout import Layout
from subcca._input.missing import all_missing_rows, refuse_missing
from subcca._input.views import Views
from subcca.datasets import Sample

Shape: TypeAlias = tuple[int, ...]


def flattened(X: Any) -> tuple[Any, dict[Any, Shape]]:
    """X with flat NumPy rows, and the row shape of each view, by name, that was not flat."""
    shapes = {}

    def flat(name: Any, view: Any) -> Any:
        if isinstance(view, list | tuple) and view and isinstance(view[0], Tensor):
            raise TypeError(
                f"view {name!r} is a list of tensors. Each view must be one array, and an item of "
                "a Dataset a flat list or dict of views, without a label."
            )
        view = _as_numpy(view)
        if not isinstance(view, np.ndarray) or view.ndim <= 2:
            return view
        shapes[name] = view.shape[1:]
        return view.reshape(len(view), int(np.prod(view.shape[1:])))

    if isinstance(X, Sample):
        X = X.views
    if isinstance(X, Mapping) and not sparse.issparse(X):
        return {name: flat(name, view) for name, view in X.items()}, shapes
    if isinstance(X, list | tuple):
        return [flat(name, view) for name, view in enumerate(X)], shapes
    return _as_numpy(X), shapes


def _as_numpy(view: Any) -> Any:
    if not isinstance(view, Tensor):
        return view
    return (view.float() if view.is_floating_point() and view.itemsize < 4 else view).numpy(
        force=True
    )


def checked_empty_rows(views: Views) -> Array:
    """Mark the rows that are empty in every view. Any other NaN or infinity is an error."""
    refuse_missing(views)
    return all_missing_rows(views)


def filled(views: Views) -> Views:
    blank = checked_empty_rows(views)
    return views[~blank] if blank.any() else views


def named_like(blocks: Sequence[Any], layout: Layout) -> Views:
    """Views of other widths under the same names."""
    return Views(dict(zip(layout.names, blocks)) if layout.named else list(blocks))
