"""Deterministic bounds: how far a subspace can turn when its matrix is perturbed."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import Values, broadcasting, choice, integers, quotient, within
from subcca._base.kernels import Array


def is_frobenius(norm: str) -> bool:
    return choice("norm", norm, ("operator", "frobenius")) == "frobenius"


@broadcasting
def wedin(
    perturbation: ArrayLike,
    gap: ArrayLike,
    *,
    norm: str = "operator",
    rank: ArrayLike | None = None,
) -> Values:
    """Bound the sines of the angles between true and perturbed leading singular subspaces.

    Returns ``2 * perturbation / gap`` (Wedin 1972; MV, Eq. 10), for the left and for the right
    subspace. ``gap`` is the true matrix's ``sigma_r - sigma_(r+1)``. In the operator norm this
    bounds the largest sine, and is at most 1. In the Frobenius norm it bounds the root sum of
    squared sines, and is at most ``sqrt(rank)`` if a rank is given.
    """
    trivial: ArrayLike = 1.0
    if is_frobenius(norm):
        trivial = np.inf if rank is None else np.sqrt(integers("rank", rank))
    size = within("perturbation", perturbation)
    return np.minimum(quotient(2 * size, within("gap", gap, -np.inf, ends="()")), trivial)


@broadcasting
def davis_kahan(
    perturbation: ArrayLike,
    gap: ArrayLike,
    *,
    norm: str = "operator",
    rank: ArrayLike | None = None,
) -> Values:
    """Bound the sines of the angles between true and perturbed leading eigenspaces.

    For symmetric matrices, with ``gap`` the true ``lambda_r - lambda_(r+1)``, the bound is the
    same ``2 * perturbation / gap`` as ``wedin`` (Davis and Kahan 1970), in either norm. MV's
    Corollary 2 omits the 2, which the operator norm needs when the gap is the true matrix's alone.
    """
    return wedin(perturbation, gap, norm=norm, rank=rank)


def wedin_from_matrices(
    true: ArrayLike, perturbed: ArrayLike, rank: ArrayLike, *, norm: str = "operator"
) -> Values:
    """``wedin`` with the norm of ``perturbed - true`` and the singular gap of ``true``."""
    matrix, change = _matrix_and_change(true, perturbed)
    return _at_rank(wedin, np.append(np.linalg.svdvals(matrix), 0), change, rank, norm)


def davis_kahan_from_matrices(
    true: ArrayLike, perturbed: ArrayLike, rank: ArrayLike, *, norm: str = "operator"
) -> Values:
    """``davis_kahan`` with the norm of ``perturbed - true`` and the eigengap of ``true``."""
    matrix, change = _matrix_and_change(true, perturbed)
    rounding = 1e-10 * max(np.abs(matrix).max(), np.abs(change).max())
    if (
        matrix.shape != matrix.T.shape
        or np.ptp([matrix, matrix.T], 0).max() > rounding
        or (np.abs(change - change.T).max() > rounding)
    ):
        raise ValueError("Both matrices must be symmetric. For others, use wedin_from_matrices.")
    # The whole space cannot turn, so its gap is as good as infinite.
    values = np.append(np.linalg.eigvalsh(matrix)[::-1], -1e300)
    return _at_rank(davis_kahan, values, change, rank, norm)


@broadcasting
def intersection(sines: ArrayLike, eigengap: ArrayLike) -> Values:
    """Bound the largest sine between one view's true and estimated joint subspaces.

    ``sines`` has, along its last axis, the largest sine of each of the view's pairwise subspaces.
    ``eigengap`` is MV's ``Gamma``. Ranks must be the true ones, and weights uniform. Returns the
    least of 1, ``2 mean(sines) / Gamma`` (MV's Corollary 2, corrected) and
    ``2 sqrt(mean(sines^2) / Gamma)``.
    """
    each, gap = np.atleast_1d(within("sines", sines, 0, 1)), within("eigengap", eigengap, 0, 1)
    if not each.shape[-1]:
        raise ValueError("sines is empty. Give one for each other view.")
    sharper = 2 * np.sqrt(quotient(np.mean(each**2, axis=-1), gap))
    return np.minimum(davis_kahan(each.mean(axis=-1), gap), sharper)


def _matrix_and_change(true: ArrayLike, perturbed: ArrayLike) -> tuple[Array, Array]:
    a, b = (within("A matrix's entries", m, -np.inf, ends="()") for m in (true, perturbed))
    if a.ndim != 2 or a.shape != b.shape or not a.size:
        raise ValueError(f"Give two matrices of one shape; got {a.shape} and {b.shape}.")
    return a, b - a


def _at_rank(
    bound: Callable[..., Values], values: Array, change: Array, rank: ArrayLike, norm: str
) -> Values:
    r = integers("rank", within("rank", rank, 1, len(values) - 1))
    size = np.linalg.norm(change, "fro" if is_frobenius(norm) else 2)
    return bound(size, values[r - 1] - values[r], norm=norm, rank=r)
