"""The sums of products of tensors, formed on their device."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input.rows import Rows
from subcca._input.torch import TensorViews, to_host
from subcca._moments.basis import Basis
from subcca._moments.folds import WINDOW_ROWS_PER_FOLD, sort_by_fold
from subcca._moments.gram import SCALING_ROWS
from subcca._moments.sums import TOO_LARGE, FoldSums
from subcca._moments.value_counts import ENOUGH, ValueCounts, count_rows, undecided_windows


class TensorRows:
    """The ``used`` rows of some views, and any confounds from the host, for a ``FoldSums``."""

    def __init__(
        self, views: TensorViews, used: Array | None, weights: Array | None, confounds: list[Array]
    ) -> None:
        self._views, self._used, self._weights, self._confounds = views, used, weights, confounds
        self._spans = spans([*views.widths, *(block.shape[1] for block in confounds)])
        self.n_rows = views.n_rows if used is None else len(used)
        self.width = self._spans[-1].stop

    def initial_basis(self) -> Basis:
        """A shift and a scale from a few rows, found on the device so that no row leaves it."""
        sample = self._window(slice(0, self.n_rows, max(self.n_rows // SCALING_ROWS, 1)))[:, :-1]
        steps = sample - sample[0]
        shift, scale = to_host(sample[0] + steps.mean(dim=0)), to_host(steps.abs().amax(dim=0))
        return Basis(shift, np.where(scale > 1e-300, scale, 1.0))

    def extremes(self) -> Array:
        windows = self._views.windows(self.n_rows)
        ends = torch.cat([torch.stack(self._window(rows).aminmax(dim=0)) for rows in windows])
        return to_host(torch.stack(ends.aminmax(dim=0)))[:, :-1]

    def table(self) -> Array:
        return to_host(self._window(slice(None)))[:, :-1]

    def products(self, basis: Basis, n_folds: int) -> Array:
        send = self._views.send
        shift, inverse_scale = send(np.append(basis.shift, 0)), send(np.append(1 / basis.scale, 1))
        inverse = None if basis.inverse is None else send(basis.inverse)
        out = shift.new_zeros((1 + n_folds, basis.size + 1, basis.size + 1))
        for rows in self._views.windows(self.n_rows, WINDOW_ROWS_PER_FOLD * max(n_folds, 2)):
            window = self._window(rows).sub_(shift).mul_(inverse_scale)
            if self._weights is not None:
                window.mul_(send(np.sqrt(self._weights[rows]))[:, None])
            if inverse is not None:
                window = torch.hstack([window[:, :-1] @ inverse, window[:, -1:]])
            places, edges = sort_by_fold(np.arange(rows.start, rows.stop), n_folds)
            if n_folds:
                window = torch.empty_like(window).index_copy_(0, send(places), window)
            for total, fold in zip(out, window.split(np.diff(edges).tolist())):
                total.addmm_(fold.T, fold)
        return to_host(out.triu_())

    def _window(self, rows: slice) -> Tensor:
        """These rows in float64, and a column of ones."""
        views = self._views
        taken = rows if self._used is None else views.send(self._used[rows])
        blocks = [views.take(view, taken).detach() for view in range(len(views.parts))]
        blocks += [views.send(block[rows]) for block in self._confounds]
        window = blocks[0].new_empty((len(blocks[0]), self.width + 1), dtype=torch.float64)
        for block, span in zip(blocks, self._spans):
            window[:, span] = block
        window[:, -1] = 1
        return window


def value_counts(views: TensorViews, view: int, used: Array | None) -> ValueCounts:
    """A view's value counts, from each column's extremes, so that no row leaves the device."""
    counted = ValueCounts.empty(views.widths[view])
    n = views.n_rows if used is None else len(used)
    for rows, columns in undecided_windows(counted.counts, n):
        window = views.take(view, rows if used is None else views.send(used[rows]))
        cells = window.detach()[:, views.send(columns)].double()
        counts = min(len(cells), ENOUGH), min(max(len(cells) - ENOUGH, 0), ENOUGH)
        for count, largest in zip(counts, (False, True)):
            ends = cells.topk(count, 0, largest).values.numpy(force=True)
            count_rows(counted.values, counted.counts, columns, ends.copy())
    return counted


def fold_sums(views: TensorViews, rows: Rows, confounds: list[Array], with_folds: bool) -> FoldSums:
    """Sum the tensors' rows. ``rows`` has their positions and weights, but not their numbers."""
    parts = [value_counts(views, view, rows.positions) for view in range(len(views.widths))]
    counts = reduce(ValueCounts.beside, [*parts, ValueCounts.of(confounds)])
    batch = TensorRows(views, rows.positions, rows.weights, confounds)
    try:
        return FoldSums.of(batch, with_folds, counts)
    except FloatingPointError:
        raise ValueError(f"X {TOO_LARGE}") from None
