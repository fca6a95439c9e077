"""``groups=``: which rows belong together."""

from typing import Any

import numpy as np

from subcca._runtime.kernels import Array
from subcca._views.alongside import one_column
from subcca._views.categories import keys
from subcca._views.container import Views

FEWEST_FAMILIES, _LEAST_WORTH = 10, 8


def read_families(groups: Any, views: Views, used: Array) -> Array:
    """Number the family of each of the ``used`` rows, from 0."""
    labels = np.asarray(groups, dtype=None if hasattr(groups, "shape") else object)
    labels = one_column("groups", groups, labels, views)[used]
    if labels.dtype.kind in "OUS":
        labels = keys(labels)
        missing = np.isin(labels, ["", "none"])
    else:
        missing = labels != labels
    if missing.any():
        raise ValueError(
            f"groups has no label at row position {used[missing][0]} ({missing.sum()} such rows). "
            "Give a row that stands alone a label of its own."
        )
    # Numbered as they first appear, so that the labels' type and spelling change nothing.
    _, first, families = np.unique(labels, return_index=True, return_inverse=True)
    if len(first) < FEWEST_FAMILIES:
        raise ValueError(
            f"groups has {len(first)} distinct labels, and resampling needs {FEWEST_FAMILIES} "
            "independent groups at the least. Give a few sites or batches as confounds, and "
            "leave groups out."
        )
    sizes = np.bincount(families)
    if (worth := len(families) ** 2 / np.sum(sizes**2.0)) < _LEAST_WORTH:
        raise ValueError(
            f"The largest of the groups has {sizes.max()} of the {len(families)} rows, so they are "
            f"worth only {worth:.1f} equal ones, and resampling needs {_LEAST_WORTH}. If a label "
            "stands for 'no family', give each such row a label of its own."
        )
    return first.argsort().argsort()[families]
