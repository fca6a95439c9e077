"""``groups=``: which rows belong together."""

from typing import Any

import numpy as np

from subcca._runtime.kernels import Array
from subcca._views.container import Views
from subcca._views.layout import fold
from subcca._views.rows import empty_rows, index_order

FEWEST_FAMILIES, _LEAST_WORTH = 10, 8


def read_families(groups: Any, views: Views, n_used: int) -> Array:
    """Number the family of each of the ``n_used`` rows that are not blank, from 0."""
    labels = np.asarray(groups, dtype=None if hasattr(groups, "shape") else object)
    if labels.shape not in ((len(views),), (len(views), 1)):
        raise ValueError(
            f"groups has shape {labels.shape}, and X has {len(views)} rows. Give one label a row."
        )
    labels, index = labels.ravel(), getattr(groups, "index", None)
    if views.index is not None and hasattr(index, "equals") and not views.index.equals(index):
        labels = labels[index_order(views.index, index, "The indexes of X and groups")]
    used = np.arange(len(views))
    if n_used < len(views):
        used = used[~empty_rows(views.blocks, views.layout)]
    labels = labels[used]
    if labels.dtype.kind in "OUS":
        labels = np.array([fold(_whole(label)) for label in labels])
        missing = np.isin(labels, ["", "nan", "none", "<na>", "nat"])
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
            "independent groups at the least. For a few sites or batches, subtract each one's "
            "means from the views, fit again and leave groups out."
        )
    sizes = np.bincount(families)
    if (worth := len(families) ** 2 / np.sum(sizes**2.0)) < _LEAST_WORTH:
        raise ValueError(
            f"The largest of the groups has {sizes.max()} of the {len(families)} rows, so they are "
            f"worth only {worth:.1f} equal ones, and resampling needs {_LEAST_WORTH}. If a label "
            "stands for 'no family', give each such row a label of its own."
        )
    return first.argsort().argsort()[families]


def _whole(label: Any) -> Any:
    return int(label) if isinstance(label, float) and label.is_integer() else label
