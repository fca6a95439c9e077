"""Peeling: tell new sources from functions of stronger ones, and steer training toward them.

Where ``t_r < t_1^2``, the square of a strong source outranks a weak source (MV, Assumption 2).
``peel`` orders the outputs so that such functions come last, and ``Penalty`` takes away their
advantage, so that training replaces them. Only functions that could compete are penalized.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from subcca import hermite
from subcca._base.kernels import Array
from subcca.neural._losses import whitened, whitener

_MOST_MODES = 48
_ROWS_PER_MODE = 8
# A mode competes with a source from this share of the source's correlation on.
_MARGIN = 0.8
# Polynomials of tanh(u / 1.3) span nearly what Hermite's do, and no row dominates them.
_SQUASH = 1.3
# A source keeps this share of its correlation. Poorly learned ones keep half, and functions none.
_LEAST_NEW = 0.25
_LEAST_SKEWNESS, _MOST_SKEWED_KURTOSIS = 0.2, 30.0
_MOST_KURTOSIS, _KURTOSIS_WEIGHT = 8.0, 0.3


class Component(NamedTuple):
    direction: Tensor  # in the view's outputs
    correlations: Array  # with each other view, of what earlier components do not explain
    is_source: bool


@dataclass(frozen=True)
class Peel:
    """Each view's components, in the order in which they were accepted."""

    views: list[list[Component]]

    @property
    def bases(self) -> Tensor:
        return torch.stack([torch.stack([c.direction for c in view], 1) for view in self.views])

    @property
    def correlations(self) -> Array:
        """Of shape (views, components, other views)."""
        return np.array([[c.correlations for c in view] for view in self.views])

    @property
    def counts(self) -> list[int]:
        return [sum(c.is_source for c in view) for view in self.views]

    def sources_first(self) -> Tensor:
        orders = [np.argsort([not c.is_source for c in view], stable=True) for view in self.views]
        return torch.stack([basis[:, order] for basis, order in zip(self.bases, orders)])


def peel(outputs: Tensor, most_modes: int = _MOST_MODES) -> Peel:
    """Order outputs of shape (views, rows, width) by what they add to the components before."""
    values = outputs.detach().cpu()
    centred, maps = whitener(values)
    white = centred @ maps
    modes = min(most_modes, values.shape[1] // _ROWS_PER_MODE)
    return Peel(
        [
            _peel_view(own, torch.cat([white[:i], white[i + 1 :]]), maps[i], modes)
            for i, own in enumerate(white)
        ]
    )


def are_skewed(outputs: Tensor, found: Peel) -> bool:
    """Whether the typical component is, by more than chance."""
    skewness = whitened(outputs.double() @ found.bases).pow(3).mean(dim=1).abs().median()
    return float(skewness) > max(_LEAST_SKEWNESS, 3 * math.sqrt(6 / outputs.shape[1]))


def _peel_view(own: Tensor, others: Tensor, to_white: Tensor, n_modes: int) -> list[Component]:
    (n, width), found = own.shape, list[Component]()
    others = others.transpose(0, 1).flatten(1)
    noise = (math.sqrt(width) + 3) / math.sqrt(n)
    whole, everything = own.T @ others / n, torch.cat([own, others], dim=1)
    accepted, left = own.new_zeros(width, 0), torch.eye(width, dtype=own.dtype, device=own.device)
    for _ in range(width):
        cross = whole
        degrees, _ = _nonlinear_modes(np.array([c.correlations for c in found]), n_modes)
        if len(degrees):
            explained = _onto_modes(own @ accepted, degrees, everything)
            cross = whole - explained[:, :width].T @ explained[:, width:]
        turn = left @ torch.linalg.svd(left.T @ cross)[0]
        direction, left = turn[:, 0], turn[:, 1:]
        new, total = ((direction @ c).view(-1, width).norm(dim=1).numpy() for c in (cross, whole))
        is_source = new.max() > max(noise, _LEAST_NEW * total.max())
        found.append(Component(to_white @ direction, new, bool(is_source)))
        accepted = torch.cat([accepted, direction[:, None]], dim=1)
    return found


def _onto_modes(scores: Tensor, degrees: Array, columns: Tensor) -> Tensor:
    """Covariances with the modes, made orthonormal after the constant and the scores."""
    n, linear = len(scores), scores.shape[1] + 1
    modes = _evaluate(scores[None].float(), _Factors.of(degrees[None], scores.device))[0]
    terms = torch.cat([scores.new_ones(1, n), scores.T, modes])
    ridge = 1e-9 * torch.eye(len(terms), dtype=torch.float32, device=terms.device)
    root = torch.linalg.cholesky(terms @ terms.T / n + ridge)
    return torch.linalg.solve_triangular(root, terms @ columns / n, upper=False)[linear:]


def _nonlinear_modes(correlations: Array, count: int) -> tuple[Array, Array]:
    """The degrees and strengths of the strongest modes of these components, beyond the linear."""
    if not len(correlations):
        return np.zeros((0, 0), dtype=int), np.zeros(0)
    strongest = correlations.max(axis=1).clip(0, 0.99)
    modes = hermite.strongest_modes(strongest, count + len(correlations))
    keep = np.flatnonzero(modes.degrees.sum(axis=1) > 1)[:count]
    return modes.degrees[keep], modes.strengths[keep]


class _Factors(NamedTuple):
    """Each mode's few nonconstant factors, as tensors of shape (views, modes, factors)."""

    components: Tensor
    degrees: Tensor

    @classmethod
    def of(cls, degrees: Array, device: torch.device) -> "_Factors":
        most = np.count_nonzero(degrees, axis=2).max(initial=1)
        components = np.argsort(degrees == 0, axis=2, stable=True)[:, :, :most]
        powers = np.take_along_axis(degrees, components, axis=2).astype(np.float32)
        return cls(torch.tensor(components, device=device), torch.tensor(powers, device=device))


def _evaluate(scores: Tensor, factors: _Factors) -> Tensor:
    """Products of Chebyshev polynomials of squashed scores, of shape (views, modes, rows)."""
    # This is acos(tanh(u)), whose own gradient is NaN in the tails.
    angles = 2 * (scores.mT.clamp(min=-50) / -_SQUASH).exp().atan().contiguous()
    views = torch.arange(len(scores), device=scores.device)[:, None, None]
    return angles[views, factors.components].mul_(factors.degrees[..., None]).cos_().prod(dim=2)


class Penalty:
    """The share of each component that the competing modes of stronger ones explain.

    Its gradient takes the modes as fixed. With ``turns``, they follow rotations of the components.
    """

    def __init__(
        self, found: Peel, batch_size: int, device: torch.device, turns: bool = False
    ) -> None:
        correlations = found.correlations
        m, k, _ = correlations.shape
        q = min(_MOST_MODES, batch_size // _ROWS_PER_MODE)
        degrees, weights = np.zeros((m, q, k), dtype=int), np.zeros((m, k, q))
        last = np.full((m, q), k)
        for i, view in enumerate(correlations):
            modes, strengths = _nonlinear_modes(view[:-1], q)
            if not len(modes):
                continue
            used, own = slice(len(modes)), view.mean(axis=1)[:, None]
            degrees[i, used, :-1] = modes
            last[i, used] = ((modes > 0) * np.arange(k - 1)).max(axis=1)
            competes = (last[i, used] < np.arange(k)[:, None]) & (strengths > _MARGIN * own)
            # Enough to put the strongest mode at half the source's correlation; more adds noise.
            weights[i, :, used] = competes * (strengths[0] - own / 2)
        q = int(np.flatnonzero(weights.any(axis=(0, 1))).max(initial=-1)) + 1
        self.n_modes, self._turns = q, turns
        # Each mode is made orthogonal to the components that it is built from, and to no others.
        order = np.argsort(
            np.hstack([np.tile(np.arange(k), (m, 1)), last[:, :q] + 0.5]), stable=True
        )
        self._order = torch.tensor(order, device=device)
        self._places = torch.tensor(np.argsort(order)[:, k:], device=device)
        self._views = torch.arange(m, device=device)[:, None]
        self._factors = _Factors.of(degrees[:, :q], device)
        self._weights = torch.tensor(weights[:, :, :q], device=device)
        self._masks = (self._weights > 0).double()
        self._bases = found.bases.to(device)

    def __call__(self, outputs: Tensor) -> Tensor | float:
        """On the scale of a loss that sums correlations over pairs of views."""
        if not self.n_modes:
            return 0.0
        m, n, _ = outputs.shape
        scores = whitened(outputs.double() @ self._bases)
        fixed = scores.detach()
        turned = fixed @ (fixed.mT @ scores / n) if self._turns else fixed
        columns = torch.cat([turned.mT, _evaluate(turned.float(), self._factors)], dim=1)
        modes = whitened(columns[self._views, self._order].mT).mT[self._views, self._places]
        with torch.no_grad():
            shares = modes.square() / n
            leverage = self._masks @ shares
            # A row explains some of itself by chance. Charging for that would bend the tails.
            chance = (self._weights @ shares) * (1 - leverage) / n
        squares = scores.mT.square()
        explained = (self._weights * (scores.mT @ modes.mT / n).square()).sum()
        # An output could also escape by dwelling on a batch's most extreme row.
        most = _MOST_SKEWED_KURTOSIS if self._turns else _MOST_KURTOSIS
        spikes = (squares.square().mean(dim=2) / most).clamp(min=1).log()
        spikes = _KURTOSIS_WEIGHT * (spikes * self._masks.amax(dim=2)).sum()
        return (explained - (chance * squares).sum() + spikes) * (m - 1) / 2
