"""Arguments with an entry for each row of X, and the simplest of them: ``sample_weight``."""

from typing import TYPE_CHECKING, Any

import numpy as np

from subcca._runtime.kernels import Array
from subcca._views.rows import index_order
from subcca._views.table import Table

if TYPE_CHECKING:
    from subcca._views.container import Views


def row_order(name: str, given: Any, length: int, views: "Views") -> Array | slice:
    """Where each row of the views is: by pandas index if both have one, or else by position."""
    index = getattr(given, "index", None)
    if views.index is not None and hasattr(index, "equals") and not views.index.equals(index):
        return index_order(views.index, index, f"The indexes of X and {name}")
    if length != len(views):
        raise ValueError(
            f"{name} has {length} rows, and X has {len(views)} rows. Give one for each."
        )
    return slice(None)


def one_column(name: str, given: Any, values: Array, views: "Views") -> Array:
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(
            f"{name} has shape {values.shape}, and X has {len(views)} rows. Give one value a row."
        )
    order = row_order(name, given, len(values), views)
    if isinstance(order, slice):
        return values.ravel()
    return np.where(order < 0, np.nan, values.ravel()[order].astype(object))


def read_weights(sample_weight: Any, views: "Views", used: Array, whole: bool = True) -> Array:
    """The weights of the ``used`` rows. The others may lack one, and a batch may weigh nothing."""
    if np.isscalar(sample_weight) or getattr(sample_weight, "shape", None) == ():
        sample_weight = np.full(len(views), sample_weight)
    numbers = np.asarray(Table.read(sample_weight, "sample_weight").numbers("sample_weight"))
    weights = one_column("sample_weight", sample_weight, numbers, views)[used].astype(np.float64)
    for at in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise ValueError(
            f"sample_weight is {weights[at]} at row position {used[at]}. Give a finite weight of "
            "at least 0; 0 leaves the row out."
        )
    if whole and len(weights) and not weights.any():
        raise ValueError("Every sample_weight is zero. Give some rows a positive weight.")
    return weights
