"""Some of a stream's rows, checked on their own and joined later."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subcca._runtime.kernels import Array
from subcca._views import holes
from subcca._views.cases import Cases, Extras, left_out, usable_rows
from subcca._views.confounds import Confounds, Encoding
from subcca._views.container import Views, stacked
from subcca._views.layout import Layout


class Batch(NamedTuple):
    """Some of a stream's rows. They are complete, and every weight is positive."""

    views: Views
    weights: Array | None = None
    confounds: Confounds | None = None
    dropped: int = 0

    @classmethod
    def read(cls, views: Views, missing: str, extras: Extras) -> "Batch":
        if not extras.given and all(map(holes.is_finite, views.blocks)):
            return cls(views)
        used, weights, confounds = usable_rows(views, missing, extras)
        if len(used) == len(views):
            return cls(views, weights, confounds)
        return cls(views[used], weights, confounds, left_out(views, len(used)))

    def copy(self) -> "Batch":
        """Callers reuse their buffers."""
        views = self.views.with_blocks([block.copy() for block in self.views.blocks])
        views.index = views.confounds = None
        return self._replace(views=views)


def joined(batches: Sequence[Batch], layout: Layout, encoding: Encoding | None) -> Cases:
    views = stacked([batch.views.arranged_as(layout) for batch in batches])
    weights = design = None
    if any(batch.weights is not None for batch in batches):
        weights = np.hstack([np.ones(len(v)) if w is None else w for v, w, _, _ in batches])
    if encoding:
        design = np.vstack([encoding.design(b.confounds) for b in batches if b.confounds])
    return Cases(views, weights, design, None, encoding)
