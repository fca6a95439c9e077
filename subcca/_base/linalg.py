"""Linear algebra that knows nothing of views: roots, leading eigenvectors and angles."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import lapack

from subcca._base.kernels import Array, kernel
from subcca._base.thin import polar, transpose_times

EPSILON = float(np.finfo(np.float64).eps)
_SMALL = 64
# Samples for each dimension, from which on a covariance needs no shrinkage.
TALL_RATIO = 10


def spans(widths: Iterable[int]) -> tuple[slice, ...]:
    """Where each block lies when blocks of these widths stand side by side."""
    return _spans(tuple(widths))


@lru_cache(maxsize=256)
def _spans(widths: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(*ends) for ends in pairwise(accumulate(widths, initial=0)))


@kernel
def reciprocal(scale: Array) -> Array:
    """One over each scale, and 0 for a scale of 0."""
    result = np.zeros(len(scale))
    for j in range(len(scale)):
        if scale[j] > 0:
            result[j] = 1 / scale[j]
    return result


def cholesky(matrix: Array) -> tuple[Array, Array] | None:
    """An upper-triangular ``root`` with ``root.T @ root = matrix``, and its inverse."""
    if not len(matrix):
        return matrix, matrix
    root, failed = lapack.dpotrf(matrix)
    return None if failed else (root, lapack.dtrtri(root)[0])


def square_root(covariance: Array) -> Array:
    """As few rows as the rank, with ``rows.T @ rows = covariance``; the diagonal should be 1."""
    values, vectors = np.linalg.eigh(covariance)
    keep = values > 4 * len(values) * EPSILON * values.max(initial=0)
    return (vectors[:, keep] * np.sqrt(values[keep])).T


def top_eigen(matrix: Array, count: int, tolerance: float = 1e-11) -> tuple[Array, Array]:
    """The largest eigenvalues of a symmetric matrix, descending, and their eigenvectors."""
    size = len(matrix)
    if size > max(300, 30 * count) and (eigenpairs := _block_lanczos(matrix, count, tolerance)):
        return eigenpairs
    n_found = 0
    if size > 4 * count:
        values, vectors, n_found, _, _ = lapack.dsyevr(
            matrix, range="I", il=size - count + 1, iu=size, abstol=1e-6 * tolerance
        )
        values = values[:n_found]
    if n_found != count:  # LAPACK can miscount where the cut falls in a cluster
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def top_singular(matrix: Array, count: int) -> tuple[Array, Array, Array]:
    """The leading left singular vectors, singular values and right singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        right, values, left = top_singular(matrix.T, count)
        return left, values, right
    if len(matrix) > max(_SMALL, 2 * count):
        # The Gram matrix finds the subspace, and a small SVD within it restores the accuracy.
        _, basis = top_eigen(matrix @ matrix.T, count)
        left, values, right = np.linalg.svd(basis.T @ matrix, full_matrices=False)
        return basis @ left, values, right.T
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left[:, :count], values[:count], right[:count].T


def largest_eigenvalues(times: Callable[[Array], Array], count: int, size: int) -> Array:
    """The top eigenvalue of each of many positive semidefinite matrices, as a rule to 0.1%.

    ``times`` multiplies each row of a (count, size) array by its own matrix. Lanczos's largest
    Ritz value needs no reorthogonalization (Paige 1980).
    """
    start = np.random.default_rng(0).standard_normal(size)
    vectors, previous = np.tile(start / np.linalg.norm(start), (count, 1)), np.zeros((count, size))
    diagonal, off_diagonal, largest = [], [np.zeros(count)], np.zeros(count)
    for step in range(1, size + 1):
        images = times(vectors) - off_diagonal[-1][:, None] * previous
        diagonal.append(np.vecdot(images, vectors))
        images -= diagonal[-1][:, None] * vectors
        off_diagonal.append(np.linalg.norm(images, axis=1))
        if step == size or (step >= 16 and step % 8 == 0):
            pairs = zip(np.transpose(diagonal), np.transpose(off_diagonal[1:-1]))
            last, largest = largest, np.array([lapack.dsterf(*pair)[0][-1] for pair in pairs])
            if (largest - last <= 1e-4 * largest).all():
                break
        previous, vectors = vectors, images / (off_diagonal[-1][:, None] + 1e-300)
    return largest


def _block_lanczos(matrix: Array, count: int, tolerance: float) -> tuple[Array, Array] | None:
    """Rayleigh-Ritz on a growing block Krylov space; None where a full solver would be quicker."""
    size, width = len(matrix), count + 1
    most = min(size // 3, 30 * width) // width * width
    basis, images = np.empty((most, size)), np.empty((most, size))
    projected = np.zeros((most, most))
    block = np.random.default_rng(0).standard_normal((size, width))
    for end in range(width, most + 1, width):
        new, old = slice(end - width, end), basis[: end - width]
        for _ in range(2):
            block = polar(block - old.T @ (old @ block))
        basis[new] = block.T
        transpose_times(matrix, block.copy(), block, -1)
        images[new] = block.T
        projected[new, :end] = (basis[:end] @ block).T
        if end // width % 3 == 0 or end == most:
            values, ritz = np.linalg.eigh(projected[:end, :end])
            values, ritz = values[::-1][:count], ritz[:, ::-1][:, :count].T
            vectors = ritz @ basis[:end]
            residuals = ritz @ images[:end] - values[:, None] * vectors
            if np.linalg.norm(residuals, axis=1).max() <= tolerance * abs(values[0]):
                return values, vectors.T
    return None


def largest_angles(basis: Array, spans: Array) -> Array:
    """In degrees, from the span of each of a stack of matrices to an orthonormal basis."""
    spans = np.linalg.qr(spans)[0]
    outside = spans - basis @ (basis.mT @ spans)
    squares = np.linalg.eigvalsh(outside.mT @ outside)[..., -1]
    return np.degrees(np.arcsin(np.sqrt(squares.clip(0, 1))))
