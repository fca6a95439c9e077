"""Arguments with an entry for each row of X, and the simplest of them: ``sample_weight``."""

from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from subcca._runtime.kernels import Array
from subcca._views.rows import index_order
from subcca._views.table import Table, unwrapped

if TYPE_CHECKING:
    from subcca._views.container import Views

_NO_ORDER = (
    "are in different orders, and X has no index to say which it follows. Give X an index, or "
    "sort them all as X is."
)


def index_of(given: Any) -> Any:
    """Its pandas index, or None."""
    index = getattr(unwrapped(given), "index", None)
    return index if hasattr(index, "equals") else None


def followed_index(name: str, given: Any, n_rows: int) -> Any:
    """The index that rows without one are taken to follow, or None.

    Where those of a dict's columns differ, only one that numbers the rows can tell.
    """
    columns = given.values() if isinstance(given, Mapping) else [given]
    indexes = [index for index in map(index_of, columns) if index is not None]
    if all(index.equals(indexes[0]) for index in indexes):
        return indexes[0] if indexes else None
    for index in indexes:
        if np.array_equal(index, np.arange(n_rows)):
            return index
    raise ValueError(f"The indexes of the columns of {name} {_NO_ORDER}")


def require_one_order(arguments: Mapping[str, Any], views: "Views") -> None:
    """Position cannot pair X with arguments that list the same subjects in different orders."""
    if views.index is not None:
        return
    indexes = {name: followed_index(name, given, len(views)) for name, given in arguments.items()}
    labelled = [(name, index) for name, index in indexes.items() if index is not None]
    for (a, first), (b, second) in combinations(labelled, 2):
        if not first.equals(second) and set(first) == set(second):
            raise ValueError(f"The indexes of {a} and {b} {_NO_ORDER}")


def row_order(name: str, given: Any, length: int, views: "Views") -> Array | slice:
    """Where each row of the views is: by pandas index if both have one, or else by position."""
    index = None if views.index is None else index_of(given)
    if index is not None and not views.index.equals(index):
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
