"""Put a view's numbers on the scale, and in the shape, that its encoder takes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._input.blocks import Block, dense
from subcca._input.views import Views
from subcca._moments.factor import standard_deviations
from subcca._moments.moments import measure
from subcca._spectral.whitening import shrunk_whitener
from subcca.neural._arrays import Shape
from subcca.neural._encoders import Kind

_WIDEST_WHITENED = 1024


@dataclass(frozen=True)
class Scaler:
    """``(x - shift) * gain``, or ``@ gain`` where that is a matrix."""

    shift: Array
    gain: Array
    shape: Shape
    axes: tuple[int, ...]

    @classmethod
    def of(cls, block: Block, shape: Shape, kind: Kind, scale: bool, n_rows: int) -> "Scaler":
        """Whiten for the MLP. Other encoders keep their columns, and images their contrast."""
        rows = np.asarray(dense(block), dtype=np.float64)
        width = rows.shape[1]
        channels = _channel_axis(shape)
        form = ((-1,), (0, 1)) if kind == "mlp" else _layout(shape, channels, kind == "conv")
        if not scale:
            return cls(np.zeros(width), np.ones(width), *form)
        varying_columns = int(np.count_nonzero(np.ptp(rows, axis=0)))
        if kind == "mlp" and width <= _WIDEST_WHITENED and not are_few(n_rows, varying_columns):
            shrinkage = _shrinkage(n_rows, varying_columns)
            moments, _ = measure(Views([block]))
            factor = moments.factors[0]
            directions = factor.root @ shrunk_whitener(factor.root.T @ factor.root, shrinkage)
            weights, varying = factor.weights(directions), factor.scale > 0
            # Of all whitenings, the symmetric one: rounding cannot turn it.
            left, _, right = np.linalg.svd((weights.T * factor.scale)[:, varying], False)
            return cls(moments.means[0], weights @ left @ right, *form)
        pooled = tuple(a for a in range(len(shape) + 1) if a - 1 != channels)
        cells = rows.reshape(-1, *shape)
        mean, variance = (
            np.broadcast_to(f(cells, pooled, keepdims=True), (1, *shape)).flatten()
            for f in (np.mean, np.var)
        )
        return cls(mean, reciprocal(standard_deviations(variance, np.ones(width), mean)), *form)

    def on(self, like: Tensor) -> Callable[[Block], Tensor]:
        """A function that gives batches the type and device of ``like``, and copies only them."""
        constants = [torch.tensor(a, device=like.device) for a in (self.shift, self.gain)]

        def scale(block: Block) -> Tensor:
            rows = dense(block)
            # Small integers lose nothing in single precision. Others may have a large offset.
            exact = like.dtype if rows.dtype.itemsize <= 2 else torch.float64
            values = torch.tensor(np.ascontiguousarray(rows))
            values = values.to(like.device, non_blocking=True).to(exact)
            shift, gain = (constant.to(exact) for constant in constants)
            values = values.sub_(shift) @ gain if gain.ndim == 2 else values.sub_(shift).mul_(gain)
            shape = values.shape[1:] if self.shape == (-1,) else self.shape
            return values.to(like.dtype).view(len(values), *shape).permute(self.axes)

        return scale


def are_few(n_rows: float, n_columns: int) -> bool:
    """Whether the rows are so few for the columns that whitening would gain nothing."""
    return _shrinkage(n_rows, n_columns) >= 0.9


def _shrinkage(n_rows: float, n_columns: int) -> float:
    """With few rows for the columns, a network overfits the weak directions once they are large."""
    return 1 / (1 + n_rows / (4 * n_columns**2))


def _channel_axis(shape: Shape) -> int | None:
    """The axis whose entries have units of their own; for an image, the shorter of the two ends."""
    if len(shape) == 2:
        return None
    return 2 if len(shape) == 3 and shape[2] < shape[0] else 0


def _layout(shape: Shape, channels: int | None, conv: bool) -> tuple[Shape, tuple[int, ...]]:
    if conv and channels is None:
        return (1, *shape), (0, 1, 2, 3)
    return shape, (0, 3, 1, 2) if conv and channels else tuple(range(len(shape) + 1))
