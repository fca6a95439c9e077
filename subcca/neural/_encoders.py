"""The networks: residual MLPs that run as one batched product, convolutions, or the user's own."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import torch
from torch import Generator, Tensor, nn

from subcca._input.layout import Layout

Kind: TypeAlias = str | nn.Module


def listed(encoder: Any) -> list[Any]:
    """The entries of the ``encoder`` parameter, which may be one entry, a list or a dict."""
    if isinstance(encoder, Mapping):
        return list(encoder.values())
    return list(encoder) if isinstance(encoder, list | tuple) else [encoder]


class Architecture(NamedTuple):
    kinds: list[Kind]  # "mlp", "conv" or a module, for each view
    hidden_width: int
    depth: int
    batch_norm: bool


class Encoders(nn.Module):
    """Maps one batch for each view to outputs of shape (views, rows, ``width``).

    The networks have ``most_outputs`` outputs, of which ``select`` picks combinations.
    """

    basis: Tensor

    def __init__(
        self,
        design: Architecture,
        example: Sequence[Tensor],
        most_outputs: int,
        layout: Layout,
        generator: Generator,
    ) -> None:
        super().__init__()
        kinds = copy.deepcopy(design.kinds)  # in one call, so that shared modules stay shared
        names: list[Any] = [kind if isinstance(kind, str) else None for kind in kinds]
        self.design = design._replace(kinds=names)
        self.built_in = [i for i, kind in enumerate(kinds) if isinstance(kind, str)]
        self.stems = nn.ModuleList(
            _stem(kind, rows, design.hidden_width, most_outputs, layout.view(i), generator)
            for i, (kind, rows) in enumerate(zip(kinds, example))
        )
        self.trunks = _ResidualMLPs(len(self.built_in), design, most_outputs, generator)
        self.width = most_outputs
        self.register_buffer("basis", torch.eye(most_outputs).repeat(len(kinds), 1, 1))

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        parts = [stem(rows) for stem, rows in zip(self.stems, views)]
        if self.built_in:
            outputs = self.trunks(torch.stack([parts[i] for i in self.built_in]))
            for i, part in zip(self.built_in, outputs):
                parts[i] = part
        if len(self.built_in) < len(parts):
            outputs = torch.stack(parts)
        with torch.autocast(outputs.device.type, enabled=False):
            return outputs.to(self.basis.dtype) @ self.basis[:, :, : self.width]

    def train(self, mode: bool = True) -> Self:
        """A module that is wholly frozen also keeps its batch statistics, and drops nothing."""
        super().train(mode)
        for module in self.stems.modules():
            if {p.requires_grad for p in module.parameters()} == {False}:
                module.eval()
        return self

    def select(self, bases: Tensor, width: int) -> None:
        """Recombine the present outputs by square ``bases``, then keep or activate ``width``."""
        active = self.basis[:, :, : self.width]
        active.copy_(active @ bases.to(active))
        self.width = width

    @torch.no_grad()
    def make_linear(self, weights: Sequence[Tensor]) -> None:
        """Turn MLPs into these linear maps, which then pass along the residual path."""
        for parameter in self.parameters():
            parameter.zero_()
        for stem, own in zip(self.stems, weights):
            stem.get_parameter("weight")[: self.width] = own.T
        self.basis.zero_()
        for matrices in (self.trunks.last.weight, self.basis):
            matrices.diagonal(dim1=1, dim2=2).fill_(1)

    def get_extra_state(self) -> int:
        return self.width

    def set_extra_state(self, state: Any) -> None:
        self.width = state


class _ResidualMLPs(nn.Module):
    """One for each view. Their layers are small, so a batched product is much faster."""

    def __init__(
        self, count: int, design: Architecture, outputs: int, generator: Generator
    ) -> None:
        super().__init__()
        width, depth = design.hidden_width, design.depth
        self.blocks = nn.ModuleList(_Linears(count, width, width, generator) for _ in range(depth))
        self.norms = nn.ModuleList(
            nn.BatchNorm1d(count * width) for _ in range(depth * design.batch_norm)
        )
        self.last = _Linears(count, width, outputs, generator)

    def forward(self, hidden: Tensor) -> Tensor:
        for layer, block in enumerate(self.blocks):
            step = block(hidden)
            if len(self.norms):
                by_row = step.transpose(0, 1)
                step = self.norms[layer](by_row.flatten(1)).view(by_row.shape).transpose(0, 1)
            hidden = hidden + step.relu_()
        return self.last(hidden)


class _Linears(nn.Module):
    def __init__(self, count: int, inputs: int, outputs: int, generator: Generator) -> None:
        super().__init__()
        self.weight = _uniform((count, inputs, outputs), inputs, generator)
        self.bias = _uniform((count, 1, outputs), inputs, generator)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows, self.weight)


def _uniform(shape: Sequence[int], inputs: int, generator: Generator) -> nn.Parameter:
    """torch's usual first weights, but free of the global generator and the default dtype."""
    size, values = 1 / math.sqrt(inputs), torch.empty(shape, dtype=torch.float32)
    return nn.Parameter(values.uniform_(-size, size, generator=generator))


def _layer(generator: Generator, kind: type[nn.Module], *sizes: int, **options: Any) -> nn.Module:
    layer: Any = kind(*sizes, **options, device="meta")  # where it draws nothing
    inputs = math.prod(layer.weight.shape[1:])
    for name, blank in list(layer.named_parameters()):
        setattr(layer, name, _uniform(blank.shape, inputs, generator))
    return layer


def _stem(
    kind: Kind, example: Tensor, hidden: int, outputs: int, view: str, generator: Generator
) -> nn.Module:
    if isinstance(kind, nn.Module):
        width = _output_width(kind, example, view)
        return nn.Sequential(kind, _layer(generator, nn.Linear, width, outputs))
    if kind == "mlp":
        return _layer(generator, nn.Linear, example.shape[1], hidden)
    return _convolutions(example.shape[1:], hidden, generator)


def _convolutions(shape: Sequence[int], hidden: int, generator: Generator) -> nn.Module:
    """Halve the image until it is at most 4 by 4. There is no pooling: position may be a source."""
    (channels, height, width), layers = shape, list[nn.Module]()
    while not layers or max(height, width) > 4:
        more = min(2 * channels, 256) if layers else 16
        layers += [
            _layer(generator, nn.Conv2d, channels, more, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(more),
            nn.SiLU(),
        ]
        channels, height, width = more, (height + 1) // 2, (width + 1) // 2
    last = _layer(generator, nn.Linear, channels * height * width, hidden)
    stem = nn.Sequential(*layers, nn.Flatten(), last)
    return stem.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _output_width(module: nn.Module, example: Tensor, view: str) -> int:
    try:
        with torch.no_grad():
            found = module.to(example.device, example.dtype).eval()(example)
    except RuntimeError as error:
        raise ValueError(
            f"The encoder of {view} failed on a float32 batch of shape {tuple(example.shape)}: "
            f"{error}. Give a module that takes such a batch."
        ) from error
    if not isinstance(found, Tensor) or found.shape[:-1] != example.shape[:1]:
        raise ValueError(
            f"The encoder of {view} must return one tensor of shape (rows, features); got "
            f"{getattr(found, 'shape', type(found).__name__)}. End it with nn.Flatten()."
        )
    return found.shape[1]
