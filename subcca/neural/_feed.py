"""Scaled tensors on the device: batches to train on, and any rows to encode."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from subcca._base.draws import batch_sizes
from subcca._base.linalg import spans
from subcca._input.views import Views
from subcca.neural._encoders import Encoders
from subcca.neural._scaling import Scaler
from subcca.neural._sources import TrainingRows, shuffled

# Up to this many numbers, the training rows are scaled once and stay on the device.
_RESIDENT_CELLS = 2**28
_ENCODED_ROWS = 2048


@dataclass(frozen=True)
class Feed:
    scalers: Sequence[Scaler]

    def on(self, like: Tensor) -> Callable[[Views], list[Tensor]]:
        """A function from rows to scaled tensors like ``like``. An absent view gives zeros."""
        scalers = [scaler.on(like) for scaler in self.scalers]
        return lambda views: [
            scale(np.zeros((len(views), width), np.uint8) if block is None else block)
            for scale, block, width in zip(scalers, views.blocks, views.layout.widths)
        ]

    def batches(
        self, rows: TrainingRows, size: int, seed: int, step: int, like: Tensor
    ) -> Iterator[list[Tensor]]:
        """Training batches from this step on."""
        scaled = self.on(like)
        if rows.in_memory is None or np.prod(rows.in_memory[0].shape) > _RESIDENT_CELLS:
            yield from map(scaled, rows.batches(size, step))
            return
        views, training = rows.in_memory
        parts = [scaled(views[training[s]]) for s in _chunks(len(training), views)]
        resident = [torch.cat(view) for view in zip(*parts)]
        del parts
        for batch in shuffled(len(training), size, seed, step):
            places = torch.from_numpy(batch).to(like.device, non_blocking=True)
            yield [view[places] for view in resident]

    @torch.no_grad()
    def encode(self, encoders: Encoders, views: Views) -> Tensor:
        """Outputs on the host. Each row's depend on that row alone."""
        encoders.eval()
        scaled = self.on(encoders.basis)
        outputs = [encoders(scaled(views[span])).cpu() for span in _chunks(len(views), views)]
        return torch.cat(outputs, dim=1)


def _chunks(n: int, views: Views) -> tuple[slice, ...]:
    return spans(batch_sizes(n, views.shape[1] // 4, _ENCODED_ROWS))
