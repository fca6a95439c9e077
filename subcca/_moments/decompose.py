"""From rows to means, one factor for each view, and the covariance of the whitened views."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from subcca._base.checks import require_memory
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal, spans
from subcca._base.threads import in_threads
from subcca._input.blocks import Block
from subcca._input.layout import Layout
from subcca._moments import factor
from subcca._moments.factor import Factor
from subcca._moments.gram import Reader, initial_scaling


class NotFinite(ArithmeticError):
    """A view's variance is NaN or infinite. The arguments are the view and the column."""


def transform_blocks(matrix: Array, maps: Sequence[Array]) -> Array:
    """The blocks ``maps[i].T @ matrix[i, j] @ maps[j]``, with identities on the diagonal."""
    before, after = spans(len(m) for m in maps), spans(m.shape[1] for m in maps)
    result = np.eye(after[-1].stop)

    def fill(pair: tuple[int, int]) -> None:
        i, j = pair
        block = maps[i].T @ matrix[before[i], before[j]] @ maps[j]
        result[after[i], after[j]] = block
        result[after[j], after[i]] = block.T

    operations = len(matrix) ** 2 * len(result) / len(maps)
    in_threads(fill, list(combinations(range(len(maps)), 2)), operations)
    return result


def check_size(n_rows: int, layout: Layout) -> None:
    """Refuse views whose covariance and working copies cannot fit in memory."""
    kept = sum(min(n_rows, width) for width in layout.widths)
    wide = sum(n_rows * width for width in layout.widths if width >= n_rows)
    if (need := 4 * kept**2 + 3 * wide) > 2**24:
        widest = layout.widths.index(max(layout.widths))
        require_memory(
            need,
            f"The covariance of {n_rows:,} rows and {sum(layout.widths):,} columns",
            f"Select or reduce the columns of {layout.view(widest)}, which has "
            f"{layout.widths[widest]:,}, for example with TruncatedSVD.",
        )


def decompose(
    blocks: Sequence[Block],
    epsilons: Sequence[float],
    offsets: Sequence[Array] | None = None,
    worst_condition: float = factor.WORST_CONDITION,
) -> tuple[list[Array], list[Factor], Array]:
    """Means, factors and the whitened covariance, in one pass unless a view needs more.

    ``epsilons`` is each view's relative rounding, and ``offsets`` what was taken from its
    columns beforehand. Together they say what variation is only rounding.
    """
    views = [
        _View(i, block, epsilons[i], offsets[i] if offsets else 0.0)
        for i, block in enumerate(blocks)
    ]
    reader = _reader(views)
    means, covariance = reader.mean_and_covariance()
    for view, span in zip(views, reader.spans):
        view.first_pass(means[span], covariance[span, span], worst_condition)
    if any(view.factor is None for view in views):
        _, covariance = _reader(views).mean_and_covariance()
        for view, span in zip(views, reader.spans):
            view.second_pass(covariance[span, span])
    whitened = transform_blocks(covariance, [view.whitener for view in views])
    return [view.mean for view in views], [view.factor for view in views if view.factor], whitened


def _reader(views: Sequence["_View"]) -> Reader:
    return Reader(*zip(*((v.block, v.shift, v.inverse_scale, v.map) for v in views)))


class _View:
    """How one view is read, and what the passes have shown of it so far."""

    whitener: Array  # from the columns as they are read, to z

    def __init__(self, number: int, block: Block, epsilon: float, offset: Array | float) -> None:
        self.number, self.block, self.epsilon, self.offset = number, block, epsilon, offset
        self.shift, self.inverse_scale = initial_scaling(block)
        self.map: Array | None = None
        self.factor: Factor | None = None
        if block.shape[1] >= block.shape[0]:
            self._reduce_to_row_space()

    def first_pass(self, mean: Array, covariance: Array, worst_condition: float) -> None:
        if self.factor:
            return
        standardize = self._describe(mean, covariance.diagonal().copy())
        correlation = covariance * standardize * standardize[:, None]
        self.factor = factor.factor_directly(correlation, self.scale, worst_condition)
        if self.factor is None:
            null, axes = factor.suspected_dependences(correlation, self.scale)
            if not null.size or self._are_dependences(null, standardize):
                self.factor = factor.factor_directly(correlation, self.scale, worst_condition, axes)
        if self.factor:
            self.whitener = self.factor.weights() / self.inverse_scale[:, None]
        else:
            self.first_root, self.map = factor.preconditioner(correlation)
            self.inverse_scale = self.inverse_scale * standardize

    def second_pass(self, covariance: Array) -> None:
        if self.factor is None:
            self.factor, self.whitener = factor.factor_preconditioned(
                covariance, self.first_root, self.scale, self._rounding()
            )

    def _describe(self, mean: Array, variance: Array) -> Array:
        """Record the mean and scale, and return the multipliers that standardize what is read."""
        if not math.isfinite(variance.sum()):
            raise NotFinite(self.number, int(np.argmin(np.isfinite(variance))))
        self.mean = self.shift + mean / self.inverse_scale + self.offset
        self.scale = factor.standard_deviations(variance, self.inverse_scale, self.mean)
        return reciprocal(self.scale) / self.inverse_scale

    def _rounding(self) -> Array:
        return factor.rounding(self.scale, self.mean, self.epsilon)

    def _are_dependences(self, directions: Array, standardize: Array) -> bool:
        """Whether the rows are constant in these directions, which a covariance cannot tell."""
        inverse_scale = self.inverse_scale * standardize
        reader = Reader([self.block], [self.shift], [inverse_scale], [directions])
        variances, rotation = np.linalg.eigh(reader.mean_and_covariance()[1])
        deviations = np.sqrt(np.maximum(variances, 0))
        varies = factor.exceeds_rounding(deviations, directions @ rotation, self._rounding())
        return not varies.any()

    def _reduce_to_row_space(self) -> None:
        rows, mean = np.empty(self.block.shape), np.zeros(len(self.shift))
        Reader([self.block], [self.shift], [self.inverse_scale]).read(slice(None), rows, mean)
        with np.errstate(invalid="ignore", over="ignore"):
            mean /= len(rows)
            rows -= mean
            variance = np.einsum("ij,ij->j", rows, rows) / max(len(rows) - 1, 1)
        rows *= self._describe(mean, variance)
        self.factor, whitened = factor.factor_wide(rows, self.scale, self._rounding())
        # A constant view keeps one column of zeros, so that there is something to read.
        self.block = whitened if whitened.size else np.zeros((len(rows), 1))
        width = self.block.shape[1]
        self.shift, self.inverse_scale = np.zeros(width), np.ones(width)
        self.whitener = np.eye(width, self.factor.rank)
