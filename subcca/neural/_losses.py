"""Training objectives. Each takes the encoders' outputs on one batch, and sums over pairs of views.

None waits for a CUDA device, and none differentiates an SVD or an eigendecomposition, whose
gradients are NaN at ties. MV is "Provable Subspace Identification of Nonlinear Multi-view CCA".
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

Outputs: TypeAlias = Sequence[Tensor] | Tensor
Loss: TypeAlias = Callable[[Tensor], Tensor]

_RIDGE = 1e-10
# Smaller canonical correlations count for less than their size, which rounds the kink at 0.
_SMALLEST_CORRELATION = 1e-5


def gcca_loss(outputs: Outputs) -> Tensor:
    """Minus the sum over pairs of ``|S_ii^(-1/2) S_ij S_jj^(-1/2)|_*`` (MV, Eq. 2).

    ``outputs`` has one (rows, width) tensor for each view, and the widths may differ. The gradient
    is exact; second derivatives are not available.
    """
    centred, ridge = _centre(_stack(outputs, pad=True))
    m, n, k = centred.shape
    rows = centred.transpose(0, 1).reshape(n, m * k)
    covariance = (rows.T @ rows / n + torch.diag(ridge.flatten())).view(m, k, m, k).transpose(1, 2)
    with torch.no_grad():
        inverse_roots = _inverse_cholesky(covariance.diagonal().permute(2, 0, 1))
        left, right = inverse_roots[:, None], inverse_roots[None].mT
        same = torch.eye(m, dtype=rows.dtype, device=rows.device)[:, :, None, None]
        cross = left @ covariance @ right * (1 - same)
        polar = _polar(cross.flatten(0, 1)).view(m, m, k, k)
        within = (cross @ polar.mT).sum(dim=1, keepdim=True)
        derivative = left.mT @ (polar - same * within) @ right.mT / 2
        objective = (cross * polar).sum() / 2
    if covariance.requires_grad:
        covariance.register_hook(_refuse_second_derivative)
    linear = (derivative * covariance).sum()
    return _like(outputs, linear.detach() - linear - objective)


def _refuse_second_derivative(_: Tensor) -> None:
    if torch.is_grad_enabled():
        raise RuntimeError("gcca_loss has no second derivative. Leave create_graph=False.")


def wmse_loss(outputs: Outputs, *, normalize: bool = False) -> Tensor:
    """Half the mean squared distance between whitened outputs (Ermolov et al. 2021).

    ``normalize`` puts the whitened rows on a sphere first, as the authors do. That discards their
    length, which is one of the dimensions to be recovered.
    """
    white = whitened(_stack(outputs))
    if normalize:
        white = functional.normalize(white, dim=2, eps=1e-6) * math.sqrt(white.shape[2])
    distances = [(a - b).square().sum(dim=1).mean() / 2 for a, b in combinations(white, 2)]
    return _like(outputs, torch.stack(distances).sum())


def barlow_twins_loss(outputs: Outputs, *, redundancy: float = 0.1) -> Tensor:
    """``sum (1 - C_aa)^2 + redundancy * sum C_ab^2`` of cross-correlations (Zbontar et al. 2021).

    The authors' 0.005 is for thousands of outputs. With a few, it lets them copy one another.
    """
    centred, ridge = _centre(_stack(outputs))
    standard = centred * (centred.square().mean(dim=1) + ridge).rsqrt()[:, None]
    same = torch.eye(standard.shape[2], dtype=standard.dtype, device=standard.device)
    cross = torch.stack([a.T @ b / len(a) for a, b in combinations(standard, 2)])
    return _like(outputs, ((cross - same).square() * (same + redundancy * (1 - same))).sum())


def infonce_loss(
    outputs: Outputs,
    *,
    temperature: float = 1.0,
    norm_weight: float = 0.8,
    normalize: bool = False,
) -> Tensor:
    """The cross-entropy of matching rows across views, both ways (van den Oord et al. 2018).

    The logits are ``(a.b - norm_weight * (|a|^2 + |b|^2) / 2) / temperature``: a dot product at
    weight 0, a squared distance at 1, and exact for Gaussian sources of correlation
    ``norm_weight``. With ``normalize`` they are cosines. Time and memory grow with rows squared.
    """
    if not temperature > 0:
        raise ValueError(f"temperature must be positive; got {temperature!r}.")
    stacked = _stack(outputs)
    stacked = stacked.to(torch.promote_types(stacked.dtype, torch.float32))
    if normalize:
        stacked = functional.normalize(stacked, dim=2, eps=1e-6)
    lengths = -norm_weight / 2 * stacked.square().sum(dim=2, keepdim=True)
    queries = functional.pad(stacked / temperature, (0, 1), value=1 / temperature)
    keys = torch.cat([stacked, lengths], dim=2)  # a query's own length cancels in the softmax
    own = torch.arange(stacked.shape[1], device=stacked.device)
    with torch.autocast(stacked.device.type, enabled=False):
        terms = [
            functional.cross_entropy(queries[i] @ keys[j].T, own)
            for pair in combinations(range(len(stacked)), 2)
            for i, j in (pair, pair[::-1])
        ]
    return torch.stack(terms).sum() / 2


def blended_loss(outputs: Outputs, *, contrast: float) -> Tensor:
    """Eq. 2 barely prefers a source to its square, so few rows bend it. InfoNCE straightens it."""
    return gcca_loss(outputs) + contrast * infonce_loss(outputs)


LOSSES: dict[str, Loss] = {
    "gcca": gcca_loss,
    "barlow_twins": barlow_twins_loss,
    "wmse": wmse_loss,
    "infonce": infonce_loss,
}


def whitened(stacked: Tensor) -> Tensor:
    """Each view's columns made orthonormal in their order, in float64."""
    centred, maps = whitener(stacked)
    return centred @ maps


def whitener(stacked: Tensor) -> tuple[Tensor, Tensor]:
    """Each view's centred columns, and the triangular matrix that whitens them."""
    centred, ridge = _centre(stacked)
    covariance = centred.mT @ centred / centred.shape[1] + torch.diag_embed(ridge)
    return centred, _inverse_cholesky(covariance).mT


def _inverse_cholesky(covariances: Tensor) -> Tensor:
    """Lower-triangular ``T`` with ``T S T' = I``. NaN passes through, where it would raise."""
    roots = torch.linalg.cholesky_ex(covariances).L
    identity = torch.eye(roots.shape[-1], dtype=roots.dtype, device=roots.device)
    return torch.linalg.solve_triangular(roots, identity, upper=False)


def _stack(outputs: Outputs, pad: bool = False) -> Tensor:
    if isinstance(outputs, Tensor) and outputs.ndim == 3 and len(outputs) > 1:
        return outputs
    shapes = [tuple(view.shape) for view in outputs]
    sizes = {shape[:1] if pad else shape for shape in shapes}
    if len(shapes) < 2 or len(sizes) > 1 or any(len(shape) != 2 for shape in shapes):
        raise ValueError(
            f"The outputs have shapes {shapes}. Give one (rows, width) tensor for each of at least "
            f"two views, with the same rows{'' if pad else ' and width'}."
        )
    width = max(shape[1] for shape in shapes)
    with torch.autocast("cpu", enabled=False):  # it cannot stack the other 16-bit type
        return torch.stack([functional.pad(view, (0, width - view.shape[1])) for view in outputs])


def _centre(stacked: Tensor) -> tuple[Tensor, Tensor]:
    """Centred float64 columns, and a variance for each that keeps collapsed ones invertible."""
    precision = torch.finfo(stacked.dtype)
    # MPS has no float64, and float32 cannot hold the ridge. Autocast leaves float64 alone.
    values = (stacked.cpu() if stacked.is_mps else stacked).double()
    mean = values.mean(dim=1, keepdim=True)
    centred = values - mean
    with torch.no_grad():
        rounding = (precision.eps * mean[:, 0]).square() + max(precision.tiny**2, 1e-100)
        return centred, _RIDGE * centred.square().mean(dim=1) + rounding


def _like(outputs: Outputs, loss: Tensor) -> Tensor:
    """The type first, as the device may have no float64."""
    return loss.to(torch.promote_types(outputs[0].dtype, torch.float32)).to(outputs[0].device)


def _scalings(least: float) -> Iterator[float]:
    """The factors that make Newton-Schulz converge fastest from singular values in [least, 1]."""
    while least < 1 - 1e-12:
        yield (scale := math.sqrt(3 / (1 + least + least**2)))
        least = scale * least * (3 - (scale * least) ** 2) / 2


_SCALINGS = tuple(_scalings(_SMALLEST_CORRELATION))


def _polar(matrices: Tensor) -> Tensor:
    """``U V'`` of matrices ``U S V'`` with ``S <= 1``, by the scaled Newton-Schulz iteration."""
    x = matrices / 1.01  # a value of exactly 1 would be thrown back to the smallest
    for scale in _SCALINGS:
        x = torch.baddbmm(x, x, torch.bmm(x.mT, x), beta=1.5 * scale, alpha=-0.5 * scale**3)
    return x
